"""Runs uv on the coordinator."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin

from fleet_deploy import subprocesses
from fleet_deploy.indexes.configuration import Indexes
from fleet_deploy.indexes.logins import IndexLogins
from fleet_proto.errors import FleetError
from fleet_proto.flocks import launcher_for

# The UV_ variables that are passed on. Any other could change which packages are chosen.
_ALLOWED = re.compile(
    r"UV_(HTTP_\w+|CACHE_DIR|CONCURRENT_\w+|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|OFFLINE|KEYRING_\w+|CREDENTIALS_DIR"
    r"|NO_HF_TOKEN)"
)


class UvFailed(FleetError):
    """uv exited with an error. The message is uv's own, joined into one line."""


async def run_uv(
    *arguments: str, folder: Path, cache: Path, indexes: Indexes, variables: Mapping[str, str] | None = None
) -> None:
    """Runs uv. Index URLs may hold credentials, so they are passed in variables and not on the command line."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("UV_") or _ALLOWED.match(key)}
    logins = IndexLogins(indexes)
    locations = {
        "UV_DEFAULT_INDEX": await logins.for_uv(indexes.index_url),
        "UV_INDEX": " ".join([await logins.for_uv(url) for url in indexes.extra_index_urls]),
        "UV_FIND_LINKS": ",".join([(await logins.for_uv(link)).replace(",", "%2C") for link in indexes.find_links]),
    }
    uv = [*launcher_for(Path(inherited.get("UV_CACHE_DIR", cache))), find_uv_bin()]
    command = [*uv, *arguments, "--no-config", "--quiet", "--color=never", f"--python={sys.executable}"]
    if indexes.no_index:
        command.append("--no-index")
    env = {
        "UV_CACHE_DIR": str(cache),
        **indexes.connection,
        **inherited,
        **{name: value for name, value in locations.items() if value},
        "UV_INDEX_STRATEGY": indexes.strategy,
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
        **(variables or {}),
    }
    done = await subprocesses.run(command, env, folder)
    if done.returncode and re.search(r"No space left on device|Disk quota exceeded", done.stderr):
        raise FleetError("no space is left for uv on the coordinator", f"free some for {cache}, as with `fleet gc`")
    if done.returncode:
        text = re.sub(r"^\s*(error:|cause:|Caused by:|[×╰├│─▶]+)", " ", done.stderr, flags=re.M)
        raise UvFailed(" ".join(text.split()) or f"uv ended with status {done.returncode}")

"""What an agent is told, so that it can mask all that it reports."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fleet_coordinator.home import Home
from fleet_coordinator.privacy.files import learn_shipped
from fleet_coordinator.privacy.message_fields import texts_in
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import File, Recipe

_SALT_FILE = "host-salt"


def host_salt(home: Home) -> str:
    """For the digests of the hosts' variables. It is kept out of the store, whose records thus confirm no guess."""
    path = home.folder / _SALT_FILE
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if salt := path.read_text().strip():
            return salt
    salt = os.urandom(32).hex()
    # If the salt cannot be kept, this run's private variables just cannot be compared with another run's.
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile("w", dir=home.folder, prefix=f"{_SALT_FILE}-", delete=False) as file:
            file.write(salt)
        os.replace(file.name, path)
    return salt


def secrets_for_agent(recipes: Sequence[Recipe], secrets: Secrets, folder: Path, salt: str) -> dict[str, str]:
    """Only those that the trials get anyway. An index's password, for one, stays on the coordinator."""
    found: dict[str, str] = {}
    given = []
    for recipe in recipes:
        found |= _in_files(tuple((file.path, file.sha256, file.size) for file in recipe.files), folder, salt)
        given += [*recipe.env.values(), *recipe.wrap, *recipe.environment.setup.lines]
        given += [*texts_in(recipe.workload), *texts_in(recipe.program)]
        given += [str(entry.value.integer) for entry in recipe.workload.params.entries]
    return found | secrets.sought_within("\n".join(given))


@functools.lru_cache(maxsize=64)
def _in_files(files: tuple[tuple[str, str, int], ...], folder: Path, salt: str) -> dict[str, str]:
    secrets = Secrets(salt)
    learn_shipped((File(path=path, sha256=sha256, size=size) for path, sha256, size in files), folder, secrets)
    return secrets.sought

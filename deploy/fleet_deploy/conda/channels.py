"""Turns channels' names into URLs, as the user's conda or mamba configuration would."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet_proto.conda_names import bare_channel
from fleet_proto.errors import FleetError
from fleet_proto.urls import as_url

CONDA_FORGE = "conda-forge"
_ALIAS = "https://conda.anaconda.org"
_ANACONDA = "https://repo.anaconda.com"


@dataclass(frozen=True)
class Channels:
    # The keys of .condarc, with lists and tables merged across its files.
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def priority(self) -> str:
        """Conda's `channel_priority`: "strict", "flexible" or "disabled"."""
        value = str(self.settings.get("channel_priority", "flexible")).lower()
        return {"true": "flexible", "false": "disabled"}.get(value, value)

    def _table(self, key: str) -> dict[str, Any]:
        table = self.settings.get(key)
        return table if isinstance(table, dict) else {}

    def searched(self, named: Sequence[str]) -> list[str]:
        """Returns the URLs for an environment file that has these channels. The configured ones come after them."""
        configured = [] if "nodefaults" in named else _texts(self.settings.get("channels"))
        return self.urls([name for name in (*named, *configured) if name != "nodefaults"] or [CONDA_FORGE])

    def urls(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(url for name in names for url in self._urls(name.rstrip("/"))))

    def _urls(self, name: str) -> list[str]:
        if members := _texts(self._table("custom_multichannels").get(name)):
            return [self._url(member) for member in members]
        if name == "defaults":
            return [*map(self._url, _texts(self.settings.get("default_channels")) or ["pkgs/main", "pkgs/r"])]
        return [self._url(name)]

    def _url(self, name: str) -> str:
        if re.match(r"\w+://|[/~.]", name):
            return self.mirrored(as_url(name, Path.cwd())).rstrip("/")
        base = _ANACONDA if name.startswith("pkgs/") else self.settings.get("channel_alias") or _ALIAS
        return self._mirror_of(name) or f"{str(base).rstrip('/')}/{name}"

    def _mirror_of(self, name: str) -> str:
        first, slash, label = name.partition("/")
        own = os.environ.get("FLEET_CONDA_CHANNEL") if first == CONDA_FORGE else None
        if mirrors := [own] if own else _texts(self._table("mirrored_channels").get(first)):
            return as_url(mirrors[0], Path.cwd()).rstrip("/") + slash + label
        custom = self._table("custom_channels").get(first)
        return f"{str(custom).rstrip('/')}/{name}" if custom else ""

    def mirrored(self, url: str) -> str:
        """Returns where to get a file or a channel that a lock names: from the user's mirror, and with their token."""
        if url.startswith(f"{_ALIAS}/") and not url.startswith(f"{_ALIAS}/t/"):
            url = self._url(url.removeprefix(f"{_ALIAS}/"))
        for own in (name.rstrip("/") for name in _texts(self.settings.get("channels")) if "://" in name):
            if f"{url}/".startswith(f"{bare_channel(own)}/"):
                return own + url.removeprefix(bare_channel(own))
        return url

    def is_public(self, url: str) -> bool:
        """Whether the URL is that of conda-forge or of Anaconda's defaults, or of the user's mirror of those."""
        return url in self.urls([CONDA_FORGE, "defaults"])


def _texts(value: object) -> list[str]:
    return [str(each) for each in value] if isinstance(value, list) else []


def _files() -> Iterator[Path]:
    """Yields conda's and mamba's configuration files, the least important first."""
    home, variables = Path.home(), os.environ
    root = variables.get("CONDA_ROOT") or re.sub(r"/(conda)?bin/[^/]+$", "", variables.get("CONDA_EXE", ""))
    folders = ["/etc/conda", "/var/lib/conda", root, variables.get("MAMBA_ROOT_PREFIX")]
    folders += [f"{variables.get('XDG_CONFIG_HOME') or home / '.config'}/conda", f"{home}/.conda"]
    for folder in map(Path, filter(None, folders)):
        yield from (folder / ".condarc", folder / "condarc", *sorted(folder.glob("condarc.d/*.y*ml")))
        yield folder / ".mambarc"
    yield from (home / ".condarc", home / ".mambarc")
    yield from (Path(prefix, ".condarc") for prefix in [variables.get("CONDA_PREFIX")] if prefix)
    yield from map(Path, filter(None, map(variables.get, ("CONDARC", "MAMBARC"))))


def _read(path: Path) -> dict[str, Any]:
    import yaml

    try:
        table = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise FleetError(f"cannot read {path}{f', line {mark.line + 1}' if mark else ''}", "mend that file") from None
    return _expanded(table) if isinstance(table, dict) else {}


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_expanded, value)]
    return os.path.expandvars(value) if isinstance(value, str) else value


@functools.cache
def configured_channels() -> Channels:
    tables = [_read(path) for path in _files() if os.path.isfile(path)]
    for key in ("channels", "channel_alias", "channel_priority"):
        if text := os.environ.get(f"CONDA_{key.upper()}"):
            tables.append({key: text.split(",") if key == "channels" else text})
    settings: dict[str, Any] = {}
    for key, value in (item for table in tables for item in table.items()):
        earlier = settings.get(key)
        if isinstance(value, list) and isinstance(earlier, list):
            value = [*value, *earlier]
        settings[key] = earlier | value if isinstance(value, dict) and isinstance(earlier, dict) else value
    return Channels(settings)

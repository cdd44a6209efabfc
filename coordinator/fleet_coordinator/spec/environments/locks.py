"""What the readers of uv.lock, poetry.lock and pylock.toml share."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from fleet_coordinator.spec import toml
from fleet_coordinator.spec.environments.listing import Listing, PipEntry, Platform
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries
from fleet_coordinator.spec.environments.platforms import check_python, checked_specifier, holds

PACKAGE_HEADER = re.compile(r"\s*\[\[\s*packages?\s*\]\]")


def package_lines(file: Pasted, count: int = 0) -> list[int]:
    """Returns the first line of each package. Zeros fill it up to `count`, for packages that are written inline."""
    lines = [number for number, line in enumerate(file.lines, 1) if PACKAGE_HEADER.match(line)]
    return lines + [0] * (count - len(lines))


def pyproject_in(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    return toml.parse(toml.read_text(path, "the project file"), path) if os.path.isfile(path) else {}


def table_at(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def sha256_in(digest: str) -> str:
    return digest.removeprefix("sha256:").lower() if digest.startswith("sha256:") else ""


def location_of(url: str, commit: str = "", subdirectory: str = "", sha256: str = "") -> str:
    """Writes a source as pip does. It is a git repository if it has a commit."""
    fragment = "&".join(
        f"{key}={value}" for key, value in (("subdirectory", subdirectory), ("sha256", sha256)) if value
    )
    return (f"git+{url.removeprefix('git+')}@{commit}" if commit else url) + (f"#{fragment}" if fragment else "")


def own_index(url: str) -> str:
    """PyPI is left unnamed, so that the user's mirror of it still serves."""
    return url if re.match(r"https?://", url) and not re.match(r"https://pypi\.org/", url) else ""


def check_environments(file: Pasted, markers: Sequence[str], platform: Platform) -> None:
    if markers and not any(holds(file, 0, marker, platform) for marker in markers):
        cause = f"it is locked only for {' or '.join(markers[:3])}, and not for {platform.subdir or 'this platform'}"
        raise file.error(0, cause, "lock the project for this platform too")


def _pinned_python(file: Pasted, required: str) -> str:
    path = file.folder / ".python-version"
    text = toml.read_text(path, "the file") if os.path.isfile(path) else ""
    found = re.search(r"(?m)^[ \t]*(?:c?python[-@]?)?(3\.\d+(?:\.\d+)?)(?:-\S*)?\s*$", text)
    # An older copy of the lock may lie beside a pin that it does not allow.
    is_allowed = found and any(SpecifierSet(required).filter([found[1], f"{found[1]}.99"]))
    return found[1] if found and is_allowed else ""


def lock_listing(
    file: Pasted, form: str, required: str, notes: PipEntries, select: Callable[[Platform], Iterable[PipEntry | None]]
) -> Listing:
    """`required` is the lock's range of Pythons. `select` yields None for a package that is omitted."""

    def entries(platform: Platform) -> Sequence[PipEntry]:
        check_python(file, required, platform)
        chosen: dict[str, PipEntry] = {}
        for entry in filter(None, select(platform)):
            first = chosen.setdefault(entry.name, entry)
            if (first.version, first.request) != (entry.version, entry.request):
                cause = f"this platform gets both {entry.name} {entry.version} and the one on line {first.line}"
                raise file.error(entry.line, cause, "lock the project again")
        return sorted(chosen.values(), key=lambda entry: entry.name)

    return Listing(
        file.name,
        form,
        entries,
        pip_extent="lock",
        python=_pinned_python(file, checked_specifier(file, required)),
        requires_python=required,
        omissions=notes.omissions,
        omitted=notes.omitted,
    )

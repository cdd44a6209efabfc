"""Recognises the form of an environment file or folder by its content, and has it read."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.environments import collect_env, conda_lists, pip_lists
from fleet_coordinator.spec.environments.addresses import errors_without_secrets, without_secrets
from fleet_coordinator.spec.environments.conda_entries import ARCHIVE
from fleet_coordinator.spec.environments.conda_yaml import read_yaml
from fleet_coordinator.spec.environments.dumps import read_dump
from fleet_coordinator.spec.environments.folders import read_folder
from fleet_coordinator.spec.environments.json_lists import read_json
from fleet_coordinator.spec.environments.listing import Listing
from fleet_coordinator.spec.environments.pasted import Pasted, cleaned
from fleet_coordinator.spec.environments.pip_entries import NAME
from fleet_coordinator.spec.environments.poetry_lock import read_poetry_lock
from fleet_coordinator.spec.environments.pylock import read_pylock
from fleet_coordinator.spec.environments.uv_lock import read_uv_lock

MOST_BYTES = 32 << 20
FORMS = (
    "an environment.yml, a lock of conda-lock, uv or Poetry, a pylock.toml, a requirements file, "
    "or the output of `pip freeze`, `pip list`, `conda list` or collect_env"
)
_LOCK = re.compile(r"(?m)^[ \t]*(\[\[\s*packages?\s*\]\]|lock-version\s*=|requires-python\s*=.*\s*\Z)")
_YAML = re.compile(r"""(?m)^[ \t]*["']?(dependencies|package)["']?[ \t]*:|\A\s*\{[^{]*"dependencies"\s*:""")
_DUMP = re.compile(r"(?i)(PyTorch|Python|vLLM)\sversion\W{0,9}:|\[(pip3?|conda|uv)\\?\]\s")
_REQUIREMENT = re.compile(
    rf"{NAME}\s*(\[[^\]]*\])?\s*(([=~!<>]=|[<>])=?\s*v?\d|@\s*\S+[:/]|;.*['\"])|-[erif]\s|--(index|extra|find|edit|req)"
    r"|git\+|\S+\.whl\b"
)
_Key = TypeVar("_Key")
_Entry = TypeVar("_Entry")


class UnknownForm(InputError):
    """The file is in none of the forms, as opposed to being a faulty file of one of them."""


def read_listing(path: Path, copy: Path | None = None) -> Listing:
    """Raises InputError, which names the line where there is one. `copy` has the text of a pipe that was read."""
    with errors_without_secrets():
        try:
            listing = read_folder(path) if os.path.isdir(path) else _read_file(path, copy or path)
        except OSError as error:
            raise InputError(f"cannot read {error.filename or path}: {error.strerror}", "check that file") from None
    return replace(
        listing,
        pip=_guarded(listing.pip),
        conda=listing.conda and _guarded(listing.conda),
        omissions=tuple(map(without_secrets, listing.omissions)),
    )


def _guarded(select: Callable[[_Key], Sequence[_Entry]]) -> Callable[[_Key], Sequence[_Entry]]:
    def guarded(platform: _Key) -> Sequence[_Entry]:
        with errors_without_secrets():
            return select(platform)

    return guarded


def _read_file(path: Path, copy: Path) -> Listing:
    text = toml.read_text(copy, "the environment file", MOST_BYTES)
    dump = collect_env.parse(text) if len(text) <= collect_env.MOST_BYTES and _DUMP.search(text) else None
    if dump is None:
        return _read_pasted(cleaned(text, path))
    # A comment, or a bug report around a list, may also say "PyTorch version: 2.3".
    if not dump.package_lines:
        with contextlib.suppress(InputError):
            return _read_pasted(cleaned(text, path))
    if not re.search(r"(?m)^[^#\n]*(?i:version\W{0,9}:|\[(pip3?|conda|uv)\\?\]\s)", text):
        return _read_pasted(cleaned(text, path))
    return read_dump(Pasted(path, []), dump)


def _read_pasted(file: Pasted) -> Listing:
    listing = _reader(file)(file)
    return replace(listing, pip_extent="wishes", conda_extent="wishes") if file.is_filtered else listing


def _reader(file: Pasted) -> Callable[[Pasted], Listing]:
    text, rows = file.text, [row for _, row in file.rows() if not row.startswith("--hash")]
    if not rows:
        raise UnknownForm(f"{file.name} lists no packages", f"give {FORMS}")
    if conflict := next((line for line, row in file.rows() if row.startswith("<<<<<<< ")), 0):
        raise file.error(conflict, "a merge conflict starts here", "resolve it, or take the file from one commit")
    if _LOCK.search(text):
        return _read_lock
    if _YAML.search(text):
        return read_yaml
    if re.search(r'(?m)^[ \t]*("packages":\s*)?\[\s*\{[^{}]*"version"', text[:20_000]):
        return read_json
    if "@EXPLICIT" in rows:
        return conda_lists.read_explicit
    short = [row[:500] for row in rows]
    if any(map(pip_lists.TABLE_HEADER.fullmatch, short)) and not any(
        map(conda_lists.TABLE_HEADER.fullmatch, file.lines)
    ):
        return pip_lists.read_table
    if any(map(conda_lists.TABLE_HEADER.fullmatch, file.lines)):
        return conda_lists.read_table
    if re.search(r"(?m)^[ \t]*# \$ conda create ", text):
        return conda_lists.read_export
    # Without a heading, the form is the one that most lines have. Its reader then names any line that differs.
    counts = {
        pip_lists.read_requirements: sum(map(bool, map(_REQUIREMENT.match, short))),
        conda_lists.read_explicit: sum("/" in row and bool(ARCHIVE.fullmatch(row)) for row in short),
        conda_lists.read_export: sum(map(bool, map(conda_lists.EXPORT_ROW.fullmatch, short))),
        conda_lists.read_table: sum(map(bool, map(conda_lists.TABLE_ROW.fullmatch, short))),
        pip_lists.read_table: sum(map(bool, map(pip_lists.TABLE_ROW.fullmatch, short))),
    }
    best = max(counts, key=lambda reader: counts[reader])
    names = sum(bool(re.fullmatch(rf"({NAME}|\.)(\[.*\])?(\s+#.*)?", row)) for row in short)
    if 3 * (counts[best] + names) <= len(rows) or not (counts[best] or names == len(rows)):
        raise UnknownForm(
            f"{file.where(next(file.rows())[0])}: this starts no environment file that fleet knows", f"give {FORMS}"
        )
    return best


def _read_lock(file: Pasted) -> Listing:
    document = toml.parse(file.text, Path(file.name))
    if "lock-version" in document or "packages" in document:
        return read_pylock(file, document)
    if "version" in document and "requires-python" in document:
        return read_uv_lock(file, document)
    if re.search(r"(?m)^[ \t]*python-versions\s*=", file.text):
        return read_poetry_lock(file, document)
    if re.search(r"(?m)^[ \t]*source\s*=\s*\{", file.text):
        raise file.error(1, "the start of this uv.lock is missing", "copy the whole file again")
    raise UnknownForm(f"{file.name} is TOML, but no lock of uv or Poetry and no pylock.toml", f"give {FORMS}")

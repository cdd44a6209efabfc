"""Reads `pip freeze`, requirements files and the table of `pip list`."""

import os
import re
from dataclasses import replace
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.listing import Listing, PipEntry
from fleet_coordinator.spec.environments.pasted import Pasted, cleaned
from fleet_coordinator.spec.environments.pip_entries import (
    NAME,
    VERSION,
    PipEntries,
    filename_in,
    from_line,
    is_installable,
    local_location,
    release,
)
from fleet_coordinator.spec.settings.requirements import HARMLESS_OPTIONS, INDEX_OPTIONS, logical_lines, split_option
from fleet_coordinator.spec.toml import read_text
from fleet_proto.urls import as_url

TABLE_HEADER = re.compile(r"(?i)\|?\s*Package[\s|]+Version\b.*")
# The columns of `pip list`, or the `name (version, location)` of pip before 10.
TABLE_ROW = re.compile(rf"({NAME})\s+\(?({VERSION})(?:,?\s+(.*?))?\)?")
RULE = re.compile(r"[-─━=+|:\s]{3,}")

_MOST_FILES = 100
_EDITABLE_COMMENT = re.compile(rf"#.*Editable .*\(({NAME})===?({VERSION})\)")
_PATH = re.compile(r"\.{1,2}([/\\\[]|$)|[/~]|(git\+)?file:|[A-Za-z]:[\\/]|[\w.-]+/|[^@\s]*\.(whl|tar\.gz|zip)$")
# These choose how pip finds a release, and do not change which packages the file names.
_UNFOLLOWED = (
    *("--pre", "--no-index", "--no-binary", "--trusted-host", "--no-deps", "--no-build-isolation", "-U"),
    *("--upgrade", "--no-cache-dir", "--use-feature", "--use-pep517", "-c", "--constraint"),
)


def pip_listing(file: Pasted, form: str, entries: PipEntries, is_whole: bool) -> Listing:
    return Listing(
        file.name,
        form,
        entries.select,
        pip_extent="list" if is_whole else "wishes",
        python=file.python,
        settings=entries.settings,
        omissions=entries.omissions,
        omitted=entries.omitted,
    )


def read_requirements(file: Pasted) -> Listing:
    entries = PipEntries()
    RequirementLines(entries).add_file(file)
    is_frozen = entries.are_pinned or re.search(r"(?m)^\S+ @ file:///", file.text)
    return pip_listing(file, "pip freeze" if is_frozen else "requirements.txt", entries, entries.are_pinned)


class RequirementLines:
    """Adds pip's lines to `entries`, whether they stand in a file of their own or in an environment.yml."""

    def __init__(self, entries: PipEntries) -> None:
        self._entries = entries
        self._files_read = 0

    def add_file(self, file: Pasted, selector: str = "", including: tuple[Path, ...] = ()) -> None:
        for number, text in logical_lines(file.text):
            number = min(number, len(file.lines))
            while number > 1 and file.lines[number - 2].endswith("\\") and "#" not in file.lines[number - 2]:
                number -= 1
            self.add(file, number, text, selector, including)

    def add(self, file: Pasted, line: int, text: str, selector: str = "", including: tuple[Path, ...] = ()) -> None:
        option, value = split_option(text)
        if option in ("", "-e", "--editable"):
            value, marker = _split_marker(value)
            self._entries.add(file, self._entry(file, line, value, bool(option)), marker, selector)
        elif option in ("-r", "--requirement"):
            within = (*including, file.path.resolve())
            self.add_file(self._included(file, line, value, within), selector, within)
        elif option in INDEX_OPTIONS:
            self._add_index(file, line, INDEX_OPTIONS[option], value)
        elif option in _UNFOLLOWED:
            self._entries.notes.append(f"{file.where(line)}: fleet does not follow pip's option {option}")
        elif option not in HARMLESS_OPTIONS:
            raise file.unreadable(line, text, "a requirement, or an option that fleet can follow", "remove it")

    def _included(self, file: Pasted, line: int, value: str, including: tuple[Path, ...]) -> Pasted:
        path = local_location(value, file.folder)
        if path is None or not os.path.isfile(path):
            raise file.error(line, f"it includes {value}, which is no file here", f"put that file beside {file.name}")
        self._files_read += 1
        if path.resolve() in including or self._files_read > _MOST_FILES:
            raise file.error(line, f"-r lines lead back to {path.name}, or to too many files", "remove this line")
        return cleaned(read_text(path, "the requirements file"), path)

    def _add_index(self, file: Pasted, line: int, key: str, value: str) -> None:
        # In an environment.yml, people write `--index-url URL torch`, as they would on a command line.
        if not value or re.search(r"://\S*\s", value):
            raise file.error(line, "an index option takes one URL or path", "give each package a line of its own")
        path, settings = local_location(value, file.folder), self._entries.settings
        if path and not os.path.exists(path):
            self._entries.notes.append(f"{file.where(line)}: it looks for packages in {value}, which is not here")
        elif key == "index_url":
            settings[key] = as_url(value, file.folder)
        else:
            settings.setdefault(key, []).append(as_url(value, file.folder))

    def _entry(self, file: Pasted, line: int, text: str, is_editable: bool) -> PipEntry | None:
        bare = text.partition(" --hash")[0].strip()
        named = re.fullmatch(rf"({NAME})\s*(?:\[[^\]]*\])?\s*@\s*(\w[\w+]*:.*|[./].*)", bare)
        location = named[2] if named else bare
        path = local_location(location, file.folder) if named or is_editable or _PATH.match(bare) else None
        if path and not is_installable(path) and not (location.startswith("git+") and os.path.isdir(path)):
            return self._missing(file, line, named[1] if named else "", location, is_editable)
        try:
            entry = from_line(file, line, f"-e {text}" if is_editable else text)
        except InputError as error:
            if not error.message.endswith("is not a requirement"):
                raise
            raise file.unreadable(line, text, "a requirement", _advice(text)) from None
        comment = _EDITABLE_COMMENT.match(file.lines[line - 2].strip()) if is_editable and line > 1 else None
        if comment and entry.request.source:
            known = release(file, line, comment[1], comment[2])
            return replace(known, request=replace(entry.request, source=replace(entry.request.source, name=known.name)))
        return entry

    def _missing(self, file: Pasted, line: int, name: str, location: str, is_editable: bool) -> PipEntry | None:
        """Deals with a path of another machine. pip lists each of conda's packages by the folder of its build."""
        wheel = re.fullmatch(rf"({NAME}?)-({VERSION}?)(-[^-]+){{3,4}}\.whl", filename_in(location))
        if wheel or (name and not is_editable):
            return self._entries.from_index(file, line, name or (wheel[1] if wheel else ""), wheel[2] if wheel else "")
        comment = _EDITABLE_COMMENT.match(file.lines[line - 2].strip()) if line > 1 else None
        egg = re.search(rf"#egg=({NAME})", location)
        name, version = comment.groups() if comment else (name or (egg[1] if egg else ""), "")
        return self._entries.located(file, line, name, version, location)


def _split_marker(text: str) -> tuple[str, str]:
    """After a URL, which may itself have a `;`, a marker needs a space beside that sign."""
    sign = re.search(r"\s;|;\s" if "://" in text else ";", text)
    if not sign:
        return text, ""
    marker, option, hashes = text[sign.end() :].partition("--hash")
    return f"{text[: sign.start()].strip()} {option}{hashes}".strip(), marker.strip()


def _advice(text: str) -> str:
    if re.fullmatch(rf"{NAME}=[^=]+", text):
        return "pip's lines have `==`; for conda's packages, give the whole output of `conda list --export`"
    if len(re.findall(r"\w==\d", text)) > 1:
        return "give each package a line of its own"
    return "write it as NAME==1.2, or remove the line if it is not part of the list"


def cells(row: str) -> str:
    """Turns a row of a Markdown table into one of plain columns."""
    return row.replace("|", " ").strip()


def read_table(file: Pasted) -> Listing:
    entries, header = PipEntries(), ""
    for line, text in file.rows():
        if TABLE_HEADER.fullmatch(text) and not header:
            header = text.lower()
            if "latest" in header:
                raise file.error(line, "this lists only outdated packages", "give the output of a plain `pip list`")
        elif row := TABLE_ROW.fullmatch(cells(text)):
            location = _editable_location(file, line, row[3] or "", header)
            add_installed(entries, file, line, row[1], row[2], location)
        elif not RULE.fullmatch(text):
            raise file.unreadable(line, text, "a row of `pip list`", "remove the line, or write it as NAME VERSION")
    return pip_listing(file, "pip list", entries, is_whole=True)


def _editable_location(file: Pasted, line: int, rest: str, header: str) -> str:
    """`rest` may have a wheel's build number, an editable project's folder, and what `pip list -v` adds."""
    if "build" in header:
        rest = re.sub(r"^\d\S*\s*", "", rest)
    if "installer" in header:
        rest = re.sub(r"(^|\s+)(/|[A-Za-z]:\\)((?! /| [A-Za-z]:\\).)*-packages(\s+\w+)?$", "", rest)
        # Without a column for editable projects, pip shows their folders as their locations.
        rest = re.sub(r"\s+(pip|uv|conda|poetry.*)$", "", rest).split("  ")[0]
    if rest and not re.match(r"[/~.]|[A-Za-z]:[\\/]|\\\\", rest):
        hint = "give each package a line of its own, with its name and its version"
        raise file.unreadable(line, file.lines[line - 1], "a row of `pip list`", hint)
    return rest


def add_installed(entries: PipEntries, file: Pasted, line: int, name: str, version: str, editable: str) -> None:
    entry = entries.located(file, line, name, version, editable) if editable else release(file, line, name, version)
    entries.add(file, entry)

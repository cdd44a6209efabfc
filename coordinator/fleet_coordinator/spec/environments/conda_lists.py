"""Reads what `conda list`, `mamba list` and `micromamba list` print: tables, `--export` and `--explicit`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.conda_entries import (
    SUBDIR,
    distinct,
    from_row,
    from_spec,
    from_url,
    subdirs_in,
)
from fleet_coordinator.spec.environments.listing import CondaEntry, Listing
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries
from fleet_coordinator.spec.environments.pip_lists import RULE, RequirementLines, cells, pip_listing

TABLE_HEADER = re.compile(r"(?i)[#|\s]*Name[\s|]+Version[\s|]+Build\b.*")
TABLE_ROW = re.compile(r"[\w.+-]+\s+v?\d[\w.+!-]*\s+(?:[\w.+]+|<pip>)(?:\s+\S+)?")
EXPORT_ROW = re.compile(r"(?:\S+::)?[\w.+-]+=[\w.+!*-]+(?:=[\w.+*]+)?")
# Markdown takes a `#` for a heading, so these lines may have lost theirs.
_HEADING = re.compile(r"packages in environment at .*")


def conda_listing(file: Pasted, form: str, entries: Sequence[CondaEntry], pip: PipEntries) -> Listing:
    """Returns the listing of packages that were all installed together."""
    entries = distinct(file, entries)
    stated = re.search(rf"(?m)^[ \t]*#\s*platform:\s*({SUBDIR})\b", file.text)
    is_whole = all(entry.version and entry.build for entry in entries)
    listing = pip_listing(file, form, pip, is_whole and pip.are_pinned)
    if not entries:
        return listing
    return replace(
        listing,
        conda=lambda _: entries,
        conda_extent="list" if is_whole else "wishes",
        python="",
        subdirs=subdirs_in(entries) or ((stated[1],) if stated else ()),
        channels=tuple(dict.fromkeys(entry.channel for entry in entries if entry.channel)),
    )


def other_platform(file: Pasted, subdirs: Sequence[str], subdir: str) -> InputError:
    wanted = subdir or "this platform"
    hint = f"lock the environment for {wanted}, or give the output of `conda env export --no-builds`"
    return file.error(0, f"it has the files for {' and '.join(subdirs)}, and none for {wanted}", hint)


def as_lock(file: Pasted, listing: Listing, entries: Sequence[CondaEntry]) -> Listing:
    """Marks a listing whose conda packages all have URLs, which serve only their own platform."""
    entries = distinct(file, entries)
    if len(listing.subdirs) > 1:
        stray = next(entry for entry in entries if subdirs_in([entry]) == listing.subdirs[1:2])
        cause = f"{stray.name} is for {listing.subdirs[1]}, and other packages are for {listing.subdirs[0]}"
        raise file.error(stray.line, cause, "keep one platform in each file")

    def select(subdir: str) -> Sequence[CondaEntry]:
        if subdirs_in(entries) and subdir not in listing.subdirs:
            raise other_platform(file, listing.subdirs, subdir)
        return entries

    return replace(listing, conda=select, conda_extent="lock") if entries else listing


def read_explicit(file: Pasted) -> Listing:
    entries = [from_url(file, line, text) for line, text in file.rows() if text.upper() != "@EXPLICIT"]
    pip = PipEntries()
    # conda-lock puts pip's packages into comments, which conda skips.
    for line, text in enumerate(file.lines, 1):
        if found := re.fullmatch(r"\s*# pip (\S+ (?:@|===?) .*)", text):
            RequirementLines(pip).add(file, line, found[1])
    return as_lock(file, conda_listing(file, "conda list --explicit", entries, pip), entries)


def read_export(file: Pasted) -> Listing:
    entries, pip = list[CondaEntry | None](), PipEntries()
    for line, text in file.rows():
        text = re.sub(r"\s#.*", "", text).strip()
        words = text.rpartition("::")[2].split("=")
        is_pips = len(words) == 3 and words[2] in ("pypi_0", "dev_0", "<pip>")
        entries.append(from_row(file, line, words, pip) if is_pips else from_spec(file, line, text))
    found = list(filter(None, entries))
    bare = [entry for entry in found if not entry.build]
    if (
        bare
        and re.search(r"(?m)^[ \t]*# This file may be used", file.text)
        and len(bare) < min(3, len(found) - len(bare))
    ):
        hint = "write it as NAME=VERSION=BUILD, or remove the line if it is not part of the list"
        raise file.unreadable(bare[0].line, bare[0].spec, "a line of `conda list --export`", hint)
    return conda_listing(file, "conda list --export", found, pip)


def read_table(file: Pasted) -> Listing:
    entries, pip = list[CondaEntry](), PipEntries()
    for line, text in file.rows():
        if TABLE_HEADER.fullmatch(text) or RULE.fullmatch(text) or _HEADING.fullmatch(text):
            continue
        # Old builds list a feature, as in `[mkl]`, before their channel.
        row = re.sub(r"\s\[\w+\]", "", cells(text))
        if not TABLE_ROW.fullmatch(row) and not re.fullmatch(r"\S+\s+[\w.]+\s{2,}\w*[\d_]\w*(\s+\S+)?", row):
            hint = "a row has a name, a version, a build and perhaps a channel; remove any other line"
            raise file.unreadable(line, text, "a row of `conda list`", hint)
        if entry := from_row(file, line, row.split(), pip):
            entries.append(entry)
    listing = conda_listing(file, "conda list", entries, pip)
    # conda leaves the column empty for its default channels.
    return replace(listing, channels=tuple(dict.fromkeys(entry.channel or "defaults" for entry in entries)))

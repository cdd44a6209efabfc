"""Finds a release's repository and its commit, from what its wheel records or from tags."""

import re
import zipfile
from collections.abc import Iterator
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from fleet_coordinator.spec.settings.wheels import read_metadata
from fleet_proto.errors import FleetError
from fleet_proto.trees.git import Git

_VERSION_FILE = re.compile(r"[^/]+/(_*(build_?info|version\w*|about|git_?version)_*|_build)\.py")
_RECORDED = re.compile(
    r"""(?:git_?(?:revision|version|hash|sha|commit)|full-revisionid|commit(?:_id|_hash)?|\bsha)_*["']?"""
    r"""(?:\s*:\s*\w+)?\s*[=:]\s*["']g?([0-9a-f]{7,40})["']""",
    re.I,
)
_IN_VERSION = re.compile(r"\+(?:.*\.)?g(?:it)?(?:\d{8}\.)?([0-9a-f]{7,40})\b")
_TAG = re.compile(r"(.*?)[-_/@=.]*v?\.?(\d+(?:[._-]\d+)*(?:[._-]?(?:a|b|rc|alpha|beta|post|dev)[._-]?\d*)*)", re.I)
_USUAL_PREFIXES = ("", "rel", "release", "releases", "version", "r", "py", "python")
_FORGE = re.compile(
    r"(https?://(?:www\.)?(?:github\.com|gitlab\.[\w.]+|codeberg\.org|bitbucket\.org)/[\w.-]+/[\w.-]+)"
    r"(?:/(?:-/)?tree/[^/]+/([\w./-]+))?"
)
_LABELS = ("source", "repo", "code", "git", "home", "")


def repository_of(wheel: Path) -> str:
    """Returns the repository that a wheel's metadata names, as a spec would write it, or ""."""
    metadata = BytesHeaderParser().parsebytes(read_metadata(wheel))
    links = [str(each).partition(",")[::2] for each in metadata.get_all("Project-URL", [])]
    links.append(("home", str(metadata.get("Home-page", ""))))
    for label in _LABELS:
        for text in (text for own, text in links if label in own.lower() and "/sponsors/" not in text):
            if found := _FORGE.search(text):
                return f"git+{found[1]}" + (f"#subdirectory={found[2].strip('/')}" if found[2] else "")
            if label and (other := re.search(r"https?://\S+\.git$", text)):
                return f"git+{other[0]}"
    return ""


def recorded_hashes(wheel: Path | None, version: str) -> list[str]:
    hashes = _IN_VERSION.findall(version)
    if wheel:
        with zipfile.ZipFile(wheel) as archive:
            for name in filter(_VERSION_FILE.fullmatch, archive.namelist()):
                hashes += _RECORDED.findall(archive.read(name).decode(errors="replace"))
    return list(dict.fromkeys(hashes))


def _tags_of(git: Git, name: str, version: str) -> Iterator[str]:
    """Yields the release's tags, those with the project's name first. Another name is another project's."""
    try:
        wanted = Version(Version(version).public)
    except InvalidVersion:
        return
    matches = [(tag, _TAG.fullmatch(tag)) for tag in git.lines("tag", "--list")]
    for prefixes in ((name, f"python-{name}", name.removeprefix("python-")), _USUAL_PREFIXES):
        for tag, found in matches:
            if found and canonicalize_name(found[1].rpartition("/")[2]) in prefixes:
                try:
                    if Version(re.sub(r"(?<=\d)[_-](?=\d)", ".", found[2])) == wanted:
                        yield tag
                except InvalidVersion:
                    continue


def commit_of(git: Git, name: str, version: str, hashes: list[str]) -> str:
    """`hashes` are those that the wheel records. They are better than a tag, which may have been moved."""
    for found in filter(None, map(git.find, hashes)):
        # A nightly of PyTorch is a commit of its own, whose subject names the commit of the main branch.
        (commit,) = git.commits("--max-count=1", found)
        named = re.search(r"nightly release \(([0-9a-f]{40})\)", commit.subject)
        return (named and git.find(named[1])) or found
    for tag in _tags_of(git, name, version):
        return git.resolve(f"refs/tags/{tag}")
    recorded = f"the commit {hashes[0][:12]} that its wheel records" if hashes else "its wheel records no commit"
    raise FleetError(
        f"{git.name} has no tag for {name} {version}, {'nor' if hashes else 'and'} {recorded}",
        "give its repository as `project`, and bisect with two commits as --good and --bad",
    )

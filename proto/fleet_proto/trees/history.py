"""Cuts out the part of a repository from which a build works out its version."""

from __future__ import annotations

import re
from itertools import accumulate
from typing import Collection

from fleet_proto.schema.agent_pb2 import SourceTree
from fleet_proto.trees.git import LocalGit

# Projects ask for the nearest tag in these ways.
_DESCRIPTIONS = (("--tags", "--match=*[0-9]*"), ("--tags", "--match=v[0-9]*"), ())
_DESCRIBED = re.compile(r"(\d+(?:\.\d+)*)(?:[.-]?(a|b|rc|alpha|beta|post|dev)\.?(\d+))?[^-]*-(\d+)-g[0-9a-f]+$")
_TAGS = "refs/tags/"
_MOST_COMMITS = 20_000
_MOST_REPLACED_BYTES = 16 << 20


def read_history(repository: LocalGit, commit: str, pyproject: bytes, replaced: Collection[str]) -> SourceTree.History:
    """`replaced` are the commit's blobs that a working tree no longer has, and that a host gets in no other way."""
    git = repository.git
    tags = [
        line.split() for line in git.lines("for-each-ref", "--format=%(refname) %(objectname) %(*objectname)", _TAGS)
    ]
    # Where several projects share a repository, each names the start of its own tags.
    starts = {re.split(r"\d", name[len(_TAGS) :])[0] for name, *_ in tags}
    own = [("--tags", f"--match={each}[0-9]*") for each in sorted(starts) if each[1:] and each.encode() in pyproject]
    described = [git.line_if_any("describe", "--long", *options, commit) for options in (*own, *_DESCRIPTIONS)]
    # Go back to the oldest commit that a branch since a tag starts from, or the count of commits would be wrong.
    listings = (
        git.lines("rev-list", "--timestamp", "--boundary", commit, f"^{tag}", "--")
        + git.lines("rev-list", "--timestamp", "--max-count=1", tag, "--")
        for tag in {git.find(each.rsplit("-", 2)[0]) for each in described if each} - {""}
    )
    oldest = min((int(line.split()[0]) for listing in listings for line in listing), default=0)
    listed = git.lines("rev-list", "--parents", f"--max-age={oldest}", f"--max-count={_MOST_COMMITS}", commit, "--")
    parents = {line.split()[0]: line.split()[1:] for line in listed} or {commit: []}
    boundary = {parent for own in parents.values() for parent in own} - parents.keys()
    roots = {each for each, own in parents.items() if not own} if git.is_shallow else set()
    history = SourceTree.History(shallow=sorted(boundary | roots), version=_version(described, commit))
    for name, *objects in tags:
        if objects[-1] in parents:
            history.tags[name[len(_TAGS) :]] = objects[0]
    trees = [git.lines("rev-parse", f"{commit}^{{tree}}")[0]]
    trees += [
        line.split()[2] for line in git.lines("ls-tree", "-r", "-d", "--full-tree", commit) if " tree " in line[:12]
    ]
    blobs = _smallest(repository, replaced) if replaced else []
    wanted = "".join(f"{each}\n" for each in {*parents, *boundary, *history.tags.values(), *trees, *blobs})
    history.pack = git.checked(repository.run(["pack-objects", "--stdout", "--quiet", "--window=0"], wanted.encode()))
    return history


def _smallest(repository: LocalGit, blobs: Collection[str]) -> list[str]:
    """Returns as many of the blobs as fit in a message, leaving out those that the repository lacks."""
    listing = repository.run(["cat-file", "--batch-check"], "\n".join(blobs).encode()).output.decode().splitlines()
    sizes = sorted((int(words[2]), words[0]) for words in map(str.split, listing) if words[1] == "blob")
    totals = accumulate(size for size, _ in sizes)
    return [blob for (_, blob), total in zip(sizes, totals) if total <= _MOST_REPLACED_BYTES]


def _version(described: list[str], commit: str) -> str:
    """Follows setuptools-scm's default: 1.2.3 at the tag, and 1.2.4.dev5+gHASH five commits later."""
    found = next(filter(None, map(_DESCRIBED.search, described)), None)
    if not found:
        return f"0.1.dev0+g{commit[:7]}"
    release, kind, number, distance = found.groups("")
    version = release + {"alpha": "a", "beta": "b", "post": ".post", "dev": ".dev"}.get(kind, kind) + number
    if kind == "dev" and distance != "0":
        return f"{release}.dev{distance}+g{commit[:7]}"
    following = re.sub(r"\d+$", lambda last: str(int(last.group()) + 1), version)
    return version if distance == "0" else f"{following}.dev{distance}+g{commit[:7]}"

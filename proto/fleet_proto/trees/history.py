"""Cuts out the part of a repository from which a build works out its version."""

from __future__ import annotations

import re

from fleet_proto.schema.agent_pb2 import SourceTree
from fleet_proto.trees.git import LocalGit

# Projects ask for the nearest tag in these ways.
_DESCRIPTIONS = (("--tags", "--match=*[0-9]*"), ("--tags", "--match=v[0-9]*"), ())
_MOST_COMMITS = 20_000


def read_history(repository: LocalGit, commit: str) -> SourceTree.History:
    git = repository.git
    described = [git.line_if_any("describe", "--long", *options, commit) for options in _DESCRIPTIONS]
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
    history = SourceTree.History(shallow=sorted(boundary | roots), version=_version(described[0], commit))
    for line in git.lines("for-each-ref", "--format=%(refname) %(objectname) %(*objectname)", "refs/tags"):
        name, *objects = line.split()
        if objects[-1] in parents:
            history.tags[name[len("refs/tags/") :]] = objects[0]
    trees = [git.lines("rev-parse", f"{commit}^{{tree}}")[0]]
    trees += [
        line.split()[2] for line in git.lines("ls-tree", "-r", "-d", "--full-tree", commit) if " tree " in line[:12]
    ]
    wanted = "".join(f"{each}\n" for each in {*parents, *boundary, *history.tags.values(), *trees})
    history.pack = git.checked(repository.run(["pack-objects", "--stdout", "--quiet", "--window=0"], wanted.encode()))
    return history


def _version(described: str, commit: str) -> str:
    """Follows setuptools-scm's default: 1.2.3 at the tag, and 1.2.4.dev5+gHASH five commits later."""
    found = re.search(r"(\d+(?:\.\d+)*(?:(?:a|b|rc|\.post)\d+)?)[^-]*-(\d+)-g[0-9a-f]+$", described)
    if not found:
        return f"0.1.dev0+g{commit[:7]}"
    version, distance = found.groups()
    following = re.sub(r"\d+$", lambda last: str(int(last.group()) + 1), version)
    return version if distance == "0" else f"{following}.dev{distance}+g{commit[:7]}"

"""Asks git for the commits that a bisection searches, for those that it need not build, and for a commit's diff."""

import re
from collections.abc import Collection
from itertools import pairwise

from fleet_coordinator.analysis.experiments.descents import NOTHING_BUILT, UNCOMMITTED
from fleet_coordinator.analysis.experiments.hot_diffs import files_in
from fleet_coordinator.spec.settings.projects import WORKING_TREE
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Commit
from fleet_proto.schema.records_pb2 import Bisection
from fleet_proto.trees.git import Git

_MOST_COMMITS = 50_000
_MOST_DIFF_BYTES = 400_000
# Documentation, tests and the settings of other tools, at the top of a repository or of the project's folder.
_NOT_BUILT = re.compile(
    r"(docs?|tests?|benchmarks?|bench|asv_bench|examples?|ci|changelog(\.d)?|\.(github|gitlab|circleci|devcontainer))/.*"
    r"|[^/]+\.(md|rst)|(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGES|CHANGELOG|NEWS|CITATION)[^/]*"
    r"|\.[^/]+\.ya?ml|\.(gitignore|editorconfig|flake8|coveragerc|mailmap|git-blame-ignore-revs)"
    r"|(tox|pytest|mypy)\.ini|noxfile\.py|(mkdocs|codecov)\.ya?ml|asv\.conf\.json"
)
# A build may quote these in the wheel's metadata, which changes no speed.
_PROSE = re.compile(r".*\.(md|rst)|[A-Z]+(\.txt)?")
_BUILD_FILES = (
    *("setup.cfg", "pyproject.toml", "CMakeLists.txt", "*.cmake"),
    *("meson.build", "Makefile", "Cargo.toml", "build.rs"),
)
_WORD = re.compile(r"[\w.+-]+")
# Has git name the function of each hunk in Python, Cython and Rust too. Its default knows only C's.
_FUNCTION_LINES = (
    "diff.default.xfuncname=^[ \t]*((pub[^ ]* |async |unsafe )*(def|cdef|cpdef|fn) .*\\(.*)$\n^[A-Za-z_].*$"
)


def _chain(git: Git, base: str, tip: str) -> list[Commit]:
    """Returns the commits after `base` up to `tip`, along first parents wherever those lead back to `base`."""
    listed = git.commits("--ancestry-path", f"--max-count={_MOST_COMMITS + 1}", tip, f"^{base}")
    if len(listed) > _MOST_COMMITS:
        raise FleetError(f"there are over {_MOST_COMMITS:,} commits between the ends", "bisect the releases first")
    known, chain = {commit.hash: commit for commit in listed}, []
    while tip != base:
        chain.append(known[tip])
        tip = next(parent for parent in known[tip].parents if parent == base or parent in known)
    return chain[::-1]


def common_ancestor(git: Git, first: str, second: str, names: str) -> str:
    if base := git.line_if_any("merge-base", first, second):
        return base
    if git.is_shallow:
        hint = "run `git fetch --unshallow` there. In GitHub Actions, give the checkout `fetch-depth: 0`"
        raise FleetError(f"{git.name} is a shallow clone, and lacks the commits between {names}", hint)
    raise FleetError(f"{names} are not related: they have no common ancestor", "give two commits of one history")


def fill_path(record: Bisection, git: Git, good: str, bad: str) -> None:
    """Records the commits from one hash to the other. Either may be WORKING_TREE, which comes after HEAD."""
    if WORKING_TREE in (good, bad) and git.line_if_any("rev-parse", "--is-inside-work-tree") != "true":
        raise FleetError(f"`{WORKING_TREE}` is the working tree, and {git.name} has none", "give a ref, such as HEAD")
    ends = [git.resolve("HEAD") if end == WORKING_TREE else end for end in (good, bad)]
    if good == bad:
        raise FleetError(f"{record.good} and {record.bad} are the same commit", "give two commits")
    base = common_ancestor(git, ends[0], ends[1], f"{record.good} and {record.bad}")
    (oldest,), chains = git.commits("--max-count=1", base), [_chain(git, base, end) for end in ends]
    for chain, end, head in zip(chains, (good, bad), ends, strict=True):
        if end == WORKING_TREE:
            chain.append(Commit(subject="the uncommitted changes", parents=[head]))
    length = max(7, len(git.line_if_any("rev-parse", "--short", base)))
    commits = [*chains[0][::-1], oldest, *chains[1]]
    while len({commit.hash[:length] for commit in commits}) < len(commits):
        length += 1
    for commit in commits:
        record.path.append(commit.hash[:length] or UNCOMMITTED)
        record.commits[record.path[-1]].CopyFrom(commit)
    record.versions.extend(record.path)
    record.base, record.is_newest_first = base[:length], not chains[1]


def copy_range(record: Bisection, parent: Bisection, before: str, after: str, sifts: bool) -> None:
    """Records a part of another leg's path."""
    path = list(parent.path)
    first, last = path.index(before), path.index(after)
    record.path.extend(path[first : last + 1])
    record.base = path[min(max(path.index(parent.base), first), last)]
    record.is_newest_first, record.is_sifted = record.base == after, True
    for name in record.path:
        record.commits[name].CopyFrom(parent.commits[name])
        if sifts and name in parent.passed_over:
            record.passed_over[name] = parent.passed_over[name]
    record.versions.extend(name for name in record.path if name in (before, after) or name not in record.passed_over)


def end_hashes(record: Bisection) -> list[str]:
    """For the working tree, this has the commit that it starts from."""
    ends = (record.commits[name] for name in (record.path[0], record.path[-1]))
    return [end.hash or end.parents[0] for end in ends]


def _words_of_build_files(git: Git, hashes: list[str], subdirectory: str) -> set[str]:
    """The project's top scripts count too, since setup.py or a back end may import any of them."""
    patterns = [*(f"**/{name}" for name in _BUILD_FILES), f"{subdirectory}/*.py".lstrip("/")]
    search = ["grep", "-z", "-I", "--full-name", "--no-color", "-e", ".", *hashes, "--"]
    found = git.ask([*search, *(f":(top,glob){pattern}" for pattern in patterns)]).output.decode(errors="replace")
    words = set()
    for place, _, text in (line.partition("\0") for line in found.split("\n")):
        if not _NOT_BUILT.fullmatch(place.partition(":")[2].removeprefix(f"{subdirectory}/")):
            words.update(_WORD.findall(text))
    return words


def sift(record: Bisection, git: Git, subdirectory: str, installed: Collection[str], settings: str = "") -> None:
    """Passes over the commits that change nothing that is built.

    `installed` are the files in the ends' wheels, and `settings` is the text of their `build`.
    An end is searched in any case, and `passed_over` then only notes that it should not differ from its neighbour.
    """
    # A package may be called `bench`, and a build may read ci/flags.txt.
    tops = {file.partition("/")[0] for file in installed}
    named = _words_of_build_files(git, end_hashes(record), subdirectory) | set(_WORD.findall(settings))

    def is_built(file: str) -> bool:
        name = file.rpartition("/")[2]
        is_named = name in named and not _PROSE.fullmatch(name)
        return is_named or file.partition("/")[0] in tops or not _NOT_BUILT.fullmatch(file)

    commits = [record.commits[name] for name in record.path]
    edges = [(one, other) if other.hash in one.parents else (other, one) for one, other in pairwise(commits)]
    edges = [(child, parent) for child, parent in edges if child.hash]
    asked = "".join(f"{child.hash} {parent.hash}\n" for child, parent in edges).encode()
    listing = git.checked(git.ask(["diff-tree", "--stdin", "--always", "-r", "-z", "--name-only"], asked))
    changed: dict[str, list[str]] = {child.hash: [] for child, _ in edges}
    files: list[str] = []
    for word in filter(None, listing.decode(errors="replace").split("\0")):
        if word in changed:
            files = changed[word]
        else:
            files.append(word.removeprefix(f"{subdirectory}/"))
    for name, commit in zip(record.path, commits, strict=True):
        own = changed.get(commit.hash)
        if own is not None and not any(map(is_built, own)):
            record.passed_over[name] = NOTHING_BUILT
    ends = record.path[0], record.path[-1]
    record.versions[:] = [name for name in record.path if name in ends or name not in record.passed_over]
    record.is_sifted = True


def diff_of(git: Git, parent: str, commit: str) -> str:
    """Without a commit, returns the working tree's diff.

    Files that are not built are left out, unless there are no others. The largest files may keep only their names.
    """
    command = ["diff-tree", "-r", parent, commit] if commit else ["diff-index", parent]
    options = ["--patch", "--no-ext-diff", "--no-textconv", "--no-color", "-M"]
    settings = ["-c", _FUNCTION_LINES, "-c", "core.quotePath=false"]
    text = git.output(*settings, command[0], *options, *command[1:], "--").decode(errors="replace")
    parts = re.split(r"^(?=diff --git )", text, flags=re.M)[1:]
    built = [part for part in parts if not _NOT_BUILT.fullmatch(files_in(part)[0])]
    kept, size = [], 0
    for part in sorted(built or parts, key=len):
        size += len(part)
        kept.append(part if size <= _MOST_DIFF_BYTES else part.partition("\n")[0] + "\n")
    return "".join(sorted(kept))

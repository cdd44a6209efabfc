"""Lists the files of a commit or of a working tree, with those of its submodules."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Callable, Dict, Iterable, Sequence, Tuple

from fleet_proto.errors import FleetError, as_text
from fleet_proto.schema.agent_pb2 import SourceTree
from fleet_proto.trees.contents import LINK, SUBMODULE, Contents
from fleet_proto.trees.git import LocalGit
from fleet_proto.trees.history import read_history
from fleet_proto.trees.submodules import submodules_of

MOST_FILES = 200_000
_MOST_LINKS = 8
_MOST_UNTRACKED_BYTES = 500 << 20
# What an earlier build left behind, if git does not track it. A build would take it for its own, and skip work.
_STALE = re.compile(r"(^|/)(__pycache__|[^/]+\.egg-info)/|\.(pyc|o)$|\.(cpython-[^/]+|abi3)\.so$")
_BUILD_FOLDERS = ("build", "dist", "target", "_skbuild", ".eggs", ".tox", ".nox", ".asv")

# By path: the blob's id and mode.
Files = Dict[str, Tuple[str, int]]
# Given a repository, a submodule's URL as that repository has it, and a commit, returns a clone with that commit.
Clone = Callable[[LocalGit, str, str], LocalGit]


@dataclass(frozen=True)
class Snapshot:
    tree: SourceTree
    contents: Contents


def entries_of(files: Files) -> list[SourceTree.Entry]:
    return [
        SourceTree.Entry(path=os.fsencode(path), blob=blob, mode=mode) for path, (blob, mode) in sorted(files.items())
    ]


def _pyproject(subdirectory: str, files: Files, contents: Contents) -> bytes:
    path = os.path.join(subdirectory, "pyproject.toml")
    for _ in range(_MOST_LINKS):
        if path not in files:
            break
        data = b"".join(data for _, data in contents.read(files[path][:1]))
        if files[path][1] != LINK:
            return data
        path = os.path.normpath(os.path.join(os.path.dirname(path), os.fsdecode(data)))
    return b""


def finish_snapshot(tree: SourceTree, files: Files, contents: Contents) -> Snapshot:
    """Gives the tree its entries, its pyproject.toml and its id."""
    tree.entries.extend(entries_of(files))
    tree.pyproject = _pyproject(tree.subdirectory, files, contents)
    seen = sorted(files.items()), tree.subdirectory, tree.commit.hash, sorted(tree.history.tags.items())
    tree.id = hashlib.sha256(ascii(seen).encode()).hexdigest()[:16]
    return Snapshot(tree, contents)


def is_in_repository(place: LocalGit) -> bool:
    """A folder of which git tracks nothing only happens to lie inside a repository, such as that of a home folder."""
    answer = place.run(["rev-parse", "--is-inside-work-tree", "--show-prefix"])
    if "not a git repository" in answer.errors.lower():
        return False
    is_inside, *prefix = place.git.checked(answer).split()
    return is_inside != b"true" or not prefix or bool(place.paths("ls-files", "-z"))


def check_repository(place: LocalGit) -> None:
    if not is_in_repository(place):
        raise FleetError(f"{place.git.name} is not in git, so it has no commits", "give a git repository as `project`")


def read_snapshot(
    place: LocalGit, ref: str, subdirectory: str = "", clone: Clone | None = None, left_out: Sequence[Path] = ()
) -> Snapshot:
    """Reads the whole repository around a folder. Without `ref`, that is its working tree.

    `clone` gets a submodule that the repository lacks. `left_out` are untracked folders and files to skip.
    """
    lister = _Lister(clone, left_out)
    if ref:
        check_repository(place)
    elif not is_in_repository(place):
        return finish_snapshot(SourceTree(subdirectory=subdirectory), lister.of_folder(place), lister.contents)
    is_bare = place.git.lines("rev-parse", "--is-inside-work-tree") != ["true"]
    prefix = os.fsdecode(place.git.output("rev-parse", "--show-prefix")).rstrip("\n")
    top = place if is_bare or not prefix else place.at(place.folder.resolve().parents[prefix.count("/") - 1])
    commit = top.git.resolve(ref or "HEAD") if ref or is_bare else top.git.find("HEAD")
    tree = SourceTree(subdirectory=as_text(os.path.join(prefix, subdirectory).strip("/")))
    if ref or is_bare:
        files = committed = lister.of_commit(top, commit)
    else:
        committed = lister.of_commit(top, commit, must_be_whole=False) if commit else {}
        files = lister.of_working_tree(top, tree.subdirectory)
        tree.is_modified = not commit or files != committed
    if commit:
        tree.commit.CopyFrom(top.git.commits("--max-count=1", commit)[0])
        replaced = {blob for blob, _ in committed.values()} - {blob for blob, _ in files.values()}
        pyproject = _pyproject(tree.subdirectory, files, lister.contents)
        tree.history.CopyFrom(read_history(top, commit, pyproject, replaced))
        tree.history.submodules.extend(as_text(each.name) for each in submodules_of(top, commit).values())
    return finish_snapshot(tree, files, lister.contents)


def _under(folder: str, files: Files) -> Files:
    return {f"{folder}/{path}": entry for path, entry in files.items()}


class _Lister:
    def __init__(self, clone: Clone | None, left_out: Sequence[Path]) -> None:
        self._clone = clone
        self._left_out = {folder.resolve() for folder in left_out}
        self.contents = Contents()

    def of_commit(self, repository: LocalGit, commit: str, must_be_whole: bool = True) -> Files:
        files: Files = {}
        for line in _limited(repository, repository.paths("ls-tree", "-r", "-z", "--full-tree", commit)):
            facts, _, path = line.partition("\t")
            files[path] = facts.split()[2], int(facts.split()[0], 8)
        self.contents.add_repository(repository, (blob for blob, _ in files.values()))
        for path in [path for path, (_, mode) in files.items() if mode == SUBMODULE]:
            try:
                files.update(self._of_submodule(repository, commit, path, files.pop(path)[0]))
            except FleetError:
                if must_be_whole:
                    raise
        return files

    def _of_submodule(self, repository: LocalGit, commit: str, path: str, wanted: str) -> Files:
        submodule = submodules_of(repository, commit).get(path)
        if submodule is None:  # git ignores such an entry too.
            return {}
        modules = repository.folder / repository.git.line_if_any("rev-parse", "--git-common-dir") / "modules"
        checkout = repository.folder / path
        for folder in (*([checkout] if (checkout / ".git").exists() else []), modules / submodule.name):
            if folder.is_dir() and repository.at(folder).git.find(wanted):
                return _under(path, self.of_commit(repository.at(folder), wanted))
        if submodule.is_optional:
            return {}
        if self._clone is None:
            raise FleetError(
                f"{repository.git.name} lacks the commit {wanted[:7]} of its submodule {path}",
                "run `git submodule update --init --recursive` there",
            )
        try:
            clone = self._clone(repository, submodule.url, wanted)
        except FleetError as error:
            hint = (
                f"{error.hint}. To build a folder without it, run `git config submodule.{submodule.name}.update none`"
            )
            raise FleetError(f"cannot get the submodule {path}: {error.message}", hint, error.last_lines) from None
        return _under(path, self.of_commit(clone, wanted))

    def of_working_tree(self, repository: LocalGit, subdirectory: str = "") -> Files:
        files: Files = {}
        tracked = []
        for line in _limited(repository, repository.paths("ls-files", "-z", "--stage", "-t")):
            facts, _, path = line.partition("\t")
            state, mode, blob, _ = facts.split()
            if int(mode, 8) == SUBMODULE and (repository.folder / path / ".git").exists():
                files.update(_under(path, self.of_working_tree(repository.at(repository.folder / path))))
            elif int(mode, 8) == SUBMODULE:
                files.update(self._of_submodule(repository, "", path, blob))
            elif state == "S" and not os.path.lexists(repository.folder / path):  # It is outside a sparse checkout.
                files[path] = blob, int(mode, 8)
                self.contents.add_repository(repository, [blob])
            else:
                tracked.append(path)
        return {**files, **self._read(repository.folder, tracked), **self._untracked(repository, subdirectory)}

    def of_folder(self, place: LocalGit) -> Files:
        """Lets git list a folder that is in no repository, so that its .gitignore files count."""
        with tempfile.TemporaryDirectory(prefix="fleet-git-") as empty:
            place.git.output("init", "--quiet", "--bare", empty)
            return self._untracked(place, "", f"--git-dir={empty}", "--work-tree=.")

    def _untracked(self, repository: LocalGit, subdirectory: str, *options: str) -> Files:
        top = repository.folder.resolve()
        known: dict[Path, bool] = {}
        outputs = {top / parent / name for parent in ("", subdirectory) for name in _BUILD_FOLDERS}

        checkouts = repository.git.line_if_any(*options, "worktree", "list", "--porcelain").splitlines()
        worktrees = {Path(line.partition(" ")[2]) for line in checkouts if line.startswith("worktree ")}

        def is_left_out(folder: Path) -> bool:
            if folder not in known:
                is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
                is_own = folder in outputs or folder in self._left_out or is_environment or folder in worktrees
                known[folder] = folder != top and (is_own or is_left_out(folder.parent))
            return known[folder]

        listed = repository.paths(*options, "ls-files", "-z", "--others", "--exclude-standard")
        paths = [path for path in listed if not (_STALE.search(path) or is_left_out((top / f"{path}_").parent))]
        paths = [path for path in _limited(repository, paths) if top / path not in self._left_out]
        for path in paths:
            _check_size(top / path)
        files = self._read(top, paths)
        # git lists another repository inside this one only by its folder.
        for folder in (path.rstrip("/") for path in paths if path.endswith("/")):
            files.update(_under(folder, self.of_working_tree(repository.at(top / folder))))
        return files

    def _read(self, top: Path, paths: Iterable[str]) -> Files:
        """As git does, this takes a file for deleted once one of its folders has become a link."""

        @lru_cache(maxsize=None)
        def is_linked(folder: str) -> bool:
            return bool(folder) and ((top / folder).is_symlink() or is_linked(os.path.dirname(folder)))

        try:
            unlinked = (path for path in paths if not is_linked(os.path.dirname(path.rstrip("/"))))
            present = [path for path in unlinked if (top / path).is_symlink() or (top / path).is_file()]
            return {path: self.contents.add_file(top / path) for path in present}
        except OSError as error:
            raise FleetError(
                f"cannot read {error.filename}: {error.strerror}", "mend it, or have git ignore it"
            ) from None


def _check_size(untracked: Path) -> None:
    """A data set or a checkpoint would otherwise be read in every run, and shipped to every host."""
    with contextlib.suppress(OSError):
        if untracked.lstat().st_size > _MOST_UNTRACKED_BYTES:
            raise FleetError(
                f"{untracked} has more than {_MOST_UNTRACKED_BYTES >> 20} MB, and git neither tracks nor ignores it",
                "add it to .gitignore, or `git add` it if the build needs it",
            )


def _limited(repository: LocalGit, listing: list[str]) -> list[str]:
    if len(listing) > MOST_FILES:
        raise FleetError(
            f"{repository.git.name} has more than {MOST_FILES:,} files", "have git ignore what is not built"
        )
    return listing

"""Which files a project has: in a commit, a working tree, a plain folder or an sdist."""

import io
import os
import tarfile
import zipfile
from functools import partial

import pytest

from fleet_coordinator.packages.projects.build_system import read_build_system
from fleet_coordinator.packages.projects.mirrors import Mirror, clone_submodule
from fleet_coordinator.packages.projects.sdists import read_sdist
from fleet_proto.errors import FleetError
from fleet_proto.trees.contents import EXECUTABLE, LINK
from fleet_proto.trees.git import LocalGit
from fleet_proto.trees.snapshots import read_snapshot
from tests.rig.builds import contents_of, write_files, write_sdist
from tests.rig.projects import Repository


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "my project")
    repository.commit("Begin", {"kept": "1", "edited": "1", "deleted": "1", ".gitignore": "*.secret"})
    return repository


@pytest.fixture
def read(tmp_path):
    clone = partial(clone_submodule, tmp_path / "cache")
    return lambda folder, ref="", **options: read_snapshot(LocalGit(folder, os.environ), ref, clone=clone, **options)


def texts(snapshot):
    blobs = dict(snapshot.contents.read(entry.blob for entry in snapshot.tree.entries))
    files = {os.fsdecode(entry.path): blobs[entry.blob].decode() for entry in snapshot.tree.entries}
    return {path: text for path, text in files.items() if not path.endswith((".gitignore", ".gitmodules"))}


def test_a_working_tree_is_read_as_it_is_and_nothing_in_the_repository_changes(repository, read):
    assert not read(repository.folder).tree.is_modified
    repository.write({"staged": "2"})
    repository.git("add", "staged")
    repository.write({"edited": "2", "deleted": None, "new/file": "2", "token.secret": "hunter2"})
    os.utime(repository.folder / "kept", (1, 1))  # `git status` would now write the index.
    before = contents_of(repository.folder)
    mine, main = read(repository.folder), read(repository.folder, "main")
    assert texts(mine) == {"kept": "1", "edited": "2", "staged": "2", "new/file": "2"}
    assert texts(main) == {"kept": "1", "edited": "1", "deleted": "1"}
    assert (mine.tree.is_modified, main.tree.is_modified) == (True, False)
    assert contents_of(repository.folder) == before


def test_a_tree_that_was_read_does_not_change_with_later_edits(repository, read):
    repository.write({"edited": "2", "run.log": "begun"})
    snapshot = read(repository.folder)
    repository.write({"edited": "3", "run.log": "ended", "kept": "3", "deleted": None})
    assert texts(snapshot) == {"edited": "2", "run.log": "begun", "kept": "1", "deleted": "1"}


def test_a_huge_file_that_git_does_not_know_is_refused(repository, read):
    with (repository.folder / "weights.bin").open("w") as file:
        file.truncate(2**30)
    with pytest.raises(FleetError, match=r"weights\.bin has more than 500 MB"):
        read(repository.folder)


def test_what_builds_and_tools_left_behind_is_no_part_of_the_tree(repository, read):
    repository.commit("Add a script", {"build/tracked.sh": ""})
    clean = read(repository.folder).tree.id
    repository.git("worktree", "add", ".worktrees/other")
    stale = ("build/lib/old.py", "x.egg-info/SOURCES.txt", "src/x.abi3.so", "env/pyvenv.cfg", "env/lib/y.py", "spec")
    repository.write(dict.fromkeys(stale, ""))
    assert read(repository.folder, left_out=[repository.folder / "spec"]).tree.id == clean


def test_a_plain_folder_follows_its_gitignore_even_inside_a_repository_that_does_not_track_it(repository, read):
    for folder in (repository.folder.parent / "plain", repository.folder / "untracked"):
        write_files(folder, {"a.py": "", ".gitignore": "*.log", "a.log": "", "build/a.py": "", "src/build/b.py": ""})
        snapshot = read(folder)
        assert (set(texts(snapshot)), snapshot.tree.HasField("commit")) == ({"a.py", "src/build/b.py"}, False)
        assert not (folder / ".git").exists()
        with pytest.raises(FleetError, match="is not in git"):
            read(folder, "main")


def test_a_subfolder_brings_its_whole_repository(repository, read):
    repository.commit("Bind", {"bindings/py thon/pyproject.toml": "# here"})
    for ref in ("", "main"):
        snapshot = read(repository.folder / "bindings/py thon", ref)
        assert (snapshot.tree.subdirectory, snapshot.tree.pyproject) == ("bindings/py thon", b"# here")
        assert "kept" in texts(snapshot)
    with pytest.raises(FleetError, match=r"no pyproject\.toml") as refusal:
        read_build_system(read(repository.folder).tree, "x", has_command=False)
    assert "bindings/py thon has one" in refusal.value.hint


def test_a_linked_worktree_and_a_bare_clone_can_be_read(repository, read, tmp_path):
    repository.git("worktree", "add", tmp_path / "linked")
    repository.git("clone", "--bare", ".", tmp_path / "bare.git")
    write_files(tmp_path / "linked", {"edited": "2"})
    assert texts(read(tmp_path / "linked"))["edited"] == "2"
    assert read(tmp_path / "linked", "main").tree.id == read(tmp_path / "bare.git").tree.id


def test_odd_names_modes_and_links_are_the_same_before_and_after_a_commit(repository, read):
    names = ["a b", "tab\there", "new\nline", 'quo"te', "ünï", os.fsdecode(b"latin\xe9"), "-dash", "*"]
    repository.write(dict.fromkeys(names, "x") | {"settings/project.toml": "# linked"})
    (repository.folder / "-dash").chmod(0o755)
    for name, target in {"self": ".", "dangling": "nowhere", "pyproject.toml": "settings/project.toml"}.items():
        (repository.folder / name).symlink_to(target)
    before = read(repository.folder).tree
    repository.commit("Add")
    assert before.entries == read(repository.folder).tree.entries == read(repository.folder, "HEAD").tree.entries
    modes = {os.fsdecode(entry.path): entry.mode for entry in before.entries}
    assert (modes["-dash"], modes["self"], set(names) - set(modes)) == (EXECUTABLE, LINK, set())
    assert before.pyproject == b"# linked"


def test_a_folder_that_became_a_link_has_no_files_of_its_own(repository, read):
    repository.commit("Add", {"old/file": ""})
    (repository.folder / "old").rename(repository.folder / "new")
    (repository.folder / "old").symlink_to("new")
    assert {path for path in texts(read(repository.folder)) if path[:3] in ("old", "new")} == {"old", "new/file"}


def test_an_unknown_ref_and_a_shallow_clone_read_differently(repository, read, tmp_path):
    repository.commit("Go on")
    repository.git("clone", "--depth=1", repository.folder.as_uri(), tmp_path / "shallow")
    with pytest.raises(FleetError, match=r"unknown ref: .* `mian`") as refusal:
        read(repository.folder, "mian")
    assert "main" in refusal.value.hint
    with pytest.raises(FleetError, match="is a shallow clone, and has no `HEAD~1`"):
        read(tmp_path / "shallow", "HEAD~1")
    assert texts(read(tmp_path / "shallow", "HEAD"))["kept"] == "1"


WITH_SUBMODULES = {"top": "", "libs/middle/middle": "", "libs/middle/inner/inner": ""}


@pytest.fixture
def outer(tmp_path):
    """A repository with nested submodules that relative URLs name, and that its clone `clone` has not initialised."""
    inner, middle, outer = (Repository(tmp_path / "server #1" / name) for name in ("inner", "middle", "outer"))
    inner.commit("Begin", {"inner": ""})
    middle.git("-c", "protocol.file.allow=always", "submodule", "add", "../inner", "inner")
    middle.commit("Begin", {"middle": ""})
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", "../middle", "libs/middle")
    outer.commit("Begin", {"top": ""})
    middle.commit("Move past the pinned commit", {"later": ""})
    outer.git("clone", ".", tmp_path / "clone")
    return outer


def test_submodules_are_fetched_if_they_are_not_initialised(outer, read, tmp_path):
    before = contents_of(tmp_path / "clone")
    mine, mirror = read(tmp_path / "clone"), Mirror(outer.folder.as_uri(), tmp_path / "cache").update()
    assert (texts(mine), mine.tree.is_modified) == (WITH_SUBMODULES, False)
    assert texts(read(tmp_path / "clone", "main")) == WITH_SUBMODULES
    assert texts(read_snapshot(mirror, "", clone=partial(clone_submodule, tmp_path / "cache"))) == WITH_SUBMODULES
    assert contents_of(tmp_path / "clone") == before


def test_initialised_submodules_need_no_server_and_bring_their_edits(outer, read, tmp_path):
    outer.git("-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    for name in ("inner", "middle"):
        (outer.folder.parent / name).rename(tmp_path / f"gone-{name}")
    outer.write({"libs/middle/inner/inner": "edited"})
    assert texts(read(outer.folder, "main")) == WITH_SUBMODULES
    assert texts(read(outer.folder)) == WITH_SUBMODULES | {"libs/middle/inner/inner": "edited"}


def test_a_submodule_that_cannot_be_fetched_is_named_and_gits_own_settings_mend_that(outer, read, tmp_path):
    clone = Repository(tmp_path / "clone")
    (outer.folder.parent / "middle").rename(outer.folder.parent / "moved")
    with pytest.raises(FleetError, match="cannot get the submodule libs/middle: git cannot fetch") as refusal:
        read(clone.folder)
    clone.git("config", "submodule.libs/middle.url", outer.folder.parent / "moved")
    assert texts(read(clone.folder)) == WITH_SUBMODULES
    clone.git(*refusal.value.hint.rpartition("`git ")[2].rstrip("`").split())
    assert texts(read(clone.folder)) == {"top": ""}


def test_a_mirror_follows_its_branches_and_gets_pull_requests(repository, tmp_path):
    def fetched(ref):
        return Mirror(repository.folder.as_uri(), tmp_path / "cache").update(ref).git.resolve(ref)

    fetched("main")
    proposed = repository.commit("Propose")
    repository.git("update-ref", "refs/pull/7/head", proposed)
    repository.git("reset", "--hard", "HEAD~1")
    assert repository.commit("Go on") == fetched("main") == fetched("HEAD")
    assert fetched("pull/7/head") == proposed


def test_an_sdist_loses_its_top_folder_whether_it_is_a_tar_or_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("x-1/a/b.py", "text")
        archive.writestr("__MACOSX/x-1/._a", "")
    for path in (tmp_path / "x.zip", write_sdist(tmp_path / "x-1.tar.gz", {"a/b.py": "text"})):
        assert texts(read_sdist(path, "x", "")) == {"a/b.py": "text"}


def test_a_damaged_sdist_is_refused(tmp_path):
    whole = write_sdist(tmp_path / "x.tar.gz", {str(n): os.urandom(9000).hex() for n in range(4)}).read_bytes()
    flipped = whole[:30_000] + bytes([whole[30_000] ^ 1]) + whole[30_001:]
    with tarfile.open(fileobj=(plain := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"))
    cases = [(data, "no readable tar or zip") for data in (b"", b"<html>", whole[:20_000], whole[:-6], flipped)]
    cases.append((plain.getvalue(), "outside its own folder"))
    cases.append((write_sdist(tmp_path / "x.tar.gz", {"a": "", "a/b": ""}).read_bytes(), "as a file and as a folder"))
    for data, message in cases:
        (tmp_path / "given").write_bytes(data)
        with pytest.raises(FleetError, match=message):
            read_sdist(tmp_path / "given", "x", "")


@pytest.mark.parametrize(
    "text",
    [
        "[build-system",
        "build-system = 3",
        '[build-system]\nrequires = "setuptools"',
        '[build-system]\nrequires = ["setuptools=1"]',
        "[build-system]\nrequires = [1]",
        '[build-system]\nbackend-path = "tools"',
        "[build-system]\nbuild-backend = []",
        "[project]\nname = 1",
    ],
)
def test_a_broken_pyproject_is_refused(tmp_path, text):
    tree = read_sdist(write_sdist(tmp_path / "x.tar.gz", {"pyproject.toml": text}), "x", "").tree
    with pytest.raises(FleetError, match=r"the pyproject\.toml of x cannot be read"):
        read_build_system(tree, "x", has_command=False)

"""What a build finds on its host: a copy of the tree, enough of its repository, and scripts before the compilers."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from fleet_agent.builds import failures
from fleet_agent.builds.blobs import BlobStore
from fleet_agent.builds.compilers import Compilers
from fleet_agent.builds.versions import give_history
from fleet_proto.trees.git import LocalGit
from fleet_proto.trees.snapshots import read_snapshot
from tests.rig.builds import write_script
from tests.rig.projects import Repository


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


@pytest.fixture
def store(tmp_path):
    return BlobStore(SimpleNamespace(sources=tmp_path), "store")


def stored_tree(repository, store, ref=""):
    snapshot = read_snapshot(LocalGit(repository.folder, os.environ), ref)
    store.add(snapshot.contents.read(entry.blob for entry in snapshot.tree.entries))
    return snapshot.tree


def copy_of(repository, store, top):
    tree = stored_tree(repository, store)
    assert store.check_out(tree.entries, top)
    give_history(tree, store, top, os.environ, lists_files=False)
    return LocalGit(top, os.environ).git


def test_git_answers_in_the_copy_as_it_does_in_the_repository(repository, store, tmp_path):
    pyproject = 'describe = "git describe --match fast-v*"'
    for day, tag in enumerate(("fast-v0.9", "", "fast-v1.0", "", "other-2.0", ""), 1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GIT_COMMITTER_DATE", f"2020-01-0{day}T00:00:00Z")
            repository.commit("Work", {"pyproject.toml": pyproject, "edited": str(day), "gone": "", "d/kept": "1"})
        repository.git(*(["tag", "-a", "-m", tag, tag] if tag else ["branch", f"day{day}"]))
    repository.git("checkout", "day2")
    repository.commit("Work on an old branch", {"aside": ""})
    repository.git("checkout", "main")
    repository.merge("day2")
    questions = [["describe", "--dirty", *match] for match in ([], ["--match=fast-v*"])]
    questions += [["diff", "HEAD"], ["archive", "HEAD"], ["log", "-1"], ["rev-list", "--count", "fast-v1.0..HEAD"]]
    own = LocalGit(repository.folder, os.environ).git
    for name, edits in (("clean", {}), ("modified", {"edited": "mine", "gone": None})):
        repository.write(edits)
        copy = copy_of(repository, store, tmp_path / name)
        assert [copy.output(*words) for words in questions] == [own.output(*words) for words in questions]


@pytest.mark.parametrize(
    ("tag", "at_tag", "later"),
    [
        ("v1.2.9", "1.2.9", "1.2.10.dev1"),
        ("release-2.0rc1", "2.0rc1", "2.0rc2.dev1"),
        ("v2.0.0-beta.3", "2.0.0b3", "2.0.0b4.dev1"),
        ("v3.1.dev0", "3.1.dev0", "3.1.dev1"),
    ],
)
def test_a_host_without_git_is_told_the_version(repository, store, tmp_path, tag, at_tag, later):
    repository.commit("Release")
    repository.git("tag", tag)
    commit = repository.commit("Go on")
    given = [
        give_history(stored_tree(repository, store, ref), store, tmp_path, {"PATH": "/absent"}, False)
        for ref in (tag, commit)
    ]
    assert [each["SETUPTOOLS_SCM_PRETEND_VERSION"] for each in given] == [at_tag, f"{later}+g{commit[:7]}"]


def test_only_cython_sources_look_newer_than_other_files(repository, store, tmp_path):
    repository.write(dict.fromkeys(("a.c", "a.pyx", "configure", "configure.ac"), ""))
    store.check_out(stored_tree(repository, store).entries, tmp_path / "copy")
    times = {path.name: path.stat().st_mtime for path in (tmp_path / "copy").iterdir()}
    assert times["a.pyx"] > times["a.c"] == times["configure"] == times["configure.ac"]


def test_a_damaged_blob_is_asked_for_again(repository, store, tmp_path):
    repository.write({"file": "text"})
    (entry,) = stored_tree(repository, store).entries
    store.paths([entry.blob])[0].write_bytes(b"")
    assert not store.check_out([entry], tmp_path / "copy")
    assert store.missing([entry.blob]) == [entry.blob]


def compiled(tmp_path, line, **variables):
    """Runs a line with compilers that print their words."""
    for name in ("tools/cc", "elsewhere/gcc-9"):
        write_script(tmp_path / name, 'printf "%s|" "$@"')
    variables["PATH"] = str(tmp_path / "tools")
    variables |= Compilers(variables).install(tmp_path / "scripts", {})
    return subprocess.check_output(["/bin/sh", "-c", line], env=variables, text=True).split("|")[:-1]


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("-O2 -s 'a b.c' -g0 -S ''", ["-O2", "a b.c", "-S", ""]),
        ("-Wl,-s -Wl,-O1,--strip-all,-rpath,'$ORIGIN/*' -Wl,-x,-S", ["-Wl,-O1,-rpath,$ORIGIN/*"]),
        ("-Xlinker -s -Xlinker --as-needed -s -Xassembler -s", ["-Xlinker", "--as-needed", "-Xassembler", "-s"]),
    ],
)
def test_a_compiler_gets_every_word_but_those_that_strip(tmp_path, words, kept):
    assert compiled(tmp_path, f"cc {words}") == ["-g1", *kept]


def test_a_compiler_that_a_variable_names_by_its_path_keeps_symbols_too(tmp_path):
    assert compiled(tmp_path, "$CC -s a.c", CC=f"/usr/bin/env {tmp_path}/elsewhere/gcc-9 -m64") == [
        "-g1",
        "-m64",
        "a.c",
    ]


def test_the_hosts_compiler_cache_is_used(tmp_path):
    write_script(tmp_path / "tools/ccache", 'printf "cached|"; exec "$@"')
    assert compiled(tmp_path, "cc a.c") == ["cached", "-g1", "a.c"]


def test_compilers_count_as_changed_when_another_comes_first_on_the_path(tmp_path):
    old, new = (write_script(tmp_path / name / "cc", "").parent for name in ("old", "new"))
    paths = f"{old}:{new}", f"/absent:{old}:{old}:{new}", f"{new}:{old}"
    first, same, other = (Compilers({"PATH": path}).identity(tmp_path / "fleet") for path in paths)
    assert first == same != other


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("a.c:1:10: fatal error: Python.h: No such file or directory", "lacks the header Python.h"),
        ("a.c:1:10: fatal error: 'zmq.h' file not found", "the header zmq.h is missing"),
        ("error: command 'gcc' failed: No such file or directory", "lacks the compiler gcc"),
        ("error: [Errno 2] No such file or directory: 'x86_64-linux-gnu-gcc'", "compiler x86_64-linux-gnu-gcc"),
        ("meson.build:1:0: ERROR: Unknown compiler(s): [['cc'], ['gcc']]", "lacks the compiler cc"),
        ("  No CMAKE_CXX_COMPILER could be found.", "lacks a CXX compiler"),
        ("Could not find compiler set in environment variable CC:\n\n  gcc-4.9.", "lacks the compiler gcc-4.9"),
        ("error: linker `cc` not found", "lacks the compiler cc"),
        ("/usr/bin/ld: cannot find -lzmq: No such file or directory", "lacks the library libzmq"),
        ("LookupError: setuptools-scm was unable to detect version for /x.", "takes its version from git"),
        ("Segmentation fault", "failed with status 1"),
    ],
)
def test_a_failed_build_is_explained_by_its_output(output, cause):
    error = failures.failed(1, f"running build\n{output}\n")
    assert cause in error.message
    assert error.last_lines[-1] == output.splitlines()[-1]

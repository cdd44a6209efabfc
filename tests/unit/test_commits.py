"""The commits that a bisection searches, a release's commit, and the hunks of a diff, on real repositories."""

import os

import pytest

from fleet_coordinator.analysis.experiments.hot_diffs import files_in, hunks_of
from fleet_coordinator.analysis.facts.builds import build_differences, mixed_settings
from fleet_coordinator.packages.projects import releases
from fleet_coordinator.runs.bisect import commits
from fleet_proto.errors import FleetError
from fleet_proto.schema.records_pb2 import Bisection, Build
from fleet_proto.trees.git import LocalGit
from fleet_proto.values import to_table
from tests.rig.projects import Repository
from tests.rig.wheels import make_wheel


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "project")
    repository.commit("start", {"lib.py": ""})
    return repository


def git_of(folder):
    return LocalGit(folder, os.environ).git


def path_between(repository, good, bad):
    record, git = Bisection(good=good, bad=bad), git_of(repository.folder)
    commits.fill_path(record, git, git.resolve(good), git.resolve(bad))
    return record


def subjects(record, names):
    return [record.commits[name].subject for name in names]


def branch(repository, name, *titles):
    repository.git("checkout", "-b", name)
    for title in titles:
        repository.commit(title, {f"{title}.py": ""})
    repository.git("checkout", "main")


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [
        ("main~2", "main", ["start", "main", "Merge side"]),
        ("main", "main~2", ["Merge side", "main", "start"]),
        ("side~1", "main", ["one", "two", "Merge side"]),
        ("fixes", "main", ["fix", "start", "main", "Merge side"]),
    ],
)
def test_a_path_follows_first_parents_wherever_they_join_the_ends(repository, good, bad, expected):
    branch(repository, "side", "one", "two")
    branch(repository, "fixes", "fix")
    repository.commit("main")
    repository.merge("side")
    record = path_between(repository, good, bad)
    assert subjects(record, record.path) == expected


def test_unrelated_ends_and_a_shallow_clone_each_have_their_message(repository, tmp_path):
    branch(repository, "side", "one", "two")
    repository.commit("main")
    repository.git("clone", "--depth=1", "--no-single-branch", repository.folder.as_uri(), tmp_path / "shallow")
    with pytest.raises(FleetError, match="is a shallow clone, and lacks the commits between side and main"):
        path_between(Repository(tmp_path / "shallow"), "side", "main")
    repository.git("checkout", "--orphan", "pages")
    repository.commit("pages")
    with pytest.raises(FleetError, match="pages and main are not related"):
        path_between(repository, "pages", "main")


def test_only_commits_that_change_what_is_built_stay_versions(repository):
    changes = {
        "docs": ["docs/a.rst", "README.md", ".github/workflows/ci.yml"],
        "cmake": ["CMakeLists.txt"],
        "tests": ["tests/test_a.py"],
        "both": ["tests/test_b.py", "lib/a.c"],
        "installed": ["benchmarks/shipped.py"],
        "nothing": [],
        "data": ["lib/templates/page.md"],
        "end": ["NEWS"],
    }
    for subject, files in changes.items():
        repository.commit(subject, dict.fromkeys(files, ""))
    record = path_between(repository, f"main~{len(changes)}", "main")
    commits.sift(record, git_of(repository.folder), "", ["benchmarks/shipped.py"])
    assert subjects(record, record.versions) == ["start", "cmake", "both", "installed", "data", "end"]


@pytest.mark.parametrize("folder", ["", "python/"])
def test_what_a_build_names_or_installs_from_is_built_wherever_it_lies(repository, folder):
    setup = "open(join('ci', 'flags.txt')), open('README.md'), open('LICENSE')"
    files = {"setup.py": setup, "lib/CMakeLists.txt": "../examples/shared.c", "tests/CMakeLists.txt": "own.c"}
    repository.commit("first", {folder + name: text for name, text in files.items()})
    built = ["ci/flags.txt", "examples/shared.c", "ci/build.sh", "bench/fast.c"]
    others = ["README.md", "LICENSE", "tests/own.c", "ci/lint.sh"]
    for name in (*built, *others, "last"):
        repository.commit(name, {folder + name: ""})
    record = path_between(repository, f"main~{len(built) + len(others) + 1}", "main")
    commits.sift(record, git_of(repository.folder / folder), folder.strip("/"), ["bench/fast.so"], "sh ci/build.sh")
    assert subjects(record, record.versions) == ["first", *built, "last"]


@pytest.mark.parametrize(
    "files", [{"empty.py": ""}, {"é b.bin": "\0"}, {"ci/flags.txt": "-O0"}, {"huge.c": "line\n" * 100_000}]
)
def test_a_diff_names_its_file_even_without_a_hunk(repository, files):
    diff = commits.diff_of(git_of(repository.folder), "HEAD~", repository.commit("change", files))
    assert (files_in(diff), len(diff) < 1000) == ([*files], True)


@pytest.mark.parametrize(
    "tag", ["1.2.0", "v1.2", "V1.2.0", "rel_1_2_0", "my-lib-1.2.0", "my_lib/v1.2.0", "my-lib==1.2.0", "release-1.2.0"]
)
def test_a_releases_commit_is_found_by_its_tag_in_any_usual_style(repository, tag):
    for other in ("v1.2.0rc1", "v1.2.1", "v11.2.0", "other-lib-1.2.0"):
        repository.git("tag", other)
    wanted = repository.commit("release")
    repository.git("tag", tag)
    assert releases.commit_of(git_of(repository.folder), "my-lib", "1.2.0+cpu", []) == wanted


def test_what_a_wheel_records_outranks_a_tag_and_a_nightly_leads_to_the_main_branch(repository, tmp_path):
    repository.git("tag", "v1.0")
    git, main = git_of(repository.folder), repository.commit("later")
    nightly = repository.commit(f"2024-05-01 nightly release ({main})")
    for record in (f'git_revision = "{main}"', f"git_version = '{nightly}'", f'{{"full-revisionid": "{main}"}}'):
        wheel = make_wheel(tmp_path, "lib", "1.0", files={"lib_/version.py": record})
        assert releases.commit_of(git, "lib", "1.0", releases.recorded_hashes(wheel, "1.0")) == main
    assert releases.recorded_hashes(None, f"1.0.dev3+g{main[:9]}.cu121") == [main[:9]]
    with pytest.raises(FleetError, match=r"has no tag for lib 2\.0, and its wheel records no commit"):
        releases.commit_of(git, "lib", "2.0", [])


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("Home-page: https://github.com/o/lib/", "git+https://github.com/o/lib"),
        (
            "Project-URL: Funding, https://github.com/sponsors/o\nProject-URL: Bugs, https://github.com/o/lib/issues",
            "git+https://github.com/o/lib",
        ),
        (
            "Project-URL: Source, https://gitlab.com/o/all/-/tree/main/py/lib",
            "git+https://gitlab.com/o/all#subdirectory=py/lib",
        ),
        ("Home-page: https://lib.example", ""),
    ],
)
def test_a_wheel_names_its_repository(tmp_path, lines, expected):
    metadata = {"lib-1.0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: lib\nVersion: 1.0\n{lines}\n"}
    assert releases.repository_of(make_wheel(tmp_path, "lib", "1.0", files=metadata)) == expected


@pytest.mark.parametrize(
    ("name", "header", "footer"),
    [
        ("a.c", "static int\nfirst(void) {\n}\n\nstatic PyObject *wanted(PyObject *self)\n{\n", "}\n"),
        ("a.py", "class A:\n    def first(self): pass\n    def wanted(self):\n", ""),
        ("a.pyx", "cdef class A:\n    cdef inline double wanted(self, int n):\n", ""),
        ("a.rs", "impl A {\n    pub fn wanted(&self) -> u8 {\n", "    }\n}\n"),
    ],
)
def test_a_hunk_knows_its_function_and_its_line_numbers(repository, name, header, footer):
    def source(value):
        return {name: header + "        x = 0;\n" * 9 + f"        y = {value};\n" + footer, "docs/a.md": str(value)}

    parent, commit = (repository.commit("change", source(value)) for value in (1, 2))
    (hunk,) = hunks_of(commits.diff_of(git_of(repository.folder), parent, commit))
    number = header.count("\n") + 10
    assert (hunk.file, hunk.functions) == (name, ["wanted"])
    assert [(line.sign, line.number) for line in hunk.changed] == [("-", number), ("+", number)]


def test_flags_move_one_at_a_time_and_a_variable_that_one_side_lacks_moves_whole():
    fast = Build(settings=to_table({"env": {"CFLAGS": "-O2 -march=native -finline -D A=1", "CC": "clang"}}))
    slow = Build(settings=to_table({"env": {"CFLAGS": "-O1 -O0 -fno-inline -D A=1", "LDFLAGS": "-s -lm"}}))
    fast.tools["cython"], slow.tools["cython"], slow.tools["of-its-source"] = "3.0", "0.29", "1"
    assert [(each.title, each.first, each.second) for each in build_differences(fast, slow)] == [
        ("build.env.CC", "clang", None),
        ("-O in build.env.CFLAGS", "-O2", "-O0"),
        ("-march in build.env.CFLAGS", "-march=native", None),
        ("-finline in build.env.CFLAGS", "-finline", "-fno-inline"),
        ("build.env.LDFLAGS", None, "-s -lm"),
        ("build.requires.cython", "3.0", "0.29"),
    ]
    moved = "-finline in build.env.CFLAGS", "-march in build.env.CFLAGS", "build.env.LDFLAGS", "build.requires.cython"
    expected = {"env": {"CFLAGS": "-O0 -finline -D A=1 -march=native"}, "requires": ["cython==3.0"]}
    assert mixed_settings(fast, slow, moved) == expected

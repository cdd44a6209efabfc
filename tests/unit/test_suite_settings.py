"""What the `suite` setting finds in a file or folder, and what it ships."""

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.settings.suites import check_suite, find_suite, read_asv_configuration

PYTEST = "def test_f(benchmark):\n    benchmark(int)\n"
ASV = "def time_f():\n    pass\n"


def found(folder, files, text):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return find_suite(text, folder / text)


@pytest.mark.parametrize(
    ("code", "frameworks"),
    [
        (PYTEST, ("pytest",)),
        ("def test_f(\n    make: Callable[(int,), int],\n    benchmark: Fixture,\n): ...", ("pytest",)),
        ("@pytest.mark.benchmark\ndef test_f(): ...", ("pytest",)),
        ("@pytest.mark.usefixtures('benchmark')\ndef test_f(): ...", ("pytest",)),
        (f"def time_limit(): ...\n{PYTEST}", ("pytest",)),
        ("class A:\n    def peakmem_f(self): ...", ("asv",)),
        ("def test_f(name='benchmark', benchmark_size=3): ...", ()),
    ],
)
def test_the_framework_is_told_from_the_code(tmp_path, code, frameworks):
    assert found(tmp_path, {"b/one.py": code}, "b").frameworks == frameworks


def test_environments_inside_a_suite_are_not_searched(tmp_path):
    files = {"b/one.py": PYTEST, "b/env/a/conda-meta/history": "", "b/env/a/x.py": ASV, "b/.asv/x.py": ASV}
    assert found(tmp_path, files, "b").frameworks == ("pytest",)


@pytest.mark.parametrize(
    ("text", "name"), [("asv", "asv.conf.json"), ("asv", "asv.conf.jsonc"), ("asv/ci.json", "ci.json")]
)
def test_asvs_configuration_leads_to_its_benchmarks(tmp_path, text, name):
    files = {f"asv/{name}": '{"benchmark_dir": "all", // ours\n}', "asv/all/a.py": "def mem_f(): ..."}
    suite = found(tmp_path, files, text)
    assert (suite.text, suite.path) == ("asv/all", tmp_path / "asv/all")
    assert suite.requirements("asv") == ["asv-runner", "pympler"]


def test_pytest_gets_its_package_conftests_and_configuration(tmp_path):
    files = {"p/tests/__init__.py": "", "p/tests/b/__init__.py": "", "p/tests/b/test_a.py": PYTEST, "conftest.py": ""}
    files |= {"p/conftest.py": "import pytest_codspeed", "p/setup.cfg": "[tool:pytest]", "p/tox.ini": "deps = pytest"}
    suite = found(tmp_path, files, "p/tests/b/test_a.py")
    assert set(suite.companions("pytest")) == {"p/tests", "p/conftest.py", "p/setup.cfg"}
    assert "pytest-codspeed" in suite.requirements("pytest")


@pytest.mark.parametrize("package", ["toy", "src/toy"])
def test_the_measured_package_is_not_shipped_with_a_suite_inside_it(tmp_path, package):
    files = {"setup.py": "", f"{package}/__init__.py": "", f"{package}/tests/__init__.py": ""}
    suite = found(tmp_path, files | {f"{package}/tests/test_a.py": PYTEST}, f"{package}/tests/test_a.py")
    assert set(suite.companions("pytest")) == {f"{package}/tests"}


def test_a_suite_without_benchmarks_names_its_neighbours_even_beside_a_broken_one(tmp_path):
    suite = found(tmp_path, {"tests/test_a.py": "", "perf/a.py": ASV, "asv/asv.conf.json": "{"}, "tests")
    with pytest.raises(InputError, match="has no benchmarks") as error:
        check_suite(suite, None)
    assert error.value.hint == "did you mean perf?"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_configuration_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "asv.conf.json").write_bytes('{\r\n// é\r\n"project": "é",\r\n}'.encode(encoding))
    assert read_asv_configuration(tmp_path / "asv.conf.json") == {"project": "é"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "it is empty"), (b'{\n"a" 1}', "line 2"), (b"[]", "no JSON object"), (b'{"\xe9": 1}', "not UTF-8")],
)
def test_a_bad_configuration_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "asv.conf.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_asv_configuration(tmp_path / "asv.conf.json")

"""A small C extension in git, whose version comes from a tag, and a check of what each host builds from it."""

from tests.rig.fleet import cell
from tests.rig.projects import Repository
from tests.rig.workloads import ONE_ROUND, spec_for

_FILES = {
    "pyproject.toml": """
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[project]
name = "adder"
dynamic = ["version"]

[tool.setuptools_scm]
""",
    "setup.py": 'from setuptools import Extension, setup\nsetup(ext_modules=[Extension("adder", ["adder.c"])])\n',
    "adder.c": """
#include <Python.h>

static PyObject *total(PyObject *module, PyObject *unused) {
    volatile long sum = 0;
    for (long number = 0; number < 1000; number++) sum += number;
    return PyLong_FromLong(sum);
}

static PyMethodDef methods[] = {{"total", total, METH_NOARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "adder", NULL, -1, methods};
PyMODINIT_FUNC PyInit_adder(void) { return PyModule_Create(&definition); }
""",
}
_WORKLOAD = "import adder\ndef build():\n    assert adder.total() == 499500\n    return adder.total"


def check_built_on_each(fleet, architectures):
    """Runs one spec on the hosts, which are given with their architectures, and returns the run's document."""
    repository = Repository(fleet.folder / "adder")
    tagged = repository.commit("Add numbers", _FILES)
    repository.git("tag", "v1.2.3")
    repository.commit("Break the build after the tag", {"adder.c": "#error"})
    fleet.write("bench.py", _WORKLOAD)
    document = fleet.run(spec_for(architectures, f'project = "adder"\nref = "v1.2.3"\n{ONE_ROUND}'))
    for host, arch in architectures.items():
        found = cell(document, host=host)
        (built,) = found["built"]
        assert (found["status"], found["packages"]) == ("ok", {"adder": "1.2.3"})
        assert built["commit"]["hash"] == tagged
        assert built["wheel"].endswith(f"-linux_{arch}.whl")
        (library,) = (each for each in found["libraries"] if each["package"] == "adder")
        assert library["path"].endswith(f"-{arch}-linux-gnu.so")
    return document

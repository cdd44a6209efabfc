"""The real back ends, with projects that ask for their libraries to be stripped."""

import io
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES

from elftools.elf.elffile import ELFFile

from tests.rig.builds import answers, built_wheel, path_without, run, write_files
from tests.rig.fleet import cell
from tests.rig.projects import Repository

MODULE = """#include <Python.h>
__attribute__((noinline)) static long inner_loop(long x) { volatile long y = x; return y + 41; }
static PyObject *answer(PyObject *self, PyObject *none) { return PyLong_FromLong(inner_loop(self != 0)); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
ANSWER = "__import__('fast').answer()"


def pyproject(backend, *requires, rest='version = "1.0"'):
    return f'[build-system]\nrequires = {list(requires)}\nbuild-backend = "{backend}"\n[project]\nname = "fast"\n{rest}'


def assert_debuggable(wheel, member_ending, function, source):
    with zipfile.ZipFile(wheel) as archive:
        (member,) = (name for name in archive.namelist() if name.endswith(member_ending))
        elf = ELFFile(io.BytesIO(archive.read(member)))
    assert any(function in symbol.name for symbol in elf.get_section_by_name(".symtab").iter_symbols())
    dwarf = elf.get_dwarf_info()
    tables = filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs()))
    assert any(file.name.decode().endswith(source) for table in tables for file in table["file_entry"])


def test_setuptools_builds_c_and_cython(fleet):
    files = {
        "pyproject.toml": pyproject("setuptools.build_meta", "setuptools", "cython"),
        "setup.py": """
from Cython.Build import cythonize
from setuptools import Extension, setup
fast = Extension("fast", ["fast.c"], extra_compile_args=["-g0"], extra_link_args=["-s", "-Wl,-O1,--strip-all"])
setup(py_modules=[], ext_modules=[fast, *cythonize([Extension("typed", ["typed.pyx"], extra_compile_args=["-O0"])])])
""",
        "fast.c": MODULE,
        "typed.pyx": "def double(int x):\n    return 2 * x\n",
    }
    write_files(fleet.folder / "project", files)
    document = run(fleet, 'project = "project"', f"__import__('typed').double({ANSWER})")
    assert answers(fleet, document) == {"default": 84}
    assert_debuggable(built_wheel(fleet, document), f"fast{EXTENSION_SUFFIXES[0]}", "inner_loop", "fast.c")


def test_meson_python(fleet):
    files = {
        "pyproject.toml": pyproject("mesonpy", "meson-python"),
        "meson.build": """project('fast', 'c', default_options: ['strip=true'])
python = import('python').find_installation(pure: false)
python.extension_module('fast', 'fast.c', c_args: ['-g0'], link_args: ['-Xlinker', '-s'], install: true)
""",
        "fast.c": MODULE.replace("41", "BASE"),
    }
    write_files(fleet.folder / "project", files)
    document = run(fleet, 'project = "project"\nbuild.config_settings.setup-args = ["-Dc_args=-DBASE=9"]', ANSWER)
    assert answers(fleet, document) == {"default": 10}
    assert_debuggable(built_wheel(fleet, document), ".so", "inner_loop", "fast.c")


def test_scikit_build_core(fleet):
    files = {
        "pyproject.toml": pyproject("scikit_build_core.build", "scikit-build-core")
        + "\n[tool.scikit-build]\ninstall.strip = true",
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.18)
project(fast C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
python_add_library(fast MODULE WITH_SOABI fast.c)
target_compile_definitions(fast PRIVATE BASE=${BASE})
add_custom_command(TARGET fast POST_BUILD COMMAND ${CMAKE_STRIP} $<TARGET_FILE:fast>)
install(TARGETS fast DESTINATION .)
""",
        "fast.c": MODULE.replace("41", "BASE"),
    }
    write_files(fleet.folder / "project", files)
    document = run(fleet, 'project = "project"\nbuild.config_settings.cmake.define.BASE = 6', ANSWER)
    assert answers(fleet, document) == {"default": 7}
    assert_debuggable(built_wheel(fleet, document), ".so", "inner_loop", "fast.c")


def test_maturin_gets_its_crates_from_the_coordinator(fleet):
    crate = Repository(fleet.folder / "crate")
    library = "#[inline(never)]\npub fn inner_loop(x: usize) -> usize { x + 41 }"
    crate.commit("Add", {"Cargo.toml": '[package]\nname = "sums"\nversion = "1.0.0"', "src/lib.rs": library})
    files = {
        "pyproject.toml": pyproject("maturin", "maturin") + '\n[tool.maturin]\nbindings = "bin"\nstrip = true',
        "Cargo.toml": f"""[package]
name = "fast"
version = "1.0.0"
edition = "2021"
[dependencies]
sums.git = "{crate.folder.as_uri()}"
[profile.release]
strip = true
""",
        "src/main.rs": 'fn main() { println!("{}", sums::inner_loop(std::env::args().count())); }',
    }
    write_files(fleet.folder / "project", files)
    # The build's cargo has never seen the crate.
    settings = f'project = "project"\nbuild.env.CARGO_HOME = "{fleet.folder}/hosts-cargo"'
    variables = {"CARGO_HOME": str(fleet.folder / "own-cargo")}
    document = run(fleet, settings, "int(os.popen('fast').read())", variables=variables)
    assert answers(fleet, document) == {"default": 42}
    assert_debuggable(built_wheel(fleet, document), "/fast", "inner_loop", "main.rs")


def test_a_command_builds_what_no_back_end_can_on_an_old_python(fleet, old_python):
    old_python("3.6")
    setup = "from setuptools import *\nsetup(name='fast', version='1', ext_modules=[Extension('fast', ['fast.c'])])"
    write_files(fleet.folder / "project", {"setup.py": setup, "fast.c.in": MODULE})
    command = "cp fast.c.in fast.c; LDFLAGS=-s python setup.py bdist_wheel -d $WHEEL_DIR"
    document = run(fleet, f'python = "3.6"\nproject = "project"\nbuild.command = "{command}"', ANSWER)
    assert answers(fleet, document) == {"default": 42}
    assert_debuggable(built_wheel(fleet, document), ".so", "inner_loop", "fast.c")


# Version 8 lists a project's files by `git archive`, which needs their contents in the repository.
def test_the_version_and_the_data_files_come_from_git_even_on_a_host_without_it(fleet):
    repository = Repository(fleet.folder / "project")
    rest = 'dynamic = ["version"]\n[tool.setuptools_scm]'
    files = {"pyproject.toml": pyproject("setuptools.build_meta", "setuptools", "setuptools-scm<9", rest=rest)}
    repository.commit("Begin", files | {"fast/__init__.py": "", "fast/table.txt": "committed"})
    repository.git("branch", "side")
    repository.commit("Release")
    repository.git("tag", "--annotate", "--message=Release", "v1.2")
    repository.git("checkout", "side")
    repository.commit("Work aside", {"notes": ""})
    repository.git("checkout", "main")
    merge = repository.merge("side")
    repository.write({"fast/table.txt": "edited"})
    variants = f"""project = "project"
    variants.main.ref = "main"
    variants.mine = {{}}
    variants.bare = {{ ref = "main", setup = "PATH={path_without(fleet.folder / "bin", "git*")}" }}"""
    document = run(fleet, variants, "open(__import__('fast').__path__[0] + '/table.txt').read()")
    assert answers(fleet, document) == {"main": "committed", "mine": "edited", "bare": "committed"}
    versions = {name: cell(document, name)["packages"]["fast"] for name in ("main", "mine", "bare")}
    assert all(version.startswith(f"1.3.dev2+g{merge[:7]}") for version in versions.values()), versions
    assert [name for name, version in versions.items() if ".d2" in version] == ["mine"]

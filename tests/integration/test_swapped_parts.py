"""Swaps of a library that opens its parts with dlopen, on small libraries of the shape of cuDNN 9."""

import platform
import shutil

from tests.integration.test_swaps import assert_failures
from tests.rig.fleet import cell
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc
from tests.rig.wheels import make_wheel
from tests.rig.workloads import unprofiled

pytestmark = needs_gcc

OPENS = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
static long ask(const char *part, const char *function) {
    char name[99];
    sprintf(name, "%s.%d", part, 9);
    void *opened = dlopen(name, RTLD_LAZY);
    if (!opened) abort();
    return ((long (*)(void)) dlsym(opened, function))();
}
"""
FRONT = f"""{OPENS}
long cudnnGetVersion(void) {{ return ask("libcudnn_graph.so", "cudnnGetVersion"); }}
long cudnnEngines(void) {{ return ask("libcudnn_graph.so", "cudnnEngines"); }}
"""
GRAPH = f"""{OPENS}
long cudnnGetVersion(void) {{ return VERSION; }}
long cudnnEngines(void) {{ return ask("libcudnn_engines.so", "engines"); }}
"""
WORKLOAD = """
import ctypes, os, dnn

def build(expect, first=None):
    folder = os.path.dirname(dnn.__file__) + "/lib/"
    if first:
        ctypes.CDLL(folder + first, ctypes.RTLD_GLOBAL)
    cudnn = ctypes.CDLL(folder + "libcudnn.so.9")
    if expect:
        assert (cudnn.cudnnGetVersion(), cudnn.cudnnEngines()) == (expect, expect)
    return lambda: None
"""


def cudnn(folder, version, *others):
    """A folder of the libraries, and a wheel of them."""
    sources = {"": FRONT, "_graph": GRAPH, "_engines": "long engines(void) { return VERSION; }"}
    options = f"-DVERSION={version}", "-Wl,--enable-new-dtags,-rpath,$ORIGIN", "-ldl"
    paths = [
        compile_library(folder / str(version) / f"libcudnn{part}.so.9", source, *options, rpath=None)
        for part, source in sources.items()
    ]
    files = {f"lib/{path.name}": path for path in (*paths, *others)}
    return make_wheel(folder, "dnn", str(version), tag=f"py3-none-linux_{platform.machine()}", files=files)


def run(fleet, wheel, variants, status=0):
    fleet.write("bench.py", WORKLOAD)
    return fleet.run(f'workload = "bench.py"\nwheel = "{wheel}"\n{unprofiled(1)}\n{variants}', status=status)


def test_a_library_brings_the_parts_that_it_opens(fleet):
    old, new = cudnn(fleet.folder, 90100), cudnn(fleet.folder, 90501)
    sources = {
        "wheel": f"pypi:dnn @ {new.as_uri()}#libcudnn.so.9",
        "folder": "90501/libcudnn.so.9",
        "host": f"host:{fleet.folder}/90501/libcudnn.so.9",
    }
    variants = "".join(f'variants.{name}.replace_libraries."libcudnn*" = "{text}"\n' for name, text in sources.items())
    document = run(fleet, old, f"params.expect = 90501\nvariants.old.params.expect = 90100\n{variants}")
    versions = [cell(document, name)["cuda"]["cuDNN"] for name in ("old", *sources)]
    assert versions == ["9.1.0", "9.5.1", "9.5.1", "9.5.1"]


def test_a_swap_fails_where_the_loaded_library_gives_another_version(fleet):
    interposer = compile_library(fleet.folder / "libstatic.so", "long number(void) { return 90100; }")
    old = cudnn(fleet.folder, 90100, interposer)
    cudnn(fleet.folder, 90501)
    (fleet.folder / "lone").mkdir()
    shutil.copy(fleet.folder / "90501/libcudnn.so.9", fleet.folder / "lone")
    source = "long number(void) { return 90501; } long cudnnGetVersion(void) { return number(); }"
    compile_library(fleet.folder / "whole/libcudnn.so.9", source)
    variants = """
        params.expect = 0
        variants.lone = { params.expect = 90100, replace_libraries.libcudnn = "lone/libcudnn.so.9" }
        variants.unopened.replace_libraries.libcudnn = "lone/libcudnn.so.9"
        variants.whole.replace_libraries.libcudnn = "whole/libcudnn.so.9"
        variants.bypassed = { params.first = "libstatic.so", replace_libraries.libcudnn = "whole/libcudnn.so.9" }
        """
    expected = {
        "lone": ["gave its version as 9.1.0", "libcudnn_graph.so.9", "all of its parts"],
        "unopened": ["gave its version as 9.1.0", "the original's"],
        "bypassed": ["it is cudnn 9.5.1", "gave its version as 9.1.0"],
    }
    assert_failures(fleet, run(fleet, old, variants, status=3), expected)

"""Small really compiled libraries."""

import platform
import subprocess
import sysconfig

from tests.rig.wheels import make_wheel


def compile_library(path, source, *options, needs=(), soname=None, rpath="$ORIGIN"):
    """`needs` are libraries to link to. As in a wheel, the path is an RPATH, which outranks LD_LIBRARY_PATH."""
    path.parent.mkdir(parents=True, exist_ok=True)
    linking = [f"-Wl,-soname,{soname or path.name},--no-as-needed", *needs]
    linking += [f"-Wl,--disable-new-dtags,-rpath,{rpath}"] if rpath else []
    command = ["gcc", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", *linking, *options]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def bundling_wheel(folder, name, version, source, libraries, *options):
    """A C extension whose `work()` is that of `source`, with the libraries that it needs in NAME.libs."""
    module = f"""
    #include <Python.h>
    {source}
    static PyObject *call(PyObject *self, PyObject *none) {{ work(); Py_RETURN_NONE; }}
    static PyMethodDef methods[] = {{{{"work", call, METH_NOARGS}}, {{0}}}};
    static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "_{name}", 0, -1, methods}};
    PyMODINIT_FUNC PyInit__{name}(void) {{ return PyModule_Create(&definition); }}
    """
    include, path = f"-I{sysconfig.get_path('include')}", folder / f"_{name}{sysconfig.get_config_var('EXT_SUFFIX')}"
    compile_library(path, module, include, *options, needs=libraries, rpath=f"$ORIGIN/{name}.libs")
    files = {path.name: path, **{f"{name}.libs/{library.name}": library for library in libraries}}
    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    tag = f"{python}-{python}-linux_{platform.machine()}"
    return make_wheel(folder, name, version, f"from _{name} import work", tag, files=files)

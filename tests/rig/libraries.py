"""Small really compiled libraries, and a conda channel to hold them."""

import hashlib
import io
import json
import platform
import subprocess
import sysconfig
import tarfile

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


def add_conda_package(folder, name, version, files, depends=()):
    """`folder` is a channel's subdir. A value of `files` is a path to copy from, or the text of a link."""
    folder.mkdir(parents=True, exist_ok=True)
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": list(depends)}
    index["subdir"] = folder.name
    archive = folder / f"{name}-{version}-0.tar.bz2"
    paths = [
        {"_path": place, "path_type": "softlink" if isinstance(file, str) else "hardlink"}
        for place, file in files.items()
    ]
    with tarfile.open(archive, "w:bz2") as tar:
        for place, facts in {"index": index, "paths": {"paths": paths, "paths_version": 1}}.items():
            member, data = tarfile.TarInfo(f"info/{place}.json"), json.dumps(facts).encode()
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        for place, file in files.items():
            if isinstance(file, str):
                member = tarfile.TarInfo(place)
                member.type, member.linkname = tarfile.SYMTYPE, file
                tar.addfile(member)
            else:
                tar.add(file, place)
    for subdir in (folder.with_name("noarch"), folder):
        subdir.mkdir(exist_ok=True)
        listing = subdir / "repodata.json"
        packages = json.loads(listing.read_text())["packages"] if listing.exists() else {}
        if subdir == folder:
            packages[archive.name] = index | {"sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
        listing.write_text(json.dumps({"info": {"subdir": subdir.name}, "packages": packages}))

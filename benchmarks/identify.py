"""Identification of the libraries in PyPI's aarch64 torch wheels, under their own names and under each other's."""

import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from benchmarks import Targets
from fleet_agent.libraries.elf import examine

OPENMP = {"2.1.2": "libgomp", "2.3.0": "libomp"}
PLATFORM = ["--platform", "manylinux2014_aarch64", "--python-version", "3.11", "--only-binary", ":all:", "--no-deps"]


def unpack(version, folder):
    pip = [sys.executable, "-m", "pip", "download", "-qq", *PLATFORM, "--dest", folder, f"torch=={version}"]
    subprocess.run(pip, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return [Path(wheel.extract(name, folder)) for name in wheel.namelist() if ".so" in Path(name).suffixes]


def with_role(libraries, role):
    return {path: library.identity for path, library in libraries.items() if library.identity.role == role}


def show(found):
    return ", ".join(f"{path.name} is {it.implementation} {it.version}".strip() for path, it in found.items())


def swap_names(first, second):
    """In the files too, where the soname is, each padded or cut to the other's length."""
    for path, other in ((first, second), (second, first)):
        own = path.name.encode()
        content = path.read_bytes().replace(own, other.name.encode().ljust(len(own), b"\0")[: len(own)])
        path.unlink()
        path.with_name(other.name).write_bytes(content)
    return first.with_name(second.name), second.with_name(first.name)


with Targets() as targets, tempfile.TemporaryDirectory(prefix="fleet-benchmark-") as scratch:
    runtimes = []
    for version, expected in OPENMP.items():
        paths = unpack(version, Path(scratch, version))
        began = time.perf_counter()
        libraries = {path: examine(str(path)) for path in paths}
        print(f"torch {version}: {len(paths)} files in {time.perf_counter() - began:.1f} s")
        for role, implementation in (("openmp", expected), ("blas", "openblas"), ("acl", "acl")):
            found = with_role(libraries, role)
            targets.check({it.implementation for it in found.values()} == {implementation}, show(found))
        main = next(library for path, library in libraries.items() if path.name == "libtorch_cpu.so")
        embedded = [it.implementation for it in main.embedded]
        targets.check(
            embedded == ["onednn", "libuv"] and not main.identity.role, f"libtorch_cpu.so embeds {', '.join(embedded)}"
        )
        unoptimised = [path.name for path, library in libraries.items() if library.unoptimised]
        targets.check(not unoptimised, f"unoptimised: {', '.join(unoptimised) or 'none'}")
        runtimes += list(with_role(libraries, "openmp"))[:1]

    print("with the two runtimes' names swapped")
    for path, (version, expected) in zip(swap_names(*runtimes), OPENMP.items(), strict=True):
        identity = examine(str(path)).identity
        targets.check(identity.implementation == expected, f"torch {version}: {show({path: identity})}")

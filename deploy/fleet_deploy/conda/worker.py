"""A subprocess that asks conda's channels. The solver's hundreds of megabytes are freed when it exits.

The first argument names one of the functions below, and the others are passed to it. The result is printed as JSON.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError

from fleet_deploy.archives import pack, sha256_of
from fleet_deploy.conda.packages import UNAVAILABLE, UNSOLVABLE, channel
from fleet_deploy.conda.problems import Problem, Solution
from fleet_deploy.conda.solver import Solver, Unavailable, to_record

_LEFT_OUT_OF_PYTHON = (
    *("conda-meta", "share", "man", "sbin", "compiler_compat", "*-conda*-linux-gnu", "lib/*.a", "lib/pkgconfig"),
    *("lib/cmake", "lib/icu", "lib/terminfo", "lib/*tcl*", "lib/tk*", "lib/libtk*", "lib/tdbc*", "lib/thread*"),
    *("lib/python3*/test", "lib/python3*/idlelib", "lib/python3*/tkinter", "lib/python3*/ensurepip"),
    *("lib/python3*/config-*/*.a", "lib/python3*/site-packages/*", "lib/lib*san.so*"),
    # lib/ is searched before the host's folders, so an OpenMP runtime here would replace the one being measured.
    "lib/libgomp*",
)


async def _solve(specs: list[str], subdir: str, glibc: str, cache: str) -> list[rattler.RepoDataRecord]:
    system = {"__linux": "3.10", "__glibc": glibc} if subdir.startswith("linux") else {"__osx": "13.0"}
    return await rattler.solve(
        [channel()],
        [*map(rattler.MatchSpec, specs)],
        gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
        platforms=[subdir, "noarch"],  # type: ignore[list-item]
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(number), rattler.BuildString("0"))
            for name, number in {"__unix": "0", **system}.items()
        ],
    )


async def unpack_package(spec: str, subdir: str, glibc: str, prefix: str, cache: str) -> dict[str, Any]:
    name = re.split(r"[ =<>!~]", spec)[0].lower()
    records = await _solve([spec], subdir, glibc, cache)
    await rattler.install(
        records,
        prefix,
        cache_dir=Path(cache, "packages"),
        execute_link_scripts=False,
        show_progress=False,
        # Some libraries embed the prefix, and their hashes must not depend on a temporary folder's name.
        alternative_target_prefix="/nonexistent",
    )
    installed = [json.loads(path.read_text()) for path in Path(prefix).glob("conda-meta/*.json")]
    (own,) = (package for package in installed if package["name"] == name)
    return {
        "name": f"{name} {own['version']} {own['build']}",
        "own_files": own["files"],
        "other_files": [file for package in installed if package is not own for file in package["files"]],
    }


async def list_builds(spec: str, subdir: str, glibc: str, cache: str) -> list[str]:
    records = await _solve([spec], subdir, glibc, cache)
    return sorted(f"{record.file_name} {(record.sha256 or record.md5 or b'').hex()}" for record in records)


async def list_versions(name: str, subdir: str, cache: str) -> list[str]:
    gateway = rattler.Gateway(cache_dir=Path(cache, "index"))
    found = await gateway.query([channel()], [subdir, "noarch"], [name], recursive=False)  # type: ignore[list-item]
    versions = {str(record.version): record.version for records in found for record in records}
    return sorted(versions, key=versions.__getitem__)


@contextlib.contextmanager
def _solver(cache: str) -> Iterator[Solver]:
    """The problem comes on stdin, since other users can read a command line, and a channel may have a token."""
    solver = Solver(msgspec.json.decode(sys.stdin.read(), type=Problem), cache)
    try:
        yield solver
    finally:
        solver.forget_secrets()


async def solve_environment(cache: str) -> Solution:
    with _solver(cache) as solver:
        return await solver.solve()


async def list_records(cache: str) -> Solution:
    """Returns all builds of the problem's one package, the oldest first."""
    with _solver(cache) as solver:
        (builds,) = (await solver.builds()).values()
    builds.sort(key=lambda each: (each.version, each.build_number, str(each.timestamp)))
    return Solution([*map(to_record, builds)])


async def pack_python(version: str, subdir: str, glibc: str, work: str, cache: str) -> str:
    """Returns a new folder inside `work` that holds python.tar.gz, and python.json with its version and hash."""
    # grpcio and most wheels need libstdc++, which a host without Python may lack.
    specs = [f"python {version}.*", *(["libstdcxx-ng"] if subdir.startswith("linux") else [])]
    records = await _solve(specs, subdir, glibc, cache)
    prefix, output = Path(work, "python"), Path(work, "packed")
    await rattler.install(
        records, prefix, cache_dir=Path(cache, "packages"), execute_link_scripts=False, show_progress=False
    )
    others = [
        path for folder in ("bin", "include") for path in (prefix / folder).iterdir() if path.name[:6] != "python"
    ]
    for path in [*others, *(path for pattern in _LEFT_OUT_OF_PYTHON for path in prefix.glob(pattern))]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    output.mkdir()
    pack(output / "python.tar.gz", [(".", prefix)], level=3)
    (python,) = (record for record in records if record.name.normalized == "python")
    facts = {"version": str(python.version), "sha256": sha256_of(output / "python.tar.gz")}
    (output / "python.json").write_text(json.dumps(facts))
    return str(output)


if __name__ == "__main__":
    try:
        job: Any = globals()[sys.argv[1]]
        print(msgspec.json.encode(asyncio.run(job(*sys.argv[2:]))).decode(), flush=True)
        status = 0
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = UNSOLVABLE if isinstance(error, SolverError | InvalidMatchSpecError) else 1
        status = UNAVAILABLE if isinstance(error, Unavailable) else status
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down.

"""Packs an interpreter from conda-forge for any platform.

    python -m fleet_deploy.conda VERSION SUBDIR GLIBC CACHE OUTPUT_FOLDER

It is a program of its own, because the solver takes hundreds of megabytes that a coordinator should not keep.
"""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import rattler
from rattler.exceptions import SolverError

from fleet_deploy.archives import pack
from fleet_deploy.pythons import NO_SUCH_VERSION

_UNUSED = (
    *("conda-meta", "share", "man", "sbin", "compiler_compat", "*-conda*-linux-gnu", "lib/*.a", "lib/pkgconfig"),
    *("lib/cmake", "lib/icu", "lib/terminfo", "lib/*tcl*", "lib/tk*", "lib/libtk*", "lib/tdbc*", "lib/thread*"),
    *("lib/python3*/test", "lib/python3*/idlelib", "lib/python3*/tkinter", "lib/python3*/ensurepip"),
    *("lib/python3*/config-*/*.a", "lib/python3*/site-packages/*", "lib/lib*san.so*"),
    # This folder is searched before the host's own, so an OpenMP runtime here would replace the one being measured.
    "lib/libgomp*",
)


async def main(version: str, subdir: str, glibc: str, cache: str, output: str) -> int:
    linux = subdir.startswith("linux")
    system = {"__linux": "3.10", "__glibc": glibc} if linux else {"__osx": "13.0"}
    try:
        records = await rattler.solve(
            [os.environ.get("FLEET_CONDA_CHANNEL") or "conda-forge"],
            # grpcio and most wheels take libstdc++ for granted, and a host with no Python may well lack it.
            [f"python {version}.*", *(["libstdcxx-ng"] if linux else [])],
            gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
            platforms=[subdir, "noarch"],  # type: ignore[list-item]
            virtual_packages=[
                rattler.GenericVirtualPackage(
                    rattler.PackageName(name), rattler.Version(number), rattler.BuildString("0")
                )
                for name, number in {"__unix": "0", **system}.items()
            ],
        )
    except SolverError:
        return NO_SUCH_VERSION
    prefix = Path(output, "python")
    await rattler.install(
        records, prefix, cache_dir=Path(cache, "packages"), execute_link_scripts=False, show_progress=False
    )
    others = [
        path for folder in ("bin", "include") for path in (prefix / folder).iterdir() if path.name[:6] != "python"
    ]
    for path in [*others, *(path for pattern in _UNUSED for path in prefix.glob(pattern))]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    pack(Path(output, "python.tar.gz"), [(".", prefix)], level=3)
    (python,) = (record for record in records if record.name.normalized == "python")
    Path(output, "python.json").write_text(json.dumps({"version": str(python.version)}))
    return 0


if __name__ == "__main__":
    try:
        status = asyncio.run(main(*sys.argv[1:]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down.

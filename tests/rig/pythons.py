"""python -m tests.rig.pythons VERSION... prints the path of each interpreter, from conda-forge if none is installed."""

import asyncio
import os
import platform
import shutil
import sys
from pathlib import Path

from fleet_deploy.conda import packages
from tests.rig.paths import ROOT

TOOLS = ROOT / ".tools"


def installed(version):
    """By its minor version, among pyenv's and the system's."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [*pyenv.glob(f"versions/{version}.*/bin"), Path("/usr/bin"), Path("/usr/local/bin")]
    paths = (folder / f"python{version}" for folder in [*folders, TOOLS / f"python{version}" / "prefix" / "bin"])
    return next(filter(Path.exists, paths), None)


def download(version):
    folder = TOOLS / f"python{version}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    asyncio.run(packages.unpack(f"python={version}", platform.machine(), *platform.libc_ver(), TOOLS, folder))
    return installed(version)


if __name__ == "__main__":
    for version in sys.argv[1:]:
        print(installed(version) or download(version))

"""Finds micromamba. As a script, it gets conda-forge's build into .tools/, since rattler needs a process of its own."""

import asyncio
import os
import shutil
import subprocess
import sys

from fleet_deploy.conda.packages import channel
from tests.rig.paths import ROOT

PREFIX = ROOT / ".tools" / "micromamba"


def find():
    path = f"{os.environ['PATH']}:{PREFIX}/bin"
    if not shutil.which("micromamba", path=path):
        subprocess.run([sys.executable, "-m", __name__], cwd=ROOT, check=True)
    return shutil.which("micromamba", path=path)


def create(root, prefix, *specs):
    """Makes an environment from conda-forge, with all caches in `root` and none of the user's settings."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("CONDA", "MAMBA"))}
    variables |= {"HOME": str(root), "XDG_CACHE_HOME": str(root / "cache"), "MAMBA_ROOT_PREFIX": str(root)}
    root.mkdir(exist_ok=True)
    options = "--quiet", "--yes", "--no-rc", "--override-channels", "--channel", channel(), "--prefix", prefix
    subprocess.run([find(), "create", *options, *specs], env=variables, check=True, stdout=subprocess.DEVNULL)


async def _install():
    import rattler

    records = await rattler.solve([channel()], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=PREFIX, cache_dir=PREFIX.parent / "cache", show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install())
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.

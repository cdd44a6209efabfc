"""CentOS 7's own glibc, from conda-forge's sysroot, under GNU tools that were built for it.

Run as a script, it installs those packages into the folder that it is given.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

_PACKAGES = ("sysroot_linux-64 2.17.*", "bash", "coreutils", "findutils", "gawk", "grep", "gzip", "sed", "tar")
_OS_RELEASE = 'NAME="CentOS Linux"\nID="centos"\nVERSION_ID="7"\nPRETTY_NAME="CentOS Linux 7 (Core)"\n'


def build(root):
    prefix, usr = root / "prefix", root / "usr"
    subprocess.run([sys.executable, "-P", __file__, prefix], check=True)
    sysroot = prefix / "x86_64-conda-linux-gnu/sysroot"
    shutil.copytree(prefix / "bin", usr / "bin", symlinks=True)
    for program in ("getconf", "getent", "ldd", "locale"):
        shutil.copy(sysroot / "usr/bin" / program, usr / "bin")
    (usr / "bin/sh").unlink(missing_ok=True)
    (usr / "bin/sh").symlink_to("bash")
    # The tools find their libraries in ../lib. The loader does not look there, so nothing else can lean on them.
    for source, target in ((prefix / "lib", usr / "lib"), (sysroot / "lib64", usr / "lib64")):
        target.mkdir()
        for library in source.glob("*.so*"):
            shutil.copy(library, target, follow_symlinks=False)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "etc").mkdir()
    (root / "etc/os-release").write_text(_OS_RELEASE)
    shutil.rmtree(prefix)
    shutil.rmtree(root / "cache")


async def _install(prefix):
    import rattler

    os.environ["CONDA_OVERRIDE_GLIBC"] = "2.17"
    system = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    records = await rattler.solve(["conda-forge"], _PACKAGES, virtual_packages=system)
    await rattler.install(records, target_prefix=prefix, cache_dir=prefix.parent / "cache", show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1])))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.

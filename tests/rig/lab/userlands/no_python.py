"""A minimal system, copied from the machine's own packages."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.rig.lab.commands import call

_PACKAGES = (
    *("bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip", "hostname", "procps", "sed", "tar"),
    *("util-linux", "libc-bin", "libc6", "libgcc-s1", "libstdc++6", "zlib1g"),
)
_WANTED = re.compile(r"(/usr)?/(s?bin/[^/]+|lib(64|/[^/]+-linux-gnu)/[^/]+\.so[.\d]*)")


def build(root):
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    architecture = call("dpkg", "--print-architecture").strip()
    listed = call("dpkg", "--listfiles", *(f"{package}:{architecture}" for package in _PACKAGES)).splitlines()
    paths = [path for path in [*listed, "/usr/bin/awk"] if _WANTED.fullmatch(path) and Path(path).is_file()]
    # ldd fails on the scripts among them.
    needed = subprocess.run(["ldd", *paths], capture_output=True, text=True).stdout
    for path in {*paths, *re.findall(r"(/\S+) \(0x", needed)}:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (root / "etc").mkdir()
    shutil.copy("/etc/os-release", root / "etc")

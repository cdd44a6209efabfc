"""Debian for arm64 with Python, and the emulator that runs it."""

import shutil

from tests.rig.lab import needs
from tests.rig.lab.commands import call

EMULATOR = "qemu-aarch64"
# Graviton3's cores.
CPU = "QEMU_CPU=neoverse-v1"
_PACKAGES = (
    *("base-files", "bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip", "hostname", "libc-bin"),
    *("mawk", "sed", "tar", "util-linux", "python3", "libstdc++6", "libgomp1"),
)
COMPILER_PACKAGES = ("gcc", "libc6-dev", "libpython3-dev")


def _extract(root, suite, packages, *options):
    needs.install({"mmdebstrap": "mmdebstrap"})
    include = ",".join(packages)
    call("mmdebstrap", "--variant=extract", "--skip=check/qemu", f"--include={include}", *options, suite, root)


def build_emulator(folder):
    """Trixie's is static, and unlike bookworm's it shows the emulated CPU in /proc/cpuinfo."""
    _extract(folder / "trixie", "trixie", ["qemu-user"])
    (folder / "trixie/usr/bin" / EMULATOR).rename(folder / EMULATOR)
    shutil.rmtree(folder / "trixie")


def build(root, emulator, more_packages=()):
    _extract(root, "bookworm", (*_PACKAGES, *more_packages), "--arch=arm64")
    # The packages' own scripts, which would do the rest, have not run.
    (root / "usr/bin/awk").symlink_to("mawk")
    # Bytecode is the same on every architecture, and a native Python writes it in a tenth of the time.
    native = shutil.which("python3.11", path="/usr/bin")
    python = [native] if native else [emulator, "-L", root, root / "usr/bin/python3.11"]
    call(*python, "-m", "compileall", "-q", "-s", root, "-p", "/", root / "usr/lib/python3.11")

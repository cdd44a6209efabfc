"""The programs and libraries of each kind of host. All but the machine's own are built on first use, and kept."""

import fcntl
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.rig.lab.userlands import aarch64, no_python, old_glibc
from tests.rig.paths import ROOT

CACHE = ROOT / ".tools" / "lab"


@dataclass(frozen=True)
class Userland:
    root: Path
    emulator: Path | None = None
    variables: tuple[str, ...] = ()


def get(kind):
    match kind:
        case "plain":
            return Userland(Path("/"))
        case "no-python":
            return Userland(_built(kind, no_python.build))
        case "glibc-2.17":
            return Userland(_built(kind, old_glibc.build))
        case "aarch64" | "aarch64-gcc":
            emulator = _built("qemu", aarch64.build_emulator) / aarch64.EMULATOR
            more = aarch64.COMPILER_PACKAGES if kind == "aarch64-gcc" else ()
            return Userland(_built(kind, lambda root: aarch64.build(root, emulator, more)), emulator, (aarch64.CPU,))
    raise ValueError(f"there is no kind of host called {kind!r}")


def _built(name, build):
    CACHE.mkdir(parents=True, exist_ok=True)
    done, partial = CACHE / name, CACHE / f"{name}.partial"
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(done)
    return done

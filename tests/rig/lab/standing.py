"""The lab of `make lab`, which a process in the background keeps up until it is told to stop."""

import fcntl
import os
import shlex
import shutil
import signal
import sys
import traceback

from tests.rig.lab import Lab, needs, userlands

FOLDER = userlands.CACHE / "standing"
# Locked for as long as the keeper lives, so the number in it is never that of another process.
_KEEPER = userlands.CACHE / "standing.pid"
_HOSTS = """\
xeon      this machine's own programs, with Python
graviton  aarch64 under qemu: its timings are emulated, and say nothing of real hardware
centos7   glibc 2.17, and no Python
bare      no Python
bastion   forwards connections
inner     reached only through bastion
cluster   the login host of a Slurm cluster with one node
"""


def _populate(lab):
    lab.add("xeon")
    lab.add("graviton", kind="aarch64")
    lab.add("centos7", kind="glibc-2.17")
    lab.add("bare", kind="no-python")
    lab.add("inner", behind=lab.add("bastion"))
    lab.add_slurm("cluster")


def _is_free(lock):
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def up():
    needs.install()
    if reason := needs.unavailable():
        raise RuntimeError(reason)
    print("The first start builds the hosts' systems, which may take a minute or two.", file=sys.stderr)
    for kind in ("aarch64", "glibc-2.17", "no-python"):
        userlands.get(kind)
    with _KEEPER.open("a") as lock:
        if _is_free(lock):
            _start_keeper(lock)
    print(_HOSTS, file=sys.stderr)
    print(f"export FLEET_SSH_CONFIG={shlex.quote(str(Lab(FOLDER).ssh_config))}")


def _start_keeper(lock):
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    log, (news, ready) = FOLDER / "log", os.pipe()
    if not os.fork():
        try:
            _keep(lock, log, ready)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(ready)
    if not os.read(news, 1):
        raise RuntimeError(f"the lab did not come up\n{log.read_text()}")


def _keep(lock, log, ready):
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    lock.truncate(0)
    print(os.getpid(), file=lock, flush=True)
    with Lab(FOLDER) as lab:
        _populate(lab)
        os.write(ready, b".")
        while True:
            signal.pause()


def down():
    if not _KEEPER.exists():
        return
    if os.geteuid() != 0:
        raise RuntimeError("only root can take the lab down")
    with _KEEPER.open() as lock:
        if not _is_free(lock):
            os.kill(int(lock.read()), signal.SIGTERM)
            fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(FOLDER, ignore_errors=True)

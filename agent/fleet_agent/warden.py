"""Runs one command, and ends all that it started when it exits, when told to, or when the agent dies.

The agent starts this file as a script. It sends a marshalled order on stdin, and closing stdin means "stop". The
command's output goes to stderr. Its exit status, negative for a signal, goes to stdout once no process is left.
"""

from __future__ import annotations

import ctypes
import marshal
import os
import select
import signal
import sys
import time

GRACE_SECONDS = 2.0
COULD_NOT_START = 127
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    """Become the parent of descendants that lose theirs, so that neither setsid nor a double fork escapes."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else []:
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb") as stat:
                    parent = int(stat.read().rpartition(b")")[2].split()[1])
            except (OSError, IndexError):
                continue
            children.setdefault(parent, []).append(int(name))
    found = list(children.get(root, []))
    for pid in found:
        found += children.get(pid, [])
    return found


def _reap(statuses: dict[int, int]) -> bool:
    """Collect the children that have ended, and say whether any is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if pid == 0:
            return True
        statuses[pid] = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        try:  # noqa: SIM105 (contextlib would add to every trial's start)
            os.kill(pid, number)
        except OSError:
            pass


def end_descendants(statuses: dict[int, int], group: int = 0) -> None:
    """TERM, then KILL, until this process has no child. Without /proc, only the process group can be found."""

    def everyone() -> list[int]:
        return descendants(os.getpid()) if sys.platform == "linux" or not group else [-group]

    if not _reap(statuses) and sys.platform == "linux":
        return
    _signal(everyone(), signal.SIGTERM)
    began = time.monotonic()
    # A process that waits for a dead file server or GPU cannot be killed, so there is an end to trying.
    while _reap(statuses) and time.monotonic() < began + 60:
        if time.monotonic() > began + GRACE_SECONDS:
            _signal(everyone(), signal.SIGKILL)
        time.sleep(0.005)


def _become(command: list[str], variables: dict[str, str], folder: str, cpus: list[int]) -> None:
    try:
        os.setsid()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.chdir(folder)
        if cpus and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cpus)
        os.execvpe(command[0], command, variables)
    except (OSError, ValueError) as error:
        print(f"cannot start {command[0]}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(COULD_NOT_START)


def main() -> None:
    command, variables, folder, cpus, held = marshal.load(sys.stdin.buffer)
    for descriptor in held:
        os.set_inheritable(descriptor, False)
    adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    stops = []
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))

    child = os.fork()
    if child == 0:
        _become(command, variables, folder, cpus)
    statuses: dict[int, int] = {}
    while _reap(statuses) and child not in statuses and not stops:
        if 0 in select.select([0, woken], [], [])[0]:
            break
        os.read(woken, 4096)
    end_descendants(statuses, group=child)
    try:
        os.write(1, str(statuses.get(child, -signal.SIGKILL)).encode())
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()

"""The warden runs one command, and ends all of its descendants when it exits, on request, or when the agent dies.

The agent starts this file as a script, and sends a marshalled trees.Command on stdin. Closing stdin means "stop". The
command's output goes to stderr. Once no process is left, stdout gets the fields of a trees.ExitReport, marshalled.
"""

from __future__ import annotations

import ctypes
import marshal
import os
import resource
import select
import sys
import time
from types import SimpleNamespace

# A warden starts for every trial, and the enums of `signal` would add a quarter to its start-up time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

GRACE_SECONDS = 2.0
# A process that waits for a dead file server or GPU cannot be killed, so give up after this long.
LONGEST_KILL_SECONDS = 60
COULD_NOT_START = 127
# Seconds between two readings of the tree's memory. A new tree is read more often, since it may not live long.
_SHORTEST_PAUSE, _USUAL_PAUSE = 0.01, 0.05
# However large the tree, reading its memory takes at most this fraction of one CPU.
_MAX_LOAD = 0.01
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PTRACER = 0x59616D61
_ADDR_NO_RANDOMIZE = 0x40000
_PTRACE_TRACEME, _PTRACE_CONT, _PTRACE_DETACH = 0, 7, 17
# The room for a stack that has no limit, and the range over which a seed moves the mappings below it.
_LEAST_GAP, _GAP_RANGE = 16 << 30, 64 << 30
_LONGEST_PATH = 4095


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    """Makes this process the parent of its orphaned descendants, so that neither setsid nor a double fork escapes."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _numbers_in(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def descendants(root: int) -> list[int]:
    found = [root]
    if os.path.exists(f"/proc/{root}/task/{root}/children"):
        for pid in found:
            for thread in _numbers_in(f"/proc/{pid}/task"):
                found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
        return found[1:]
    # This kernel has no `children` files, so read the parent of every process.
    children: dict[int, list[int]] = {}
    for pid in _numbers_in("/proc"):
        for parent in _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[1:2]:
            children.setdefault(int(parent), []).append(pid)
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def _field_bytes(text: bytes, key: bytes) -> int:
    return 1024 * sum(int(line.split()[1]) for line in text.splitlines() if line.startswith(key))


class _MemoryWatcher:
    """Polls the tree's memory use, to find its peak and to notice when it exceeds the limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._began = time.monotonic()
        self._last_read = self._next_exact = self._cost = 0.0
        # The peak while the tree had several processes. For a single process, the kernel's own figure is exact.
        self.peak = 0
        # The bytes in use if they exceed the limit, or else 0.
        self.excess = 0

    def pause(self) -> float:
        """Returns the seconds until the next reading is due."""
        now = time.monotonic()
        usual = min(_USUAL_PAUSE, max(_SHORTEST_PAUSE, (now - self._began) / 4))
        return max(0, self._last_read + min(1.0, max(usual, self._cost / _MAX_LOAD)) - now)

    def read(self, command: int) -> None:
        began, self._last_read = time.process_time(), time.monotonic()
        pids = descendants(os.getpid())
        statuses = [_read(f"/proc/{pid}/status") for pid in pids]
        used = sum(_field_bytes(status, b"VmRSS:") for status in statuses)
        self._cost = time.process_time() - began
        if pids and pids != [command]:
            self.peak = max(self.peak, *(_field_bytes(status, b"VmHWM:") for status in statuses))
        if len(pids) > 1 and (used > self._limit or (used > self.peak and time.monotonic() > self._next_exact)):
            # Summing RSS counts the pages that forked workers share once for each. PSS is exact, but slow to read.
            file = "smaps_rollup" if os.path.exists("/proc/self/smaps_rollup") else "smaps"
            used = sum(_field_bytes(_read(f"/proc/{pid}/{file}"), b"Pss:") for pid in pids)
            self.peak = max(self.peak, used)
            self._next_exact = time.monotonic() + (time.process_time() - began) / (4 * _MAX_LOAD)
        self.excess = used if used > self._limit else 0


def _lay_out(seed: int, path: str) -> str:
    """Has the next exec place memory by `seed`, in place of the kernel's own dice. Returns the path to execute.

    Where code and data lie can change a process's speed by several per cent, so two processes with one seed are much
    more alike than two others. Without its dice, the kernel puts libraries and mappings just below the stack's limit.
    The warden must restore that limit before the C library sizes its threads' stacks by it, and so traces the exec.
    Where any of this is not allowed, as in most containers, the kernel places memory as usual.
    """
    libc, (soft, hard) = ctypes.CDLL(None), resource.getrlimit(resource.RLIMIT_STACK)
    pages, padding = divmod(seed, _LONGEST_PATH - len(os.fsencode(path)))
    gap = max(0, soft) + _LEAST_GAP + pages * resource.getpagesize() % _GAP_RANGE
    usual = libc.personality(ctypes.c_ulong(0xFFFFFFFF))
    if hard != resource.RLIM_INFINITY or libc.personality(ctypes.c_ulong(usual | _ADDR_NO_RANDOMIZE)) < 0:
        return path
    if _ptrace(_PTRACE_TRACEME, 0, 0):
        libc.personality(ctypes.c_ulong(usual))
        return path
    resource.setrlimit(resource.RLIMIT_STACK, (gap, hard))
    # The kernel copies the path to the top of the stack, so its length shifts all that is below.
    return "/" * padding + path


def _ptrace(request: int, pid: int, signal_number: int) -> int:
    return int(ctypes.CDLL(None).ptrace(*map(ctypes.c_long, (request, pid, 0, signal_number))))


def _on_traced_stop(pid: int, signal_number: int) -> None:
    """Lets go of a command that `_lay_out` had traced, once it has reached its exec. It gets the warden's own limit."""
    if signal_number != signal.SIGTRAP:
        _ptrace(_PTRACE_CONT, pid, 0 if signal_number == signal.SIGSTOP else signal_number)
        return
    try:
        resource.prlimit(pid, resource.RLIMIT_STACK, resource.getrlimit(resource.RLIMIT_STACK))
    except ProcessLookupError:
        return
    _ptrace(_PTRACE_DETACH, pid, 0)


def _reap(statuses: dict[int, int]) -> bool:
    """Adds the exit statuses of ended children to `statuses`, and returns whether any child is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if pid == 0:
            return True
        if os.WIFSTOPPED(status):
            _on_traced_stop(pid, os.WSTOPSIG(status))
            continue
        statuses[pid] = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            pass


def _group_of(pid: int) -> int:
    try:
        return os.getpgid(pid)
    except OSError:
        return -1


def _end_descendants(statuses: dict[int, int], group: int) -> None:
    """Sends TERM, then KILL, until this process has no child. Without /proc, only the process `group` is reached."""
    _signal([-group], signal.SIGTERM)
    if not _reap(statuses):
        return
    left = descendants(os.getpid())
    _signal([pid for pid in left if _group_of(pid) != group], signal.SIGTERM)
    # A process that was stopped between its turns handles TERM only once it runs.
    _signal([*left, -group], signal.SIGCONT)
    began = time.monotonic()
    while _reap(statuses) and time.monotonic() < began + LONGEST_KILL_SECONDS:
        if time.monotonic() > began + GRACE_SECONDS:
            _signal([*descendants(os.getpid()), -group], signal.SIGKILL)
        time.sleep(0.005)


def _which(program: str, variables: dict[str, str]) -> str:
    if "/" in program:
        return program
    for folder in variables.get("PATH", os.defpath).split(":"):
        path = os.path.join(folder, program)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    raise OSError("command not found")


def _exec(command: SimpleNamespace, clock: int) -> None:
    """Replaces this process by the command. Writes the time to the descriptor `clock` just before the exec."""
    program = command.arguments[0]
    try:
        os.setsid()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.chdir(command.folder)
        if command.cpus and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, command.cpus)
        for number, soft, hard in command.limits:
            resource.setrlimit(number, (soft, hard))
        path = _which(program, command.variables)
        if command.starts_stopped:
            os.kill(os.getpid(), signal.SIGSTOP)
        path = _lay_out(command.layout, path) if command.layout else path
        os.write(clock, marshal.dumps(time.monotonic()))
        os.execve(path, command.arguments, command.variables)
    except (OSError, ValueError) as error:
        print(f"cannot start {program}: {getattr(error, 'strerror', None) or error}", file=sys.stderr, flush=True)
    finally:
        os._exit(COULD_NOT_START)


def main() -> None:
    fields, machine_lock = marshal.load(sys.stdin.buffer)
    command = SimpleNamespace(**fields)
    os.set_inheritable(machine_lock, False)
    adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    stops = []
    exits = []
    signal.signal(signal.SIGCHLD, lambda *_: exits.append(time.monotonic()))
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))

    # The warden takes on the command's stack limit, from which `_on_traced_stop` restores it.
    for number, soft, hard in command.limits:
        if command.layout and number == resource.RLIMIT_STACK:
            resource.setrlimit(number, (soft, hard))
    agent = os.getppid()
    began, clock = os.pipe()
    child = os.fork()
    if child == 0:
        # Yama may let only ancestors trace a process. This also admits the samplers, which descend from the agent.
        _prctl(_PR_SET_PTRACER, agent)
        _exec(command, clock)
    os.close(clock)
    statuses: dict[int, int] = {}
    memory = _MemoryWatcher(command.memory_bytes)
    while True:
        ready = select.select([0, woken], [], [], memory.pause() if command.memory_bytes else None)[0]
        if woken in ready:
            os.read(woken, 4096)
        is_over = not _reap(statuses) or child in statuses or stops or 0 in ready
        # The command may have exited while its memory was being read.
        ended = exits[-1] if child in statuses and exits else time.monotonic()
        # Each stop and each continuation of the command wakes the warden too, and must cost it next to nothing.
        if command.memory_bytes and (is_over or not ready or not memory.pause()):
            memory.read(child)
        if memory.excess:
            _signal(descendants(os.getpid()), signal.SIGKILL)
        if is_over or memory.excess:
            break
    _end_descendants(statuses, group=child)
    exit_report = {
        "status": statuses.get(child, -int(signal.SIGKILL)),
        "excess_memory": memory.excess,
        "tree_memory": memory.peak,
        "pid": child,
        "began": marshal.loads(os.read(began, 64) or marshal.dumps(ended)),
        "ended": ended,
        "resources": tuple(resource.getrusage(resource.RUSAGE_CHILDREN)),
    }
    try:
        os.write(1, marshal.dumps(exit_report))
    except BrokenPipeError:  # The agent has died, so it cannot remove the temporary folder.
        if command.scratch:
            import shutil

            shutil.rmtree(command.scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()

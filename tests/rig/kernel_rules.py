"""Stand-ins for kernels that this machine may not have. They are seccomp filters, so real programs get real errors."""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet_agent.processes import procfs

_CALLS = {
    "x86_64": {"flock": 73, "prctl": 157, "ptrace": 101, "process_vm_readv": 310, "seccomp": 317},
    "aarch64": {"flock": 32, "prctl": 167, "ptrace": 117, "process_vm_readv": 270, "seccomp": 277},
}.get(os.uname().machine, {})
_FAIL, _NOTIFY, _ALLOW = 0x00050000, 0x7FC00000, 0x7FFF0000
_NEW_LISTENER, _RECEIVE, _SEND, _CONTINUE = 8, 0xC0502100, 0xC0182101, 1
_PR_SET_NO_NEW_PRIVS, _PR_SET_PTRACER = 38, 0x59616D61
_PTRACE_ATTACH, _PTRACE_SEIZE = 16, 0x4206


def _install(calls, action, flags=0):
    """On this thread, and on all that it starts."""
    if not _CALLS:
        pytest.skip("needs seccomp")
    steps = [(0x20, 0, 0, 0)]
    for name in calls:
        steps += [(0x15, 0, 1, _CALLS[name]), (6, 0, 0, action)]
    steps.append((6, 0, 0, _ALLOW))
    code, libc = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps)), ctypes.CDLL(None)
    if os.geteuid():
        libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    answer = libc.syscall(_CALLS["seccomp"], 1, flags, struct.pack("HP", len(steps), ctypes.addressof(code)))
    if answer < 0:
        pytest.skip("this kernel refuses the seccomp filter")
    return answer


def _in_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def without_flock(work, number=524):
    """Calls `work` where every flock fails with that errno, also in the processes that it starts."""
    return _in_thread(lambda: (_install(["flock"], _FAIL | number), work())[1])


class Yama:
    """ptrace_scope 1: a process is open to its ancestors, and to the descendants of the one that it has named."""

    def __init__(self):
        self._named = {}

    def __call__(self, work):
        def confined():
            listener.append(_install(["prctl", "ptrace", "process_vm_readv"], _NOTIFY, _NEW_LISTENER))
            is_installed.set()
            return work()

        listener, is_installed = [], threading.Event()
        # It starts outside the filter, and serves until the last process under that has ended.
        threading.Thread(target=lambda: is_installed.wait() and self._serve(*listener), daemon=True).start()
        return _in_thread(confined)

    def _serve(self, listener):
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            with contextlib.suppress(FileNotFoundError):  # The caller has died.
                request = bytearray(80)
                fcntl.ioctl(listener, _RECEIVE, request)
                serial, thread, _, call, _, _, first, second = struct.unpack_from("QIIiIQQQ", request)
                error = self._judge(thread, call, first, second)
                fcntl.ioctl(listener, _SEND, struct.pack("QqiI", serial, 0, -error, 0 if error else _CONTINUE))
        os.close(listener)

    def _judge(self, thread, call, first, second):
        if call == _CALLS["prctl"]:
            if first == _PR_SET_PTRACER:
                self._named[_process(thread)] = second
            return 0
        if call == _CALLS["ptrace"] and first not in (_PTRACE_ATTACH, _PTRACE_SEIZE):
            return 0
        target = _process(second if call == _CALLS["ptrace"] else first)
        is_open = self._named.get(target) in _lineage(thread) or _process(thread) in _lineage(target)
        # After EPERM, py-spy opens /proc/PID/mem, which Yama refuses with EACCES and a filter cannot single out.
        return 0 if is_open else errno.EACCES


def _process(thread):
    return int(procfs.status(thread, "Tgid") or 0)


def _lineage(thread):
    pid = _process(thread)
    while pid:
        yield pid
        pid = procfs.parent(pid)

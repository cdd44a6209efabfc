"""Joins stdin and stdout to the agent's socket, and starts the agent first if none is running.

    python -I -S bridge.py (connect | attach | stop) FOLDER UV IMPORT_PATH...

`attach` starts an agent of this bridge's own, which ends with it: under a scheduler, nothing may outlive the
allocation, nor serve another one.

Before any gRPC it prints one line, "fleet-bridge ok LOGIN" or "fleet-bridge failed REASON".
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time
from typing import Any

# Relative to the working folder, because a socket's path may have only 107 characters.
GRPC_SOCKET = "grpc.sock"
DOOR_SOCKET = "door.sock"
LOG_FILE = "agent.log"
ALREADY_RUNNING = 75
# Under qemu-user, each new process learns from these which CPU it is to be.
EMULATOR_VARIABLES = ("QEMU_CPU", "QEMU_LD_PREFIX")
TO_START_PROGRAMS = ("PATH", "LD_LIBRARY_PATH", *EMULATOR_VARIABLES)
START_SECONDS = 120
# Every running agent holds a shared lock on this file of its version's folder.
IN_USE_FILE = "in-use.lock"
# Coordinators ping every few seconds. Over a cut link, sshd would keep this process for hours.
SILENCE_SECONDS = 120

# structlog imports rich wherever it finds it, which would only cost the agent time and memory.
_LAUNCH = (
    "import sys; sys.path += sys.argv[3:]; sys.modules['rich'] = None; "
    "from fleet_agent.daemon import main; main(*sys.argv[1:3])"
)


class BridgeError(Exception):
    pass


def _connect(name: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


def _knock(request: dict[str, Any]) -> tuple[socket.socket, str] | None:
    """The agent's answer at its door, or None if no agent is there."""
    with contextlib.suppress(OSError):
        door = _connect(DOOR_SOCKET)
        door.sendall(json.dumps(request).encode() + b"\n")
        answer = door.makefile().readline().strip()
        if answer:
            return door, answer
        door.close()
    return None


def _launch(arguments: list[str]) -> subprocess.Popen[bytes]:
    # A daemon outlives this login, so it keeps only what its interpreter may need to start.
    variables = {name: os.environ[name] for name in ("HOME", *TO_START_PROGRAMS) if name in os.environ}
    with open(os.path.join(arguments[0], LOG_FILE), "ab") as log:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", "-c", _LAUNCH, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=variables,
            start_new_session=True,
        )


def _log_in(arguments: list[str]) -> tuple[socket.socket, str]:
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    request = {"command": "login", "variables": dict(os.environ), "cpus": cpus}
    deadline = time.monotonic() + START_SECONDS
    daemon = None
    while time.monotonic() < deadline:
        entered = _knock(request)
        if entered:
            return entered
        # The agent that was in the way may have been on its way out.
        if daemon is None or daemon.poll() == ALREADY_RUNNING:
            daemon = _launch(arguments)
        elif daemon.returncode is not None:
            with open(os.path.join(arguments[0], LOG_FILE), errors="replace") as log:
                raise BridgeError((log.read().strip().splitlines() or [f"status {daemon.returncode}"])[-1])
        time.sleep(0.01)
    raise BridgeError(f"no answer in {START_SECONDS} s")


def _send(agent: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while select.select([0], [], [], SILENCE_SECONDS)[0]:
            data = os.read(0, 1 << 20)
            if not data:
                break
            agent.sendall(data)
    with contextlib.suppress(OSError):
        agent.shutdown(socket.SHUT_RDWR)


def connect(arguments: list[str], attached: bool) -> None:
    try:
        if attached:
            own = f"attached-{os.urandom(4).hex()}"
            os.mkdir(own, 0o700)
            os.chdir(own)
        door, login = _log_in(arguments)
        agent = _connect(GRPC_SOCKET)
    except (BridgeError, OSError) as error:
        print("fleet-bridge failed", error, flush=True)
        return
    print("fleet-bridge ok", login, flush=True)
    threading.Thread(target=_send, args=[agent], daemon=True).start()
    with contextlib.suppress(OSError):
        for data in iter(lambda: agent.recv(1 << 20), b""):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    with door, contextlib.suppress(OSError):
        door.shutdown(socket.SHUT_WR)
        door.recv(1)  # An attached agent closes the door only by ending.


def stop() -> None:
    entered = _knock({"command": "stop"})
    if entered and entered[1] != "busy":
        entered[0].recv(1)  # The door closes when the agent has gone.
    with open(IN_USE_FILE, "ab") as in_use:
        for _ in range(20):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(0.05)
    sys.exit("the agent is working for a run")


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    if sys.argv[1] == "stop":
        stop()
    else:
        connect(sys.argv[2:], attached=sys.argv[1] == "attach")
        os._exit(0)

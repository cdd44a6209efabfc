"""Joins stdin and stdout to the agent's socket, and starts the agent first if none is running.

    python -I -S bridge.py (connect | stop) FOLDER UV IMPORT_PATH...

Before any gRPC it prints one line, "fleet-bridge ok LOGIN" or "fleet-bridge failed REASON".
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from typing import Any

# Relative to the agent's folder, because a socket's path may have only 107 characters.
GRPC_SOCKET = "grpc.sock"
DOOR_SOCKET = "door.sock"
LOG_FILE = "agent.log"
ALREADY_RUNNING = 75
START_SECONDS = 120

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
    variables = {name: os.environ[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH") if name in os.environ}
    with open(LOG_FILE, "ab") as log:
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
            with open(LOG_FILE, errors="replace") as log:
                raise BridgeError((log.read().strip().splitlines() or [f"status {daemon.returncode}"])[-1])
        time.sleep(0.01)
    raise BridgeError(f"no answer in {START_SECONDS} s")


def _send(agent: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for data in iter(lambda: os.read(0, 1 << 20), b""):
            agent.sendall(data)
    with contextlib.suppress(OSError):
        agent.shutdown(socket.SHUT_RDWR)


def connect(arguments: list[str]) -> None:
    try:
        door, login = _log_in(arguments)
        agent = _connect(GRPC_SOCKET)
    except (BridgeError, OSError) as error:
        print("fleet-bridge failed", error, flush=True)
        return
    print("fleet-bridge ok", login, flush=True)
    threading.Thread(target=_send, args=[agent], daemon=True).start()
    with door, contextlib.suppress(OSError):
        for data in iter(lambda: agent.recv(1 << 20), b""):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def stop() -> None:
    entered = _knock({"command": "stop"})
    if entered is None:
        return
    door, answer = entered
    if answer == "busy":
        sys.exit("the agent is working for a run")
    door.recv(1)  # The door closes when the agent has gone.


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    if sys.argv[1] == "stop":
        stop()
    else:
        connect(sys.argv[2:])
        os._exit(0)

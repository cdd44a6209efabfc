"""Joins stdin and stdout to the agent's socket, and starts the agent first if none is running.

    python -I -S bridge.py (connect | attach | stop) FOLDER UV IMPORT_PATH...

`attach` starts an agent of this bridge's own, which ends with it: under a scheduler, nothing may outlive the
allocation, nor serve another one.

Before any gRPC it prints one line, "fleet-bridge ok LOGIN" or "fleet-bridge failed REASON".

It starts anew for every connection, so it keeps to the interpreter's built-in modules: `socket`, `json` and the like
would triple its start.
"""

from __future__ import annotations

import _socket
import _thread
import marshal
import os
import select
import sys
import time

# Relative to the working folder, because a socket's path may have only 107 characters.
GRPC_SOCKET = "grpc.sock"
DOOR_SOCKET = "door.sock"
LOG_FILE = "agent.log"
ALREADY_RUNNING = 75
STILL_WORKING = "the agent is working for a run"
# Under qemu-user, each new process learns from these which CPU it is to be.
EMULATOR_VARIABLES = ("QEMU_CPU", "QEMU_LD_PREFIX")
TO_START_PROGRAMS = ("PATH", "LD_LIBRARY_PATH", *EMULATOR_VARIABLES)
START_SECONDS = 120
_DOOR_SECONDS = 30
# Coordinators ping every few seconds. Over a cut link, sshd would keep this process for hours.
SILENCE_SECONDS = 120

# structlog imports rich wherever it finds it, which would only cost the agent time and memory.
_LAUNCH = (
    "import sys; sys.path += sys.argv[3:]; sys.modules['rich'] = None; "
    "from fleet_agent.server.{} import main; main(*sys.argv[1:3])"
)


class BridgeError(Exception):
    pass


def _command(module: str, arguments: list[str]) -> list[str]:
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", _LAUNCH.format(module), *arguments]


def _connect(name: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


def _knock(request: dict[str, object]) -> tuple[_socket.socket, str] | None:
    """The agent's answer at its door, or None if no agent is there. Both ends are the same interpreter.

    After an upgrade in place, this file also knocks at older local agents, so the request's form must stay.
    """
    data = marshal.dumps(request)
    try:
        door = _connect(DOOR_SOCKET)
        door.settimeout(_DOOR_SECONDS)
        door.sendall(len(data).to_bytes(4, "big") + data)
        answer = door.recv(100).decode().strip()
        door.settimeout(None)
    except OSError:
        return None
    return (door, answer) if answer else None


def _start_agent(arguments: list[str], request: dict[str, object]) -> tuple[_socket.socket, str]:
    import subprocess

    log_file = os.path.join(arguments[0], LOG_FILE)
    # A daemon outlives this login, so it keeps only what its interpreter may need to start.
    variables = {name: os.environ[name] for name in ("HOME", *TO_START_PROGRAMS) if name in os.environ}
    command = _command("daemon", arguments)
    deadline, daemon = time.monotonic() + START_SECONDS, None
    while time.monotonic() < deadline:
        # The agent that was in the way may have been on its way out.
        if daemon is None or daemon.poll() == ALREADY_RUNNING:
            with open(log_file, "ab") as log:
                daemon = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables, start_new_session=True
                )
        elif daemon.returncode is not None:
            with open(log_file, errors="replace") as text:
                raise BridgeError((text.read().strip().splitlines() or [f"status {daemon.returncode}"])[-1])
        time.sleep(0.01)
        entered = _knock(request)
        if entered:
            return entered
    raise BridgeError(f"no answer in {START_SECONDS} s")


def _send(agent: _socket.socket) -> None:
    try:
        while select.select([0], [], [], SILENCE_SECONDS)[0]:
            data = os.read(0, 1 << 20)
            if not data:
                break
            agent.sendall(data)
        agent.shutdown(_socket.SHUT_RDWR)
    except OSError:
        os._exit(0)


def connect(arguments: list[str], attached: bool) -> None:
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    request: dict[str, object] = {"command": "login", "variables": dict(os.environ), "cpus": cpus}
    try:
        if attached:
            own = f"attached-{os.urandom(4).hex()}"
            try:
                os.mkdir(own, 0o700)
            except OSError:  # A full disk is when people collect.
                own = f"/dev/shm/fleet-{own}"
                os.mkdir(own, 0o700)
            os.chdir(own)
        door, login = _knock(request) or _start_agent(arguments, request)
        agent = _connect(GRPC_SOCKET)
    except (BridgeError, OSError) as error:
        print("fleet-bridge failed", error, flush=True)
        return
    print("fleet-bridge ok", login, flush=True)
    _thread.start_new_thread(_send, (agent,))
    try:
        for data in iter(lambda: agent.recv(1 << 20), b""):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    except OSError:
        pass
    try:
        door.shutdown(_socket.SHUT_WR)
        door.recv(1)  # An attached agent closes the door only by ending.
    except OSError:
        pass


def stop(arguments: list[str]) -> None:
    entered = _knock({"command": "stop"})
    if entered and entered[1] == "busy":
        sys.exit(STILL_WORKING)
    if entered:
        entered[0].recv(1)  # The door closes when the agent has gone.
    os.execv(sys.executable, _command("await_exit", arguments))


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    if sys.argv[1] == "stop":
        stop(sys.argv[2:])
    else:
        connect(sys.argv[2:], attached=sys.argv[1] == "attach")
        os._exit(0)

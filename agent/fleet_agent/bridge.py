"""Connects stdin and stdout to the agent's gRPC socket, and starts the agent first if none is running.

    python -I -S bridge.py (connect | attach | stop) FOLDER UV IMPORT_PATH...

`attach` starts a private agent, which exits with this bridge: under a scheduler, no process may outlive its
allocation or serve another one.

Before any gRPC traffic, the bridge prints one line: "fleet-bridge ok LOGIN" or "fleet-bridge failed REASON".

A bridge starts for every connection, so it imports only built-in modules: `socket`, `json` and the like would triple
its start-up time.
"""

from __future__ import annotations

import _socket
import _thread
import marshal
import os
import select
import sys
import time

# The sockets are relative to the working folder, because a socket's path may have only 107 characters.
GRPC_SOCKET = "grpc.sock"
# For the requests "login" and "stop". After an upgrade, the new bridge must still stop the old local agent, so neither
# this file name nor the form of a request may change.
CONTROL_SOCKET = "door.sock"
LOG_FILE = "agent.log"
# The exit status of an agent that finds another one serving its folder.
ALREADY_RUNNING = 75
STILL_WORKING = "the agent is working for a run"
# Under qemu-user, these variables tell each new process which CPU to emulate.
EMULATOR_VARIABLES = ("QEMU_CPU", "QEMU_LD_PREFIX")
TO_START_PROGRAMS = ("PATH", "LD_LIBRARY_PATH", *EMULATOR_VARIABLES)
# Agents that start with different values of this variable use different machine locks. It lets tests run side by side.
LOCK_VARIABLE = "FLEET_TEST_LOCK"
START_SECONDS = 120
_CONTROL_TIMEOUT_SECONDS = 30
# A live coordinator pings more often. Without this timeout, sshd would keep a bridge for hours after its link broke.
SILENCE_SECONDS = 120

# structlog imports rich wherever it finds it, which would only cost the agent time and memory.
_LAUNCH = (
    "import sys; sys.path += sys.argv[3:]; sys.modules['rich'] = None; "
    "from fleet_agent.server.{} import main; main(*sys.argv[1:3])"
)


def _command(module: str, arguments: list[str]) -> list[str]:
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", _LAUNCH.format(module), *arguments]


def _connect(name: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(name)
    return connection


def _ask_agent(request: dict[str, object]) -> tuple[_socket.socket, str] | None:
    """Sends a control request. Returns the open connection and the answer, or None if no agent is listening."""
    data = marshal.dumps(request)  # The agent runs on the same interpreter.
    try:
        control = _connect(CONTROL_SOCKET)
        control.settimeout(_CONTROL_TIMEOUT_SECONDS)
        control.sendall(len(data).to_bytes(4, "big") + data)
        answer = control.recv(100).decode().strip()
        control.settimeout(None)
    except OSError:
        return None
    return (control, answer) if answer else None


def _start_agent(arguments: list[str], request: dict[str, object]) -> tuple[_socket.socket, str]:
    import subprocess

    log_file = os.path.join(arguments[0], LOG_FILE)
    # The agent outlives this login, so it gets only the variables that its interpreter may need to start.
    variables = {name: os.environ[name] for name in ("HOME", LOCK_VARIABLE, *TO_START_PROGRAMS) if name in os.environ}
    command = _command("daemon", arguments)
    deadline, daemon = time.monotonic() + START_SECONDS, None
    while time.monotonic() < deadline:
        # ALREADY_RUNNING may mean that an earlier agent was still exiting, so start another.
        if daemon is None or daemon.poll() == ALREADY_RUNNING:
            with open(log_file, "ab") as log:
                daemon = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables, start_new_session=True
                )
        elif daemon.returncode is not None:
            with open(log_file, errors="replace") as text:
                raise OSError((text.read().strip().splitlines() or [f"status {daemon.returncode}"])[-1])
        time.sleep(0.01)
        answered = _ask_agent(request)
        if answered:
            return answered
    raise TimeoutError(f"no answer in {START_SECONDS} s")


def _forward_stdin(agent: _socket.socket) -> None:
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
            private = f"attached-{os.urandom(4).hex()}"
            try:
                os.mkdir(private, 0o700)
            except OSError:  # `fleet gc` must work on a full disk.
                private = f"/dev/shm/fleet-{private}"
                os.mkdir(private, 0o700)
            os.chdir(private)
        control, login = _ask_agent(request) or _start_agent(arguments, request)
        agent = _connect(GRPC_SOCKET)
    except OSError as error:
        print("fleet-bridge failed", error, flush=True)
        return
    print("fleet-bridge ok", login, flush=True)
    _thread.start_new_thread(_forward_stdin, (agent,))
    try:
        for data in iter(lambda: agent.recv(1 << 20), b""):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    except OSError:
        pass
    try:
        control.shutdown(_socket.SHUT_WR)
        control.recv(1)  # An attached agent closes this connection only by exiting.
    except OSError:
        pass


def stop(arguments: list[str]) -> None:
    answered = _ask_agent({"command": "stop"})
    if answered and answered[1] == "busy":
        sys.exit(STILL_WORKING)
    if answered:
        answered[0].recv(1)  # The connection closes when the agent has exited.
    os.execv(sys.executable, _command("await_exit", arguments))


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    if sys.argv[1] == "stop":
        stop(sys.argv[2:])
    else:
        connect(sys.argv[2:], attached=sys.argv[1] == "attach")
        os._exit(0)

"""Puts an agent into its folder on a host, and takes it away again.

An agent counts as installed once its folder has the script `start`, which runs the bridge.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from shlex import join, quote

from fleet_deploy.bundle import agent_version, installed_at
from fleet_deploy.shell import Shell, ShellEnded
from fleet_proto.errors import FleetError, last_lines

_AGENT_IMPORTS = ("fleet_agent", "fleet_proto", "grpc", "google.protobuf", "structlog", "typing_extensions")

_RECEIVE = """
import hashlib, os, shutil, sys, tarfile, tempfile
folder, left, promised = sys.argv[1], int(sys.argv[2]), sys.argv[3]
partial = "%s.partial-%d" % (folder, os.getpid())
try:
    os.makedirs(partial)
    with tempfile.TemporaryFile(dir=partial) as archive:
        digest = hashlib.sha256()
        while left:
            data = os.read(0, min(left, 1 << 20))
            if not data:
                sys.exit("the transfer was cut short")
            left -= len(data)
            digest.update(data)
            archive.write(data)
        if digest.hexdigest() != promised:
            sys.exit("the transfer was damaged")
        archive.seek(0)
        tarfile.TarFile.extraction_filter = staticmethod(lambda member, path: member)
        tarfile.open(fileobj=archive).extractall(partial)
    try:
        os.rename(partial, folder)
    except OSError:
        if not os.path.isdir(folder + "/lib"):
            raise
except OSError as error:
    sys.exit(error.strerror)
finally:
    shutil.rmtree(partial, ignore_errors=True)
"""


def local_version() -> str:
    """The local agent runs from the coordinator's own installation, so that is part of its identity."""
    return f"{agent_version()}-{hashlib.sha256(sys.prefix.encode(errors='replace')).hexdigest()[:6]}"


async def is_installed(shell: Shell, folder: str) -> bool:
    return (await shell.run(f"sh {quote(folder)}/start check"))[0] == 0


async def install_local(shell: Shell, folder: str) -> None:
    from fleet_deploy.uv import uv_binary

    paths = dict.fromkeys(str(installed_at(module)) for module in _AGENT_IMPORTS)
    await _write_start(shell, folder, sys.executable, uv_binary(), list(paths))


async def install(shell: Shell, folder: str, python: str, archive: Path, on_sent: Callable[[int], None]) -> None:
    with archive.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    receive = join([python, "-I", "-c", _RECEIVE, folder, str(archive.stat().st_size), sha256])
    # A folder that has `start` and failed the check was made for a Python that has gone since.
    stale = f"[ ! -e {quote(folder)}/start ] || sh {quote(folder)}/start check || rm -rf {quote(folder)}"
    try:
        await shell.feed(f"umask 077; {stale}; {receive}", archive, on_sent)
    except ShellEnded as error:
        raise _cannot_write(folder, error.last_lines) from None
    await _write_start(shell, folder, python, f"{folder}/uv", [f"{folder}/lib"])


async def _write_start(shell: Shell, folder: str, python: str, uv: str, paths: list[str]) -> None:
    bridge = f"{paths[0]}/fleet_agent/bridge.py"
    script = (
        f'if [ "$1" = check ]; then [ -x {quote(python)} ] && [ -f {quote(bridge)} ]; exit; fi\n'
        f'exec {join([python, "-I", "-S", bridge])} "$1" {join([folder, uv, *paths])}\n'
    )
    status, output = await shell.run(
        f"umask 077; mkdir -p {quote(folder)} && cd {quote(folder)} && "
        f"printf %s {quote(script)} >start.$$ && mv start.$$ start"
    )
    if status:
        raise _cannot_write(folder, last_lines(output))


def _cannot_write(folder: str, said: list[str]) -> FleetError:
    return FleetError(
        f"cannot put the agent into {folder}: {said[-1] if said else 'the connection was lost'}",
        "check that the folder can be written and has 150 MB free",
    )


async def uninstall(shell: Shell, machine_folder: str) -> None:
    """Stop this machine's agents of every version, and remove all that they stored."""
    folder = quote(machine_folder)
    status, output = await shell.run(
        f'for start in {folder}/agents/*/start; do ! sh "$start" check 2>/dev/null || sh "$start" stop || exit; done'
    )
    if status:
        raise FleetError(f"cannot stop the agent: {output}", "wait for that run to end, or interrupt it")
    parent = quote(machine_folder.rpartition("/")[0])
    status, output = await shell.run(
        f"rm -rf {folder} 2>/dev/null || {{ chmod -R u+rwX {folder}; rm -rf {folder} || exit; }}; rmdir {parent}; true"
    )
    if status:
        raise FleetError(f"cannot remove {machine_folder}", "remove it by hand", last_lines(output))

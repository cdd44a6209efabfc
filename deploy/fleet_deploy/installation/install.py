"""Installs an agent in its folder on a host.

An agent counts as installed once its folder has the script `start`, which runs the bridge.
"""

import functools
import hashlib
import os
import sys
from pathlib import Path
from shlex import join, quote

from uv import find_uv_bin

from fleet_deploy.archives import sha256_of
from fleet_deploy.conda.packages import PackedPython
from fleet_deploy.installation.bundle import agent_version, installed_at
from fleet_deploy.shell import LinkBroke, OnSent, Shell, ShellEnded
from fleet_proto.errors import FleetError, last_lines

_AGENT_IMPORTS = ("fleet_agent", "fleet_proto", "elftools", "grpc", "google.protobuf", "structlog", "typing_extensions")

_ATTEMPTS = 3
_DAMAGED = "damaged-in-transfer"

# Runs on the host: reads an archive of a given size from stdin, checks its SHA-256, and unpacks it atomically.
_RECEIVE = """
import hashlib, os, shutil, sys, tarfile, tempfile
folder, left, expected_sha256 = sys.argv[1], int(sys.argv[2]), sys.argv[3]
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
        if digest.hexdigest() != expected_sha256:
            print(sys.argv[4])
            sys.exit(0)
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
    """Returns the local agent's version, which depends on sys.prefix since the agent runs from this installation."""
    return f"{agent_version()}-{hashlib.sha256(sys.prefix.encode(errors='replace')).hexdigest()[:6]}"


async def is_installed(shell: Shell, root: str, folder: str) -> bool:
    """Returns whether `folder` has a working agent. A `root` that another user owns is never trusted."""
    status, _ = await shell.run(f"[ -O {quote(root)} ] && [ ! -L {quote(root)} ] && sh {quote(folder)}/start check")
    return status == 0


async def install_local(shell: Shell, folder: str) -> None:
    paths = dict.fromkeys(str(installed_at(module)) for module in _AGENT_IMPORTS)
    await _write_start(shell, folder, sys.executable, find_uv_bin(), list(paths))


async def install_python(shell: Shell, shared: str, agent: str, packed: PackedPython, on_sent: OnSent) -> str:
    """Unpacks an interpreter on a host, using only shell tools, and returns the interpreter's path.

    Nodes that share a home may all do this at once. The empty `agent` folder keeps `gc` from removing the interpreter.
    """
    folder = f"{shared}/{packed.folder}"
    python, partial = f"{folder}/bin/python3", f"{quote(folder)}.partial-{os.urandom(4).hex()}"
    if (await shell.run(f"(umask 077; mkdir -p {quote(agent)}); [ -x {quote(python)} ]"))[0]:
        script = f"""
            umask 077; trap 'rm -rf "$partial" "$partial.tar.gz"' EXIT; partial={partial}
            mkdir -p "$partial" && head -c {packed.archive.stat().st_size} >"$partial.tar.gz" || exit
            case $(sha256sum <"$partial.tar.gz" 2>/dev/null) in
                {packed.sha256}* | "") ;;
                *) echo {_DAMAGED}; exit 0;;
            esac
            tar -xzof "$partial.tar.gz" -C "$partial" || python3 -m tarfile -e "$partial.tar.gz" "$partial" || exit
            [ -d {quote(folder)} ] || mv "$partial" {quote(folder)} || [ -x {quote(python)} ] || exit
            rm -rf {quote(folder)}/"${{partial##*/}}"  # mv put it there if another node was first.
        """
        await _send_archive(shell, script, packed.archive, folder, on_sent)
    status, output = await shell.run(f"{quote(python)} -I -c 'import ctypes'")
    if status:
        raise FleetError(
            "unsupported platform: this host has no Python for the agent, and conda-forge's does not run there",
            "a host needs glibc 2.17 or later, or else a Python 3.7+ and libstdc++ of its own",
            last_lines(output, 3),
        )
    return python


async def install(shell: Shell, folder: str, python: str, archive: Path, on_sent: OnSent) -> None:
    size, sha256 = archive.stat().st_size, _cached_sha256(archive, archive.stat().st_mtime_ns)
    receive = join([python, "-I", "-c", _RECEIVE, folder, str(size), sha256, _DAMAGED])
    # A folder that has `start` but fails its check was moved, or has lost its Python, and is replaced.
    stale = f"[ ! -e {quote(folder)}/start ] || sh {quote(folder)}/start check || rm -rf {quote(folder)}"
    await _send_archive(shell, f"umask 077; {stale}; {receive}", archive, folder, on_sent)
    await _write_start(shell, folder, python, f"{folder}/uv", [f"{folder}/lib"])


@functools.cache
def _cached_sha256(archive: Path, _mtime: int) -> str:
    return sha256_of(archive)


async def _send_archive(shell: Shell, script: str, archive: Path, folder: str, on_sent: OnSent) -> None:
    for _ in range(_ATTEMPTS):
        try:
            if _DAMAGED not in await shell.feed(script, archive, on_sent):
                return
        except LinkBroke:
            raise
        except ShellEnded as error:
            raise _cannot_write(folder, error.last_lines) from None
    raise FleetError(f"the agent arrived damaged {_ATTEMPTS} times", "check the link, and any command in between")


async def _write_start(shell: Shell, folder: str, python: str, uv: str, paths: list[str]) -> None:
    bridge = f"{paths[0]}/fleet_agent/bridge.py"
    script = (
        f'if [ "$1" = check ]; then\n'
        f'    [ -x {quote(python)} ] && [ -f {quote(bridge)} ] && [ "$0" -ef {quote(folder)}/start ]; exit\nfi\n'
        f'exec {join([python, "-I", "-S", bridge])} "$1" {join([folder, uv, *paths])}\n'
    )
    status, output = await shell.run(
        f"umask 077; mkdir -p {quote(folder)} && cd {quote(folder)} && "
        f"printf %s {quote(script)} >start.$$ && mv start.$$ start"
    )
    if status:
        raise _cannot_write(folder, last_lines(output))


def _cannot_write(folder: str, messages: list[str]) -> FleetError:
    return FleetError(
        f"cannot put the agent into {folder}: {messages[-1] if messages else 'the connection was lost'}",
        "free some space there, or choose another folder with `fleet deploy HOST --folder PATH`",
    )


async def any_installed(shell: Shell, root: str, machine_folder: str) -> str | None:
    """Returns the folder of the newest working agent, whatever its version."""
    versions = f"cd {quote(machine_folder)}/agents && ls -t"
    for version in (await shell.run(f"{{ {versions}; }} 2>/dev/null"))[1].split():
        if await is_installed(shell, root, f"{machine_folder}/agents/{version}"):
            return f"{machine_folder}/agents/{version}"
    return None

"""An fsspec file system on a host's shell.

fsspec's own ones for SSH accept any host key, and follow little of the user's ssh configuration. This one uses the
login that fleet's hosts get.
"""

import base64
import os
import posixpath
from pathlib import Path
from shlex import quote
from typing import Any

from fsspec.asyn import AsyncFileSystem

from fleet_deploy.shell import Shell, ShellEnded

_ABSENT = 44


class ShellFileSystem(AsyncFileSystem):  # type: ignore[misc]
    """Relative paths start at the login's home. Only one call may be under way at a time."""

    cachable = False

    def __init__(self, shell: Shell) -> None:
        super().__init__(asynchronous=True)
        self._shell = shell

    async def _run(self, script: str) -> None:
        status, output = await self._shell.run(script)
        if status:
            raise OSError(output.rpartition("\n")[2].rpartition(": ")[2])

    def _check(self, status: int, path: str) -> None:
        if status:
            raise FileNotFoundError(path) if status == _ABSENT else OSError(self._shell.errors.strip() or path)

    async def _ls(self, path: str, detail: bool = False, **_: Any) -> list[str]:
        lines: list[bytes] = []
        self._check(
            await self._shell.stream(f"test -e {quote(path)} || exit {_ABSENT}; ls -- {quote(path)}", lines.append),
            path,
        )
        return [posixpath.join(path, os.fsdecode(line.strip())) for line in lines if line.strip()]

    async def _makedirs(self, path: str, exist_ok: bool = True) -> None:
        await self._run(f"mkdir -p -- {quote(path)}")

    async def _put_file(self, lpath: str, rpath: str, **_: Any) -> None:
        # `head` succeeds even if the link is cut, so the size is checked. A failure ends the shell, so it cleans up.
        size, target = os.path.getsize(lpath), quote(rpath)
        script = f"head -c {size} >{target} && test $(wc -c <{target}) -eq {size}"
        script += f" || {{ rm -f -- {target}; exit 1; }}"
        try:
            await self._shell.feed(script, Path(lpath), lambda *_: None)
        except ShellEnded as error:
            raise OSError("".join(error.last_lines[-1:]) or error.message) from None

    async def _get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        # A pipeline has the status of its last command, so it would hide that the file cannot be read.
        await self._run(f"head -c 1 <{quote(rpath)} >/dev/null")
        with open(lpath, "wb") as file:
            script = f"base64 <{quote(rpath)} | fold -w 76"
            self._check(await self._shell.stream(script, lambda line: file.write(base64.b64decode(line))), rpath)

    async def _rm_file(self, path: str, **_: Any) -> None:
        await self._run(f"rm -f -- {quote(path)}")

    async def _mv_file(self, path1: str, path2: str, **_: Any) -> None:
        await self._run(f"mv -f -- {quote(path1)} {quote(path2)}")

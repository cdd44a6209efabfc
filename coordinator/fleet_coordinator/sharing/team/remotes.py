"""Opens a team's store through fsspec, and lists, writes and reads its archives."""

import contextlib
import os
import posixpath
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fleet_coordinator.errors import InputError
from fleet_coordinator.progress import Deploying, Progress
from fleet_proto.errors import FleetError
from fleet_proto.schema.records_pb2 import SavedHost
from fleet_proto.urls import as_url, local_path

_FORMS = "give a folder, s3://BUCKET/PATH or ssh://HOST/PATH"
_FOLDER = "runs"


class RemoteFailed(FleetError):
    pass


@dataclass(frozen=True)
class Remote:
    # As messages give it.
    name: str
    # An asynchronous fsspec file system, and the store's path in it.
    files: Any
    root: str
    # A file appears only once it is whole, as in S3. Elsewhere it is written under another name first.
    writes_whole: bool = False

    @contextlib.contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except FleetError:
            raise
        except Exception as error:  # Each file system has errors of its own.
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            hint = "check the address, and your rights there"
            if self.writes_whole:
                hint += ". S3's credentials and endpoint are those of the `aws` command, as in AWS_ENDPOINT_URL"
            raise RemoteFailed(f"cannot {action} {self.name}: {reason}", hint) from None

    async def names(self) -> list[str] | None:
        """Returns the names of the store's files, or None if nothing has been pushed there."""
        with self.reporting("read"), contextlib.suppress(FileNotFoundError):
            return [posixpath.basename(path) for path in await self.files._ls(f"{self.root}/{_FOLDER}", detail=False)]
        return None

    async def put(self, path: Path, name: str) -> None:
        folder = f"{self.root}/{_FOLDER}"
        with self.reporting("write to"):
            if self.writes_whole:
                await self.files._put_file(str(path), f"{folder}/{name}")
                return
            partial = f"{folder}/.partial-{os.urandom(8).hex()}"
            await self.files._makedirs(folder, exist_ok=True)
            await self.files._put_file(str(path), partial)
            await self.files._mv_file(partial, f"{folder}/{name}")

    async def get(self, name: str, path: Path) -> None:
        with self.reporting(f"read {name} from"):
            await self.files._get_file(f"{self.root}/{_FOLDER}/{name}", str(path))


@contextlib.asynccontextmanager
async def open_remote(text: str | None, saved: dict[str, SavedHost], progress: Progress) -> AsyncIterator[Remote]:
    """Without `text`, the store is the one that FLEET_REMOTE names."""
    text = (text or os.environ.get("FLEET_REMOTE", "")).strip()
    if not text:
        raise InputError("no store is named", f"{_FORMS}, as an option or in FLEET_REMOTE")
    if found := re.fullmatch(r"(s3|ssh)://([^/]+)(/.*)?", text):
        scheme, server, path = found.groups("")
        if "@" in server and (scheme == "s3" or ":" in server.rpartition("@")[0]):
            hint = "use AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" if scheme == "s3" else "fleet asks for a password"
            raise InputError("the store's address must not hold credentials", hint)
        opened = _bucket(text, server + path) if scheme == "s3" else _on_host(text, server, path, saved, progress)
        async with opened as remote:
            yield remote
    elif not re.match(r"[\w@.+-]+:", text) or text.startswith("file://"):
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
        from fsspec.implementations.local import LocalFileSystem

        folder = str(local_path(as_url(text, Path.cwd())))
        yield Remote(folder, AsyncFileSystemWrapper(LocalFileSystem(), asynchronous=True), folder)
    else:
        raise InputError(f"fleet cannot keep runs at an address that starts with `{text.partition(':')[0]}:`", _FORMS)


@contextlib.asynccontextmanager
async def _bucket(name: str, path: str) -> AsyncIterator[Remote]:
    from s3fs import S3FileSystem

    files = S3FileSystem(asynchronous=True, skip_instance_cache=True, use_listings_cache=False)
    remote = Remote(name, files, path.rstrip("/"), writes_whole=True)
    with remote.reporting("reach"):
        client = await files.set_session()
    try:
        yield remote
    finally:
        await client.close()


@contextlib.asynccontextmanager
async def _on_host(
    name: str, server: str, path: str, saved: dict[str, SavedHost], progress: Progress
) -> AsyncIterator[Remote]:
    """As for git, a path that starts with /~/ is in the login's home."""
    from fleet_coordinator.sharing.team.over_ssh import ShellFileSystem
    from fleet_deploy.ssh.credentials import Credentials
    from fleet_deploy.ssh.login import ssh_shell

    if not path.strip("/"):
        raise InputError(f"{name} names no folder", "write ssh://HOST/PATH, or ssh://HOST/~/PATH for one in your home")
    target = saved[server].ssh if server in saved and saved[server].ssh else f"ssh://{server}"
    shell = await ssh_shell(target, Credentials(progress.ask), lambda text: progress.report(Deploying(server, text)))
    try:
        folder = re.sub(r"^/~(/|$)", "./", unquote(path)).rstrip("/")
        if not folder.startswith("/"):
            folder = posixpath.join((await shell.run("cd && pwd"))[1].splitlines()[-1], folder)
        yield Remote(name, ShellFileSystem(shell), folder)
    finally:
        await shell.close()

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

from fleet_coordinator.progress import Deploying, Progress
from fleet_coordinator.sharing.team.addresses import Address, read_address
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import SavedHost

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
            reason = Secrets(os.urandom(16).hex()).mask_urls(" ".join(reason.split()))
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
            try:
                await self.files._put_file(str(path), partial)
                await self.files._mv_file(partial, f"{folder}/{name}")
            except OSError:
                with contextlib.suppress(OSError, FleetError):
                    await self.files._rm_file(partial)
                raise

    async def get(self, name: str, path: Path) -> None:
        with self.reporting(f"read {name} from"):
            await self.files._get_file(f"{self.root}/{_FOLDER}/{name}", str(path))


@contextlib.asynccontextmanager
async def open_remote(text: str | None, saved: dict[str, SavedHost], progress: Progress) -> AsyncIterator[Remote]:
    address = read_address(text)
    if address.scheme == "file":
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
        from fsspec.implementations.local import LocalFileSystem

        yield Remote(address.name, AsyncFileSystemWrapper(LocalFileSystem(), asynchronous=True), address.path)
    else:
        async with _bucket(address) if address.scheme == "s3" else _on_host(address, saved, progress) as remote:
            yield remote


@contextlib.asynccontextmanager
async def _bucket(address: Address) -> AsyncIterator[Remote]:
    from s3fs import S3FileSystem

    files = S3FileSystem(asynchronous=True, skip_instance_cache=True, use_listings_cache=False)
    remote = Remote(address.name, files, address.server + address.path.rstrip("/"), writes_whole=True)
    with remote.reporting("reach"):
        client = await files.set_session()
    try:
        yield remote
    finally:
        await client.close()


@contextlib.asynccontextmanager
async def _on_host(address: Address, saved: dict[str, SavedHost], progress: Progress) -> AsyncIterator[Remote]:
    """As for git, a path that starts with /~/ is in the login's home."""
    from fleet_coordinator.sharing.team.over_ssh import ShellFileSystem
    from fleet_deploy.ssh.credentials import Credentials
    from fleet_deploy.ssh.login import ssh_shell

    server = address.server
    target = saved[server].ssh if server in saved and saved[server].ssh else f"ssh://{server}"
    shell = await ssh_shell(target, Credentials(progress.ask), lambda text: progress.report(Deploying(server, text)))
    try:
        folder = re.sub(r"^/~(/|$)", "./", unquote(address.path)).rstrip("/")
        if not folder.startswith("/"):
            folder = posixpath.join((await shell.run("cd && pwd"))[1].splitlines()[-1], folder)
        yield Remote(address.name, ShellFileSystem(shell), folder)
    finally:
        await shell.close()

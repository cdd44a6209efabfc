"""Sends a host the files that its cache lacks, and fetches the files that its trials wrote."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

import grpc

from fleet_coordinator.analysis.facts.conda import is_conda
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent, DamagedTransfer
from fleet_coordinator.logs import log
from fleet_coordinator.packages.conda.archives import as_wheel
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.store.recipe_files import files_of
from fleet_deploy.conda.channels import configured_channels
from fleet_deploy.link import Link
from fleet_proto.conda_names import bare_channel
from fleet_proto.errors import FleetError, HostError
from fleet_proto.privacy.secret_spans import PLACEHOLDER
from fleet_proto.protocol import CHUNK_BYTES, LARGE_FILE_BYTES
from fleet_proto.schema.agent_pb2 import File, FileChunk, Needs
from fleet_proto.schema.records_pb2 import Cell, Package

_ATTEMPTS = 3
# A small file spends most of its time waiting for the link's round trip and the host's disk.
_SMALL_FILES_AT_ONCE = 3
_DAMAGE_HINT = "check the host's memory and disk, and the link"


async def ship(context: RunContext, agent: Agent, cells: Sequence[Cell], tools: Sequence[File] = ()) -> None:
    by_hash = {file.sha256: file for file in (*(file for cell in cells for file in files_of(cell.recipe)), *tools)}
    needs = Needs(
        run=agent.run,
        files=by_hash,
        environments=[cell.recipe.environment.key for cell in cells],
        cells=[cell.id for cell in cells],
    )
    missing = [by_hash[sha256] for sha256 in (await agent.call(lambda link: link.stub.Reserve(needs))).sha256]
    if not missing:
        return
    total, began = sum(file.size for file in missing), time.monotonic()
    sent: dict[str, int] = {}

    async def chunks(file: File, login: str) -> AsyncIterator[FileChunk]:
        with context.files.path(file.sha256).open("rb") as source:
            yield FileChunk(sha256=file.sha256, size=file.size, login=login, data=source.read(CHUNK_BYTES))
            while data := source.read(CHUNK_BYTES):
                sent[file.sha256] = source.tell()
                done = sum(sent.values())
                context.progress.report(Working(agent.name, Step.SHIPPING, done_bytes=done, total_bytes=total))
                yield FileChunk(data=data)

    async def send(file: File) -> None:
        async def put(link: Link) -> None:
            # Limit concurrent transfers, or the buffers for hundreds of hosts would fill the coordinator's memory.
            async with context.transfers:
                await _put(link, chunks(file, link.login))

        call = agent.call_queued if file.size > LARGE_FILE_BYTES else agent.call
        for _ in range(_ATTEMPTS):
            await ensure_cached(context, file, cells)
            try:
                await call(put, context.measurement_lock.heavy_work)
                sent[file.sha256] = file.size
                return
            except DamagedTransfer as error:
                log.warning("transfer damaged", host=agent.name, file=file.path, reason=error.message)
                context.files.drop_if_damaged(file.sha256)
        raise HostError(f"{file.path} arrived damaged {_ATTEMPTS} times", _DAMAGE_HINT)

    async def send_each(files: Iterator[File]) -> None:
        for file in files:
            await send(file)

    large = (file for file in missing if file.size > LARGE_FILE_BYTES)
    small = (file for file in missing if file.size <= LARGE_FILE_BYTES)
    lanes = [asyncio.create_task(send_each(files)) for files in (large, *[small] * _SMALL_FILES_AT_ONCE)]
    try:
        await asyncio.gather(*lanes)
    finally:
        for lane in lanes:
            lane.cancel()
        await asyncio.gather(*lanes, return_exceptions=True)
    log.info("shipped", host=agent.name, files=len(missing), bytes=total, seconds=round(time.monotonic() - began, 2))


async def _put(link: Link, chunks: AsyncIterator[FileChunk]) -> None:
    call = link.stub.PutFile()
    try:
        async for chunk in chunks:
            await call.write(chunk)
        await call.done_writing()
    except (asyncio.InvalidStateError, grpc.aio.AioRpcError):
        pass  # The call has ended, and awaiting it below raises the reason.
    except BaseException:
        call.cancel()
        raise
    await call


async def ensure_cached(context: RunContext, file: File, cells: Sequence[Cell]) -> None:
    """Downloads a locked wheel again if the coordinator's copy was removed by `fleet gc`, or was damaged."""
    if context.files.has(file.sha256):
        return
    for cell in cells:
        published = (each for each in cell.lock.packages if "://" in each.origin and not each.HasField("build"))
        for package in (package for package in published if package.wheel == file):
            servers = CellIndexes.of_cell(cell, context.secrets).urls
            url = context.secrets.reveal(package.origin)
            if is_conda(package):
                url = configured_channels().mirrored(bare_channel(url) if PLACEHOLDER.search(url) else url)
            await context.files.fetch_again(url, file, servers)
            return
    raise HostError(f"{file.path} is no longer in {context.home.files}", "run the spec again")


async def wheel_of(context: RunContext, package: Package, cell: Cell) -> Path:
    """Returns a locked package's wheel, or for a conda package a zip that reads like one."""
    await ensure_cached(context, package.wheel, [cell])
    if not is_conda(package):
        return context.files.path(package.wheel.sha256)
    async with context.measurement_lock.heavy_work():
        return await as_wheel(context.files, package.wheel)


async def fetch(context: RunContext, agent: Agent, file: File) -> None:
    async def download(link: Link) -> None:
        await context.files.receive(file, (chunk.data async for chunk in link.stub.GetFile(file)))

    for _ in range(_ATTEMPTS):
        if not context.files.has(file.sha256):
            await agent.call(download, context.measurement_lock.heavy_work)
    if not context.files.has(file.sha256):
        raise FleetError(f"{file.path} arrived damaged from the host", _DAMAGE_HINT)

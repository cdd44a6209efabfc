"""Sends a host the files that its cache lacks."""

import time
from collections.abc import AsyncIterator, Iterable

import structlog

from fleet_coordinator.engine.agent import Agent, DamagedTransfer
from fleet_coordinator.engine.workbench import Workbench
from fleet_proto.agent_pb2 import File, FileChunk, Hashes
from fleet_proto.errors import FleetError
from fleet_proto.protocol import CHUNK_BYTES

_ATTEMPTS = 3

log = structlog.get_logger()


async def ship(bench: Workbench, agent: Agent, files: Iterable[File]) -> None:
    by_hash = {file.sha256: file for file in files}
    answer = await agent.call(lambda link: link.stub.FindMissing(Hashes(sha256=by_hash)))
    missing = [by_hash[sha256] for sha256 in answer.sha256]
    if not missing:
        return
    total, sent, began = sum(file.size for file in missing), 0, time.monotonic()

    async def chunks(file: File) -> AsyncIterator[FileChunk]:
        with (bench.home.files / file.sha256).open("rb") as source:
            yield FileChunk(sha256=file.sha256, data=source.read(CHUNK_BYTES))
            while data := source.read(CHUNK_BYTES):
                bench.progress.show(agent.name, "shipping files", sent + source.tell(), total)
                yield FileChunk(data=data)

    async def send(file: File) -> None:
        if not (bench.home.files / file.sha256).exists():
            raise FleetError(f"{file.path} is no longer in {bench.home.files}", "run the spec again to fetch it")
        for _ in range(_ATTEMPTS):
            try:
                await agent.call(lambda link: link.stub.PutFile(chunks(file)))
                return
            except DamagedTransfer as error:
                log.warning("transfer damaged", host=agent.name, file=file.path, reason=error.message)
        raise FleetError(
            f"{file.path} arrived damaged {_ATTEMPTS} times",
            f"this machine's copy may be damaged: delete {bench.home.files / file.sha256}, and run again",
        )

    async with bench.quiet.heavy():
        for file in missing:
            await send(file)
            sent += file.size
    log.info("shipped", host=agent.name, files=len(missing), bytes=total, seconds=round(time.monotonic() - began, 2))

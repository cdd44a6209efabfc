"""Finds an address and a port of this host, and checks from another host that they lead here."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import socket
import struct
from typing import AsyncIterator, Iterator, Mapping

from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Meeting

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 5
_SIOCGIFADDR = 0x8915


def _own_addresses(login: Mapping[str, str]) -> Iterator[str]:
    """Yields this host's IPv4 addresses: those of its name, the one that the login came to, and its interfaces'."""
    with contextlib.suppress(OSError):
        yield from socket.gethostbyname_ex(socket.gethostname())[2]
    yield from (address for address in login.get("SSH_CONNECTION", "").split()[2:3] if ":" not in address)
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                yield socket.inet_ntoa(fcntl.ioctl(asker, _SIOCGIFADDR, struct.pack("256s", name.encode()))[20:24])


@contextlib.asynccontextmanager
async def offering(asked: Mapping[str, str], login: Mapping[str, str], is_on_loopback: bool) -> AsyncIterator[Meeting]:
    """Listens on the port that the trial will get. `asked` are the spec's variables, which may fix both."""
    token, port = os.urandom(8).hex(), asked.get("MASTER_PORT", "0")

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(token.encode())
        # The end that closes first keeps its port in TIME_WAIT, so that must be the other one.
        with contextlib.suppress(OSError, asyncio.TimeoutError), contextlib.closing(writer):
            await asyncio.wait_for(reader.read(1), _CONNECT_SECONDS)

    if "MASTER_ADDR" in asked:
        addresses = [asked["MASTER_ADDR"]]
    elif is_on_loopback:
        addresses = [_LOOPBACK]
    else:
        found = await asyncio.get_event_loop().run_in_executor(None, lambda: list(_own_addresses(login)))
        addresses = [address for address in dict.fromkeys(found) if not address.startswith("127.")]
    try:
        server = await asyncio.start_server(answer, _LOOPBACK if addresses == [_LOOPBACK] else "0.0.0.0", int(port))
    except (ValueError, OverflowError):
        raise FleetError(f"MASTER_PORT is `{port}`, which is no port", "remove it, and fleet chooses one") from None
    except OSError as error:
        message = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise HostError(message, "free that port, or remove MASTER_PORT from `env`") from None
    with contextlib.closing(server):
        yield Meeting(
            stage=Meeting.STAGE_READY, addresses=addresses, port=server.sockets[0].getsockname()[1], token=token
        )


async def check(offer: Meeting) -> Meeting:
    """Tries all offered addresses. The token tells the first member from a host that has the same private address."""

    async def read_token(address: str) -> bytes:
        reader, writer = await asyncio.open_connection(address, offer.port, family=socket.AF_INET)
        with contextlib.closing(writer):
            return await reader.read(len(offer.token))

    async def refusal(address: str) -> str:
        try:
            token = await asyncio.wait_for(read_token(address), _CONNECT_SECONDS)
        except asyncio.TimeoutError:
            return f"no answer in {_CONNECT_SECONDS} s"
        except (socket.gaierror, UnicodeError):
            return "the name has no IPv4 address"
        except OSError as error:
            return os.strerror(error.errno) if error.errno else str(error)
        return "" if token == offer.token.encode() else "something else answered"

    refusals = dict(zip(offer.addresses, await asyncio.gather(*map(refusal, offer.addresses))))
    return Meeting(
        stage=Meeting.STAGE_CHECK,
        addresses=[address for address, why in refusals.items() if not why],
        refusals=[f"{address}:{offer.port}: {why}" for address, why in refusals.items() if why],
    )

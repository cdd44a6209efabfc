"""One host's agent, as the coordinator calls it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import grpc

from fleet_coordinator.progress import Progress
from fleet_deploy.deployer import Deployer
from fleet_deploy.link import Link
from fleet_proto import protocol
from fleet_proto.agent_pb2 import Hello, Welcome
from fleet_proto.errors import FleetError
from fleet_proto.evidence_pb2 import Problem
from fleet_proto.records_pb2 import SavedHost

T = TypeVar("T")

_HANDSHAKE_SECONDS = 60


class HostLost(FleetError):
    """Nothing more can be done on this host, for any cell."""


class DamagedTransfer(FleetError):
    pass


class Agent:
    def __init__(self, host: SavedHost, link: Link, welcome: Welcome) -> None:
        self.host = host
        self.welcome = welcome
        self._link = link

    @property
    def name(self) -> str:
        return self.host.name

    @classmethod
    async def connect(cls, host: SavedHost, deployer: Deployer, progress: Progress, deploy: bool = True) -> "Agent":
        progress.show(host.name, "connecting")
        link = await deployer.connect(host, partial(progress.show, host.name), deploy)
        try:
            return cls(host, link, await _handshake(link))
        except BaseException:
            await link.close()
            raise

    async def aclose(self) -> None:
        await self._link.close()

    async def call(self, request: Callable[[Link], Awaitable[T]]) -> T:
        try:
            return await request(self._link)
        except grpc.aio.AioRpcError as error:
            raise _explain(error) from None


async def _handshake(link: Link) -> Welcome:
    try:
        hello = Hello(protocol=protocol.VERSION, login=link.login)
        welcome = await link.stub.Handshake(hello, timeout=_HANDSHAKE_SECONDS)
    except grpc.aio.AioRpcError as error:
        raise _explain(error) from None
    lacking = [name for name in protocol.CAPABILITIES if name not in welcome.capabilities]
    if lacking:
        raise FleetError(
            f"the agent lacks {', '.join(lacking)}", "run `fleet undeploy` and `fleet deploy` for this host"
        )
    return welcome


def _explain(error: grpc.aio.AioRpcError) -> FleetError:
    data = (error.trailing_metadata() or grpc.aio.Metadata()).get(protocol.PROBLEM_KEY)
    if isinstance(data, bytes):
        kind = DamagedTransfer if error.code() == grpc.StatusCode.DATA_LOSS else FleetError
        return kind.from_problem(Problem.FromString(data))
    return HostLost(f"the connection to the agent was lost ({error.details()})", "check the host, and run again")

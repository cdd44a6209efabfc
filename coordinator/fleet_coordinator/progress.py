"""How the coordinator tells its caller what it is doing."""

from dataclasses import dataclass
from typing import Protocol

from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_proto.errors import FleetError


@dataclass(frozen=True)
class Wait:
    # The jobs that get the machine first, its holder included; 0 if that is not known.
    ahead: int
    seconds: float
    # With this command's earlier waits for the same host.
    total_seconds: float


class Progress(Protocol):
    def show(self, topic: str, text: str, done: int = 0, total: int = 0, *, unit: str = "bytes") -> None:
        """Replace what was last said of a topic: a host, or a file on its way.

        `unit` is "bytes" or "round". For "aside", the text is one that recurs, and is not worth a line each time.
        """

    def wait(self, host: str, wait: Wait | None) -> None:
        """The host's work waits for its machine, or with None, waits no longer."""

    def verdict(self, host: str, candidate: str, baseline: str, judgement: Judgement, next_step: str) -> None:
        """A gap is known before the run ends."""

    def clear(self, topic: str) -> None: ...

    def error(self, where: str, error: FleetError) -> None:
        """A cell or a host has failed, and the rest goes on."""

    async def ask(self, prompt: str, secret: bool, /) -> str | None:
        """The user's answer, or None if there is nobody to ask."""

    def close(self) -> None: ...

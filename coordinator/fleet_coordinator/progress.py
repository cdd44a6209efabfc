"""How the coordinator tells its caller what it is doing."""

from typing import Protocol

from fleet_coordinator.analysis.verdicts import Judgement
from fleet_proto.errors import FleetError


class Progress(Protocol):
    def show(self, topic: str, text: str, done: int = 0, total: int = 0, *, unit: str = "bytes") -> None:
        """Replace what was last said of a topic: a host, or a file on its way.

        `unit` is "bytes" or "round". For "aside", the text is one that recurs, and is not worth a line each time.
        """

    def verdict(self, host: str, candidate: str, baseline: str, judgement: Judgement, next_step: str) -> None:
        """A gap is known before the run ends."""

    def clear(self, topic: str) -> None: ...

    def error(self, where: str, error: FleetError) -> None:
        """A cell or a host has failed, and the rest goes on."""

    async def ask(self, prompt: str, secret: bool, /) -> str | None:
        """The user's answer, or None if there is nobody to ask."""

    def close(self) -> None: ...

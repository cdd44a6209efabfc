"""Errors that end a whole command, as opposed to the failure of one cell or host."""

from collections.abc import Iterable
from difflib import get_close_matches

from fleet_proto.errors import FleetError


class InputError(FleetError):
    """Something that the user gave is wrong, and nothing was measured."""


class DiskFull(FleetError):
    """The coordinator's own disk is full."""


class RunStopped(FleetError):
    """The store failed in the middle of a run. The run can be resumed from what was stored."""

    def __init__(self, run: str, cause: FleetError) -> None:
        super().__init__(
            f"run {run} has stopped: {cause.message}", f"{cause.hint}; then go on with `fleet resume {run}`"
        )
        self.run = run


def suggest(word: str, choices: Iterable[str], noun: str) -> str:
    """Returns a hint that names the choice closest to a mistyped word, or lists all choices if none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower().replace("-", "_"), by_lower, n=1, cutoff=0.65)
    close = close or [choice for choice in by_lower if len(word) > 3 and word.lower() in choice]
    if close:
        return f"did you mean `{by_lower[close[0]]}`?"
    return f"the {noun} are {', '.join(by_lower.values())}" if by_lower else f"there are no {noun}"

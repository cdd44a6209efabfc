"""What each kind of trial measures. The analysis asks for the property that it depends on, and not for the kind."""

from dataclasses import dataclass

from fleet_proto.schema.agent_pb2 import Recipe


@dataclass(frozen=True)
class TrialKind:
    # fleet calls one function repeatedly, so it counts and marks the calls, and chooses how long a trial lasts.
    times_calls: bool
    # The measured time includes Python's start-up and imports, and the time after those is reported as MAIN_PHASE.
    has_startup: bool
    # The measured code gets `args` on a command line, and no `params`.
    has_command_line: bool


_WORKLOAD = TrialKind(times_calls=True, has_startup=False, has_command_line=False)
_PROGRAM = TrialKind(times_calls=False, has_startup=True, has_command_line=True)


def kind_of(recipe: Recipe) -> TrialKind:
    return _PROGRAM if recipe.HasField("program") else _WORKLOAD

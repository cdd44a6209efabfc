"""What each kind of trial measures. The analysis asks for the property that it depends on, and not for the kind."""

from dataclasses import dataclass, replace

from fleet_proto.benchmark_names import judged_series
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.series import TIME


@dataclass(frozen=True)
class TrialKind:
    # fleet calls one function repeatedly, so it counts and marks the calls, and chooses how long a trial lasts.
    times_calls: bool
    # The measured time includes Python's start-up and imports, and the time after those is reported as MAIN_PHASE.
    has_startup: bool
    # The measured code gets `args` on a command line, and no `params`.
    has_command_line: bool
    # Gaps in set-up, the first call and memory are reported beside the main one. A suite's author has left them out.
    has_side_series: bool = True
    # The trial makes one call, and reports a figure that is not that call's time.
    reports_figure: bool = False
    # The trial starts a server. With `has_load` the client is fleet's generator, and TIME is the time of a request.
    has_server: bool = False
    has_load: bool = False


_WORKLOAD = TrialKind(times_calls=True, has_startup=False, has_command_line=False)
_PROGRAM = TrialKind(times_calls=False, has_startup=True, has_command_line=True)
_BENCHMARK = replace(_WORKLOAD, has_side_series=False)
_FIGURE = replace(_BENCHMARK, reports_figure=True)
_SERVER = TrialKind(times_calls=False, has_startup=False, has_command_line=False, has_server=True)


def kind_of(recipe: Recipe) -> TrialKind:
    if recipe.HasField("server"):
        return replace(_SERVER, has_command_line=recipe.HasField("program"), has_load=recipe.HasField("load"))
    if recipe.workload.benchmark:
        return _BENCHMARK if judged_series(recipe.workload.benchmark) == TIME else _FIGURE
    return _PROGRAM if recipe.HasField("program") else _WORKLOAD

"""Chooses the class that runs a trial, by its kind and by what it is for. No other part of the agent asks the kind."""

from __future__ import annotations

from typing import Callable, Dict

from fleet_agent.probe.messages import Mode
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.programs import profiles as program_profiles
from fleet_agent.trials.programs.timing import timed_program
from fleet_agent.trials.programs.turns import AlternatingProgram
from fleet_agent.trials.servers import profiles as server_profiles
from fleet_agent.trials.servers import traces as server_traces
from fleet_agent.trials.servers.clients import AlternatingClient, OwnClient
from fleet_agent.trials.servers.loaded import LoadedServer
from fleet_agent.trials.steps import LiveTrial, TurnTaker
from fleet_agent.trials.workloads import profiles as workload_profiles
from fleet_agent.trials.workloads.suites import Listing
from fleet_agent.trials.workloads.trial import WorkloadTrial
from fleet_agent.trials.workloads.turns import AlternatingStacks, AlternatingWorkload

_Kind = Dict[Mode, Callable[[TrialContext], LiveTrial]]

_WORKLOAD: _Kind = {
    "time": WorkloadTrial,
    "list": Listing,
    "stacks": workload_profiles.Stacks,
    "ops": workload_profiles.Ops,
    "kernels": workload_profiles.Kernels,
    "nsys": workload_profiles.Nsys,
    "first_call": workload_profiles.Observed,
    "setup": workload_profiles.Observed,
    "memory": workload_profiles.Memory,
}
_PROGRAM: _Kind = {
    "time": timed_program,
    "stacks": program_profiles.Stacks,
    "ops": program_profiles.Ops,
    "kernels": program_profiles.Kernels,
    "nsys": program_profiles.Nsys,
    "memory": program_profiles.Memory,
    "patterns": program_profiles.Patterns,
}
_LOAD: _Kind = {
    "time": LoadedServer,
    "stacks": server_profiles.Stacks,
    "ops": server_traces.Ops,
    "kernels": server_traces.Kernels,
    "memory": server_profiles.Memory,
}
_OWN_CLIENT: _Kind = {
    "time": OwnClient,
    "stacks": server_profiles.StacksByClient,
    "memory": server_profiles.MemoryByClient,
}


def create_trial(context: TrialContext) -> LiveTrial:
    if context.trial.recipe.HasField("server"):
        return (_LOAD if context.trial.recipe.HasField("load") else _OWN_CLIENT)[context.mode](context)
    kind = _PROGRAM if context.trial.recipe.HasField("program") else _WORKLOAD
    return kind[context.mode](context)


def create_turn_taker(context: TrialContext) -> TurnTaker:
    if context.trial.recipe.HasField("load"):
        return LoadedServer(context)
    if context.trial.recipe.HasField("server"):
        return AlternatingClient(context)
    if context.trial.recipe.HasField("program"):
        return AlternatingProgram(context)
    return AlternatingWorkload(context) if context.mode == "time" else AlternatingStacks(context)

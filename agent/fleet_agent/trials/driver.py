"""Takes a trial of any kind through its steps, and fills in its result."""

from __future__ import annotations

from fleet_agent.probe.messages import Turn
from fleet_agent.trials import failures
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.kinds import create_trial
from fleet_agent.trials.output.report import Samples, figure_series, fill_result
from fleet_agent.trials.steps import Outcome
from fleet_proto.schema.agent_pb2 import Trial
from fleet_proto.schema.evidence_pb2 import TrialFailure, TrialResult
from fleet_proto.series import FIRST_CALL, LEAST_GROWTH, MEMORY_GROWTH, PEAK_RSS, SETUP

_ORDINARY_TURN = Turn(seconds=1.0, fewest_samples=5)
_BRIEF_TURN = Turn(seconds=0.05, fewest_samples=3)
_STEADY_TURN = Turn(seconds=0.05, fewest_samples=1)


async def run_whole(context: TrialContext, result: TrialResult) -> Outcome:
    """Runs a trial that takes all its samples in one turn."""
    trial = create_trial(context)
    try:
        await trial.start()
        await trial.ready()
        samples = await trial.take_turn(whole_turn(context.trial))
        outcome = await trial.stop()
    finally:
        await trial.aclose()
    record(context, samples, outcome, result)
    return outcome


def whole_turn(trial: Trial) -> Turn:
    turn = _STEADY_TURN if trial.is_steady else _BRIEF_TURN if trial.is_brief else _ORDINARY_TURN
    return turn._replace(
        skips_warm_up=trial.times_second_call, long_calls=trial.long_calls, long_seconds=trial.long_seconds
    )


def record(context: TrialContext, samples: Samples, outcome: Outcome, result: TrialResult) -> None:
    """Fills in the series of a trial that has stopped, and its failure if it has one."""
    report, execution = outcome.report, outcome.execution
    peak = max(report.peak_rss, execution.exit_report.tree_memory) if report.peak_rss else 0
    for name, values in samples.items():
        result.series.add(name=str(name), samples=values)
    setup = 0 if context.shares_setup else report.setup
    growth = 0 if report.lasting_growth is None else max(LEAST_GROWTH, report.lasting_growth)
    if report.figure:
        result.series.append(figure_series(context.trial.recipe.workload.benchmark, report.figure))
        peak = 0 if result.series[-1].name == str(PEAK_RSS) else peak
    figures = {SETUP: setup, FIRST_CALL: report.first_call, PEAK_RSS: peak, MEMORY_GROWTH: growth}
    for name, figure in figures.items():
        if figure:
            result.series.add(name=str(name), samples=[figure])
    result.series.extend(execution.metrics.series())
    fill_result(report, result, context.secrets)
    result.MergeFrom(outcome.details or TrialResult())
    if result.HasField("failure"):
        return

    # The warden reads the tree's memory only now and then, so it can miss a short spike that the peak shows.
    excess_memory = execution.exit_report.excess_memory or (peak if 0 < context.trial.memory_bytes < peak else 0)
    if excess_memory or not outcome.ended_well:
        result.failure.CopyFrom(failures.describe(context, execution, outcome.wording, excess_memory))
    elif context.mode == "time" and not context.peers:  # In a group, another member may have printed the figures.
        shortfall = execution.metrics.shortfall()
        if shortfall:
            problem = context.secrets.mask_error(shortfall).problem
            result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NO_FIGURES, problem=problem))

"""Tells the user which gaps of a suite `fleet explain` leaves out, and how to take them up."""

import shlex
from collections.abc import Iterator, Sequence

from fleet_coordinator.analysis.experiments.leaders import choose
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.wording.names import listed, series_name
from fleet_coordinator.wording.units import counted
from fleet_proto.series import SeriesName


def select_option(benchmark: str) -> str:
    return f"--select {shlex.quote(benchmark)}"


def _names(comparisons: Sequence[Comparison]) -> str:
    return listed([*dict.fromkeys(each.benchmark for each in comparisons)], 3)


def why_left_out(result: Result, metric: SeriesName | None, is_selected: bool) -> str:
    """Returns one line for each reason, or "" if every gap has a leader."""
    return "\n".join(_reasons(result, metric, is_selected))


def _reasons(result: Result, metric: SeriesName | None, is_selected: bool) -> Iterator[str]:
    assert result.suite
    run, choice = result.evidence.run, choose(result, metric, is_selected)
    main = [each for each in result.comparisons if result.is_main(each) and metric in (None, each.series)]
    unsized = [each for each in main if each.shows_gap and not each.judgement.ratio]
    if zeros := [each for each in unsized if each.judgement.against_zero]:
        yield f"{_names(zeros)} cannot be explained: experiments need a ratio, and one side's figure is 0."
    if timed_out := [each for each in unsized if not each.judgement.against_zero]:
        yield f"{_names(timed_out)} cannot be explained, since a side timed out: raise `measure.timeout`."
    if swept := [each for each in choice.swept if each.judgement.ratio]:
        yield _why_swept(result, swept)
    if choice.improvements:
        how = f"fleet explain {run.id} {select_option(choice.improvements[0].benchmark)}"
        yield f"Not explained, since regressions come first: {_names(choice.improvements)}. To take one, use `{how}`."
    if unfinished := result.suite.unfinished:
        lacking = f"Run {run.id} has not finished {counted(len(unfinished), 'benchmark')}"
        yield f"{lacking}. Go on with `fleet resume {run.id}`, and explain it again."
    if not (choice.groups or unsized or swept or unfinished):
        where = f" in {series_name(metric)}" if metric else ""
        yield f"Run {run.id} has nothing to explain{where}: {_why_nothing(result, is_selected)}."


def _why_swept(result: Result, swept: list[Comparison]) -> str:
    run, first = result.evidence.run, swept[0]
    hosts = [*dict.fromkeys(side.cell.host for side in first.sides)]
    words = [run.spec_path or "SPEC", *(word for host in hosts for word in ("--host", host))]
    words += [word for each in run.overrides if not each.startswith("select=") for word in ("--set", each)]
    where = " between hosts" if first.kind == "host" else ""
    return (
        f"The gap{where} in {_names(swept)} cannot be explained, since it was only swept, among other benchmarks. "
        f"Measure one in full with `fleet run {shlex.join(words)} {select_option(first.benchmark)}`, and explain that."
    )


def _why_nothing(result: Result, is_selected: bool) -> str:
    assert result.suite
    run, which = result.evidence.run.id, "selected benchmark" if is_selected else "benchmark"
    if not any(each.is_judged for each in result.comparisons):
        if result.failed:
            return f"a cell failed before it was compared. See `fleet show {run}`"
        if result.suite.one_sided or any(cell.skipped for cell in result.cells):
            return f"no {which} ran on two sides"
        return "it compares nothing. Give its spec two variants or hosts"
    if between := [each for each in result.comparisons if each.kind == "host" and each.shows_gap and not is_selected]:
        return f"its variants show no gap. For one between hosts, add `{select_option(between[0].benchmark)}`"
    doubtful = sum(each.judgement.verdict == "inconclusive" for each in result.comparisons if result.is_main(each))
    return f"no {which} shows a gap" + (
        f", and {counted(doubtful, 'comparison')} stayed inconclusive" if doubtful else ""
    )

"""What one leg of `fleet bisect` found: its sentence, its table and its warnings."""

import textwrap
from collections.abc import Iterator
from typing import Any

from fleet_cli.render import units
from fleet_cli.render.searches.series import Words, scope, words_for
from fleet_cli.render.text import dim, table
from fleet_coordinator.analysis.experiments.bisection import Bisection, subject_name
from fleet_coordinator.analysis.experiments.descents import NOTHING_BUILT
from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.wording.names import listed, series_name
from fleet_coordinator.wording.units import counted, factor
from fleet_proto.series import TIME

# A version this many times faster or slower than both ends gets a `not-monotonic` warning.
_BEYOND = 1.3
_LONGEST_SUBJECT = 60


def _words(bisection: Bisection) -> Words:
    return words_for(bisection.series, bisection.evidence.run.bisection.benchmark)


def times(bisection: Bisection, ratio: float | None) -> str:
    """Words a ratio as "2× slower". Without a ratio, the direction is that of the ends."""
    if ratio is None:
        return "worse" if bisection.good_is_fast else "better"
    words = _words(bisection)
    return f"{factor(max(ratio, 1 / ratio))}× {words.slower if ratio > 1 else words.faster}"


def _series_name(bisection: Bisection) -> str:
    return bisection.series.label if bisection.series.is_phase else series_name(bisection.series).removeprefix("the ")


def _other_gap(bisection: Bisection) -> str:
    """Returns a sentence about a large gap in a series that the search did not follow, if the ends have one."""
    other = next((each.series for each in bisection.result.comparisons if each.is_large), None)
    return f" They differ in {series_name(other)}: to follow that, use `--metric {other}`." if other else ""


def without_search(bisection: Bisection, ends: str) -> str:
    gap = bisection.gap
    if gap.shows_gap:
        later = "no longer did" if bisection.status == "no gap" else "could not be told apart in the noise"
        return f"{ends} differed at first, and then {later}."
    low, high = gap.interval or (0, 0)
    bounds = f" [{factor(low)}, {factor(high)}]" if low and high else ""
    figures = f": {factor(gap.ratio)}×{bounds}" if gap.ratio else ""
    if bisection.status == "no gap":
        advice = _other_gap(bisection) or " There is nothing to search for."
        return f"{ends} do not differ in {_series_name(bisection)}{figures}.{advice}"
    advice = "They may differ: try a quieter host, or more work in a call."
    return f"{ends} could not be told apart{figures}. {advice}{_other_gap(bisection)}"


def headline(bisection: Bisection) -> str:
    name, versions, gap = subject_name(bisection.record), bisection.versions, bisection.gap
    if bisection.status == "failed" or not versions:
        reason = next((outcome.reason for outcome in bisection.outcomes.values() if outcome.state == "failed"), "")
        return f"The bisection of {name} could not {f'go on: {reason}' if reason else 'measure its two ends.'}"
    ends, (good, bad) = f"{name} {versions[0]} and {versions[-1]}", bisection.neighbours
    differ = gap.verdict in ("slower", "faster") and not gap.provisional
    if bisection.status == "unfinished":
        state = f"the change lies between {name} {good} and {bad}" if differ else f"it is still comparing {ends}"
        return f"The search is not finished: {state}."
    if bisection.status in ("no gap", "undecided"):
        return without_search(bisection, ends)
    main = next(step for step in bisection.speed_changes if step.before == good)
    text = f"{name} {bad} is {times(bisection, main.ratio)} than {good}"
    if bisection.series.is_memory and main.ratio:
        text = f"{name} {bad} {_words(bisection).gap(main.ratio, good)}"
    text += scope(bisection.series) or (" on average" if gap.statistic == "mean" else "")
    if main.between:
        text += f"; the change may lie in {listed(main.between)}, which could not be judged"
    elif bisection.record.is_newest_first == bisection.good_is_fast:
        text += f", so {good if bisection.record.is_newest_first else bad} is the fix"
    if steps := [step for step in bisection.speed_changes if step != main]:
        others = " and ".join(f"{times(bisection, s.ratio)} from {s.before} to {s.after}" for s in steps)
        whole = f" of {factor(max(gap.ratio, 1 / gap.ratio))}×" if gap.ratio else ""
        text = f"The gap{whole} came in several steps: {text}, and it is also {others}"
    if moved := bisection.moved_packages(good, bad):
        text += f". Other packages change with it, and may be the cause: {listed(moved)}"
    return f"{text}."


def _judged(bisection: Bisection, version: str) -> str:
    if version in (bisection.versions[0], bisection.versions[-1]):
        cells = () if bisection.status == "found" else bisection.result.cells
        if any(known.problem and known.cell.variant == version for known in cells):
            return "failed"
        return "good" if version == bisection.versions[0] else "bad"
    outcome = bisection.outcomes.get(version)
    if outcome is None:
        return "untried"
    is_good = bisection.is_good(outcome)
    return outcome.state if is_good is None else "good" if is_good else "bad"


def versions_of(bisection: Bisection) -> list[dict[str, Any]]:
    rows, passed_over = [], bisection.record.passed_over
    is_seconds = not (bisection.series.is_metric or bisection.series.is_memory)
    for version in bisection.whole_range:
        is_passed_over = version in passed_over and version not in bisection.versions
        cell, figure = bisection.cell_of(version), bisection.figure(version)
        rows.append(
            {
                "version": version,
                "verdict": "skipped" if is_passed_over else _judged(bisection, version),
                "figure": figure,
                "seconds": figure if is_seconds else cell and cell.typical(TIME),
                "ratio": bisection.ratio_to_good(version),
                "rounds": len(cell.trials) if cell else 0,
                "reason": passed_over[version]
                if is_passed_over
                else bisection.outcomes.get(version, Outcome()).reason or None,
            }
        )
    return rows


def search_warnings(bisection: Bisection) -> list[Warning]:
    found = [
        Warning("different-packages", f"for {version}, other packages could not be held still: {listed(moved)}")
        for version in bisection.versions
        if (moved := bisection.moved_packages(bisection.versions[0], version))
    ]
    words, changed = _words(bisection), "memory" if bisection.series.is_memory else "speed"
    low, high = sorted((1, bisection.gap.ratio or 1))
    for version in bisection.versions:
        ratio = bisection.ratio_to_good(version) if bisection.outcomes.get(version, Outcome()).has_gap else None
        if ratio and not low / _BEYOND < ratio < high * _BEYOND:
            side = words.slower if ratio > high else words.faster
            summary = f"{version} is {side} than both ends, so the {changed} changed"
            found.append(Warning("not-monotonic", f"{summary} in both directions, and there are other steps than this"))
    if bisection.gap.verdict == "faster":
        summary = (
            f"the bad end, {bisection.versions[-1]}, is the {words.faster}; `good` and `bad` only name the two sides"
        )
        found.append(Warning("swapped-ends", summary))
    return found


def version_rows(bisection: Bisection) -> list[list[str]]:
    rows = [[subject_name(bisection.record), "rounds", _series_name(bisection), "against good", "", ""]]
    commits = bisection.record.commits
    good = bisection.cell_of(bisection.versions[0]) if bisection.versions else None
    unit, is_rate = (good.unit(bisection.series), good.is_rate(bisection.series)) if good else ("", False)
    for row in (row for row in versions_of(bisection) if row["verdict"] != "untried"):
        if row["reason"] == NOTHING_BUILT:
            continue
        figure = "" if row["figure"] is None else units.figure(row["figure"], bisection.series, unit)
        # Ratios are of costs. Invert them for a rate, so that they move in the same direction as its figures.
        ratio = f"{factor(1 / row['ratio'] if is_rate else row['ratio'])}×" if row["ratio"] else ""
        verdict = ": ".join(filter(None, [row["verdict"], row["reason"]]))
        subject = commits[row["version"]].subject if row["version"] in commits else ""
        rest = [row["verdict"], row["reason"] or textwrap.shorten(subject, _LONGEST_SUBJECT, placeholder=" …")]
        rows.append([row["version"], str(row["rounds"] or ""), figure, ratio, *(rest if commits else [verdict, ""])])
    return rows if commits else [row[:-1] for row in rows]


def table_lines(bisection: Bisection) -> Iterator[str]:
    versions = versions_of(bisection)
    yield from table(version_rows(bisection), right=(1, 2, 3), indent=2) if versions else ()
    untried = [row["version"] for row in versions if row["verdict"] == "untried"]
    if bisection.record.project:
        unbuilt = sum(row["reason"] == NOTHING_BUILT for row in versions)
        if unmeasured := len(untried) + unbuilt:
            some = f", {unbuilt} of them" if untried else ","
            without_change = f"{some} with no change to what is built" if unbuilt else ""
            yield dim(f"  not measured: {counted(unmeasured, 'commit')}{without_change}")
        return
    if untried:
        yield dim(f"  not measured: {listed(untried, 12)}")
    if bisection.status == "unfinished" and bisection.evidence.status == "complete":
        yield dim("  the release of fleet that ran this search ended it too early: bisect again")
    for step in bisection.speed_changes:
        if set(step.between) & set(untried) and step.before != bisection.neighbours[0]:
            yield dim(f"  to narrow the other step, bisect again with --good {step.before} --bad {step.after}")

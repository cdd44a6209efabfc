"""What `fleet bisect` found, for the terminal and as JSON."""

from collections.abc import Iterator
from typing import Any

from fleet_cli.render.text import dim, heading, table
from fleet_coordinator.analysis.experiments.bisection import Bisection, Rise, subject_name
from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_coordinator.analysis.names import listed
from fleet_coordinator.analysis.units import factor, seconds
from fleet_coordinator.analysis.warnings import Warning

_BEYOND = 1.3


def _times(ratio: float) -> str:
    return f"{factor(max(ratio, 1 / ratio))}× {'slower' if ratio > 1 else 'faster'}"


def _rise(rise: Rise) -> str:
    return f"{_times(rise.ratio)} from {rise.before} to {rise.after}"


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
    if bisection.status == "no gap":
        bounds = " [{}, {}]".format(*(factor(bound or 0) for bound in gap.interval)) if gap.interval else ""
        how = "do not differ" if gap.verdict == "same" else "could not be told apart"
        found = f"{how}: {factor(gap.ratio or 1)}×{bounds}. There is nothing to search for."
        return f"{ends} {'differed at first, and then no longer did.' if differ else found}"
    main = next(rise for rise in bisection.rises if rise.before == good)
    text = f"{name} {bad} is {_times(main.ratio)} than {good}"
    if main.between:
        text += f"; the change may lie in {listed(main.between)}, which could not be judged"
    elif bisection.record.is_newest_first == (main.ratio > 1):
        text += f", so {good if bisection.record.is_newest_first else bad} is the fix"
    if others := " and ".join(_rise(rise) for rise in bisection.rises if rise != main):
        whole = factor(max(gap.ratio or 1, 1 / (gap.ratio or 1)))
        return f"The gap of {whole}× came in several steps: {text}, and it is also {others}."
    return f"{text}."


def _judged(bisection: Bisection, version: str) -> str:
    if version in (bisection.versions[0], bisection.versions[-1]):
        cells = bisection.ends.cells.values() if bisection.ends else ()
        if any(known.problem and known.cell.variant == version for known in cells):
            return "failed"
        return "good" if version == bisection.versions[0] else "bad"
    outcome = bisection.outcomes.get(version)
    if outcome is None:
        return "untried"
    is_good = bisection.is_good(outcome)
    return outcome.state if is_good is None else "good" if is_good else "bad"


def _versions(bisection: Bisection) -> list[dict[str, Any]]:
    plans = dict.fromkeys(bisection.versions[:1] + bisection.versions[-1:], bisection.ends)
    plans |= bisection.experiments
    rows, passed_over = [], bisection.record.passed_over
    for version in bisection.whole_range:
        plan = plans.get(version)
        cell = next((known for known in plan.cells.values() if known.cell.variant == version), None) if plan else None
        rows.append(
            {
                "version": version,
                "verdict": "skipped" if version in passed_over else _judged(bisection, version),
                "seconds": cell.typical("time") if cell else None,
                "ratio": bisection.ratio_to_good(version),
                "rounds": len(cell.trials) if cell else 0,
                "reason": bisection.outcomes.get(version, Outcome()).reason or passed_over.get(version),
            }
        )
    return rows


def bisection_warnings(bisection: Bisection) -> list[Warning]:
    found = [
        Warning("different-packages", f"for {version}, other packages could not be held still: {listed(moved)}")
        for version in bisection.versions
        if (moved := bisection.moved_packages(version))
    ]
    low, high = sorted((1, bisection.gap.ratio or 1))
    for version in bisection.versions:
        ratio = bisection.ratio_to_good(version) if bisection.outcomes.get(version, Outcome()).has_gap else None
        if ratio and not low / _BEYOND < ratio < high * _BEYOND:
            summary = f"{version} is {'slower' if ratio > high else 'faster'} than both ends, so the speed changed"
            found.append(Warning("not-monotonic", f"{summary} in both directions, and there are other steps than this"))
    if bisection.gap.verdict == "faster":
        summary = f"the bad end, {bisection.versions[-1]}, is the faster; `good` and `bad` only name the two sides"
        found.append(Warning("swapped-ends", summary))
    return found


def version_rows(bisection: Bisection) -> list[list[str]]:
    versions = _versions(bisection)
    rows = [[subject_name(bisection.record), "rounds", "time", "against good", ""]]
    for row in (row for row in versions if row["verdict"] != "untried"):
        figures = seconds(row["seconds"]) if row["seconds"] else "", f"{factor(row['ratio'])}×" if row["ratio"] else ""
        rows.append(
            [
                row["version"],
                str(row["rounds"] or ""),
                *figures,
                ": ".join(filter(None, [row["verdict"], row["reason"]])),
            ]
        )
    return rows


def bisection_lines(bisection: Bisection) -> Iterator[str]:
    yield heading(headline(bisection))
    if versions := _versions(bisection):
        yield from ("", *table(version_rows(bisection), right=(1, 2, 3), indent=2))
    if untried := [row["version"] for row in versions if row["verdict"] == "untried"]:
        yield dim(f"  not measured: {listed(untried, 12)}")
    for rise in bisection.rises:
        if set(rise.between) & set(untried) and rise.before != bisection.neighbours[0]:
            yield dim(f"  to narrow the other step, bisect again with --good {rise.before} --bad {rise.after}")


def bisection_fields(bisection: Bisection) -> dict[str, Any]:
    good, bad = bisection.neighbours if bisection.status == "found" else (None, None)
    return {
        "subject": subject_name(bisection.record),
        "outcome": bisection.status,
        "answer": headline(bisection),
        "last_good": good,
        "first_bad": bad,
        "steps": [{"from": r.before, "to": r.after, "ratio": r.ratio, "between": r.between} for r in bisection.rises],
        "versions": _versions(bisection),
    }

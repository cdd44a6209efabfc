"""For each gap that a run shows: where the time went, the findings, and what differs."""

from collections import Counter
from collections.abc import Iterator

from fleet_cli.render.searches.explanations import sentence
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_cli.render.wording.gaps import finding_label, gap_title, hotspot_note, notable_differences, shortened
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.diagnosis.stuck import Stuck
from fleet_coordinator.analysis.experiments.explanation import Explanation, diagnosed
from fleet_coordinator.analysis.hotspots.hotspot import LEVELS, Cost, Hotspot, Level, totals
from fleet_coordinator.analysis.hotspots.system import asleep
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import count, counted, seconds
from fleet_proto.series import FIRST_CALL

_MOST_GAPS = 3
# The summary shows this many hotspots of each level, and only those with at least this share of the gap.
_MOST_PER_LEVEL, _LEAST_SHARE = 2, 0.1
_MOST_FRAMES = 6
_MOST_DIFFERENCES = 6
_LONGEST_VALUE = 48
# The kinds of difference that users set themselves, and so would look for by name.
_CHOSEN = ("package", "setting", "variable")


def diagnosed_gaps(result: Result, explanation: Explanation | None) -> list[tuple[Comparison, Diagnosis]]:
    return [(c, diagnosis) for c, diagnosis in diagnosed(result, explanation) if c.shows_gap and c.is_diagnosed]


def gap_lines(result: Result, explanation: Explanation | None) -> list[list[str]]:
    gaps = diagnosed_gaps(result, explanation)
    # Matrix points mostly differ by design, so their gaps are shown only if they are the run's main comparisons.
    wanted = (gap for gap in reversed(gaps) if gap[0].primary or gap[0].kind != "matrix")
    # A pair's metrics share their profiles, so show one gap for each pair, and that of its first call. The dict keeps
    # the last gap of each key, which is one with hotspots, or else a `slower` one, or else the earliest.
    firsts = {
        (*found.cell_ids, found.series == FIRST_CALL): found
        for found, _ in sorted(wanted, key=lambda gap: (bool(gap[1].hotspots), gap[0].judgement.verdict == "slower"))
    }
    shown = [gap for gap in gaps if any(gap[0] is first for first in firsts.values())][:_MOST_GAPS]
    blocks = [_block(*gap, explanation) for gap in shown]
    if len(gaps) > len(shown):
        command = "add" if result.evidence.other_runs else f"fleet show {result.evidence.run.id}"
        blocks.append([dim(f"{counted(len(gaps) - len(shown), 'more gap')}: {command} --hotspots")])
    return blocks


def hotspot_lines(result: Result, explanation: Explanation | None) -> Iterator[str]:
    """Yields every gap, with all of its hotspots, findings and differences."""
    gaps = diagnosed_gaps(result, explanation)
    for comparison, diagnosis in gaps:
        yield from ("", heading(gap_title(comparison)))
        if diagnosis.gap:
            yield from _hotspot_table(diagnosis.gap)
        elif diagnosis.stuck:
            yield from (f"  {line}" for line in stuck_lines(diagnosis.stuck, whole=True))
        for finding in diagnosis.findings:
            yield from ("", *labelled(list(finding_rows(finding))))
        rows = [
            [dim(d.kind), d.name, _value(d.baseline), _value(d.candidate), "◂ hot" if d.touches_hotspot else ""]
            for d in notable_differences(diagnosis)
        ]
        yield from ("", *table([["differs", "", *comparison.names, ""], *rows], indent=2)) if rows else ()
    if not gaps:
        yield from ("", "No hotspots: they are shares of a gap, and this run shows none.")


def labelled(rows: list[tuple[str, str]]) -> list[str]:
    labels = [label if not place or label != rows[place - 1][0] else "" for place, (label, _) in enumerate(rows)]
    return [joined("  ", dim(label.ljust(8)), " ", text) for label, (_, text) in zip(labels, rows, strict=True)]


def _block(comparison: Comparison, diagnosis: Diagnosis, explanation: Explanation | None) -> list[str]:
    lines = stuck_lines(diagnosis.stuck) if diagnosis.stuck else where_lines(diagnosis.gap)
    rows = [("where", line) for line in lines]
    rows += finding_rows(diagnosis.findings[0]) if diagnosis.findings else []
    rows += [("also", joined(other.summary, dim(f"  [{finding_label(other)}]"))) for other in diagnosis.findings[1:3]]
    rows += [("differs", line) for line in _differences(diagnosis.differences)]
    if explanation and (answer := explanation.answer_to(comparison)):
        rows += [("proof", sentence(comparison, answer)), ("proof", dim(f"fleet show {explanation.evidence.run.id}"))]
    return [heading(gap_title(comparison)), *labelled(rows)]


def _times(hotspot: Hotspot) -> str:
    fast, slow = hotspot.fast.seconds, hotspot.slow.seconds
    return f"{seconds(slow)} against {seconds(fast) if fast else 'none'}"


def hotspot_rows(hotspots: list[Hotspot]) -> list[list[str]]:
    def calls(found: Hotspot) -> str:
        if found.from_calls is None:
            return ""
        if found.from_calls < 0.2:
            return "slower calls"
        ours, theirs = count(found.slow.calls or 0), count(found.fast.calls or 0)
        return f"{'more' if found.from_calls > 0.8 else 'more and slower'} calls: {ours} against {theirs}"

    return [
        [f"{found.share:.0%}", dim(found.level), shortened(found.name), dim(_times(found)), dim(calls(found))]
        for found in hotspots
    ]


def _top_hotspots(gap: Gap, level: Level) -> list[Hotspot]:
    """Returns a level's hotspots for the summary. If the time is spread over many symbols, return their library."""
    most = _MOST_PER_LEVEL + 1 if level == "kernel" else _MOST_PER_LEVEL
    found = [hotspot for hotspot in gap.at(level)[:most] if hotspot.share >= _LEAST_SHARE]
    libraries = gap.library_hotspots[:1] if level == "native" else []
    is_spread = libraries and libraries[0].share > max(_LEAST_SHARE, 2 * sum(hotspot.share for hotspot in found))
    return libraries if is_spread else found


def where_lines(gap: Gap | None) -> list[str]:
    if gap is None:
        return ["not known: the gap has no ratio, since one side timed out or its figure is zero"]
    if gap.is_of_first_call:
        rows = hotspot_rows(_top_hotspots(gap, "python"))
        return table(rows, right=(0,), header=False) or ["not known: nothing stands out of the first calls' profiles"]
    if not gap.is_of_time:
        return ["not known: a profile is of the whole process, whose time does not follow this figure"]
    shown = [found for level in LEVELS for found in _top_hotspots(gap, level)]
    # Leave out the workload's own function if it holds the whole gap, since that says nothing.
    if gap.slow.evidence.kind.times_calls:
        shown = [found for found in shown if found.package or found.level != "python" or found.share < 0.95] or shown
    rows = hotspot_rows(shown or gap.hotspots[:1])
    by_level = totals((found.level, found.share) for found in shown if found.level != "system")
    if any(share > 1.05 for share in by_level.values()):
        rows.append([dim(f"over 100%, since other parts are faster in {gap.slow.name}")])
    before, after = (sum(asleep(side).values()) for side in gap.sides)
    placed = sum(found.share for found in gap.hotspots if found.level == "python" or found.name in ("io", "lock wait"))
    if not gap.is_on_gpu and (after - before) / gap.seconds - placed > 3 * _LEAST_SHARE:
        times = dim(f"{seconds(after)} against {seconds(before)}")
        rows.append([f"{(after - before) / gap.seconds:.0%}", dim("asleep"), "outside any Python function", times])
    profiled = any(side.evidence.profile or side.evidence.trace for side in gap.sides)
    return table(rows, right=(0,), header=False) or [
        "not known: nothing stands out of the profiles' noise" if profiled else "not known: no profile was taken"
    ]


def stuck_lines(stuck: Stuck, whole: bool = False) -> list[str]:
    """Shows the most frequent stack, or with `whole` every stack, each from its innermost function outwards."""
    lines: list[str] = [dim("in the last second before its timeout:")]
    for stack, share in stuck.stacks if whole else stuck.stacks[:1]:
        frames = [*map(str, reversed(stack))]
        shown = frames if whole or len(frames) <= _MOST_FRAMES + 2 else [*frames[:_MOST_FRAMES], "…", frames[-1]]
        lines.append(joined(f"{share:4.0%}  ", dim("python  "), shown[0]))
        lines += [dim(f"{'':14}from {frame}") for frame in shown[1:]]
    native = [found for found in stuck.hotspots if found.level == "native" and (whole or found.share >= _LEAST_SHARE)]
    lines += [joined(f"{found.share:4.0%}  ", dim("native  "), found.name) for found in native]
    return [*lines, f"processes  {listed(stuck.processes)}"] if whole or not stuck.stacks else lines


def finding_rows(finding: Finding) -> Iterator[tuple[str, str]]:
    yield "what", joined(styled(finding.summary, bold=True), dim(f"  [{finding_label(finding)}]"))
    yield from (("what", dim(f"· {line}")) for line in finding.evidence)
    yield from (("try", line) for line in str(finding.remedy).splitlines())


def _value(value: str | None) -> str:
    if value is None:
        return "–"
    return (value or '""') if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "…"


def change_text(difference: Difference) -> str:
    absent = "unset" if difference.kind in ("setting", "variable", "threads") else "absent"
    before, after = (
        absent if value is None else _value(value) for value in (difference.baseline, difference.candidate)
    )
    is_clear = difference.kind in (*_CHOSEN, "library", "configuration", "binding", "gpu")
    name = difference.name if is_clear else f"{difference.kind} {difference.name}"
    return f"{name} {before} → {after}"


def _differences(differences: list[Difference]) -> Iterator[str]:
    """Yields the differences that touch a hotspot, or else those that the user chose, and then a count of the rest."""
    hot = [each for each in differences if each.touches_hotspot and each.kind not in ("build", "library")]
    # If a package differs, so do its libraries, so name only the runtimes among those.
    libraries = [each for each in differences if each.touches_hotspot and each.kind == "library"]
    hot += [each for each in libraries if not hot or each.is_runtime]
    first = hot or sorted(
        (each for each in differences if each.kind in (*_CHOSEN, "cpu", "gpu", "threads")),
        key=lambda each: None in (each.baseline, each.candidate),
    )
    first = first[:_MOST_DIFFERENCES]
    yield from map(change_text, first)
    rest = [each for each in differences if each not in first and each.kind != "build"]
    named = [each.name for each in rest if each.kind in _CHOSEN]
    kinds = Counter("library" if each.kind == "library" else "other fact" for each in rest if each.kind not in _CHOSEN)
    parts = [listed(named, 4)] if named else []
    parts += [counted(n, kind).replace("librarys", "libraries") for kind, n in sorted(kinds.items())]
    if parts:
        yield dim(f"{'and ' if first else ''}{', '.join(parts)}")
    elif not first:
        yield "nothing that fleet recorded"


def _detail(cost: Cost) -> str:
    calls = [] if cost.calls is None or not cost.seconds + cost.calls else [f"×{count(cost.calls)}"]
    return " ".join([*calls, *cost.dtypes[:2], *(kernel[:60] for kernel in cost.kernels[:1])])


def _hotspot_table(gap: Gap) -> list[str]:
    rows = [["of the gap", "level", "", "package", gap.fast.name, "", gap.slow.name, "", ""]]
    for found in gap.hotspots:
        costs = (text for cost in (found.fast, found.slow) for text in (seconds(cost.seconds), dim(_detail(cost))))
        rows.append(
            [f"{found.share:.0%}", found.level, shortened(found.name), found.package, *costs, dim(hotspot_note(found))]
        )
    if len(rows) == 1:
        return [f"  {where_lines(gap)[0]}"]
    lines = table(rows, right=(0, 4, 6), indent=2)
    libraries = [f"{found.share:.0%} {found.name}" for found in gap.library_hotspots if found.share >= 0.05]
    return [*lines, dim(f"  by library: {', '.join(libraries)}")] if libraries else lines

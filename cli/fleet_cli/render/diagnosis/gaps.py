"""For each gap that a run shows: where the time went, the findings, and what differs."""

from collections import Counter
from collections.abc import Iterator

from fleet_cli.render.diagnosis.stuck import stuck_lines
from fleet_cli.render.searches.explanations import ends_of, sentence
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_coordinator.analysis.diagnosis.contrasts import Difference
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.experiments.explanation import Explanation, diagnosed
from fleet_coordinator.analysis.hotspots.hotspot import LEVELS, Cost, Hotspot, Level
from fleet_coordinator.analysis.hotspots.system import asleep
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.wording.names import cell_name, cell_path, contrasted, listed, point_name
from fleet_coordinator.wording.units import count, counted, seconds

_MOST_GAPS = 3
_MOST_A_LEVEL = 2
_WORTH_A_LINE = 0.1
_MOST_DIFFERENCES = 6
_LONGEST_VALUE = 48
_LONGEST_NAME = 76
# Those that a user chose, and so would look for by name.
_CHOSEN = ("package", "setting", "variable")


def _gaps(result: Result, explanation: Explanation | None) -> list[tuple[Comparison, Diagnosis]]:
    pairs = diagnosed(result, explanation)
    return [(c, diagnosis) for c, diagnosis in pairs if c.shows_gap and c.is_diagnosed]


def gap_lines(result: Result, explanation: Explanation | None) -> list[list[str]]:
    gaps = _gaps(result, explanation)
    # Matrix points mostly differ by design, and so stand back where there are variants or hosts to tell apart.
    wanted = (gap for gap in reversed(gaps) if gap[0].primary or gap[0].kind != "matrix")
    # The metrics of two cells share their profiles, so the first that has hotspots speaks for all.
    firsts = {
        (found.baseline.cell.id, found.candidate.cell.id, found.metric == "first_call"): found
        for found, _ in sorted(wanted, key=lambda gap: (bool(gap[1].hotspots), gap[0].judgement.verdict == "slower"))
    }
    shown = [gap for gap in gaps if any(gap[0] is first for first in firsts.values())][:_MOST_GAPS]
    blocks = [_block(*gap, explanation) for gap in shown]
    if len(gaps) > len(shown):
        command = "add" if result.evidence.other_runs else f"fleet show {result.evidence.run.id}"
        blocks.append([dim(f"{counted(len(gaps) - len(shown), 'more gap')}: {command} --hotspots")])
    return blocks


def hotspot_lines(result: Result, explanation: Explanation | None) -> Iterator[str]:
    """Every gap, with all of its hotspots, findings and differences."""
    gaps = _gaps(result, explanation)
    for comparison, diagnosis in gaps:
        yield from ("", heading(title(comparison)))
        if diagnosis.gap:
            yield from _hotspot_table(diagnosis.gap)
        elif diagnosis.stuck:
            yield from (f"  {line}" for line in stuck_lines(diagnosis.stuck, whole=True))
        for finding in diagnosis.findings:
            yield from ("", *labelled(list(finding_rows(finding))))
        names = contrasted(side.cell for side in (comparison.baseline, comparison.candidate))
        rows = [
            [
                dim(each.kind),
                each.name,
                *(_value(value) for value in (each.baseline, each.candidate)),
                "◂ hot" * each.touches_hotspot,
            ]
            for each in diagnosis.differences
            if each.touches_hotspot or each.kind not in ("library", "build")
        ]
        yield from ("", *table([["differs", "", *names, ""], *rows], indent=2)) if rows else ()
    if not gaps:
        yield from ("", "No hotspots: they are shares of a gap, and this run shows none.")


def title(comparison: Comparison) -> str:
    cells = comparison.baseline.cell, comparison.candidate.cell
    fast, slow = contrasted(ends_of(comparison))
    if comparison.kind == "run":
        shared = f" for {cell_path(cells[0])}" if cell_path(cells[0]) == cell_path(cells[1]) else ""
    elif comparison.kind == "host":
        shared = "" if cell_name(cells[0]) == "default" else f" for {cell_name(cells[0])}"
    elif comparison.kind == "matrix":
        shared = f" for {cells[0].variant}" * (cells[0].variant != "default") + f" on {cells[0].host}"
    else:
        shared = f" on {cells[0].host}" + f" at {point_name(cells[0])}" * bool(point_name(cells[0]))
    kind, _, name = comparison.metric.partition(":")
    return f"Why {slow} is slower than {fast}{shared}" + {
        "phase": f", in the phase `{name}`",
        "metric": f", by {name}",
        "first_call": ", in the first call",
        "time": ", in later calls" if comparison.first_calls else "",
    }.get(kind, "")


def labelled(rows: list[tuple[str, str]]) -> list[str]:
    labels = [label if not place or label != rows[place - 1][0] else "" for place, (label, _) in enumerate(rows)]
    return [joined("  ", dim(label.ljust(8)), " ", text) for label, (_, text) in zip(labels, rows, strict=True)]


def _block(comparison: Comparison, diagnosis: Diagnosis, explanation: Explanation | None) -> list[str]:
    lines = stuck_lines(diagnosis.stuck) if diagnosis.stuck else where_lines(diagnosis.gap)
    rows = [("where", line) for line in lines]
    rows += finding_rows(diagnosis.findings[0]) if diagnosis.findings else []
    rows += [("also", joined(other.summary, dim(f"  [{_label(other)}]"))) for other in diagnosis.findings[1:3]]
    rows += [("differs", line) for line in _differences(diagnosis.differences)]
    if explanation and (answer := explanation.answer_to(comparison)):
        rows += [("proof", sentence(comparison, answer)), ("proof", dim(f"fleet show {explanation.evidence.run.id}"))]
    return [heading(title(comparison)), *labelled(rows)]


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _times(hotspot: Hotspot) -> str:
    return (
        f"{seconds(hotspot.slow.seconds)} against {seconds(hotspot.fast.seconds) if hotspot.fast.seconds else 'none'}"
    )


def hotspot_rows(hotspots: list[Hotspot]) -> list[list[str]]:
    def calls(found: Hotspot) -> str:
        if found.from_calls is None:
            return ""
        ours, theirs = count(found.slow.calls or 0), count(found.fast.calls or 0)
        return (
            "slower calls"
            if found.from_calls < 0.2
            else f"{'more' if found.from_calls > 0.8 else 'more and slower'} calls: {ours} against {theirs}"
        )

    return [
        [f"{found.share:.0%}", dim(found.level), _short(found.name), dim(_times(found)), dim(calls(found))]
        for found in hotspots
    ]


def _worth_a_line(gap: Gap, level: Level) -> list[Hotspot]:
    """Where the time is spread over many symbols, their library says more."""
    found = [
        hotspot for hotspot in gap.at(level)[: _MOST_A_LEVEL + (level == "kernel")] if hotspot.share >= _WORTH_A_LINE
    ]
    libraries = gap.native.library_hotspots()[:1] if level == "native" and not gap.is_on_gpu else []
    return (
        libraries if libraries and libraries[0].share > max(_WORTH_A_LINE, 2 * sum(h.share for h in found)) else found
    )


def where_lines(gap: Gap | None) -> list[str]:
    if gap is None:
        return ["not known: the gap has no ratio, since one side timed out or its figure is zero"]
    if gap.is_of_first_call:
        rows = hotspot_rows(_worth_a_line(gap, "python"))
        return table(rows, right=(0,), header=False) or ["not known: nothing stands out of the first calls' profiles"]
    if not gap.is_of_time:
        return ["not known: a profile is of the whole process, whose time does not follow this figure"]
    shown = [found for level in LEVELS for found in _worth_a_line(gap, level)]
    # That all of it is in the workload's own function goes without saying.
    if gap.slow.evidence.kind.times_calls:
        shown = [found for found in shown if found.package or found.level != "python" or found.share < 0.95] or shown
    rows = hotspot_rows(shown or gap.hotspots[:1])
    if any(
        sum(found.share for found in shown if found.level == level) > 1.05
        for level in ("op", "kernel", "python", "native")
    ):
        rows.append([dim(f"over 100%, since other parts are faster in {gap.slow.name}")])
    before, after = (sum(asleep(side).values()) for side in (gap.fast, gap.slow))
    placed = sum(found.share for found in gap.hotspots if found.level == "python" or found.name in ("io", "lock wait"))
    if not gap.is_on_gpu and (after - before) / gap.seconds - placed > 3 * _WORTH_A_LINE:
        times = dim(f"{seconds(after)} against {seconds(before)}")
        rows.append([f"{(after - before) / gap.seconds:.0%}", dim("asleep"), "outside any Python function", times])
    profiled = any(side.evidence.profile or side.evidence.trace for side in (gap.fast, gap.slow))
    return table(rows, right=(0,), header=False) or [
        "not known: nothing stands out of the profiles' noise" if profiled else "not known: no profile was taken"
    ]


def _label(finding: Finding) -> str:
    return f"{finding.kind}, {finding.status}"


def finding_rows(finding: Finding) -> Iterator[tuple[str, str]]:
    yield "what", joined(styled(finding.summary, bold=True), dim(f"  [{_label(finding)}]"))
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
    name = (
        difference.name
        if difference.kind in (*_CHOSEN, "library", "configuration", "binding", "gpu")
        else f"{difference.kind} {difference.name}"
    )
    return f"{name} {before} → {after}"


def _differences(differences: list[Difference]) -> Iterator[str]:
    """From the baseline to the candidate. Without a hotspot to go by, those that the spec chose stand in front."""
    hot = [each for each in differences if each.touches_hotspot and each.kind not in ("build", "library")]
    # Beside a package that differs, that its files differ too is no news, unless they are runtimes.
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
    parts = [listed(named, 4)] * bool(named) + [
        counted(n, kind).replace("librarys", "libraries") for kind, n in sorted(kinds.items())
    ]
    if parts:
        yield dim(f"{'and ' * bool(first)}{', '.join(parts)}")
    elif not first:
        yield "nothing that fleet recorded"


def _detail(cost: Cost) -> str:
    calls = [] if cost.calls is None or not cost.seconds + cost.calls else [f"×{count(cost.calls)}"]
    return " ".join([*calls, *cost.dtypes[:2], *(kernel[:60] for kernel in cost.kernels[:1])])


def _note(hotspot: Hotspot) -> str:
    return "; ".join(
        filter(
            None,
            [
                hotspot.replaces and f"in place of {_short(hotspot.replaces)}",
                hotspot.through and f"mostly in {hotspot.through}",
                hotspot.slow.shapes[:60],
            ],
        )
    )


def _hotspot_table(gap: Gap) -> list[str]:
    rows = [["of the gap", "level", "", "package", gap.fast.name, "", gap.slow.name, "", ""]]
    for found in gap.hotspots:
        costs = (text for cost in (found.fast, found.slow) for text in (seconds(cost.seconds), dim(_detail(cost))))
        rows.append([f"{found.share:.0%}", found.level, _short(found.name), found.package, *costs, dim(_note(found))])
    libraries = [
        f"{found.share:.0%} {found.name}"
        for found in gap.native.library_hotspots()
        if found.share >= 0.05 and not gap.is_on_gpu
    ]
    if len(rows) == 1:
        return [f"  {where_lines(gap)[0]}"]
    return table(rows, right=(0, 4, 6), indent=2) + [dim(f"  by library: {', '.join(libraries)}")] * bool(libraries)

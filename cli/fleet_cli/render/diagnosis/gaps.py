"""For each gap that a run shows: where the time went, the findings, and what differs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from fleet_cli.render.diagnosis.code import change_lines
from fleet_cli.render.diagnosis.stories import Story, diagnosed_gaps, stories_of
from fleet_cli.render.searches.explanations import sentence
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_cli.render.wording.gaps import (
    cost_text,
    finding_label,
    gap_title,
    hotspot_note,
    hotspot_origin,
    import_rows,
    moved_sentence,
    notable_differences,
    shortened,
)
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.diagnosis.remarks import remarks_of
from fleet_coordinator.analysis.diagnosis.stuck import Stuck
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.hotspots.hotspot import LEVELS, Cost, Hotspot, Level
from fleet_coordinator.analysis.hotspots.system import asleep
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import count, counted, seconds

_MOST_STORIES = 3
# The summary shows this many diffs of this many lines. `--hotspots` shows all, with more lines.
_MOST_DIFFS, _DIFF_LINES, _ALL_DIFF_LINES = 1, 8, 40
# The summary shows this many hotspots of each level, and only those with at least this share of the gap.
_MOST_PER_LEVEL, _LEAST_SHARE = 2, 0.1
_MOSTLY = 0.5
_MOST_FRAMES = 6
_MOST_DIFFERENCES = 6
_LONGEST_VALUE = 48
# The kinds of difference that users set themselves, and so would look for by name.
_CHOSEN = ("package", "setting", "variable")


def gap_lines(result: Result, explanation: Explanation | None) -> list[list[str]]:
    """Tells each diagnosis once, and only the first in full, so that the answer fits a screen."""
    gaps = diagnosed_gaps(result, explanation)
    # Matrix points mostly differ by design, so their gaps are shown only if they are the run's main comparisons.
    stories = stories_of([gap for gap in gaps if gap[0].primary or gap[0].kind != "matrix"])
    # Beside a main gap, another one is in the table already, and is worth more words only if something was found.
    shown = [story for story in stories if story is stories[0] or story.comparison.primary or story.diagnosis.hotspots]
    shown = sorted(shown, key=lambda story: not any(found.primary for found, _ in story.gaps))[:_MOST_STORIES]
    blocks = [_block(story, explanation, is_brief=story is not shown[0]) for story in shown]
    if untold := len(gaps) - sum(len(story.gaps) for story in shown):
        command = "add" if result.evidence.other_runs else f"fleet show {result.evidence.run.id}"
        blocks.append([dim(f"{counted(untold, 'more gap')}: {command} --hotspots")])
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
        for change in diagnosis.gap.code_changes if diagnosis.gap else ():
            yield from ("", *labelled([("change", line) for line in change_lines(change, _ALL_DIFF_LINES)]))
        if diagnosis.gap:
            yield from labelled(_remark_rows(diagnosis.gap, [], most=None))
            yield from _import_tree(diagnosis.gap)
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


def _block(story: Story, explanation: Explanation | None, is_brief: bool) -> list[str]:
    comparison, diagnosis = story.gaps[0]
    gap, findings = diagnosis.gap, diagnosis.findings
    lines = stuck_lines(diagnosis.stuck) if diagnosis.stuck else where_lines(gap)
    if is_brief and findings:
        rows = list(finding_rows(replace(findings[0], evidence=[])))
    else:
        changes = gap.code_changes[:_MOST_DIFFS] if gap else []
        # The summary need not repeat what its table of hotspots and its diff show.
        shown = _shown_hotspots(gap) if gap and gap.has_stacks else []
        repeated = [
            describe.hotspot_cost(gap, hotspot)
            for hotspot in shown
            if gap and not (hotspot.through or hotspot.replaces)
        ]
        repeated += [
            f"{each.file}:{line.number}: " for each in changes for line in each.excerpt(_DIFF_LINES) if line.heat
        ]
        rows = [("where", line) for line in lines]
        for finding in findings[:1]:
            evidence = [line for line in finding.evidence if not line.startswith(tuple(repeated))]
            rows += finding_rows(replace(finding, evidence=evidence))
        rows += [("also", joined(other.summary, dim(f"  [{finding_label(other)}]"))) for other in findings[1:3]]
        rows += [("change", line) for change in changes for line in change_lines(change, _DIFF_LINES)]
        rows += _remark_rows(gap, findings[0].evidence if findings else [], most=1) if gap else []
        rows += [("differs", line) for line in _differences(diagnosis.differences)]
    if explanation and (answer := explanation.answer_to(comparison)):
        rows += [("proof", sentence(comparison, answer)), ("proof", dim(f"fleet show {explanation.evidence.run.id}"))]
    return [heading(story.title), *labelled(rows)]


def _remark_rows(gap: Gap, evidence: list[str], most: int | None) -> list[tuple[str, str]]:
    untold = [each.text for each in remarks_of(gap) if not any(line.endswith(each.text) for line in evidence)]
    return [("says", f"only {gap.slow.name} prints: {text}") for text in untold[:most]]


def _import_tree(gap: Gap) -> list[str]:
    """Shows who imports what on the slow side, if imports hold some of the gap."""
    rows = [[f"{'  ' * depth}{name}", seconds(spent), dim(note)] for depth, name, spent, note in import_rows(gap)]
    return ["", *table([[f"imports of {gap.slow.name}", "", ""], *rows], right=(1,), indent=2)] if rows else []


def _times(hotspot: Hotspot) -> str:
    return f"{cost_text(hotspot.slow)} against {cost_text(hotspot.fast) if hotspot.fast.amount else 'none'}"


def hotspot_rows(hotspots: list[Hotspot]) -> list[list[str]]:
    def calls(found: Hotspot) -> str:
        if found.from_calls is None:
            return hotspot_origin(found)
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


def _shown_hotspots(gap: Gap) -> list[Hotspot]:
    shown = [found for level in LEVELS for found in _top_hotspots(gap, level) if not gap.says_little(found)]
    # Leave out the workload's own function if it holds the whole gap, since that says nothing.
    if gap.slow.evidence.kind.times_calls:
        shown = [found for found in shown if found.package or found.level != "python" or found.share < 0.95] or shown
    # Which code a new import runs matters little beside the import itself.
    if sum(cost.hotspot.share for cost in gap.imports.costs if cost.kind == "new") > _MOSTLY:
        shown = [
            found for found in shown if found.level != "native" and (found.level != "python" or found.share > _MOSTLY)
        ]
    return shown or gap.hotspots[:1]


def where_lines(gap: Gap | None) -> list[str]:
    if gap is None:
        return ["not known: the gap has no ratio, since one side timed out or its figure is zero"]
    if not gap.has_stacks:
        return ["not known: a profile is of the whole process, whose time does not follow this figure"]
    rows = hotspot_rows(_shown_hotspots(gap))
    if moved := moved_sentence(gap):
        rows.append([dim(moved)])
    before, after = (sum(asleep(side).values()) for side in gap.sides)
    placed = sum(found.share for found in gap.hotspots if found.level == "python" or found.name in ("io", "lock wait"))
    if gap.is_of_time and not gap.is_on_gpu and (after - before) / gap.seconds - placed > 3 * _LEAST_SHARE:
        times = dim(f"{seconds(after)} against {seconds(before)}")
        rows.append([f"{(after - before) / gap.seconds:.0%}", dim("asleep"), "outside any Python function", times])
    profiled = any(side.profile.processes or side.profile.native or side.evidence.trace for side in gap.sides)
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


def _line(hotspot: Hotspot) -> str:
    return f", line {hotspot.line}" if hotspot.line and hotspot.level != "import" else ""


def _hotspot_table(gap: Gap) -> list[str]:
    rows = [["of the gap", "level", "", "package", gap.fast.name, "", gap.slow.name, "", ""]]
    for found in gap.hotspots:
        costs = (text for cost in (found.fast, found.slow) for text in (cost_text(cost), dim(_detail(cost))))
        rows.append(
            [
                f"{found.share:.0%}",
                found.level,
                shortened(found.name) + _line(found),
                found.package,
                *costs,
                dim(hotspot_note(found)),
            ]
        )
    if len(rows) == 1:
        return [f"  {where_lines(gap)[0]}"]
    lines = table(rows, right=(0, 4, 6), indent=2)
    lines += [dim(f"  {moved}") for moved in [moved_sentence(gap)] if moved]
    libraries = [f"{found.share:.0%} {found.name}" for found in gap.library_hotspots if found.share >= 0.05]
    return [*lines, dim(f"  by library: {', '.join(libraries)}")] if libraries else lines

"""Renders the result of `fleet diff` for the terminal and as JSON."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from fleet_cli.render.diagnosis.gaps import finding_rows, labelled
from fleet_cli.render.diagnosis.hotspots import hotspot_rows
from fleet_cli.render.diagnosis.kernels import match_fields, match_lines, trace_fields
from fleet_cli.render.documents.diagnoses import finding_fields, hotspot_fields
from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.errors import warning_line
from fleet_cli.render.text import dim, heading, joined, paragraphs, styled, table
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.kernels.timeline import Figure, Timeline
from fleet_coordinator.diff.dumps import DumpDiff, bears_on_speed
from fleet_coordinator.diff.environments import EnvironmentDiff, affects_speed
from fleet_coordinator.diff.inputs import Diff
from fleet_coordinator.diff.traces import TraceDiff
from fleet_coordinator.wording.units import count, counted, factor, seconds

_STEPS = {"marks": "from its marks", "repeats": "found by repetition", "whole": "the whole trace"}
_TOO_LITTLE = "by too little to tell from a single pair of traces"
_MOST_HOTSPOTS = 5


def diff_document(found: Diff) -> Document:
    shared = {
        "summary": answer(found).replace("\n", " "),
        "warnings": [asdict(warning) for warning in found.warnings],
        "differences": [asdict(difference) for difference in found.differences],
    }
    untimed: Document = {"verdict": None, "ratio": None, "hotspots": [], "findings": []}
    if isinstance(found, EnvironmentDiff):
        ours, theirs = (
            {"name": name, "form": side.listing.form, "platform": side.subdir}
            for name, side in zip(found.names, found.sides, strict=True)
        )
        unlisted = [asdict(each) for each in found.unlisted]
        return {"kind": "environment", "baseline": ours, "candidate": theirs, **shared, "unlisted": unlisted, **untimed}
    if isinstance(found, DumpDiff):
        sides = {"baseline": {"name": found.names[0]}, "candidate": {"name": found.names[1]}}
        return {"kind": "collect_env", **sides, **shared, **untimed}
    totals = found.totals
    return {
        "kind": "trace",
        "device": found.baseline.trace.device.lower(),
        "baseline": {"name": found.baseline.name, **trace_fields(found.baseline)},
        "candidate": {"name": found.candidate.name, **trace_fields(found.candidate)},
        **shared,
        "verdict": found.verdict,
        "ratio": found.ratio,
        "totals": {
            "extra_seconds": totals.extra,
            "from_calls_seconds": totals.from_calls,
            "explained_by_calls": totals.is_explained_by_calls,
        },
        "hotspots_of": "step" if found.gap or not found.hotspots else "whole trace",
        "hotspots": [hotspot_fields(hotspot, found.candidate_is_larger) for hotspot in found.hotspots],
        "findings": [finding_fields(finding) for finding in found.findings],
        "matches": [match_fields(match) for match in found.matches],
    }


def _environments_answer(found: EnvironmentDiff) -> str:
    kinds = [each.kind for each in found.differences]
    counts = [counted(kinds.count(kind), kind) for kind in ("package", "variable", "setting") if kind in kinds]
    differing = " and ".join(counts) or ("nothing that both list" if found.unlisted or found.undecided else "nothing")
    return (
        f"{found.names[0]} and {found.names[1]} differ in {differing}, and agree in {counted(found.same, 'package')}."
    )


def answer(found: Diff) -> str:
    if isinstance(found, EnvironmentDiff):
        return _environments_answer(found)
    if isinstance(found, DumpDiff):
        differing = counted(len(found.differences), "line") if found.differences else "no line that both have"
        return f"{found.names[0]} and {found.names[1]} differ in {differing}, and agree in {found.same}."
    ours, theirs, totals = found.baseline, found.candidate, found.totals
    work = found.baseline.trace.work_noun
    if found.gap and found.is_offset:
        fast, slow = found.gap.fast, found.gap.slow
        longer = f"{factor(slow.computing.value / fast.computing.value)}× as long" if fast.computing.value else "longer"
        return (
            f"A step of {slow.name} is shorter than one of {fast.name}, {_TOO_LITTLE}.\n"
            f"Its {_computing_noun(found)} take {longer}, and the rest of its step makes up for that."
        )
    if found.gap:
        ratio = max(found.ratio, 1 / found.ratio) if found.ratio else 0
        what = "A step takes" if found.is_of_whole_steps else f"A step's {_computing_noun(found)} take"
        what = "The calls that both traces have take" if found.stepless else what
        amount = (
            f"{factor(ratio)}× as long in {found.gap.slow.name} as"
            if ratio
            else f"longer in {found.gap.slow.name} than"
        )
        return f"{what} {amount} in {found.gap.fast.name}."
    if found.stepless:
        names = " and ".join(side.name for side in found.stepless)
        return f"Too little is left of {names} to compare steps, and what is left shows no difference."
    margin = "by no more than the steps of one trace vary"
    if any(_is_beyond_spread(*pair) for pair in ((ours.wall, theirs.wall), (ours.computing, theirs.computing))):
        margin = _TOO_LITTLE
    text = f"A step of {theirs.name} differs from one of {ours.name} {margin}."
    if totals.is_explained_by_calls and ours.trace.kernel_seconds:
        more, launches = totals.extra > 0, theirs.trace.kernels / ours.trace.kernels - 1
        text += (
            f"\nIn all, its {work} take {abs(theirs.trace.kernel_seconds / ours.trace.kernel_seconds - 1):.1%} "
            f"{'more' if more else 'less'} "
            f"time, which call counts explain: it has {abs(launches):.1%} {'more' if launches > 0 else 'fewer'} calls, "
            f"and they are no {'slower' if more else 'faster'}."
        )
    elif totals.differ and ours.trace.kernel_seconds and min(ours.trace.steps, theirs.trace.steps) > 1:
        growth = theirs.trace.kernel_seconds / ours.trace.kernel_seconds - 1
        text += f"\nIn all, its {work} take {abs(growth):.1%} {'more' if growth > 0 else 'less'} time"
        text += ", which counts warm-up and unusual steps too."
    return text


def _computing_noun(found: TraceDiff) -> str:
    has_collectives = any(match.is_communication for match in found.matches)
    return "kernels without collectives" if has_collectives else found.baseline.trace.work_noun


def _is_beyond_spread(one: Figure, other: Figure) -> bool:
    return one.exceeds(other, (0, 0)) or other.exceeds(one, (0, 0))


def diff_lines(found: Diff, all_kernels: bool) -> list[str]:
    blocks: list[Sequence[str]] = [[heading(line) for line in answer(found).splitlines()]]
    if isinstance(found, DumpDiff):
        blocks += _dump_blocks(found)
    elif isinstance(found, EnvironmentDiff):
        blocks += [
            _difference_table(found.shown, found.names, affects_speed),
            [warning_line(warning.summary) for warning in found.warnings],
            [dim("more: `fleet init SCRIPT A B` writes a spec that measures both")] if found.shown else [],
        ]
    else:
        blocks += [table(trace_rows(found), right=(1, 2)), list(_why(found))]
        names = found.baseline.name, found.candidate.name
        if all_kernels:
            title = heading(f"{found.baseline.trace.work_noun.title()}, in one step")
            blocks.append([title, *match_lines(found.matches, names)])
        blocks.append([warning_line(warning.summary) for warning in found.warnings])
    return paragraphs(blocks)


def trace_rows(found: TraceDiff) -> list[list[str]]:
    def spread(figure: Figure) -> str:
        return joined(seconds(figure.value), dim(f" ±{seconds(figure.spread / 2)}" if figure.spread else ""))

    # The kernels' summed time differs from the GPU's busy time only with collectives or overlapping kernels.
    sides, work = (found.baseline, found.candidate), found.baseline.trace.work_noun
    shows_sum = any(seconds(side.computing.value) != seconds(side.busy.value) for side in sides)

    def facts(side: Timeline) -> dict[str, str]:
        trace, ranks = side.trace, len(side.trace.ranks)
        gpu = trace.gpu.removeprefix("NVIDIA ")
        return {
            "GPU": f"{gpu} ×{ranks}" if gpu and ranks > 1 else gpu,
            "ranks": str(ranks) if ranks > 1 and not gpu else "",
            **trace.facts,
            "steps": f"{trace.steps}, {_STEPS[trace.step_source]}",
            "a step": spread(side.wall),
            f"  {work} running": spread(side.busy),
            "  outside ops" if work == "ops" else "  GPU idle": spread(side.idle),
            f"  {_computing_noun(found)}, summed": spread(side.computing) if shows_sum else "",
            f"  {work}": count(side.launches),
            "left out of the steps": seconds(side.left_out),
            f"all {work}": f"{trace.kernels:,}",
            "  their time": f"{trace.kernel_seconds * 1e6:,.{0 if trace.kernel_seconds > 1e-3 else 2}f} µs",
        }

    ours, theirs = facts(found.baseline), facts(found.candidate)
    versions = [name for name in theirs if name not in ours]
    names = [*list(ours)[:2], *versions, *list(ours)[2:]]
    rows = [
        [name, ours.get(name) or "–", theirs.get(name) or "–"] for name in names if ours.get(name) or theirs.get(name)
    ]
    return [["", found.baseline.name, found.candidate.name], *rows]


def _why(found: TraceDiff) -> Iterator[str]:
    work = found.baseline.trace.work_noun
    shown = [each for each in found.hotspots if each.level != "op" or work == "ops"]
    where = table(hotspot_rows(sorted(shown, key=lambda each: -each.share)[:_MOST_HOTSPOTS]), right=(0,), header=False)
    if found.gap:
        rows = [("where", line) for line in where or ["not known: no difference exceeds the steps' variation"]]
        rows += [row for finding in found.findings for row in finding_rows(finding)]
        fast, slow = found.gap.fast.name, found.gap.slow.name
        title = f"Why {work} take longer in {slow}" if found.is_offset else f"Why {slow} is slower than {fast}"
        yield from (heading(title), *labelled(rows))
    elif where:
        larger = found.candidate if found.candidate_is_larger else found.baseline
        yield from (
            heading(f"Where {larger.name} has more {work.removesuffix('s')} time in all"),
            *(joined("  ", line) for line in where),
        )


def _difference_table(
    differences: Sequence[Difference], names: tuple[str, str], is_bold: Callable[[Difference], bool]
) -> Sequence[str]:
    rows = [
        [dim(each.kind), styled(each.name, bold=is_bold(each))]
        + ["–" if value is None else value or '""' for value in (each.baseline, each.candidate)]
        for each in differences
    ]
    return table([["", "", *names], *rows]) if rows else []


def _dump_blocks(found: DumpDiff) -> list[Sequence[str]]:
    limits = [f"  {warning.summary}" for warning in found.warnings if warning.kind == "cannot-show"]
    return [
        _difference_table(found.differences, found.names, bears_on_speed),
        [warning_line(warning.summary) for warning in found.warnings if warning.kind != "cannot-show"],
        [heading("What these dumps cannot show"), *limits],
        [dim("more: `fleet run` on both hosts sees what is loaded, and `fleet diff` also takes two traces")],
    ]

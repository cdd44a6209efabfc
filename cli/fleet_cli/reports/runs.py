"""Builds the page of a run."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import click

from fleet_cli.render.diagnosis.gaps import stuck_lines, where_lines
from fleet_cli.render.diagnosis.stories import diagnosed_gaps
from fleet_cli.render.searches import bisections, explanations
from fleet_cli.render.wording.gaps import gap_title, notable_differences, verdict_sentence
from fleet_cli.render.wording.methods import method_sentences
from fleet_cli.render.wording.results import figure_text, named_problems
from fleet_cli.reports import cells, gaps
from fleet_cli.reports.page import Block, Code, Page, Paragraph, Section, Table, Tone, filled
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.quoting import entry_sources, stored_spec
from fleet_coordinator.wording.names import contrasted, full_name, listed
from fleet_coordinator.wording.units import counted

Gaps = list[tuple[Comparison, Diagnosis]]
# This many gaps are shown in full. Each further gap gets only its first finding and a few hotspots.
_MOST_WHOLE_GAPS = 8
_MOST_GAPS = 200
_MOST_WARNINGS = 300
# A longer table of other comparisons is folded away.
_MOST_UNFOLDED = 12
_STATUS_SENTENCES = {"interrupted": " The run was interrupted.", "running": " The run is still going on."}


def _severity(found: Comparison) -> tuple[object, ...]:
    """Sorts primary gaps first, and among them slowdowns before speed-ups, and large gaps before small ones."""
    size = abs(math.log(found.judgement.ratio)) if found.judgement.ratio else math.inf
    return not found.primary, found.kind == "matrix", found.judgement.verdict != "slower", -size


def _answer(analysed: AnalysedRun, shown: Gaps) -> tuple[str, Tone]:
    result = analysed.result
    if analysed.bisection:
        return bisections.headline(analysed.bisection), ""
    compared = result.primary or [each for each in result.comparisons if each.kind == "host"]
    compared = [each for each in compared if each.is_judged]
    failed = sum(1 for cell in result.cells if cell.problem)
    caveats = f" {counted(failed, 'cell')} of {len(result.cells)} failed." if failed else ""
    caveats += _STATUS_SENTENCES.get(result.evidence.status, "")
    if not compared:
        figures = [
            f"{full_name(cell.cell)} measured {figure_text(cell, cell.main_series, cell.typical(cell.main_series))}"
            for cell in result.cells
            if cell.trials
        ]
        sentence = f"{listed(figures, 3)}." if figures else "Nothing was measured."
        return sentence + caveats, "slower" if result.failed else ""
    undecided = (each for each in compared if each.judgement.verdict == "inconclusive")
    first = next((found for found, _ in shown if found in compared), None) or next(undecided, compared[0])
    # Where the first calls and the later calls disagree, the answer gives both verdicts.
    same_cells = (each for each in result.comparisons if each is not first and each.cell_ids == first.cell_ids)
    sentences = [verdict_sentence(each) for each in (first, *(c for c in same_cells if c.first_call_discrepancy))]
    if len(compared) > len(sentences):
        tally = Counter(sorted((each.judgement.verdict for each in compared), reverse=True))
        sentences.append(f"Of {len(compared)} comparisons: {', '.join(f'{n} {word}' for word, n in tally.items())}.")
    return " ".join(sentences) + caveats, first.judgement.verdict


def _lead(analysed: AnalysedRun, shown: Gaps) -> Iterator[Block]:
    for comparison, diagnosis in shown[:1]:
        proof = analysed.explanation.answer_to(comparison) if analysed.explanation else None
        if proof:
            yield Paragraph(explanations.sentence(comparison, proof), "by experiment")
        if proof and (fix := explanations.fix_of(proof)):
            yield Code(str(fix), "toml")
        elif diagnosis.findings and diagnosis.findings[0].status != "refuted":
            yield from gaps.finding_blocks(diagnosis.findings[0], with_evidence=False)


def _gap_section(comparison: Comparison, diagnosis: Diagnosis, place: int) -> Section:
    is_whole, gap = place < _MOST_WHOLE_GAPS, diagnosis.gap
    blocks: list[Block] = []
    if gap and gap.hotspots:
        blocks.append(gaps.hotspot_table(gap.hotspots, (gap.fast.name, gap.slow.name), 40 if is_whole else 4))
    else:
        lines = stuck_lines(diagnosis.stuck, whole=True) if diagnosis.stuck else where_lines(gap)
        blocks.append(Code(click.unstyle("\n".join(lines))))
    for finding in diagnosis.findings[: None if is_whole else 1]:
        blocks += gaps.finding_blocks(finding, with_evidence=is_whole)
    if is_whole:
        blocks += gaps.flames(gap) if gap else []
        differences = gaps.difference_table(notable_differences(diagnosis), comparison.names, 25)
        blocks += filled(Section("What differs", [differences]))
    return Section(gap_title(comparison), blocks, is_folded=place > 0, is_detail=place >= 3)


def _experiments(analysed: AnalysedRun) -> Iterator[Block]:
    if analysed.bisection:
        header, *rows = bisections.version_rows(analysed.bisection)
        yield Table.of(header, rows)
    for comparison in analysed.result.comparisons:
        if analysed.explanation and (answer := analysed.explanation.answer_to(comparison)):
            styled_rows = explanations.experiment_rows(answer, *contrasted(comparison.fast_and_slow))
            header, *rows = ([click.unstyle(text) for text in row] for row in styled_rows)
            yield Paragraph(explanations.sentence(comparison, answer), points=list(answer.inquiry.immovable))
            yield Table.of([header[0], "rounds", "speed-up", "interval", "recovers", "outcome"], rows)


def _problems(analysed: AnalysedRun) -> Iterator[Block]:
    for where, problem in named_problems(analysed.result.evidence, analysed.result.cells):
        yield Paragraph(f"{where}: {problem.message}", "error", [problem.hint] if problem.hint else [])
        if problem.last_lines:
            yield Code("\n".join(problem.last_lines))
    warnings = bisections.run_warnings(analysed.result, analysed.bisection)
    yield Table.of(["warning", "summary"], [[each.kind, each.summary] for each in warnings], _MOST_WARNINGS)


def _command(analysed: AnalysedRun) -> list[str]:
    """Returns the command line that would measure this run again."""
    run, bisection = analysed.result.evidence.run, analysed.evidence.run.bisection
    spec, words = stored_spec(run), ["fleet", "run", "spec.toml"]
    # A rerun of a bisection measures two versions that the spec does not name, so only `rerun` can repeat it.
    if run.repeats and not set(analysed.result.variants) <= set(spec.get("variants") or ["default"]):
        return ["fleet", "rerun", run.id]
    if analysed.bisection:
        library = bisection.library
        source = f"{library.channel}:{library.package}#{library.file}"
        extras = f"[{','.join(bisection.extras)}]" if bisection.extras else ""
        if bisection.package:
            subject = ["--package", bisection.package + extras]
        else:
            subject = ["--library", f"{library.pattern}={source}" if library.pattern else source]
        words = ["fleet", "bisect", "spec.toml", *subject, "--good", bisection.good, "--bad", bisection.bad]
        if bisection.variant not in ("", "default"):
            words += ["--variant", bisection.variant]
    # Any --host replaces all of the spec's hosts, so each host must be named.
    if spec.get("hosts", ["local"]) != list(run.hosts):
        words += [word for host in run.hosts for word in ("--host", host)]
    return words + [word for override in run.overrides for word in ("--set", override)]


def _spec(analysed: AnalysedRun, home: Home) -> Iterator[Block]:
    run = analysed.result.evidence.run
    yield Code(run.spec_text.strip(), "toml")
    for name, source in entry_sources(analysed.result.evidence, home).items():
        yield Section(name, [Code(source.strip(), "python")])
    yield Code(shlex.join(_command(analysed)), "sh")


def run_page(analysed: AnalysedRun, home: Home) -> Page:
    result, evidence = analysed.result, analysed.evidence
    shown = sorted(diagnosed_gaps(result, analysed.explanation), key=lambda gap: _severity(gap[0]))
    sentence, tone = _answer(analysed, shown)
    started = f"{datetime.fromtimestamp(evidence.started, UTC):%Y-%m-%d %H:%M} UTC"
    parts = [f"run {evidence.run.id}", started, evidence.status, f"fleet {evidence.run.fleet_version}"]
    why: list[Block] = [_gap_section(*each, place) for place, each in enumerate(shown[:_MOST_GAPS])]
    if len(shown) > _MOST_GAPS:
        why.append(Paragraph(f"`fleet show {evidence.run.id} --hotspots` has all {len(shown)} gaps."))
    table = cells.other_comparisons(result)
    is_aside = bool(result.primary) and len(table.rows) > _MOST_UNFOLDED
    others: Block = Section("Other comparisons", [table], is_folded=True) if is_aside else table
    methods = [Paragraph(sentence) for sentence in method_sentences(result.evidence.plans)]
    sections = filled(
        Section("Results", [cells.results_table(result), *methods, others]),
        Section("Warnings and errors" if result.failed else "Warnings", list(_problems(analysed))),
        Section("Trials", list(cells.plots(result)), is_detail=True),
        Section("Where the time went", why),
        cells.op_section(result),
        cells.kernel_section(result),
        *cells.fact_sections(result),
        Section("Experiments", list(_experiments(analysed))),
        Section("Spec", list(_spec(analysed, home))),
    )
    return Page(evidence.run.name, " · ".join(parts), sentence, tone, list(_lead(analysed, shown)), sections)

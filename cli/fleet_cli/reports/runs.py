"""The page of a run."""

import math
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime

import click

from fleet_cli.render import units
from fleet_cli.render.diagnosis.gaps import title, where_lines
from fleet_cli.render.diagnosis.stuck import stuck_lines
from fleet_cli.render.results.summary import figure_text, variant_names
from fleet_cli.render.searches import bisections, explanations
from fleet_cli.reports import cells, gaps
from fleet_cli.reports.page import Block, Code, Page, Paragraph, Section, Table, Tone, filled
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.experiments.explanation import diagnosed
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.quoting import entry_sources, stored_spec
from fleet_coordinator.wording.names import contrasted, full_name, listed
from fleet_coordinator.wording.units import counted

Gaps = list[tuple[Comparison, Diagnosis]]
# The others get their first finding and a few hotspots.
_MOST_WHOLE_GAPS = 8
_MOST_GAPS = 200
_MOST_WARNINGS = 300
_MOST_UNFOLDED = 12


def _gaps(analysed: AnalysedRun) -> Gaps:
    """The worst of the primary ones first."""

    def rank(found: Comparison) -> tuple[object, ...]:
        size = abs(math.log(found.judgement.ratio)) if found.judgement.ratio else math.inf
        return not found.primary, found.kind == "matrix", found.judgement.verdict != "slower", -size

    every = diagnosed(analysed.result, analysed.explanation)
    return sorted(
        (each for each in every if each[0].shows_gap and each[0].is_diagnosed), key=lambda each: rank(each[0])
    )


def _sentence(found: Comparison) -> str:
    before, after = contrasted([found.baseline.cell, found.candidate.cell])
    where = title(found).partition(" is slower than ")[2].removeprefix(contrasted(explanations.ends_of(found))[0])
    if found.shows_gap:
        words, _, notes = click.unstyle(units.verdict(found.judgement)).partition(found.judgement.verdict)
        return f"{after} is {words}{found.judgement.verdict} than {before}{where}{notes}."
    if found.judgement.verdict == "same":
        return f"{after} is as fast as {before}{where}."
    return f"It is not settled whether {after} is as fast as {before}{where}."


def _answer(analysed: AnalysedRun, shown: Gaps) -> tuple[str, Tone]:
    result = analysed.result
    if analysed.bisection:
        return bisections.headline(analysed.bisection), ""
    compared = result.primary or [each for each in result.comparisons if each.kind == "host"]
    compared = [each for each in compared if each.rounds or each.shows_gap]
    failed = [cell for cell in result.cells if cell.problem]
    failures = f" {counted(len(failed), 'cell')} of {len(result.cells)} failed." * bool(failed)
    failures += {"interrupted": " The run was interrupted.", "running": " The run is still going on."}.get(
        result.evidence.status, ""
    )
    if not compared:
        figures = [
            f"{full_name(c.cell)} measured {click.unstyle(figure_text(c, c.main_series))}"
            for c in result.cells
            if c.trials
        ]
        return (
            f"{listed(figures, 3)}." if figures else "Nothing was measured."
        ) + failures, "slower" if result.failed else ""
    verdicts = [each.judgement.verdict for each in compared]
    undecided = (each for each in compared if each.judgement.verdict == "inconclusive")
    first = next((found for found, _ in shown if found in compared), None) or next(undecided, compared[0])
    tally = ", ".join(
        f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(sorted(verdicts, reverse=True))
    )
    # Where the first call and the later ones tell different stories, the answer gives both.
    twins = (
        c for c in result.comparisons if c.first_call_discrepancy and c is not first and c.cell_ids == first.cell_ids
    )
    sentences = [_sentence(each) for each in (first, *twins)]
    if len(verdicts) > len(sentences):
        sentences.append(f"Of {len(verdicts)} comparisons: {tally}.")
    return " ".join(sentences) + failures, first.judgement.verdict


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
        before, after = contrasted([comparison.baseline.cell, comparison.candidate.cell])
        telling = [
            each for each in diagnosis.differences if each.touches_hotspot or each.kind not in ("library", "build")
        ]
        blocks += gaps.flames(gap) if gap else []
        blocks += filled(Section("What differs", [gaps.difference_table(telling, (before, after), 25)]))
    return Section(title(comparison), blocks, is_folded=place > 0, is_detail=place >= 3)


def _experiments(analysed: AnalysedRun) -> Iterator[Block]:
    if analysed.bisection:
        header, *rows = bisections.version_rows(analysed.bisection)
        yield Table.of(header, rows)
    for comparison in analysed.result.comparisons if analysed.explanation else ():
        if analysed.explanation and (answer := analysed.explanation.answer_to(comparison)):
            names = contrasted(explanations.ends_of(comparison))
            header, *rows = (
                [click.unstyle(text) for text in row] for row in explanations.experiment_rows(answer, *names)
            )
            yield Paragraph(explanations.sentence(comparison, answer), points=list(answer.inquiry.immovable))
            yield Table.of([header[0], "rounds", "speed-up", "interval", "recovers", "outcome"], rows)


def _problems(analysed: AnalysedRun) -> Iterator[Block]:
    result = analysed.result
    problems = [(name, host.problem) for name, host in result.evidence.hosts.items()]
    problems += [
        (full_name(c.cell), c.problem) for c in result.cells if c.problem != result.evidence.hosts[c.cell.host].problem
    ]
    for where, problem in problems:
        if problem:
            yield Paragraph(f"{where}: {problem.message}", "error", [problem.hint] * bool(problem.hint))
            yield from [Code("\n".join(problem.last_lines))] * bool(problem.last_lines)
    warnings = [*(bisections.bisection_warnings(analysed.bisection) if analysed.bisection else []), *result.warnings]
    yield Table.of(["warning", "summary"], [[each.kind, each.summary] for each in warnings], _MOST_WARNINGS)


def _command(analysed: AnalysedRun) -> list[str]:
    run, bisection = analysed.result.evidence.run, analysed.evidence.run.bisection
    spec, words = stored_spec(run), ["fleet", "run", "spec.toml"]
    # The spec alone does not have the two versions of a repeated bisection.
    if run.repeats and not set(variant_names(analysed.result)) <= set(spec.get("variants") or ["default"]):
        return ["fleet", "rerun", run.id]
    if analysed.bisection:
        library = bisection.library
        source = f"{library.pattern}=" * bool(library.pattern) + f"{library.channel}:{library.package}#{library.file}"
        package = bisection.package + f"[{','.join(bisection.extras)}]" * bool(bisection.extras)
        subject = ["--package", package] if package else ["--library", source]
        words = ["fleet", "bisect", "spec.toml", *subject, "--good", bisection.good, "--bad", bisection.bad]
        words += ["--variant", bisection.variant] * (bisection.variant not in ("", "default"))
    # One --host replaces all of the spec's.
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
    result, evidence, shown = analysed.result, analysed.evidence, _gaps(analysed)
    sentence, tone = _answer(analysed, shown)
    started = f"{datetime.fromtimestamp(evidence.started, UTC):%Y-%m-%d %H:%M} UTC"
    parts = [f"run {evidence.run.id}", started, evidence.status, f"fleet {evidence.run.fleet_version}"]
    why: list[Block] = [_gap_section(*each, place) for place, each in enumerate(shown[:_MOST_GAPS])]
    why += [Paragraph(f"`fleet show {evidence.run.id} --hotspots` has all {len(shown)} gaps.")] * (
        len(shown) > _MOST_GAPS
    )
    table = cells.other_comparisons(result)
    is_aside = bool(result.primary) and len(table.rows) > _MOST_UNFOLDED
    others: Block = Section("Other comparisons", [table], is_folded=True) if is_aside else table
    return Page(
        evidence.run.name,
        " · ".join(parts),
        sentence,
        tone,
        list(_lead(analysed, shown)),
        filled(
            Section("Results", [cells.results_table(result), others]),
            Section("Warnings and errors" if result.failed else "Warnings", list(_problems(analysed))),
            Section("Trials", list(cells.plots(result)), is_detail=True),
            Section("Where the time went", why),
            cells.op_section(result),
            cells.kernel_section(result),
            *cells.fact_sections(result),
            Section("Experiments", list(_experiments(analysed))),
            Section("Spec", list(_spec(analysed, home))),
        ),
    )

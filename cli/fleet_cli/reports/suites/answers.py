"""Words the verdict on a whole suite, and its counts."""

from collections.abc import Iterator, Sequence

from fleet_cli.render.diagnosis.differences import change_text
from fleet_cli.render.searches import descents
from fleet_cli.render.searches.groups import stands_for_sentence
from fleet_cli.render.wording import suites
from fleet_cli.render.wording.gaps import shortened
from fleet_cli.render.wording.verdicts import verdict_words
from fleet_cli.reports.answers import STATUS_SENTENCES
from fleet_cli.reports.page import Paragraph, Tone
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted


def _count(comparisons: Sequence[Comparison]) -> int:
    return len({found.benchmark for found in comparisons})


def _are(count: int) -> str:
    return f"{count:,} {'is' if count == 1 else 'are'}"


def suite_answer(result: Result) -> tuple[str, Tone]:
    assert result.suite
    judged = [found for found in suites.main_comparisons(result) if found.is_judged]
    slower, faster = ([each for each in judged if each.judgement.verdict == word] for word in ("slower", "faster"))
    total, doubtful = counted(len(result.suite.names), "benchmark"), _count(suites.doubtful(result))
    if not judged:
        timed = len({known.cell.benchmark for known in result.cells if known.trials})
        sentences = [f"Measured {timed:,} of {total}, and compared none." if timed else "Nothing was measured."]
    else:
        clauses = [f"{_are(_count(slower))} slower" if slower else f"none is {'proved ' if doubtful else ''}slower"]
        clauses += [f"{doubtful:,} {'more ' if slower else ''}may be"] if doubtful else []
        clauses += [f"{_are(_count(faster))} faster"] if faster else []
        last = f", and {clauses.pop()}" if clauses[1:] else ""
        sentences = [f"Of {total}, {', '.join(clauses)}{last}."]
    if slower:
        worst = result.groups[0].leader
        sentences.append(f"The worst is {verdict_words(worst.as_shown, worst.is_of_size)}.")
    if failed := {known.cell.benchmark for known in result.cells if known.problem}:
        sentences.append("The suite failed on a side." if "" in failed else f"{len(failed):,} failed.")
    elif result.failed:
        sentences.append("A host failed.")
    if result.suite.unfinished:
        sentences.append(f"{_are(len(result.suite.unfinished))} unfinished.")
    is_open = doubtful or result.suite.unfinished
    calm: Tone = "inconclusive" if is_open else "faster" if faster else "same" if judged else ""
    text = " ".join(sentences) + STATUS_SENTENCES.get(result.evidence.status, "")
    return text, "slower" if slower or result.failed else calm


def suite_lead(analysed: AnalysedRun) -> Iterator[Paragraph]:
    result = analysed.result
    by_sides: dict[str, list[Comparison]] = {}
    for found in suites.main_comparisons(result):
        by_sides.setdefault(suites.sides_text(result, found), []).append(found)
    yield from (Paragraph(suites.verdict_counts(own), sides) for sides, own in suites.folded(result, by_sides))
    if result.groups and result.groups[0].is_regression:
        group = result.groups[0]
        place = f", in {shortened(group.hotspot.name)}" if group.hotspot else ""
        yield Paragraph(shortened(group.leader.benchmark) + place, "the worst")
    if result.groups and len(by_sides) == 1:
        chosen = "package", "variable", "cpu", "gpu", "setting"
        if differing := [each for each in result.groups[0].members[0][1].differences if each.kind in chosen]:
            yield Paragraph(listed([*map(change_text, differing)]), "differs")
    for descent in analysed.explanation.descents if analysed.explanation else ():
        yield Paragraph(descents.headline(descent), "by bisection")
    for descent in analysed.leaders_of_result:
        record = descent.first.record
        sentences = descents.headline(descent), stands_for_sentence(record.group, "bisected")
        yield Paragraph(f"{shortened(record.benchmark)}: {' '.join(filter(None, sentences))}", "by bisection")

"""Words the answer at the top of a run's page."""

import math
from collections import Counter

from fleet_cli.render.searches import descents
from fleet_cli.render.wording.gaps import verdict_sentence
from fleet_cli.render.wording.members import search_sentence
from fleet_cli.render.wording.results import figure_text
from fleet_cli.render.wording.verdicts import verdict_text
from fleet_cli.reports.outliers import outlier_answer
from fleet_cli.reports.page import Tone
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.catalogue.listings import series_title, verdict_word
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.wording.names import full_name, listed
from fleet_coordinator.wording.units import counted
from fleet_proto.series import SeriesName

STATUS_SENTENCES = {"interrupted": " The run was interrupted.", "running": " The run is still going on."}
_MOST_LARGE_GAPS = 5


def severity(found: Comparison) -> tuple[object, ...]:
    """Sorts the headline's gaps first, and then slowdowns before speed-ups, and large gaps before small ones."""
    size = abs(math.log(found.judgement.ratio)) if found.judgement.ratio else math.inf
    return not found.primary, not found.is_large, found.kind == "matrix", found.judgement.verdict != "slower", -size


def _clause(found: Comparison) -> str:
    name = series_title(found.baseline, found.series)
    return f"{name} is {verdict_text(found.judgement, found.is_of_size)}"


def _large_gap_sentences(large: list[Comparison], told: list[Comparison]) -> list[str]:
    """Names the worst large gap of each series that `told` leaves out."""
    worst: dict[tuple[SeriesName, str], Comparison] = {}
    for found in (*told, *large):
        worst.setdefault((found.series, found.judgement.verdict), found)
    untold = [found for found in worst.values() if all(found is not each for each in told)]
    shown = untold[:_MOST_LARGE_GAPS]
    clauses = [_clause(found) for found in shown if found.cell_ids == told[0].cell_ids]
    sentences = [f"In {told[0].names[1]}, {', and '.join(clauses)}."] if clauses else []
    sentences += [verdict_sentence(found) for found in shown if found.cell_ids != told[0].cell_ids]
    if rest := len(untold) - len(shown):
        sentences.append(f"The results have {counted(rest, 'more large gap')}.")
    return sentences


def _verdicts(result: Result, compared: list[Comparison]) -> tuple[str, Tone]:
    large = sorted((each for each in result.comparisons if each.is_large), key=severity)
    gaps = sorted((each for each in compared if each.shows_gap and each.is_diagnosed), key=severity)
    beside_large = [each for each in compared if large and each.cell_ids == large[0].cell_ids]
    undecided = [each for each in compared if each.judgement.verdict == "inconclusive"]
    first = (gaps or beside_large or undecided or compared)[0]
    # Where the first calls and the later calls disagree, the answer gives both verdicts.
    same_cells = (each for each in result.comparisons if each is not first and each.cell_ids == first.cell_ids)
    told = [first, *(each for each in same_cells if each.first_call_discrepancy)]
    sentences = [*map(verdict_sentence, told), *_large_gap_sentences(large, told)]
    if len(compared) > len(told):
        tally = Counter(sorted(map(verdict_word, compared), reverse=True))
        sentences.append(f"Of {len(compared)} comparisons: {', '.join(f'{n} {word}' for word, n in tally.items())}.")
    return " ".join(sentences), (large[0] if large and not first.shows_gap else first).judgement.verdict


def answer_of(analysed: AnalysedRun) -> tuple[str, Tone]:
    result = analysed.result
    if analysed.bisection:
        return descents.headline(analysed.bisection), ""
    searches = analysed.explanation.member_searches if analysed.explanation else []
    if not result.primary and (proved := [search_sentence(search) for search in searches if search.causes]):
        return " ".join(proved), "slower"
    compared = result.primary or [each for each in result.comparisons if each.kind == "host"]
    compared = [each for each in compared if each.is_judged]
    failed = sum(1 for cell in result.cells if cell.problem)
    caveats = f" {counted(failed, 'cell')} of {len(result.cells)} failed." if failed else ""
    caveats += STATUS_SENTENCES.get(result.evidence.status, "")
    deeper = [*map(descents.headline, analysed.explanation.descents if analysed.explanation else ())]
    if result.host_kinds:
        # The variants' verdicts follow the outliers, and lead where there are none.
        of_variants = [_verdicts(result, compared)] if compared and result.primary else []
        parts = [outlier_answer(result), *of_variants][:: 1 if result.outliers else -1]
        return " ".join([*(text for text, _ in parts), *deeper]) + caveats, parts[0][1]
    if not compared:
        figures = [
            f"{full_name(cell.cell)} measured {figure_text(cell, cell.main_series, cell.typical(cell.main_series))}"
            for cell in result.cells
            if cell.trials
        ]
        sentence = f"{listed(figures, 3)}." if figures else "Nothing was measured."
        return sentence + caveats, "slower" if result.failed else ""
    sentences, tone = _verdicts(result, compared)
    return " ".join([sentences, *deeper]) + caveats, tone

"""Groups the gaps that have the same causes, on several hosts or in several series, so that those are told once."""

from fleet_coordinator.analysis.experiments.answers import Answer
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison

Told = tuple[Comparison, Answer]


def grouped_answers(result: Result, explanation: Explanation) -> list[list[Told]]:
    """Returns each answered gap in one group. The first of a group has the fullest answer."""
    groups: list[list[Told]] = []
    told = [(each, answer) for each in result.comparisons if (answer := explanation.answer_to(each))]
    if result.suite:
        places = {id(answer): place for place, answer in enumerate(explanation.answers)}
        told.sort(key=lambda each: places[id(each[1])])
    for comparison, answer in sorted(told, key=lambda each: each[1].inquiry.is_secondary):
        alike = (group for group in groups if _repeats((comparison, answer), group[0]))
        if group := next(alike, None):
            group.append((comparison, answer))
        else:
            groups.append([(comparison, answer)])
    return groups


def _repeats(later: Told, first: Told) -> bool:
    """Whether the later answer names the same causes as the first, and no other code."""
    return bool(first[1].proofs) and _causes(*later) == _causes(*first) and _code(later[1]) <= _code(first[1])


def _causes(comparison: Comparison, answer: Answer) -> object:
    changes = {(cause.change.key, cause.change.fast, cause.change.slow) for cause in answer.causes}
    return comparison.kind, [cell.variant for cell in comparison.fast_and_slow], len(answer.proofs), changes


def _code(answer: Answer) -> set[tuple[str, str]]:
    return {(each.edit.file, each.edit.name) for code in answer.code for each in code.proved}

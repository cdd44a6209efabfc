"""Words a judgement: its verdict with its ratio, and its interval."""

from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.wording.units import factor


def verdict_words(judgement: Judgement, of_memory: bool = False) -> str:
    """Returns text such as "2.00× slower". The ratio of a `faster` is inverted, since "0.50× faster" would mislead."""
    if of_memory:
        return verdict_words(judgement).replace("slower", "larger").replace("faster", "smaller")
    word, ratio, bounds = judgement.verdict, judgement.ratio, judgement.interval
    if word == "same" or (ratio is None and bounds is None):
        return word
    if ratio is None and bounds:
        return f"at least {factor(bounds[0] if word == 'slower' else 1 / (bounds[1] or 1))}× {word}"
    if word == "inconclusive":
        return f"inconclusive: {factor(ratio or 0)}×"
    return f"{factor(ratio if word == 'slower' else 1 / ratio)}× {word}" if ratio else word


def verdict_notes(judgement: Judgement) -> str:
    average = " on average" if judgement.statistic == "mean" else ""
    return f"{average} (provisional)" if judgement.provisional else average


def verdict_text(judgement: Judgement, of_memory: bool = False) -> str:
    return verdict_words(judgement, of_memory) + verdict_notes(judgement)


def interval_text(judgement: Judgement) -> str:
    low, high = judgement.interval or (0, None)
    if not (judgement.ratio and low and high):
        return ""
    if judgement.verdict == "faster":
        low, high = 1 / high, 1 / low
    return f"[{factor(low)}, {factor(high)}]"

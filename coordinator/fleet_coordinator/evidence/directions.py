"""Guesses whether a higher value of a metric is better, for specs that do not say."""

import functools
import re

_TIME = r"(?:[nuµμm]?s|[nuµμm]?secs?|(?:nano|micro|milli)?seconds?|millis|min(?:ute)?s?|h|hrs?|hours?|days?)"
_COUNTED = r"(?:tok|it|iter|img|req|[kmgt]i?b|\w+[^\W\dsiu]s)"
# Matches "samples/s", "requests per second", "images/GPU-hour", or a name such as tok_s.
_PER_TIME = re.compile(rf"(?:(?:/|\bper ) ?(?:[cg]pu |core |node )?|\b{_COUNTED} (?=(?:s|sec)$)){_TIME}\b")
_TIME_UNIT = re.compile(rf"(?:^|[ (\[]){_TIME}\b")
_RATE_UNIT = re.compile(r"\b(?:[fqrtisw]ps|iops|mips|[kmgt]?(?:[bp]ps|flops|hz)|[kmgt]ops|[rtqw]pm)\b|^ops$")
_COST_WORD = re.compile(
    r"\b(?:(?<!real )time|latency|duration|elapsed|took|wait|delay|overhead|memory(?! bandwidth))\b"
)
_RATE_WORD = re.compile(
    r"\b(?:rate(?! limit)|speed|speedup|t(?:hr(?:ough|u)?)?put|goodput|bandwidth|(?:alg|bus)?bw|(?:frame|bit|hash)rate"
    r"|accuracy|efficiency|mfu)\b"
)
# For a rate of one of these, such as errors a second, lower is better.
_UNWANTED = re.compile(
    r"\b(?:err(?:or)?s?|fail(?:ure|ed)?s?|faults?|miss(?:es|ed)?|loss|lost|drop(?:s|ped)?|timeouts?|retr(?:y|ies)"
    r"|retransmits?|reject(?:s|ed|ions?)?|stalls?|switches|evictions?|leak(?:s|ed)?|cost|usd|dollars)\b"
)

# The next three match parts of a metric's own pattern: the group that captures the figure, spacing, and wildcards.
_FIGURE_GROUP = r"\(\?P<value>", r"(?<!\\)\((?:\?P<(?!unit>)\w+>|(?!\?))"
_SPACE = re.compile(r"(?:\\[stb]|\[(?:\\[st]|[ :=])+\])[*+?]*|\(\?(?:P<\w+>|[a-z]*:|[a-z]+\))")
_WILDCARD = re.compile(r"(?<!\\)(?:\\[dSw]|\[(?:\\.|[^\]])*\]|\.(?=[*+]))(?:[*+?]|\{[\d,]*\})*")


@functools.cache
def higher_is_better(name: str, pattern: str, unit: str) -> bool:
    """Goes by the first clue found in the unit, the pattern's text after the figure, its text before, or the name."""
    near, far, after = _text_around_figure(pattern)
    name, unit = _words(name), _words(unit)
    by_unit = next((clue for clue in (_by_unit(unit), _by_unit(after)) if clue is not None), None)
    label = near if near or by_unit is not None else far
    is_rate = next((clue for clue in (by_unit, _by_label(label), _by_label(name)) if clue is not None), False)
    counted = " ".join(after.split()[:1])
    return is_rate and not _UNWANTED.search(f"{unit} {counted} {label} {name}")


def _by_unit(text: str) -> bool | None:
    """Returns True for a rate, False for a time, and None if the text gives no clue."""
    if _PER_TIME.search(text):
        return True
    if _TIME_UNIT.match(text):
        return False
    return True if _RATE_UNIT.search(text) else None


def _by_label(text: str) -> bool | None:
    if _PER_TIME.search(text):
        return True
    if _TIME_UNIT.search(text) or _COST_WORD.search(text):
        return False
    return True if _RATE_UNIT.search(text) or _RATE_WORD.search(text) else None


def _words(text: str) -> str:
    """Returns the text in lower case, with snake_case and camelCase split into words."""
    return " ".join(re.sub(r"[_:=|-]|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).lower().split())


def _text_around_figure(pattern: str) -> tuple[str, str, str]:
    """Returns three pieces of the literal text in a metric's pattern.

    They are the label right before the figure, the label before any `.*` that leads up to the figure, and the text
    after the figure, which may be its unit.
    """
    starts = (re.search(group, pattern) for group in (*_FIGURE_GROUP, _WILDCARD.pattern))
    start = next((found.start() for found in starts if found), len(pattern))

    def clauses(part: str) -> list[str]:
        """Splits at wildcards and commas, which begin other figures, and drops fixed figures such as "100 req/s"."""
        plain = re.sub(r"[\\()?*+^$.]", "", _WILDCARD.sub(",", _SPACE.sub(" ", part)))
        return re.split(r"[,;]", re.sub(r"(?<!\w)\d+ ?[^\s\d,;:=]+", " ", plain))

    head = pattern[:start]
    near, far = (_words(clauses(text)[-1]) for text in (head, re.sub(r"(?:\.|\\D)[*+]\??$", "", head)))
    after = next((clause for clause in clauses(pattern[start:]) if re.search(r"[^\W\d]", clause)), "")
    # In "12 ms qps=", the last word is the next figure's label.
    return near, far, _words(re.sub(r"\S+ ?[:=]\s*$", "", after))

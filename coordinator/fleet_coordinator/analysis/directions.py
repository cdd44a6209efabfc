"""Whether more of a metric is better, where the spec does not say."""

import functools
import re

_TIME = r"(?:[nuµμm]?s|[nuµμm]?secs?|(?:nano|micro|milli)?seconds?|millis|min(?:ute)?s?|h|hrs?|hours?|days?)"
_COUNTED = r"(?:tok(?:en)?s?|it|iters?|samples|imgs?|images|req(?:uest)?s?|ops|rows|msgs?|frames|[kmgt]i?b|bytes)"
# As "samples/s", "requests per second", or a name such as tok_s.
_PER_TIME = re.compile(rf"(?:/|\bper |\b{_COUNTED} (?=(?:s|sec)$)) ?{_TIME}\b")
_TIME_UNIT = re.compile(rf"(?:^|[ (\[]){_TIME}\b")
_RATE_UNIT = re.compile(r"\b(?:[fqrtiswp]ps|iops|mips|[kmgt]?(?:bps|flops|ops|hz)|[rtqw]pm)\b")
_COST_WORD = re.compile(r"\b(?:time|latency|duration|elapsed|took|wait|delay|overhead|memory(?! bandwidth))\b")
_RATE_WORD = re.compile(
    r"\b(?:rate|speed|speedup|t(?:hr(?:ough|u)?)?put|goodput|bandwidth|(?:alg|bus)?bw|(?:frame|bit|hash)rate"
    r"|accuracy|efficiency|mfu)\b"
)
# A rate of these is better low.
_UNWANTED = re.compile(
    r"\b(?:err(?:or)?s?|fail(?:ure|ed)?s?|faults?|miss(?:es|ed)?|loss|lost|drop(?:s|ped)?|timeouts?|retr(?:y|ies)"
    r"|retransmits?|reject(?:s|ed|ions?)?|stalls?|switches|evictions?|leak(?:s|ed)?|cost|usd|dollars)\b"
)

_FIGURE_GROUP = r"\(\?P<value>", r"(?<!\\)\((?:\?P<(?!unit>)\w+>|(?!\?))"
_SPACE = re.compile(r"(?:\\[stb]|\[(?:\\[st]|[ :=])+\])[*+?]*|\(\?(?:P<\w+>|[a-z]*:|[a-z]+\))")
_WILDCARD = re.compile(r"(?<!\\)(?:\\[dSw]|\[(?:\\.|[^\]])*\]|\.(?=[*+]))(?:[*+?]|\{[\d,]*\})*")


@functools.cache
def higher_is_better(name: str, pattern: str, unit: str) -> bool:
    """The first clue decides: the unit, the pattern's text after the figure, its text before, and last the name."""
    before, after = _text_around_figure(pattern)
    name, unit = _words(name), _words(unit)
    clues = _by_unit(unit), _by_unit(after), _by_label(before), _by_label(name)
    is_rate = next((clue for clue in clues if clue is not None), False)
    counted = " ".join(after.split()[:1])
    return is_rate and not _UNWANTED.search(f"{unit} {counted} {before} {name}")


def _by_unit(text: str) -> bool | None:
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
    """In lower case, with the words of snake_case and camelCase apart."""
    return " ".join(re.sub(r"[_:=|-]|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).lower().split())


def _text_around_figure(pattern: str) -> tuple[str, str]:
    """The plain text on each side of the figure, as far as the next wildcard or comma, which begins another figure."""
    starts = (re.search(group, pattern) for group in (*_FIGURE_GROUP, _WILDCARD.pattern))
    start = next((found.start() for found in starts if found), len(pattern))

    def clauses(part: str) -> list[str]:
        plain = re.sub(r"[\\()?*+^$.]", "", _WILDCARD.sub(",", _SPACE.sub(" ", part)))
        return [_words(clause) for clause in re.split(r"[,;]", plain)]

    label = re.sub(r"(?:\.|\\D)[*+]\??$", "", pattern[:start])
    after = (clause for clause in clauses(pattern[start:]) if re.search(r"[^\W\d]", clause))
    return clauses(label)[-1], next(after, "")

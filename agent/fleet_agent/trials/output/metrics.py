"""Reads the metrics that a trial prints, and notices when its window opens and closes."""

from __future__ import annotations

import array
import asyncio
import collections
import contextlib
import difflib
import re
import signal
import time
from dataclasses import dataclass, field
from typing import Iterator, MutableSequence, Sequence

from fleet_agent.trials.output.quantities import base_unit, read_quantity
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Metric, Recipe
from fleet_proto.schema.evidence_pb2 import Series
from fleet_proto.series import SeriesName

_LINE_END = re.compile(rb"[\r\n]+")
# Colours, cursor movements and window titles.
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[(-+].|.)|\x08+")
_LONGEST_LINE = 16 * 1024
_MOST_SAMPLES = 10_000
_SECONDS_A_LINE = 2
_KEPT_LINES = 200
_NEAREST_LINES = 5


@dataclass
class _Figures:
    metric: Metric
    pattern: re.Pattern[str]
    unit: str
    samples: MutableSequence[float] = field(default_factory=lambda: array.array("d"))
    # The matches that gave a number, inside the window or not.
    matches: int = 0
    # The captured text and the line of the first few matches that gave no number.
    unread: list[tuple[str, str]] = field(default_factory=list)
    # The first line with a figure below zero.
    negative: str = ""


def _condensed(samples: Sequence[float], is_rate: bool) -> Sequence[float]:
    """Reduces the samples to at most _MOST_SAMPLES values that keep their median and their mean cost.

    Taking every n-th sample instead could miss a stall that comes at a fixed step.
    """
    if len(samples) <= _MOST_SAMPLES:
        return samples
    ordered = sorted(samples)
    edges = [place * len(ordered) // _MOST_SAMPLES for place in range(_MOST_SAMPLES + 1)]
    groups = (ordered[start:end] for start, end in zip(edges, edges[1:]))
    return [_harmonic_mean(group) if is_rate else sum(group) / len(group) for group in groups]


def _harmonic_mean(ordered: Sequence[float]) -> float:
    return ordered[0] if ordered[0] in (0, ordered[-1]) else len(ordered) / sum(1 / value for value in ordered)


class Metrics:
    def __init__(self, recipe: Recipe) -> None:
        self._figures = {}
        for metric in recipe.metrics:
            try:
                self._figures[metric.name] = _Figures(metric, re.compile(metric.pattern), metric.unit)
            except re.error as error:
                message = f"the agent's Python does not take the pattern of `{metric.name}`: {error}"
                raise FleetError(message, "write it without the syntax of newer Pythons") from None
        self._window = recipe.window if recipe.HasField("window") else None
        # The window's metric is matched first, so that a line's other metrics fall on the same side of its edge.
        self._in_order = sorted(self._figures.items(), key=lambda item: item[0] != recipe.window.metric)
        self._unread = b""
        self._lines = 0
        # The metric that is being matched, and the line.
        self._matching = "", ""
        self.is_stuck = False
        self._first_lines: list[str] = []
        self._last_lines: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
        # The time of each match of the window's metric, starting with the last skipped match.
        self.moments: list[float] = []
        # The time of the latest match of the window's metric, or before any match, of the latest output.
        self.last_progress = time.monotonic()
        self.opened, self.closed = asyncio.Event(), asyncio.Event()

    def add(self, data: bytes) -> None:
        if self._figures and not (self.closed.is_set() or self.is_stuck):
            *lines, rest = _LINE_END.split(self._unread + data)
            self._unread = rest[-_LONGEST_LINE:]
            with self._regex_timeout():
                for line in lines:
                    self._read(line)
        if not self.matches:
            self.last_progress = time.monotonic()

    @contextlib.contextmanager
    def _regex_timeout(self) -> Iterator[None]:
        """Sets `is_stuck` if one line takes seconds. A backtracking regex blocks the agent until a signal stops it."""
        seen = -1

        def check(*_: object) -> None:
            nonlocal seen
            if seen == self._lines:
                raise TimeoutError
            seen = self._lines

        signal.signal(signal.SIGVTALRM, check)
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_A_LINE, _SECONDS_A_LINE)
        try:
            yield
        except TimeoutError:
            self.is_stuck = True
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def finish(self) -> None:
        self.add(b"\n")

    @property
    def matches(self) -> int:
        """The number of matches of the window's metric so far."""
        return self._figures[self._window.metric].matches if self._window else 0

    def _read(self, data: bytes) -> None:
        if not data or self.closed.is_set():
            return
        line = _ESCAPE.sub("", data[-_LONGEST_LINE:].decode(errors="replace"))
        (self._first_lines if len(self._first_lines) < _KEPT_LINES else self._last_lines).append(line[:300])
        window = self._window
        self._lines += 1
        for name, figures in self._in_order:
            self._matching = name, line
            for match in figures.pattern.finditer(line):
                value = self._value(figures, match, line)
                if value is None:
                    continue
                figures.matches += 1
                if window and name == window.metric:
                    self._step()
                if not window or window.skip < self.matches <= window.skip + window.count:
                    figures.samples.append(value)

    @staticmethod
    def _value(figures: _Figures, match: re.Match[str], line: str) -> float | None:
        named = match.groupdict()
        text = named.get("value") or next((group for group in match.groups() if group is not None), match.group())
        text += named.get("unit") or ""
        if not (figures.matches or figures.metric.unit):
            figures.unit = base_unit(text, figures.metric.higher_is_better)
        value = read_quantity(text, figures.unit)
        if value is None and re.match(r"\s*-", text) and read_quantity(text.replace("-", "", 1), figures.unit):
            figures.negative = figures.negative or line[:300]
        elif value is None and len(figures.unread) < _NEAREST_LINES:
            figures.unread.append((text[:60], line[:300]))
        return value

    def _step(self) -> None:
        assert self._window
        self.last_progress, end = time.monotonic(), self._window.skip + self._window.count
        if self._window.skip <= self.matches <= end:
            self.moments.append(self.last_progress)
            self.opened.set()
        if self.matches >= end:
            self.closed.set()

    def series(self) -> list[Series]:
        return [
            Series(
                name=str(SeriesName.metric(name)),
                samples=_condensed(figures.samples, figures.metric.higher_is_better),
                higher_is_better=figures.metric.higher_is_better,
                unit=figures.unit,
            )
            for name, figures in self._figures.items()
            if figures.samples
        ]

    def shortfall(self) -> FleetError | None:
        """Returns why the output so far does not give all metrics or a whole window, or None if it does."""
        window = self._window
        if self.is_stuck:
            message = f"the pattern of `{self._matching[0]}` takes seconds over one line"
            return FleetError(message, "rewrite it without one repetition inside another", [self._matching[1][:300]])
        for name, figures in self._in_order:
            if figures.negative:
                return FleetError(
                    f"`{name}` has a figure below zero, of which there is no ratio",
                    "if that stands for no figure, let the pattern take only digits after the text before them",
                    [figures.negative],
                )
            if not figures.matches and figures.unread:
                return FleetError(
                    f"the pattern of `{name}` captured `{figures.unread[0][0]}`, which is no number",
                    "put its first ( ) around the number",
                    [line for _, line in figures.unread],
                )
            if not figures.matches:
                lines = self._nearest(figures.metric.pattern)
                return FleetError(
                    f"the pattern of `{name}`, {figures.metric.pattern}, matched no line"
                    + (": nothing was printed" if not lines else ""),
                    "these are the nearest lines; `fleet logs` has more" if lines else "is the output sent to a file?",
                    lines,
                )
            if window and not self.closed.is_set():
                needed = window.skip + window.count
                return FleetError(
                    f"`{name}` gave only {figures.matches} of the {needed} matches that the window needs",
                    "lower the window's `skip` or `count`, or make the job longer",
                    [*self._first_lines, *self._last_lines][-_NEAREST_LINES:],
                )
            if not figures.samples:
                return FleetError(f"`{name}` never matched inside the window", "raise the window's `count`")
        return None

    def _nearest(self, pattern: str) -> list[str]:
        """Returns the lines most like the pattern's literal text. Lines that differ only in numbers count once."""
        plain = re.sub(r"\\[A-Za-z]|\[[^\]]*\]|\?P<\w+>|[\\()+*?^$|]", "", pattern).lower()
        lines = {re.sub(r"[\d.]+", "0", line): line for line in (*self._first_lines, *self._last_lines) if line.strip()}

        def nearness(line: str) -> tuple[int, bool]:
            matcher = difflib.SequenceMatcher(None, plain, line.lower(), autojunk=False)
            return sum(block.size**2 for block in matcher.get_matching_blocks()), bool(re.search(r"\d", line))

        return sorted(lines.values(), key=nearness, reverse=True)[:_NEAREST_LINES]

"""Progress on stderr: lines that update in place on a terminal, and plain lines anywhere else."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from fleet_cli.render.errors import error_lines
from fleet_cli.render.text import clean
from fleet_cli.render.units import duration, size, verdict
from fleet_cli.terminal import prompts
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.progress import Progress, Wait
from fleet_proto.errors import FleetError

if TYPE_CHECKING:
    from rich.progress import TaskID

_PLAIN_SECONDS = 5
_PLAIN_SECONDS_IN_ONE_PLACE = 30
_MOST_LIVE_LINES = 12


def _sentence(text: str, done: int, total: int, unit: str) -> str:
    if unit == "round":
        return f"round {done} of {total}"
    if not done:
        return text
    return f"{text}: {size(done)}" + (f" of {size(total)}" if total else "")


def _wait_sentence(wait: Wait) -> str:
    def whole(seconds: float) -> str:
        return f"{seconds:.0f}s" if seconds < 59.5 else duration(seconds)

    parts = [f"{wait.ahead} ahead in the queue"] if wait.ahead else []
    if wait.seconds >= 1:
        parts.append(f"{whole(wait.seconds)} so far")
    if wait.total_seconds >= wait.seconds + 1:
        parts.append(f"{whole(wait.total_seconds)} with earlier waits")
    return f"waiting for the machine: {', '.join(parts)}".removesuffix(": ")


def _verdict_line(host: str, candidate: str, baseline: str, judgement: Judgement, next_step: str) -> str:
    return clean(f"{host}: {candidate} against {baseline}: {click.unstyle(verdict(judgement))}; {next_step}")


class _Errors:
    """Many cells often fail for one reason, and its details are worth reading once."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def lines(self, where: str, error: FleetError) -> list[str]:
        lines = error_lines(error.problem, where, whole=error.message not in self._seen)
        self._seen.add(error.message)
        return lines


class PlainProgress:
    def __init__(self) -> None:
        self._errors = _Errors()
        self._asides: set[tuple[str, str]] = set()
        # Lines that came while the user was being asked something.
        self._held: list[str] | None = None
        self._last: dict[str, tuple[object, str, float]] = {}
        # By host: the wait that was last printed, and when.
        self._waits: dict[str, tuple[Wait, float]] = {}

    def show(self, topic: str, text: str, done: int = 0, total: int = 0, *, unit: str = "bytes") -> None:
        """A new step is printed at once, a step's advance every few seconds, and an aside only once."""
        if unit == "aside":
            if (topic, text) not in self._asides:
                self._asides.add((topic, text))
                self._print(clean(f"{topic}: {text}"))
            return
        step, sentence = (total if unit == "round" else text), _sentence(text, done, total, unit)
        last_step, last_sentence, when = self._last.get(topic, (None, "", 0))
        if step != last_step or (sentence != last_sentence and time.monotonic() > when + _PLAIN_SECONDS):
            self._last[topic] = step, sentence, time.monotonic()
            begins = step != last_step and unit == "bytes" and done
            self._print(
                clean(f"{topic}: {text}{f' ({size(total)})' if total else ''}" if begins else f"{topic}: {sentence}")
            )

    def wait(self, host: str, wait: Wait | None) -> None:
        """Two commands that take turns wait in every round, so only some waits get a line."""
        if wait is None:
            return
        now = time.monotonic()
        if host in self._waits:
            last, when = self._waits[host]
            is_same_wait = now - wait.seconds <= when
            if is_same_wait and wait.ahead != last.ahead:
                pause = 1
            elif is_same_wait and last.seconds >= 1:
                pause = _PLAIN_SECONDS_IN_ONE_PLACE
            else:
                pause = _PLAIN_SECONDS
            if now < when + pause:
                return
        self._waits[host] = wait, now
        self._print(clean(f"{host}: {_wait_sentence(wait)}"))

    def verdict(self, host: str, candidate: str, baseline: str, judgement: Judgement, next_step: str) -> None:
        self._print(_verdict_line(host, candidate, baseline, judgement, next_step))

    def clear(self, topic: str) -> None:
        self._last.pop(topic, None)

    def error(self, where: str, error: FleetError) -> None:
        self._print("\n".join(self._errors.lines(where, error)))

    async def ask(self, prompt: str, secret: bool, /) -> str | None:
        held: list[str] = []
        self._held = held
        try:
            return await prompts.ask(prompt, secret)
        finally:
            self._held = None
            for text in held:
                self._print(text)

    def close(self) -> None:
        self._last.clear()

    def _print(self, text: str) -> None:
        if self._held is not None:
            self._held.append(text)
            return
        with contextlib.suppress(OSError):  # A closed terminal must not cost the run.
            click.echo(text, err=True)


class LiveProgress:
    """Redraws only when there is news, so that nothing runs beside a trial on this machine but what it causes."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        self._errors = _Errors()
        self._tasks: dict[str, tuple[TaskID, str]] = {}
        # By topic: what its line says when it is not waiting.
        self._sentences: dict[str, str] = {}
        self._drawn = 0.0
        self._display = progress.Progress(
            progress.TextColumn(
                "{task.description}", "bold", markup=False, table_column=Column(max_width=36, no_wrap=True)
            ),
            progress.BarColumn(20),
            progress.TextColumn("{task.fields[text]}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._display.start()

    def show(self, topic: str, text: str, done: int = 0, total: int = 0, *, unit: str = "bytes") -> None:
        task, before = self._tasks.get(topic) or (self._display.add_task(clean(topic), text="", visible=False), "")
        self._tasks[topic] = task, text
        sentence = _sentence(text, done, total, unit) + (f" · {text}" if unit == "round" else "")
        self._sentences[topic] = sentence
        visible = list(self._tasks).index(topic) < _MOST_LIVE_LINES
        self._display.update(
            task, completed=done - (unit == "round"), total=total or 1, text=clean(sentence), visible=visible
        )
        if visible and (text != before or time.monotonic() > self._drawn + 0.1):
            self._draw()

    def wait(self, host: str, wait: Wait | None) -> None:
        """The wait takes the place of the host's text, and its bar stays."""
        if host not in self._tasks:
            self.show(host, "")
        sentence = _wait_sentence(wait) if wait else self._sentences[host]
        self._display.update(self._tasks[host][0], text=clean(sentence))
        self._draw()

    def clear(self, topic: str) -> None:
        if topic in self._tasks:
            self._display.remove_task(self._tasks.pop(topic)[0])
            self._draw()

    def verdict(self, host: str, candidate: str, baseline: str, judgement: Judgement, next_step: str) -> None:
        self._print(_verdict_line(host, candidate, baseline, judgement, next_step))

    def error(self, where: str, error: FleetError) -> None:
        self._print("\n".join(self._errors.lines(where, error)))

    async def ask(self, prompt: str, secret: bool, /) -> str | None:
        self._display.stop()
        try:
            return await prompts.ask(prompt, secret)
        finally:
            self._display.start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._display.stop()

    def _print(self, text: str) -> None:
        from rich.text import Text

        with contextlib.suppress(OSError):
            self._display.console.print(Text.from_ansi(text), soft_wrap=True)

    def _draw(self) -> None:
        if not self._display.live.is_started:
            return
        self._drawn = time.monotonic()
        with contextlib.suppress(OSError):
            self._display.refresh()


@contextlib.contextmanager
def open_progress() -> Iterator[Progress]:
    live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    progress: Progress = LiveProgress() if live else PlainProgress()
    with contextlib.closing(progress):
        yield progress

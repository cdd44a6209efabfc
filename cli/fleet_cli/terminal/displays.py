"""Shows progress on stderr: as lines that update in place on a terminal, and as plain lines anywhere else."""

import contextlib
import os
import sys
import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import click

from fleet_cli.render.errors import error_lines
from fleet_cli.render.text import clean
from fleet_cli.terminal import prompts
from fleet_cli.terminal.wording import describe, describe_with_bytes, describe_with_line
from fleet_coordinator import progress
from fleet_coordinator.wording.units import size

if TYPE_CHECKING:
    from rich.progress import TaskID

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_LINES_OF_A_STALLED_WAIT = 30
_MAX_LIVE_LINES = 12


class Display(ABC):
    """A `Progress` that prints errors and early verdicts as lasting lines, and leaves other events to subclasses."""

    def __init__(self) -> None:
        self._seen_errors: set[str] = set()

    def report(self, event: progress.ProgressEvent) -> None:
        with contextlib.suppress(OSError):  # A closed terminal must not end the run.
            if isinstance(event, progress.Failed):
                # Many cells often fail for one reason, so its details are printed only once.
                is_new = event.error.message not in self._seen_errors
                self._seen_errors.add(event.error.message)
                self._print("\n".join(error_lines(event.error.problem, event.topic, is_new)))
            elif isinstance(event, progress.GapFound):
                self._print(clean(f"{event.topic}: {describe(event)}"))
            else:
                self._update(event)

    @abstractmethod
    async def ask(self, prompt: str, secret: bool, /) -> str | None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _update(self, event: progress.ProgressEvent) -> None: ...

    @abstractmethod
    def _print(self, text: str) -> None: ...


class PlainDisplay(Display):
    """Prints a new step at once, and a step's advance only every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_once: set[str] = set()
        # Lines that are held back while the user is being asked something.
        self._held: list[str] | None = None
        # By topic: the step that was last printed, its text, and when.
        self._steps: dict[str, tuple[object, str, float]] = {}
        # By host: the wait that was last printed, and when.
        self._waits: dict[str, tuple[progress.Waiting, float]] = {}

    def _update(self, event: progress.ProgressEvent) -> None:
        match event:
            case progress.Working() | progress.Deploying():
                is_transfer = event.done_bytes and event.total_bytes
                first = f"{describe(event)} ({size(event.total_bytes)})" if is_transfer else describe(event)
                self._advance(event.topic, describe(event), first, describe_with_bytes(event))
            case progress.Compiling():
                self._advance(event.topic, describe(event), describe(event), describe_with_line(event))
            case progress.TrialBegan():
                self._advance(event.topic, event.goal, describe(event), describe(event))
            case progress.Sweeping() | progress.Confirming():
                self._advance(event.topic, type(event), describe(event), describe(event))
            case progress.Waiting():
                self._wait(event)
            case progress.Done():
                self._steps.pop(event.topic, None)
            case progress.WaitEnded():
                pass
            case _:
                line = clean(f"{event.topic}: {describe(event)}")
                if line not in self._printed_once:
                    self._printed_once.add(line)
                    self._print(line)

    def _advance(self, topic: str, step: object, first_text: str, text: str) -> None:
        last_step, last_text, when = self._steps.get(topic, (None, "", 0))
        if step != last_step or (text != last_text and time.monotonic() > when + _SECONDS_BETWEEN_LINES):
            self._steps[topic] = step, text, time.monotonic()
            self._print(clean(f"{topic}: {text if step == last_step else first_text}"))

    def _wait(self, wait: progress.Waiting) -> None:
        """Prints only some waits, because two commands that share a machine wait for each other in every round."""
        now = time.monotonic()
        if wait.topic in self._waits:
            last, when = self._waits[wait.topic]
            is_same_wait = now - wait.seconds <= when
            if is_same_wait and wait.ahead != last.ahead:
                pause = 1
            elif is_same_wait and last.seconds >= 1:
                pause = _SECONDS_BETWEEN_LINES_OF_A_STALLED_WAIT
            else:
                pause = _SECONDS_BETWEEN_LINES
            if now < when + pause:
                return
        self._waits[wait.topic] = wait, now
        self._print(clean(f"{wait.topic}: {describe(wait)}"))

    async def ask(self, prompt: str, secret: bool, /) -> str | None:
        self._held = []
        try:
            return await prompts.ask(prompt, secret)
        finally:
            held, self._held = self._held, None
            with contextlib.suppress(OSError):
                for text in held:
                    self._print(text)

    def close(self) -> None:
        self._steps.clear()

    def _print(self, text: str) -> None:
        if self._held is None:
            click.echo(text, err=True)
        else:
            self._held.append(text)


class LiveDisplay(Display):
    """Gives each topic a line with a bar. It redraws only on an event, since a timer could disturb a local trial."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn
        from rich.table import Column

        super().__init__()
        # By topic: its line, the step that the line shows, and its text outside a wait.
        self._lines: dict[str, tuple[TaskID, str, str]] = {}
        self._last_drawn = 0.0
        self._bars = Progress(
            TextColumn("{task.description}", "bold", markup=False, table_column=Column(max_width=36, no_wrap=True)),
            BarColumn(20),
            TextColumn("{task.fields[text]}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._bars.start()

    def _update(self, event: progress.ProgressEvent) -> None:
        topic = event.topic
        match event:
            case progress.Working() | progress.Deploying():
                self._set_line(topic, describe(event), describe_with_bytes(event), event.done_bytes, event.total_bytes)
            case progress.Compiling():
                self._set_line(topic, describe(event), describe_with_line(event))
            case progress.TrialBegan():
                self._set_line(topic, event.cell, f"{describe(event)} · {event.cell}", event.round - 1, event.goal)
            case progress.Sweeping():
                self._set_line(topic, describe(event), describe(event), event.done, event.total)
            case progress.Confirming():
                self._set_line(topic, event.benchmark, describe(event), event.number - 1, event.total)
            case progress.Waiting() | progress.WaitEnded():
                # A wait replaces only the line's text, so the bar keeps its place.
                if topic not in self._lines:
                    self._set_line(topic, "", "")
                line, _, text = self._lines[topic]
                self._bars.update(line, text=clean(describe(event) if isinstance(event, progress.Waiting) else text))
                self._draw()
            case progress.Done():
                if topic in self._lines:
                    self._bars.remove_task(self._lines.pop(topic)[0])
                    self._draw()
            case _:
                self._set_line(topic, describe(event), describe(event))

    def _set_line(self, topic: str, step: str, text: str, done: int = 0, total: int = 0) -> None:
        if topic not in self._lines:
            self._lines[topic] = self._bars.add_task(clean(topic), text="", visible=False), "", ""
        line, last_step, _ = self._lines[topic]
        self._lines[topic] = line, step, text
        visible = list(self._lines).index(topic) < _MAX_LIVE_LINES
        self._bars.update(line, completed=done, total=total or 1, text=clean(text), visible=visible)
        if visible and (step != last_step or time.monotonic() > self._last_drawn + 0.1):
            self._draw()

    async def ask(self, prompt: str, secret: bool, /) -> str | None:
        self._bars.stop()
        try:
            return await prompts.ask(prompt, secret)
        finally:
            self._bars.start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._bars.stop()

    def _print(self, text: str) -> None:
        from rich.text import Text

        self._bars.console.print(Text.from_ansi(text), soft_wrap=True)

    def _draw(self) -> None:
        if self._bars.live.is_started:
            self._last_drawn = time.monotonic()
            self._bars.refresh()


def open_display() -> contextlib.AbstractContextManager[Display]:
    is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return contextlib.closing(LiveDisplay() if is_live else PlainDisplay())

"""The options and the types of arguments that several commands share."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.shell_completion import CompletionItem

if TYPE_CHECKING:
    from fleet_coordinator.store.store import Store
    from fleet_proto.series import SeriesName

F = TypeVar("F", bound=Callable[..., Any])
# Pairs of a word and its description.
Choices = Iterable[tuple[str, str]]
_MAX_CHOICES = 50


class _CompletedFromStore(click.types.StringParamType):
    """A word that a shell can complete from the store. If the store cannot be read, nothing is offered."""

    def __init__(self, choices: Callable[["Store"], Choices]) -> None:
        self._choices = choices

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        from fleet_coordinator.store.store import open_store

        with contextlib.suppress(Exception), open_store() as store:
            fitting = (
                each for each in self._choices(store) if each[0].startswith(incomplete) and each[0].isprintable()
            )
            found = dict(itertools.islice(fitting, _MAX_CHOICES))
            return [CompletionItem(word, help=about if about.isprintable() else None) for word, about in found.items()]
        return []


def _runs(store: "Store") -> Choices:
    yield "last", "the newest run"
    yield from ((run.id, run.name) for run in store.headings())


def _hosts(store: "Store") -> Choices:
    saved = store.saved_hosts()
    tags = {f"tag:{tag}": "" for host in saved.values() for tag in host.tags}
    return ({"local": "this machine"} | {name: host.facts.arch for name, host in saved.items()} | tags).items()


RUN, HOST = _CompletedFromStore(_runs), _CompletedFromStore(_hosts)
NAME = _CompletedFromStore(lambda store: dict.fromkeys((run.name, "") for run in store.headings()))
INPUT_FILE = click.Path(path_type=Path, readable=False)

tag = click.option("--tag", "tags", multiple=True, metavar="TAG", help="Add the saved hosts with this tag. Repeatable.")
fail_on = click.option(
    "--fail-on",
    "gates",
    multiple=True,
    type=click.Choice(["slower", "phases", "setup", "first_call", "memory"]),
    help="Exit with 1 if a variant is worse than the baseline in this respect, or with 4 if the run cannot tell. "
    "`slower` covers the time, or the spec's metrics. Repeatable.",
)
override = click.option(
    "--set", "sets", multiple=True, metavar="KEY=VALUE", help="Override a key of the spec. Repeatable."
)
select = click.option(
    "--select", "patterns", multiple=True, metavar="PATTERN", help="Only the suite's benchmarks that match. Repeatable."
)
secret = click.option(
    "--set", "sets", multiple=True, metavar="KEY=VALUE", help="Supply a secret that the run got from --set. Repeatable."
)
metric = click.option(
    "--metric",
    metavar="SERIES",
    help="Follow this series: time, setup, first_call, peak_rss, memory_growth, peak_gpu_memory, phase:NAME or "
    "metric:NAME.",
)
DEFAULT_BUDGET = "30m"
budget = click.option(
    "--budget", default=DEFAULT_BUDGET, show_default=True, metavar="TIME", help="Measuring time for each host."
)


def hosts(default: str) -> Callable[[F], F]:
    text = f"Run on this host instead of {default}. Repeatable."
    return click.option("--host", "hosts", type=HOST, multiple=True, metavar="HOST", help=text)


def output(default: str) -> Callable[[F], F]:
    file = click.Path(readable=False, allow_dash=True, path_type=Path)
    return click.option("--output", "-o", type=file, metavar="FILE", help=f"The file to write. {default}")


def read_budget(text: str) -> float:
    from fleet_coordinator.errors import InputError
    from fleet_coordinator.spec.values import Field

    try:
        return Field(text, "--budget", ("budget",), Path()).seconds()
    except InputError:
        raise InputError(f"--budget: `{text}` is not a duration", "write it as 90s, 30m or 2h") from None


def read_metric(text: str | None) -> "SeriesName | None":
    from fleet_coordinator.errors import InputError
    from fleet_proto import series
    from fleet_proto.errors import as_text

    if text is None:
        return None
    name = series.SeriesName.parse(as_text(text))
    own = series.TIME, series.SETUP, series.FIRST_CALL, series.PEAK_RSS, series.MEMORY_GROWTH, series.GPU_MEMORY
    if name not in own and not (name.label and (name.is_phase or name.is_metric)):
        hint = f"give one of {', '.join(map(str, own))}, phase:NAME and metric:NAME"
        raise InputError(f"--metric: `{name}` is not the name of a series", hint)
    return name


def with_tags(names: tuple[str, ...], tags: tuple[str, ...]) -> list[str]:
    return [*names, *(f"tag:{tag}" for tag in tags)]


def examples(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def command(*example_lines: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Like `click.command`, but ends the help with examples and adds --json, which the function gets as `as_json`."""
    add_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
    epilog = examples(*example_lines)
    return lambda function: add_json(click.command(function.__name__.rstrip("_"), epilog=epilog)(function))


def with_select(sets: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """--select is short for an override of the spec's `select`."""
    return [*sets, *([f"select={json.dumps(patterns, ensure_ascii=False)}"] if patterns else [])]

"""Argument types that a shell can complete from the store. If the store cannot be read, they offer nothing."""

import contextlib
import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

if TYPE_CHECKING:
    from fleet_coordinator.store.store import Store

# Pairs of a word and its description.
Choices = Iterable[tuple[str, str]]
_MAX_CHOICES = 50


class _CompletedFromStore(click.types.StringParamType):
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

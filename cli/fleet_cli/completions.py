"""Arguments that a shell can complete. A store that cannot be read only offers nothing."""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

if TYPE_CHECKING:
    from fleet_coordinator.store.store import Store

Choices = Iterable[tuple[str, str]]
_MOST_CHOICES = 50


class _Stored(click.types.StringParamType):
    def __init__(self, choices: Callable[["Store"], Choices]) -> None:
        self._choices = choices

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        import itertools

        from fleet_coordinator.store.store import open_store

        with contextlib.suppress(Exception), open_store() as store:
            fitting = (
                each for each in self._choices(store) if each[0].startswith(incomplete) and each[0].isprintable()
            )
            found = dict(itertools.islice(fitting, _MOST_CHOICES))
            return [CompletionItem(word, help=about if about.isprintable() else None) for word, about in found.items()]
        return []


def _runs(store: "Store") -> Choices:
    yield "last", "the newest run"
    yield from ((run, name) for run, name, _, _ in store.headings())


def _hosts(store: "Store") -> Choices:
    saved = store.saved_hosts()
    tags = {f"tag:{tag}": "" for host in saved.values() for tag in host.tags}
    return ({"local": "this machine"} | {name: host.facts.arch for name, host in saved.items()} | tags).items()


RUN, HOST = _Stored(_runs), _Stored(_hosts)
NAME = _Stored(lambda store: dict.fromkeys(((name, "") for _, name, _, _ in store.headings())))

"""One file for each command."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fleet_coordinator.store.store import Store

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
tag_option = click.option(
    "--tag", "tags", multiple=True, metavar="TAG", help="Add the saved hosts with this tag. Repeatable."
)
fail_on_option = click.option(
    "--fail-on", type=click.Choice(["slower"]), help="Exit with 1 if a primary comparison has this verdict."
)


def with_tags(names: tuple[str, ...], tags: tuple[str, ...]) -> list[str]:
    return [*names, *(f"tag:{tag}" for tag in tags)]


def examples(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


@contextlib.contextmanager
def open_store() -> Iterator["Store"]:
    from fleet_coordinator.home import Home
    from fleet_coordinator.store.store import Store

    with contextlib.closing(Store(Home.find())) as store:
        yield store

"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
tag_option = click.option(
    "--tag", "tags", multiple=True, metavar="TAG", help="Add the saved hosts with this tag. Repeatable."
)
fail_on_option = click.option(
    "--fail-on",
    "gates",
    multiple=True,
    type=click.Choice(["slower", "phases", "setup", "first_call", "memory"]),
    help="Exit with 1 if a variant is worse than the baseline in this respect, or with 4 if the run cannot tell. "
    "`slower` covers the time, or the spec's metrics. Repeatable.",
)
override_option = click.option(
    "--set", "sets", multiple=True, metavar="KEY=VALUE", help="Override a key of the spec. Repeatable."
)
secret_option = click.option(
    "--set", "sets", multiple=True, metavar="KEY=VALUE", help="Supply a secret that the run got from --set. Repeatable."
)
DEFAULT_BUDGET = "30m"
budget_option = click.option(
    "--budget", default=DEFAULT_BUDGET, show_default=True, metavar="TIME", help="Measuring time for each host."
)


def output_option(default: str) -> Callable[[F], F]:
    file = click.Path(readable=False, allow_dash=True, path_type=Path)
    return click.option("--output", "-o", type=file, metavar="FILE", help=f"The file to write. {default}")


def read_budget(text: str) -> float:
    from fleet_coordinator.errors import InputError
    from fleet_coordinator.spec.values import Field

    try:
        return Field(text, "--budget", ("budget",), Path()).seconds()
    except InputError:
        raise InputError(f"--budget: `{text}` is not a duration", "write it as 90s, 30m or 2h") from None


def with_tags(names: tuple[str, ...], tags: tuple[str, ...]) -> list[str]:
    return [*names, *(f"tag:{tag}" for tag in tags)]


def examples(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)

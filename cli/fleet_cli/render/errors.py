"""An error: where, the cause, what the program printed last, and the next step."""

import click

from fleet_cli.render.text import dim, joined, styled
from fleet_proto.schema.evidence_pb2 import Problem


def error_lines(problem: Problem, where: str = "", whole: bool = True) -> list[str]:
    first = joined(styled("error:", fg="red", bold=True), " ", f"{where}: " if where else "", problem.message)
    if not whole:
        return [first]
    printed = [joined(dim("  │ "), line) for line in problem.last_lines]
    return [first, *printed, *([joined("  ", problem.hint)] if problem.hint else [])]


def error_text(problem: Problem) -> str:
    """For JSON."""
    return "\n".join(filter(None, [problem.message, *problem.last_lines, problem.hint]))


def print_error(problem: Problem) -> None:
    click.echo("\n".join(error_lines(problem)), err=True)

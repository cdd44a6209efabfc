"""Prints errors and warnings. An error has its place, its cause, the last lines of output, and a hint."""

import click

from fleet_cli.render.text import dim, joined, styled
from fleet_proto.schema.evidence_pb2 import Problem


def error_lines(problem: Problem, where: str = "", whole: bool = True) -> list[str]:
    first = joined(styled("error:", fg="red", bold=True), " ", f"{where}: " if where else "", problem.message)
    if not whole:
        return [first]
    printed = [joined(dim("  │ "), line) for line in problem.last_lines]
    return [first, *printed, *([joined("  ", problem.hint)] if problem.hint else [])]


def warning_line(text: str) -> str:
    return joined(styled("warning:", fg="yellow", bold=True), " ", text)


def error_text(problem: Problem) -> str:
    """Returns the whole error as the one string that JSON documents hold."""
    return "\n".join(filter(None, [problem.message, *problem.last_lines, problem.hint]))


def print_error(problem: Problem) -> None:
    click.echo("\n".join(error_lines(problem)), err=True)

import shlex
from pathlib import Path

import click

from fleet_cli import options


@options.command(
    "fleet init train.py",
    "fleet init bench.py main .",
    "fleet init bench.py numpy==2.2.6 numpy==2.3.0",
    "fleet init benchmarks/ numpy==2.2.6 numpy==2.3.0",
    "fleet init bench.py theirs.txt mine.txt",
    "fleet init resnet50 dist/torch-old.whl dist/torch-new.whl",
)
@click.argument("words", metavar="[WHAT] [SIDE]...", nargs=-1)
@click.option("--output", "-o", type=click.Path(path_type=Path), default="spec.toml", show_default=True)
def init(words: tuple[str, ...], output: Path, as_json: bool) -> None:
    """Write a short spec to start from.

    WHAT is a script, a workload's file, a model, or a suite for pytest-benchmark, pytest-codspeed or asv: its file, its
    folder, its asv.conf.json or its project's folder. Without WHAT, the project's own suite is taken, and if there is
    none a small workload is written too.

    Each SIDE becomes a variant. It is NAME==VERSION, a wheel, or a source to build: a git ref of the project in this
    folder, `.` for its working tree, another project's folder, a git URL with an optional @REF, or an sdist. It may
    also be an environment: a venv's or conda's folder, an environment.yml, a lock file, or the output of `pip freeze`,
    `conda list` or collect_env. No file is ever overwritten. A file that would run nothing is refused.
    """
    from fleet_cli.outputs import print_result
    from fleet_cli.render.text import dim, heading, paragraphs
    from fleet_coordinator.starters.writer import write_starter

    starter = write_starter(words, output)
    spec = [f"  {line}".rstrip() for line in output.read_text(encoding="utf-8").splitlines()]
    files, next_step = list(map(str, starter.files)), dim(f"next: fleet run {shlex.quote(str(output))}")
    notes = [heading("Not reproduced, or guessed"), *(f"  {note}" for note in starter.notes)] if starter.notes else []
    blocks: list[list[str]] = [[f"Wrote {' and '.join(files)}:"], spec, notes, [next_step]]
    print_result(as_json, lambda: {"files": files, "notes": starter.notes}, lambda: paragraphs(blocks))

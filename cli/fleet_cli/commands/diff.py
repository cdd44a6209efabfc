from pathlib import Path

import click

from fleet_cli import options


@options.command(
    "fleet diff x86.sqlite kylin.sqlite", "fleet diff before/ after/ --kernels", "fleet diff theirs.txt .venv"
)
@click.argument("baseline", metavar="A", type=options.INPUT_FILE)
@click.argument("candidate", metavar="B", type=options.INPUT_FILE)
@click.option("--kernels", is_flag=True, help="Add every kernel, or every op of a CPU, side by side.")
@options.output("Also writes the page of `fleet report`: HTML, or markdown for a .md file.")
def diff(baseline: Path, candidate: Path, kernels: bool, output: Path | None, as_json: bool) -> None:
    """Compare profiler traces or environments that you have.

    A and B are two traces (torch.profiler's JSON, gzipped or not, or Nsight Systems' report or SQLite export), or two
    folders with a trace for each rank. A is the baseline. Traces without a GPU are compared by op.

    Or they are two environments, in any forms: a venv's or conda's folder, an environment.yml, a lock file, or the
    output of `pip freeze`, `pip list`, `conda list`, or PyTorch's or vLLM's collect_env.
    """
    from fleet_cli.outputs import print_result, write_text
    from fleet_cli.render.diagnosis import diffs
    from fleet_coordinator.diff.inputs import diff_files

    found = diff_files(baseline, candidate)
    if output:
        from fleet_cli.reports import html, markdown
        from fleet_cli.reports.diffs import diff_page

        if output.exists() and any(map(output.samefile, (baseline, candidate))):
            raise click.UsageError(f"-o {output} would overwrite one of the two that are compared")
        write_text(output, (markdown.as_markdown if output.suffix == ".md" else html.as_html)(diff_page(found)))
    print_result(as_json, lambda: diffs.diff_document(found), lambda: diffs.diff_lines(found, kernels))

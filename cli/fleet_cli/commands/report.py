from pathlib import Path

import click

from fleet_cli import options

_FORMATS = ("html", "markdown", "csv", "pyperf", "bencher")
_BY_SUFFIX = {".md": "markdown", ".markdown": "markdown", ".csv": "csv"}


@options.command(
    "fleet report last",
    "fleet report 7f3a --format markdown --select 'time_sort*'",
    "fleet report 7f3a --format pyperf --variant old -o old.json",
)
@click.argument("run", type=options.RUN)
@options.output("[default: fleet-ID.html, or stdout for the other formats]")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="[default: by the file's name, or html]")
@click.option("--host", type=options.HOST, metavar="HOST", help="For csv, pyperf and bencher: only this host's cells.")
@click.option("--variant", metavar="NAME", help="Likewise for a variant, which the benchmarks' names then omit.")
@options.select
def report(
    run: str,
    output: Path | None,
    form: str | None,
    host: str | None,
    variant: str | None,
    patterns: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write a run as a page to share, or as data.

    The HTML page is one file that needs no network. RUN is a run's id, a unique prefix of an id, or `last`.
    """
    from dataclasses import replace

    from fleet_cli.outputs import write_text
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.text import print_lines, print_text
    from fleet_cli.reports import data, html, markdown, runs
    from fleet_cli.reports.suites.pages import browser_page, pull_request_page
    from fleet_coordinator.catalogue.loading import load_analysed
    from fleet_coordinator.errors import InputError, suggest
    from fleet_coordinator.store.store import open_store

    if form is None and output and output.suffix.lower() == ".json":
        raise click.UsageError("a .json file needs --format pyperf or bencher; `fleet show --json` prints all of a run")
    form = form or _BY_SUFFIX.get(output.suffix.lower() if output else "", "html")
    chosen = {key: name for key, name in (("host", host), ("variant", variant)) if name is not None}
    is_page = form in ("html", "markdown")
    if chosen and is_page:
        raise click.UsageError("--host and --variant are for the formats csv, pyperf and bencher")
    with open_store() as store:
        analysed = load_analysed(store, store.find_run(run), with_traces=is_page)
    analysed = replace(analysed, result=analysed.result.selected(patterns))
    run, result = analysed.evidence.run.id, analysed.result
    for key, name in chosen.items():
        known = [getattr(each.cell, key) for each in result.cells]
        if name not in known:
            raise InputError(f"run {run} has no {key} `{name}`", suggest(name, known, f"{key}s"))
        result = replace(result, cells=[each for each in result.cells if getattr(each.cell, key) == name])

    if result.suite and form == "html":
        text = html.as_html(browser_page(analysed, store.home, patterns))
    elif result.suite and form == "markdown":
        text = markdown.as_markdown(pull_request_page(analysed, patterns))
    elif is_page:
        text = (html.as_html if form == "html" else markdown.as_markdown)(runs.run_page(analysed, store.home))
    elif form == "csv":
        text = data.as_csv(result)
    else:
        text = (data.as_pyperf if form == "pyperf" else data.as_bencher)(result, set(chosen))

    output = output or (Path(f"fleet-{run}.html") if form == "html" else None)
    file = None if output is None or str(output) == "-" else output
    if file:
        write_text(file, text)
    if as_json:
        print_document({"run": run, "file": file and str(file), "text": None if file else text})
    elif file:
        print_lines([str(file)] if file.is_file() else [])
    else:
        print_text(text.removesuffix("\n"))

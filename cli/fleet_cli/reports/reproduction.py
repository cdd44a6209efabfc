"""Builds the section with which a reader can measure a run again: its command, spec and files."""

import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from fleet_cli.reports.page import Block, Code, Paragraph, Row, Section, Table, code
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.quoting import QuotedFile, quoted_files, stored_spec
from fleet_proto.values import from_table

_LANGUAGES = {".py": "python", ".pyi": "python", ".pyx": "cython", ".yml": "yaml", ".cfg": "ini", ".h": "c"}
_LANGUAGES |= {f".{name}": name for name in ("c", "cpp", "sh", "toml", "json", "yaml", "ini", "sql", "xml")}
_MOST_NAMED_FILES = 100


def _command(analysed: AnalysedRun) -> list[str]:
    """Returns the command line that would measure this run again."""
    run, bisection = analysed.result.evidence.run, analysed.evidence.run.bisection
    spec, words = stored_spec(run), ["fleet", "run", "spec.toml"]
    # A rerun of a bisection measures two versions that the spec does not name, so only `rerun` can repeat it.
    if run.repeats and not set(analysed.result.variants) <= set(spec.get("variants") or ["default"]):
        return ["fleet", "rerun", run.id]
    if run.HasField("survey"):
        bisection = run.survey
    if analysed.bisection or run.HasField("survey"):
        library = bisection.library
        source = f"{library.channel}:{library.package}#{library.file}"
        extras = f"[{','.join(bisection.extras)}]" if bisection.extras else ""
        good, bad = bisection.good, bisection.bad
        if bisection.project:
            if path := bisection.path:
                good, bad = (bisection.commits[name].hash or "." for name in (path[0], path[-1]))
            subject = ["--repo", bisection.project]
        elif bisection.package:
            repo = bisection.repo or next((leg.project for leg in bisection.legs), "")
            subject = ["--package", bisection.package + extras, *(["--repo", repo] if repo else [])]
        else:
            subject = ["--library", f"{library.pattern}={source}" if library.pattern else source]
        words = ["fleet", "bisect", "spec.toml", *subject, "--good", good, "--bad", bad]
        if bisection.variant not in ("", "default"):
            words += ["--variant", bisection.variant]
        words += ["--select", bisection.benchmark] if bisection.benchmark else []
    # Any --host replaces all of the spec's hosts, so each host must be named.
    if spec.get("hosts", ["local"]) != list(run.hosts):
        words += [word for host in run.hosts for word in ("--host", host)]
    return words + [word for override in run.overrides for word in ("--set", override)]


def _without_fleet(evidence: RunEvidence, quoted: set[str]) -> list[Block]:
    """Says how a workload is called, since running its file does nothing."""
    workloads = (known.cell.recipe.workload for known in evidence.cells)
    entries = {
        (workload.path, workload.function) for workload in workloads if workload.path in quoted and workload.function
    }
    if len(entries) != 1:
        return []
    ((path, function),) = entries
    return [Paragraph(f"{function}() in {path} does the set-up, and returns the function that is timed.", "workload")]


def _environments(evidence: RunEvidence) -> dict[str, str]:
    """A run stores the packages that an `environment` gave, and not its file or folder."""
    named = (from_table(known.cell.settings).get("environment") for known in evidence.cells)
    return dict.fromkeys(filter(None, named), "it is an environment, of which the run keeps only the packages")


def _file_section(file: QuotedFile) -> Section:
    text = file.text.removesuffix("\n")
    language = _LANGUAGES.get(PurePosixPath(file.path).suffix, "")
    note: list[Block] = [Paragraph("Its secrets are replaced by placeholders.")] if file.is_masked else []
    return Section(file.path, [*note, Code(text, language) if text else Paragraph("This file is empty.")])


def _blocks(analysed: AnalysedRun, home: Home) -> Iterator[Block]:
    evidence = analysed.result.evidence
    quoted, omitted = quoted_files(evidence, home)
    omitted = _environments(evidence) | omitted
    yield Paragraph("With the files below in one folder, fleet installs each side's packages and measures again:")
    yield Code(shlex.join(_command(analysed)), "sh")
    yield from _without_fleet(evidence, {file.path for file in quoted})
    if omitted:
        rows: list[Row] = [[code(path), reason] for path, reason in omitted.items()]
        yield Table.of(["also needed", "why it is not shown"], rows, _MOST_NAMED_FILES)
    yield Section("spec.toml", [Code(evidence.run.spec_text.strip(), "toml")])
    yield from map(_file_section, quoted)


def command_blocks(analysed: AnalysedRun) -> list[Block]:
    """For a reader who has the files already."""
    return [Code(shlex.join(_command(analysed)), "sh"), Code(analysed.result.evidence.run.spec_text.strip(), "toml")]


def reproduction_section(analysed: AnalysedRun, home: Home) -> Section:
    return Section("How to reproduce", list(_blocks(analysed, home)))

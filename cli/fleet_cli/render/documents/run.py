"""The JSON document of a run."""

from fleet_cli.render.documents.bisections import bisection_fields, survey_fields
from fleet_cli.render.documents.builds import built_fields, commit_fields
from fleet_cli.render.documents.diagnoses import diagnosis_fields, observed_fields
from fleet_cli.render.documents.encoding import Document, timestamp
from fleet_cli.render.documents.members import group_fields, with_host_causes
from fleet_cli.render.documents.outliers import outlier_fields
from fleet_cli.render.documents.proofs import proof_fields
from fleet_cli.render.errors import error_text
from fleet_cli.render.searches.descents import run_warnings
from fleet_cli.render.wording.methods import method_reason
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.experiments.explanation import diagnosed
from fleet_coordinator.analysis.facts.conda import is_conda
from fleet_coordinator.analysis.facts.cpus import cpu_name
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import HostEvidence
from fleet_coordinator.evidence.series import calls_in, samples
from fleet_proto.conda_names import LOOSE_FILES
from fleet_proto.latencies import histogram
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.series import FIRST_CALL, GPU_MEMORY, MEMORY_GROWTH, PEAK_RSS, SETUP, TIME, SeriesName
from fleet_proto.values import from_table


def run_document(analysed: AnalysedRun) -> Document:
    evidence, result, bisection = analysed.evidence, analysed.result, analysed.bisection
    others = {name: host for other in result.evidence.other_runs.values() for name, host in other.hosts.items()}
    failed = {name: host for name, host in evidence.hosts.items() if host.problem}
    hosts = others | result.evidence.hosts | failed
    return {
        "run": evidence.run.id,
        "name": evidence.run.name,
        "status": evidence.status,
        "started": timestamp(evidence.started),
        "ended": None if evidence.ended is None else timestamp(evidence.ended),
        "explains": evidence.run.explains or None,
        "repeats": evidence.run.repeats or None,
        "spec_commit": commit_fields(result.evidence.run.commit),
        "spec_modified": result.evidence.run.is_modified,
        "builds": evidence.builds,
        **(bisection_fields(bisection) if bisection else {}),
        **(survey_fields(analysed.leaders) if evidence.run.HasField("survey") else {}),
        "warnings": [{"kind": each.kind, "summary": each.summary} for each in run_warnings(result, bisection)],
        "suite": _suite(result) if result.suite else None,
        "hosts": [_host(host) for host in hosts.values()],
        **outlier_fields(result),
        "groups": group_fields(result, analysed.explanation),
        "cells": [{"run": cell.cell.run or result.evidence.run.id, **_cell(cell)} for cell in result.cells],
        "comparisons": [
            _comparison(comparison, diagnosis, analysed)
            for comparison, diagnosis in diagnosed(result, analysed.explanation)
        ],
    }


def _suite(result: Result) -> Document:
    assert result.suite

    def place(known: CellEvidence) -> Document:
        return {"host": known.cell.host, "variant": known.cell.variant, "matrix": from_table(known.cell.matrix)}

    groups = [
        {
            "verdict": group.leader.judgement.verdict,
            "hotspot": group.hotspot.name if group.hotspot else None,
            "benchmarks": [found.benchmark for found, _ in group.members],
            "baseline": place(group.leader.baseline),
            "candidate": place(group.leader.candidate),
        }
        for group in result.groups
    ]
    one_sided = [{"benchmark": each.benchmark, "only_in": [*map(place, each.has)]} for each in result.suite.one_sided]
    return {"groups": groups, "one_sided": one_sided, "unfinished": result.suite.unfinished}


def _host(host: HostEvidence) -> Document:
    return {
        "host": host.name,
        "arch": host.welcome.facts.arch if host.welcome else None,
        "cpu": cpu_name(host.welcome.facts) if host.welcome else None,
        "gpus": [gpu.name for gpu in host.welcome.facts.gpus] if host.welcome else [],
        "emulated": host.welcome.facts.emulated if host.welcome else None,
        "error": error_text(host.problem) if host.problem else None,
    }


def cell_identity(cell: Cell) -> Document:
    place = {"host": cell.host, "arch": cell.arch or None, "variant": cell.variant}
    return {**place, "matrix": from_table(cell.matrix), "benchmark": cell.benchmark or None}


def _cell(known: CellEvidence) -> Document:
    cell = known.described.cell
    peak = known.typical(PEAK_RSS)
    return {
        **cell_identity(known.cell),
        "status": known.status,
        "skipped": known.skipped or None,
        "error": error_text(known.problem) if known.problem else None,
        "seconds": known.typical(TIME),
        "trials": len(known.trials),
        "calls": [calls_in(trial) for trial in known.trials.values()],
        "setup_seconds": known.typical(SETUP),
        "first_call_seconds": known.typical(FIRST_CALL),
        "peak_rss_bytes": None if peak is None else round(peak),
        "peak_gpu_memory_bytes": round(known.typical(GPU_MEMORY) or 0) or None,
        "memory_growth_bytes": round(known.typical(MEMORY_GROWTH) or 0) if known.grows else None,
        "phases": {name.label: known.typical(name) for name in known.phases},
        "metrics": {name.label: _metric(known, name) for name in known.metrics},
        "latencies": [list(pair) for pair in histogram(known.trials.values())] if known.kind.has_load else None,
        "samples": [samples(trial, TIME) for trial in known.trials.values()],
        "settings": from_table(cell.settings),
        "python": cell.recipe.environment.python.version or None,
        "packages": {package.name: package.version for package in cell.lock.packages if package.name != LOOSE_FILES},
        "inherited": [each.name for each in cell.lock.packages if each.inherited and each.name != LOOSE_FILES],
        "conda": [_conda(package) for package in cell.lock.packages if is_conda(package)],
        "unreproduced": list(cell.unreproduced),
        "built": [built_fields(package) for package in cell.lock.packages if package.HasField("build")],
        **observed_fields(known),
    }


def _conda(package: Package) -> Document:
    conda = package.conda
    fields = {"name": conda.name, "version": conda.version, "build": conda.build, "channel": conda.channel or None}
    return {"package": package.name, **fields}


def _metric(known: CellEvidence, series: SeriesName) -> Document:
    return {
        "value": known.typical(series),
        "unit": known.unit(series) or None,
        "better": "higher" if known.is_rate(series) else "lower",
        "samples": [samples(trial, series) for trial in known.trials.values()],
    }


def _comparison(comparison: Comparison, diagnosis: Diagnosis, analysed: AnalysedRun) -> Document:
    run = analysed.result.evidence.run.id

    def side(cell: Cell) -> Document:
        return {"run": cell.run or run, "host": cell.host, "variant": cell.variant, "matrix": from_table(cell.matrix)}

    judgement = comparison.as_measured
    proofs = proof_fields(comparison, analysed.explanation, analysed.result)
    return {
        "kind": comparison.kind,
        "benchmark": comparison.candidate.cell.benchmark or None,
        "primary": comparison.primary,
        "large": comparison.is_large,
        "paired": comparison.paired,
        "baseline": side(comparison.baseline.cell),
        "candidate": side(comparison.candidate.cell),
        "relative_to": comparison.relative_to,
        "standing": comparison.standing or None,
        "metric": str(comparison.series),
        "better": "higher" if comparison.baseline.is_rate(comparison.series) else "lower",
        "statistic": judgement.statistic,
        "verdict": judgement.verdict,
        "provisional": judgement.provisional,
        "ratio": judgement.ratio,
        "interval": list(judgement.interval) if judgement.interval else None,
        "rounds": comparison.rounds,
        "method": comparison.method,
        "method_reason": method_reason(analysed.result.evidence, comparison),
        **diagnosis_fields(comparison, diagnosis),
        **with_host_causes(proofs, comparison, analysed.explanation, analysed.result),
    }

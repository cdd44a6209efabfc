"""The JSON fields of the outliers among hosts of one kind."""

from dataclasses import asdict

from fleet_cli.render.documents.encoding import Document
from fleet_coordinator.analysis.outliers.survey import Outlier
from fleet_coordinator.analysis.result import Result
from fleet_proto.values import from_table


def outlier_fields(result: Result) -> Document:
    return {
        "host_kinds": [asdict(kind) for kind in result.host_kinds],
        "outliers": [_outlier(each) for each in result.outliers],
    }


def _outlier(outlier: Outlier) -> Document:
    comparison, judgement = outlier.comparison, outlier.comparison.as_measured
    cell = comparison.candidate.cell
    return {
        "host": outlier.host,
        "median_host": comparison.baseline.cell.host,
        "variant": cell.variant,
        "matrix": from_table(cell.matrix),
        "benchmark": cell.benchmark or None,
        "metric": str(comparison.series),
        "verdict": judgement.verdict,
        "provisional": judgement.provisional,
        "ratio": judgement.ratio,
        "interval": list(judgement.interval) if judgement.interval else None,
        "differences": [asdict(each) for each in outlier.differences],
    }

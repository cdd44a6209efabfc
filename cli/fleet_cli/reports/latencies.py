"""Plots the histograms of the latencies of servers under load."""

from collections.abc import Iterator

from fleet_cli.render.wording.results import cell_groups, figure_text
from fleet_cli.reports.page import Plot, Strip
from fleet_coordinator.analysis.result import Result
from fleet_proto.latencies import histogram
from fleet_proto.series import P50


def latency_plots(result: Result) -> Iterator[Plot]:
    """Gives each host and matrix point a plot, with all requests of each variant's trials."""
    for (host, point), cells in cell_groups(result).items():
        strips = [
            Strip(name, figure_text(cell, P50, result.figure(cell, P50)), [(count, value) for value, count in buckets])
            for name, cell in cells.items()
            if (buckets := histogram(cell.trials.values()))
        ]
        if strips:
            yield Plot(" · ".join(filter(None, [host, point, "requests by latency"])), strips, "s", is_histogram=True)

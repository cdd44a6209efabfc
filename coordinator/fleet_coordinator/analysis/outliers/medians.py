"""Chooses the median host for one figure."""

import math
from collections.abc import Sequence
from statistics import fmean, median, median_low

from fleet_coordinator.analysis.statistics import stalls, verdicts
from fleet_coordinator.analysis.statistics.intervals import Confidence, median_interval
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import summary
from fleet_proto.series import SeriesName

# Hosts this near to the middle, in logarithms, are all as good as the median.
_NEAR = 0.01


def log_costs(cell: CellEvidence, series: SeriesName, margin: float) -> list[float]:
    """Returns each trial's figure. Where calls stall, as under a CPU quota, all are raised by what the stalls add."""
    read = {number: cell.read(number, summary, series, cell.has_zeros(series)) for number in cell.trials}
    trials = {number: found for number, found in read.items() if found}
    long = [trials[number] for number in cell.long_trials if number in trials]
    added = fmean(each.mean - each.median for each in long) if long and stalls.stalls_alone(cell, series, margin) else 0
    return [each.median + added for each in trials.values()]


def median_place(hosts: Sequence[Sequence[float]]) -> int:
    """Returns the place of the median host, given the logarithms of each host's trials.

    Every comparison's interval includes that host's own. So a host with few trials is passed over, and of those that
    are about equally near to the middle, the steadiest is taken.
    """
    middles = [median(trials) for trials in hosts]
    middle = median_low(middles)
    enough = min(median_low(map(len, hosts)), Confidence(verdicts.ERROR).fewest_rounds)
    distances = {place: abs(middles[place] - middle) for place, trials in enumerate(hosts) if len(trials) >= enough}
    limit = min(distances.values()) + _NEAR

    def rank(place: int) -> tuple[float, float]:
        low, high = median_interval(hosts[place], verdicts.ERROR) or (-math.inf, math.inf)
        return high - low, distances[place]

    return min((place for place, distance in distances.items() if distance <= limit), key=rank)

"""The order in which a suite's suspects are confirmed."""

from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.analysis.suites.hosts import Line
from fleet_coordinator.analysis.suites.screening import Screening
from fleet_coordinator.runs.suites.suspects import Suspect


def test_a_large_improvement_goes_before_a_slight_regression_and_a_failure_last():
    def suspect(ratio):
        line = Line("variant", (), Screening("suspect", Judgement(ratio=ratio), 3))
        return Suspect(ratio, [line], None, can_move=True, is_finished=False)

    ranked = sorted(map(suspect, [None, 0.9, 1.05, 0.3, 1.5]), key=lambda each: each.rank)
    assert [each.name for each in ranked] == [1.5, 0.3, 1.05, 0.9, None]

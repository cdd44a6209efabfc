"""Checks on turns that compare CPU times, which other tests would change by taking the CPU."""

from tests.integration.test_alternation import assert_runs_whole


def test_a_program_that_runs_by_the_clock_runs_whole(fleet):
    assert_runs_whole(fleet, "end = time.time() + float(sys.argv[1])\nwhile time.time() < end: pass", "turns made")

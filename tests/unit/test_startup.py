"""A program's times, its native samples and its Python stacks agree on what start-up is."""

import pytest

from fleet_agent.processes.trees import ExitReport
from fleet_agent.profiling.startup import Startup, is_startup_stack


def test_the_main_phase_is_exactly_the_moments_outside_start_up_and_exit():
    # Overlapping spans of two processes, spans that pass both ends, a damaged line, and two processes' exits.
    notes = ["1 9 11", "1 12 14", "2 13 15", "2 13.5 13.7", "rubbish", "2 16 -1", "2 18.5 30", "1 19 -1"]
    startup = Startup(notes, ExitReport(pid=1, began=10, ended=20))
    assert (startup.seconds, startup.main_seconds) == (4.5, 4.5)
    moments = [10.05 + tenth / 10 for tenth in range(100)]
    assert sum(0.1 for moment in moments if not startup.is_outside_main(moment)) == pytest.approx(startup.main_seconds)


def test_only_an_import_that_the_hook_times_is_start_up_on_a_stack():
    importlib = "<frozen importlib._bootstrap>"
    unhooked = [("job.py", "<module>"), (importlib, "_find_and_load"), ("numpy/__init__.py", "<module>")]
    hooked = [unhooked[0], (importlib, "_timed_import"), *unhooked[1:]]
    assert is_startup_stack(hooked, is_main_thread=True)
    assert not is_startup_stack(hooked, is_main_thread=False)
    assert not is_startup_stack(unhooked, is_main_thread=True)

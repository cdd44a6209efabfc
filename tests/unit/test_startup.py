"""A program's times, its native samples and its Python stacks agree on what start-up is."""

import pytest

from fleet_agent.processes.pauses import Pauses
from fleet_agent.processes.trees import ExitReport
from fleet_agent.profiling.startup import Startup, is_startup_stack


def test_the_main_phase_is_exactly_the_moments_outside_start_up_and_exit():
    # Overlapping spans of two processes, spans that pass both ends, a damaged line, and two processes' exits.
    notes = ["1 10.5 11 1.5", "1 12 14 0", "2 13 15 0", "2 13.5 13.7 0", "rubbish"]
    notes += ["2 16 -1 0", "2 18.5 30 0", "1 19 -1 0"]
    startup = Startup(notes, ExitReport(pid=1, began=10, ended=20))
    assert (startup.seconds, startup.main_seconds) == (4.5, 4.5)
    moments = [10.05 + tenth / 10 for tenth in range(100)]
    assert sum(0.1 for moment in moments if not startup.is_outside_main(moment)) == pytest.approx(startup.main_seconds)


def test_pauses_count_neither_as_start_up_nor_as_the_main_phase(monkeypatch):
    pauses, moments = Pauses(), iter([11, 14, 17, 19])
    monkeypatch.setattr("time.monotonic", lambda: next(moments))
    for _ in range(2):
        pauses.begin()
        pauses.end()
    monkeypatch.undo()
    assert [pauses.own_time(moment) for moment in (10, 12, 15, 18, 20)] == [10, 11, 12, 14, 15]
    # The interpreter had run for two seconds when it reached the hook, with the first pause among them.
    startup = Startup(["1 15 16 2"], ExitReport(pid=1, began=10, ended=20), pauses.own_time)
    assert (startup.seconds, startup.main_seconds) == (3, 2)


def test_only_an_import_that_the_hook_times_is_start_up_on_a_stack():
    importlib = "<frozen importlib._bootstrap>"
    unhooked = [("job.py", "<module>", 1), (importlib, "_find_and_load", 2), ("numpy/__init__.py", "<module>", 3)]
    hooked = [unhooked[0], (importlib, "_timed_import", 4), *unhooked[1:]]
    assert is_startup_stack(hooked, is_main_thread=True)
    assert not is_startup_stack(hooked, is_main_thread=False)
    assert not is_startup_stack(unhooked, is_main_thread=True)

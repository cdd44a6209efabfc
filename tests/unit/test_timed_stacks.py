"""Which of py-spy's stacks belong to a benchmark that has a set-up before each call."""

import collections

from fleet_agent.profiling.stacks import Stack, of_timed_calls


def test_a_set_up_that_was_read_as_part_of_a_call_is_dropped():
    call = Stack((("/bench.py", "Sort.time_it", 9), ("/lib.py", "rarely_called", 3)))
    thread = Stack((("/python/threading.py", "Thread._bootstrap", 1), ("/lib.py", "work", 5)), is_other_thread=True)
    native = Stack((("/libm.so.6", "sin", 0),))
    torn = Stack((("/bench.py", "Sort.setup", 4),)), Stack((("/asv_runner.py", "_get_attr", 1),), is_other_thread=True)
    stacks = collections.Counter([call, call, thread, native, *torn])
    assert of_timed_calls(stacks, [("/bench.py", "Sort.time_it", 1)]) == {call: 2, thread: 1, native: 1}

"""The machine's lock serves in order of arrival, and a command shows its wait."""

import contextlib
import os
import pty
import re
import select
import signal

import pytest

from tests.rig.machine import Contender
from tests.rig.wheels import make_wheel
from tests.rig.workloads import ONE_ROUND, unprofiled


@pytest.fixture
def arrive():
    with contextlib.ExitStack() as stack:

        def start():
            contender = Contender()
            stack.callback(contender.kill)
            return contender

        yield start


def test_a_dozen_waiters_know_their_places_and_are_served_in_order(arrive):
    queue = [arrive() for _ in range(13)]
    assert [each.first_word for each in queue] == ["holding", *map(str, range(1, 13))]
    while len(queue) > 1:
        queue.pop(0).let_go()
        # One that got the machine out of turn would keep it, and this would never return.
        assert [each.says() for each in queue] == ["holding", *map(str, range(1, len(queue)))]


def test_the_queue_moves_up_when_a_waiter_or_the_holder_is_killed(arrive):
    holder, first, second, third = (arrive() for _ in range(4))
    second.kill()
    assert third.says() == "2"
    holder.kill()
    assert (first.says(), third.says()) == ("holding", "1")
    assert arrive().first_word == "2"
    first.kill()
    assert third.says() == "holding"


def test_a_suspended_waiter_is_passed_over_and_keeps_its_place(arrive):
    holder, suspended, second, third = (arrive() for _ in range(4))
    suspended.process.send_signal(signal.SIGSTOP)
    holder.let_go()
    second.wait_until("holding")
    suspended.process.send_signal(signal.SIGCONT)
    late = arrive()
    assert late.first_word == "3"
    third.kill()
    second.let_go()
    suspended.wait_until("holding")


def read_until(descriptor, pattern):
    text = ""
    while not re.search(pattern, text):
        assert select.select([descriptor], [], [], 120)[0], text
        data = os.read(descriptor, 65536)
        assert data, text
        text += data.decode(errors="replace")
    return text


def shown_wait(fleet, arrive, *arguments, on_terminal=False):
    """Runs a command behind a holder and a waiter, until it has shown its place and how long it has waited."""
    holder = arrive()
    holder.wait_until("holding")
    waiter = arrive()
    ours, theirs = pty.openpty() if on_terminal else os.pipe()
    process = fleet.start(*arguments, stderr=theirs, variables={"TERM": "xterm", "COLUMNS": "120"})
    os.close(theirs)
    # Other tests share the machine's lock, and may stand in the queue too.
    text = read_until(ours, r"waiting for the machine: ([2-9]|\d\d) ahead in the queue, \d+s so far")
    holder.kill()
    waiter.kill()
    with contextlib.suppress(OSError):
        while os.read(ours, 65536):
            pass
    os.close(ours)
    process.communicate()
    return text, process.returncode


SLEEPS = "import time\ndef build(seconds=0.001):\n    return lambda: time.sleep(seconds)"


def test_run_shows_its_wait_in_plain_lines_and_explain_on_a_terminal(fleet, arrive):
    fleet.write("bench.py", SLEEPS)
    fleet.write(
        "spec.toml", f'workload = "bench.py"\nvariants = {{ a = {{}}, b.params.seconds = 0.01 }}\n{unprofiled(8)}'
    )
    text, status = shown_wait(fleet, arrive, "run", "spec.toml")
    assert (status, "\x1b" in text) == (0, False)
    assert re.search(r"^local: waiting for the machine: \d+ ahead in the queue$", text, re.MULTILINE)
    text, _ = shown_wait(fleet, arrive, "explain", "last", "--budget", "1s", on_terminal=True)
    assert "\x1b" in text


def test_bisect_shows_its_wait(fleet, arrive):
    for version in ("1.0", "2.0"):
        make_wheel(fleet.folder / "links", "queued", version)
    fleet.write("bench.py", SLEEPS)
    fleet.write(
        "spec.toml", 'workload = "bench.py"\nindex_url = "links"\nfind_links = ["links"]\nextra_index_urls = []'
    )
    arguments = "bisect", "spec.toml", "--package", "queued", "--good", "1.0", "--bad", "2.0", "--budget", "1s"
    assert "local: waiting" in shown_wait(fleet, arrive, *arguments)[0]


@pytest.mark.parametrize("step", ['setup = "true"', 'files = ["large"]'], ids=["setup lines", "a large transfer"])
def test_a_wait_outside_any_job_is_shown_too(fleet, arrive, step):
    (fleet.folder / "large").write_bytes(os.urandom(9 << 20))
    fleet.write("spec.toml", f'command = "true"\n{step}\n{ONE_ROUND}')
    text, status = shown_wait(fleet, arrive, "run", "spec.toml", on_terminal=True)
    assert (status, "building" in text) == (0, False)

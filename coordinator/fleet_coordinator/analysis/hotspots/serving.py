"""Narrows a server's profile to the processes that answer requests."""

import copy
from collections import Counter

from fleet_proto.schema.evidence_pb2 import Profile, PythonStack

# A supervisor sleeps for this share of its life.
_ASLEEP = 0.9


def of_serving_processes(profile: Profile) -> Profile:
    """Puts the workers in the place of a supervisor, so that their wait for the next request counts as the server's."""
    # An idle helper, such as multiprocessing's resource tracker, is only ever seen in one place.
    places = Counter(stack.process for stack in profile.stacks)
    workers = {place for place, process in enumerate(profile.processes) if process.is_worker and places[place] > 1}
    parents = [place for place, process in enumerate(profile.processes) if not process.is_worker]
    if not (workers and parents and all(_only_supervises(profile, place) for place in parents)):
        return profile
    narrowed = copy.deepcopy(profile)
    del narrowed.stacks[:]
    for stack in (stack for stack in profile.stacks if stack.process in workers):
        # A worker may have a thread that only waits for its supervisor's pings.
        if not (stack.other_thread and _last_file(profile, stack) == "multiprocessing/connection.py"):
            narrowed.stacks.append(stack)
    for process in narrowed.processes:
        process.is_worker, process.waited, process.name = False, 0, profile.processes[parents[0]].name
    return narrowed


def _last_file(profile: Profile, stack: PythonStack) -> str:
    return profile.functions[stack.functions[-1]].file if stack.functions else ""


def _only_supervises(profile: Profile, place: int) -> bool:
    """On a busy machine, a process that waits for a CPU does not count as asleep, so its stack is asked too."""
    own = (stack for stack in profile.stacks if stack.process == place and not stack.other_thread)
    usual = max(own, key=lambda stack: stack.samples, default=None)
    is_waiting = usual is not None and _last_file(profile, usual) == "threading.py"
    return is_waiting or profile.processes[place].waited > _ASLEEP

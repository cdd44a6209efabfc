"""Narrows a server's profile to the processes that answer requests."""

import copy
import re

from fleet_proto.protocol import CLIENT
from fleet_proto.schema.evidence_pb2 import Profile, PythonStack

# A supervisor sleeps for this share of its life, or is found in one place in this share of its samples.
_NEARLY_ALL = 0.9
# The pauses of py-spy, and waits for a CPU, do not count as sleep. So one that stays in one place need sleep only this.
_MOSTLY = 0.5
_WAITS_FOR_WORK = re.compile(r"(threading|queue|selectors|(concurrent/futures|multiprocessing)/\w+)\.py")


def of_serving_processes(profile: Profile) -> Profile:
    """Puts the workers in the place of a supervisor, so that their wait for the next request counts as the server's."""
    served = {place: process for place, process in enumerate(profile.processes) if process.name != CLIENT}
    workers = {place for place, process in served.items() if process.is_worker and _works(profile, place)}
    parents = [place for place, process in served.items() if not process.is_worker]
    if not (workers and parents and all(_only_supervises(profile, place) for place in parents)):
        return profile
    narrowed = copy.deepcopy(profile)
    del narrowed.stacks[:]
    for stack in (stack for stack in profile.stacks if stack.process in workers or stack.process not in served):
        # A worker may have a thread that only waits for its supervisor's pings.
        if not (stack.other_thread and _last_file(profile, stack) == "multiprocessing/connection.py"):
            narrowed.stacks.append(stack)
    for process in (narrowed.processes[place] for place in served):
        process.is_worker, process.waited, process.name = False, 0, profile.processes[parents[0]].name
    return narrowed


def _last_file(profile: Profile, stack: PythonStack) -> str:
    return profile.functions[stack.functions[-1]].file if stack.functions else ""


def _works(profile: Profile, place: int) -> bool:
    """An idle helper, such as multiprocessing's resource tracker, is seen in one place, or only waiting for work."""
    files = [_last_file(profile, stack) for stack in profile.stacks if stack.process == place]
    return len(files) > 1 and not all(map(_WAITS_FOR_WORK.fullmatch, files))


def _only_supervises(profile: Profile, place: int) -> bool:
    own = [stack for stack in profile.stacks if stack.process == place and not stack.other_thread]
    usual, waited = max(own, key=lambda stack: stack.samples, default=None), profile.processes[place].waited
    if usual is None or waited > _NEARLY_ALL:
        return waited > _NEARLY_ALL
    stays = usual.samples > _NEARLY_ALL * sum(stack.samples for stack in own)
    return _last_file(profile, usual) == "threading.py" or (stays and waited > _MOSTLY)

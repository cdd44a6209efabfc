"""The slow side is not working harder: it sleeps, on a socket, a lock, a child process or a timer."""

import re

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import (
    EXPLAIN,
    package_clause,
    remedy_for,
    suspect_package,
)
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.frames import Function, Stack, python_part
from fleet_coordinator.analysis.hotspots.hotspot import totals
from fleet_coordinator.analysis.hotspots.stacks import Stacks, is_waiting
from fleet_coordinator.analysis.hotspots.system import asleep

# What a thread waits for, by its state, or better by a pattern for a standard module or a symbol at its stack's end.
_BY_STATE = {"lock": "for a lock", "sleep": "in a sleep", "child": "for a child process", "io": "for input or output"}
_BY_FRAME = {
    r"^(subprocess|multiprocessing/(popen_\w+|process|connection))\.py|^os\.py:(read|close)": "for a child process",
    r"^(socket|ssl)\.py|:_*(libc_)?(recv|accept|connect|sock_\w+|getaddrinfo)": "for a socket",
    r"^asyncio/base_events\.py:.*_run_once|^uvloop|^loop:": "in its event loop, for a socket or a timer",
    r"^threading\.py:(Thread\.)?join": "for a thread to end",
    r"^multiprocessing/pool\.py|^concurrent/futures/": "for a pool of workers",
    r"^queue\.py": "for a queue",
    r":_*f(data)?sync": "for a disk",
}
_MOST_THREADS = 3
# The threads to which a server hands its requests, and what such a thread waits for, by its last symbols.
_POOL = re.compile(r"socketserver\.py|concurrent/futures/thread\.py|anyio/.*")
_STATE_BY_SYMBOL = {"sleep": r"sleep", "lock": r"acquire_lock|sem_\w*wait|futex"}


def _site(stack: Stack) -> Stack:
    """Returns the end of a stack, from its innermost function outside the standard library."""
    own = [at for at, function in enumerate(stack) if function.package != "python" and not function.library]
    return stack[own[-1] if own else 0 :]


def _costliest_sites(before: dict[Stack, float], after: dict[Stack, float]) -> list[tuple[Stack, float]]:
    """Returns, for each function that waits longer, its costliest site and its extra seconds, the most first."""
    old, new = (totals((python_part(_site(s))[:1], t) for s, t in side.items()) for side in (before, after))
    sites = {python_part(_site(stack))[:1]: _site(stack) for stack in sorted(after, key=after.__getitem__)}
    extras = ((sites[start], seconds - old.get(start, 0)) for start, seconds in new.items() if start)
    return sorted((site for site in extras if site[1] > 0), key=lambda site: -site[1])


def _object(site: Stack, state: str) -> str:
    frames = [
        f"{function.file}:{function.name}" for function in site if function.package == "python" or function.library
    ]
    named = (words for pattern, words in _BY_FRAME.items() if any(re.search(pattern, frame) for frame in frames))
    return next(named, _BY_STATE.get(state, "for something outside it"))


def _at(gap: Gap, function: Function) -> str:
    text = gap.sources.text_at(function)
    return f"{function}, at line {text.partition(':')[2]}" if text else str(function)


def _in_pools(stacks: Stacks) -> dict[Stack, float]:
    """Returns the stacks of a server's threads that are at a request."""
    pooled = (stack for stack in stacks.other_threads if any(_POOL.fullmatch(each.file) for each in stack))
    sites = ((stack, _site(stack)[0]) for stack in pooled)
    at_work = (stack for stack, start in sites if start.package != "python" and not _POOL.fullmatch(start.file))
    return {stack: stacks.other_threads[stack] for stack in at_work}


def _state_of(site: Stack) -> str:
    symbols = " ".join(function.name for function in site if function.library)
    return next((state for state, pattern in _STATE_BY_SYMBOL.items() if re.search(pattern, symbols)), "")


def find(gap: Gap) -> Finding | None:
    before, after = (asleep(side) for side in gap.sides)
    share = (sum(after.values()) - sum(before.values())) / gap.seconds
    callers = (side.calling if side.ranks is None else side.ranks for side in (gap.python.fast, gap.python.slow))
    sites = _costliest_sites(*callers) if gap.python.taken else []
    # A process that uses a GPU also sleeps while the GPU works.
    if share <= 0 or not sites or gap.slow.evidence.uses_gpu:
        return None
    state, site = max(after, key=lambda state: after[state] - before.get(state, 0)), sites[0][0]
    if gap.slow.evidence.kind.has_server:
        # The main thread of a threaded server only waits for connections.
        pooled = _costliest_sites(_in_pools(gap.python.fast), _in_pools(gap.python.slow))
        if pooled and pooled[0][1] > gap.seconds / 2:
            state, site = _state_of(pooled[0][0]), pooled[0][0]
    evidence = [
        describe.cost(gap, "asleep, with none of its threads at work", sum(before.values()), sum(after.values()), share)
    ]
    if len(site) > 1:
        evidence.append(f"it waits in {describe.call_path((*python_part(site), *(f for f in site[-1:] if f.library)))}")
    if state in ("lock", "") or "socket" in _object(site, state):
        threads = (
            {s: t for s, t in side.other_threads.items() if is_waiting(s)}
            for side in (gap.python.fast, gap.python.slow)
        )
        others = [each for each, _ in _costliest_sites(*threads) if each[0].package != "python" and each != site]
        evidence += [f"meanwhile another thread waits in {_at(gap, each[0])}" for each in others[:_MOST_THREADS]]
    waiter = python_part(site)[0]
    package = suspect_package(gap) or (waiter.package if gap.blamer.differs(waiter) else "")
    return Finding(
        "waiting",
        f"{gap.slow.name} waits {_object(site, state)}, in {waiter}{package_clause(gap, package)}",
        evidence,
        remedy_for(gap, package, EXPLAIN),
        share,
        suspects=[("package", package)] if package else [],
    )

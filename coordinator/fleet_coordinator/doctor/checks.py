"""Runs a small real workload on each host, in an in-memory store, and turns its evidence into a list of checks."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles
from typing import Literal

from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import HostEvidence
from fleet_coordinator.evidence.series import samples
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.progress import Progress
from fleet_coordinator.runs.runner import prepare_run
from fleet_coordinator.spec.load import load_spec
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.evidence_pb2 import HostFacts, Problem
from fleet_proto.schema.records_pb2 import SavedHost
from fleet_proto.series import TIME
from fleet_proto.slurm_commands import on_one_node

STEPS = ("login", "platform", "folder", "agent", "python", "environment", "trial", "noise")

# With more noise than this, the default 3% margin needs more rounds than fit in a run's usual budget.
_NOISY = 0.03
_LITTLE_SPACE_BYTES = 5e9


@dataclass(frozen=True)
class Check:
    step: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str = ""
    repair: str = ""


@dataclass(frozen=True)
class Checkup:
    host: str
    checks: list[Check]
    # The typical difference between two trials of the same code, as a fraction.
    noise: float | None


def checkup_of(host: HostEvidence, cell: CellEvidence | None, passed: dict[str, str]) -> Checkup:
    """Returns a host's checks. `passed` maps each connection step that succeeded to what it found."""
    found = dict(passed)
    if host.welcome:
        facts = host.welcome.facts
        found["platform"] = f"{facts.system} on {facts.arch}, with {facts.libc} {facts.libc_version}"
        found["agent"] = f"version {host.welcome.version}, on Python {host.welcome.python.version}"
    if cell and cell.cell.HasField("recipe"):
        environment = cell.cell.recipe.environment
        origin = "shipped from conda-forge" if environment.HasField("python_archive") else environment.python.path
        found["python"] = f"{environment.python.version}, {origin}"
        if cell.trials or cell.failed_trial:
            found["environment"] = "a venv, built with uv"
        if cell.trials and not cell.problem:
            found["trial"] = f"{len(cell.trials)} ran"

    problem: Problem | None = (cell.problem if cell else None) or host.problem
    checks = []
    for step in STEPS[:-1]:
        if step in found:
            checks.append(Check(step, "ok", found[step]))
        elif problem:
            checks.append(Check(step, "failed", "\n".join([problem.message, *problem.last_lines]), problem.hint))
            problem = None
        else:
            checks.append(Check(step, "skipped"))
    noise = _noise(cell) if cell and "trial" in found else None
    checks.append(_noise_check(noise))
    return Checkup(host.name, [*checks, *(_hazards(host.welcome.facts) if host.welcome else ())], noise)


def _noise(cell: CellEvidence) -> float | None:
    """Returns the upper quartile of the differences between consecutive trials, which are what a round compares."""
    figures = [math.log(median(samples(trial, TIME))) for trial in cell.trials.values()]
    steps = [abs(later - earlier) for earlier, later in pairwise(figures)]
    return math.expm1(quantiles(steps, n=4, method="inclusive")[2]) if len(steps) >= 3 else None


def _noise_check(noise: float | None) -> Check:
    if noise is None:
        return Check("noise", "skipped")
    detail = f"three in four trials of the same code lie within {noise:.1%} of the one before"
    if noise <= _NOISY:
        return Check("noise", "ok", detail)
    repair = f"stop other work there, or pin the trials with `cpus`; else raise measure.margin to about {noise:.2f}"
    return Check("noise", "warning", detail, repair)


def _hazards(facts: HostFacts) -> Iterator[Check]:
    cpus = len(facts.usable_cpus) or facts.cpu_count
    if facts.emulated:
        yield Check("cpu", "warning", "it is emulated", "use it to test that things work, and never for speed")
    if facts.load > max(1, facts.cpu_count / 2):
        detail = f"{facts.load:.1f} on {facts.cpu_count} CPUs"
        yield Check("load", "warning", detail, "see what else runs there, with `top`")
    if set(facts.governors) - {"performance"}:
        repair = "for a steady clock, have root run `cpupower frequency-set -g performance`"
        yield Check("governor", "warning", ", ".join(facts.governors), repair)
    if 0 < facts.cgroup_cpus < cpus:
        detail = f"a quota of {facts.cgroup_cpus:g} CPUs, although {cpus} are visible"
        repair = f"set threads = {max(1, int(facts.cgroup_cpus))}, or more threads get throttled"
        yield Check("cgroup", "warning", detail, repair)
    if facts.free_bytes < _LITTLE_SPACE_BYTES:
        detail = f"{facts.free_bytes / 1e9:.1f} GB free, and torch for CUDA takes several"
        yield Check("space", "warning", detail, "run `fleet gc`, or `fleet deploy HOST --folder PATH`")


async def check_hosts(store: Store, names: Sequence[str], progress: Progress) -> list[Checkup]:
    """Checks the named hosts. The default is this machine and every saved host that is not behind `--via`."""
    saved = store.saved_hosts()
    names = names or ["local", *(name for name, host in saved.items() if not host.via)]
    secrets = Secrets(store.salt)
    # Of an allocation of several nodes, one node is checked.
    singles = {name: SavedHost(name=name, tags=h.tags, via=on_one_node(h.via)) for name, h in saved.items()}
    spec = load_spec(Path(__file__).with_name("spec.toml"), secrets, hosts=names, saved=singles)
    passed: dict[str, dict[str, str]] = {name: {} for name in spec.hosts}

    with contextlib.closing(Store(store.home, in_memory=True)) as scratch:
        runner = prepare_run(spec, secrets).start(scratch, progress)

        async def connect(host: SavedHost) -> Agent:
            return await Agent.connect(host, runner.context.deployer, progress, passed=passed[host.name].__setitem__)

        runner.connect = connect
        try:
            result = conclude(await runner.run(saved))
        finally:
            for host in scratch.saved_hosts().values():
                store.save_host(host)
    cells = {cell.cell.host: cell for cell in result.cells}
    return [checkup_of(host, cells.get(name), passed[name]) for name, host in result.evidence.hosts.items()]

"""Libraries are bound to different OpenMP runtimes, whose idle threads spin on the CPUs that the others need."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import file_name, providers
from fleet_coordinator.analysis.hotspots.hotspot import totals
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.wording.names import listed

# A runtime with less than this fraction of a side's time is only being queried, say for its number of threads.
_LEAST_ACTIVE_FRACTION = 0.01


def _running(times: list[NativeTime]) -> list[str]:
    seconds = totals((time.library.path, time.seconds) for time in times if time.library.identity.role == "openmp")
    least = _LEAST_ACTIVE_FRACTION * sum(time.seconds for time in times)
    return [path for path in seconds if seconds[path] >= least]


def find(gap: Gap) -> Finding | None:
    before, after = (providers(side.process, "openmp") for side in gap.sides)
    running = _running(gap.native.fast), _running(gap.native.slow)
    # A runtime that never runs costs nothing. Only perf samples the pools' threads; without it, count bound runtimes.
    by_perf = gap.native.taken and gap.fast.profile.native_tool == gap.slow.profile.native_tool == "perf"
    pools = (len(running[0]), len(running[1])) if by_perf else (len(before), len(after))
    if len(after) < 2 or pools[1] < 2 or pools[0] >= pools[1]:
        return None
    runtimes = [gap.slow.library(path) for path in after]
    return Finding(
        "openmp-multiple",
        f"{gap.slow.name} runs {len(after)} OpenMP runtimes, {' and '.join(map(describe.owned, runtimes))}, "
        f"whose threads compete for the CPUs; {gap.fast.name} runs {pools[0] or 'none'}",
        [
            *describe.contention_costs(gap),
            *(
                f"bound to {describe.owned(runtime)}: {listed([file_name(path) for path in after[runtime.path]], 2)}"
                for runtime in runtimes
            ),
            describe.contrast(gap, "busy threads", len(gap.fast.load.threads), len(gap.slow.load.threads)),
        ],
        Remedy(
            {"env": {"OMP_WAIT_POLICY": "PASSIVE"}},
            "or bind all callers to one runtime, by `preload` or by the order of imports",
        ),
        gap.contention,
        suspects=[("binding", "openmp"), ("threads", "running")],
    )

"""Where no mechanism fits: where the time went, which package owns that code, and whether that package differs."""

from fleet_coordinator.analysis.diagnosis.findings import finding as words
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_package, same_params
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.hotspot import LEVELS, Hotspot
from fleet_coordinator.analysis.hotspots.system import asleep
from fleet_coordinator.analysis.strengths import SUPPORT, SYMPTOM
from fleet_coordinator.wording import units

_WAITS = {"sleep": "asleep", "child": "waiting for child processes"}


def suspect_package(gap: Gap) -> str:
    """Of those that differ and that the gap lies in or under, the one that owns the most of its hotspots."""
    shares = {name: share for name in gap.changed_packages if (share := gap.share_of_package(name)) >= SUPPORT}

    def owned(name: str) -> float:
        # The interpreter runs every package's Python, so it is the last to be suspected.
        return -1 if name == "python" else sum(hotspot.share for hotspot in gap.hotspots if hotspot.package == name)

    return max(shares, key=lambda name: (owned(name), shares[name]), default="")


def _change(gap: Gap, package: str) -> str:
    fast, slow = gap.fast.version(package), gap.slow.version(package)
    if fast == slow:
        return f"is another build of {slow}"
    if (fast, slow) == (gap.fast.name, gap.slow.name):
        return f"is {slow} and not {fast}"
    return f"is {slow} in {gap.slow.name} and {fast or 'absent'} in {gap.fast.name}"


def under(gap: Gap, package: str) -> str:
    return f"; {package} {_change(gap, package)}" if package else ""


def remedy_for(gap: Gap, package: str, advice: str) -> Remedy:
    return same_package(gap, package) or same_params(gap) + Remedy(advice=advice)


def _place(gap: Gap, package: str) -> Hotspot | None:
    """A function or op says more to a reader than a symbol, unless it is only the workload's own."""
    code = [hotspot for hotspot in gap.hotspots if hotspot.level != "system"]
    weights = {"op": 1.5, "kernel": 1, "python": 1.5, "native": 1}
    return max(
        code,
        key=lambda h: (
            h.share
            * weights[h.level]
            * (2 if package and h.package == package else 1 if h.package else 0.5)
            * (0.2 if h.level == "native" and h.package == "python" else 1)
        ),
        default=None,
    )


def find(gap: Gap) -> Finding | None:
    package = suspect_package(gap)
    place = _place(gap, package)
    # Code that stands waiting for a CPU is not the slower for it.
    if place is None or (not package and gap.system("cpu wait", "throttling") > 0.5):
        return None
    share = gap.share_of_package(package) if package else sum(hotspot.share for hotspot in gap.at(place.level))
    if share < SUPPORT:
        return None
    summary = f"{place.share:.0%} of the gap is in {place.name}"
    if package:
        summary += f"; {'its package' if place.package == package else 'it runs under'} {package}"
        summary += f"{'' if place.package == package else ', which'} {_change(gap, package)}"
    elif place.package:
        version = gap.slow.version(place.package)
        same = version and place.package not in gap.changed_packages
        summary += f"; its package {place.package} is {version} on both sides" if same else f", in {place.package}"
    elif place.level == "python":
        summary += ", in your own files"

    tops = [level[0] for level in map(gap.at, LEVELS) if level and level[0].share > 0.1]
    evidence = [words.hotspot_cost(gap, hotspot) for hotspot in dict.fromkeys([place, *tops])]
    if place.slow.calls and place.fast.calls and place.slow.calls != place.fast.calls:
        evidence.append(words.contrast(gap, "its calls", units.count(place.fast.calls), units.count(place.slow.calls)))
    for state, text in _WAITS.items():
        fast, slow = (asleep(side).get(state, 0) for side in (gap.fast, gap.slow))
        evidence += [words.cost(gap, text, fast, slow, (slow - fast) / gap.seconds)] * (
            slow - fast > SUPPORT * gap.seconds
        )

    remedy = same_package(gap, package)
    if gap.lost_parallelism >= SUPPORT:
        evidence.append(words.contrast(gap, "CPUs kept busy", f"{gap.fast.load.cpu:.1f}", f"{gap.slow.load.cpu:.1f}"))
        if gap.fast.settings.get("threads") != gap.slow.settings.get("threads"):
            remedy = Remedy({"threads": gap.fast.settings.get("threads", len(gap.fast.load.threads))})
    remedy = remedy or same_params(gap) or Remedy(advice="`fleet explain` finds which of the differences matters")
    return Finding("changed-code", summary, evidence, remedy, share, SYMPTOM, [("package", package)] * bool(package))

"""The fallback when no mechanism fits: names the slow code and its package, and says whether that package differs."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_package, same_params
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.hotspot import LEVELS, Hotspot
from fleet_coordinator.analysis.hotspots.system import asleep
from fleet_coordinator.analysis.strengths import SUPPORT, SYMPTOM
from fleet_coordinator.wording import units

_WAIT_LABELS = {"sleep": "asleep", "child": "waiting for child processes"}


def suspect_package(gap: Gap) -> str:
    """Of the packages that differ and hold enough of the gap, return the one whose own hotspots are the largest."""
    shares = {name: share for name in gap.changed_packages if (share := gap.share_of_package(name)) >= SUPPORT}

    def owned(name: str) -> float:
        # All Python code runs in the interpreter, so "python" is suspected only if no other package is.
        return -1 if name == "python" else sum(hotspot.share for hotspot in gap.hotspots if hotspot.package == name)

    return max(shares, key=lambda name: (owned(name), shares[name]), default="")


def _how_it_differs(gap: Gap, package: str) -> str:
    fast, slow = gap.fast.version(package), gap.slow.version(package)
    if fast == slow:
        return f"is another build of {slow}"
    if (fast, slow) == (gap.fast.name, gap.slow.name):
        return f"is {slow} and not {fast}"
    return f"is {slow} in {gap.slow.name} and {fast or 'absent'} in {gap.fast.name}"


def package_clause(gap: Gap, package: str) -> str:
    """Returns a clause for a summary that says how `package` differs. Without a package, it is empty."""
    return f"; {package} {_how_it_differs(gap, package)}" if package else ""


def remedy_for(gap: Gap, package: str, advice: str) -> Remedy:
    """Returns the remedy that copies the fast side's package if that differs, and else its params, with `advice`."""
    return same_package(gap, package) or same_params(gap) + Remedy(advice=advice)


def _prominence(hotspot: Hotspot, suspect: str) -> float:
    """Weights a hotspot's share by how much its name tells the reader.

    Every level divides the same gap, so the top hotspots of several levels often have nearly equal shares. The weights
    are rough preferences that choose which of those the finding names.
    """
    # Users know ops and Python functions from their own code, but rarely know symbols and GPU kernels.
    prominence = hotspot.share * (1.5 if hotspot.level in ("op", "python") else 1)
    if not hotspot.package:
        return prominence / 2  # Mostly the workload's own function, which holds all of any gap.
    if hotspot.package == suspect:
        prominence *= 2  # The package that differs is where the reader should look.
    if hotspot.level == "native" and hotspot.package == "python":
        prominence /= 5  # All Python code runs in the interpreter's symbols, so they say the least.
    return prominence


def find(gap: Gap) -> Finding | None:
    package = suspect_package(gap)
    code = [hotspot for hotspot in gap.hotspots if hotspot.level != "system"]
    place = max(code, key=lambda hotspot: _prominence(hotspot, package), default=None)
    # If over half of the gap is spent waiting for a CPU, the code that happens to wait is not to blame.
    if place is None or (not package and gap.system("cpu wait", "throttling") > 0.5):
        return None
    share = gap.share_of_package(package) if package else sum(hotspot.share for hotspot in gap.at(place.level))
    if share < SUPPORT:
        return None
    summary = f"{place.share:.0%} of the gap is in {place.name}"
    if package:
        subject = f"its package {package}" if place.package == package else f"it runs under {package}, which"
        summary += f"; {subject} {_how_it_differs(gap, package)}"
    elif place.package:
        version = gap.slow.version(place.package)
        same = version and place.package not in gap.changed_packages
        summary += f"; its package {place.package} is {version} on both sides" if same else f", in {place.package}"
    elif place.level == "python":
        summary += ", in your own files"

    tops = [level[0] for level in map(gap.at, LEVELS) if level and level[0].share > describe.NOTABLE_SHARE]
    evidence = [describe.hotspot_cost(gap, hotspot) for hotspot in dict.fromkeys([place, *tops])]
    if place.slow.calls and place.fast.calls and place.slow.calls != place.fast.calls:
        calls = units.count(place.fast.calls), units.count(place.slow.calls)
        evidence.append(describe.contrast(gap, "its calls", *calls))
    for state, text in _WAIT_LABELS.items():
        fast, slow = (asleep(side).get(state, 0) for side in gap.sides)
        if slow - fast > SUPPORT * gap.seconds:
            evidence.append(describe.cost(gap, text, fast, slow, (slow - fast) / gap.seconds))

    remedy = same_package(gap, package)
    if gap.lost_parallelism >= SUPPORT:
        evidence.append(describe.busy_cpus(gap))
        if gap.fast.settings.get("threads") != gap.slow.settings.get("threads"):
            remedy = Remedy({"threads": gap.fast.settings.get("threads", len(gap.fast.load.threads))})
    remedy = remedy or same_params(gap) or Remedy(advice="`fleet explain` finds which of the differences matters")
    return Finding("changed-code", summary, evidence, remedy, share, SYMPTOM, [("package", package)] if package else [])

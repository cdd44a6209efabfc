"""The fallback when no mechanism fits: names the slow code and its package, and says whether that package differs."""

from fleet_coordinator.analysis.diagnosis.blame import INTERPRETER, Blame
from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_package, same_params, same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.frames import Function
from fleet_coordinator.analysis.hotspots.hotspot import LEVELS, Hotspot, totals
from fleet_coordinator.analysis.hotspots.system import asleep
from fleet_coordinator.analysis.strengths import SUPPORT, SYMPTOM
from fleet_coordinator.wording import units

EXPLAIN = "`fleet explain` finds which of the differences matters"
_WAIT_LABELS = {"sleep": "asleep", "child": "waiting for child processes"}


def suspect_package(gap: Gap) -> str:
    """Returns the package that is charged with the most of the gap, if that is enough.

    Without stacks that tell, it is the one whose own hotspots are the largest among those that differ.
    """
    blamed = totals((blame.package, blame.share) for blame in gap.blames if blame.function)
    package = max(blamed, key=blamed.__getitem__, default="")
    if blamed.get(package, 0) >= SUPPORT and (not package or package in gap.changed_packages):
        return package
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


def _title(package: str) -> str:
    return "Python" if package == "python" else package


def package_clause(gap: Gap, package: str) -> str:
    """Returns a clause for a summary that says how `package` differs. Without a package, it is empty."""
    return f"; {_title(package)} {_how_it_differs(gap, package)}" if package else ""


def remedy_for(gap: Gap, package: str, advice: str) -> Remedy:
    """Returns the remedy that copies the fast side's package if that differs, and else its params, with `advice`."""
    own_files = same_variables(gap, gap.changed_variables("^PYTHONPATH$")) if culprit_of(gap, "") else Remedy()
    return same_package(gap, package) or own_files or same_params(gap) + Remedy(advice=advice)


def culprit_of(gap: Gap, package: str) -> Blame | None:
    """Returns the largest part of the gap that is charged to a function of this package, if it is notable."""
    own = (blame for blame in gap.blames if blame.function and blame.package == package)
    return next((blame for blame in own if blame.share >= describe.NOTABLE_SHARE), None)


def _prominence(hotspot: Hotspot, suspect: str) -> float:
    """Weights a hotspot's share by how much its name tells the reader.

    Every level divides the same gap, so the top hotspots of several levels often have nearly equal shares. The weights
    are rough preferences that choose which of those the finding names.
    """
    # Users know ops and Python functions from their own code, but rarely know symbols and GPU kernels.
    prominence = hotspot.share * (1.5 if hotspot.level in ("op", "python") else 1)
    if suspect == "python" and hotspot.level == "python":
        return prominence  # Under another interpreter, any Python code may be the one that suffers.
    if not hotspot.package:
        return prominence / 2  # Mostly the workload's own function, which holds all of any gap.
    if hotspot.package == suspect:
        prominence *= 2  # The package that differs is where the reader should look.
    if hotspot.level == "native" and hotspot.package == "python":
        prominence /= 5  # All Python code runs in the interpreter's symbols, so they say the least.
    return prominence


def _of_place(gap: Gap, place: Hotspot, package: str) -> str:
    summary = f"{place.share:.0%} of the gap is in {place.name}" + (f" (in {place.process})" if place.process else "")
    if package == "python":
        return summary + package_clause(gap, package)
    if package:
        subject = f"its package {package}" if place.package == package else f"it runs under {package}, which"
        return f"{summary}; {subject} {_how_it_differs(gap, package)}"
    if place.package:
        version = gap.slow.version(place.package)
        same = version and place.package not in gap.changed_packages
        return summary + (
            f"; its package {place.package} is {version} on both sides" if same else f", in {place.package}"
        )
    return summary + (", in your own files" if place.level == "python" else "")


def _of_culprit(gap: Gap, blame: Blame, function: Function) -> str:
    end = blame.places[0][0]
    summary = (
        f"{blame.share:.0%} of the gap is {'in' if end == function else 'under'} {gap.sources.full_name(function)}"
    )
    if process := gap.python.slow.processes.get(function):
        summary += f" (in {process})"
    if not function.library and gap.blamer.differs(function):
        summary += ", which is new" if gap.sources.change(function).state == "new" else ", which changed"
    if blame.package in gap.changed_packages:
        return f"{summary}; its package {blame.package} {_how_it_differs(gap, blame.package)}"
    return summary + ("; that library differs between the sides" if function.library else "")


def find(gap: Gap) -> Finding | None:
    package = suspect_package(gap)
    code = [hotspot for hotspot in gap.hotspots if hotspot.level not in ("system", "import")]
    place = max(code, key=lambda hotspot: _prominence(hotspot, package), default=None)
    # If over half of the gap is spent waiting for a CPU, the code that happens to wait is not to blame.
    if place is None or (not package and gap.system("cpu wait", "throttling") > 0.5):
        return None
    share = gap.share_of_package(package) if package else sum(hotspot.share for hotspot in gap.at(place.level))
    if share < SUPPORT:
        return None
    blame = culprit_of(gap, package) if package else next((b for b in gap.blames[:1] if b.function), None)
    # A native hotspot or an op in the suspect itself says more than a caller that may not have changed.
    is_own = (
        place.package == package
        and not place.caller
        and (place.level == "op" or (place.level == "native" and place.share > share / 2))
    )
    if blame and blame.function and blame.function is not INTERPRETER and not is_own:
        summary = _of_culprit(gap, blame, blame.function)
    else:
        summary = _of_place(gap, place, package)

    tops = [level[0] for level in map(gap.at, LEVELS) if level and level[0].share > describe.NOTABLE_SHARE]
    evidence = [
        describe.hotspot_cost(gap, hotspot) for hotspot in dict.fromkeys([place, *tops]) if not gap.says_little(hotspot)
    ]
    if place.slow.calls and place.fast.calls and place.slow.calls != place.fast.calls:
        calls = units.count(place.fast.calls), units.count(place.slow.calls)
        evidence.append(describe.contrast(gap, "its calls", *calls))
    for state, text in _WAIT_LABELS.items() if gap.is_of_time else ():
        fast, slow = (asleep(side).get(state, 0) for side in gap.sides)
        if slow - fast > SUPPORT * gap.seconds:
            evidence.append(describe.cost(gap, text, fast, slow, (slow - fast) / gap.seconds))

    remedy = same_package(gap, package)
    if gap.is_of_time and gap.lost_parallelism >= SUPPORT:
        evidence.append(describe.busy_cpus(gap))
        if gap.fast.settings.get("threads") != gap.slow.settings.get("threads"):
            remedy = Remedy({"threads": gap.fast.settings.get("threads", len(gap.fast.load.threads))})
    remedy = remedy or remedy_for(gap, "", "") or Remedy(advice=EXPLAIN)
    return Finding("changed-code", summary, evidence, remedy, share, SYMPTOM, [("package", package)] if package else [])

"""Finds the package changes that can only be made together, from the packages' requirements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from packaging.requirements import Requirement
from packaging.version import InvalidVersion

from fleet_coordinator.analysis.experiments.changes import ChangeKind
from fleet_coordinator.analysis.facts.conda import comes_with_python, dependencies, followers, is_conda, paired
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.shipping import ensure_cached
from fleet_coordinator.packages.dependencies import applicable, requires_dist
from fleet_coordinator.packages.targets import platform_for
from fleet_proto.conda_names import dependency_name
from fleet_proto.schema.records_pb2 import Cell, Change, Inquiry, Package

# Another package's name, and whether a version of that package, or its absence, will do.
_Demand = tuple[str, Callable[[Package | None], bool]]


def _meets(requirement: Requirement, package: Package | None) -> bool:
    try:
        return package is not None and requirement.specifier.contains(package.version, prereleases=True)
    except InvalidVersion:
        return True


def _meets_spec(spec: str, is_optional: bool, package: Package | None) -> bool:
    from fleet_coordinator.packages.conda.matching import meets

    return is_optional if package is None else meets(package, spec)


class _Demands:
    """What each package of a gap's two cells asks of the others, on the slow side's platform."""

    def __init__(self, context: RunContext, fast: Cell, slow: Cell) -> None:
        self._context, self._cells = context, (fast, slow)
        self.fast, self.slow = paired(fast, slow)
        self._followers = followers(self.fast, self.slow) | followers(self.slow, self.fast)
        self._names = {p.conda.name: name for side in (self.fast, self.slow) for name, p in side.items() if is_conda(p)}
        pythons = [cell.recipe.environment.python.version for cell in (fast, slow)]
        self._markers = platform_for(slow.arch, pythons[1]).markers
        # A package is found again for another minor version of Python, and so need not wait for that interpreter.
        is_same_minor = len({version.rpartition(".")[0] for version in pythons}) == 1
        self._ignored = {"pip", "python_abi", *([] if is_same_minor else ["python"])}

    async def of(self, package: Package | None) -> list[_Demand]:
        if package is None:
            return []
        if is_conda(package):
            return list(self._of_conda(package))
        texts = list(package.installation.requires)
        if not package.inherited:
            await ensure_cached(self._context, package.wheel, self._cells)
            texts = requires_dist(self._context.files.path(package.wheel.sha256))
        return [(each.name, partial(_meets, each)) for each in applicable(texts, self._markers)]

    def _of_conda(self, package: Package) -> Iterator[_Demand]:
        for each in (package, *dependencies([package], self._followers.values())):
            for spec in (*each.conda.depends, *each.conda.constrains):
                if (name := dependency_name(spec)) not in self._ignored:
                    is_optional = name == "python" or spec not in each.conda.depends
                    yield self._names.get(name, ""), partial(_meets_spec, spec, is_optional)


async def record_needs(context: RunContext, inquiry: Inquiry, fast: Cell, slow: Cell) -> None:
    """Fills in each package change's `needs`: the dependencies that must move with it, and the dependents."""
    demands = _Demands(context, fast, slow)
    movable = [each for each in inquiry.changes if each.kind in (ChangeKind.PACKAGE, ChangeKind.PYTHON)]
    inherits = any(cell.recipe.environment.python.package_folders for cell in (fast, slow))
    for on_copies in (True, False):
        changes = {_name(each): each for each in movable if each.is_on_copies == on_copies}
        await _tie(changes, demands, is_whole=inherits and not on_copies)
        _merge_libraries(inquiry, changes, demands)


def _name(change: Change) -> str:
    return "python" if change.kind == ChangeKind.PYTHON else change.name


async def _tie(changes: Mapping[str, Change], demands: _Demands, is_whole: bool) -> None:
    """With `is_whole`, an existing environment's packages come only with its interpreter."""

    def need(change: Change, other: Change) -> None:
        if other is not change and other.key not in change.needs:
            change.needs.append(other.key)

    for name, change in changes.items():
        wanted, had = demands.fast.get(name), demands.slow.get(name)
        are_bound = [is_whole and each is not None and comes_with_python(each) for each in (wanted, had)]
        for other, is_met in await demands.of(None if are_bound[0] else wanted):
            if other in changes and not is_met(demands.slow.get(other)):
                need(change, changes[other])
        for other, is_met in await demands.of(None if are_bound[1] else had):
            if other in changes and not is_met(demands.fast.get(other)):
                need(changes[other], change)
        if are_bound[0] and "python" in changes:
            need(change, changes["python"])


def _merge_libraries(inquiry: Inquiry, changes: Mapping[str, Change], demands: _Demands) -> None:
    """Conda splits one library over several packages, as libblas, libcblas and liblapack. Those become one change."""
    by_key = {change.key: change for change in changes.values()}
    reached = {key: _reached(key, by_key) for key in by_key}
    merged: dict[str, str] = {}
    for key in (key for key, change in by_key.items() if change.is_native and key not in merged):
        group = [by_key[other] for other in by_key if other in reached[key] and key in reached[other]]
        head = _head(group, demands)
        for member in (each for each in group if each.is_native and each is not head and each.key not in merged):
            merged[member.key] = head.key
            head.members.append(member.name)
            head.needs.extend(member.needs)
            head.suspected |= member.suspected
    if not merged:
        return
    places: dict[str, int] = {}
    for place, change in enumerate(inquiry.changes):
        places.setdefault(merged.get(change.key, change.key), place)
        change.needs[:] = [key for key in dict.fromkeys(merged.get(k, k) for k in change.needs) if key != change.key]
    for remedy in inquiry.remedies:
        remedy.changes[:] = list(dict.fromkeys(merged.get(key, key) for key in remedy.changes))
    for change in [change for change in inquiry.changes if change.key in merged]:
        inquiry.changes.remove(change)
    inquiry.changes.sort(key=lambda change: places[change.key])


def _reached(key: str, changes: Mapping[str, Change]) -> set[str]:
    found, waiting = {key}, [key]
    while waiting:
        new = set(changes[waiting.pop()].needs) - found
        found |= new
        waiting += new
    return found


def _head(group: Sequence[Change], demands: _Demands) -> Change:
    """Returns the change that names a group: the interpreter, a Python project, or the library that the rest need."""
    packages = [side[_name(each)] for each in group for side in (demands.fast, demands.slow) if _name(each) in side]
    needed = [dependency_name(spec) for package in packages for spec in package.conda.depends]
    return min(group, key=lambda c: (c.kind != ChangeKind.PYTHON, c.is_native, -needed.count(c.name), c.name))

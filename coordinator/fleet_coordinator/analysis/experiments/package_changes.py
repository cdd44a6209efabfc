"""The changes that move a gap's packages, their builds and its interpreter."""

from collections.abc import Iterator
from dataclasses import replace

from fleet_coordinator.analysis.diagnosis.findings.remedy import (
    Remedy,
    fast_interpreter,
    fast_package,
    other_source,
    package_of,
    same_build_setting,
)
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.experiments.changes import COPY, Change, ChangeKind, change_between
from fleet_coordinator.analysis.experiments.extents import environment_name
from fleet_coordinator.analysis.facts.builds import build_differences, labelled_version
from fleet_coordinator.analysis.facts.conda import (
    OF_PYTHON,
    build_of,
    comes_with_python,
    followers,
    is_native,
    paired,
)
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.strengths import SUPPORT
from fleet_proto.schema.records_pb2 import Package


def _inherits(side: Side) -> bool:
    return bool(side.recipe.environment.python.package_folders)


def copy_change(gap: Gap) -> Change | None:
    """Returns the change that checks copies, if the sides differ in an existing environment that can be copied."""
    pythons = [side.recipe.environment.python for side in gap.sides]
    inherited = [package for side in gap.sides for package in side.packages.values() if package.inherited]
    is_known = all(package.installation.record for package in inherited)
    if not (gap.is_same_host and pythons[0] != pythons[1] and any(map(_inherits, gap.sides)) and is_known):
        return None
    fast, slow = (environment_name(python) if python.package_folders else None for python in pythons)
    return Change(COPY, ChangeKind.ENVIRONMENT, "a copy of its environment", fast, slow, is_on_copies=True)


def _comes_with_host(gap: Gap, wanted: Package | None, had: Package | None) -> bool:
    """Whether a package differs only because each host has its own dependencies, builds and inherited packages."""
    if wanted is None:
        return not (had and had.request)
    if wanted.inherited or had is None:
        return wanted.inherited
    if wanted.build.tree and had.build.tree:
        return wanted.build.tree == had.build.tree
    is_same_release = wanted.version.split("+")[0] == had.version.split("+")[0]
    return (is_same_release and not gap.is_same_arch) or (wanted.version, wanted.request) == (had.version, had.request)


def package_changes(gap: Gap, on_copies: bool) -> Iterator[Change]:
    """Without copies, an existing environment's packages move only with its interpreter, and so do conda's then."""
    fast, slow = paired(*(side.evidence.cell for side in gap.sides))
    is_whole = any(map(_inherits, gap.sides)) and not on_copies
    left_out = {*OF_PYTHON, *followers(fast, slow), *followers(slow, fast)}
    for name in sorted({*fast, *slow} - left_out):
        wanted, had = fast.get(name), slow.get(name)
        if wanted and had and not gap.differ(wanted, had):
            continue
        if is_whole and all(each is None or comes_with_python(each) for each in (wanted, had)):
            continue
        if not gap.is_same_host and _comes_with_host(gap, wanted, had):
            continue
        is_built = wanted and had and wanted.HasField("build") and had.HasField("build")
        present = wanted or had
        assert present
        fix = other_source(gap, name) if is_built else fast_package(gap, present.name)
        if is_built and not fix and _is_built_differently(gap, name):
            continue
        versions = [package and labelled_version(package) for package in (wanted, had)]
        if wanted and had and versions[0] == versions[1]:
            is_alike = wanted.inherited == had.inherited
            marks = ("inherited" if each.inherited and not is_alike else build_of(each)[:8] for each in (wanted, had))
            versions = [f"{text} ({mark})".strip() for text, mark in zip(versions, marks, strict=True)]
        change = change_between(ChangeKind.PACKAGE, name, versions[0], versions[1], fix)
        yield replace(change, is_native=is_native(present))


def _is_built_differently(gap: Gap, name: str) -> bool:
    """Whether other changes account for two wheels of one source. A hybrid with those is built anew."""
    fast, slow = (side.recipe.environment for side in gap.sides)
    is_other_place = not gap.is_same_host or fast.python != slow.python or fast.setup.lines != slow.setup.lines
    return is_other_place or bool(build_differences(gap.fast.packages[name].build, gap.slow.packages[name].build))


def build_changes(gap: Gap) -> Iterator[Change]:
    """A setting that differs for several packages is one change."""
    changes: dict[str, Change] = {}
    for name in (name for name in gap.fast.packages if name in gap.slow.packages):
        fast, slow = (side.packages[name] for side in gap.sides)
        is_built = fast.HasField("build") and slow.HasField("build") and fast.wheel != slow.wheel
        for each in build_differences(fast.build, slow.build) if is_built else ():
            change = change_between(
                ChangeKind.BUILD, each.title, each.first, each.second, same_build_setting(fast.build, each)
            )
            is_hot = gap.share_of_package(name) >= SUPPORT and each.table != "requires"
            changes.setdefault(each.title, replace(change, suspected=is_hot))
    yield from changes.values()


def python_changes(gap: Gap, on_copies: bool) -> Iterator[Change]:
    fast, slow = (side.recipe.environment.python for side in gap.sides)
    inherits = [*map(_inherits, gap.sides)]
    if gap.is_same_host and any(inherits) and not on_copies and fast != slow:
        paths = [f"{python.path} (inherit)" if python.package_folders else python.path for python in (fast, slow)]
        texts = paths if fast.version == slow.version else [fast.version, slow.version]
        yield Change("python", ChangeKind.PYTHON, "environment", texts[0], texts[1], _whole_environment(gap))
    elif gap.is_same_host and "python" in gap.changed_packages:
        texts = [fast.path, slow.path] if fast.version == slow.version else [fast.version, slow.version]
        key = "interpreter" if on_copies else "python"
        yield Change(key, ChangeKind.PYTHON, "python", texts[0], texts[1], fast_interpreter(gap))
    minors = [python.version.rpartition(".")[0] for python in (fast, slow)]
    if not gap.is_same_host and minors[0] != minors[1] and not slow.package_folders:
        fix = Remedy({"conda": [f"python={minors[0]}"]} if slow.is_conda else {"python": minors[0]})
        yield change_between(ChangeKind.PYTHON, "python", minors[0], slow.version, fix)


def _whole_environment(gap: Gap) -> Remedy:
    fast, slow = (side.settings for side in gap.sides)
    fix = Remedy({key: fast[key] for key in ("environment", "conda") if key in fast}) or package_of(gap.fast, "python")
    if "environment" in slow and "environment" not in fast:
        fix += Remedy({"environment": False})
    inherit = bool(fast.get("inherit"))
    return fix + Remedy({"inherit": inherit} if inherit != bool(slow.get("inherit")) else {})

"""Builds a gap's inquiry: all that can be moved from the fast side to the slow one, the likeliest cause first."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import (
    Remedy,
    fast_package,
    library_of,
    other_source,
    package_of,
    same_build_setting,
    same_variables,
)
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.experiments.changes import CODE_KINDS, PRELOAD_ORDER, Change, ChangeKind, swap_key
from fleet_coordinator.analysis.facts.builds import build_differences, labelled_version
from fleet_coordinator.analysis.facts.libraries import file_name, is_runtime, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.strengths import SUPPORT
from fleet_coordinator.cpu_lists import cpu_list
from fleet_coordinator.evidence.trial_kinds import kind_of
from fleet_coordinator.wording.names import value_text
from fleet_proto.library_names import stem
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.schema.evidence_pb2 import Library
from fleet_proto.schema.records_pb2 import Inquiry, Package
from fleet_proto.values import from_table

# The settings whose lists are sets of independent items.
_SET_KEYS = ("unset", "requirements", "wheel", "requires")


def _change(kind: ChangeKind, name: str, fast: object, slow: object, fix: Remedy, key: str = "") -> Change:
    fast_text, slow_text = (None if value is None else value_text(value) for value in (fast, slow))
    return Change(key or (name if kind == name else f"{kind} {name}"), kind, name, fast_text, slow_text, fix)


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


def _packages(gap: Gap) -> Iterator[Change]:
    fast, slow = gap.fast, gap.slow
    for name in sorted({*gap.changed_packages, *(fast.packages.keys() - slow.packages.keys())} - {"python"}):
        wanted, had = fast.packages.get(name), slow.packages.get(name)
        if (wanted is None or wanted.inherited) and (had is None or had.inherited):
            continue  # An inherited package moves with its interpreter.
        if not gap.is_same_host and _comes_with_host(gap, wanted, had):
            continue
        is_built = wanted and had and wanted.HasField("build") and had.HasField("build")
        fix = other_source(gap, name) if is_built else fast_package(gap, name)
        if is_built and not fix and _is_built_differently(gap, name):
            continue
        versions = [package and labelled_version(package) for package in (wanted, had)]
        if wanted and had and versions[0] == versions[1]:
            versions = [f"{p.version} ({'inherited' if p.inherited else p.wheel.sha256[:8]})" for p in (wanted, had)]
        yield _change(ChangeKind.PACKAGE, name, versions[0], versions[1], fix)


def _is_built_differently(gap: Gap, name: str) -> bool:
    """Whether other changes account for two wheels of one source. A hybrid with those is built anew."""
    fast, slow = (side.recipe.environment for side in gap.sides)
    is_other_place = not gap.is_same_host or fast.python != slow.python or fast.setup.lines != slow.setup.lines
    return is_other_place or bool(build_differences(gap.fast.packages[name].build, gap.slow.packages[name].build))


def _builds(gap: Gap) -> Iterator[Change]:
    """A setting that differs for several packages is one change."""
    changes: dict[str, Change] = {}
    for name in (name for name in gap.fast.packages if name in gap.slow.packages):
        fast, slow = (side.packages[name] for side in gap.sides)
        is_built = fast.HasField("build") and slow.HasField("build") and fast.wheel != slow.wheel
        for each in build_differences(fast.build, slow.build) if is_built else ():
            change = _change(
                ChangeKind.BUILD, each.title, each.first, each.second, same_build_setting(fast.build, each)
            )
            is_hot = gap.share_of_package(name) >= SUPPORT and each.table != "requires"
            changes.setdefault(each.title, replace(change, suspected=is_hot))
    yield from changes.values()


def _python(gap: Gap) -> Iterator[Change]:
    fast, slow = (side.recipe.environment.python for side in gap.sides)
    if gap.is_same_host and fast != slow:
        paths = [f"{python.path} (inherit)" if python.package_folders else python.path for python in (fast, slow)]
        texts = paths if fast.version == slow.version else [fast.version, slow.version]
        inherits = [bool(python.package_folders) for python in (fast, slow)]
        fix = package_of(gap.fast, "python") + Remedy({"inherit": inherits[0]} if inherits[0] != inherits[1] else {})
        yield Change("python", ChangeKind.PYTHON, "environment" if any(inherits) else "python", texts[0], texts[1], fix)
    minors = [python.version.rpartition(".")[0] for python in (fast, slow)]
    if not gap.is_same_host and minors[0] != minors[1] and not slow.package_folders:
        yield _change(ChangeKind.PYTHON, "python", minors[0], slow.version, Remedy({"python": minors[0]}))


def _threads_are_mixed(fast: Recipe, slow: Recipe) -> bool:
    """Whether `threads` differs while the spec also names a variable that it sets. Then only the variables move."""
    named = {name for recipe in (fast, slow) for name in (*recipe.env, *recipe.unset)}
    return fast.threads != slow.threads and not named.isdisjoint(THREAD_VARIABLES)


def _variables(gap: Gap) -> Iterator[Change]:
    def asked(recipe: Recipe, name: str) -> object:
        return recipe.env.get(name), name in recipe.unset, name in recipe.pass_env

    recipes, seen = (gap.fast.recipe, gap.slow.recipe), (gap.fast.process.variables, gap.slow.process.variables)
    named = {name for recipe in recipes for name in (*recipe.env, *recipe.unset, *recipe.pass_env)}
    of_threads = THREAD_VARIABLES if _threads_are_mixed(*recipes) else ()
    for name in sorted({*named, *of_threads}):
        values = [variables.get(name) for variables in seen]
        # One recipe can give a variable different values on two hosts. That is a change too, unless a value is a path,
        # which would mean nothing on the other host.
        is_hosts_own = not gap.is_same_host and values[0] != values[1] and "/" not in f"{values}"
        is_asked = asked(recipes[0], name) != asked(recipes[1], name)
        if (values[0] != values[1]) if name in of_threads else (is_asked or is_hosts_own):
            is_fleets_own = re.search("<(venv|scratch|cache)>", values[0] or "") and name not in recipes[0].env
            fix = Remedy(advice=f"remove env.{name}") if is_fleets_own else same_variables(gap, [name])
            yield _change(ChangeKind.ENV, name, values[0], values[1], fix)


def _settings(gap: Gap) -> Iterator[Change]:
    def setting(kind: ChangeKind, otherwise: Remedy) -> Change:
        """`otherwise` is the fix if the fast side leaves the setting at its default."""
        fast, slow = (side.settings.get(kind) for side in gap.sides)
        return _change(kind, kind.value, fast, slow, otherwise if fast is None else Remedy({kind.value: fast}))

    fast, slow = gap.fast.recipe, gap.slow.recipe
    wanted, had = from_table(fast.workload.params), from_table(slow.workload.params)
    for name in sorted({*wanted, *had}) if kind_of(fast) == kind_of(slow) else ():
        if json.dumps(wanted.get(name)) != json.dumps(had.get(name)):
            fix = Remedy({"params": {name: wanted[name]}}) if name in wanted else Remedy(advice=f"remove params.{name}")
            yield _change(ChangeKind.PARAM, name, wanted.get(name), had.get(name), fix)
    running = [len(side.load.threads) for side in gap.sides]
    if _threads_are_mixed(fast, slow) or all(name in slow.env for name in THREAD_VARIABLES):
        pass  # `_variables` moves the thread counts.
    elif fast.threads != slow.threads:
        yield setting(ChangeKind.THREADS, Remedy(advice="remove `threads`"))
    elif not gap.is_same_host and not fast.threads.isdigit() and 0 < running[0] != running[1]:
        fix = Remedy({"threads": running[0]})
        yield _change(ChangeKind.THREADS, "threads", running[0], fast.threads or running[1], fix)
    if fast.cpus != slow.cpus and set(fast.cpus) <= set(gap.slow.facts.usable_cpus):
        yield setting(ChangeKind.CPUS, Remedy({"cpus": cpu_list(gap.slow.facts.usable_cpus)}))
    if gap.is_same_host and fast.environment.setup.lines != slow.environment.setup.lines:
        yield setting(ChangeKind.SETUP, Remedy({"setup": []}))
    if gap.is_same_host and fast.wrap != slow.wrap:
        yield setting(ChangeKind.WRAP, Remedy({"wrap": []}))
    if gap.is_same_host and fast.cwd != slow.cwd:
        yield setting(ChangeKind.CWD, Remedy(advice="remove `cwd`"))
    # Between a workload and a program, the params or arguments move with the code instead.
    if fast.program.args != slow.program.args and kind_of(fast).has_command_line and kind_of(slow).has_command_line:
        yield setting(ChangeKind.ARGS, Remedy({"args": []}))
    differing = [key for key in CODE_KINDS if gap.fast.settings.get(key) != gap.slow.settings.get(key)]
    if differing:
        kind = next((key for key in differing if key in gap.fast.settings), ChangeKind.FILES)
        yield setting(kind, Remedy({"files": []}))
    for key in (ChangeKind.METRICS, ChangeKind.WINDOW):
        if not differing and getattr(fast, key) != getattr(slow, key):
            yield setting(key, Remedy(advice=f"remove `{key}`"))


def _swaps(gap: Gap) -> Iterator[Change]:
    """Yields the differences in the spec's `preload` and `replace_libraries`."""
    sides = [
        {swap_key(swap.pattern, swap.library.path): swap for swap in side.recipe.environment.swaps}
        for side in gap.sides
    ]
    for key in sorted(sides[0] | sides[1]):
        wanted, had = (side.get(key) for side in sides)
        is_same_source = wanted and had and wanted.source == had.source
        if (wanted and had and wanted.library == had.library) or (is_same_source and not gap.is_same_host):
            continue
        swap = wanted or had
        assert swap
        if swap.pattern:
            fix = Remedy({"replace_libraries": {swap.pattern: wanted.source if wanted else False}})
        else:
            fix = Remedy({"preload": gap.fast.settings.get("preload", [])})
        original = "the original" if swap.pattern else None
        sources = [each.source if each else original for each in (wanted, had)]
        name = stem(swap.pattern or swap.library.path).strip("*-")
        yield Change(key, ChangeKind.LIBRARY, name, sources[0], sources[1], fix)
    # The order matters too: if two preloaded libraries define the same symbol, the first wins.
    orders = [[key for key in side if key.startswith("preload ") and all(key in s for s in sides)] for side in sides]
    if orders[0] != orders[1]:
        wanted_order, own_order = (side.settings.get("preload", []) for side in gap.sides)
        fix = Remedy({"preload": wanted_order})
        yield _change(ChangeKind.LIBRARY, "preload", wanted_order, own_order, fix, PRELOAD_ORDER)


def _bundled(side: Side, package: str) -> list[Library]:
    """Returns the shared libraries that were loaded from a package, without its extension modules."""
    own = (library for library in side.process.libraries if library.package == package and library.sha256)
    return [library for library in own if file_name(library.path).startswith("lib") and ".cpython-" not in library.path]


def _bundled_changes(gap: Gap, package: str) -> Iterator[Change]:
    """Yields a change, and its reverse, for each bundled library whose counterpart in the fast wheel differs."""
    both_have_wheel = all(package in s.packages and not s.packages[package].inherited for s in gap.sides)
    if not (gap.is_same_arch and both_have_wheel):
        return
    hot = {library.path: share for library, share in gap.hot_libraries}
    for library in _bundled(gap.slow, package):
        # A general-purpose library that has changed its name, as libpng15 did to libpng16, has changed its ABI too.
        name, role = file_name(library.path), library.identity.role if is_runtime(library.identity) else ""
        others = _bundled(gap.fast, package)
        twins = [other for other in others if stem(file_name(other.path)) == stem(name)]
        twins = twins or [other for other in others if role and other.identity.role == role]
        if len(twins) != 1 or twins[0].sha256 == library.sha256:
            continue
        texts, key = (_described(twins[0]), _described(library)), f"bundled {package}/{name}"
        share = max(hot.get(library.path, 0), gap.contention if role == "openmp" else 0)
        is_suspect = bool(role) and share >= SUPPORT
        fix = library_of(gap.fast, twins[0], library)
        change = Change(key, ChangeKind.LIBRARY, stem(name), *texts, fix, inside=package, suspected=is_suspect)
        yield change
        yield change.reverse(library_of(gap.slow, library, twins[0]))


def _described(library: Library) -> str:
    name = file_name(library.path)
    if is_runtime(library.identity):
        return f"{title(library.identity)} ({name})"
    return f"{name} ({', '.join(filter(None, [title(library.identity), library.sha256[:8]]))})"


def _entries(settings: dict[str, Any]) -> dict[tuple[str, str], Any]:
    """Splits a table of settings into single entries, keyed by the setting and the name within that setting."""
    entries: dict[tuple[str, str], Any] = {}
    for key, value in settings.items():
        if key == "build":
            entries |= {(key, f"{table} {name}"): item for (table, name), item in _entries(value).items()}
        elif isinstance(value, dict):
            entries |= {(key, name): item for name, item in value.items()}
        elif key in _SET_KEYS:
            entries |= {(key, item): item for item in value}
        else:
            entries[key, ""] = value
    return entries


def _remedy(finding: Finding, changes: list[Change]) -> tuple[list[str], Change | None]:
    """Splits a finding's remedy into the keys of existing changes, and one new change for whatever else it sets."""
    whole = _entries(finding.remedy.settings)
    rest, keys = whole, []
    for change in changes:
        entries = _entries(change.fix.settings)
        if entries and entries.items() <= (whole if change.kind is ChangeKind.BUILD else rest).items():
            keys.append(change.key)
            rest = {entry: value for entry, value in rest.items() if entry not in entries}
    if not rest:
        return keys, None
    fix = Remedy()
    for (key, name), value in rest.items():
        fix += Remedy({key: [value] if key in _SET_KEYS else {name: value} if name else value})
    return keys, _change(ChangeKind.REMEDY, finding.kind, "; ".join(str(fix).splitlines()), None, fix, f"remedy {fix}")


def follow(inquiry: Inquiry, leader: Inquiry) -> None:
    """Orders the changes as in an inquiry into another gap of the same cells, whose experiments then serve both."""
    places = {change.key: place for place, change in enumerate(leader.changes)}
    suspects = {change.key for change in leader.changes if change.suspected}
    inquiry.changes.sort(key=lambda change: places.get(change.key, len(places)))
    for change in inquiry.changes:
        change.suspected = change.key in suspects or (change.suspected and bool(suspects))


def inquire(diagnosis: Diagnosis) -> Inquiry:
    """Returns the gap's inquiry. The changes' `needs` are filled in later, since that takes reading the wheels."""
    gap = diagnosis.gap
    assert gap
    packages = list(_packages(gap))
    changes = [*packages, *_builds(gap), *_python(gap), *_swaps(gap), *_variables(gap), *_settings(gap)]
    inquiry = Inquiry(fast=gap.fast.evidence.cell.id, slow=gap.slow.evidence.cell.id)
    named: list[str] = []
    remedies: dict[str, Change] = {}
    for finding in diagnosis.findings:
        keys, other = _remedy(finding, changes)
        named += keys
        if other and not other.can_be_tried:
            continue
        if other:
            remedies[other.key] = other
            keys.append(other.key)
        if keys:
            inquiry.remedies.add(finding=finding.kind, share=min(1, finding.share), changes=keys)
    touched = {each.name.removeprefix("params.") for each in diagnosis.differences if each.touches_hotspot}

    def is_touched(change: Change) -> bool:
        return change.suspected or ("python" if change.kind is ChangeKind.PYTHON else change.name) in touched

    def rank(change: Change) -> tuple[int, int]:
        """Sorts first what a remedy names, then what a hotspot touches, and last the many variables and packages."""
        if change.key in named:
            return 0, named.index(change.key)
        if is_touched(change):
            return 1, 0
        return (3 if change.kind in (ChangeKind.ENV, ChangeKind.PACKAGE) else 2), 0

    ranked = [replace(each, suspected=each.key in named or is_touched(each)) for each in sorted(changes, key=rank)]
    bundled = [library for package in packages for library in _bundled_changes(gap, package.name)]
    inquiry.changes.extend(change.to_record() for change in (*ranked, *bundled, *remedies.values()))
    return inquiry

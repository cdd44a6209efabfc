"""Builds a gap's inquiry: all that can be moved from the fast side to the slow one, the likeliest cause first."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import (
    Remedy,
    same_variables,
)
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.experiments.changes import (
    CODE_KINDS,
    PRELOAD_ORDER,
    Change,
    ChangeKind,
    change_between,
    swap_key,
)
from fleet_coordinator.analysis.experiments.library_changes import library_changes
from fleet_coordinator.analysis.experiments.package_changes import (
    build_changes,
    copy_change,
    package_changes,
    python_changes,
)
from fleet_coordinator.cpu_lists import cpu_list
from fleet_coordinator.evidence.trial_kinds import kind_of
from fleet_proto.library_names import stem
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.schema.records_pb2 import Inquiry
from fleet_proto.values import from_table

# The settings whose lists are sets of independent items.
_SET_KEYS = ("unset", "requirements", "wheel", "requires", "conda")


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
            yield change_between(ChangeKind.ENV, name, values[0], values[1], fix)


def _settings(gap: Gap) -> Iterator[Change]:
    def setting(kind: ChangeKind, otherwise: Remedy) -> Change:
        """`otherwise` is the fix if the fast side leaves the setting at its default."""
        fast, slow = (side.settings.get(kind) for side in gap.sides)
        return change_between(kind, kind.value, fast, slow, otherwise if fast is None else Remedy({kind.value: fast}))

    fast, slow = gap.fast.recipe, gap.slow.recipe
    wanted, had = from_table(fast.workload.params), from_table(slow.workload.params)
    for name in sorted({*wanted, *had}) if kind_of(fast) == kind_of(slow) else ():
        if json.dumps(wanted.get(name)) != json.dumps(had.get(name)):
            fix = Remedy({"params": {name: wanted[name]}}) if name in wanted else Remedy(advice=f"remove params.{name}")
            yield change_between(ChangeKind.PARAM, name, wanted.get(name), had.get(name), fix)
    running = [len(side.load.threads) for side in gap.sides]
    if _threads_are_mixed(fast, slow) or all(name in slow.env for name in THREAD_VARIABLES):
        pass  # `_variables` moves the thread counts.
    elif fast.threads != slow.threads:
        yield setting(ChangeKind.THREADS, Remedy(advice="remove `threads`"))
    elif not gap.is_same_host and not fast.threads.isdigit() and 0 < running[0] != running[1]:
        fix = Remedy({"threads": running[0]})
        yield change_between(ChangeKind.THREADS, "threads", running[0], fast.threads or running[1], fix)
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
    for key in (ChangeKind.SERVER, ChangeKind.LOAD):
        if gap.fast.settings.get(key) != gap.slow.settings.get(key):
            yield setting(key, Remedy(advice=f"remove `{key}`"))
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
        yield change_between(ChangeKind.LIBRARY, "preload", wanted_order, own_order, fix, PRELOAD_ORDER)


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
    return keys, change_between(
        ChangeKind.REMEDY, finding.kind, "; ".join(str(fix).splitlines()), None, fix, f"remedy {fix}"
    )


def follow(inquiry: Inquiry, leader: Inquiry) -> None:
    """Orders the changes as in an inquiry into another gap of the same cells, whose experiments then serve both."""
    places = {change.key: place for place, change in enumerate(leader.changes)}
    suspects = {change.key for change in leader.changes if change.suspected}
    inquiry.changes.sort(key=lambda change: places.get(change.key, len(places)))
    for change in inquiry.changes:
        change.suspected = change.key in suspects or (change.suspected and bool(suspects))


def suspect_first(inquiry: Inquiry, keys: Collection[str]) -> None:
    inquiry.changes.sort(key=lambda change: change.key not in keys)
    for change in inquiry.changes:
        change.suspected = change.suspected or change.key in keys


def inquire(diagnosis: Diagnosis) -> Inquiry:
    """Returns the gap's inquiry. The changes' `needs` are filled in later, since that takes reading the wheels."""
    gap = diagnosis.gap
    assert gap
    inquiry = Inquiry(fast=gap.fast.evidence.cell.id, slow=gap.slow.evidence.cell.id)
    common = [*build_changes(gap), *_swaps(gap), *_variables(gap), *_settings(gap)]
    own = _installed(gap, on_copies=False)
    if (copy := copy_change(gap)) and (parts := _installed(gap, on_copies=True)) + common:
        wholes = [replace(each, key=_original_key(each), is_on_originals=True) for each in own if not each.inside]
        parts = [replace(each, is_on_copies=True) for each in parts]
        first = _add_remedies(inquiry, diagnosis, [*parts, *common])
        changes = [copy, *first, *_add_remedies(inquiry, diagnosis, [*wholes, *common], is_on_originals=True)]
    else:
        changes = _add_remedies(inquiry, diagnosis, [*own, *common])
    inquiry.changes.extend(change.to_record() for change in {change.key: change for change in changes}.values())
    return inquiry


def _original_key(change: Change) -> str:
    return f"original {change.key}" if change.kind is ChangeKind.PACKAGE else change.key


def _installed(gap: Gap, on_copies: bool) -> list[Change]:
    packages = list(package_changes(gap, on_copies))
    by_heat = sorted(packages, key=lambda package: gap.share_of_package(package.name))
    # Several packages may call one BLAS, which then goes with the hottest.
    libraries = {each.key: each for package in by_heat for each in library_changes(gap, package.name, on_copies)}
    return [*packages, *python_changes(gap, on_copies), *libraries.values()]


def _add_remedies(
    inquiry: Inquiry, diagnosis: Diagnosis, found: list[Change], is_on_originals: bool = False
) -> list[Change]:
    """Returns the changes with the likeliest cause first, followed by those that the findings' remedies add."""
    changes, libraries = [each for each in found if not each.inside], [each for each in found if each.inside]
    switches = [each for each in libraries if "conda" in each.fix.settings and each.can_be_cause]
    named: list[str] = []
    remedies: dict[str, Change] = {}
    for finding in diagnosis.findings:
        keys, other = _remedy(finding, [*changes, *switches])
        named += [*keys, *(f"{ChangeKind.PACKAGE} {each.inside}" for each in switches if each.key in keys)]
        if other and (not other.can_be_tried or (is_on_originals and "conda" in other.fix.settings)):
            continue
        if other:
            remedies[other.key] = other
            keys.append(other.key)
        remedy = Inquiry.Remedy(finding=finding.kind, share=min(1, finding.share), changes=keys)
        if keys and remedy not in inquiry.remedies:
            inquiry.remedies.append(remedy)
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
    return [*ranked, *libraries, *remedies.values()]

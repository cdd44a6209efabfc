"""What can be moved from a gap's fast side to its slow one, the likeliest cause first."""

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
    package_of,
    same_variables,
)
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.experiments.changes import CODE_KINDS, PRELOAD_ORDER, Change, ChangeKind, swap_key
from fleet_coordinator.analysis.facts.libraries import file_name, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.cpu_lists import cpu_list
from fleet_coordinator.evidence.trial_kinds import kind_of
from fleet_coordinator.wording.names import value_text
from fleet_proto.library_names import stem
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.schema.evidence_pb2 import Library
from fleet_proto.schema.records_pb2 import Inquiry
from fleet_proto.values import from_table

_SUSPECTED_SHARE = 0.3


def _change(kind: ChangeKind, name: str, fast: object, slow: object, fix: Remedy, key: str = "") -> Change:
    fast_text, slow_text = (None if value is None else value_text(value) for value in (fast, slow))
    return Change(key or (name if kind == name else f"{kind} {name}"), kind, name, fast_text, slow_text, fix)


def _recipe(side: Side) -> Recipe:
    return side.evidence.cell.recipe


def _is_one_host(gap: Gap) -> bool:
    return gap.fast.evidence.cell.host == gap.slow.evidence.cell.host


def _packages(gap: Gap) -> Iterator[Change]:
    fast, slow = gap.fast, gap.slow
    for name in sorted({*gap.changed_packages, *(fast.packages.keys() - slow.packages.keys())} - {"python"}):
        wanted, had = fast.packages.get(name), slow.packages.get(name)
        if (wanted is None or wanted.inherited) and (had is None or had.inherited):
            continue  # It comes and goes with its interpreter.
        versions = [package.version if package else None for package in (wanted, had)]
        if not _is_one_host(gap):
            # Each platform has dependencies and builds of its own, which nobody asked for.
            is_platforms_own = (
                fast.facts.arch != slow.facts.arch
                and wanted
                and had
                and wanted.version.split("+")[0] == had.version.split("+")[0]
            )
            is_unasked = (had and not (wanted or had.request)) or (
                wanted and had and versions[0] == versions[1] and wanted.request == had.request
            )
            if is_platforms_own or is_unasked or (wanted and wanted.inherited):
                continue
        if wanted and had and versions[0] == versions[1]:
            versions = [f"{p.version} ({'inherited' if p.inherited else p.wheel.sha256[:8]})" for p in (wanted, had)]
        yield _change(ChangeKind.PACKAGE, name, versions[0], versions[1], fast_package(gap, name))


def _python(gap: Gap) -> Iterator[Change]:
    fast, slow = (_recipe(side).environment.python for side in (gap.fast, gap.slow))
    if _is_one_host(gap) and fast != slow:
        names = [
            p.version if fast.version != slow.version else f"{p.path}{' (inherit)' * bool(p.package_folders)}"
            for p in (fast, slow)
        ]
        inherits = [bool(python.package_folders) for python in (fast, slow)]
        fix = package_of(gap.fast, "python") + Remedy({"inherit": inherits[0]} if inherits[0] != inherits[1] else {})
        yield _change(
            ChangeKind.PYTHON, "environment" if any(inherits) else "python", names[0], names[1], fix, "python"
        )
    minors = [python.version.rpartition(".")[0] for python in (fast, slow)]
    if not _is_one_host(gap) and minors[0] != minors[1] and not slow.package_folders:
        yield _change(ChangeKind.PYTHON, "python", minors[0], slow.version, Remedy({"python": minors[0]}))


def _threads_are_mixed(fast: Recipe, slow: Recipe) -> bool:
    """`threads` and a variable that it sets would be two changes of one thing, so its variables are moved instead."""
    named = {name for recipe in (fast, slow) for name in (*recipe.env, *recipe.unset)}
    return fast.threads != slow.threads and not named.isdisjoint(THREAD_VARIABLES)


def _variables(gap: Gap) -> Iterator[Change]:
    def asked(recipe: Recipe, name: str) -> object:
        return recipe.env.get(name), name in recipe.unset, name in recipe.pass_env

    recipes, seen = (_recipe(gap.fast), _recipe(gap.slow)), (gap.fast.process.variables, gap.slow.process.variables)
    named = {name for recipe in recipes for name in (*recipe.env, *recipe.unset, *recipe.pass_env)}
    of_threads = THREAD_VARIABLES if _threads_are_mixed(*recipes) else ()
    for name in sorted({*named, *of_threads}):
        values = [variables.get(name) for variables in seen]
        is_hosts_own = not _is_one_host(gap) and values[0] != values[1] and "/" not in f"{values}"
        is_asked = asked(recipes[0], name) != asked(recipes[1], name)
        if (values[0] != values[1]) if name in of_threads else (is_asked or is_hosts_own):
            is_fleets_own = re.search("<(venv|scratch|cache)>", values[0] or "") and name not in recipes[0].env
            fix = Remedy(advice=f"remove env.{name}") if is_fleets_own else same_variables(gap, [name])
            yield _change(ChangeKind.ENV, name, values[0], values[1], fix)


def _settings(gap: Gap) -> Iterator[Change]:
    def of(kind: ChangeKind, otherwise: Remedy) -> Change:
        key = kind.value
        fast, slow = (side.settings.get(key) for side in (gap.fast, gap.slow))
        return _change(kind, key, fast, slow, otherwise if fast is None else Remedy({key: fast}))

    fast, slow = _recipe(gap.fast), _recipe(gap.slow)
    wanted, had = from_table(fast.workload.params), from_table(slow.workload.params)
    for name in sorted({*wanted, *had}) if kind_of(fast) == kind_of(slow) else ():
        if json.dumps(wanted.get(name)) != json.dumps(had.get(name)):
            fix = Remedy({"params": {name: wanted[name]}}) if name in wanted else Remedy(advice=f"remove params.{name}")
            yield _change(ChangeKind.PARAM, name, wanted.get(name), had.get(name), fix)
    running = [len(side.load.threads) for side in (gap.fast, gap.slow)]
    if _threads_are_mixed(fast, slow) or all(name in slow.env for name in THREAD_VARIABLES):
        pass
    elif fast.threads != slow.threads:
        yield of(ChangeKind.THREADS, Remedy(advice="remove `threads`"))
    elif not _is_one_host(gap) and not fast.threads.isdigit() and 0 < running[0] != running[1]:
        yield _change(
            ChangeKind.THREADS, "threads", running[0], fast.threads or running[1], Remedy({"threads": running[0]})
        )
    if fast.cpus != slow.cpus and set(fast.cpus) <= set(gap.slow.facts.usable_cpus):
        yield of(ChangeKind.CPUS, Remedy({"cpus": cpu_list(gap.slow.facts.usable_cpus)}))
    if _is_one_host(gap) and fast.environment.setup.lines != slow.environment.setup.lines:
        yield of(ChangeKind.SETUP, Remedy({"setup": []}))
    if _is_one_host(gap) and fast.wrap != slow.wrap:
        yield of(ChangeKind.WRAP, Remedy({"wrap": []}))
    if _is_one_host(gap) and fast.cwd != slow.cwd:
        yield of(ChangeKind.CWD, Remedy(advice="remove `cwd`"))
    # The files that arguments name move with them, and a workload's params or a program's arguments with its kind.
    if fast.program.args != slow.program.args and kind_of(fast).has_command_line and kind_of(slow).has_command_line:
        yield of(ChangeKind.ARGS, Remedy({"args": []}))
    differing = [key for key in CODE_KINDS if gap.fast.settings.get(key) != gap.slow.settings.get(key)]
    if differing:
        yield of(next((key for key in differing if key in gap.fast.settings), ChangeKind.FILES), Remedy({"files": []}))
    for key in (ChangeKind.METRICS, ChangeKind.WINDOW):
        if not differing and getattr(fast, key) != getattr(slow, key):
            yield of(key, Remedy(advice=f"remove `{key}`"))


def _swaps(gap: Gap) -> Iterator[Change]:
    """The spec's own `preload` and `replace_libraries`."""
    sides = [
        {swap_key(swap.pattern, swap.library.path): swap for swap in _recipe(side).environment.swaps}
        for side in (gap.fast, gap.slow)
    ]
    for key in sorted(sides[0] | sides[1]):
        wanted, had = (side.get(key) for side in sides)
        if (
            wanted
            and had
            and (wanted.library == had.library or (not _is_one_host(gap) and wanted.source == had.source))
        ):
            continue
        swap = wanted or had
        assert swap
        if swap.pattern:
            fix = Remedy({"replace_libraries": {swap.pattern: wanted.source if wanted else False}})
        else:
            fix = Remedy({"preload": gap.fast.settings.get("preload", [])})
        original = "the original" if swap.pattern else None
        sources = [each.source if each else original for each in (wanted, had)]
        yield _change(
            ChangeKind.LIBRARY, stem(swap.pattern or swap.library.path).strip("*-"), sources[0], sources[1], fix, key
        )
    # Of two preloaded libraries that define one symbol, the first wins.
    orders = [[key for key in side if key.startswith("preload ") and all(key in s for s in sides)] for side in sides]
    if orders[0] != orders[1]:
        wanted_order, own_order = (side.settings.get("preload", []) for side in (gap.fast, gap.slow))
        yield _change(
            ChangeKind.LIBRARY, "preload", wanted_order, own_order, Remedy({"preload": wanted_order}), PRELOAD_ORDER
        )


def _bundled(side: Side, package: str) -> list[Library]:
    """Shared libraries, as opposed to the extension modules that Python imports."""
    own = (library for library in side.process.libraries if library.package == package and library.sha256)
    return [library for library in own if file_name(library.path).startswith("lib") and ".cpython-" not in library.path]


def _inside(gap: Gap, package: str) -> Iterator[Change]:
    """Each of the slow wheel's libraries of which the fast wheel has another, by its name or its role.

    Each comes with its reversal, which puts it into the fast wheel.
    """
    if gap.fast.facts.arch != gap.slow.facts.arch or not all(
        package in s.packages and not s.packages[package].inherited for s in (gap.fast, gap.slow)
    ):
        return
    hot = {library.path: share for library, share in gap.hot_libraries}
    for library in _bundled(gap.slow, package):
        name, role = file_name(library.path), library.identity.role
        others = _bundled(gap.fast, package)
        twins = [other for other in others if stem(file_name(other.path)) == stem(name)]
        twins = twins or [other for other in others if role and other.identity.role == role]
        if len(twins) != 1 or twins[0].sha256 == library.sha256:
            continue
        texts, key = (_described(twins[0]), _described(library)), f"bundled {package}/{name}"
        is_hot = hot.get(library.path, 0) >= _SUSPECTED_SHARE or (
            role == "openmp" and gap.contention >= _SUSPECTED_SHARE
        )
        fix = library_of(gap.fast, twins[0], library)
        change = Change(
            key, ChangeKind.LIBRARY, stem(name), *texts, fix, inside=package, suspected=bool(role) and is_hot
        )
        yield change
        yield change.reverse(library_of(gap.slow, library, twins[0]))


def _described(library: Library) -> str:
    name = file_name(library.path)
    return f"{title(library.identity)} ({name})" if library.identity.role else f"{name} ({library.sha256[:8]})"


def _atoms(settings: dict[str, Any]) -> dict[tuple[str, str], Any]:
    """A table of settings as the single things that it sets."""
    atoms: dict[tuple[str, str], Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            atoms |= {(key, name): item for name, item in value.items()}
        elif key in ("unset", "requirements", "wheel"):
            atoms |= {(key, item): item for item in value}
        else:
            atoms[key, ""] = value
    return atoms


def can_be_tried(settings: dict[str, Any]) -> bool:
    """A hybrid gets packages and interpreters only from the fast side, as changes, and never from a remedy's words."""
    return settings.keys().isdisjoint(("python", "requirements", "wheel"))


def _remedy(finding: Finding, changes: list[Change]) -> tuple[list[str], Change | None]:
    """The changes that a remedy is made of, and one more for whatever else it sets."""
    rest, keys = _atoms(finding.remedy.settings), []
    for change in changes:
        atoms = _atoms(change.fix.settings)
        if atoms and not change.inside and all(atom in rest and rest[atom] == value for atom, value in atoms.items()):
            keys.append(change.key)
            rest = {atom: value for atom, value in rest.items() if atom not in atoms}
    if not rest:
        return keys, None
    fix = sum(
        (
            Remedy({key: [value] if key in ("unset", "requirements", "wheel") else {name: value} if name else value})
            for (key, name), value in rest.items()
        ),
        Remedy(),
    )
    return keys, _change(ChangeKind.REMEDY, finding.kind, "; ".join(str(fix).splitlines()), None, fix, f"remedy {fix}")


def inquire(diagnosis: Diagnosis) -> Inquiry:
    """Its changes and remedies, but not the ties among its packages, which only their wheels can tell."""
    gap = diagnosis.gap
    assert gap
    changes = [*_packages(gap), *_python(gap), *_swaps(gap), *_variables(gap), *_settings(gap)]
    inquiry = Inquiry(fast=gap.fast.evidence.cell.id, slow=gap.slow.evidence.cell.id)
    named: list[str] = []
    remedies: dict[str, Change] = {}
    for finding in diagnosis.findings:
        keys, other = _remedy(finding, changes)
        named += keys
        if other and not can_be_tried(other.fix.settings):
            continue
        remedies |= {other.key: other} if other else {}
        if keys or other:
            inquiry.remedies.add(
                finding=finding.kind, share=min(1, finding.share), changes=keys + ([other.key] if other else [])
            )
    touched = {
        difference.name.removeprefix("params.") for difference in diagnosis.differences if difference.touches_hotspot
    }

    def is_touched(change: Change) -> bool:
        return ("python" if change.kind is ChangeKind.PYTHON else change.name) in touched

    def rank(change: Change) -> tuple[int, int]:
        """Order by suspicion: in a finding's remedy, tied to a hotspot, one of the few settings, and the rest."""
        if change.key in named:
            return 0, named.index(change.key)
        if is_touched(change):
            return 1, 0
        return (3 if change.kind in (ChangeKind.ENV, ChangeKind.PACKAGE) else 2), 0

    ranked = [replace(each, suspected=each.key in named or is_touched(each)) for each in sorted(changes, key=rank)]
    bundled = [inner for each in changes if each.kind is ChangeKind.PACKAGE for inner in _inside(gap, each.name)]
    inquiry.changes.extend(change.to_record() for change in (*ranked, *bundled, *remedies.values()))
    return inquiry

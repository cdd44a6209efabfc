"""Puts together what a spec for a suite says: its settings, its project, its sides and what it needs."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from fleet_coordinator.errors import InputError
from fleet_coordinator.starters.needs import Needs, Side, checkout_at, is_named_after, is_project
from fleet_coordinator.starters.sides import has_ref, source_side
from fleet_coordinator.starters.suites.asv import AsvConfiguration
from fleet_coordinator.starters.suites.asv_settings import AsvSettings
from fleet_coordinator.starters.suites.contents import SuiteContents
from fleet_coordinator.starters.suites.finding import FoundSuite, project_around
from fleet_coordinator.wording.names import listed
from fleet_proto.errors import as_text


@dataclass
class SuiteDraft:
    found: FoundSuite
    sides: list[Side]
    settings: dict[str, Any]
    notes: list[str]
    needs: Needs = field(default_factory=Needs)
    # What asv's configuration asks for, as opposed to the guesses in `needs`.
    requirements: list[str] = field(default_factory=list)
    timeout_seconds: float | None = None

    def imports_of(self, side: Side) -> set[str]:
        """Returns the projects that the suite needs beside one side."""
        root = project_around(self.found.suite.path)
        if root is None:
            return SuiteContents(self.found, [side]).needs.projects
        own = source_side(root, root)
        contents = SuiteContents(self.found, [side, own])
        is_used = own.project != side.project and any(
            own.provides(each, checkout_at(root)) for each in contents.provided
        )
        return contents.needs.projects | ({own.project} if is_used else set())


def draft_suite(found: FoundSuite, sides: list[Side], folder: Path) -> SuiteDraft:
    settings: dict[str, Any] = {"suite": os.path.relpath(found.named, folder)}
    if as_text(settings["suite"]) != settings["suite"]:
        raise InputError(f"the name {as_text(settings['suite'])} is not UTF-8", "rename it")
    settings |= {"framework": found.framework} if found.suite.frameworks[1:] else {}
    settings |= {"select": list(found.select)} if found.select else {}
    draft = SuiteDraft(found, sides, settings, list(found.notes))
    asv = AsvConfiguration(found.asv_configuration) if found.asv_configuration else None
    own = _own_project(draft, asv, folder)
    contents = SuiteContents(found, [*sides, *([own] if own else [])])
    around = checkout_at(project_around(found.suite.path) or found.suite.path)
    if own and (asv or any(own.provides(module, around) for module in contents.provided)):
        _add_project(draft, own, asv, folder)
    draft.needs = contents.needs
    draft.notes += contents.notes
    if asv:
        builds = "project" in settings or any(side.is_built for side in draft.sides)
        taken = AsvSettings(asv, draft.sides, folder, builds)
        settings |= taken.settings
        draft.notes += taken.notes
        draft.requirements, draft.timeout_seconds = taken.requirements, asv.timeout_seconds
        projects = draft.needs.projects
        projects -= {each for each in projects if any(is_named_after(each, other) for other in taken.projects)}
    # Under pytest, the spec's folder is on the path already.
    present = {os.curdir} if found.framework == "pytest" else set()
    if paths := sorted({os.path.relpath(each, folder) for each in contents.import_folders} - present):
        settings.setdefault("env", {}).setdefault("PYTHONPATH", ":".join(paths))
    return draft


def _own_project(draft: SuiteDraft, asv: AsvConfiguration | None, folder: Path) -> Side | None:
    """Returns the side that would build the project whose suite this is."""
    source = asv.source if asv else None
    if asv and isinstance(source, Path) and not (is_project(source) or asv.texts("build_command")):
        source = None
    if asv and asv.values.get("repo") and not source:
        draft.notes.append(f"{asv.title}: `repo` was not taken, since it is no project's folder and no git URL")
    source = source or project_around(draft.found.suite.path)
    if source is None:
        return None
    side = source_side(source, folder)
    name = asv.get("project", str) if asv and not (side.checkout and side.checkout.name) else ""
    return replace(side, project=canonicalize_name(name)) if name else side


def _add_project(draft: SuiteDraft, own: Side, asv: AsvConfiguration | None, folder: Path) -> None:
    """Has the project built, unless the sides bring it along."""
    location = own.settings["project"]
    if not draft.sides:
        draft.sides = _branches(draft, asv, folder) if asv and asv.source else []
        draft.sides = draft.sides or [own]
    elif not any(
        side.is_environment or side.project == own.project or side.settings.get("project") == location
        for side in draft.sides
    ):
        if any(side.is_built for side in draft.sides):
            # A cell has one `project`, which is the side's.
            if not all(side.is_built for side in draft.sides):
                draft.notes.append(f"a variant that builds nothing may need {own.project} in its `requirements`")
        else:
            draft.settings["project"] = location


def _branches(draft: SuiteDraft, asv: AsvConfiguration, folder: Path) -> list[Side]:
    """A checkout's working tree is compared with asv's first branch. A URL's branches are compared with each other."""
    source, branches = asv.source or "", asv.texts("branches")
    if isinstance(source, str):
        return [source_side(source, folder, branch) for branch in branches]
    taken = [branch for branch in branches or ("main", "master") if has_ref(source, branch)][:1]
    if others := [branch for branch in branches if branch not in taken]:
        reason = f"{taken[0]} is the baseline" if taken else "the checkout has no such ref"
        draft.notes.append(f"{asv.title}: `branches` has {listed(others)}, but {reason}")
    return [source_side(source, folder, ref) for ref in (*taken, "")] if taken else []

"""Lists everything that a change really moved, by comparing a hybrid with the slow side.

That can be far more than the change's name says: another Python may bring other packages and another BLAS.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet_coordinator.analysis.diagnosis.differences import differing_keys
from fleet_coordinator.analysis.experiments.changes import CODE_KINDS, Change, ChangeKind
from fleet_coordinator.analysis.facts.conda import BLAS_INTERFACES, OF_PYTHON, conda_label, dependencies, is_conda
from fleet_coordinator.analysis.facts.libraries import file_name, library_name, title
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.library_names import stem
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.schema.evidence_pb2 import Interpreter, Library
from fleet_proto.schema.records_pb2 import Package

# These variables decide where programs, modules and libraries are found.
_SEARCH_PATHS = frozenset({"PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"})
_INSTALLERS = ("pip", "setuptools", "wheel", "packaging")
# The runtimes whose choice most often decides a program's speed.
_RUNTIME_ROLES = ("blas", "openmp", "dnn", "allocator")


@dataclass(frozen=True)
class Moved:
    """One thing that changed along with a change."""

    kind: Literal["python", "build", "package", "library", "env", "file"]
    name: str
    # None where that side lacks the thing. A variable's values are left out, since they may be secret.
    fast: str | None = None
    slow: str | None = None


@dataclass(frozen=True)
class Extent:
    # If applying the change replaced a whole environment, this is a copy that is named after that environment.
    change: Change
    moved: list[Moved]


def extents_of(changes: Collection[Change], plans: Sequence[PlanEvidence]) -> dict[str, Extent]:
    """Maps each change's key to its extent, taken from the hybrid that had the fewest other changes."""
    hybrids = []
    for plan in plans:
        experiment = plan.plan.experiment
        for made, cell in ((experiment.changes, experiment.hybrid), (experiment.end_changes, experiment.fast)):
            if plan.cells[cell].cell.HasField("recipe"):
                hybrids.append((frozenset(made), plan.cells[cell], plan.cells[experiment.slow]))
    hybrids.sort(key=lambda each: (each[1].process is None, len(each[0])))
    extents = {}
    for change in changes:
        if found := next((each for each in hybrids if change.key in each[0]), None):
            keys, hybrid, slow = found
            others = [other for other in changes if other.key in keys and other.key != change.key]
            bundled = [each for each in changes if each.inside == change.name]
            extents[change.key] = _extent(change, others, bundled, hybrid, slow)
    return extents


def _extent(
    change: Change, others: Sequence[Change], bundled: Sequence[Change], hybrid: CellEvidence, slow: CellEvidence
) -> Extent:
    """Finds a change's extent, without what the `others` moved and the `bundled` libraries that are tested alone."""
    kinds = {other.kind for other in others}
    packages = {other.name for other in others if other.kind is ChangeKind.PACKAGE}
    variables = {other.name for other in others if other.kind is ChangeKind.ENV}
    if ChangeKind.THREADS in kinds:
        variables.update(THREAD_VARIABLES)
    # If another change moves Python, differences in the loaded libraries and interpreter are put down to that change.
    loaded = [] if ChangeKind.PYTHON in kinds else [*_libraries(hybrid, slow, packages), *_running_python(hybrid, slow)]
    files = _moved_files("file", _files(hybrid), _files(slow))

    recipes = hybrid.cell.recipe, slow.cell.recipe
    pythons = [recipe.environment.python for recipe in recipes]
    shown = change
    moved: list[Moved] = []
    if change.kind is ChangeKind.PYTHON:
        moved = [*_libraries(hybrid, slow, packages), *_packages(hybrid, slow, packages)]
        if any(python.package_folders for python in pythons) and not change.is_on_copies:
            return _whole_environment(change, moved, *pythons)
        if pythons[0].version != pythons[1].version:
            # Another version is also another build, with its own compiler, flags and bundled code.
            moved.append(Moved("build", "python", pythons[0].path, pythons[1].path))
    elif change.kind is ChangeKind.PACKAGE and kinds.isdisjoint((ChangeKind.PYTHON, ChangeKind.LIBRARY)):
        own = [] if change.is_native else _with_package(change.name, bundled, packages, hybrid, slow)
        moved = [*own, *([] if others else _packages(hybrid, slow, {change.name}))]
    elif change.kind is ChangeKind.SETUP and hybrid.process and slow.process:
        names = [n for n in differing_keys(hybrid.process.variables, slow.process.variables) if n not in variables]
        moved = [*loaded, *(Moved("env", name) for name in names)]
        if loaded and not _SEARCH_PATHS.isdisjoint(names):
            shown = replace(change, kind=ChangeKind.ENVIRONMENT)
    elif change.kind in (ChangeKind.WRAP, ChangeKind.COMMAND):
        moved = [*files, *loaded]
        if any(each.kind == "python" for each in moved):
            shown = replace(change, kind=ChangeKind.ENVIRONMENT)
    elif change.kind in (*CODE_KINDS, ChangeKind.ARGS):
        entry_points = {path for recipe in recipes for path in (recipe.workload.path, recipe.program.script)}
        moved = [file for file in files if change.kind is ChangeKind.FILES or file.name not in entry_points]
    elif change.kind is ChangeKind.ENV and change.name in _SEARCH_PATHS:
        moved = loaded
    elif change.kind is ChangeKind.LIBRARY and not others:
        moved = _moved_files("library", _companions(hybrid), _companions(slow))
        moved += _packages(hybrid, slow, _of_blas(hybrid) ^ _of_blas(slow) | set(BLAS_INTERFACES))
    return Extent(shown, moved)


def _of_blas(cell: CellEvidence) -> set[str]:
    """Returns the conda packages that make up a cell's BLAS."""
    packages = cell.cell.lock.packages
    return {each.name for each in dependencies((each for each in packages if each.name in BLAS_INTERFACES), packages)}


def _whole_environment(change: Change, moved: list[Moved], fast: Interpreter, slow: Interpreter) -> Extent:
    """Returns the extent of a change of Python that also changes which packages are inherited."""
    names = [environment_name(python) for python in (fast, slow)]
    if names[0] == names[1]:
        names = [f"{python.path} with {':'.join(python.package_folders)}" for python in (fast, slow)]
    if fast.version != slow.version:
        moved = [*moved, Moved("python", "python", fast.version, slow.version)]
    elif fast.path != slow.path:
        moved = [*moved, Moved("python", "python", fast.path, slow.path)]
    return Extent(replace(change, kind=ChangeKind.ENVIRONMENT, name="environment", fast=names[0], slow=names[1]), moved)


def environment_name(python: Interpreter) -> str:
    """Names an environment by the prefix that holds its packages, or by its interpreter if it inherits none."""
    if not python.package_folders:
        return f"a fresh venv of {python.path}"
    own = [folder for folder in python.package_folders if "/.local/lib/" not in folder] or python.package_folders
    return re.sub(r"/lib(64)?/python[\d.t]+/(site|dist)-packages$", "", own[0])


def _with_package(
    name: str, bundled: Sequence[Change], others: set[str], hybrid: CellEvidence, slow: CellEvidence
) -> list[Moved]:
    """Returns the runtimes that moved with a package, or its build and all libraries if only one side inherits it."""
    libraries = _libraries(hybrid, slow, others)
    builds = [next((each for each in cell.cell.lock.packages if each.name == name), None) for cell in (hybrid, slow)]
    if builds[0] and builds[1] and builds[0].inherited != builds[1].inherited:
        return [*libraries, Moved("build", name, _origin(builds[0]), _origin(builds[1]))]
    tried = {each.name for each in bundled}
    roles = {each.identity.role for each in _loaded(slow) if stem(file_name(each.path)) not in tried}
    return [each for each in libraries if each.name in _RUNTIME_ROLES and each.name in roles and each.fast]


def _origin(package: Package) -> str:
    return package.origin if package.inherited else package.wheel.path


def _loaded(cell: CellEvidence) -> Sequence[Library]:
    return cell.process.libraries if cell.process else ()


def _running_python(hybrid: CellEvidence, slow: CellEvidence) -> Iterator[Moved]:
    """Compares the interpreters that really ran, since a wrapper or a command may choose its own."""
    fast_python, slow_python = (
        next((library for library in _loaded(cell) if library.identity.role == "interpreter"), None)
        for cell in (hybrid, slow)
    )
    if fast_python and slow_python and fast_python.sha256 != slow_python.sha256:
        yield Moved("python", "python", *_describe_pair([fast_python], [slow_python]))


def _packages(hybrid: CellEvidence, slow: CellEvidence, left_out: set[str]) -> list[Moved]:
    """Returns the packages that differ: first those whose compiled code was loaded, and last installers such as pip."""

    def build(cell: CellEvidence, package: Package) -> str:
        if not package.inherited:
            return package.wheel.sha256
        return " ".join(sorted(library.sha256 for library in _loaded(cell) if library.package == package.name))

    wanted, had = ({package.name: package for package in cell.cell.lock.packages} for cell in (hybrid, slow))
    moved = []
    for name in sorted({*wanted, *had} - left_out - {*OF_PYTHON}):
        ours, theirs = wanted.get(name), had.get(name)
        if ours == theirs:
            continue
        if ours and theirs and is_conda(ours) and is_conda(theirs):
            if ours.conda.build != theirs.conda.build or ours.version != theirs.version:
                moved.append(Moved("package", name, conda_label(ours), conda_label(theirs)))
        elif not (ours and theirs and ours.version == theirs.version):
            moved.append(Moved("package", name, ours.version if ours else None, theirs.version if theirs else None))
        elif build(hybrid, ours) != build(slow, theirs):
            moved.append(Moved("package", name, *(f"{each.version} ({_origin(each)})" for each in (ours, theirs))))
    in_use = {library.package for cell in (hybrid, slow) for library in _loaded(cell)}
    return sorted(moved, key=lambda each: (each.name not in in_use, each.name in _INSTALLERS))


def _libraries(hybrid: CellEvidence, slow: CellEvidence, left_out: set[str]) -> list[Moved]:
    """Returns the shared libraries that differ, runtimes first. The interpreter and extension modules are left out."""
    if not (hybrid.process and slow.process):
        return []

    def grouped(cell: CellEvidence) -> dict[str, list[Library]]:
        groups: dict[str, list[Library]] = {}
        for library in _loaded(cell):
            role, name = library.identity.role, file_name(library.path)
            is_module = ".cpython-" in name or ".abi3." in name or not name.startswith("lib")
            if not (is_module or role == "interpreter" or library.package in left_out):
                groups.setdefault(role if role in _RUNTIME_ROLES else library_name(name), []).append(library)
        return groups

    wanted, had = grouped(hybrid), grouped(slow)
    moved = []
    for name in sorted({*wanted, *had}, key=lambda name: (name not in _RUNTIME_ROLES, name)):
        ours, theirs = wanted.get(name, []), had.get(name, [])
        if {library.sha256 for library in ours} != {library.sha256 for library in theirs}:
            moved.append(Moved("library", name, *_describe_pair(ours, theirs)))
    return moved


def _describe_pair(fast: list[Library], slow: list[Library]) -> tuple[str | None, str | None]:
    """Describes each side's libraries, adding hashes if the descriptions would otherwise be the same."""

    def described(libraries: list[Library], with_hash: bool) -> str | None:
        texts = []
        for library in libraries:
            text = title(library.identity) if library.identity.role else file_name(library.path)
            texts.append(f"{text} ({library.sha256[:8]})" if with_hash else text)
        return " and ".join(dict.fromkeys(texts)) or None

    are_alike = described(fast, False) == described(slow, False)
    return described(fast, are_alike), described(slow, are_alike)


def _moved_files(kind: Literal["file", "library"], fast: dict[str, str], slow: dict[str, str]) -> list[Moved]:
    return [Moved(kind, name, fast.get(name), slow.get(name)) for name in differing_keys(fast, slow)]


def _files(cell: CellEvidence) -> dict[str, str]:
    return {file.path: file.sha256[:8] for file in cell.cell.recipe.files}


def _companions(cell: CellEvidence) -> dict[str, str]:
    """Returns the hashes of the dependencies that swapped libraries brought along from their own sources."""
    swaps = cell.cell.recipe.environment.swaps
    return {file_name(file.path): file.sha256[:8] for swap in swaps for file in swap.companions}

"""The interpreter does what compiled code does on the fast side."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import package_clause, remedy_for, suspect_package
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, fast_package, package_of, same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import is_runtime, library_key
from fleet_coordinator.analysis.facts.side import GENERATED
from fleet_coordinator.analysis.hotspots.frames import python_part
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_proto.schema.evidence_pb2 import Library

_SWITCHING = r"PURE|PYTHON_IMPLEMENTATION|(DISABLE|NO|SKIP|USE|WITHOUT)_(JIT|C_?EXT\w*|EXTENSIONS?|SPEEDUPS|CYTHON)"
# The least fraction of the fast side's time in a library, if the slow side still loads that library and if it does not.
_LEAST_IF_LOADED, _LEAST_IF_ABSENT = 0.15, 0.03


def _is_interpreter(time: NativeTime) -> bool:
    return time.library.identity.role == "interpreter" and not time.kernel_entry


def _users(gap: Gap, library: str) -> set[str]:
    """Returns the packages that may do the library's work on the slow side: those that call it, and those it lacks."""
    stacks = (stack for stack in gap.python.fast.joined if stack and stack[-1].file == library)
    callers = {function.package for stack in stacks for function in python_part(stack)[-1:]}
    return callers | (gap.slow.packages.keys() - gap.fast.packages.keys())


def _abandoned_library(gap: Gap, package: str, switched: bool) -> tuple[Library, bool] | None:
    """Returns a compiled library that only the fast side really uses, and whether the slow side fails to load it.

    Few samples alone prove little in a much longer call. So the library must also be absent, belong to the suspect
    `package`, or be `switched` off by a variable. Time that is charged to an unrelated package is not the library's.
    """
    compiled = {
        time.key[0]: time.library
        for time in gap.native.fast
        if not (time.kernel_entry or is_runtime(time.library.identity))
        and (time.library.package in ("python", *gap.fast.packages) or time.library.path == GENERATED)
    }
    loaded = {library_key(library) for library in gap.slow.process.libraries}
    for key, library in compiled.items():
        fast, slow = (sum(t.seconds for t in side if t.key[0] == key) for side in (gap.native.fast, gap.native.slow))
        is_absent = library.path != GENERATED and key not in loaded
        did_the_work = fast > (_LEAST_IF_ABSENT if is_absent else _LEAST_IF_LOADED) * gap.fast.seconds
        is_unused = did_the_work and slow < fast / 4 and (is_absent or switched or library.package == package)
        if is_unused and (package in ("", "python", library.package) or package in _users(gap, key)):
            return library, is_absent
    return None


def _missing_packages(gap: Gap, library: Library) -> Remedy:
    """Returns the remedy that installs the library's package, or else the packages that the fast side got it with."""
    used = {each.package for each in gap.fast.process.libraries}
    names = sorted(used & (gap.fast.packages.keys() - gap.slow.packages.keys()))
    asked = [name for name in names if gap.fast.packages[name].request]
    wanted = [library.package] if library.package in asked or not asked else asked
    if "environment" in gap.fast.settings or gap.fast.settings.get("inherit"):
        # A whole environment does not say which of its packages were asked for.
        return sum((fast_package(gap, name) for name in names), Remedy())
    return sum((package_of(gap.fast, name) for name in wanted), Remedy())


def find(gap: Gap) -> Finding | None:
    package, variables = suspect_package(gap), gap.changed_variables(_SWITCHING)
    found = _abandoned_library(gap, package, bool(variables))
    if found is None:
        return None
    (library, is_absent), share = found, gap.native.share(_is_interpreter)
    evidence = [
        describe.cost(gap, "the interpreter", *gap.native.seconds(_is_interpreter), share),
        *(describe.hotspot_cost(gap, hotspot) for hotspot in gap.at("python")[:1]),
        *describe.variable_contrasts(gap, variables),
    ]
    work = "generated code" if library.path == GENERATED else describe.owned(library)
    remedy = same_variables(gap, variables)
    if library.package in gap.fast.packages.keys() - gap.slow.packages.keys():
        evidence.append(f"{gap.slow.name} has no {library.package}")
        is_replaced = package in gap.fast.packages and package not in ("python", library.package)
        remedy = remedy or (Remedy() if is_replaced else _missing_packages(gap, library))
    elif (installed := gap.slow.packages.get(library.package)) and installed.wheel.path.endswith("-none-any.whl"):
        evidence.append(f"{gap.slow.name} has {installed.wheel.path}, which holds no compiled code")
    return Finding(
        "pure-python",
        f"{gap.slow.name} does in Python what {work} does in {gap.fast.name}{package_clause(gap, package)}",
        evidence,
        remedy or remedy_for(gap, package, f"install a build that has {work}"),
        share,
        DIRECT if is_absent or variables else SYMPTOM,
    )

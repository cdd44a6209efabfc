"""The interpreter does what compiled code does on the fast side."""

from fleet_coordinator.analysis.findings import finding as words
from fleet_coordinator.analysis.findings.changed_code import remedy_for, suspect_package, under
from fleet_coordinator.analysis.findings.finding import DIRECT, SYMPTOM, Finding
from fleet_coordinator.analysis.findings.remedy import same_variables
from fleet_coordinator.analysis.gap import Gap
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.analysis.libraries import file_name
from fleet_coordinator.analysis.side import GENERATED

_SWITCHING = r"PURE|PYTHON_IMPLEMENTATION|(DISABLE|NO|SKIP|USE|WITHOUT)_(JIT|C_?EXT\w*|EXTENSIONS?|SPEEDUPS|CYTHON)"
# Of the fast side's time, in the library that the slow side does without.
_DID_THE_WORK = 0.15


def is_interpreter(time: NativeTime) -> bool:
    return time.library.identity.role == "interpreter" and not time.kernel_entry


def find(gap: Gap) -> Finding | None:
    compiled = {
        time.key[0]: time.library
        for time in gap.native.fast
        if not (time.kernel_entry or time.library.identity.role)
        and (time.library.package in ("python", *gap.fast.packages) or time.library.path == GENERATED)
    }
    spent = {key: gap.native.seconds(lambda time, key=key: time.key[0] == key) for key in compiled}  # type: ignore[misc]
    # In a much longer call, a library that does the same work may get no sample, so it must be one that could go.
    given_up = [
        key for key, (fast, slow) in spent.items() if fast > _DID_THE_WORK * gap.fast.seconds and slow < fast / 4
    ]
    package, variables = suspect_package(gap), gap.changed_variables(_SWITCHING)
    for key in sorted(given_up, key=lambda key: -spent[key][0]):
        library = compiled[key]
        is_absent = library.path != GENERATED and all(
            file_name(own.path).split(".")[0] != file_name(library.path).split(".")[0]
            for own in gap.slow.process.libraries
        )
        if not (is_absent or variables or library.package == package):
            continue
        share = gap.native.share(is_interpreter)
        evidence = [
            words.cost(gap, "the interpreter", *gap.native.seconds(is_interpreter), share),
            *(words.hotspot_cost(gap, hotspot) for hotspot in gap.at("python")[:1]),
            *words.variable_contrasts(gap, variables),
        ]
        wheel = gap.slow.packages[library.package].wheel.path if library.package in gap.slow.packages else ""
        evidence += [f"{gap.slow.name} has {wheel}, which holds no compiled code"] * wheel.endswith("-none-any.whl")
        work = "generated code" if library.path == GENERATED else words.owned(library)
        return Finding(
            "pure-python",
            f"{gap.slow.name} does in Python what {work} does in {gap.fast.name}{under(gap, package)}",
            evidence,
            same_variables(gap, variables) or remedy_for(gap, package, f"install a build that has {work}"),
            share,
            DIRECT if is_absent or variables else SYMPTOM,
        )
    return None

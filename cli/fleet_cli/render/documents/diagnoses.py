"""The parts of a run's JSON document that say why: hotspots, findings, differences and library maps."""

from dataclasses import asdict

from fleet_cli.render.diagnosis.kernels import cell_trace_fields, kernel_fields
from fleet_cli.render.documents.encoding import Document
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.remarks import remarks_of
from fleet_coordinator.analysis.diagnosis.stuck import stuck_of
from fleet_coordinator.analysis.facts.gpus import loaded_cuda
from fleet_coordinator.analysis.facts.load import load_of
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot
from fleet_coordinator.analysis.hotspots.sources import CodeChange
from fleet_coordinator.analysis.kernels.cells import timeline_of
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.cpu_lists import cpu_list
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.traces.kernel_names import Kernel
from fleet_proto.schema.evidence_pb2 import Component, Library, OpTrace, ProcessMap


def diagnosis_fields(comparison: Comparison, diagnosis: Diagnosis) -> Document:
    slower = comparison.judgement.verdict == "slower"
    return {
        "hotspots": [hotspot_fields(hotspot, slower) for hotspot in diagnosis.hotspots],
        "findings": [finding_fields(finding) for finding in diagnosis.findings],
        "changes": [_change(change) for change in diagnosis.gap.code_changes] if diagnosis.gap else [],
        "remarks": [remark.text for remark in remarks_of(diagnosis.gap)] if diagnosis.gap else [],
        "differences": [asdict(difference) for difference in diagnosis.differences],
    }


def _change(change: CodeChange) -> Document:
    lines = [
        {"sign": each.sign, "number": each.number, "text": each.text, "hot": bool(each.heat)} for each in change.lines
    ]
    return {"file": change.file, "function": change.function or None, "lines": lines}


def _cost(cost: Cost, kernel: Kernel | None) -> Document:
    return asdict(cost) | {"shapes": cost.shapes or None, "decoded": kernel_fields(kernel)}


def hotspot_fields(hotspot: Hotspot, candidate_is_slower: bool) -> Document:
    fast, slow = _cost(hotspot.fast, hotspot.decoded[0]), _cost(hotspot.slow, hotspot.decoded[1])
    return {
        "level": hotspot.level,
        "name": hotspot.name,
        "share": hotspot.share,
        "package": hotspot.package or None,
        "replaces": hotspot.replaces or None,
        "through": hotspot.through or None,
        "line": hotspot.line or None,
        "process": hotspot.process or None,
        "caller": hotspot.caller or None,
        "moved": hotspot.moved,
        "from_calls": hotspot.from_calls,
        "baseline": fast if candidate_is_slower else slow,
        "candidate": slow if candidate_is_slower else fast,
    }


def finding_fields(finding: Finding) -> Document:
    return {
        "kind": finding.kind,
        "summary": finding.summary,
        "evidence": finding.evidence,
        "remedy": str(finding.remedy),
        "status": finding.status,
    }


def _component(component: Component) -> Document:
    names = "role", "implementation", "version", "kernel", "threads"
    return {name: getattr(component, name) or None for name in names}


def _library(library: Library) -> Document:
    return {
        "path": library.path,
        "sha256": library.sha256 or None,
        "package": library.package or None,
        **_component(library.identity),
        "embedded": [_component(component) for component in library.embedded],
        "compilers": list(library.compilers),
        "flags": library.flags or None,
        "problem": library.problem or None,
    }


def observed_fields(cell: CellEvidence) -> Document:
    process, trace, stuck = cell.process or ProcessMap(), cell.trace or OpTrace(), stuck_of(cell)
    collected = cell.collected.files if cell.collected else ()
    return {
        "cuda": loaded_cuda(process),
        "gpu_trace": cell_trace_fields(timeline_of(cell, "")),
        "collected": [{"path": file.path, "sha256": file.sha256, "size": file.size} for file in collected],
        "variables": dict(sorted(process.variables.items())),
        "configuration": dict(sorted(process.configuration.items())),
        "threads": [cpu_list(cpus) for cpus in load_of(cell).threads],
        "libraries": [_library(library) for library in process.libraries],
        "processes": [
            {
                "name": each.name,
                "rank": int(each.rank) if each.rank else None,
                "count": each.count,
                "libraries": [process.libraries[place].path for place in each.libraries],
            }
            for each in process.processes
        ],
        "stuck": [{"share": share, "stack": [*map(str, stack)]} for stack, share in (stuck.stacks if stuck else [])],
        "bindings": [
            {name: getattr(binding, name) for name in ("role", "caller", "provider", "symbol")}
            for binding in process.bindings
        ],
        "ops": [
            {
                "name": op.name,
                "within": op.within or None,
                "shapes": op.shapes,
                "dtypes": list(op.dtypes),
                "kernels": list(op.kernels),
                "calls": op.count / trace.calls,
                "self_seconds": op.self_seconds / trace.calls,
                "total_seconds": op.total_seconds / trace.calls,
            }
            for op in sorted(trace.ops, key=lambda op: -op.self_seconds)
        ],
    }

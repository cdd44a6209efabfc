"""Cells with made-up evidence, for the rules of diagnosis, which are pure functions of it."""

from dataclasses import replace

from fleet_coordinator.analysis.diagnosis import findings
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema import evidence_pb2 as pb
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import to_table

SAMPLES = 2000


def library(name, package="pkg", role="", implementation="", kernel="", sha256="", **fields):
    identity = pb.Component(role=role, implementation=implementation, kernel=kernel)
    return pb.Library(path=f"/lib/{name}", package=package, identity=identity, sha256=sha256 or name, **fields)


PYTHON = library("libpython3.11.so", "python", "interpreter", "cpython")


def side(
    seconds,
    native=(),
    python=None,
    calls=None,
    ops=(),
    packages=None,
    settings=None,
    variables=None,
    configuration=None,
    bindings=(),
    threads=("0-3",),
    busy=1.0,
    queued=0.0,
    host=None,
    **profile,
):
    """`native` has (library, symbol, part of the time). `python` goes from "package/file.py:f;…" to such a part."""
    cell = Cell(host="local", settings=to_table(settings or {}))
    cell.recipe.environment.python.version = "3.11.7"
    for name, version in (packages or {"pkg": "1.0"}).items():
        cell.lock.packages.append(Package(name=name, version=version, wheel=File(sha256=name + version)))
    uses = [pb.ThreadUse(cpu_seconds=busy / len(threads), queued_seconds=queued, cpus=cpus) for cpus in threads]
    known = CellEvidence(cell, {1: pb.TrialResult(usage=pb.Usage(wall_seconds=1, user_seconds=busy, threads=uses))})
    libraries = [found for found, *_ in native] + [found for binding in bindings for found in binding[:2]]
    known.process = pb.ProcessMap(
        libraries={found.path: found for found in libraries}.values(),
        variables=variables,
        configuration=configuration,
        bindings=[pb.Binding(caller=caller.path, provider=to.path, role=to.identity.role) for caller, to in bindings],
    )
    known.profile = pb.Profile(
        seconds_a_call=seconds, native_tool="perf" if native else "", sees_kernel=True, **profile
    )
    for found, symbol, part in native:
        entry = symbol.removeprefix("kernel:") if symbol.startswith("kernel:") else ""
        known.profile.native.add(library=found.path, symbol=symbol, kernel_entry=entry, samples=round(part * SAMPLES))
    names = list(dict.fromkeys(name for stack in python or {} for name in stack.split(";")))
    for name in names:
        file, _, function = name.partition(":")
        package = file.partition("/")[0] if "/" in file else "" if file == "bench.py" else "python"
        known.profile.functions.add(file=file, name=function, package=package, calls=(calls or {}).get(name, 1))
    for stack, part in (python or {}).items():
        known.profile.stacks.add(functions=map(names.index, stack.split(";")), samples=round(part * SAMPLES))
    known.profile.counted = bool(python)
    if ops:
        known.trace = pb.OpTrace(calls=1, seconds=seconds, ops=ops)
    facts = {"arch": "x86_64", "usable_cpus": range(4), "cpuinfo": {"flags": "avx avx2"}} | (host or {})
    return Side(known, pb.HostFacts(**facts), "", seconds)


def op(name, seconds, count=1, within="", **fields):
    return pb.Op(name=name, self_seconds=seconds, count=count, within=within or name, **fields)


def gap_of(fast, slow):

    return Gap(replace(fast, name="a"), replace(slow, name="b"))


def findings_of(fast, slow):
    return findings.find(gap_of(fast, slow))

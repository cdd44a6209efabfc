"""What a point of a history was measured with, and what changed from one point to the next."""

import hashlib
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

from fleet_coordinator.analysis.diagnosis.differences import Difference, find_differences
from fleet_coordinator.analysis.diagnosis.fact_tables import flat_settings
from fleet_coordinator.analysis.facts.conda import build_of, is_conda
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_proto.schema.agent_pb2 import Commit
from fleet_proto.schema.records_pb2 import Run

# The kinds of difference that count as changes, in the order in which they are listed.
_KINDS = ("commit", "package", "library", "cpu", "host", "gpu", "setting", "variable", "file")


@dataclass(frozen=True, eq=False)
class Origin:
    """A cell's circumstances in one run. All benchmarks of a suite share one, and it holds none of their evidence."""

    run: Run
    started: float
    host: str
    # The commit of the project that the cell built, or else that of the spec's repository.
    commit: Commit | None
    is_modified: bool
    is_built: bool
    # The versions of the packages that are an index's releases, and the names of those that the spec asks for.
    releases: dict[str, str]
    requested: frozenset[str]
    # A hash of the packages, the files and the settings.
    build: str

    @property
    def revision(self) -> str | None:
        return self.commit.hash[:7] + (" (modified)" if self.is_modified else "") if self.commit else None


def _files(side: Side) -> dict[str, str]:
    return {file.path: file.sha256[:8] for file in side.recipe.files}


def origin_of(evidence: RunEvidence, side: Side) -> Origin:
    run, packages = evidence.run, side.packages.values()
    built = next((each.build for each in packages if each.build.is_project and each.build.commit.hash), None)
    commit, is_modified = (built.commit, built.is_modified) if built else (run.commit, run.is_modified)
    released = [each for each in packages if not (each.kept or each.inherited or is_conda(each))]
    # Two builds of one tree need not give the same bytes.
    contents = sorted((each.name, each.version, each.build.tree or build_of(each)) for each in packages)
    parts = side.python, contents, sorted(_files(side).items()), sorted(flat_settings(side.settings).items())
    return Origin(
        run,
        evidence.started,
        side.evidence.cell.host,
        # A part of a message would keep all of that message in memory.
        deepcopy(commit) if commit.hash else None,
        is_modified,
        is_built=built is not None,
        releases={each.name: each.version for each in released},
        requested=frozenset(each.name for each in packages if each.request),
        build=hashlib.sha256(repr(parts).encode()).hexdigest(),
    )


def changes_between(sides: tuple[Side, Side], origins: tuple[Origin, Origin]) -> list[Difference]:
    def changes(before: Side, after: Side) -> Iterator[Difference]:
        old, new = (origin.revision for origin in origins)
        if old and new and old != new:
            yield Difference("commit", "project" if origins[1].is_built else "repository", old, new)
        yield from (each for each in find_differences(before, after) if each.kind in _KINDS)
        if before.facts.hostname != after.facts.hostname:
            yield Difference("host", "machine", before.facts.hostname, after.facts.hostname)
        ours, theirs = _files(before), _files(after)
        for path in ours | theirs:
            if ours.get(path) != theirs.get(path):
                yield Difference("file", path, ours.get(path), theirs.get(path))

    return sorted(changes(*sides), key=lambda each: _KINDS.index(each.kind))

"""What is known of a whole suite on one host: the benchmarks that each cell lists, and their results in sweeps."""

import copy
import hashlib
from dataclasses import dataclass, field

from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.agent_pb2 import Benchmarks
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.values import from_table, to_table


def is_whole_suite(cell: Cell) -> bool:
    return not cell.benchmark and "suite" in from_table(cell.settings) and not cell.recipe.workload.benchmark


def benchmark_id(suite_cell: Cell, benchmark: str) -> str:
    """A benchmark's cell has the same id in the sweeps and in a plan of its own."""
    return hashlib.sha256(f"{suite_cell.id} {benchmark}".encode()).hexdigest()[:16]


def benchmark_cell(suite_cell: Cell, benchmark: str) -> Cell:
    cell, settings = copy.deepcopy(suite_cell), from_table(suite_cell.settings)
    cell.id, cell.benchmark = benchmark_id(suite_cell, benchmark), benchmark
    cell.recipe.workload.benchmark = benchmark
    settings.pop("select", None)
    cell.settings.CopyFrom(to_table(settings | {"benchmark": benchmark}))
    return cell


@dataclass
class SuiteEvidence:
    # By the id of the whole suite's cell. Each listing has its entries by name.
    listings: dict[str, dict[str, Benchmarks.Entry]] = field(default_factory=dict)
    # By that id and the benchmark's name. A `failed_trial` is no `problem` yet: another benchmark may be its cause.
    swept: dict[tuple[str, str], CellEvidence] = field(default_factory=dict)

    def add_listing(self, listing: Benchmarks) -> None:
        self.listings[listing.cell] = {entry.name: entry for entry in listing.entries}

    def add_result(self, suite_cell: CellEvidence, number: int, result: TrialResult) -> None:
        known = self.swept[suite_cell.cell.id, result.benchmark] = self.cell(suite_cell, result.benchmark)
        if result.HasField("failure"):
            known.failed_trial = result
        elif result.skipped:
            known.skipped = result.skipped
        elif result.series:
            known.trials[number] = result

    def cell(self, suite_cell: CellEvidence, benchmark: str) -> CellEvidence:
        """Returns a benchmark's cell, which is empty if no sweep has come to it."""
        whole = suite_cell.cell
        if known := self.swept.get((whole.id, benchmark)):
            return known
        cell = Cell(host=whole.host, arch=whole.arch, variant=whole.variant, matrix=whole.matrix, benchmark=benchmark)
        cell.id = benchmark_id(whole, benchmark)
        return CellEvidence(cell, suite_cell=suite_cell)

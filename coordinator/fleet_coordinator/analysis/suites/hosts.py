"""One host's part of a suite: its selected benchmarks, and how far each has come."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.statistics import clearing, stopping
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.analysis.suites import screening
from fleet_coordinator.analysis.suites.screening import Screening
from fleet_coordinator.analysis.suites.selection import matches, none_selected
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.schema.agent_pb2 import Benchmarks
from fleet_proto.values import from_table

MOST_BENCHMARKS = 20_000


@dataclass(frozen=True)
class Line:
    """One benchmark in one pair of cells, or in a cell that is compared with no other."""

    # As in a Pair, or empty for one cell.
    kind: str
    cells: tuple[CellEvidence, ...]
    screening: Screening

    @property
    def suite_cells(self) -> tuple[str, ...]:
        return tuple(known.described.cell.id for known in self.cells)


def is_module(entry: Benchmarks.Entry) -> bool:
    return entry.HasField("problem") or bool(entry.skipped)


def is_inside(name: str, module: str) -> bool:
    """`module` may also be a class or a function."""
    return name == module or name.startswith(tuple(module + mark for mark in ("::", "/", ".", "(")))


class HostSuite:
    """Create it once the plan's cells have been listed. It follows the plan's evidence from then on."""

    def __init__(self, plan: PlanEvidence, all_plans: Sequence[PlanEvidence]) -> None:
        assert plan.suite
        self.plan, self.host, self._evidence = plan, plan.plan.host, plan.suite
        own = (each for each in all_plans if each.plan.family and each.plan.host == self.host)
        # The plans that confirm single benchmarks, by their names.
        self.own_plans = {each.plan.cells[0].benchmark: each for each in own}
        self.cells = [known for known in plan.alive() if known.cell.id in self._evidence.listings]
        self._selected = {known.cell.id: self._select(known) for known in self.cells}
        self._modules = {cell: [*filter(is_module, each.values())] for cell, each in self._evidence.listings.items()}
        # By the ids of two cells: how many trials they had when they were last screened, and the outcome.
        self._screened: dict[tuple[str, str], tuple[int, Screening]] = {}
        pairs = [(pair.kind, (pair.baseline, pair.candidate)) for pair in plan.plan.pairs if pair.primary]
        self._groupings: Sequence[tuple[str, tuple[str, ...]]] = pairs or [("", (cell,)) for cell in plan.cells]

    def _select(self, known: CellEvidence) -> dict[str, Benchmarks.Entry]:
        patterns, entries = self.patterns(known), self._evidence.listings[known.cell.id].items()
        return {name: entry for name, entry in entries if not is_module(entry) and matches(name, patterns)}

    @staticmethod
    def patterns(known: CellEvidence) -> list[str]:
        return list(from_table(known.cell.settings).get("select", ()))

    @cached_property
    def names(self) -> list[str]:
        """The benchmarks that any cell has and selects, in the suite's order."""
        return [*dict.fromkeys(name for selected in self._selected.values() for name in selected)]

    def modules(self, known: CellEvidence) -> list[Benchmarks.Entry]:
        """Returns the cell's modules that failed or skipped themselves."""
        return self._modules[known.cell.id]

    def is_wanted(self, known: CellEvidence, module: Benchmarks.Entry) -> bool:
        """Whether `select` takes the module, or names something inside it."""
        patterns = self.patterns(known)
        return matches(module.name, patterns) or any(is_inside(pattern, module.name) for pattern in patterns)

    def whole_pairs(self) -> list[Comparison]:
        """Returns the primary pairs of the whole suite's cells, unjudged, for comparing their environments."""
        cells, pairs = self.plan.cells, (pair for pair in self.plan.plan.pairs if pair.primary)
        return [Comparison(p.kind, cells[p.baseline], cells[p.candidate], Judgement(), 0, primary=True) for p in pairs]

    def has(self, known: CellEvidence, name: str) -> bool:
        return name in self._selected[known.cell.id]

    def swept(self, known: CellEvidence, name: str) -> CellEvidence:
        return self._evidence.cell(known, name)

    def refusal(self) -> InputError | None:
        """Returns why the suite cannot be run at all, if it has been listed and that is so."""
        if len(self.names) > MOST_BENCHMARKS:
            return InputError(f"the suite has {len(self.names):,} benchmarks; the limit is 20,000", "use `select`")
        if self.names or not self.cells:
            return None
        first, listings = self.cells[0], self._evidence.listings.values()
        present = [*dict.fromkeys(name for each in listings for name, entry in each.items() if not is_module(entry))]
        for module in self.modules(first):
            if module.HasField("problem") and (not present or self.is_wanted(first, module)):
                return InputError(module.problem.message, module.problem.hint, module.problem.last_lines)
        if present:
            return none_selected(self.patterns(first), present)
        settings, skipped = from_table(first.cell.settings), [each.skipped for each in self.modules(first)]
        hint = f"a module skips itself: {skipped[0]}" if skipped else "check `suite`, or set another `framework`"
        return InputError(f"{settings['framework']} finds no benchmark in {settings['suite']}", hint)

    def timeout_seconds(self, name: str) -> float:
        own = (selected[name].timeout_seconds for selected in self._selected.values() if name in selected)
        return max([self.plan.plan.measure.benchmark_timeout_seconds, *own])

    @property
    def budget_seconds(self) -> float:
        measure = self.plan.plan.measure
        return measure.budget_seconds + measure.budget_seconds_each * len(self.names) * len(self._groupings)

    @property
    def spent_seconds(self) -> float:
        return sum(each.seconds - each.plan.measure.earlier_seconds for each in (self.plan, *self.own_plans.values()))

    def lines(self, name: str) -> Iterator[Line]:
        for kind, ids in self._groupings:
            if all(name in self._selected.get(cell, ()) for cell in ids):
                cells = tuple(self.swept(self.plan.cells[cell], name) for cell in ids)
                yield Line(kind, cells, self._screen(name, cells))

    def _screen(self, name: str, cells: tuple[CellEvidence, ...]) -> Screening:
        plan = self.plan.plan
        fewest = screening.sweeps_for_unpaired(len(self.names)) if plan.among_others or len(cells) == 1 else 0
        if len(cells) == 1:
            count = len(cells[0].trials)
            found = Screening("closed" if count >= (plan.measure.rounds or fewest) else "open", Judgement(), count)
        else:
            key = cells[0].cell.id, cells[1].cell.id
            trials = len(cells[0].trials) + len(cells[1].trials)
            if key not in self._screened or self._screened[key][0] != trials:
                self._screened[key] = trials, screening.screen(cells[0], cells[1], plan.measure, fewest)
            found = self._screened[key][1]
        own = self.own_plans.get(name)
        if own and all(known.cell.id in own.cells for known in cells):
            return replace(found, state="suspect")
        if any(known.skipped for known in cells):
            return Screening("closed", Judgement(), 0)
        # A failure may be the doing of another benchmark, so it is confirmed as a gap is.
        has_failed = any(known.failed_trial for known in cells)
        is_one_of_few = found.sweeps and len(self.names) <= clearing.FEW_BENCHMARKS
        return replace(found, state="suspect") if has_failed or is_one_of_few else found

    def is_open(self, name: str) -> bool:
        return any(line.screening.state == "open" for line in self.lines(name))

    def is_finished(self, name: str) -> bool:
        states, own = {line.screening.state for line in self.lines(name)}, self.own_plans.get(name)
        is_confirmed = own is not None and not (stopping.unfinished_cells(own) or profiling.owed(own))
        return "open" not in states and ("suspect" not in states or is_confirmed)

    def progress(self, name: str) -> tuple[bool, int, int]:
        """Returns a key by which the host that has come furthest with a benchmark is the greatest."""
        own, lines = self.own_plans.get(name), list(self.lines(name))
        sweeps = sum(line.screening.sweeps for line in lines)
        return bool(lines) and self.is_finished(name), own.rounds if own else 0, sweeps

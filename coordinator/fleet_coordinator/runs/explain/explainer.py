"""`fleet explain`: for each gap of a run, measures hybrids on the slow side's host until the cause is known."""

from dataclasses import dataclass
from functools import cached_property

from fleet_coordinator import progress
from fleet_coordinator.analysis.experiments import outcomes
from fleet_coordinator.analysis.experiments.answers import answer
from fleet_coordinator.analysis.experiments.changes import changes_of
from fleet_coordinator.analysis.experiments.code.answers import CodeAnswer, edits_name
from fleet_coordinator.analysis.experiments.code.directions import edits_in, without_edits
from fleet_coordinator.analysis.experiments.code.search import MOST_EDITS
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.experiments.inquiries import suspect_first
from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_coordinator.analysis.experiments.search import Keys, Search, Step
from fleet_coordinator.analysis.facts.conda import comes_with_python, is_conda
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.catalogue.loading import load_analysed, load_masked
from fleet_coordinator.context import RunContext
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import series_of
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.planning.locking.host_access import HostPython
from fleet_coordinator.runs.explain.hybrids import Hybrids, named_hybrid, unmade_cell
from fleet_coordinator.runs.explain.package_code import CodeReader, open_code
from fleet_coordinator.runs.explain.package_needs import record_needs
from fleet_coordinator.runs.explain.records import diagnosis_of
from fleet_coordinator.runs.searcher import Searcher, experiment_plan
from fleet_coordinator.store.sqlite.database import StoreError
from fleet_coordinator.wording.names import cell_name, contrasted
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Cell, Experiment, Inquiry, PackageCode, Plan, SavedHost
from fleet_proto.series import SETUP

# A mixture of code may loop for ever. It gets this many times the sides' longest trial, or at least these seconds.
_MIXTURE_PATIENCE, _LEAST_TIMEOUT_SECONDS = 5, 15


# The wheels of the package that an experiment mixes, and the record of how they differ.
Inside = tuple[CodeReader, PackageCode]


@dataclass(frozen=True)
class InquiryState:
    number: int
    inquiry: Inquiry
    agent: Agent
    hybrids: Hybrids
    # The inquiry's own experiments, and the outcomes of those and of any that it borrows.
    plans: dict[Step, PlanEvidence]
    outcomes: dict[Step, Outcome]


class Explainer(Searcher):
    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._explained = load_masked(self._store, self._record.explains)
        self._cells = {cell.id: cell for plan in self._explained.all_plans for cell in plan.plan.cells}

    def _status(self, evidence: RunEvidence) -> str:
        explanation = Explanation(evidence)
        if explanation.failed:
            return "partial"
        return "complete" if all(answer.is_finished for answer in explanation.answers) else "interrupted"

    async def _work_on(self, host: SavedHost) -> None:
        answers = Explanation(self._earlier).answers
        unfinished = {number: answer.inquiry for number, answer in enumerate(answers) if not answer.is_finished}
        wanted = [number for number, inquiry in unfinished.items() if self._cells[inquiry.slow].host == host.name]
        if wanted:
            async with self._connected(host, self._explained.hosts[host.name].welcome) as agent:
                for number in wanted:
                    await self._search(agent, number)

    async def _search(self, agent: Agent, number: int) -> None:
        inquiry = self._record.inquiries[number]
        fast, slow = self._cells[inquiry.fast], self._cells[inquiry.slow]
        hybrids = Hybrids(self.context, agent, fast, slow)
        if not inquiry.is_tied:
            # Work out, once for each inquiry, which changes depend on which, and which cannot be made at all.
            await record_needs(self.context, inquiry, fast, slow)
            if inquiry.across_hosts:
                async with self._reserved(agent, 0):
                    await self._drop_immovable(inquiry, hybrids, fast, slow)
            # One change often trades time for memory, and such a gap cannot borrow the other's experiments.
            so_far = Explanation(self._store.load(self.id))
            suspect_first(inquiry, so_far.opposite_causes(number))
            if slow.benchmark and not any(change.suspected for change in inquiry.changes):
                suspect_first(inquiry, so_far.earlier_causes(number))
            inquiry.is_tied = True
            self._recorder.amend(self._record)
        explanation = Explanation(self._store.load(self.id))
        state = InquiryState(
            number, inquiry, agent, hybrids, explanation.plans_of(number), explanation.outcomes_of(number)
        )
        while self._has_budget(agent.name) and (step := Search(inquiry, state.outcomes).next_step()):
            await self._try(state, step)
        await self._search_code(state)

    async def _search_code(self, state: InquiryState) -> None:
        """Goes on inside each package that is a cause."""
        inquiry, host = state.inquiry, state.agent.name
        extents = Explanation(self._store.load(self.id)).extents_of(state.number)

        def unfinished() -> CodeAnswer | None:
            found = answer(inquiry, state.outcomes, extents, self._record.code).code
            return next((each for each in found if not each.is_finished), None) if self._has_budget(host) else None

        while first := unfinished():
            fast, slow, package = self._cells[inquiry.fast], self._cells[inquiry.slow], first.package
            async with open_code(self.context, package, fast, slow) as reader:
                while (found := unfinished()) and found.package == package:
                    if found.search and found.search.next_step:
                        await self._try(state, found.search.next_step, (reader, found.search.code))
                        continue
                    self.context.progress.report(progress.Working(host, progress.Step.COMPARING_CODE, package))
                    if found.search:
                        await reader.split(found.search.code, found.search.file_to_split)
                    else:
                        code = PackageCode(fast=fast.id, slow=slow.id, package=package)
                        await reader.compare(code, diagnosis_of(self._result, inquiry))
                        self._record.code.append(code)
                    self._recorder.amend(self._record)

    @cached_property
    def _result(self) -> Result:
        return load_analysed(self._store, self._record.explains, with_explanation=False, with_traces=False).result

    async def _try(self, state: InquiryState, step: Step, inside: Inside | None = None) -> None:
        agent, plans = state.agent, state.plans
        plan_number = plans[step].plan.number if step in plans else next(self._plan_numbers)
        async with self._reserved(agent, plan_number):
            if step not in plans:
                await self._store_experiment(plan_number, state, step, inside)
            name = self._name(state.inquiry, step.changes, inside)
            began = progress.ExperimentBegan(agent.name, len({*plans, step}), name)
            plans[step] = await self._measure(agent, plan_number, outcomes.next_round, began)
        state.outcomes[step] = outcomes.outcome_of(plans[step])

    def _name(self, inquiry: Inquiry, keys: Keys, inside: Inside | None) -> str:
        fast, slow = self._cells[inquiry.fast], self._cells[inquiry.slow]
        edits, is_reversed = edits_in(keys)
        if not (inside and edits):
            return named_hybrid(slow, [each for key, each in changes_of(inquiry).items() if key in keys]).variant
        base, donor = contrasted([fast, slow] if is_reversed else [slow, fast])
        return f"{base} with {edits_name([inside[1].edits[index] for index in sorted(edits)])} from {donor}"

    async def _drop_immovable(self, inquiry: Inquiry, hybrids: Hybrids, fast: Cell, slow: Cell) -> None:
        """Removes the packages that have no wheel for the slow host, or that only the fast host's platform needs."""
        changes = {change.key: change for change in inquiry.changes}
        needed = {key for change in inquiry.changes if change.HasField("slow") for key in change.needs}
        dropped = set()
        for package in (package for package in fast.lock.packages if f"package {package.name}" in changes):
            change = changes[f"package {package.name}"]
            if not (change.HasField("slow") or package.request or change.key in needed):
                dropped.add(change.key)
            elif "python" not in changes and not (package.HasField("build") or is_conda(package)):
                try:
                    base = [each for each in slow.lock.packages if comes_with_python(each)]
                    await hybrids.fit_package(package, HostPython(slow.recipe.environment, base), slow.variant)
                except HostError:
                    raise
                except FleetError:
                    dropped.add(change.key)
                    inquiry.immovable.append(f"{package.name} {package.version} has no wheel for {slow.host}")
        kept = Search(inquiry, {}).without(frozenset(changes), dropped)
        kept -= {key for key in kept if changes[key].inside and f"package {changes[key].inside}" not in kept}
        for change in [change for change in inquiry.changes if change.key not in kept]:
            inquiry.changes.remove(change)
        for remedy in [remedy for remedy in inquiry.remedies if not kept.issuperset(remedy.changes)]:
            inquiry.remedies.remove(remedy)

    async def _store_experiment(self, number: int, state: InquiryState, step: Step, inside: Inside | None) -> None:
        ends = self._cells[state.inquiry.fast], self._cells[state.inquiry.slow]
        self._recorder.plan(*await self._make_experiment(number, state, step, inside, ends))

    async def _make_experiment(
        self, number: int, state: InquiryState, step: Step, inside: Inside | None, ends: tuple[Cell, Cell]
    ) -> tuple[Plan, dict[str, Problem]]:
        inquiry, search, problems = state.inquiry, Search(state.inquiry, state.outcomes), {}
        fast, slow = ends

        async def make(keys: Keys, name: str) -> Cell:
            edits, is_reversed = edits_in(keys)
            if inside and edits:
                reader, code = inside
                if len(edits) <= MOST_EDITS:
                    await reader.add_diffs(code, edits)
                    self._recorder.amend(self._record)
                return await reader.mixed(await make(without_edits(keys), name), name, code, edits, is_reversed)
            if keys == frozenset(search.movable) and not inquiry.across_hosts:
                return fast
            return await state.hybrids.make(search.in_order(keys)) if keys else slow

        async def cell_of(keys: Keys) -> Cell:
            name = self._name(inquiry, keys, inside)
            try:
                return await make(keys, name)
            except StoreError:
                raise
            except Exception as failure:
                unmade = unmade_cell(slow, name, sorted(keys))
                problems[unmade.id] = self.context.to_cell_error(failure).problem
                return unmade

        self.context.progress.report(progress.Working(slow.host, progress.Step.MAKING_HYBRID, cell_name(slow)))
        cells = {keys: await cell_of(keys) for keys in {step.end, step.start, step.changes}}
        of_cells = (each for each in self._record.inquiries if (each.fast, each.slow) == (fast.id, slow.id))
        experiment = Experiment(
            inquiry=state.number,
            changes=sorted(step.changes),
            end_changes=sorted(step.end),
            start_changes=sorted(step.start),
            fast_is_hybrid=cells[step.end] is not fast,
            by_means=inquiry.by_means,
            expected_gap=inquiry.gap,
            series=inquiry.series,
            least_part=outcomes.LEAST_PART if inquiry.enters_code else 0,
            times_setup=any(series_of(each) == SETUP for each in of_cells),
        )
        explained = next(plan for plan in self._explained.all_plans if slow.id in plan.cells)
        chosen = [cells[step.end], cells[step.start], cells[step.changes]]
        plan = experiment_plan(number, chosen, experiment, explained.plan.measure)
        if inside:
            longest = max(trial.seconds for cell in explained.cells.values() for trial in cell.trials.values())
            patience = max(_LEAST_TIMEOUT_SECONDS, _MIXTURE_PATIENCE * longest)
            plan.measure.timeout_seconds = min(plan.measure.timeout_seconds, patience)
        return plan, problems

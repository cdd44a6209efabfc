"""`fleet explain`: for each gap of a run, measures hybrids on the slow side's host until the cause is known."""

from fleet_coordinator import progress
from fleet_coordinator.analysis.experiments import outcomes
from fleet_coordinator.analysis.experiments.explanation import Explanation, is_explainable
from fleet_coordinator.analysis.experiments.inquiries import inquire
from fleet_coordinator.analysis.experiments.search import Keys, Search, Step
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.catalogue.loading import load_masked
from fleet_coordinator.context import RunContext
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.runs.explain.hybrids import Hybrids, named_hybrid
from fleet_coordinator.runs.explain.package_needs import record_needs
from fleet_coordinator.runs.searcher import Searcher, experiment_plan
from fleet_coordinator.wording.names import cell_name
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.records_pb2 import Cell, Experiment, Inquiry, Run, SavedHost


def explanation_record(result: Result, budget_seconds: float) -> Run | None:
    """Returns the record of a run that explains the result's gaps, or None if there is no gap to explain."""
    explained = result.evidence.run
    run = Run(name=explained.name, explains=explained.id, budget_seconds=budget_seconds, salt=explained.salt)
    run.spec_path = explained.spec_path
    for comparison, diagnosis in zip(result.comparisons, result.diagnoses, strict=True):
        if is_explainable(comparison) and diagnosis.gap:
            inquiry, ratio = inquire(diagnosis), comparison.judgement.ratio or 1
            inquiry.gap, inquiry.series = max(ratio, 1 / ratio), str(comparison.series)
            inquiry.across_hosts, inquiry.by_means = comparison.kind == "host", comparison.judgement.statistic == "mean"
            run.inquiries.append(inquiry)
            host = diagnosis.gap.slow.evidence.cell.host
            if host not in run.hosts:
                run.hosts.append(host)
    return run if run.inquiries else None


class Explainer(Searcher):
    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._explained = load_masked(self._store, self._record.explains)
        self._cells = {cell.id: cell for plan in self._explained.plans for cell in plan.plan.cells}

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
                await self._drop_immovable(inquiry, hybrids, fast, slow)
            inquiry.is_tied = True
            self._recorder.amend(self._record)
        plans = Explanation(self._earlier).plans_of(number)
        known = {step: outcomes.outcome_of(plan) for step, plan in plans.items()}
        search = Search(inquiry, known)
        while self._has_budget(agent.name) and (step := search.next_step()):
            plan_number = plans[step].plan.number if step in plans else next(self._plan_numbers)
            async with self._reserved(agent, plan_number):
                if step not in plans:
                    await self._store_experiment(plan_number, number, step, search, hybrids)
                name = named_hybrid(slow, search.in_order(step.changes)).variant
                began = progress.ExperimentBegan(agent.name, len({*known, step}), name)
                plans[step] = await self._measure(agent, plan_number, outcomes.next_round, began)
            known[step] = outcomes.outcome_of(plans[step])

    async def _drop_immovable(self, inquiry: Inquiry, hybrids: Hybrids, fast: Cell, slow: Cell) -> None:
        """Removes the packages that have no wheel for the slow host, or that only the fast host's platform needs."""
        changes = {change.key: change for change in inquiry.changes}
        needed = {key for change in inquiry.changes if change.HasField("slow") for key in change.needs}
        dropped = set()
        for package in (package for package in fast.lock.packages if f"package {package.name}" in changes):
            change = changes[f"package {package.name}"]
            if not (change.HasField("slow") or package.request or change.key in needed):
                dropped.add(change.key)
            elif "python" not in changes:
                try:
                    await hybrids.fit_package(package, slow.recipe.environment.python)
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

    async def _store_experiment(
        self, plan_number: int, number: int, step: Step, search: Search, hybrids: Hybrids
    ) -> None:
        inquiry, problems = search.inquiry, {}
        fast, slow = self._cells[inquiry.fast], self._cells[inquiry.slow]

        async def cell_of(keys: Keys) -> Cell:
            if keys == frozenset(search.movable) and not inquiry.across_hosts:
                return fast
            changes = search.in_order(keys)
            try:
                return await hybrids.make(changes)
            except Exception as failure:
                unmade = named_hybrid(slow, changes)
                problems[unmade.id] = self.context.to_cell_error(failure).problem
                return unmade

        self.context.progress.report(progress.Working(slow.host, progress.Step.MAKING_HYBRID, cell_name(slow)))
        end = await cell_of(step.end)
        hybrid = end if step.changes == step.end else await cell_of(step.changes)
        experiment = Experiment(
            inquiry=number,
            changes=sorted(step.changes),
            end_changes=sorted(step.end),
            fast_is_hybrid=end is not fast,
            by_means=inquiry.by_means,
            expected_gap=inquiry.gap,
            series=inquiry.series,
        )
        measure = next(plan.plan.measure for plan in self._explained.plans if slow.id in plan.cells)
        self._recorder.plan(experiment_plan(plan_number, [end, slow, hybrid], experiment, measure), problems)

"""Draws the answer from an inquiry's experiments. It depends only on their outcomes, and not on their order."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from fleet_coordinator.analysis.diagnosis.findings.finding import FindingStatus
from fleet_coordinator.analysis.experiments.changes import COPY, Change, ChangeKind
from fleet_coordinator.analysis.experiments.code.answers import CodeAnswer
from fleet_coordinator.analysis.experiments.code.directions import is_on_code
from fleet_coordinator.analysis.experiments.code.search import ENOUGH, CodeSearch
from fleet_coordinator.analysis.experiments.extents import Extent, Moved
from fleet_coordinator.analysis.experiments.outcomes import LEAST_PART, Outcome
from fleet_coordinator.analysis.experiments.search import Keys, Search, Step
from fleet_coordinator.analysis.strengths import FindingKind
from fleet_proto.conda_names import LOOSE_FILES
from fleet_proto.schema.records_pb2 import Inquiry, PackageCode

Status = Literal["explained", "undecided", "unfinished", "unexplained", "no gap", "failed"]

# Changes that only run together are named as one joint cause, if there are no more than this.
_MOST_INSEPARABLE = 3
# If the causes' fractions of the gap sum to more than this, they do not add up: each is enough to cause the slowdown.
_OVERLAPPING = 1.3
# A change that is proven to be needed is given at least this fraction, however noisy the estimate.
_LEAST_LOST = 0.01
# Findings that blame one library, which an experiment on that library can therefore confirm.
_OF_A_LIBRARY: set[FindingKind] = {"blas", "openmp-runtime", "openmp-multiple", "unoptimised", "simd", "allocator"}


@dataclass(frozen=True)
class Cause:
    change: Change
    # The fraction of the gap that is due to this cause.
    recovered: float
    # The changes that this one cannot be installed or run without.
    companions: list[Change] = field(default_factory=list)
    # For a library that was proven by its reverse change: the fraction of the gap that the reverse brought back.
    brought_back: float | None = None
    # Everything else that changed along with it, and that no experiment tested separately.
    moved: list[Moved] = field(default_factory=list)
    # For a package that both sides have: what the experiments inside it found.
    code: CodeAnswer | None = None


@dataclass(frozen=True)
class Proof:
    """A set of changes that closes the gap, none of which can be left out."""

    keys: Keys
    causes: list[Cause]
    outcome: Outcome
    recovered: float

    @property
    def causes_overlap(self) -> bool:
        return len(self.causes) > 1 and sum(cause.recovered for cause in self.causes) > _OVERLAPPING * self.recovered


@dataclass(frozen=True)
class RemedyVerdict:
    """What the experiment that tried a finding's remedy says about that finding."""

    status: FindingStatus = "suspected"
    recovered: float | None = None
    works: bool = False
    # The whole packages or environments that a working remedy replaced. Any other cause in those would be cured too.
    replaced_whole: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Answer:
    inquiry: Inquiry
    outcomes: Mapping[Step, Outcome]
    search: Search
    # The search's changes by key, renamed after what they really moved.
    changes: dict[str, Change]
    status: Status
    # There are several if the slowdown needs all of them at once, so that undoing any one closes the gap.
    proofs: list[Proof]
    # For when there is no proof: the changes that may still be the cause, and those that cannot be.
    remaining: list[Change]
    ruled_out: list[Change]
    # The verdict on each finding's remedy, by the finding's kind.
    remedies: dict[str, RemedyVerdict]
    # The search among the changes is over, though one inside a package may not be.
    has_all_causes: bool

    @property
    def is_finished(self) -> bool:
        return self.has_all_causes and all(code.is_finished for code in self.code)

    @property
    def code(self) -> list[CodeAnswer]:
        return [cause.code for cause in self.causes if cause.code]

    @property
    def causes(self) -> list[Cause]:
        return [cause for proof in self.proofs for cause in proof.causes]

    @property
    def moved(self) -> list[Moved]:
        return list(dict.fromkeys(each for cause in self.causes for each in cause.moved))

    @property
    def unexplained(self) -> float:
        """The fraction of the gap that neither a cause nor a remedy recovers."""
        by_remedies = [verdict.recovered or 0 for verdict in self.remedies.values() if verdict.works]
        return max(0, 1 - max([0, *by_remedies, *(proof.recovered for proof in self.proofs)]))


def answer(
    inquiry: Inquiry, tried: Mapping[Step, Outcome], extents: Mapping[str, Extent], code: Sequence[PackageCode] = ()
) -> Answer:
    """`code` has the packages whose files have been compared, for any of the run's inquiries."""
    outcomes = {step: outcome for step, outcome in tried.items() if not is_on_code(step)}
    search = Search(inquiry, outcomes)
    outcomes = dict(search.outcomes)
    extents = {key: extents.get(key, Extent(change, [])) for key, change in search.changes.items()}
    closing = _closing(search)
    smallest = [keys for keys in closing if not any(other < keys for other in closing)]
    proofs = [proof for keys in sorted(smallest, key=len) if (proof := _proof(search, keys, closing[keys]))]
    # A proof for a bundled library supersedes the proof for its whole package.
    proven = {key for proof in proofs for key in proof.keys}
    superseded = {p.key for p in search.changes.values() if any(lib.key in proven for lib in search.bundled_in(p))}
    proofs = [_as_moved(proof, extents) for proof in proofs if superseded.isdisjoint(proof.keys)]
    if inquiry.enters_code:
        proofs = [_with_code(proof, search, tried, code) for proof in proofs]

    states, is_finished = {outcome.state for outcome in outcomes.values()}, search.next_step() is None
    status: Status
    if proofs:
        status = "explained"
    elif "failed" in states:
        status = "failed"
    elif not is_finished:
        status = "unfinished"
    elif "no gap" in states and not inquiry.across_hosts:
        status = "no gap"
    else:
        status = "undecided" if search.end() or "undecided" in states else "unexplained"

    within = min(smallest, key=len, default=frozenset(search.movable))
    harmless = {key for step, outcome in outcomes.items() if outcome.is_of_no_help for key in step.changes}
    # If every change seems harmless, all remain: causes that add up may each be too small to measure.
    remaining = [key for key in search.movable if key in (within - harmless or within)]
    faster = (step.changes for step, o in outcomes.items() if o.faster_than_slow and COPY not in step.changes)
    helping = (keys for keys in faster if keys.isdisjoint(within))
    in_doubt = {*remaining, *(key for keys in (*helping, *smallest) for key in keys)}
    narrowed = {cause.change.inside for proof in proofs for cause in proof.causes}
    return Answer(
        inquiry,
        outcomes,
        search,
        {key: extent.change for key, extent in extents.items()},
        status,
        proofs,
        [extents[key].change for key in remaining],
        [extents[key].change for key in search.movable if key not in in_doubt],
        {remedy.finding: _judge_remedy(search, remedy, extents, narrowed) for remedy in search.remedies},
        is_finished,
    )


def _closing(search: Search) -> dict[Keys, Outcome]:
    """Returns the sets of changes that were as fast as the fast end, or as fast as another such set."""
    end = search.end()
    closing: dict[Keys, Outcome] = {}
    for step, outcome in sorted(search.outcomes.items(), key=lambda item: (item[0].end != end, -len(item[0].end))):
        is_real = all(search.changes[key].can_be_cause for key in step.changes)
        if outcome.closes and is_real and (step.end == end or step.end in closing):
            closing.setdefault(step.changes, outcome)
    return closing


def _proof(search: Search, keys: Keys, outcome: Outcome) -> Proof | None:
    """Returns a proof if each change is shown to be needed, or cannot be left out of a hybrid that runs."""
    # For each change, the fraction of the speed-up that is lost without it.
    lost: dict[str, float] = {}
    # A change may need others. For each of those that helps by itself, this has the fraction of the gap it recovers.
    helping: dict[str, float] = {}
    together = search.outcomes.get(step) if (step := search.step_of_companions(keys)) else None
    for key in keys:
        rest = search.without(keys, [key])
        without = search.outcomes.get(Step(rest, keys)) if rest else None
        if without and without.closes is False:
            lost[key] = max(_LEAST_LOST, 1 - (without.recovered() or 0))
            if without.faster_than_slow and rest <= search.closure([key]):
                helping |= dict.fromkeys(rest, (without.recovered() or 0) / len(rest))
        elif rest and not ((without and without.state == "skipped") or (together and together.changes_nothing)):
            return None
    only_needed = {
        key for key in keys for other in keys if key in search.closure([other]) and other not in search.closure([key])
    }
    # A change that is only there as another's dependency is a cause only if it recovered part of the gap alone.
    lost = {key: part for key, part in lost.items() if key not in only_needed} | helping
    # If no hybrid with fewer changes would run, no change has been cleared, so all are named.
    named = [key for key in search.changes if key in (lost or keys)]
    crash_apart = not lost and len(named) > 1 and any(search.closure([key]) != keys for key in named)
    # A few packages can have undeclared ties. Any other inseparable set may hold a harmless change, and proves nothing.
    if crash_apart and (len(named) > _MOST_INSEPARABLE or not all(search.changes[k].kind.is_installed for k in named)):
        return None
    recovered = search.recovered(outcome) or 0
    add_up = 0 < sum(lost.values()) < _OVERLAPPING
    causes = [
        Cause(
            search.changes[key],
            recovered * (lost[key] / sum(lost.values()) if add_up else min(1, lost.get(key, 1))),
            [change for other, change in search.changes.items() if other in keys - {key} and other not in lost],
        )
        for key in named
    ]
    causes = [_narrowed(search, keys, cause) for cause in causes]
    return Proof(keys, sorted(causes, key=lambda cause: -cause.recovered), outcome, recovered)


def _narrowed(search: Search, keys: Keys, cause: Cause) -> Cause:
    """Narrows a package down to a library, if putting that library into the fast wheel brings the gap back."""
    for library in search.bundled_in(cause.change):
        outcome = search.outcomes.get(Step(keys | {library.reverse_key}, search.end()))
        if outcome and outcome.state == "slow":
            back = 1 - (outcome.recovered() or 0)
            return Cause(library, cause.recovered * min(1, back), cause.companions, back)
    return cause


def _as_moved(proof: Proof, extents: Mapping[str, Extent]) -> Proof:
    """Renames the causes after what they really moved. Inherited packages merge into their environment's cause."""
    causes: dict[str, Cause] = {}
    for cause in proof.causes:
        extent, companions = extents[cause.change.key], [extents[change.key].change for change in cause.companions]
        needed = (extents[key] for key in cause.change.needs)
        if whole := next((each for each in needed if each.change.kind is ChangeKind.ENVIRONMENT), None):
            change = cause.change
            extent = Extent(whole.change, [Moved("package", change.name, change.fast, change.slow), *whole.moved])
            companions = [companion for companion in companions if companion.key != whole.change.key]
        named = replace(cause, change=extent.change, companions=companions, moved=extent.moved)
        if earlier := causes.get(extent.change.key):
            recovered = min(proof.recovered, earlier.recovered + cause.recovered)
            named = replace(named, recovered=recovered, moved=list(dict.fromkeys([*earlier.moved, *named.moved])))
        causes[extent.change.key] = named
    absorbed = {cause.change.key for cause in proof.causes} - causes.keys()
    kept = [
        replace(cause, companions=[change for change in cause.companions if change.key not in absorbed])
        for cause in causes.values()
    ]
    return replace(proof, causes=kept)


def _with_code(proof: Proof, search: Search, tried: Mapping[Step, Outcome], code: Sequence[PackageCode]) -> Proof:
    """Adds the search inside each package that is a cause. The proof's other causes are undone at both of its ends."""
    inquiry = search.inquiry
    compared = {each.package: each for each in code if (each.fast, each.slow) == (inquiry.fast, inquiry.slow)}

    # The sets of changes whose gap some package's code has accounted for.
    settled: set[Keys] = set()

    def with_code(cause: Cause) -> Cause:
        change = cause.change
        if change.kind is not ChangeKind.PACKAGE or None in (change.fast, change.slow) or cause.recovered < LEAST_PART:
            return cause
        own = search.closure([change.key])
        if own in settled or change.is_native or change.name == LOOSE_FILES:
            return cause
        start, files = search.without(proof.keys, own), compared.get(change.name)
        inner = CodeSearch(files, start, start | own, tried, inquiry.is_secondary) if files else None
        if inner and inner.proof and inner.proof.part >= ENOUGH:
            settled.add(own)
        return replace(cause, code=CodeAnswer(change.name, inner, min(1, cause.recovered)))

    return replace(proof, causes=[with_code(cause) for cause in proof.causes])


def _judge_remedy(
    search: Search, remedy: Inquiry.Remedy, extents: Mapping[str, Extent], narrowed: Collection[str]
) -> RemedyVerdict:
    """Judges a remedy by the share that its finding claims. `narrowed` names the packages with a proven library."""
    outcome = search.outcomes.get(search.step_of_remedy(remedy.changes), Outcome())
    across_hosts = search.inquiry.across_hosts
    recovered = search.recovered(outcome)
    changes = [extents[key].change for key in sorted(search.closure(remedy.changes))]
    is_evidence = outcome.has_gap or (across_hosts and outcome.state == "no gap")
    if recovered is None or not is_evidence or not all(change.can_be_tried for change in changes):
        return RemedyVerdict()
    helps = outcome.faster_than_slow or outcome.state in ("fast", "between")
    # Recovering half of the claimed share confirms a finding, and less than a quarter refutes it.
    if helps and (recovered >= remedy.share / 2 or (outcome.state == "fast" and not across_hosts)):
        replaced_whole = [change.name for change in changes if _exceeds(change, remedy.finding, narrowed)]
        return RemedyVerdict("suspected" if replaced_whole else "confirmed", recovered, True, replaced_whole)
    return RemedyVerdict("refuted" if recovered < remedy.share / 4 else "suspected", recovered)


def _exceeds(change: Change, finding: str, narrowed: Collection[str]) -> bool:
    """Whether the change replaces more than the finding blames, so that it would cure other mechanisms too."""
    if change.kind is ChangeKind.ENVIRONMENT:
        return True
    if change.kind not in (ChangeKind.PACKAGE, ChangeKind.PYTHON) or finding == "changed-code":
        return False
    if finding == "pure-python" and change.slow is None:
        return False
    return not (finding in _OF_A_LIBRARY and (change.name in narrowed or change.is_native))

"""What `fleet explain` proved: one sentence for each gap, its experiments, and the fix."""

import math
import re
import textwrap
from collections.abc import Iterator

from fleet_cli.render.searches.extents import moved_rows, moved_text
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.experiments.answers import Answer, Proof
from fleet_coordinator.analysis.experiments.changes import Change, ChangeKind
from fleet_coordinator.analysis.experiments.cures import Cure
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_coordinator.analysis.experiments.search import Keys, Step
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.wording.names import cell_name, contrasted, listed, point_name, series_name, table_name
from fleet_coordinator.wording.units import counted, factor
from fleet_proto.schema.records_pb2 import Cell

_COLOURS = {"confirmed": "green", "refuted": "red"}
_WORSE = 0.9
# Two measurements of one gap are shown as one if their logarithms agree to this part.
_DRIFT = 0.05


def ends_of(comparison: Comparison) -> tuple[Cell, Cell]:
    """The fast one first."""
    cells = comparison.baseline.cell, comparison.candidate.cell
    return cells if comparison.judgement.verdict == "slower" else cells[::-1]


def _because(proof: Proof) -> str:
    causes, named = proof.causes, [cause.change for cause in proof.causes]
    add_up = len(causes) > 1 and not proof.causes_overlap
    text = " and ".join(cause.change.clause + f" ({cause.recovered:.0%})" * add_up for cause in causes)
    if any(change in named for change in causes[0].companions):
        return f"{text}, which could not be tried apart"
    for cause in (cause for cause in causes if cause.brought_back is not None):
        text += f", which in the other wheel brings back {cause.brought_back:.0%} of the gap"
    companions = [change.name for change in causes[0].companions]
    text += f" (which moves only with {listed(companions, 3)})" * bool(companions)
    return text + ", each of which slows it by itself" * proof.causes_overlap


def _speedup(outcome: Outcome) -> str:
    low, high = outcome.speedup_interval or (0, 0)
    return f"{factor(outcome.speedup or 0)}× faster [{factor(low)}, {factor(high)}]"


def sentence(comparison: Comparison, answer: Answer) -> str:
    """With a second one where a cause moved more than its name says."""
    text = _conclusion(comparison, answer)
    if answer.moved:
        text += f" No experiment told apart what moved together: {moved_text(answer.moved)}."
    return text


def _scope(comparison: Comparison) -> str:
    if comparison.metric == "first_call":
        return " in its first call"
    if comparison.first_calls:
        return " in later calls"
    return " on average" if comparison.judgement.statistic == "mean" else ""


def _conclusion(comparison: Comparison, answer: Answer) -> str:
    fast, slow = contrasted(ends_of(comparison))
    inquiry, proofs = answer.inquiry, answer.proofs
    gap = f"{slow} is {factor(_gap_of(answer))}× slower than {fast}{_scope(comparison)}"
    rest = f"; {answer.unexplained:.0%} of the gap remains unexplained" * inquiry.across_hosts
    if proofs:
        those = (
            "either" if len(proofs) == 2 else "any one" if proofs[1:] else "them" if proofs[0].causes[1:] else "that"
        )
        is_wheel = those == "that" and proofs[0].causes[0].brought_back is not None
        cure = "the other wheel" if is_wheel else f"undoing {those}"
        together = ", which slow it only together" * (len(proofs) > 1)
        return (
            f"{gap}{' in part' * (inquiry.across_hosts and answer.unexplained > 0.2)} because "
            f"{' and '.join(map(_because, proofs))}{together}: {cure} makes it "
            f"{_speedup(proofs[0].outcome)} and recovers {proofs[0].recovered:.0%} of the gap{rest}."
        )
    remaining = listed([change.name for change in answer.remaining])
    if answer.status == "no gap":
        again = next(outcome.gap for outcome in answer.outcomes.values() if outcome.state == "no gap")
        before = f"{slow} took {factor(inquiry.gap)}× the time of {fast}"
        return f"The gap is gone: {before}, and now takes {factor(again or 0)}×."
    if answer.status == "failed":
        reason = next(outcome.reason for outcome in answer.outcomes.values() if outcome.state == "failed")
        return f"{gap}, but an end no longer runs: {reason}"
    if answer.status == "unfinished":
        among = "" if inquiry.across_hosts else f": the cause is among {remaining}"
        return f"{gap}, and the search is not finished{among}."
    if any(outcome.ends_are_blurred for outcome in answer.outcomes.values()) and not inquiry.across_hosts:
        return f"{gap}, but the experiments were too noisy to tell the two apart: the cause is among {remaining}."
    if answer.status == "undecided":
        return f"{gap}, and the cause is undecided among {remaining}{rest}."
    tried = f"moving {remaining} does not help" if answer.remaining else "nothing that can be moved differs"
    return f"{gap}, and {tried}{rest}."


def _names(answer: Answer, keys: Keys) -> str:
    movable = answer.search.movable
    others = [answer.changes[key].name for key in movable if key not in keys]
    if len(keys) > 2 and len(others) < min(len(keys), 3) and keys <= set(movable):
        return f"all but {listed(others)}" if others else f"all {len(keys)}"
    return listed([change.table_label for key, change in answer.changes.items() if key in keys], 4)


def likeness(step: Step, outcome: Outcome, across_hosts: bool) -> str:
    if across_hosts and step.changes == step.end and outcome.state in ("fast", "no gap"):
        return "helps" if outcome.state == "fast" else "does not help"
    if outcome.state == "fast" and outcome.slower_than_fast and outcome.gap and outcome.speedup:
        return f"like the fast end, but {factor(outcome.gap / outcome.speedup)}× is left"
    if outcome.state == "slow" and outcome.faster_than_slow:
        return "nearer the slow end, but faster"
    if outcome.state == "slow" and outcome.speedup_interval and outcome.speedup_interval[1] < _WORSE:
        return "slower still than the slow end"
    words = {
        "fast": "like the fast end",
        "slow": "like the slow end",
        "between": "between the ends",
        "no gap": "the ends do not differ",
        "pending": "not finished",
    }
    reason = re.sub(r"\S*/site-packages/", "", outcome.reason)
    return words.get(outcome.state, outcome.state) + f": {textwrap.shorten(reason, 140, placeholder='…')}" * bool(
        reason
    )


def _gap_of(answer: Answer) -> float:
    """As the answer gives it: from the proof's own rounds, if both sides ran in those."""
    now = None if answer.inquiry.across_hosts or not answer.proofs else answer.proofs[0].outcome.gap
    return now or answer.inquiry.gap


def _measured_against(answer: Answer, step: Step) -> str:
    """A row recovers a part of the gap in its own rounds, and says so where that is not the answer's gap."""
    outcome = answer.outcomes[step]
    gap = outcome.gap if outcome.has_gap and not answer.inquiry.across_hosts else None
    if step.end not in (answer.search.end(), step.changes):
        gain = f", which gains {factor(gap)}×" if gap else ""
        return f"  (against changing {_names(answer, step.end)}{gain})"
    if gap and abs(math.log(gap) / math.log(_gap_of(answer)) - 1) > _DRIFT:
        return f"  (the gap was {factor(gap)}× in these rounds)"
    return ""


def experiment_rows(answer: Answer, slow: str) -> list[list[str]]:
    rows = [[f"{slow} with", "rounds", "speed-up", "", "recovers", ""]]
    for step, outcome in answer.outcomes.items():
        recovered, interval = answer.recovered(outcome), outcome.speedup_interval
        is_measured = interval and outcome.speedup and outcome.state not in ("pending", "skipped")
        rows.append(
            [
                _names(answer, step.changes),
                str(outcome.rounds or ""),
                f"{factor(outcome.speedup or 0)}×" if is_measured else "",
                dim("[{}, {}]".format(*map(factor, interval))) if is_measured and interval else "",
                f"{round(recovered * 100)}%"
                if is_measured and recovered is not None and (outcome.has_gap or answer.inquiry.across_hosts)
                else "",
                joined(
                    likeness(step, outcome, answer.inquiry.across_hosts),
                    dim(_measured_against(answer, step)),
                ),
            ]
        )
    return rows


def _may_need_setup(python: Change) -> bool:
    """`setup` decides which packages are inherited, and where a version or a bare name is looked up."""
    return python.kind is ChangeKind.ENVIRONMENT or "/" not in python.fix.settings.get("python", "")


def fix_of(answer: Answer) -> Remedy:
    """A proof's changes, or else the remedy that worked best. One that can be pasted goes before advice."""

    def fix(keys: Keys) -> Remedy:
        if "python" in keys and "setup" in answer.changes and _may_need_setup(answer.changes["python"]):
            keys |= {"setup"}
        changes = (change for key, change in answer.changes.items() if key in keys)
        return sum((change.fix for change in changes), Remedy())

    proof = min(answer.proofs, key=lambda proof: bool(fix(proof.keys).advice), default=None)
    working = (each for each in answer.inquiry.remedies if answer.remedies[each.finding].works)
    cures = [(answer.remedies[each.finding].recovered or 0, each.changes) for each in working]
    recovered, cure = max(cures, key=lambda pair: pair[0], default=(0, []))
    if cure and (proof is None or recovered > proof.recovered + 0.2):
        return fix(answer.search.closure(cure))
    return fix(proof.keys) if proof else Remedy()


def _cure_text(finding: str, cure: Cure) -> str:
    detail = "" if cure.recovered is None else f": its remedy recovers {round(cure.recovered * 100)}%"
    if cure.wholes:
        detail += f", but replaces all of {listed(cure.wholes, 3)}, which would cure any other cause in there too"
    return joined(finding, " ", styled(cure.status, fg=_COLOURS.get(cure.status)), dim(detail))


def answer_lines(comparison: Comparison, answer: Answer, explanation: Explanation, of_spec: bool) -> Iterator[str]:
    """The variants of a bisection are versions, and not `of_spec`."""
    fast, slow = ends_of(comparison)
    where = "" if answer.inquiry.across_hosts else f"{slow.host}: "
    shared = {"host": cell_name(slow), "matrix": slow.variant}.get(comparison.kind, point_name(slow))
    where += f"{shared}: " * (shared not in ("", "default"))
    if comparison.metric.startswith("metric:"):
        where += f"{series_name(comparison.metric)}: "
    yield heading(where + _conclusion(comparison, answer))
    if answer.outcomes:
        yield from ("", *table(experiment_rows(answer, contrasted([fast, slow])[1]), right=(1, 2, 4), indent=2))
    if answer.moved:
        yield from ("", "  These moved together, and no experiment told them apart:", "")
        yield from table(moved_rows(answer.moved, *contrasted([fast, slow])), indent=2)
    notes = [["finding", _cure_text(finding, cure)] for finding, cure in answer.remedies.items()]
    if any(cause.change.kind is ChangeKind.ENVIRONMENT for cause in answer.causes):
        notes.append(["to narrow", "give the slow side one of these at a time, in `wheel` or `replace_libraries`"])
    notes += [["not moved", reason] for reason in answer.inquiry.immovable]
    if answer.ruled_out and not answer.proofs and answer.status in ("unfinished", "undecided"):
        notes.append(["ruled out", listed([change.name for change in answer.ruled_out], 30)])
    if not answer.is_finished:
        notes.append(["to go on", f"fleet resume {explanation.evidence.run.id}"])
    if notes:
        yield from ("", *table([[dim(label), text] for label, text in notes], indent=2, header=False))
    if fix := fix_of(answer):
        place = f", {table_name(fast, slow)}" * of_spec
        yield from ("", dim(f"  # The fix{place}. Merge it into any key of the same name:"))
        yield from (f"  {line}" for line in str(fix).splitlines())


def explanation_title(explanation: Explanation) -> str:
    run = explanation.evidence.run
    return f"run {run.id} explains {run.explains} · {counted(len(explanation.evidence.plans), 'experiment')}"

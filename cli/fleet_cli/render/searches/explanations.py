"""What `fleet explain` proved: one sentence for each gap, its experiments, and the fix."""

import math
from collections.abc import Iterator

from fleet_cli.render.searches import descents
from fleet_cli.render.searches.code import code_lines, code_sentence, short_reason
from fleet_cli.render.searches.extents import moved_rows, moved_text
from fleet_cli.render.searches.groups import stands_for_sentence
from fleet_cli.render.searches.own_fixes import outside_fleet
from fleet_cli.render.searches.series import Words, scope, words_for
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_cli.render.wording.methods import method_sentences
from fleet_coordinator.analysis.diagnosis.findings.finding import FindingStatus
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.experiments.answers import Answer, Proof, RemedyVerdict
from fleet_coordinator.analysis.experiments.changes import COPY, Change, ChangeKind
from fleet_coordinator.analysis.experiments.code.answers import edits_name
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.experiments.grouping import Told, grouped_answers
from fleet_coordinator.analysis.experiments.outcomes import Outcome, State
from fleet_coordinator.analysis.experiments.refutation import is_contradicted
from fleet_coordinator.analysis.experiments.search import Keys, Step
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.series import series_of
from fleet_coordinator.wording.names import cell_name, contrasted, listed, point_name, series_name, table_name
from fleet_coordinator.wording.units import counted, factor
from fleet_proto.series import TIME

_COLOURS: dict[FindingStatus, str] = {"confirmed": "green", "refuted": "red"}
# A hybrid is called even slower than the slow side if its speed-up is certainly below this.
_WORSE = 0.9
# An experiment's row quotes its own gap if that differs from the answer's gap by this fraction, in logarithms.
_DRIFT = 0.05
# A cause is called partial if it leaves over this fraction of the gap unexplained. A remedy is offered as the fix if it
# recovers this fraction more than the proof does.
_LARGE_PART = 0.2
_ELSEWHERE = ": what it blames is not the cause"


def _because(proof: Proof, words: Words) -> str:
    causes, named = proof.causes, [cause.change for cause in proof.causes]
    add_up = len(causes) > 1 and not proof.causes_overlap
    text = " and ".join(cause.change.clause + (f" ({cause.recovered:.0%})" if add_up else "") for cause in causes)
    if any(change in named for change in causes[0].companions):
        return f"{text}, which could not be tested separately"
    for cause in (cause for cause in causes if cause.brought_back is not None):
        text += f", which in the other build brings back {cause.brought_back:.0%} of the gap"
    if companions := [change.name for change in causes[0].companions]:
        text += f" (which can only be changed together with {listed(companions, 3)})"
    return f"{text}, each of which {words.slows_down} by itself" if proof.causes_overlap else text


def _interval(outcome: Outcome) -> str:
    low, high = outcome.speedup_interval or (0, 0)
    return f"[{factor(low)}, {factor(high)}]"


def sentence(comparison: Comparison, answer: Answer) -> str:
    """Returns the answer as a sentence, with more for a package's code and for what moved along with a cause."""
    text = " ".join([_conclusion(comparison, answer), *map(code_sentence, answer.code)])
    if answer.search.copy_problem:
        text += f" The environment could not be taken apart: {answer.search.copy_problem}."
    if answer.moved:
        text += f" These changed along with the cause, and were not tested separately: {moved_text(answer.moved)}."
    return text


def _scope(comparison: Comparison) -> str:
    if comparison.series != TIME and not comparison.series.is_metric:
        return scope(comparison.series)
    if comparison.first_call_discrepancy:
        return " in later calls"
    return " on average" if comparison.judgement.statistic == "mean" else ""


def _undoing(proofs: list[Proof]) -> str:
    if len(proofs) > 1:
        return "undoing either" if len(proofs) == 2 else "undoing any one"
    if len(proofs[0].causes) > 1:
        return "undoing them"
    return "undoing that" if proofs[0].causes[0].brought_back is None else "the other build"


def _gap_words(comparison: Comparison, answer: Answer) -> str:
    fast, slow = contrasted(comparison.fast_and_slow)
    words = words_for(comparison.series, comparison.benchmark)
    return f"{slow} {words.gap(_gap_of(answer), fast)}{_scope(comparison)}"


def _conclusion(comparison: Comparison, answer: Answer) -> str:
    fast, slow = contrasted(comparison.fast_and_slow)
    inquiry, proofs = answer.inquiry, answer.proofs
    gap, words = _gap_words(comparison, answer), words_for(comparison.series, comparison.benchmark)
    rest = f"; {answer.unexplained:.0%} of the gap remains unexplained" if inquiry.across_hosts else ""
    if proofs:
        part = " in part" if inquiry.across_hosts and answer.unexplained > _LARGE_PART else ""
        together = f", which {words.slow_down} only together" if len(proofs) > 1 else ""
        speedup = f"{factor(proofs[0].outcome.speedup or 0)}× {words.faster} {_interval(proofs[0].outcome)}"
        causes = " and ".join(_because(proof, words) for proof in proofs)
        return (
            f"{gap}{part} because {causes}{together}: {_undoing(proofs)} makes {words.subject} "
            f"{speedup} and recovers {proofs[0].recovered:.0%} of the gap{rest}."
        )
    remaining = listed([change.name for change in answer.remaining])
    if answer.status == "no gap":
        again = next(outcome.gap for outcome in answer.outcomes.values() if outcome.state == "no gap")
        before = f"{slow} took {factor(inquiry.gap)}× the {words.quantity} of {fast}"
        return f"The gap is gone: {before}, and now takes {factor(again or 0)}×."
    if answer.status == "failed":
        reason = next(outcome.reason for outcome in answer.outcomes.values() if outcome.state == "failed")
        return f"{gap}, but one of the two no longer runs: {reason}"
    if answer.status == "unfinished":
        among = "" if inquiry.across_hosts else f": the cause is among {remaining}"
        return f"{gap}, and the search is not finished{among}."
    if any(outcome.ends_are_unresolved for outcome in answer.outcomes.values()) and not inquiry.across_hosts:
        return f"{gap}, but the experiments were too noisy to tell the two apart: the cause is among {remaining}."
    if answer.status == "undecided":
        return f"{gap}, and the cause is undecided among {remaining}{rest}."
    tried = f"changing {remaining} does not help" if answer.remaining else "nothing that fleet can change differs"
    return f"{gap}, and {tried}{rest}."


def _names(answer: Answer, keys: Keys) -> str:
    movable = answer.search.movable
    if COPY in keys and len(keys) > 1:
        return f"a copy, with {f'all {len(movable)} changes' if movable[1:] else answer.changes[movable[0]].name}"
    others = [answer.changes[key].name for key in movable if key not in keys]
    if len(keys) > 2 and len(others) < min(len(keys), 3) and keys <= set(movable):
        return f"all but {listed(others)}" if others else f"all {len(keys)}"
    return listed([_label(change) for key, change in answer.changes.items() if key in keys], 4)


def _label(change: Change) -> str:
    if change.kind is ChangeKind.REMEDY:
        return f"remedy: {change.fast}"
    return f"keeping {change.label}" if change.is_reversed else change.label


def _result(outcome: Outcome, fast: str, slow: str, words: Words) -> str:
    """Says how the hybrid did against the experiment's two ends, which have these names."""
    if outcome.state == "fast" and outcome.slower_than_fast and outcome.gap and outcome.speedup:
        return f"{words.faster}, but still {factor(outcome.gap / outcome.speedup)}× {words.slower} than {fast}"
    if outcome.state == "slow" and outcome.faster_than_slow:
        return f"{words.faster}, but still nearer to {slow} than to {fast}"
    if outcome.state == "slow" and outcome.speedup_interval and outcome.speedup_interval[1] < _WORSE:
        return f"even {words.slower} than {slow}"
    texts: dict[State, str] = {
        "fast": f"about as {words.fast} as {fast}",
        "slow": f"about as {words.slow} as {slow}",
        "between": f"halfway between {slow} and {fast}",
        "no gap": f"{slow} is no longer {words.slower} than {fast}",
        "pending": "not finished",
    }
    return ": ".join(filter(None, [texts.get(outcome.state, outcome.state), short_reason(outcome)]))


def _gap_of(answer: Answer) -> float:
    """Returns the ratio that the answer quotes: from the proof's own rounds, if both sides ran in those."""
    now = None if answer.inquiry.across_hosts or not answer.proofs else answer.proofs[0].outcome.gap
    return now or answer.inquiry.gap


def _remark(answer: Answer, step: Step, fast: str, slow: str, words: Words) -> str:
    """Returns a row's last column: the result, and the gap that the row is measured against if not the answer's."""
    outcome, note = answer.outcomes[step], ""
    gap = outcome.gap if outcome.has_gap else None
    if answer.inquiry.across_hosts:
        if step.changes == step.end and outcome.state in ("fast", "no gap"):
            return "helps" if outcome.state == "fast" else "does not help"
        fast, gap = f"{slow} with {_names(answer, step.end)} changed", None
    if step.end not in (answer.search.end(), step.changes):
        fast, gain = "the reference", f", which is {factor(gap)}× {words.faster} than {slow}" if gap else ""
        note = f"  (the reference is {slow} with {_names(answer, step.end)} changed{gain})"
    elif gap and abs(math.log(gap) / math.log(_gap_of(answer)) - 1) > _DRIFT:
        note = f"  (the gap was {factor(gap)}× in these rounds)"
    return joined(_result(outcome, fast, slow, words), dim(note))


def experiment_rows(answer: Answer, fast: str, slow: str, benchmark: str = "") -> list[list[str]]:
    words = words_for(series_of(answer.inquiry), benchmark)
    rows = [[f"{slow} with", "rounds", words.gain, "", "recovers", ""]]
    for step, outcome in answer.outcomes.items():
        speedup = interval = share = ""
        if outcome.speedup and outcome.speedup_interval and outcome.state not in ("pending", "skipped"):
            speedup, interval = f"{factor(outcome.speedup)}×", dim(_interval(outcome))
            recovered = answer.search.recovered(outcome)
            if recovered is not None and (outcome.has_gap or answer.inquiry.across_hosts):
                share = f"{round(recovered * 100)}%"
        remark = _remark(answer, step, fast, slow, words)
        rows.append([_names(answer, step.changes), str(outcome.rounds or ""), speedup, interval, share, remark])
    return rows


def _may_need_setup(python: Change) -> bool:
    """Whether the fix for Python also needs `setup`, which decides what is inherited and where Python is found."""
    return python.kind is ChangeKind.ENVIRONMENT or "/" not in python.fix.settings.get("python", "")


def fix_of(answer: Answer) -> Remedy:
    """Returns a proof's changes, preferring settings to advice, unless a finding's remedy worked much better."""

    def fix(keys: Keys) -> Remedy:
        if "python" in keys and "setup" in answer.changes and _may_need_setup(answer.changes["python"]):
            keys |= {"setup"}
        changes = (change for key, change in answer.changes.items() if key in keys)
        return sum((change.fix for change in changes), Remedy())

    proof = min(answer.proofs, key=lambda proof: bool(fix(proof.keys).advice), default=None)
    working = (each for each in answer.search.remedies if answer.remedies[each.finding].works)
    gains = [(answer.remedies[each.finding].recovered or 0, each.changes) for each in working]
    recovered, remedy = max(gains, key=lambda pair: pair[0], default=(0, []))
    if remedy and (proof is None or recovered > proof.recovered + _LARGE_PART):
        return fix(answer.search.closure(remedy))
    return fix(proof.keys) if proof else Remedy()


def _verdict_text(finding: str, verdict: RemedyVerdict) -> str:
    detail = "" if verdict.recovered is None else f": its remedy recovers {round(verdict.recovered * 100)}%"
    if verdict.replaced_whole:
        replaced = listed(verdict.replaced_whole, 3)
        detail += f", but replaces all of {replaced}, which would cure any other cause in there too"
    return joined(finding, " ", styled(verdict.status, fg=_COLOURS.get(verdict.status)), dim(detail))


def _where(comparison: Comparison, answer: Answer) -> str:
    slow = comparison.fast_and_slow[1]
    where = "" if answer.inquiry.across_hosts else f"{slow.host}: "
    shared = {"host": cell_name(slow), "matrix": slow.variant}.get(comparison.kind, point_name(slow))
    if shared not in ("", "default"):
        where += f"{shared}: "
    if comparison.series.is_metric and not comparison.benchmark:
        where += f"{series_name(comparison.series)}: "
    return where


def same_cause_sentence(comparison: Comparison, answer: Answer) -> str:
    """Tells a gap whose causes another gap's answer has just given."""
    recovered = f"undoing it recovers {answer.proofs[0].recovered:.0%}"
    code = (f", and {edits_name([each.edit for each in c.proved])} {c.recovered:.0%}" for c in answer.code if c.proved)
    return f"{_where(comparison, answer)}{_gap_words(comparison, answer)}; {recovered}{''.join(code)}"


def answer_blocks(result: Result, explanation: Explanation) -> Iterator[list[str]]:
    """Yields the lines of each answer. Gaps with the same causes are told with the first of them."""
    for first, *alike in grouped_answers(result, explanation):
        yield list(_answer_lines(result, explanation, first, alike))


def _group_lines(answer: Answer, indent: str) -> list[str]:
    text = stands_for_sentence(answer.inquiry.group, "put to experiment")
    return [indent + text] if text else []


def _answer_lines(result: Result, explanation: Explanation, first: Told, alike: list[Told]) -> Iterator[str]:
    comparison, answer = first
    fast, slow = comparison.fast_and_slow
    yield heading(_where(comparison, answer) + _conclusion(comparison, answer))
    deeper = explanation.descents_of(answer)
    yield from (heading(descents.headline(descent)) for descent in deeper)
    yield from _group_lines(answer, "  ")
    for other in alike:
        yield f"  The same cause: {same_cause_sentence(*other)}."
        # Another benchmark may have been slowed by another release of the same package.
        own = explanation.descents_of(other[1]) if other[0].benchmark else []
        yield from (f"    {descents.headline(descent)}" for descent in own)
        yield from _group_lines(other[1], "    ")
        deeper += own
    if answer.outcomes:
        names = contrasted([fast, slow])
        yield from (
            "",
            *table(experiment_rows(answer, names[0], names[1], comparison.benchmark), right=(1, 2, 4), indent=2),
        )
    if answer.moved:
        yield from ("", "  These changed along with the cause, and were not tested separately:", "")
        yield from table(moved_rows(answer.moved, *contrasted([fast, slow])), indent=2)
    for code in answer.code:
        yield from ("", *code_lines(code))
    diffs = dict.fromkeys(tuple(block) for descent in deeper for block in descents.diff_blocks(descent, "  "))
    yield from (line for block in diffs for line in ("", *block))
    place = next(index for index, each in enumerate(result.comparisons) if each is comparison)
    refuted = [each.kind for each in result.diagnoses[place].findings if is_contradicted(each, answer)]
    verdicts = {kind: verdict for kind, verdict in answer.remedies.items() if kind not in refuted}
    notes = [["finding", _verdict_text(finding, verdict)] for finding, verdict in verdicts.items()]
    notes += [["finding", joined(_verdict_text(kind, RemedyVerdict("refuted")), dim(_ELSEWHERE))] for kind in refuted]
    if answer.search.copy_problem:
        notes.append(["not taken apart", answer.search.copy_problem])
    if any(cause.change.kind is ChangeKind.ENVIRONMENT for cause in answer.causes):
        advice = "give the slow side one of the things above at a time, in `wheel` or `replace_libraries`"
        notes.append(["to narrow", advice])
    plans = explanation.plans_of(list(explanation.evidence.run.inquiries).index(answer.inquiry)).values()
    notes += [["method", text] for text in method_sentences(plans)]
    notes += [["not moved", reason] for reason in answer.inquiry.immovable]
    if answer.ruled_out and not answer.proofs and answer.status in ("unfinished", "undecided"):
        notes.append(["ruled out", listed([change.name for change in answer.ruled_out], 30)])
    notes += [["bisection", f"fleet show {descent.evidence.run.id}"] for descent in deeper]
    is_cut_short = any(descent.evidence.status == "interrupted" for descent in deeper)
    if is_cut_short or not all(each.is_finished for _, each in (first, *alike)):
        notes.append(["to go on", f"fleet resume {explanation.evidence.run.id}"])
    if notes:
        yield from ("", *table([[dim(label), text] for label, text in notes], indent=2, header=False))
    if fix := fix_of(answer):
        # No spec names a bisection's versions.
        run = result.evidence.run
        where = "" if run.HasField("bisection") or run.HasField("survey") else f", {table_name(fast, slow)}"
        yield from ("", dim(f"  # The fix{where}. Merge it into any key of the same name:"))
        yield from (f"  {line}" for line in str(fix).splitlines())
        yield from (dim(f"  # {line}") for line in outside_fleet(fix, slow))


def explanation_title(explanation: Explanation) -> str:
    run = explanation.evidence.run
    count = len(explanation.evidence.plans) + sum(len(search.pairs) for search in explanation.member_searches)
    return f"run {run.id} explains {run.explains} · {counted(count, 'experiment')}"

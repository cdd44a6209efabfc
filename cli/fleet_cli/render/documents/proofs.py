"""The parts of a run's JSON document that come from experiments."""

from fleet_cli.render.documents.bisections import deep_fields
from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.searches.code import code_sentence
from fleet_cli.render.searches.explanations import fix_of, sentence
from fleet_cli.render.searches.groups import others_of
from fleet_coordinator.analysis.experiments.answers import Answer, Cause
from fleet_coordinator.analysis.experiments.changes import Change
from fleet_coordinator.analysis.experiments.code.answers import CodeAnswer, ProvedCode
from fleet_coordinator.analysis.experiments.code.directions import edits_in
from fleet_coordinator.analysis.experiments.code.search import MOST_EDITS
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_proto.schema.records_pb2 import CodeEdit


def _change(change: Change) -> Document:
    return {"kind": change.recorded_kind, "name": change.name}


def _cause(cause: Cause, candidate_is_slower: bool, together: bool) -> Document:
    change = cause.change

    def direction(fast: str | None, slow: str | None) -> Document:
        return {"from": fast, "to": slow} if candidate_is_slower else {"from": slow, "to": fast}

    return {
        **_change(change),
        **direction(change.fast, change.slow),
        "recovered": cause.recovered,
        "package": change.inside or None,
        "with": [_change(companion) for companion in cause.companions],
        "moved": [{"kind": each.kind, "name": each.name, **direction(each.fast, each.slow)} for each in cause.moved],
        "only_together": together,
        "code": [_code(each) for each in cause.code.proved] if cause.code else [],
        "code_search": _code_search(cause.code) if cause.code else None,
    }


def _place(edit: CodeEdit) -> Document:
    return {
        "file": edit.file,
        "function": edit.name if edit.is_function else None,
        "name": edit.title or edit.name or None,
    }


def _code(proved: ProvedCode) -> Document:
    return {**_place(proved.edit), "diff": proved.edit.diff, "recovered": proved.recovered}


def _code_search(code: CodeAnswer) -> Document:
    return {
        "outcome": code.status,
        "answer": code_sentence(code),
        "recovered": code.recovered,
        "reversed": code.is_reversed,
        "experiments": [
            {
                "count": len(edits := code.edits_of(step)),
                "code": [_place(edit) for edit in edits[:MOST_EDITS]],
                "reversed": edits_in(step.changes)[1],
                **_figures(outcome),
                "recovered": outcome.recovered(),
            }
            for step, outcome in code.experiments.items()
        ],
    }


def _figures(outcome: Outcome) -> Document:
    return {
        "outcome": outcome.state,
        "reason": outcome.reason or None,
        "rounds": outcome.rounds,
        "gap": outcome.gap,
        "speedup": outcome.speedup,
        "interval": list(outcome.speedup_interval) if outcome.speedup_interval else None,
    }


def proof_fields(comparison: Comparison, explanation: Explanation | None, result: Result) -> Document:
    answer = explanation.answer_to(comparison) if explanation else None
    if explanation is None or answer is None:
        return {"causes": [], "explanation": None, "represented_by": _leader(comparison, explanation, result)}
    slower = comparison.judgement.verdict == "slower"
    return {
        "causes": [
            _cause(cause, slower, len(answer.proofs) > 1) | deep_fields(explanation.descent_of(answer, cause))
            for cause in answer.causes
        ],
        "explanation": {
            "run": explanation.evidence.run.id,
            "outcome": answer.status,
            "answer": sentence(comparison, answer),
            "stands_for": others_of(answer.inquiry.group),
            "fix": str(fix_of(answer)) or None,
            "unexplained": answer.unexplained,
            "remaining": [] if answer.proofs else [_change(change) for change in answer.remaining],
            "ruled_out": [_change(change) for change in answer.ruled_out],
            "experiments": _experiments(answer),
        },
        "represented_by": None,
    }


def _leader(comparison: Comparison, explanation: Explanation | None, result: Result) -> str | None:
    leader = explanation.leader_of(comparison) if explanation else None
    return (
        next(each.cell.benchmark for each in result.evidence.cells if each.cell.id == leader.slow) if leader else None
    )


def _experiments(answer: Answer) -> list[Document]:
    return [
        {
            "changes": [_change(change) for key, change in answer.changes.items() if key in step.changes],
            **_figures(outcome),
            "recovered": answer.search.recovered(outcome),
        }
        for step, outcome in answer.outcomes.items()
    ]

"""The parts of a JSON document that come from a bisection."""

from collections.abc import Sequence

from fleet_cli.render.documents.builds import commit_fields
from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.searches import bisections, descents
from fleet_cli.render.searches.groups import others_of
from fleet_coordinator.analysis.experiments.bisection import Bisection, subject_name
from fleet_coordinator.analysis.experiments.descents import Culprit, Descent, Narrowing, newer_of
from fleet_coordinator.analysis.experiments.hot_diffs import hot_hunks


def _full(leg: Bisection, version: str) -> str:
    """Returns a commit's full hash. A release and the working tree keep their names."""
    return (version in leg.record.commits and leg.record.commits[version].hash) or version


def _versions(leg: Bisection) -> list[Document]:
    return [row | {"version": _full(leg, row["version"])} for row in bisections.versions_of(leg)]


def culprit_fields(culprit: Culprit | None) -> Document:
    return {
        "commit": commit_fields(culprit.commit if culprit else None),
        "merge": commit_fields(culprit.merge if culprit else None),
        "hot_diff": [
            {
                "file": hunk.file,
                "function": hunk.function or None,
                "lines": [
                    {"sign": x.sign, "number": x.number, "text": x.text, "hot": bool(x.heat)} for x in hunk.lines
                ],
            }
            for hunk in (hot_hunks(culprit) if culprit else ())
        ],
    }


def _commit_step(culprit: Culprit) -> Document:
    leg, (good, bad) = culprit.leg, culprit.neighbours
    low, high = leg.bounds
    hashes = {version: _full(leg, version) for version in (good, bad)}
    if culprit.commit and culprit.commit.hash:
        hashes[newer_of(leg)] = culprit.commit.hash
    return {
        "from": hashes[good],
        "to": hashes[bad],
        "ratio": leg.confirmation and leg.confirmation.ratio,
        "between": [_full(leg, version) for version in leg.versions[low + 1 : high]],
        "commit": commit_fields(culprit.commit),
    }


def _steps(descent: Descent) -> list[Document]:
    """Among commits, the steps are in the order of the path, as those among releases are."""
    first = descent.first
    if not first.record.project:
        changes = first.speed_changes
        return [
            {"from": x.before, "to": x.after, "ratio": x.ratio, "between": x.between, "commit": None} for x in changes
        ]

    def place(leg: Bisection, version: str) -> list[int]:
        narrows = leg.record.narrows
        outer = place(descent.legs[narrows.leg], narrows.before) if leg.number else []
        return [*outer, list(leg.record.path).index(version)]

    return [*map(_commit_step, sorted(descent.culprits, key=lambda each: place(each.leg, each.leg.neighbours[0])))]


def neighbours(descent: Descent) -> tuple[str | None, str | None]:
    if descent.status != "found":
        return None, None
    if not descent.first.record.project:
        return descent.first.neighbours
    step = _commit_step(descent.culprits[0])
    return step["from"], step["to"]


def bisection_fields(descent: Descent) -> Document:
    first, (good, bad) = descent.first, neighbours(descent)
    return {
        "subject": subject_name(first.record),
        "benchmark": first.record.benchmark or None,
        "stands_for": others_of(first.record.group),
        "metric": str(first.series),
        "outcome": descent.status,
        "answer": descents.headline(descent),
        "last_good": good,
        "first_bad": bad,
        **culprit_fields(next(iter(descent.culprits), None)),
        "steps": _steps(descent),
        "versions": _versions(first),
        "legs": [
            {
                "kind": Narrowing.Reason.Name(leg.record.narrows.reason).removeprefix("REASON_").lower(),
                "outcome": "no gap" if leg.gap.shows_gap and not descent.is_worth_searching(leg) else leg.status,
                "versions": _versions(leg),
            }
            for leg in descents.measured_legs(descent)[1:]
        ],
    }


def survey_fields(leaders: Sequence[Descent]) -> Document:
    return {"bisections": [{"run": each.evidence.run.id, **bisection_fields(each)} for each in leaders]}


def deep_fields(descent: Descent | None) -> Document:
    """Returns what `fleet explain --deep` adds to a cause."""
    is_of_releases = descent and not descent.first.record.project
    return {
        "first_bad": neighbours(descent)[1] if descent and is_of_releases else None,
        **culprit_fields(next(iter(descent.culprits), None) if descent else None),
        "bisection": descent
        and {"run": descent.evidence.run.id, "outcome": descent.status, "answer": descents.headline(descent)},
    }

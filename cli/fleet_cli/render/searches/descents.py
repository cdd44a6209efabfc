"""What `fleet bisect` found in all of its legs: the release, the commits, and the hot part of a commit's diff."""

import math
from collections.abc import Iterator

from fleet_cli.render.diagnosis.code import change_lines
from fleet_cli.render.searches import bisections
from fleet_cli.render.searches.groups import stands_for_sentence
from fleet_cli.render.searches.series import scope
from fleet_cli.render.text import dim, heading, joined
from fleet_coordinator.analysis.experiments.bisection import Bisection, subject_name
from fleet_coordinator.analysis.experiments.descents import Culprit, Descent, Narrowing, newer_of
from fleet_coordinator.analysis.experiments.hot_diffs import files_in, hot_hunks, profiled_gap
from fleet_coordinator.analysis.experiments.suite_obstacles import select_option
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted, factor
from fleet_proto.schema.agent_pb2 import Commit

_MOST_HUNKS, _MOST_LINES = 3, 24
# Commits are said to show only a part of the releases' gap, or of a merge's, below this fraction of it, in logarithms.
_MOST_OF_GAP = 0.6


def commit_name(commit: Commit) -> str:
    return f'{commit.hash[:7]} ("{commit.subject}")' if commit.hash else commit.subject


def _clause(descent: Descent, culprit: Culprit) -> str:
    """Returns the words after "NAME became"."""
    leg = culprit.leg
    text = bisections.times(leg, culprit.ratio) + (
        scope(leg.series) or (" on average" if leg.gap.statistic == "mean" else "")
    )
    if culprit.commit is None:
        names = [commit.hash[:7] or commit.subject for commit in culprit.suspects]
        text += f" with one of {listed(names, 8)}, which could not be told apart, since not all of them could be judged"
    else:
        text += f" with {'commit ' if culprit.commit.hash else ''}{commit_name(culprit.commit)}"
    if culprit.merge:
        text += f", which came in by the merge {commit_name(culprit.merge)}"
    record = leg.record
    if culprit.commit and newer_of(leg) == leg.neighbours[0] and record.base != record.path[-1]:
        text += ", which the bad end's branch lacks"
    if branch := culprit.failed_search:
        if branch.has_compared_ends and _lacks_the_gap(descent, branch):
            text += ". The merged branch alone does not show the change, so it comes from combining the two sides"
        elif branch.status != "unfinished":
            text += ". No single commit of the merged branch could be named"
    if moved := leg.moved_packages(*leg.neighbours):
        text += f". Other packages change with it, and may be the cause: {listed(moved)}"
    return text


def _lacks_the_gap(descent: Descent, leg: Bisection) -> bool:
    return leg.status == "no gap" or (leg.gap.shows_gap and not descent.is_worth_searching(leg))


def _rest_of_merges(culprits: list[Culprit]) -> Iterator[str]:
    """Yields a sentence for each merge that changed the speed by much more than the commits named in it."""
    for inside in {each.merge.hash: each for each in culprits if each.merge}.values():
        named = sum(math.log(each.ratio or 1) for each in culprits if each.merge == inside.merge)
        if inside.merge and (whole := math.log(inside.merge_ratio or 1)) and named / whole < _MOST_OF_GAP:
            yield (
                f" The merge {inside.merge.hash[:7]} as a whole made it "
                f"{bisections.times(inside.leg, inside.merge_ratio)}, so the rest may come from combining its sides."
            )


def _between_releases(descent: Descent, leg: Bisection) -> str | None:
    """Says what it means if two releases' commits, built here, do not show the releases' gap."""
    if leg.is_of_one_commit:
        return f"Both wheels come from the commit {leg.record.base}, so the builds differ and the source does not."
    is_of_releases = leg.number or leg.record.deepens.explanation
    if not (is_of_releases and leg.has_compared_ends and leg.ends and len(leg.ends.alive()) == 2):
        return None
    ends = f"Built here with the same settings, the commits {leg.versions[0]} and {leg.versions[-1]}"
    ratio = f" ({factor(leg.gap.ratio)}×)" if leg.gap.ratio else ""
    if leg.gap.shows_gap and leg.number and not descent.part_shown(leg):
        return f"{ends} differ the other way{ratio}, so the wheels' gap comes from their builds."
    if leg.gap.verdict == "same" or (leg.gap.shows_gap and not descent.is_worth_searching(leg)):
        return f"{ends} do not show the wheels' gap{ratio}, so the builds differ and the source does not."
    return None


def _commit_sentence(descent: Descent, leg: Bisection) -> str:
    name, culprits = subject_name(leg.record), descent.culprits
    if culprits:
        clauses = [_clause(descent, culprit) for culprit in culprits]
        whole = factor(max(leg.gap.ratio or 1, 1 / (leg.gap.ratio or 1)))
        text = f"{name} became {'; and '.join(clauses)}."
        text += "".join(_rest_of_merges(culprits)) if descent.is_finished else ""
        if leg.number and descent.part_shown(leg) < _MOST_OF_GAP:
            text += f" Built here, the two releases are only {whole}× apart, so their builds differ too."
        if not descent.is_finished:
            text += " The search is not finished."
        elif unnamed := [each for each in descent.legs if _is_unnamed_step(descent, each)]:
            spans = " and ".join(f"from {each.versions[0]} to {each.versions[-1]}" for each in unnamed)
            text += f" The speed also changed {spans}, where no commit could be named."
        return f"The gap of {whole}× came in several steps. {text}" if clauses[1:] else text
    if leg.record.obstacle:
        return f"The search did not go on to the commit: {leg.record.obstacle}."
    if sentence := _between_releases(descent, leg):
        return sentence
    if leg.number and leg.status == "failed" and not leg.experiments:
        return "The search did not go on to the commit: the releases' commits could not both be built and run."
    if leg.status != "found":
        return bisections.headline(leg)
    good, bad = leg.neighbours
    if leg.confirmation is None:
        return f"The search is not finished: the change seems to lie between {name} {good} and {bad}."
    return (
        f"{name} {leg.versions[-1]} is {bisections.times(leg, leg.gap.ratio)} than {leg.versions[0]}, but no commit "
        f"can be named: the search ended between {good} and {bad}, and those two do not show the change. "
        "It may have come in many small steps."
    )


def _is_unnamed_step(descent: Descent, leg: Bisection) -> bool:
    is_step = leg.record.narrows.reason == Narrowing.REASON_STEP
    return is_step and leg.gap.shows_gap and not descent.has_culprit(leg)


def headline(descent: Descent) -> str:
    first, among_commits = descent.first, descent.commit_leg
    sentences = [] if first is among_commits else [bisections.headline(first)]
    return " ".join([*sentences, *([_commit_sentence(descent, among_commits)] if among_commits else [])])


def leg_title(leg: Bisection) -> str:
    narrows = leg.record.narrows
    titles = {
        Narrowing.REASON_RELEASE: f"the commits from {narrows.before} to {narrows.after}",
        Narrowing.REASON_MERGE: f"inside the merge between {narrows.before} and {narrows.after}",
        Narrowing.REASON_STEP: f"another step, from {narrows.before} to {narrows.after}",
        Narrowing.REASON_PASSED_OVER: f"all commits from {narrows.before} to {narrows.after}",
    }
    return titles.get(narrows.reason, "")


def measured_legs(descent: Descent) -> list[Bisection]:
    return [leg for leg in descent.legs if leg.versions]


def descent_lines(descent: Descent) -> Iterator[str]:
    record = descent.first.record
    yield heading(f"{record.benchmark}: {headline(descent)}" if record.benchmark else headline(descent))
    yield from filter(None, [stands_for_sentence(record.group, "bisected")])
    for leg in measured_legs(descent):
        yield from ("", *([f"  {leg_title(leg)}:"] if leg.number else []), *bisections.table_lines(leg))
        if any(each.leg is leg and each.neighbours != leg.neighbours for each in descent.culprits):
            newer = newer_of(leg)
            (older,) = set(leg.neighbours) - {newer}
            yield dim(f"  {newer} was compared with {older}, since the commits between them were passed over")


def diff_blocks(descent: Descent, indent: str = "") -> Iterator[list[str]]:
    """Yields the hot part of each commit's diff."""
    for culprit in descent.culprits:
        if not (culprit.commit and culprit.leg.record.diff):
            continue
        name, hunks = culprit.commit.hash[:7] or culprit.commit.subject, hot_hunks(culprit)
        if not hunks:
            lead = "No hot code was found in" if profiled_gap(culprit) else "No profile says what is hot in"
            yield [f"{indent}{lead} the diff of {name}, which changes {listed(files_in(culprit.leg.record.diff), 5)}"]
            continue
        lines: list[str] = [joined(indent, heading(f"The hot part of the diff of {name}"))]
        lines += [
            joined(indent, "  ", line) for each in hunks[:_MOST_HUNKS] for line in change_lines(each, _MOST_LINES)
        ]
        if rest := len(hunks[_MOST_HUNKS:]):
            whole = f"git show {name}" if culprit.commit.hash else "git diff HEAD"
            lines.append(dim(f"{indent}  and {counted(rest, 'more hunk')}: `{whole}` has them all"))
        yield lines


def next_step(descent: Descent) -> list[str]:
    record = descent.first.record
    if descent.evidence.status == "interrupted":
        return [dim(f"to continue: fleet resume {descent.evidence.run.id}")]
    if (
        record.package
        and descent.status == "found"
        and not descent.commit_leg
        and not (record.repo or record.finds_repo)
    ):
        good, bad = descent.first.neighbours
        select = f" {select_option(record.benchmark)}" if record.benchmark else ""
        return [dim(f"to find the commit: bisect again with --good {good} --bad {bad}{select} --repo URL")]
    return []


def run_warnings(result: Result, descent: Descent | None) -> list[Warning]:
    return [*(bisections.search_warnings(descent.first) if descent else []), *result.warnings]

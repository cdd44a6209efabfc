"""Adds to a gap's first finding what tells the mechanism, whatever the finding's kind.

These are the way to the hot code, a bundled library's version, a regular expression, new processes and threads, and
what only the slow side prints.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from fleet_coordinator.analysis.diagnosis.blame import INTERPRETER, Blame
from fleet_coordinator.analysis.diagnosis.fact_tables import component_rows, named_components
from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import culprit_of, suspect_package
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.diagnosis.remarks import remarks_of
from fleet_coordinator.analysis.facts.libraries import owner_of_symbol
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.frames import Function, functions_of, python_part
from fleet_coordinator.analysis.hotspots.hotspot import totals
from fleet_coordinator.analysis.hotspots.stacks import waits_for_others
from fleet_coordinator.analysis.strengths import SUPPORT, FindingKind
from fleet_coordinator.wording import units
from fleet_proto.schema.evidence_pb2 import Profile
from fleet_proto.series import TIME

# The findings that are about code. The others are about the machine or a runtime, and name their own evidence.
_OF_CODE: tuple[FindingKind, ...] = (
    "changed-code", "call-explosion", "recompilation", "pure-python", "allocator", "gc", "waiting", "memory-growth",
)  # fmt: skip
_SECOND_CAUSE_SHARE, _CALLEE_SHARE = 0.2, 0.08
_MOST_STARTS = 2


def added_to(finding: Finding, gap: Gap) -> Finding:
    remarks = [f"only {gap.slow.name} prints: {remark.text}" for remark in remarks_of(gap) if remark.is_related]
    if finding.kind not in (*_OF_CODE, "import"):
        return replace(finding, evidence=[*finding.evidence, *remarks[:1]])
    clues = [*_patterns(gap), *_components(gap), *_starts(gap), *_hand_offs(gap, finding), *remarks[:2]]
    if gap.blames and finding.kind not in ("import", "waiting"):
        blame = culprit_of(gap, suspect_package(gap)) or gap.blames[0]
        clues = [*_way(gap, blame), *_callees(gap, blame), *clues, *_second_cause(gap, blame)]
    return replace(finding, evidence=[*dict.fromkeys([*finding.evidence, *clues])])


def _way(gap: Gap, blame: Blame) -> Iterator[str]:
    """Yields the calls from the code that differs to the code that takes the time, and the lines that make them."""
    path, function = blame.path, blame.function
    # Where no code differs, the way begins in the user's own.
    origins = [at for at, each in enumerate(path) if each == function or not (function or each.package or each.library)]
    start = min([max(0, blame.anchor), *origins[-1:]])
    outside = [at for at, each in enumerate(path[: start + 1]) if each.package != "python" and not each.library]
    way = path[outside[-1] if outside else start :]
    if len([each for each in way if each.name]) > 1:
        yield f"the way there: {describe.call_path(way)}"
    fast, slow = gap.python.fast.calls, gap.python.slow.calls
    called = python_part(path[blame.anchor + 1 :])[:1]
    if called and blame.anchor >= 0 and fast and slow.get(called[0]):
        counts = (units.count(calls.get(called[0], 0)) for calls in (fast, slow))
        yield describe.contrast(gap, f"calls of {called[0]}", *counts)
    own = [each for each in python_part(way) if each.package != "python"]
    chosen = [*([function] if function and function is not INTERPRETER else []), *own[-1:]]
    yield from filter(None, (gap.sources.text_at(each) for each in dict.fromkeys(chosen) if not each.library))


def _callees(gap: Gap, blame: Blame) -> Iterator[str]:
    """Yields the calls among which the time is spread, if it is in no single one."""
    end = blame.path[-1]
    before, after = (
        totals(
            (callee, seconds)
            for stack, seconds in side.seconds.items()
            for callee in {
                inner for outer, inner in pairwise(stack) if outer == end != inner and not inner.is_importlib
            }
        )
        for side in (gap.python.fast, gap.python.slow)
    )
    # A function that the fast side reaches by another way has only moved here.
    elsewhere = {callee: gap.python.seconds(callee.__eq__)[0] for callee in after}
    extra = {callee: seconds - max(before.get(callee, 0), elsewhere[callee]) for callee, seconds in after.items()}
    notable = [
        each for each in sorted(extra, key=lambda each: -extra[each]) if extra[each] > _CALLEE_SHARE * gap.seconds
    ]
    if notable:
        yield f"{end.name} spends more in {', '.join(f'{each} ({gap.amount(extra[each])})' for each in notable[:3])}"


def _second_cause(gap: Gap, first: Blame) -> Iterator[str]:
    for blame in (blame for blame in gap.blames if blame is not first and blame.share >= _SECOND_CAUSE_SHARE):
        if blame.function and blame.function is not INTERPRETER:
            yield f"another {blame.share:.0%} of the gap is under {gap.sources.full_name(blame.function)}"


def changed_components(gap: Gap) -> dict[str, tuple[str | None, str | None]]:
    """Returns both sides' versions of each general-purpose library that differs and holds the extra time."""
    differing = {row.name: (row.values[0], row.values[1]) for row in component_rows(gap.sides) if row.differs}
    hot = {}
    for library, _ in (each for each in gap.hot_libraries if each[1] >= SUPPORT):
        own = named_components(gap.slow, library)
        samples = (time for time in gap.native.slow if time.library.path == library.path)
        owners = totals(
            (str(owner_of_symbol(library, time.symbol)) if time.symbol else "", time.seconds) for time in samples
        )
        named = sum(seconds for owner, seconds in owners.items() if owner)
        for name in own.keys() & differing.keys():
            # Without symbols, a library that holds only one other is the best guess.
            is_stripped = named < owners.get("", 0) and len(own) == 1
            if library.identity.role or is_stripped or owners.get(str(own[name]), 0) > SUPPORT * sum(owners.values()):
                hot[name] = differing[name]
    return hot


def _components(gap: Gap) -> Iterator[str]:
    for name, (fast, slow) in changed_components(gap).items():
        yield describe.contrast(gap, f"the hot library holds {name}", fast, slow)


def _pattern_uses(side: Side) -> dict[tuple[str, Function], float]:
    """Returns the seconds of a call in each pattern. They are timed with no sampler, but under a slow watch."""
    profile = side.evidence.other_profiles.get(Profile.SUBJECT_PATTERNS) or side.evidence.profile or Profile()
    functions = functions_of(profile)
    return totals(((use.pattern, functions[use.site.function]), use.seconds) for use in profile.activity.patterns)


def _patterns(gap: Gap) -> Iterator[str]:
    if gap.slow.series != TIME:
        return
    before, after = (_pattern_uses(side) for side in gap.sides)
    extra = {key: min(seconds, gap.slow.seconds) - before.get(key, 0) for key, seconds in after.items()}
    for (pattern, site), seconds in sorted(extra.items(), key=lambda item: -item[1])[:1]:
        if seconds > _SECOND_CAUSE_SHARE * gap.seconds and gap.python.share(lambda each, site=site: each == site):  # type: ignore[misc]
            text = re.sub(r"\s*\n\s*", " ", pattern)
            spent = units.seconds(min(after[pattern, site], gap.slow.seconds))
            yield f"{spent} go to one regular expression, in {gap.sources.full_name(site)}: {text}"


def _starts(gap: Gap) -> Iterator[str]:
    if not gap.imports.taken:
        return
    fast, slow = (side.profile for side in gap.sides)
    before = totals(((start.kind, start.how), start.count) for start in fast.activity.starts)
    after = totals(((start.kind, start.how), start.count) for start in slow.activity.starts)
    new = [s for s in slow.activity.starts if after[s.kind, s.how] >= max(0.5, 2 * before.get((s.kind, s.how), 0))]
    for start in sorted(new, key=lambda start: (start.kind != "process", -start.count))[:_MOST_STARTS]:
        noun = start.kind if round(start.count, 1) == 1 else f"{start.kind}{'es' if start.kind == 'process' else 's'}"
        what = f" ({start.what})" if start.what else ""
        others = [f"{units.count(count)} by {how}" for (kind, how), count in before.items() if kind == start.kind]
        yield (
            f"{functions_of(slow)[start.site.function]} starts {units.count(start.count)} {noun}{what} by {start.how} "
            f"{describe.per_call(gap)}; {gap.fast.name} starts {' and '.join(others) or 'none'}"
        )


def _hand_offs(gap: Gap, finding: Finding) -> Iterator[str]:
    """Yields where the calling thread waits while others do its work, if only the slow side does so."""
    before, after = (
        totals((python_part(stack), seconds) for stack, seconds in side.calling.items() if waits_for_others(stack))
        for side in (gap.python.fast, gap.python.slow)
    )
    if finding.kind != "waiting" and not gap.is_of_memory and sum(before.values()) < 0.1 * gap.fast.seconds:
        stack = max(after, key=after.__getitem__, default=())
        own = [function for function in stack if function.package != "python"]
        if own and sum(after.values()) > SUPPORT * gap.seconds:
            yield f"{gap.slow.name} hands the work to other threads or processes, and waits for them in {own[-1]}"

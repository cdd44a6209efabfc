"""Chooses an inquiry's next experiment, by replaying the search over the outcomes so far until one is missing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.experiments.changes import COPY, Change, ChangeKind, changes_of
from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_proto.schema.records_pb2 import Inquiry

Keys = frozenset[str]

# This many suspected changes are tried one at a time before the search starts halving.
_SUSPECTS_ALONE = 2
# If the hybrid at the halfway split does not run, this many other splits are tried.
_OTHER_SPLITS = 3
# If a wheel does not run with all of its libraries swapped, this many are tried one at a time.
_FEW_LIBRARIES = 3
# The search looks for up to this many separate sets of changes that each close the gap.
_MOST_ALTERNATIVES = 3


@dataclass(frozen=True)
class Step:
    """One experiment: the keys of the changes that turn the slow side into the hybrid, and into the fast end."""

    changes: Keys
    end: Keys
    # Inside a package, the slow end may have changes too.
    start: Keys = frozenset()


class _Halt(Exception):
    """Unwinds the search, with the step to measure next. That is None if an end failed or the gap is gone."""

    def __init__(self, step: Step | None) -> None:
        self.step = step


class Search:
    def __init__(self, inquiry: Inquiry, outcomes: Mapping[Step, Outcome]) -> None:
        self.inquiry = inquiry
        self.outcomes = outcomes
        self._choose(changes_of(inquiry), on_copies=True)
        # Why the existing environments cannot be taken apart, if their copies have failed a check.
        self.copy_problem = next(filter(None, map(self._copy_problem, self._checks())), "")
        if self.copy_problem:
            self._choose(changes_of(inquiry), on_copies=False)
            self.outcomes = {step: each for step, each in outcomes.items() if COPY not in step.changes}

    def _choose(self, changes: dict[str, Change], on_copies: bool) -> None:
        self.changes = {k: c for k, c in changes.items() if not (c.is_on_originals if on_copies else c.is_on_copies)}
        self.movable = [key for key, change in self.changes.items() if change.can_be_cause and not change.inside]
        usable = (each for each in reversed(self.inquiry.remedies) if self.changes.keys() >= set(each.changes))
        self.remedies = list({each.finding: each for each in usable}.values())[::-1]

    def _checks(self) -> list[Step]:
        """A copy of the slow side must be as slow, and one with all changes as fast as the fast side."""
        if COPY not in self.changes:
            return []
        end = frozenset(self.movable)
        alone = [Step(frozenset([COPY]), end)] if self.changes[COPY].slow else []
        return [*alone, Step(end | {COPY}, end)]

    def _copy_problem(self, check: Step) -> str:
        outcome, copy = self.outcomes.get(check, Outcome()), self.changes[COPY]
        if outcome.state in ("pending", "failed", "no gap") or outcome.ends_are_unresolved:
            return ""
        is_alone = len(check.changes) == 1
        subject = f"a copy of {copy.slow if is_alone else copy.fast or copy.slow}"
        if outcome.state == "skipped":
            return f"{subject} is of no use: {outcome.reason}"
        if is_alone:
            return "" if outcome.is_of_no_help else f"{subject} is not as slow"
        return "" if outcome.closes else "a copy with all of the other side's packages and settings is not as fast"

    def in_order(self, keys: Keys) -> list[Change]:
        """Returns the changes with these keys, the likeliest cause first."""
        return [change for key, change in self.changes.items() if key in keys]

    def bundled_in(self, package: Change) -> list[Change]:
        """Returns the changes that each move one library of the package's wheel."""
        if package.kind is not ChangeKind.PACKAGE:
            return []
        return [change for change in self.changes.values() if change.inside == package.name and change.can_be_cause]

    def closure(self, keys: Iterable[str]) -> Keys:
        """Returns `keys` with every change that they need in order to be installed."""
        found = list(keys)
        for key in found:
            found += [needed for needed in self.changes[key].needs if needed not in found]
        return frozenset(found)

    def without(self, keys: Keys, dropped: Iterable[str]) -> Keys:
        """Returns `keys` less the `dropped` changes and every change that needs one of those."""
        gone = set(dropped)
        return frozenset(key for key in keys if gone.isdisjoint(self.closure([key])))

    def recovered(self, outcome: Outcome) -> float | None:
        """Returns the fraction of the gap that a hybrid recovered. Across hosts, that is the gap between the hosts."""
        return outcome.recovered(self.inquiry.gap if self.inquiry.across_hosts else None)

    def next_step(self) -> Step | None:
        try:
            for check in self._checks():
                self._outcome(check)
            if end := self._find_end():
                self._isolate(end)
            for remedy in self.remedies:
                self._outcome(self.step_of_remedy(remedy.changes))
        except _Halt as halt:
            return halt.step
        return None

    def step_of_remedy(self, keys: Iterable[str]) -> Step:
        changes = self.closure(keys)
        return Step(changes, changes if self.inquiry.across_hosts else frozenset(self.movable))

    def step_of_companions(self, keys: Keys) -> Step | None:
        """If `keys` are one change with those that it needs, returns the experiment that makes only the needed ones.

        Every smaller hybrid is a part of that one, so none is tried if that one changes nothing.
        """
        leader = next((key for key in self.changes if key in keys and self.closure([key]) == keys), None)
        companions = self.without(keys, [leader]) if leader else None
        return Step(companions, keys) if companions else None

    def end(self) -> Keys:
        """Returns the changes that make the fast end, or an empty set if that end is not yet known."""
        try:
            return self._find_end()
        except _Halt:
            return frozenset()

    def _outcome(self, step: Step) -> Outcome:
        outcome = self.outcomes.get(step)
        if outcome is None or outcome.state == "pending":
            raise _Halt(step)
        lacks_gap = outcome.state == "no gap" or outcome.ends_are_unresolved
        if outcome.state == "failed" or (lacks_gap and not self.inquiry.across_hosts):
            raise _Halt(None)
        return outcome

    def _closes(self, keys: Iterable[str], end: Keys) -> bool | None:
        return self._outcome(Step(self.closure(keys), end)).closes

    def _find_end(self) -> Keys:
        """Returns the changes that make the fast end. On one host that is all of them, which gives the fast side.

        Across hosts it takes an experiment, since the changes may not help. If they do not even run, the ones that
        install nothing are tried.
        """
        if not self.inquiry.across_hosts:
            return frozenset(self.movable)
        plain = [key for key in self.movable if not self.changes[key].kind.is_installed]
        for keys in filter(None, map(self.closure, (self.movable, plain))):
            outcome = self._outcome(Step(keys, keys))
            if outcome.state != "skipped":
                return keys if outcome.has_gap else frozenset()
        return frozenset()

    def _isolate(self, end: Keys) -> None:
        """Finds a set of causes. If the remaining changes close the gap too, search those as well."""
        pool = [key for key in self.movable if key in end]
        for _ in range(_MOST_ALTERNATIVES):
            found = self._smallest(frozenset(), pool, end)
            self._go_inside(found, end)
            pool = [key for key in pool if key in self.without(frozenset(pool), found)]
            if not pool or not self._closes(pool, end):
                return

    def _try_suspects(self, base: Keys, pool: Sequence[str], end: Keys) -> Keys | None:
        suspects = [key for key in pool if self.changes[key].suspected]
        # The profiles show the package that does the work, which may be of no use without the one that calls it.
        users = [key for key in pool if key not in suspects and not set(suspects).isdisjoint(self.changes[key].needs)]
        suspects = [*suspects, *(users if len(users) == 1 else ())][:_SUSPECTS_ALONE]
        return next((self.closure([*base, key]) for key in suspects if self._closes([*base, key], end)), None)

    def _smallest(self, base: Keys, pool: Sequence[str], end: Keys) -> Keys:
        """Returns a minimal set that closes the gap, given that `base` with the whole `pool` closes it.

        The last change of the shortest prefix of `pool` that closes the gap is needed. That change joins `base`, and
        the search repeats on the changes before it.
        """
        found = self._try_suspects(base, pool, end)
        # Keep the installed changes next to one another, since a hybrid that has only some of them may not run.
        first_is_installed = self.changes[pool[0]].kind.is_installed
        pool = sorted(pool, key=lambda key: self.changes[key].kind.is_installed != first_is_installed)
        while found is None:
            low, high = self._narrow(base, pool, end)
            base, pool = self.closure([*base, *pool[low:high]]), pool[:low]
            found = base if self._closes(base, end) or not pool else None
        return self._shrink(found, end)

    def _narrow(self, base: Keys, pool: Sequence[str], end: Keys) -> tuple[int, int]:
        """Bisects for two prefix lengths of `pool`: only the longer closes the gap. Hybrids that fail are avoided."""
        low, high = 0, len(pool)
        installed = [self.changes[key].kind.is_installed for key in pool]
        while high - low > 1:
            borders = [k for k in range(low + 1, high) if installed[k - 1] != installed[k]]
            splits = dict.fromkeys([(low + high) // 2, *borders, (low + 3 * high) // 4, (3 * low + high + 3) // 4])
            for split in [split for split in splits if low < split < high][: 1 + _OTHER_SPLITS]:
                closes = self._closes([*base, *pool[:split]], end)
                if closes is not None:
                    low, high = (low, split) if closes else (split, high)
                    break
            else:
                break
        return low, high

    def _shrink(self, keys: Keys, end: Keys) -> Keys:
        """Drops the changes that are not needed. A single drop is compared with all of `keys`, to show a small loss."""
        has_closing_part = any(step.changes < keys and outcome.closes for step, outcome in self.outcomes.items())
        if not has_closing_part and (step := self.step_of_companions(keys)) and self._outcome(step).changes_nothing:
            return keys
        ordered = [key for key in self.changes if key in keys]
        size = len(ordered) // 2
        while size:
            for start in range(0, len(ordered), size):
                rest = self.without(keys, ordered[start : start + size])
                if rest and self._closes(rest, keys if size == 1 else end):
                    return self._shrink(rest, end)
            size //= 2
        return keys

    def _go_inside(self, found: Keys, end: Keys) -> None:
        """For each package among the causes, look for the bundled libraries that account for its effect."""
        for package in self.in_order(found):
            libraries = [change.key for change in self.bundled_in(package)]
            base = self.without(found, self.closure([package.key]))
            if libraries and (self._try_suspects(base, libraries, end) or self._closes([*base, *libraries], end)):
                self._smallest(base, libraries, end)
            elif libraries and self._closes([*base, *libraries], end) is None:
                suspects = [key for key in libraries if self.changes[key].suspected or len(libraries) <= _FEW_LIBRARIES]
                for key in suspects[:_FEW_LIBRARIES]:
                    if self._is_to_blame(key, base, found, end):
                        break

    def _is_to_blame(self, library: str, base: Keys, found: Keys, end: Keys) -> bool:
        """Tries one library. If that hybrid does not run, try whether the reverse change brings the gap back.

        For example, a wheel linked to LLVM's OpenMP does not run on GNU's, but one linked to GNU's runs on LLVM's.
        """
        closes = self._closes([*base, library], end)
        if closes is None and (reverse := self.changes[library].reverse_key) in self.changes:
            return self._outcome(Step(found | {reverse}, end)).state == "slow"
        return bool(closes)

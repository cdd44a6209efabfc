"""Writes the text of a module in which some statements come from another version."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from fleet_coordinator.packages.code.statements import INERT, Statement


def spliced(base: Sequence[Statement], donor: Sequence[Statement], names: Collection[str]) -> str:
    """Replaces, adds or removes the statements with these names. Comments between statements are lost."""
    return "".join(f"{text}\n" for text in _texts(_merged(base, donor, names)))


def _texts(statements: Sequence[Statement]) -> Iterator[str]:
    for statement in statements:
        yield statement.text
        if statement.members:
            yield from _texts(statement.members)
        elif statement.members is not None:
            yield f"{statement.text[: -len(statement.text.lstrip())]} pass"


def _merged(base: Sequence[Statement], donor: Sequence[Statement], names: Collection[str]) -> list[Statement]:
    unplaced: dict[str, list[Statement]] = {}
    for statement in donor:
        unplaced.setdefault(statement.name, []).append(statement)
    # Each statement of the result, with its counterpart in the donor.
    result: list[tuple[Statement, Statement | None]] = []
    for own in base:
        others = unplaced.get(own.name) if own.name != INERT else None
        other = others.pop(0) if others else None
        chosen = other if own.name in names else own
        if chosen and other and own.members is not None and other.members is not None:
            chosen = replace(chosen, members=_merged(own.members, other.members, names))
        if chosen:
            result.append((chosen, other))
    # A new statement goes behind the one that it follows in the donor.
    previous: Statement | None = None
    placed = {other for _, other in result}
    for statement in donor:
        if statement not in placed and statement.name in names:
            place = next((index + 1 for index, (_, other) in enumerate(result) if previous and other is previous), 0)
            result.insert(max(place, _preamble([own for own, _ in result], statement)), (statement, statement))
            placed.add(statement)
        previous = statement if statement in placed else previous
    return [statement for statement, _ in result]


def _preamble(statements: Sequence[Statement], new: Statement) -> int:
    """Counts the statements that must stay in front of a new one: a docstring, and imports from `__future__`."""
    docstring = int(bool(statements) and statements[0].name == INERT and statements[0].text.endswith(("'", '"')))
    futures = (index + 1 for index, each in enumerate(statements) if each.text.startswith("from __future__ "))
    return docstring if new.text.startswith("from __future__ ") else max([docstring, *futures])

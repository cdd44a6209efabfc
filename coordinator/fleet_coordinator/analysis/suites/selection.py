"""Chooses benchmarks by the shell patterns of `select`."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from fleet_coordinator.errors import InputError
from fleet_coordinator.wording.names import listed
from fleet_proto.benchmark_names import is_of_pytest, split_name

_MOST_NEAREST = 5


def _pieces(name: str) -> Iterator[str]:
    """Yields each run of the name's modules, classes and function, and with the parameters if it reaches them."""
    path = name.removesuffix(split_name(name)[1])
    marks = [*re.finditer(r"::|/" if is_of_pytest(name) or name.endswith(".py") else r"\.", path)]
    ends = [*(mark.start() for mark in marks), len(path), len(name)]
    for start in (0, *(mark.end() for mark in marks)):
        yield from (name[start:end] for end in ends if end > start)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern fits the name or a piece of it. pytest's brackets may also stand for themselves."""
    forms = {form for pattern in patterns for form in (pattern, pattern.replace("[", "[[]"))}
    return not patterns or any(fnmatchcase(piece, form) for piece in _pieces(name) for form in forms)


def none_selected(patterns: Sequence[str], names: Sequence[str], where: str = "the suite") -> InputError:
    """Returns the refusal of patterns that fit none of the names."""
    words = [re.sub(r"[*?]", "", pattern).lower() for pattern in patterns]
    # Parameters are shown only if a pattern has some, since one function may have hundreds.
    has_parameters = any(re.search(r"[(\[]", word) for word in words)
    shown = names if has_parameters else [name.removesuffix(split_name(name)[1]) for name in names]
    by_piece = {piece.lower(): name for name in reversed(shown) for piece in _pieces(name)}
    near = [piece for word in words for piece in by_piece if word in piece]
    near += [piece for word in words for piece in get_close_matches(word, by_piece, 4 * _MOST_NEAREST, cutoff=0.5)]
    nearest = [*dict.fromkeys(by_piece[piece] for piece in near)][:_MOST_NEAREST]
    hint = f"the nearest are {', '.join(nearest)}" if nearest else f"its benchmarks are {listed(names)}"
    return InputError(f"no benchmark of {where} matches {listed([f'`{each}`' for each in patterns])}", hint)

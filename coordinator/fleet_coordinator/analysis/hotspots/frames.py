"""A frame of a stack, Python or native, named alike on both sides."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from fleet_proto.schema.evidence_pb2 import Profile

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


@dataclass(frozen=True)
class Function:
    # For native code: a `library_key` and a symbol.
    file: str
    name: str
    package: str = field(default="", compare=False)
    # For native code: the library's path on this side, and the source's "FILE:LINE" if there is debugging information.
    library: str = field(default="", compare=False)
    source: str = field(default="", compare=False)

    def __str__(self) -> str:
        if not self.library:
            return f"{self.file}:{self.name}"
        return f"{self.library.rpartition('/')[2]}:{self.name or '(no symbol)'}"

    @property
    def with_source(self) -> str:
        return f"{self} ({self.source})" if self.source else str(self)

    @property
    def bare_name(self) -> str:
        """The name without its class, which Python records only from 3.11 on."""
        return self.name.rpartition(".")[2]

    @property
    def is_importlib(self) -> bool:
        return self.package == "python" and self.file.startswith(("importlib/_bootstrap", "importlib/__init__"))


# The outermost function comes first.
Stack = tuple[Function, ...]


def functions_of(profile: Profile) -> list[Function]:
    return [Function(f.file, f.name.rpartition("<locals>.")[2], f.package) for f in profile.functions]


def python_part(stack: Stack) -> Stack:
    return tuple(function for function in stack if not function.library)


def moved_functions(fast: Iterable[Function], slow: Iterable[Function]) -> dict[Function, Function]:
    """Maps each function of the fast side that clearly moved to another class or file to the slow side's."""
    sides, moved = (set(fast), set(slow)), {}
    matchers: list[Callable[[Function], tuple[str, str]]] = [
        lambda function: (function.file, function.bare_name),
        lambda function: (function.package, function.name),
    ]
    for matcher in matchers:
        unmatched: dict[tuple[str, str], tuple[list[Function], list[Function]]] = {}
        for place, functions in enumerate(sides):
            for function in functions - sides[1 - place]:
                unmatched.setdefault(matcher(function), ([], []))[place].append(function)
        for before, after in unmatched.values():
            if len(before) == len(after) == 1 and not before[0].name.startswith(("<", "__")):
                moved[before[0]] = after[0]
        sides = sides[0] - moved.keys(), sides[1] - set(moved.values())
    return moved


def folded(stack: Stack, belongs_to_caller: Callable[[Function, str | None], bool]) -> Stack:
    """Drops the frames whose time belongs to their caller.

    Those are comprehensions, recursive calls, importlib, and what `belongs_to_caller` chooses. It gets the function,
    and the package of the last frame that it did not choose, which is None at the stack's start.
    """
    kept: dict[Function, None] = {}
    last, caller = None, None
    for function in stack:
        if function.is_importlib or belongs_to_caller(function, caller):
            continue
        if not (function.bare_name in _COMPREHENSIONS and last and last.file == function.file):
            kept.setdefault(function)
            last = function
        caller = function.package
    return tuple(kept)

"""A change is one thing that an experiment moves between a gap's two sides. This module says what each kind means."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self, TypeVar

from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.wording.names import value_text
from fleet_proto.conda_names import LOOSE_FILES
from fleet_proto.library_names import stem
from fleet_proto.schema import records_pb2
from fleet_proto.values import from_table, to_table

T = TypeVar("T")

# The key of the change that reorders the preloaded libraries.
PRELOAD_ORDER = "preload order"
# The key of the change that only puts a copy in place of the slow side's existing environment.
COPY = "copy"
# The name of the change that gives a package another BLAS, where one side has conda's.
BLAS = "blas"
_PACKAGE_KEYS = {"python", "requirements", "wheel", "project", "ref", "build"}
# The store and the JSON have no field for a change's direction, and give a reversed change this kind instead.
_REVERSAL = "reversal"


class ChangeKind(StrEnum):
    """The values appear in the store and in JSON."""

    PACKAGE = "package"
    PYTHON = "python"
    LIBRARY = "library"
    # One setting, flag or requirement of a package's build.
    BUILD = "build"
    # One environment variable, or one of a workload's params.
    ENV = "env"
    PARAM = "param"
    # The spec's setting of the same name, as a whole.
    THREADS = "threads"
    CPUS = "cpus"
    SETUP = "setup"
    WRAP = "wrap"
    CWD = "cwd"
    ARGS = "args"
    METRICS = "metrics"
    WINDOW = "window"
    SERVER = "server"
    LOAD = "load"
    MODEL = "model"
    WORKLOAD = "workload"
    SCRIPT = "script"
    COMMAND = "command"
    SUITE = "suite"
    FILES = "files"
    # Settings that a finding recommends, and that neither side has.
    REMEDY = "remedy"
    # In answers, a change that turned out to replace the interpreter with its packages and libraries. Also COPY.
    ENVIRONMENT = "environment"

    @property
    def is_installed(self) -> bool:
        """Whether the change alters what the venv holds. A hybrid with only some such changes may not run."""
        return self in (ChangeKind.PACKAGE, ChangeKind.PYTHON, ChangeKind.LIBRARY)


# The settings that choose the measured code. They move together, as one change named after the first that differs.
CODE_KINDS = (
    ChangeKind.MODEL,
    ChangeKind.WORKLOAD,
    ChangeKind.SCRIPT,
    ChangeKind.COMMAND,
    ChangeKind.SUITE,
    ChangeKind.FILES,
)


@dataclass(frozen=True)
class Change:
    # Unique in its inquiry.
    key: str
    kind: ChangeKind
    name: str
    # Each side's value as text, or None where that side lacks the thing.
    fast: str | None = None
    slow: str | None = None
    # What a user would put into the spec to make this change.
    fix: Remedy = field(default_factory=Remedy)
    # The keys of the changes without which this one cannot be installed.
    needs: tuple[str, ...] = ()
    # For a library that a wheel bundles: the name of that package.
    inside: str = ""
    # A finding or a hotspot points to this change.
    suspected: bool = False
    # The change goes the other way: it puts the slow side's value back, to see whether the gap returns.
    is_reversed: bool = False
    # The other packages that move with this one, since neither can be installed without the other.
    members: tuple[str, ...] = ()
    # The package is conda's, and holds no Python project.
    is_native: bool = False
    # Existing environments are taken apart in copies. If those are not like the originals, each moves as a whole.
    is_on_copies: bool = False
    is_on_originals: bool = False

    @classmethod
    def from_record(cls, record: records_pb2.Change) -> Self:
        is_reversed = record.kind == _REVERSAL
        return cls(
            record.key,
            ChangeKind.LIBRARY if is_reversed else ChangeKind(record.kind),
            record.name,
            record.fast if record.HasField("fast") else None,
            record.slow if record.HasField("slow") else None,
            Remedy(from_table(record.fix), record.advice),
            tuple(record.needs),
            record.inside,
            record.suspected,
            is_reversed,
            tuple(record.members),
            record.is_native,
            record.is_on_copies,
            record.is_on_originals,
        )

    def to_record(self) -> records_pb2.Change:
        return records_pb2.Change(
            key=self.key,
            kind=self.recorded_kind,
            name=self.name,
            fast=self.fast,
            slow=self.slow,
            fix=to_table(self.fix.settings),
            advice=self.fix.advice,
            needs=self.needs,
            inside=self.inside,
            suspected=self.suspected,
            members=self.members,
            is_native=self.is_native,
            is_on_copies=self.is_on_copies,
            is_on_originals=self.is_on_originals,
        )

    @property
    def recorded_kind(self) -> str:
        return _REVERSAL if self.is_reversed else self.kind.value

    @property
    def reverse_key(self) -> str:
        return f"reversed {self.key}"

    def reverse(self, fix: Remedy) -> Self:
        """Returns the change that moves the same thing the other way, by the settings in `fix`."""
        return replace(self, key=self.reverse_key, fix=fix, suspected=False, is_reversed=True)

    def source(self, fast: T, slow: T) -> T:
        """Returns the side that the change takes its value from."""
        return slow if self.is_reversed else fast

    @property
    def can_be_cause(self) -> bool:
        """Only a real difference between the sides, taken from the fast one, can be proven to cause the gap."""
        return self.kind is not ChangeKind.REMEDY and not self.is_reversed and self.key != COPY

    @property
    def can_be_tried(self) -> bool:
        """A hybrid gets packages and Python only from the gap's two sides, so a remedy that asks for others is out."""
        return self.kind is not ChangeKind.REMEDY or not self.fix.settings.keys() & _PACKAGE_KEYS

    @property
    def label(self) -> str:
        """The words after "with" in the name of a hybrid that has this change."""
        if self.kind is ChangeKind.REMEDY:
            return f"the remedy for {self.name}"
        return f"its own {self.name}" if self.is_reversed else self.name

    @property
    def clause(self) -> str:
        """The words that complete "the slow side is slower because"."""
        name = f"params.{self.name}" if self.kind is ChangeKind.PARAM else self.name
        fast, slow = self.fast or '""', self.slow or '""'
        if self.inside and self.name == BLAS:
            return f"its {self.inside} computes with {slow} in place of {fast}"
        if self.inside and self.is_native:
            return f"its {self.inside} loads {slow} in place of {fast}"
        if self.name == LOOSE_FILES:
            return "of the files in its environment that no package owns"
        if self.inside:
            return f"its {self.inside} wheel bundles {slow} in place of {fast}"
        if self.kind is ChangeKind.ENVIRONMENT:
            if self.key == ChangeKind.PYTHON:
                return f"its whole environment is {slow} and not {fast}"
            return f"its `{name}` gives it another environment"
        _, is_flag, variable = self.name.partition(" in build.env.")
        if self.kind is ChangeKind.BUILD and is_flag:
            if self.fast and self.slow:
                return f"it is built with {slow} and not {fast} in {variable}"
            return f"it is built {f'with {slow}' if self.slow else f'without {fast}'} in {variable}"
        if self.kind is ChangeKind.BUILD and name.startswith("build.requires.") and self.fast and self.slow:
            return f"it is built with {name.removeprefix('build.requires.')} {slow} and not {fast}"
        if self.fast is None:
            return f"it has {name} {slow}" if self.kind.is_installed else f"it sets {name} to {slow}"
        if self.slow is None:
            return f"it lacks {name} {fast}" if self.kind.is_installed else f"it does not set {name} to {fast}"
        return f"{name} is {slow} and not {fast}"


def change_between(kind: ChangeKind, name: str, fast: object, slow: object, fix: Remedy, key: str = "") -> Change:
    fast_text, slow_text = (None if value is None else value_text(value) for value in (fast, slow))
    return Change(key or (name if kind == name else f"{kind} {name}"), kind, name, fast_text, slow_text, fix)


def changes_of(inquiry: records_pb2.Inquiry) -> dict[str, Change]:
    """Returns a stored inquiry's changes by key, the likeliest cause first."""
    return {record.key: Change.from_record(record) for record in inquiry.changes}


def swap_key(pattern: str, library: str) -> str:
    """Returns the key of the change that moves one entry of `replace_libraries` or, without a pattern, of `preload`."""
    return f"replace {pattern}" if pattern else f"preload {stem(library)}"

"""The events by which the coordinator reports what it is doing. The command line puts them into words."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_proto.errors import FleetError
from fleet_proto.series import SeriesName


class Step(Enum):
    CONNECTING = auto()
    RECONNECTING = auto()
    RECONNECTED = auto()
    RUNNING_SETUP = auto()
    GETTING_PYTHON = auto()
    GETTING_LIBRARY = auto()
    LISTING_VERSIONS = auto()
    LISTING_COMMITS = auto()
    LISTING_BENCHMARKS = auto()
    CLONING = auto()
    LOCKING = auto()
    SOLVING_CONDA = auto()
    REUSING_LOCKS = auto()
    MAKING_HYBRID = auto()
    COMPARING_CODE = auto()
    COPYING = auto()
    DOWNLOADING = auto()
    UNPACKING = auto()
    SHIPPING = auto()
    FETCHING = auto()
    BUILDING = auto()
    REPEATING_KILLED_TRIAL = auto()
    SAMPLING = auto()
    TRACING_OPS = auto()
    TRACING_KERNELS = auto()
    CHECKING_INDEXES = auto()
    PUSHING = auto()
    PULLING = auto()
    COLLECTING = auto()
    REMOVING_AGENT = auto()
    STOPPING = auto()


@dataclass(frozen=True)
class ProgressEvent:
    # The name of the host, cell or file that the event is about.
    topic: str


@dataclass(frozen=True)
class Working(ProgressEvent):
    """A step has begun, or a transfer has advanced."""

    step: Step
    # What the step works on, such as a cell's name or a version of Python.
    subject: str = ""
    done_bytes: int = 0
    total_bytes: int = 0


@dataclass(frozen=True)
class Deploying(ProgressEvent):
    """A line from the deployer, which also relays what ssh and schedulers print."""

    text: str
    done_bytes: int = 0
    total_bytes: int = 0


@dataclass(frozen=True)
class Compiling(ProgressEvent):
    """A host is building a wheel, and has just printed this line."""

    project: str
    line: str


@dataclass(frozen=True)
class TrialBegan(ProgressEvent):
    cell: str
    round: int
    # The usual number of rounds. A plain gap needs fewer, and noise calls for more.
    goal: int


@dataclass(frozen=True)
class Sweeping(ProgressEvent):
    # How many of the suite's benchmarks need no more sweeps.
    done: int
    total: int


@dataclass(frozen=True)
class Confirming(ProgressEvent):
    benchmark: str
    number: int
    total: int


@dataclass(frozen=True)
class Waiting(ProgressEvent):
    """Other jobs hold the host's machine. `ahead` counts them, and is 0 if their number is unknown."""

    ahead: int
    seconds: float
    # Includes this command's earlier waits for the same host.
    total_seconds: float


class WaitEnded(ProgressEvent):
    """The host has its machine, or no longer needs it."""


@dataclass(frozen=True)
class GapFound(ProgressEvent):
    """A verdict is known before the run ends."""

    baseline: str
    candidate: str
    series: SeriesName
    judgement: Judgement
    # Whether the first call has another verdict than the later calls.
    first_call_differs: bool
    # Whether profiles come next, rather than more rounds.
    will_profile: bool
    benchmark: str = ""
    is_of_size: bool = False


@dataclass(frozen=True)
class ExperimentBegan(ProgressEvent):
    number: int
    hybrid: str


@dataclass(frozen=True)
class HybridSkipped(ProgressEvent):
    hybrid: str
    error: FleetError


@dataclass(frozen=True)
class ComparingVersions(ProgressEvent):
    before: str
    after: str


@dataclass(frozen=True)
class TryingVersion(ProgressEvent):
    version: str
    remaining: int


@dataclass(frozen=True)
class Caution(ProgressEvent):
    """A cell may fail later, and the user may want to stop now."""

    text: str


@dataclass(frozen=True)
class Failed(ProgressEvent):
    """A cell or a host has failed, and the rest of the command goes on."""

    error: FleetError


class Done(ProgressEvent):
    """Work on the topic has ended, with or without success."""


class Progress(Protocol):
    def report(self, event: ProgressEvent) -> None: ...

    async def ask(self, prompt: str, secret: bool, /) -> str | None:
        """Returns the user's answer, or None if there is nobody to ask."""

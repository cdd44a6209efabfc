"""A trace, reduced to what each GPU did in each step. It is small, however long the trace was."""

from dataclasses import dataclass, field
from typing import Literal

Shapes = tuple[tuple[int, ...], ...]
# One figure for each step.
Steps = list[float]
StepSource = Literal["marks", "repeats", "whole"]
# In a trace of a CPU, each op stands in for a kernel, with its self time.
Device = Literal["GPU", "CPU"]

# Why no kernel was running. `untold` is before a kernel whose launch is not in the trace. `other` is mostly a wait for
# another stream or GPU, or for the next call.
IDLE_CAUSES = ("blocking", "synchronisation", "copies", "allocation", "pause", "launching", "untold", "other")


@dataclass(frozen=True)
class Work:
    """One kernel under one op at one set of shapes."""

    kernel: str
    # Empty where the trace has no op for it.
    op: str
    # The outermost op that it ran under.
    within: str
    # Empty where they were not recorded, or change from step to step.
    shapes: Shapes
    dtypes: tuple[str, ...]
    seconds: Steps
    launches: Steps
    # Its launches that were the first of their op, so that the sum over an op's kernels counts that op's calls.
    calls: Steps
    # In the whole trace, within steps or not.
    total_seconds: float
    total_launches: int

    @property
    def is_op(self) -> bool:
        return self.kernel == self.op


@dataclass(frozen=True)
class Rank:
    """One process on one GPU."""

    name: str
    gpu: str
    step_source: StepSource
    # How many the trace has. Of very many, the lists here hold a sample.
    steps: int
    # If its one step is only a range that holds the launches: how often those repeat in it. Otherwise 0.
    repeats: int
    # From a step's first kernel to the next step's first, and the part of that in which some kernel ran.
    wall: Steps
    busy: Steps
    work: list[Work]
    idle: dict[str, Steps]
    synchronisations: Steps
    # The op under which the host most often waited for the GPU.
    synchronising_op: str
    # The costliest kind of copy, in CUPTI's words.
    copy: str
    # The part of the kernels' time during which their own launch had not returned.
    blocked: float
    # Its file broke off.
    is_cut: bool
    # The seconds from its first launch or mark to the end of its last kernel or mark.
    extent: float
    # The longest time in which no kernel ran, and the host's call that took most of it, if one did.
    longest_pause: tuple[float, str]
    uses_graphs: bool


@dataclass(frozen=True)
class Trace:
    # "Kineto" or "Nsight Systems".
    source: str
    ranks: list[Rank]
    # What it says of its own host: the GPU, and the versions of CUDA.
    facts: dict[str, str] = field(default_factory=dict)
    # What was wrong with its files, each as a sentence.
    flaws: list[str] = field(default_factory=list)
    device: Device = "GPU"

    @property
    def kernels(self) -> int:
        return sum(work.total_launches for rank in self.ranks for work in rank.work)

    @property
    def kernel_seconds(self) -> float:
        return sum(work.total_seconds for rank in self.ranks for work in rank.work)

    @property
    def step_source(self) -> StepSource:
        """That of its least certain rank."""
        return max((rank.step_source for rank in self.ranks), key=("marks", "repeats", "whole").index)

    @property
    def steps(self) -> int:
        return min(rank.steps for rank in self.ranks)

    @property
    def is_cut(self) -> bool:
        return any(rank.is_cut for rank in self.ranks)

    @property
    def gpu(self) -> str:
        return ", ".join(sorted({rank.gpu for rank in self.ranks} - {""}))

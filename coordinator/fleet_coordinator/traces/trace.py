"""A trace, reduced to what each GPU did in each step. The result is small, however long the trace was."""

from dataclasses import dataclass, field
from typing import Literal

Shapes = tuple[tuple[int, ...], ...]
# One number for each step.
PerStep = list[float]
StepSource = Literal["marks", "repeats", "whole"]
# In a CPU-only trace, each op is treated as a kernel that lasts for the op's self time.
Device = Literal["GPU", "CPU"]

# The reasons why no kernel was running. `untold` means that the next kernel's launch is not in the trace. `other` is
# mostly a wait for another stream or GPU, or for the next call of the workload.
IDLE_CAUSES = ("blocking", "synchronisation", "copies", "allocation", "pause", "launching", "untold", "other")


@dataclass(frozen=True)
class Work:
    """All launches of one kernel by one op with one set of input shapes."""

    kernel: str
    # Empty if the trace does not say which op launched the kernel.
    op: str
    # The outermost op on the stack at the launch.
    within: str
    # Empty if shapes were not recorded, or change from step to step.
    shapes: Shapes
    dtypes: tuple[str, ...]
    seconds: PerStep
    launches: PerStep
    # Counts only each op call's first launch, so that the sum over an op's kernels is the number of calls of the op.
    calls: PerStep
    # The totals also include launches outside any step.
    total_seconds: float
    total_launches: int

    @property
    def is_op(self) -> bool:
        """Whether this is an op of a CPU-only trace, and not a real kernel."""
        return self.kernel == self.op


@dataclass(frozen=True)
class Rank:
    """One process on one GPU."""

    name: str
    gpu: str
    step_source: StepSource
    # The number of steps in the trace. If there are very many, the per-step lists hold only a sample of them.
    steps: int
    # If the only step is a range that may hold a whole loop: how often the launches repeat inside it. Otherwise 0.
    repeats: int
    # `wall` runs from a step's first kernel to the next step's. `busy` is the part of it in which any kernel ran.
    wall: PerStep
    busy: PerStep
    work: list[Work]
    idle: dict[str, PerStep]
    synchronisations: PerStep
    # The op under which the host most often waited for the GPU.
    synchronising_op: str
    # CUPTI's name for the kind of copy that took the most time.
    copy: str
    # The fraction of kernel time spent in kernels whose launch call returned only after they had finished.
    blocked: float
    is_truncated: bool
    # The seconds from the first launch or step mark to the end of the last kernel or step mark.
    extent: float
    # The longest idle period in seconds, and the name of the CUDA call that took most of that period, if one did.
    longest_pause: tuple[float, str]
    uses_graphs: bool


@dataclass(frozen=True)
class Trace:
    # "Kineto" or "Nsight Systems".
    source: str
    ranks: list[Rank]
    # The versions of the driver, CUDA and NCCL, as far as the trace names them.
    facts: dict[str, str] = field(default_factory=dict)
    # A sentence for each problem with the trace's files, such as truncation.
    flaws: list[str] = field(default_factory=list)
    device: Device = "GPU"

    @property
    def work_noun(self) -> str:
        """What messages call the things that this trace measures."""
        return "ops" if self.device == "CPU" else "kernels"

    @property
    def kernels(self) -> int:
        return sum(work.total_launches for rank in self.ranks for work in rank.work)

    @property
    def kernel_seconds(self) -> float:
        return sum(work.total_seconds for rank in self.ranks for work in rank.work)

    @property
    def step_source(self) -> StepSource:
        """How steps were found. Where the ranks differ, this is the least reliable of their methods."""
        return max((rank.step_source for rank in self.ranks), key=("marks", "repeats", "whole").index)

    @property
    def steps(self) -> int:
        return min(rank.steps for rank in self.ranks)

    @property
    def is_truncated(self) -> bool:
        return any(rank.is_truncated for rank in self.ranks)

    @property
    def gpu(self) -> str:
        return ", ".join(sorted({rank.gpu for rank in self.ranks} - {""}))

"""The messages between the agent and the probe, which both import. Each travels as one line of JSON.

The agent gives an Order once, and then a workload's probe any number of Turns. The probe sends Reports.
"""

from typing import TYPE_CHECKING, Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

if TYPE_CHECKING:
    from typing import Literal, TypedDict

    # What a trial is for: timing, listing or sweeping a suite, or one of the profilers.
    Mode = Literal[
        "time", "list", "sweep", "stacks", "ops", "kernels", "nsys", "first_call", "setup", "memory", "patterns"
    ]
    # What a workload's probe is doing. trials/workloads/trial.py puts each stage into words.
    Stage = Literal[
        "", "setup", "first_call", "finish", "warm_up", "sample", "trace", "kernels", "loop", "count", "report", "done"
    ]
else:
    # Python has Literal and TypedDict only from 3.8 on, and only mypy needs them.
    Mode = Stage = str

    class TypedDict(dict):
        def __init_subclass__(cls, total=True):
            pass


# Begins the file name of the frame that marks a phase on a sampled stack.
PHASE_PREFIX = "<fleet phase "
# The file, in the order's folder, in which a sampled benchmark notes when each timed call began and ended.
SPANS_FILE = "fleet-spans"


class Order(NamedTuple):
    mode: Mode
    # Where the probe may write files.
    folder: str
    profile_seconds: float
    # Whether to inspect the process's libraries and modules at the end.
    maps_process: bool = False
    # Whether to sample a workload's set-up, and the folder that holds memray.
    profiles_setup: bool = False
    tracer: str = ""
    # Whether a workload that grew while it was timed is called some more, to see whether it goes on growing.
    checks_growth: bool = False
    # For a workload: its file, and the function in that file that sets it up.
    path: str = ""
    function: str = ""
    params: Mapping[str, Any] = {}
    # For a suite, whose file or folder is `path`: "pytest" or "asv", and the benchmarks to run, in this order.
    framework: str = ""
    benchmarks: Sequence[str] = ()
    # The root of the shipped files, and a folder for asv's `setup_cache`, which outlasts the trial.
    root: str = ""
    setup_caches: str = ""
    # For a workload that alternates: whether to wait for an instruction before the set-up, and also after it.
    waits_at_start: bool = False
    waits_after_setup: bool = False
    # For a program: whether only a window of it is measured, and the peak memory of its timed trials.
    has_window: bool = False
    timed_peak_bytes: int = 0


class Turn(NamedTuple):
    """An instruction to take samples for `seconds`, but at least `fewest_samples` unless calls are very slow."""

    seconds: float
    fewest_samples: int
    # Time only the next call, without a warm-up.
    skips_warm_up: bool = False
    # A further minimum: the turn goes on until its samples cover this many calls or seconds, whichever is first.
    long_calls: int = 0
    long_seconds: float = 0
    # One of many turns, between those of other trials. It has no limit on its samples, and may ask for none at all,
    # which leaves only the warm-up.
    is_short: bool = False
    # The CPU to begin on, or -1.
    cpu: int = -1
    # For a relay: the FIFOs through which this side and the other get the baton, and the most cycles if this one leads.
    batons: Sequence[str] = ()
    most_samples: int = 0


class Error(TypedDict):
    # May contain "{when}", which the agent replaces by the stage in words.
    message: str
    hint: str


class Misuse(Exception):
    """Raised in the probe when a workload breaks its contract. The two arguments become an Error's fields."""


class Listed(TypedDict, total=False):
    """A benchmark, or else a module, class or function that could not be loaded or skipped itself."""

    name: str
    timeout: float
    error: List[str]
    skipped: str


class Figure(TypedDict):
    """What a benchmark measures, if that is not its time."""

    value: float
    unit: str


class Ending(TypedDict, total=False):
    """How the benchmark at this place in a sweep's order has ended."""

    place: int
    error: Error
    skipped: str
    figure: Figure


class KernelTrace(TypedDict, total=False):
    # The trace's file, or else why there is none.
    path: str
    problem: str
    # For a workload: how many calls were traced.
    calls: int
    # For a program: how long the trace lasted, why it was ended early if it was, and the process's rank.
    seconds: float
    cut_short: str
    rank: str


class LibraryAnswer(TypedDict, total=False):
    version: str
    kernel: str
    threads: int


# The following types have the fields of the messages of the same names in evidence.proto, which describes them.


class Floats(TypedDict):
    values: List[float]
    bits: int


class ValueDigest(TypedDict):
    preview: str
    checksum: str
    floats: List[Floats]


class ThreadUse(TypedDict):
    cpu_seconds: float
    queued_seconds: float
    cpus: str


class Usage(TypedDict, total=False):
    calls: int
    wall_seconds: float
    user_seconds: float
    system_seconds: float
    minor_faults: int
    major_faults: int
    voluntary_switches: int
    involuntary_switches: int
    busy_seconds: float
    stolen_seconds: float
    throttled_seconds: float
    threads: List[ThreadUse]


class Op(TypedDict):
    name: str
    shapes: str
    dtypes: Sequence[str]
    within: str
    kernels: List[str]
    count: int
    self_seconds: float
    total_seconds: float


class OpTrace(TypedDict):
    calls: int
    seconds: float
    ops: List[Op]
    cut_short: str


# A file and a function's name.
Function = Tuple[str, str]
# A file, a function's name and a line.
Frame = Tuple[str, str, int]


class Import(TypedDict):
    module: str
    parent: int
    site: Frame
    importer: str
    seconds: float
    cpu_seconds: float
    count: float
    failed: bool
    # The module's file, which tells its package.
    file: str


class Start(TypedDict):
    kind: str
    what: str
    how: str
    site: Frame
    count: float


class PatternUse(TypedDict):
    pattern: str
    site: Frame
    count: float
    seconds: float


class Activity(TypedDict):
    seconds: float
    imports: List[Import]
    starts: List[Start]
    gc_seconds: float
    gc_importing_seconds: float
    collections: float
    full_collections: float


class Observed(TypedDict):
    """One stretch of a workload, as the probe sampled it: the seconds under each stack, outermost frame first."""

    stacks: Sequence[Tuple[Sequence[Frame], float]]
    activity: Activity


# A stack, its bytes, and whether those came from mmap.
Allocation = Tuple[Sequence[Frame], float, bool]


class Report(NamedTuple):
    """What is known of a measured process. The probe sends a few fields at a time, and the agent merges them."""

    stage: Stage = ""
    # time.monotonic() when the stage was last sent.
    since: float = 0
    error: Optional[Error] = None

    # Timing. All times are in seconds. `sample` and `phases` are per call, and a sample covers `batch` calls.
    setup: float = 0
    first_call: float = 0
    second_call: float = 0
    batch: int = 0
    sample: Optional[float] = None
    phases: Mapping[str, float] = {}
    # For how long the calling thread waited for a CPU in the last turn, and that CPU if others should use it, or -1.
    queued: float = 0
    cpu: int = -1
    # The seconds so far that lay between the timed calls of a benchmark's samples.
    untimed: float = 0
    value: Optional[ValueDigest] = None
    figure: Optional[Figure] = None
    usage: Optional[Usage] = None
    # All calls so far, the bytes gained in each timed call, and in each of some later ones if that was checked.
    all_calls: int = 0
    gained_bytes_a_call: float = 0
    lasting_growth: Optional[float] = None

    # A suite that is listed or swept.
    listed: Sequence[Listed] = ()
    ending: Optional[Ending] = None
    # The seconds of a call if the present benchmark can run in a relay, or else -1. And the samples of that relay.
    relay_pace: float = 0
    relayed: Sequence[float] = ()

    # The process after timing.
    peak_rss: int = 0
    threads: int = 0
    cpus: Sequence[int] = ()
    libraries: Sequence[str] = ()
    frameworks: Sequence[str] = ()
    # The name and file of each imported module, and sys.path.
    modules: Sequence[Tuple[str, str]] = ()
    search_path: Sequence[str] = ()

    # The GPUs' UUIDs, and their memory: torch's own peak, or else what the driver says is in use by any process.
    uses_gpu: bool = False
    gpus: Sequence[str] = ()
    peak_gpu_memory: int = 0
    gpu_memory_in_use: int = 0

    # The inspection. A binding is [caller, role, provider, symbol]. Answers are by library path and component.
    bindings: Sequence[Sequence[str]] = ()
    configuration: Mapping[str, str] = {}
    answers: Mapping[str, Dict[str, LibraryAnswer]] = {}
    # The reason for each thing that could not be inspected. None until the inspection begins.
    unseen: Optional[Mapping[str, str]] = None

    # The traces of torch's profiler.
    ops: Optional[OpTrace] = None
    kernels: Optional[KernelTrace] = None

    # The profiles that the probe takes by itself. `activity` and `patterns` are of a sampled call or a program.
    observed_setup: Optional[Observed] = None
    observed_first_call: Optional[Observed] = None
    activity: Optional[Activity] = None
    patterns: Sequence[PatternUse] = ()
    peak_allocations: Optional[Sequence[Allocation]] = None
    kept_allocations: Optional[Sequence[Allocation]] = None
    tracer_problem: str = ""

    # A workload that alternates: its PID, which a sampled one sends too, and the number of its Python threads.
    pid: int = 0
    python_threads: int = 0
    # The files that such a workload's first call read, or that a program's rehearsal overwrote.
    files: Sequence[str] = ()

    # A workload whose stacks the agent samples. `call_counts` has a file, a function, and its calls per timed call.
    seconds_a_call: float = 0
    # The fraction of the time that lies inside timed calls.
    timed_share: float = 1
    met_subnormals: bool = False
    flushes_subnormals: bool = False
    call_counts: Optional[Sequence[Tuple[str, str, float]]] = None

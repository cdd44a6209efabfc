"""Puts the coordinator's progress events into words."""

import textwrap

from fleet_cli.render.units import duration
from fleet_cli.render.wording.verdicts import verdict_text
from fleet_coordinator import progress
from fleet_coordinator.progress import Step
from fleet_coordinator.wording.units import size
from fleet_proto.series import FIRST_CALL

_LONGEST_LINE = 60
# `{}` stands for the event's subject.
_STEPS = {
    Step.CONNECTING: "connecting",
    Step.RECONNECTING: "the connection was lost; reconnecting",
    Step.RECONNECTED: "reconnected",
    Step.RUNNING_SETUP: "running the setup lines",
    Step.GETTING_PYTHON: "getting Python {} from conda-forge, since the host has none",
    Step.GETTING_LIBRARY: "getting {} from conda-forge",
    Step.LISTING_VERSIONS: "listing the versions of {}",
    Step.LISTING_COMMITS: "listing the commits of {}",
    Step.LISTING_BENCHMARKS: "listing the benchmarks",
    Step.CLONING: "fetching {}",
    Step.LOCKING: "locking packages",
    Step.REUSING_LOCKS: "taking up the stored packages",
    Step.MAKING_HYBRID: "making a hybrid of {}",
    Step.COMPARING_CODE: "comparing the code of the two versions of {}",
    Step.SOLVING_CONDA: "locking the conda environment of {}",
    Step.PUSHING: "pushing run {}",
    Step.PULLING: "pulling run {}",
    Step.COPYING: "copying",
    Step.DOWNLOADING: "downloading",
    Step.UNPACKING: "unpacking",
    Step.SHIPPING: "shipping files",
    Step.FETCHING: "fetching from the host",
    Step.BUILDING: "building the environment of {}",
    Step.REPEATING_KILLED_TRIAL: "a trial of {} was killed; its round runs again",
    Step.SAMPLING: "sampling {}",
    Step.TRACING_OPS: "tracing the ops of {}",
    Step.TRACING_KERNELS: "tracing the kernels of {}",
    Step.CHECKING_INDEXES: "asking the indexes which packages they still have",
    Step.COLLECTING: "collecting",
    Step.REMOVING_AGENT: "removing the agent",
    Step.STOPPING: "stopping; press Ctrl-C again to leave at once",
}


def describe(event: progress.ProgressEvent) -> str:
    """Returns what an event says, without its topic or any count of bytes."""
    match event:
        case progress.Working():
            return _STEPS[event.step].format(event.subject)
        case progress.Deploying() | progress.Caution():
            return event.text
        case progress.Compiling():
            return f"building {event.project}"
        case progress.TrialBegan():
            return f"round {event.round}" + (f" of {event.goal}" if event.round <= event.goal else "")
        case progress.Sweeping():
            return f"sweeping: {event.done:,} of {event.total:,} benchmarks done"
        case progress.Confirming():
            return f"measuring {event.benchmark} in fresh processes, {event.number} of {event.total}"
        case progress.Waiting():
            return _describe_wait(event)
        case progress.GapFound():
            return _describe_gap(event)
        case progress.ExperimentBegan():
            return f"experiment {event.number}: {event.hybrid}"
        case progress.HybridSkipped():
            return f"skipping {event.hybrid}: {event.error.message}"
        case progress.ComparingVersions():
            return f"comparing {event.before} with {event.after}"
        case progress.TryingVersion():
            return f"trying {event.version}, of {event.remaining} left"
    raise TypeError(f"no words for {event}")


def describe_with_bytes(event: progress.Working | progress.Deploying) -> str:
    if not event.done_bytes:
        return describe(event)
    total = f" of {size(event.total_bytes)}" if event.total_bytes else ""
    return f"{describe(event)}: {size(event.done_bytes)}{total}"


def describe_with_line(event: progress.Compiling) -> str:
    return f"{describe(event)}: {textwrap.shorten(event.line, _LONGEST_LINE, placeholder=' …')}"


def _describe_wait(wait: progress.Waiting) -> str:
    def whole(seconds: float) -> str:
        return f"{seconds:.0f}s" if seconds < 59.5 else duration(seconds)

    parts = [f"{wait.ahead} ahead in the queue"] if wait.ahead else []
    if wait.seconds >= 1:
        parts.append(f"{whole(wait.seconds)} so far")
    if wait.total_seconds >= wait.seconds + 1:
        parts.append(f"{whole(wait.total_seconds)} with earlier waits")
    return f"waiting for the machine: {', '.join(parts)}".removesuffix(": ")


def _describe_gap(gap: progress.GapFound) -> str:
    if gap.series == FIRST_CALL:
        scope = " in the first call"
    elif gap.benchmark:
        scope = f" in {gap.benchmark}"
    elif gap.series.is_metric:
        scope = f" in {gap.series.label}"
    else:
        scope = " in later calls" if gap.first_call_differs else ""
    next_step = "profiling to see why" if gap.will_profile else "measuring on"
    return f"{gap.candidate} against {gap.baseline}{scope}: {verdict_text(gap.judgement, gap.is_of_size)}; {next_step}"

"""Which of the failures that a shell passed over are crashes, and which its author expects."""

from __future__ import annotations

import re
import signal
from typing import Iterable, Iterator, NamedTuple

from fleet_agent.trials.failures import Crash

# What stands in front of a command's own name.
_PREFIX = re.compile(
    r"""(?:[\s({]|\w+="?(?:\$\(|`)|\w+=\S*\s|(?:\S*/)?(?:time|env|nice|nohup|stdbuf)(?:\s+-\S+)*\s)*"""
)
# For these, status 1 is an answer.
_ASKS = re.compile(
    r"(?:xargs .*)?(\[\[?|test|false|let|expr|read|[efz]?grep|rg|diff|cmp|ps|pgrep|pidof|which|type)(\s|$)"
)
# Outside a pipeline, these fail routinely, in tidying up or in describing the run.
_CHORES = re.compile(
    r"(builtin wait|wait|kill|pkill|killall|ls|find|du|df|command -v|hash|rm|rmdir|mkdir|ln|chmod|unset|ulimit|git"
    r"|sync|break|continue|return|for|case|\.|source)(\s|$)"
)
_DESCRIBES_HOST = re.compile(r"(nvidia-smi|lscpu|tput|clear|stty)(\s|$)")
# These are likely to be the work that is measured.
_JOB = re.compile(r"(python[\d.]*(?!.* -c )|pytest|torchrun|accelerate|deepspeed|mpirun|srun)(\s|$)")
_FAULTS = {128 + each for each in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)}
_STOPPED = {128 + each for each in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL, signal.SIGHUP, signal.SIGPIPE)}
_TIMED_OUT = 124, 128 + signal.SIGKILL
# What Python, Node, Rust and xargs exit with after a write to a closed pipe.
_AFTER_BROKEN_PIPE = 1, 101, 120, 125
_XARGS_COMMAND_FAILED, _NOT_FOUND = 123, 127
_SAME_LIST = r"(?:\\\n|[^;\n])*?"


class Statuses(NamedTuple):
    # "failed" is from the ERR trap, and "job" from `wait`. "changed" and "unchanged" are from before the next command,
    # where they may be those of a command before the last.
    kind: str
    # One for each stage of a pipeline.
    statuses: list[int]
    # The latest last. A stage that is a loop or a group is not among them: its own shell notes its commands.
    commands: list[str]


def failed_commands(noted: Iterable[Statuses], source: str, is_script: bool, has_broken_pipe: bool) -> Iterator[Crash]:
    """A script does much else beside its job, so there only the job's failure counts, or a fault's signal."""
    for record in noted:
        if record.kind == "job":
            yield from (Crash("", status) for status in record.statuses if status not in (*_STOPPED, _NOT_FOUND))
            continue
        stages = _stages(record, source)
        # After `| grep`, a guard is meant for grep alone.
        guarded = [len(stages) - 1] if stages and _ASKS.match(_bare(stages[-1])) else range(len(stages))
        for place, (stage, status) in enumerate(zip(stages, record.statuses)):
            is_cut_off = status == 128 + signal.SIGPIPE or (
                place < len(stages) - 1 and has_broken_pipe and status in _AFTER_BROKEN_PIPE
            )
            if not (stage and status) or is_cut_off or (place in guarded and is_guarded(stages[-1] or stage, source)):
                continue
            if status in _FAULTS or _JOB.match(_bare(stage)) or not (is_script or _is_routine(stage, status, stages)):
                yield Crash(stage, status)


def _stages(record: Statuses, source: str) -> list[str]:
    """The command behind each status, empty where that is not known; no list if the statuses are not the latest's."""
    stages = record.commands[-len(record.statuses) :]
    if not stages:
        return []
    if len(record.statuses) == 1:
        # The ERR trap misses only a failure in front of `&&`. A subshell's status is that of a command noted inside it.
        is_own = record.kind == "failed" or re.search(_loosely(stages[0]) + r"\s*&&", source)
        return stages if is_own and not stages[0].startswith("(") else []
    whole = r"\s*\|&?\s*".join(map(_loosely, stages)) + r"(?!\s*\|[^|])(?=\s*(?:$|[;)&|`}\n#]))"
    if len(stages) == len(record.statuses) and re.search(whole, source):
        return stages
    opening = r"(?:^|[;\n(&{]|\b(?:do|then|else))\s*%s\s*\|(?!\|)"
    firsts = [stage for stage in stages if record.kind != "unchanged" and re.search(opening % _loosely(stage), source)]
    return [firsts[-1], *[""] * (len(record.statuses) - 1)] if firsts else []


def _bare(command: str) -> str:
    """From the name of its program on. For `x=$(a | b)`, that is b, whose status it has."""
    if re.match(r'\w+="?(\$\(|`)', command):
        command = re.split(r"\s(?:\||&&)\s|;\s", command)[-1]
    prefix = _PREFIX.match(command)
    return re.sub(r"^\S*/", "", command[prefix.end() if prefix else 0 :])


def _is_routine(stage: str, status: int, stages: list[str]) -> bool:
    command = _bare(stage)
    if _ASKS.match(command) or stage.startswith("(("):
        return status in (1, _XARGS_COMMAND_FAILED) or (len(stages) == 1 and status < _NOT_FOUND)
    if command.startswith("timeout "):
        return status in _TIMED_OUT
    is_silenced = bool(re.search(r"[2&]> ?/dev/null|> ?/dev/null 2>&1", stage)) and not stage.startswith("./")
    return bool(_DESCRIBES_HOST.match(command)) or (len(stages) == 1 and (is_silenced or bool(_CHORES.match(command))))


def _loosely(command: str) -> str:
    """A pattern for a command as bash prints it, which spaces it anew and spells out `>&2` and `|&`."""
    squeezed = re.sub(r"\s", "", re.sub(r"\s(2>&1$|1(?=>))", "", command))
    return r"(?:\s|\\\n|1(?=>))*".join(map(re.escape, squeezed)) + r"(?:\s*2>&1)?"


def is_guarded(command: str, source: str) -> bool:
    """Whether the source deals with the command's failure: by `||`, as a condition, by its status, or by a retry."""
    own = _loosely(command)
    handled = rf"{own}(?:{_SAME_LIST}|[^(){{}}]*[)}}][^;\n]*?)(?:\|\||&&\s*break\b)"
    tested = rf"(?:^|[\s;(])(?:if|elif|while|until|!)\s{_SAME_LIST}{own}"
    kept = rf"""{own}[^;|\n]*[;\n]\s*(?:\w+=|(?:if )?(?:\[\[?|test) |case )"?\$\?"""
    return any(re.search(pattern, source) for pattern in (handled, tested, kept))

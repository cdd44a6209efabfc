"""Decides which of the failures that a shell ignored are crashes, and which the shell code's author expects."""

from __future__ import annotations

import re
import signal
from typing import Iterable, Iterator, NamedTuple

# Matches what may precede a command's name: brackets, assignments, and wrappers such as `time` and `env`.
_PREFIX = re.compile(
    r"""(?:[\s({]|\w+="?(?:\$\(|`)|\w+=\S*\s|(?:\S*/)?(?:time|env|nice|nohup|stdbuf)(?:\s+-\S+)*\s)*"""
)
# Commands for which exit status 1 means "no", and is not an error.
_PREDICATES = re.compile(
    r"(?:xargs .*)?(\[\[?|test|false|let|expr|read|[efz]?grep|rg|diff|cmp|ps|pgrep|pidof|which|type)(\s|$)"
)
# Commands that clean up or describe the run. Outside a pipeline, their failure is routine.
_HOUSEKEEPING = re.compile(
    r"(builtin wait|wait|kill|pkill|killall|ls|find|du|df|command -v|hash|rm|rmdir|mkdir|ln|chmod|unset|ulimit|git"
    r"|sync|break|continue|return|for|case|\.|source)(\s|$)"
)
_DESCRIBES_HOST = re.compile(r"(nvidia-smi|lscpu|tput|clear|stty)(\s|$)")
# Commands that are probably the work to be measured.
_JOB = re.compile(r"(python[\d.]*(?!.* -c )|pytest|torchrun|accelerate|deepspeed|mpirun|srun)(\s|$)")
_FAULTS = {128 + each for each in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)}
_STOPPED = {128 + each for each in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL, signal.SIGHUP, signal.SIGPIPE)}
_TIMED_OUT = 124, 128 + signal.SIGKILL
# The exit statuses of Python, Node, Rust and xargs after a write to a closed pipe.
_AFTER_BROKEN_PIPE = 1, 101, 120, 125
_XARGS_COMMAND_FAILED, _NOT_FOUND = 123, 127
_SAME_LIST = r"(?:\\\n|[^;\n])*?"


class Crash(NamedTuple):
    """A command that failed, and whose failure its shell ignored."""

    # Empty for a background job.
    command: str
    # The shell's exit status: 128 plus the number for a signal.
    status: int
    # The name of the Python exception, if known.
    raised: str = ""


class Statuses(NamedTuple):
    """One record that the traps in traps.py wrote."""

    # "failed" comes from the ERR trap, and "job" from `wait`. The DEBUG trap runs before the next command, and says
    # whether the statuses have "changed" since it last ran. "unchanged" ones may belong to an older command.
    kind: str
    # One exit status for each stage of a pipeline.
    statuses: list[int]
    # The recent commands, oldest first. A stage that is a loop or a group is missing, since its subshell notes it.
    commands: list[str]


def failed_commands(noted: Iterable[Statuses], source: str, is_script: bool, has_broken_pipe: bool) -> Iterator[Crash]:
    """Yields the crashes. A script runs many minor commands, so there only _JOB commands and _FAULTS count."""
    for record in noted:
        if record.kind == "job":
            yield from (Crash("", status) for status in record.statuses if status not in (*_STOPPED, _NOT_FOUND))
            continue
        stages = _stages(record, source)
        # In `a | grep x || true`, the guard is meant for grep alone.
        guarded = [len(stages) - 1] if stages and _PREDICATES.match(_bare(stages[-1])) else range(len(stages))
        for place, (stage, status) in enumerate(zip(stages, record.statuses)):
            is_cut_off = status == 128 + signal.SIGPIPE or (
                place < len(stages) - 1 and has_broken_pipe and status in _AFTER_BROKEN_PIPE
            )
            if not (stage and status) or is_cut_off or (place in guarded and is_guarded(stages[-1] or stage, source)):
                continue
            if status in _FAULTS or _JOB.match(_bare(stage)) or not (is_script or _is_routine(stage, status, stages)):
                yield Crash(stage, status)


def _stages(record: Statuses, source: str) -> list[str]:
    """Returns the command of each status ("" if unknown), or [] if the statuses belong to an older command."""
    stages = record.commands[-len(record.statuses) :]
    if not stages:
        return []
    if len(record.statuses) == 1:
        # The ERR trap misses only a failure in front of `&&`. A subshell notes its own failed commands.
        is_own = record.kind == "failed" or re.search(_pattern(stages[0]) + r"\s*&&", source)
        return stages if is_own and not stages[0].startswith("(") else []
    whole = r"\s*\|&?\s*".join(map(_pattern, stages)) + r"(?!\s*\|[^|])(?=\s*(?:$|[;)&|`}\n#]))"
    if len(stages) == len(record.statuses) and re.search(whole, source):
        return stages
    opening = r"(?:^|[;\n(&{]|\b(?:do|then|else))\s*%s\s*\|(?!\|)"
    firsts = [stage for stage in stages if record.kind != "unchanged" and re.search(opening % _pattern(stage), source)]
    return [firsts[-1], *[""] * (len(record.statuses) - 1)] if firsts else []


def _bare(command: str) -> str:
    """Strips all that precedes the program's name. For `x=$(a | b)`, returns b, which gives the exit status."""
    if re.match(r'\w+="?(\$\(|`)', command):
        command = re.split(r"\s(?:\||&&)\s|;\s", command)[-1]
    prefix = _PREFIX.match(command)
    return re.sub(r"^\S*/", "", command[prefix.end() if prefix else 0 :])


def _is_routine(stage: str, status: int, stages: list[str]) -> bool:
    command = _bare(stage)
    if _PREDICATES.match(command) or stage.startswith("(("):
        return status in (1, _XARGS_COMMAND_FAILED) or (len(stages) == 1 and status < _NOT_FOUND)
    if command.startswith("timeout "):
        return status in _TIMED_OUT
    is_silenced = bool(re.search(r"[2&]> ?/dev/null|> ?/dev/null 2>&1", stage)) and not stage.startswith("./")
    return bool(_DESCRIBES_HOST.match(command)) or (
        len(stages) == 1 and (is_silenced or bool(_HOUSEKEEPING.match(command)))
    )


def _pattern(command: str) -> str:
    """Returns a regex that finds the command in the source. bash reprints spaces, `>&2` and `|&` in its own way."""
    squeezed = re.sub(r"\s", "", re.sub(r"\s(2>&1$|1(?=>))", "", command))
    return r"(?:\s|\\\n|1(?=>))*".join(map(re.escape, squeezed)) + r"(?:\s*2>&1)?"


def is_guarded(command: str, source: str) -> bool:
    """Whether the source deals with the command's failure: by `||`, as a condition, by its status, or by a retry."""
    own = _pattern(command)
    handled = rf"{own}(?:{_SAME_LIST}|[^(){{}}]*[)}}][^;\n]*?)(?:\|\||&&\s*break\b)"
    tested = rf"(?:^|[\s;(])(?:if|elif|while|until|!)\s{_SAME_LIST}{own}"
    kept = rf"""{own}[^;|\n]*[;\n]\s*(?:\w+=|(?:if )?(?:\[\[?|test) |case )"?\$\?"""
    return any(re.search(pattern, source) for pattern in (handled, tested, kept))

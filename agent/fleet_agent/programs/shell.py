"""Runs a shell line so that a crash inside it is seen, although the shell itself reports only its last command.

`pipefail` and `errexit` would change what the line does, as with `yes | head -1 && next`. So bash runs the line as it
is, and traps note the exit statuses on the way.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
from pathlib import Path
from typing import Iterator, Sequence

from fleet_agent.trial_failures import Crash

_SEVERAL_COMMANDS = re.compile(r"[|;\n]|(?<![<>&])&(?![>&])")
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_MOST_BYTES = 1 << 20
# Their failing is an answer, or is routine in tidying up and in describing a machine.
_ROUTINE = re.compile(
    r"[\s({]*(\w+=\S*\s+)*(\S*/)?(\[\[?|\(\(.*|test|false|let|read|wait|kill|pkill|killall|pgrep|pidof|ps|[efz]?grep|rg"
    r"|diff|cmp|ls|find|du|df|which|type|command -v|hash|rm|rmdir|mkdir|ln|chmod|unset|ulimit|expr|git|nvidia-smi"
    r"|lscpu|sync|tput|clear|stty|break|continue|return|for|case)(\s|$)|\s*\w+=(\$\(|`|\"\$\()"
)
_TIMED_OUT = 124
# What Python, Node and Rust exit with after writing to a closed pipe.
_AFTER_BROKEN_PIPE = (1, 101, 120)

# Runs before each command. If the statuses have changed to a failure, it appends them and the last 16 commands to a
# file. Each shell and subshell also gets an EXIT trap, whose `:` is one more command to run before.
_NOTE = r"""
_fleet_note() {
    local IFS=$'\x1f';
    [[ $1 = "$_fleet_seen" || $1 != *[1-9]* ]] || printf '%s\0%s\0' "$1" "${_fleet_past[*]}" >>"$_fleet_log";
    _fleet_seen=$1;
    _fleet_past=("${_fleet_past[@]:${#_fleet_past[@]}>15}" "$2");
    [[ $_fleet_shell = "$BASHPID" ]] || { _fleet_shell=$BASHPID; trap : EXIT; };
};
_fleet_log=${FLEET_PROBE#*:}/statuses _fleet_seen=0 _fleet_past=("") _fleet_shell=;
set -T;
trap '{ _fleet_note "${PIPESTATUS[*]}" "$BASH_COMMAND" "$_"; } 2>/dev/null' DEBUG;
"""
# On one line, so that the shell's own messages keep their line numbers.
_TRAPS = " ".join(_NOTE.split()) + " "


class Shell:
    def __init__(self, words: Sequence[str], folder: Path, start: Path) -> None:
        """`words` are a program's. `folder` is the hook's, and `start` the one in which the program starts."""
        self._folder, self._start = folder, start
        self.words = words = list(words)
        if os.path.basename(words[0]) in _SHELLS and words[1:2] == ["-c"] and words[2:]:
            # A job that the line leaves to the background, as `nohup … &` does, would be ended before it had begun.
            words[2] = re.sub(r"(?<![&\\<>])&\s*$", "& wait $!", words[2])
        self._line = ""
        bash = shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin")
        shell = os.path.basename(words[0])
        if bash and shell in ("sh", "bash") and words[1:2] == ["-c"] and _SEVERAL_COMMANDS.search("".join(words[2:3])):
            self._line = words[2]
            # dash's echo expands backslashes.
            like_sh = ["--posix"] + ([] if os.path.realpath("/bin/sh").endswith("bash") else ["-O", "xpg_echo"])
            start_words = [bash, *like_sh] if shell == "sh" else [words[0]]
            self.words = [*start_words, "-c", _TRAPS + self._line, *(words[3:] or [words[0]])]

    def crash(self, last_lines: list[str]) -> Crash | None:
        """The first, once the program has ended."""
        uncaught = list(self._uncaught())
        said = " ".join([*last_lines, *(crash.raised for crash in uncaught)])
        has_broken_pipe = bool(re.search(r"(?i)broken ?pipe|EPIPE", said))
        crashes = [crash for crash in uncaught if crash.raised not in ("BrokenPipeError", "KeyboardInterrupt")]
        return next(iter([*self._failed_commands(has_broken_pipe), *crashes]), None)

    def _records(self, name: str, width: int) -> Iterator[tuple[str, ...]]:
        with contextlib.suppress(FileNotFoundError), (self._folder / name).open(errors="replace") as file:
            fields = file.read(_MOST_BYTES).split("\0")[:-1]
            yield from zip(*(fields[place::width] for place in range(width)))

    def _failed_commands(self, has_broken_pipe: bool) -> Iterator[Crash]:
        for text, past in self._records("statuses", 2):
            statuses = [int(digits) for digits in re.findall(r"\d+", text)]
            stages = [command for command in past.split("\x1f") if command][-len(statuses) :]
            if not stages or _is_guarded(stages[-1], self._line):
                continue
            # A stage that is a loop or a group leaves no command in the shell that waits for it.
            if len(statuses) > 1 and not re.search(r"\s*\|&?\s*".join(map(_loosely, stages)), self._line):
                stages = [""] * len(statuses)
            for place, (stage, status) in enumerate(zip(stages, statuses), 1):
                is_cut_off = status == 128 + signal.SIGPIPE or (
                    place < len(statuses) and has_broken_pipe and status in _AFTER_BROKEN_PIPE
                )
                is_routine = _ROUTINE.match(stage) or (status == _TIMED_OUT and stage.startswith("timeout "))
                if status and not (is_cut_off or is_routine):
                    yield Crash(stage, status)

    def _uncaught(self) -> Iterator[Crash]:
        """Python's hook notes these. It also sees into shell scripts and background jobs, which the traps do not."""
        for raised, own, parent in self._records("uncaught", 3):
            words, parent_words = own.split("\x1f"), parent.split("\x1f")
            script = next((word for word in words[1:] if not word.startswith("-")), "")
            # With -c, Python mostly answers a question, such as whether a module is there.
            if os.path.basename(parent_words[0]) in _SHELLS and script and "-c" not in words:
                source = "\n".join(map(self._source, parent_words[1:]))
                if not _is_guarded(os.path.basename(script), source):
                    yield Crash(" ".join([os.path.basename(words[0]), *words[1:]]).strip(), 1, raised)

    def _source(self, word: str) -> str:
        """A shell's argument is a line, or the name of a script."""
        if self._line and word.endswith(self._line):
            return self._line
        with contextlib.suppress(OSError), (self._start / word).open(errors="replace") as file:
            return file.read(_MOST_BYTES)
        return word


def _loosely(command: str) -> str:
    """A pattern for a command as bash prints it, which spaces it anew and spells out `>&2` and `|&`."""
    squeezed = re.sub(r"\s", "", re.sub(r"\s(2>&1$|1(?=>))", "", command))
    return r"(?:\s|\\\n|1(?=>))*".join(map(re.escape, squeezed)) + r"(?:\s*2>&1)?"


def _is_guarded(command: str, source: str) -> bool:
    """Whether the source itself deals with the command's failure: by `||`, as a condition, or by trying again."""
    same_list = r"(?:\\\n|[^;\n])*?"
    own = _loosely(command)
    handled = rf"{own}(?:{same_list}|[^(){{}}]*[)}}][^;\n]*?)(?:\|\||&&\s*break\b)"
    tested = rf"(?:^|[\s;(])(?:if|elif|while|until|!)\s{same_list}{own}"
    return bool(re.search(handled, source) or re.search(tested, source))

"""Runs a shell line or script so that a crash inside it is seen, although the shell reports only its last command.

`pipefail` and `errexit` would change what the line does, as with `yes | head -1 && next`. So bash runs the line as it
is, and traps note the exit statuses on the way.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Iterator, Sequence

from fleet_agent.trials.programs.shells.crashes import Crash, Statuses, failed_commands, is_guarded

_SEVERAL_COMMANDS = re.compile(r"[|;\n`]|\$\(|(?<![<>&])&(?![>&])")
# Matches a line without expansions or redirections, whose words are therefore known without running a shell.
_PLAIN_WORDS = re.compile(r"""(?:[\w./=:,+ -]|'[^']*'|"[^"$`\\]*")+""")
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_MOST_BYTES = 1 << 20

# _fleet_note runs before each command, and remembers the last 16 commands. It logs a failed pipeline's exit statuses
# every time, and a failed single command's status only when that has changed. The EXIT and RETURN traps run `:`, so
# that _fleet_note also runs at the end of each shell, script and function. `wait` is redefined, since a bare `wait`
# drops its jobs' statuses.
_NOTE = r"""
_fleet_write() { local IFS=$'\x1f'; printf '%s\0%s\0%s\0' "$1" "$2" "${_fleet_past[*]}" >>"$_fleet_log"; };
_fleet_note() {
    [[ ${FUNCNAME[1]-} != _fleet_write ]] || return 0;
    if [[ $1 != *[1-9]* ]]; then :; elif [[ $1 != "$_fleet_seen" ]]; then _fleet_write changed "$1";
    elif [[ $1 = *[!0-9]* ]]; then _fleet_write unchanged "$1"; fi;
    [[ $2 = "$_fleet_last" ]] || _fleet_past=("${_fleet_past[@]:${#_fleet_past[@]}>15}" "$2");
    _fleet_seen=$1 _fleet_last=$2;
    [[ $_fleet_shell = "$BASHPID" ]] || { _fleet_shell=$BASHPID; trap : EXIT; };
};
wait() {
    [[ $# = 0 ]] || { builtin wait "$@"; return; };
    for _fleet_job in $(jobs -p); do builtin wait "$_fleet_job" || _fleet_write job "$?"; done 2>/dev/null;
    builtin wait;
};
_fleet_log=${FLEET_PROBE#*:}/statuses _fleet_seen=0 _fleet_past=("") _fleet_last= _fleet_shell=;
set -TE;
trap : RETURN;
trap '{ _fleet_write failed "${PIPESTATUS[*]}" "$_"; } 2>/dev/null' ERR;
trap '{ _fleet_note "${PIPESTATUS[*]}" "$BASH_COMMAND" "$_"; } 2>/dev/null' DEBUG;
"""
# On one line, so that the shell's own messages keep their line numbers.
_TRAPS = " ".join(_NOTE.split()) + " "


class Shell:
    def __init__(self, words: Sequence[str], folder: Path, start: Path) -> None:
        """Takes a program's command line, the hook's folder, and the working directory. Run `self.words` instead."""
        self._folder, self._start = folder, start
        # The shell code that runs under the traps; empty if no traps are set.
        self._source, self._is_script = "", False
        self.words = self._traced(list(words)) or list(words)

    def _traced(self, words: list[str]) -> list[str]:
        """Returns the command line with traps added, or [] if it does not start a shell or needs no traps."""
        shebang = re.match(r"#! ?(?:/usr/bin/env )?(\S+( -\w+)?) *\n", self._read(words[0]) if "/" in words[0] else "")
        if shebang and os.access(self._start / words[0], os.X_OK):
            words = [*shebang[1].split(), *words]
        options: list[str] = []
        shell, rest = os.path.basename(words[0]), words[1:]
        while rest and re.fullmatch(r"[-+][a-zA-Z]+", rest[0]):
            taken = 2 if rest[0].endswith("o") else 1
            options, rest = options + rest[:taken], rest[taken:]
        bash = words[0] if shell == "bash" else shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin")
        if not (bash and rest and shell in ("sh", "bash")):
            return []
        # Make bash act like dash, which expands backslashes in echo and does not expand braces.
        is_dash = shell == "sh" and not os.path.realpath("/bin/sh").endswith("bash")
        start = [bash, *(["--posix"] if shell == "sh" else []), *(["+B", "-O", "xpg_echo"] if is_dash else [])]
        if not any(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", option) for option in options):
            self._source, self._is_script = self._read(rest[0]), True
            script = rest[0] if "/" in rest[0] else f"./{rest[0]}"
            return [*start, *options, "-c", f'{_TRAPS}. "$0"', script, *rest[1:]] if self._source else []
        line = rest[0]
        if _PLAIN_WORDS.fullmatch(line) and line.strip() and not rest[1:] and options == ["-c"]:
            return self._traced(shlex.split(line))
        if not _SEVERAL_COMMANDS.search(line):
            return []
        # Wait for a final background job, as in `nohup … &`. It would otherwise be killed when the shell exits.
        self._source = re.sub(r"(?<![&\\<>])&\s*$", "& wait $!", line)
        return [*start, *options, _TRAPS + self._source, *(rest[1:] or [words[0]])]

    def crash(self, last_lines: list[str]) -> Crash | None:
        """Once the program has ended, returns the first failure that its shell ignored, else an uncaught exception."""
        uncaught = list(self._uncaught())
        text = " ".join([*last_lines, *(crash.raised for crash in uncaught)])
        has_broken_pipe = bool(re.search(r"(?i)broken ?pipe|EPIPE|signal 13", text))
        noted = (
            Statuses(kind, [*map(int, re.findall(r"\d+", statuses))], [*filter(None, past.split("\x1f"))])
            for kind, statuses, past in self._records("statuses")
        )
        failed = failed_commands(noted, self._source, self._is_script, has_broken_pipe)
        raised = (crash for crash in uncaught if crash.raised not in ("BrokenPipeError", "KeyboardInterrupt"))
        return next(failed, None) or next(raised, None)

    def _records(self, name: str) -> Iterator[tuple[str, str, str]]:
        with contextlib.suppress(FileNotFoundError), (self._folder / name).open(errors="replace") as file:
            fields = file.read(16 * _MOST_BYTES).split("\0")[:-1]
            yield from dict.fromkeys(zip(fields[::3], fields[1::3], fields[2::3]))

    def _uncaught(self) -> Iterator[Crash]:
        """Yields the uncaught Python exceptions that the hook noted, which also covers shells without traps."""
        for raised, own, parent in self._records("uncaught"):
            words, parent_words = own.split("\x1f"), parent.split("\x1f")
            script = next((word for word in words[1:] if not word.startswith("-")), "")
            # `python -c` is mostly a test that may fail, such as whether a module can be imported.
            if os.path.basename(parent_words[0]) in _SHELLS and script and "-c" not in words:
                sources = [self._source] if _TRAPS in parent else [self._read(word) or word for word in parent_words]
                if not any(is_guarded(os.path.basename(script), source) for source in sources):
                    yield Crash(" ".join([os.path.basename(words[0]), *words[1:]]).strip(), 1, raised)

    def _read(self, name: str) -> str:
        """Returns the text of a file in the working directory, or "" if it cannot be read."""
        with contextlib.suppress(OSError), (self._start / name).open(errors="replace") as file:
            return file.read(_MOST_BYTES)
        return ""

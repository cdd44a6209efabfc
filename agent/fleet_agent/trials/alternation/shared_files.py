"""Notices when one side overwrites a file that another has prepared, after which both would measure the same data.

The files that are watched are those that a side was seen to read, and those whose absolute paths stand in its recipe
or in its entry file. The second kind covers native code and shell commands, whose reads are not seen.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
from typing import Iterable, Iterator, NamedTuple

from fleet_agent.processes.claims import is_ordinary_path
from fleet_agent.trials import workspace
from fleet_agent.trials.context import TrialContext
from fleet_proto.values import from_table

_PATH = re.compile(r"""/[^\s'"`;|&<>(){}\\,=\0]+""")
_MOST_BYTES = 16 << 20
_MOST_FILES = 64
# A file that grows by more than this may be a longer version of the same data, and no log.
_MOST_APPENDED_BYTES = 4096
# File systems round a file's time down, some of them to whole seconds.
_SLACK_SECONDS = 2


class _Mark(NamedTuple):
    modified: int
    size: int
    digest: bytes
    ends_a_line: bool


class PreparedFiles:
    def __init__(self, context: TrialContext, read: Iterable[str], since: float) -> None:
        """Marks those of the side's files that have changed since that time."""
        self._marks: dict[str, _Mark] = {}
        for path in filter(is_ordinary_path, sorted({*read, *_named_paths(context)})):
            with contextlib.suppress(OSError, ValueError):
                found = os.stat(path)
                is_new = stat.S_ISREG(found.st_mode) and found.st_mtime > since - _SLACK_SECONDS
                if is_new and len(self._marks) < _MOST_FILES:
                    self._marks[path] = _Mark(found.st_mtime_ns, found.st_size, *_content(path, found.st_size))

    def overwritten(self, allows_same_content: bool) -> Iterator[str]:
        """Yields the files that have been written since, unless they only gained a few lines, as a log does."""
        for path, mark in self._marks.items():
            try:
                now = os.stat(path)
                if now.st_mtime_ns == mark.modified:
                    continue
                is_log = mark.ends_a_line and 0 < now.st_size - mark.size <= _MOST_APPENDED_BYTES
                may_be_same = allows_same_content and now.st_size == mark.size <= _MOST_BYTES
                if (is_log or may_be_same) and _content(path, mark.size)[0] == mark.digest:
                    continue
            except OSError:
                pass
            yield path


def _content(path: str, size: int) -> tuple[bytes, bool]:
    """Returns a digest of the file's first `size` bytes, and whether they are whole lines."""
    with open(path, "rb") as file:
        data = file.read(min(size, _MOST_BYTES))
    return hashlib.sha256(data).digest(), data[-1:] in (b"", b"\n")


def _named_paths(context: TrialContext) -> list[str]:
    recipe, program = context.trial.recipe, context.trial.recipe.program
    texts = [
        str(from_table(recipe.workload.params)),
        *recipe.env.values(),
        program.line,
        *program.command,
        *program.args,
    ]
    entry = workspace.inside(context.workspace, recipe.workload.path or program.script)
    with contextlib.suppress(OSError), entry.open("rb") as file:
        texts.append(os.fsdecode(file.read(1 << 20)))
    return _PATH.findall("\n".join(texts))

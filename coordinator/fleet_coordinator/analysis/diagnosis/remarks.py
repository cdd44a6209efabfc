"""The warnings and log lines that only a gap's slow side prints."""

import re
from dataclasses import dataclass

from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import short_path
from fleet_proto.output_lines import line_kind

_PYTHON_WARNING = re.compile(r"(?P<file>\S.*?):\d+: (?P<text>\w*Warning: .*)")
_LOGGED = re.compile(
    r"\b(warn(ing)?|error|critical|info|debug|notice|deprecated|fall(ing|s)? ?back|slow(er)?|disabled|unable|failed"
    r"|(not|n't) (be )?(available|found|installed|supported|load|import)|could not|cannot)\b",
    re.I,
)
_LONGEST = 420


@dataclass(frozen=True)
class Remark:
    text: str
    # Whether it may have to do with the gap: it names no file, or one of a package on the stacks that got slower.
    is_related: bool


def remarks_of(gap: Gap) -> list[Remark]:
    """Returns Python's warnings first. A program's ordinary output is left out, since results may differ freely."""
    fast, slow = gap.fast.process, gap.slow.process
    if not gap.fast.evidence.process:
        return []
    known = {line_kind(line) for line in fast.remarks}
    hot = {function.file.split("/")[0] for blame in gap.blames for function in blame.path if not function.library}
    warnings, logs = [], []
    for line in (line for line in slow.remarks if line_kind(line) not in known and not line.startswith((" ", "\t"))):
        if found := _PYTHON_WARNING.fullmatch(line):
            file = re.sub(r".*/(site|dist)-packages/", "", short_path(found["file"]))
            is_related = not hot or file.split("/")[0] in hot or file.rpartition("/")[2] in hot
            warnings.append(Remark(_shortened(found["text"]), is_related))
        elif _LOGGED.search(line) and not fast.has_more_remarks:
            logs.append(Remark(_shortened(line), is_related=True))
    return [*warnings, *logs]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"

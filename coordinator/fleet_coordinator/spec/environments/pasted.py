"""Removes what copying and pasting adds to an environment file. Every line keeps its number, for error messages."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.addresses import without_secrets
from fleet_proto.errors import as_text

_INVISIBLE = re.compile(r"[\ufeff\u200b-\u200f\u2060\xad\x1a]|\x1b\[[\d;]*m")
_ODD_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f\u3000]")
_QUOTING = re.compile(r" *(?:> ?)+|\d{4}-\d\d-\d\dT[\d:.]+Z ?")
_HTML = re.compile(r"(?i)<summary>.{0,300}</summary>|</?(?:details|pre|code|p|br)(?: [^<>]{0,80})?/?>")
_FENCE = re.compile(r"\s*(?:`{3,}|~{3,})\s*")
_PROMPT = (
    r"(?:\([^()]+\) ?)*(?:(?:PS )?[A-Z]:\\[^>]*>|PS [^>]*>|(?:\[[^\]]*\]|[^\s#]+@[^$#%]*|[~/]\S* ?)[$#%]|[$%\u276f➜!])"
)
_COMMAND = re.compile(
    rf"(?:{_PROMPT}|\([^()]+\))?\s*(?:(?:\S*python[\d.]* -m|py -m|uv|uv run|poetry run|sudo) )?"
    r"(?:(?:\S*/)?(?:pip[\d.]*|conda|mamba|micromamba) (?:list|freeze|export|env export|activate)\b.*"
    r"|python[\d.]* (?:-V|--version)|(?:cat|type|Get-Content) [\w./\\~-]+\.(?:txt|ya?ml|lock|toml|json))"
)
_EMPTY_PROMPT = re.compile(_PROMPT)
_NOTICE = re.compile(
    r"\[notice\]|(?:WARNING|[Ww]arning|DEPRECATION): |You (?:should consider upgrading|are using pip version)"
    r"|Note: you may need to restart|List of packages in environment|(?:Using )?Python 3\.\d+\S*(?: environment at.*)?$"
    r"|Resolved \d+ packages? in "
)
_PYTHON = re.compile(r"(?m)^[>\s]{0,20}(?:Using |#.{0,60} pip-compile with )?Python (3\.\d+(?:\.\d+)?)(?: env|\s*$)")
_PIN = re.compile(r"\s*(?:- )?[\w.-]+==?\d\S*")
_LONGEST_DECORATED = 400


@dataclass(frozen=True)
class Pasted:
    path: Path
    # Whatever is not part of the file itself has become an empty line.
    lines: list[str]
    # The version of Python that a tool printed along with the list.
    python: str = ""
    # Whether the pasted command shows that the list went through grep or the like.
    is_filtered: bool = False

    @property
    def name(self) -> str:
        return as_text(self.path.name)

    @property
    def folder(self) -> Path:
        return self.path.absolute().parent

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    def rows(self) -> Iterator[tuple[int, str]]:
        """Yields the number and the text of each line that is neither empty nor a comment."""
        stripped = enumerate(map(str.strip, self.lines), 1)
        return ((number, line) for number, line in stripped if line and not line.startswith("#"))

    def where(self, line: int) -> str:
        return f"{self.name}, line {line}" if line else self.name

    def error(self, line: int, cause: str, hint: str) -> InputError:
        return InputError(f"{self.where(line)}: {cause}", hint)

    def unreadable(self, line: int, text: str, expected: str, hint: str) -> InputError:
        if text.strip(" .…[]()") in ("", "snip", "truncated"):
            return self.error(line, "the list is shortened here", "get the whole list, or remove this line")
        shown = " ".join(without_secrets(text[:4000]).split())
        return self.error(
            line, f"`{textwrap.shorten(shown, 120) if ' ' in shown else shown[:120]}` is not {expected}", hint
        )


def cleaned(text: str, path: Path) -> Pasted:
    if not text.isascii() or "\x1b" in text or "\x1a" in text:
        text = _ODD_SPACE.sub(" ", _INVISIBLE.sub("", text))
    lines, is_filtered = [], False
    for line in text.split("\n"):
        quoting = _QUOTING.match(line)
        line = _HTML.sub("", line[quoting.end() if quoting else 0 :]).rstrip()
        bare = line.lstrip()
        if len(bare) <= _LONGEST_DECORATED and _COMMAND.fullmatch(bare):
            is_filtered |= bool(
                re.search(r"(?i)\| *(\w?grep|rg|findstr|head|tail|Select-String|sls)\b|--not-req", bare)
            )
            line = ""
        elif _NOTICE.match(bare) or (len(bare) <= _LONGEST_DECORATED and _EMPTY_PROMPT.fullmatch(bare)):
            line = ""
        lines.append(line)
    python = _PYTHON.search(text)
    inner = _inside_fences(Pasted(path, lines))
    return Pasted(path, textwrap.dedent("\n".join(inner)).split("\n"), python[1] if python else "", is_filtered)


def _inside_fences(pasted: Pasted) -> list[str]:
    """Empties the fences of a Markdown block, and the prose around them."""
    lines, fences = list(pasted.lines), []
    for index, line in enumerate(lines):
        if line.lstrip().startswith(("```", "~~~")) or line.endswith("```"):
            # A fence may share its line with the first or the last package.
            rest = _FENCE.sub("", line)
            fences.append(index)
            lines[index] = "" if re.fullmatch(r"[\w.+-]*", rest) else rest
    if len(fences) < 2:
        return lines
    spans = [range(start, end + 1) for start, end in zip(fences[::2], [*fences[1::2], len(lines) - 1], strict=False)]
    blocks = [span for span in spans if any(lines[index] for index in span)]
    if len(blocks) > 1:
        cause = "a second block of code starts here, and fleet cannot tell which one is the environment"
        raise pasted.error(blocks[1].start + 1, cause, "keep one block in each file")
    kept = blocks[0] if blocks else range(len(lines))
    for index, line in enumerate(lines):
        if index not in kept and _PIN.fullmatch(line):
            raise pasted.error(index + 1, "this package stands outside the block of code", "move it in, or remove it")
    return [line if index in kept else "" for index, line in enumerate(lines)]

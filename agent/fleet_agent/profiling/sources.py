"""Reads the source of the functions that a coordinator asks for, from the folders in which a cell's code was seen."""

from __future__ import annotations

import contextlib
import importlib.util
import re
from pathlib import Path
from typing import Iterable

from fleet_proto.errors import as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.python_source import PythonSource
from fleet_proto.schema.evidence_pb2 import SourceFile

# A larger file or a longer function is generated, or is data.
_MOST_BYTES, _MOST_LINES, _LONGEST_LINE = 2 << 20, 1500, 300


def remember_roots(path: Path, roots: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(dict.fromkeys([*roots, *recall_roots(path)])), errors="surrogateescape")


def recall_roots(path: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return path.read_text(errors="surrogateescape").splitlines()
    return []


def read_source(request: SourceFile, roots: list[str], secrets: Secrets) -> SourceFile:
    answer = SourceFile(file=request.file)
    paths = [] if ".." in Path(request.file).parts else [Path(root, request.file.lstrip("/")) for root in roots]
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        answer.problem = "compiled" if any(path.with_suffix(".pyc").is_file() for path in paths) else "absent"
        return answer
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is too large")
        source = PythonSource(importlib.util.decode_source(path.read_bytes()))
    except (OSError, SyntaxError, ValueError) as error:
        answer.problem = as_text(getattr(error, "strerror", None) or str(error))
        return answer
    header = re.compile(rf"\bdef\s+({'|'.join(map(re.escape, request.wanted))})\b")
    for name, numbers in source.code.items():
        if any(header.search(source.lines[number - 1]) for number in numbers) if name else "<module>" in request.wanted:
            kept = numbers[:_MOST_LINES]
            lines = secrets.mask_file("\n".join(source.lines[number - 1] for number in kept), is_source=True).split(
                "\n"
            )
            function = answer.functions.add(name=name)
            for number, line in zip(kept, lines):
                function.numbers.append(number)
                function.lines.append(line[:_LONGEST_LINE])
    return answer

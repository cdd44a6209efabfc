"""Parses YAML with the line of each value, and checks the shape of a parsed TOML, YAML or JSON document."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from fleet_coordinator.spec.environments.pasted import Pasted

_T = TypeVar("_T")


class Text(str):
    line = 0


class Table(dict[str, Any]):
    def __init__(self) -> None:
        self.line = 0
        self.key_lines: dict[str, int] = {}


def line_of(value: object) -> int:
    return value.line if isinstance(value, Text | Table) else 0


def parse_yaml(file: Pasted) -> Any:
    """Every scalar stays text, since `3.10` is no float. Building from events also sets no limit on the depth."""
    import yaml

    documents: list[Any] = []
    anchors: dict[str, Any] = {}
    # Each open list or table, with the items so far. A table's items are its keys and values in turn.
    stack: list[tuple[Any, list[Any]]] = [(documents, documents)]
    try:
        for event in yaml.parse(file.text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            value: Any
            if isinstance(event, yaml.ScalarEvent):
                value = Text(event.value) if event.style or event.value not in ("", "~", "null") else None
            elif isinstance(event, yaml.CollectionStartEvent):
                value = Table() if isinstance(event, yaml.MappingStartEvent) else []
            elif isinstance(event, yaml.AliasEvent):
                stack[-1][1].append(anchors.get(event.anchor or ""))
                continue
            else:
                if isinstance(event, yaml.CollectionEndEvent):
                    _close(file, *stack.pop())
                continue
            if isinstance(value, Text | Table) and event.start_mark:
                value.line = event.start_mark.line + 1
            if event.anchor:
                anchors[event.anchor] = value
            stack[-1][1].append(value)
            if isinstance(value, list | Table):
                stack.append((value, []))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = min(mark.line + 1, len(file.lines)) if mark else 0
        hint = "indent with spaces, and not with tabs" if "\t" in file.lines[line - 1] else ""
        hint = hint or "check this line and the one before it, and remove any text that is not part of the file"
        raise file.error(line, f"broken YAML: {getattr(error, 'problem', 'a control character')}", hint) from None
    first, *others = [each for each in documents if each is not None] or [None]
    if others:
        raise file.error(line_of(others[0]), "a second document starts here", "keep one environment in each file")
    return first


def _close(file: Pasted, collection: Any, items: list[Any]) -> None:
    if isinstance(collection, list):
        collection += items
        return
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, Text):
            raise file.error(collection.line, "a key here is not text", "fill in any template, such as {{ name }}")
        if key in collection:
            raise file.error(key.line, f"`{key}` stands twice", "join the two, and keep one environment in each file")
        collection[str(key)], collection.key_lines[key] = value, key.line


def shaped(file: Pasted, line: int, value: Any, shape: type[_T], tool: str, lines: Sequence[int] = ()) -> _T:
    """Converts a document or a part of it. `lines` has the first line of each of its packages."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        index = re.search(r"`\$(?:\.packages?)?\[(\d+)\]", str(error))
        line = lines[int(index[1])] if index and int(index[1]) < len(lines) else line
        cause = f"this is not as {tool} writes it: {str(error).replace('$.', '')}"
        raise file.error(line, cause, f"copy the whole file again, or have {tool} write it again") from None

"""Sends the beginning of a trial's output as it arrives, and the end afterwards. The middle is dropped."""

from __future__ import annotations

from typing import Callable

from fleet_proto.errors import last_lines
from fleet_proto.output_lines import line_kind
from fleet_proto.privacy.secrets import Secrets

FLOOD_BYTES = 64 * 1024 * 1024
_HEAD_BYTES = 32 * 1024
_TAIL_BYTES = 16 * 1024
_MOST_REMARKS, _LONGEST_REMARK = 50, 800


class TrialOutput:
    def __init__(self, secrets: Secrets, send: Callable[[str], None], head_bytes: int = _HEAD_BYTES) -> None:
        self._head_bytes = head_bytes
        self._secrets = secrets
        self._send = send
        self._head = b""
        self._tail = b""
        self._sent = 0
        self.total = 0

    def add(self, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self.total += len(data)
        if len(self._head) < self._head_bytes:
            self._head += data[: self._head_bytes - len(self._head)]
            # Whole lines, so that no secret or character is split between two events.
            end = self._head.rfind(b"\n") + 1
            if end > self._sent:
                self._send(self._text(self._head[self._sent : end]))
                self._sent = end

    def finish(self) -> None:
        unsent = self.total - self._sent
        if unsent > len(self._tail):
            end = self._end()
            self._send(f"[fleet left out {unsent - len(end):,} bytes]\n{self._text(end)}")
        elif unsent:
            self._send(self._text(self._tail[-unsent:]))

    def last_lines(self) -> list[str]:
        text = self._text(self._end())
        if text.count("\ufffd") > len(text) / 10:
            return ["(binary output)"]
        return last_lines(text.replace("Traceback (most recent call last):\n", ""))

    def remarks(self) -> tuple[list[str], bool]:
        """Returns the first line of each kind, and whether some kinds or some of the output are left out."""
        head = self._head[: self._sent] if self.total > len(self._head) else self._head
        text = self._text(head + (self._end() if self.total > len(self._head) else b""))
        kinds = {line_kind(line): line[:_LONGEST_REMARK] for line in reversed(text.splitlines()) if line.strip()}
        first = sorted(kinds.values(), key=text.index)[:_MOST_REMARKS]
        return first, len(kinds) > _MOST_REMARKS or self.total > self._head_bytes + _TAIL_BYTES

    def _end(self) -> bytes:
        """Returns the tail of the output, without its first line if that line is incomplete."""
        return self._tail if self.total == len(self._tail) else self._tail.partition(b"\n")[2] or self._tail[-400:]

    def _text(self, data: bytes) -> str:
        return self._secrets.mask(data.decode(errors="replace"))

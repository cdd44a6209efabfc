"""Reads the events of Chrome's trace format a megabyte at a time, through cuts and damage."""

import contextlib
import json
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, Generic, TypeVar

import msgspec

from fleet_coordinator.traces.events import MOST_UNPACKED_BYTES, TooLarge

T = TypeVar("T")

_CHUNK_BYTES = 1 << 20
# For one event, and for all that stands around the events.
_LONGEST_PART_BYTES = 16 << 20
_OPENING = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = r'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|ts)")'
_BETWEEN_BYTES, _BETWEEN_TEXT = re.compile(_BETWEEN_EVENTS.encode()), re.compile(_BETWEEN_EVENTS)
_SEPARATORS = re.compile(r"[\s,]*")
# Kineto prints its numbers as C does.
_NOT_FINITE = re.compile(r'(?<=":)\s*-?(?:inf|nan|Infinity|NaN)\b')
_UNDECODABLE = (ValueError, msgspec.MsgspecError, RecursionError)


class NoTrace(Exception):
    pass


class EventStream(Generic[T]):
    def __init__(self, stream: IO[bytes], event: type[T]) -> None:
        self._stream = stream
        self._many = msgspec.json.Decoder(list[event], strict=False)  # type: ignore[valid-type]
        self._one = msgspec.json.Decoder(event, strict=False)
        self._buffer = b""
        self._total = 0
        self._is_drained = False
        # Known once the events have been read: the other keys, and what was wrong.
        self.metadata: dict[str, Any] = {}
        self.is_whole = False
        self.damaged = 0

    def __iter__(self) -> Iterator[list[T]]:
        self._open()
        while not self.is_whole:
            self._read()
            yield self._quickly() or self._carefully()
            if self._is_drained:
                yield [] if self.is_whole else self._carefully()
                break
        while self.is_whole and not self._is_drained and len(self._buffer) < _LONGEST_PART_BYTES:
            self._read()
        if self.is_whole:
            self._learn(b"{" + self._buffer.lstrip(b", \t\r\n"))

    def _read(self) -> None:
        """In small pieces, since a compressed stream that is cut takes the last piece with it."""
        pieces, size = [self._buffer], 0
        while size < _CHUNK_BYTES and not self._is_drained:
            try:
                pieces.append(self._stream.read1(1 << 16))  # type: ignore[attr-defined]
            except (EOFError, zlib.error, OSError):
                pieces.append(b"")
            size += len(pieces[-1])
            self._is_drained = not pieces[-1]
        self._buffer, self._total = b"".join(pieces), self._total + size
        if self._total > MOST_UNPACKED_BYTES:
            raise TooLarge(f"{MOST_UNPACKED_BYTES >> 30} GiB")

    def _open(self) -> None:
        while not (opening := _OPENING.search(self._buffer)):
            if self._is_drained or len(self._buffer) > _LONGEST_PART_BYTES:
                raise NoTrace
            self._read()
            self._buffer = self._buffer.removeprefix(b"\xef\xbb\xbf")
        self._learn(self._buffer[: opening.start()].rstrip(b", \t\r\n") + b"}")
        self._buffer = self._buffer[opening.end() :]

    def _learn(self, text: bytes) -> None:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            self.metadata.update(json.loads(text.decode(errors="replace"), strict=False))

    def _quickly(self) -> list[T]:
        """All of the buffer's whole events in one call. A wrong guess at where they end cannot decode."""
        ends = list(_BETWEEN_BYTES.finditer(self._buffer, max(0, len(self._buffer) - (1 << 15))))
        with contextlib.suppress(IndexError, *_UNDECODABLE):
            events: list[T] = self._many.decode(b"[%b]" % self._buffer[: ends[-1].start() + 1])
            self._buffer = self._buffer[ends[-1].end() :]
            return events
        return []

    def _carefully(self) -> list[T]:
        text = _NOT_FINITE.sub(" null", self._buffer.decode(errors="surrogateescape"))
        decoder, events, place = json.JSONDecoder(strict=False), [], 0
        while (place := _SEPARATORS.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            if text[place] == "]":
                self.is_whole, place = True, place + 1
                break
            # An error counts the lines before it, so the decoder gets no more than the next events.
            following = _BETWEEN_TEXT.search(text, place + (1 << 12))
            try:
                found, length = decoder.raw_decode(text[place : following.end() if following else None])
            except _UNDECODABLE:
                following = _BETWEEN_TEXT.search(text, place)
                if not following and len(text) - place < _LONGEST_PART_BYTES:
                    break
                self.damaged, place = self.damaged + 1, following.end() if following else len(text)
                continue
            place += length
            try:
                events.append(self._one.decode(json.dumps(found, ensure_ascii=False).encode(errors="replace")))
            except _UNDECODABLE:
                self.damaged += 1
        self._buffer = text[place:].encode(errors="surrogateescape")
        return events

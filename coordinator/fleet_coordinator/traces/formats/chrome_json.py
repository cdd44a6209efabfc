"""Streams the events of Chrome's trace format a megabyte at a time, tolerating truncated and damaged files."""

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
# The size limit for one event, and for the metadata before or after the list of events.
_LONGEST_PART_BYTES = 16 << 20
_OPENING = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = r'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|ts)")'
_BETWEEN_BYTES, _BETWEEN_TEXT = re.compile(_BETWEEN_EVENTS.encode()), re.compile(_BETWEEN_EVENTS)
_SEPARATORS = re.compile(r"[\s,]*")
# Kineto prints numbers with C's printf, so it can write inf and nan, which are not JSON.
_NOT_FINITE = re.compile(r'(?<=":)\s*-?(?:inf|nan|Infinity|NaN)\b')
_UNDECODABLE = (ValueError, msgspec.MsgspecError, RecursionError)


class NoTrace(Exception):
    """The file is JSON or SQLite, but holds no trace."""


class EventStream(Generic[T]):
    def __init__(self, stream: IO[bytes], event: type[T]) -> None:
        self._stream = stream
        self._many = msgspec.json.Decoder(list[event], strict=False)  # type: ignore[valid-type]
        self._one = msgspec.json.Decoder(event, strict=False)
        self._buffer = b""
        self._total = 0
        self._is_at_end = False
        # These are set once all events have been read. `metadata` holds the top-level keys other than the events.
        self.metadata: dict[str, Any] = {}
        self.is_whole = False
        self.damaged = 0

    def __iter__(self) -> Iterator[list[T]]:
        self._skip_to_events()
        while not self.is_whole:
            self._read()
            yield self._decode_batch() or self._decode_singly()
            if self._is_at_end:
                yield [] if self.is_whole else self._decode_singly()
                break
        while self.is_whole and not self._is_at_end and len(self._buffer) < _LONGEST_PART_BYTES:
            self._read()
        if self.is_whole:
            self._add_metadata(b"{" + self._buffer.lstrip(b", \t\r\n"))

    def _read(self) -> None:
        """Appends a chunk to the buffer. It is read in small pieces, since a truncated gzip stream loses the last."""
        pieces, size = [self._buffer], 0
        while size < _CHUNK_BYTES and not self._is_at_end:
            try:
                pieces.append(self._stream.read1(1 << 16))  # type: ignore[attr-defined]
            except (EOFError, zlib.error, OSError):
                pieces.append(b"")
            size += len(pieces[-1])
            self._is_at_end = not pieces[-1]
        self._buffer, self._total = b"".join(pieces), self._total + size
        if self._total > MOST_UNPACKED_BYTES:
            raise TooLarge(f"{MOST_UNPACKED_BYTES >> 30} GiB")

    def _skip_to_events(self) -> None:
        while not (opening := _OPENING.search(self._buffer)):
            if self._is_at_end or len(self._buffer) > _LONGEST_PART_BYTES:
                raise NoTrace
            self._read()
            self._buffer = self._buffer.removeprefix(b"\xef\xbb\xbf")
        self._add_metadata(self._buffer[: opening.start()].rstrip(b", \t\r\n") + b"}")
        self._buffer = self._buffer[opening.end() :]

    def _add_metadata(self, text: bytes) -> None:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            self.metadata.update(json.loads(text.decode(errors="replace"), strict=False))

    def _decode_batch(self) -> list[T]:
        """Decodes all complete events in the buffer at once. Returns none if it guessed wrongly where they end."""
        ends = list(_BETWEEN_BYTES.finditer(self._buffer, max(0, len(self._buffer) - (1 << 15))))
        with contextlib.suppress(IndexError, *_UNDECODABLE):
            events: list[T] = self._many.decode(b"[%b]" % self._buffer[: ends[-1].start() + 1])
            self._buffer = self._buffer[ends[-1].end() :]
            return events
        return []

    def _decode_singly(self) -> list[T]:
        """Decodes the buffer's events one at a time, and skips the damaged ones."""
        text = _NOT_FINITE.sub(" null", self._buffer.decode(errors="surrogateescape"))
        decoder, events, position = json.JSONDecoder(strict=False), [], 0
        while (position := _SEPARATORS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            if text[position] == "]":
                self.is_whole, position = True, position + 1
                break
            # A JSONDecodeError counts all lines before the error, which is slow, so decode only a short slice.
            following = _BETWEEN_TEXT.search(text, position + (1 << 12))
            try:
                found, length = decoder.raw_decode(text[position : following.end() if following else None])
            except _UNDECODABLE:
                following = _BETWEEN_TEXT.search(text, position)
                if not following and len(text) - position < _LONGEST_PART_BYTES:
                    break
                self.damaged, position = self.damaged + 1, following.end() if following else len(text)
                continue
            position += length
            try:
                events.append(self._one.decode(json.dumps(found, ensure_ascii=False).encode(errors="replace")))
            except _UNDECODABLE:
                self.damaged += 1
        self._buffer = text[position:].encode(errors="surrogateescape")
        return events

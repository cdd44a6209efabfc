"""The agent's structlog set-up: JSON lines to its own log, and a job's lines into that job's events too."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from typing import Any, Callable, MutableMapping

import structlog

from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import Log

job_log: contextvars.ContextVar[Callable[[Log], None]] = contextvars.ContextVar("job_log")


def _copy_to_job(_logger: Any, level: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    send = job_log.get(None)
    if send:
        fields = {key: as_text(str(value)) for key, value in event.items() if key != "event"}
        send(Log(level=level, event=event["event"], fields=fields))
    return event


class _Stderr:
    """A full disk must not turn a log line into a failure."""

    def msg(self, line: str) -> None:
        with contextlib.suppress(OSError):
            print(line, file=sys.stderr, flush=True)

    info = warning = error = exception = msg


def configure_logs() -> None:
    structlog.configure(
        processors=[
            structlog.processors.format_exc_info,
            _copy_to_job,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )

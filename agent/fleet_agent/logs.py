"""Sets up structlog: JSON lines go to the agent's log, and lines logged during a job also become its events."""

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
    """A logger that ignores write errors, so that a full disk cannot make logging fail a job."""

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

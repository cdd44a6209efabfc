"""The coordinator's structlog set-up: each line goes into the run that is being recorded."""

from collections.abc import Callable, MutableMapping
from typing import Any

import structlog

from fleet_proto.errors import as_text
from fleet_proto.evidence_pb2 import Log
from fleet_proto.secrets import Secrets


def send_logs_to(keep: Callable[[Log], None], secrets: Secrets) -> None:
    def record(_logger: Any, level: str, event: MutableMapping[str, Any]) -> Any:
        fields = {key: secrets.mask(as_text(str(value))) for key, value in event.items() if key != "event"}
        keep(Log(level=level, event=event["event"], fields=fields))
        raise structlog.DropEvent

    structlog.configure(processors=[structlog.processors.format_exc_info, record])


def drop_logs() -> None:
    """Outside a run, all that matters is told as progress or as an error."""
    send_logs_to(lambda _: None, Secrets(""))

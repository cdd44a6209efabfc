"""The coordinator's structlog logger. Each line goes into the run that is being recorded."""

from collections.abc import Callable, MutableMapping
from typing import Any

from fleet_proto.errors import as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.evidence_pb2 import Log


class _Logger:
    """Drops every line until `send_to` is called, so a command that records no run never imports structlog."""

    def __init__(self) -> None:
        self._bound: Any = None

    def send_to(self, keep: Callable[[Log], None], secrets: Secrets) -> None:
        import structlog

        def record(_logger: Any, level: str, event: MutableMapping[str, Any]) -> Any:
            fields = {key: secrets.mask(as_text(str(value))) for key, value in event.items() if key != "event"}
            keep(Log(level=level, event=event["event"], fields=fields))
            raise structlog.DropEvent

        self._bound = structlog.wrap_logger(None, processors=[structlog.processors.format_exc_info, record])

    def __getattr__(self, level: str) -> Callable[..., None]:
        method: Callable[..., None] = getattr(self._bound, level) if self._bound else lambda *_, **__: None
        return method


log = _Logger()

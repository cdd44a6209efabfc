"""The coordinator's log. Each line goes into the run that is being recorded, with its secrets masked."""

from collections.abc import Callable
from functools import partialmethod

from fleet_proto.errors import as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.evidence_pb2 import Log


class _Logger:
    """Drops every line until `send_to` is called. structlog would add 45 ms of imports to every run."""

    _destination: tuple[Callable[[Log], None], Secrets] | None = None

    def send_to(self, keep: Callable[[Log], None], secrets: Secrets) -> None:
        self._destination = keep, secrets

    def _write(self, level: str, event: str, **fields: object) -> None:
        if self._destination:
            keep, secrets = self._destination
            masked = {key: secrets.mask(as_text(str(value))) for key, value in fields.items()}
            keep(Log(level=level, event=event, fields=masked))

    info = partialmethod(_write, "info")
    warning = partialmethod(_write, "warning")
    error = partialmethod(_write, "error")


log = _Logger()

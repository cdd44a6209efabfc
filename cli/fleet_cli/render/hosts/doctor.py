"""What `fleet doctor` prints: each host's checks, and how to repair those that failed."""

import dataclasses

from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.text import dim, heading, paragraphs, styled, table
from fleet_coordinator.doctor.checks import Checkup

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def doctor_document(found: list[Checkup]) -> Document:
    return {"hosts": [dataclasses.asdict(host) for host in found]}


def doctor_lines(found: list[Checkup]) -> list[str]:
    blocks = []
    for host in found:
        rows = []
        for check in host.checks:
            first, *rest = check.detail.splitlines() or [""]
            rows.append([styled(check.status, fg=_COLOURS.get(check.status)), check.step, first])
            rows += [["", "", dim(f"│ {line}")] for line in rest]
            rows += [["", "", f"→ {check.repair}"]] if check.repair else []
        blocks.append([heading(host.host), *table(rows, indent=2, header=False)])
    return paragraphs(blocks)

"""What `fleet logs` prints: fleet's own log lines, and the output of builds and trials."""

from collections.abc import Iterator
from datetime import datetime

from fleet_cli.render.documents.encoding import Document, timestamp
from fleet_cli.render.text import dim, joined
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.store.store import LogEntry
from fleet_coordinator.wording.names import value_text
from fleet_proto.schema.records_pb2 import Membership
from fleet_proto.values import from_table


def log_records(evidence: RunEvidence, entries: list[LogEntry]) -> list[Document]:
    plans = {plan.plan.number: plan.plan for plan in evidence.all_plans}
    cells = {cell.id: cell for plan in plans.values() for cell in plan.cells}
    records = []
    for entry in entries:
        event, job = entry.event, entry.job
        fields = dict(sorted(event.log.fields.items()))
        cell = cells.get(event.output.cell or fields.pop("cell", ""))
        host = fields.pop("host", None)
        is_output, is_build = event.HasField("output"), bool(job and job.host)
        seat = plans[job.plan].membership if job and job.plan in plans else Membership()
        records.append(
            {
                "time": timestamp(entry.time),
                "source": ("build" if is_build else "trial") if is_output else "agent" if job else "coordinator",
                "host": seat.member or job.host or plans[job.plan].host if job else host,
                "group": seat.group_name or None,
                "variant": cell.variant if cell else job.variant if job and is_build else None,
                "matrix": from_table(cell.matrix) if cell else {},
                "benchmark": cell.benchmark or None if cell else None,
                "round": job.round or None if job else None,
                "level": event.log.level or None,
                "text": event.output.text if is_output else event.log.event,
                "fields": fields,
            }
        )
    return records


def log_lines(records: list[Document]) -> Iterator[str]:
    for record in records:
        where = [record["host"] or "fleet", record["variant"] if record["variant"] != "default" else None]
        where += [f"{key}={value_text(value)}" for key, value in record["matrix"].items()]
        where += [record["benchmark"]]
        where += [f"round {record['round']}"] if record["round"] else []
        clock = f"{datetime.fromisoformat(record['time']).astimezone():%H:%M:%S}"
        start = dim(f"{clock} {' '.join(filter(None, where))}")
        if record["source"] in ("trial", "build"):
            yield from (joined(start, dim(" │ "), line) for line in record["text"].splitlines())
        else:
            level = "" if record["level"] == "info" else f"{record['level']}: "
            fields = "".join(f" {key}={value}" for key, value in record["fields"].items())
            yield joined(start, f": {level}{record['text']}", dim(fields))

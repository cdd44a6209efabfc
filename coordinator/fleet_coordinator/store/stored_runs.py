"""Converts between a run's rows and one StoredRun message, for export and import."""

from typing import Any, NamedTuple

from fleet_coordinator.store.sqlite.database import Database
from fleet_proto.schema.records_pb2 import StoredRun


class RunState(NamedTuple):
    """Of two states of one run, the later compares greater. Times are in milliseconds, and 0 is no end."""

    started: int
    events: int
    ended: int

    @classmethod
    def of(cls, started: float, events: int, ended: float | None) -> "RunState":
        return cls(int(started * 1000), events, int((ended or 0) * 1000))

    @classmethod
    def of_run(cls, stored: StoredRun) -> "RunState":
        return cls.of(stored.started, len(stored.events), stored.ended)


def read_state(database: Database, run: str) -> RunState | None:
    query = "SELECT started, (SELECT count(*) FROM events WHERE run = runs.id), ended FROM runs WHERE id = ?"
    return next((RunState.of(*row) for row in database.execute(query, run)), None)


def delete_run(database: Database, run: str) -> None:
    for table in ("logs", "events", "jobs", "failures", "plans", "run_hosts"):
        database.execute(f"DELETE FROM {table} WHERE run = ?", run)
    database.execute("DELETE FROM runs WHERE id = ?", run)


def read_run(database: Database, run: str) -> StoredRun:
    def rows(what: str) -> list[Any]:
        return database.execute(f"SELECT {what} WHERE run = ? ORDER BY rowid", run)

    query = "SELECT status, started, ended, record FROM runs WHERE id = ?"
    ((status, started, ended, record),) = database.execute(query, run)
    stored = StoredRun(status=status, started=started, ended=ended)
    stored.run.MergeFromString(record)
    for name, welcome, problem in rows("host, welcome, problem FROM run_hosts"):
        host = stored.hosts.add(name=name)
        for message, data in ((host.welcome, welcome), (host.problem, problem)):
            if data:
                message.MergeFromString(data)
    for (record,) in rows("record FROM plans"):
        stored.plans.add().MergeFromString(record)
    for plan, cell, record in rows("plan, cell, record FROM failures"):
        stored.failures.add(plan=plan, cell=cell).problem.MergeFromString(record)
    for (record,) in rows("record FROM jobs"):
        stored.jobs.add().MergeFromString(record)
    for job, received, record in rows("job, received, record FROM events"):
        stored.events.add(job=job, received=received).event.MergeFromString(record)
    for time, record in rows("time, record FROM logs"):
        stored.logs.add(time=time).log.MergeFromString(record)
    return stored


def write_run(database: Database, stored: StoredRun) -> None:
    ended = stored.ended if stored.HasField("ended") else None
    tables: dict[str, list[tuple[object, ...]]] = {
        "runs": [(stored.run.name, stored.status, stored.started, ended, stored.run.SerializeToString())],
        "run_hosts": [
            (host.name, host.welcome.SerializeToString() or None, host.problem.SerializeToString() or None)
            for host in stored.hosts
        ],
        "plans": [(plan.number, plan.SerializeToString()) for plan in stored.plans],
        "failures": [(each.plan, each.cell, each.problem.SerializeToString()) for each in stored.failures],
        "jobs": [(job.id, job.SerializeToString()) for job in stored.jobs],
        "events": [
            (e.job, e.event.number, e.event.WhichOneof("body") or "unknown", e.received, e.event.SerializeToString())
            for e in stored.events
        ],
        "logs": [(each.time, each.log.SerializeToString()) for each in stored.logs],
    }
    for table, rows in tables.items():
        for row in rows:
            database.execute(f"INSERT INTO {table} VALUES (?{', ?' * len(row)})", stored.run.id, *row)

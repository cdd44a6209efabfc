"""Writes one run into the store.

Events and log lines wait for the next commit, since an agent can send a job's events again. The rest is stored at once.
"""

import time
from collections.abc import Mapping

from fleet_coordinator.store.run_locks import RunLock
from fleet_coordinator.store.sqlite.database import Database
from fleet_coordinator.store.sqlite.opening import job_range
from fleet_coordinator.store.stored_runs import delete_run
from fleet_proto.schema.agent_pb2 import Event, Welcome
from fleet_proto.schema.evidence_pb2 import Log, Problem
from fleet_proto.schema.records_pb2 import JobRecord, Plan, Run

_WRITE_FAILURE = "REPLACE INTO failures VALUES (?, ?, ?, ?)"


class Recorder:
    def __init__(self, database: Database, run: str, lock: RunLock) -> None:
        self.run = run
        self._database = database
        self._lock = lock
        self._last_events: dict[str, int] = {}

    def _write_later(self, statement: str, *values: object) -> None:
        self._database.write_later(statement, self.run, *values)

    def _write(self, statement: str, *values: object) -> None:
        self._write_later(statement, *values)
        self.flush()

    def flush(self) -> None:
        self._database.flush()

    def amend(self, run: Run) -> None:
        self._database.execute("UPDATE runs SET record = ? WHERE id = ?", run.SerializeToString(), self.run)

    def discard(self) -> None:
        """Deletes a run whose input turned out to be bad."""
        with self._database.transaction():
            delete_run(self._database, self.run)

    def host_reached(self, host: str, welcome: Welcome) -> None:
        self._write("REPLACE INTO run_hosts VALUES (?, ?, ?, NULL)", host, welcome.SerializeToString())

    def host_failed(self, host: str, problem: Problem) -> None:
        self._write(
            "INSERT INTO run_hosts VALUES (?, ?, NULL, ?) "
            "ON CONFLICT (run, host) DO UPDATE SET problem = excluded.problem",
            host,
            problem.SerializeToString(),
        )

    def plan(self, plan: Plan, problems: Mapping[str, Problem] | None = None) -> None:
        """Stores a plan, in place of any earlier version of it. `problems` maps the ids of failed cells to why."""
        for cell, problem in (problems or {}).items():
            self._write_later(_WRITE_FAILURE, plan.number, cell, problem.SerializeToString())
        self._write("REPLACE INTO plans VALUES (?, ?, ?)", plan.number, plan.SerializeToString())

    def cell_failed(self, plan: int, cell: str, problem: Problem) -> None:
        """Stores a failure that happened outside any trial, such as in a build."""
        self._write(_WRITE_FAILURE, plan, cell, problem.SerializeToString())

    def job(self, job: JobRecord) -> None:
        self._write("INSERT INTO jobs VALUES (?, ?, ?)", job.id, job.SerializeToString())

    def event(self, job: str, event: Event) -> bool:
        """Queues an event for storing. Returns False if the job already has that event."""
        if event.number <= self.last_event(job):
            return False
        self._last_events[job] = event.number
        values = job, event.number, event.WhichOneof("body") or "unknown", time.time(), event.SerializeToString()
        self._write_later("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", *values)
        return True

    def last_event(self, job: str) -> int:
        if job not in self._last_events:
            query = "SELECT coalesce(max(number), 0) FROM events WHERE run = ? AND job = ?"
            self._last_events[job] = self._database.value(query, self.run, job)
        return self._last_events[job]

    def has_open_job(self, plan: int) -> bool:
        self.flush()
        query = """
            SELECT 1 FROM jobs WHERE run = ? AND id BETWEEN ? AND ? AND NOT EXISTS (
                SELECT 1 FROM events WHERE events.run = jobs.run AND job = id AND kind = 'finished'
            )"""
        return bool(self._database.value(query, self.run, *job_range(plan)))

    def log(self, line: Log) -> None:
        self._write_later("INSERT INTO logs VALUES (?, ?, ?)", time.time(), line.SerializeToString())

    def end(self, status: str) -> float:
        """Stores the run's final status, and releases its lock. Returns the time of the end."""
        ended = time.time()
        try:
            self._database.write_later("UPDATE runs SET status = ?, ended = ? WHERE id = ?", status, ended, self.run)
            self.flush()
        finally:
            # Once the lock is released, another coordinator may be writing this run.
            self._database.drop_pending()
            self._lock.release()
        return ended

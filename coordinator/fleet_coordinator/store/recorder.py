"""Writes one run into the store.

Events and log lines wait for the next commit, since an agent can send a job's events again. All else is stored at once.
"""

import time
from collections.abc import Mapping

from fleet_coordinator.store.run_locks import Claim
from fleet_coordinator.store.sqlite.database import OF_PLAN, Database, of_plan, transaction
from fleet_proto.schema.agent_pb2 import Event, Welcome
from fleet_proto.schema.evidence_pb2 import Log, Problem
from fleet_proto.schema.records_pb2 import JobRecord, Plan, Run

_FAILURE = "REPLACE INTO failures VALUES (?, ?, ?, ?)"


class Recorder:
    def __init__(self, database: Database, run: str, claim: Claim) -> None:
        self.run = run
        self._database = database
        self._claim = claim
        self._last_events: dict[str, int] = {}

    def _write_later(self, statement: str, *values: object) -> None:
        self._database.write_later(statement, [self.run, *values])

    def _write(self, statement: str, *values: object) -> None:
        self._write_later(statement, *values)
        self.flush()

    def flush(self) -> None:
        self._database.flush()

    def amend(self, run: Run) -> None:
        self._database.execute("UPDATE runs SET record = ? WHERE id = ?", [run.SerializeToString(), self.run])

    def discard(self) -> None:
        """For a run that was refused before it had a plan."""
        with transaction(self._database):
            for table, column in (("logs", "run"), ("run_hosts", "run"), ("runs", "id")):
                self._database.execute(f"DELETE FROM {table} WHERE {column} = ?", [self.run])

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
        """A plan is written as soon as its cells are known, and again once they are locked or have failed."""
        for cell, problem in (problems or {}).items():
            self._write_later(_FAILURE, plan.number, cell, problem.SerializeToString())
        self._write("REPLACE INTO plans VALUES (?, ?, ?)", plan.number, plan.SerializeToString())

    def cell_failed(self, plan: int, cell: str, problem: Problem) -> None:
        """For a failure outside any trial."""
        self._write(_FAILURE, plan, cell, problem.SerializeToString())

    def job(self, job: JobRecord) -> None:
        self._write("INSERT INTO jobs VALUES (?, ?, ?)", job.id, job.SerializeToString())

    def event(self, job: str, event: Event) -> bool:
        """False if it was there already."""
        if event.number <= self.last_event(job):
            return False
        self._last_events[job] = event.number
        values = job, event.number, event.WhichOneof("body") or "unknown", time.time(), event.SerializeToString()
        self._write_later("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", *values)
        return True

    def last_event(self, job: str) -> int:
        if job not in self._last_events:
            query = "SELECT coalesce(max(number), 0) FROM events WHERE run = ? AND job = ?"
            self._last_events[job] = self._database.execute(query, [self.run, job]).fetchone()[0]
        return self._last_events[job]

    def has_open_job(self, plan: int) -> bool:
        self.flush()
        query = f"""
            SELECT 1 FROM jobs WHERE run = ? AND id {OF_PLAN} AND NOT EXISTS (
                SELECT 1 FROM events WHERE events.run = jobs.run AND job = id AND kind = 'finished'
            )"""
        return bool(self._database.execute(query, [self.run, *of_plan(plan)]).fetchone())

    def log(self, line: Log) -> None:
        self._write_later("INSERT INTO logs VALUES (?, ?, ?)", time.time(), line.SerializeToString())

    def end(self, status: str) -> None:
        try:
            values = [status, time.time(), self.run]
            self._database.write_later("UPDATE runs SET status = ?, ended = ? WHERE id = ?", values)
            self.flush()
        finally:
            # Once the claim is gone, another coordinator may be writing this run.
            self._database.drop_pending()
            self._claim.release()

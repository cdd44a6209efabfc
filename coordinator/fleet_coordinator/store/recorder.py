"""Writes one run into the store, each piece as it comes."""

import sqlite3
import time
from collections.abc import Mapping

from fleet_coordinator.store.claims import Claim
from fleet_coordinator.store.database import OF_PLAN, of_plan, transaction
from fleet_proto.agent_pb2 import Event, Welcome
from fleet_proto.evidence_pb2 import Log, Problem
from fleet_proto.records_pb2 import JobRecord, Plan, Run


class Recorder:
    def __init__(self, database: sqlite3.Connection, run: str, claim: Claim) -> None:
        self.run = run
        self._database = database
        self._claim = claim

    def _write(self, statement: str, *values: object) -> int:
        return self._database.execute(statement, [self.run, *values]).rowcount

    def amend(self, run: Run) -> None:
        self._database.execute("UPDATE runs SET record = ? WHERE id = ?", [run.SerializeToString(), self.run])

    def discard(self) -> None:
        """For a run that was refused before it had a plan."""
        with transaction(self._database):
            for table, column in (("logs", "run"), ("run_hosts", "run"), ("runs", "id")):
                self._write(f"DELETE FROM {table} WHERE {column} = ?")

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
        with transaction(self._database):
            self._write("REPLACE INTO plans VALUES (?, ?, ?)", plan.number, plan.SerializeToString())
            for cell, problem in (problems or {}).items():
                self.cell_failed(plan.number, cell, problem)

    def cell_failed(self, plan: int, cell: str, problem: Problem) -> None:
        """For a failure outside any trial."""
        self._write("REPLACE INTO failures VALUES (?, ?, ?, ?)", plan, cell, problem.SerializeToString())

    def job(self, job: JobRecord) -> None:
        self._write("INSERT INTO jobs VALUES (?, ?, ?)", job.id, job.SerializeToString())

    def event(self, job: str, event: Event) -> bool:
        """False if it was there already."""
        values = job, event.number, event.WhichOneof("body") or "unknown", time.time(), event.SerializeToString()
        return self._write("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?)", *values) == 1

    def last_event(self, job: str) -> int:
        query = "SELECT coalesce(max(number), 0) FROM events WHERE run = ? AND job = ?"
        return int(self._database.execute(query, [self.run, job]).fetchone()[0])

    def has_open_job(self, plan: int) -> bool:
        query = f"""
            SELECT 1 FROM jobs WHERE run = ? AND id {OF_PLAN} AND NOT EXISTS (
                SELECT 1 FROM events WHERE events.run = jobs.run AND job = id AND kind = 'finished'
            )"""
        return bool(self._database.execute(query, [self.run, *of_plan(plan)]).fetchone())

    def log(self, line: Log) -> None:
        self._write("INSERT INTO logs VALUES (?, ?, ?)", time.time(), line.SerializeToString())

    def end(self, status: str) -> None:
        try:
            self._database.execute(
                "UPDATE runs SET status = ?, ended = ? WHERE id = ?", [status, time.time(), self.run]
            )
        finally:
            self._claim.release()

"""Finds and reads runs, and keeps the saved hosts."""

import os
import time
from dataclasses import dataclass
from typing import Any

from fleet_coordinator.analysis.evidence import HostEvidence, PlanEvidence, RunEvidence
from fleet_coordinator.errors import InputError
from fleet_coordinator.home import Home
from fleet_coordinator.store.claims import Claim, is_claimed
from fleet_coordinator.store.database import open_database, transaction
from fleet_coordinator.store.recorder import Recorder
from fleet_proto.agent_pb2 import Event, Welcome
from fleet_proto.errors import as_text
from fleet_proto.evidence_pb2 import Log, Problem
from fleet_proto.records_pb2 import JobRecord, Plan, Run, SavedHost


@dataclass(frozen=True)
class LogEntry:
    # By the coordinator's clock.
    time: float
    # None for the coordinator's own lines.
    job: JobRecord | None
    event: Event


class Store:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._database = open_database(home.store)

    def close(self) -> None:
        self._database.close()

    @property
    def salt(self) -> str:
        """One for the whole store, so that a cell with a secret keeps its id and compile cache from run to run."""
        return str(self._database.execute("SELECT value FROM meta WHERE key = 'salt'").fetchone()[0])

    def begin_run(self, run: Run) -> Recorder:
        """Gives the run its id."""
        with transaction(self._database):
            while not run.id or self._database.execute("SELECT 1 FROM runs WHERE id = ?", [run.id]).fetchone():
                run.id = os.urandom(4).hex()
            claim = Claim(self.home.running, run.id)
            values = [run.id, run.name, time.time(), run.SerializeToString()]
            self._database.execute("INSERT INTO runs VALUES (?, ?, 'running', ?, NULL, ?)", values)
        return Recorder(self._database, run.id, claim)

    def run_ids(self, most: int = -1) -> list[str]:
        """The newest first."""
        return [run for (run,) in self._database.execute("SELECT id FROM runs ORDER BY started DESC LIMIT ?", [most])]

    def find_run(self, name: str) -> str:
        """From an id, a unique prefix of one, or "last"."""
        if name == "last":
            found = self.run_ids(1)
            if not found:
                raise InputError(f"there are no runs yet in {self.home.folder}", "start one with `fleet run SPEC`")
            return found[0]
        prefix = as_text(name).lower()
        query = "SELECT id, name FROM runs WHERE id >= ? AND id < ? ORDER BY started DESC LIMIT 11"
        matches = self._database.execute(query, [prefix, prefix + "~"]).fetchall() if prefix else []
        if not matches:
            raise InputError(f"no run has an id that starts with `{prefix}`", "`fleet runs` lists them")
        if len(matches) > 1:
            shown = ", ".join(f"{run} ({title})" for run, title in matches[:10]) + ", …" * (len(matches) > 10)
            raise InputError(f"`{prefix}` fits several runs: {shown}", "give more of the id")
        return str(matches[0][0])

    def load(self, run: str) -> RunEvidence:
        claimed = is_claimed(self.home.running, run)
        with transaction(self._database, "DEFERRED"):
            query = "SELECT status, started, ended, record FROM runs WHERE id = ?"
            status, started, ended, data = self._database.execute(query, [run]).fetchone()
            record = Run.FromString(data)
            hosts = {name: HostEvidence(name) for name in record.hosts}
            for name, welcome, problem in self._select("host, welcome, problem FROM run_hosts", run):
                hosts[name] = HostEvidence(
                    name, welcome and Welcome.FromString(welcome), problem and Problem.FromString(problem)
                )
            plans = self._plans(run)
        status = "interrupted" if status == "running" and not claimed else status
        return RunEvidence(record, status, started, ended, hosts, plans)

    def _select(self, what: str, run: str, rest: str = "") -> list[tuple[Any, ...]]:
        return self._database.execute(f"SELECT {what} WHERE run = ? {rest}", [run]).fetchall()

    def _jobs(self, run: str) -> dict[str, JobRecord]:
        return {
            job: JobRecord.FromString(data) for job, data in self._select("id, record FROM jobs", run, "ORDER BY rowid")
        }

    def _plans(self, run: str) -> list[PlanEvidence]:
        rows = self._select("number, record FROM plans", run, "ORDER BY number")
        plans = {number: PlanEvidence(Plan.FromString(data)) for number, data in rows}
        jobs = self._jobs(run)
        for job, data in self._select(
            "job, record FROM events", run, "AND kind NOT IN ('log', 'output') ORDER BY rowid"
        ):
            plans[jobs[job].plan].add(jobs[job], Event.FromString(data))
        for number, cell, data in self._select("plan, cell, record FROM failures", run):
            if cell in plans[number].cells:
                plans[number].cells[cell].problem = Problem.FromString(data)
        return list(plans.values())

    def logs(self, run: str) -> list[LogEntry]:
        """The coordinator's lines, the agents' lines and the trials' output, in the order of arrival."""
        with transaction(self._database, "DEFERRED"):
            jobs = self._jobs(run)
            own = self._select("time, record FROM logs", run)
            events = self._select(
                "received, job, record FROM events", run, "AND kind IN ('log', 'output') ORDER BY rowid"
            )
        entries = [LogEntry(when, None, Event(log=Log.FromString(data))) for when, data in own]
        entries += [LogEntry(when, jobs[job], Event.FromString(data)) for when, job, data in events]
        return sorted(entries, key=lambda entry: entry.time)

    def saved_hosts(self) -> dict[str, SavedHost]:
        rows = self._database.execute("SELECT name, record FROM hosts ORDER BY name")
        return {name: SavedHost.FromString(data) for name, data in rows}

    def save_host(self, host: SavedHost) -> None:
        self._database.execute("REPLACE INTO hosts VALUES (?, ?)", [host.name, host.SerializeToString()])

    def forget_host(self, name: str) -> None:
        self._database.execute("DELETE FROM hosts WHERE name = ?", [name])

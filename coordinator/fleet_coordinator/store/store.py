"""Finds and reads runs, and keeps the saved hosts."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_coordinator.home import Home
from fleet_coordinator.store import stored_runs
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.run_locks import Claim, all_claims, claimed_since, no_new_claims
from fleet_coordinator.store.sqlite.database import OF_PLAN, of_plan, open_database, transaction
from fleet_proto.errors import as_text
from fleet_proto.schema.agent_pb2 import Event, File, Welcome
from fleet_proto.schema.evidence_pb2 import Log, Problem
from fleet_proto.schema.records_pb2 import JobRecord, Plan, Run, SavedHost, StoredRun


@dataclass(frozen=True)
class LogEntry:
    # By the coordinator's clock.
    time: float
    # None for the coordinator's own lines.
    job: JobRecord | None
    event: Event


class Store:
    def __init__(self, home: Home, in_memory: bool = False) -> None:
        self.home = home
        self._database = open_database(None if in_memory else home.store)

    def close(self) -> None:
        self._database.close()

    @property
    def salt(self) -> str:
        """One for the whole store, so that a cell with a secret keeps its id and compile cache from run to run."""
        return str(self._database.execute("SELECT value FROM meta WHERE key = 'salt'").fetchone()[0])

    def begin_run(self, run: Run) -> Recorder:
        """Gives the run its id."""
        while not run.id or self._database.execute("SELECT 1 FROM runs WHERE id = ?", [run.id]).fetchone():
            run.id = os.urandom(4).hex()
        values = [run.id, run.name, time.time(), run.SerializeToString()]
        with self._claiming(run.id) as claim:
            self._database.execute("INSERT INTO runs VALUES (?, ?, 'running', ?, NULL, ?)", values)
        return Recorder(self._database, run.id, claim)

    def reopen_run(self, run: str) -> Recorder:
        """Hosts and builds that failed get another try. A cell whose own trial failed does not."""
        with self._claiming(run) as claim, transaction(self._database):
            self._database.execute("UPDATE runs SET status = 'running', ended = NULL WHERE id = ?", [run])
            self._database.execute("UPDATE run_hosts SET problem = NULL WHERE run = ?", [run])
            plans = (Plan.FromString(data) for (data,) in self._select("record FROM plans", run))
            built = [(run, cell.id) for plan in plans for cell in plan.cells if cell.HasField("recipe")]
            self._database.executemany("DELETE FROM failures WHERE run = ? AND cell = ?", built)
        return Recorder(self._database, run, claim)

    @contextmanager
    def _claiming(self, run: str) -> Iterator[Claim]:
        claim = Claim(self.home.running, run)
        try:
            yield claim
        except BaseException:
            claim.release()
            raise

    def running_since(self, run: str) -> float | None:
        return claimed_since(self.home.running, run)

    def claimed_runs(self) -> dict[str, float]:
        """The runs that are going on, those of other stores in this home too, and when each began or was resumed."""
        return all_claims(self.home.running)

    def no_run_begins(self) -> AbstractContextManager[None]:
        return no_new_claims(self.home.running)

    def imported_runs(self) -> set[str]:
        rows = self._database.execute("SELECT id, record FROM runs")
        return {run for run, data in rows if Run.FromString(data).is_imported}

    def all_plans(self) -> Iterator[tuple[str, Plan]]:
        return ((run, Plan.FromString(data)) for run, data in self._database.execute("SELECT run, record FROM plans"))

    def all_trial_files(self) -> Iterator[File]:
        for (data,) in self._database.execute("SELECT record FROM events WHERE kind IN ('kernels', 'collected')"):
            event = Event.FromString(data)
            yield from (*event.kernels.files, *event.collected.files)

    def run_ids(self, most: int = -1) -> list[str]:
        """The newest first."""
        return [run for (run,) in self._database.execute("SELECT id FROM runs ORDER BY started DESC LIMIT ?", [most])]

    def count_runs(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM runs").fetchone()[0])

    def headings(self, since: float = -1, until: float = math.inf) -> Iterator[tuple[str, str, str, float | None]]:
        """Each run's id, name, status and end, the newest first."""
        query = "SELECT id, name, status, ended FROM runs WHERE started >= ? AND started < ? ORDER BY started DESC"
        # All at once, because nobody can write to the store while a query is open.
        for run, name, status, ended in self._database.execute(query, [since, until]).fetchall():
            yield run, name, "interrupted" if status == "running" and not self.running_since(run) else status, ended

    def started(self, run: str) -> float | None:
        return next((when for (when,) in self._database.execute("SELECT started FROM runs WHERE id = ?", [run])), None)

    def whole_run(self, run: str) -> StoredRun:
        with transaction(self._database, "DEFERRED"):
            return stored_runs.read_run(self._database, run)

    def add_runs(self, runs: Iterable[StoredRun]) -> None:
        with transaction(self._database):
            for stored in (stored for stored in runs if self.started(stored.run.id) is None):
                stored_runs.write_run(self._database, stored)

    def latest_explanation(self, run: str) -> str | None:
        query = "SELECT record FROM runs WHERE id != ? AND instr(record, ?) ORDER BY started DESC"
        mentions = (Run.FromString(data) for (data,) in self._database.execute(query, [run, run.encode()]).fetchall())
        return next((other.id for other in mentions if other.explains == run), None)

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
        claimed = self.running_since(run)
        with transaction(self._database, "DEFERRED"):
            query = "SELECT status, started, ended, record FROM runs WHERE id = ?"
            status, started, ended, data = self._database.execute(query, [run]).fetchone()
            record = Run.FromString(data)
            hosts = {name: HostEvidence(name) for name in record.hosts}
            for name, welcome, problem in self._select("host, welcome, problem FROM run_hosts", run):
                hosts[name] = HostEvidence(
                    name, welcome and Welcome.FromString(welcome), problem and Problem.FromString(problem)
                )
            plans = [self._plan(run, number) for (number,) in self._select("number FROM plans", run, "ORDER BY number")]
        status = "interrupted" if status == "running" and not claimed else status
        return RunEvidence(record, status, started, ended, hosts, plans)

    def load_plan(self, run: str, number: int) -> PlanEvidence:
        with transaction(self._database, "DEFERRED"):
            return self._plan(run, number)

    def _select(self, what: str, run: str, rest: str = "", *values: object) -> list[tuple[Any, ...]]:
        return self._database.execute(f"SELECT {what} WHERE run = ? {rest}", [run, *values]).fetchall()

    def _plan(self, run: str, number: int) -> PlanEvidence:
        ((data,),) = self._select("record FROM plans", run, "AND number = ?", number)
        plan = PlanEvidence(Plan.FromString(data), self.home.files)
        for (data,) in self._select("record FROM jobs", run, f"AND id {OF_PLAN} ORDER BY rowid", *of_plan(number)):
            plan.add_job(JobRecord.FromString(data))
        rest = f"AND job {OF_PLAN} AND kind NOT IN ('log', 'output') ORDER BY rowid"
        for job, data in self._select("job, record FROM events", run, rest, *of_plan(number)):
            plan.add(plan.jobs[job], Event.FromString(data))
        for cell, data in self._select("cell, record FROM failures", run, "AND plan = ?", number):
            if cell in plan.cells:
                plan.cells[cell].problem = Problem.FromString(data)
        return plan

    def logs(self, run: str) -> list[LogEntry]:
        """The coordinator's lines, the agents' lines and the trials' output, in the order of arrival."""
        with transaction(self._database, "DEFERRED"):
            jobs = {job: JobRecord.FromString(data) for job, data in self._select("id, record FROM jobs", run)}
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

    def update_hosts(self, names: Collection[str], change: Callable[[SavedHost], None]) -> None:
        """As they are saved now, since another command may have changed or forgotten one in the meantime."""
        if any(name in names for name in self.saved_hosts()):
            with transaction(self._database):
                for host in self.saved_hosts().values():
                    if host.name in names:
                        change(host)
                        self.save_host(host)

    def forget_host(self, name: str) -> None:
        self._database.execute("DELETE FROM hosts WHERE name = ?", [name])

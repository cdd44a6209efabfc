"""Reads and writes the runs and the saved hosts in FLEET_HOME."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_coordinator.home import Home
from fleet_coordinator.store import stored_runs
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.run_locks import RunLock, lock_folder, locked_runs, locked_since
from fleet_coordinator.store.sqlite.database import StoreError
from fleet_coordinator.store.sqlite.opening import job_range, open_file, open_in_memory
from fleet_proto.errors import as_text
from fleet_proto.protocol import returned_files
from fleet_proto.schema.agent_pb2 import Event, File, Welcome
from fleet_proto.schema.evidence_pb2 import Log, Problem
from fleet_proto.schema.records_pb2 import JobRecord, Plan, Run, SavedHost, StoredRun


class Heading(NamedTuple):
    """What is known of a run without loading its evidence."""

    id: str
    name: str
    status: str
    ended: float | None


@dataclass(frozen=True)
class LogEntry:
    # When the coordinator received the line.
    time: float
    # None for the coordinator's own lines.
    job: JobRecord | None
    event: Event


@contextmanager
def open_store(home: Home | None = None) -> Iterator["Store"]:
    """Opens the user's store. A StoreError inside the block comes out as a FleetError that says what to do."""
    try:
        with closing(Store(home or Home.find())) as store:
            yield store
    except StoreError as error:
        raise error.to_user_error() from None


class Store:
    def __init__(self, home: Home, in_memory: bool = False) -> None:
        self.home = home
        self._database = open_in_memory(home.store) if in_memory else open_file(home.store)

    def close(self) -> None:
        self._database.close()

    @property
    def salt(self) -> str:
        """The salt of secrets' placeholders. All runs share it, so a cell with a secret keeps its id and its caches."""
        return str(self._database.value("SELECT value FROM meta WHERE key = 'salt'"))

    def begin_run(self, run: Run) -> Recorder:
        """Stores a new run, and sets `run.id`."""
        while not run.id or self.started(run.id) is not None:
            run.id = os.urandom(4).hex()
        values = run.id, run.name, time.time(), run.SerializeToString()
        with self._locking(run.id) as lock:
            self._database.execute("INSERT INTO runs VALUES (?, ?, 'running', ?, NULL, ?)", *values)
        return Recorder(self._database, run.id, lock)

    def reopen_run(self, run: str) -> Recorder:
        """Marks a run as running again. Failed hosts and builds get another try; failed trials stay on record."""
        with self._locking(run) as lock, self._database.transaction():
            self._database.execute("UPDATE runs SET status = 'running', ended = NULL WHERE id = ?", run)
            self._database.execute("UPDATE run_hosts SET problem = NULL WHERE run = ?", run)
            plans = (Plan.FromString(data) for (data,) in self._select("record FROM plans", run))
            for cell in (cell for plan in plans for cell in plan.cells if cell.HasField("recipe")):
                self._database.execute("DELETE FROM failures WHERE run = ? AND cell = ?", run, cell.id)
        return Recorder(self._database, run, lock)

    @contextmanager
    def _locking(self, run: str) -> Iterator[RunLock]:
        """Locks a run, and keeps it locked after the block unless the block fails."""
        lock = RunLock(self.home.running, run)
        try:
            yield lock
        except BaseException:
            lock.release()
            raise

    def running_runs(self) -> dict[str, float]:
        """Returns when each running run began or was resumed, by its id. Runs of in-memory stores are included."""
        return locked_runs(self.home.running)

    def blocking_new_runs(self) -> AbstractContextManager[None]:
        return lock_folder(self.home.running)

    def imported_runs(self) -> set[str]:
        rows = self._database.stream("SELECT id, record FROM runs")
        return {run for run, data in rows if Run.FromString(data).is_imported}

    def all_plans(self) -> Iterator[tuple[str, Plan]]:
        return ((run, Plan.FromString(data)) for run, data in self._database.stream("SELECT run, record FROM plans"))

    def all_trial_files(self) -> Iterator[File]:
        kinds = [body.name for body in Event.DESCRIPTOR.fields if _has_files(body.message_type)]
        query = f"SELECT record FROM events WHERE kind IN ({', '.join('?' for _ in kinds)})"
        for (data,) in self._database.stream(query, *kinds):
            yield from returned_files(Event.FromString(data))

    def run_ids(self, limit: int = -1) -> list[str]:
        """Returns the runs' ids, newest first."""
        return [run for (run,) in self._database.execute("SELECT id FROM runs ORDER BY started DESC LIMIT ?", limit)]

    def count_runs(self) -> int:
        return int(self._database.value("SELECT count(*) FROM runs"))

    def headings(self, since: float = -1, until: float = math.inf) -> Iterator[Heading]:
        """Yields the headings of the runs that started between two times, newest first."""
        query = "SELECT id, name, status, ended FROM runs WHERE started >= ? AND started < ? ORDER BY started DESC"
        for run, name, status, ended in self._database.execute(query, since, until):
            is_abandoned = status == "running" and not locked_since(self.home.running, run)
            yield Heading(run, name, "interrupted" if is_abandoned else status, ended)

    def started(self, run: str) -> float | None:
        """Returns when a run started, or None if the store has no such run."""
        started: float | None = self._database.value("SELECT started FROM runs WHERE id = ?", run)
        return started

    def record(self, run: str) -> Run:
        return Run.FromString(self._database.value("SELECT record FROM runs WHERE id = ?", run))

    def whole_run(self, run: str) -> StoredRun:
        with self._database.transaction("DEFERRED"):
            return stored_runs.read_run(self._database, run)

    def state(self, run: str) -> stored_runs.RunState | None:
        return stored_runs.read_state(self._database, run)

    def is_update(self, stored: StoredRun) -> bool:
        """Whether the store has imported this run in an earlier state, such as before it was resumed."""
        own = self.state(stored.run.id)
        offered = stored_runs.RunState.of_run(stored)
        return own is not None and own < offered and self.record(stored.run.id).is_imported

    def add_runs(self, runs: Iterable[StoredRun]) -> None:
        """Stores the runs that are not here yet, and later states of imported ones, in one transaction."""
        with self._database.transaction():
            for stored in runs:
                if self.is_update(stored):
                    stored_runs.delete_run(self._database, stored.run.id)
                if self.started(stored.run.id) is None:
                    stored_runs.write_run(self._database, stored)

    def latest_explanation(self, run: str) -> str | None:
        query = "SELECT record FROM runs WHERE id != ? AND instr(record, ?) ORDER BY started DESC"
        mentions = (Run.FromString(data) for (data,) in self._database.execute(query, run, run.encode()))
        return next((other.id for other in mentions if other.explains == run), None)

    def bisections_for(self, run: str) -> list[str]:
        """Returns the bisections that followed an explanation with --deep, or a suite's survey, oldest first."""
        query = "SELECT record FROM runs WHERE instr(record, ?) ORDER BY started"
        mentions = (Run.FromString(data) for (data,) in self._database.execute(query, run.encode()))
        return [other.id for other in mentions if run in (other.bisection.deepens.explanation, other.bisection.survey)]

    def find_own_run(self, name: str) -> str:
        """Like `find_run`, but "last" passes over imported runs, unless there are no others."""
        own = (run for run in (self.run_ids() if name == "last" else ()) if not self.record(run).is_imported)
        return next(own, None) or self.find_run(name)

    def find_run(self, name: str) -> str:
        """Returns the id of the run that `name` stands for: an id, a unique prefix of an id, or "last"."""
        if name == "last":
            found = self.run_ids(1)
            if not found:
                raise InputError(f"there are no runs yet in {self.home.folder}", "start one with `fleet run SPEC`")
            return found[0]
        prefix = as_text(name).lower()
        query = "SELECT id, name FROM runs WHERE id >= ? AND id < ? ORDER BY started DESC LIMIT 11"
        matches = self._database.execute(query, prefix, prefix + "~") if prefix else []
        if not matches:
            raise InputError(f"no run has an id that starts with `{prefix}`", "`fleet runs` lists them")
        if len(matches) > 1:
            shown = ", ".join(f"{run} ({title})" for run, title in matches[:10]) + (", …" if len(matches) > 10 else "")
            raise InputError(f"`{prefix}` fits several runs: {shown}", "give more of the id")
        return str(matches[0][0])

    def load(self, run: str) -> RunEvidence:
        """Returns a run as it was stored. The first release stored secrets in clear, so mask it before showing it."""
        is_locked = locked_since(self.home.running, run)
        with self._database.transaction("DEFERRED"):
            query = "SELECT status, started, ended, record FROM runs WHERE id = ?"
            ((status, started, ended, data),) = self._database.execute(query, run)
            record = Run.FromString(data)
            hosts = {name: HostEvidence(name) for name in record.hosts}
            for name, welcome, problem in self._select("host, welcome, problem FROM run_hosts", run):
                hosts[name] = HostEvidence(
                    name, welcome and Welcome.FromString(welcome), problem and Problem.FromString(problem)
                )
            plans = [self._plan(run, number) for (number,) in self._select("number FROM plans", run, "ORDER BY number")]
            built = self._select("record FROM events", run, "AND job BETWEEN ? AND ? AND kind = 'built'", *job_range(0))
        status = "interrupted" if status == "running" and not is_locked else status
        builds = sum(Event.FromString(data).built.is_new for (data,) in built)
        evidence = RunEvidence(record, status, started, ended, hosts, plans, builds=builds)
        if record.host_groups:
            evidence.set_members_apart()
        return evidence

    def load_plan(self, run: str, number: int) -> PlanEvidence:
        with self._database.transaction("DEFERRED"):
            return self._plan(run, number)

    def _select(self, what: str, run: str, rest: str = "", *values: object) -> list[Any]:
        return self._database.execute(f"SELECT {what} WHERE run = ? {rest}", run, *values)

    def _plan(self, run: str, number: int) -> PlanEvidence:
        ((data,),) = self._select("record FROM plans", run, "AND number = ?", number)
        plan = PlanEvidence.empty(Plan.FromString(data))
        jobs = job_range(number)
        for (data,) in self._select("record FROM jobs", run, "AND id BETWEEN ? AND ? ORDER BY rowid", *jobs):
            plan.add_job(JobRecord.FromString(data))
        rest = "AND job BETWEEN ? AND ? AND kind NOT IN ('log', 'output') ORDER BY rowid"
        for job, data in self._select("job, record FROM events", run, rest, *jobs):
            plan.add(plan.jobs[job], Event.FromString(data))
        for cell, data in self._select("cell, record FROM failures", run, "AND plan = ?", number):
            if cell in plan.cells:
                plan.cells[cell].problem = Problem.FromString(data)
        return plan

    def logs(self, run: str) -> list[LogEntry]:
        """Returns the coordinator's lines, the agents' lines and the trials' output, in the order of arrival."""
        with self._database.transaction("DEFERRED"):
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
        self._database.execute("REPLACE INTO hosts VALUES (?, ?)", host.name, host.SerializeToString())

    def update_hosts(self, names: Collection[str], change: Callable[[SavedHost], None]) -> None:
        """Changes the named hosts as they are saved now, so that another command's edit or removal is not undone."""
        if any(name in names for name in self.saved_hosts()):
            with self._database.transaction():
                for host in self.saved_hosts().values():
                    if host.name in names:
                        change(host)
                        self.save_host(host)

    def forget_host(self, name: str) -> None:
        self._database.execute("DELETE FROM hosts WHERE name = ?", name)


def _has_files(message: Any) -> bool:
    return message is not None and any(field.message_type is File.DESCRIPTOR for field in message.fields)

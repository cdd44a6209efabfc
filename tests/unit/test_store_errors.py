"""What the store's callers see when SQLite fails."""

import contextlib
import sqlite3

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.home import Home
from fleet_coordinator.store.sqlite import database
from fleet_coordinator.store.sqlite.database import StoreError
from fleet_coordinator.store.store import Store, open_store
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import Log
from fleet_proto.schema.records_pb2 import Run


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT_SECONDS", 0)
    return Home(tmp_path)


@contextlib.contextmanager
def locked(home):
    with contextlib.closing(sqlite3.connect(home.store)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


def test_a_locked_store_is_not_taken_for_a_cells_failure_and_loses_no_write(home):
    with contextlib.closing(Store(home)) as store:
        recorder = store.begin_run(Run(name="locked"))
        recorder.log(Log(event="kept"))
        with locked(home), pytest.raises(StoreError) as raised:
            recorder.flush()
        assert not isinstance(raised.value, FleetError)
        recorder.end("complete")
        assert [entry.event.log.event for entry in store.logs(recorder.run)] == ["kept"]


def test_a_command_is_told_what_to_do_about_a_locked_store(home):
    with pytest.raises(InputError, match="database is locked") as raised, open_store(home) as store, locked(home):
        store.run_ids()
    assert "end the command that is using it" in raised.value.hint


def test_a_command_is_told_what_to_do_about_a_damaged_store(home):
    home.store.write_bytes(b"not SQLite" * 200)
    with pytest.raises(InputError, match="not a database") as raised, open_store(home):
        pass
    assert "move it aside" in raised.value.hint

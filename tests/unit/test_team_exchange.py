"""The addresses of a team's store, and what `push` and `pull` make of odd stores and runs."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from fsspec.implementations.local import LocalFileSystem

from fleet_coordinator.errors import InputError
from fleet_coordinator.home import Home
from fleet_coordinator.sharing.importing import import_archive
from fleet_coordinator.sharing.team import exchange
from fleet_coordinator.sharing.team.addresses import read_address
from fleet_coordinator.sharing.team.remotes import Remote, RemoteFailed, open_remote
from fleet_coordinator.store.store import Store
from fleet_proto.schema.records_pb2 import Run, StoredRun

QUIET = SimpleNamespace(report=lambda _: None)
A, B = "aaaaaaaa", "bbbbbbbb"


@pytest.fixture
def member(tmp_path):
    """Makes a member's store. Its runs have no trials, and end at `ended`."""

    def make(name, *runs, ended=20, **fields):
        (tmp_path / name).mkdir()
        store = stack.enter_context(contextlib.closing(Store(Home(tmp_path / name))))
        records = [Run(id=run, hosts=["local"], **fields) for run in runs]
        store.add_runs(StoredRun(run=record, status="partial", started=10, ended=ended) for record in records)
        return store

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def team(tmp_path):
    async def call(action, store, *arguments):
        async with open_remote(str(tmp_path / "team"), {}, QUIET) as remote:
            return await action(store, remote, *arguments, QUIET)

    return SimpleNamespace(
        push=lambda store, *runs: asyncio.run(call(exchange.push, store, runs)),
        pull=lambda store: asyncio.run(call(exchange.pull, store)),
        archives=lambda: sorted((tmp_path / "team/runs").iterdir()),
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("s3://key:hunter/hunter@team/perf", "credentials"),
        ("s3://team/perf?secret=hunter", "query"),
        ("s3://", "no bucket"),
        ("s3://localhost:9000/team", "no bucket"),
        ("ssh://me:hunter@box/runs", "credentials"),
        ("ssh://me:hunter/hunter@box/runs", "credentials"),
        ("ssh://me:12/hunter@box/runs", "credentials"),
        ("ssh://box:runs/ours", "no host"),
        ("ssh://box/", "no folder"),
        ("file://other/runs", "this machine"),
        ("hunter@box:runs", "that form"),
        ("x/y://z", "that form"),
        ("", "no store"),
    ],
)
def test_a_wrong_address_is_refused_without_being_quoted(text, reason, monkeypatch):
    monkeypatch.setenv("FLEET_REMOTE", "/elsewhere")
    with pytest.raises(InputError, match=reason) as refusal:
        read_address(text)
    assert "hunter" not in refusal.value.message + refusal.value.hint


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ssh://me@example.org@[::1]:22/~/a@b", ("ssh", "me@example.org@[::1]:22", "/~/a@b")),
        ("S3://team", ("s3", "team", "")),
        ("file:///our%20runs", ("file", "", "/our runs")),
        ("/our%20runs?#", ("file", "", "/our%20runs?#")),
    ],
)
def test_an_address_has_its_parts(text, parts):
    address = read_address(text)
    assert (address.scheme, address.server, address.path) == parts


def test_a_file_systems_error_shows_no_password():
    with pytest.raises(RemoteFailed) as failure, Remote("s3://team", None, "").reporting("read"):
        raise ValueError("Invalid endpoint: http://me:hunter2@bad_host")
    assert "hunter2" not in failure.value.message


def test_a_run_that_is_being_explained_waits_for_the_next_push(member, team):
    store = member("author", A, B)
    explaining = store.begin_run(Run(hosts=["local"], explains=A))
    pushed = team.push(store)
    assert (pushed.new_runs, pushed.skipped, len(pushed.notes)) == ([B], {}, 2)
    assert explaining.run in team.push(store, A).skipped[A]


def test_an_archive_under_a_wrong_name_changes_nothing(member, team):
    team.push(member("author", A))
    (archive,) = team.archives()
    archive.rename(archive.with_name(archive.name.replace(A, B)))
    reader = member("reader")
    assert [*team.pull(reader).skipped.values()] == ["it does not hold the run that its name says"]
    assert reader.run_ids() == []


@pytest.mark.parametrize("method", [12, 14, 93])
def test_damage_that_names_another_compression_is_skipped(member, team, method):
    team.push(member("author", A, B))
    archive = team.archives()[0]
    data = bytearray(archive.read_bytes())
    data[data.index(b"PK\x01\x02") + 10] = method
    archive.write_bytes(data)
    pulled = team.pull(member("reader"))
    assert (pulled.new_runs, [*pulled.skipped]) == ([B], [archive.name])


def test_a_later_state_with_no_more_events_is_known_as_later(member, team):
    early, reader = member("early", A), member("reader")
    team.push(early)
    team.pull(reader)
    team.push(member("late", A, ended=30))
    latest = team.archives()[-1]
    assert import_archive(reader, latest).outdated_runs == import_archive(early, latest).outdated_runs == [A]
    assert "later state" in team.pull(early).notes[0]
    latest.write_bytes(b"")
    pulled = team.pull(reader)
    assert (pulled.unchanged, [*pulled.skipped]) == (0, [latest.name])


def test_a_pull_ends_when_the_store_is_lost(member, team, monkeypatch):
    def fail(*_, **__):
        monkeypatch.setattr(LocalFileSystem, "_strip_protocol", fail)
        raise OSError("Host is down")

    team.push(member("author", A, B))
    monkeypatch.setattr(LocalFileSystem, "get_file", fail)
    with pytest.raises(RemoteFailed, match="Host is down"):
        team.pull(member("reader"))


def test_a_push_to_a_full_disk_leaves_no_file(member, team, monkeypatch):
    def fill(self, source, target, **_):
        self.touch(target)
        raise OSError("No space left on device")

    monkeypatch.setattr(LocalFileSystem, "put_file", fill)
    with pytest.raises(RemoteFailed, match="No space"):
        team.push(member("author", A))
    assert team.archives() == []

"""Which names `load.host` takes, what its client sends, and what an archive may say of it."""

import asyncio
from types import SimpleNamespace

import pytest

from fleet_agent.server import load_clients
from fleet_agent.trials.servers import requests
from fleet_coordinator.errors import InputError
from fleet_coordinator.runs.load_hosts import move_load, repeated_load_host
from fleet_coordinator.sharing.anonymous import Aliases
from fleet_coordinator.spec.load import load_spec
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Errand, File
from fleet_proto.schema.records_pb2 import Cell, Plan, Run, SavedHost, StoredRun
from fleet_proto.values import from_table, to_table

SAVED = {
    "one": SavedHost(name="one", tags=["sole", "both"]),
    "two": SavedHost(name="two", tags=["both"]),
    "nodes": SavedHost(name="nodes", via="srun -N 2"),
}


def client_of(name, folder):
    path = folder / "spec.toml"
    path.write_text(f'hosts = ["one"]\ngroups.pair = ["one", "two"]\nserver.command = "serve"\nload.host = "{name}"')
    (draft,) = load_spec(path, Secrets("salt"), saved=SAVED).cells("one", "x86_64")
    return draft.settings.load["host"]


def test_a_tag_is_stored_as_its_host_and_any_other_name_as_it_stands(tmp_path):
    assert [client_of(name, tmp_path) for name in ("tag:sole", "me@far")] == ["one", "me@far"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("tag:both", "is 2 hosts"), ("tag:none", "no saved host"), ("pair", "not one machine"), ("nodes", "not one")],
)
def test_a_name_that_is_not_one_machine_is_refused(name, message, tmp_path):
    with pytest.raises(InputError, match=f"load.host: .*{message}"):
        client_of(name, tmp_path)


def test_a_host_may_not_load_both_itself_and_a_host_that_it_is_compared_with(tmp_path):
    path = tmp_path / "spec.toml"
    path.write_text('hosts = ["one", "two"]\nserver.command = "serve"\nload.host = "one"\n')
    with pytest.raises(InputError, match="`one` would load two over the network"):
        load_spec(path, Secrets("salt"), saved=SAVED)
    path.write_text(path.read_text() + 'host.one.load.host = "two"')
    assert load_spec(path, Secrets("salt"), saved=SAVED).hosts == ["one", "two"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_far_client_sends_json_as_the_server_has_announced_it(encoding, tmp_path, monkeypatch):
    async def echo(_endpoint, request, _timeout):
        return requests.Reply(200, request)

    (path := tmp_path / "body.json").write_text('"é"', encoding)
    monkeypatch.setattr(load_clients, "cached", lambda *_: path)
    monkeypatch.setattr(requests, "send", echo)
    errand = Errand(once=1, request=b"head ", body=File(path=path.name))
    assert asyncio.run(load_clients._Client(None, None, None)._run(errand)).reply.body == 'head "é"'.encode()


def test_an_archive_cannot_name_a_client_in_its_settings_alone():
    cell = Cell(settings=to_table({"load": {"host": "stranger"}}))
    plans = [SimpleNamespace(plan=Plan(cells=[cell]))]
    with pytest.raises(InputError, match="stranger is not saved here"):
        repeated_load_host(SimpleNamespace(run=Run(is_imported=True), plans=plans, all_plans=plans), None, SAVED)
    move_load(cell, "one")
    assert from_table(cell.settings)["load"]["host"] == "one"


def test_an_anonymous_archive_hides_the_addresses_that_peers_print(tmp_path):
    stored = StoredRun()
    output, problem = stored.events.add().event.output, stored.events.add().event.finished.problem
    output.text = '198.51.100.7:40312 - "GET /" on 0.0.0.0:80, master_addr=203.0.113.9. cusparse 12.5.8.93'
    problem.last_lines.append("203.0.113.9:4567: No route to host")
    Aliases([stored], {}, tmp_path).apply(stored)
    assert output.text == 'address-1:40312 - "GET /" on 0.0.0.0:80, master_addr=address-2. cusparse 12.5.8.93'
    assert problem.last_lines == ["address-2:4567: No route to host"]

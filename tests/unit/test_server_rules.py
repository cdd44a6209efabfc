"""The settings of a server and its load, the sums over its requests, and the limits that void its latencies."""

import array
from pathlib import Path
from types import SimpleNamespace

import pytest

from fleet_agent.host.logins import Login
from fleet_agent.trials import context
from fleet_agent.trials.servers.generator import Burst
from fleet_agent.trials.servers.process import client_cpus
from fleet_agent.trials.servers.tally import Tally
from fleet_coordinator.analysis.hotspots.serving import of_serving_processes
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.load_limits import limit_of
from fleet_coordinator.evidence.series import samples
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.settings.keys import read_layer
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_coordinator.spec.settings.servers import check_server
from fleet_coordinator.spec.values import Field
from fleet_proto.latencies import histogram
from fleet_proto.schema.agent_pb2 import Load, Recipe, Server, Trial
from fleet_proto.schema.evidence_pb2 import LoadResult, Profile, Series, TrialResult, Usage
from fleet_proto.series import P50, P99, THROUGHPUT

SERVER = 'server.command = "serve"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('load.path = "/"', "needs a `server`"),
        (SERVER, "has no client"),
        ('server.ready = "/"\nload.path = "/"', "has no `command`"),
        (SERVER + 'load.path = "/"\ncommand = "x"', "both clients"),
        (SERVER + 'load.path = "/"\nmetrics.x = "1"', "not for `load`"),
        (SERVER + 'load.path = "http://elsewhere.invalid/"', "name no host"),
        (SERVER + 'load.path = "//elsewhere.invalid/"', "name no host"),
        (SERVER + 'load.path = "/a b"', "holds a space"),
        (SERVER + 'server.ready = "Listening"', "a table with a pattern"),
        (SERVER + "load.rate = 0", "requests a second"),
        (SERVER + "load.conections = 2", "unknown key"),
        (SERVER + 'load.body = "{}"', "a file's path"),
        (SERVER + 'load.body = "latin.json"', "is not in UTF-8"),
        (SERVER + 'load.body = "broken.json"', "is not JSON: .* line"),
        (SERVER + 'load.headers.A = "x\\r\\nB: y"', "cannot be a header"),
    ],
)
def test_a_bad_setting_is_refused(text, message, tmp_path):
    (tmp_path / "latin.json").write_text('"é"', encoding="latin-1")
    (tmp_path / "broken.json").write_bytes(b'{"a": 1,\r\n}')

    def read():
        layer = read_layer(Field(toml.parse(text, Path("spec.toml")), "spec.toml", (), tmp_path))
        check_server(vars(Settings.from_layers([layer])))

    with pytest.raises(InputError, match=message):
        read()


def burst_of(rows):
    return Burst(*(array.array("d", column) for column in zip(*rows, strict=True)), cpu_seconds=0)


def one_connection(services, rate=0):
    """The rows of requests that take these seconds each."""
    free = 1.0
    for number, seconds in enumerate(services):
        due = 1 + number / rate if rate else free
        yield free, due, max(free, due), (free := max(free, due) + seconds)


@pytest.mark.parametrize("rate", [0, 100])
def test_one_long_stall_among_a_thousand_requests_shows_in_p99(rate):
    tally = Tally(Load(connections=1, rate=rate))
    requests, busy = tally.add(burst_of(one_connection([*[0.002] * 500, 1, *[0.002] * 499], rate)), 10)
    trial = tally.details()
    assert (requests, busy) == (1000, pytest.approx(2.998))
    assert samples(trial, THROUGHPUT) == [pytest.approx(rate or 1000 / 2.998)]
    assert samples(trial, P50) == [pytest.approx(0.002)]
    assert samples(trial, P99)[0] > 0.9
    assert histogram([trial])[-1][0] == pytest.approx(1, rel=0.005)


@pytest.mark.parametrize(
    ("rate", "changes", "limit"),
    [
        (0, {}, ""),
        (0, {"client_cpu_seconds": 1.7}, "client"),
        (0, {"client_cpu_seconds": 1.0, "shares_cpus": True}, "client"),
        (200, {"queued": 0.9, "client_quota": 0.1}, "client"),
        (100, {"client_delay": 0.008}, "client"),
        (200, {"queued": 0.9}, "capacity"),
        (110, {"queued": 0.1}, ""),
    ],
)
def test_the_limit_of_a_load(rate, changes, limit):
    load = LoadResult(**{"requests": 100, "seconds": 1, "client_cpus": 2, "client_cpu_seconds": 0.1} | changes)
    trial = TrialResult(load=load, usage=Usage(user_seconds=0.8), series=[Series(name=str(P50), samples=[0.01])])
    assert limit_of(trial, Load(connections=4, rate=rate)) == limit


@pytest.mark.parametrize(
    ("count", "asked", "servers", "clients"),
    [
        (2, [], [0, 1], [0, 1]),
        (4, [], [0, 1, 2], [3]),
        (32, [], [*range(28)], [28, 29, 30, 31]),
        (4, [1, 2], [1, 2], [0, 3]),
        (2, [0, 1], [0, 1], [0, 1]),
    ],
)
def test_the_client_keeps_off_the_servers_cpus_where_there_are_enough(count, asked, servers, clients):
    login = Login({}, [*range(count)])
    cpus = context._choose_cpus(Trial(recipe=Recipe(server=Server(), cpus=asked)), login)
    assert (cpus, client_cpus(SimpleNamespace(login=login, cpus=cpus))) == (servers, clients)


WORKER = {"app.py": 60, "socket.py": 40}


@pytest.mark.parametrize(
    ("waited", "parent", "child", "kept"),
    [
        # py-spy's pauses make a supervisor seem awake for a quarter of the time.
        (0.72, {"arbiter.py": 100}, WORKER, {"app.py", "socket.py", "client.py"}),
        (0.1, {"model.py": 100}, WORKER, {"model.py", "app.py", "socket.py", "client.py"}),
        (
            0.95,
            {"app.py": 100},
            {"threading.py": 9, "queue.py": 9},
            {"app.py", "threading.py", "queue.py", "client.py"},
        ),
    ],
)
def test_only_a_supervisor_gives_way_to_its_workers(waited, parent, child, kept):
    profile = Profile()
    processes = ("server", False, parent), ("server", True, child), ("client", False, {"client.py": 100})
    for place, (name, is_worker, stacks) in enumerate(processes):
        profile.processes.add(name=name, is_worker=is_worker, waited=0 if place else waited)
        for file, count in stacks.items():
            profile.stacks.add(functions=[len(profile.functions)], samples=count, process=place)
            profile.functions.add(file=file)
    assert {profile.functions[stack.functions[0]].file for stack in of_serving_processes(profile).stacks} == kept

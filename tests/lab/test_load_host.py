"""A server on one lab host, under load from another."""

import contextlib
import zipfile

import pytest

from tests.rig.fleet import Fleet, cell, wait_for, warnings_of
from tests.rig.lab import unavailable
from tests.rig.servers import SERVED, SERVER
from tests.rig.workloads import unprofiled

pytestmark = pytest.mark.skipif(unavailable() is not None, reason=str(unavailable()))

# It listens on all addresses, and notes where each connection comes from.
OPEN_SERVER = SERVER.replace('"127.0.0.1"', 'get("ADDRESS", "0.0.0.0")').replace(
    "    do_POST = do_GET\n",
    """    do_POST = do_GET

    def setup(self):
        super().setup()
        with open("/scratch/peers", "a") as peers:
            print(self.client_address[0], file=peers)
""",
)


def spec_of(server, client, rest):
    load = f'load = {{ path = "/work", body = "body.json", connections = 2, duration = 0.25, host = "{client}" }}'
    return f'hosts = ["{server}"]\n{SERVED}{load}\n{rest}'


@pytest.fixture(autouse=True)
def _files(fleet):
    fleet.write("serve.py", OPEN_SERVER)
    fleet.write("body.json", '{"word": "echoed"}')


def peers_of(host):
    """Returns the addresses that have connected since the last call."""
    notes = host.scratch / "peers"
    found = set(notes.read_text().split())
    notes.unlink()
    return found


def assert_nothing_left(*hosts):
    def left():
        commands = [command for host in hosts for _, command in host.processes() if "server.daemon" not in command]
        sockets = [line.split() for host in hosts for line in host.run("cat /proc/net/tcp").stdout.splitlines()]
        ports = [fields[1] for fields in sockets if fields[3] == "0A" and fields[1][-4:] != "0016"]
        return commands + ports + [name for host in hosts for name in host.run("ls -d /tmp/fleet-*").stdout.split()]

    with contextlib.suppress(AssertionError):
        wait_for(lambda: not left(), 60)
    assert left() == []


def test_the_load_comes_from_the_named_host_whose_name_an_archive_can_hide_and_cannot_impose(fleet, lab, tmp_path):
    server, client = lab.add_many(["shop", "zq7"])
    variants = """measure.rounds = 2
        variants.a = {}
        variants.b = { env.SECONDS_A_REQUEST = 0.06, load.body = "other.json" }"""
    fleet.write("other.json", '{"word": "another"}')
    document = fleet.run(spec_of("shop", "zq7", variants), "--set", "load.host=zq7")
    assert peers_of(server) == {client.address}
    compared = {each["metric"]: each for each in document["comparisons"] if each["primary"]}
    assert (compared["metric:p50"]["verdict"], compared["metric:p50"]["method"]) == ("slower", "alternating")
    hot = compared["metric:throughput"]["hotspots"]
    assert any(each["level"] == "python" and each["process"] == "server" for each in hot)
    slow = cell(document, "b", "shop")
    assert slow["setup_seconds"] > 0 < slow["peak_rss_bytes"]
    assert slow["libraries"]
    assert all(word in warnings_of(document, "different-values") for word in ("echoed", "another"))
    assert not list(client.home.glob(".fleet-agent/shared/envs/*/"))
    assert_nothing_left(server, client)

    fleet("export", document["run"], "-o", "named.fleet")
    fleet("export", document["run"], "--anonymous", "-o", "hidden.fleet")
    for name, is_named in (("named.fleet", True), ("hidden.fleet", False)):
        with zipfile.ZipFile(fleet.folder / name) as archive:
            assert any(b"zq7" in archive.read(entry) for entry in archive.namelist()) == is_named

    stranger = Fleet(tmp_path / "stranger")
    stranger("import", fleet.folder / "named.fleet")
    refusal = stranger("rerun", document["run"], "--host", "local", status=2).err
    assert "its client's host zq7 is not saved here" in refusal
    fleet("rerun", document["run"], "--load-host", "shop")
    assert peers_of(server) == {"127.0.0.1"}


def test_each_way_of_failing_is_named_and_can_be_resumed(fleet, lab):
    server, client = lab.add_many(["back", "front"])
    variants = f"""{unprofiled(1)}\nmeasure.alternate = false
        variants.hidden.env.ADDRESS = "127.0.0.1"
        variants.errors.env = {{ STATUS = 500, GOOD_REPLIES = 2 }}"""
    errors = {
        each["variant"]: each["error"] for each in fleet.run(spec_of("back", "front", variants), status=3)["cells"]
    }
    assert "listens only on loopback" in errors["hidden"]
    assert "0.0.0.0" in errors["hidden"]
    assert "answered POST /work with status 500 under load" in errors["errors"]

    assert client.run(f"ip route add prohibit {server.address}", user="root").returncode == 0
    spec = spec_of("back", "front", unprofiled(3))
    document = fleet.run(spec, "--set", "load.duration=1", status=3)
    assert "the client's host, front, cannot reach the server's" in document["hosts"][0]["error"]
    client.run(f"ip route delete prohibit {server.address}", user="root")

    peers_of(server)
    resumed = fleet.start("resume", document["run"], "--json", variables={"FLEET_RECONNECT_SECONDS": "1"})
    wait_for((server.scratch / "peers").exists)
    client.stop()
    error = fleet.finish(resumed, status=3).json["hosts"][0]["error"]
    assert error.startswith("the client's host, front: the connection was lost")
    assert_nothing_left(server)

    client.power_on()
    opposite = fleet.start("run", fleet.write("opposite.toml", spec_of("front", "back", unprofiled(6))))
    assert cell(fleet("resume", document["run"], "--json").json, host="back")["trials"] == 3
    fleet.finish(opposite, status=0)
    assert_nothing_left(server, client)

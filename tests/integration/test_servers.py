"""Servers under fleet's load, and under a client of the user's own."""

import gzip
import json
import socket

import pytest

from tests.rig.fleet import cell, is_alive, wait_for, warning_kinds, warnings_of
from tests.rig.paths import RIG
from tests.rig.servers import SERVED, SERVER
from tests.rig.traces import H100
from tests.rig.wheels import make_wheel
from tests.rig.workloads import unprofiled

LOADED = SERVED + 'load = { path = "/work", connections = 2, duration = 0.25 }\n'
QUICK = 'load = { path = "/work", connections = 1, duration = 0.1 }\n'


@pytest.fixture(autouse=True)
def _server(fleet):
    fleet.write("serve.py", SERVER)


def primary(document):
    return {each["metric"]: each for each in document["comparisons"] if each["primary"]}


def test_a_slower_server_is_measured_in_turns_profiled_plotted_and_ended(fleet):
    notes = fleet.folder / "notes"
    variants = 'variants.a = {}\nvariants.b.env = { SECONDS_A_REQUEST = 0.06, REPLY = "other" }'
    document = fleet.run(f'{LOADED}env.NOTES = "{notes}"\nmeasure.rounds = 2\n{variants}')
    compared, slow = primary(document), cell(document, "b")
    assert list(compared) == ["metric:throughput", "metric:p50", "metric:p99"]
    assert (compared["metric:p50"]["verdict"], compared["metric:p50"]["method"]) == ("slower", "alternating")
    assert compared["metric:throughput"]["verdict"] == "slower"
    assert slow["metrics"]["throughput"]["value"] == pytest.approx(1 / slow["seconds"], rel=0.5)
    assert slow["metrics"]["throughput"]["value"] < 1 / 0.06
    assert min(seconds for seconds, _ in slow["latencies"]) > 0.059
    assert slow["setup_seconds"] > 0 < slow["peak_rss_bytes"]
    assert "a gives done and b gives other" in warnings_of(document, "different-values")
    assert [each["name"] for each in slow["processes"]].count("python serve.py") == 1
    assert not any("wrk" in each["path"] for each in slow["libraries"])
    hot = [each for each in compared["metric:throughput"]["hotspots"] if each["level"] == "python"]
    assert any(each["name"].startswith("serve.py:") and each["process"] == "server" for each in hot)
    assert not any("<module>" in each["summary"] for each in compared["metric:throughput"]["findings"])
    assert not any(map(is_alive, notes.read_text().split()))
    fleet("report", "last", "-o", "report.html")
    assert (fleet.folder / "report.html").read_text().count('class="dots bars') == 2


def test_a_stall_shows_in_p99_at_a_fixed_rate_and_a_rate_above_capacity_has_no_verdict(fleet):
    spec = f"""{SERVED}load = {{ path = "/work", rate = 50, duration = 2 }}\n{unprofiled(1)}
        variants.stalling.env = {{ STALLS_EVERY = 1.5, SECONDS_A_REQUEST = 0.005, PROTOCOL = "HTTP/1.0", LINGERS = 1 }}
        variants.behind.env.SECONDS_A_REQUEST = 0.04"""
    document = fleet.run(spec)
    stalling = cell(document, "stalling")
    # The four connections alone would show four slow requests. About 15 fall due during a stall of 0.3 s.
    assert sum(count for seconds, count in stalling["latencies"] if seconds > 0.1) >= 8
    assert stalling["metrics"]["p99"]["value"] > 0.2
    assert sum(count for _, count in stalling["latencies"]) == 100
    assert "behind: a `rate` of 50 is above" in warnings_of(document, "over-capacity")
    assert [primary(document)[f"metric:{name}"]["ratio"] for name in ("p50", "p99")] == [None, None]


def test_a_server_with_a_timer_runs_whole_and_one_that_serves_one_connection_at_a_time_is_not_held_up(fleet):
    spec = f"""{LOADED}{unprofiled(1)}\nmeasure.timeout = 30
        variants.lingering.env = {{ PROTOCOL = "HTTP/1.0", LINGERS = 1 }}
        variants.serial.env.PROTOCOL = "HTTP/1.1"
        variants.flushing.env.FLUSHES = 1
    """
    document = fleet.run(spec)
    assert {each["status"] for each in document["cells"]} == {"ok"}
    assert {each["method"] for each in document["comparisons"]} == {"whole"}
    assert primary(document)["metric:p99"]["method_reason"].startswith("flushing also works without a request")


def test_each_way_of_failing_is_named_and_a_server_that_exited_is_tried_again_on_resume(fleet):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    spec = f"""{LOADED}{unprofiled(1)}\nmeasure.alternate = false
        variants.errors.env = {{ STATUS = 500, GOOD_REPLIES = 2 }}
        variants.redirects.env.STATUS = 302
        variants.dies.env.DIES_AT = 2
        variants.exits.server.command = "test -e {fleet.folder}/mended && exec python serve.py"
        variants.elsewhere.env.OWN_PORT = {port}
        variants.good.server.ready.pattern = "serving n.w"
    """
    errors = {each["variant"]: each["error"] for each in fleet.run(spec, status=3)["cells"]}
    assert "answered GET /work with status 500 under load" in errors["errors"]
    assert "follows no redirect" in errors["redirects"]
    assert "exited with status 7 under load" in errors["dies"]
    assert "out of luck" in errors["dies"]
    assert "exited with status 1 before it was ready" in errors["exits"]
    assert f"listens on port {port}" in errors["elsewhere"]
    assert errors["good"] is None
    fleet.write("mended", "")
    with socket.create_server(("127.0.0.1", port)):  # `elsewhere` then fails at once.
        resumed = fleet("resume", "last", "--json", status=3).json
    assert {each["variant"] for each in resumed["cells"] if each["status"] == "ok"} == {"exits", "good"}
    assert fleet("show", "last", "--json", status=None).json["cells"] == resumed["cells"]


def test_a_server_that_never_gets_ready_times_out(fleet):
    spec = f'{LOADED}server.ready.pattern = "never"\nmeasure.timeout = 1'
    assert "timed out after 1 s, before it was ready" in cell(fleet.run(spec, status=3))["error"]


def test_a_listener_outside_the_trial_gets_no_request(fleet):
    note = fleet.folder / "port"
    spec = f"load.path = '/'\nserver = {{ command = 'echo $PORT > {note}; exec sleep 600', ready = '/' }}"
    process = fleet.start("run", fleet.write("spec.toml", spec), "--json")
    port = int(wait_for(lambda: note.exists() and note.read_text().strip()))
    with socket.create_server(("127.0.0.1", port)) as stranger:
        assert "held by a process outside the trial" in cell(fleet.finish(process, status=3).json)["error"]
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()


def test_a_json_body_is_sent_alike_however_it_was_saved(fleet):
    variants = ""
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (fleet.folder / f"{encoding}.json").write_text('{"name": "Zoë"}', encoding=encoding)
        variants += f'variants.{encoding}.load.body = "{encoding}.json"\n'
    fleet.write("other.json", '{"name": "Zoe"}')
    load = 'load = { path = "/work", duration = 0.1 }\nvariants.other.load.body = "other.json"'
    document = fleet.run(f"{SERVED}{unprofiled(1)}\n{load}\n{variants}")
    assert warnings_of(document, "different-values").count('gives {"name": "Zoë"}') == 3


def test_a_body_and_secrets_reach_the_server_and_are_not_stored_and_the_run_can_be_repeated(fleet):
    header, query, word = "Bearer q8Zr2LmX7vKp4TnB", "h3Jd9WsQ5yFc1GxV", "m6Ye4RtU8aNb2KsD"
    fleet.write("request.json", '{"rows": [1, 2]}')
    spec = f"""{unprofiled(1)}\nenv.WANTED_PASSWORD = "{header}"
        server = {{ command = ["python", "serve.py", "--api-key", "{word}"], ready = "/work?token={query}" }}
        [load]
        path = "/work?token={query}"
        body = "request.json"
        headers.Authorization = "{header}"
        duration = 0.1
    """
    assert cell(fleet.run(spec))["status"] == "ok"
    assert cell(fleet("rerun", "last", "--json").json)["status"] == "ok"
    stored = b"".join(path.read_bytes() for path in fleet.home.glob("fleet.sqlite*"))
    assert [secret for secret in (header, query, word) if secret.encode() in stored] == []


@pytest.mark.parametrize("client", ['workload = "client.py"', "script = 'client.py'\nmetrics.wait = 'took (\\S+)'"])
def test_a_client_of_ones_own_finds_the_server_and_the_hotspot_is_the_servers(fleet, client):
    source = """
        import os, time, urllib.request

        def build():
            assert os.environ["SERVER_URL"].endswith(os.environ["PORT"])
            return lambda: urllib.request.urlopen(os.environ["SERVER_URL"] + "/work").read()

        if __name__ == "__main__":
            began = time.monotonic()
            for _ in range(4):
                build()()
            print(f"took {time.monotonic() - began:.6f}s")
    """
    fleet.write("client.py", source)
    variants = "variants.a.env.SECONDS_A_REQUEST = 0\nvariants.b.env.SECONDS_A_REQUEST = 0.3"
    document = fleet.run(f"{SERVED}{client}\nmeasure.rounds = 1\n{variants}")
    (comparison,) = primary(document).values()
    assert comparison["ratio"] > 2
    assert comparison["method"] == ("alternating" if "workload" in client else "whole")
    assert [each["name"] for each in cell(document, "b")["processes"]] == ["python serve.py"]
    assert "different-values" not in warning_kinds(document)
    if comparison["verdict"] == "slower":
        assert ("serve.py:look_up", "server") in [(each["name"], each["process"]) for each in comparison["hotspots"]]


def test_explain_proves_another_command_and_memory_is_traced(fleet):
    fleet.write("large.py", "kept = b'x' * 80_000_000\nimport serve")
    slower = 'variants.b.server.command = "SECONDS_A_REQUEST=0.05 exec python large.py"'
    document = fleet.run(f'{SERVED}{QUICK}files = ["serve.py"]\nvariants.a = {{}}\n{slower}')
    (memory,) = (each for each in document["comparisons"] if each["metric"] == "peak_rss")
    assert memory["hotspots"][0]["name"] == "large.py:<module>"
    explained = fleet("explain", document["run"], "--metric", "metric:p50", "--json").json
    assert [cause["kind"] for cause in primary(explained)["metric:p50"]["causes"]] == ["server"]


def test_bisect_finds_the_release_that_slowed_a_server(fleet):
    for version, seconds in {"1.0": 0.002, "2.0": 0.05, "3.0": 0.05}.items():
        make_wheel(fleet.folder / "wheels", "lag", version, f"import os\nos.environ['SECONDS_A_REQUEST'] = '{seconds}'")
    fleet.write("serve.py", f"import lag\n{SERVER}")
    spec = fleet.write("spec.toml", f'{SERVED}{QUICK}find_links = ["wheels"]\nmeasure.profile = false')
    found = fleet("bisect", spec, "--package", "lag", "--good", "1.0", "--bad", "3.0", "--json").json
    assert found["first_bad"] == "2.0"


def test_the_gpu_kernels_of_a_server_are_traced_for_each_request(fleet):
    make_wheel(fleet.folder, "torch", "2.11", (RIG / "gpu_torch.py").read_text())
    fleet.write("bin/nvidia-smi", f"#!/bin/sh\ncat {H100 / 'nvidia-smi.xml'}").chmod(0o755)
    fleet.variables["PATH"] = f"{fleet.folder}/bin:{fleet.variables['PATH']}"
    spec = f"""{SERVED}{QUICK}wheel = "torch-2.11-py3-none-any.whl"\nmeasure.rounds = 1
        env = {{ RECORDING = "{H100}/baseline.json.gz", SECONDS_A_REQUEST = 0.05 }}"""
    events = json.loads(gzip.decompress((H100 / "baseline.json.gz").read_bytes()))["traceEvents"]
    # The stand-in replays its recording for each request, in an eighth of the time.
    replayed = sum(event["dur"] for event in events if event.get("cat") == "kernel") / 8e6
    assert cell(fleet.run(spec))["gpu_trace"]["computing_seconds"] == pytest.approx(replayed, rel=0.1)

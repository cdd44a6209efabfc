"""`fleet push` and `fleet pull`, through a folder, a real sshd and a real S3 server."""

import contextlib
import copy
import itertools
import sqlite3

import pytest

from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store
from tests.rig.fleet import Fleet, stop_agents
from tests.rig.s3 import RCLONE, S3Server
from tests.rig.workloads import ONE_ROUND, SLEEP

SECRET = "hush-7c1f9a44e2"


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("author"))
    fleet.write("bench.py", SLEEP)
    fleet.first = fleet.run(f'name = "nightly"\nworkload = "bench.py"\nenv.API_TOKEN = "{SECRET}"\n{ONE_ROUND}')["run"]
    yield fleet
    stop_agents(fleet.folder)


def member_with_copies(author, folder, ids):
    """A member whose own runs are the author's first under other ids, which is far quicker than measuring."""
    member = Fleet(folder)
    member.home.mkdir()
    with contextlib.closing(Store(Home(author.home))) as source, contextlib.closing(Store(Home(member.home))) as store:
        for run in ids:
            stored = copy.deepcopy(source.whole_run(author.first))
            stored.run.id, stored.started = run, stored.started + int(run, 16) % 1000
            store.add_runs([stored])
    (member.home / "files").mkdir(exist_ok=True)
    for file in (author.home / "files").iterdir():
        (member.home / "files" / file.name).hardlink_to(file)
    return member


@pytest.fixture
def s3(tmp_path):
    if not RCLONE.exists():
        pytest.skip("no S3 server: `make test` gets one")
    (tmp_path / "s3" / "team").mkdir(parents=True)
    server = S3Server(tmp_path / "s3")
    yield server
    server.stop()


@pytest.fixture(params=["folder", "ssh", "s3"])
def remote(request, tmp_path, start_sshd):
    """The variables with which a member reaches the store."""
    if request.param == "s3":
        return request.getfixturevalue("s3").variables | {"FLEET_REMOTE": "s3://team/perf"}
    if request.param == "folder":
        return {"FLEET_REMOTE": str(tmp_path / "our runs")}
    (tmp_path / "team_config").write_text(start_sshd().entry("box"))
    return {"FLEET_REMOTE": "ssh://box/~/it's $(ours)", "FLEET_SSH_CONFIG": str(tmp_path / "team_config")}


def test_eight_members_push_at_once_and_a_ninth_pulls_all_of_their_runs_whole(author, remote, tmp_path):
    """All eight also push one and the same run."""
    own = [[f"0000{number}00{each}" for each in "ab"] for number in range(8)]
    members = [member_with_copies(author, tmp_path / f"member{n}", [*ids, "cccccccc"]) for n, ids in enumerate(own)]
    for process in [member.start("push", variables=remote) for member in members]:
        Fleet.finish(process, status=0)
    ninth = Fleet(tmp_path / "ninth")
    pulled = ninth("pull", "--json", variables=remote).json
    assert (sorted(pulled["new_runs"]), pulled["skipped"]) == (
        sorted(["cccccccc", *itertools.chain(*own)]),
        {},
    )
    for member, (run, _) in zip(members[::3], own[::3], strict=True):
        assert ninth("show", run, "--json").json == member("show", run, "--json").json
    assert len(ninth("history", "nightly", "--json").json["cells"][0]["points"]) == 17
    assert ninth("compare", own[0][0], own[7][1], "--json").json["comparisons"][0]["ratio"] == 1
    assert not (ninth.home / "agent").exists()
    assert "Pulled 0 runs" in ninth("pull", variables=remote).out
    assert "Pushed 0 runs" in ninth("push", variables=remote).out


def test_a_later_state_replaces_an_earlier_one_but_never_a_run_made_here(author, tmp_path):
    store, reader = tmp_path / "store", Fleet(tmp_path / "reader")
    spec = 'workload = "bench.py"\nmeasure = { budget = "1ms", profile = false }\nvariants = { a = {}, b = {} }'
    run = author.run(spec)["run"]
    twin = Fleet(tmp_path / "twin")
    twin.home.mkdir()
    with contextlib.closing(sqlite3.connect(author.home / "fleet.sqlite")) as database:
        database.execute("VACUUM INTO ?", [str(twin.home / "fleet.sqlite")])
    earlier = twin("show", run, "--json").json

    author("push", run, "--to", store)
    reader("pull", "--from", store)
    author("resume", run, "--budget", "1ms")
    assert author("push", run, "--to", store, "--json").json["updated_runs"] == [run]
    assert reader("pull", "--from", store, "--json").json["updated_runs"] == [run]
    assert reader("show", run, "--json").json == author("show", run, "--json").json != earlier
    twin("pull", "--from", store)
    assert twin("show", run, "--json").json == earlier

    first, latest = sorted((store / "runs").iterdir(), key=lambda path: int(path.name.split("-")[2]))
    latest.write_bytes(latest.read_bytes()[:-100])
    (store / "runs" / ".partial-0123").write_bytes(first.read_bytes()[:100])
    newcomer = Fleet(tmp_path / "newcomer")
    outcome = newcomer("pull", "--from", store, status=3)
    assert f"{latest.name} was skipped: it is cut short" in outcome.out
    assert "partial" not in outcome.out + outcome.err
    assert newcomer("show", run, "--json").json["cells"] == earlier["cells"]


def test_a_pushed_run_has_no_secret(author, tmp_path):
    author("push", author.first, "--to", tmp_path / "store")
    reader = Fleet(tmp_path / "reader")
    reader("pull", "--from", tmp_path / "store")
    assert SECRET.encode() not in (reader.home / "fleet.sqlite").read_bytes()


def test_a_push_that_cannot_write_says_why_and_leaves_nothing_visible(author, start_sshd, tmp_path):
    sshd = start_sshd()
    (sshd.home / ".bashrc").write_text("trap '' XFSZ; ulimit -f 1")
    (tmp_path / "config").write_text(sshd.entry("box"))
    variables = {"FLEET_SSH_CONFIG": str(tmp_path / "config"), "FLEET_REMOTE": "ssh://box/~/runs"}
    assert "cannot write to ssh://box/~/runs" in author("push", variables=variables, status=2).err
    assert Fleet(tmp_path / "reader")("pull", "--json", variables=variables).json["skipped"] == {}
    assert list((sshd.home / "runs/runs").iterdir()) == []


def test_an_unreadable_archive_on_a_host_is_skipped_with_the_reason(author, start_sshd, tmp_path):
    sshd, reader = start_sshd(), Fleet(tmp_path / "reader")
    author("push", author.first, "--to", sshd.home)
    (sshd.home / "runs/aaaaaaaa-1-1-1.fleet").symlink_to("gone")
    reader.ssh_config.write_text(sshd.entry("box"))
    pulled = reader("pull", "--from", "ssh://box/~", "--json", status=3).json
    assert pulled["new_runs"] == [author.first]
    assert "No such file" in pulled["skipped"]["aaaaaaaa-1-1-1.fleet"]


def test_an_explanation_travels_with_its_run(author, tmp_path):
    author.write("gap.py", "import os, time\ndef build(): return lambda: time.sleep(float(os.environ['PAUSE']))")
    spec = 'workload = "gap.py"\nmeasure.profile = false\nvariants.a.env.PAUSE = "0.001"\nvariants.b.env.PAUSE = "0.02"'
    run, store = author.run(spec)["run"], tmp_path / "store"
    author("push", run, "--to", store)
    author("explain", run)
    (explanation,) = author("push", run, "--to", store, "--json").json["new_runs"]
    next((store / "runs").glob(f"{run}-*")).unlink()
    reader = Fleet(tmp_path / "reader")
    assert sorted(reader("pull", "--from", store, "--json").json["new_runs"]) == sorted([run, explanation])
    for each in (run, explanation):
        assert reader("show", each, "--json").json == author("show", each, "--json").json


def test_wrong_addresses_and_credentials_get_the_next_step(author, s3, tmp_path):
    def refusal(*words, **variables):
        return author(*words, status=2, variables=s3.variables | {"FLEET_REMOTE": ""} | variables).err

    assert "FLEET_REMOTE" in refusal("push")
    assert "has no runs" in refusal("pull", "--from", tmp_path / "absent")
    assert "ssh://HOST/PATH" in refusal("push", "--to", "lab:runs")
    assert "hunter2" not in refusal("push", "--to", "s3://member:hunter2@team/perf")
    assert "AWS_ENDPOINT_URL" in refusal("push", "--to", "s3://team/perf", AWS_SECRET_ACCESS_KEY="wrong")
    assert "cannot write to s3://absent" in refusal("push", "--to", "s3://absent/perf")

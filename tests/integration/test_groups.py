"""Groups whose members are all this machine, and so share its lock, under several names."""

import pytest

from tests.integration.test_cpu_torch import WHEEL
from tests.rig.fleet import Fleet, cell, is_alive, stop_agents, wait_for, warnings_of
from tests.rig.groups import JOB, METRIC, WINDOW, example_spec, group_of, group_spec, has_torch_evidence
from tests.rig.sshd import Sshd
from tests.rig.wheels import make_wheel, write_index
from tests.rig.workloads import unprofiled

NAMES = "ant", "bee", "cow"
TWO, ONCE = NAMES[:2], unprofiled(1)


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    sshd = Sshd(tmp_path_factory.mktemp("members"))
    yield sshd
    sshd.stop()
    stop_agents(sshd.folder)


@pytest.fixture
def fleet(fleet, sshd):
    fleet.ssh_config.write_text("".join(map(sshd.entry, NAMES)))
    fleet.write("job.py", JOB)
    return fleet


def printed(fleet, run, *options):
    records = fleet("logs", run, "--json", *options).json["logs"]
    return "".join(record["text"] for record in records if record["source"] == "trial")


def pids(fleet, run):
    return [int(line.split()[-1]) for line in printed(fleet, run).splitlines() if "with pid" in line]


def test_a_trial_runs_on_all_members_and_each_ones_evidence_comes_back(fleet):
    wheels = [make_wheel(fleet.folder, "part", version).name for version in ("1.0", "2.0")]
    rest = f"""{WINDOW}collect = ["rank.txt"]\nwheel = "{wheels[0]}"\nmeasure.rounds = 2\nenv.SPEAKER = "2"
        host.bee = {{ env.WHO = "bee", wheel = "{wheels[1]}" }}"""
    document = fleet.run(group_spec(["local", "bee", "cow"], rest))
    measured, (team,) = cell(document, host="team"), group_of(document)["cells"]
    assert [host["host"] for host in document["hosts"]] == ["team"]
    assert [len(samples) for samples in measured["metrics"]["step"]["samples"]] == [4, 4]
    assert measured["seconds"] > 0.002
    assert [(each["host"], each["node_rank"], each["trials"]) for each in team["members"]] == [
        ("local", 0, 2),
        ("bee", 1, 2),
        ("cow", 2, 2),
    ]
    assert all(each["libraries"] and "MASTER_PORT" not in each["variables"] for each in team["members"])
    differences = {each["name"]: each["values"] for each in team["differences"]}
    assert differences["part"] == {"local": "1.0", "bee": "2.0", "cow": "1.0"}
    assert "part is 2.0 on bee but 1.0 on local, cow" in warnings_of(document, "different-members")
    assert differences["WHO"] == {"local": None, "bee": "bee", "cow": None}

    run = document["run"]
    assert set(printed(fleet, run, "--host", "bee").split(" with pid")[:1]) == {"node 1 of 3 is bee"}
    assert not any(map(is_alive, pids(fleet, run)))
    assert "Libraries on the members of team" in fleet("show", run, "--libs", "--env", "--save", "saved").out
    assert [path.read_text() for path in sorted(fleet.folder.glob("saved/*/collected/*/rank.txt"))] == ["0", "1", "2"]
    fleet("report", run, "-o", "report.html")
    assert "ran on a group" in fleet("rerun", run, "--host", "ant", status=2).err
    (again,) = group_of(fleet("rerun", run, "--json").json)["cells"]
    assert [each["packages"]["part"] for each in again["members"]] == ["1.0", "2.0", "1.0"]

    fleet("export", run, "--anonymous", "-o", "run.fleet")
    reader = Fleet(fleet.folder / "reader")
    reader("import", fleet.folder / "run.fleet")
    shown = group_of(shown := reader("show", run, "--json").json, shown["hosts"][0]["host"])
    assert [member.partition("-")[0] for member in shown["members"]] == ["local", "host", "host"]
    assert all(member["arch"] for member in shown["cells"][0]["members"])


def test_a_whole_command_takes_as_long_and_as_much_memory_as_on_any_member(fleet):
    fleet.write("last.py", "import time\nheld = b'x' * (100 << 20)\ntime.sleep(0.5)")
    command = "test $NNODES = 2 && test $ME = node$NODE_RANK && (test $NODE_RANK = 0 || python last.py)"
    spec = f"""groups = {{ one = ["ant", "bee"], other = ["bee", "ant"] }}\ncommand = '{command}'\nfiles = ["last.py"]
        env.ME = "node${{NODE_RANK}}"\n{unprofiled(2)}"""
    document = fleet.run(spec)
    assert [(each["host"], each["trials"]) for each in document["cells"]] == [("one", 2), ("other", 2)]
    assert all(each["seconds"] >= 0.5 and each["peak_rss_bytes"] > 100 << 20 for each in document["cells"])
    assert [each["kind"] for each in document["comparisons"]][:1] == ["host"]


def test_a_member_that_fails_is_named_and_the_others_are_ended(fleet):
    rest = f"""{METRIC}env.STEPS = '3'\n{ONCE}
        variants.sound = {{}}
        variants.broken.host.cow.env.CRASH = '1'
        variants.mute.env.SPEAKER = 'nobody'
        variants.stuck = {{ env.PAUSE = '600', host.cow.wrap = ['false'] }}
        variants.unlocked.host.bee.python = '/absent/python'"""
    document = fleet.run(group_spec(NAMES, rest), status=3)
    errors = {each["variant"]: each["error"] for each in document["cells"]}
    assert errors["sound"] is None
    assert errors["broken"].startswith("cow (node 2): the script exited with status 1: ValueError: this rank is broken")
    assert "matched no line" in errors["mute"]
    assert errors["stuck"].startswith("cow (node 2): ")
    assert errors["unlocked"].startswith("bee (node 1): ")
    assert not any(map(is_alive, pids(fleet, document["run"])))


def test_a_run_outlasts_a_member_that_is_away_and_a_coordinator_that_is_killed(fleet, sshd):
    hold = fleet.write("hold", "")
    fleet.ssh_config.write_text(sshd.entry("ant") + sshd.entry("bee", ProxyCommand="false"))
    document = fleet.run(group_spec(TWO, f"{WINDOW}{ONCE}\nenv.HOLD = '{hold}'"), status=3)
    assert document["hosts"][0]["error"].startswith("bee (node 1): ")

    fleet.ssh_config.write_text("".join(map(sshd.entry, TWO)))
    process = fleet.start("resume", run := document["run"])
    ranks = wait_for(lambda: len(found := pids(fleet, run)) == 2 and found)
    process.kill()
    fleet.finish(process)
    wait_for(lambda: not any(map(is_alive, ranks)), 60)
    hold.unlink()
    assert cell(fleet("resume", run, "--json").json, host="team")["trials"] == 1
    assert "I don't know whether a member of team is slow" in fleet("explain", run).err


def test_explain_and_bisect_give_every_member_each_version(fleet, web):
    for version, cost in {"1.0": 1, "1.1": 1, "1.2": 9}.items():
        make_wheel(web.folder, "part", version, f"COST = {cost}")
    write_index(web.folder)
    fleet.write("job.py", "import os, part\nif 'SPEAKS' in os.environ:\n    print('cost', part.COST)")
    rest = f"""index_url = "{web.url}"\nextra_index_urls = []\nfind_links = []\nmeasure.profile = false
        metrics.cost = 'cost (.+)'\nhost.bee.env.SPEAKS = '1'
        variants = {{ old.requirements = ["part==1.0"], new.requirements = ["part==1.2"] }}"""
    run = fleet.run(group_spec(TWO, rest))["run"]
    deepened = fleet("explain", run, "--deep", "--json", status=3).json  # The wheels name no repository.
    (gap,) = (each for each in deepened["comparisons"] if each["primary"])
    assert [(cause["kind"], cause["name"], cause["first_bad"]) for cause in gap["causes"]] == [
        ("package", "part", "1.2")
    ]


def test_explain_finds_the_setting_by_which_two_groups_differ(fleet):
    spec = """groups = { one = ["ant", "bee"], other = ["bee", "ant"] }\ncommand = 'echo cost $COST'
        metrics.cost = 'cost (.+)'\nenv.COST = '1'\nhost.other.env.COST = '9'\nmeasure.profile = false"""
    (gap,) = (each for each in fleet.run(spec, "--explain")["comparisons"] if each["metric"] == "metric:cost")
    assert [(cause["kind"], cause["name"]) for cause in gap["causes"]] == [("env", "COST")]


@pytest.mark.skipif(WHEEL is None, reason="no find-links folder has a torch+cpu wheel, and PyPI's takes 3 GB")
def test_the_example_runs_torchrun_over_gloo_and_each_ranks_map_and_trace_come_back(fleet):
    settings = 'groups.pair=["ant", "bee"]', f"wheel={WHEEL}", "env.GLOO_SOCKET_IFNAME=lo", "measure.rounds=1"
    document = fleet.run(example_spec(fleet), *(f"--set={each}" for each in settings))
    assert cell(document, host="pair")["metrics"]["speed"]["value"] > 0
    members = group_of(document, "pair")["cells"][0]["members"]
    assert [(each["host"], each["ranks"]) for each in members] == [("ant", [0]), ("bee", [1])]
    assert all(map(has_torch_evidence, members))


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (group_spec(["ant"], ""), "from 2 to"),
        (group_spec(["ant", "ant"], ""), "`ant` stands twice"),
        (group_spec(["ant", "team"], ""), "its member `team` is a group"),
        (group_spec(TWO, "only = ['ant']"), "name its group"),
        (group_spec(TWO, "host.bee.env.NNODES = '3'"), "fleet sets NNODES"),
        (group_spec(TWO, "host.bee.workload = 'job.py'"), "a group runs a `script` or `command`"),
        (group_spec(TWO, "server.command = 'true'"), "without a `server`"),
        (group_spec(TWO, f"host.bee.{METRIC}"), "different `metrics`"),
        ('groups.local = ["ant", "bee"]\nscript = "job.py"', "is a host's name"),
        ('groups = ["ant", "bee"]\nscript = "job.py"', "expected a table"),
    ],
)
def test_a_bad_group_is_refused(fleet, spec, complaint):
    assert complaint in fleet("run", fleet.write("spec.toml", spec), status=2).err

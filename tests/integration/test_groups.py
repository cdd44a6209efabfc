"""Groups whose members are all this machine, and so share its lock, under several names."""

import signal

import pytest

from tests.rig.fleet import Fleet, cell, is_alive, stop_agents, wait_for, warnings_of
from tests.rig.groups import JOB, METRIC, WINDOW, group_of, group_spec
from tests.rig.sshd import Sshd
from tests.rig.wheels import make_wheel
from tests.rig.workloads import unprofiled

NAMES = "ant", "bee", "cow", "doe"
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

    fleet("export", run, "--anonymous", "-o", "run.fleet")
    reader = Fleet(fleet.folder / "reader")
    reader("import", fleet.folder / "run.fleet")
    shown = group_of(shown := reader("show", run, "--json").json, shown["hosts"][0]["host"])
    assert [member.partition("-")[0] for member in shown["members"]] == ["local", "host", "host"]
    assert all(member["arch"] for member in shown["cells"][0]["members"])


def test_a_whole_command_is_timed_beside_another_group(fleet):
    command = "test $NNODES = 2 && test $ME = node$NODE_RANK && python job.py"
    spec = f"""groups = {{ one = ["ant", "bee"], other = ["bee", "ant"] }}\ncommand = '{command}'\nfiles = ["job.py"]
        env = {{ STEPS = "3", ME = "node${{NODE_RANK}}" }}\n{unprofiled(2)}"""
    document = fleet.run(spec)
    assert [(each["host"], each["trials"]) for each in document["cells"]] == [("one", 2), ("other", 2)]
    assert [each["kind"] for each in document["comparisons"]][:1] == ["host"]


def test_a_member_that_fails_is_named_and_the_others_are_ended(fleet):
    variants = "variants.sound = {}\nvariants.broken.host.cow.env.CRASH = '1'\nvariants.mute.env.SPEAKER = 'nobody'"
    rest = f"{METRIC}env.STEPS = '3'\n{ONCE}\n{variants}\n"
    rest += "variants.stuck = { env.PAUSE = '600', host.bee.args = [], host.cow.wrap = ['false'] }"
    document = fleet.run(group_spec(NAMES[:3], rest), status=3)
    errors = {each["variant"]: each["error"] for each in document["cells"]}
    assert errors["sound"] is None
    assert errors["broken"].startswith("cow (node 2): the script exited with status 1: ValueError: this rank is broken")
    assert "matched no line" in errors["mute"]
    assert errors["stuck"].startswith("cow (node 2): ")
    assert not any(map(is_alive, pids(fleet, document["run"])))


def test_a_cell_that_one_member_cannot_lock_fails_for_the_group(fleet):
    rest = f"{WINDOW}{ONCE}\nvariants.a = {{}}\nvariants.b.host.bee.python = '/absent/python'"
    document = fleet.run(group_spec(TWO, rest), status=3)
    assert cell(document, "a", "team")["trials"] == 1
    assert cell(document, "b", "team")["error"].startswith("bee (node 1): ")


def test_a_member_that_is_away_is_named_and_the_run_is_resumed(fleet, sshd):
    fleet.ssh_config.write_text(sshd.entry("ant") + sshd.entry("bee", ProxyCommand="false"))
    document = fleet.run(group_spec(TWO, WINDOW + ONCE), status=3)
    assert document["hosts"][0]["error"].startswith("bee (node 1): ")
    fleet.ssh_config.write_text("".join(map(sshd.entry, TWO)))
    assert cell(fleet("resume", document["run"], "--json").json, host="team")["trials"] == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_members_end_with_their_coordinator(fleet, number):
    hold = fleet.write("hold", "")
    rest = f"{WINDOW}{ONCE}\nenv.HOLD = '{hold}'\nenv.NOTES = '{fleet.folder}'"
    process = fleet.start("run", fleet.write("spec.toml", group_spec(TWO, rest)))
    wait_for(lambda: len(list(fleet.folder.glob("trial-*"))) == 2)
    ranks = wait_for(lambda: len(found := pids(fleet, "last")) == 2 and found)
    process.send_signal(number)
    fleet.finish(process)
    wait_for(lambda: not any(map(is_alive, ranks)), 60)
    hold.unlink()
    assert cell(fleet("resume", "last", "--json").json, host="team")["trials"] == 1


def test_explain_makes_each_hybrid_on_all_members(fleet):
    variants = "variants.old = {}\nvariants.new.env = { PAUSE = '0.08', WHO = 'new' }"
    rest = f"{METRIC}window = {{ skip = 1, count = 2 }}\nmeasure.profile = false\n{variants}"
    document = fleet.run(group_spec(TWO, rest), "--explain")
    (gap,) = (each for each in document["comparisons"] if each["primary"])
    assert [(cause["kind"], cause["name"]) for cause in gap["causes"]] == [("env", "PAUSE")]


def test_two_members_cannot_be_paired_anew(fleet):
    run = fleet.run(group_spec(TWO, WINDOW + ONCE))["run"]
    assert "I don't know whether a member of team is slow" in fleet("explain", run).err
    bisect = "bisect", "spec.toml", "--package", "part", "--good", "1", "--bad", "2"
    assert "cannot run on a group" in fleet(*bisect, status=2).err


def test_a_rerun_gives_each_member_its_own_cell_again(fleet):
    run = fleet.run(group_spec(TWO, f"{WINDOW}{ONCE}\nhost.bee.env.WHO = 'bee'"))["run"]
    (team,) = group_of(fleet("rerun", run, "--json").json)["cells"]
    assert [(each["trials"], each["variables"].get("WHO")) for each in team["members"]] == [(1, None), (1, "bee")]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (group_spec(["ant"], ""), "from 2 to"),
        (group_spec(["ant", "ant"], ""), "`ant` stands twice"),
        (group_spec(["ant", "team"], ""), "its member `team` is a group"),
        (group_spec(TWO, "only = ['ant']"), "name its group"),
        (group_spec(TWO, "env.NNODES = '3'"), "fleet sets NNODES"),
        ('groups.local = ["ant", "bee"]\nscript = "job.py"', "is a host's name"),
        ('groups = ["ant", "bee"]\nscript = "job.py"', "expected a table"),
        ('groups.team = ["ant", "bee"]\nworkload = "job.py"', "a group runs a `script` or `command`"),
    ],
)
def test_a_bad_group_is_refused(fleet, spec, complaint):
    assert complaint in fleet("run", fleet.write("spec.toml", spec), status=2).err

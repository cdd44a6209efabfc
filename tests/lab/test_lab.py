"""Unlike hosts in network namespaces: their logins, homes, schedulers and faults."""

import contextlib
import json
import platform
import random
import shlex
import signal
import threading

import pytest

from tests.rig.faults import Faults, fault_of
from tests.rig.fleet import Fleet, cell, stop_agents, wait_for
from tests.rig.kernel_rules import without_flock
from tests.rig.lab import Lab, unavailable
from tests.rig.lab.extension import check_built_on_each
from tests.rig.wheels import make_wheel, sha256
from tests.rig.workloads import ONE_ROUND, SAY, said, spec_for, unprofiled

pytestmark = pytest.mark.skipif(unavailable() is not None, reason=str(unavailable()))


def statuses(document):
    return {cell["host"]: cell["status"] for cell in document["cells"]}


class Watched:
    """A command whose progress can be read while it runs."""

    def __init__(self, fleet, *arguments, **options):
        self.process, self.lines = fleet.start(*arguments, **options), []
        self._reader = threading.Thread(target=lambda: [self.lines.append(line) for line in self.process.stderr])
        self._reader.start()

    def until(self, text):
        wait_for(lambda: any(text in line for line in self.lines) or self.process.poll() is not None)
        assert any(text in line for line in self.lines), self.lines

    def finish(self, status=0):
        out = self.process.stdout.read()
        self._reader.join()
        assert self.process.wait() == status, self.lines
        return json.loads(out)


def test_one_spec_runs_on_every_kind_of_login_and_leaves_nothing(fleet, lab):
    bastion = lab.add("bastion")
    hosts = [
        lab.add("inner", behind=bastion),
        lab.add("bare", kind="no-python"),
        lab.add("csh", shell="tcsh"),
        lab.add("fish", shell="fish"),
        lab.add("sharing", home=bastion.home),
        bastion,
    ]
    lab.hosts["csh"].write(".cshrc", "echo Welcome to the cluster\n")
    lab.hosts["fish"].write(".config/fish/config.fish", "printf 'no newline'\n")
    before = {host.name: sorted(host.home.glob(".fleet*")) for host in hosts}
    fleet.write("bench.py", SAY)
    settings = """params.expression = "[os.uname()[1], os.environ['TEXT']]"\nenv.TEXT = "it's `id` $(id) !! \\\\ ;"\n"""
    document = fleet.run(spec_for(lab.hosts, settings + ONE_ROUND))
    assert sorted(said(fleet, document["run"])) == [[name, "it's `id` $(id) !! \\ ;"] for name in sorted(lab.hosts)]
    assert len(list(bastion.home.glob(".fleet-agent/*/agents"))) == 2

    fleet("undeploy", *lab.hosts)
    assert {host.name: sorted(host.home.glob(".fleet*")) for host in hosts} == before
    wait_for(lambda: not any(host.processes() for host in hosts), 60)
    assert [path for host in hosts for path in (host.root / "tmp").glob("fleet*")] == []


def test_nodes_that_share_a_home_without_flock_store_one_copy_until_the_last_is_undeployed(fleet, lab):
    first = without_flock(lambda: lab.add("node1"))
    without_flock(lambda: lab.add("node2", home=first.home))
    wheel = make_wheel(fleet.folder, "bulky", "1.0", files={"payload": random.Random(0).randbytes(9 << 20)})
    fleet.write("bench.py", SAY)
    settings = f'wheel = "{wheel.name}"\nparams.expression = "sys.prefix"\n{ONE_ROUND}'
    prefixes = said(fleet, fleet.run(spec_for(["node1", "node2"], settings))["run"])
    assert prefixes == prefixes[:1] * 2
    copies = [*first.home.rglob("payload"), *first.home.rglob(wheel.name), *first.home.rglob(f"files/{sha256(wheel)}")]
    assert len({path.stat().st_ino for path in copies}) == 2  # The wheel, and its content.

    fleet("undeploy", "node1")
    assert "shipped" not in fleet("logs", fleet.run(spec_for(["node2"], settings))["run"]).out
    fleet("undeploy", "node2")
    assert list(first.home.glob(".fleet*")) == []


def test_a_password_is_asked_once_for_all_hosts_and_reconnections(fleet, lab):
    hosts = [lab.add(name, password="open sesame") for name in ("guarded1", "guarded2")]
    # This takes the `ssh` program, so the two hosts log in by different means.
    lab.ssh_config.write_text("Host guarded1\n  RevokedHostKeys /dev/null\n" + lab.ssh_config.read_text())
    asked = fleet.folder / "asked"
    program = fleet.write("askpass", f"#!/bin/sh\necho \"$1\" >>{asked}\necho 'open sesame'")
    program.chmod(0o755)
    spec = fleet.write("spec.toml", spec_for(lab.hosts, f"params.seconds = 0.02\n{unprofiled(3)}"))
    run = Watched(fleet, "run", spec, "--json", variables={"SSH_ASKPASS": str(program), "SSH_ASKPASS_REQUIRE": "force"})
    run.until("guarded1: round 1")
    hosts[0].reboot()
    assert [cell["trials"] for cell in run.finish()["cells"]] == [3, 3]
    assert "guarded1: reconnected\n" in run.lines
    assert len(asked.read_text().splitlines()) == 1


@pytest.mark.parametrize(("trait", "reason"), [({"noexec_home": True}, "noexec"), ({"home_megabytes": 20}, "no space")])
def test_a_home_that_will_not_do_is_named_and_the_offered_folder_works(fleet, lab, trait, reason):
    name = f"cramped-{reason[-4:]}"
    host = lab.add(name, **trait)
    error = fleet("deploy", name, status=3).err
    assert reason in error
    fleet(*shlex.split(error.split("`")[1])[1:])
    assert statuses(fleet.run(spec_for([name]))) == {name: "ok"}
    assert list(host.home.glob(".fleet*")) == []


def test_another_user_can_neither_reach_the_agent_nor_see_a_secret_nor_plant_a_folder(fleet, lab):
    host = lab.add("public")
    fleet.write("bench.py", "import time\ndef build():\n    open('/scratch/began', 'w')\n    time.sleep(600)")
    spec = fleet.write("spec.toml", spec_for(["public"], 'env.MY_TOKEN = "hunter22"\nsetup = "export A_KEY=hunter33"'))
    process = fleet.start("run", spec)
    wait_for((host.scratch / "began").exists)
    (socket,) = host.home.glob(".fleet-agent/*/agents/*/grpc.sock")
    path = f"/home/{host.user}/{socket.relative_to(host.home)}"
    connect = (
        f"import os, socket; os.chdir(os.path.dirname({path!r})); socket.socket(socket.AF_UNIX).connect('grpc.sock')"
    )
    assert host.run(f"python3 -c {shlex.quote(connect)}").returncode == 0
    assert "PermissionError" in host.run(f"python3 -c {shlex.quote(connect)}", host.other_user).stderr
    assert host.run(f"find /home/{host.user}/.fleet-agent /tmp/fleet-* -readable", host.other_user).stdout == ""
    assert not any("hunter" in command for _, command in host.processes())
    assert host.run("grep -rlE 'hunter(22|33)' . /tmp").stdout == ""
    process.terminate()
    fleet.finish(process, status=130)

    host.run(f"mkdir -m 777 /scratch/.fleet-agent-{host.run('id -u').stdout.strip()}", host.other_user)
    assert "belongs to another user" in fleet("deploy", "public", "--folder", "/scratch", status=3).err


def test_of_twenty_hosts_with_three_bad_ones_seventeen_finish(fleet, lab):
    lab.add_many([f"node{number}" for number in range(17)])
    lab.add("off").power_off()
    lab.add("locked", password="unknown")
    lab.add("full", home_megabytes=1)
    lab.ssh_config.write_text("Host off\n  ConnectTimeout 2\n" + lab.ssh_config.read_text())
    spec = fleet.write("spec.toml", spec_for(lab.hosts))
    document = fleet.finish(fleet.start("run", spec, "--json", start_new_session=True), status=3).json
    assert list(statuses(document).values()) == ["ok"] * 17 + ["failed"] * 3
    for name, text in (("off", "timed out"), ("locked", "refused the login"), ("full", "no space")):
        assert text in cell(document, host=name)["error"]


def test_a_cut_link_is_reported_and_healed_while_a_dead_host_fails_only_its_own_cells(fleet, lab):
    cut, dead = lab.add("cut"), lab.add("dead")
    fleet("deploy", "cut", "dead")
    spec = fleet.write("spec.toml", spec_for(lab.hosts, f"params.seconds = 0.02\n{unprofiled(6)}"))
    run = Watched(fleet, "run", spec, "--json", variables={"FLEET_RECONNECT_SECONDS": "8"})
    run.until("cut: round 1")
    run.until("dead: round 1")
    cut.cut()
    dead.power_off()
    run.until("cut: the connection was lost")
    cut.heal()
    document = run.finish(status=3)
    assert (statuses(document), cell(document, host="cut")["trials"]) == ({"cut": "ok", "dead": "failed"}, 6)
    assert "the connection was lost, and not back" in cell(document, host="dead")["error"]

    dead.power_on()
    assert [cell["trials"] for cell in fleet("resume", "last", "--json").json["cells"]] == [6, 6]


def queue(cluster):
    return cluster.run("squeue --noheader --format=%T").stdout.split()


def assert_all_given_back(cluster):
    with contextlib.suppress(AssertionError):
        wait_for(lambda: not queue(cluster) and not cluster.processes(), 60)
    assert (queue(cluster), cluster.processes()) == ([], [])


@pytest.mark.parametrize("route", ["ssh", "here"])
def test_slurm_gives_a_run_one_allocation_shows_it_queued_and_gets_it_back(fleet, lab, route):
    cluster, name = lab.add_slurm("login"), f"slurm-{route}"
    reach = ["--ssh", "login", "--via"] if route == "ssh" else ["--via"]
    srun = "srun" if route == "ssh" else shlex.join([*cluster.prefix, "srun", "--unbuffered"])
    refused = fleet("deploy", name, *reach, f"{srun} -p absent", status=3).err
    assert "the job was refused" in refused
    assert "partition" in refused
    fleet("deploy", name, *reach, srun)

    blocker = cluster.run("sbatch --parsable --output=/dev/null --wrap 'sleep 600'").stdout.strip()
    wait_for(lambda: queue(cluster) == ["RUNNING"])
    fleet.write("bench.py", SAY)
    settings = f"""params.expression = "os.environ['SLURM_JOB_ID']"\npass_env = ["SLURM_JOB_ID"]\n{unprofiled(2)}"""
    spec = fleet.write("spec.toml", spec_for([name], settings))
    impatient = Watched(fleet, "run", spec, "--json")
    impatient.until(f"{name}: queued")
    impatient.process.send_signal(signal.SIGINT)
    impatient.finish(status=130)
    wait_for(lambda: queue(cluster) == ["RUNNING"], 60)

    patient = Watched(fleet, "resume", "last", "--json")
    patient.until(f"{name}: queued")
    cluster.run(f"scancel {blocker}")
    assert said(fleet, patient.finish()["run"]) == [str(int(blocker) + 2)] * 2
    assert_all_given_back(cluster)


def test_a_run_whose_allocation_is_cancelled_takes_another(fleet, lab):
    cluster = lab.add_slurm("login")
    fleet("deploy", "preempted", "--ssh", "login", "--via", "srun --unbuffered")
    spec = fleet.write("spec.toml", spec_for(["preempted"], f"params.seconds = 0.02\n{unprofiled(4)}"))
    run = Watched(fleet, "run", spec, "--json")
    run.until("round 1")
    cluster.run(f"scancel --user {cluster.user}")
    assert cell(run.finish(), host="preempted")["trials"] == 4
    assert "preempted: reconnected\n" in run.lines
    assert_all_given_back(cluster)


def test_a_pool_leaves_nothing_in_slurms_queue(fleet, lab):
    cluster = lab.add_slurm("login")
    fleet("deploy", "pooled", "--ssh", "login", "--via", "srun --unbuffered")
    fleet.write("b.py", "def track_n(n):\n    return n\ntrack_n.params = [1, 2, 3, 4]")
    document = fleet.run(
        'pool = { pooled = 3 }\nsuite = "b.py"\nmeasure.profile = false\nvariants = { a = {}, b = {} }'
    )
    # The cluster has one node, so two allocations are still queued when the first has done all the work.
    assert [found["verdict"] for found in document["comparisons"] if found["primary"]] == ["same"] * 4
    assert [host["error"] for host in document["hosts"]] == [None] * 3
    assert_all_given_back(cluster)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with Lab(folder) as lab:
        yield Faults(Fleet(folder), lab)
    stop_agents(folder)


@pytest.mark.parametrize("seed", range(10), ids=lambda seed: "-".join(fault_of(seed)))
def test_a_fault_loses_nothing_and_leaves_nothing(faults, seed):
    resumed = faults.survive(seed)
    assert resumed == (fault_of(seed)[0] in ("coordinator", "disk"))


def test_a_host_with_no_network_builds_a_c_extension(fleet, lab):
    lab.add("builder")
    check_built_on_each(fleet, {"builder": platform.machine()})


def test_a_conda_variant_runs_on_an_offline_host_without_python_and_again_from_an_archive(fleet, lab, tmp_path):
    """The packages are conda-forge's own. The second coordinator has no channel, and the host has been emptied."""
    lab.add("bare", kind="no-python")
    fleet.write("bench.py", SAY)
    expression = (
        "[__import__('six').__version__, sys.prefix == os.environ['CONDA_PREFIX'], os.__file__.startswith(sys.prefix)]"
    )
    settings = f'conda = ["python=3.11", "six=1.17"]\nparams.expression = "{expression}"\n{ONE_ROUND}'
    run = fleet.run(spec_for(["bare"], settings))["run"]
    assert said(fleet, run) == [["1.17.0", True, True]]

    fleet("export", run, "--wheels", "-o", "run.fleet")
    fleet("undeploy", "bare")
    other = Fleet(tmp_path / "other")
    other.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
    other("deploy", "bare")
    other("import", fleet.folder / "run.fleet")
    nowhere = {"FLEET_CONDA_CHANNEL": (tmp_path / "nowhere").as_uri()}
    again = other("rerun", run, "--host", "bare", "--yes", "--json", variables=nowhere).json
    assert said(other, again["run"]) == [["1.17.0", True, True]]

"""Groups of lab hosts, each with a network and a machine lock of its own."""

import contextlib

import pytest

from tests.integration.test_cpu_torch import WHEEL
from tests.rig.fleet import Fleet, cell, stop_agents, wait_for, warnings_of
from tests.rig.group_faults import GroupFaults, fault_of
from tests.rig.groups import JOB, WINDOW, cpu_quota, group_of, group_spec
from tests.rig.lab import Lab, unavailable
from tests.rig.paths import ROOT
from tests.rig.workloads import unprofiled

pytestmark = pytest.mark.skipif(unavailable() is not None, reason=str(unavailable()))


def test_among_four_members_the_one_with_a_cpu_quota_is_late_and_is_proved_the_cause(fleet, lab):
    hosts = lab.add_many(["quad1", "quad2", "quad3", "quad4"])
    fleet.write("job.py", JOB)
    rest = f"{WINDOW}env = {{ WORK = '0.008', PAUSE = '0' }}\n{unprofiled(2)}"
    spec = group_spec([host.name for host in hosts], rest)
    fleet.run(spec, "--set", "measure.rounds=1")  # Deploying under the quota would take long.
    with cpu_quota(hosts[2], 0.05):
        document = fleet.run(spec)
        assert group_of(document)["cells"][0]["late"] == ["quad3"]
        assert "quad3 (node 2) is late" in warnings_of(document, "late-rank")
        assert "cgroup CPUs is 0.05 on quad3" in warnings_of(document, "different-members")
        team = group_of(fleet("explain", document["run"], "--json").json)
    (cause,) = team["causes"]
    assert (cause["kind"], cause["name"], cause["differences"][0]["name"]) == ("host", "quad3", "cgroup CPUs")
    assert [pair["step"] for pair in team["explanation"]["pairs"]] == [1, 1, 2, 2]
    assert "quad3 is a slow member" in fleet("show", document["run"]).out
    assert "quad3 is a slow member" in fleet("report", document["run"], "--format", "markdown").out


def test_a_member_that_cannot_reach_the_first_is_named_and_two_runs_do_not_deadlock(fleet, lab):
    near, far = lab.add_many(["near", "far"])
    fleet.write("job.py", JOB)
    assert near.run(f"ip route add prohibit {far.address}", user="root").returncode == 0
    document = fleet.run(group_spec(["far", "near"], WINDOW + unprofiled(4)), status=3)
    error = document["hosts"][0]["error"]
    assert error.startswith("near (node 1) cannot reach far (node 0)")
    assert f"{far.address}:" in error
    near.run(f"ip route delete prohibit {far.address}", user="root")
    opposite = fleet.start("run", fleet.write("opposite.toml", group_spec(["near", "far"], WINDOW + unprofiled(4))))
    assert cell(fleet("resume", document["run"], "--json").json, host="team")["trials"] == 4
    fleet.finish(opposite, status=0)


def test_explain_pairs_the_very_nodes_of_an_allocation(fleet, lab):
    nodes = lab.add_slurm_nodes(["trio1", "trio2", "trio3"])
    fleet("deploy", "trio", "--ssh", "trio1", "--via", "srun --nodes=3")
    fleet.write("job.py", JOB)
    rest = f"{WINDOW}env.PAUSE = '0.01'\n{unprofiled(1)}"
    run = fleet.run(f'hosts = ["trio"]\nscript = "job.py"\n{rest}')["run"]
    team = group_of(fleet("explain", run, "--budget", "0.1s", "--json", status=None).json, "trio")
    assert team["members"] == ["trio1", "trio2", "trio3"]
    assert team["explanation"]["outcome"] == "unfinished"
    assert [(pair["members"], pair["trials"]) for pair in team["explanation"]["pairs"]] == [
        (["trio1", "trio2"], 1),
        (["trio3", "trio1"], 1),
    ]
    wait_for(lambda: not nodes[0].run("squeue --noheader").stdout, 60)


@pytest.mark.skipif(WHEEL is None, reason="no find-links folder has a torch+cpu wheel, and PyPI's takes 3 GB")
def test_torchrun_runs_over_gloo_by_ssh_and_in_a_slurm_allocation(fleet, lab):
    nodes = lab.add_slurm_nodes(["node1", "node2"])
    fleet("deploy", "both", "--ssh", "node1", "--via", "srun -N 2")
    fleet.write("train.py", (ROOT / "examples/two_nodes/train.py").read_text())
    spec = (ROOT / "examples/two_nodes/spec.toml").read_text().partition("[variants")[0]
    spec = spec.replace('requirements = ["torch", ', f'wheel = "{WHEEL}"\nrequirements = [')
    document = fleet.run(spec + unprofiled(1), "--host", "pair", "--host", "both")
    for name in ("pair", "both"):
        assert cell(document, host=name)["metrics"]["speed"]["value"] > 0
        members = group_of(document, name)["cells"][0]["members"]
        assert [(each["host"], each["ranks"]) for each in members] == [("node1", [0]), ("node2", [1])]
        assert all(any("libtorch_cpu" in library["path"] for library in each["libraries"]) for each in members)

    def left():
        commands = [command for node in nodes for _, command in node.processes()]
        return nodes[0].run("squeue --noheader").stdout, [each for each in commands if "server.daemon" not in each]

    with contextlib.suppress(AssertionError):
        wait_for(lambda: left() == ("", []), 60)
    assert left() == ("", [])


@pytest.fixture(scope="module")
def faults(tmp_path_factory, module_home):
    folder = tmp_path_factory.mktemp("group-faults")
    with Lab(folder) as lab:
        yield GroupFaults(Fleet(folder, module_home), lab)
    stop_agents(folder)


@pytest.mark.parametrize("seed", [1, 7, 9], ids=lambda seed: "-".join(fault_of(seed)))
def test_a_fault_on_a_member_loses_nothing_and_leaves_nothing(faults, seed):
    faults.survive(seed)

"""Groups of lab hosts, each with a network and a machine lock of its own. benchmarks/groups.py has the long cases."""

import pytest

from tests.rig.fleet import cell, wait_for
from tests.rig.group_faults import GroupFaults
from tests.rig.groups import JOB, WINDOW, group_of, group_spec
from tests.rig.lab import unavailable
from tests.rig.workloads import unprofiled

pytestmark = pytest.mark.skipif(unavailable() is not None, reason=str(unavailable()))


def test_a_group_outlasts_a_blocked_route_a_run_in_the_opposite_order_and_a_lost_member(fleet, lab):
    faults = GroupFaults(fleet, lab)
    first, second = faults.hosts.values()
    rest = WINDOW + unprofiled(4)
    assert second.run(f"ip route add prohibit {first.address}", user="root").returncode == 0
    document = fleet.run(group_spec(["first", "second"], rest), status=3)
    error = document["hosts"][0]["error"]
    assert error.startswith("second (node 1) cannot reach first (node 0)")
    assert f"{first.address}:" in error
    second.run(f"ip route delete prohibit {first.address}", user="root")

    opposite = fleet.start("run", fleet.write("opposite.toml", group_spec(["second", "first"], rest)))
    resumed = fleet.start("resume", document["run"], "--json")
    assert cell(fleet.finish(resumed, status=0).json, host="team")["trials"] == 4
    fleet.finish(opposite, status=0)

    faults.survive(seed=9)  # The second member loses its power in mid-trial.


def test_an_allocation_is_a_group_and_explain_pairs_its_very_nodes(fleet, lab):
    nodes = lab.add_slurm_nodes(["trio1", "trio2", "trio3"])
    fleet("deploy", "trio", "--ssh", "trio1", "--via", "srun --nodes=3")
    fleet.write("job.py", JOB)
    run = fleet.run(f'hosts = ["trio"]\nscript = "job.py"\n{WINDOW}{unprofiled(1)}')["run"]
    team = group_of(fleet("explain", run, "--budget", "0.1s", "--json", status=None).json, "trio")
    assert team["members"] == ["trio1", "trio2", "trio3"]
    assert team["explanation"]["outcome"] == "unfinished"
    assert [(pair["members"], pair["trials"]) for pair in team["explanation"]["pairs"]] == [
        (["trio1", "trio2"], 1),
        (["trio3", "trio1"], 1),
    ]
    wait_for(lambda: not nodes[0].run("squeue --noheader").stdout, 60)

"""Groups on the lab: torchrun over gloo by SSH and by Slurm, and one member of four with a CPU quota.

python -m benchmarks.groups [torchrun | quota]
"""

import contextlib
import sys

from benchmarks import Targets, fresh_fleet, timed
from tests.integration.test_cpu_torch import WHEEL
from tests.rig.fleet import cell, wait_for
from tests.rig.groups import JOB, METRIC, cpu_quota, example_spec, group_of, group_spec, has_torch_evidence
from tests.rig.lab import Lab

QUOTA = 0.1


def torchrun(targets, fleet, lab):
    if WHEEL is None:
        targets.check(False, "torchrun needs a torch+cpu wheel in a find-links folder")
        return
    nodes = lab.add_slurm_nodes(["node1", "node2"])
    fleet("deploy", "both", "--ssh", "node1", "--via", "srun -N 2")
    spec = fleet.write("torchrun.toml", f'wheel = "{WHEEL}"\nmeasure.rounds = 2\n{example_spec(fleet)}')
    for way, host in {"SSH": "pair", "Slurm": "both"}.items():
        document, seconds = timed(fleet, "run", spec, "--host", host)
        speed, (team,) = cell(document, host=host)["metrics"]["speed"]["value"], group_of(document, host)["cells"]
        ranks = [(each["host"], each["ranks"]) for each in team["members"] if has_torch_evidence(each)]
        text = f"torchrun by {way}: {speed:.0f} samples/s in a run of {seconds:.0f} s; maps and op traces of {ranks}"
        targets.check(ranks == [("node1", [0]), ("node2", [1])], text)
        targets.check(not team["late"], f"torchrun by {way}: late ranks: {team['late'] or 'none'}")

    def left():
        commands = [command for node in nodes for _, command in node.processes() if "server.daemon" not in command]
        return [*nodes[0].run("squeue --noheader").stdout.splitlines(), *commands]

    with contextlib.suppress(AssertionError):
        wait_for(lambda: not left(), 30)
    targets.check(not left(), f"jobs and processes left: {left() or 'none'}")


def quota(targets, fleet, lab):
    hosts = lab.add_many(["quad1", "quad2", "quad3", "quad4"])
    fleet.write("job.py", JOB)
    rest = f"{METRIC}window = {{ skip = 2, count = 10 }}\nenv = {{ WORK = '0.008', PAUSE = '0.008' }}"
    spec = fleet.write("quota.toml", group_spec([host.name for host in hosts], rest))

    def explained():
        team, seconds = timed(fleet, "explain", timed(fleet, "run", spec)[0]["run"])
        return group_of(team), seconds

    team, seconds = explained()
    late, outcome = team["cells"][0]["late"], team["explanation"]["outcome"]
    text = f"four healthy members: late: {late or 'none'}; explain says `{outcome}` in {seconds:.0f} s"
    targets.check(not (late or team["causes"]), text)

    with cpu_quota(hosts[2], QUOTA):
        team, seconds = explained()
    late, causes = team["cells"][0]["late"], team["causes"]
    targets.check(late == ["quad3"], f"quad3 has {QUOTA} CPUs: late: {late or 'none'}")
    found = [(each["kind"], each["name"], [own["name"] for own in each["differences"][:1]]) for each in causes]
    ratios = ", ".join(f"{each['ratio']:.1f}×" for each in causes)
    text = f"quad3 has {QUOTA} CPUs: explain proves {found or 'nothing'} in {seconds:.0f} s {ratios}"
    targets.check(found == [("host", "quad3", ["cgroup CPUs"])], text)


with Targets() as targets:
    for name in sys.argv[1:] or ("torchrun", "quota"):
        with fresh_fleet() as fleet, Lab(fleet.folder) as lab:
            fleet.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
            {"torchrun": torchrun, "quota": quota}[name](targets, fleet, lab)

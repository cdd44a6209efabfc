"""The rules about a group's members, on made-up evidence."""

import itertools
import random

import pytest

from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.members.lateness import collective_share, late_members
from fleet_coordinator.analysis.members.pairings import MemberSearch, PairRun
from fleet_coordinator.analysis.members.teams import MemberCell
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.engine.groups.endings import Ending, agreed_ending
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.members import gather_files
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_coordinator.spec.load import load_spec
from fleet_proto import slurm_commands
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema import evidence_pb2 as pb
from fleet_proto.schema.agent_pb2 import File, KernelTrace, Meeting
from fleet_proto.schema.records_pb2 import Cell, HostGroup, Measure, Membership, Pair, Pairing, Plan, Run
from fleet_proto.series import TIME
from tests.rig.manual import blocks


def plan_of(member, rank=0, step=0, group=""):
    seat = Membership(member=member, rank=rank, step=step, group_name=group)
    return PlanEvidence.empty(Plan(cells=[Cell(id="c")], measure=Measure(unpaired_margin=0.1), membership=seat))


def searched(count, seconds_of, noise=0.02, seed=0, drift=lambda pairs: 1, group_of=lambda member: ""):
    record = Pairing(candidates=[Pairing.Candidate(member=str(number)) for number in range(count)])
    pairs, dice = [], random.Random(seed)
    while (search := MemberSearch(record, [PairRun(plans, TIME) for plans in pairs])).status == "unfinished":
        step, new = search.next_pairs()
        pairs += [[plan_of(name, rank, step, group_of(int(name))) for rank, name in enumerate(pair)] for pair in new]
        for pair in [] if new else search.due():
            seconds = seconds_of({*map(int, pair.members)}) * drift(pairs) * dice.lognormvariate(0, noise)
            trial = pb.TrialResult(series=[pb.Series(name="time", samples=[seconds])])
            pair.cell.trials[len(pair.cell.trials) + 1] = trial
    return search


@pytest.mark.parametrize("count", [3, 4, 5, 8, 9])
def test_any_one_slow_member_is_proved_in_two_steps(count):
    for slow in range(count):
        search = searched(count, lambda pair, slow=slow: 2 if slow in pair else 1)
        assert [cause.name for cause in search.causes] == [str(slow)]
        assert len(search.pairs) <= count + 1


@pytest.mark.parametrize("count", [3, 4, 5, 8])
def test_no_innocent_member_is_named_beside_two_slow_ones(count):
    for slow in map(set, itertools.combinations(range(count), 2)):
        named = {int(cause.name) for cause in searched(count, lambda pair, slow=slow: 2 if slow & pair else 1).causes}
        assert named == slow if count == 8 else named <= slow


def test_a_slow_link_or_noise_names_nobody():
    assert searched(4, lambda pair: 2 if pair == {0, 1} else 1).status == "unclear"
    assert searched(4, lambda pair: 1).status == "alike"
    assert not any(searched(4, lambda pair: 1, noise=0.3, seed=seed).causes for seed in range(100))


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_machines_drift_between_the_steps_names_nobody(factor):
    assert searched(3, lambda pair: 1, drift=lambda pairs: factor if pairs[2:] else 1).status == "alike"


def test_a_slow_network_between_two_groups_names_nobody():
    def group_of(member):
        return "near" if member < 2 else "far"

    assert searched(4, lambda pair: 1 if pair == {0, 1} else 2, group_of=group_of).status == "unclear"
    assert [each.name for each in searched(4, lambda pair: 2 if 3 in pair else 1, group_of=group_of).causes] == ["3"]


def member(name, working, queued=0.0, collectives=None, uses_gpu=False, wall=1, spinning=0, trials=2, samples=100):
    threads = [pb.ThreadUse(cpu_seconds=working, queued_seconds=queued), pb.ThreadUse(cpu_seconds=spinning)]
    known = CellEvidence(Cell())
    for number in range(trials):
        known.add_trial(
            number, pb.TrialResult(usage=pb.Usage(wall_seconds=wall, threads=threads), frameworks=["torch"])
        )
    known.process = pb.ProcessMap(uses_gpu=uses_gpu)
    if collectives is not None:
        functions = [pb.PythonFunction(file=file) for file in ("train.py", "torch/distributed/distributed_c10d.py")]
        stacks = [pb.PythonStack(functions=[0, 1], samples=collectives), pb.PythonStack(functions=[0], samples=samples)]
        known.profile = pb.Profile(functions=functions, stacks=stacks)
    return MemberCell(Membership(member=name), Side(known, pb.HostFacts(), name))


@pytest.mark.parametrize(
    ("team", "late"),
    [
        ([member("a", 0.3), member("b", 0.95), member("c", 0.35)], ["b"]),
        ([member("a", 0.2), member("b", 0.2, queued=0.75)], ["b"]),
        ([member("a", 0.8), member("b", 0.9)], []),
        ([member("a", 0.3, uses_gpu=True), member("b", 0.95, uses_gpu=True)], []),
        ([member("a", 0.3, collectives=5), member("b", 0.3, collectives=200)], ["a"]),
        ([member("a", 0.3, collectives=6, samples=14), member("b", 0.3, collectives=12, samples=8)], []),
        ([member("a", 0.3), member("b", 0.3, spinning=1)], []),
        ([member("a", 0.3), member("b", 0.3, wall=0.3)], []),
        ([member("a", 0.02, wall=0.02), member("b", 0.03, wall=0.03)], []),
        ([member("a", 0.3, trials=1), member("b", 0.95, trials=1)], []),
    ],
)
def test_the_late_member_is_the_one_that_does_not_wait(team, late):
    assert [each.member.name for each in late_members(team)] == late


def test_a_wait_inside_backward_counts_as_a_collective():
    rank = member("a", 0.3, collectives=0)
    assert collective_share(rank) is None
    for symbols in (["c10d::Reducer::finalize_backward", "pthread_cond_wait"], ["c10d::Reducer::copy"], ["sem_wait"]):
        native = [pb.NativeFrame(symbol=symbol) for symbol in symbols]
        rank.known.profile.joined_stacks.add(functions=[0], samples=10, native=native)
    assert collective_share(rank) == pytest.approx(1 / 3)


def test_a_gap_is_diagnosed_on_the_late_member():
    def plan(rank, slow_work):
        seat = Membership(group_name="team", member=f"node{rank}", rank=rank, leader=1)
        host = f"team/node{rank}" if rank else "team"
        cells = [Cell(id=f"{name}{rank}", host=host, variant=name) for name in ("old", "new")]
        pair = Pair(kind="variant", primary=True, baseline=cells[0].id, candidate=cells[1].id)
        made = PlanEvidence.empty(Plan(number=rank + 1, host=host, cells=cells, pairs=[pair], membership=seat))
        for known, seconds, work in zip(made.cells.values(), (1, 3), (0.3, slow_work), strict=True):
            known.process = pb.ProcessMap(variables={"OMP_NUM_THREADS": str(work)})
            usage = pb.Usage(wall_seconds=seconds, threads=[pb.ThreadUse(cpu_seconds=work)])
            for number in range(12):
                known.add_trial(number, pb.TrialResult(usage=usage, series=[pb.Series(name="time", samples=[seconds])]))
        return made

    run = Run(hosts=["team"], host_groups=[HostGroup(name="team")])
    evidence = RunEvidence(run, "complete", 0, 1, {"team": HostEvidence("team")}, [plan(0, 0.3), plan(1, 2.9)])
    evidence.set_members_apart()
    diagnosis = conclude(evidence).diagnoses[0]
    assert diagnosis.late_member == "node1 (node 1)"
    assert [(each.baseline, each.candidate) for each in diagnosis.differences if "OMP" in each.name] == [("0.3", "2.9")]
    assert diagnosis.gap.slow.evidence.cell.id == "new0"


def test_the_manuals_spec_has_two_groups(tmp_path):
    (tmp_path / "train.py").touch()
    (tmp_path / "spec.toml").write_text(blocks("groups.md", "toml")[0])
    spec = load_spec(tmp_path / "spec.toml", Secrets("salt"))
    assert [list(spec.groups[host].members) for host in spec.hosts] == [["kylin1", "kylin2"], ["xeon1", "xeon2"]]


def test_a_rank_that_only_lost_its_peer_is_not_blamed_even_if_it_ends_first():
    def ending(rank, line):
        failure = pb.TrialFailure(kind=pb.TrialFailure.KIND_EXITED, problem=pb.Problem(last_lines=[line]))
        return Ending(rank, f"host{rank}", Meeting(failure=failure))

    agreed = agreed_ending([ending(0, "RuntimeError: Connection closed by peer"), ending(1, "KeyError: 3")], False)
    assert agreed.failure.problem.message.startswith("host1: ")


def test_the_first_members_cell_gets_every_ranks_trace():
    team = [plan_of("a"), plan_of("b", 1), plan_of("c", 2)]
    for plan, path in zip(team, ["rank-0.json", "rank-1.json", "rank-0.json"], strict=True):
        plan.cells["c"].kernels = KernelTrace(files=[File(path=path)])
    gather_files(team)
    assert [file.path for file in team[0].files] == ["rank-0.json", "rank-1.json", "node-2-rank-0.json"]


@pytest.mark.parametrize(
    ("via", "count"),
    [("srun -N2", 2), ("/bin/srun -p a -N 3", 3), ("srun --nodes=2-4", 2), ("srun -n 4", 1), ("other -N 2", 1)],
)
def test_the_nodes_of_an_srun_command_are_counted(via, count):
    assert slurm_commands.node_count(via) == count
    assert slurm_commands.node_count(slurm_commands.on_one_node(via)) == 1

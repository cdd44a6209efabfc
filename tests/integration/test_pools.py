"""Suites that are shared out among real agents, some of which fail."""

import signal

import pytest

from fleet_coordinator.home import Home
from fleet_coordinator.store.store import open_store
from tests.rig.fleet import Fleet, host_states, wait_for
from tests.rig.pools import IN_CONFIRMATION, IN_SWEEP, NAMES, Cluster

VERDICTS = dict(zip(NAMES, ["slower"] * 2 + ["same"] * 4, strict=True))
# No test may wait for this to pass.
PATIENT = {"FLEET_RECONNECT_SECONDS": "100000"}


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pools")
    (folder / "node").mkdir()
    return folder


@pytest.fixture
def fleet(tmp_path, homes):
    return Fleet(tmp_path, homes / "home")


@pytest.fixture
def cluster(fleet, homes):
    cluster = Cluster(fleet, homes / "node")
    yield cluster
    cluster.release()
    cluster.assert_all_given_back()


def primary(document):
    return [found for found in document["comparisons"] if found["primary"]]


def hosts_used(document):
    return {found["candidate"]["host"] for found in primary(document)}


def errors(document):
    return {host["host"]: host["error"] for host in document["hosts"] if host["error"]}


def check_complete(fleet, document, hosts=1):
    assert (document["status"], document["suite"]["unfinished"]) == ("complete", [])
    found = sorted((each["benchmark"], each["verdict"]) for each in primary(document))
    assert found == sorted([*VERDICTS.items()] * hosts)
    assert all(each["baseline"]["host"] == each["candidate"]["host"] for each in primary(document))
    assert [cell["error"] for cell in document["cells"]] == [None] * 12 * hosts
    with open_store(Home(fleet.home)) as store:
        assert {plan.plan.family for plan in store.load(document["run"]).plans} == {0, 2}


def test_allocations_of_one_host_share_the_work_and_so_does_a_rerun(fleet, cluster):
    cluster.set("quorum", 2)
    spec = cluster.spec("pool = { cluster = 2 }", 'only = ["cluster"]\nhost.cluster.env.MARK = "own"')
    for command in (("run", spec), ("rerun", "last")):
        document = fleet(*command, "--json").json
        check_complete(fleet, document)
        assert hosts_used(document) == {"cluster", "cluster#2"}
        assert {cell["settings"]["env"]["MARK"] for cell in document["cells"]} == {"own"}
        cluster.reset()
    assert [name for name in host_states(fleet("hosts", "--json")) if "cluster" in name] == ["cluster"]


def test_a_gap_is_explained_on_the_allocation_that_confirmed_it(fleet, cluster):
    spec = cluster.spec("pool = { cluster = 2 }", 'select = ["*(0)"]')
    fleet("run", spec, "--host", "cluster#2")
    (found,) = primary(fleet("explain", "last", "--json").json)
    assert (found["candidate"]["host"], [cause["name"] for cause in found["causes"]]) == ("cluster#2", ["SIDE"])
    assert "cluster#2" not in host_states(fleet("hosts", "--json"))


def test_two_allocations_may_be_one_machine_and_a_queued_one_is_cancelled(fleet, cluster):
    cluster.set("one-machine", "")
    cluster.set("limit", 2)
    document = fleet("run", cluster.spec('pool = ["absent"]'), "--host", "cluster=3", "--json").json
    check_complete(fleet, document)
    assert (len(document["hosts"]), errors(document)) == (3, {})
    assert len(list(cluster.state.glob("job-*"))) == 3


@pytest.mark.parametrize("moment", [IN_SWEEP, IN_CONFIRMATION], ids=["sweep", "confirmation"])
def test_a_lost_members_work_goes_to_the_other(fleet, cluster, moment):
    cluster.set("quorum", 2)
    cluster.set("limit", 2)
    cluster.set("hold-0", moment)
    process = fleet.start("run", cluster.spec("pool = { cluster = 2 }"), "--json", variables=PATIENT)
    job = cluster.held_job(process)
    cluster.preempt(job)
    outcome = fleet.finish(process, status=0)
    check_complete(fleet, outcome.json)
    ((lost, error),) = errors(outcome.json).items()
    assert "the connection was lost" in error
    assert [each["candidate"]["host"] != lost for each in primary(outcome.json) if each["benchmark"] == NAMES[0]] == [
        True
    ]
    assert f"the pool's other hosts did the work of {lost}" in fleet("show", "last").out


def test_members_that_are_unreachable_or_fail_one_side_cost_nothing(fleet, cluster, start_sshd):
    unfit, gone = start_sshd("unfit"), start_sshd("gone")
    gone.stop()
    fleet.ssh_config.write_text(unfit.entry("unfit") + gone.entry("gone"))
    cluster.set("hold-5", IN_SWEEP)
    spec = cluster.spec('pool = ["gone", "unfit", "cluster"]')
    spec.write_text(spec.read_text() + 'variants.new.host.unfit.setup = ["false"]\n')
    process = fleet.start("run", spec, "--json")
    cluster.held_job(process)

    def has_both_failures():
        with open_store(Home(fleet.home)) as store:
            evidence = store.load(store.find_run("last"))
        return evidence.hosts["gone"].problem and any(known.problem for known in evidence.cells)

    wait_for(has_both_failures, 300)
    cluster.release()
    document = fleet.finish(process, status=0).json
    check_complete(fleet, document)
    assert (hosts_used(document), set(errors(document))) == ({"cluster"}, {"gone", "unfit"})


def test_a_resume_after_all_were_lost_repeats_nothing_finished(fleet, cluster):
    cluster.set("limit", 1)
    cluster.set("hold-5", IN_SWEEP)
    spec = cluster.spec("pool = { cluster = 2 }")
    process = fleet.start("run", spec, "--json", variables={"FLEET_RECONNECT_SECONDS": "0"})
    job = cluster.held_job(process)
    cluster.set("closed", "")
    cluster.set("limit", 99)
    cluster.preempt(job)
    document = fleet.finish(process, status=3).json
    unfinished = set(document["suite"]["unfinished"])
    assert (document["status"], unfinished) == ("partial", {*NAMES[:2], NAMES[5]})

    cluster.release()
    cluster.reset()
    (cluster.state / "closed").unlink()
    check_complete(fleet, fleet("resume", "last", "--json").json)
    assert cluster.called() == unfinished


@pytest.mark.parametrize(("where", "hosts"), [("pool = { cluster = 2 }", 1), ('hosts = ["cluster", "local"]', 2)])
def test_ctrl_c_and_resume(fleet, cluster, where, hosts):
    cluster.set("hold-1", IN_CONFIRMATION)
    process = fleet.start("run", cluster.spec(where), "--json")
    cluster.held_job(process)
    process.send_signal(signal.SIGINT)
    assert fleet.finish(process, status=130).json["status"] == "interrupted"
    cluster.release()
    cluster.reset()
    check_complete(fleet, fleet("resume", "last", "--json").json, hosts)


@pytest.mark.parametrize("where", ["pool = { cluster = 2 }", 'hosts = ["cluster"]'])
def test_a_spent_budget_and_resume(fleet, cluster, where):
    document = fleet("run", cluster.spec(where, 'measure.budget = "1ms"'), "--json").json
    assert (document["status"], document["suite"]["unfinished"], cluster.called()) == ("complete", NAMES, set(NAMES))
    check_complete(fleet, fleet("resume", "last", "--budget", "1h", "--json").json)


def test_a_plain_suite_is_rerun_whole_on_each_host(fleet, cluster):
    fleet("run", cluster.spec('hosts = ["local"]'))
    check_complete(fleet, fleet("rerun", "last", "--host", "local", "--host", "cluster", "--json").json, hosts=2)

"""How a pool is read from a spec, and how its members share a made-up suite."""

import asyncio
from types import SimpleNamespace

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.hosts.saved import address_of
from fleet_coordinator.runs.suites import sharing as sharing_module
from fleet_coordinator.runs.suites.sharing import Sharing
from fleet_coordinator.spec.load import load_spec
from fleet_proto.errors import HostError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, Plan, SavedHost

SAVED = {
    "cluster": SavedHost(name="cluster", ssh="login", via="srun", tags=["big"]),
    "box": SavedHost(name="box", ssh="box"),
}


def load(folder, text, hosts=()):
    (folder / "b.py").write_text("def time_it(): pass")
    (folder / "spec.toml").write_text(f'suite = "b.py"\n{text}')
    return load_spec(folder / "spec.toml", Secrets("salt"), hosts=hosts, saved=SAVED)


@pytest.mark.parametrize(
    ("text", "hosts", "members"),
    [
        ("pool = { cluster = 3, box = 1 }", [], ["cluster", "cluster#2", "cluster#3", "box"]),
        ('pool = { "tag:big" = 2 }', [], ["cluster", "cluster#2"]),
        ('pool = ["box", "tag:big", "box"]', [], ["box", "cluster"]),
        ("pool = { cluster = 3 }", ["tag:big=2", "other"], ["cluster", "cluster#2", "other"]),
        ("pool = { cluster = 3 }", ["cluster#2"], ["cluster#2"]),
    ],
)
def test_a_pools_members(tmp_path, text, hosts, members):
    assert load(tmp_path, text, hosts).hosts == members


@pytest.mark.parametrize(
    ("text", "hosts", "message"),
    [
        ("pool = { box = 2 }", [], "saved with --via"),
        ('pool = ["absent#2"]', [], "saved with --via"),
        ("pool = { cluster = 0 }", [], "from 1 to 2,000"),
        ("pool = { a.example = 2 }", [], "number of allocations"),
        ("pool = { cluster = 2000, box = 1 }", [], "more than 2,000"),
        ("pool = {}", [], "empty"),
        ("pool = 4", [], "expected a list"),
        ('pool = ["box"]', ["cluster=many"], "from 1 to 2,000"),
        ('hosts = ["box"]', ["cluster=2"], "only a `pool`"),
        ('hosts = ["box"]\npool = ["box"]', [], "both say"),
        ('pool = ["box", "cluster"]\nvariants = { a = {}, b.only = ["box"] }', [], "other cells"),
    ],
)
def test_a_bad_pool_is_refused(tmp_path, text, hosts, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, hosts)


def test_an_allocation_has_its_hosts_address_and_leaves_the_saved_host_alone():
    member = address_of("cluster#2", SAVED)
    assert (member.name, member.ssh, member.via, SAVED["cluster"].name) == ("cluster#2", "login", "srun", "cluster")


class Suite:
    """Stands in for a HostSuite with one line for each variant after the first."""

    def __init__(self, host, count=6, variants=2, failed=0, version="1"):
        self.host, self.names = host, [f"b{number}" for number in range(count)]
        cells = [Cell(variant=f"v{number}") for number in range(variants)]
        for cell in cells:
            cell.lock.packages.add(name="lib", version=version)
        self.plan = SimpleNamespace(cells=cells, rounds=0)
        self.cells = [SimpleNamespace(cell=cell) for cell in cells[: variants - failed]]
        self.own_plans, self.states, self.spent_seconds, self.budget_seconds = {}, {}, 0, 1
        # A confirmation holds for families up to this size.
        self.holds_for = {}
        self.failing = set()

    def lines(self, name):
        state, ratio = self.states.get(name, "open"), 2 + self.names.index(name)
        screening = SimpleNamespace(state=state, sweeps=int(state != "open"), judgement=SimpleNamespace(ratio=ratio))
        cells = [SimpleNamespace(failed_trial=name in self.failing)]
        return [SimpleNamespace(screening=screening, cells=cells) for _ in self.cells[1:]]

    def is_open(self, name):
        return name not in self.states

    def is_finished(self, name):
        own = self.own_plans.get(name)
        return self.states.get(name) == "closed" or bool(own and own.plan.family <= self.holds_for.get(name, 0))

    def progress(self, name):
        return self.is_finished(name), name in self.own_plans, name in self.states

    def sweep(self, sharing, suspects=(), most=99):
        for name in (names := sharing.claim(self, most)):
            self.states[name] = "suspect" if name in suspects else "closed"
            if name in suspects:
                sharing.suspect(self, name, self.lines(name))
            sharing.swept(name)
        return names

    def confirm(self, sharing, work, holds_for=99):
        name = work.suspect.name
        self.states[name], self.holds_for[name] = "suspect", holds_for
        self.own_plans[name] = SimpleNamespace(plan=Plan(family=work.family), rounds=1)
        sharing.confirmed(work.suspect)
        return name, work.family


@pytest.fixture(autouse=True)
def _no_grace(monkeypatch):
    monkeypatch.setattr(sharing_module, "_GRACE_SECONDS", 0)


def in_loop(test):
    return lambda: asyncio.run(asyncio.wait_for(test(), 60))


async def pool_of(*suites, others=(), earlier=(), store=lambda plan: None):
    sharing = Sharing([*(suite.host for suite in suites), *others], earlier, store)
    for suite in suites:
        await sharing.join(suite)
    return sharing


async def waiting(coroutine):
    task = asyncio.create_task(coroutine)
    for _ in range(10):
        await asyncio.sleep(0)
    assert not task.done()
    return task


@in_loop
async def test_confirmations_wait_for_all_sweeps_and_go_to_whoever_is_free():
    a, b = Suite("a"), Suite("b")
    sharing = await pool_of(a, b)
    slow = sharing.claim(a, 3)
    assert b.sweep(sharing) == ["b3", "b4", "b5"]
    idle = await waiting(sharing.next_work(b, False))
    for name in slow:
        a.states[name] = "suspect"
        sharing.suspect(a, name, a.lines(name))
        sharing.swept(name)
    own, taken = await sharing.next_work(a, False), await idle
    assert (a.confirm(sharing, own), b.confirm(sharing, taken)) == (("b2", 3), ("b1", 3))
    b.spent_seconds = 1
    idle = await waiting(sharing.next_work(b, False))
    a.confirm(sharing, await sharing.next_work(a, False))
    assert (await sharing.next_work(a, False), await idle) == (None, None)


@in_loop
async def test_a_lost_member_gives_up_only_what_is_unfinished():
    a, b = Suite("a"), Suite("b")
    sharing = await pool_of(a, b)
    a.failing = {"b1"}
    a.sweep(sharing, ["b0", "b1"], most=5)
    sharing.claim(a, 1)
    idle = await waiting(sharing.next_work(b, False))
    sharing.leave("a")
    assert (await idle, b.sweep(sharing)) == ("sweep", ["b5"])
    # A failure may be its host's doing, so it is not taken over as a suspicion.
    assert (await sharing.next_work(b, False), b.sweep(sharing)) == ("sweep", ["b1"])
    assert b.confirm(sharing, await sharing.next_work(b, False)) == ("b0", 2)
    assert await sharing.next_work(b, False) is None


@in_loop
async def test_a_resume_repeats_nothing_finished_unless_a_larger_family_unsettles_it():
    a, b, stored = Suite("a"), Suite("b"), []
    a.states = {"b0": "suspect", "b1": "suspect", "b2": "closed"}
    a.own_plans = {name: SimpleNamespace(plan=Plan(family=2), rounds=1) for name in ("b0", "b1")}
    a.holds_for = {"b0": 2, "b1": 99}
    sharing = await pool_of(b, others=["a"], earlier=[a], store=stored.append)
    assert b.sweep(sharing, ["b5"]) == ["b3", "b4", "b5"]
    done = []
    while work := await sharing.next_work(b, False):
        done.append(b.confirm(sharing, work))
    assert (done, [plan.family for plan in stored]) == ([("b5", 3), ("b0", 3)], [3, 3])


@in_loop
async def test_a_repaired_cell_reopens_finished_benchmarks():
    before, after = Suite("a", variants=3, failed=1), Suite("a", variants=3)
    before.states = dict.fromkeys(before.names, "closed")
    assert after.sweep(await pool_of(after, earlier=[before])) == after.names


@in_loop
async def test_one_idle_allocation_stands_by_and_a_queued_one_is_cancelled_at_the_end():
    a, b, c = Suite("a"), Suite("b"), Suite("c")
    sharing = await pool_of(a, b, c, others=["queued"])

    async def queue():
        async with sharing.expecting("queued"):
            await asyncio.Event().wait()

    a.sweep(sharing, ["b0"])
    work = await sharing.next_work(a, True)
    standing_by, queued = await waiting(sharing.next_work(b, True)), await waiting(queue())
    assert await sharing.next_work(c, True) is None
    sharing.leave("c")
    await asyncio.sleep(0.01)
    assert (standing_by.done(), queued.done()) == (False, False)
    a.confirm(sharing, work)
    assert [await sharing.next_work(a, True), await standing_by, await queued] == [None] * 3


@in_loop
async def test_a_member_whose_link_is_down_is_awaited_only_while_the_others_are_busy():
    a, b = Suite("a"), Suite("b")
    sharing = await pool_of(a, b)
    sharing.claim(a, 1)
    missed = await waiting(sharing.until_missed())
    b.sweep(sharing)
    idle = await waiting(sharing.next_work(b, False))
    await missed
    sharing.leave("a")
    assert await idle == "sweep"


@in_loop
async def test_a_member_that_lacks_a_side_works_only_if_all_do():
    for failed, outcome in ((0, None), (1, [])):
        sharing = await pool_of(others=["a", "b"])
        joining = await waiting(sharing.join(Suite("a", variants=3, failed=1)))
        assert (await sharing.join(Suite("b", variants=3, failed=failed)), await joining) == ([], outcome)


@in_loop
async def test_a_member_with_other_packages_is_refused():
    sharing = await pool_of(Suite("a"), others=["b"])
    with pytest.raises(HostError, match="other packages here than on a: lib 2, not 1"):
        await sharing.join(Suite("b", version="2"))

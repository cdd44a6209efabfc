"""The outliers among many hosts of one kind, on made-up evidence."""

import copy
import random

import click
import pytest

from fleet_cli.render.documents.run import run_document
from fleet_cli.render.results.runs import run_lines
from fleet_cli.reports.html import as_html
from fleet_cli.reports.markdown import as_markdown
from fleet_cli.reports.runs import run_page
from fleet_cli.reports.suites.pages import browser_page, pull_request_page
from fleet_coordinator.analysis.experiments.explanation import wanted_comparisons
from fleet_coordinator.analysis.outliers.scatter import standing_out, student_tails
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.catalogue.loading import AnalysedRun, load_analysed
from fleet_coordinator.home import Home
from fleet_coordinator.runs.explain.records import explanation_record
from fleet_coordinator.store.store import open_store
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Inquiry
from tests.rig import browser
from tests.rig.evidence import library
from tests.rig.many_hosts import Planted, made_up_fleet
from tests.rig.suite_evidence import Benchmark, store_runs, suite_run

POWERSAVE = Planted(1.6, facts={"governors": ["powersave"], "kernel": "6.2"})
ONE_THREAD = Planted(3, variables={"OMP_NUM_THREADS": "1", "LANG": "C", "A_NOTE": "1"})
OTHER_CHIP = {"cpuinfo": {"model name": "Small Chip"}}


def causes(result):
    return {each.host: [difference.name for difference in each.differences] for each in result.outliers}


def summary(analysed):
    return click.unstyle("\n".join(run_lines(analysed, whole=False)))


def warnings(result):
    return {each.kind: each.summary for each in result.warnings}


@pytest.mark.parametrize(("distance", "freedom"), [(63.657, 1), (9.925, 2), (5.841, 3), (3.169, 10), (2.626, 100)])
def test_students_tails_match_the_tables(distance, freedom):
    assert student_tails(distance, freedom) == pytest.approx(0.01, rel=2e-3)


@pytest.mark.parametrize("count", [5, 8, 20])
def test_normal_figures_rarely_stand_out(count):
    dice = random.Random(count)
    assert sum(bool(standing_out([dice.gauss(0, 1) for _ in range(count)], 0.01)) for _ in range(3000)) <= 30


def test_the_planted_hosts_are_the_outliers_each_with_its_cause_first():
    analysed = made_up_fleet(20, {0: POWERSAVE, 7: ONE_THREAD, 9: Planted(1, variables={"A_NOTE": "1"})})
    assert causes(analysed.result) == {"node7": ["OMP_NUM_THREADS", "LANG"], "node0": ["governor", "kernel"]}
    worst, first = run_document(analysed)["outliers"]
    assert (worst["host"], worst["ratio"]) == ("node7", pytest.approx(3, rel=0.05))
    assert first["interval"][0] < first["ratio"] < first["interval"][1]
    assert (first["differences"][0]["baseline"], first["differences"][0]["candidate"]) == ("performance", "powersave")
    text = summary(analysed)
    assert text.splitlines()[2] == "2 outliers among 20 hosts of one kind"
    assert text.index("governor performance → powersave") < text.index("18 hosts")
    assert "pkg/core.py:work" in text
    assert "NODE" not in text


def test_five_hosts_are_enough_and_four_are_compared_with_the_first():
    assert [*causes(made_up_fleet(5, {0: ONE_THREAD}).result)] == ["node0"]
    assert [*causes(made_up_fleet(5, {0: ONE_THREAD, 1: ONE_THREAD}).result)] in (
        ["node0", "node1"],
        ["node1", "node0"],
    )
    few = made_up_fleet(4, {0: ONE_THREAD})
    assert {(each.baseline.cell.host, each.judgement.verdict) for each in few.result.comparisons} == {
        ("node0", "faster")
    }
    assert (run_document(few)["outliers"], "Against node0" in summary(few)) == ([], True)


def test_a_wide_but_healthy_fleet_has_no_outliers_and_says_that_it_is_wide():
    result = made_up_fleet(60, scatter=0.15).result
    assert not any(each.shows_gap for each in result.comparisons)
    assert "scattered-hosts" in warnings(result)


def test_two_halves_are_not_passed_off_as_healthy():
    analysed = made_up_fleet(20, dict.fromkeys(range(10), POWERSAVE))
    assert "only they differ in host governor" in warnings(analysed.result)["scattered-hosts"]
    assert "No outlier found" in summary(analysed)


def test_many_outliers_do_not_hide_one_another_and_are_told_together():
    analysed = made_up_fleet(50, dict.fromkeys(range(20), POWERSAVE))
    assert len(analysed.result.outliers) == 20
    assert summary(analysed).count("powersave") == 1


def test_a_faster_host_comes_last_and_a_library_is_a_cause():
    shim = Planted(1.5, libraries=(library("libaudit.so", ""),))
    result = made_up_fleet(12, {1: Planted(0.3), 2: shim}).result
    assert [*causes(result).items()] == [("node2", ["libaudit"]), ("node1", [])]


def test_a_quota_that_only_stalls_some_calls_makes_an_outlier():
    quota = Planted(facts={"cgroup_cpus": 0.5}, samples=lambda each: ([each] * 4 + [each * 6]) * 40)
    result = made_up_fleet(9, {4: quota}, scatter=0).result
    assert causes(result) == {"node4": ["cgroup CPUs"]}
    assert result.outliers[0].comparison.judgement.statistic == "mean"


def test_a_host_with_too_few_trials_is_only_a_suspect_and_never_the_median():
    analysed = made_up_fleet(9, {3: Planted(1.5, rounds=1), 4: Planted(rounds=1)}, scatter=0)
    assert (analysed.result.outliers, analysed.result.rankings[0].median.cell.host != "node4") == ([], True)
    assert "node3 (1." in warnings(analysed.result)["possible-outlier"]


def with_timeouts(count, cells):
    evidence = made_up_fleet(count, variants={"old": 1, "new": 1}).evidence
    for known in (known for known in evidence.cells if known.cell.id in cells):
        known.trials.clear()
        known.problem = Problem(message="it timed out")
    return AnalysedRun(evidence, conclude(evidence))


def test_a_host_that_timed_out_is_not_passed_off_as_healthy():
    first_line = summary(with_timeouts(8, ["node3-new"])).splitlines()[2]
    assert first_line == "No outlier found among 8 hosts of one kind; node3 failed, and could not be compared"


def test_hosts_that_share_too_few_figures_for_a_median_are_not_said_to_have_no_outliers():
    text = summary(with_timeouts(5, ["node3-new", "node4-old"]))
    assert ("outlier" in text, "Against node0" in text) == (False, True)


def test_each_kind_has_its_own_median_and_one_host_stands_for_it():
    small = dict.fromkeys(range(6, 12), Planted(2, facts=OTHER_CHIP)) | {6: Planted(4, facts=OTHER_CHIP)}
    result = made_up_fleet(13, {0: ONE_THREAD, **small, 12: Planted(5, facts={"arch": "aarch64"})}).result
    assert [*causes(result)] == ["node0", "node6"]
    across = [each.judgement.ratio for each in result.comparisons if not each.standing]
    assert across == [pytest.approx(2, rel=0.05), pytest.approx(5, rel=0.05)]


def test_explain_takes_only_the_outliers_against_the_median_host():
    result = made_up_fleet(20, {0: POWERSAVE, 7: ONE_THREAD}).result
    median = result.rankings[0].median.cell.id
    inquiries = explanation_record(result, 60).inquiries
    assert [(each.fast, each.slow) for each in inquiries] == [(median, "node0-default"), (median, "node7-default")]
    assert result.with_explained(inquiries) is result


def test_an_explanation_against_the_first_host_keeps_its_comparison():
    result = made_up_fleet(6, {0: Planted(1.05), 3: ONE_THREAD}).result
    explained = result.with_explained([Inquiry(fast="node0-default", slow="node3-default", across_hosts=True)])
    added = explained.comparisons[-1]
    assert (added.cell_ids, added.judgement.verdict) == (("node0-default", "node3-default"), "slower")
    assert causes(explained) == causes(result)


@pytest.fixture(scope="module")
def large():
    planted = {0: POWERSAVE, 77: ONE_THREAD, 150: Planted({"new": 2})}
    return made_up_fleet(200, planted, {"old": 1, "new": 1.5}, scatter=0.02, rounds=8)


def test_two_hundred_hosts_with_two_variants_fit_a_screen(large):
    assert [*causes(large.result)] == ["node77", "node150", "node0"]
    text = summary(large)
    assert "197 hosts" in text
    assert len(text.splitlines()) <= 55


def test_the_analysis_leaves_its_evidence_as_it_was():
    evidence = made_up_fleet(6, {0: POWERSAVE}).evidence
    before = copy.deepcopy(evidence)
    assert conclude(evidence).outliers
    assert evidence == before


def test_the_markdown_leads_with_the_outliers(large, tmp_path):
    text = as_markdown(run_page(large, Home(tmp_path)))
    assert text.startswith("## 3 outliers among 200 hosts")
    assert text.index("governor performance → powersave") < text.index("### Results")
    assert len(text) < 15_000


@pytest.mark.parametrize("width", [380, 1280])
def test_the_report_plots_every_host(large, tmp_path, chromium, width):
    path = tmp_path / "report.html"
    path.write_text(as_html(run_page(large, Home(tmp_path))))
    with browser.opened(chromium, path, viewport={"width": width, "height": 900}) as page:
        plot = page.locator("figure.hosts", has_text="new")
        assert (plot.locator(".host").count(), plot.locator(".host.slower").count()) == (200, 3)
        assert plot.locator("text.slower").all_text_contents() == ["node77", "node150", "node0"]
        slowest, usual = (plot.locator("circle").nth(place).bounding_box() for place in (199, 100))
        assert slowest["y"] < usual["y"] - 100


def test_in_a_suite_a_host_that_is_slow_in_one_benchmark_is_an_outlier(tmp_path):
    hosts = [f"node{number}" for number in range(6)]
    stored = suite_run([Benchmark(f"time_{number}") for number in range(5)], hosts=hosts, sweeps=12)
    for result in (each.event.result for each in stored.events):
        if result.cell.startswith("node0") and result.benchmark == "time_3":
            result.series[0].samples[:] = [2 * each for each in result.series[0].samples]
    store_runs(tmp_path, stored)
    with open_store(Home(tmp_path)) as store:
        analysed = load_analysed(store, stored.run.id)
    (outlier,) = run_document(analysed)["outliers"]
    assert (outlier["host"], outlier["benchmark"], outlier["ratio"]) == ("node0", "time_3", pytest.approx(2, rel=0.01))
    assert "new against old, on 6 hosts: 30 same" in summary(analysed)
    assert as_markdown(pull_request_page(analysed)).startswith("## 1 outlier among 6 hosts")
    assert 'class="host slower"' in as_html(browser_page(analysed, Home(tmp_path)))


def test_a_gap_between_variants_is_explained_on_one_usual_host_and_where_its_ratio_stands_out():
    planted = {0: Planted(2), 5: Planted({"new": 3})}
    analysed = made_up_fleet(20, planted, {"old": 1, "new": 1.5})
    hosts = [each.candidate.cell.host for each in wanted_comparisons(analysed.result) if each.paired]
    (usual,) = set(hosts) - {"node5"}
    assert (len(hosts), usual != "node0") == (2, True)
    assert f"Why new is slower than old on {usual}, " in summary(analysed)

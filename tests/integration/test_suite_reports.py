"""The reports of made-up suites: in a real browser, as GitHub's Markdown, and as data."""

import csv
import html
import io
import json
import re

import pytest
from markdown_it import MarkdownIt

from tests.rig import browser
from tests.rig.fleet import Fleet
from tests.rig.suite_evidence import Benchmark, large_suite, store_runs, suite_run

ODD = [
    "t.py::test_a[x|y]",
    "t.py::test_b[`` ` ``]",
    "t.py::test_c[</details><script>alert(1)</script>]",
    "t.py::test_d[@octocat #12 :+1:]",
    "t.py::test_e[[link](http://example.org) *b* _i_]",
    r"t.py::test_f[a\|b @you]",
]
MIXED = [
    *(Benchmark(name, 2 + place, "shared" if place < 3 else f"own_{place}") for place, name in enumerate(ODD)),
    Benchmark("b.time_better", 0.5),
    Benchmark("b.time_same"),
    Benchmark("b.track_count", 1.5, figure=10),
    Benchmark("b.peakmem_same", figure=5e7),
    Benchmark("b.time_broken", error="ValueError: <boom> | @all"),
    Benchmark("b.time_skipped", skipped="needs a GPU"),
    Benchmark("b.time_added", sides=("new",)),
]
TABLE = "section:has(> h2:text-is('All benchmarks'))"


def fleet_with(folder, *runs):
    fleet = Fleet(folder)
    store_runs(fleet.home, *runs)
    return fleet


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return fleet_with(tmp_path_factory.mktemp("mixed"), suite_run(MIXED))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return fleet_with(tmp_path_factory.mktemp("large"), suite_run(large_suite(2000, 50)))


def markdown_of(fleet, *arguments):
    return fleet("report", "last", "--format", "markdown", *arguments).out


def page_of(fleet):
    fleet("report", "last", "-o", "report.html")
    return fleet.folder / "report.html"


def column(page, number):
    return page.locator(f"{TABLE} tbody tr:not(.filtered) td:nth-child({number})").all_text_contents()


def test_the_page_has_every_benchmark_and_leads_to_the_evidence_of_each_gap(mixed, chromium):
    with browser.opened(chromium, page_of(mixed)) as page:
        titles = page.locator("main h2").all_text_contents()
        assert titles[:5] == ["Slower", "Faster", "All benchmarks", "Failures", "Skipped or one-sided"]
        assert page.locator("h2:text-is('Environment')").count() == 1
        results = dict(zip(column(page, 1), column(page, 4), strict=True))
        assert results.keys() == {each.name for each in MIXED}
        assert [results[each.name] for each in MIXED[6:]] == [
            *("2.00× faster", "same", "1.50× larger", "same"),
            *("failed", "skipped", "only in new"),
        ]
        assert page.locator(f"{TABLE} a").count() == page.locator("article").count() == 8
        link = page.locator(f"{TABLE} a", has_text="test_c")
        link.click()
        gap = page.locator("article:visible")
        assert page.locator("main").is_hidden()
        assert gap.locator(".answer > .code").text_content() == ODD[2]
        assert gap.locator(".plot").is_visible()
        assert gap.locator("td", has_text="pkg/core.py:shared").first.is_visible()
        assert "These 3 are all in pkg/core.py:shared" in gap.text_content()
        gap.locator(".flame button", has_text="shared").click()
        assert gap.locator(".flame button:visible").count() == 3
        gap.locator("[rel=next]").click()
        assert gap.locator(".answer > .code").text_content() == ODD[1]
        gap.locator(".pager a").first.click()
        page.locator(f"{TABLE} a:focus", has_text="test_c").wait_for()
        page.get_by_role("button", name="result").last.click()
        assert column(page, 1)[0] == ODD[-1]
        page.get_by_role("button", name="result").last.click()
        assert (column(page, 4)[0], column(page, 4)[-1]) == ("2.00× faster", "only in new")
        page.set_viewport_size({"width": 360, "height": 700})


def test_the_page_of_2000_benchmarks_is_small_and_sorts_and_filters(large, chromium):
    path = page_of(large)
    assert path.stat().st_size < 2e6
    with browser.opened(chromium, path) as page:
        assert (len(column(page, 1)), page.locator("article").count()) == (2000, 50)
        page.locator(f"{TABLE} th button", has_text="old").click()
        assert column(page, 1)[0] == "bench_29.Case.time_same(1949, 'int32')"
        shown = page.locator(f"{TABLE} tbody tr:not(.beyond)")
        assert (shown.count(), shown.first.is_visible()) == (200, True)
        page.get_by_role("button", name="Show all").click()
        assert shown.count() == 2000
        page.locator(f"{TABLE} .filter input").fill("SHARED_1 slower")
        assert len(column(page, 1)) == 10
        assert page.locator(f"{TABLE} [role=status]").text_content() == "10 rows"


def test_the_markdown_starts_with_the_verdict_and_keeps_names_as_text(mixed):
    text = markdown_of(mixed)
    verdict = r"## Of 13 benchmarks, 7 are slower, and 1 is faster\. The worst is [67]\.\d\d× slower\. 1 failed\.\n"
    assert re.match(verdict, text)
    assert re.findall(r"^### (.*)", text, re.MULTILINE) == ["Slower", "Faster", "Failures"]
    shown = MarkdownIt("commonmark").enable("table").render(text)
    entries = {html.unescape(re.sub("<[^>]*>", "", each)) for each in re.findall("<td.*?>(.*?)</td>", shown)}
    assert entries >= {each.name for each in MIXED}
    assert shown.count("<details>") == shown.count("</details>") > 3
    assert not re.search("<(script|a|em|boom)[ >]", shown)
    assert not re.search(r"@\w|#12|:\+1:", re.sub("<code.*?</code>", "", shown, flags=re.DOTALL))


def test_the_markdown_of_a_large_suite_fits_a_comment(large, tmp_path):
    text = markdown_of(large)
    assert len(text) < 65536
    assert text.count("These 10 are all in") == 3
    assert all(f"time_gap_{n}(" in text.partition("<details>")[0] for n in range(50))
    long = [Benchmark(f"b.time_{n}({'`|' * 400})", 2, f"place_{n // 6}{'x' * 300}") for n in range(120)]
    text = markdown_of(fleet_with(tmp_path, suite_run(long)))
    assert len(text) < 65536
    assert text.startswith("## Of 120 benchmarks, 120 are slower.")
    assert text.count("<details>") == text.count("</details>")


def test_select_narrows_a_report_or_names_the_nearest(mixed):
    text = markdown_of(mixed, "--select", "time_better", "--select", "*same")
    assert text.startswith("## Of 3 benchmarks, none is slower, and 1 is faster.\n")
    assert "test_a" not in text
    assert "b.time_better" in mixed("report", "last", "--select", "time_beter", status=2).err


def test_the_data_formats_name_the_benchmark(mixed):
    def data(form, *arguments):
        return mixed("report", "last", "--format", form, "--select", "b.*", *arguments).out

    rows = list(csv.DictReader(io.StringIO(data("csv"))))
    assert {(row["benchmark"], row["matrix"]) for row in rows} >= {("b.time_same", ""), ("b.time_better", "")}
    old, new = (json.loads(data("pyperf", "--variant", side))["benchmarks"] for side in ("old", "new"))
    assert [each["metadata"]["name"] for each in new] == ["local/b.time_better", "local/b.time_same"]
    assert {len(run["values"]) for each in (*old, *new) for run in each["runs"]} == {4}
    measures = {name: found[0]["measures"] for name, found in json.loads(data("bencher", "--variant", "new")).items()}
    assert measures["made-up/local/b.peakmem_same"]["value"]["value"] == pytest.approx(5e7, rel=0.01)
    assert measures["made-up/local/b.time_same"]["latency"]["value"] == pytest.approx(1e6, rel=0.01)


@pytest.mark.parametrize("is_pool", [False, True])
def test_a_suite_on_two_hosts(tmp_path, is_pool):
    benchmarks = [Benchmark("b.time_a", 2), Benchmark("b.time_b", host=1), Benchmark("b.time_c", sides=("old",))]
    fleet = fleet_with(tmp_path, suite_run(benchmarks, hosts=("x", "y"), is_pool=is_pool))
    assert markdown_of(fleet).startswith("## Of 3 benchmarks, 1 is slower.")
    text = page_of(fleet).read_text()
    assert (text.count("<article"), "<h2>Across hosts" in text) == ((1, False) if is_pool else (2, True))
    assert text.count("Python and packages</h3>") == 1
    names = json.loads(fleet("report", "last", "--format", "bencher", "--variant", "new").out)
    assert ("made-up/b.time_b" if is_pool else "made-up/y/b.time_b") in names

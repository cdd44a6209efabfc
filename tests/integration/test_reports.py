"""Reports in a real browser, and in the hands of the tools that they are for."""

import csv
import io
import json
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from tests.rig import browser
from tests.rig.fleet import Fleet, stop_agents
from tests.rig.sshd import Sshd
from tests.rig.traces import H100
from tests.rig.workloads import ONE_ROUND, SLEEP

HOSTILE = "=1+1 <img src=x onerror=alert(1)></script> | `a` **b** [c](//d) @octocat \x1b[2J"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory, shared_home):
    """A run on two hosts, all of whose names would like to be more than text."""
    fleet = Fleet(tmp_path_factory.mktemp("hostile"), shared_home)
    sshd, text = Sshd(fleet.folder / "sshd"), json.dumps(HOSTILE)
    fleet.ssh_config.write_text(sshd.entry("far"))
    token = 'import os\nos.environ["HF_TOKEN"] = "hunter3333"'
    fleet.write("bench.py", f"{SLEEP}\n{token}\n# ```\n# </code></pre><script>alert(2)</script>")
    spec = f"""
        name = {text}
        hosts = ["local", "far"]
        workload = "bench.py"
        env = {{ API_KEY = "hunter2222", PLAIN = {text} }}
        measure.rounds = 2
        variants.old.params.seconds = 0
        variants.{text} = {{ params.seconds = 0.1, env.PLAIN = "@other" }}
        """
    fleet.id = fleet.run(spec)["run"]
    fleet("undeploy", "far")
    sshd.stop()
    yield fleet
    stop_agents(fleet.folder)


def test_a_run_on_several_hosts_stays_text_and_works_by_keyboard(hostile, chromium):
    path = hostile.folder / hostile("report", hostile.id).out.strip()
    assert "hunter2222" not in path.read_text()
    with browser.opened(chromium, path) as page:
        assert "<img src=x onerror=alert(1)></script>" in page.inner_text("h1")
        assert page.locator("img, a:not([href^='#'])").count() == 0
        assert {"Results", "Trials", "Where the time went", "Libraries", "Environment", "How to reproduce"} <= set(
            page.locator("h2").all_inner_texts()
        )
        assert [dots.get_attribute("d").count("M") for dots in page.locator(".dots").all()] == [2] * 4

        hosts = page.locator("#s1 table").first.locator("tbody td:first-child")
        page.get_by_role("button", name="host", exact=True).first.focus()
        for first in ("far", "local"):
            page.keyboard.press("Enter")
            assert hosts.first.inner_text().startswith(first)
        page.keyboard.press("/")
        page.keyboard.type("libc.so")
        rows = page.locator("tbody tr:visible").all_inner_texts()
        assert rows
        assert all("libc.so" in row for row in rows)

        def paper():
            return page.evaluate("getComputedStyle(document.body).backgroundColor")

        assert paper() == "rgb(255, 255, 255)"
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert paper() == "rgb(20, 23, 28)"
    with browser.opened(chromium, path, viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        assert paper() == "rgb(20, 23, 28)"


def test_a_diff_of_gpu_traces_has_the_same_page_and_its_flame_graph_zooms(fleet, chromium):
    fleet("diff", H100 / "baseline.json.gz", H100 / "unaligned-vocab.json.gz", "-o", "diff.html")
    with browser.opened(chromium, fleet.folder / "diff.html") as page:
        assert "dimension 50257" in page.inner_text("header")
        assert "nvjet_sm90_hsh_320x128" in page.locator("tr", has_text="256x128_tn_align1").last.inner_text()
        frames = page.locator(".flame button:visible")
        whole, width = frames.count(), frames.first.bounding_box()["width"]
        frames.first.focus()
        for key in ("ArrowDown", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        assert page.locator(":focus").bounding_box()["width"] == pytest.approx(width, abs=1)
        assert (frames.count() < whole, "in unaligned-vocab" in page.inner_text("output")) == (True, True)
        page.keyboard.press("Escape")
        assert frames.count() == whole


def test_markdown_keeps_names_as_text_and_holds_the_spec(hostile):
    text = hostile("report", hostile.id, "--format", "markdown").out
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert not {"html_inline", "html_block", "link_open", "image"} & {token.type for token in (*tokens, *inline)}
    assert not any("@octocat" in token.content for token in inline if token.type == "text")
    assert sum("| `a` **b** [c](//d)" in token.content for token in inline) >= 3
    fences = {token.info: token.content for token in tokens if token.type == "fence"}
    assert ("[variants.old" in fences["toml"], "alert(2)" in fences["python"]) == (True, True)
    assert ("hunter" in text, "\x1b" in text) == (False, False)


def test_csv_has_every_sample_and_no_formula(hostile):
    rows = list(csv.DictReader(io.StringIO(hostile("report", hostile.id, "--format", "csv").out)))
    assert {row["variant"] for row in rows} == {"old", f"'{HOSTILE}".replace("\x1b", "\\x1b")}
    stored = hostile("show", hostile.id, "--json").json["cells"][0]["samples"]
    own = [row for row in rows if (row["host"], row["variant"], row["metric"]) == ("local", "old", "time")]
    assert [float(row["value"]) for row in own] == [sample for trial in stored for sample in trial]


def test_real_pyperf_compares_two_variants_and_bencher_gets_nanoseconds(hostile):
    for name, variant in (("a", "old"), ("b", HOSTILE)):
        hostile("report", hostile.id, "--format", "pyperf", "--variant", variant, "-o", f"{name}.json")
    command = [sys.executable, "-m", "pyperf", "compare_to", "a.json", "b.json"]
    lines = subprocess.check_output(command, cwd=hostile.folder, text=True).splitlines()
    assert [line.partition(":")[0] for line in lines if line.endswith("x slower")][:2] == ["local", "far"]
    (found,) = hostile("report", hostile.id, "--format", "bencher", "--host", "far", "--variant", HOSTILE).json.values()
    (entry,) = found
    assert 1e8 < entry["measures"]["latency"]["value"] < 6e8


def test_markdown_gives_the_hosts_that_replaced_the_specs(fleet):
    run = fleet.run(f'hosts = ["local", "other"]\ncommand = "true"\n{ONE_ROUND}', "--host", "local")["run"]
    assert "fleet run spec.toml --host local\n" in fleet("report", run, "--format", "markdown").out

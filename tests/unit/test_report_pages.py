"""What the HTML and the Markdown say of made-up runs, and how `fleet runs` lists those runs."""

import difflib
import hashlib

import click
import pytest
from markdown_it import MarkdownIt

from fleet_cli.render.catalogue.runs import runs_lines
from fleet_cli.render.results.runs import run_lines
from fleet_cli.reports.code_changes import unified_diff
from fleet_cli.reports.flames import flames
from fleet_cli.reports.html import as_html
from fleet_cli.reports.markdown import as_markdown
from fleet_cli.reports.page import Code, Page, Paragraph, Section, Table
from fleet_cli.reports.runs import run_page
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.catalogue.listings import listing_of, terms_of
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.catalogue.queries import VERDICTS, Query
from fleet_coordinator.evidence.runs import HostEvidence, RunEvidence
from fleet_coordinator.home import Home
from fleet_proto.schema import evidence_pb2 as pb
from fleet_proto.schema.agent_pb2 import File, Welcome
from fleet_proto.schema.records_pb2 import Run
from tests.rig import noise
from tests.rig.evidence import gap_of, library, side

HOT_LINE = "    copy('```</code><script>alert(1)</script>\x1b[2J')"
SOURCES = {"a": ["def work():", "    share()"], "b": ["def work():", HOT_LINE]}


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.files.mkdir()
    return home


def plan_on(host, seconds, memory, files):
    plan = noise.new_plan(host=host, rounds=8)
    for known, version, spent in zip(plan.cells.values(), ("1.0", "2.0"), (0.01, seconds), strict=True):
        crypto = library("libcrypto.so", role="libcrypto", implementation="openssl", sha256=version)
        crypto.identity.version = f"{version}.7"
        made = side(spent, python={"bench.py:run;pkg/core.py:work": 1}, packages={"pkg": version, "six": "1.16"})
        known.cell.lock.CopyFrom(made.evidence.cell.lock)
        known.cell.recipe.CopyFrom(made.recipe)
        known.cell.recipe.workload.path = "bench.py"
        known.cell.recipe.files.extend(files)
        known.process, known.profile = pb.ProcessMap(libraries=[crypto]), made.evidence.profile
        known.profile.stacks[0].lines.extend([1, 2])
        source = pb.FunctionSource(name="work", numbers=[1, 2], lines=SOURCES[known.cell.variant])
        known.sources = {"pkg/core.py": pb.SourceFile(file="pkg/core.py", functions=[source])}
    for _ in range(8):
        trials = {
            name: pb.TrialResult(
                series=[pb.Series(name="time", samples=[spent] * 20), pb.Series(name="peak_rss", samples=[peak])]
            )
            for name, spent, peak in (("a", 0.01, 30e6), ("b", seconds, memory))
        }
        noise.add_round(plan, trials)
    return plan


def made_up_run(hosts=("local",), seconds=0.04, memory=30e6, files=()):
    welcome = Welcome(facts=pb.HostFacts(arch="x86_64", usable_cpus=range(4), distribution="Debian 12"))
    run = Run(id="7f3a9c1e", name="made-up", hosts=hosts, baseline="a", spec_text='workload = "bench.py"')
    plans = [plan_on(host, seconds, memory, files) for host in hosts]
    evidence = RunEvidence(run, "complete", 0, 1, {host: HostEvidence(host, welcome) for host in hosts}, plans)
    return AnalysedRun(evidence, conclude(evidence))


def stored(home, path, content):
    digest = hashlib.sha256(content).hexdigest()
    (home.files / digest).write_bytes(content)
    return File(path=path, sha256=digest, size=len(content))


def fences(text, language):
    return [token.content for token in MarkdownIt().parse(text) if token.type == "fence" and token.info == language]


def test_the_diff_marks_its_hot_line_and_stays_text(home):
    page = run_page(made_up_run(), home)
    shown = HOT_LINE.replace("\x1b", "\\x1b")
    assert fences(as_markdown(page), "diff") == [f"  1  def work():\n- 2      share()\n+ 2  {shown}   ◂ hot\n"]
    html = as_html(page)
    assert '<span class="up hot"><i>2</i>+' in html
    assert "<script>alert" not in html
    assert "\x1b" not in html


def test_a_plain_unified_diff_gets_its_numbers_and_loses_its_header():
    before = ["-- a", *"bcdefg", "h"]
    text = "\n".join(difflib.unified_diff(before, [*before[1:-1], "++ i"], "old", "new", n=1, lineterm=""))
    lines = [line[:3] for line in unified_diff("query.sql", text, ("a", "b")).lines]
    assert lines == [("-", 1, "-- a"), (" ", 1, "b"), ("…", 0, ""), (" ", 6, "g"), ("-", 8, "h"), ("+", 7, "++ i")]


def test_hosts_with_one_diagnosis_and_environment_have_them_once(home):
    hosts = "one", "two", "three", "four"
    text = as_markdown(run_page(made_up_run(hosts), home))
    assert all(f"- b is 4.00× slower than a on {host}" in text for host in hosts)
    once = ["#### Why", "```diff", "changed-code", "| of the gap |", '"pkg==1.0"', "| `six` | `1.16` | `1.16` |"]
    once += ["| `python` | `3.11.7` |", "| `OpenSSL 1.0.7` | `OpenSSL 2.0.7` |"]
    assert {part: text.count(part) for part in once} == dict.fromkeys(once, 1)
    assert text.count("Debian 12") == len(hosts)


def test_the_summary_of_four_hosts_tells_one_diagnosis_and_fits_a_screen():
    lines = [*map(click.unstyle, run_lines(made_up_run(("one", "two", "three", "four")), whole=False))]
    assert [line for line in lines if line.startswith("Why")] == ["Why b is slower than a on one, two, three and four"]
    assert sum("packages differ" in line for line in lines) == 1
    assert len(lines) <= 36


def test_a_large_gap_in_memory_is_in_the_answer_and_is_never_slower(home):
    page = run_page(made_up_run(seconds=0.01, memory=240e6), home)
    assert page.answer == "b is as fast as a on local. In b, peak memory is 8.00× larger."
    assert "slower" not in as_markdown(page)
    (trials,) = (section for section in page.sections if section.title == "Trials")
    assert [(plot.title, plot.unit) for plot in trials.blocks] == [("local · time", "s"), ("local · peak memory", "B")]


@pytest.mark.parametrize(
    ("seconds", "memory", "result", "verdicts"),
    [
        (0.01, 30e6, "same", ["same"]),
        (0.01, 240e6, "same; peak memory 8.00× larger", ["larger"]),
        (0.04, 15e6, "4.00× slower; peak memory 2.00× smaller", ["slower", "smaller"]),
    ],
)
def test_the_list_of_runs_names_a_large_gap_and_finds_it(monkeypatch, seconds, memory, result, verdicts):
    monkeypatch.setenv("NO_COLOR", "1")
    run = made_up_run(seconds=seconds, memory=memory)
    assert runs_lines([listing_of(run)], 0, is_filtered=False)[1].endswith(f"complete   {result}")
    assert [word for word in VERDICTS if Query(verdicts=[word]).fits_terms(terms_of(run))] == verdicts


def test_a_native_frame_has_one_label_on_both_sides():
    def built(seconds, name, line):
        made = side(seconds, native=[(library(name), "fill", 1)], python={"bench.py:run": 1})
        frame = pb.NativeFrame(depth=1, library=f"/lib/{name}", symbol="fill", file="fill.c", line=line)
        made.profile.joined_stacks.add(functions=[0], samples=10, native=[frame])
        return made

    (flame,) = flames(gap_of(built(1, "libfill-0123abcd.so", 7), built(3, "libfill-4567cdef.so", 9)))[0].blocks
    stack = "bench.py:run", "libfill:fill (fill.c:9)"
    assert (flame.fast, flame.slow) == ({stack: 1}, {stack: 3})


def test_every_small_file_is_quoted_without_secrets_and_the_rest_are_named(home):
    contents = {
        "bench.py": b'import helper\nlogin("hunter2222x9")\n',
        "lib/helper.py": b"SIZE = 1024\n",
        "query.sql": b"select 1\n",
        "settings.yaml": b"api_key: hunter2222x9\n",
        ".env": b"PASSWORD=hunter3333\n",
        "notes.txt": b"-----BEGIN PRIVATE KEY-----\n" + b"aHVudGVy" * 8 + b"\n-----END PRIVATE KEY-----\n",
        "weights.bin": b"\x80\x81\xff",
        "rows.csv": b"1,2\n" * 10_000,
    }
    page = run_page(made_up_run(files=[stored(home, *each) for each in contents.items()]), home)
    text = as_markdown(page)
    assert (fences(text, "python")[1], fences(text, "sql")) == ("SIZE = 1024\n", ["select 1\n"])
    assert not any(secret in shown for secret in ("hunter", "aHVudGVy") for shown in (text, as_html(page)))
    for row in ("`.env` | it holds cred", "`notes.txt` | it holds cred", "`weights.bin` | binary", "`rows.csv` | too"):
        assert row in text


def test_markdown_shortens_later_gaps_before_it_drops_a_file():
    table = Table.of(["hotspot"], [["x" * 100]] * 30)
    gaps = [Section(f"Gap {n}", [Paragraph(f"cause {n}", "kind"), table], is_folded=n > 0) for n in range(100)]
    text = as_markdown(Page("", "", "slower", "", [], [Section("Gaps", gaps), Section("File", [Code("y" * 16_000)])]))
    assert ("cause 99" in text, "y" * 16_000 in text, len(text) < 65_536) == (True, True, True)


def test_markdown_fits_an_issue_whatever_the_page_holds():
    text = as_markdown(Page("", "", "slower", "", [], [Section("Errors", [Code("x" * 900)] * 500)]))
    assert len(text) < 65_536
    assert text.endswith("```\n\nThe rest is too long for an issue. The HTML report has it.\n")

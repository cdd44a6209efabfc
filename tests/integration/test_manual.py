"""The manual's examples, as they stand in its pages."""

import re
import textwrap

from tests.rig.manual import DOCS, blocks, shell
from tests.rig.projects import Repository
from tests.rig.workloads import SLEEP


def test_the_ci_job_fails_on_a_slower_change_and_writes_its_summary(fleet):
    (spec,), (job,) = blocks("sharing.md", "toml"), blocks("sharing.md", "yaml")
    module = "import time\nwork = lambda: time.sleep({})"
    files = {"ci/spec.toml": f"{spec}measure.profile = false", "src/mine.py": module.format(0.001)}
    files["ci/bench.py"] = "import mine\ndef build():\n    return mine.work"
    checkout = Repository(fleet.folder / "checkout", "mine")
    checkout.commit("Start", files)
    checkout.git("switch", "--create", "change")
    checkout.commit("Slow down", {"src/mine.py": module.format(0.02)})
    checkout.commit("Go on")
    # This is how GitHub checks out a pull request.
    checkout.git("switch", "--detach", "main")
    checkout.merge("change")
    fleet.folder = checkout.folder
    (measure,) = re.findall(r"run: (fleet run .*)", job)
    (report,) = map(textwrap.dedent, re.findall(r"run: \|\n((?: {10}.*\n)+)", job))
    assert shell(fleet, measure).returncode == 1
    assert shell(fleet, report, GITHUB_STEP_SUMMARY="summary.md").returncode == 0
    assert re.match(r"## change is [\d.]+× slower than main", (fleet.folder / "summary.md").read_text())


def test_the_python_example_and_the_one_for_pyperf(fleet):
    fleet.write("bench.py", SLEEP)
    variants = "variants.old.params.seconds = 0.0005\nvariants.new.params.seconds = 0.01"
    fleet.write("spec.toml", f'workload = "bench.py"\nmeasure.profile = false\n{variants}')
    fleet.write("example.py", *blocks("runs.md", "python"))
    assert "local/new time slower" in shell(fleet, "python example.py").stdout
    assert "x slower" in shell(fleet, blocks("sharing.md", "sh")[0]).stdout


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md"), *DOCS.parent.glob("examples/*/*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []

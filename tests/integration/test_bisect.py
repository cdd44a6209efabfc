"""`fleet bisect`, over real indexes on loopback. Each release of `napper` sleeps for its own time."""

import math

import pytest

from fleet_coordinator.runs.bisect.subjects import Release, fill_range
from fleet_proto.schema.records_pb2 import Bisection
from tests.rig.conda import Channel
from tests.rig.fleet import Fleet, stop_agents, warnings_of
from tests.rig.libraries import bundling_wheel, compile_library
from tests.rig.marks import needs_gcc
from tests.rig.web import Web
from tests.rig.wheels import make_wheel, write_index

NAP = "import time\nCOST = {}\ndef nap():\n    time.sleep(COST / 1000)"
BENCH = "import napper\nprint('cost', napper.COST)\ndef build():\n    return napper.nap"
WORKLOAD = 'workload = "bench.py"\n'
# Quicker than sleeping.
SCRIPT = "script = 'bench.py'\nmetrics.cost = 'cost (.+)'\n"


def publish(web, milliseconds, **options):
    for version, time in milliseconds.items():
        make_wheel(web.folder, "napper", version, NAP.format(time) if time else "raise OSError('broken')", **options)
    write_index(web.folder)


def bisect(fleet, web, good, bad, *arguments, subject=("--package", "napper"), settings=SCRIPT, status=0, bench=BENCH):
    fleet.write("bench.py", bench)
    spec = f'index_url = "{web.url}"\nextra_index_urls = []\nfind_links = []\n{settings}'
    path = fleet.write("spec.toml", spec)
    return fleet("bisect", path, *subject, "--good", good, "--bad", bad, "--json", *arguments, status=status).json


def quickly(*arguments, **options):
    return bisect(*arguments, "--set", "measure.profile=false", **options)


def answer(document):
    return document["last_good"], document["first_bad"]


def verdicts(document):
    return {row["version"]: row["verdict"] for row in document["versions"]}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("bisected"))
    web = Web(fleet.folder / "index")
    publish(web, {f"1.{minor}": 3 if minor < 11 else 12 for minor in range(16)} | {"1.11rc1": 12})
    yield fleet, web, bisect(fleet, web, "1.0", "1.15", settings=WORKLOAD)
    web.stop()
    stop_agents(fleet.folder)


def test_a_regression_is_found_among_releases_by_halving(found):
    _, _, document = found
    assert (document["status"], answer(document)) == ("complete", ("1.10", "1.11"))
    assert "1.11rc1" not in verdicts(document)
    assert sum(row["rounds"] > 0 for row in document["versions"]) <= math.ceil(math.log2(16)) + 3


def test_it_ends_with_the_neighbours_hotspots_and_is_a_stored_run(found):
    fleet, _, document = found
    comparison = document["comparisons"][0]
    assert (comparison["baseline"]["variant"], comparison["candidate"]["variant"]) == ("1.10", "1.11")
    assert "napper.py:nap" in [hotspot["name"] for hotspot in comparison["hotspots"]]
    assert fleet("show", document["run"], "--json").json == document
    text = fleet("show", document["run"]).out
    assert text.splitlines()[2].startswith("napper 1.11 is ")
    assert "napper.py:nap" in text
    assert document["run"] in fleet("runs").out


def test_a_spent_budget_is_resumed(found):
    fleet, web, _ = found
    stopped = quickly(fleet, web, "1.9", "1.12", "--budget", "1s")
    assert (stopped["status"], answer(stopped)) == ("interrupted", (None, None))
    assert f"fleet resume {stopped['run']}" in fleet("show", stopped["run"]).out
    assert answer(fleet("resume", stopped["run"], "--budget", "10m", "--json").json) == ("1.10", "1.11")


def test_ends_that_do_not_differ_are_no_error(found):
    fleet, web, _ = found
    document = quickly(fleet, web, "1.12", "1.15")
    assert (document["outcome"], answer(document)) == ("no gap", (None, None))


@pytest.mark.parametrize(
    ("subject", "good", "message"),
    [
        (["--package", "naper"], "1.0", "no package is called `naper`"),
        (["--package", "napper"], "0.9", "napper has no version 0.9"),
        (["--package", "napper"], "1.15", "both 1.15"),
        (["--package", "napper>1"], "1.0", "not a package's name"),
        (["--library", "libfoo.so"], "1.0", "names no library"),
        (["--package", "napper", "--variant", "other"], "1.0", "no variant `other`"),
        ([], "1.0", "has no `project`"),
    ],
)
def test_bad_input_is_refused_by_name_and_leaves_no_run(found, subject, good, message):
    fleet, web, _ = found
    before = fleet("runs", "--json").json
    assert message in bisect(fleet, web, good, "1.15", subject=subject, status=2)["error"]
    assert fleet("runs", "--json").json == before


@pytest.mark.parametrize(
    ("good", "bad", "between"),
    [("1+a", "3+a", ["2+a"]), ("1+a", "3+b", ["1+b", "2+b"]), ("3+a", "1+b", ["3+b", "2+b"])],
)
def test_the_versions_between_have_the_bad_ends_label(good, bad, between):
    record = Bisection(package="napper", good=good, bad=bad)
    fill_range(record, [Release(f"{version}+{label}", False) for version in "123" for label in "ab"])
    assert list(record.versions) == [good, *between, bad]


def test_an_end_without_a_usable_wheel_is_refused(fleet, web):
    publish(web, {"1": 1, "2": 4}, tag="cp27-cp27m-win32")
    assert "napper 1 has no wheel for Python" in bisect(fleet, web, "1", "2", status=2)["error"]


def test_a_fix_is_found_past_versions_that_are_yanked_unfit_or_broken(fleet, web):
    publish(web, {"4": 1}, tag="cp27-cp27m-win32")
    publish(web, {"1": 4, "2": 4, "3": 0, "5": 1, "6": 1})
    page = web.folder / "napper" / "index.html"
    page.write_text(page.read_text().replace('<a href="../napper-5-', '<a data-yanked="" href="../napper-5-'))
    document = quickly(fleet, web, "6", "1")
    assert answer(document) == ("6", "2")
    reasons = {row["version"]: row["reason"] for row in document["versions"] if row["verdict"] == "skipped"}
    assert (reasons["5"], reasons["4"][:8], "broken" in reasons["3"]) == ("yanked", "no wheel", True)
    assert "may lie in 5, 4, 3" in document["answer"]


def test_nightlies_count_when_an_end_is_one_and_other_packages_are_held(fleet, web):
    nightly = fleet.folder / "nightly"
    for day, (time, needs) in enumerate([(1, "base<2"), (1, "base"), (4, "base"), (4, "base>=2")], 1):
        make_wheel(nightly, "napper", f"2.0.dev2026010{day}", NAP.format(time), requires=[needs])
    for version in ("1", "2"):
        make_wheel(web.folder, "base", version)
    publish(web, {"1": 1})
    settings = SCRIPT + f'sources.napper = "{write_index(nightly).as_uri()}"'
    document = quickly(fleet, web, "2.0.dev20260101", "2.0.dev20260104", settings=settings)
    assert answer(document) == ("2.0.dev20260102", "2.0.dev20260103")
    assert [cell["packages"]["base"] for cell in document["cells"]] == ["1", "1"]
    assert "for 2.0.dev20260104, other packages could not be held still: base 1 → 2" in warnings_of(
        document, "different-packages"
    )


def test_a_broken_release_is_skipped_though_the_ends_return_different_values(fleet, web):
    bodies = ["time.sleep(0.001); return 1", "time.sleep(0.005); return 1", "return None"]
    for number, body in enumerate([*bodies, *["time.sleep(0.005); return 2"] * 2], 1):
        make_wheel(web.folder, "napper", f"{number}.0", f"import time\nCOST = 0\ndef nap(): {body}")
    write_index(web.folder)
    document = quickly(fleet, web, "1.0", "5.0", settings=WORKLOAD)
    assert answer(document) == ("1.0", "2.0")
    (skipped,) = (row for row in document["versions"] if row["verdict"] == "skipped")
    assert (skipped["version"], skipped["reason"]) == ("3.0", "it returns None, where the ends return 1 and 2")


def test_releases_that_each_return_a_value_of_their_own_are_searched(fleet, web):
    for number in range(1, 6):
        code = f"import time\nCOST = 0\ndef nap(): time.sleep({0.001 if number < 3 else 0.005}); return {number}"
        make_wheel(web.folder, "napper", f"{number}.0", code)
    write_index(web.folder)
    document = quickly(fleet, web, "1.0", "5.0", settings=WORKLOAD)
    assert answer(document) == ("2.0", "3.0")
    assert warnings_of(document, "different-values")


def test_a_release_that_leaves_a_scripts_work_out_does_not_steer_the_search(fleet, web):
    publish(web, {"1": 150, "2": 200, "3": 0.001, "4": 200, "5": 200})
    document = quickly(fleet, web, "1", "5", bench="import napper\nnapper.nap()\nprint('cost', max(150, napper.COST))")
    assert (answer(document), verdicts(document)["3"]) == (("1", "2"), "skipped")


def test_a_package_that_changes_with_the_first_bad_release_is_named_in_the_answer(fleet, web):
    make_wheel(web.folder, "extra", "1")
    publish(web, {"2": 4}, requires=["extra"])
    publish(web, {"1": 1})
    assert "may be the cause: extra absent → 1" in quickly(fleet, web, "1", "2")["answer"]


def test_a_gap_that_came_in_steps_is_reported_so(fleet, web):
    publish(web, {"1": 1, "2": 2.2, "3": 12})
    document = quickly(fleet, web, "1", "3")
    assert [(step["from"], step["to"]) for step in document["steps"]] == [("1", "2"), ("2", "3")]
    assert "several steps" in document["answer"]


@needs_gcc
@pytest.mark.parametrize("channel", ["pypi", "conda"])
def test_a_librarys_versions_are_searched_too(fleet, web, channel):
    conda = Channel(fleet.folder / "channel")
    for version, microseconds in {"1": 1000, "2": 1001, "3": 4000}.items():
        source = f"int usleep(int); void wait_a_bit(void) {{ usleep({microseconds}); }}"
        library = compile_library(fleet.folder / version / "libwait.so.1", source)
        conda.add("waiting", version, {"lib/libwait.so.1": library})
        make_wheel(web.folder, "waiting", version, files={"waiting/lib/libwait.so.1": library})
    caller = "void wait_a_bit(void); void work(void) { wait_a_bit(); }"
    wheel = bundling_wheel(fleet.folder, "bundler", "1", caller, [library])
    write_index(web.folder)
    fleet.variables["FLEET_CONDA_CHANNEL"] = conda.url
    options = {
        "settings": WORKLOAD + f'wheel = "{wheel}"',
        "bench": "import bundler\ndef build():\n    return bundler.work",
    }
    document = quickly(fleet, web, "1", "3", subject=["--library", f"{channel}:waiting#libwait.so.1"], **options)
    assert answer(document) == ("2", "3")

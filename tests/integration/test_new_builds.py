"""A pin is locked by what its index has now, and by what it last had only if the index gives no answer."""

import itertools
import os
import time

import pytest

from tests.rig.conda import Channel
from tests.rig.fleet import cell, warning_kinds, warnings_of
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc
from tests.rig.web import Web
from tests.rig.wheels import make_wheel, sha256, write_index
from tests.rig.workloads import SAY, said, unprofiled


class Publisher:
    """A folder of wheels that a spec reaches in one of four ways. Its server lets clients keep pages for an hour."""

    def __init__(self, fleet, way):
        self.fleet, self.web = fleet, Web(fleet.folder / "served", max_age=3600)
        self._dates = itertools.count(time.time() - 1000, 10)
        place = f"{self.web.url}/" if way.endswith("server") else self.web.folder
        (fleet.folder / "empty").mkdir()
        index, links = (place, []) if way.startswith("index") else ("empty", [str(place)])
        self.settings = f'index_url = "{index}"\nfind_links = {links}\nextra_index_urls = []'
        fleet.write("bench.py", SAY)

    def publish(self, name, version, flavour, **options):
        wheel = make_wheel(self.web.folder, name, version, f"FLAVOUR = {flavour!r}", **options)
        write_index(self.web.folder)
        date = next(self._dates)
        for path in (wheel, self.web.folder / name / "index.html"):
            os.utime(path, (date, date))

    def run(self, module="toy", requirement="toy==1.0", **options):
        expression = f"params.expression = \"__import__('{module}').FLAVOUR\""
        spec = (
            f'workload = "bench.py"\n{expression}\nrequirements = ["{requirement}"]\n{self.settings}\n{unprofiled(1)}'
        )
        self.document = self.fleet.run(spec, **options)
        return said(self.fleet, self.document["run"]) if self.document["status"] == "complete" else None


@pytest.fixture
def publisher(request, fleet):
    publisher = Publisher(fleet, getattr(request, "param", "index on a server"))
    yield publisher
    publisher.web.stop()


WAYS = ["index on a server", "index in a folder", "links on a server", "links in a folder"]


@pytest.mark.parametrize("publisher", WAYS, indirect=True)
def test_a_replaced_build_and_a_new_local_build_of_a_pin_are_measured(publisher):
    publisher.publish("toy", "1.0", "monday")
    assert publisher.run() == ["monday"]
    publisher.publish("toy", "1.0", "friday")
    assert publisher.run() == ["friday"]
    publisher.publish("toy", "1.0+fix", "sunday")
    assert publisher.run() == ["sunday"]
    assert "unchecked-build" not in warning_kinds(publisher.document)


def test_a_replaced_dependency_is_measured_with_the_dependencies_that_it_now_has(publisher):
    publisher.publish("toy", "1.0", "", requires=["core"])
    publisher.publish("core", "1.0", "monday")
    assert publisher.run("core") == ["monday"]
    publisher.web.requests.clear()
    assert (publisher.run("core"), set(publisher.web.requests)) == (["monday"], {"/core/", "/toy/"})
    publisher.publish("helper", "1.0", "")
    publisher.publish("core", "1.0", "friday", requires=["helper"])
    assert publisher.run("core") == ["friday"]
    assert "helper" in cell(publisher.document)["packages"]
    publisher.publish("core", "1.0+fix", "sunday")
    assert publisher.run("core") == ["sunday"]


@pytest.mark.parametrize("publisher", ["index in a folder"], indirect=True)
def test_a_wheel_that_was_rebuilt_under_an_old_page_is_not_taken_for_the_old_one(publisher):
    publisher.publish("toy", "1.0", "monday")
    assert publisher.run() == ["monday"]
    make_wheel(publisher.web.folder, "toy", "1.0", "FLAVOUR = 'friday'")
    publisher.run(status=3)
    assert "wrong hash" in cell(publisher.document)["error"]


@pytest.mark.parametrize("publisher", ["index on a server", "links on a server"], indirect=True)
def test_without_its_index_a_pin_takes_its_last_build_and_says_so(publisher):
    publisher.publish("toy", "1.0", "monday")
    publisher.run()
    publisher.web.stop()
    for variables in ({}, {"UV_OFFLINE": "1"}):
        assert publisher.run(variables=variables) == ["monday"]
        assert "the last known build of toy 1.0" in warnings_of(publisher.document, "unchecked-build")


def test_a_pin_that_its_index_has_withdrawn_is_not_taken_from_the_last_lock(publisher):
    publisher.publish("toy", "1.0", "monday")
    publisher.run()
    next(publisher.web.folder.glob("*.whl")).unlink()
    publisher.publish("toy", "2.0", "friday")
    publisher.run(status=3)
    assert "no such version" in cell(publisher.document)["error"]


def test_a_rerun_takes_no_local_build_for_a_release_that_is_gone(publisher):
    publisher.publish("toy", "1.0", "monday")
    publisher.run()
    for wheel in publisher.web.folder.glob("*.whl"):
        (publisher.fleet.home / "files" / sha256(wheel)).unlink()
        wheel.unlink()
    publisher.publish("toy", "1.0+fix", "sunday")
    again = publisher.fleet("rerun", publisher.document["run"], "--json", status=3).json
    assert "no such version" in cell(again)["error"]


@needs_gcc
def test_a_new_build_of_a_pinned_conda_library_is_measured_and_kept_for_when_the_channel_is_down(fleet, web):
    fleet.write("bench.py", SAY)
    spec = f"""workload = "bench.py"\npreload = "conda:build=1.0#libbuild.so"
    params.expression = "__import__('ctypes').CDLL(None).build()"\n{unprofiled(1)}"""

    def measure():
        document = fleet.run(spec, variables={"FLEET_CONDA_CHANNEL": web.url})
        return said(fleet, document["run"]), "unchecked-build" in warning_kinds(document)

    for number in (1, 2):
        library = compile_library(fleet.folder / "libbuild.so", f"int build(void) {{ return {number}; }}")
        Channel(web.folder).add("build", "1.0", {"lib/libbuild.so": library})
        assert measure() == ([number], False)
    web.stop()
    assert measure() == ([2], True)

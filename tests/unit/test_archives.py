"""What released versions wrote still opens, and a bad archive changes nothing."""

import gzip
import io
import json
import random
import shutil
import tomllib
import zipfile
from contextlib import closing

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.home import Home
from fleet_coordinator.sharing import archives
from fleet_coordinator.sharing.anonymous import Aliases
from fleet_coordinator.sharing.importing import import_archive
from fleet_coordinator.store.store import Store
from fleet_proto.schema.records_pb2 import StoredRun
from tests.rig.fleet import Fleet
from tests.rig.paths import DATA

# Each folder was written by one release, and is never changed.
RELEASED = sorted((DATA / "released").iterdir())
ARCHIVE = RELEASED[0] / "run.fleet"
# Rules may word and judge these anew. All else must come back as it was.
CONCLUDED = ("warnings", "hotspots", "findings", "differences", "answer", "gpu_trace")


def assert_holds(now, then, path=""):
    if isinstance(then, dict):
        for key in then.keys() - CONCLUDED:
            assert_holds(now[key], then[key], f"{path}.{key}")
    elif isinstance(then, list):
        for place, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{path}[{place}]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), path


@pytest.mark.parametrize("form", ["store", "archive"])
@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.name)
def test_what_a_release_wrote_opens_whole(tmp_path, release, form):
    fleet = Fleet(tmp_path)
    if form == "store":
        shutil.unpack_archive(release / "store.tar.gz", fleet.home, filter="data")
        assert [
            host["host"]
            for host in fleet(
                "run", fleet.write("s.toml", 'command = "true"'), "--tag", "arm", "--dry-run", "--json"
            ).json["cells"]
        ] == ["c7g"]
    else:
        fleet("import", release / "run.fleet")
    then = json.loads(gzip.decompress((release / "show.json.gz").read_bytes()))
    now = fleet("show", then["run"], "--json", "--save", "saved").json
    assert_holds(now, then)
    assert now["comparisons"][0]["findings"][0]["status"] == "confirmed"
    assert len(list(tmp_path.glob("saved/*/trace.json.gz"))) == len(list(tmp_path.glob("saved/*/collected/*"))) == 2
    assert "<h1>" in fleet("report", then["run"], "-o", "-").out


def repacked(change):
    with zipfile.ZipFile(ARCHIVE) as old:
        members = {name: old.read(name) for name in old.namelist()}
    change(members)
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name, content in members.items():
            new.writestr(name, content)
    return data.getvalue()


def resealed(change):
    with archives.open_archive(ARCHIVE) as archive:
        change(archive.runs[0])
        archives.write_archive(data := io.BytesIO(), archive.runs, {})
    return data.getvalue()


def with_bomb(members):
    members[f"files/{'0' * 64}"] = bytes(200 << 20)


def refusal(tmp_path, data):
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "bad.fleet").write_bytes(data)
    with closing(Store(Home(tmp_path / "home"))) as store:
        with pytest.raises(InputError) as raised:
            import_archive(store, tmp_path / "bad.fleet")
        assert store.count_runs() == 0
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["bad.fleet", "fleet.sqlite", "home"]
    return raised.value.message


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"<html>Sign in</html>", "not a fleet archive"),
        (lambda: ARCHIVE.read_bytes()[:-3000], "cut short"),
        (lambda: repacked(lambda members: None), "altered"),
        (lambda: repacked(lambda members: members.update({"manifest.json": '{"format": 2}'})), "format 2"),
        (lambda: repacked(lambda members: members.update({"files/../../evil": "x"})), "leaves its folder"),
        (lambda: repacked(with_bomb), "too large"),
        (
            lambda: resealed(lambda run: setattr(run.plans[0].cells[0].recipe.files[0], "sha256", "../../x")),
            "cannot have written",
        ),
        (
            lambda: resealed(lambda run: setattr(run.plans[0].cells[0].recipe.files[0], "path", "../../x")),
            "cannot have written",
        ),
        (lambda: resealed(lambda run: setattr(run.plans[0].pairs[0], "baseline", "nobody")), "cannot have written"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(tmp_path, make, words):
    assert words in refusal(tmp_path, make())


def test_no_byte_of_an_archive_can_change_unnoticed(tmp_path):
    whole, chance = ARCHIVE.read_bytes(), random.Random(0)
    for place in (*range(40), *range(len(whole) - 400, len(whole), 3), *chance.sample(range(len(whole)), 40)):
        data = bytearray(whole)
        data[place] ^= 1 << chance.randrange(8)
        assert refusal(tmp_path, data)


@pytest.mark.parametrize("host", ["numpy", "cuda", "a", "x86_64", "box7"])
def test_an_anonymous_run_loses_its_names_and_keeps_its_software(tmp_path, monkeypatch, host):
    (tmp_path / "config").write_text(f"Host {host}\n  HostName gate.corp.example\n  User alicesmith\n")
    monkeypatch.setenv("FLEET_SSH_CONFIG", str(tmp_path / "config"))
    code, wheel = 'import numpy\nnumpy.ones(1).to("cuda")\n', "numpy-2.0-cp311-cp311-linux_x86_64.whl"
    (tmp_path / "source").write_text(code)
    stored = StoredRun()
    stored.run.hosts.append(host)
    stored.run.spec_text = f'hosts = ["{host}", "unused9"]\nhost.{host}.python = 3.10\nparams.on = "cuda"'
    stored.hosts.add(name=host).problem.message = "gate.corp.example port 22 refused the login of alicesmith"
    cell = stored.plans.add(host=host).cells.add(host=host)
    cell.lock.packages.add(name="numpy").wheel.path = wheel
    cell.recipe.files.add(path="bench.py", sha256="source")

    aliases = Aliases([stored], {}, tmp_path)
    aliases.apply(stored)
    assert (aliases.in_file(code), cell.lock.packages[0].wheel.path) == (code, wheel)
    assert stored.hosts[0].problem.message == "host-1 port 22 refused the login of user"
    assert tomllib.loads(stored.run.spec_text, parse_float=str) == {
        "hosts": [cell.host, "host-2"],
        "host": {"host-1": {"python": "3.10"}},
        "params": {"on": "cuda"},
    }
    assert aliases.ambiguous_names == (["numpy"] if host == "numpy" else [])

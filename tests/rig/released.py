"""The store that the first release wrote."""

import gzip
import json
import subprocess

from tests.rig.paths import DATA

RELEASE = DATA / "released" / "1"
RELEASED_RUN = json.loads(gzip.decompress((RELEASE / "show.json.gz").read_bytes()))["run"]


def is_in_wal_mode(database):
    return database.read_bytes()[18] == 2


def unpack_release(home):
    home.mkdir()
    subprocess.run(["tar", "-xzf", RELEASE / "store.tar.gz"], cwd=home, check=True)
    assert is_in_wal_mode(home / "fleet.sqlite")


def assert_readable(fleet):
    shown = fleet("show", RELEASED_RUN, "--json").json
    assert shown["comparisons"][0]["findings"][0]["status"] == "confirmed"
    assert RELEASED_RUN in [run["run"] for run in fleet("runs", "--json").json["runs"]]
    return shown

"""Reading and unpacking conda packages of both formats, whole or damaged."""

import os
import random

import pytest

from fleet_proto import conda_archives
from fleet_proto.errors import FleetError
from tests.rig.conda import MTIME, Channel, Link, write_archive

pytestmark = pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])


@pytest.mark.parametrize("has_paths_json", [True, False])
def test_a_record_has_the_index_and_the_python_projects(tmp_path, suffix, has_paths_json):
    options = {"build_number": 3, "constrains": ["b <2"], "suffix": suffix, "has_paths_json": has_paths_json}
    archive = Channel(tmp_path).add("pytorch", "2.1", build="cpu_3", depends=["a"], project="torch", **options)
    record = conda_archives.read_record(archive.rename(tmp_path / "0123"), archive.name)
    assert (record.name, record.version, record.build, record.build_number) == ("pytorch", "2.1", "cpu_3", 3)
    assert (record.depends, record.constrains, dict(record.projects)) == (["a"], ["b <2"], {"torch": "2.1"})


def test_the_payload_is_streamed_and_unpacked_with_its_modes_times_and_links(tmp_path, suffix):
    archive = Channel(tmp_path).add("a", "1", {"bin/a": "#!/bin/sh", "bin/b": Link("a")}, suffix=suffix)
    streamed = conda_archives.members(archive, archive.name)
    found = {member.name: member.linkname or tar.extractfile(member).read() for member, tar in streamed}
    assert found == {"bin/a": b"#!/bin/sh", "bin/b": "a"}
    assert "info/index.json" in conda_archives.extract(archive, archive.name, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["bin"]
    assert os.access(tmp_path / "out/bin/b", os.X_OK)
    assert (tmp_path / "out/bin/a").stat().st_mtime == MTIME


@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.99])
def test_a_truncated_archive_is_named(tmp_path, suffix, kept):
    archive = Channel(tmp_path).add("a", "1", {"data": random.Random(0).randbytes(2_000_000)}, suffix=suffix)
    os.truncate(archive, int(kept * archive.stat().st_size))
    with pytest.raises(FleetError, match=f"a-1-0{suffix} is damaged"):
        [tar.extractfile(member).read() for member, tar in conda_archives.members(archive, archive.name)]


def test_an_archive_without_an_index_is_named(tmp_path, suffix):
    write_archive(tmp_path / f"a{suffix}", {"info/files": b""}, {})
    with pytest.raises(FleetError, match=f"a{suffix} is damaged"):
        conda_archives.read_record(tmp_path / f"a{suffix}", f"a{suffix}")


@pytest.mark.parametrize("way", ["dots", "absolute", "link"])
def test_nothing_is_written_outside_the_folder(tmp_path, suffix, way):
    files = {
        "dots": {"../escaped": b""},
        "absolute": {f"{tmp_path}/escaped": b""},
        "link": {"up": Link(".."), "up/escaped": b""},
    }
    write_archive(tmp_path / f"a{suffix}", {}, files[way])
    with pytest.raises(FleetError, match="is damaged"):
        conda_archives.extract(tmp_path / f"a{suffix}", f"a{suffix}", tmp_path / "out")
    assert not (tmp_path / "escaped").exists()

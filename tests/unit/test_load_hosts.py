"""Which names `load.host` takes."""

import pytest

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.load import load_spec
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import SavedHost

SAVED = {
    "one": SavedHost(name="one", tags=["sole", "both"]),
    "two": SavedHost(name="two", tags=["both"]),
    "nodes": SavedHost(name="nodes", via="srun -N 2"),
}


def client_of(name, folder):
    path = folder / "spec.toml"
    path.write_text(f'hosts = ["one"]\ngroups.pair = ["one", "two"]\nserver.command = "serve"\nload.host = "{name}"')
    (draft,) = load_spec(path, Secrets("salt"), saved=SAVED).cells("one", "x86_64")
    return draft.settings.load["host"]


def test_a_tag_is_stored_as_its_host_and_any_other_name_as_it_stands(tmp_path):
    assert [client_of(name, tmp_path) for name in ("tag:sole", "me@far")] == ["one", "me@far"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("tag:both", "is 2 hosts"), ("tag:none", "no saved host"), ("pair", "not one machine"), ("nodes", "not one")],
)
def test_a_name_that_is_not_one_machine_is_refused(name, message, tmp_path):
    with pytest.raises(InputError, match=f"load.host: .*{message}"):
        client_of(name, tmp_path)

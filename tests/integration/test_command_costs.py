"""Work that a command must not do, counted rather than timed."""

from tests.rig.workloads import ONE_ROUND

COUNT_LOADS = """
import sys
from fleet_coordinator.store.store import Store

def load(store, run, load=Store.load):
    evidence = load(store, run)
    print(f"loaded {len(evidence.plans)} plans", file=sys.stderr)
    return evidence

Store.load = load
"""


def test_help_imports_neither_the_coordinator_nor_protobuf(fleet):
    imports = fleet("--help", variables={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "fleet_cli.options" in imports
    assert "fleet_coordinator" not in imports
    assert "fleet_proto" not in imports


def test_a_finished_run_is_loaded_once_and_then_listed_from_the_index(fleet):
    counting = {"PYTHONPATH": str(fleet.write("hook/sitecustomize.py", COUNT_LOADS).parent)}
    ran = fleet("run", fleet.write("spec.toml", f'command = "true"\n{ONE_ROUND}'), "--json", variables=counting)
    assert ran.err.count("loaded 1 plans") == 1
    assert ran.json == fleet("show", ran.json["run"], "--json").json

    listed = fleet("runs", "--limit", "1", "--json", variables=counting)
    assert listed.json["runs"][0]["run"] == ran.json["run"]
    assert "loaded" not in listed.err

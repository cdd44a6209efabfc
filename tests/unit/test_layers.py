"""Experiments change settings through layers, and every recipe follows from its cell's settings."""

import contextlib

import pytest

from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.experiments.changes import Change, ChangeKind
from fleet_coordinator.home import Home
from fleet_coordinator.planning.recipes import make_recipe
from fleet_coordinator.planning.workspace import Workspace
from fleet_coordinator.runs.explain.change_layers import layers_for
from fleet_coordinator.spec.settings.layers import apply_layers
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.values import from_table
from tests.rig.released import RELEASED_RUN, unpack_release


def hybrid(fast, slow, kind, name="", /, **fields):
    change = Change("key", kind, name, **fields)
    return {key: value for key, value in apply_layers(slow, layers_for(change, slow, fast, slow)).items() if value}


@pytest.mark.parametrize("fast", [{}, {"env": {"A": "1"}}, {"unset": ["A"]}, {"pass_env": ["A"]}])
@pytest.mark.parametrize("slow", [{"env": {"A": "2"}}, {"unset": ["A"], "pass_env": ["A"]}])
def test_a_moved_variable_is_asked_for_as_the_fast_side_does(fast, slow):
    assert hybrid(fast, slow, ChangeKind.ENV, "A") == fast


def test_a_variable_that_the_hosts_set_differently_gets_the_value_that_was_seen():
    both = {"pass_env": ["A"]}
    assert hybrid(both, both, ChangeKind.ENV, "A", fast="$5") == {"env": {"A": "$$5"}}
    assert hybrid(both, both, ChangeKind.ENV, "A", fast=None) == {"unset": ["A"]}


def test_a_moved_param_is_replaced_and_not_merged():
    fast, slow = {"params": {"options": {"a": 1}, "n": 1}}, {"params": {"options": {"b": 2}, "n": 2}}
    assert hybrid(fast, slow, ChangeKind.PARAM, "options") == {"params": {"options": {"a": 1}, "n": 2}}
    remedy = Remedy({"params": {"options": {"a": 1}}})
    assert hybrid(fast, slow, ChangeKind.REMEDY, fix=remedy) == {"params": {"options": {"a": 1}, "n": 2}}


def test_moved_threads_leave_the_thread_variables_but_a_remedy_overrides_them():
    both, fix = {"env": {"OMP_NUM_THREADS": "8"}}, Remedy({"threads": 2})
    assert hybrid(both, both, ChangeKind.THREADS, fix=fix) == {"threads": 2, **both}
    assert hybrid(both, both, ChangeKind.REMEDY, fix=fix) == {"threads": 2}


def test_a_remedy_adds_to_the_unset_variables():
    slow = {"env": {"B": "1"}, "unset": ["A"]}
    assert hybrid({}, slow, ChangeKind.REMEDY, fix=Remedy({"unset": ["B"]})) == {"unset": ["A", "B"]}


def test_moved_code_keeps_the_slow_inputs_only_if_it_can_take_them():
    fast = {"script": "a.py", "args": ["1"]}
    assert hybrid(fast, {"command": "b", "args": ["2"]}, ChangeKind.SCRIPT) == {"script": "a.py", "args": ["2"]}
    assert hybrid(fast, {"workload": "b.py:build", "params": {"n": 2}}, ChangeKind.SCRIPT) == fast


def test_the_recipes_of_the_first_release_follow_from_their_settings(tmp_path):
    unpack_release(tmp_path / "home")
    with contextlib.closing(Store(Home(tmp_path / "home"))) as store:
        cells = [cell for plan in store.load(RELEASED_RUN).plans for cell in plan.plan.cells]
    assert cells
    for cell in cells:
        stored = cell.recipe
        assert make_recipe(from_table(cell.settings), Workspace.of(stored), stored.environment, Secrets("")) == stored


def test_a_later_python_outranks_an_earlier_conda_spec_of_python():
    layers = [{"conda_specs": {"python": "python=3.12", "numpy": "numpy"}}, {"python": "3.11"}]
    assert apply_layers({}, layers)["conda_specs"] == {"python": "python=3.11", "numpy": "numpy"}

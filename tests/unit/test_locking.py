"""Locks the spec of the released store again, for a stand-in host that has the stored interpreter."""

import asyncio
import contextlib
import shutil
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from google.protobuf import text_format

from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.experiments.changes import Change, ChangeKind
from fleet_coordinator.context import RunContext
from fleet_coordinator.home import Home
from fleet_coordinator.planning.locking.locker import Locker
from fleet_coordinator.planning.plans import set_id, unlocked_cell
from fleet_coordinator.runs.explain.hybrids import Hybrids
from fleet_coordinator.spec.load import load_spec
from fleet_coordinator.store.store import Store
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import FoundPython
from fleet_proto.schema.records_pb2 import Cell
from tests.rig.released import RELEASED_RUN, unpack_release

STORED_FOLDER = "/home/user/bench"


@pytest.fixture
def released(tmp_path):
    unpack_release(tmp_path / "home")
    with contextlib.closing(Store(Home(tmp_path / "home"))) as store:
        evidence = store.load(RELEASED_RUN)
        cells = evidence.plans[0].plan.cells
        found = FoundPython(python=cells[0].recipe.environment.python)
        agent = Mock(run="run", welcome=evidence.hosts["local"].welcome, call=AsyncMock(return_value=found))
        agent.name = "local"
        context = RunContext(store, Mock(), Mock(), Secrets(""))
        yield SimpleNamespace(spec_text=evidence.run.spec_text, cells=cells, agent=agent, context=context)


def lock_again(released, folder, spec_text):
    context, recipe = released.context, released.cells[0].recipe
    for file in (*recipe.files, *recipe.environment.wheels):
        shutil.copyfile(context.files.path(file.sha256), folder / file.path)
    (folder / "spec.toml").write_text(spec_text)
    spec = load_spec(folder / "spec.toml", context.secrets)
    drafts = spec.cells("local", "x86_64")
    cells = [unlocked_cell(draft, "x86_64", context.secrets) for draft in drafts]

    async def lock():
        assert not await Locker(spec, context).lock(released.agent, drafts, cells)

    asyncio.run(lock())
    return cells


# The ids and keys below were computed by the first release's code, from the cells in its store. They differ from the
# ids that the store itself holds, which that code does not reproduce either.


def test_cells_with_packages_keep_their_ids(released, tmp_path):
    locked = lock_again(released, tmp_path, released.spec_text)
    cells = [text_format.Parse(str(cell).replace(str(tmp_path), STORED_FOLDER), Cell()) for cell in locked]
    for cell in cells:
        set_id(cell)
    assert [(cell.settings, cell.lock) for cell in cells] == [(cell.settings, cell.lock) for cell in released.cells]
    assert {cell.recipe.environment.key for cell in cells} == {"a9541b93e71623be"}
    assert [cell.id for cell in cells] == ["468eeecdc08d3feb", "1ffcd8a665491e28"]


def test_cells_without_packages_keep_their_ids(released, tmp_path):
    cells = lock_again(released, tmp_path, released.spec_text.replace("wheel =", "# wheel ="))
    assert {cell.recipe.environment.key for cell in cells} == {"1ddbc4611e758668"}
    assert [cell.id for cell in cells] == ["517a3f9f16144fef", "bef395501ce465d6"]


def test_a_later_hybrid_tries_a_failed_download_again(released, web):
    library = f"pypi:extra @ {web.url}/extra-1-py3-none-any.whl#libextra.so"
    changes = [Change("remedy", ChangeKind.REMEDY, "", fix=Remedy({"preload": [library]}))]
    hybrids = Hybrids(released.context, released.agent, *released.cells)

    async def make_twice():
        with pytest.raises(FleetError, match="404"):
            await hybrids.make(changes)
        (web.folder / "extra-1-py3-none-any.whl").write_text("a login form")
        with pytest.raises(FleetError, match="is not a wheel"):
            await hybrids.make(changes)
        await released.context.files.close()

    asyncio.run(make_twice())

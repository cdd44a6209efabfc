"""The steps that fill an environment that has parts."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Sequence

from fleet_agent.environments import overlays
from fleet_agent.environments.parts import bytecode, linking, post_link, store, wheels
from fleet_agent.environments.parts.prefixes import Prefix
from fleet_agent.environments.sites import TESTS, bytecode_of
from fleet_agent.environments.tools import BuildTools
from fleet_agent.environments.wheel_bytecode import WheelBytecode
from fleet_agent.processes.threads import in_thread
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment

# Without a `home`, this makes no venv. It only hides the packages in the user's ~/.local, as a venv would.
_ISOLATION = b"include-system-site-packages = false\n"


async def fill(
    environment: Environment, venv: Path, named_wheels: Sequence[str], stored: WheelBytecode, tools: BuildTools
) -> None:
    """Installs the parts, wheels and overlay."""
    stop = threading.Event()
    # One thread more than CPUs, since each also waits for the disk.
    parts = await in_thread(lambda: store.stored(tools.folders, environment.parts, tools.workers + 1, stop), stop.set)
    venv.mkdir(exist_ok=True)
    prefix = Prefix(venv, environment.python)
    await in_thread(lambda: linking.link_all(parts, prefix))
    if not os.path.exists(venv / "bin" / "python"):
        raise FleetError("none of the environment's conda packages has bin/python", "add `python` to them")
    if not (venv / "pyvenv.cfg").exists():
        prefix.write("pyvenv.cfg", _ISOLATION, "")
    await bytecode.add_stored(parts, prefix, tools)
    await post_link.run_scripts(parts, venv, tools)
    prefix.forget_folders()

    added = await wheels.install(named_wheels, prefix, tools) if named_wheels else []
    await in_thread(stored.restore)
    if environment.HasField("overlay"):
        written = await in_thread(lambda: overlays.apply(tools.folders, environment, venv))
        added += [f"{prefix.site}/{name}" for name in written]
    modules = {path for path in added if path.endswith(".py") and path.startswith("lib") and not TESTS.search(path)}
    modules = {path for path in modules if not os.path.exists(f"{venv}/{bytecode_of(path, prefix.python)}")}
    await bytecode.compile_in_place(sorted({*modules, *bytecode.altered_modules(parts, prefix)}), prefix, tools)
    prefix.save_owners()

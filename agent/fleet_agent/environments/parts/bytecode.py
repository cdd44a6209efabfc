"""Compiles the modules that came without bytecode. A part's bytecode is kept in the store, once for each ABI."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Iterable, Sequence

from fleet_agent.environments.parts import store
from fleet_agent.environments.parts.linking import place_of
from fleet_agent.environments.parts.manifests import FILES, StoredPart, Treatment
from fleet_agent.environments.parts.prefixes import Prefix
from fleet_agent.environments.sites import bytecode_of
from fleet_agent.environments.tools import BuildTools
from fleet_agent.host.folders import plain_name, remove
from fleet_agent.processes.threads import in_thread, together
from fleet_proto.errors import FleetError, last_lines

# py_compile renames each result into place, so it never writes through a hard link. Modules with errors are ignored.
_COMPILE = """
import json, py_compile, sys
with open(sys.argv[1]) as file:
    for source, target in json.load(file)[int(sys.argv[2]) :: int(sys.argv[3])]:
        try:
            py_compile.compile(source, target, doraise=True)
        except (py_compile.PyCompileError, FileNotFoundError, FileExistsError):
            pass
"""
# Fewer modules than this are not worth the start of another interpreter.
_MODULES_PER_WORKER = 20


async def add_stored(parts: Sequence[StoredPart], prefix: Prefix, tools: BuildTools) -> None:
    """Links the store's bytecode into the environment, after compiling what the store lacks."""
    name = plain_name(f"bytecode-{prefix.python.abi}")
    wanted = [(part, part.folder / name, _uncompiled(part, prefix)) for part in parts]
    partials: dict[Path, Path] = {}
    jobs = []
    try:
        for part, folder, modules in wanted:
            if modules and not folder.exists():
                partials[folder] = store.partial_of(folder)
                partials[folder].mkdir()
                jobs += [(f"{part.folder}/{FILES}/{path}", f"{partials[folder]}/{n}") for n, path in enumerate(modules)]
        await _compile(jobs, prefix, tools)
        await in_thread(lambda: store.publish(partials))
    finally:
        for partial in partials.values():
            remove(partial)

    def link() -> None:
        for part, folder, modules in wanted:
            for number in os.listdir(folder) if modules else ():
                place = place_of(modules[int(number)], part.manifest, prefix)
                if prefix.owners.get(place) == part.name:
                    prefix.link(bytecode_of(place, prefix.python), f"{folder}/{number}", part.name)

    await in_thread(link)


def _uncompiled(part: StoredPart, prefix: Prefix) -> list[str]:
    """Lists the modules that lack bytecode, and that are the same in every environment."""
    files, modules = set(part.manifest.files), part.manifest.modules
    return [path for path in modules if bytecode_of(path, prefix.python) not in files and not _is_altered(path, part)]


def _is_altered(path: str, part: StoredPart) -> bool:
    return path in part.manifest.special and part.manifest.special[path].treatment != Treatment.COPY


def altered_modules(parts: Sequence[StoredPart], prefix: Prefix) -> list[str]:
    """Lists the modules that hold the prefix or are links, for which no stored bytecode is valid."""
    modules = ((part, path) for part in parts for path in part.manifest.modules)
    return [place_of(path, part.manifest, prefix) for part, path in modules if _is_altered(path, part)]


async def compile_in_place(modules: Iterable[str], prefix: Prefix, tools: BuildTools) -> None:
    sources = [f"{prefix.folder}/{module}" for module in modules]
    await _compile([(source, bytecode_of(source, prefix.python)) for source in sources], prefix, tools)


async def _compile(jobs: list[tuple[str, str]], prefix: Prefix, tools: BuildTools) -> None:
    """Compiles each source to its target, with the environment's interpreter."""
    if not jobs:
        return
    listing, count = prefix.folder / "fleet-modules.json", min(tools.workers, len(jobs) // _MODULES_PER_WORKER + 1)
    prefix.write(listing.name, json.dumps(jobs).encode(), "")
    python = str(prefix.folder / "bin" / "python"), "-I", "-S", "-B", "-W", "ignore"

    async def work(number: int) -> None:
        status, output = await tools.run(*python, "-c", _COMPILE, str(listing), str(number), str(count))
        if status:
            hint = "check that its build suits this host"
            raise FleetError("the environment's Python does not run", hint, last_lines(output))

    await together(map(work, range(count)))
    listing.unlink()

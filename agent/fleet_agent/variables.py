"""The variables that a trial starts with: a short allowlist of the host's, fleet's own, and the spec's."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from fleet_agent.bridge import EMULATOR_VARIABLES
from fleet_agent.logins import Login
from fleet_agent.swap_layout import loader_paths
from fleet_proto.agent_pb2 import Recipe
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.secrets import Secrets

ALLOWED = ("HOME", "USER", "LOGNAME", "LANG", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")

_COMPILE_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "TRITON_CACHE_DIR": "triton",
    "NUMBA_CACHE_DIR": "numba",
    "CUDA_CACHE_PATH": "cuda",
}
_REFERENCE = re.compile(r"\$\$|\$\{([A-Za-z_]\w*)\}", re.ASCII)


@dataclass(frozen=True)
class Places:
    venv: Path
    scratch: Path
    cache: Path


@dataclass
class Variables:
    values: dict[str, str]
    # Asked of the host, which does not set them.
    missing: list[str] = field(default_factory=list)


def trial_variables(recipe: Recipe, login: Login, places: Places, cpu_count: int, secrets: Secrets) -> Variables:
    """Also tells `secrets` of every secret that could have found its way into them."""
    host = login.variables
    if recipe.environment.setup.lines:
        secrets.mask_variables(host)
        secrets.mask_shell("\n".join(recipe.environment.setup.lines))
    for word in (*recipe.wrap, recipe.program.line, *recipe.program.command, *recipe.program.args):
        secrets.mask_shell(word)
    base = {
        name: host[name] for name in (*ALLOWED, *EMULATOR_VARIABLES, *login.prepared, *recipe.pass_env) if name in host
    }
    base["PATH"] = f"{places.venv / 'bin'}:{host.get('PATH', os.defpath)}"
    base["VIRTUAL_ENV"] = str(places.venv)
    base.setdefault("TMPDIR", str(places.scratch))
    for name, folder in _COMPILE_CACHES.items():
        base.setdefault(name, str(places.cache / folder))
    if base.get("PYTHONPATH") and "PYTHONPATH" in login.prepared:
        # `module load` offers packages this way, and the cell's own wheels must still come first.
        own = places.venv.glob("lib/python*/site-packages")
        base["PYTHONPATH"] = ":".join([*map(str, own), base["PYTHONPATH"]])
    if recipe.environment.python.package_folders:
        base["PYTHONDONTWRITEBYTECODE"] = "1"  # Importing an inherited package must leave no file beside it.
    if recipe.threads:
        base.update(dict.fromkeys(THREAD_VARIABLES, str(cpu_count) if recipe.threads == "all" else recipe.threads))
    variables = Variables(dict(base), [name for name in recipe.pass_env if name not in host])

    def expand(reference: re.Match[str]) -> str:
        name = reference.group(1)
        if name is None:
            return "$"
        if name not in base and name not in host:
            variables.missing.append(name)
        value = base.get(name, host.get(name, ""))
        secrets.mask_variables({name: value})
        return value

    variables.values.update({name: _REFERENCE.sub(expand, value) for name, value in recipe.env.items()})
    for name in recipe.unset:
        variables.values.pop(name, None)
    for name, paths in loader_paths(recipe.environment, places.venv).items():
        if paths:
            variables.values[name] = ":".join(filter(None, [*paths, variables.values.get(name)]))
    secrets.mask_variables(variables.values)
    return variables


def portable(values: dict[str, str], places: Places) -> dict[str, str]:
    """With fleet's own folders named by their role, so that two cells differ only where it matters."""

    def rename(value: str) -> str:
        for role, folder in vars(places).items():
            value = value.replace(str(folder), f"<{role}>")
        return value

    return {name: rename(value) for name, value in values.items()}

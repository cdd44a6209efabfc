"""The variables that a trial starts with: a short allowlist of the host's, fleet's own, and the spec's."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

from fleet_agent.bridge import EMULATOR_VARIABLES
from fleet_agent.environments.sites import site_packages
from fleet_agent.environments.swaps.layout import loader_paths
from fleet_agent.host.logins import Login
from fleet_proto.errors import FleetError
from fleet_proto.privacy.private_variables import CHOOSES_OR_FINDS_GPU, assigned_in, learn_variables
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.schema.agent_pb2 import Environment, Recipe

_LIBRARY_PATH = "LD_LIBRARY_PATH"
_USER_VARIABLES = ("HOME", "USER", "LOGNAME", "LANG")
_DRIVERS = ("libcuda.so.1", "libnvidia-ml.so.1")
_ACTIVE_ENVIRONMENT = re.compile(r"VIRTUAL_ENV|CONDA_PREFIX(_\d+)?")
_COMPILE_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "TRITON_CACHE_DIR": "triton",
    "NUMBA_CACHE_DIR": "numba",
    "CUDA_CACHE_PATH": "cuda",
}
# fleet does not turn these caches on, but if a login has set one, each cell still gets a folder of its own.
_LOGINS_COMPILE_CACHES = {
    "TRITON_HOME": "triton-home",
    "PYTORCH_KERNEL_CACHE_PATH": "torch-kernels",
    "JAX_COMPILATION_CACHE_DIR": "jax",
    "CUPY_CACHE_DIR": "cupy",
    "VLLM_CACHE_ROOT": "vllm",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "DG_JIT_CACHE_DIR": "deep-gemm",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
    "MIOPEN_USER_DB_PATH": "miopen-db",
}
_REFERENCE = re.compile(r"\$\$|\$\{([A-Za-z_]\w*)\}", re.ASCII)


@dataclass(frozen=True)
class Places:
    """The folders that fleet chooses for a trial: its venv, its temporary folder and its compile cache."""

    venv: Path
    scratch: Path
    cache: Path


@dataclass
class Variables:
    values: dict[str, str]
    # The names in `pass_env` or `${NAME}` that the host does not set.
    missing: list[str] = field(default_factory=list)


def existing_prefix(environment: Environment) -> Path | None:
    """Returns the existing environment that is measured as it is. A copy has its programs and scripts as parts."""
    python = environment.python
    return Path(python.prefix) if python.prefix and python.package_folders else None


def starting_variables(recipe: Recipe, login: Login, venv: Path) -> dict[str, str]:
    """Returns the variables that are the same for all of a recipe's trials, before any activation."""
    host, is_existing = login.variables, _has_existing_packages(recipe.environment)
    base = _kept_variables(host, inherits=is_existing)
    base.update({name: host[name] for name in (*login.prepared, *recipe.pass_env) if name in host})
    programs = [folder / "bin" for folder in (venv, existing_prefix(recipe.environment)) if folder]
    base["PATH"] = ":".join([*map(str, programs), host.get("PATH", os.defpath)])
    base["VIRTUAL_ENV"] = str(venv)
    if is_existing:
        # Importing an inherited or editable package must leave no file beside it. A copy must not gain bytecode either.
        base["PYTHONDONTWRITEBYTECODE"] = "1"
    return base


def _has_existing_packages(environment: Environment) -> bool:
    return bool(environment.python.package_folders) or any(part.HasField("copied") for part in environment.parts)


def _activated_variables(recipe: Recipe, login: Login, venv: Path) -> dict[str, str]:
    start = starting_variables(recipe, login, venv)
    if isinstance(login.activated, FleetError):
        raise login.activated
    base = dict(login.activated or start)
    # A script may have put an existing environment's own Python first, which lacks the cell's wheels.
    if existing_prefix(recipe.environment) and not base.get("PATH", "").startswith(f"{venv / 'bin'}:"):
        base["PATH"] = f"{venv / 'bin'}:{base.get('PATH', os.defpath)}"
    # `module load` and activation scripts offer packages through PYTHONPATH, but the cell's wheels must come first.
    is_from_script = base.get("PYTHONPATH") != start.get("PYTHONPATH")
    if base.get("PYTHONPATH") and ("PYTHONPATH" in login.prepared or (is_from_script and recipe.environment.wheels)):
        base["PYTHONPATH"] = f"{site_packages(venv, recipe.environment.python)}:{base['PYTHONPATH']}"
    return base


def trial_variables(recipe: Recipe, login: Login, places: Places, cpu_count: int, secrets: Secrets) -> Variables:
    """Builds a trial's variables, and registers with `secrets` every secret that they may contain."""
    host, base = login.variables, _activated_variables(recipe, login, places.venv)
    is_filtered = base.get(_LIBRARY_PATH) == starting_variables(recipe, login, places.venv).get(_LIBRARY_PATH)
    base.setdefault("TMPDIR", str(places.scratch))
    base.update(_own_caches(recipe, base, places.cache))
    if recipe.threads:
        base.update(dict.fromkeys(THREAD_VARIABLES, str(cpu_count) if recipe.threads == "all" else recipe.threads))
    variables = Variables(dict(base), [name for name in recipe.pass_env if name not in host])
    expanded: dict[str, str] = {}

    def expand(reference: re.Match[str]) -> str:
        name = reference.group(1)
        if name is None:
            return "$"
        if name not in base and name not in host:
            variables.missing.append(name)
        # ${LD_LIBRARY_PATH} expands to the host's whole value, and not to the filtered one, unless a script set it.
        is_own = name in base and not (name == _LIBRARY_PATH and is_filtered)
        expanded[name] = base[name] if is_own else host.get(name, "")
        return expanded[name]

    variables.values.update({name: _REFERENCE.sub(expand, value) for name, value in recipe.env.items()})
    if _LIBRARY_PATH in recipe.env:
        variables.values[_LIBRARY_PATH] = _with_drivers(variables.values[_LIBRARY_PATH], host)
    for name in recipe.unset:
        variables.values.pop(name, None)
    for name, paths in loader_paths(recipe.environment, places.venv).items():
        if paths:
            variables.values[name] = ":".join(filter(None, [*paths, variables.values.get(name)]))
    # `setup` lines can copy any of the login's variables into another, or into a file.
    learn_variables(host if recipe.environment.setup.lines else expanded, recipe, secrets)
    learn_variables(variables.values, recipe, secrets)
    return variables


def _kept_variables(login: Mapping[str, str], inherits: bool) -> dict[str, str]:
    """Returns the login's variables that every trial gets: the user's identity, and what selects or finds a GPU.

    LD_LIBRARY_PATH loses the folders of other Python environments, unless the cell `inherits` their packages.
    """
    kept = {
        name: value
        for name, value in login.items()
        if name in (*_USER_VARIABLES, *EMULATOR_VARIABLES) or CHOOSES_OR_FINDS_GPU.fullmatch(name)
    }
    folders = [
        folder
        for folder in _library_folders(login)
        if inherits or _holds_driver(folder) or not _is_in_python_environment(folder, login)
    ]
    if folders:
        kept[_LIBRARY_PATH] = ":".join(folders)
    return kept


def _with_drivers(library_path: str, login: Mapping[str, str]) -> str:
    """Appends the login's GPU driver folders to a spec's LD_LIBRARY_PATH, so that setting it cannot hide the GPU."""
    own = library_path.split(":")
    drivers = [folder for folder in _library_folders(login) if folder not in own and _holds_driver(folder)]
    return ":".join(filter(None, [library_path, *drivers]))


def _library_folders(login: Mapping[str, str]) -> list[str]:
    """Returns the absolute entries of LD_LIBRARY_PATH. Any other entry would point into the trial's folder."""
    return [folder for folder in login.get(_LIBRARY_PATH, "").split(":") if os.path.isabs(folder)]


def _holds_driver(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in _DRIVERS)


def _is_in_python_environment(folder: str, login: Mapping[str, str]) -> bool:
    """Spots other environments' folders. On LD_LIBRARY_PATH, their libtorch or cuDNN would replace the cell's own."""
    real = os.path.realpath(folder) + "/"
    prefixes = [value for name, value in login.items() if value and _ACTIVE_ENVIRONMENT.fullmatch(name)]
    is_in_prefix = any(real.startswith(os.path.realpath(prefix) + "/") for prefix in prefixes)
    return is_in_prefix or bool(re.search("/(site|dist)-packages/", real))


def _own_caches(recipe: Recipe, given: dict[str, str], cache: Path) -> dict[str, str]:
    """Points compile caches at the cell's own folder, so that cells share no compiled code unless the spec says so."""
    asked = {*recipe.pass_env, *assigned_in("\n".join(recipe.environment.setup.lines))}.intersection(given)
    folders = {**_COMPILE_CACHES, **{name: each for name, each in _LOGINS_COMPILE_CACHES.items() if name in given}}
    return {name: str(cache / folder) for name, folder in folders.items() if name not in asked}


def with_folder_roles(values: dict[str, str], places: Places) -> dict[str, str]:
    """Replaces fleet's folders in the values by <venv>, <scratch> and <cache>, so that cells can be compared."""

    def rename(value: str) -> str:
        for role, folder in vars(places).items():
            value = value.replace(str(folder), f"<{role}>")
        return value

    return {name: rename(value) for name, value in values.items()}

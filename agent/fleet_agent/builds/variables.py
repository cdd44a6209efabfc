"""The variables of a build: those of a trial, those that find compilers and headers, and some that keep it offline."""

from __future__ import annotations

import re
from datetime import datetime
from pathlib import Path

from fleet_agent.environments.variables import Places, trial_variables
from fleet_agent.host.logins import Login
from fleet_proto.errors import FleetError
from fleet_proto.privacy.private_variables import assigned_in
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Recipe, WheelBuild

# A login's flags, such as CFLAGS, are left out. They would make a host's builds differ from another's unseen.
_FINDS_TOOLS = re.compile(
    r"CC|CXX|FC|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH|PKG_CONFIG_PATH|CMAKE_PREFIX_PATH|CUDA_(HOME|PATH)"
    r"|(CARGO|RUSTUP)_HOME|RUSTUP_TOOLCHAIN|S?CCACHE_\w+|XDG_CACHE_HOME|DEVELOPER_DIR|SDKROOT"
)
_BEARS_ON_BUILD = re.compile(
    r"CC|CXX|FC|\w*FLAGS|CPATH|\w+_INCLUDE_PATH|(LD_)?LIBRARY_PATH|PKG_CONFIG_PATH|CMAKE_\w+|CUDA_(HOME|PATH)"
    r"|\w+_ROOT|MKLROOT|USE_\w+|TORCH_CUDA_ARCH_LIST|LOADEDMODULES|CONDA_PREFIX"
)
_DEFAULTS = {
    **dict.fromkeys(("PIP_NO_INDEX", "UV_OFFLINE", "MATURIN_NO_INSTALL_RUST", "PYTHONUNBUFFERED"), "1"),
    "CARGO_NET_OFFLINE": "true",
    "CARGO_PROFILE_RELEASE_DEBUG": "1",
    "CARGO_PROFILE_RELEASE_STRIP": "false",
    "MATURIN_STRIP": "false",
}
# The earliest time that a wheel can hold, and a day more for time zones.
_EARLIEST_SECONDS = 315_619_200


def build_recipe(request: WheelBuild, login: Login) -> Recipe:
    """Returns the request's recipe, which also passes on the login's variables that find tools."""
    recipe = Recipe()
    recipe.CopyFrom(request.recipe)
    recipe.pass_env.extend(name for name in login.variables if _FINDS_TOOLS.fullmatch(name))
    return recipe


def build_variables(request: WheelBuild, login: Login, venv: Path, folder: Path, secrets: Secrets) -> dict[str, str]:
    recipe, places = build_recipe(request, login), Places(venv, folder / "tmp", folder / "cache")
    found = trial_variables(recipe, login, places, len(login.cpus), secrets)
    for name in (name for name in found.missing if name not in recipe.pass_env):
        raise FleetError(f"`build.env` uses ${{{name}}}, which this host does not set", "set it in `setup`")
    date = request.tree.commit.date
    defaults = {
        **_DEFAULTS,
        # Meson and CMake build in a folder with a random name, which must not keep ccache from finding its results.
        "CCACHE_BASEDIR": str(folder),
        "CCACHE_NOHASHDIR": "1",
        # With a fixed time, equal builds give equal wheels.
        "SOURCE_DATE_EPOCH": str(max(int(datetime.fromisoformat(date).timestamp()) if date else 0, _EARLIEST_SECONDS)),
    }
    return {**defaults, **found.values, "GIT_CEILING_DIRECTORIES": str(folder), "WHEEL_DIR": str(folder / "wheels")}


def telling_variables(recipe: Recipe, variables: dict[str, str]) -> list[tuple[str, str]]:
    """Returns the variables that bear on what is built. Others, such as a job's id, may differ at each login."""
    named = {*recipe.env, *recipe.pass_env, *assigned_in("\n".join(recipe.environment.setup.lines))}
    return sorted(item for item in variables.items() if item[0] in named or _BEARS_ON_BUILD.fullmatch(item[0]))

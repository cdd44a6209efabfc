"""Reads the `environment`, `conda` and `channels` settings."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.listing import Listing
from fleet_coordinator.spec.values import Field
from fleet_proto.conda_names import dependency_name
from fleet_proto.urls import as_url


@dataclass(frozen=True)
class NamedEnvironment:
    """A file that describes an environment, or the folder of an existing one."""

    text: str
    # None for a folder on the host.
    path: Path | None
    is_folder: bool

    @cached_property
    def listing(self) -> Listing:
        """A folder on this machine is read only for a host that has to rebuild it."""
        # Imported late, since most specs have no such file.
        from fleet_coordinator.spec.environments.files import read_listing

        assert self.path
        return read_listing(self.path)

    @property
    def prefix(self) -> str:
        return str(self.path or self.text.removeprefix("host:").strip())


def read_environment(setting: Field) -> NamedEnvironment | None:
    if setting.value is False:
        return None
    text = setting.text('"environment.yml"')
    if text.startswith("host:"):
        if not text.removeprefix("host:").strip():
            raise setting.error("`host:` names no folder", "write it as host:~/miniforge3/envs/NAME")
        return NamedEnvironment(text, None, is_folder=True)
    path = setting.path(text)
    if not os.path.exists(path) and re.fullmatch(r"[\w-]+", text):
        hint = "for a conda environment of that name, give the folder that `conda env list` shows"
        raise setting.error(f"there is no file or folder {text} in {setting.folder}", hint)
    environment = NamedEnvironment(text, setting.existing(text, "the environment").absolute(), path.is_dir())
    if not environment.is_folder:
        _ = environment.listing
    elif not os.path.lexists(path / "bin" / "python"):
        hint = "give a venv, a conda environment with Python, or the file that describes one, such as uv.lock"
        raise setting.error(f"{text} has no bin/python", hint)
    return environment


def read_conda(setting: Field) -> dict[str, str]:
    """Returns the specs by their packages' names."""
    specs = {}
    for text in setting.texts('["numpy=2.2", "libblas=*=*mkl"]'):
        if re.search(r"\.(ya?ml|txt|lock)$", text):
            raise setting.error(f"{text} is a file, and not a conda spec", f'write environment = "{text}"')
        if not (name := dependency_name(text)) or not text.isascii():
            raise setting.error(f"`{text}` is not a conda spec", "write it as NAME, NAME=1.2 or NAME=1.2=BUILD")
        if name in specs:
            raise setting.error(f"there are two specs for {name}", "join them, as in numpy>=2,<3")
        specs[name] = text
    return specs


def read_channels(setting: Field) -> list[str]:
    """A channel is a name, a URL, or a path that starts like one."""
    texts = setting.texts('["conda-forge"]')
    paths = {text: setting.existing(text, "the channel") for text in texts if text.startswith(("/", ".", "~"))}
    return [as_url(str(paths[text]), setting.folder) if text in paths else text for text in texts]


def check_environment(environment: NamedEnvironment | None, has_conda: bool, python: str, inherit: bool) -> None:
    """Refuses two settings that each choose the interpreter. `python` is empty if that setting is absent."""
    if environment and environment.is_folder and python:
        raise InputError("`python` does not apply to an `environment` that is a folder", "remove one of the two")
    if environment and not environment.is_folder and inherit:
        raise InputError("`inherit` does not apply to an `environment` that is a file", "remove one of the two")
    has_conda = has_conda or bool(environment and not environment.is_folder and environment.listing.conda)
    if has_conda and not inherit and not re.fullmatch(r"[\d.]*", python):
        raise InputError(f"a conda environment has a Python of its own, and not {python}", "give `python` as a version")

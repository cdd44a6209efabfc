"""Turns asv's configuration into a spec's settings, and says what of it was not taken."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.conda_entries import project_in
from fleet_coordinator.spec.environments.contents import contents_of
from fleet_coordinator.spec.environments.files import read_listing
from fleet_coordinator.starters.environments import projects_in
from fleet_coordinator.starters.needs import Side, is_project
from fleet_coordinator.starters.suites.asv import AsvConfiguration, Entry
from fleet_coordinator.wording.names import listed

# asv builds in the environment that it measures, so a matrix lists these. fleet gives a build a venv of its own.
_BUILD_TOOLS = re.compile(
    r"(python-)?build|pip|wheel|cython|meson(-python)?|ninja|cmake|pybind11|nanobind|maturin|pythran|hatch(ling|-vcs)"
    r"|setuptools(-scm|-rust)?|scikit-build(-core)?|flit(-core)?|poetry(-core)?|versioneer|(c|cxx|fortran)-compiler"
)
_USUAL_BUILD = re.compile(
    r"(PIP_\w+=\S+ +)*(python3? +(-m *)?)?(pip +(wheel|install)|build|setup\.py +(build|bdist_wheel))\b[^;&|]*"
)
_CONFIG_SETTING = re.compile(r"""\s(?:-C\s*|--config-settings?[= ])["']?(?!build-?dir=)([\w.-]+)=([^\s"'{}]+)""")
_PLACES = {"{build_dir}": ".", "{build_cache_dir}": "$WHEEL_DIR"}
_UNUSED_KEYS = ("install_command", "uninstall_command", "include", "plugins")


class AsvSettings:
    """`builds` says whether any variant builds asv's project."""

    def __init__(self, configuration: AsvConfiguration, sides: Sequence[Side], folder: Path, builds: bool) -> None:
        self._asv, self._folder, self._builds = configuration, folder, builds
        self._compared = {side.project for side in sides}
        self.settings: dict[str, Any] = {}
        self.requirements: list[str] = []
        # The projects that the settings install, by their names on PyPI.
        self.projects: set[str] = set()
        self.notes: list[str] = []
        self._build: dict[str, Any] = {}
        self._take_environment(sides)
        if builds:
            self._take_build_command()
            self.settings |= {"build": self._build} if self._build else {}
        if unused := [f"`{key}`" for key in _UNUSED_KEYS if configuration.values.get(key)]:
            self._note(f"fleet has no use for {listed(unused)}")

    def _note(self, text: str) -> None:
        self.notes.append(f"{self._asv.title}: {text}")

    def _take_environment(self, sides: Sequence[Side]) -> None:
        has_own = any(side.is_environment for side in sides)
        # conda could supply one side's release and PyPI the other's, and the two builds would be compared.
        with_conda = self._asv.uses_conda and all(side.is_built for side in sides)
        entries = self._asv.matrix(self._asv.get("environment_type", str) if with_conda else "virtualenv")
        for entry in entries:
            if entry.table != "req":
                self._take_variable(entry)
            elif not has_own:
                self._take_package(entry, with_conda)
        if has_own:
            self._note("its Python and packages were not taken, since a side is an environment")
            return
        if with_conda:
            self._take_conda()
        elif self._asv.uses_conda:
            self._note("conda was not taken: the sides are wheels, so the other packages come from PyPI too")
        self._take_python(any("wheel" in side.settings for side in sides))

    def _take_python(self, has_wheel: bool) -> None:
        chosen = "" if has_wheel else self._asv.python
        self.settings |= {"python": chosen} if chosen else {}
        if others := [each for each in self._asv.texts("pythons") if each != chosen]:
            self._note(f"of `pythons`, {listed(others)} {'were' if others[1:] else 'was'} not taken")

    def _take_conda(self) -> None:
        name = self._asv.get("conda_environment_file", str)
        file = self._asv.path.parent / (name or "environment.yml")
        if os.path.isfile(file):
            try:
                self.projects |= projects_in(contents_of([read_listing(file)])[0])
                self.settings["environment"] = os.path.relpath(file, self._folder)
            except InputError as error:
                self._note(f"its conda environment was not taken: {error.message}")
        elif name and name != "IGNORE":
            self._note(f"`conda_environment_file` was not taken, since {os.path.relpath(file)} does not exist")
        if self.settings.keys() & {"conda", "environment"} and (channels := self._asv.texts("conda_channels")):
            self.settings["channels"] = channels

    def _note_others(self, entry: Entry) -> None:
        if entry.other_values:
            taken, others = entry.value or "the newest", listed(entry.other_values)
            self._note(f"{entry.name} is {taken}, and not {others}; a [matrix] in the spec can vary it")

    def _take_variable(self, entry: Entry) -> None:
        variable = {entry.name: entry.value.replace("$", "$$")}
        self.settings.setdefault("env", {}).update(variable)
        if entry.table == "env":
            self._build.setdefault("env", {}).update(variable)
        self._note_others(entry)

    def _take_package(self, entry: Entry, with_conda: bool) -> None:
        name, version = entry.name.removeprefix("pip+"), entry.value
        is_condas = self._asv.uses_conda and name == entry.name
        own = project_in(name.rpartition("::")[2]) if is_condas else name
        # To conda, 2.2 means any 2.2.x.
        suffix = ".*" if is_condas and re.fullmatch(r"\d+(\.\d+)?", version) else ""
        pin = f"=={version}{suffix}" if version[:1].isdigit() else version
        try:
            requirement = Requirement(own + pin)
        except InvalidRequirement:
            requirement = None
        project = canonicalize_name(requirement.name if requirement else own)
        if project in self._compared:
            return
        if _BUILD_TOOLS.fullmatch(project):
            if requirement and version:
                self._build.setdefault("requires", []).append(own + pin)
        elif with_conda and is_condas:
            self.settings.setdefault("conda", []).append(name + (f"={version}" if version[:1].isdigit() else version))
            self.projects.add(project)
        elif requirement and (version[:1].isdigit() or not version[:1].isalpha()):
            self.requirements.append(own + pin)
            self.projects.add(project)
        else:
            self._note(f"`{f'{entry.name} {version}'.strip()}` was not taken; write it in `requirements` as pip would")
        self._note_others(entry)

    def _take_build_command(self) -> None:
        """fleet calls a project's back end itself, so only a project without one needs the command."""
        commands, source = self._asv.texts("build_command"), self._asv.source
        line = " && ".join(commands)
        for place, value in _PLACES.items():
            line = line.replace(place, value)
        if isinstance(source, Path) and not is_project(source) and "$WHEEL_DIR" in line:
            self._build["command"] = line
            self._note("`build_command` became `build.command`, which runs offline and must leave one wheel")
            return
        found: dict[str, list[str]] = {}
        for key, value in _CONFIG_SETTING.findall(line):
            found.setdefault(key, []).append(value)
        if found:
            self._build["config_settings"] = {key: each if each[1:] else each[0] for key, each in found.items()}
        if unusual := [f"`{each}`" for each in commands if not _USUAL_BUILD.fullmatch(each.strip())]:
            self._note(f"fleet calls the project's back end, and not {listed(unusual)}; see `build.command`")

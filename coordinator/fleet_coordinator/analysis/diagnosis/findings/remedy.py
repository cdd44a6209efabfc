"""A remedy is what to change on the slow side, as settings of a spec. Its text is always valid TOML."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.builds import BuildDifference, build_differences
from fleet_coordinator.analysis.facts.conda import (
    BLAS_BUILDS,
    BLAS_SWITCH,
    comes_with_python,
    dependencies,
    exact_spec,
    is_conda,
    spec_for,
)
from fleet_coordinator.analysis.facts.libraries import file_name
from fleet_coordinator.analysis.facts.side import Side
from fleet_proto.conda_names import LOOSE_FILES, build_pattern, dependency_name, normalised, short_channel
from fleet_proto.privacy.secret_spans import PLACEHOLDER
from fleet_proto.schema.evidence_pb2 import Component, Library
from fleet_proto.schema.records_pb2 import Build, Package
from fleet_proto.values import from_table

# These tables are written as dotted keys, one entry on each line.
_TABLES = ("env", "params", "sources", "replace_libraries", "config_settings")


@dataclass(frozen=True)
class Remedy:
    settings: dict[str, Any] = field(default_factory=dict)
    # Instructions for the user, where no setting can make the change.
    advice: str = ""

    def __bool__(self) -> bool:
        return bool(self.settings or self.advice)

    def __add__(self, other: "Remedy") -> "Remedy":
        settings = self.settings | other.settings
        for key in self.settings.keys() & other.settings.keys():
            if key == "build":
                settings[key] = (Remedy(self.settings[key]) + Remedy(other.settings[key])).settings
            elif isinstance(settings[key], dict):
                settings[key] = self.settings[key] | other.settings[key]
            elif isinstance(settings[key], list):
                settings[key] = [*self.settings[key], *other.settings[key]]
        return Remedy(settings, "; ".join(filter(None, [self.advice, other.advice])))

    def __str__(self) -> str:
        return "\n".join([*_lines(self.settings), *([f"# {' '.join(self.advice.split())}"] if self.advice else [])])


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {toml_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _lines(settings: dict[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        if key == "build":
            yield from (f"build.{line}" for line in _lines(value))
        elif key in _TABLES:
            yield from (f"{key}.{_key(name)} = {toml_value(item)}" for name, item in value.items())
        else:
            yield f"{key} = {toml_value(value)}"


def same_variables(gap: Gap, names: list[str]) -> Remedy:
    """Returns the remedy that gives these variables the fast side's values, as the spec wrote them if it did."""
    written, values = gap.fast.settings.get("env", {}), gap.fast.process.variables
    env = {name: written.get(name, values[name].replace("$", "$$")) for name in names if name in values}
    unset = [name for name in names if name not in values]
    secret = [name for name, value in env.items() if PLACEHOLDER.search(value)]
    env = {name: value for name, value in env.items() if name not in secret}
    advice = f"give it the secret {' and '.join(secret)} that {gap.fast.name} has" if secret else ""
    return Remedy({key: value for key, value in (("env", env), ("unset", unset)) if value}, advice)


def package_of(side: Side, name: str) -> Remedy:
    """Returns the remedy that installs a package as `side` has it."""
    if name == "python":
        return Remedy({"python": side.settings.get("python", side.python)})
    package = side.packages.get(name)
    if package is None:
        return Remedy(advice=f"remove {name}, which {side.name} does without")
    if is_conda(package):
        return Remedy({"conda": [spec_for(package, None)]})
    if package.inherited:
        return Remedy(advice=f"use the {name} {package.version} that {side.name} inherits from {package.origin}")
    if package.HasField("build") and not package.build.is_release:
        return source_of(package, None) + Remedy(
            {"build": built} if (built := from_table(package.build.settings)) else {}
        )
    if package.kept and package.origin.partition("?")[0].endswith(".whl"):
        return Remedy({"wheel": [package.origin]})
    source = side.settings.get("sources", {}).get(name)
    return Remedy({"requirements": [f"{name}=={package.version}"]} | ({"sources": {name: source}} if source else {}))


def source_of(package: Package, in_place_of: Package | None) -> Remedy:
    """Returns the remedy that builds the same source as a built package has."""
    build, origin = package.build, package.origin
    if not build.is_project:
        url, mark, fragment = origin.partition("#")
        text = f"{package.name} @ {url}{f'@{build.ref}' if build.ref else ''}{mark}{fragment}"
        return Remedy({"requirements": [text if "://" in url else origin]})
    if in_place_of and in_place_of.build.is_project and in_place_of.origin == origin:
        return Remedy({"ref": build.ref or "."})
    return Remedy({"project": origin} | ({"ref": build.ref} if build.ref else {}))


def same_build_setting(fast: Build, difference: BuildDifference) -> Remedy:
    """For one flag, this gives the fast side's whole variable."""
    if difference.table == "requires" and difference.first:
        return Remedy({"build": {"requires": [f"{difference.name}=={difference.first}"]}})
    if difference.first is None and not difference.flag:
        return Remedy(advice=f"remove {difference.setting}")
    value, name = from_table(fast.settings)[difference.table], difference.name
    return Remedy({"build": {difference.table: {name: value[name]} if name else value}})


def library_of(side: Side, library: Library, in_place_of: Library) -> Remedy:
    """Returns the remedy that swaps in a library from a package of `side`, or an empty one if none has it."""
    wheel = side.packages.get(library.package)
    if wheel is None:
        return Remedy()
    if wheel.inherited or is_conda(wheel):
        source = f"host:{library.path}" if wheel.inherited else f"conda:{exact_spec(wheel)}#{file_name(library.path)}"
        return Remedy({"replace_libraries": {file_name(in_place_of.path): source}})
    is_named = wheel.kept and "://" in wheel.origin and not wheel.HasField("build")
    wanted = f" @ {wheel.origin}" if is_named else f"=={wheel.version}"
    source = f"pypi:{wheel.name}{wanted}#{file_name(library.path)}"
    return Remedy({"replace_libraries": {file_name(in_place_of.path): source}})


def conda_blas(side: Side, blas: Component) -> Remedy:
    """Returns the remedy that has conda give a side this BLAS, or an empty one if conda does not choose its BLAS."""
    can_switch = BLAS_SWITCH in side.packages and blas.implementation in BLAS_BUILDS
    return Remedy({"conda": [f"{BLAS_SWITCH}=*=*{blas.implementation}"]} if can_switch else {})


def _conda_package(gap: Gap, wanted: Package, had: Package | None) -> Remedy:
    """A package that takes the place of a wheel brings its BLAS along."""
    needed = [] if had and is_conda(had) else dependencies([wanted], gap.fast.packages.values())
    switches = (f"{BLAS_SWITCH}=*={build_pattern(each.conda.build)}" for each in needed if each.name == BLAS_SWITCH)
    fix = Remedy({"conda": [_conda_spec(gap, wanted, had), *switches]})
    if had is None or comes_with_python(had):
        return fix
    # The spec's own wheels and requirements go on top of conda's packages.
    settings = gap.slow.settings
    if any(file_name(text).startswith(had.wheel.path.partition("-")[0] + "-") for text in settings.get("wheel", ())):
        return fix + Remedy(advice=f"and take {had.name} out of `wheel`")
    is_required = had.name in (normalised(dependency_name(text)) for text in settings.get("requirements", ()))
    is_in_the_way = is_required and had.version != wanted.version
    return fix + Remedy({"requirements": [f"{had.name}=={wanted.version}"]} if is_in_the_way else {})


def _conda_spec(gap: Gap, wanted: Package, had: Package | None) -> str:
    """Names the package's channel, unless the slow side would look there anyway."""
    own = {short_channel(each.conda.channel) for each in gap.slow.packages.values() if is_conda(each)}
    fast, slow = (side.settings.get("channels") for side in gap.sides)
    channel = short_channel(wanted.conda.channel)
    is_searched = not channel or channel in (own or {"conda-forge"}) or (slow and slow == fast)
    return spec_for(wanted, had) if is_searched else f"{channel}::{spec_for(wanted, had)}"


def fast_interpreter(gap: Gap) -> Remedy:
    """No setting puts a host's interpreter under an existing environment, or under conda's packages."""
    wanted, had = (side.packages.get("python") for side in gap.sides)
    fast, slow = (side.recipe.environment.python for side in gap.sides)
    if wanted and is_conda(wanted):
        return Remedy({"conda": [_conda_spec(gap, wanted, had)]})
    if had or slow.package_folders:
        return Remedy(advice=f"install its packages for the Python {fast.version} that {gap.fast.name} has")
    return (
        Remedy({"python": fast.path}) if fast.package_folders and gap.is_same_host else package_of(gap.fast, "python")
    )


def other_source(gap: Gap, name: str) -> Remedy:
    """For a package that both sides built: returns the remedy that takes the fast side's source, if that differs."""
    wanted, had = gap.fast.packages[name], gap.slow.packages[name]
    if wanted.build.tree == had.build.tree:
        return Remedy()
    return package_of(gap.fast, name) if wanted.build.is_release else source_of(wanted, had)


def fast_package(gap: Gap, name: str) -> Remedy:
    """Returns the remedy that installs the fast side's package.

    A requirement would not replace an inherited or conda package of the same version, so that case names the wheel.
    """
    wanted, had = gap.fast.packages.get(name), gap.slow.packages.get(name)
    if name == "python" and (wanted or had or any(side.recipe.environment.python.prefix for side in gap.sides)):
        return fast_interpreter(gap)
    if wanted and had and wanted.HasField("build") and had.HasField("build"):
        fixes = (same_build_setting(wanted.build, each) for each in build_differences(wanted.build, had.build))
        return sum({str(fix): fix for fix in fixes}.values(), other_source(gap, name))
    if wanted and is_conda(wanted):
        return _conda_package(gap, wanted, had)
    if wanted and wanted.inherited and name != LOOSE_FILES and gap.is_same_host:
        is_release = "+" not in wanted.version and (had is None or had.version != wanted.version)
        return Remedy({"requirements": [f"{name}=={wanted.version}"]}) if is_release else package_of(gap.fast, name)
    if name == LOOSE_FILES:
        return Remedy(advice="compare the two environments' .pth files, activation scripts and hand-copied modules")
    is_met = wanted and had and (had.inherited or is_conda(had)) and had.version.partition("+")[0] == wanted.version
    if wanted and is_met and wanted.origin.partition("?")[0].endswith(".whl"):
        return Remedy({"wheel": [wanted.origin]})
    return package_of(gap.fast, name)


def same_package(gap: Gap, name: str) -> Remedy:
    """Like `fast_package`, but empty if the package does not differ between the sides."""
    return fast_package(gap, name) if name in gap.changed_packages else Remedy()


def same_params(gap: Gap, naming: str = "") -> Remedy:
    """Returns the remedy that copies the fast side's params or arguments, if their name or slow value fits `naming`."""
    fast, slow = (side.settings.get("params", {}) for side in gap.sides)
    differing = (key for key in fast if fast[key] != slow.get(key))
    params = {key: fast[key] for key in differing if re.search(naming, f"{key} {slow.get(key)}", re.I)}
    words = [side.settings.get("args", []) for side in gap.sides]
    if words[0] != words[1] and re.search(naming, " ".join(words[1]), re.I):
        return Remedy({"args": words[0]})
    return Remedy({"params": params} if params else {})


def same_swaps(gap: Gap) -> Remedy:
    """Returns the remedy that copies the fast side's `preload` and `replace_libraries`."""
    remedy = Remedy()
    if gap.fast.settings.get("preload") != gap.slow.settings.get("preload"):
        remedy += Remedy({"preload": gap.fast.settings.get("preload", [])})
    fast, slow = (side.settings.get("replace_libraries", {}) for side in gap.sides)
    patterns = {pattern: fast.get(pattern, False) for pattern in fast | slow if fast.get(pattern) != slow.get(pattern)}
    return remedy + Remedy({"replace_libraries": patterns} if patterns else {})

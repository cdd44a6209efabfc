"""Reads a table of a spec as a layer, checking and normalising each key. Every setting is allowed in every layer."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from fleet_coordinator import models
from fleet_coordinator.cpu_lists import MOST_CPUS, cpu_numbers
from fleet_coordinator.errors import suggest
from fleet_coordinator.spec.settings import environments, libraries, programs, projects, requirements, servers, suites
from fleet_coordinator.spec.settings.layers import WHAT_TO_RUN, Layer
from fleet_coordinator.spec.values import Field
from fleet_proto.urls import as_url, local_path

ARCHITECTURES = ("x86_64", "aarch64")
MEASURE_KEYS = ("rounds", "budget", "timeout", "margin", "unpaired_margin", "profile", "memory", "alternate")
TOP_LEVEL_KEYS = ("name", "hosts", "groups", "pool", "baseline", "measure", "variants", "matrix")

_ARCH_ALIASES = {"arm64": "aarch64", "amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64"}


def canonical_arch(name: str) -> str:
    return _ARCH_ALIASES.get(name.lower(), name.lower() if name.lower() in ARCHITECTURES else name)


def read_layer(table: Field, also: tuple[str, ...] = ()) -> Layer:
    """`also` lists the other keys that the table may have. The caller reads those itself."""
    layer: Layer = {}
    requests = requirements.Requests()
    settings = {key: setting for key, setting in table.items("{ threads = 1 }") if key not in also}
    chosen = [key for key in WHAT_TO_RUN if key in settings]
    if len(chosen) > 1:
        raise table.error(f"`{chosen[0]}` and `{chosen[1]}` both say what to run", "keep one of them in each layer")
    for key, setting in settings.items():
        if key == "wheel":
            requirements.read_wheels(setting, requests)
        elif key == "requirements":
            requirements.read_requirements(setting, requests)
        elif key == "conda":
            layer["conda_specs"] = environments.read_conda(setting)
        elif key in _READERS:
            layer[key] = _READERS[key](setting)
        else:
            raise _unknown_key(table, key, also)
    for key, urls in requests.indexes.items():
        layer.setdefault(key, urls[-1] if key == "index_url" else urls)
    if layer.get("project", True) is None:
        layer.setdefault("ref", None)
    if requests.by_project:
        layer["requests"] = requests.by_project
    return layer


def _unknown_key(table: Field, key: str, also: tuple[str, ...]) -> Exception:
    if key in MEASURE_KEYS:
        return table.error(f"`{key}` belongs under [measure]", f"move it there, or pass --set measure.{key}=…")
    if key in TOP_LEVEL_KEYS:
        return table.error(f"`{key}` belongs at the top level", "move it above the first [table]")
    if key in ("arch", "host"):
        return table.error(f"[{key}.NAME] may stand only at the top level or in a variant", "move it there")
    if re.fullmatch(r"[A-Z][A-Z0-9]*_[A-Z0-9_]+", key) and key.lower() not in SETTING_KEYS:
        return table.error(f"unknown key `{key}`", f"if it is a variable, write env.{key}")
    return table.error(f"unknown key `{key}`", suggest(key, (*SETTING_KEYS, *also), "keys here"))


def _location(setting: Field, text: str) -> str:
    url = as_url(text, setting.folder)
    path = local_path(url) if url.startswith("file:") else None
    if path is None and not re.match(r"https?://[^\s/]", url):
        raise setting.error(f"fleet cannot read packages from {text}", "give an http or https URL, or a path")
    if path and not path.exists():
        raise setting.error(f"{text} does not exist", f"give a URL with https://, or a path from {setting.folder}")
    return url.replace(" ", "%20")


def _locations(setting: Field) -> list[str]:
    return [_location(setting, text) for text in setting.texts('["https://example.org/simple"]')]


def _sources(setting: Field) -> dict[str, str]:
    entries = setting.items('{ torch = "https://example.org/nightly" }')
    return {canonicalize_name(project): _location(index, index.text('"https://…"')) for project, index in entries}


def is_version(python: str) -> bool:
    """Whether the `python` setting is a version, and not a path or a name on the host's PATH."""
    return bool(re.fullmatch(r"[\d.]+", python))


def _python(setting: Field) -> str:
    text = setting.word('"3.11"').strip()
    if "/" in text or text in ("python", "python3"):
        return text
    version = re.fullmatch(r"(?:python ?)?(3\.(\d{1,2})(?:\.\d{1,3})?)", text)
    if not version or int(version[2]) < 6:
        raise setting.wrong_type("a Python version from 3.6 on, or an interpreter's path", '"3.11"')
    return version[1]


def _variable_name(setting: Field, name: str) -> str:
    if not re.fullmatch(r"[^=\s\0]+", name):
        raise setting.error(f"`{name}` cannot be a variable's name", "a name has no spaces and no =")
    return name


def _env(setting: Field) -> dict[str, str]:
    entries = setting.items('{ OMP_PROC_BIND = "true" }')
    variables = {}
    for name, value in entries:
        if name in ALL_KEYS and isinstance(value.value, list | dict | bool):
            hint = (
                "move it under [measure]" if name in MEASURE_KEYS else "move it out of env, above that table's header"
            )
            raise setting.error(f"`{name}` does not belong under env", hint)
        variables[_variable_name(setting, name)] = value.word('"…", in quotes')
    return variables


def _build(setting: Field) -> dict[str, Any]:
    env = dict(setting.items('{ env.CFLAGS = "-O2" }')).get("env")
    return projects.read_build(setting, _env(env) if env else {})


def _variable_names(setting: Field) -> list[str]:
    return [_variable_name(setting, name) for name in setting.texts('["LD_LIBRARY_PATH"]')]


def _threads(setting: Field) -> int | str:
    if str(setting.value).lower() == "all":
        return "all"
    return setting.count(MOST_CPUS, '4 or "all"', '"all" or a whole number')


def _cpus(setting: Field) -> str:
    # `cpus = 4` is refused: it could mean CPU number 4, or four CPUs.
    parts = [setting.value] if isinstance(setting.value, str) else setting.value
    text = ",".join(map(str, parts)).replace(" ", "") if isinstance(parts, list) else ""
    if not cpu_numbers(text):
        raise setting.wrong_type("a string of CPU numbers", '"0-15" or "0,2,4"')
    return text


def _model(setting: Field) -> str:
    name = setting.text('"hf_DistilBert"')
    if name not in models.CATALOGUE and not re.fullmatch(f"{models.HUB_PREFIX}.+", name):
        hint = suggest(name, models.CATALOGUE, "models")
        if "/" in name:
            hint = f'for one of Hugging Face, write "hf:{name}"'
        raise setting.error(f"unknown model `{name}`", hint)
    return name


def _params(setting: Field) -> dict[str, Any]:
    return {key: value.plain() for key, value in setting.items("{ size = 100 }")}


def _files(setting: Field) -> dict[str, Path]:
    return {text: setting.existing(text, "the file or folder") for text in setting.texts('["data/"]')}


def _collect(setting: Field) -> list[str]:
    patterns = setting.texts('["traces/*.json"]')
    for pattern in patterns:
        if (not pattern.strip("/~*") and pattern[:1] != "*") or re.match(r"~?/\*\*", pattern) or "\0" in pattern:
            raise setting.error(f"`{pattern}` would search all of a host's files", 'name a folder, as "out/*.json"')
    return patterns


_READERS: dict[str, Callable[[Field], Any]] = {
    "index_url": lambda setting: _location(setting, setting.text('"https://example.org/simple"')),
    "extra_index_urls": _locations,
    "find_links": _locations,
    "sources": _sources,
    "project": projects.read_project,
    "ref": projects.read_ref,
    "build": _build,
    "environment": environments.read_environment,
    "channels": environments.read_channels,
    "python": _python,
    "inherit": Field.boolean,
    "setup": lambda setting: setting.texts('["module load cuda/11.3"]'),
    "env": _env,
    "unset": _variable_names,
    "pass_env": _variable_names,
    "threads": _threads,
    "cpus": _cpus,
    "preload": libraries.read_preload,
    "replace_libraries": libraries.read_replacements,
    "workload": programs.read_workload,
    "model": _model,
    "script": programs.read_script,
    "command": programs.read_command,
    "suite": suites.read_suite,
    "framework": suites.read_framework,
    "select": suites.read_select,
    "params": _params,
    "args": programs.read_words,
    "cwd": lambda setting: setting.text('"~/benchmark"'),
    "wrap": programs.read_words,
    "metrics": programs.read_metrics,
    "window": programs.read_window,
    "server": servers.read_server,
    "load": servers.read_load,
    "files": _files,
    "collect": _collect,
    "only": lambda setting: setting.texts('["aarch64"]'),
}
SETTING_KEYS = ("wheel", "requirements", "conda", *_READERS)
ALL_KEYS = (*SETTING_KEYS, *MEASURE_KEYS, *TOP_LEVEL_KEYS)

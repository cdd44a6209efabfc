"""Takes an environment from a dump of collect_env, which lists only the packages that bear on PyTorch or vLLM."""

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from fleet_coordinator.spec.environments.collect_env import UNKNOWN, Dump
from fleet_coordinator.spec.environments.conda_entries import distinct, from_row, from_spec, project_in
from fleet_coordinator.spec.environments.listing import CondaEntry, Listing
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import VERSION, PipEntries, release
from fleet_coordinator.spec.environments.pip_lists import pip_listing

FORM = "collect_env"
_MACHINE = {"OS": "OS", "Model name": "CPU", "GPU models and configuration": "GPU", "Nvidia driver version": "driver"}


def _agree(one: str, other: str) -> bool:
    """conda's version lacks a build's local part, and often its `a0` or `.post1`."""
    return re.split(r"\.?[a-z+]", one)[0] == re.split(r"\.?[a-z+]", other)[0]


def read_dump(file: Pasted, dump: Dump) -> Listing:
    facts = {name: value for (kind, name), value in dump.facts.items() if kind != "variable" and value != UNKNOWN}
    versions: dict[str, tuple[int, str]] = {}
    rows = []
    name: str
    for line, installer, text in dump.package_lines:
        words = re.sub(r"\s\[\w+\]", "", text).split()
        if installer == "conda":
            rows += [(line, words)] if len(words) > 2 else []
        elif version := dump.facts.get(("package", name := canonicalize_name(re.split(r"[^\w.-]", text)[0]))):
            versions[name] = line, version
    pip = PipEntries()
    rows = _of_this_environment(file, rows, versions.get("torch", (0, facts.get("PyTorch version", "")))[1], pip)
    conda = _conda_entries(file, rows, versions, pip)
    in_conda = {project_in(entry.name) for entry in conda}
    for name, key in (("torch", "PyTorch version"), ("vllm", "vLLM Version")):
        if stated := re.match(rf"{VERSION}", facts.get(key, "")):
            versions.setdefault(name, (0, stated[0]))
    for name, (line, version) in versions.items():
        if name not in in_conda and name not in pip.omitted:
            is_version = re.fullmatch(VERSION, version)
            pip.add(file, release(file, line, name, version) if is_version else pip.from_index(file, line, name, ""))
    if dump.copies > 1:
        pip.notes.append(f"{file.name}: it holds {dump.copies} outputs of collect_env, and only the first was read")
    python = re.match(r"\d\.\d+(\.\d+)?", facts.get("Python version", ""))
    if conda and python and "python" not in in_conda:
        conda.append(from_spec(file, 0, f"python{'==' if python[1] else '='}{python[0]}"))
    return replace(
        pip_listing(file, FORM, pip, is_whole=False),
        conda=(lambda _: conda) if conda else None,
        python=python[0] if python and not conda else "",
        channels=tuple(dict.fromkeys(entry.channel or "defaults" for entry in conda if entry.build)),
        machine={label: facts[key] for key, label in _MACHINE.items() if facts.get(key, "No CUDA") != "No CUDA"},
    )


def _of_this_environment(
    file: Pasted, rows: list[tuple[int, list[str]]], torch: str, pip: PipEntries
) -> list[tuple[int, list[str]]]:
    """collect_env asks whichever conda is on PATH, so from inside a venv it lists another environment."""
    if not (rows and torch[:1].isdigit()):
        return rows
    if any(project_in(words[0]) == "torch" and _agree(words[1], torch) for _, words in rows):
        return rows
    reason = f"its [conda] lines lack torch {torch}, so they are of another environment, and are left out"
    pip.notes.append(f"{file.where(rows[0][0])}: {reason}")
    return []


def _conda_entries(
    file: Pasted, rows: list[tuple[int, list[str]]], versions: dict[str, tuple[int, str]], pip: PipEntries
) -> list[CondaEntry]:
    """Returns conda's builds that pip has not replaced. Adds the pip packages among the rows to `versions`."""
    by_pip = set[str]()
    for line, (name, version, build, *_) in rows:
        if build in ("pypi_0", "<pip>"):
            by_pip.add(canonicalize_name(name))
            versions.setdefault(canonicalize_name(name), (line, version))
    entries = distinct(
        file, filter(None, (from_row(file, *row, pip) for row in rows if row[1][2] not in ("pypi_0", "<pip>")))
    )
    return [
        entry
        for entry in entries
        if (project := project_in(entry.name)) not in by_pip
        and _agree(entry.version, versions.get(project, (0, entry.version))[1])
    ]

"""Builds a trial's ProcessMap from the probe's report and from the contents of the mapped files."""

from __future__ import annotations

import collections
import os
from typing import Iterator, Mapping, NamedTuple, Sequence

from fleet_agent.environments.variables import Places, Variables, with_folder_roles
from fleet_agent.libraries.identities import Libraries
from fleet_agent.probe.messages import LibraryAnswer, Report
from fleet_proto.errors import as_text
from fleet_proto.privacy.private_variables import learn_variables, mask_variables
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Trial
from fleet_proto.schema.evidence_pb2 import Binding, Component, Library, Process, ProcessMap


class MappedProcess(NamedTuple):
    name: str
    rank: str
    libraries: frozenset[str]


def process_map(
    trial: Trial,
    report: Report,
    processes: Sequence[MappedProcess],
    libraries: Libraries,
    places: Places,
    variables: Variables,
    secrets: Secrets,
) -> ProcessMap:
    def presentable(values: Mapping[str, str]) -> dict[str, str]:
        return {name: as_text(secrets.mask(value)) for name, value in with_folder_roles(dict(values), places).items()}

    paths = list(report.libraries)
    described = dict(zip(paths, libraries.describe(paths, places.venv, trial.recipe.environment.python)))
    configuration = presentable(report.configuration)
    _add_answers(described, report.answers)
    _share_mkl_answers(list(described.values()))
    _add_torch_versions(list(described.values()), configuration)
    process = ProcessMap(
        cell=trial.cell,
        libraries=described.values(),
        variables={name: as_text(value) for name, value in with_folder_roles(variables.values, places).items()},
        missing_variables=sorted(set(variables.missing)),
        threads=report.threads,
        cpus=report.cpus,
        bindings=_bindings(described, report.bindings),
        configuration=configuration,
        uses_gpu=report.uses_gpu,
        gpus=report.gpus,
        processes=_processes(list(described), processes, secrets),
        unseen=[f"{what}: {why}" for what, why in presentable(_unseen(report)).items()],
    )
    # `with_folder_roles` and `as_text` may have changed a secret value, so register the values in this form too.
    learn_variables(process.variables, trial.recipe, secrets)
    mask_variables(process, trial.recipe, secrets)
    return process


def _processes(paths: list[str], seen: Sequence[MappedProcess], secrets: Secrets) -> Iterator[Process]:
    for (name, rank, own), count in collections.Counter(seen).items():
        places = [place for place, path in enumerate(paths) if path in own]
        yield Process(name=as_text(secrets.mask(name)), rank=rank, libraries=places, count=count)


def _unseen(report: Report) -> dict[str, str]:
    if report.unseen is None:
        return {"bindings, configuration and run-time facts": "the process ended too soon"}
    return {as_text(what): why for what, why in report.unseen.items()}


def _bindings(libraries: dict[str, Library], seen: Sequence[Sequence[str]]) -> Iterator[Binding]:
    # conda-forge's reference libcblas only passes each call on to libblas, which is what its callers really reach.
    behind = {(caller, role): provider for caller, role, provider, _ in seen if caller != provider}
    for caller, role, provider, symbol in seen:
        if provider in libraries and caller != provider and _is_c_interface(libraries[provider]):
            provider = behind.get((provider, role), provider)
        # A library that is not in the map was loaded by the probe's own inspection.
        if caller not in libraries or provider not in libraries:
            continue
        # A runtime that calls its own entry points is not one of its users.
        if caller != provider or not libraries[caller].HasField("identity"):
            yield Binding(caller=as_text(caller), provider=as_text(provider), role=role, symbol=symbol)


def _is_c_interface(library: Library) -> bool:
    return os.path.basename(library.path).startswith("libcblas.") and not library.HasField("identity")


def _add_answers(libraries: dict[str, Library], answers: Mapping[str, dict[str, LibraryAnswer]]) -> None:
    for path, library in libraries.items():
        identity = [library.identity] if library.HasField("identity") else []
        for component in (*identity, *library.embedded):
            given = answers.get(path, {})
            component.MergeFrom(Component(**given.get(component.implementation, given.get(component.role, {}))))


def _share_mkl_answers(libraries: list[Library]) -> None:
    """Copies facts among MKL's libraries: callers link to one, a second knows the version, and a third the threads."""
    folders: dict[str, list[Component]] = {}
    for library in libraries:
        if library.identity.implementation == "mkl":
            folders.setdefault(os.path.dirname(library.path), []).append(library.identity)
    for layers in folders.values():
        for field in ("version", "kernel", "threads"):
            known = {getattr(layer, field) for layer in layers if getattr(layer, field)}
            for layer in layers if len(known) == 1 else []:
                setattr(layer, field, next(iter(known)))


def _add_torch_versions(libraries: list[Library], configuration: dict[str, str]) -> None:
    """Takes the version of torch's built-in oneDNN from torch's configuration, since its symbols are hidden."""
    for library in libraries:
        for component in library.embedded:
            if library.package == "torch" and component.implementation == "onednn" and not component.version:
                component.version = configuration.get("torch.oneDNN", "")

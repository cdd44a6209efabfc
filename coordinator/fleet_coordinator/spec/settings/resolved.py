"""A cell's settings, after all of its layers have been applied."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from fleet_coordinator import models
from fleet_coordinator.privacy.settings import masked
from fleet_coordinator.spec.settings.environments import NamedEnvironment
from fleet_coordinator.spec.settings.layers import Layer, apply_layers
from fleet_coordinator.spec.settings.libraries import LibraryReference
from fleet_coordinator.spec.settings.programs import CodeFile
from fleet_coordinator.spec.settings.projects import Project
from fleet_coordinator.spec.settings.requirements import Request
from fleet_coordinator.spec.settings.suites import Suite
from fleet_proto.privacy.secrets import Secrets

# Stands for the `project` among the keys of `requests`.
PROJECT = ""


def _order(earlier: Iterable[str], layers: Iterable[Layer]) -> list[str]:
    """Within one layer, a source comes after a requirement or a wheel, and the `project` comes last."""
    keys = list(earlier)
    for layer in layers:
        requests = {key: request for key, request in layer.get("requests", {}).items() if request}
        keys += sorted(requests, key=lambda key: bool(requests[key].source))
        if layer.get("project") or layer.get("ref"):
            keys.append(PROJECT)
    return list(dict.fromkeys(reversed(keys)))[::-1]


def is_program(settings: dict[str, Any]) -> bool:
    return bool(settings.get("script") or settings.get("command"))


@dataclass
class Settings:
    """A cell stores its settings in the order of these fields, so reordering them would change the cells' ids."""

    workload: CodeFile | None = None
    model: str | None = None
    script: CodeFile | None = None
    # An argument list, or a line for the shell.
    command: list[str] | str | None = None
    suite: Suite | None = None
    framework: str | None = None
    select: list[str] = field(default_factory=list)
    # The one benchmark of the suite that is timed. No spec sets this.
    benchmark: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    cwd: str | None = None
    wrap: list[str] = field(default_factory=list)
    metrics: dict[str, dict[str, str]] = field(default_factory=dict)
    window: dict[str, Any] = field(default_factory=dict)
    server: dict[str, Any] = field(default_factory=dict)
    load: dict[str, Any] = field(default_factory=dict)
    python: str | None = None
    inherit: bool = False
    environment: NamedEnvironment | None = None
    # The spec's `conda`, by package.
    conda_specs: dict[str, str] = field(default_factory=dict)
    channels: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    # The spec's `wheel` and `requirements`, by project.
    requests: dict[str, Request] = field(default_factory=dict)
    project: Project | None = None
    ref: str | None = None
    build: dict[str, Any] = field(default_factory=dict)
    # The keys of `requests`, and PROJECT, in the order of the layers that last named them. Never stored.
    order: list[str] = field(default_factory=list)
    # None leaves an index setting to the user's uv or pip configuration.
    index_url: str | None = None
    extra_index_urls: list[str] | None = None
    find_links: list[str] | None = None
    sources: dict[str, str] = field(default_factory=dict)
    threads: int | str | None = None
    cpus: str | None = None
    preload: list[LibraryReference] = field(default_factory=list)
    replace_libraries: dict[str, LibraryReference] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)
    pass_env: list[str] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    collect: list[str] = field(default_factory=list)
    only: list[str] | None = None

    @classmethod
    def from_layers(cls, layers: Sequence[Layer]) -> "Settings":
        named = next((layer["environment"] for layer in reversed(layers) if "environment" in layer), None)
        if named and not named.is_folder:
            layers = [dict(named.listing.settings), *layers]
        settings = cls(**apply_layers({}, layers), order=_order((), layers))
        if settings.window and len(settings.metrics) == 1:
            settings.window = {"metric": next(iter(settings.metrics))} | settings.window
        texts = list(models.named(settings.model).requirements) if settings.model else []
        if settings.suite:
            settings.framework = settings.framework or next(iter(settings.suite.frameworks), None)
            texts += settings.suite.requirements(settings.framework or "")
        defaults = {Requirement(text).name: Request(requirements=(text,), is_default=True) for text in texts}
        settings.requests = defaults | settings.requests
        return settings

    @property
    def is_program(self) -> bool:
        return is_program(vars(self))

    def with_layer(self, layer: Layer) -> "Settings":
        return Settings(**apply_layers(vars(self), [layer, {"order": _order(self.order, [layer])}]))

    @property
    def to_build(self) -> dict[str, Project]:
        """The sources among `requests` by their keys, and the `project` at its `ref`."""
        sources = {key: request.source for key, request in self.requests.items() if request.source}
        return sources | ({PROJECT: self.project.at(self.ref or self.project.ref)} if self.project else {})

    def is_replaced(self, key: str, name: str) -> bool:
        """Whether a later layer than that of `key` asks for the project of this name in another way."""
        return name in self.requests and name in self.order[self.order.index(key) + 1 :]

    def as_table(self, secrets: Secrets) -> dict[str, Any]:
        """Returns the form that a cell stores: the spec's keys that are set, with placeholders for secrets."""
        as_text = {
            "workload": self.workload and f"{self.workload.text}:{self.workload.function}",
            "script": self.script and self.script.text,
            "suite": self.suite and self.suite.text,
            "preload": [library.text for library in self.preload],
            "replace_libraries": {pattern: each.text for pattern, each in self.replace_libraries.items()},
            "files": list(self.files),
            "project": self.project and self.project.text,
            "environment": self.environment and self.environment.text,
        }
        table: dict[str, Any] = {}
        for key, value in (vars(self) | as_text).items():
            if key == "requests":
                table["wheel"] = [wheel.text for request in self.requests.values() for wheel in request.wheels]
                table["requirements"] = [text for request in self.requests.values() for text in request.requirements]
                table["requirements"] += [each.source.text for each in self.requests.values() if each.source]
            elif key == "conda_specs":
                table["conda"] = list(self.conda_specs.values())
            elif key not in ("only", "order"):
                table[key] = value
        return {key: masked(value, secrets, key) for key, value in table.items() if value}

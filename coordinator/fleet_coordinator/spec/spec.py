"""A loaded spec, and the cells that it defines on a host."""

import inspect
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet_coordinator import models
from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.spec.pools import host_of
from fleet_coordinator.spec.settings import wheels
from fleet_coordinator.spec.settings.environments import check_environment
from fleet_coordinator.spec.settings.keys import ARCHITECTURES, canonical_arch, is_version
from fleet_coordinator.spec.settings.layers import Layer
from fleet_coordinator.spec.settings.programs import check_metrics
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_coordinator.spec.settings.servers import check_server
from fleet_coordinator.spec.settings.suites import check_suite
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_proto.schema.records_pb2 import HostGroup, Measure


@dataclass
class Section:
    """The spec's top level or one variant, with its [arch] and [host] tables."""

    layer: Layer = field(default_factory=dict)
    by_arch: dict[str, Layer] = field(default_factory=dict)
    by_host: dict[str, Layer] = field(default_factory=dict)

    def layers(self, host: str, arch: str | None, member: str = "") -> list[Layer]:
        of_hosts = self.by_host.get(host_of(host)), self.by_host.get(member)
        return [layer for layer in (self.layer, self.by_arch.get(arch or ""), *of_hosts) if layer]


@dataclass(frozen=True)
class Axis:
    key: str
    # Each of the axis's values, with the layer that sets it.
    points: list[tuple[Any, Layer]]


@dataclass(frozen=True)
class Draft:
    """A cell whose settings are resolved, and whose packages are not yet locked."""

    host: str
    variant: str
    matrix: dict[str, Any]
    # The index of the matrix point.
    point: int
    settings: Settings


@dataclass(frozen=True)
class Spec:
    path: Path
    # The text and the overrides have placeholders for their secrets.
    text: str
    overrides: list[str]
    name: str
    hosts: list[str]
    baseline: str
    measure: Measure
    top: Section
    variants: dict[str, Section]
    axes: list[Axis]
    override_layers: list[Layer]
    # The hosts share out the suite's benchmarks.
    is_pool: bool = False
    # Those of `hosts` that are groups.
    groups: dict[str, HostGroup] = field(default_factory=dict)

    @property
    def has_suite(self) -> bool:
        """Either all cells have one, or none."""
        drafts = (draft for host in self.hosts for arch in ARCHITECTURES for draft in self.cells(host, arch))
        return next((draft.settings.suite is not None for draft in drafts), False)

    def cells(self, host: str, arch: str | None, member: str = "") -> list[Draft]:
        """If `arch` is None, no [arch] table applies, and an `only` that names any architecture keeps the cell.

        For a group, the cells are those of `member`, or else of its first member.
        """
        member = member or next(iter(self.groups[host].members if host in self.groups else ()), "")
        drafts = []
        for point, choices in enumerate(itertools.product(*(axis.points for axis in self.axes))):
            matrix = {axis.key: value for axis, (value, _) in zip(self.axes, choices, strict=True)}
            for name, variant in self.variants.items():
                layers = [*self.top.layers(host, arch, member), *variant.layers(host, arch, member)]
                layers += [layer for _, layer in choices]
                settings = Settings.from_layers([*layers, *self.override_layers])
                if _runs_on(settings.only, host, arch):
                    drafts.append(Draft(host, name, matrix, point, settings))
        return drafts


def _runs_on(only: list[str] | None, host: str, arch: str | None) -> bool:
    if only is None or host_of(host) in only:
        return True
    names = {canonical_arch(name) for name in only}
    return arch in names if arch else not names.isdisjoint(ARCHITECTURES)


def check_runnable(draft: Draft) -> None:
    """Checks the rules that span several settings, which is only possible once the layers are combined."""
    settings = draft.settings
    check_server(vars(settings))
    if not (settings.is_program or settings.workload or settings.model or settings.suite or settings.load):
        hint = 'add script = "train.py", or a `workload`, `suite`, `model` or `command`'
        raise InputError("nothing says what to run", hint)
    _check_suite_keys(settings)
    if settings.is_program and settings.params:
        raise InputError(
            "a script or command gets no `params`", 'give it args = ["--size", "3"], or variables in `env`'
        )
    if not settings.is_program and (settings.args or settings.window):
        key = "args" if settings.args else "window"
        raise InputError(
            f"`{key}` is for a script or command", "a workload or model takes `params`, and ends by itself"
        )
    if settings.ref and not settings.project:
        raise InputError("`ref` needs a `project`", 'add project = ".", or the URL of a git repository')
    if settings.ref and settings.project and settings.project.kind == "sdist":
        raise InputError("`ref` needs a git repository, and `project` is an sdist", "remove `ref`")
    check_environment(settings.environment, bool(settings.conda_specs), settings.python or "", settings.inherit)
    check_metrics(settings.metrics, settings.window)
    if settings.model:
        _check_params(settings.model, settings.params)


def _check_suite_keys(settings: Settings) -> None:
    if not settings.suite:
        for key in (key for key in ("select", "framework") if getattr(settings, key)):
            raise InputError(f"`{key}` is for a `suite`", 'add suite = "benchmarks", or remove it')
        return
    check_suite(settings.suite, settings.framework)
    for key in (key for key in ("params", "args", "window", "metrics") if getattr(settings, key)):
        hint = "give pytest its options in env.PYTEST_ADDOPTS" if key == "args" else "its benchmarks have their own"
        raise InputError(f"a suite gets no `{key}`", hint)
    if settings.collect:
        raise InputError("a suite gets no `collect`", "remove it; to keep files, write them outside the working folder")


def check_comparable(drafts: list[Draft]) -> None:
    """Checks that all cells or none have a suite, and that each metric has one direction and unit."""
    if len({draft.settings.suite is None for draft in drafts}) > 1:
        raise InputError("one cell runs a `suite`, and another does not", "give every variant the suite, or none")
    for key in ("server", "load"):
        if len({not getattr(draft.settings, key) for draft in drafts}) > 1:
            raise InputError(f"one cell has a `{key}`, and another does not", "give every variant one, or none")
    firsts: dict[str, dict[str, str]] = {}
    for name, metric in (item for draft in drafts for item in draft.settings.metrics.items()):
        for key, default in (("better", "lower"), ("unit", "")):
            if firsts.setdefault(name, metric).get(key, default) != metric.get(key, default):
                hint = "set it once; a unit that the pattern captures is converted to it"
                raise InputError(f"the metric `{name}` has another `{key}` in one cell than in another", hint)


def wheel_choices(spec: Spec, draft: Draft, arch: str) -> tuple[list[list[Wheel]], str]:
    """Returns, for each project, the named wheels that suit the cell, and the version or path of the cell's Python."""
    variant = draft.variant if len(spec.variants) > 1 else None
    requests = draft.settings.requests.values()
    choices = [wheels.for_arch(request.wheels, arch, variant) for request in requests if request.wheels]
    python = draft.settings.python or ("python3" if draft.settings.inherit else wheels.default_python(choices))
    return [wheels.for_python(choice, python) if is_version(python) else choice for choice in choices], python


def _check_params(model: str, params: dict[str, Any]) -> None:
    options = models.named(model).options
    known = inspect.signature(options).parameters
    for name in params:
        if name not in known:
            raise InputError(f"{model} has no param `{name}`", suggest(name, known, "params"))
    try:
        options(**params)
    except ValueError as error:
        raise InputError(f"params of {model}: {error}", f"its params are {', '.join(known)}") from None

"""Loads a spec: its hosts, variants, matrix and [measure], and the layers of settings in them."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.privacy.settings import masked
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.env_tables import check_env_tables
from fleet_coordinator.spec.groups import check_groups, groups_among, read_groups
from fleet_coordinator.spec.load_hosts import check_own_clients, load_host
from fleet_coordinator.spec.overrides import Override, leaves, nested, parse_override
from fleet_coordinator.spec.pools import MOST_HOSTS, expand_hosts, host_of, read_pool, without_count
from fleet_coordinator.spec.settings import keys
from fleet_coordinator.spec.settings.keys import ARCHITECTURES, canonical_arch
from fleet_coordinator.spec.settings.layers import Layer, merged
from fleet_coordinator.spec.settings.libraries import with_whole_pattern
from fleet_coordinator.spec.spec import Axis, Section, Spec, check_comparable, check_runnable
from fleet_coordinator.spec.stored import stored_override, stored_text
from fleet_coordinator.spec.values import Field
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Measure, Run, SavedHost
from fleet_proto.values import map_texts

MOST_CELLS_PER_HOST = 1000
MOST_CELLS = 20_000
MOST_ROUNDS = 10_000
DEFAULT_TIMEOUT_SECONDS = 1800
_BUDGET_SECONDS_A_BENCHMARK = 10
# As in asv.
_BENCHMARK_TIMEOUT_SECONDS = 60


def load_spec(
    path: Path,
    secrets: Secrets,
    sets: Sequence[str] = (),
    hosts: Sequence[str] = (),
    saved: Mapping[str, SavedHost] | None = None,
) -> Spec:
    """`hosts` replaces the spec's list. `saved` hosts supply the tags, and may be named in [host.NAME] and `only`."""
    text = toml.read_text(path, "the spec")
    check_env_tables(text, path)
    try:
        return _load(path, text, secrets, sets, hosts, saved or {})
    except InputError as error:
        raise secrets.mask_error(error) from None


def reload_spec(run: Run, secrets: Secrets, saved: Mapping[str, SavedHost]) -> Spec:
    """Loads the copy of the spec that a run stored. Relative paths still start at the original file's folder."""
    if any(map(secrets.cannot_reveal, (run.spec_text, *run.overrides))):
        raise lacking_secret(run, f"resume {run.id}")
    try:
        return _load(Path(run.spec_path), run.spec_text, secrets, run.overrides, run.hosts, saved)
    except InputError as error:
        raise secrets.mask_error(error) from None


def lacking_secret(run: Run, command: str, key: str = "") -> InputError:
    """Returns the error for a stored run whose secret is no longer known. `key` is the setting that held it."""
    needed = f"the secret in {key.removeprefix('env.')}" if key else "a secret"
    has_spec = run.spec_path and not run.is_imported
    lack = f"and neither {run.spec_path} nor --set has it" if has_spec else "which is not stored"
    value = "VALUE" if "." in key or not key else "'THE WHOLE SETTING'"
    return InputError(
        f"run {run.id} needs {needed} that it began with, {lack}",
        f"give it again, as in `fleet {command} --set {key or 'env.NAME'}={value}`",
    )


def _load(
    path: Path, text: str, secrets: Secrets, sets: Sequence[str], hosts: Sequence[str], saved: Mapping[str, SavedHost]
) -> Spec:
    document = toml.parse(text, path)
    overrides = [parse_override(argument) for argument in sets]
    # Masking teaches `secrets` the secrets in the overrides, so that no later error message shows them.
    with contextlib.suppress(RecursionError):
        masked([override.table for override in overrides], secrets)
    clean_text = stored_text(text, document, secrets)
    stored_overrides = [
        stored for pair in zip(sets, overrides, strict=True) for stored in stored_override(*pair, secrets)
    ]
    # A spec that a run stored has placeholders for its secrets.
    document = map_texts(document, secrets.reveal)
    overrides = [Override(override.key, map_texts(override.value, secrets.reveal)) for override in overrides]

    folder = path.absolute().parent.resolve()
    edits = [override for override in overrides if not override.is_setting]
    for edit in edits:
        _check_variant(edit, document.get("variants"))
        document = merged(document, edit.table)
    top = Field(document, f"{path} with --set" if edits else str(path), (), folder)
    fields = dict(top.items("{}"))
    if "hosts" in fields and "pool" in fields:
        raise top.error("`hosts` and `pool` both say where to run", "keep one of them")
    where = fields.get("pool") or fields.get("hosts")
    is_pool = "pool" in fields
    groups = read_groups(fields.get("groups"), saved)
    members = [member for group in groups.values() for member in group.members]
    own_hosts = (list(groups) or ["local"]) if not where else read_pool(where) if is_pool else where.texts('["local"]')
    if where and not (hosts or own_hosts):
        raise where.error("the list is empty", "name a host, or remove the key to run on this machine")
    if (count := len(hosts or own_hosts)) > MOST_HOSTS:
        raise top.error(f"it has {count:,} hosts; the limit is {MOST_HOSTS:,}", "split it into several runs")
    reader = _LayerReader(
        known_hosts=[
            "local",
            *(host_of(without_count(name)) for name in (*own_hosts, *hosts, *groups, *members)),
            *saved,
        ],
        load_host=lambda name: load_host(name, saved, groups),
    )

    section = reader.section(top, keys.TOP_LEVEL_KEYS)
    variants = reader.variants(fields.get("variants"))
    settings = [override for override in overrides if override.is_setting]
    spec = Spec(
        path=folder / path.name,
        text=clean_text,
        overrides=stored_overrides,
        name=fields["name"].word('"nnls"') if "name" in fields else _default_name(path),
        hosts=expand_hosts(hosts or own_hosts, saved, is_pool),
        baseline=_baseline(fields.get("baseline"), list(variants)),
        measure=_measure(fields.get("measure")),
        top=section,
        variants=variants,
        axes=reader.axes(fields.get("matrix"), settings),
        override_layers=[reader.layer(Field(override.table, "--set", (), folder)) for override in settings],
        is_pool=is_pool,
    )
    spec.groups.update(groups_among(spec.hosts, groups, saved))
    _check_cells(spec, top)
    check_groups(spec, top)
    if spec.has_suite:
        _fit_to_suite(spec.measure, fields["measure"].value if "measure" in fields else {})
    elif spec.is_pool:
        raise fields["pool"].error("a pool shares out the benchmarks of a `suite`", "use `hosts` for anything else")
    if spec.is_pool:
        _check_pool(spec, fields["pool"])
    return spec


class _LayerReader:
    """Reads the tables that hold layers, and checks the hosts and architectures that they name."""

    def __init__(self, known_hosts: list[str], load_host: Callable[[str], str]) -> None:
        self._load_host = load_host
        self._hosts = list(dict.fromkeys(known_hosts))

    def layer(self, table: Field, also: tuple[str, ...] = ()) -> Layer:
        layer = keys.read_layer(table, also)
        for name in layer.get("only", []):
            if name not in self._hosts and canonical_arch(name) not in ARCHITECTURES:
                hint = suggest(name, [*self._hosts, *ARCHITECTURES], "hosts and architectures")
                raise table.child("only", name).error(f"unknown host or architecture `{name}`", hint)
        if "host" in (load := layer.get("load") or {}):
            try:
                load["host"] = self._load_host(load["host"])
            except InputError as error:
                raise table.child("load", load).child("host", load["host"]).error(error.message, error.hint) from None
        return layer

    def section(self, table: Field, also: tuple[str, ...] = ()) -> Section:
        section = Section(self.layer(table, (*also, "arch", "host")))
        for name, layer in self._tables(table, "arch"):
            if canonical_arch(name) not in ARCHITECTURES:
                raise layer.error("unknown architecture", suggest(name, ARCHITECTURES, "architectures"))
            if canonical_arch(name) in section.by_arch:
                raise layer.error(f"this is a second table for {canonical_arch(name)}", "join the two")
            section.by_arch[canonical_arch(name)] = self.layer(layer)
        for name, layer in self._tables(table, "host"):
            if name not in self._hosts:
                hint = suggest(name, self._hosts, "hosts")
                if dotted := next((host for host in self._hosts if host.startswith(f"{name}.")), None):
                    hint = f'a name with dots needs quotes: [host."{dotted}"]'
                raise layer.error(f"unknown host `{name}`", hint)
            section.by_host[name] = self.layer(layer)
        return section

    @staticmethod
    def _tables(table: Field, key: str) -> list[tuple[str, Field]]:
        tables = table.child(key, table.value.get(key, {}))
        if not isinstance(tables.value, dict):
            hint = 'to say where to run, write hosts = ["NAME"]' if key == "host" else "to limit a variant, use `only`"
            raise tables.error(f"expected tables such as [{key}.NAME]", hint)
        return list(tables.items("{}"))

    def variants(self, table: Field | None) -> dict[str, Section]:
        variants = {}
        if table and isinstance(table.value, dict) and len(table.value) > MOST_CELLS_PER_HOST:
            raise table.error(f"there are {len(table.value):,}; the limit is {MOST_CELLS_PER_HOST:,}", "split the spec")
        for name, variant in table.items("{ old = {}, new = {} }, or as [variants.NAME] tables") if table else ():
            if not isinstance(variant.value, dict):
                raise variant.error("expected a variant's table", "put settings under [variants.NAME]")
            if name.isdigit() and any(key.isdigit() for key in variant.value):
                raise variant.error("a variant's name with dots needs quotes", 'write it as [variants."1.12"]')
            variants[name] = self.section(variant)
        return variants or {"default": Section()}

    def axes(self, table: Field | None, settings: list[Override]) -> list[Axis]:
        if table is None:
            return []
        overridden = [
            with_whole_pattern(key) for override in settings for key in leaves(override.table) or [override.key]
        ]
        axes = []
        for written, values in leaves({key: axis.value for key, axis in table.items("{ threads = [1, 2] }")}).items():
            key = with_whole_pattern((*written[0].split("."), *written[1:]))
            axis = table.child(".".join(key), values)
            if not isinstance(values, list) or not values:
                raise axis.wrong_type("a list of values", "[1, 2]")
            if len(values) > MOST_CELLS_PER_HOST:
                raise axis.error(
                    f"it has {len(values):,} values; the limit is {MOST_CELLS_PER_HOST:,}", "shrink the matrix"
                )
            points = [
                (_label(key, axis, value), self.layer(replace(table, value=nested(key, value)))) for value in values
            ]
            if len({repr(label) for label, _ in points}) < len(points):
                raise axis.error("a value stands twice", "remove one")
            if not any(key[: len(other)] == other for other in overridden):
                axes.append(Axis(".".join(key), points))
        return axes


def _check_variant(edit: Override, variants: object) -> None:
    """--set may add a variant, but a name that is close to an existing variant's is taken for a typo."""
    if edit.key[0] == "variants" and edit.key[1:] and isinstance(variants, dict) and edit.key[1] not in variants:
        hint = suggest(edit.key[1], variants, "variants")
        if hint.startswith("did you mean"):
            raise InputError(f"--set: there is no variant `{edit.key[1]}`", hint)


def _label(key: tuple[str, ...], axis: Field, value: Any) -> Any:
    point = replace(axis, value=value)
    return point.word('"3.11"') if key[0] == "python" else point.plain()


def _default_name(path: Path) -> str:
    return (path.resolve().parent.name if path.stem == "spec" else "") or path.stem


def _baseline(setting: Field | None, variants: list[str]) -> str:
    name = setting.word('"old"') if setting else variants[0]
    if setting and name not in variants:
        raise setting.error(f"unknown baseline: there is no variant `{name}`", suggest(name, variants, "variants"))
    return name


def _measure(table: Field | None) -> Measure:
    measure = Measure(
        budget_seconds=300, timeout_seconds=DEFAULT_TIMEOUT_SECONDS, margin=0.03, unpaired_margin=0.10, profile=True
    )
    for key, setting in table.items("{ rounds = 8 }") if table else ():
        if key == "rounds":
            measure.rounds = setting.count(MOST_ROUNDS, "8")
        elif key in ("budget", "timeout"):
            setattr(measure, f"{key}_seconds", setting.seconds())
        elif key in ("margin", "unpaired_margin"):
            setattr(measure, key, setting.fraction())
        elif key == "profile":
            measure.profile = setting.boolean()
        elif key == "alternate":
            measure.whole_trials = not setting.boolean()
        elif key == "memory":
            measure.memory_bytes = setting.size()
        elif key in (*keys.SETTING_KEYS, *keys.TOP_LEVEL_KEYS):
            raise setting.error(f"`{key}` does not belong under [measure]", "move it above the first [table]")
        else:
            raise setting.error(f"unknown key `{key}`", suggest(key, keys.MEASURE_KEYS, "keys of [measure]"))
    return measure


def _fit_to_suite(measure: Measure, given: Collection[str]) -> None:
    measure.budget_seconds_each = 0 if "budget" in given else _BUDGET_SECONDS_A_BENCHMARK
    measure.benchmark_timeout_seconds = measure.timeout_seconds if "timeout" in given else _BENCHMARK_TIMEOUT_SECONDS


def _check_pool(spec: Spec, pool: Field) -> None:
    """Any member must be able to take any benchmark, unless `only` leaves it out altogether."""
    for arch in ARCHITECTURES:
        by_cells = {
            tuple((draft.variant, draft.point) for draft in spec.cells(host, arch)): host
            for host in dict.fromkeys(map(host_of, spec.hosts))
        }
        if len(hosts := [host for cells, host in by_cells.items() if cells]) > 1:
            raise pool.error(
                f"`only` gives {hosts[0]} other cells than {hosts[1]}, but all sides of a benchmark run on one host",
                "remove `only`, or use `hosts`",
            )


def _check_cells(spec: Spec, top: Field) -> None:
    """Refuses too many cells, and any cell that would be invalid on every architecture."""
    count = len(spec.variants) * math.prod(len(axis.points) for axis in spec.axes)
    if count > MOST_CELLS_PER_HOST:
        raise top.error(f"it gives {count:,} cells a host; the limit is {MOST_CELLS_PER_HOST:,}", "shrink the matrix")
    if count * len(spec.hosts) > MOST_CELLS:
        raise top.error(
            f"it gives {count * len(spec.hosts):,} cells; the limit is {MOST_CELLS:,}", "split it into several runs"
        )
    for host in spec.hosts:
        errors = []
        for arch in ARCHITECTURES:
            try:
                for draft in spec.cells(host, arch):
                    check_runnable(draft)
            except InputError as error:
                where = f"variant {draft.variant}: " if len(spec.variants) > 1 else ""
                errors.append(top.error(where + error.message, error.hint))
        if len(errors) == len(ARCHITECTURES):
            raise errors[0]
    drafts = [draft for host in spec.hosts for arch in ARCHITECTURES for draft in spec.cells(host, arch)]
    check_comparable(drafts)
    check_own_clients({(each.host, each.settings.load.get("host", "")) for each in drafts if each.settings.load})

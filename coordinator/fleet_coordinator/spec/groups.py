"""Reads `groups`: hosts that run each trial together. A saved host that asks Slurm for several nodes is one too."""

from collections.abc import Mapping, Sequence

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.pools import MOST_HOSTS, host_of
from fleet_coordinator.spec.settings.keys import ARCHITECTURES
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_coordinator.spec.tags import expand_tags
from fleet_coordinator.spec.values import Field
from fleet_proto.schema.records_pb2 import HostGroup, SavedHost
from fleet_proto.slurm_commands import node_count

_EXAMPLE = '["node1", "node2"]'


def read_groups(table: Field | None, saved: Mapping[str, SavedHost]) -> dict[str, HostGroup]:
    groups = {}
    for name, entry in table.items(f"{{ pair = {_EXAMPLE} }}") if table else ():
        if not name.strip() or name == "local" or name in saved or any(mark in name for mark in "/#=:"):
            what = "is a host's name" if name == "local" or name in saved else "cannot be a group's name"
            raise entry.error(f"`{name}` {what}", "give the group another name, without / # = or :")
        written = entry.texts(_EXAMPLE)
        if twice := next((member for member in written if written.count(member) > 1), None):
            raise entry.error(f"`{twice}` stands twice", "name it once; torchrun's --nproc-per-node adds ranks there")
        members = expand_tags(written, saved)
        if not 2 <= len(members) <= MOST_HOSTS:
            raise entry.error(f"a group has from 2 to {MOST_HOSTS:,} members", "put a single host into `hosts`")
        for member in members:
            if table and member in table.value:
                raise entry.error(f"its member `{member}` is a group", "list hosts only, and name the groups otherwise")
            if host_of(member) != member or (member in saved and node_count(saved[member].via) > 1):
                raise entry.error(f"its member `{member}` is not one machine", "put an allocation into `hosts`")
        groups[name] = HostGroup(name=name, members=members)
    return groups


def groups_among(
    hosts: Sequence[str], named: Mapping[str, HostGroup], saved: Mapping[str, SavedHost]
) -> dict[str, HostGroup]:
    nodes = {host: node_count(saved[host_of(host)].via) for host in hosts if host_of(host) in saved}
    allocations = {host: HostGroup(name=host, nodes=count) for host, count in nodes.items() if count > 1}
    return allocations | {host: named[host] for host in hosts if host in named}


def check_members(group: str, drafts: Sequence[Sequence[Draft]]) -> None:
    """Checks that the members can run their cells together. `drafts` has each member's."""
    if len({tuple((draft.variant, draft.point) for draft in own) for own in drafts}) > 1:
        raise InputError(f"`only` gives the members of `{group}` different cells", "name only the group there")
    for twins in zip(*drafts, strict=True):
        first = twins[0].settings
        for settings in (draft.settings for draft in twins):
            if settings.server or settings.workload or not settings.is_program:
                raise InputError(
                    f"`{group}` is a group of machines, and a group runs a `script` or `command`, without a `server`",
                    "start the job with its launcher, such as torchrun, or run on single hosts",
                )
            if fixed := next((key for key in ("NNODES", "NODE_RANK") if key in settings.env), None):
                raise InputError(f"fleet sets {fixed} for each member of `{group}`", "remove it from `env`")
            if (settings.window, settings.metrics) != (first.window, first.metrics):
                message = f"the members of `{group}` have different `metrics` or a different `window`"
                raise InputError(message, "set those for the whole group; any one member may print the figures")


def check_groups(spec: Spec, top: Field) -> None:
    for name, group in spec.groups.items():
        for arch in ARCHITECTURES:
            try:
                check_members(name, [spec.cells(name, arch, member) for member in group.members or [""]])
            except InputError as error:
                raise top.error(error.message, error.hint) from None
        sections = spec.top, *spec.variants.values()
        layers = [layer for each in sections for layer in (each.layer, *each.by_arch.values(), *each.by_host.values())]
        for only in (layer.get("only", []) for layer in (*layers, *spec.override_layers)):
            if member := next((each for each in group.members if each in only and each not in spec.hosts), None):
                raise top.error(f"`only` names {member}, but a cell runs on all members", f"name its group, `{name}`")

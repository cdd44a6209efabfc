"""Checks the host that sends a server's load."""

from collections.abc import Collection, Mapping

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.pools import host_of
from fleet_coordinator.spec.tags import expand_tags
from fleet_proto.schema.records_pb2 import SavedHost
from fleet_proto.slurm_commands import node_count


def load_host(name: str, saved: Mapping[str, SavedHost], groups: Collection[str] = ()) -> str:
    """Returns the name of the one machine that `name` stands for."""
    host, *others = expand_tags([name], saved)
    if others:
        raise InputError(f"`{name}` is {1 + len(others)} hosts, and a load comes from one", f"name one, as `{host}`")
    if host in groups or host_of(host) != host or (host in saved and node_count(saved[host].via) > 1):
        raise InputError(f"`{host}` is not one machine, and a load comes from one", "name a single host")
    return host


def check_own_clients(pairs: Collection[tuple[str, str]]) -> None:
    """Takes each server's host with its client's.

    A host that loads both itself and others would seem to differ from them by the network between them.
    """
    for host, client in sorted(pairs):
        if host != client and (client, client) in pairs:
            raise InputError(
                f"`{client}` would load {host} over the network and itself over loopback, so the two do not compare",
                f"leave {client} out of the hosts, or send the load from another host",
            )

"""Names the members of a pool. The allocations of the host `cluster` are `cluster`, `cluster#2`, `cluster#3`…"""

import re
from collections.abc import Mapping, Sequence

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.tags import expand_tags
from fleet_coordinator.spec.values import Field
from fleet_proto.schema.records_pb2 import SavedHost

MOST_HOSTS = 2000


def host_of(member: str) -> str:
    """Returns the name under which a member's host is saved, and by which a spec knows it."""
    return re.sub(r"(?<=.)#[0-9]+$", "", member)


def read_pool(pool: Field) -> list[str]:
    """Returns the entries as --host takes them, in which `cluster=4` stands for four allocations."""
    if not isinstance(pool.value, dict):
        return pool.texts('["a", "b"], or as pool = { cluster = 4 }')
    for name, count in pool.items("{}"):
        if isinstance(count.value, dict):
            raise count.error("expected a number of allocations", f'a name with dots needs quotes: "{name}.…" = 4')
    return [f"{name}={count.count(MOST_HOSTS, '4')}" for name, count in pool.items("{}")]


def without_count(entry: str) -> str:
    return re.sub(r"=[^=]*$", "", entry)


def expand_hosts(entries: Sequence[str], saved: Mapping[str, SavedHost], is_pool: bool) -> list[str]:
    """Replaces each tag by its hosts, and each count by that many members."""
    members: dict[str, None] = {}
    for entry in entries:
        name = entry if entry in saved else without_count(entry)
        count = _count(entry, entry[len(name) + 1 :], is_pool) if name != entry else 1
        for host in expand_tags([name], saved):
            base = host_of(host)
            if (count > 1 or base != host) and not (base in saved and saved[base].via):
                raise InputError(
                    f"`{entry}`: only a host that is saved with --via has several allocations, and `{base}` is not",
                    f"name it once, or save it as in `fleet deploy {base} --via srun`",
                )
            members |= dict.fromkeys([host, *(f"{base}#{number}" for number in range(2, count + 1))])
        if len(members) > MOST_HOSTS:
            raise InputError(f"there are more than {MOST_HOSTS:,} hosts and allocations", "ask for fewer")
    return list(members)


def _count(entry: str, text: str, is_pool: bool) -> int:
    if not is_pool:
        raise InputError(f"`{entry}`: only a `pool` takes a number of allocations", "leave the number out")
    if not (re.fullmatch(r"[0-9]{1,9}", text) and 1 <= int(text) <= MOST_HOSTS):
        raise InputError(f"`{entry}`: expected from 1 to {MOST_HOSTS:,} allocations", "write it as cluster=4")
    return int(text)

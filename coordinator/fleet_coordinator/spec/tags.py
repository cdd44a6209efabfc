"""Expands `tag:NAME` in a list of hosts."""

from collections.abc import Mapping, Sequence

from fleet_coordinator.errors import InputError, suggest
from fleet_proto.errors import as_text
from fleet_proto.schema.records_pb2 import SavedHost


def expand_tags(names: Sequence[str], saved: Mapping[str, SavedHost]) -> list[str]:
    """Replaces each tag by the saved hosts that have it, and drops duplicates."""
    hosts = []
    for name in names:
        if not name.strip() or as_text(name) != name:
            raise InputError(f"{name!a} cannot be a host's name", "give a saved name, or anything that ssh takes")
        tag = name.removeprefix("tag:")
        chosen = [name] if tag == name else [host.name for host in saved.values() if tag in host.tags]
        if not chosen:
            tags = sorted({tag for host in saved.values() for tag in host.tags})
            hint = suggest(tag, tags, "tags") if tags else f"give it to one with `fleet deploy HOST --tag {tag}`"
            raise InputError(f"no saved host has the tag `{tag}`", hint)
        hosts += chosen
    return list(dict.fromkeys(hosts))

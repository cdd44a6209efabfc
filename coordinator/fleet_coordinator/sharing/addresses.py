"""Hides the addresses that members, servers and clients print of one another, and that no configuration has."""

import re

from fleet_coordinator.privacy.message_fields import change_texts
from fleet_proto.schema.records_pb2 import StoredRun

_PRINTED_FIELDS = ("Output.text", "Problem.message", "Problem.last_lines", "Log.fields")
_IPV4 = r"(?<![\w.])(?!127\.|0\.)\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)"
# Without a port, such numbers may be a version.
_WITH_PORT = re.compile(rf"({_IPV4})(?:\]?:|', |, )\d{{2,5}}\b(?!\.\d)")


def hide_printed_addresses(stored: StoredRun) -> None:
    """Numbers the IPv4 addresses in output and errors that come with a port at least once."""
    aliases: dict[str, str] = {}

    def learn(text: str, field: str) -> str:
        for address in _WITH_PORT.findall(text) if field in _PRINTED_FIELDS else ():
            aliases.setdefault(address, f"address-{len(aliases) + 1}")
        return text

    def hide(text: str, field: str) -> str:
        return re.sub(_IPV4, lambda found: aliases.get(found[0], found[0]), text) if field in _PRINTED_FIELDS else text

    change_texts(stored, learn)
    change_texts(stored, hide)

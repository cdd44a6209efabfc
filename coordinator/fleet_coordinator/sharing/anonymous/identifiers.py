"""Replaces the ids that could identify a machine or a store, such as boot ids and GPUs' UUIDs, with random ones."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet_coordinator.privacy.message_fields import messages_in, texts_in
from fleet_proto.schema.evidence_pb2 import Gpu, HostFacts, ProcessMap, TrialResult
from fleet_proto.schema.records_pb2 import StoredRun

# An agent's folder is named NAME-DIGEST, where the digest is of the machine's name and its machine id.
_AGENTS_FOLDER = re.compile(r"(?:agent|fleet[\w-]*)/[\w-]+-([0-9a-f]{8})\b")
_HEX_DIGITS = re.compile(r"[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4,})*")


def _texts_with_ids(stored: StoredRun) -> Iterator[str]:
    yield from (host.welcome.folder.rpartition("-")[2] for host in stored.hosts)
    yield from (each.log.fields.get("boot", "") for each in stored.logs)
    yield from _AGENTS_FOLDER.findall("\n".join(texts_in(stored)))
    for each in messages_in(stored):
        if isinstance(each, HostFacts):
            yield from (each.boot_id, *(value for key, value in each.cpuinfo.items() if "serial" in key.lower()))
        elif isinstance(each, TrialResult):
            yield each.boot_id
        elif isinstance(each, Gpu):
            yield each.uuid
        elif isinstance(each, ProcessMap):
            visible = (value for name, value in each.variables.items() if name.endswith("_VISIBLE_DEVICES"))
            yield from (each.salt_id, *each.gpus, *visible)


class Identifiers:
    """Maps each id to a random one of the same form. Equal ids stay equal, since some warnings compare them."""

    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self._salt = os.urandom(16).hex()
        texts = [text for stored in runs for text in _texts_with_ids(stored)]
        with contextlib.suppress(OSError):
            texts.append(Path("/etc/machine-id").read_text())
        ids = sorted({found for text in set(texts) for found in _HEX_DIGITS.findall(text)}, key=len, reverse=True)
        # Replace secrets' placeholders too, since a shared one would show that two archives come from one store.
        in_placeholder = r"(?<=<secret:)[0-9a-f]{12}(?=>)"
        self._pattern = re.compile(rf"{in_placeholder}|(?<![0-9a-fA-F.])(?:{'|'.join(ids) or '(?!)'})(?![0-9a-fA-F])")

    def _replacement(self, found: re.Match[str]) -> str:
        # Replace each part separately: CUDA accepts a prefix of a UUID, which must still match the whole UUID.
        parts = found[0].split("-")
        return "-".join(hashlib.shake_128((self._salt + part).encode()).hexdigest(len(part))[::2] for part in parts)

    def replaced(self, text: str) -> str:
        return self._pattern.sub(self._replacement, text)

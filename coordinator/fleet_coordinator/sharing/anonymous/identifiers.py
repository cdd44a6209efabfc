"""Stand-ins for the ids by which a machine, or a store, could be recognised."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet_coordinator.privacy.message_fields import messages_in, texts_in
from fleet_proto.schema.evidence_pb2 import Gpu, HostFacts, ProcessMap, TrialResult
from fleet_proto.schema.records_pb2 import StoredRun

# An agent's folder is named by its machine's name, and a digest of that and the machine id.
_AGENTS_FOLDER = re.compile(r"(?:agent|fleet[\w-]*)/[\w-]+-([0-9a-f]{8})\b")
_HEX_DIGITS = re.compile(r"[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4,})*")


def _places_of_ids(stored: StoredRun) -> Iterator[str]:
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
    """A stand-in has its id's form, and equal ids get equal ones, since some warnings compare them."""

    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self._salt = os.urandom(16).hex()
        texts = [text for stored in runs for text in _places_of_ids(stored)]
        with contextlib.suppress(OSError):
            texts.append(Path("/etc/machine-id").read_text())
        ids = sorted({found for text in set(texts) for found in _HEX_DIGITS.findall(text)}, key=len, reverse=True)
        # Two archives with the same placeholder would be known to come from one store.
        in_placeholder = r"(?<=<secret:)[0-9a-f]{12}(?=>)"
        self._pattern = re.compile(rf"{in_placeholder}|(?<![0-9a-fA-F.])(?:{'|'.join(ids) or '(?!)'})(?![0-9a-fA-F])")

    def _stand_in(self, found: re.Match[str]) -> str:
        # CUDA takes the start of a UUID for the whole, so that part is replaced alike in both.
        parts = found[0].split("-")
        return "-".join(hashlib.shake_128((self._salt + part).encode()).hexdigest(len(part))[::2] for part in parts)

    def replaced(self, text: str) -> str:
        return self._pattern.sub(self._stand_in, text)

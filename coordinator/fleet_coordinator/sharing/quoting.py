"""Reads a stored run's spec and source code, for reports and archives to quote."""

from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from fleet_coordinator.catalogue.secret_recovery import recover_secrets
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.home import Home
from fleet_coordinator.privacy.files import is_for_credentials, learn_shipped, masked_file, small_texts
from fleet_coordinator.sharing.contents import holds_credentials
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.overrides import parse_override
from fleet_coordinator.spec.settings.layers import merged
from fleet_coordinator.wording.units import size
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.records_pb2 import Run

# The quoted files may fill half of a GitHub issue.
_MAX_FILES, _MAX_FILE_BYTES, _MAX_TOTAL_BYTES = 50, 16_000, 32_000
_CREDENTIALS = "it holds credentials"


@dataclass(frozen=True)
class QuotedFile:
    path: str
    text: str
    is_masked: bool


def stored_spec(run: Run) -> dict[str, Any]:
    """Returns the run's spec with the --set arguments that edit it applied, or {} if it cannot be parsed."""
    try:
        edits = [each.table for each in map(parse_override, run.overrides) if not each.is_setting]
        return reduce(merged, edits, toml.parse(run.spec_text, Path(run.spec_path)))
    except InputError:
        return {}


def _shipped(evidence: RunEvidence) -> list[File]:
    """Returns the user's own files: the workloads and scripts, and then the others from the smallest."""
    recipes = [known.cell.recipe for known in evidence.cells]
    entries = {path for recipe in recipes for path in (recipe.workload.path, recipe.program.script)}
    files = {file.path: file for recipe in recipes for file in recipe.files}
    own = (file for path, file in files.items() if not path.startswith("fleet_models/"))
    return sorted(own, key=lambda file: (file.path not in entries, file.size, file.path))


def _text_or_reason(file: File, folder: Path, room: int) -> tuple[str, str]:
    if is_for_credentials(file.path):
        return "", _CREDENTIALS
    if file.size > _MAX_FILE_BYTES:
        return "", f"too large: {size(file.size)}"
    if file.size > room:
        return "", f"no room is left for its {size(file.size)}"
    if not (folder / file.sha256).is_file():
        return "", "no longer in the store"
    if holds_credentials(file, folder):
        return "", _CREDENTIALS
    # Bytes that are not text decode to the replacement character.
    texts = [text for _, text in small_texts([file], folder) if "\ufffd" not in text]
    return (texts[0], "") if texts else ("", f"binary: {size(file.size)}")


def quoted_files(evidence: RunEvidence, home: Home) -> tuple[list[QuotedFile], dict[str, str]]:
    """Returns the small text files that the run shipped, masked, and why each other file that it needs is left out."""
    files, room = _shipped(evidence), _MAX_TOTAL_BYTES
    texts: dict[str, str] = {}
    omitted = dict.fromkeys(evidence.run.withheld_files, _CREDENTIALS)
    for known in evidence.cells:
        omitted |= {each.wheel.path: "a local wheel" for each in known.cell.lock.packages if each.kept}
    for file in files:
        text, reason = _text_or_reason(file, home.files, room if len(texts) < _MAX_FILES else -1)
        if reason:
            omitted[file.path] = reason
        else:
            texts[file.path], room = text, room - file.size
    secrets = recover_secrets(evidence, ())
    learn_shipped(files, home.files, secrets)
    # A secret that one file gives away must be masked in the files before it too.
    for path, text in texts.items():
        masked_file(path, text, secrets)
    masked = {path: masked_file(path, text, secrets) for path, text in texts.items()}
    paths = [*[*texts][:1], *sorted([*texts][1:])]
    return [QuotedFile(path, masked[path], masked[path] != texts[path]) for path in paths], omitted

"""Recovers a stored run's secrets from its spec's file and from --set, for `resume`, `rerun` and `explain`."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fleet_coordinator.catalogue.masking import MaskedEvidence
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.privacy.settings import masked
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.load import lacking_secret
from fleet_coordinator.spec.overrides import leaves, parse_override
from fleet_proto.privacy.secret_spans import PLACEHOLDER, assigned_words, in_urls
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, Run
from fleet_proto.values import from_table

# A trial cannot start without the secrets in these settings. Those in a URL are needed only for a new download.
_GIVEN_TO_TRIALS = ("env", "params", "command", "args", "wrap", "setup", "server", "load")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield getattr(value, "text", str(value))


def _register_candidates(table: dict[str, Any], secrets: Secrets) -> set[str]:
    """Registers each value that an earlier release may have masked, as in MAX_TOKEN=1024. Returns the placeholders."""
    parts = [part for text in _texts(table) for part in (text, *assigned_words(text), *re.findall("://([^/]+)@", text))]
    return set(map(secrets.placeholder, parts))


def learn_spec_file(run: Run, secrets: Secrets) -> None:
    with contextlib.suppress(InputError, RecursionError):
        if run.spec_path and not run.is_imported:
            document = toml.parse(toml.read_text(Path(run.spec_path), "the spec"), Path(run.spec_path))
            for _ in range(2):  # Twice, as when the spec was stored, to make the same placeholders.
                masked(document, secrets)
            _register_candidates(document, secrets)


def recover_secrets(evidence: RunEvidence, sets: Sequence[str]) -> Secrets:
    """Returns the secrets in the spec's file and in `sets`, and any that were masked as the run was loaded."""
    run = evidence.run
    secrets = evidence.secrets if isinstance(evidence, MaskedEvidence) else Secrets(run.salt)
    stored = set(PLACEHOLDER.findall("\n".join([run.spec_text, *run.overrides])))
    learn_spec_file(run, secrets)
    for override in map(parse_override, sets):
        is_stored = not stored.isdisjoint(_register_candidates(override.table, secrets))
        if repr(masked(override.table, secrets)) == repr(override.table) and not is_stored:
            raise InputError(
                f"--set {'.'.join(override.key)} is no secret", "a run's settings cannot change; start a new one"
            )
    return secrets


def check_known(cell: Cell, secrets: Secrets, run: Run, command: str) -> None:
    for key, value in leaves(from_table(cell.settings)).items():
        if key[0] in _GIVEN_TO_TRIALS and secrets.cannot_reveal(str(value)):
            raise lacking_secret(run, command, ".".join(key))


def secrets_of(evidence: RunEvidence, sets: Sequence[str], command: str) -> Secrets:
    """Like `recover_secrets`, but refuses to go on if a locked cell needs a secret that was not recovered."""
    secrets = recover_secrets(evidence, sets)
    for cell in (cell for plan in evidence.all_plans for cell in plan.plan.cells if cell.HasField("recipe")):
        check_known(cell, secrets, evidence.run, command)
    return secrets


def _url_placeholders(text: str) -> dict[tuple[str, str], str]:
    """Returns the placeholders in a text's URLs, keyed by ("login", server) or by ("query", address)."""
    logins = re.findall(rf"://({PLACEHOLDER.pattern})@([^/?#\s\"']+)", text)
    queries = re.findall(rf"([^\s\"'@/]+/[^\s\"'@?]*)\?({PLACEHOLDER.pattern})", text)
    found = {("login", server): placeholder for placeholder, server in logins}
    return found | {("query", address): placeholder for address, placeholder in queries}


def renewals(cell: Cell, sets: Sequence[str], secrets: Secrets) -> dict[str, str]:
    """Maps a cell's old placeholders to those of the secrets in `sets`, for a rerun whose secrets have changed."""
    renewed: dict[str, str] = {}
    settings, whole = leaves(from_table(cell.settings)), str(cell)
    for override in map(parse_override, sets):
        for key, value in leaves(override.table).items():
            old, new = ("\0".join(_texts(each)) for each in (settings.get(key), masked(value, secrets, ".".join(key))))
            if PLACEHOLDER.sub("", old) == PLACEHOLDER.sub("", new):
                renewed |= dict(zip(PLACEHOLDER.findall(old), PLACEHOLDER.findall(new), strict=False))
            # `--set env.NAME=…` also renews a secret that appears as NAME=… in a shell line or an option.
            named = re.findall(rf"\b{re.escape(key[-1])}=({PLACEHOLDER.pattern})", whole) if key[0] == "env" else []
            renewed |= dict.fromkeys(named, new)
            if any(any(in_urls(text)) for text in _texts(value)):
                given = _url_placeholders(new.replace("\0", " "))
                renewed |= {
                    before: given[place] for place, before in _url_placeholders(whole).items() if place in given
                }
    return renewed

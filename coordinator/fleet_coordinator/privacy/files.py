"""Finds the secrets in the files that a run ships to its hosts."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

from fleet_coordinator.privacy.scanner import learn_tokens
from fleet_proto.privacy.secret_names import is_secret, looks_random
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import File

_CREDENTIAL_FILE = re.compile(
    r"""(^|/)(
      \.env[^/]* | \.envs/.* | [^/]*\.env | ([^/]*[._])?netrc | \.authinfo | \.?pgpass(\.conf)? | \.my(login)?\.cnf
    | \.htpasswd | \.pypirc | \.npmrc | \.git-credentials | \.boto | \.s3cfg | rclone\.conf
    | \.dockercfg | \.docker/config\.json
    | id_(rsa|dsa|ecdsa|ed25519)(?![^/]*\.(pub|py)$)[^/]* | [^/]*\.(key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx)
    | \.(ssh|aws|azure|gnupg|kube)/.* | [^/]*kubeconfig | kaggle\.json | [^/]*\.(tfvars|tfstate)
    | \.?(credentials|secrets?|client_secret[^/]*|service[-_]account[^/]*)(\.(json|toml|ya?ml|ini|txt))?
    | \.?(([\w-]+[-_.])?(token|password|api_?key))(\.txt)? | \.?secrets/[^/]*(?<!\.py)
    )(~ | \.(bak|backup|old|orig|save|local))?$""",
    re.VERBOSE | re.IGNORECASE,
)
_SOURCE = re.compile(r"\.(py[ixw]?|ipynb|c|cc|cpp|cu|cuh|h|hpp|rs|go|java|scala|kt|js|ts|jl|rb|lua|r)$", re.IGNORECASE)
_CONFIGURATION = re.compile(r"\.(py|sh|json|ya?ml|toml|ini|cfg|conf|properties|pem)$|(^|/)[^./]+$")
_MAX_BYTES, _MAX_FILES = 128 << 10, 200

_ENTRY = re.compile(r"""^[ \t]*(?:export +)?([\w.-]+)[ \t]*[=:][ \t]*(?:"([^"]*)"|'([^']*)'|(\S+))""", re.MULTILINE)
# A password in .netrc or in .pgpass.
_PASSWORD = re.compile(r"\b(?:password|account)\s+(\S+)|^(?:[^:\s]*:){4}(\S+)$", re.MULTILINE)


def is_for_credentials(path: str) -> bool:
    return bool(_CREDENTIAL_FILE.search(path))


def masked_file(path: str, text: str, secrets: Secrets) -> str:
    """Returns a file's text with its secrets masked, and adds those secrets to `secrets`."""
    learn_tokens(text, secrets)
    return secrets.mask_file(text, is_source=bool(_SOURCE.search(path)))


def small_texts(files: Iterable[File], folder: Path) -> Iterator[tuple[str, str]]:
    """Yields the path and the text of each stored text file that is small enough to be source code or settings."""
    for file in files:
        if file.size <= _MAX_BYTES:
            with contextlib.suppress(OSError):
                text, _ = webencodings.decode((folder / file.sha256).read_bytes(), "utf-8")
                if "\0" not in text:
                    yield file.path, re.sub(r"\r\n?", "\n", text)


def learn_shipped(files: Iterable[File], folder: Path, secrets: Secrets) -> None:
    """Learns the secrets in shipped credentials and configuration files, since a trial may print them."""
    own = list({(file.path, file.sha256): file for file in files if not file.path.startswith("fleet_models/")}.values())
    own.sort(key=lambda file: file.path.count("/"))
    for _, text in small_texts([file for file in own if is_for_credentials(file.path)][:_MAX_FILES], folder):
        _learn_credentials(text, secrets)
    for path, text in small_texts([file for file in own if _CONFIGURATION.search(file.path)][:_MAX_FILES], folder):
        masked_file(path, text, secrets)


def _learn_credentials(text: str, secrets: Secrets) -> None:
    """Learns only the values that look secret, since a file such as .env has harmless settings too."""
    masked_file("", text, secrets)
    secrets.mask_urls(text)
    values = [value for name, *forms in _ENTRY.findall(text) if is_secret(name, value := "".join(forms))]
    values += ["".join(forms) for forms in _PASSWORD.findall(text)]
    values += filter(looks_random, re.findall(r"""[^\s"'=:,@]+=*(?![^\s"',])""", text))
    words = text.split()
    for value in values + (words if len(words) == 1 and "=" not in text.rstrip("=\n") else []):
        secrets.hide(value)

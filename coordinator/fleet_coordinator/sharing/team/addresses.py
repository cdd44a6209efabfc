"""Reads the address of a team's store. No refusal quotes the address, which may hold a secret."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from fleet_coordinator.errors import InputError

_FORMS = "give a folder, s3://BUCKET/PATH or ssh://HOST/PATH"
_SSH_FORMS = "write ssh://[USER@]HOST[:PORT]/PATH, or ssh://HOST/~/PATH for a folder in your home"
_AWS_KEYS = "use AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_NO_CREDENTIALS = "the store's address must not hold credentials"
_SSH_SERVER = re.compile(r"([^:]+@)?(\[[^\]]+\]|[^:@]+)(:\d+)?")


@dataclass(frozen=True)
class Address:
    # As messages give it.
    name: str
    # "file", "s3" or "ssh".
    scheme: str
    # The bucket, or the host with any user and port.
    server: str
    path: str


def read_address(text: str | None) -> Address:
    """Without `text`, the store is the one that FLEET_REMOTE names."""
    # An empty option, as from an unset variable in a script, must not send runs to another store.
    text = (os.environ.get("FLEET_REMOTE", "") if text is None else text).strip()
    if not text:
        raise InputError("no store is named", f"{_FORMS}, as an option or in FLEET_REMOTE")
    if not ("://" in text or re.match(r"[\w@.+-]+:", text)):
        return _folder(os.path.expanduser(text))
    found = re.fullmatch(r"(?is)(file|s3|ssh)://([^/]*)(.*)", text)
    if not found:
        raise InputError("fleet cannot keep runs at an address of that form", _FORMS)
    scheme, server, path = found[1].lower(), found[2], found[3]
    if "?" in text:
        raise InputError("the store's address must not have a query", _AWS_KEYS if scheme == "s3" else _FORMS)
    if scheme == "file":
        if server not in ("", "localhost") or not path:
            raise InputError("a file:// address must name a folder on this machine", _FORMS)
        return _folder(unquote(path))
    if scheme == "s3":
        _check_bucket(server, path)
    else:
        _check_host(server, path)
    return Address(text, scheme, server, path)


def _folder(path: str) -> Address:
    folder = str(Path(path).absolute())
    return Address(folder, "file", "", folder)


def _check_bucket(bucket: str, path: str) -> None:
    if re.fullmatch(r"[\w.-]+", bucket):
        return
    # A secret key may have slashes, so that its `@` lies in the path.
    if "@" in bucket + path:
        raise InputError(_NO_CREDENTIALS, _AWS_KEYS)
    raise InputError("the store's address names no bucket", "write s3://BUCKET/PATH, with a server in AWS_ENDPOINT_URL")


def _check_host(server: str, path: str) -> None:
    is_host = _SSH_SERVER.fullmatch(server)
    # In USER:123/abc@HOST, the start of a password passes for a port.
    if (not is_host and "@" in server + path) or (is_host and is_host[3] and not is_host[1] and "@" in path):
        raise InputError(_NO_CREDENTIALS, "fleet asks for a password. In a folder's name, write @ as %40")
    if not (is_host and path.strip("/")):
        raise InputError(f"the store's address names no {'folder' if is_host else 'host'}", _SSH_FORMS)

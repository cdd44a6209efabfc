"""Reads the `server` that a trial starts, and the `load` that is sent to it."""

import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.settings.layers import WHAT_TO_RUN
from fleet_coordinator.spec.settings.programs import read_command, read_pattern, read_table
from fleet_coordinator.spec.values import Field

_SERVER = '{ command = "uvicorn app:app --port $PORT", ready = "/health" }'
_LOAD = '{ path = "/predict", connections = 4 }'
_METHODS = "GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"
# The generator has a thread and two descriptors for each connection.
_MOST_CONNECTIONS = 256
_MOST_RATE = 1e6
_SHORTEST_SECONDS = 0.1


def _path(setting: Field) -> str:
    path = setting.text('"/predict"')
    if not path.startswith("/") or path.startswith("//"):
        hint = 'requests go only to the server that the trial starts, so give only a path, as "/predict"'
        raise setting.error("it must start with one /, and name no host", hint)
    if not re.fullmatch(r"[!-~]+", path):
        raise setting.error("it holds a space, or a character outside ASCII", "escape it, as %20 for a space")
    return path


def _ready(setting: Field) -> str | dict[str, str]:
    if not isinstance(setting.value, dict):
        if isinstance(setting.value, str) and "/" not in setting.value:
            raise setting.wrong_type("a path, or a table with a pattern", '"/health" or { pattern = "Listening" }')
        return _path(setting)
    fields = read_table(setting, "", ("pattern",))
    if not fields:
        raise setting.error("it has no `pattern`", 'write it as ready = { pattern = "Listening" }')
    return {"pattern": read_pattern(fields["pattern"])}


def _method(setting: Field) -> str:
    method = setting.text('"POST"').upper()
    if method not in _METHODS:
        raise setting.wrong_type(f"one of {', '.join(_METHODS)}", '"POST"')
    return method


def _body(setting: Field) -> str:
    name = setting.text('"request.json"')
    if name.startswith(("{", "[", "/", "~")):
        hint = 'put the body into a file, and write body = "request.json"'
        raise setting.error("it must be a file's path from the spec's folder", hint)
    if not (path := setting.existing(name, "the file")).is_file():
        raise setting.error(f"{name} is not a file", 'write it as body = "request.json"')
    if name.endswith(".json") and (fault := _json_fault(path)):
        hint = "save it as JSON in UTF-8; or, to send it as it is, give its name another ending"
        raise setting.error(f"{name} {fault}", hint)
    return name


def _json_fault(path: Path) -> str:
    """A server would only answer with status 400, and some would accept what others refuse."""
    try:
        json.loads(path.read_bytes(), parse_int=str)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        return "is not in UTF-8, UTF-16 or UTF-32"
    except (ValueError, RecursionError) as error:
        return f"is not JSON: {error}"
    return ""


def _headers(setting: Field) -> dict[str, str]:
    headers = {}
    for name, field in setting.items('{ Accept = "application/json" }'):
        headers[name] = field.word('"…", in quotes').strip()
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", headers[name]):
            raise field.error("this cannot be a header", "a name has no spaces or colons; a value is one line of ASCII")
        if name.lower() in ("content-length", "transfer-encoding", "expect", "upgrade"):
            raise field.error("fleet decides how a request and its body are sent", "remove this header")
    return headers


def _rate(setting: Field) -> float:
    try:
        rate = float(setting.word("200").removesuffix("/s"))
    except ValueError:
        rate = math.nan
    if not 0 < rate <= _MOST_RATE:
        raise setting.wrong_type(f"requests a second, above 0 and up to {_MOST_RATE:,.0f}", "200")
    return rate


def _duration(setting: Field) -> float:
    if setting.seconds() < _SHORTEST_SECONDS:
        raise setting.wrong_type(f"at least {_SHORTEST_SECONDS} s", '"5s"')
    return setting.seconds()


def _read(setting: Field, example: str, readers: Mapping[str, Callable[[Field], Any]]) -> dict[str, Any]:
    table = {key: readers[key](field) for key, field in read_table(setting, example, tuple(readers)).items()}
    if not table:
        raise setting.error("it is empty", f"write it as {setting.key[-1]} = {example}")
    return table


def read_server(setting: Field) -> dict[str, Any]:
    return _read(setting, _SERVER, {"command": read_command, "ready": _ready})


def read_load(setting: Field) -> dict[str, Any]:
    readers: dict[str, Callable[[Field], Any]] = {
        "path": _path,
        "method": _method,
        "body": _body,
        "headers": _headers,
        "connections": lambda field: field.count(_MOST_CONNECTIONS, "4"),
        "rate": _rate,
        "duration": _duration,
        "host": lambda field: field.text('"client1"'),
    }
    return _read(setting, _LOAD, readers)


def check_server(settings: Mapping[str, Any]) -> None:
    """Checks the combined settings, since each layer may give only a part of `server` or `load`."""
    server, load = settings["server"], settings["load"]
    client = next((key for key in WHAT_TO_RUN if settings[key]), None)
    if load and not server:
        raise InputError("`load` needs a `server`, which is all that it is ever sent to", f"add server = {_SERVER}")
    if not server:
        return
    if "command" not in server:
        raise InputError("the `server` has no `command`", f"write it as server = {_SERVER}")
    if client in ("model", "suite"):
        raise InputError(f"a `{client}` cannot be a server's client", "use `load`, a `workload`, `script` or `command`")
    if load and client:
        raise InputError(f"`load` and `{client}` are both clients of the server", "keep one of them")
    if not (load or client):
        hint = f"add load = {_LOAD}, or a `workload`, `script` or `command` that uses SERVER_URL"
        raise InputError("the `server` has no client", hint)
    for key in (key for key in ("params", "args", "window", "metrics") if load and settings[key]):
        raise InputError(f"`{key}` is for a client of your own, and not for `load`", "remove it")

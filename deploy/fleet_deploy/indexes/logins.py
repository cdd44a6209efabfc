"""Finds the credentials for a package server, in the same sources as uv and in uv's order.

A "login" is the value of an Authorization header. It is kept only in memory, and sent only to its own server.
"""

import asyncio
import base64
import contextlib
import json
import os
from collections.abc import AsyncIterator, Sequence
from urllib.parse import SplitResult, quote, unquote, urlsplit

from uv import find_uv_bin

from fleet_deploy import subprocesses
from fleet_deploy.indexes.configuration import Indexes, with_userinfo
from fleet_deploy.indexes.netrc_file import netrc_login
from fleet_proto.errors import FleetError

_PORTS = {"http": 80, "https": 443}
_HUGGING_FACE = ("https", "huggingface.co", 443)


class IndexLogins:
    def __init__(self, indexes: Indexes) -> None:
        self._indexes = indexes
        # A keyring may be slow or ask to be unlocked, so helper commands run one at a time, and are cached.
        self._helper_lock = asyncio.Lock()
        self._outputs: dict[tuple[str, ...], str] = {}

    async def attempts(self, url: str, index_urls: Sequence[str]) -> AsyncIterator[str]:
        """Yields the logins to try for a URL until one is accepted. "" stands for a request without credentials.

        Files often lie outside their index's path, so the logins of all indexes on the same server are tried.
        """
        wanted = urlsplit(url)
        others = map(urlsplit, [*index_urls, *self._indexes.urls, *self._indexes.declared])
        urls = [wanted, *(parts for parts in others if _is_same_server(parts, wanted))]
        urls.sort(key=lambda parts: -len(os.path.commonpath([parts.path or "/", wanted.path or "/"])))
        with_login = [parts for parts in urls if parts.username or parts.password or self._always_authenticates(parts)]
        # As in uv, first try without credentials, unless the server is known to need them.
        tried = set()
        if not with_login:
            tried.add("")
            yield ""
        for parts in dict.fromkeys([*with_login, *urls]):
            login = await self._find(parts)
            if login and login not in tried:
                tried.add(login)
                yield login
        # A user name without a password may be a token.
        tokens = [_basic(unquote(parts.username), "") for parts in with_login if parts.username and not parts.password]
        for login in dict.fromkeys([*tokens, ""]):
            if login not in tried:
                yield login

    async def for_uv(self, url: str) -> str:
        """Returns an index's URL with its credentials added, where uv would miss them because of --no-config."""
        try:
            parts = urlsplit(url)
            scheme, _, _ = _server(parts)
        except ValueError:
            raise FleetError(
                f"the address of the index {with_userinfo(url, '')} is not valid", "check its host and port"
            ) from None
        if parts.password or scheme not in _PORTS:
            return url
        declared = (other for other in map(urlsplit, self._indexes.declared) if _is_same_index(other, parts))
        parts = next((o for o in declared if "@" in o.netloc and parts.username in (None, o.username)), parts)
        if not parts.password and (parts.username or self._always_authenticates(parts)):
            kind, _, encoded = (await self._find(parts)).partition(" ")
            if kind == "Basic":
                return with_userinfo(url, quote(base64.b64decode(encoded), safe=":"))
        return with_userinfo(url, parts.netloc.rpartition("@")[0])

    def _always_authenticates(self, parts: SplitResult) -> bool:
        return any(_is_same_index(parts, urlsplit(url)) for url in self._indexes.always_authenticated)

    async def _find(self, parts: SplitResult) -> str:
        user = unquote(parts.username or "")
        if parts.password:
            return _basic(user, unquote(parts.password))
        if _server(parts) == _HUGGING_FACE and os.environ.get("HF_TOKEN") and "UV_NO_HF_TOKEN" not in os.environ:
            return f"Bearer {os.environ['HF_TOKEN']}"
        if (entry := netrc_login(parts.hostname or "")) and user in ("", entry[0]):
            return _basic(*entry)
        return await self._from_uv(parts) or await self._from_keyring(parts, user)

    async def _from_uv(self, parts: SplitResult) -> str:
        """Returns the login that `uv auth login` stored, or an empty string."""
        command = [find_uv_bin(), "auth", "helper", "--protocol=bazel", "--no-config", "--no-cache", "get"]
        answer = await self._output(command, json.dumps({"uri": parts.geturl()}))
        with contextlib.suppress(ValueError, LookupError):
            return str(json.loads(answer)["headers"]["Authorization"][0])
        return ""

    async def _from_keyring(self, parts: SplitResult, user: str) -> str:
        provider = os.environ.get("UV_KEYRING_PROVIDER") or self._indexes.connection.get("UV_KEYRING_PROVIDER")
        if provider != "subprocess" or not (user or self._always_authenticates(parts)):
            return ""
        host = parts.netloc.rpartition("@")[2]
        for service in (with_userinfo(parts.geturl(), ""), host, f"{parts.scheme}://{host}"):
            answer = await self._output(["keyring", "get", service, *([user] if user else ["--mode", "creds"])])
            name, _, password = (f"{user}\n{answer}" if user else answer).rstrip().partition("\n")
            if password:
                return _basic(name, password)
        return ""

    async def _output(self, command: list[str], stdin: str = "") -> str:
        """Returns a helper command's stdout, or "" if the command fails or is not installed."""
        key = (*command, stdin)
        async with self._helper_lock:
            if key not in self._outputs:
                try:
                    done = await subprocesses.run(command, self._indexes.connection | os.environ, stdin=f"{stdin}\n")
                except OSError:
                    return ""
                self._outputs[key] = "" if done.returncode else done.stdout
        return self._outputs[key]


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def _server(parts: SplitResult) -> tuple[str, str | None, int | None]:
    return parts.scheme, parts.hostname, parts.port or _PORTS.get(parts.scheme)


def _is_same_server(index: SplitResult, wanted: SplitResult) -> bool:
    """Returns whether both URLs are on one server. An upgrade from HTTP to HTTPS counts as the same server."""
    upgrade = ("http", wanted.hostname, 80), ("https", wanted.hostname, 443)
    return index.hostname == wanted.hostname and (
        _server(index) == _server(wanted) or (_server(index), _server(wanted)) == upgrade
    )


def _is_same_index(one: SplitResult, other: SplitResult) -> bool:
    return with_userinfo(one.geturl(), "").rstrip("/") == with_userinfo(other.geturl(), "").rstrip("/")

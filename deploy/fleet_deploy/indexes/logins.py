"""The credentials for a package server, from the places where uv looks and in its order.

A login is the value of an Authorization header. It stays in memory, and goes only to the server that it was found for.
"""

import asyncio
import base64
import contextlib
import json
import os
from collections.abc import AsyncIterator, Sequence
from urllib.parse import SplitResult, quote, unquote, urlsplit

from uv import find_uv_bin

from fleet_deploy.indexes.configuration import Indexes, with_userinfo
from fleet_deploy.indexes.netrc_file import netrc_login
from fleet_deploy.subprocesses import program_output
from fleet_proto.errors import FleetError

_PORTS = {"http": 80, "https": 443}
_HUGGING_FACE = ("https", "huggingface.co", 443)


class IndexLogins:
    def __init__(self, indexes: Indexes) -> None:
        self._indexes = indexes
        # A keyring may be slow, or ask to be unlocked, so each question is put once and one at a time.
        self._turn = asyncio.Lock()
        self._outputs: dict[tuple[str, ...], str] = {}

    async def attempts(self, url: str, index_urls: Sequence[str]) -> AsyncIterator[str]:
        """The logins to try for an address until one is accepted. An empty one is a request without credentials.

        Files often lie outside their index's path, so the login of any index on the same server may serve.
        """
        wanted = urlsplit(url)
        others = map(urlsplit, [*index_urls, *self._indexes.urls, *self._indexes.declared])
        places = [wanted, *(place for place in others if _is_same_server(place, wanted))]
        places.sort(key=lambda place: -len(os.path.commonpath([place.path or "/", wanted.path or "/"])))
        named = [place for place in places if place.username or place.password or self._always_authenticates(place)]
        # As in uv, a server that is not known to want a login gets none until it asks.
        tried = set()
        if not named:
            tried.add("")
            yield ""
        for place in dict.fromkeys([*named, *places]):
            login = await self._find(place)
            if login and login not in tried:
                tried.add(login)
                yield login
        # A name without a password may be a token.
        tokens = [_basic(unquote(place.username), "") for place in named if place.username and not place.password]
        for login in dict.fromkeys([*tokens, ""]):
            if login not in tried:
                yield login

    async def for_uv(self, url: str) -> str:
        """The index's address, with its login where uv would need its own configuration, which fleet hides from it."""
        try:
            place = urlsplit(url)
            scheme, _, _ = _server(place)
        except ValueError:
            raise FleetError(
                f"the address of the index {with_userinfo(url, '')} is not valid", "check its host and port"
            ) from None
        if place.password or scheme not in _PORTS:
            return url
        declared = (other for other in map(urlsplit, self._indexes.declared) if _is_same_index(other, place))
        place = next((o for o in declared if "@" in o.netloc and place.username in (None, o.username)), place)
        if not place.password and (place.username or self._always_authenticates(place)):
            kind, _, encoded = (await self._find(place)).partition(" ")
            if kind == "Basic":
                return with_userinfo(url, quote(base64.b64decode(encoded), safe=":"))
        return with_userinfo(url, place.netloc.rpartition("@")[0])

    def _always_authenticates(self, place: SplitResult) -> bool:
        return any(_is_same_index(place, urlsplit(url)) for url in self._indexes.always_authenticated)

    async def _find(self, place: SplitResult) -> str:
        user = unquote(place.username or "")
        if place.password:
            return _basic(user, unquote(place.password))
        if _server(place) == _HUGGING_FACE and os.environ.get("HF_TOKEN") and "UV_NO_HF_TOKEN" not in os.environ:
            return f"Bearer {os.environ['HF_TOKEN']}"
        return _from_netrc(place, user) or await self._from_uv(place) or await self._from_keyring(place, user)

    async def _from_uv(self, place: SplitResult) -> str:
        """What `uv auth login` stored."""
        command = [str(find_uv_bin()), "auth", "helper", "--protocol=bazel", "--no-config", "--no-cache", "get"]
        answer = await self._output(command, json.dumps({"uri": place.geturl()}))
        with contextlib.suppress(ValueError, LookupError):
            return str(json.loads(answer)["headers"]["Authorization"][0])
        return ""

    async def _from_keyring(self, place: SplitResult, user: str) -> str:
        provider = os.environ.get("UV_KEYRING_PROVIDER") or self._indexes.connection.get("UV_KEYRING_PROVIDER")
        if provider != "subprocess" or not (user or self._always_authenticates(place)):
            return ""
        host = place.netloc.rpartition("@")[2]
        for service in (with_userinfo(place.geturl(), ""), host, f"{place.scheme}://{host}"):
            answer = await self._output(["keyring", "get", service, *([user] if user else ["--mode", "creds"])])
            name, _, password = (f"{user}\n{answer}" if user else answer).rstrip().partition("\n")
            if password:
                return _basic(name, password)
        return ""

    async def _output(self, command: list[str], question: str = "") -> str:
        key = (*command, question)
        async with self._turn:
            if key not in self._outputs:
                self._outputs[key] = await program_output(command, {**self._indexes.connection, **os.environ}, question)
        return self._outputs[key]


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def _server(place: SplitResult) -> tuple[str, str | None, int | None]:
    return place.scheme, place.hostname, place.port or _PORTS.get(place.scheme)


def _is_same_server(index: SplitResult, wanted: SplitResult) -> bool:
    """Or the same host after an upgrade to HTTPS."""
    upgrade = ("http", wanted.hostname, 80), ("https", wanted.hostname, 443)
    return index.hostname == wanted.hostname and (
        _server(index) == _server(wanted) or (_server(index), _server(wanted)) == upgrade
    )


def _is_same_index(one: SplitResult, other: SplitResult) -> bool:
    return with_userinfo(one.geturl(), "").rstrip("/") == with_userinfo(other.geturl(), "").rstrip("/")


def _from_netrc(place: SplitResult, user: str) -> str:
    login = netrc_login(place.hostname or "")
    return _basic(*login) if login and user in ("", login[0]) else ""

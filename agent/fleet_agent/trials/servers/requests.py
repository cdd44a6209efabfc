"""Single HTTP requests to a trial's server. They follow no redirect, and use no proxy."""

from __future__ import annotations

import asyncio
import http.client
import json
import socket
from typing import Mapping, NamedTuple

_MOST_BYTES = 16 << 20


class Endpoint(NamedTuple):
    address: str
    port: int

    def __str__(self) -> str:
        return f"[{self.address}]:{self.port}" if ":" in self.address else f"{self.address}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self}"


class Reply(NamedTuple):
    # 0 if there was no reply in HTTP. `body` then says why.
    status: int
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300


def body_from(name: str, contents: bytes) -> bytes:
    """On the wire, JSON is UTF-8 without a byte-order mark, however its file was saved."""
    if not name.endswith(".json"):
        return contents
    return contents.decode(json.detect_encoding(contents), "surrogatepass").encode(errors="surrogatepass")


def encoded(endpoint: Endpoint, method: str, path: str, headers: Mapping[str, str], body: bytes = b"") -> bytes:
    given = {name.lower() for name in headers}
    own = {"Host": str(endpoint), **({"Content-Length": str(len(body))} if body or method != "GET" else {})}
    every = {**{name: value for name, value in own.items() if name.lower() not in given}, **headers}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in sorted(every.items())), "", ""]
    return "\r\n".join(lines).encode() + body


async def send(endpoint: Endpoint, request: bytes, timeout: float | None = None) -> Reply:
    """Without a timeout, this waits until the server answers or is ended."""

    def exchange() -> Reply:
        try:
            with socket.create_connection(endpoint, timeout) as connection:
                connection.sendall(request)
                with http.client.HTTPResponse(connection) as response:
                    response.begin()
                    return Reply(response.status, response.read(_MOST_BYTES))
        except (OSError, http.client.HTTPException) as error:
            return Reply(0, f"{type(error).__name__}: {error}".encode(errors="replace"))

    return await asyncio.get_event_loop().run_in_executor(None, exchange)

"""HTTP, with one message for each way in which a download fails."""

import asyncio
import contextlib
import netrc
import os
import ssl
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import httpx

from fleet_deploy.indexes import configured_indexes
from fleet_proto.errors import FleetError

_AT_ONCE = 6
_SILENCE_SECONDS = 120


class Interrupted(FleetError):
    """Another attempt may succeed."""


class Refused(FleetError):
    status = 0


@dataclass(frozen=True)
class Answer:
    blocks: AsyncIterator[bytes]
    # 0 where the server does not say.
    size: int
    # Equal for equal content; empty where the server gives nothing to tell by.
    version: list[str]


class Downloader:
    def __init__(self) -> None:
        connection = configured_indexes().connection
        proxied = any(name.lower() in ("https_proxy", "all_proxy") for name in os.environ)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._insecure = connection.get("UV_INSECURE_HOST", "").split()
        self._certificates = connection.get("SSL_CERT_FILE")
        self._proxy = None if proxied else connection.get("HTTPS_PROXY")
        self._clients: dict[bool, httpx.AsyncClient] = {}

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def _client(self, url: httpx.URL) -> httpx.AsyncClient:
        checked = url.host not in self._insecure and f"{url.host}:{url.port}" not in self._insecure
        if checked not in self._clients:
            if self._certificates and not os.path.isfile(self._certificates):
                raise FleetError(
                    f"the certificates {self._certificates} do not exist", "correct SSL_CERT_FILE, or pip's `cert`"
                )
            verify: ssl.SSLContext | bool = False
            if checked:
                # The system's certificates, which hold a company's own, and certifi's, which a Mac's Python may lack.
                verify = httpx.create_ssl_context()
                verify.load_default_certs()
                if self._certificates:
                    verify.load_verify_locations(self._certificates)
            self._clients[checked] = httpx.AsyncClient(
                verify=verify,
                proxy=self._proxy,
                follow_redirects=True,
                timeout=httpx.Timeout(_SILENCE_SECONDS, connect=20),
                headers={"Accept-Encoding": "identity"},
            )
        return self._clients[checked]

    @contextlib.asynccontextmanager
    async def get(self, url: str, with_credentials: Sequence[str]) -> AsyncIterator[Answer]:
        try:
            client = self._client(httpx.URL(url))
            async with self._turns, client.stream("GET", url, auth=_credentials(url, with_credentials)) as response:
                if response.status_code != 200:
                    raise _refusal(url, response)
                headers = response.headers
                version = [headers.get(name, "") for name in ("etag", "last-modified", "content-length")]
                # A file dated this very second could change again without its date changing.
                settled = version[0] or (version[1] and version[1] != headers.get("date"))
                yield Answer(response.aiter_bytes(1 << 18), int(version[2] or 0), version if settled else [])
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            kind = Interrupted if isinstance(error, httpx.ReadError | httpx.RemoteProtocolError) else FleetError
            raise kind(
                f"cannot download {url}: {str(error) or type(error).__name__}",
                "check the address, any proxy, and that this machine can reach it",
            ) from None


def _credentials(url: str, others: Sequence[str]) -> tuple[str, str] | None:
    wanted = urlsplit(url)
    for parts in map(urlsplit, [url, *others]):
        if "@" in parts.netloc and (parts.scheme, parts.hostname, parts.port) == (
            wanted.scheme,
            wanted.hostname,
            wanted.port,
        ):
            return unquote(parts.username or ""), unquote(parts.password or "")
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.environ.get("NETRC")).authenticators(wanted.hostname or ""):
            return entry[0], entry[2]
    return None


def _refusal(url: str, response: httpx.Response) -> FleetError:
    message = f"cannot download {url}: the server answered {response.status_code} {response.reason_phrase}"
    if response.status_code in (401, 403, 404, 410):
        lacking = response.status_code in (404, 410)
        advice = (
            "; nightly wheels are removed after some weeks"
            if lacking
            else ", and give any credentials in it or in ~/.netrc"
        )
        refusal = Refused(message, f"check the address{advice}")
        refusal.status = response.status_code
        return refusal
    return (Interrupted if response.status_code >= 500 else FleetError)(message, "try again later")

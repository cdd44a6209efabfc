"""Downloads over HTTP with the user's certificates, proxy and logins, and turns each failure into a clear error."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import httpx

from fleet_deploy.indexes.configuration import configured_indexes, with_userinfo
from fleet_deploy.indexes.logins import IndexLogins
from fleet_proto.errors import FleetError

_MAX_PARALLEL = 6
_READ_TIMEOUT_SECONDS = 120
_MOST_REDIRECTS = 20
# Some servers hide a private file behind 404.
_MAY_WANT_LOGIN = (401, 403, 404)


class Interrupted(FleetError):
    """The download failed in a way that a retry may fix."""


class Refused(FleetError):
    """The server does not have the file, or denies access to it."""

    status = 0


@dataclass(frozen=True)
class Download:
    blocks: AsyncIterator[bytes]
    # 0 if the server sends no Content-Length.
    size: int
    # The headers that change when the content does. Empty if the server sends none that can be trusted.
    version: list[str]


class Downloader:
    def __init__(self) -> None:
        connection = configured_indexes().connection
        proxied = any(name.lower() in ("https_proxy", "all_proxy") for name in os.environ)
        self._slots = asyncio.Semaphore(_MAX_PARALLEL)
        self._insecure = connection.get("UV_INSECURE_HOST", "").split()
        self._certificates = connection.get("SSL_CERT_FILE")
        self._client_certificate = connection.get("SSL_CLIENT_CERT")
        self._logins = IndexLogins(configured_indexes())
        self._proxy = None if proxied else connection.get("HTTPS_PROXY")
        self._clients: dict[bool, httpx.AsyncClient] = {}

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def _client(self, url: httpx.URL) -> httpx.AsyncClient:
        verify = url.host not in self._insecure and f"{url.host}:{url.port}" not in self._insecure
        if verify not in self._clients:
            self._clients[verify] = httpx.AsyncClient(
                verify=self._tls(verify),
                proxy=self._proxy,
                timeout=httpx.Timeout(_READ_TIMEOUT_SECONDS, connect=20),
                headers={"Accept-Encoding": "identity"},
            )
        return self._clients[verify]

    def _tls(self, verify: bool) -> ssl.SSLContext:
        if self._certificates and not os.path.isfile(self._certificates):
            raise FleetError(
                f"the certificates {self._certificates} do not exist", "correct SSL_CERT_FILE, or pip's `cert`"
            )
        context = httpx.create_ssl_context(verify=verify)
        if verify:
            # httpx has loaded certifi's certificates. A company's own are only in the system's store.
            context.load_default_certs()
            if self._certificates:
                context.load_verify_locations(self._certificates)
        if self._client_certificate:
            try:
                context.load_cert_chain(self._client_certificate, password="")
            except OSError:
                raise FleetError(
                    f"cannot read a certificate and its unlocked key from {self._client_certificate}",
                    "correct SSL_CLIENT_CERT, or pip's `client-cert`",
                ) from None
        return context

    async def _follow(self, url: str, index_urls: Sequence[str]) -> httpx.Response:
        """Follows redirects by hand, so that each server gets only its own credentials."""
        location = url
        for _ in range(_MOST_REDIRECTS):
            response = await self._log_in(location, [url, *index_urls])
            if response.next_request is None:
                return response
            await response.aclose()
            location = str(response.next_request.url)
        raise httpx.TooManyRedirects("too many redirects")

    async def _log_in(self, url: str, index_urls: Sequence[str]) -> httpx.Response:
        """Tries each known login. Returns the first accepted response, or else the most informative refusal, closed."""
        bare = httpx.URL(with_userinfo(url, ""))
        client = self._client(bare)
        refusals = []
        async for login in self._logins.attempts(url, index_urls):
            request = client.build_request("GET", bare, headers={"Authorization": login} if login else {})
            response = await client.send(request, stream=True)
            if response.status_code not in _MAY_WANT_LOGIN:
                return response
            await response.aclose()
            refusals.append(((bool(login), response.status_code != 401), response))
        return max(refusals, key=lambda refusal: refusal[0])[1]

    @contextlib.asynccontextmanager
    async def get(self, url: str, index_urls: Sequence[str]) -> AsyncIterator[Download]:
        try:
            async with self._slots, contextlib.aclosing(await self._follow(url, index_urls)) as response:
                if response.status_code != 200:
                    raise _refusal(url, response)
                headers = response.headers
                version = [headers.get(name, "") for name in ("etag", "last-modified", "content-length")]
                # A file that was modified in this very second could change again and keep its Last-Modified.
                is_reliable = version[0] or (version[1] and version[1] != headers.get("date"))
                yield Download(response.aiter_bytes(1 << 18), int(version[2] or 0), version if is_reliable else [])
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            kind = Interrupted if isinstance(error, httpx.ReadError | httpx.RemoteProtocolError) else FleetError
            raise kind(
                f"cannot download {url}: {str(error) or type(error).__name__}",
                "check the address, any proxy, and that this machine can reach it",
            ) from None


def _refusal(url: str, response: httpx.Response) -> FleetError:
    message = f"cannot download {url}: the server answered {response.status_code} {response.reason_phrase}"
    if response.status_code in (401, 403, 404, 410):
        is_missing = response.status_code in (404, 410)
        advice = (
            "; nightly wheels are removed after some weeks"
            if is_missing
            else ", and give the credentials in it, in ~/.netrc or with `uv auth login`"
        )
        refusal = Refused(message, f"check the address{advice}")
        refusal.status = response.status_code
        return refusal
    return (Interrupted if response.status_code >= 500 else FleetError)(message, "try again later")

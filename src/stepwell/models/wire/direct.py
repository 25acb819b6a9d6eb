"""Sends requests with aiohttp. This module is slow to import, so `clients` does that in a thread."""

import asyncio
import os
import ssl
import sys
from collections.abc import Mapping
from contextlib import suppress
from urllib.request import getproxies

import aiohttp
from yarl import URL

from stepwell.models.wire.client import CONNECT_TIMEOUT_SECONDS, Client, Response, credentials_in
from stepwell.models.wire.endpoint import Endpoint
from stepwell.models.wire.faults import MAX_ERROR_BYTES, ServerError, failure
from stepwell.models.wire.proxies import proxy_for
from stepwell.version import __version__

ANTHROPIC_VERSION = "2026-10-21"
MAX_REDIRECTS = 20
_REDIRECTS_AS_GET = (301, 302, 303)
_REDIRECTS = (*_REDIRECTS_AS_GET, 307, 308)
_PUBLIC_HEADERS = {
    "accept": "application/json",
    "accept-encoding": "identity",  # A server that compresses a stream may hold its events back.
    "content-type": "application/json",
    "user-agent": f"stepwell/{__version__}",
}


class Connections:
    """The connections of one event loop, to every server."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # A call never waits for another's connection.
            # A load balancer may use a cookie to keep a client with the server that has its prompt cached.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
        )
        self._proxy_settings = getproxies()
        self._certificates: ssl.SSLContext | bool | None = None
        self._loading = asyncio.Lock()

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self, url: URL, body: bytes | None, headers: Mapping[str, str], idle_seconds: float | None
    ) -> aiohttp.ClientResponse:
        proxy = self._proxy(url)
        if self._certificates is None and "https" in (url.scheme, proxy and proxy.scheme):
            async with self._loading:
                self._certificates = self._certificates or await asyncio.to_thread(_load_certificates)
        return await self._session.request(
            "GET" if body is None else "POST",
            url,
            data=body,
            headers=headers,
            proxy=proxy,
            ssl=self._certificates or True,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_SECONDS, sock_read=idle_seconds),
        )

    def _proxy(self, url: URL) -> URL | None:
        if (address := proxy_for(str(url), self._proxy_settings)) is None:
            return None
        with suppress(ValueError):
            if (proxy := URL(address)).scheme in ("http", "https") and proxy.host:
                return proxy
        # The address is not shown, since it may hold a password.
        raise failure(
            "fatal", "The proxy is not an HTTP address. Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY."
        )


class DirectClient(Client):
    def __init__(self, endpoint: Endpoint, connections: Connections) -> None:
        super().__init__(endpoint)
        self._connections = connections
        self._headers = _headers_for(endpoint)

    @property
    def keys(self) -> list[str]:
        return [self.endpoint.api_key]

    async def send(
        self, path: str, body: bytes | None, headers: Mapping[str, str], idle_seconds: float | None
    ) -> Response:
        headers = self._headers | {name.lower(): value for name, value in headers.items()}
        response = await self._follow(self._url(path), body, headers, idle_seconds)
        if not 200 <= response.status < 300:
            error = ServerError(await _start_of_body(response), response.status, response.headers)
            error.sent_keys = credentials_in(headers)
            raise error

        async def close() -> None:
            response.release()  # This keeps the connection only if the whole body has arrived.

        transport = response.connection and response.connection.transport
        connection = transport.get_extra_info("socket") if transport else None
        return Response(response.content.readany, close, credentials_in(headers), connection)

    def _url(self, path: str) -> URL:
        if not path.startswith("/"):
            return URL(path)
        url, query = URL(self.endpoint.address + path), URL(self.endpoint.url).query
        return url.extend_query(query) if query else url

    async def _follow(
        self, url: URL, body: bytes | None, headers: Mapping[str, str], idle_seconds: float | None
    ) -> aiohttp.ClientResponse:
        """Follows redirects. aiohttp would keep the first proxy, and take most headers along to any host."""
        response = await self._connections.request(url, body, headers, idle_seconds)
        for _ in range(0 if self.endpoint.provider.key_header else MAX_REDIRECTS):
            if response.status not in _REDIRECTS or "location" not in response.headers:
                break
            response.release()
            before, url = url, url.join(URL(response.headers["location"])).with_user(None)
            headers = headers if _is_same_server(before, url) else _PUBLIC_HEADERS
            body = None if response.status in _REDIRECTS_AS_GET else body
            response = await self._connections.request(url, body, headers, idle_seconds)
        return response


def _is_same_server(before: URL, after: URL) -> bool:
    ends = (before.scheme, before.port), (after.scheme, after.port)
    return before.host == after.host and (ends[0] == ends[1] or ends == (("http", 80), ("https", 443)))


async def _start_of_body(response: aiohttp.ClientResponse) -> str:
    """The status is worth reporting even if the body breaks off."""
    body = b""
    try:
        with suppress(Exception):
            while len(body) < MAX_ERROR_BYTES and (received := await response.content.readany()):
                body += received
    finally:
        response.release()
    return body.decode(errors="replace")


def _headers_for(endpoint: Endpoint) -> dict[str, str]:
    provider, headers = endpoint.provider, dict(_PUBLIC_HEADERS)
    if not provider.key_header:
        # Some servers that check no key still refuse a request without one.
        headers["authorization"] = f"Bearer {endpoint.api_key or 'none'}"
    elif endpoint.api_key:
        headers[provider.key_header] = endpoint.api_key
    if provider.sdk == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_VERSION
    if not endpoint.keep_alive:
        headers["connection"] = "close"
    return headers | _headers_in_environment(provider.sdk) if endpoint.ambient_headers else headers


def _headers_in_environment(sdk: str) -> dict[str, str]:
    headers = {}
    if sdk == "openai":
        variables = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
        headers = {name: value for name, each in variables.items() if (value := os.environ.get(each))}
    lines = (line.partition(":") for line in os.environ.get(f"{sdk.upper()}_CUSTOM_HEADERS", "").split("\n"))
    return headers | {name.strip().lower(): value.strip() for name, colon, value in lines if colon}


def _load_certificates() -> ssl.SSLContext | bool:
    """True stands for OpenSSL's own store, which aiohttp loaded when it was imported."""
    try:
        if file := os.environ.get("SSL_CERT_FILE"):
            return ssl.create_default_context(cafile=file)
        if folder := os.environ.get("SSL_CERT_DIR"):
            return ssl.create_default_context(capath=folder)
        if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
            return True
        import httpx2

        return httpx2.create_ssl_context()  # This finds the system's store wherever it is.
    except (OSError, ValueError) as error:
        raise failure(
            "fatal",
            f"The trusted certificates cannot be loaded ({type(error).__name__}). "
            "Check SSL_CERT_FILE and SSL_CERT_DIR.",
        ) from None

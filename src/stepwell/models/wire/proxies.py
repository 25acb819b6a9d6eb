"""Chooses a request's proxy from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY.

`urllib` and aiohttp know no networks in NO_PROXY, and aiohttp would look in a thread for every request.
"""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from stepwell.models.wire.endpoint import is_loopback

_USUAL_PORTS = {"http": 80, "https": 443}


def proxy_for(url: str, settings: Mapping[str, str]) -> str | None:
    """`settings` are those of `urllib.request.getproxies`. No proxy can reach this machine's loopback."""
    parts = urlsplit(url)
    proxy = settings.get(parts.scheme) or settings.get("all")
    exemptions = settings.get("no", "").lower().split(",")
    if not proxy or is_loopback(url) or any(_covers(each.strip(), parts) for each in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(exemption: str, url: SplitResult) -> bool:
    """An exemption is `*`, an address, a network, or a domain with an optional scheme and port."""
    host = url.hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(exemption, strict=False)
    try:
        pattern = urlsplit(exemption if "://" in exemption else f"//{exemption}")
        domain, port = pattern.hostname or "", pattern.port
    except ValueError:
        return False
    if pattern.scheme not in ("", "all", url.scheme):
        return False
    if port not in (None, url.port or _USUAL_PORTS.get(url.scheme)):
        return False
    # A domain that starts with a dot, or with `*.`, stands only for those below it.
    return domain == "*" or (bool(domain) and _is_within(host, domain.removeprefix("*")))


def _is_within(host: str, domain: str) -> bool:
    return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")

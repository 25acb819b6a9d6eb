"""Where a model server is, and the key that it takes."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from stepwell.models.wire.faults import failure

Sdk = Literal["openai", "anthropic"]


@dataclass(frozen=True)
class Provider:
    title: str
    url: str
    """The provider's usual address, which is blank if each account has its own."""
    url_variable: str
    key_variable: str
    sdk: Sdk = "openai"
    """The SDK whose headers the server expects, and whose client a user may pass."""
    needs_key: bool = True
    """Whether the server at `url` needs a key. A server at any other address may always go without one."""
    other_key_variable: str = ""
    path: str = ""
    """The path of the API on the server. It is added to an address that lacks it."""
    bare_host_port: int | None = None
    """The port to use when the address is only a host, as Ollama's may be.

    None means that it must be a URL.
    """
    key_header: str = ""
    """The header that carries the key, if the server refuses it as a bearer token."""

    def environment(self) -> tuple[str, str]:
        """Returns the address and the key that the environment holds now."""
        key = os.environ.get(self.key_variable) or os.environ.get(self.other_key_variable, "")
        return os.environ.get(self.url_variable, ""), key


OPENAI = Provider("OpenAI", "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
ANTHROPIC = Provider(
    "Anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "anthropic"
)
BEDROCK = Provider(
    "Amazon Bedrock", "", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEARER_TOKEN_BEDROCK", needs_key=False
)


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    api_key: str = field(repr=False)
    keep_alive: bool = True
    provider: Provider = OPENAI
    ambient_headers: bool = False
    """Whether to send the headers from the SDK's own variables, such as OPENAI_CUSTOM_HEADERS."""

    @property
    def address(self) -> str:
        """The URL without the parts that may hold a credential."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{self.authority}{parts.path.rstrip('/')}"

    @property
    def authority(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def checked_endpoint(provider: Provider, base_url: str, api_key: str, ambient_headers: bool) -> Endpoint:
    """Checks an address and a key. The errors quote neither, since the user may have swapped the two."""
    base_url, api_key = base_url.strip(), api_key.strip()
    url_variable, key_variable = provider.url_variable, provider.key_variable
    if not (base_url or provider.url):
        raise failure("fatal", f"There is no address for {provider.title}. Set {url_variable}.")
    if provider.needs_key and not base_url and not api_key:
        raise failure(
            "fatal",
            f"There is no API key for {provider.title}. Set {key_variable}, or set {url_variable} to a "
            "server that needs no key, or use the model 'local'.",
        )
    if not (api_key.isascii() and api_key.isprintable()):
        raise failure(
            "fatal", f"The API key ({key_variable}) has a character that no key has. Copy it again."
        )
    if base_url and provider.bare_host_port and "://" not in base_url:
        base_url = _from_bare_host(base_url, provider.bare_host_port)
    if base_url and not _is_http_url(base_url):
        example = provider.url or "https://example.com"
        raise failure("fatal", f"The base URL ({url_variable}) is not an HTTP address, such as {example}.")
    if "@" in urlsplit(base_url).netloc:
        # An HTTP library may log or quote a URL in full.
        raise failure(
            "fatal",
            f"The base URL ({url_variable}) holds a user name or password, which would reach the logs. "
            f"Use {key_variable}, or give the model a client of your own.",
        )
    parts = urlsplit(base_url or provider.url)
    if provider.path and f"{provider.path}/".startswith(f"{parts.path.rstrip('/')}/"):
        parts = parts._replace(path=provider.path)
    return Endpoint(parts.geturl(), api_key, provider=provider, ambient_headers=ambient_headers)


def _from_bare_host(address: str, port: int) -> str:
    host, slash, path = address.partition("/")
    # The same variable tells the server where to listen. An address that means "all interfaces" cannot be
    # connected to, so loopback is used.
    host = re.sub(r"^(0\.0\.0\.0|\[::\]|(?=:))(?=:\d+$|$)", "127.0.0.1", host)
    has_port = re.search(r":\d+$", host)
    return f"http://{host}{'' if has_port else f':{port}'}{slash}{path}"


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and url.isprintable() and " " not in url

"""The base class of every model behind an HTTP server, whatever its wire format."""

import logging
import re
from collections.abc import Mapping

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.model import ModelReply, ModelRequest
from stepwell.models import windows
from stepwell.models.wire.client import Client
from stepwell.models.wire.clients import client_for
from stepwell.models.wire.endpoint import ANTHROPIC, OPENAI, Endpoint, Provider, checked_endpoint
from stepwell.models.wire.refusals import Refusals
from stepwell.models.wire.sdks import SdkClient
from stepwell.models.wire.transport import Timeouts

logger = logging.getLogger("stepwell.models")

DEFAULT_TIMEOUTS = Timeouts()
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_CALL_AS_TEXT = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<function=|<\|python_tag\|>")


def _checked_headers(headers: object) -> dict[str, str]:
    """No error quotes a value, since it may be a credential."""
    if not isinstance(headers, Mapping):
        raise UsageError("`headers` must be a dict of names and values.")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise UsageError("A header's name must be letters, digits and `-`. Check the keys of `headers`.")
        if not (isinstance(value, str) and value.strip().isascii() and value.strip().isprintable()):
            raise UsageError(f"The value of the header {name} must be one line of ASCII text.")
    return {name: value.strip() for name, value in headers.items()}


class ServedModel:
    """`base_url` and `api_key` default to the provider's variables.

    The environment's key is meant for the environment's server, so it is never sent to a `base_url`
    given here. A `client` replaces both, and stays yours to close. `headers` go with every request,
    and are never stored.
    """

    _provider: Provider = OPENAI
    _prefix: str
    """The part before the colon in the model's default name."""

    def __init__(
        self,
        model: str,
        *,
        name: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        client: object = None,
        headers: Mapping[str, str] | None = None,
        idle_timeout_seconds: float = DEFAULT_TIMEOUTS.idle_seconds,
        timeout_seconds: float = DEFAULT_TIMEOUTS.overall_seconds,
    ) -> None:
        if not (idle_timeout_seconds > 0 and timeout_seconds > 0):
            raise UsageError("idle_timeout_seconds and timeout_seconds must be more than 0.")
        if client is not None and (base_url is not None or api_key is not None):
            raise UsageError("A client has its own base_url and api_key. Pass the client, or those two.")
        self._headers = _checked_headers(headers or {})
        provider = self._provider
        self._own_client = None if client is None else SdkClient(client, provider)
        usual_url, usual_key = provider.environment()
        if api_key is None:
            api_key = "" if base_url else usual_key
        self._api_key = api_key
        self._base_url = usual_url if base_url is None else base_url
        self._ambient_headers = base_url is None and provider in (OPENAI, ANTHROPIC)
        self._model = model
        self._name = name or f"{self._prefix}:{model}"
        self._timeouts = Timeouts(idle_timeout_seconds, timeout_seconds)
        self._warned: set[str] = set()
        self._refusals = Refusals(self._warn_once)

    @property
    def name(self) -> str:
        """The name under which its calls and usage are stored."""
        return self._name

    @property
    def context_window(self) -> int | None:
        """The size of its context window in tokens, if that is known."""
        return windows.of_model(self._prefix, self._model)

    @property
    def _url(self) -> str:
        """The address that requests go to. It is known without I/O, but has not been checked yet."""
        if self._own_client:
            return self._own_client.endpoint.url
        return self._base_url.strip() or self._provider.url

    async def _client(self) -> Client:
        return self._own_client or await client_for(await self._endpoint())

    async def _endpoint(self) -> Endpoint:
        return checked_endpoint(self._provider, self._base_url, self._api_key, self._ambient_headers)

    def _warn_of_call_as_text(self, request: ModelRequest, reply: ModelReply) -> None:
        if request.tools and not reply.message.calls and _CALL_AS_TEXT.search(reply.message.text):
            self._warn_once(
                "%s wrote a tool call as text, which was not run. Check the server's tool-call parser "
                "and chat template."
            )

    def _warn_of_unsent(self, setting: str) -> None:
        self._warn_once(f"%s does not take {setting} here, so it is not sent. Remove the setting.")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message, self._name)
        else:  # `stepwell check` needs to know each time.
            logger.debug(message, self._name, extra={"is_repeated_warning": True})

"""A model behind Amazon Bedrock's Converse API."""

import asyncio
import re
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urlsplit

from stepwell.errors import UsageError, missing_extra, require_extra
from stepwell.kernel.format.files import File
from stepwell.kernel.format.model import ModelReply, ModelRequest, ProviderTool
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic.schemas import output_schema
from stepwell.models.bedrock import attachments, faults
from stepwell.models.bedrock.reply import ConverseReader
from stepwell.models.bedrock.request import Encoded, encode_request
from stepwell.models.bedrock.traits import traits_of
from stepwell.models.bedrock_names import model_id, region_in
from stepwell.models.protocol import ModelError, OnDelta
from stepwell.models.wire.client import Client
from stepwell.models.wire.endpoint import BEDROCK, Endpoint, checked_endpoint
from stepwell.models.wire.faults import failure
from stepwell.models.wire.served import DEFAULT_TIMEOUTS, ServedModel
from stepwell.models.wire.transport import exchange

if TYPE_CHECKING:
    from stepwell.models.bedrock.aws import Account

CREDENTIALS_TIMEOUT_SECONDS = 60.0
_AT_AWS = re.compile(r".*\.(amazonaws\.(com|com\.cn|eu)|api\.aws)")
_CLAUDES_WITH_STRUCTURED_OUTPUT = ((4, 5), (4, 6))

Result = TypeVar("Result")


class BedrockModel(ServedModel):
    """A model behind Amazon Bedrock's Converse API.

    `model` is a model's id, an inference profile's id, or an ARN.

    With no API key, requests are signed with the usual AWS credentials. Neither those nor the environment's
    key are sent to a `base_url` given here.

    `seed` and `cache_key` are never sent, and `parallel_tool_calls=False` only to Claude 4.5 and later.
    `strict_tools` covers the first 20 tools. A request with no tools has its earlier calls as text, since
    Converse would refuse them, and so misses the prompt cache.

    Args:
        api_key: A Bedrock API key. The default is AWS_BEARER_TOKEN_BEDROCK.
        region: The default is that of the ARN, the session, AWS_REGION, AWS_DEFAULT_REGION or the profile.
        session: A session of botocore or boto3, whose credentials sign each request, to a `base_url` too.
        base_model: The id of the model behind an ARN that does not name it.
        native_output: Whether the model keeps to an output schema while it has tools.
    """

    _provider = BEDROCK
    _prefix = "bedrock"

    def __init__(
        self,
        model: str,
        *,
        name: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        region: str | None = None,
        session: object = None,
        base_model: str | None = None,
        native_output: bool | None = None,
        headers: Mapping[str, str] | None = None,
        idle_timeout_seconds: float = DEFAULT_TIMEOUTS.idle_seconds,
        timeout_seconds: float = DEFAULT_TIMEOUTS.overall_seconds,
    ) -> None:
        if session is not None and not hasattr(session, "get_credentials"):
            raise UsageError(f"session must be a session of botocore or boto3, not {type(session).__name__}.")
        if session is not None and api_key:
            raise UsageError("A session has its own credentials. Pass the session or api_key, not both.")
        require_extra("bedrock", "botocore")
        super().__init__(
            base_model or model,
            name=name,
            base_url=base_url,
            api_key=api_key if session is None else "",
            headers=headers,
            idle_timeout_seconds=idle_timeout_seconds,
            timeout_seconds=timeout_seconds,
        )
        # aiohttp would decode an escaped colon, and the path that is sent must be the one that was signed.
        self._path = f"/model/{quote(model, safe=':')}/converse"
        self._region = region or region_in(model)
        self._session = session
        self._is_signed = session is not None or not (base_url or self._api_key.strip())
        self._traits = traits_of(model_id(self._model))
        self._native_output = native_output
        self._account: Account | None = None
        self._is_loaded = False
        self._loading = threading.Lock()

    @property
    def context_window(self) -> int | None:
        """The size of its context window in tokens, if that is known."""
        return self._traits.window_tokens or super().context_window

    def accepts(self, file: File) -> bool:
        """Whether this file can be sent as it is. Otherwise the model gets its text."""
        return attachments.takes(file, self._traits)

    def supports_provider_tool(self, tool: ProviderTool) -> bool:
        """Whether the provider can run this tool."""
        return tool.name in self._traits.provider_tools

    def supports_output(self, schema: dict[str, Json]) -> bool:
        """Whether it can be held to this JSON Schema.

        Open models take a schema too, but it may keep them from calling tools, so it is not a default.
        """
        is_known = self._traits.claude in _CLAUDES_WITH_STRUCTURED_OUTPUT
        is_native = is_known if self._native_output is None else self._native_output
        return is_native and output_schema(schema) is not None

    async def respond(self, request: ModelRequest, on_delta: OnDelta, /) -> ModelReply:
        """Make one attempt at a reply, as `Model.respond` describes."""
        client = await self._client()
        reply = await self._refusals.send(request, lambda each: self._send(client, each, on_delta))
        self._warn_of_call_as_text(request, reply)
        return reply

    async def _endpoint(self) -> Endpoint:
        if not self._is_loaded:
            await _in_thread(self._load)
        url = self._base_url.strip() or (self._account.url if self._account else "")
        return checked_endpoint(self._provider, url, self._api_key, ambient_headers=False)

    def _load(self) -> None:
        with self._loading:
            try:
                from stepwell.models.bedrock.aws import Account
            except ImportError as error:
                raise failure("fatal", str(missing_extra("bedrock", error))) from None
            if self._account is None and (self._is_signed or not self._base_url.strip()):
                self._account = Account(self._session, self._region)
            self._is_loaded = True

    def _origin(self, endpoint: Endpoint) -> str:
        """Claude drops thinking that it cannot read, so all Claudes share an origin. No other models do."""
        family = "claude" if any(self._traits.claude) else model_id(self._model)
        is_at_aws = _AT_AWS.fullmatch(urlsplit(endpoint.url).hostname or "")
        return f"bedrock:{family}" if is_at_aws else f"bedrock:{family}@{endpoint.authority}"

    async def _send(self, client: Client, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        """Sends again without what the server says that the model lacks, and remembers it if that works."""
        origin, traits, refused = self._origin(client.endpoint), self._traits, []
        encoded = encode_request(request, traits, origin)
        while True:
            try:
                reply = await self._exchange(client, encoded, origin, on_delta)
                break
            except ModelError as error:
                if not (found := faults.refused_trait(error, traits)):
                    raise
                traits, before = found[0], encoded
                encoded = encode_request(request, traits, origin)
                if (encoded.body, encoded.streamed) == (before.body, before.streamed):
                    raise
                refused.append(found[1])
        if refused:
            self._traits = traits
        for what in refused:
            self._warn_once(f"%s refused {what}, so its requests go without.")
        for setting in encoded.unsent:
            self._warn_of_unsent(setting)
        return reply

    async def _exchange(self, client: Client, encoded: Encoded, origin: str, on_delta: OnDelta) -> ModelReply:
        from stepwell.models.bedrock.aws import BinaryEvents

        path, headers = self._path + ("-stream" if encoded.streamed else ""), self._headers
        signer = self._account if self._is_signed else None
        if signer:
            url = client.endpoint.address + path
            headers = await _in_thread(lambda: signer.signed(url, encoded.body, self._headers))
        reader = ConverseReader(on_delta, origin, encoded.max_tokens, encoded.file_names)
        try:
            return await exchange(
                client,
                path,
                encoded.body,
                reader,
                self._timeouts,
                streamed=encoded.streamed,
                headers=headers,
                splitter=BinaryEvents,
            )
        except ModelError as error:
            if signer and faults.has_expired(error) and await _in_thread(lambda: signer.renew(headers)):
                raise faults.with_remedy(error, "transient", "Newer credentials were found.") from None
            if better := faults.reclassified(error, is_signed=self._is_signed):
                raise better from None
            raise


async def _in_thread(work: Callable[[], Result]) -> Result:
    try:
        return await asyncio.wait_for(asyncio.to_thread(work), CREDENTIALS_TIMEOUT_SECONDS)
    except TimeoutError:
        raise failure(
            "transient",
            f"The AWS credentials were not found within {CREDENTIALS_TIMEOUT_SECONDS:g} seconds. "
            "Check them with `aws sts get-caller-identity`.",
        ) from None

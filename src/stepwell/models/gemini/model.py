"""A Gemini model, at the Gemini API or at Vertex AI."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.files import File
from stepwell.kernel.format.model import ModelReply, ModelRequest, ProviderTool
from stepwell.kernel.format.values import Json
from stepwell.models.gemini import media
from stepwell.models.gemini import vertex as vertex_ai
from stepwell.models.gemini.families import is_3_or_later
from stepwell.models.gemini.reply import GeminiReader
from stepwell.models.gemini.request import (
    encode_request,
    names_a_cache,
    offered_provider_tools,
    unsent_settings,
)
from stepwell.models.gemini.schemas import is_recursive
from stepwell.models.gemini.turns import Target
from stepwell.models.protocol import OnDelta
from stepwell.models.wire.endpoint import Provider
from stepwell.models.wire.faults import failure
from stepwell.models.wire.served import DEFAULT_TIMEOUTS, ServedModel, logger
from stepwell.models.wire.transport import exchange

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

MAX_REQUESTS_PER_REPLY = 16
MAX_REMEMBERED_MODELS = 64
GEMINI = Provider(
    "Gemini",
    "https://generativelanguage.googleapis.com",
    "GOOGLE_GEMINI_BASE_URL",
    "GEMINI_API_KEY",
    other_key_variable="GOOGLE_API_KEY",
    key_header="x-goog-api-key",
)
_CHAT_URL_VARIABLE = "GEMINI_BASE_URL"
_VERTEX_VARIABLES = (
    vertex_ai.URL_VARIABLE,
    vertex_ai.PROJECT_VARIABLE,
    vertex_ai.LOCATION_VARIABLE,
    vertex_ai.CREDENTIALS_VARIABLE,
)
_ENDS_IN_VERSION = re.compile(r"/v\d+((alpha|beta)\d*)?$")


class GeminiModel(ServedModel):
    """A model behind Google's Gemini API, or on Vertex AI.

    `base_url` and `api_key` default to GOOGLE_GEMINI_BASE_URL and GEMINI_API_KEY.

    `vertex=True` uses Vertex AI, and so does any of `project`, `location` and `credentials`. Those default to
    GOOGLE_CLOUD_PROJECT, GOOGLE_CLOUD_LOCATION and Google's application default credentials. Neither the
    environment's key nor its credentials are sent to a `base_url` given here.

    At Vertex AI, an `api_key` replaces the credentials, the default location is `global`, and the address
    may come from GOOGLE_VERTEX_BASE_URL. An address that ends in no version gets `/v1beta`, or `/v1beta1` at
    Vertex AI. Redirects are not followed.
    """

    _provider = GEMINI
    _prefix = "gemini"

    def __init__(
        self,
        model: str,
        *,
        name: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        vertex: bool = False,
        project: str | None = None,
        location: str | None = None,
        credentials: "Credentials | None" = None,
        idle_timeout_seconds: float = DEFAULT_TIMEOUTS.idle_seconds,
        timeout_seconds: float = DEFAULT_TIMEOUTS.overall_seconds,
    ) -> None:
        if credentials is not None and (api_key or not hasattr(credentials, "refresh")):
            raise UsageError(
                "`credentials` must be google-auth's, and they replace `api_key`. Pass only one."
            )
        self._is_vertex = vertex or any(each is not None for each in (project, location, credentials))
        self._project = project or os.environ.get(vertex_ai.PROJECT_VARIABLE, "").strip()
        self._location = location or os.environ.get(vertex_ai.LOCATION_VARIABLE, "").strip() or "global"
        self._tokens = None
        if self._is_vertex:
            self._provider, self._prefix = vertex_ai.provider_at(self._location), "vertex"
            if credentials is not None or not (api_key or base_url):
                self._tokens = vertex_ai.Tokens(credentials)
        super().__init__(
            model,
            name=name,
            base_url=base_url,
            api_key=(api_key or "") if self._is_vertex else api_key,
            headers=headers,
            idle_timeout_seconds=idle_timeout_seconds,
            timeout_seconds=timeout_seconds,
        )
        if base_url is None and not (self._is_vertex or self._base_url.strip()):
            # The environment's key may be meant for this gateway, so it must not go to Google instead.
            self._base_url = os.environ.get(_CHAT_URL_VARIABLE, "")
        self._base_url = self._base_url.strip().rstrip("/").removesuffix("/openai")

    def accepts(self, file: File) -> bool:
        """Whether this file can be sent as it is. Otherwise the model gets its text."""
        return media.accepts(file)

    def supports_provider_tool(self, tool: ProviderTool) -> bool:
        """Whether the provider can run this tool."""
        return not (self._is_vertex and tool.name == "file_search")

    def supports_output(self, schema: dict[str, Json]) -> bool:
        """Whether it can be held to this JSON Schema.

        Earlier models refuse a schema beside tools, and Gemini follows recursion only a few levels.
        """
        return is_3_or_later(self._model) and not is_recursive(schema)

    async def respond(self, request: ModelRequest, on_delta: OnDelta, /) -> ModelReply:
        """Make one attempt at a reply, as `Model.respond` describes."""
        if names_a_cache(request) and (request.system.strip() or request.tools or request.provider_tools):
            self._warn_once(
                "%s is sent no instructions or tools beside `cachedContent`. The cache must hold them."
            )
        for setting in unsent_settings(request, self._model):
            self._warn_of_unsent(setting)
        return await self._refusals.send(request, lambda request: self._send(request, on_delta))

    async def _send(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        client = await self._client()
        # A signature holds only for the model and the server that wrote it.
        writer = f"{self._model}@{client.endpoint.authority}"
        has_provider_tools = bool(offered_provider_tools(request))
        target = Target(f"gemini:{writer}", f"chat:{writer}", is_3_or_later(self._model), has_provider_tools)
        reader = GeminiReader(on_delta, target.origin, request)
        streamed, token = request.settings.stream is not False, ""
        # Gemini may hand a long reply over in pieces, each with a token that asks for the next.
        for _ in range(MAX_REQUESTS_PER_REPLY):
            body = encode_request(request, self._model, target, is_vertex=self._is_vertex, continuation=token)
            headers = {**(await self._tokens.headers() if self._tokens else {}), **self._headers}
            path = self._path(client.endpoint.address, streamed)
            reply = await exchange(
                client, path, body, reader, self._timeouts, streamed=streamed, headers=headers
            )
            if not (token := reader.resume()):
                break
        if reader.refusal:
            logger.warning("%s refused to answer, for the reason %.60r.", self._name, reader.refusal)
        return reply

    def _path(self, address: str, streamed: bool) -> str:
        model = quote(self._model, safe="/@")
        if self._is_vertex:
            project = self._project or (self._tokens.project if self._tokens else "")
            if self._tokens and not (project or model.startswith("projects/")):
                raise failure(
                    "fatal", f"There is no project for Vertex AI. Set {vertex_ai.PROJECT_VARIABLE}."
                )
            version, resource = "/v1beta1", vertex_ai.resource(model, project, self._location)
        else:
            version = "/v1beta"
            resource = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"
        method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
        return f"{'' if _ENDS_IN_VERSION.search(address) else version}/{resource}:{method}"


def gemini_for(spec: str) -> GeminiModel | None:
    """Returns None for another provider's spec, and for a `gemini:` that stays on Chat Completions.

    GEMINI_BASE_URL has always named a server of that format, which may speak no other.
    """
    prefix, _, model = spec.partition(":")
    if model and prefix == "vertex":
        return _shared_model(spec, *map(os.environ.get, _VERTEX_VARIABLES))
    if model and prefix == "gemini" and not os.environ.get(_CHAT_URL_VARIABLE, "").strip():
        return _shared_model(spec, *GEMINI.environment())
    return None


# A model keeps its token and what its server has refused, so runs share it until its variables change.
@lru_cache(maxsize=MAX_REMEMBERED_MODELS)
def _shared_model(spec: str, *_variables: str | None) -> GeminiModel:
    prefix, _, model = spec.partition(":")
    return GeminiModel(model, name=spec, vertex=prefix == "vertex")

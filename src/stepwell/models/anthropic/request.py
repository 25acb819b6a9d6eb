"""Encodes a request for the Messages API. From one request to the next, only the cache breakpoints move."""

from collections.abc import Sequence

import msgspec

from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import ModelRequest
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic import claude, server_tools, tools
from stepwell.models.anthropic.claude import claude_version
from stepwell.models.anthropic.conversation import Conversation
from stepwell.models.anthropic.schemas import output_schema
from stepwell.models.anthropic.turns import ORIGIN, THINKING_TYPES, Form
from stepwell.models.wire.encoding import encode_json, request_body, schema_json, sorted_json
from stepwell.models.wire.faults import failure

_CACHED = {"cache_control": {"type": "ephemeral"}}
_BREAKPOINT = b"," + encode_json(_CACHED)[1:-1]
_END_OF_TURN = b"}]}"


def takes_sampling_settings(model: str, origin: str) -> bool:
    """Says whether to send `temperature` and `top_p`.

    The version of Anthropic's API that the SDK asks for answers 400 to them, but other servers still take
    them.
    """
    return origin != ORIGIN and claude_version(model) is None


def max_tokens(request: ModelRequest, model: str) -> int:
    """Chooses a limit for the reply.

    The API has no default, and refuses a number above the model's own limit.
    """
    if request.settings.max_tokens is not None:
        return request.settings.max_tokens
    version = claude_version(model)
    if version is None or version < claude.FIRST_WITH_THINKING:
        return 4096 if version and version < (3, 5) else 8192
    return claude.default_max_tokens(request.settings)


def encode_request(
    request: ModelRequest, model: str, form: Form, conversation: Conversation, container: str | None
) -> bytes:
    """`request.messages` must be the turns of `conversation`."""
    settings, turns = request.settings, conversation.encoded()
    shown = tools.shown_tools(request, conversation.referenced)
    choice = tools.tool_choice(request, shown)
    thinking, output_config = _thinking(request, model, turns)
    if thinking and thinking["type"] == "enabled" and choice and choice["type"] in ("any", "tool"):
        thinking = None  # The API refuses a budget for thinking beside a forced call.
    if request.output_schema is not None:
        if (schema := output_schema(request.output_schema)) is None:
            raise failure(
                "fatal", "Anthropic cannot hold a reply to this schema. Ask `supports_output` first."
            )
        output_config["format"] = {"type": "json_schema", "schema": schema_json(schema)}
    functions = tools.encode_shown(request, shown)
    if functions:
        functions[-1] = functions[-1].removesuffix(b"}") + _BREAKPOINT + b"}"
    if form.references:
        functions += tools.encode_deferred(request, shown)
    served = [sorted_json(server_tools.entry(tool, cites=form.cites)) for tool in request.provider_tools]
    sends_sampling = takes_sampling_settings(model, form.origin) and not thinking
    fields = {
        "model": model,
        "stream": settings.stream is not False,
        "max_tokens": max_tokens(request, model),
        "temperature": settings.temperature if sends_sampling else None,
        "top_p": settings.top_p if sends_sampling else None,
        "stop_sequences": settings.stop or None,
        "container": container,
        "tool_choice": choice,
        "thinking": thinking,
        "output_config": output_config or None,
        "tools": [*served, *map(msgspec.Raw, functions)] or None,
        "system": [{"type": "text", "text": request.system, **_CACHED}] if request.system.strip() else None,
    }
    return request_body(fields, b"messages", _with_breakpoints(request.messages, turns), settings.extra_body)


def _with_breakpoints(messages: Sequence[Message], encoded: Sequence[bytes]) -> list[bytes]:
    turns = list(encoded)
    # The breakpoint on the last user turn writes the cache. The one on the turn before reads what the last
    # request wrote, which the server would not find by itself if this step added more than 20 blocks.
    for index in range(max(len(turns) - 4, 0), len(turns)):
        if messages[index].role == "user":
            turns[index] = turns[index].removesuffix(_END_OF_TURN) + _BREAKPOINT + _END_OF_TURN
    if turns and messages[-1].role == "assistant":  # A turn to be continued may not end in white space.
        paused = msgspec.json.decode(turns[-1])
        if (last := paused["content"][-1])["type"] == "text":
            last["text"] = last["text"].rstrip()
            turns[-1] = encode_json(paused)
    return turns


def _thinking(request: ModelRequest, model: str, turns: Sequence[bytes]) -> tuple[Json, dict[str, Json]]:
    """Returns the request's `thinking` and `output_config` fields."""
    effort = request.settings.reasoning_effort
    if effort is None:
        return None, {}
    if (claude_version(model) or (0, 0)) >= claude.FIRST_WITH_ADAPTIVE_THINKING:
        if effort == "none":  # Most of these models refuse to have thinking turned off.
            return None, {"effort": "low"}
        effort = "low" if effort == "minimal" else effort
        return {"type": "adaptive", "display": "summarized"}, {"effort": effort}
    thinking = claude.budgeted_thinking(effort, max_tokens(request, model))
    return None if _began_without_thinking(request, turns) else thinking, {}


def _began_without_thinking(request: ModelRequest, turns: Sequence[bytes]) -> bool:
    """Says whether the current tool loop started without thinking.

    The API treats a tool loop as one turn, and budgeted thinking cannot be turned on in the middle of a turn.
    """
    first_assistant_turn = None
    for index in reversed(range(len(turns))):
        if (message := request.messages[index]).role == "assistant":
            first_assistant_turn = turns[index]
        elif not message.results:
            break
    return (
        first_assistant_turn is not None
        and msgspec.json.decode(first_assistant_turn)["content"][0]["type"] not in THINKING_TYPES
    )

"""Encodes one turn as messages that Converse accepts, whatever it holds and whichever model wrote it."""

from typing import NamedTuple

from stepwell.kernel.format.messages import (
    File,
    Image,
    Message,
    Part,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    parse_arguments,
)
from stepwell.kernel.format.values import Json
from stepwell.models.bedrock.attachments import AttachmentWriter, Share
from stepwell.models.bedrock.traits import Traits
from stepwell.models.wire.encoding import (
    EMPTY_MESSAGE,
    NO_OUTPUT,
    NO_REPLY,
    encode_json,
    join_texts,
    sendable_call,
    sendable_id,
    sorted_json,
)

_AFTER_RESULTS = "I have the results."


class Target(NamedTuple):
    """Everything outside a turn that its bytes depend on."""

    traits: Traits
    origin: str
    provider_tools: tuple[str, ...]
    calls_as_text: bool
    """Converse refuses a call or a result in a request that offers no tool."""
    share: Share = Share()


def encode_turn(turn: Message, target: Target) -> bytes:
    """Returns one message, or three with commas between them if the turn has to be split."""
    if turn.role == "assistant":
        return _message("assistant", _assistant(turn, target))
    results, others = _user(turn, target)
    # Claude refuses a document beside a result, and some models refuse anything there. Bedrock joins
    # neighbouring messages of one role, so one of the model's has to stand between them.
    if results and others and (target.traits.results_alone or any("document" in each for each in others)):
        between = text_message("assistant", _AFTER_RESULTS)
        return b",".join((_message("user", results), between, _message("user", others)))
    return _message("user", results + others or _text(EMPTY_MESSAGE))


def text_message(role: str, text: str) -> bytes:
    return _message(role, _text(text))


def goes_back(part: Part, target: Target) -> bool:
    """Says whether this is signed reasoning that the model can verify."""
    is_signed = isinstance(part, Reasoning) and part.origin == target.origin and bool(part.opaque)
    return is_signed and not target.calls_as_text


def _message(role: str, content: list[Json]) -> bytes:
    return encode_json({"role": role, "content": content})


def _text(text: str) -> list[Json]:
    return [{"text": text}] if text.strip() else []


def _assistant(turn: Message, target: Target) -> list[Json]:
    blocks: list[Json] = []
    ends_in_reasoning = False
    # Citations are not sent back, since they point to documents by a position that a compaction changes.
    for part in join_texts(_readable(part, target) for part in turn.parts):
        written = _assistant_blocks(part, target)
        ends_in_reasoning = isinstance(part, Reasoning) if written else ends_in_reasoning
        blocks += written
    return blocks + _text(NO_REPLY) if ends_in_reasoning or not blocks else blocks


def _readable(part: Part, target: Target) -> Part:
    match part:
        case ProviderBlock(tool, _, origin, opaque):
            is_native = origin == target.origin and opaque and tool in target.provider_tools
            return part if is_native else Text(part.as_text())
        case ToolCall() if target.calls_as_text:
            name, arguments = sendable_call(part)
            return Text(f"\n[The call {sendable_id(part.id)} of the tool {name}: {arguments}]\n")
        case Image():
            return Text("(an image)")
        case File():
            return Text(part.as_text())
    return part


def _assistant_blocks(part: Part, target: Target) -> list[Json]:
    match part:
        case Text(text):
            return _text(text)
        case Reasoning(opaque=opaque) if goes_back(part, target):
            return [{"reasoningContent": sorted_json(opaque)}]
        case ProviderBlock(opaque=opaque):
            return [sorted_json(block) for block in opaque]
        case ToolCall(call_id):
            name, arguments = sendable_call(part)
            call = {"toolUseId": sendable_id(call_id), "name": name, "input": parse_arguments(arguments)}
            return [{"toolUse": call}]
    return []


def _user(turn: Message, target: Target) -> tuple[list[Json], list[Json]]:
    """Returns the blocks of the turn's results, and those that follow them."""
    writer = AttachmentWriter(target.traits, target.share)
    results: list[Json] = []
    others: list[Json] = []
    for part in turn.parts:
        if isinstance(part, Text):
            others += _text(part.text)
        elif isinstance(part, Image | File):
            others += writer.blocks(part)
        elif isinstance(part, ToolResult):
            attached = [block for each in part.images for block in writer.blocks(each)]
            if target.calls_as_text:
                what = "error" if part.is_error else "result"
                others += (
                    _text(f"[The {what} of the call {sendable_id(part.call_id)}]\n{part.text}") + attached
                )
            elif not attached or _may_hold(part, attached, target.traits):
                results.append(_result(part, attached, target.traits))
            else:
                results.append(_result(part, _text("(Its files follow.)"), target.traits))
                others += _text(f"Files from the tool call {sendable_id(part.call_id)}:") + attached
    return results, others


def _may_hold(result: ToolResult, attached: list[Json], traits: Traits) -> bool:
    """A document always goes after the results, since inside one it cannot be cited, and Nova refuses it."""
    kinds = {"text", "image"} if traits.images_in_results and not result.is_error else {"text"}
    return all(block.keys() <= kinds for block in attached)


def _result(result: ToolResult, attached: list[Json], traits: Traits) -> Json:
    status = {"status": "error"} if result.is_error and traits.result_status else {}
    needs_label = result.is_error and not status and not result.text.startswith("Error")
    content = _text(f"Error: {result.text}" if needs_label else result.text) + attached or _text(NO_OUTPUT)
    return {"toolResult": {"toolUseId": sendable_id(result.call_id), "content": content, **status}}

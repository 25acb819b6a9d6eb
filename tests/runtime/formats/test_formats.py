from collections.abc import Iterator
from types import MappingProxyType

import anthropic.types
import msgspec
import openai.types.chat
import openai.types.responses
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.messages import Image, Message, Reasoning, Text, ToolCall, ToolResult
from stepwell.runtime.formats import read_messages, to_anthropic, to_openai

PNG = Image("data:image/png;base64,AAAA")
PHOTO = Image("https://example.com/a.png")
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
CALL = ToolCall("c1", "look", '{"at":"é"}')
CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": CALL.arguments}}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "look", "input": {"at": "é"}}
ANTHROPIC_PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}

SDK_TYPES = {
    to_openai: TypeAdapter(openai.types.chat.ChatCompletionMessageParam),
    to_anthropic: TypeAdapter(anthropic.types.MessageParam),
}
each_format = pytest.mark.parametrize("write", SDK_TYPES)


def drained(value):
    """The SDKs declare lists as `Iterable`, which pydantic checks only as it is read."""
    if isinstance(value, dict):
        return {key: drained(item) for key, item in value.items()}
    return [drained(item) for item in value] if isinstance(value, list | Iterator) else value


def written(write, messages):
    items = write(messages)
    # Validation drops keys that the SDK does not know, so equality shows that there are none.
    assert [drained(SDK_TYPES[write].validate_python(item)) for item in items] == items
    return items


def test_chat_completions_messages_are_read_one_for_one():
    picture = {"type": "image_url", "image_url": {"url": PHOTO.url, "detail": "low"}}
    assert read_messages(
        [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}, picture], "id": "m1"},
            {"role": "assistant", "content": "", "tool_calls": [CHAT_CALL]},
            {"role": "tool", "tool_call_id": "unpaired", "content": "Seen"},
            {"role": "assistant", "content": None, "refusal": "No.", "reasoning_content": "Hm."},
            {"role": "assistant", "function_call": {"name": "old", "arguments": "{broken"}},
            {"role": "function", "name": "old", "content": None},
        ]
    ) == [
        Message.user("Hi", PHOTO, id="m1"),
        Message.assistant(CALL),
        Message.user(ToolResult("unpaired", "Seen")),
        Message.assistant(Reasoning("Hm."), "No."),
        Message.assistant(ToolCall("old", "old", "{broken")),
        Message.user(ToolResult("old", "")),
    ]


def test_responses_items_are_read_with_their_ids():
    summary = [{"type": "summary_text", "text": "Hm."}]
    reasoning = {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "e"}
    output = [{"type": "input_text", "text": "Seen"}, {"type": "input_image", "image_url": PNG.url}]
    answer = [{"type": "output_text", "text": "A", "annotations": []}, {"type": "refusal", "refusal": "B"}]
    assert read_messages(
        [
            openai.types.responses.ResponseReasoningItem(**reasoning),
            {"type": "function_call", "id": "fc", "call_id": "c1", **CHAT_CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": output},
            {"type": "message", "id": "msg", "role": "assistant", "content": answer},
        ]
    ) == [
        Message.assistant(Reasoning("Hm.", "openai", reasoning), id="rs"),
        Message.assistant(CALL, id="fc"),
        Message.user(ToolResult("c1", "Seen", (PNG,))),
        Message.assistant("A", "B", id="msg"),
    ]


def test_a_placeholder_id_is_not_kept_since_equal_ids_mean_duplicates():
    assert read_messages([{"id": "__fake_id__", "role": "assistant", "content": "A"}])[0].id is None


def test_anthropic_messages_are_read_and_written_back_unchanged():
    redacted = {"type": "redacted_thinking", "data": "d"}
    content = [{"type": "text", "text": "Failed"}, ANTHROPIC_PNG]
    result = {"type": "tool_result", "tool_use_id": "c1", "content": content, "is_error": True}
    items = [
        {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": PHOTO.url}}]},
        {"role": "assistant", "content": [THINKING, redacted, TOOL_USE]},
        {"role": "user", "content": [result, {"type": "text", "text": "And?"}]},
    ]
    messages = read_messages(items)
    assert messages == [
        Message.user(PHOTO),
        Message.assistant(
            Reasoning("Hm.", "anthropic", THINKING), Reasoning("", "anthropic", redacted), CALL
        ),
        Message.user(ToolResult("c1", "Failed", (PNG,), is_error=True), "And?"),
    ]
    assert written(to_anthropic, messages) == items


def test_sdk_objects_mappings_and_our_own_form_may_be_mixed():
    ours = Message.assistant(CALL)
    items = [
        ours,
        msgspec.to_builtins(ours),
        openai.types.chat.ChatCompletionMessage(role="assistant", tool_calls=[CHAT_CALL]),
        {"role": "assistant", "content": [anthropic.types.ToolUseBlock(**TOOL_USE)]},
        MappingProxyType({"role": "assistant", "tool_calls": (CHAT_CALL,)}),
    ]
    assert read_messages(iter(items)) == [ours] * 5


def test_instructions_are_left_out_with_one_warning(caplog):
    items = [{"role": role, "content": "Hi"} for role in ("system", "user", "developer")]
    assert read_messages(items) == [Message.user("Hi")]
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("stepwell", "WARNING")
    assert "`instructions`" in record.getMessage()


def test_lone_surrogates_are_spelled_out():
    content = ["\ud83d\0", TOOL_USE | {"input": {"a": "\ud83d"}}]
    (message,) = read_messages([{"role": "assistant", "content": content}])
    assert message == Message.assistant("\\ud83d\0", ToolCall("c1", "look", r'{"a":"\\ud83d"}'))


def saying(block, role="user"):
    return {"role": role, "content": [block]}


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (saying({"type": "input_audio", "input_audio": {}}), "lacks an `input_audio` with `data`"),
        (saying({"type": "file", "file": {}}), "lacks a `file` with `file_data`"),
        (
            saying({"type": "tool_result", "tool_use_id": "c", "content": [{"type": "document"}]}),
            "'document'",
        ),
        (
            saying({"type": "tool_result", "tool_use_id": "c", "content": [THINKING]}),
            "only text, images and files",
        ),
        (saying({"type": "input_image", "file_id": "f"}), "not a file id"),
        (saying({"type": "image", "source": {"type": "file", "file_id": "f"}}), "not a file"),
        (saying({"type": "text", "text": None}), "lacks `text`"),
        (saying(TOOL_USE), "role 'assistant'"),
        (saying(7), "not text"),
        ({"role": "assistant", "audio": {"id": "a"}}, "not 'audio'"),
        ({"role": "assistant", "tool_calls": [{"id": "c"}]}, "`function` with a `name`"),
        ({"role": "assistant", "tool_calls": [{"type": "custom"}]}, "custom tool call"),
        ({"role": "assistant", "text": "Hi"}, "needs `content`"),
        ({"role": "tool", "content": "Hi"}, "`tool_call_id`"),
        ({"role": "human", "content": "Hi"}, "'human' is unknown"),
        ({"role": "user", "parts": [{"text": "Hi"}]}, "`parts`"),
        ({"type": "web_search_call", "id": "w"}, "not 'web_search_call'"),
        ({"type": "function_call", "name": "look"}, "`call_id`"),
        ({"type": "reasoning", "summary": [1]}, "needs `text`"),
        ("Hi", "no `role`"),
        (object(), "type object"),
    ],
)
def test_what_cannot_be_held_is_refused_by_index(item, cause):
    with pytest.raises(UsageError, match=f"index 1 .*{cause}"):
        read_messages([Message.user("Hi"), item])


def test_one_message_is_not_mistaken_for_a_list():
    with pytest.raises(UsageError, match="Put it in a list"):
        read_messages({"role": "user", "content": "Hi"})


def test_for_openai_a_results_image_follows_all_the_results():
    turn = Message.user(ToolResult("c1", "Seen", (PNG,)), ToolResult("c2", "Too"), "And?")
    items = written(to_openai, [turn])
    assert [item["role"] for item in items] == ["tool", "tool", "user"]
    parts = read_messages(items)[-1].parts
    assert parts.index(PNG) < parts.index(Text("And?"))


@each_format
@pytest.mark.parametrize("arguments", ["", " ", '{"a":', "[1]"])
def test_broken_arguments_are_written_as_an_empty_object(write, arguments):
    items = written(write, [Message.assistant(ToolCall("c1", "look", arguments))])
    assert read_messages(items) == [Message.assistant(ToolCall("c1", "look", "{}"))]


@each_format
def test_reasoning_is_not_written_to_another_provider(write):
    other = "anthropic" if write is to_openai else "openai"
    turn = Message.assistant(Reasoning("Hm.", other, THINKING), "Hi")
    assert "Hm." not in str(written(write, [turn]))


@each_format
def test_no_content_is_empty(write):
    turns = [
        Message.user(""),
        Message.assistant(Reasoning("Hm.")),
        Message.user(" ", PNG),
        Message.assistant("", CALL),
        Message.user(ToolResult("c1", "", is_error=True)),
    ]
    items = written(write, turns)
    assert all(item.get("content") or item.get("tool_calls") for item in items)
    assert not any(empty in str(items) for empty in ("''", "' '", "[]"))


@each_format
def test_no_turns_are_no_messages(write):
    assert write(iter([])) == []


def test_an_image_that_anthropic_cannot_take_is_named_in_its_place():
    turns = [Message.user(Image("data:image/svg+xml;base64,AAAA")), Message.assistant(PNG)]
    assert all("image" in message.text for message in read_messages(written(to_anthropic, turns)))


def test_what_is_written_shares_nothing_with_the_thread():
    turn = Message.assistant(Reasoning("Hm.", "anthropic", dict(THINKING)), "Hi")
    to_anthropic([turn])[0]["content"][0]["signature"] = "changed"
    assert turn.parts[0].opaque == THINKING


words = st.text(min_size=1, max_size=8).filter(str.strip)
arguments = st.dictionaries(words, st.none() | st.integers(-9, 9) | words, max_size=2)


@st.composite
def conversations(draw):
    said = st.builds(Text, words) | st.sampled_from([PNG, PHOTO])
    turns, results = [], []
    for step in range(draw(st.integers(1, 3))):
        turns.append(Message.user(*results, *draw(st.lists(said, min_size=not results, max_size=1))))
        calls = [
            ToolCall(f"c{step}_{index}", "look", msgspec.json.encode(values).decode())
            for index, values in enumerate(draw(st.lists(arguments, max_size=2)))
        ]
        turns.append(Message.assistant(*draw(st.lists(words, min_size=not calls, max_size=1)), *calls))
        results = [ToolResult(call.id, draw(words)) for call in calls]
    return turns


def flattened(messages):
    return [(message.role, part) for message in messages for part in message.parts]


@each_format
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(turns=conversations())
def test_a_conversation_survives_the_round_trip(write, turns):
    assert flattened(read_messages(written(write, turns))) == flattened(turns)

"""Documents and sound in a history that is brought from, or taken to, a provider's SDK."""

from base64 import urlsafe_b64encode

import pytest

from stepwell import File, Message
from stepwell.errors import UsageError
from stepwell.models import ToolCall, ToolResult
from stepwell.runtime.formats import read_messages, to_anthropic, to_openai
from tests.models.anthropic import wire
from tests.support.documents import pdf
from tests.support.sdk_types.openai import check_chat

LEASE = File(pdf("Rent???>>>"), name="lease.pdf")
LINK = File("https://files.example/lease", media_type="application/pdf")
SOUND = File(b"ID3", media_type="audio/mpeg")
NOTES = File(b"Hi", name="Notes", media_type="text/plain")
BASE64 = {"type": "base64", "media_type": "application/pdf", "data": LEASE.base64}


@pytest.mark.parametrize(
    ("block", "file"),
    [
        ({"type": "file", "file": {"filename": "lease.pdf", "file_data": LEASE.data_url}}, LEASE),
        ({"type": "input_file", "filename": "lease.pdf", "file_data": LEASE.base64}, LEASE),
        ({"type": "input_file", "file_data": None, "file_url": LINK.url}, File(LINK.url)),
        ({"type": "input_audio", "input_audio": {"data": SOUND.base64, "format": "mp3"}}, SOUND),
        ({"type": "document", "title": "lease.pdf", "source": BASE64}, LEASE),
        ({"type": "document", "source": {"type": "url", "url": LINK.url}}, LINK),
        ({"type": "document", "title": "Notes", "source": {"type": "text", "data": "Hi"}}, NOTES),
        (
            {
                "type": "document",
                "title": "Notes",
                "source": {"type": "content", "content": [{"text": "Hi"}]},
            },
            NOTES,
        ),
    ],
)
def test_a_file_is_read_from_a_user_and_from_a_tools_result(block, file):
    items = [
        {"role": "user", "content": [block]},
        {"type": "function_call_output", "call_id": "c", "output": [block]},
    ]
    assert read_messages(items) == [Message.user(file), Message.user(ToolResult("c", "", (file,)))]


def test_pydantic_ais_files_are_read():
    binary = {
        "kind": "binary",
        "media_type": "application/pdf",
        "data": urlsafe_b64encode(LEASE.data).decode(),
    }
    link = {"kind": "document-url", "url": LINK.url, "media_type": "application/pdf"}
    items = [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": [binary, link]}]},
        {"kind": "response", "parts": [{"part_kind": "file", "content": binary}]},
    ]
    assert read_messages(items) == [Message.user(File(LEASE.data), LINK), Message.assistant(File(LEASE.data))]


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"type": "file", "file": {"file_id": "f"}}, "not a file id"),
        ({"type": "input_file", "file_data": "not base64!"}, "damaged"),
        ({"type": "input_file", "file_url": "lease.pdf"}, "never a path"),
        ({"type": "input_file", "file_url": LINK.url, "filename": 7}, "must be text"),
        (
            {"type": "document", "source": {"type": "content", "content": [{"type": "image"}]}},
            "base64 or text",
        ),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_its_index(block, cause):
    with pytest.raises(UsageError, match=f"index 0 .*{cause}"):
        read_messages([{"role": "user", "content": [block]}])


def test_files_go_to_openai_and_come_back():
    written = to_openai(
        [
            Message.user(LEASE, SOUND, NOTES),
            Message.assistant(ToolCall("c", "look")),
            Message.user(ToolResult("c", "Seen.", (LEASE,))),
        ]
    )
    check_chat({"model": "a", "messages": written})
    first, *_, last = read_messages(written)
    assert (first, last.parts[-1]) == (Message.user(LEASE, SOUND, NOTES.as_text()), LEASE)


def test_documents_server_tools_and_citations_go_to_anthropic_and_come_back():
    question = to_anthropic([Message.user("When?", LEASE, NOTES)])[0]
    cited = [
        wire.said("At nine.", wire.WEB_CITATION),
        wire.said("Or ten.", wire.document_citation("Notes", 1)),
    ]
    items = [question, {"role": "assistant", "content": [wire.SIGNED, wire.SEARCH, wire.FOUND, *cited]}]
    asked, answered = read_messages(items)
    assert asked == Message.user("When?", LEASE, NOTES)
    assert [(each.url, each.title) for each in answered.citations] == [
        (*wire.PAGE.values(),),
        (None, "Notes"),
    ]
    assert to_anthropic([asked, answered]) == items
    assert "searched for museum hours" in to_openai([asked, answered])[1]["content"]


@pytest.mark.parametrize(
    ("role", "block", "cause"),
    [("user", wire.SEARCH, "role 'assistant'"), ("assistant", {"type": "server_tool_use"}, "lacks `id`")],
)
def test_a_server_tools_block_that_is_misplaced_or_incomplete_is_refused(role, block, cause):
    with pytest.raises(UsageError, match=cause):
        read_messages([{"role": role, "content": [block]}])

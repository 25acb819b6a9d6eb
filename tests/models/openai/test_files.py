"""Which files each server is sent whole, in what form, and what follows when it refuses one."""

import pytest

from stepwell import Agent, File, tool
from stepwell.models import ChatCompletionsModel, Image, Message, ResponsesModel, ToolCall, ToolResult
from tests.models.helpers import ask, fault_of
from tests.support.documents import pdf
from tests.support.model_server import call_item, error, message_item, response_stream, stream
from tests.support.sdk_types.openai import check_chat, check_responses

LEASE = File(pdf("Rent is 900."), name="lease")
LINK = File("https://files.example/lease.pdf")
LETTER = File(b"PK", name="letter.docx")
SOUND = File(b"RIFF0000WAVE")
PICTURE = File(b"GIF89a")
FILES = {
    "pdf": LEASE,
    "link": LINK,
    "letter": LETTER,
    "sound": SOUND,
    "picture": PICTURE,
    "notes": File(b"Hi", name="notes.txt", text="Hi"),
    "sheet": File(b"PK", name="a.xlsx", text="1,2"),
    "unread sheet": File(b"PK", name="a.xls"),
}


@pytest.mark.parametrize(
    ("kind", "provider", "name", "taken"),
    [
        (ChatCompletionsModel, None, "gpt-5", []),
        (ChatCompletionsModel, "deepseek", "a", []),
        (ChatCompletionsModel, "openai", "gpt-5", ["pdf"]),
        (ChatCompletionsModel, "azure", "gpt-audio", ["pdf", "sound"]),
        (ChatCompletionsModel, "mistral", "a", ["pdf", "link"]),
        (ChatCompletionsModel, "openrouter", "a", ["pdf", "link", "sound"]),
        (ResponsesModel, None, "gpt-5", []),
        (ResponsesModel, "azure", "a", ["pdf"]),
        (ResponsesModel, "openai", "gpt-audio", ["pdf", "link", "letter", "unread sheet"]),
    ],
)
def test_a_preset_says_which_files_its_server_takes(server, kind, provider, name, taken):
    model = kind(name, provider=provider, base_url=server.url)
    assert {key for key, file in FILES.items() if model.accepts(file)} == {*taken, "picture"}


async def test_chat_gets_a_pdf_and_sound_whole_and_a_tools_file_after_its_result(server):
    model = ChatCompletionsModel("gpt-audio", provider="openai", base_url=server.url)
    await ask(
        model,
        Message.user(SOUND, PICTURE, LINK),
        Message.assistant(ToolCall("c", "look")),
        Message.user(ToolResult("c", "", (LEASE, LETTER))),
    )
    check_chat(server.requests[0].body)
    first, _, result, last = (message.get("content") for message in server.requests[0].json["messages"])
    assert first == [
        {"type": "input_audio", "input_audio": {"data": SOUND.base64, "format": "wav"}},
        {"type": "image_url", "image_url": {"url": PICTURE.data_url}},
        {"type": "text", "text": LINK.as_text()},
    ]
    assert result == LETTER.as_text()
    assert last[1] == {"type": "file", "file": {"filename": "lease.pdf", "file_data": LEASE.data_url}}


async def test_mistral_gets_a_document_in_its_own_form(server):
    await ask(ChatCompletionsModel("a", provider="mistral", base_url=server.url), Message.user(LINK))
    assert server.requests[0].json["messages"][0]["content"] == [
        {"type": "document_url", "document_url": LINK.url, "document_name": "lease.pdf"}
    ]


async def test_responses_gets_files_from_a_user_and_inside_a_tools_result(server):
    server.script(response_stream(call_item("look", call_id="c")), response_stream(message_item("900.")))
    model = ResponsesModel("a", provider="openai", base_url=server.url)

    @tool(effect="read")
    def look() -> File:
        return LEASE

    await Agent(model, tools=[look]).run(Message.user("Compare.", LINK), store=":memory:")
    check_responses(server.requests[1].body)
    question, _, result = server.requests[1].json["input"]
    assert question["content"][1] == {"type": "input_file", "file_url": LINK.url}
    assert result["output"][1] == {"type": "input_file", "filename": "lease.pdf", "file_data": LEASE.data_url}


async def test_an_unknown_server_gets_a_files_text(server, either_model):
    await ask(either_model, Message.user(File(pdf("Rent"), text="Rent is 900.")))
    assert b"Rent is 900." in server.requests[0].body
    assert b"base64" not in server.requests[0].body


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "messages[0]: unknown variant `image_url`, expected `text`"),
        error(400, "Failed to load image or audio file"),
        error(400, "messages[0].content must be a string"),
        error(400, "small is not a multimodal model"),
        error(400, "Timeout while downloading https://files.example/a"),
        error(400, "The file type you uploaded is not supported."),
        error(404, "No endpoints found that support image input"),
        error(413, b"<html>Request Entity Too Large</html>"),
        error(500, "image input is not supported - hint: provide the mmproj"),
        error(500, "this model is missing data required for image input"),
        stream({"error": {"code": "invalid_image", "message": "no"}}),
    ],
)
async def test_a_refused_image_is_left_out_from_then_on(server, either_model, refusal):
    server.script(refusal)
    turns = [Message.user("See?", Image(PICTURE.data_url))]
    await ask(either_model, *turns)
    await ask(either_model, *turns, Message.assistant("No."), Message.user("Go on."))
    assert [b"base64" in sent.body for sent in server.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("refusal", "kind"),
    [(error(500, "the image service is down"), "transient"), (error(413, "too many tokens"), "overflow")],
)
async def test_an_image_is_kept_when_it_is_not_to_blame(server, model, refusal, kind):
    server.script(refusal)
    assert (await fault_of(model, Message.user(Image(PICTURE.data_url)))).kind == kind

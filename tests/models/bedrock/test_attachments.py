import pytest
from msgspec.structs import replace

from stepwell.models import File, Image, Message, ToolCall, ToolResult, ToolSchema
from tests.models.bedrock import wire
from tests.models.helpers import ask, request

PNG = File(b"\x89PNG\r\n")
WAV = File(b"RIFF0000WAVE")


def pdf(name="lease.pdf"):
    return replace(File(b"%PDF-1.7", name=name), text="The rent is 900.")


def blocks(server, kind):
    messages = server.requests[-1].json["messages"]
    return [block[kind] for message in messages for block in message["content"] if kind in block]


def kinds(server):
    messages = server.requests[-1].json["messages"]
    return [
        [kind for block in each["content"] for kind in block if kind != "cachePoint"] for each in messages
    ]


@pytest.mark.parametrize(
    ("name", "taken"),
    [
        ("us.anthropic.claude-sonnet-4-6", [True, True, False]),
        ("amazon.nova-micro-v1:0", [False, False, False]),
        ("mistral.voxtral-small-24b-2507", [False, False, True]),
        ("maker.unknown-v1:0", [True, False, False]),
    ],
)
def test_what_each_family_accepts(named, name, taken):
    assert [named(name).accepts(file) for file in (PNG, pdf(), WAV)] == taken


def test_a_large_file_an_address_and_an_unknown_type_are_not_accepted(model):
    files = [replace(pdf(), size=4_500_001), replace(PNG, size=3_750_001), File("https://a.example/a.pdf")]
    assert not any(map(model.accepts, [*files, File(b"{}", name="a.json")]))


async def test_names_are_made_valid_and_unique_and_only_five_documents_are_sent(server, model):
    first = Message.user(pdf("Q3_report  v1.2.pdf"), pdf("契約.pdf"), pdf(""))
    second = Message.user(pdf("q3 report v1 2.pdf"), pdf("x" * 250), pdf("sixth.pdf"))
    await ask(model, first, Message.assistant("Read."), second)
    names = [document["name"] for document in blocks(server, "document")]
    assert names == ["Q3 report v1 2", "document", "document (2)", "q3 report v1 2 (2)", "x" * 190]
    assert "契約.pdf" in blocks(server, "text")[1] and "The rent is 900." in blocks(server, "text")[-1]
    assert kinds(server)[0] == ["document", "text"] * 3


async def test_claude_may_cite_unless_it_keeps_to_a_schema(server, model):
    asked = request(Message.user(pdf(), File(b"a,b", name="a.csv"), File(b"PK", name="b.docx")))
    await model.respond(asked, lambda _: None)
    documents = blocks(server, "document")
    assert [(x["format"], "citations" in x) for x in documents] == [
        ("pdf", True),
        ("txt", True),
        ("docx", False),
    ]
    assert documents[1]["source"] == {"text": "a,b"}
    await model.respond(replace(asked, output_schema={"type": "object", "properties": {}}), lambda _: None)
    assert all(x.keys() == {"name", "format", "source"} for x in blocks(server, "document"))


async def test_the_oldest_images_give_way_several_at_a_time(server, model):
    turns = [Message.user(*[PNG] * 20), Message.assistant("More."), Message.user(Image(PNG.data_url))]
    await ask(model, turns[0])
    assert kinds(server) == [["image"] * 20]
    await ask(model, *turns)
    assert kinds(server) == [["text"] * 5 + ["image"] * 15, ["text"], ["image"]]


async def test_what_cannot_be_sent_becomes_a_note(server, model):
    urls = ("https://a.example/a.png", "data:image/tiff;base64,AAAA", "data:image/png;base64,!")
    await ask(model, Message.user(*map(Image, urls), WAV))
    assert kinds(server) == [["text"] * 4] and urls[0] in blocks(server, "text")[0]


async def test_audio(server, named):
    await ask(named("mistral.voxtral-small-24b-2507"), Message.user("Who speaks?", WAV))
    assert blocks(server, "audio") == [{"format": "wav", "source": {"bytes": WAV.base64}}]


@pytest.mark.parametrize(
    ("name", "file", "expected"),
    [
        ("us.anthropic.claude-sonnet-4-6", PNG, [["toolResult"]]),
        ("us.anthropic.claude-sonnet-4-6", pdf(), [["toolResult"], ["text"], ["text", "document", "text"]]),
        ("qwen.qwen3-vl-235b-a22b", PNG, [["toolResult", "text", "image"]]),
        ("us.mistral.pixtral-large-2502-v1:0", PNG, [["toolResult"], ["text"], ["text", "image"]]),
    ],
)
async def test_a_tools_file_goes_where_the_model_takes_it(server, named, name, file, expected):
    call, result = Message.assistant(ToolCall("c", "get")), Message.user(ToolResult("c", "", (file,)))
    await ask(named(name), Message.user("Hi"), call, result, tools=(ToolSchema("get"),))
    assert kinds(server)[2:] == expected and file.base64.encode() in server.requests[0].body


async def test_a_document_that_is_refused_goes_again_as_its_text(server, model):
    server.script(wire.error(400, "messages.0.content.0.pdf.source: The PDF specified was not valid."))
    await ask(model, Message.user(pdf()))
    assert kinds(server) == [["text"]] and "The rent is 900." in blocks(server, "text")[0]

import pytest
from msgspec.structs import replace

from stepwell import Agent, File, Runtime
from stepwell.models import Citation, Message, ToolCall, ToolResult
from stepwell.models.anthropic import documents
from tests.models.anthropic import wire
from tests.models.anthropic.helpers import HI, SCHEMA, content, kinds, respond, sent
from tests.support.documents import pdf, png
from tests.support.sdk_types.anthropic import check

LEASE = File(pdf("The rent is 900."), name="lease.pdf")
NOTES = File(b"Nine.", name="notes.md")
CITED = {"citations": {"enabled": True}}


def read_notes() -> File:
    """Read the notes."""
    return NOTES


async def test_a_run_sends_documents_and_gets_citations_and_its_snapshot_is_valid(server, model):
    cited = wire.document_citation("notes.md", 1)
    server.script(
        wire.streamed(wire.use("read_notes")),
        wire.streamed(wire.said("At nine.", {**cited, "file_id": None})),
    )
    async with Runtime(Agent(model, tools=[read_notes]), store=":memory:") as runtime:
        result = await runtime.run(Message.user("When?", LEASE), thread="t")
        await runtime.run("Thanks.", thread="t")
        exported = (await runtime.snapshot("t")).to_anthropic()
    assert result.citations == (Citation(title="notes.md", quote="Nine."),)
    source = {"type": "base64", "media_type": "application/pdf", "data": LEASE.base64}
    assert content(server, 0)[1] == {"type": "document", "source": source, "title": "lease.pdf", **CITED}
    assert content(server, 2)[0]["content"][-1]["source"]["data"] == "Nine."
    assert content(server, 3) == [wire.said("At nine.", cited)]
    assert exported[:-1] == sent(server)["messages"]


@pytest.mark.parametrize(
    ("name", "file", "is_taken"),
    [
        ("claude-haiku-4-5", replace(LEASE, pages=100), True),
        ("claude-haiku-4-5", replace(LEASE, pages=101), False),
        ("claude-opus-5-5", replace(LEASE, pages=600), True),
        ("claude-opus-5-5", replace(LEASE, pages=601), False),
        ("claude-opus-5-5", replace(LEASE, size=documents.MAX_DOCUMENT_BYTES + 1), False),
        ("claude-opus-5-5", File("https://files.example/a.pdf"), True),
        ("claude-opus-5-5", File("http://files.example/a.pdf"), False),
        ("claude-opus-5-5", File("https://files.example/a.txt"), False),
        ("claude-opus-5-5", File(b"{}", name="a.json"), True),
        ("claude-opus-5-5", File(b"ID3", name="a.mp3"), False),
        ("small", LEASE, False),
        ("small", File(png()), True),
    ],
)
def test_what_is_accepted(named, name, file, is_taken):
    assert named(name).accepts(file) is is_taken


async def test_any_file_in_any_place_makes_a_valid_request(server, model):
    link, sound, blank = File("https://files.example/a.pdf"), File(b"ID3", name="a.mp3"), File(b" ", "a.txt")
    failed = Message.user(ToolResult("c1", "No.", (NOTES,), is_error=True))
    first = Message.user(link, File(png()), sound, blank, replace(LEASE, data=b""))
    await respond(model, first, Message.assistant(LEASE, ToolCall("c1", "look")), failed)
    assert kinds(content(server, 0)) == ["document", "image", "text", "text", "text"]
    assert content(server, 0)[0]["source"] == {"type": "url", "url": link.url}
    assert kinds(content(server, 1)) == ["text", "tool_use"]
    assert kinds(content(server, 2)) == ["tool_result", "text", "document"]


@pytest.mark.parametrize("size", [{"pages": 60}, {"size": 12_000_000}])
async def test_a_document_past_the_requests_allowance_goes_as_text(server, named, size):
    long = replace(LEASE, text="The rent.", **size)
    await respond(
        named("claude-haiku-4-5"), Message.user(long), Message.assistant("Read."), Message.user(long)
    )
    assert kinds(content(server, 0)) == ["document"]
    assert content(server) == [wire.said(long.as_text())]


async def test_a_citation_goes_back_only_while_its_document_is_there_and_may_be_cited(server, model):
    server.script(wire.whole(wire.said("At nine.", wire.document_citation("notes.md"))))
    answer = (await respond(model, Message.user(NOTES))).message
    for first, schema in [(HI, None), (Message.user(LEASE), None), (Message.user(NOTES), SCHEMA)]:
        await respond(model, first, answer, HI, output_schema=schema)
        assert content(server, 1) == [wire.said("At nine.")]
    assert "citations" not in content(server, 0)[0]


async def test_a_refused_document_is_sent_as_text(server, model):
    server.script(wire.error(400, "messages.0.content.0.pdf.source.base64.data: The PDF is not valid."))
    await respond(model, Message.user(replace(LEASE, text="The rent.")))
    assert "The rent." in content(server)[0]["text"]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "text", "text": "Hi", "novel": 1},
        {"type": "text", "text": 1},
        {"type": "novel"},
        {"type": "document", "source": {"type": "url"}},
        {"type": "document", "source": {"type": "url", "url": "u", "novel": 1}},
        wire.said("Hi", {**wire.document_citation("a"), "file_id": None}),
        wire.FOUND,
    ],
)
def test_the_validator_refuses_what_the_api_would(block):
    with pytest.raises(AssertionError):
        check({"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": [block]}]})

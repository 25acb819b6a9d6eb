"""A file is stored once, reaches each model in a form that it takes, and can be read again after a
compaction."""

import re
from pathlib import Path

import pytest

from stepwell import Agent, Capability, File, Image, Message, Runtime, Workflow, tool
from stepwell.errors import UsageError
from stepwell.kernel.format import files
from stepwell.models import ModelReply, Text
from stepwell.testing import call, crash_test
from tests.support.agents import Script
from tests.support.documents import pdf, png
from tests.support.runs import collect
from tests.support.windows import Windowed, agent_on, chatter, said

LEASE = pdf("The rent is 900 euros.", "Notice is three months.")


class Reader(Script):
    def accepts(self, file):
        return True


def lease():
    return File(LEASE, name="lease.pdf")


@pytest.mark.parametrize(
    ("given", "name", "media_type"),
    [
        ((LEASE,), "", "application/pdf"),
        ((png(), "a.jpg", "image/jpeg"), "a.jpg", "image/png"),
        ((b"a,b", "Sales.CSV"), "Sales.CSV", "text/csv"),
        ((b"x", "a\nb", "Text/Plain; charset=utf-8"), "a b", "text/plain"),
        (("https://files.example/a%20b.pdf?x=1",), "a b.pdf", "application/pdf"),
        (("data:text/markdown;base64,IyBIaQ",), "", "text/markdown"),
    ],
)
def test_its_name_and_type_come_from_what_is_given(given, name, media_type):
    assert (File(*given).name, File(*given).media_type) == (name, media_type)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("/etc/hostname", "never a path"),
        ("file:///etc/hostname", "never a path"),
        (Path("missing.pdf"), "is not a file"),
        ("data:application/pdf;base64,!!", "damaged"),
        (b"x" * 11, "the limit is 10"),
    ],
)
def test_what_is_no_file_is_refused(source, message, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    with pytest.raises(UsageError, match=message):
        File(source)


async def test_a_model_gets_the_file_if_it_accepts_it_and_its_text_otherwise(tmp_path):
    (path := tmp_path / "lease.pdf").write_bytes(LEASE)
    message, native, plain = Message.user("Summarise.", File(path)), Reader("Done."), Script("Done.")
    path.unlink()
    for model in (native, plain):
        await Agent(model).run(message)
    sent = native.requests[0].messages[0].parts[1]
    assert (sent.data, sent.name, sent.media_type, sent.pages) == (LEASE, "lease.pdf", "application/pdf", 2)
    assert "[Page 2]\nNotice is three months." in plain.requests[0].messages[0].text
    assert native.requests[0].tools == ()


@pytest.mark.parametrize(
    ("file", "note"),
    [
        (File(b"%PDF-1.4 cut", name="a.pdf"), "damaged"),
        (File(b"\0\1\2", name="a.bin"), "No text can be read"),
        (File(b"ID3", name="a.mp3"), "audio/mpeg"),
        (File(b"", name="a.txt"), "It is empty"),
        (File("https://files.example/a.pdf"), "https://files.example/a.pdf"),
    ],
)
async def test_a_file_with_no_text_leaves_a_note(file, note):
    model = Script("Done.")
    assert (await Agent(model).run(Message.user(file))).output == "Done."
    assert note in model.requests[0].messages[0].text


@pytest.mark.each_store
async def test_it_is_stored_once_and_is_whole_in_a_snapshot_a_fork_and_an_export(tmp_path):
    picture = Image(File(png(64)).data_url)

    def fetch():
        return {"lease": lease(), "photo": picture}

    model = Reader(call("fetch"), "One.", "Two.")
    async with Runtime(Agent(model, tools=[fetch])) as runtime:
        await runtime.run(Message.user(lease(), picture), thread="t")
        fork = await runtime.fork("t")
        lines = await collect(runtime.export("t"))
        await runtime.delete("t")
        await runtime.run("Again.", thread=fork)
        assert await runtime.verify() == []
    assert ["".join(lines).count(x.partition(",")[2][:400]) for x in (lease().data_url, picture.url)] == [
        1,
        1,
    ]
    [result] = model.results
    assert (result.text, result.images[0].data, result.images[1]) == (
        '{"lease":"[File 1]","photo":"[Image 2]"}',
        LEASE,
        picture,
    )
    async with Runtime(store=tmp_path / "other.db") as other:
        await other.import_(lines)
        first = (await other.snapshot("t")).messages[0]
    assert (first.parts[0].data, first.parts[1]) == (LEASE, picture)


async def test_added_history_may_hold_a_file():
    model = Script("", "Done.")
    async with Runtime(Agent(model)) as runtime:
        history = [Message.user(lease()), Message.assistant("Read.")]
        assert [await runtime.add_messages("t", history) for _ in range(2)] == [2, 0]
        await runtime.run("The rent?", thread="t")
    assert "900 euros" in said(model.requests[0])


async def test_a_reference_to_another_threads_file_is_refused():
    with pytest.raises(UsageError, match="has no content"):
        await Agent(Script()).run(Message.user(File(ref="file-1", size=5, media_type="text/plain")))


def test_a_name_with_no_suffix_does_not_hide_the_type_of_a_url():
    assert File("https://papers.example/a.pdf?v=2", name="Paper").media_type == "application/pdf"


@pytest.mark.parametrize("suffix", [r"-\d+-text", ""])
async def test_after_a_compaction_the_model_can_read_it_again(suffix):
    def read_again(request):
        return call("read_stored_text", ref=re.search(rf"'(file-\w+{suffix})'", said(request))[1])

    model = Windowed("Read.", *chatter(60), read_again, "Done.")
    agent = agent_on(model, 6000)
    await agent.run(Message.user("Read this.", lease()), thread="t")
    assert (await agent.run("Count.", thread="t")).output == "Done."
    assert "900 euros" not in said(model.turns[-2])
    assert "900 euros" in model.told[0]


async def test_a_compaction_with_no_file_offers_no_tool_to_read_one():
    model = Windowed(*chatter(60), "Done.")
    await agent_on(model, 6000).run("Count.")
    offered = {schema.name for request in model.turns for schema in request.tools}
    assert "search_this_thread" in offered and "read_stored_text" not in offered


async def test_a_file_that_is_too_large_for_the_window_is_read_in_parts():
    def search(request):
        return call(
            "read_stored_text", ref=re.search(r"'(file-[\w-]+-text)'", said(request))[1], search="needle"
        )

    model, text = Windowed(search, "Done."), "hay " * 50_000 + "needle 42"
    assert (
        await agent_on(model).run(Message.user("Find it.", File(text.encode(), "a.txt")))
    ).output == "Done."
    assert "needle 42" in model.told[0]


async def test_a_file_that_holds_what_is_to_be_redacted_is_withheld():
    async def redact(ctx, arguments, call):
        return await call(redact=lambda text: text.replace("900", "*"))

    model = Script(call("lease"), "Done.")
    await Agent(model, tools=[lease], around_tool=redact).run("Go.")
    assert "a file holds what is to be redacted" in model.told[0]


def test_no_crash_parts_a_result_from_its_file():
    model = Script(call("lease"), "Done.")

    def check(result):
        assert "900 euros" in model.told[0]

    crash_test(Agent(model, tools=[tool(lease, effect="read")]), Message.user("Go.", lease()), check=check)


async def test_a_file_that_is_made_by_keyword_is_read_like_any_other():
    model = Script("Done.")
    await Agent(model).run(
        Message.user(File(data=LEASE, name="lease.pdf"), File(url="data:text/plain,Hello"))
    )
    assert "900 euros" in said(model.requests[0])
    assert "follows.]\nHello" in said(model.requests[0])
    with pytest.raises(UsageError, match="never a path"):
        await Agent(model).run(Message.user(File(url="file:///lease.pdf")))


async def test_a_tool_cannot_leave_a_reference_to_what_its_thread_lacks():
    def relay():
        return File(ref="file-1", size=5, media_type="text/plain")

    model = Script(call("relay"), "Done.")
    async with Runtime(Agent(model, tools=[relay])) as runtime:
        await runtime.run("Go.", thread="t")
        assert len((await runtime.snapshot("t")).messages) == 4
    assert "has no content" in model.told[0]


async def test_a_file_in_a_models_reply_is_kept():
    model = Reader(ModelReply(Message("assistant", (lease(), Text("Here.")))), "Done.")
    async with Runtime(Agent(model)) as runtime:
        for text in ("Write.", "Again."):
            await runtime.run(text, thread="t")
        assert (await runtime.snapshot("t")).messages[1].parts[0].data == LEASE
    assert model.requests[-1].messages[1].parts[0].data == LEASE


@pytest.mark.parametrize(
    "file", [File(b"<!-- 4111 --><p>Hello", "a.html"), File("café,4111".encode("cp1252"), "a.csv")]
)
async def test_redaction_also_reads_what_extraction_leaves_out_of_a_text(file):
    async def redact(ctx, arguments, call):
        return await call(redact=lambda text: text.replace("4111", "*"))

    model = Script(call("fetch"), "Done.")
    await Agent(model, tools=[tool(lambda: file, name="fetch")], around_tool=redact).run("Go.")
    assert "a file holds what is to be redacted" in model.told[0]


async def test_after_tool_sees_files_and_images_as_the_tool_gave_them():
    picture, seen = Image(File(png(64)).data_url), []

    class Watch(Capability):
        def after_tool(self, ctx, arguments, result):
            seen.extend(result.images)

    fetch = tool(lambda: [lease(), picture], name="fetch")
    await Agent(Script(call("fetch"), "Done."), tools=[fetch], capabilities=[Watch()]).run("Go.")
    assert (seen[0].data, "900 euros" in seen[0].text, seen[1]) == (LEASE, True, picture)


async def test_a_workflow_says_that_it_cannot_pass_a_file_on():
    (flow := Workflow("flow")).tool(lease)
    with pytest.raises(UsageError, match="takes only text or JSON"):
        await flow.run(Message.user("Read.", lease()))
    result = await flow.run()
    assert (result.status, "a File is not JSON" in result.error) == ("failed", True)

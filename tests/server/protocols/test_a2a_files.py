"""Files, citations and direct replies over A2A."""

import pytest

from stepwell import Agent, File, Message
from stepwell.a2a import DirectReplies
from stepwell.kernel.format.messages import Citation, Text
from stepwell.models import ModelReply
from stepwell.server.protocols.a2a import files
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.server.protocols.test_a2a import MessageToDict, errors, folded, peer_of, sending, wire
from tests.support.runs import collect

LINK = "https://papers.invalid/a.pdf"
REPORT = wire.Part(raw=b"All is well.", filename="report.txt", media_type="text/plain")


def report():
    return [File(REPORT.raw, name="report.txt"), File(LINK)]


def reporter(*script):
    return Agent(ScriptedModel(script), name="reporter", tools=[report])


def contents(task):
    return [(x.artifact_id, *x.parts) for x in task.artifacts]


async def test_a_file_reaches_the_model_and_the_history_gives_it_back():
    sent = [REPORT, wire.Part(url=LINK), wire.Part(raw=bytes(9000), media_type="image/png")]

    def read(request):
        return request.messages[-1].text

    async with peer_of(Agent(FunctionModel(read), name="reader")) as peer:
        task = await peer.send(*sent, message_id="m1")
        assert "All is well." in task.artifacts[0].parts[0].text
        assert list((await peer.get(task)).history[0].parts) == sent
        assert (await peer.send(*sent, message_id="m1")).id == task.id


async def test_a_file_is_never_read_from_a_path(tmp_path):
    (path := tmp_path / "mine.txt").write_text("Mine.")
    async with peer_of(reporter("Hello.")) as peer:
        for url in (str(path), path.as_uri(), "http://papers.invalid/a.pdf"):
            with pytest.raises(errors.InvalidParamsError, match="https"):
                await peer.send(wire.Part(url=url, media_type="text/plain"))


async def test_the_files_that_tools_returned_follow_the_answer_once_each():
    link = wire.Part(url=LINK, filename="a.pdf", media_type="application/pdf")
    expected = [("answer", wire.Part(text="Here.")), ("file-1", REPORT), ("file-2", link)]
    async with peer_of(reporter(call("report"), call("report"), "Here.", "No more.")) as peer:
        task = await peer.send("Report.")
        assert contents(task) == expected
        assert contents(await folded(peer.stream("Report.")))[1:] == expected[1:]
        assert len((await peer.send("More?", context_id=task.context_id)).artifacts) == 1
        for has_files in (False, True):
            listed = await peer.list(context_id=task.context_id, include_artifacts=has_files)
            assert contents(listed.tasks[-1]) == (expected if has_files else [])


async def test_an_empty_answer_is_left_out_and_a_note_stands_for_a_file_past_the_limit(monkeypatch):
    async with peer_of(reporter(call("report"), "")) as peer:
        task = await peer.send("Report.")
        assert contents(task)[0] == ("file-1", REPORT)
        monkeypatch.setattr(files, "MAX_TOTAL_BYTES", 5)
        assert "report.txt is left out" in (await peer.get(task)).artifacts[0].parts[0].text


async def test_a_task_that_failed_gives_no_files():
    async with peer_of(reporter(call("report"))) as peer:
        task = await peer.send("Report.")
        assert (task.status.state, contents(task)) == (wire.TASK_STATE_FAILED, [])


async def test_citations_are_the_metadata_of_their_text():
    source = Citation(url=LINK, title="A paper", origin="them", opaque={"signature": "theirs"})
    reply = ModelReply(Message("assistant", (Text("It is so.", citations=(source,)),)))
    async with peer_of(reporter(reply)) as peer:
        task, streamed = await peer.send("Is it?"), await folded(peer.stream("Is it?"))
    for (part,) in (task.artifacts[0].parts, task.history[-1].parts, streamed.artifacts[0].parts):
        assert MessageToDict(part.metadata) == {"citations": [{"url": LINK, "title": "A paper"}]}


async def test_with_direct_replies_only_a_run_that_calls_a_tool_is_a_task():
    script = ScriptedModel(["Hello.", call("report"), "Here."])
    async with peer_of(Agent(script, name="chat", tools=[report], capabilities=[DirectReplies()])) as peer:
        (response,) = await collect(peer.plain.send_message(sending(["Hi."], None, {})))
        assert [part.text for part in response.message.parts] == ["Hello."]
        task = await peer.send("Report.", context_id=response.message.context_id)
        assert task.artifacts[0].parts[0].text == "Here."

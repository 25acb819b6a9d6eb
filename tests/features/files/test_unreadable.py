"""A file that cannot be read fails no thread. But it is logged, and a job can choose to fail on it."""

import pytest

from stepwell import Agent, File, Message, Runtime, Workflow, extract_text
from stepwell.errors import UnreadableFile, UsageError, install_hint
from stepwell.files import storing
from stepwell.files.extraction.process import NEEDS_EXTRA, Extracted
from stepwell.testing import ScriptedModel, call
from tests.support.documents import pdf, png

DAMAGED = File(b"%PDF-1.4 and nothing more", "bad.pdf")


@pytest.mark.parametrize("takes_it", [False, True])
async def test_a_damaged_file_from_a_tool_is_logged_once(caplog, takes_it):
    def fetch() -> File:
        return DAMAGED

    model = ScriptedModel([call("fetch"), call("fetch"), "Nothing."])
    model.accepts = lambda file: takes_it
    result = await Agent(model, tools=[fetch]).run("Go.", store=":memory:")
    (warning,) = caplog.messages
    assert result.output == "Nothing." and result.thread in warning and "'bad.pdf'. It is damaged." in warning


async def test_of_the_files_in_a_message_only_those_that_the_model_misses_are_logged(caplog):
    files = File(b"Tea", "a.txt"), File(png(), "b.png"), File(b"Sound", "c.mp3")
    await Agent(ScriptedModel(["Done."])).run(Message.user("Go.", *files), store=":memory:")
    (warning,) = caplog.messages
    assert "'c.mp3'. The model does not take it" in warning


def test_a_part_of_the_text_is_given_only_if_that_is_asked_for():
    half = File(pdf("Tea", ""))
    with pytest.raises(UnreadableFile, match=r"1 of its 2 page.*partial=True"):
        extract_text(half)
    assert "Tea" in extract_text(half, partial=True)


@pytest.mark.parametrize("file", [DAMAGED, File(png()), File(b"", "empty.txt")])
def test_a_file_with_no_text_raises(file):
    with pytest.raises(UnreadableFile):
        extract_text(file, partial=True)


@pytest.mark.parametrize("given", ["a.pdf", File("https://a.example/a.pdf")])
def test_only_a_file_with_its_content_is_taken(given):
    with pytest.raises(UsageError, match="holds its content"):
        extract_text(given)


def test_a_missing_extra_raises_with_its_command(monkeypatch):
    monkeypatch.setattr(storing, "_extracted", lambda *_: Extracted(problem=NEEDS_EXTRA))
    with pytest.raises(UnreadableFile) as raised:
        extract_text(File(b"PK", "a.docx"))
    assert str(raised.value).endswith(install_hint("documents"))


async def test_a_bad_document_fails_only_its_own_item_and_leaves_nothing_in_doubt():
    def read(name: str) -> str:
        return extract_text(DAMAGED if name == "bad" else File(b"Tea"))

    flow = Workflow("all")
    flow.map(flow.input, read)
    async with Runtime(flow, store=":memory:") as runtime:
        assert (await runtime.run(["good"])).output == ["Tea"]
        result = await runtime.run(["good", "bad"])
    assert result.reason == "node_failed" and "It is damaged." in result.error and not result.unknown_calls

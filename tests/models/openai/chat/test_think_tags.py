import pytest

from stepwell.models import Reasoning
from stepwell.models.openai.chat.reply import ChatReader
from tests.models.helpers import ask, read_events
from tests.support.model_server import chunk, text


@pytest.mark.parametrize(
    ("content", "thought", "answer"),
    [
        ("\n<think>1 < 2 </b></think>\n\nYes. ", "1 < 2 </b>", "Yes. "),
        ("<think>Hm.</think>Use <think>.</think>", "Hm.", "Use <think>.</think>"),
        ("<think>Cut off </th", "Cut off </th", ""),
        ("Write <think>this</think>.", "", "Write <think>this</think>."),
        (" <thin", "", " <thin"),
        ("<thing>", "", "<thing>"),
    ],
)
def test_a_leading_block_is_reasoning_wherever_the_stream_splits_it(content, thought, answer):
    for pieces in ([*content], *([content[:at], content[at:]] for at in range(len(content)))):
        message = read_events(ChatReader, *(chunk(content=each) for each in pieces), chunk("stop")).message
        assert "".join(part.text for part in message.parts if isinstance(part, Reasoning)) == thought
        assert message.text == answer


def test_a_tag_is_text_when_the_server_separates_reasoning_itself():
    reply = read_events(ChatReader, chunk(reasoning="Hm."), chunk("stop", content="<think>a</think>"))
    assert reply.message.text == "<think>a</think>"


async def test_the_block_goes_back_to_the_model_that_wrote_it(server, model):
    server.script(text("<think>Hm.</think>\n\nYes."))
    await ask(model, (await ask(model)).message)
    assert server.requests[1].json["messages"][0]["content"] == "<think>Hm.</think>\n\nYes."

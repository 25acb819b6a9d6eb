"""Writes a thread's turns as a list that a provider's SDK takes.

The turns alternate, and a user turn opens with the results of the calls before it.
"""

from collections.abc import Iterable

import msgspec

from stepwell.kernel.format.messages import Message, Transcript
from stepwell.kernel.format.model import ModelRequest
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic.conversation import write_conversation
from stepwell.models.openai.chat.request import encode_request
from stepwell.models.openai.presets import PRESETS, with_audio
from stepwell.models.openai.writing import Target


def to_openai(messages: Iterable[Message]) -> list[dict[str, Json]]:
    """Return the Chat Completions messages that a model is sent.

    OpenAI takes no reasoning, so it is left out. A file that it does not take is given as text.
    """
    request = ModelRequest("", Transcript(list(messages)))
    body = encode_request(request, model="", target=Target("export", with_audio(PRESETS["openai"].dialect)))
    written: list[dict[str, Json]] = msgspec.json.decode(body)["messages"]
    return written


def to_anthropic(messages: Iterable[Message]) -> list[dict[str, Json]]:
    """Return the messages that a model is sent through Anthropic's Messages API."""
    return write_conversation(list(messages))

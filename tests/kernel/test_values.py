import inspect
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.kernel import Action, Input, Message, Record, decode, encode
from stepwell.kernel.format.messages import Transcript, parse_arguments
from stepwell.kernel.format.values import clean, storable


def test_every_tag_is_spelled_out_so_that_a_class_can_be_renamed():
    for kind in [*get_args(Input), *get_args(Record), *get_args(Action)]:
        assert f'tag="{kind.__struct_config__.tag}"' in inspect.getsource(kind)


@pytest.mark.parametrize("kind", [*get_args(Input), *get_args(Record), *get_args(Action)])
def test_what_crosses_the_kernel_is_immutable(kind):
    assert kind.__struct_config__.frozen


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_can_be_stored(text):
    message = storable(Message.user(text))
    assert decode(encode(message), Message) == message
    assert clean(message.text) == message.text


def test_cleaning_loses_nothing():
    assert clean("a\0b \ud83d c") == "a\0b \\ud83d c"
    assert clean("\ud83d" + "\ude00") == "😀"


def test_a_transcript_does_not_change_when_its_list_does():
    turns = [Message.user("a"), Message.assistant("b"), Message.user("c")]
    view, before = Transcript(turns), list(turns)
    turns[-1] = Message.user("c", "more")
    turns.append(Message.assistant("d"))
    assert (list(view), view[-1], view[1:], len(view)) == (before, before[-1], before[1:], 3)


@pytest.mark.parametrize(
    "text", ["[]", "{", '{"a": NaN}', '{"a": "\\ud800"}', '{"a":' * 200 + "1" + "}" * 200]
)
def test_arguments_that_cannot_be_held_are_refused(text):
    with pytest.raises(ValueError, match="the arguments are"):
        parse_arguments(text)

from hypothesis import given
from hypothesis import strategies as st

from stepwell.kernel import Kernel, Message, ToolCall, inputs
from stepwell.kernel.core import history
from stepwell.kernel.core.state import State
from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.messages import Text, ToolResult

their_ids = st.sampled_from(["", "a", "b"])
texts = st.builds(Text, st.sampled_from(["x", "y"]))
calls = st.builds(ToolCall, their_ids, st.just("tool"))
results = st.builds(ToolResult, their_ids, st.just("the result"))
messages = st.one_of(
    st.lists(texts | results, max_size=3).map(lambda parts: Message.user(*parts)),
    st.lists(texts | calls, max_size=3).map(lambda parts: Message.assistant(*parts)),
)


@given(st.lists(messages, max_size=8), st.integers(0, 8))
def test_any_history_brought_in_any_two_pieces_is_valid_to_send_and_whole(history, cut):
    kernel = Kernel()
    kernel.feed(inputs.Opened("t", "n"))
    for piece in (history[:cut], history, history):
        kernel.feed(inputs.AddMessages(tuple(piece)))

    asked, seen = [], []
    for index, turn in enumerate(kernel.state.turns):
        assert turn.role == ("user", "assistant")[index % 2]
        assert [result.call_id for result in turn.results] == asked
        assert list(turn.parts[: len(asked)]) == turn.results
        asked = [call.id for call in turn.calls]
        seen += asked
    assert not asked
    assert len(set(seen)) == len(seen) == sum(len(message.calls) for message in history)
    assert repr(kernel.state.turns).count("the result") == sum(len(message.results) for message in history)


def test_a_threads_own_unknown_call_outlasts_a_relatives_repeat_that_is_settled():
    state = State(thread="own")
    own, repeat = (
        UnknownOutcome(
            call_id=name, tool="pay", effect="write", fingerprints=("f",), idempotency_key="k", thread=name
        )
        for name in ("own", "sibling")
    )
    history.keep_unknown(state, (own, repeat))
    history.forget_unknown(state, "sibling")
    assert state.unknown_outcomes["f"] == own

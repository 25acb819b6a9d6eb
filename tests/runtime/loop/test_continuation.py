"""A reply that is cut off or paused goes on. Every model here is scripted."""

from stepwell import Agent, Limits, Runtime
from stepwell.testing import call
from tests.support.streaming import Streamer, finished


async def test_truncated_text_is_continued_and_joined_also_when_read_back():
    model = Streamer(finished("truncated", "One, "), finished("truncated", "two, "), "three.")
    result = await Agent(model).run("Count.")
    async with Runtime() as runtime:
        assert result.output == (await runtime.result(result.run_id)).output == "One, two, three."
    *_, said, notice = model.requests[2].messages
    assert (said.text, notice.role) == ("two, ", "user")


async def test_continuing_is_bounded_and_a_successor_goes_on_from_there():
    model = Streamer(*[finished("truncated", "la ")] * 4, "end.")
    agent = Agent(model)
    result = await agent.run("Sing.", thread="t")
    assert (result.reason, result.text, len(model.requests)) == ("output_limit", "la " * 4, 4)
    assert (await agent.run(thread="t", continue_run_id=result.run_id)).output == "la la la la end."


async def test_a_truncated_reply_with_no_text_is_not_asked_for_again():
    model = Streamer(finished("truncated"))
    assert ((await Agent(model).run("Think.")).reason, len(model.requests)) == ("output_limit", 1)


async def test_a_paused_reply_is_sent_back_as_the_last_turn():
    model = Streamer(finished("paused", "Searching. "), finished("paused", "More. "), "Found.")
    assert (await Agent(model).run("Find it.")).output == "Searching. More. Found."
    assert [turn.role for turn in model.requests[2].messages] == ["user", "assistant"]
    assert model.requests[2].messages[-1].text == "Searching. More. "


async def test_endless_pausing_is_bounded():
    model = Streamer(finished("paused", "Wait. "))
    result = await Agent(model, limits=Limits(steps=9)).run("Find it.")
    assert (result.reason, len(model.requests)) == ("step_limit", 9)


async def test_a_typed_answer_may_span_a_continuation():
    model = Streamer(finished("truncated", '{"answer": [1, '), "2]}", is_native=True)
    assert (await Agent(model, output_type=list[int]).run("Count.")).output == [1, 2]


async def test_text_before_a_call_is_not_part_of_the_answer():
    model = Streamer(finished("truncated", "Let me "), ["look.", call("look")], "Seen.")
    assert (await Agent(model).run("Look.")).output == "Seen."

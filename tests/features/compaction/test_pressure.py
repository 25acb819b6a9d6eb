"""What is done when the window is full, and what always stays."""

import asyncio

import pytest
from pydantic import BaseModel

from stepwell import Message, Runtime
from stepwell.kernel.format.messages import Image
from stepwell.kernel.format.model import ModelFault, ModelReply
from stepwell.kernel.format.run_result import FINAL_TOOL
from stepwell.kernel.records import Compacted, Trimmed
from stepwell.models import ModelError
from stepwell.testing import call, crash_test_async
from tests.support.agents import records as stored
from tests.support.runs import Gate, records, texts
from tests.support.windows import TASK, Windowed, agent_on, chatter, fetches, prose, said, tokens


async def stages():
    return [record.stage for record in await stored("t", Compacted | Trimmed)]


def held_at(gate, reply="So far, so good."):
    async def hold(request):
        await gate.pass_through()
        return reply

    return hold


async def test_nothing_is_done_until_the_window_is_full():
    await agent_on(Windowed(*fetches(20), "done")).run(TASK, thread="t")
    assert await stages() == []


@pytest.mark.parametrize(
    ("steps", "stage"),
    [
        ([*chatter(4, 1000), *chatter(5, start=4)], "trim"),
        (fetches(32, 130), "reference"),
        (chatter(42), "summarise"),
    ],
    ids=["trim", "reference", "summarise"],
)
async def test_the_cheapest_stage_that_is_enough_frees_a_lot(steps, stage):
    model = Windowed(*steps, "done", window=8000)
    assert (await agent_on(model, 8000).run(TASK, thread="t")).output == "done"
    assert (await stages(), bool(model.summaries), model.refused) == ([stage], stage == "summarise", [])
    sizes = list(map(tokens, model.turns))
    assert sizes[sizes.index(max(sizes)) + 1] < 8000 / 2


async def test_the_task_and_the_latest_turn_are_in_every_request():
    model = Windowed(*chatter(100), "done", window=4000)
    await agent_on(model, instructions="Be exact.").run(TASK, thread="t")
    assert len(model.summaries) > 3
    for step, request in enumerate(model.turns[1:]):
        assert (request.system, said(request).count(TASK)) == ("Be exact.", 1)
        assert f"Remark{step}x {prose(100, step)}" in said(request)


async def test_the_task_that_stays_is_that_of_the_current_run():
    model = Windowed("first", *chatter(40), "done")
    await agent_on(model).run("Paint the fence.", thread="t")
    await agent_on(model).run(TASK, thread="t")
    assert TASK in said(model.turns[-1])
    assert "Paint the fence." not in said(model.turns[-1])


async def test_a_task_of_a_third_of_the_window_stays_whole():
    task = f"{prose(400, 1)} The code is heron. {prose(400, 2)}"
    model = Windowed(*chatter(30), "done", window=4000)
    await agent_on(model).run(task, thread="t")
    assert all(task in said(request) for request in model.turns)


async def test_an_image_in_the_task_stays_if_it_fits():
    image = Image("data:image/png;base64,AAAA")
    model = Windowed(*chatter(100), "done", window=16_000)
    await agent_on(model, 16_000).run(Message.user(TASK, image), thread="t")
    assert model.summaries
    assert image in model.turns[-1].messages[0].parts


@pytest.mark.parametrize("count", [12, 40])
async def test_parallel_results_that_together_overfill_the_window_are_all_answered(count):
    model = Windowed(fetches(count, 400), "done", window=8000)
    assert (await agent_on(model, 8000).run(TASK, thread="t")).output == "done"
    assert (len(model.told), model.refused) == (count, [])


async def test_a_thread_goes_on_after_a_turn_that_cannot_fit():
    model = Windowed(fetches(60, 100), "done", window=2000)
    agent = agent_on(model, 2000)
    assert (await agent.run(TASK, thread="t")).output == "done"
    assert TASK in said(model.turns[-1])


async def test_each_summary_builds_on_the_last_and_its_tokens_count():
    model = Windowed(*chatter(70), "done", window=4000, summary=lambda request: f"Summary{request.turn}x")
    result = await agent_on(model).run(TASK, thread="t")
    first, second, *_ = model.summaries
    assert f"Summary{first.turn}x" in said(second)
    assert f"Summary{model.summaries[-1].turn}x" in said(model.turns[-1])
    assert result.usage == model.usage


async def test_the_summariser_is_given_and_may_give_only_so_much():
    model = Windowed("done", window=4000, summary=prose(20_000))
    history = [make(prose(50, n)) for n in range(500) for make in (Message.user, Message.assistant)]
    async with Runtime(agent_on(model)) as runtime:
        await runtime.add_messages("t", history)
        assert (await runtime.run(TASK, thread="t")).output == "done"
    (request,) = model.summaries
    assert tokens(request) + request.settings.max_tokens <= 4000
    assert (tokens(model.turns[0]) < 2000, model.refused) == (True, [])


def raising(error):
    def fail(request):
        raise error

    return fail


@pytest.mark.parametrize(
    "summary",
    [
        raising(ModelError(ModelFault("transient", "Busy."))),
        raising(RuntimeError("Broken.")),
        " ",
        call("fetch", number=1, words=1),
        ModelReply(Message.assistant("I will not."), finish="refused"),
    ],
    ids=["fault", "exception", "blank", "call", "refusal"],
)
async def test_if_the_summariser_fails_the_run_goes_on_with_a_summary_made_without_it(summary):
    model = Windowed(*chatter(30), "done", window=4000, summary=summary)
    assert (await agent_on(model).run(TASK, thread="t")).output == "done"
    assert set(await stages()) == {"drop"}
    assert "Tools called: fetch" in said(model.turns[-1])


async def test_a_summary_made_without_a_model_does_not_lose_the_last_real_one():
    real = f"{prose(100, 1)} The code is heron. {prose(100, 2)}"
    answers = iter([real])
    model = Windowed(*chatter(50), "done", summary=lambda request: next(answers, ""))
    await agent_on(model).run(TASK, thread="t")
    assert (await stages())[:2] == ["summarise", "drop"]
    assert real in said(model.turns[-1])


async def test_a_dead_connection_does_not_cost_the_summary():
    answers = iter([raising(ModelError(ModelFault("stale", "Connection reset.")))])
    model = Windowed(*chatter(30), "done", summary=lambda request: next(answers, lambda _: "Fine.")(request))
    await agent_on(model).run(TASK, thread="t")
    assert set(await stages()) == {"summarise"}


async def test_cancelling_during_a_summary_leaves_a_thread_that_goes_on():
    gate = Gate()
    model = Windowed(*chatter(30), "done", window=4000, summary=held_at(gate))
    async with Runtime(agent_on(model)) as runtime:
        await runtime.submit(TASK, thread="t")
        running = asyncio.create_task(runtime.run(thread="t"))
        await gate.reached()
        assert (await runtime.cancel("t")).status == (await running).status == "cancelled"
        gate.open()
        assert (await runtime.run("Go on.", thread="t")).output == "done"
        assert await runtime.verify() == []


async def test_a_crash_anywhere_around_a_summary_changes_nothing():
    model = Windowed(*chatter(5, 200), "done", window=2000)

    def check(result):
        assert (result.output, model.refused) == ("done", [])
        assert TASK in said(model.turns[-1])
        assert "So far, so good." in said(model.turns[-1])

    await crash_test_async(lambda: agent_on(model, 2000), TASK, check=check)


async def test_a_message_that_steers_during_a_summary_is_read_and_stays():
    gate = Gate()
    model = Windowed(*chatter(70), "done", window=4000, summary=held_at(gate))
    async with Runtime(agent_on(model)) as runtime:
        running = asyncio.create_task(runtime.run(TASK, thread="t"))
        await gate.reached()
        before = len(model.turns)
        await runtime.submit("Skip the blue ones.", thread="t", on_busy="steer")
        await runtime.add_messages("t", [])  # Returns once the thread has read its mail.
        gate.open()
        assert (await running).output == "done"
    assert all(TASK in said(request) for request in model.turns)
    assert all(said(request).count("Skip the blue ones.") == 1 for request in model.turns[before:])


async def test_an_answer_that_is_continued_across_a_compaction_is_whole():
    pieces = [f"{prose(350, number)} " for number in range(3)]
    cut = [ModelReply(Message.assistant(piece), finish="truncated") for piece in pieces]
    model = Windowed(*chatter(12), *cut, "The end.", window=4000)
    assert (await agent_on(model).run(TASK, thread="t")).output == "".join(pieces) + "The end."
    assert model.summaries[0].turn > 12


async def test_typed_output_survives_compaction_and_is_not_asked_of_the_summariser():
    class Count(BaseModel):
        crates: int

    model = Windowed(*chatter(30), call(FINAL_TOOL, crates="x"), call(FINAL_TOOL, crates=7), window=4000)
    assert (await agent_on(model, output_type=Count).run(TASK, thread="t")).output == Count(crates=7)
    assert {(request.tools, request.output_schema) for request in model.summaries} == {((), None)}


@pytest.mark.parametrize("words", [100, 1500], ids=["short", "trimmed"])
@pytest.mark.parametrize("how", ["with the new message", "without it"])
async def test_a_client_that_resends_its_whole_history_adds_only_what_is_new(how, words):
    model = Windowed(lambda request: f"Answer{request.turn}x {prose(words, request.turn)}", window=4000)
    history = []
    async with Runtime(agent_on(model)) as runtime:
        for number in range(2000 // words + 4):
            history.append({"role": "user", "content": f"Question{number}x {prose(words // 2, number)}"})
            if how == "with the new message":
                assert await runtime.add_messages("t", history) == 1
                result = await runtime.run(
                    history[-1]["content"], thread="t", messages_already_persisted=True
                )
            else:
                assert await runtime.add_messages("t", history[:-1]) == 0
                result = await runtime.run(history[-1]["content"], thread="t")
            history.append({"role": "assistant", "content": result.output})
        assert await records(runtime, "t", Compacted)
        assert await texts(runtime, "t") == [message["content"] for message in history]

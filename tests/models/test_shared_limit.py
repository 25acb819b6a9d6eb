import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import Agent
from stepwell.errors import UsageError
from stepwell.kernel.format.messages import Message, Transcript
from stepwell.kernel.format.model import ModelFault, ModelReply, ModelRequest, Usage
from stepwell.models import Model, ModelError, shared_limit
from stepwell.models.prices import price_of
from stepwell.models.shared_limit import Limited

REPLY = ModelReply(Message.assistant("Done."))


class Held:
    """A scripted model whose calls end when the test says so."""

    name = "held"

    def __init__(self):
        self.calls = {}

    async def respond(self, request, on_delta):
        self.calls[request.system] = asyncio.get_running_loop().create_future()
        return await self.calls[request.system]

    async def finish(self, label):
        self.calls.pop(label).set_result(REPLY)
        await settle()

    async def fail(self, label, retry_after=None, kind="throttled"):
        self.calls.pop(label).set_exception(ModelError(ModelFault(kind, "Slow down.", retry_after)))
        await settle()


async def settle():
    """Let every task that can go on do so. No time has to pass."""
    for _ in range(10):
        await asyncio.sleep(0)


def ask(model, label="", background=False):
    request = ModelRequest(label, Transcript([Message.user("Hi")]), background=background)
    return model.respond(request, lambda _: None)


@pytest.fixture
async def start():
    tasks = []

    async def start(model, labels, background=False):
        started = [asyncio.create_task(ask(model, label, background)) for label in labels]
        tasks.extend(started)
        await settle()
        return started

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
async def advance(monkeypatch):
    """Stops the limit's clock and the loop's, and moves them together."""
    loop = asyncio.get_running_loop()
    now = [float(int(loop.time()) + 1)]
    monkeypatch.setattr(shared_limit, "monotonic", lambda: now[0])
    monkeypatch.setattr(loop, "time", lambda: now[0])

    async def advance(seconds):
        now[0] += seconds
        await settle()

    return advance


async def test_calls_wait_foreground_first_then_in_order(start):
    held = Held()
    model = Limited(held, concurrency=2)
    await start(model, "abcd", background=True)
    await start(model, "ef")
    for finished, in_flight in zip("abef", ["be", "ef", "fc", "cd"], strict=True):
        await held.finish(finished)
        assert list(held.calls) == list(in_flight)


@pytest.mark.parametrize("turns_before_the_cancel", range(5))
async def test_a_waiter_cancelled_as_its_turn_comes_passes_it_on(start, turns_before_the_cancel):
    held = Held()
    _, second, _ = await start(Limited(held, concurrency=1), "abc")
    held.calls["a"].set_result(REPLY)
    for _ in range(turns_before_the_cancel):
        await asyncio.sleep(0)
    second.cancel()
    await settle()
    assert "c" in held.calls


async def test_a_cancelled_or_failed_holder_frees_its_slot_and_slows_nobody(start):
    held = Held()
    first, *_ = await start(Limited(held, concurrency=1), "abcd")
    first.cancel()
    await settle()
    await held.fail("b", 30, kind="transient")
    held.calls["c"].set_exception(ValueError())
    await settle()
    assert "d" in held.calls


async def test_one_rate_limit_pauses_every_call_then_concurrency_halves_and_recovers(start, advance):
    held = Held()
    await start(Limited(held, concurrency=4), map(str, range(40)))
    for label in "012":
        await held.fail(label, 10)
    await held.finish("3")
    await advance(9)
    assert not held.calls
    await advance(1)
    in_flight = []
    for _ in range(11):
        in_flight.append(len(held.calls))
        await held.finish(next(iter(held.calls)))
    assert in_flight == [2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 4]


async def test_with_no_stated_wait_the_pause_doubles_to_a_limit_until_a_call_succeeds(start, advance):
    held = Held()
    tasks = await start(Limited(held, concurrency=1), "abcdefghi")
    for label, task, seconds in zip("abcdefg", tasks, [1, 2, 4, 8, 16, 30, 30], strict=False):
        await held.fail(label)
        assert task.exception().fault == ModelFault("throttled", "Slow down.", seconds)
        assert not held.calls
        await advance(seconds)
    await held.finish("h")
    await held.fail("i")
    assert tasks[-1].exception().fault.retry_after == 1


async def test_a_long_pause_hands_calls_back_with_the_time_left(start, advance):
    held = Held()
    model = Limited(held, concurrency=2)
    _, in_flight, waiting = await start(model, "abc")
    await held.fail("a", 3600)
    assert waiting.exception().fault.retry_after == 3600
    await advance(600)
    await held.fail("b", 1)
    [late] = await start(model, "d")
    for task in (in_flight, late):
        assert (task.exception().fault.kind, task.exception().fault.retry_after) == ("throttled", 3000)
    await advance(2999)
    await start(model, "e")  # A timer that fires a little early costs no retry.
    await advance(1)
    assert list(held.calls) == ["e"]


async def test_a_long_pause_parks_a_run(start):
    held = Held()
    model = Limited(held, concurrency=1)
    await start(model, "a")
    await held.fail("a", 3600)
    result = await Agent(model).run("Hi", store=":memory:")
    assert result.status == "waiting"
    assert not held.calls


async def test_each_queue_is_bounded(start, monkeypatch):
    monkeypatch.setattr(shared_limit, "MAX_WAITING_CALLS", 2)
    model = Limited(Held(), concurrency=1)
    *waiting, refused = await start(model, "abcd", background=True)
    waiting += await start(model, "e")
    assert refused.exception().fault.kind == "throttled"
    assert not any(task.done() for task in waiting)


def test_the_limit_holds_across_threads_and_event_loops():
    lock, in_flight, seen = threading.Lock(), set(), []
    full = threading.Event()

    class Counting:
        name = "counting"

        async def respond(self, request, on_delta):
            with lock:
                in_flight.add(request.system)
                seen.append(len(in_flight))
                if len(in_flight) == 3:
                    full.set()
            await asyncio.to_thread(full.wait)
            with lock:
                in_flight.remove(request.system)
            return REPLY

    model = Limited(Counting(), concurrency=3)

    async def many(thread):
        await asyncio.gather(*(ask(model, f"{thread}.{index}", index % 2 == 0) for index in range(50)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda thread: asyncio.run(many(thread)), range(4)))
    assert (len(seen), max(seen)) == (200, 3)


async def test_a_waiter_whose_loop_was_closed_does_not_block_the_queue(start):
    held = Held()
    model = Limited(held, concurrency=1)
    await start(model, "a")

    def abandon():
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)
        task = loop.create_task(ask(model, "b"))
        loop.run_until_complete(settle())
        loop.close()
        return task

    abandoned = await asyncio.to_thread(abandon)
    await start(model, "c")
    await held.finish("a")
    assert list(held.calls) == ["c"]
    assert not abandoned.done()


def test_it_has_the_name_and_the_optional_methods_of_its_model():
    inner = Held()
    plain = Limited(inner, concurrency=1)
    assert isinstance(plain, Model)
    assert not hasattr(plain, "supports_output")
    assert price_of(plain) is None
    inner.price, inner.supports_output = (lambda usage: 3.0), bool
    full = Limited(inner, concurrency=1)
    assert (full.name, price_of(full)(Usage(), 0), full.supports_output({})) == ("held", 3, False)
    assert Limited("openai:gpt-4o", concurrency=1).name == "openai:gpt-4o"


@pytest.mark.parametrize(("model", "concurrency"), [(Held(), 0), (Held(), 1.5), (None, 1), ("nope", 1)])
def test_bad_arguments_are_refused(model, concurrency):
    with pytest.raises(UsageError):
        Limited(model, concurrency=concurrency)

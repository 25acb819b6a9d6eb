"""A tool keeps its gate and its other options, however it is wrapped or called."""

import asyncio
import functools
import inspect
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from stepwell import Agent, Approve, Context, Workflow, tool
from stepwell.errors import UsageError
from stepwell.testing import FunctionModel, call

paid = []


@pytest.fixture(autouse=True)
def _nothing_paid():
    paid.clear()


@tool(requires_approval=True)
def refund(order: str, euros: int = 90) -> str:
    paid.append(order)
    return "Refunded."


def agent_with(function, **arguments):
    def reply(request):
        results = request.messages[-1].results
        return results[0].text if results else call(request.tools[0].name, **arguments)

    return Agent(FunctionModel(reply), tools=[function])


async def run(function, **arguments):
    return await agent_with(function, **arguments).run("Go.", store=":memory:")


async def assert_gated(function):
    agent = agent_with(function, order="A77")
    (item,) = (await agent.run("Go.", store=":memory:")).pending
    assert (item.kind, paid) == ("approval", [])
    result = await agent.run(decisions=[Approve(item.id)], store=":memory:")
    assert (result.text, paid) == ("Refunded.", ["A77"])
    return item


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def threaded(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return await asyncio.to_thread(function, *args, **kwargs)

    return wrapper


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


class Proxy:
    """It passes for what it wraps, as the decorators of `wrapt` do."""

    def __init__(self, function):
        self.__wrapped__, self.calls = function, 0

    @property
    def __class__(self):
        return type(self.__wrapped__)

    def __getattr__(self, name):
        return getattr(self.__wrapped__, name)

    def __call__(self, *args, **kwargs):
        self.calls += 1
        return self.__wrapped__(*args, **kwargs)


class Holder:
    __slots__ = ("target",)

    def __init__(self, target):
        self.target = target

    def __call__(self, order: str):
        return self.target(order)


def bare(function):
    def wrapper(**arguments):
        return function(**arguments)

    return wrapper


def apply(function, order: str):
    return function(order)


def helper(order):
    return [refund(order) for _ in range(1)][0]  # noqa: RUF015


def in_a_pool(order: str):
    with ThreadPoolExecutor() as pool:
        return pool.submit(refund, order).result()


shop = SimpleNamespace(desk=SimpleNamespace(give_back=refund))


@pytest.mark.parametrize(
    "wrap",
    [
        logged,
        threaded,
        Counted,
        Proxy,
        staticmethod,
        functools.cache,
        functools.partial,
        lambda inner: functools.partial(inner, euros=5),
        lambda inner: functools.partial(threaded(logged(functools.cache(inner)))),
        lambda inner: tool(logged(inner), timeout=5),
        lambda inner: logged(tool(tool(logged(inner), effect="idempotent"), description="Other.")),
    ],
)
async def test_a_wrapped_tool_keeps_its_gate(wrap):
    assert (await assert_gated(wrap(refund))).reason == "refund requires approval."


@pytest.mark.parametrize(
    "function",
    [
        bare(refund),
        logged(bare(logged(refund))),
        Holder(refund),
        functools.partial(apply, refund),
        in_a_pool,
        lambda order: refund(order),
        lambda order: helper(order),
        lambda order: shop.desk.give_back(order),
        lambda order, *, target=refund: target(order),
    ],
)
async def test_a_tool_whose_code_names_a_gated_tool_is_gated(function):
    item = await assert_gated(tool(function, name="settle"))
    assert item.reason == "settle calls refund, which requires approval."


async def test_the_gated_tool_may_be_declared_after_the_tool_that_calls_it():
    @tool
    def settle(order: str):
        return later(order)

    later = tool(refund, name="later")
    await assert_gated(settle)


@pytest.mark.parametrize("wrap", [lambda function: function, threaded])
async def test_a_gated_tool_that_is_looked_up_by_another_tool_refuses_to_run(wrap):
    actions = {"refund": refund}

    def dispatch(action: str):
        return actions[action]("A77")

    result = await run(wrap(dispatch), action="refund")
    assert "refund requires approval, so it was not run when dispatch called it" in result.text
    assert paid == []


async def test_an_approved_tool_may_call_a_gated_one():
    actions = {"refund": refund}
    await assert_gated(tool(lambda order: actions["refund"](order), name="settle", requires_approval=True))


async def test_a_tool_that_only_mentions_a_gated_one_or_calls_its_function_is_not_gated():
    def describe():
        Agent(FunctionModel(lambda request: "Hello."), tools=[refund])
        return f"{refund.name}: {refund.function('A77')}"

    assert (await run(describe)).text == "refund: Refunded."


async def test_a_gate_is_lifted_only_by_saying_so():
    assert (await run(tool(logged(refund), requires_approval=False), order="A77")).text == "Refunded."


def test_outside_a_run_a_gated_tool_is_a_plain_function():
    assert (refund("A1"), logged(refund)("A2"), paid) == ("Refunded.", "Refunded.", ["A1", "A2"])


async def test_a_proxy_is_called_and_not_passed_over():
    await assert_gated(proxy := Proxy(refund))
    assert proxy.calls == 1


async def test_a_wrapper_keeps_the_other_options():
    @tool(name="send", description="Send it.", effect="idempotent", timeout=7, on_unknown="tell_model")
    def post(order: str, euros: int): ...

    def pay(order: str, euros: int):
        raise ConnectionError

    wrapped = tool(logged(post))
    assert (wrapped.spec, wrapped.timeout_seconds) == (post.spec, 7)
    checked = tool(pay, reconcile=lambda order, euros: f"Paid {euros} for {order}.")
    assert (await run(functools.partial(logged(checked), "A77"), euros=5)).text == "Paid 5 for A77."


@pytest.mark.parametrize(
    "gate", [lambda euros: euros > 20, lambda ctx, arguments: arguments.get("euros", 0) > 20]
)
@pytest.mark.parametrize(("euros", "status"), [(5, "completed"), (90, "waiting")])
async def test_a_gates_function_sees_what_a_partial_binds(gate, euros, status):
    bound = functools.partial(tool(refund, requires_approval=gate), euros=euros)
    assert (await run(bound, order="A77")).status == status


def test_a_wrapper_that_hides_an_argument_from_the_gate_is_refused():
    wrapper = logged(tool(refund, requires_approval=lambda euros: euros > 20))
    wrapper.__signature__ = inspect.signature(lambda order: None)
    with pytest.raises(UsageError, match="hides `euros` from that tool's `requires_approval`"):
        tool(wrapper)


class Desk:
    limit = 20

    def is_large(self, euros):
        return euros > self.limit

    @logged
    @tool(requires_approval=is_large)
    def decorated(self, order: str, euros: int = 90):
        return refund.function(order)

    @classmethod
    @tool(requires_approval=True)
    def of_class(cls, order: str):
        return refund.function(order)

    @staticmethod
    @logged
    @tool(requires_approval=True)
    def static(order: str):
        return refund.function(order)

    @tool(requires_approval=is_large)
    def __call__(self, ctx: Context, order: str, euros: int = 90):
        return refund.function(order)

    def through_self(self, order: str):
        return self.decorated(order)

    fixed = functools.partialmethod(decorated, euros=50)


@pytest.mark.parametrize("name", ["decorated", "of_class", "static", "through_self", "fixed", None])
async def test_a_method_keeps_its_gate(name):
    await assert_gated(getattr(Desk(), name) if name else Desk())


async def test_the_gate_of_a_decorated_method_is_bound_to_its_instance():
    assert (await run(Desk().decorated, order="A77", euros=5)).text == "Refunded."


def test_a_decorator_can_tell_that_a_tool_is_async():
    async def fetch(): ...

    assert [inspect.iscoroutinefunction(x) for x in (tool(fetch), refund)] == [True, False]


@pytest.mark.parametrize("wrap", [logged, bare])
async def test_a_node_keeps_the_gate_and_a_reduce_refuses_the_effect(wrap):
    flow = Workflow("flow")
    flow.tool(wrap(refund), {"order": "A77"})
    assert ((await flow.run("Go.", store=":memory:")).status, paid) == ("waiting", [])
    with pytest.raises(UsageError, match="which has effects"):
        Workflow("other").reduce(wrap(refund), {"order": "A77"})


@pytest.mark.parametrize(("euros", "is_paid"), [(5, True), (500, False)])
async def test_a_wrapper_that_converts_an_argument_does_not_carry_it_past_the_gate(euros, is_paid):
    @tool(requires_approval=lambda amount: amount > 1000)
    def pay(amount: int):
        paid.append(amount)

    await run(functools.wraps(pay)(lambda amount: pay(amount * 100)), amount=euros)
    assert paid == [euros * 100] * is_paid

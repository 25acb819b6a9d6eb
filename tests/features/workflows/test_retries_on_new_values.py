"""A retry acts on no value that is out of date, and on no answer that a person gave about one."""

import itertools

import pytest

from stepwell import Answer, Deny, Runtime, ToolError, Workflow, tool
from stepwell.errors import UsageError


class Shop:
    """A tool fails for as long as its name, or its argument, is in `down`."""

    def __init__(self, *down):
        self.down, self.done, self._numbers = set(down), [], itertools.count(1)

    def do(self, name, value):
        if self.down & {name, value}:
            raise ToolError("It is down.")
        self.done.append((name, value))

    def total(self, flow):
        def price(euros: int):
            self.do("price", euros)
            return euros

        prices = flow.map([10, 9000], tool(price, effect="read"))
        return flow.reduce(
            tool(lambda prices: sum(prices), name="add", effect="read"), {"prices": prices}, partial=True
        )

    def reserve(self):
        return next(self._numbers)

    def release(self, result: int):
        self.do("release", result)

    def pay(self, euros: int):
        self.do("pay", euros)

    def mail(self):
        self.do("mail", None)

    @property
    def paid(self):
        return [value for name, value in self.done if name == "pay"]

    async def retry(self, runtime):
        self.down.clear()
        return await runtime.run(thread="t", retry_failed=True)


@pytest.mark.parametrize(("source", "first", "second"), [("undo", 1, 2), ("total", 10, 9010)])
async def test_a_question_is_put_again_with_the_new_value(source, first, second):
    shop, flow = Shop("pay", 9000), Workflow("checkout")
    euros = flow.tool(shop.reserve, undo=shop.release) if source == "undo" else shop.total(flow)
    flow.branch(flow.ask(f"Pay {euros}?"), {"yes": (shop.pay, {"euros": euros})})
    async with Runtime(flow) as runtime:
        [old] = (await runtime.run(thread="t")).pending
        await runtime.run(decisions=[Answer(old.id, "yes")])
        [new] = (await shop.retry(runtime)).pending
        await runtime.run(decisions=[Answer(new.id, "yes")])
    assert (old.reason, new.reason, shop.paid) == (f"Pay {first}?", f"Pay {second}?", [second])


async def test_if_the_answer_has_been_acted_on_the_rest_asks_first():
    shop, flow = Shop("mail", 9000), Workflow("checkout")
    euros = shop.total(flow)
    flow.tool(shop.mail, after=flow.branch(flow.ask(f"Pay {euros}?"), {"yes": (shop.pay, {"euros": euros})}))
    async with Runtime(flow) as runtime:
        await runtime.run(decisions=[Answer((await runtime.run(thread="t")).pending[0].id, "yes")])
        [item] = (await shop.retry(runtime)).pending
    assert (item.tool, "may have changed" in item.reason, shop.paid) == ("mail", True, [10])


async def test_a_node_that_did_nothing_gets_the_new_total():
    shop, flow = Shop("pay", 9000), Workflow("checkout")
    flow.tool(shop.pay, {"euros": shop.total(flow)})
    async with Runtime(flow) as runtime:
        await runtime.run(thread="t")
        assert ((await shop.retry(runtime)).status, shop.paid) == ("completed", [9010])


async def test_items_that_came_from_an_undone_step_ask_first():
    shop, flow = Shop(), Workflow("checkout")
    held = flow.tool(tool(lambda: [shop.reserve(), shop.reserve()], name="hold"), undo=shop.mail)
    flow.map(held, shop.pay)
    shop.down.add(2)
    async with Runtime(flow) as runtime:
        await runtime.run(thread="t")
        items = (await shop.retry(runtime)).pending
    assert (items != (), shop.paid) == (True, [1])


async def test_nothing_builds_unasked_on_a_step_that_may_have_been_undone():
    def release():
        raise ConnectionError("The reply was lost.")

    shop, flow = Shop("pay"), Workflow("checkout")
    flow.tool(shop.pay, {"euros": flow.tool(shop.reserve, undo=release)})
    async with Runtime(flow) as runtime:
        await runtime.run(decisions=[Deny((await runtime.run(thread="t")).pending[0].id)])
        [item] = (await shop.retry(runtime)).pending
    assert ("may or may not have been undone" in item.reason, shop.paid) == (True, [])


async def test_a_best_of_that_was_undone_is_judged_again():
    shop, flow = Shop("pay"), Workflow("checkout")
    judge = tool(lambda candidates: 1, name="judge", effect="read")
    flow.tool(shop.pay, {"euros": flow.best_of(shop.reserve, {}, times=2, judge=judge, undo=shop.release)})
    async with Runtime(flow) as runtime:
        await runtime.run(thread="t")
        assert (await shop.retry(runtime)).status == "completed"
    assert shop.paid in ([3], [4])


async def test_a_retry_with_the_input_again_is_refused():
    shop, flow = Shop(2), Workflow("payouts")
    flow.map(flow.input, shop.pay)
    await flow.run([1, 2], thread="t", retry_failed=True)
    with pytest.raises(UsageError, match="the whole workflow would run again"):
        await flow.run([1, 2], thread="t", retry_failed=True)
    assert shop.paid == [1]


async def test_another_answer_starts_its_own_workflow_on_the_same_input():
    shop, flow, paying, mailing = (
        Shop("pay", 9000),
        Workflow("checkout"),
        Workflow("paying"),
        Workflow("mailing"),
    )
    paying.tool(shop.pay, {"euros": 5})
    mailing.tool(shop.mail)
    flow.branch(flow.ask(f"Pay {shop.total(flow)}?"), {"yes": (paying, {}), "no": (mailing, {})})
    async with Runtime(flow) as runtime:
        await runtime.run(decisions=[Answer((await runtime.run(thread="t")).pending[0].id, "yes")])
        result = await runtime.run(decisions=[Answer((await shop.retry(runtime)).pending[0].id, "no")])
    assert (result.status, shop.paid, shop.done[-1]) == ("completed", [], ("mail", None))


async def test_a_question_that_would_still_show_the_old_value_is_not_relied_on():
    shop, flow = Shop("pay", 9000), Workflow("checkout")
    euros = shop.total(flow)
    shown = flow.tool(tool(lambda euros: f"{euros} euros", name="show", effect="read"), {"euros": euros})
    flow.branch(flow.ask(f"Pay {shown}?"), {"yes": (shop.pay, {"euros": euros})})
    async with Runtime(flow) as runtime:
        await runtime.run(decisions=[Answer((await runtime.run(thread="t")).pending[0].id, "yes")])
        [item] = (await shop.retry(runtime)).pending
    assert (item.arguments, shop.paid) == ({"euros": 9010}, [])

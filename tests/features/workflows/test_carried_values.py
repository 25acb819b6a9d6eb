"""A model that passes through a workflow arrives as it was, or is refused."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from stepwell import Agent, Approve, Capability, Success, Workflow, tool
from stepwell.errors import UsageError
from stepwell.testing import call
from tests.support.agents import Script
from tests.support.teams import relay


class Charge(BaseModel):
    amount: int
    currency: str = "USD"
    id: UUID = Field(default_factory=uuid4)

    @field_validator("amount")
    @classmethod
    def to_cents(cls, dollars):
        return dollars * 100


class Batch(BaseModel):
    charges: list[Charge]


@dataclass
class Fee:
    amount: int

    def __post_init__(self):
        self.amount *= 100


class Patch(BaseModel):
    name: str | None = Field(None, alias="fullName")
    email: str | None = None
    tags: list[str] = Field(default_factory=list)
    is_trial: bool = Field(False, exclude=True)


class Account(BaseModel):
    user: str
    password: SecretStr


ACCOUNT = Account(user="ann", password="hunter2")


def taking(kind, got, name="use", **options):
    def use(value):
        got.append(value)

    use.__annotations__["value"] = kind
    return tool(use, name=name, **options)


def giving(flow, value):
    return flow.tool(tool(lambda: value, name="give"))


async def test_an_input_is_converted_once_and_approved_as_the_tool_gets_it():
    got, flow = [], Workflow("flow", input_type=Charge, output_type=Charge)
    flow.tool(taking(Charge, got, requires_approval=True), {"value": flow.input})
    flow.tool(taking(str, got, "note"), {"value": flow.input.currency})
    flow.returns(flow.input)
    (item,) = (await flow.run({"amount": 5})).pending
    result = await flow.run(decisions=[Approve(item.id)])
    assert got == ["USD", result.output]
    assert result.output.amount == item.arguments["value"]["amount"] == 500


async def test_a_field_of_the_input_is_the_converted_value():
    flow = Workflow("flow", input_type=Charge)
    flow.returns([flow.input.amount, flow.input])
    amount, whole = (await flow.run({"amount": 5})).output
    assert (amount, whole["amount"], whole["currency"]) == (500, 500, "USD")


@pytest.mark.parametrize("input_type", [None, Charge])
async def test_it_is_converted_once_through_a_map_and_an_inner_workflow(input_type):
    got, inner, flow = [], Workflow("inner", input_type=input_type), Workflow("flow", input_type=Batch)
    inner.tool(taking(Charge, got), {"value": inner.input})
    flow.map(flow.input.charges, inner)
    await flow.run({"charges": [{"amount": 5}]})
    assert [charge.amount for charge in got] == [500]


async def test_an_agents_answer_is_converted_once():
    got, flow = [], Workflow("flow", output_type=Charge)
    answer = flow.agent(Agent(Script(call("final_answer", amount=5)), name="a", output_type=Charge), "Go.")
    flow.tool(taking(Charge, got), {"value": answer})
    flow.returns(answer)
    assert [(await flow.run()).output] == got
    assert got[0].amount == 500


async def test_an_input_that_is_needed_both_ways_is_refused():
    got, flow = [], Workflow("flow", input_type=Charge)
    flow.tool(taking(Charge, got), {"value": flow.input})
    flow.returns(flow.input.amount)
    result = await flow.run({"amount": 5})
    assert (result.reason, got) == ("invalid_input", [])
    assert "`Charge.amount` would change" in result.error


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (Charge(amount=5), "`Charge.amount` would change"),
        (Fee(5), "`Fee.amount` would change"),
        (Patch(is_trial=True), "`Patch.is_trial` would change"),
        (ACCOUNT, "`password` is a secret.*`deps`"),
    ],
)
async def test_a_result_or_a_literal_that_would_change_is_refused(value, problem):
    got, flow = [], Workflow("flow")
    use = taking(type(value), got)
    flow.tool(use, {"value": giving(flow, value)})
    result = await flow.run()
    assert (result.reason, got) == ("node_failed", [])
    assert problem.partition(".*")[0] in result.error
    with pytest.raises(UsageError, match=problem):
        flow.tool(use, {"value": value})
    with pytest.raises(UsageError, match=problem):
        flow.map([value], use)


@pytest.mark.parametrize("source", ["result", "export", "literal"])
async def test_unset_fields_stay_unset(source):
    got, flow, patch = [], Workflow("flow"), Patch(fullName=None)
    if source == "export":
        value = giving(flow, Success({"patch": patch}))["patch"]
    else:
        value = patch if source == "literal" else giving(flow, patch)
    flow.tool(taking(Patch, got), {"value": value})
    await flow.run()
    assert (got, got[0].model_fields_set) == ([patch], {"name", "tags"})


async def test_an_input_that_would_be_converted_again_is_refused_on_every_way_in():
    class Doubling(Capability):
        def on_input(self, ctx, value):
            return Charge(amount=5)

    got, flow = [], Workflow("flow", input_type=Charge, capabilities=[Doubling()])
    flow.tool(taking(Charge, got), {"value": flow.input})
    with pytest.raises(UsageError, match="Give the input as a dict"):
        await flow.run(Charge(amount=5))
    assert "would change" in (await flow.run({"amount": 5})).error
    assert "would change" in (await relay("lead", call("flow", amount=5), subagents=[flow]).run("Go.")).output
    assert got == []


class Debit(BaseModel):
    kind: Literal["debit"] = "debit"
    is_trial: bool = False


class Credit(BaseModel):
    kind: Literal["credit"] = "credit"


class TrialDebit(Debit):
    is_trial: bool = True


class Booking(BaseModel):
    credit: Credit


class NotedCredit(Credit):
    note: str


class Tidied(BaseModel):
    tags: list[str]
    seen: UUID | None = None

    @model_validator(mode="after")
    def tidy(self):
        self.tags, self.seen = self.tags[::-1], uuid4()
        return self


@dataclass
class Due:
    at: datetime
    note: str = None


@pytest.mark.parametrize(
    ("kind", "value", "is_right"),
    [
        (Debit | Credit, Credit(), lambda got: got == Credit()),
        (Annotated[Debit | Credit, Field(discriminator="kind")], Debit(), lambda got: got == Debit()),
        (Debit, TrialDebit(), lambda got: got.is_trial),
        (Booking, Booking(credit=NotedCredit(note="Late.")), lambda got: got == Booking(credit=Credit())),
        (Tidied, Tidied(tags=["a", "b"]), lambda got: set(got.tags) == {"a", "b"}),
        (Due, Due(date(2030, 1, 1)), lambda got: got == Due(datetime(2030, 1, 1))),
    ],
)
async def test_defaults_and_harmless_conversions_pass(kind, value, is_right):
    got, flow = [], Workflow("flow")
    flow.tool(taking(kind, got), {"value": giving(flow, value)})
    await flow.run()
    assert is_right(*got)


async def test_unset_fields_of_an_input_stay_unset():
    got, flow = [], Workflow("flow", input_type=Patch)
    flow.tool(taking(Patch, got), {"value": flow.input})
    await flow.run({"fullName": "Ann"})
    assert "email" not in got[0].model_fields_set


async def test_json_that_is_read_as_it_is_keeps_its_defaults():
    flow = Workflow("flow")
    patch = giving(flow, Patch())
    flow.tool(taking(Patch, []), {"value": patch})
    flow.returns(patch)
    assert (await flow.run()).output == {"name": None, "email": None, "tags": []}


async def test_a_secret_is_refused_only_where_code_would_get_it():
    got, flow = [], Workflow("flow")
    account = giving(flow, ACCOUNT)
    flow.tool(taking(str, got), {"value": account.user})
    flow.agent(relay("echo"), f"{account.password}")
    assert ((await flow.run()).output, got) == ("**********", ["ann"])

    flow = Workflow("signing", input_type=Account)
    flow.tool(taking(str, got), {"value": f"Bearer {flow.input.password}"})
    assert "`password` is a secret" in (await flow.run(ACCOUNT)).error
    await flow.run({"user": "ann", "password": "given as text"})
    assert got == ["ann", "Bearer given as text"]


async def test_a_literal_with_a_ref_in_its_text_is_validated_once_that_is_filled_in():
    @dataclass
    class Order:
        id: UUID

    got, flow, order_id = [], Workflow("flow"), uuid4()
    flow.tool(taking(Order, got), {"value": Order(f"{flow.input.id}")})
    await flow.run({"id": order_id})
    assert got == [Order(order_id)]

"""After a wait, a tool gets the values that were shown, whatever its validators and defaults do."""

import itertools
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PrivateAttr,
    RootModel,
    SecretStr,
    field_validator,
    model_validator,
)

from stepwell import Agent, Approve, RetryableError, Runtime, tool
from stepwell.api.functions.arguments import ARGUMENTS
from stepwell.testing import call
from tests.support.agents import Script

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
Salted = Annotated[str, AfterValidator(lambda text: f"{text}-{uuid4()}")]
counter = itertools.count(1)


class Payment(BaseModel, frozen=True):
    id: UUID = Field(default_factory=uuid4)
    amount: Cents
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Line:
    amount: int
    id: UUID = field(default_factory=uuid4)

    def __post_init__(self):
        object.__setattr__(self, "amount", self.amount * 100)


class Prefixed(BaseModel):
    id: str = Field(default_factory=lambda: uuid4().hex)
    amount: Cents

    @field_validator("id")
    @classmethod
    def prefix(cls, id):
        return f"pay_{id}"


class Stamped(BaseModel):
    amount: int
    at: datetime | None = None
    tries: list[UUID] = []
    by_id: dict[UUID, float] = {}

    @model_validator(mode="after")
    def stamp(self):
        self.amount, self.at = self.amount * 100, datetime.now(UTC)
        self.tries, self.by_id = [uuid4() for _ in range(next(counter))], {uuid4(): 1.0}
        return self


class FromText(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    amount: Cents

    @model_validator(mode="before")
    @classmethod
    def parse(cls, given):
        return {"amount": int(given.removesuffix(" EUR"))}


class Order(BaseModel):
    payments: dict[str, list[Payment]] = Field(alias="by_shop")
    first: Payment = Field(default_factory=lambda: Payment(amount=1))


class Tag(BaseModel, frozen=True):
    id: UUID = Field(default_factory=uuid4)
    name: str


def taking(annotation):
    def act(value, key: UUID = Field(default_factory=uuid4, alias="Key")): ...  # noqa: B008

    act.__annotations__["value"] = annotation
    return tool(act)


def set_fields(value):
    return value.model_dump(exclude_unset=True).keys() if isinstance(value, Payment | Order) else None


@pytest.mark.parametrize(
    ("annotation", "written"),
    [
        (Payment, {"amount": 3}),
        (Payment, '{"amount": 3, "id": null}'),
        (list[Payment | None], [{"amount": 3}, None, {"amount": 4}]),
        (tuple[Line, ...], [{"amount": 3}]),
        (RootModel[list[Prefixed]], [{"amount": 3}]),
        (Order, {"by_shop": {"south": [{"amount": 3}]}}),
        (Stamped, {"amount": 3}),
        (FromText, "3 EUR"),
        (frozenset[Tag], [{"name": name} for name in "abcdef"]),
        (Salted, "a"),
        (set[Salted], ["a", "b"]),
        (Annotated[SecretStr, AfterValidator(lambda secret: SecretStr(uuid4().hex))], "a"),
    ],
)
def test_the_values_come_out_as_they_were_shown(annotation, written):
    first = taking(annotation).bind({"value": written}, None)
    again = taking(annotation).bind({"value": written}, json.loads(json.dumps(first.json)))
    assert (again.json, again.values) == (first.json, first.values)
    assert set_fields(again.values["value"]) == set_fields(first.values["value"])


def test_what_a_model_derives_from_a_drawn_value_agrees_with_it():
    class Keyed(Payment, frozen=False):
        _key: str = PrivateAttr()

        def model_post_init(self, context):
            self._key = f"key-{self.id}"

    first = taking(Keyed).bind({"value": {"amount": 3}}, None)
    assert taking(Keyed).bind({"value": {"amount": 3}}, first.json).values["value"]._key == (
        f"key-{first.json['value']['id']}"
    )


def test_a_time_in_whole_seconds_is_kept():
    stamped = taking(Annotated[datetime, AfterValidator(lambda _: datetime.now(UTC).replace(microsecond=0))])
    shown = stamped.bind({"value": 0}, None)
    earlier = shown.values["value"] - timedelta(hours=1)
    again = stamped.bind({"value": 0}, shown.json | {"value": ARGUMENTS.convert(earlier)})
    assert again.values["value"] == earlier


def test_a_validator_that_now_insists_on_another_value_is_not_overruled():
    shown = taking(list[int]).bind({"value": [500]}, None).json
    capped = list[Annotated[int, AfterValidator(lambda amount: min(amount, 100))]]
    assert taking(capped).bind({"value": [500]}, shown).values["value"] == [100]


async def test_one_approval_holds_through_a_restart_and_a_retry():
    got = []

    def agent(*replies):
        @tool(requires_approval=True)
        def pay(payments: list[Payment], reference: Salted):
            got.append({"payments": payments, "reference": reference})
            return "Paid." if len(got) > 1 else RetryableError("Busy.", retry_after=0)

        return Agent(Script(*replies), tools=[pay])

    replies = call("pay", payments=[{"amount": 3}], reference="r"), "Done."
    (item,) = (await agent(*replies).run("Pay.")).pending
    assert (await agent(*replies).run(decisions=[Approve(item.id)])).output == "Done."
    assert ARGUMENTS.convert(got) == [item.arguments] * 2
    assert [each["payments"][0].model_fields_set for each in got] == [{"amount"}] * 2


@pytest.mark.parametrize("kind", [Payment, Stamped])
async def test_a_typed_answer_reads_back_the_same(kind):
    agent = Agent(Script(call("final_answer", amount=3)), output_type=kind)
    result = await agent.run("Go.")
    async with Runtime(agent) as runtime:
        again = (await runtime.result(result.run_id)).output
    assert (again, again.amount) == (result.output, 300)
    assert again.model_fields_set == kind(amount=3).model_fields_set

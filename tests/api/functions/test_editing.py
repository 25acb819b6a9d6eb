"""An edit changes only what the person changed, and no validator makes an approval ask for ever."""

from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field

from stepwell import Agent, Approve, RetryableError, tool
from stepwell.api.functions.arguments import ARGUMENTS
from stepwell.testing import call
from tests.support.agents import Script


class Change(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    name: str | None = None
    email: str | None = None


class Payment(Change):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Contact(BaseModel):
    name: str
    email: str | None = Field(None, validation_alias=AliasChoices("email", "mail"))


class Desk:
    """One gated call. Its tool asks for a retry once, so that the values are made again from the journal."""

    def __init__(self, annotation, written):
        self.got, self.shown = [], []

        def act(value):
            self.got.append(value)
            return "Done." if len(self.got) > 1 else RetryableError("Busy.", retry_after=0)

        act.__annotations__["value"] = annotation
        self.agent = Agent(
            Script(call("act", value=written), "Done."), tools=[tool(act, requires_approval=True)]
        )

    async def approve(self, *edits, meanwhile=lambda: None):
        """Until nothing is pending. Each edit is a function of the value that is shown."""
        result, edits = await self.agent.run("Go."), list(edits)
        while result.pending and len(self.shown) < 10:
            (item,) = result.pending
            self.shown.append(item.arguments["value"])
            meanwhile()
            arguments = {"value": edits.pop(0)(self.shown[-1])} if edits else None
            result = await self.agent.run(decisions=[Approve(item.id, arguments=arguments)])
        assert result.status == "completed"


def renamed(shown):
    return shown | {"name": "Bo"}


def set_values(model):
    return model.model_dump(exclude_unset=True)


@pytest.mark.parametrize("written", [{"name": "Ann"}, '{"name": "Ann"}', {}])
async def test_fields_that_nobody_gave_stay_unset(written):
    await (desk := Desk(Change, written)).approve(renamed)
    assert list(map(set_values, desk.got)) == [{"name": "Bo"}] * 2
    assert ARGUMENTS.convert(desk.got) == [renamed(*desk.shown)] * 2


async def test_a_value_that_is_left_alone_is_not_converted_again():
    await (desk := Desk(Payment, {"cents": 3})).approve(renamed)
    assert (list(map(set_values, desk.got)), len(desk.shown)) == ([{"name": "Bo", "cents": 300}] * 2, 1)


async def test_a_changed_value_is_converted_and_shown_and_can_be_edited_again():
    await (desk := Desk(Payment, {"cents": 3})).approve(lambda shown: shown | {"cents": 4}, renamed)
    assert desk.shown[1:] == [desk.shown[0] | {"cents": 400}]
    assert list(map(set_values, desk.got)) == [{"name": "Bo", "cents": 400}] * 2


async def test_a_changed_value_never_skips_a_validator_that_draws():
    salted = Annotated[str, AfterValidator(lambda text: f"{text}-{uuid4()}")]
    await (desk := Desk(salted, "a")).approve(lambda _: "b")
    assert desk.got == [desk.shown[1]] * 2
    assert desk.got[0].startswith("b-")


@pytest.mark.parametrize(
    ("edit", "wanted"),
    [
        (lambda rows: rows[1:], [{"email": "b@x"}]),
        (lambda rows: rows[::-1], [{"email": "b@x"}, {"name": "Ann"}]),
        (lambda rows: [rows[0], renamed(rows[1])], [{"name": "Ann"}, {"name": "Bo", "email": "b@x"}]),
        (lambda rows: [rows[0] | {"name": None}, rows[1]], [{"name": None}, {"email": "b@x"}]),
        (lambda rows: [{"email": None}, *rows], [{"email": None}, {"name": "Ann"}, {"email": "b@x"}]),
    ],
)
async def test_rows_can_be_dropped_moved_changed_and_added(edit, wanted):
    await (desk := Desk(list[Change], [{"name": "Ann"}, {"email": "b@x"}])).approve(edit)
    assert (list(map(set_values, desk.got[1])), len(desk.shown)) == (wanted, 1)


async def test_a_value_that_was_given_stays_set_under_an_alias_or_after_sorting():
    in_order = Annotated[list[Contact], AfterValidator(lambda rows: sorted(rows, key=lambda row: row.name))]
    written = [{"name": "Zed"}, {"name": "Ann", "email": "a@x"}]
    await (desk := Desk(in_order, written)).approve(lambda rows: [renamed(rows[0])])
    assert set_values(desk.got[1][0]) == {"name": "Bo", "email": "a@x"}
    await (desk := Desk(Contact, {"name": "Ann", "mail": "a@x"})).approve(renamed)
    assert set_values(desk.got[1]) == {"name": "Bo", "email": "a@x"}


async def test_a_key_that_is_deleted_stays_away():
    await (desk := Desk(dict[str, int], {"a": 1, "b": 2})).approve(lambda _: {"a": 1})
    assert desk.got == [{"a": 1}] * 2


async def test_a_value_that_changes_with_every_wait_is_asked_about_twice():
    minutes = []
    stamped = Annotated[str, AfterValidator(lambda text: f"{text} at 9:{len(minutes):02}")]
    await (desk := Desk(stamped, "Sent")).approve(meanwhile=lambda: minutes.append(1))
    assert (desk.shown, desk.got) == (["Sent at 9:00", "Sent at 9:01"], ["Sent at 9:01"] * 2)


async def test_a_call_whose_arguments_change_in_a_new_place_each_time_ends_unrun():
    waits = []
    spreading = Annotated[
        list[int], AfterValidator(lambda row: [int(n < len(waits)) for n in range(len(row))])
    ]
    await (desk := Desk(spreading, [0] * 10)).approve(meanwhile=lambda: waits.append(1))
    assert (len(desk.shown), desk.got) == (4, [])

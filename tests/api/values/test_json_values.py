import math
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import IntEnum
from pathlib import PurePosixPath
from typing import Any
from uuid import UUID

import msgspec
import pytest
from pydantic import BaseModel, Field, SecretStr

from stepwell.api.values.json_values import to_json


class Level(IntEnum):
    HIGH = 3


class Name(str):
    pass


class Opaque:
    pass


class Model(BaseModel):
    item: Any


class Account(BaseModel):
    balance: float
    pin: SecretStr
    internal: int = Field(0, exclude=True)


@dataclass
class Record:
    item: Any


class Struct(msgspec.Struct):
    item: Any


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a\0\ud83d", "a\0\\ud83d"),
        ({"\udc00": Name("é")}, {"\\udc00": "é"}),
        ((True, None, 1.0, Level.HIGH, 2**70), [True, None, 1.0, 3, 2**70]),
        (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00Z"),
        (
            [Decimal("1.10"), UUID(int=0), PurePosixPath("a/b"), b"ok"],
            ["1.10", str(UUID(int=0)), "a/b", "ok"],
        ),
        ({2: 0, True: 0, date(2030, 1, 2): 0}, {"2": 0, "true": 0, "2030-01-02": 0}),
        ([deque([1]), range(1), {"a": 1}.keys(), {"a": 1}.values()], [[1], [0], ["a"], [1]]),
        (Model(item=Struct(Record(1))), {"item": {"item": {"item": 1}}}),
        (Struct(Model(item=1)), {"item": {"item": 1}}),
    ],
)
@pytest.mark.parametrize("holder", [dict, Record, Struct, Model])
def test_results_become_plain_json(value, expected, holder):
    plain = to_json(holder(item=value))
    assert repr(plain) == repr({"item": expected})
    assert msgspec.json.decode(msgspec.json.encode(plain)) == plain


def test_numbers_that_json_lacks_become_text():
    assert to_json(Record([math.nan, math.inf, -math.inf])) == {"item": ["NaN", "Infinity", "-Infinity"]}


def test_sets_are_sorted_and_keys_may_be_tuples():
    assert to_json({(1, "a"): {10, 9}}) == {'[1,"a"]': [9, 10]}


def test_a_model_keeps_its_secrets():
    assert to_json(Account(balance=math.inf, pin="1")) == {"balance": "Infinity", "pin": "**********"}


def test_the_result_is_a_copy():
    value = {"a": [1]}
    assert to_json(value)["a"] is not value["a"]


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (Opaque(), "Opaque"),
        (Model(item=[Opaque()]), "Opaque"),
        (Struct(Opaque()), "Opaque"),
        (Record, "type"),
        (b"\xff", "bytes"),
        ((item for item in "a"), "generator"),
        ({1: "a", "1": "b"}, "dict has two keys"),
        pytest.param(10**5000, "int", id="huge"),
    ],
)
def test_what_is_not_json_is_named(value, named):
    with pytest.raises(ValueError, match=named):
        to_json([value])


@pytest.mark.parametrize("holder", [Record, Struct, Model])
def test_a_cycle_is_refused(holder):
    value = holder(item=None)
    value.item = value
    with pytest.raises(ValueError, match=holder.__name__):
        to_json(value)


def test_nesting_is_bounded():
    assert to_json(nested(100)) == nested(100)
    with pytest.raises(ValueError, match="more than 100 deep"):
        to_json(nested(101))

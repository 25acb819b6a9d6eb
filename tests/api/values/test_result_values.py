"""Tables, rows and images as a model reads them."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg.rows import dict_row, namedtuple_row
from pydantic import BaseModel, RootModel, field_serializer

from stepwell import Agent, Image, Success, tool
from stepwell.api.values.json_values import to_json
from stepwell.runtime.performers.tools.outcomes import Reader
from stepwell.runtime.performers.tools.result_values import MAX_IMAGES, is_small
from stepwell.testing import call
from tests.support.agents import Script

CHART = Image("data:image/png;base64,iVBORw0KGgo=")
PHOTO = Image("https://shop.example/photo.png")


class Invoice(NamedTuple):
    paid: int
    owed: int


@dataclass
class Record:
    item: Any


class Model(BaseModel):
    item: Any


class Struct(msgspec.Struct):
    item: Any


holders = pytest.mark.parametrize("holder", [dict, Record, Model, Struct])


def read(value, **options):
    return Reader("give", **options).read_now(value, None)


def sqlite_rows(query):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(query).fetchall()


ORDERS = pd.DataFrame(
    {
        "order": ["A77", None],
        "count": pd.array([3, None], dtype="Int64"),
        "share": np.array([0.1, np.nan], dtype="float32"),
        "shipped": pd.to_datetime(["2030-01-02", None]),
        "size": pd.Categorical(["S", None]),
    }
)
FIRST = {"order": "A77", "count": 3, "share": 0.1, "shipped": "2030-01-02T00:00:00", "size": "S"}
SALES = pd.DataFrame({"city": ["Oslo", "Oslo", "Rome"], "year": [1, 2, 1], "sold": [3, 4, 5]})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([np.int64(7), np.True_, np.float32(0.1), np.longdouble(2), np.str_("a")], [7, True, 0.1, 2.0, "a"]),
        (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        (np.array([[0.1]], dtype="float16"), [[0.1]]),
        (np.array(["2030-01-02", "NaT"], dtype="datetime64[ns]"), ["2030-01-02T00:00:00.000000000", None]),
        (np.array([90 * 10**9], dtype="timedelta64[ns]"), ["PT1M30S"]),
        (np.ma.array([0.5, 2], mask=[0, 1], dtype="float32"), [0.5, None]),
        (np.array([(120, 30)], dtype=[("paid", "i4"), ("owed", "i4")]), [{"paid": 120, "owed": 30}]),
        ([pd.NaT, pd.NA, pd.Timedelta(hours=1), pd.Period("2030-01")], [None, None, "PT1H", "2030-01"]),
        (ORDERS, [FIRST, dict.fromkeys(FIRST)]),
        (ORDERS.iloc[0], FIRST),
        (ORDERS["size"].array, ["S", None]),
        (SALES["sold"], [3, 4, 5]),
        (SALES.columns, ["city", "year", "sold"]),
        (SALES["city"].value_counts(), {"Oslo": 2, "Rome": 1}),
        (SALES.set_index("city")["sold"], {"Oslo": 3, "Oslo (2)": 4, "Rome": 5}),
        (SALES.groupby(["city", "year"]).sum().tail(1), [{"city": "Rome", "year": 1, "sold": 5}]),
        (SALES.tail(1)[["sold", "sold"]], [{"index": 2, "sold": 5, "sold (2)": 5}]),
        (pd.cut(pd.Series([1]), [0, 5]).value_counts(), {"(0, 5]": 1}),
        (list(SALES[["sold"]].head(1).itertuples()), [{"Index": 0, "sold": 3}]),
        ([Invoice(120, 30)], [{"paid": 120, "owed": 30}]),
        (RootModel[list[Invoice]]([(120, 30)]), [{"paid": 120, "owed": 30}]),
        (sqlite_rows("select 1 as id, 2 as id, 3 as keys"), [{"id": 1, "id (2)": 2, "keys": 3}]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_arrays_tables_and_rows_become_json_in_any_holder(value, expected):
    for holder in (dict, Record, Model, Struct):
        assert json.dumps(read(holder(item=value)).output) == json.dumps({"item": expected})


@pytest.mark.parametrize("factory", [namedtuple_row, dict_row])
def test_rows_from_postgres_keep_their_names(postgres, factory):
    with psycopg.connect(postgres.new_store().partition("?")[0], row_factory=factory) as connection:
        rows = connection.execute("select 120 as paid, 30.50 as owed").fetchall()
    assert read(rows).output == [{"paid": 120, "owed": "30.50"}]


def test_a_named_tuple_that_a_schema_describes_stays_an_array():
    assert to_json(Invoice(120, 30)) == [120, 30]


def test_a_models_serializers_apply_beside_what_pydantic_cannot_write():
    class Order(BaseModel):
        card: str
        shipped: datetime
        invoice: Invoice

        @field_serializer("card", when_used="json")
        def mask(self, card):
            return "****"

        @field_serializer("invoice")
        def reverse(self, invoice):
            return [invoice.owed, invoice.paid]

    order = Order.model_construct(card="4111", shipped=pd.NaT, invoice=Invoice(120, 30))
    assert read(order).output == {"card": "****", "shipped": None, "invoice": [30, 120]}
    assert order.shipped is pd.NaT


def test_a_struct_is_written_as_msgspec_writes_it():
    class Line(msgspec.Struct, tag=True, rename="camel", omit_defaults=True):
        unit_price: int
        notes: list[str] = []
        count: int = 1
        gift: bool | msgspec.UnsetType = msgspec.UNSET

    class Pair(msgspec.Struct, array_like=True, tag="pair"):
        line: Line

    for value in (Line(5), Pair(Line(5, ["a"], 2, True))):
        assert msgspec.json.encode(read(value).output) == msgspec.json.encode(value)


def test_neither_numpy_nor_pandas_is_imported():
    program = (
        "import sys, pathlib, stepwell.api.values.json_values as values; values.to_json(pathlib.Path());"
        "print({'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@holders
@pytest.mark.parametrize(("odd", "kind"), [(b"\xff", "bytes"), (object(), "object")])
def test_an_odd_cell_leaves_a_note_and_the_rest_of_its_table(holder, odd, kind, caplog):
    rows = [{"id": 1, "scan": odd}, {"id": 2, "scan": odd}]
    note = f"[Left out: a value of type {kind}]"
    assert read(holder(item=rows)).output == {"item": [{"id": 1, "scan": note}, {"id": 2, "scan": note}]}
    assert len(caplog.records) == 1


@pytest.mark.parametrize("value", [[object(), object()], {"rows": iter([1])}])
def test_a_result_with_nothing_but_odd_parts_is_refused(value):
    assert read(value).cause == "unreadable"


@holders
def test_a_result_that_contains_itself_is_refused(holder):
    inner = Struct(None)
    value = holder(item=[1, inner, inner])
    inner.item = value
    assert "contains itself" in read(value).message


@pytest.mark.parametrize("odd", [b"\xff", CHART])
def test_what_goes_to_code_must_be_json_throughout(odd):
    for refused in (read(Success({"id": 1, "scan": odd})), read({"id": 1, "scan": odd}, is_node=True)):
        assert refused.cause == "unreadable"
        assert CHART.url not in refused.message


@holders
async def test_an_image_anywhere_reaches_the_model_as_an_image(holder):
    value = holder(item={"title": "Sales", "pages": [[CHART], Record(PHOTO), CHART]})
    model = Script(call("give"), "Done.")
    await Agent(model, tools=[tool(lambda: value, name="give")]).run("Go")
    (result,) = model.results
    assert result.images == (CHART, PHOTO)
    assert json.loads(result.text)["item"]["pages"] == [["[Image 1]"], {"item": "[Image 2]"}, "[Image 1]"]


def test_images_beyond_the_limit_are_left_out():
    success = read([{"id": n, "photo": Image(f"https://shop.example/{n}")} for n in range(MAX_IMAGES + 1)])
    assert len(success.images) == MAX_IMAGES
    assert success.output[-1]["photo"] == "[Left out: a value of type Image]"


@holders
def test_a_large_value_is_known_without_converting_it(holder):
    for large in ([{"id": 1}] * 5000, "x" * 10**6, np.zeros((100, 100)), pd.concat([SALES] * 300)):
        assert not is_small(holder(item=large))
    assert is_small(holder(item=[FIRST, SALES, CHART, Invoice(1, 2)]))

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Optional

import pytest

from stepwell.api.context import Context
from stepwell.api.functions.signature import Signature
from stepwell.kernel.errors import UsageError

if TYPE_CHECKING:
    import sqlite3
    from decimal import Decimal

    import stepwell


def test_the_types_of_the_context_and_the_result_need_not_exist():
    def plain(run: Context[sqlite3.Connection], a: int) -> Decimal: ...
    def optional(a: int, run: Optional[Context[Decimal]] = None): ...  # noqa: UP045
    def union(a: int, run: Context[Decimal] | None = None): ...
    def unimported(run: stepwell.Context, a: int): ...

    for function in (plain, optional, union, unimported):
        assert Signature(function).names == ("a",)


def test_types_local_to_the_defining_function_are_found():
    @dataclass
    class Point:
        x: int

    @dataclass
    class Shape:
        points: list[Point]

    def draw(shape: Shape): ...

    assert Signature(draw).validate({"shape": {"points": [{"x": 1}]}}).values == {"shape": Shape([Point(1)])}


def test_types_in_a_closure_or_a_class_are_found_after_their_scope_has_ended():
    def make():
        @dataclass
        class Point:
            x: int

        class Canvas:
            @dataclass
            class Pen:
                width: int

            def draw(self, point: Point, pen: Pen):
                return Point

        return Canvas().draw

    assert set(Signature(make()).parameters["$defs"]) == {"Pen", "Point"}


def test_a_parameter_whose_type_is_missing_is_refused_with_a_remedy():
    def pay(amount: Decimal): ...

    with pytest.raises(UsageError, match=r"`amount` in `pay`.*'Decimal'.*TYPE_CHECKING"):
        Signature(pay)

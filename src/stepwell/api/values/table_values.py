"""Converts arrays, tables and database rows to lists and dicts.

No library is imported here. If a value comes from a library, that library is already in `sys.modules`.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

_LIST_METHODS = ("to_dicts", "to_pylist", "tolist", "to_list", "as_py")
"""The methods by which polars, Arrow and the libraries that follow numpy give plain values."""


def with_unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Build a dict that loses no value. A name that repeats, as after a join, becomes `id (2)`."""
    members: dict[Any, Any] = {}
    counts: dict[Any, int] = {}
    for name, item in pairs:
        key = name
        while key in members:
            counts[name] = counts.get(name, 1) + 1
            key = f"{name} ({counts[name]})"
        members[key] = item
    return members


def named_row(value: Any) -> dict[Any, Any] | None:
    """Return a row that knows the names of its columns as a dict, or None for any other value."""
    kind = type(value)
    # This is a named tuple, or a SQLAlchemy row.
    if isinstance(value, Sequence) and hasattr(kind, "_fields"):
        names = value._fields  # type: ignore[attr-defined]
    elif hasattr(kind, "keys") and hasattr(kind, "__getitem__") and not hasattr(kind, "shape"):
        names = list(value.keys())  # This is a row of sqlite3, psycopg2, asyncpg or BigQuery.
        if not isinstance(value, Sequence):
            value = list(value.values()) if hasattr(kind, "values") else [value[name] for name in names]
    elif hasattr(kind, "cursor_description"):  # This is a pyodbc row.
        names = [column[0] for column in value.cursor_description]
    else:
        return None
    return with_unique_keys(zip(names, value, strict=True)) if len(names) == len(value) else None


def is_missing(value: Any) -> bool:
    """Return whether the value is pandas' `NA` or `NaT`. `NaT` passes for a datetime, but has no date."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NaT or value is pandas.NA)


def to_plain(value: Any) -> Any:
    """Return the value in Python's own types, or NotImplemented if it is not an array or a table."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(numpy, value)
    if numpy and isinstance(value, numpy.dtype):
        return str(value)
    if pandas and (plain := _from_pandas(pandas, value)) is not NotImplemented:
        return plain
    method = next((name for name in _LIST_METHODS if hasattr(type(value), name)), None)
    return getattr(value, method)() if method else NotImplemented


def _from_numpy(numpy: Any, value: Any) -> Any:
    dtype = value.dtype
    if dtype.names:
        return list(value) if value.ndim else {name: value[name] for name in dtype.names}
    if dtype.kind not in "mM" and (dtype.kind != "f" or dtype.itemsize == 8):
        return value.tolist()
    # `tolist` would give nanoseconds as bare integers, and a float32's 0.1 as 0.10000000149011612.
    if value.ndim:
        return list(numpy.asarray(value) if isinstance(value, numpy.matrix) else value)
    if value.tolist() is None:
        return None
    if dtype.kind == "f":
        return float(str(value))
    if dtype.kind == "M":
        return str(value)
    is_exact = numpy.datetime_data(dtype)[0] not in ("Y", "M", "generic")
    return value.astype("timedelta64[us]").tolist() if is_exact else str(value)


def _from_pandas(pandas: Any, value: Any) -> Any:
    if is_missing(value):
        return None
    if isinstance(value, pandas.DataFrame):
        columns = [(name, _cells(pandas, column)) for name, column in value.items()]
        if not _is_positions(pandas, index := value.index):
            levels = [index.get_level_values(level) for level in range(index.nlevels)]
            columns[:0] = [("index" if x.name is None else x.name, _cells(pandas, x)) for x in levels]
        named = with_unique_keys(columns)
        return [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]
    if isinstance(value, pandas.Series):
        cells = _cells(pandas, value)
        if _is_positions(pandas, value.index):
            return cells
        return with_unique_keys(zip(_cells(pandas, value.index), cells, strict=True))
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return _cells(pandas, value)
    if isinstance(value, pandas.Period | pandas.Interval | pandas.api.extensions.ExtensionDtype):
        return str(value)
    return NotImplemented


def _is_positions(pandas: Any, index: Any) -> bool:
    """Return whether an index says nothing that the order of the rows does not."""
    return not any(name is not None for name in index.names) and index.equals(pandas.RangeIndex(len(index)))


def _cells(pandas: Any, column: Any) -> list[Any]:
    """List a column's cells, with None for each missing one. In pandas NaN means missing, even among text."""
    if isinstance(column, pandas.MultiIndex):
        return list(column)
    is_narrow = column.dtype.kind == "f" and column.dtype.itemsize < 8
    cells = list(column.to_numpy()) if is_narrow else column.tolist()
    gaps = pandas.isna(column).tolist()
    return [None if is_gap else cell for cell, is_gap in zip(cells, gaps, strict=True)]

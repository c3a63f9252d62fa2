"""pandas frames and numpy arrays in the forms that DuckDB reads whole and right."""

import sys
from collections.abc import Hashable
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

# DuckDB looks at every cell of an object column each time that it binds a query, so common ones are typed here, once.
_PLAIN_TYPES = {
    "string": "str",
    "boolean": "boolean",
    "integer": "Int64",
    "floating": "float64",
    "mixed-integer-float": "float64",
}
_COLLECTIONS = {set, frozenset, np.ndarray}


class Frame(NamedTuple):
    data: Any
    # The leading columns that were a frame's index.
    index_columns: tuple[str, ...] = ()
    # Whether its name may since have come to mean something else in SQL.
    may_be_replaced: bool = False


def is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def readable(data: Any) -> Frame:
    """The data itself, or a shallow copy with its awkward columns converted."""
    if isinstance(data, np.ndarray) and data.ndim == 2:  # DuckDB would take each row for a column.
        return Frame(np.ascontiguousarray(data.T))
    if not is_pandas(data):
        return Frame(data)
    pandas = sys.modules["pandas"]
    frame, index = data.reset_index(drop=True), _named_levels(data)
    for at, (name, values) in enumerate(index.items()):
        frame.insert(at, name, values)
    for at, kind in enumerate(frame.dtypes):
        if isinstance(kind, pandas.SparseDtype):
            frame.isetitem(at, frame.iloc[:, at].sparse.to_dense())
        elif isinstance(kind, pandas.PeriodDtype):
            frame.isetitem(at, frame.iloc[:, at].dt.to_timestamp())
        elif isinstance(kind, pandas.IntervalDtype):
            frame.isetitem(at, frame.iloc[:, at].map(str, na_action="ignore"))
        elif isinstance(kind, pandas.CategoricalDtype) and isinstance(kind.categories, pandas.IntervalIndex):
            frame.isetitem(at, frame.iloc[:, at].cat.rename_categories(str))
        elif kind == np.dtype(object):
            frame.isetitem(at, _typed(frame.iloc[:, at], pandas))
    return Frame(_with_arrow_lists(frame, pandas), tuple(index))


def _named_levels(frame: Any) -> dict[str, Any]:
    """The levels of the index that have names, but for those that a column repeats."""
    columns: dict[str, Hashable] = {str(label).lower(): label for label in frame.columns}
    levels = {}
    for at, label in enumerate(frame.index.names):
        if label is None:
            continue
        name, values = str(label), frame.index.get_level_values(at)
        if name.lower() in columns and np.array_equal(values, frame[columns[name.lower()]]):
            continue
        while name.lower() in columns or name in levels:
            name += "_index"
        levels[name] = values
    return levels


def _typed(column: Any, pandas: Any) -> Any:
    kind = pandas.api.types.infer_dtype(column)
    if kind == "mixed-integer-float" and any(type(cell) is int and abs(cell) > 2**53 for cell in column.to_numpy()):
        return column.astype("str")  # No number type holds both.
    if kind in _PLAIN_TYPES:
        with suppress(TypeError, ValueError, OverflowError):  # As for whole numbers beyond 64 bits.
            return column.astype(_PLAIN_TYPES[kind])
    types = set(map(type, column.to_numpy()))
    if bool in types and kind != "boolean":  # DuckDB would fail on truth values among numbers.
        return column.astype("str")
    if types & _COLLECTIONS:
        return column.map(_as_list, na_action="ignore")
    if date in types and any(issubclass(one, datetime) for one in types):  # Arrow would cut all to dates.
        with suppress(TypeError, ValueError):
            return pandas.to_datetime(column) if kind == "date" else column
    if any(issubclass(one, np.number) for one in types):  # DuckDB takes numpy's numbers for text.
        return pandas.Series([cell.item() if isinstance(cell, np.number) else cell for cell in column], dtype=object)
    return column


def _as_list(cell: Any) -> Any:
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=lambda item: (type(item).__name__, item))
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _with_arrow_lists(frame: Any, pandas: Any) -> Any:
    """One Arrow column makes DuckDB read the whole frame through Arrow, which has no ENUM and no mixed cells."""
    if any(isinstance(kind, pandas.CategoricalDtype) for kind in frame.dtypes) or not frame.columns.is_unique:
        return frame
    converted = frame.copy(deep=False)
    for at, kind in enumerate(frame.dtypes):
        if kind != np.dtype(object):
            continue
        try:
            lists = pa.array(frame.iloc[:, at], from_pandas=True)
        except (pa.ArrowException, OverflowError):
            return frame
        element = lists.type.value_type if pa.types.is_list(lists.type) else None
        if element not in (pa.string(), pa.int64(), pa.float64()):
            return frame
        converted.isetitem(at, pandas.arrays.ArrowExtensionArray(lists))
    return converted

"""pandas frames and numpy arrays in the forms that DuckDB reads whole and right."""

import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, from_texts
from mql.data.types import VARCHAR, Column, SqlType

# Before pandas 3, astype("str") spells a missing value out.
_TEXT = "string[pyarrow]"
# DuckDB looks at every cell of an object column each time that it binds a query, so common ones are typed here, once.
_PLAIN_TYPES = {
    "string": _TEXT,
    "boolean": "boolean",
    "integer": "Int64",
    "floating": "float64",
    "mixed-integer-float": "float64",
}
_COLLECTIONS = {set, frozenset, np.ndarray}


# DuckDB binds Arrow's columns several times as fast as pandas', which counts for a frame that is small or wide.
_FEW_CELLS, _MANY_COLUMNS = 100_000, 250
_CELLS_AT_ONCE = 1 << 24
# A frame of sparse numbers keeps its columns up to this many, and is otherwise read as baskets.
_MOST_COLUMNS_MADE_DENSE = 1000
_NUMBERS = {
    "bool": "BOOLEAN",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    **{
        f"{sign}int{bits}": f"{sign.upper()}{name}"
        for sign in ("", "u")
        for bits, name in ((8, "TINYINT"), (16, "SMALLINT"), (32, "INTEGER"), (64, "BIGINT"))
    },
}
# For each pandas type that Arrow holds as DuckDB would, both of theirs.
_SIMPLE_TYPES = {
    name: (pa.from_numpy_dtype(np.dtype(name)), SqlType(sql.lower(), sql)) for name, sql in _NUMBERS.items()
}
_SIMPLE_TYPES["str"] = _SIMPLE_TYPES["string"] = pa.large_string(), VARCHAR
_OBJECTS_IN_ARROW = {pa.date32(), *(pa.list_(kind) for kind in (pa.string(), pa.int64(), pa.float64()))}


class Frame(NamedTuple):
    # What DuckDB is to read.
    data: Any
    # The same as a pandas frame, if it was one.
    pandas: Any = None
    # The leading columns that were a frame's index.
    index_columns: tuple[str, ...] = ()
    # Its columns, if they are known without asking DuckDB.
    columns: Sequence[Column] = ()
    # As it was registered. DuckDB ignores the case of ASCII letters only.
    name: str = ""
    # Whether its name may since have come to mean something else in SQL.
    may_be_replaced: bool = False

    @property
    def unseen_cells(self) -> int:
        """Its size, if DuckDB takes it for a stream, and so expects one row."""
        return int(self.pandas.size) if isinstance(self.data, _ArrowStream) else 0


class _ArrowStream:
    """A frame that is converted only while it is read, some rows at a time."""

    def __init__(self, frame: Any, schema: pa.Schema) -> None:
        self._frame, self._schema = frame, schema

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        frame, step = self._frame, _CELLS_AT_ONCE // len(self._schema) + 1
        parts = (_as_arrow(frame.iloc[start : start + step], self._schema) for start in range(0, len(frame), step))
        batches = (batch for part in parts for batch in part.to_batches())
        return pa.RecordBatchReader.from_batches(self._schema, batches).__arrow_c_stream__(requested_schema)


def readable(data: Any) -> Frame:
    """The data itself, or a shallow copy with its awkward columns converted."""
    if isinstance(data, np.ndarray) and data.ndim == 2:  # DuckDB would take each row for a column.
        return Frame(np.ascontiguousarray(data.T))
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, getattr(pandas, "DataFrame", ())):  # It may be half imported.
        return Frame(data)
    if _holds_baskets(data, pandas):
        data = _as_baskets(data, pandas)
    frame, index = data.reset_index(drop=True), _named_levels(data)
    for at, (name, values) in enumerate(index.items()):
        frame.insert(at, name, values)
    kinds = _type_names(frame)
    if awkward := [at for at, kind in enumerate(kinds) if kind not in _SIMPLE_TYPES]:
        for at in awkward:
            frame.isetitem(at, plain_column(frame.iloc[:, at], pandas))
        kinds = _type_names(frame)
    if _SIMPLE_TYPES.keys() >= set(kinds):
        return _simple(frame, kinds, tuple(index))
    return Frame(_with_arrow_objects(frame, pandas), frame, tuple(index))


def _type_names(frame: Any) -> list[str]:
    kinds = frame.dtypes.tolist()
    names = {kind: str(kind) for kind in set(kinds)}  # Spelling a type is slow.
    return [names[kind] for kind in kinds]


def plain_column(column: Any, pandas: Any) -> Any:
    """A Series in a type that SQL has."""
    kind = column.dtype
    if isinstance(kind, pandas.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(kind, pandas.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(kind, pandas.IntervalDtype):
        return column.map(str, na_action="ignore")
    if isinstance(kind, pandas.CategoricalDtype) and isinstance(kind.categories, pandas.IntervalIndex):
        return column.cat.rename_categories(str)
    return _typed(column, pandas) if kind == np.dtype(object) else column


def sparse_baskets(starts: Any, places: Any, values: Any, labels: pa.Array | None) -> dict[str, pa.Array]:
    """From a matrix in compressed sparse rows: each row's `items`, and their `amounts` unless those are truth values.

    An item is a column whose cell is neither 0 nor NaN. Without labels, it is the column's number.
    """
    if not (is_held := (values != 0) & (values == values)).all():
        starts, places, values = np.append(0, np.cumsum(is_held))[starts], places[is_held], values[is_held]
    offsets, items = from_numpy(starts.astype(np.int64)), from_numpy(places)
    items = items.cast(pa.int64()) if labels is None else pa.DictionaryArray.from_arrays(items, labels)
    lists = {"items": items} | ({} if values.dtype == bool else {"amounts": from_numpy(values)})
    return {name: pa.LargeListArray.from_arrays(offsets, flat) for name, flat in lists.items()}


def _holds_baskets(frame: Any, pandas: Any) -> bool:
    kinds = set(frame.dtypes)
    if not kinds or not all(isinstance(kind, pandas.SparseDtype) and kind.subtype.kind in "biuf" for kind in kinds):
        return False
    is_empty_elsewhere = all(pandas.isna(kind.fill_value) or not kind.fill_value for kind in kinds)
    are_truth_values = all(kind.subtype.kind == "b" for kind in kinds)
    return is_empty_elsewhere and (are_truth_values or len(frame.columns) > _MOST_COLUMNS_MADE_DENSE)


def _as_baskets(frame: Any, pandas: Any) -> Any:
    columns = [column.array for _, column in frame.items()]
    rows = np.concatenate([column.sp_index.to_int_index().indices for column in columns])
    order = np.argsort(rows, kind="stable")
    places = np.repeat(np.arange(len(columns), dtype=np.int32), [column.npoints for column in columns])[order]
    values = np.concatenate([column.sp_values for column in columns])[order]
    starts = np.append(0, np.cumsum(np.bincount(rows, minlength=len(frame))))
    lists = sparse_baskets(starts, places, values, from_texts(list(map(str, frame.columns.tolist()))))
    return pandas.DataFrame({name: pandas.arrays.ArrowExtensionArray(one) for name, one in lists.items()}, frame.index)


def _simple(frame: Any, kinds: Sequence[str], index_columns: tuple[str, ...]) -> Frame:
    """For a frame of numbers, truth values and text."""
    names = list(map(str, frame.columns.tolist()))
    are_kept = len({name.lower() for name in names} - {""}) == len(names) > 0  # DuckDB renames any others.
    are_kept &= "\0" not in "".join(names)
    if not are_kept or (frame.size > _FEW_CELLS and len(names) < _MANY_COLUMNS):
        return Frame(frame, frame, index_columns)
    schema = pa.schema([(name, _SIMPLE_TYPES[kind][0]) for name, kind in zip(names, kinds, strict=True)])
    columns = [Column(name, _SIMPLE_TYPES[kind][1]) for name, kind in zip(names, kinds, strict=True)]
    return Frame(_ArrowStream(frame, schema), frame, index_columns, columns)


def _as_arrow(frame: Any, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays([pa.array(column, from_pandas=True) for _, column in frame.items()], schema=schema)


def _named_levels(frame: Any) -> dict[str, Any]:
    """The levels of the index that have names, but for those that a column repeats."""
    if all(label is None for label in frame.index.names):
        return {}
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
        return column.astype(_TEXT)  # No number type holds both.
    if kind in _PLAIN_TYPES:
        with suppress(TypeError, ValueError, OverflowError):  # As for whole numbers beyond 64 bits.
            return column.astype(_PLAIN_TYPES[kind])
    types = set(map(type, column.to_numpy()))
    if bool in types and kind != "boolean":  # DuckDB would fail on truth values among numbers.
        return column.astype(_TEXT)
    if any(issubclass(one, (*_COLLECTIONS, pandas.api.extensions.ExtensionArray)) for one in types):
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
    return cell.tolist() if getattr(cell, "ndim", 0) or isinstance(cell, np.ndarray) else cell


def _with_arrow_objects(frame: Any, pandas: Any) -> Any:
    """One Arrow column makes DuckDB read the whole frame through Arrow, which has no ENUM and no mixed cells."""
    has_arrow = any(isinstance(kind, pandas.ArrowDtype) for kind in frame.dtypes)
    has_enums = any(isinstance(kind, pandas.CategoricalDtype) for kind in frame.dtypes)
    if (has_enums and not has_arrow) or not frame.columns.is_unique:
        return frame
    converted = frame.copy(deep=False)
    for at, kind in enumerate(frame.dtypes):
        if kind != np.dtype(object):
            continue
        try:
            values = pa.array(frame.iloc[:, at], from_pandas=True)
        except (pa.ArrowException, OverflowError):
            if not has_arrow:
                return frame
            values = pa.array(frame.iloc[:, at].astype(_TEXT))  # As DuckDB would read mixed cells.
        if not has_arrow and values.type not in _OBJECTS_IN_ARROW:
            return frame
        converted.isetitem(at, pandas.arrays.ArrowExtensionArray(values))
    return converted

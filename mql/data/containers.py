"""Python's collections, sparse matrices and Arrow streams as tables that can be read again and again."""

import numbers
import sys
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import dictionary_encoded, from_numpy, rows_as_lists, to_numpy
from mql.data.frames import plain_column, sparse_baskets
from mql.data.spark.tables import is_spark_frame
from mql.errors import Error
from mql.wording import counted, listing

MOST_SPARSE_COLUMNS = 2**31 - 1
# The first that fits a value is its kind. Arrow would turn some kinds into others without a word.
_KINDS: dict[str, Any] = {
    "truth values": (bool, np.bool_),
    "text": str,
    "bytes": bytes,
    "timestamps": (datetime, np.datetime64),
    "dates": date,
    "intervals": np.timedelta64,
    "decimals": Decimal,
    "numbers": numbers.Real,
    "lists": (list, tuple, Set, np.ndarray),
}
# Dicts that would make a table of more cells than this, nearly all empty, are baskets rather than rows.
_MANY_CELLS, _CELLS_FOR_A_VALUE = 1 << 24, 20
# By their ids, the objects whose Arrow streams have given rows.
_have_given = weakref.WeakValueDictionary[int, Any]()


def is_table_like(value: object) -> bool:
    """Whether a variable may be meant as a table. An iterator is not, since one statement would use it up."""
    is_container = isinstance(value, dict | list | tuple | np.ndarray)
    return is_container or _is_sparse(value) or _is_a(value, "polars", "LazyFrame") or _has_stream(value)


def as_table(data: Any, columns: Iterable[object] | None = None) -> Any:
    """What `Database.register` takes. A frame or a table is left as it is."""
    if _is_sparse(data):
        return _of_sparse(data, columns)
    if columns is not None:
        return _with_names(data, columns)
    if _is_a(data, "pandas", "Series"):
        return data.to_frame(name=_series_name(data.name, data.dtype == object and _kinds(data.array) == {"lists"}))
    if _is_left_as_it_is(data):
        return data
    if isinstance(data, pa.RecordBatchReader):
        return _watched(data)
    if _has_stream(data):
        return _of_stream(data)
    if isinstance(data, np.ndarray):
        return _of_rows(data.tolist()) if data.dtype == object and _kinds(data) == {"lists"} else data
    if isinstance(data, Mapping):
        return _of_columns(data)
    if isinstance(data, Iterable) and not isinstance(data, str | bytes):
        return _of_rows(list(data))
    return data


def _is_a(value: object, module: str, *classes: str) -> bool:
    """Without importing the module, which the program has done if the value is one of its own.

    Another thread may be halfway through importing it.
    """
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in classes)


def _is_left_as_it_is(data: Any) -> bool:
    return (
        isinstance(data, pa.Table | pa.RecordBatch | pa.Array)
        or (isinstance(data, np.ndarray) and data.ndim != 1)
        or _is_a(data, "pandas", "DataFrame")
        or _is_a(data, "polars", "DataFrame", "LazyFrame")
        or _is_a(data, "pyarrow.dataset", "Dataset", "Scanner")
        or is_spark_frame(data)
    )


def _is_sparse(value: object) -> bool:
    return _is_a(value, "scipy.sparse", "sparray", "spmatrix")


def _has_stream(value: object) -> bool:
    return hasattr(type(value), "__arrow_c_stream__")


def _series_name(name: object, holds_lists: bool) -> str:
    return str(name) if name not in (None, "") else "items" if holds_lists else "value"


def _of_stream(source: Any) -> pa.Table:
    """Read whole, as nothing tells whether it could be read twice."""
    try:
        values = pa.chunked_array(source) if _is_a(source, "polars", "Series") else _read(source)
    except Error:
        raise
    except Exception as error:
        raise Error(f"the Arrow stream could not be read: {error}", "make it anew, and register that") from error
    if len(values):
        with suppress(TypeError):  # Some classes allow no weak reference.
            _have_given[id(source)] = source
    elif id(source) in _have_given and not _is_a(source, "duckdb", "DuckDBPyRelation"):
        raise _used_up()
    if isinstance(values, pa.Table):
        return values
    if pa.types.is_struct(values.type):
        return pa.Table.from_arrays(values.flatten(), [field.name for field in values.type])
    return pa.table({_series_name(getattr(source, "name", None), pa.types.is_nested(values.type)): values})


def _read(source: Any) -> pa.Table | pa.ChunkedArray:
    if isinstance(source, pa.ChunkedArray):
        return source
    reader = pa.RecordBatchReader.from_stream(source)
    return pa.Table.from_batches([batch for batch in reader], reader.schema)  # noqa: C416  The loop hears Ctrl-C.


def _watched(reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """A reader stays a stream. DuckDB refuses to read it twice, but only under one registration."""

    def batches() -> Iterator[pa.RecordBatch]:
        if id(reader) in _have_given:
            raise _used_up()
        _have_given[id(reader)] = reader
        yield from reader

    if id(reader) in _have_given:
        raise _used_up()
    return pa.RecordBatchReader.from_batches(reader.schema, batches())


def _used_up() -> Error:
    message = "this Arrow stream gives its rows only once, and they have been read"
    return Error(message, "keep them with pyarrow.table(stream), and use that")


def _names(columns: Iterable[object], width: int) -> list[Any]:
    if isinstance(columns, str | bytes | Set | Mapping) or not isinstance(columns, Iterable):
        raise Error("columns must be a list of names, in order", 'give it as columns=["tea", "jam"]')
    names = list(columns)
    if len(names) != width:
        message = f"columns has {counted(len(names), 'name')}, and the data has {counted(width, 'column')}"
        raise Error(message, "give one name for each column")
    if repeated := [name for name, times in Counter(map(str, names)).items() if times > 1]:
        raise Error(f"columns repeats {listing(repeated)}", "give each column its own name")
    return names


def _with_names(data: Any, columns: Iterable[object]) -> pa.Table:
    if isinstance(data, np.ndarray) and data.ndim == 2:
        values = data if np.ma.isMaskedArray(data) else np.asarray(data)  # A column of a np.matrix is 2-D.
        return _of_columns(dict(zip(_names(columns, data.shape[1]), values.T, strict=True)))
    if isinstance(data, list | tuple) and all(issubclass(kind, list | tuple) for kind in set(map(type, data))):
        if len(widths := set(map(len, data))) > 1:
            raise Error("the rows differ in length", "if they are baskets, leave columns out")
        names = _names(columns, widths.pop()) if widths else list(columns)
        return _of_columns({name: list(map(itemgetter(at), data)) for at, name in enumerate(names)})
    message = "columns names those of a sparse matrix, a 2-D array or a list of rows"
    raise Error(message, f"leave it out for a {type(data).__name__}")


def _of_sparse(matrix: Any, columns: Iterable[object] | None) -> pa.Table:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or matrix.dtype.itemsize > 8:
        raise Error("a sparse matrix must have two dimensions, and real numbers", "give it a row for each basket")
    if (width := matrix.shape[1]) > MOST_SPARSE_COLUMNS:
        message = f"the sparse matrix has more than {MOST_SPARSE_COLUMNS:,} columns"
        raise Error(message, "leave out the columns that are empty", code="limit")
    labels = None if columns is None else _items(_names(columns, width))
    if matrix.format == "coo" and matrix.dtype.kind in "iu":  # Entries for one cell add up, perhaps past their type.
        matrix = type(matrix)((matrix.data.astype(np.int64), (matrix.row, matrix.col)), shape=matrix.shape)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return pa.table(sparse_baskets(matrix.indptr, matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz], labels))


def _of_columns(columns: Mapping[Any, Any]) -> pa.Table:
    if not columns:
        raise Error("a table needs a column", 'give a dict such as {"item": ["tea", "jam"]}')
    indexes = [values.index for values in columns.values() if _is_a(values, "pandas", "Series")]
    arrays = [_column(str(name), values) for name, values in columns.items()]
    for name, array in zip(columns, arrays, strict=True):
        if len(array) != len(arrays[0]):
            lengths = f"{next(iter(columns))} has {counted(len(arrays[0]), 'value')}, and {name} has {len(array):,}"
            hint = "give each a value for every row; for a dict of baskets, register list(baskets.values())"
            raise Error(f"the columns differ in length: {lengths}", hint)
    if not all(index.equals(indexes[0]) for index in indexes):
        raise Error("the Series have different indexes", "line them up with pandas.DataFrame(columns)")
    return pa.Table.from_arrays(arrays, list(map(str, columns)))


def _column(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if _is_a(values, "polars", "Series"):
        return values.to_arrow()
    if _is_a(values, "pandas", "Series", "Index") and values.dtype != object:
        values = plain_column(sys.modules["pandas"].Series(values), sys.modules["pandas"])
    is_ordered = isinstance(values, Iterable) and not isinstance(values, str | bytes | Set | Mapping)
    if not is_ordered or getattr(values, "ndim", 1) not in (1, 2) or _is_a(values, "pandas", "DataFrame"):
        hint = "give a list, an array or a Series; for a dict of baskets, register list(baskets.values())"
        raise Error(f"the column {name} is a {type(values).__name__}, and not a row of values", hint)
    try:
        if isinstance(values, np.ndarray) and values.ndim == 2:
            return _lists(values.tolist()) if values.dtype.kind not in "biuf" else rows_as_lists(np.asarray(values))
        if getattr(values, "dtype", np.dtype(object)) != np.dtype(object):
            array = pa.array(values, from_pandas=True)
            return array.cast(pa.float32()) if array.type == pa.float16() else array
        kinds = _kinds(values := list(values))
        if len(kinds) > 1 and kinds != {"decimals", "numbers"}:
            raise Error(f"the column {name} mixes {' and '.join(sorted(kinds))}", "give all its values one type")
        return _lists(values) if kinds == {"lists"} else _typed(values)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise Error(f"the column {name} cannot be read: {error}", "give all its values one plain type") from None


def _typed(values: list[Any]) -> pa.Array:
    array = pa.array(values, from_pandas=True)
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array


def _kinds(values: Collection[Any]) -> set[str]:
    """Words for what the values are, leaving out those that stand for a missing one."""
    types = {kind for kind in set(map(type, values)) if kind.__name__ not in ("NoneType", "NAType", "NaTType")}
    kinds = {next((word for word in _KINDS if issubclass(kind, _KINDS[word])), kind.__name__) for kind in types}
    if len(kinds) > 1 and "numbers" in kinds:
        cells = np.fromiter(values, object, len(values))
        is_number = _are(cells, {kind for kind in types if issubclass(kind, numbers.Real)} - {bool})
        kinds -= set() if np.any(cells[is_number] == cells[is_number]) else {"numbers"}  # They are all NaN.
    return kinds


def _are(values: Collection[Any], types: Set[type]) -> np.ndarray[Any, Any]:
    return np.fromiter(map(types.__contains__, map(type, values)), bool, len(values))


def _of_rows(rows: list[Any]) -> pa.Table:
    types = set(map(type, rows)) - {type(None)}
    if len(types) == 1 and (fields := getattr(next(iter(types)), "_fields", None)):
        return _with_names(rows, fields)
    if types and all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        return _of_records(rows)
    if any(issubclass(kind, pa.RecordBatch) for kind in types):
        raise Error("a list of batches is not a table", "join them with pyarrow.Table.from_batches")
    for kind in sorted(types, key=str):
        if issubclass(kind, str | bytes | Mapping) or not issubclass(kind, Iterable):
            at = list(map(type, rows)).index(kind)
            split = "split each line into a list of items, or " if issubclass(kind, str) else ""
            hint = f'{split}give one column as {{"item": values}}' if len(types) == 1 else "make each a list of items"
            raise Error(f"a list must hold baskets, and at index {at:,} this one has a {kind.__name__}", hint)
    return pa.table({"items": _lists(rows)})


def _of_records(records: Sequence[Mapping[Any, Any]]) -> pa.Table:
    names = dict.fromkeys(chain.from_iterable(records))
    if len(names) * len(records) > max(_MANY_CELLS, _CELLS_FOR_A_VALUE * sum(map(len, records))):
        message = f"each dict is a row, and these would make {len(names):,} columns, nearly empty"
        raise Error(message, "if their keys are items, register map(list, baskets)")
    return _of_columns({name: list(map(methodcaller("get", name), records)) for name in names})


def _lists(given: list[Any]) -> pa.Array:
    """A set's items are sorted, so that they come in the same order in every run."""
    types, baskets = set(map(type, given)), np.fromiter(given, object, len(given))
    is_missing = _are(given, {kind for kind in types if not issubclass(kind, Iterable)})
    baskets[is_missing] = np.fromiter([()], object, 1)
    if not all(issubclass(kind, Collection) for kind in types if issubclass(kind, Iterable)):
        baskets = np.fromiter(map(list, baskets), object, len(baskets))
    try:
        sizes = np.fromiter(map(len, baskets), np.int64, len(baskets))
    except TypeError as error:
        raise Error(f"a basket cannot be read: {error}", "make each a list of items") from None
    filled = baskets[sizes > 0].tolist()
    if types == {np.ndarray} and (kinds := {(one.dtype.kind, one.ndim) for one in filled}) in ({("i", 1)}, {("f", 1)}):
        items = pa.array(np.concatenate(filled), from_pandas=("f", 1) in kinds)
    else:
        items = _items(list(chain.from_iterable(filled)))
    is_set = _are(given, {kind for kind in types if issubclass(kind, Set)})
    if is_set.any() and not pa.types.is_nested(items.type):
        places, distinct = dictionary_encoded(items, "encode")
        ranks = np.argsort(to_numpy(pc.sort_indices(distinct)))[places] * np.repeat(is_set, sizes)
        keys = np.repeat(np.arange(len(sizes)) * len(distinct), sizes) + ranks
        items = items.take(from_numpy(np.argsort(keys, kind="stable")))
    offsets = from_numpy(np.concatenate([[0], np.cumsum(sizes)]))
    return pa.LargeListArray.from_arrays(offsets, items, mask=from_numpy(is_missing) if is_missing.any() else None)


def _items(values: list[Any]) -> pa.Array:
    """Items of several kinds all become text."""
    if len(kinds := _kinds(values)) <= 1:
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            array = _lists(values) if kinds == {"lists"} else _typed(values)
            return array if isinstance(array, pa.Array) else pa.array(values, pa.large_string(), from_pandas=True)
    import pandas

    try:
        is_missing = pandas.isna(np.fromiter(values, object, len(values)))
        return pa.array(list(map(str, values)), pa.large_string(), mask=is_missing)
    except UnicodeError as error:
        raise Error(f"an item is not valid text: {error}", "decode the items with the right encoding") from None

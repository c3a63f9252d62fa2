"""numpy to Arrow and back, through buffers. pyarrow's own converters import pandas, which is slow to load."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.errors import Error

_Numbers = np.ndarray[Any, Any]
_FEW = 64
ROWS_PER_RUN = 1 << 16
# Arrow's own allocator keeps megabytes for each thread and size of buffer, which numpy can then not use.
_HEAP = pa.system_memory_pool()
_MOST_OFFSET = 2**31 - 1


def from_numpy(values: _Numbers, valid: _Numbers | None = None) -> pa.Array:
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)])


def defined(numbers: _Numbers) -> pa.Array:
    """With NULL for each NaN, such as 0/0."""
    undefined = np.isnan(numbers)
    return from_numpy(numbers, ~undefined if undefined.any() else None)


def to_numpy(array: pa.Array | pa.ChunkedArray, null: float = 0) -> _Numbers:
    """Numbers or truth values, with `null` for each NULL. The result may be a read-only view."""
    if _has_long_chunks(array):
        return np.concatenate([to_numpy(chunk, null) for chunk in array.chunks])
    array = whole(array)
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), null).view(bool)
    kind = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    dtype = np.dtype(f"{kind}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(to_numpy(array.is_valid()), values, dtype.type(null)) if array.null_count else values


def copy_numbers(column: pa.Array | pa.ChunkedArray, into: _Numbers, null: float = 0) -> None:
    """As `to_numpy`, with no copy of the whole column in between."""
    for rows, some in in_runs(column):
        into[rows] = to_numpy(some, null)


def in_runs(column: pa.Array | pa.ChunkedArray, most: int = ROWS_PER_RUN) -> Iterator[tuple[slice, pa.Array]]:
    """Up to so many rows at a time, and their place, so that what is made of each is small."""
    start = 0
    for part in column.chunks if _has_long_chunks(column, most) else [column]:
        for offset in range(0, len(part), most):
            some = whole(part.slice(offset, most))
            yield slice(start, start + len(some)), some
            start += len(some)


def _has_long_chunks(column: pa.Array | pa.ChunkedArray, run: int = ROWS_PER_RUN) -> bool:
    """Whether a call for each costs less than joining them."""
    return isinstance(column, pa.ChunkedArray) and 1 < column.num_chunks <= 16 * len(column) // run


def distinct(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return pc.unique(column, memory_pool=_HEAP)


def places_among(column: pa.Array | pa.ChunkedArray, known: pa.Array) -> _Numbers:
    """-1 for NULL, and for what is not known."""
    return to_numpy(pc.index_in(column, value_set=known, memory_pool=_HEAP), -1)


def to_python(values: pa.Array | pa.ChunkedArray, container: Callable[[Any], Any] = list) -> list[Any]:
    """As `to_pylist`, but faster for numbers and lists, and a text that recurs is made only once.

    Each list becomes a `container`.
    """
    array = whole(values)
    kind = array.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        elements, ends = (
            to_python(array.flatten(), container),
            np.cumsum(to_numpy(pc.list_value_length(array))).tolist(),
        )
        return _with_nones(_cut(elements, ends, container), array)
    if len(array) < _FEW:
        return list(array.to_pylist())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return _with_nones(to_numpy(array).tolist(), array)
    if pa.types.is_string(kind):
        places, texts = dictionary_encoded(array)
        return list(np.array([*texts.to_pylist(), None], object)[places].tolist())
    return list(array.to_pylist())


def _cut(elements: list[Any], ends: list[int], container: Callable[[Any], Any]) -> list[Any]:
    lists = map(elements.__getitem__, map(slice, [0, *ends], ends))
    return list(lists if container is list else map(container, lists))


def _with_nones(values: list[Any], array: pa.Array) -> list[Any]:
    for at in np.flatnonzero(to_numpy(array.is_null())).tolist() if array.null_count else ():
        values[at] = None
    return values


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    return texts_from_buffers(np.cumsum([0, *map(len, encoded)]), b"".join(encoded))


def text_buffers(texts: pa.Array) -> tuple[_Numbers, _Numbers]:
    """Text i is `characters[offsets[i]:offsets[i + 1]]`."""
    _, offsets, characters = texts.buffers()
    return np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset), np.frombuffer(
        characters or b"", np.uint8
    )


def texts_from_buffers(offsets: _Numbers, characters: _Numbers | bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(_narrowed(offsets)), pa.py_buffer(characters)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def list_array(offsets: _Numbers, values: _Numbers | pa.Array) -> pa.Array:
    values = from_numpy(values) if isinstance(values, np.ndarray) else values
    return pa.ListArray.from_arrays(from_numpy(_narrowed(offsets)), values)


def lists_of(arrays: Sequence[pa.Array]) -> pa.Array:
    return list_array(np.cumsum([0, *map(len, arrays)]), pa.concat_arrays(arrays))


def rows_as_lists(matrix: _Numbers) -> pa.Array:
    return list_array(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())


def dictionary_encoded(array: pa.Array | pa.ChunkedArray, nulls: str = "mask") -> tuple[_Numbers, pa.Array]:
    """Each value's place among the distinct ones, and those. NULL's is -1, or with `encode` a place like any other."""
    encoded = pc.dictionary_encode(array, null_encoding=nulls, memory_pool=_HEAP)
    chunks = getattr(encoded, "chunks", [encoded])
    places = to_numpy(pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()), -1)
    return places, chunks[-1].dictionary if chunks else pa.nulls(0, array.type)


def whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    try:
        return array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks)
    except pa.ArrowInvalid:  # The chunks have one type, so their offsets have overflowed.
        raise too_large() from None


def taken(table: pa.Table, places: _Numbers) -> pa.Table:
    """As `take`, in memory that numpy can use after it, and for columns of any size."""
    columns = [_taken(column, places) for column in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)


def _taken(column: pa.ChunkedArray, places: _Numbers) -> pa.ChunkedArray:
    if column.nbytes <= _MOST_OFFSET:
        return pc.take(column, from_numpy(places), memory_pool=_HEAP)
    # Arrow would join the chunks first, and their offsets would overflow.
    starts, pieces = np.cumsum([0, *map(len, column.chunks)]), []
    for wanted in np.array_split(places, 8 * column.nbytes // _MOST_OFFSET):
        order = np.argsort(wanted, kind="stable")
        by_chunk = np.split(wanted[order], wanted[order].searchsorted(starts[1:-1]))
        found = whole(chained([column.chunk(at).take(from_numpy(own - starts[at])) for at, own in enumerate(by_chunk)]))
        pieces.append(found.take(from_numpy(np.argsort(order))))
    return chained(pieces)


def _narrowed(offsets: _Numbers) -> _Numbers:
    if offsets[-1] > _MOST_OFFSET:
        raise too_large()
    return offsets.astype(np.int32, copy=False)


def too_large() -> Error:
    message = f"a column would hold more than {_MOST_OFFSET:,} items or bytes of text"
    return Error(message, "read fewer rows, or ask for less", code="limit")


def chained(parts: Sequence[pa.Array | pa.ChunkedArray]) -> pa.ChunkedArray:
    chunks = [chunk for part in parts for chunk in getattr(part, "chunks", [part])]
    return pa.chunked_array(chunks, parts[0].type)

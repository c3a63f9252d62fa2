"""numpy to Arrow and back, through buffers. pyarrow's own converters import pandas, which is slow to load."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

_Numbers = np.ndarray[Any, Any]


def from_numpy(values: _Numbers, valid: _Numbers | None = None) -> pa.Array:
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)])


def to_numpy(array: pa.Array | pa.ChunkedArray, null: float = 0) -> _Numbers:
    """Numbers or truth values, with `null` for each NULL. The result may be a read-only view."""
    array = whole(array)
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), null).view(bool)
    kind = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    dtype = np.dtype(f"{kind}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(to_numpy(array.is_valid()), values, dtype.type(null)) if array.null_count else values


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def list_array(offsets: _Numbers, values: _Numbers | pa.Array) -> pa.Array:
    values = from_numpy(values) if isinstance(values, np.ndarray) else values
    return pa.ListArray.from_arrays(from_numpy(offsets.astype(np.int32, copy=False)), values)


def lists_of(arrays: Sequence[pa.Array]) -> pa.Array:
    return list_array(np.cumsum([0, *map(len, arrays)]), pa.concat_arrays(arrays))


def rows_as_lists(matrix: _Numbers) -> pa.Array:
    return list_array(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())


def whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    return array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks)

"""The numeric and boolean columns of a wide source, read as matrices, so that no SQL need name each of them."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from mql.data.arrow import chained, to_numpy
from mql.data.rows import Rows
from mql.inputs.profiles import Counts, Profile
from mql.inputs.source import Field
from mql.kernels.job import Array

_CELLS_AT_ONCE = 1 << 21


class Matrices(Protocol):
    def __len__(self) -> int:
        """The number of rows."""

    def matrix(self, places: Sequence[int]) -> tuple[Array, Array | int]:
        """Columns of one type, as the rows of a matrix with 0 for NULL; and how many NULLs each has."""


class ArrowMatrices:
    def __init__(self, rows: Rows) -> None:
        self._table = rows.table

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def matrix(self, places: Sequence[int]) -> tuple[Array, Array | int]:
        columns: list[pa.ChunkedArray] = self._table.select(places).columns
        return to_numpy(chained(columns)).reshape(len(places), -1), np.array([one.null_count for one in columns])


class FrameMatrices:
    """Of a pandas frame whose columns have numpy's types. Where it is one block, nothing is copied."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def matrix(self, places: Sequence[int]) -> tuple[Array, Array | int]:
        is_stretch = places[-1] - places[0] == len(places) - 1
        return self._frame.iloc[:, slice(places[0], places[-1] + 1) if is_stretch else places].to_numpy().T, 0


def is_plain(field: Field) -> bool:
    return field.type.id == "boolean" or field.type.is_small_integer or field.type.is_float


def sparse_profiles(columns: Matrices, fields: Sequence[Field]) -> dict[int, Profile]:
    """By their places, those of the boolean columns, and of the numeric ones that repeat 0 and so are no identifiers.

    Their distinct values are not counted beyond two.
    """
    size, profiles = len(columns), dict[int, Profile]()
    for places, matrix, nulls in _slabs(columns, fields, [at for at, one in enumerate(fields) if is_plain(one)]):
        filled = np.broadcast_to(size - nulls, len(places))
        zeros: list[int | None] = [None] * len(places)
        is_presence = is_sparse = np.ones(len(places), bool)
        if matrix.dtype != bool:
            counted = np.count_nonzero(matrix == 0, axis=1) - nulls
            is_count = matrix.min(axis=1) >= 0
            if matrix.dtype.kind == "f":
                is_count &= (np.isfinite(matrix) & (matrix == np.trunc(matrix))).all(axis=1)
            is_presence, is_sparse = is_count & (matrix.max(axis=1) <= 1), counted > 1
            zeros = [count if is_whole else None for count, is_whole in zip(counted.tolist(), is_count, strict=True)]
        figures = zip(places, is_sparse.tolist(), filled.tolist(), is_presence.tolist(), zeros, strict=True)
        profiles |= {
            at: Profile(fields[at], Counts(size, own, min(own - 1, 2), None), presence, zero)
            for at, sparse, own, presence, zero in figures
            if sparse
        }
    return profiles


def nonzeros(columns: Matrices, fields: Sequence[Field], chosen: Sequence[int]) -> Iterator[tuple[Array, Array]]:
    """Some at a time, the row and the column's place of each cell that is true or other than 0."""
    for places, matrix, _ in _slabs(columns, fields, chosen):
        marks = matrix if matrix.dtype == bool else matrix != 0
        if marks.strides[0] < marks.strides[1]:  # The frame lies row by row.
            rows, own = np.divmod(np.flatnonzero(marks.T), len(places))
        else:
            own, rows = np.divmod(np.flatnonzero(marks), len(columns))
        yield rows, np.array(places)[own]


def _slabs(
    columns: Matrices, fields: Sequence[Field], chosen: Sequence[int]
) -> Iterator[tuple[list[int], Array, Array | int]]:
    """Columns of one type, some at a time, with NaN taken for NULL."""
    at_once = max(1, _CELLS_AT_ONCE // max(len(columns), 1))
    kinds = {at: fields[at].type.id for at in chosen if len(columns)}
    for kind in sorted(set(kinds.values())):
        alike = [at for at in kinds if kinds[at] == kind]
        for start in range(0, len(alike), at_once):
            matrix, nulls = columns.matrix(places := alike[start : start + at_once])
            if matrix.dtype.kind == "f" and (is_nan := np.isnan(matrix)).any():
                matrix, nulls = np.where(is_nan, 0, matrix), nulls + np.count_nonzero(is_nan, axis=1)
            yield places, matrix, nulls

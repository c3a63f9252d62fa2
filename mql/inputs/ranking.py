"""The rank of each row by its keys, in DuckDB's order. Only the distinct keys are sorted, and never whole rows."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.workspace import Workspace
from mql.data.arrow import dictionary_encoded, from_numpy, to_numpy
from mql.data.query import PRIVATE, Piece, Query
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import BIGINT, Column
from mql.kernels.job import Array

_PLACE = f"{PRIVATE}place"
# Arrow orders these and whole numbers as DuckDB does, which spares a query.
_PLAIN = ("boolean", "date", "timestamp")


class KeyRanks(NamedTuple):
    # For each row, from 0, with one rank for keys that DuckDB holds equal. NULL comes last.
    ranks: Array
    # For each rank, the keys of its first row.
    keys: Rows

    def order(self) -> Array:
        """The rows by rank, and then as they came."""
        if self.ranks.itemsize <= 2:  # numpy sorts these by radix.
            return np.argsort(self.ranks, kind="stable")
        packed = self.ranks.astype(np.int64) << (bits := len(self.ranks).bit_length())
        packed |= np.arange(len(packed))
        packed.sort()
        packed &= (1 << bits) - 1
        return packed


def rank_rows(site: Workspace, keys: Rows, origin: Piece = "") -> KeyRanks:
    """Keys whose types lack their collations need the rows that they came from, with the same names. None is read."""
    if not keys.columns:
        return KeyRanks(np.zeros(len(keys), np.uint8), NO_ROWS)
    codes = reduce(_of_pairs, map(_codes, keys.table.columns))
    distinct = keys.take(np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=np.int32(-1))))
    are_plain = all(kind.is_small_integer or kind.id in _PLAIN for _, kind in keys.columns)
    places, found = _ranked_by_arrow(distinct) if are_plain else _ranked_by_duckdb(site, distinct, origin)
    count = int(found.max()) + 1 if len(found) else 0
    ranks, firsts = np.empty(len(distinct), np.min_scalar_type(count)), np.full(count, len(distinct))
    ranks[places] = found
    np.minimum.at(firsts, found, places)
    return KeyRanks(ranks[codes], distinct.take(firsts))


def _ranked_by_arrow(keys: Rows) -> tuple[Array, Array]:
    """The places of keys that all differ, and the rank at each."""
    table = keys.numbered()
    order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
    return to_numpy(order).view(np.int64), np.arange(len(keys))


def _ranked_by_duckdb(site: Workspace, keys: Rows, origin: Piece) -> tuple[Array, Array]:
    names, numbered = [name for name, _ in keys.columns], [*keys.table.columns, from_numpy(np.arange(len(keys)))]
    with site.inner() as brief:
        rows = Query(brief.view(Rows.of([*keys.columns, Column(_PLACE, BIGINT)], numbered)))
        if origin and any("VARCHAR" in kind.sql for _, kind in keys.columns):
            # Arrow drops collations, and a union gets them back.
            rows = Query(f"(SELECT {', '.join(names)}, 0 AS {_PLACE} FROM ", origin, " LIMIT 0) UNION ALL ", rows)
        order = ", ".join(f"{name} ASC NULLS LAST" for name in names)
        found = site.database.run(f"SELECT {_PLACE}, dense_rank() OVER (ORDER BY {order}) - 1 FROM (", rows, ")")
    return to_numpy(found.table.column(0)), to_numpy(found.table.column(1))


def _codes(column: pa.ChunkedArray) -> Array:
    """Numbers in the order of first appearance. Rows with one number are equal, and others may be too."""
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array([chunk.indices for chunk in column.chunks], column.type.index_type)
    if pa.types.is_primitive(column.type) or pa.types.is_string(column.type) or pa.types.is_decimal128(column.type):
        return dictionary_encoded(column, nulls="encode")[0]
    return np.arange(len(column))


def _of_pairs(firsts: Array, seconds: Array) -> Array:
    return dictionary_encoded(from_numpy(firsts.astype(np.int64) * len(seconds) + seconds))[0]

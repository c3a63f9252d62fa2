"""The rank of each row by its keys, in DuckDB's order. DuckDB sorts only the distinct keys, and never whole rows."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import dictionary_encoded, from_numpy, to_numpy
from mql.data.query import PRIVATE, Piece, Query
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import BIGINT, Column
from mql.kernels.job import Array

_CODE = f"{PRIVATE}code"


class KeyRanks(NamedTuple):
    # For each row, from 0, with one rank for keys that DuckDB holds equal. NULL comes last.
    ranks: Array
    # For each rank, the keys of its first row.
    keys: Rows


def rank_rows(site: Workspace, keys: Rows, origin: Piece = "") -> KeyRanks:
    """Keys whose types lack their collations need the rows that they came from, with the same names. None is read."""
    if not keys.columns:
        return KeyRanks(np.zeros(len(keys), np.uint8), NO_ROWS)
    codes = reduce(_of_pairs, map(_codes, keys.table.columns))
    distinct = keys.take(np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=np.int32(-1))))
    numbered = [*distinct.table.columns, from_numpy(np.arange(len(distinct)))]
    names = [name for name, _ in keys.columns]
    with site.inner() as brief:
        rows = Query(brief.view(Rows.of([*keys.columns, Column(_CODE, BIGINT)], numbered)))
        if origin and any("VARCHAR" in kind.sql for _, kind in keys.columns):
            # Arrow drops collations, and a union gets them back.
            rows = Query(f"(SELECT {', '.join(names)}, 0 AS {_CODE} FROM ", origin, " LIMIT 0) UNION ALL ", rows)
        order = ", ".join(f"{name} ASC NULLS LAST" for name in names)
        found = site.database.run(f"SELECT {_CODE}, dense_rank() OVER (ORDER BY {order}) - 1 FROM (", rows, ")")
    # numpy sorts numbers of up to 16 bits by radix.
    ranks = np.empty(len(distinct), np.min_scalar_type(len(distinct)))
    ranks[to_numpy(found.table.column(0))] = to_numpy(found.table.column(1))
    return KeyRanks(ranks[codes], distinct.take(np.unique(ranks, return_index=True)[1]))


def _codes(column: pa.ChunkedArray) -> Array:
    """Numbers in the order of first appearance. Rows with one number are equal, and others may be too."""
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array([chunk.indices for chunk in column.chunks], column.type.index_type)
    if pa.types.is_primitive(column.type) or pa.types.is_string(column.type) or pa.types.is_decimal128(column.type):
        return dictionary_encoded(column, nulls="encode")[0]
    return np.arange(len(column))


def _of_pairs(firsts: Array, seconds: Array) -> Array:
    return dictionary_encoded(from_numpy(firsts.astype(np.int64) * len(seconds) + seconds))[0]

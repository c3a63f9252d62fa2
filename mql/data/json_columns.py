"""Columns as JSON arrays that keep every value exactly: the form of a model's file, and of its small stored parts."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_texts, list_array, whole
from mql.data.failures import translated
from mql.data.files.writing import for_json
from mql.data.opening import isolated
from mql.data.query import literal
from mql.data.rows import Rows, rows_of
from mql.data.types import VARCHAR, Column, SqlType


def to_json_arrays(rows: Rows) -> list[str]:
    """An array for each column. What JSON has no exact form for, such as a date, a decimal or NaN, becomes a string."""
    numbered = Rows([Column(f"c{at}", kind) for at, (_, kind) in enumerate(rows.columns)], rows.table)
    with numbered.relation([_written_type(kind) for _, kind in rows.columns]) as relation:
        values = (for_json(name, SqlType.of(kind)) for name, kind in zip(relation.columns, relation.types, strict=True))
        texts = relation.project(", ".join(f"coalesce(to_json({one})::VARCHAR, 'null')" for one in values))
        table = texts.to_arrow_table()
    lists = (list_array(np.array([0, len(column)]), whole(column).cast(pa.string())) for column in table.columns)
    return [f"[{pc.binary_join(one, from_texts([','])[0])[0].as_py()}]" for one in lists]


def values_sql(array: str, kind: SqlType) -> str:
    """SQL for a column's values, from SQL for its JSON array."""
    return f"CAST(unnest({_parsed(array, kind)}) AS {kind.sql})"


def from_json_arrays(arrays: Sequence[str], kinds: Sequence[SqlType]) -> list[pa.ChunkedArray]:
    """In one query, which gives each column as one list."""
    texts = Rows.of([Column(f"c{at}", VARCHAR) for at in range(len(arrays))], [from_texts([one]) for one in arrays])
    lists = (f"CAST({_parsed(f'c{at}', kind)} AS {kind.list_of().sql})" for at, kind in enumerate(kinds))
    with translated(), isolated() as connection:
        table = rows_of(connection.from_arrow(texts.table).project(", ".join(lists))).table
    return [pa.chunked_array([whole(column).flatten()]) for column in table.columns]


def _parsed(array: str, kind: SqlType) -> str:
    return f"from_json_strict({array}, {literal(json.dumps([_written_type(kind)]))})"


def _written_type(kind: SqlType) -> str:
    def written(leaf: SqlType) -> str:
        return leaf.sql if leaf.is_small_integer or leaf.is_float or leaf.id in ("boolean", "union") else "VARCHAR"

    return kind.with_leaves(written)

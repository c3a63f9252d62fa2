"""What `Model.check` is written with. A model from a file is untrusted, and kernels do not check their indices."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.json_columns import to_json_arrays
from mql.data.model_files import damaged
from mql.data.rows import Rows
from mql.data.types import Column
from mql.kernels.job import Array


def require(holds: Any, what: str) -> None:
    """`holds` is a truth value, or an array of them."""
    if not np.all(holds):
        raise damaged(f"{what} are not as a model has them")


def are_places(values: Array, count: int | Array) -> bool:
    """Whether all are whole numbers from 0, and below `count`."""
    return bool(np.all((values >= 0) & (values < count) & (values == np.floor(values))))


def are_shares(values: Array) -> bool:
    return bool(np.all((values >= 0) & (values <= 1 + 1e-9)))


def has_nulls(values: pa.Array | pa.ChunkedArray) -> bool:
    is_list = pa.types.is_list(values.type) or pa.types.is_large_list(values.type)
    return bool(values.null_count) or (is_list and has_nulls(pc.list_flatten(values)))


def are_distinct(texts: pa.Array | pa.ChunkedArray) -> bool:
    return not texts.null_count and len(pc.unique(texts)) == len(texts)


def require_columns(rows: Rows, columns: Sequence[Column], what: str, may_be_null: Collection[str] = ()) -> None:
    require([(name, kind.sql) for name, kind in rows.columns] == [(name, kind.sql) for name, kind in columns], what)
    require([not has_nulls(rows.table[name]) for name, _ in columns if name not in may_be_null], what)


def require_same(written: Mapping[str, Rows], part: Callable[[str], Rows]) -> None:
    """A model that was read must write the same parts again. That rules out other types, ragged lists and overflow."""
    for name, rows in written.items():
        what = f"the values of the part {name}"
        require_columns(part(name), rows.columns, what, may_be_null=rows.table.column_names)
        # To Arrow, NaN equals nothing.
        require(part(name).table.equals(rows.table) or to_json_arrays(part(name)) == to_json_arrays(rows), what)

"""pandas columns in the forms that DuckDB can read."""

import sys
from typing import Any

import numpy as np


def readable(frame: Any) -> Any:
    """The frame itself, or a shallow copy with its awkward columns converted."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(frame, pandas.DataFrame):
        return frame
    copy = frame.copy(deep=False)
    for at, (_, column) in enumerate(frame.items()):
        kind = column.dtype
        if isinstance(kind, pandas.SparseDtype):
            copy.isetitem(at, column.sparse.to_dense())
        elif isinstance(kind, pandas.PeriodDtype):
            copy.isetitem(at, column.dt.to_timestamp())
        elif isinstance(kind, pandas.CategoricalDtype) and isinstance(kind.categories, pandas.IntervalIndex):
            copy.isetitem(at, column.cat.rename_categories(str))
        elif kind == np.dtype(object) and any(
            isinstance(cell, set | frozenset | np.ndarray) for cell in column.dropna()[:100]
        ):
            copy.isetitem(at, column.map(_as_list, na_action="ignore"))
    return copy


def _as_list(cell: Any) -> Any:
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=lambda item: (type(item).__name__, item))
    return cell.tolist() if isinstance(cell, np.ndarray) else cell

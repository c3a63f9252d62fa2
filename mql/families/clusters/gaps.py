"""What is amiss in some rows: those that are incomplete, the columns that are to blame, and unknown categories."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mql.families.clusters.space import sorted_categories
from mql.wording import counted, listing

_MOST_NAMED = 5


class Gaps(NamedTuple):
    incomplete: int
    # For each column: whether some row has a value in it, and the first of its values that are in no category.
    filled: Sequence[bool]
    unseen: Sequence[Sequence[str]]

    @staticmethod
    def none(width: int) -> "Gaps":
        return Gaps(0, [False] * width, [[]] * width)

    @staticmethod
    def of(
        columns: Sequence[pa.Array | pa.ChunkedArray], categories: Sequence[pa.Array | None], complete: int
    ) -> "Gaps":
        filled = [bool(complete) or _has_value(column) for column in columns]
        return Gaps(len(columns[0]) - complete, filled, list(map(_unseen, columns, categories)))

    def merged(self, other: "Gaps") -> "Gaps":
        filled = list(map(max, self.filled, other.filled))
        unseen = [sorted({*a, *b})[: _MOST_NAMED + 1] for a, b in zip(self.unseen, other.unseen, strict=True)]
        return Gaps(self.incomplete + other.incomplete, filled, unseen)

    def notes(self, names: Sequence[str], is_streamed: bool = False) -> list[str]:
        """A query may read a stream in part, or several times, so its rows cannot be counted."""
        notes = [
            f"the model has not seen {listing(values, most=_MOST_NAMED)} in {name}; they count as unlike every value"
            for name, values in zip(names, self.unseen, strict=True)
            if values
        ]
        outcome = "gave no cluster to rows" if is_streamed else f"left out {counted(self.incomplete, 'row')}"
        return notes + [f"{outcome} with a NULL, NaN or infinite value"] * bool(self.incomplete)

    def blank(self, names: Sequence[str]) -> str:
        blank = [name for name, filled in zip(names, self.filled, strict=True) if not filled]
        return listing(blank) if self.incomplete and blank else ""


def _has_value(column: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.is_finite(column) if pa.types.is_floating(column.type) else column.is_valid()).as_py())


def _unseen(column: pa.Array | pa.ChunkedArray, known: pa.Array | None) -> list[str]:
    if known is None:
        return []
    return sorted_categories(column.filter(pc.invert(pc.is_in(column, value_set=known))))[: _MOST_NAMED + 1].to_pylist()

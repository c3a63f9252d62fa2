"""What a column's values say about its role."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mql.data.database import Database
from mql.data.query import Piece, Query
from mql.plan.source import Field

_FEWEST_ROWS = 100
_ID_WORDS = {"id", "key", "no", "nr", "number", "code", "index", "idx"}
_WORDS_ENDING_IN_ID = re.compile(
    r"(paid|valid|bid|acid|fluid|liquid|solid|grid|lipid|humid|hybrid|rapid|covid|void|mid|aid)$"
)


class Profile(NamedTuple):
    field: Field
    rows: int
    filled: int
    distinct: int
    # From the least whole number to the greatest, both counted.
    extent: int | None
    is_truth: bool

    @property
    def is_identifier(self) -> bool:
        if self.rows < _FEWEST_ROWS:
            return False
        if self.field.type.is_text or self.field.type.id == "uuid":
            return 2 * self.distinct > self.filled and self.distinct > 1
        all_distinct = self.field.type.is_integer and self.distinct == self.filled > 2
        return all_distinct and (self.extent == self.distinct or _named_like_id(self.field.name))


def profile(
    database: Database, rows: Piece, fields: Sequence[Field], distinct_among: int | None = None
) -> list[Profile]:
    """With `distinct_among`, memory is bounded: values count as all distinct if they are in that many first rows."""
    if not fields:
        return []
    values = [f"nullif({field.alias}, 'nan')" if field.type.is_float else field.alias for field in fields]
    figures = ["count(*)"]
    for (_, kind, _), value in zip(fields, values, strict=True):
        extent = f"max({value})::HUGEINT - min({value})::HUGEINT + 1" if kind.is_small_integer else "NULL"
        truth = f"coalesce(bool_and({value} IN (0, 1)), true)" if kind.is_number else str(kind.id == "boolean")
        figures.append(f"(count({value}), {extent}, {truth})")
    ((size, *totals),) = database.fetch(f"SELECT {', '.join(figures)} FROM ", rows)

    profiles = []
    for field, value, (filled, extent, truth) in zip(fields, values, totals, strict=True):
        first_rows = Query(f"(SELECT {value} AS value FROM ", rows, f" LIMIT {distinct_among or 'ALL'})")
        ((seen, distinct),) = database.fetch("SELECT count(value), count(DISTINCT value) FROM ", first_rows)
        profiles.append(Profile(field, size, filled, filled if seen == distinct else distinct, extent, truth))
    return profiles


def _named_like_id(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words:
        return False
    return (
        words[-1] in _ID_WORDS
        or words[0] == "id"
        or (words[-1].endswith("id") and not _WORDS_ENDING_IN_ID.search(words[-1]))
    )

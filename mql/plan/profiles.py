"""What a column's values say about its role."""

import math
import re
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from mql.data.database import Database
from mql.data.query import Piece, Query
from mql.plan.source import Field, Source
from mql.plan.tallies import Tallies

_FEWEST_ROWS = 100
_MOST_VALUES, _MOST_COUNTS = 100_000, 32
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


def profile(database: Database, rows: Piece, fields: Sequence[Field]) -> list[Profile]:
    if not fields:
        return []
    values = [f"nullif({field.alias}, 'nan')" if field.type.is_float else field.alias for field in fields]
    figures = ["count(*)"]
    for (_, kind, _), value in zip(fields, values, strict=True):
        extent = f"max({value})::HUGEINT - min({value})::HUGEINT + 1" if kind.is_small_integer else "NULL"
        truth = f"coalesce(bool_and({value} IN (0, 1)), true)" if kind.is_number else str(kind.id == "boolean")
        figures.append(f"(count({value}), {extent}, {truth})")
    ((size, *totals),) = database.fetch(f"SELECT {', '.join(figures)} FROM ", rows)

    # Each count holds a column's values, and each query costs as much as the table is wide.
    at_once = max(1, min(_MOST_VALUES // max(size, 1), _MOST_COUNTS))
    counts = [f"count(DISTINCT {value})" for value in values]
    distincts: list[int] = []
    for at in range(0, len(counts), at_once):
        distincts += database.fetch(f"SELECT {', '.join(counts[at : at + at_once])} FROM ", rows)[0]
    return [
        Profile(field, size, filled, distinct, extent, truth)
        for field, distinct, (filled, extent, truth) in zip(fields, distincts, totals, strict=True)
    ]


def identifiers_among(source: Source, rows: Piece, fields: Sequence[Field], most_values: int | None) -> list[Field]:
    """Of columns of text and whole numbers. A longer column is judged by about `most_values` values, drawn by hash."""
    if not fields:
        return []
    most, aliases = most_values or _MOST_VALUES, [field.alias for field in fields]
    numbers = [alias if kind.is_small_integer else "NULL::INTEGER" for _, kind, alias in fields]
    with closing(Tallies(source, Query(f"SELECT {', '.join(aliases)} FROM ", rows))) as tallies:
        ends = [f"{end}({alias})::HUGEINT" for end in ("max", "-min") for alias in numbers]
        size, *figures = tallies.figures([f"count({alias})" for alias in ("*", *aliases)], ends)
        suspects = []
        for at, field in enumerate(fields):
            filled, greatest, less_least = figures[at :: len(fields)]
            extent = None if greatest is None else greatest + less_least + 1
            # What would be no identifier even if all its values differed needs no closer look.
            if (one := Profile(field, size, filled, filled, extent, False)).is_identifier:
                suspects.append(one)
        drawn = tallies.sampled([(one.field.alias, min(most / one.filled, 1)) for one in suspects])
    return [
        one.field
        for one, (values, holders) in zip(suspects, drawn, strict=True)
        if one._replace(distinct=_distinct(one.filled, most, values, holders)).is_identifier
    ]


def _distinct(filled: int, most: int, values: int, holders: int) -> int:
    """A column's distinct values, from those that were drawn and the rows that hold them."""
    if filled <= most:
        return values
    # Had all differed, `most` would have been drawn, give or take its square root.
    if values == holders and values > most - 6 * math.sqrt(most):
        return filled
    return min(values * filled // most, filled - 1)


def _named_like_id(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words:
        return False
    return (
        words[-1] in _ID_WORDS
        or words[0] == "id"
        or (words[-1].endswith("id") and not _WORDS_ENDING_IN_ID.search(words[-1]))
    )

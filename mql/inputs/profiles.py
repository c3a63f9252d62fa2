"""What a column's name and values say about its role: an identifier, a class, or a mark of presence."""

import math
import re
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from mql.data.database import Database
from mql.data.names import named_like_id, named_like_key, named_like_time
from mql.data.query import Piece, Query, literal, quoted
from mql.data.types import Column, SqlType
from mql.inputs.source import Field, Source
from mql.inputs.statistics import ColumnStatistics

# In a one-hot source, a column may hold one of these where an item is present, and NULL elsewhere.
MARKS = ("t", "x", "y")
MOST_WHOLE_CLASSES = 10

_SOME_ROWS, _MANY_ROWS = 10, 100
_MOST_VALUES, _MOST_COUNTS = 100_000, 32
# What MQL, DuckDB, Spark and pandas call a first column that has no name.
_NO_NAME = re.compile(r"(column|col|_c)0+|unnamed: 0|", re.IGNORECASE)


class Counts(NamedTuple):
    """The figures that tell an identifier."""

    rows: int
    filled: int
    distinct: int
    # From the least whole number to the greatest, both counted.
    extent: int | None


def is_identifier(column: Column, counts: Counts, numbers_the_rows: bool = False) -> bool:
    """`numbers_the_rows` says that the column is an unnamed first one, whose whole numbers rise."""
    (name, kind), (rows, filled, distinct, extent) = column, counts
    if kind.children or kind.id == "boolean" or (kind.is_number and named_like_time(name)):
        return False
    is_text = kind.is_text or kind.id == "uuid"
    # A lone value among NULLs is a mark, and differs from nothing.
    all_differ = distinct == filled and (filled > 1 or filled == rows == 1)
    if all_differ and (numbers_the_rows or named_like_key(name)):
        return True
    if all_differ and (is_text or kind.is_integer) and named_like_id(name):
        return True
    if is_text:
        return (all_differ and filled >= _SOME_ROWS) or (rows >= _MANY_ROWS and distinct > 1 and 2 * distinct > filled)
    return rows >= _MANY_ROWS and all_differ and filled > 2 and extent is not None and 2 * distinct >= extent


def may_number_the_rows(columns: Sequence[Column]) -> bool:
    """Whether the first column is unnamed and whole. A table's only column is its data."""
    return len(columns) > 1 and columns[0].type.is_integer and bool(_NO_NAME.fullmatch(columns[0].name))


def are_classes(filled: int, distinct: int) -> bool:
    """Whether a target of whole numbers is taken for classes."""
    return distinct == 2 or (distinct <= MOST_WHOLE_CLASSES and filled >= _MANY_ROWS)


def has_fraction(value: str, kind: SqlType) -> str:
    """SQL for whether a number is not whole. An infinity is not, and NaN is missing."""
    if kind.is_float:
        return f"(isinf({value}) OR {value} <> trunc({value}))"
    return "false" if kind.is_integer else f"({value} <> trunc({value}))"


class Profile(NamedTuple):
    field: Field
    counts: Counts
    # Whether it is boolean, or 0/1, or has only one of the marks.
    is_presence: bool
    # If all its values are whole numbers from 0 up, how many are 0.
    zeros: int | None


def profile(database: Database, rows: Piece, fields: Sequence[Field]) -> list[Profile]:
    if not fields:
        return []
    values = [_known(field) for field in fields]
    figures = ["count(*)"]
    for (_, kind, _), value in zip(fields, values, strict=True):
        extent = f"max({value})::HUGEINT - min({value})::HUGEINT + 1" if kind.is_small_integer else "NULL"
        presence, zeros = str(kind.id == "boolean"), "NULL"
        if kind.is_number:
            presence = f"bool_and({value} IN (0, 1))"
            zeros = f"if(bool_or({value} < 0 OR {has_fraction(value, kind)}), NULL, count_if({value} = 0))"
        elif kind.is_text:
            is_one_mark = f"bool_and({is_mark(value)}) AND min({value}) = max({value})"
            presence = f"({is_one_mark}) OR bool_and({value}::VARCHAR IN ('0', '1'))"
        figures.append(f"(count({value}), {extent}, {presence}, {zeros})")
    ((size, *totals),) = database.fetch(f"SELECT {', '.join(figures)} FROM ", rows)

    # Each count holds a column's values, and each query costs as much as the table is wide.
    at_once = max(1, min(_MOST_VALUES // max(size, 1), _MOST_COUNTS))
    counts = [f"count(DISTINCT {value})" for value in values]
    distincts: list[int] = []
    for at in range(0, len(counts), at_once):
        distincts += database.fetch(f"SELECT {', '.join(counts[at : at + at_once])} FROM ", rows)[0]
    return [
        Profile(
            field,
            Counts(size, filled, distinct, extent),
            bool(presence),
            zeros,
        )
        for field, distinct, (filled, extent, presence, zeros) in zip(fields, distincts, totals, strict=True)
    ]


def is_mark(value: str) -> str:
    """SQL for whether a value is one of the marks, in either case."""
    return f"""lower({value}::VARCHAR) COLLATE "binary" IN ({", ".join(map(literal, MARKS))})"""


def row_numbers(source: Source) -> str | None:
    """The name of the source's first column, if it is unnamed and its whole numbers rise from row to row."""
    if not may_number_the_rows(source.columns):
        return None
    name = source.columns[0].name
    with closing(ColumnStatistics(source, source.select_unsampled(f"{quoted(name)} AS value"))) as tallies:
        return name if tallies.rises("value") else None


def identifiers_among(source: Source, rows: Piece, fields: Sequence[Field], most_values: int | None) -> list[Field]:
    """In bounded memory: a longer column is judged by about `most_values` values, drawn by hash."""
    numbering = row_numbers(source)

    def verdict(field: Field, counts: Counts) -> bool:
        return is_identifier(Column(field.name, field.type), counts, field.name == numbering)

    # What would be no identifier even if all its values differed needs no closer look.
    fields = [one for one in fields if verdict(one, _all_different(one.type))]
    if not fields:
        return []
    most, aliases = most_values or _MOST_VALUES, [field.alias for field in fields]
    numbers = [alias if kind.is_small_integer else "NULL::INTEGER" for _, kind, alias in fields]
    selected = ", ".join(f"{_known(field)} AS {field.alias}" for field in fields)
    with closing(ColumnStatistics(source, Query(f"SELECT {selected} FROM ", rows))) as tallies:
        ends = [f"{end}({alias})::HUGEINT" for end in ("max", "-min") for alias in numbers]
        size, *figures = tallies.figures([f"count({alias})" for alias in ("*", *aliases)], ends)
        suspects = []
        for at, field in enumerate(fields):
            filled, greatest, less_least = figures[at :: len(fields)]
            counts = Counts(size, filled, filled, None if greatest is None else greatest + less_least + 1)
            # More whole numbers than their range has room for cannot all differ.
            if verdict(field, counts) and filled <= (counts.extent or filled):
                suspects.append((field, counts))
        drawn = tallies.sampled([(field.alias, min(most / counts.filled, 1)) for field, counts in suspects])
    return [
        field
        for (field, counts), (values, holders) in zip(suspects, drawn, strict=True)
        if verdict(field, counts._replace(distinct=_distinct(counts.filled, most, values, holders)))
    ]


def _all_different(kind: SqlType) -> Counts:
    return Counts(_MANY_ROWS, _MANY_ROWS, _MANY_ROWS, _MANY_ROWS if kind.is_small_integer else None)


def _known(field: Field) -> str:
    return f"nullif({field.alias}, 'nan')" if field.type.is_float else field.alias


def _distinct(filled: int, most: int, values: int, holders: int) -> int:
    """A column's distinct values, from those that were drawn and the rows that hold them."""
    if filled <= most:
        return values
    # Had all differed, `most` would have been drawn, give or take its square root.
    if values == holders and values > most - 6 * math.sqrt(most):
        return filled
    return min(values * filled // most, filled - 1)

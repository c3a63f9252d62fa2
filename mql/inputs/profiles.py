"""Figures about a source's columns, and the role that they suggest: an identifier, a class, or a mark of presence."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import pairwise
from operator import or_
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import to_numpy
from mql.data.database import Database
from mql.data.names import named_like_id, named_like_key, named_like_time
from mql.data.query import Piece, Query, literal, quoted
from mql.data.types import Column, SqlType
from mql.inputs.source import Field, Source
from mql.kernels.job import Array

Summary = TypeVar("Summary")

# In a one-hot source, a column may hold one of these where an item is present, and NULL elsewhere.
MARKS = ("t", "x", "y")
MOST_WHOLE_CLASSES = 10

_STAGE = "looking at the columns"
_SOME_ROWS, _MANY_ROWS = 10, 100
_MOST_VALUES, _MOST_COUNTS, _FEW_VALUES = 100_000, 32, 256
# In an identifier a value comes twice at most, on average. The rest is a margin for the error of DuckDB's estimate.
_MOST_REPEATS = 10
# What DuckDB may set aside to count a column's distinct values, however few they are.
_BYTES_FOR_A_COUNT = 1 << 22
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


def comparable_in_arrow(database: Database, kinds: Sequence[SqlType]) -> list[bool]:
    """For each type, with its collation, whether Arrow and numpy tell its values apart just as DuckDB does."""
    has_text = any(kind.is_text for kind in kinds)
    is_binary = has_text and database.recall("SELECT current_setting('default_collation')") == [("",)]
    return [
        is_binary and not kind.collation and kind.sql != "JSON"
        if kind.is_text
        else kind.is_small_integer or kind.is_float or kind.id == "boolean"
        for kind in kinds
    ]


def distinct_numbers(column: pa.Array | pa.ChunkedArray) -> tuple[Array, Array]:
    """In order and without NaN, and how many rows have each. Truth values count as numbers."""
    # `np.unique` would hold five copies of a column whose values differ.
    ordered = np.require(to_numpy(column.drop_null() if column.null_count else column), requirements=["O", "W"])
    ordered.sort()
    ordered = ordered[: ordered.searchsorted(np.nan)] if ordered.dtype.kind == "f" else ordered
    is_edge = np.ones(len(ordered) + 1, bool)
    is_edge[1:-1] = ordered[1:] != ordered[:-1]
    counts = np.diff(np.flatnonzero(is_edge))
    return ordered if len(counts) == len(ordered) else ordered[is_edge[:-1]], counts


def profile_of_numbers(field: Field, size: int, values: Array, counts: Array) -> Profile:
    """From what `distinct_numbers` gives."""
    extent, is_presence, zeros = None, field.type.id == "boolean", None
    if len(values) and not is_presence:
        extent = int(values[-1]) - int(values[0]) + 1 if field.type.is_integer else None
        if values[0] >= 0 and (extent or (np.isfinite(values[-1]) and (values == np.trunc(values)).all())):
            is_presence, zeros = bool(values[-1] <= 1), int(counts[0]) if values[0] == 0 else 0
    return Profile(field, Counts(size, int(counts.sum()), len(values), extent), is_presence, zeros)


def profile_of_texts(field: Field, size: int, filled: int, values: pa.Array) -> Profile:
    """From the distinct texts."""
    few = values.to_pylist() if len(values) <= 2 else []
    is_presence = bool(few) and (set(few) <= {"0", "1"} or (len(few) == 1 and few[0].lower() in MARKS))
    return Profile(field, Counts(size, filled, len(values), None), is_presence, None)


def profile_few_valued(blocks: Iterable[pa.Table], fields: Sequence[Field]) -> dict[str, Profile]:
    """By their aliases, in one pass over blocks of these columns. One is given up as soon as it shows many values."""
    # For each column, the distinct values so far, and the rows that have each or, for texts, any.
    size, seen = 0, dict[int, tuple[Any, Any]]((at, (None, 0)) for at in range(len(fields)))
    for block in blocks if fields else ():
        size += len(block)
        for at, (values, counts) in list(seen.items()):
            add = _with_texts if fields[at].type.is_text else _with_numbers
            seen[at] = add(values, counts, block.column(at))
            if len(seen[at][0]) > _FEW_VALUES:
                del seen[at]
        if not seen:
            break
    return {
        fields[at].alias: profile_of_texts(fields[at], size, counts, values)
        if fields[at].type.is_text
        else profile_of_numbers(fields[at], size, values, counts)
        for at, (values, counts) in seen.items()
        if size
    }


def _with_texts(values: pa.Array | None, filled: int, column: pa.ChunkedArray) -> tuple[pa.Array, int]:
    own, filled = pc.unique(column).drop_null().cast(pa.string()), filled + len(column) - column.null_count
    return own if values is None else pc.unique(pa.concat_arrays([values, own])), filled


def _with_numbers(values: Array | None, counts: Array, column: pa.ChunkedArray) -> tuple[Array, Array]:
    own, times = distinct_numbers(column)
    if values is None:
        return own, times
    merged, places = np.unique(np.concatenate([values, own]), return_inverse=True)
    return merged, np.bincount(places, np.concatenate([counts, times])).astype(np.int64)


def profile_in_sql(database: Database, rows: Piece, fields: Sequence[Field]) -> list[Profile]:
    if not fields:
        return []
    values = [_known(field) for field in fields]
    ((size,),) = database.fetch("SELECT count(*) FROM ", rows)
    # Each count holds a column's values, and each query costs as much as the table is wide.
    affordable = int(min(database.limits()[1] / _BYTES_FOR_A_COUNT, _MOST_COUNTS))
    at_once = max(1, min(_MOST_VALUES // max(size, 1), affordable))
    counts = [f"count(DISTINCT {value})" for value in values]
    distincts: list[int] = []
    for at in range(0, len(counts), at_once):
        distincts += database.fetch(f"SELECT {', '.join(counts[at : at + at_once])} FROM ", rows)[0]

    figures = []
    for (_, kind, _), value, distinct in zip(fields, values, distincts, strict=True):
        extent = f"max({value})::HUGEINT - min({value})::HUGEINT + 1" if kind.is_small_integer else "NULL"
        presence, zeros = str(kind.id == "boolean"), "NULL"
        if kind.is_number:
            presence = f"bool_and({value} IN (0, 1))"
            zeros = f"if(bool_or({value} < 0 OR {has_fraction(value, kind)}), NULL, count_if({value} = 0))"
        elif kind.is_text and distinct <= 2:
            presence = f"bool_and({value}::VARCHAR IN ('0', '1'))"
            presence += f" OR bool_and({is_mark(value)})" if distinct == 1 else ""
        figures.append(f"(count({value}), {extent}, {presence}, {zeros})")
    (totals,) = database.fetch(f"SELECT {', '.join(figures)} FROM ", rows)
    return [
        Profile(field, Counts(size, filled, distinct, extent), bool(presence), zeros)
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
    with closing(ColumnStatistics(source, source.select_unsampled(f"{quoted(name)} AS value"))) as statistics:
        return name if statistics.rises("value") else None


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
    wholes = [field.alias for field in fields if field.type.is_small_integer]
    others = [alias for alias in aliases if alias not in wholes]
    selected = ", ".join(f"{_known(field)} AS {field.alias}" for field in fields)
    with closing(ColumnStatistics(source, Query(f"SELECT {selected} FROM ", rows))) as statistics:
        sums = ["count(*)", *(f"count({one})" for one in aliases), *(f"approx_count_distinct({one})" for one in others)]
        ends = [f"{end}({alias})::HUGEINT" for alias in wholes for end in ("max", "-min")]
        figures = dict(zip([*sums, *ends], statistics.figures(sums, ends), strict=True))
        suspects = []
        for field, alias in zip(fields, aliases, strict=True):
            filled, extent = figures[f"count({alias})"], None
            if filled and alias in wholes:
                extent = figures[f"max({alias})::HUGEINT"] + figures[f"-min({alias})::HUGEINT"] + 1
            counts = Counts(figures["count(*)"], filled, filled, extent)
            # Whole numbers cannot all differ if there are more of them than their range holds.
            at_most = extent or _MOST_REPEATS * figures.get(f"approx_count_distinct({alias})", 0)
            if verdict(field, counts) and filled <= at_most:
                suspects.append((field, counts))
        drawn = statistics.sampled([(field.alias, min(most / counts.filled, 1)) for field, counts in suspects])
    return [
        field
        for (field, counts), (values, holders) in zip(suspects, drawn, strict=True)
        if verdict(field, counts._replace(distinct=_distinct(counts.filled, most, values, holders)))
    ]


def few_valued_among(source: Source, rows: Piece, fields: Sequence[Field]) -> list[Field]:
    """Those that sort many rows into a few classes, as a year, a grade or a flag does. A stream is not looked at."""
    if not (fields and source.can_be_read_again):
        return []
    selected = Query(f"SELECT {', '.join(f'{_known(one)} AS {one.alias}' for one in fields)} FROM ", rows)
    # The first rows clear most columns, without a pass over all.
    with closing(ColumnStatistics(source, Query(selected, f" LIMIT {_MANY_ROWS}"))) as first:
        size, *counts = first.figures(["count(*)"], [f"count(DISTINCT {one.alias})" for one in fields])
    suspects = [one for one, count in zip(fields, counts, strict=True) if count <= MOST_WHOLE_CLASSES]
    if size < _MANY_ROWS or not suspects:
        return []
    with closing(ColumnStatistics(source, selected)) as statistics:
        return [one for one in suspects if (statistics.distinct(one.alias, MOST_WHOLE_CLASSES)[1] or 0) > 1]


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


class ColumnStatistics:
    """Figures about a query's columns, in bounded memory. Close it to free any blocks that were stored."""

    def __init__(self, source: Source, query: Query) -> None:
        self._dataset = source.dataset(query, growth=0)

    def close(self) -> None:
        self._dataset.release()

    def figures(self, sums: Sequence[str], greatest: Sequence[str] = ()) -> list[Any]:
        """Aggregates over parts of the rows: first those that add up, then those of which the greatest counts."""
        select_list, added = ", ".join([*sums, *greatest]), len(sums)

        def merge(*both: Sequence[Any]) -> list[Any]:
            known = [[one for one in pair if one is not None] for pair in zip(*both, strict=True)]
            return [sum(pair) if at < added else max(pair, default=None) for at, pair in enumerate(known)]

        return self._fold(lambda database, rows: list(database.fetch(f"SELECT {select_list} FROM ", rows)[0]), merge)

    def any(self, condition: str) -> bool:
        """Whether some row meets the condition."""
        return self._fold(
            lambda database, rows: bool(database.fetch("FROM ", rows, f" WHERE {condition} LIMIT 1")), or_
        )

    def sampled(self, shares: Sequence[tuple[str, float]]) -> list[tuple[int, int]]:
        """For each column, that share of its values is drawn by hash: how many values, and how many rows hold them."""

        def draw(database: Database, rows: Query) -> list[tuple[Array, int]]:
            return [_hashes(database, rows, value, min(int(share * 2**64), 2**64 - 1)) for value, share in shares]

        def merge(*both: list[tuple[Array, int]]) -> list[tuple[Array, int]]:
            return [(np.union1d(one[0], other[0]), one[1] + other[1]) for one, other in zip(*both, strict=True)]

        return [(len(hashes), rows) for hashes, rows in self._fold(draw, merge)] if shares else []

    def distinct(self, value: str, most: int) -> tuple[int, int | None]:
        """How many rows have a value, and how many values there are; None if more than `most`."""
        rows, roughly = self.figures([f"count({value})"], [f"approx_count_distinct({value})"])
        if roughly > 10 * most:
            return rows, None
        hashes = self._fold(
            lambda database, rows: _hashes(database, rows, value, 2**64 - 1)[0],
            lambda one, other: np.union1d(one, other)[: most + 1],
        )
        return rows, len(hashes) if len(hashes) <= most else None

    def rises(self, value: str) -> bool:
        """Whether every row has a value, and one above that of the row before."""

        def ends(database: Database, rows: Query) -> tuple[Any, ...]:
            steps = f"(SELECT {value} AS own, lag({value}) OVER () AS before FROM "
            falls = "count_if(own IS NULL OR own <= before)"
            return database.fetch(f"SELECT {falls}, min(own), max(own) FROM {steps}", rows, ")")[0]

        parts = self._dataset.scan_query(_STAGE, lambda site, rows: ends(site.database, rows))
        spans = [(least, greatest) for _, least, greatest in parts if least is not None]
        return not any(falls for falls, _, _ in parts) and all(one[1] < other[0] for one, other in pairwise(spans))

    def _fold(
        self, work: Callable[[Database, Query], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        return self._dataset.fold_query(_STAGE, lambda site, rows: work(site.database, rows), merge)


def _hashes(database: Database, rows: Query, value: str, highest: int) -> tuple[Array, int]:
    drawn = f" WHERE {value} IS NOT NULL AND hash({value}) <= {highest}::UBIGINT GROUP BY 1"
    hashes, counts = database.run(f"SELECT hash({value}), count(*) FROM ", rows, drawn).table.columns
    return to_numpy(hashes), int(to_numpy(counts).sum())

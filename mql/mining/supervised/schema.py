"""What a predictive model knows of its columns, and how their values become numbers."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from mql.data.arrow import ROWS_PER_RUN, from_numpy, from_texts, in_runs, lists_of, places_among, to_numpy, whole
from mql.data.rows import Rows
from mql.data.types import DOUBLE, VARCHAR, Column, SqlType
from mql.data.untrusted_sql import check_expressions
from mql.inputs.vectors import Shape, copy_vectors, shape_of
from mql.kernels.job import Array, Job
from mql.mining.checking import are_distinct, require, require_columns

_KINDS = {
    "boolean": "boolean",
    "varchar": "text",
    "enum": "text",
    "uuid": "text",
    "null": "text",
    "float": "float",
    "double": "float",
    "date": "date",
    "time": "time",
    "timestamp with time zone": "timestamptz",
}
# A vector's kind has its shape: its length, after the number of its channels if it has any.
_VECTOR = re.compile(r"vector( [1-9][0-9]{0,5}){1,2}")
_ATTRIBUTES = [*(Column(name, VARCHAR) for name in ("name", "kind", "sql")), Column("categories", VARCHAR.list_of())]
# A further column of the stored attributes, for SHOW SQL. Models from before it was added lack it.
PORTABLE = "portable_sql"

# Some of a schema's categories, sorted, by their attribute's place; and some of its classes, under CLASSES.
Codes = dict[int, Array]
CLASSES = -1
# From so many rows, each column is work enough for a thread.
_MANY_ROWS = 1 << 15

Outcome = TypeVar("Outcome")


def each_column(job: Job, rows: int, work: Callable[[int], Outcome], places: range) -> list[Outcome]:
    return job.map("reading rows", work, places) if rows >= _MANY_ROWS else list(map(work, places))


def kind_of(kind: SqlType) -> str | None:
    """How a model treats the type, or None if it cannot use it."""
    return _KINDS.get(kind.id, "number" if kind.is_number else "timestamp" if kind.is_dated else None)


def vector_kind(kind: SqlType) -> str:
    return " ".join(["vector", *map(str, shape_of(kind))])


class Attribute(NamedTuple):
    """A column to predict from. Its values are doubles, and NaN where they are missing.

    A category is its place in `categories`, a date its days since 1970, and a time or timestamp its microseconds.
    A vector has a value for each position, channel after channel.
    """

    name: str
    kind: str
    # Its expression over the source's columns, bracketed unless it is a name.
    sql: str
    # Sorted text, for the kinds `text` and `boolean`.
    categories: pa.Array | None = None
    # The expression over new rows, if the source is a join in which `sql` has to name a table.
    unqualified: str | None = None

    @property
    def is_category(self) -> bool:
        return self.kind in ("text", "boolean")

    @property
    def shape(self) -> Shape:
        """Empty unless it is a vector."""
        return tuple(map(int, self.kind.split()[1:])) if _VECTOR.fullmatch(self.kind) else ()

    @property
    def sql_type(self) -> str:
        return {"text": "VARCHAR", "number": "DOUBLE", "float": "DOUBLE"}.get(self.kind, self.kind.upper())

    def within(self, frame: str) -> "Attribute":
        """With its expression put in the place of `{}`."""
        unqualified = self.unqualified and frame.format(self.unqualified)
        return self._replace(sql=frame.format(self.sql), unqualified=unqualified)

    def as_input(self, value: str) -> str:
        """SQL that makes a value ready for `encode`."""
        if self.is_category:
            return f"{value}::BOOLEAN::VARCHAR" if self.kind == "boolean" else f"{value}::VARCHAR"
        if self.kind in ("number", "float"):
            return f"{value}::DOUBLE"
        if self.kind == "time":
            return f"epoch_us({value}::TIME)::DOUBLE"
        value = f"{value}::{self.kind}"
        number = f"({value} - DATE 'epoch')" if self.kind == "date" else f"epoch_us({value})"
        endless = f"WHEN {value} = 'infinity' THEN 'inf'::DOUBLE WHEN {value} = '-infinity' THEN '-inf'::DOUBLE"
        return f"CASE {endless} ELSE {number} END"

    def encode(self, column: pa.Array | pa.ChunkedArray) -> Array:
        """A vector gives a row for each position."""
        if pa.types.is_fixed_size_list(column.type):
            copy_vectors(column, matrix := np.empty((len(column), math.prod(self.shape))))
            return matrix.T
        if self.categories is not None:
            self.encode_into(column, values := np.empty(len(column)))
            return values
        if not pa.types.is_floating(column.type):
            column = column.cast(pa.float64(), safe=False)
        return to_numpy(column, np.nan)

    def encode_into(self, column: pa.Array | pa.ChunkedArray, values: Array) -> None:
        """As `encode`, for one that is no vector. It takes a run of rows at a time, so that no copy is large."""
        if self.categories is None:
            for rows, some in in_runs(column):
                values[rows] = self.encode(some)
            return
        # Each look-up first hashes the categories.
        for rows, some in in_runs(column, max(ROWS_PER_RUN, 8 * len(self.categories))):
            values[rows] = places = places_among(some, self.categories.cast(some.type))
            values[rows][places < 0] = np.nan


@dataclass(frozen=True)
class Schema:
    attributes: Sequence[Attribute]
    # One sorted column in the target's own type, or None for regression. A class is its place here.
    classes: Rows | None

    @property
    def class_count(self) -> int:
        """0 for regression."""
        return 0 if self.classes is None else len(self.classes)

    @cached_property
    def spans(self) -> list[slice]:
        """For each attribute, its rows in a matrix of values. Only a vector has several."""
        return [
            slice(*ends) for ends in pairwise(accumulate((math.prod(one.shape) for one in self.attributes), initial=0))
        ]

    @property
    def width(self) -> int:
        """The number of values in a row of the source."""
        return self.spans[-1].stop if self.attributes else 0

    @cached_property
    def has_vectors(self) -> bool:
        return any(one.shape for one in self.attributes)

    def predictions(self, predicted: Array) -> pa.Array | pa.ChunkedArray:
        """Places of classes, or values, as the column `prediction`."""
        if self.classes is None:
            return from_numpy(predicted.astype(np.float64))
        return self.classes.take(predicted.astype(np.int64)).table.column(0)

    def encode(self, job: Job, columns: Sequence[pa.ChunkedArray]) -> Array:
        """A row for each attribute, and a column for each of the source's rows."""
        values, spans = np.empty((self.width, len(columns[0]))), self.spans

        def encode(at: int) -> None:
            attribute, column = self.attributes[at], columns[at]
            if attribute.shape:
                copy_vectors(column, values[spans[at]].T)
            else:
                attribute.encode_into(column, values[spans[at].start])

        each_column(job, len(columns[0]), encode, range(len(columns)))
        return values

    def within(self, codes: Codes) -> "Schema":
        attributes = [
            one if one.categories is None else one._replace(categories=one.categories.take(from_numpy(codes[at])))
            for at, one in enumerate(self.attributes)
        ]
        return Schema(attributes, None if self.classes is None else self.classes.take(codes[CLASSES]))

    def for_new_rows(self) -> "Schema":
        return Schema([one._replace(sql=one.unqualified or one.sql) for one in self.attributes], self.classes)

    def parts(self) -> dict[str, Rows]:
        names, kinds, expressions, categories, _ = zip(*self.for_new_rows().attributes, strict=True)
        known = [from_texts([]) if values is None else values.cast(pa.string()) for values in categories]
        lists = lists_of(known)
        no_classes = Rows.of([Column("class", DOUBLE)], [from_numpy(np.empty(0))])
        return {
            "attributes": Rows.of(_ATTRIBUTES, [*map(from_texts, (names, kinds, expressions)), lists]),
            "classes": no_classes if self.classes is None else self.classes,
        }

    def check(self, stored: Rows, may_have_vectors: bool = False) -> None:
        """Of a schema that was restored from a file, with its part `attributes`."""
        portable = [Column(PORTABLE, VARCHAR)] if PORTABLE in stored.table.column_names else []
        require_columns(stored, [*_ATTRIBUTES, *portable], "the attributes")
        require(len(stored) and are_distinct(stored.table["name"]), "the attributes")
        kinds = (*_KINDS.values(), "number", "timestamp")
        require(
            [one.kind in kinds or (may_have_vectors and bool(one.shape)) for one in self.attributes], "the attributes"
        )
        require([one.categories is None or are_distinct(one.categories) for one in self.attributes], "the categories")
        check_expressions(stored.table["sql"].to_pylist(), is_run=False)
        check_expressions(stored.table[PORTABLE if portable else "sql"].to_pylist())
        if (classes := self.classes) is not None:
            require(classes.table.column_names == ["class"] and not classes.table[0].null_count, "the classes")
            require(are_distinct(classes.cast(["VARCHAR"])[0]), "the classes")

    @staticmethod
    def restore(part: Callable[[str], Rows]) -> "Schema":
        rows, classes = part("attributes"), part("classes")
        attributes = [Attribute(*texts) for texts in rows.select(range(3)).tuples()]
        for at, known in enumerate(whole(rows.table["categories"])):
            if attributes[at].is_category:
                attributes[at] = attributes[at]._replace(categories=known.values)
        return Schema(attributes, classes if len(classes) else None)

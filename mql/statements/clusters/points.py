"""A source's features as matrices of complete rows: whole and sorted, or as a stream."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.kernels.job import Array
from mql.plan.features import Features
from mql.plan.partitions import Partitions, read_partitioned
from mql.statements.clusters.space import as_input, note_incomplete, raw_points, sorted_categories
from mql.wording import listing

ROWS_PER_BATCH = 1 << 15


class Points(NamedTuple):
    """One partition. Each call of `batches` goes through its rows again."""

    batches: Callable[[], Iterator[Array]]
    categories: list[pa.Array | None]


class Gaps:
    """The rows that one scan leaves out, and the columns that are to blame if that is all of them."""

    def __init__(self, features: Features) -> None:
        self._context, self._names = features.source.context, [field.name for field in features.fields]
        self.reset()

    def reset(self) -> None:
        self._rows, self._blank = 0, set(self._names)

    def add(self, columns: Sequence[pa.Array | pa.ChunkedArray], complete: int) -> None:
        self._rows += len(columns[0]) - complete
        for name, column in zip(self._names, columns, strict=True):
            if name in self._blank and (complete or _has_value(column)):
                self._blank.remove(name)

    def note(self) -> None:
        note_incomplete(self._context, self._rows)
        if self.blank:
            self._context.note(f"no row has a value in {self.blank}; leave that out with OF")

    @property
    def blank(self) -> str:
        return listing(name for name in self._names if name in self._blank) if self._rows and self._blank else ""


def _has_value(column: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.is_finite(column) if pa.types.is_floating(column.type) else column.is_valid()).as_py())


def read_sorted(features: Features, text_counts: bool, gaps: Gaps) -> tuple[Partitions, list[Points]]:
    """Sorted rows give one result whatever order they came in. Each partition is one batch."""
    context, fields = features.source.context, features.fields
    is_category = [text_counts and not field.type.is_number for field in fields]
    partitions, rows = read_partitioned(features.source, as_input(fields, is_category), features.rows(), "ALL ASC")
    context.job.check_memory(3 * rows.table.nbytes, "cluster fewer rows, or use BIRCH")
    columns = rows.table.columns
    categories = [
        sorted_categories(column) if flag else None for column, flag in zip(columns, is_category, strict=True)
    ]
    raw, complete = raw_points(columns, categories)
    gaps.add(columns, len(raw))
    gaps.note()
    ends = np.append(0, np.cumsum(complete))[partitions.bounds]
    return partitions, [Points(matrix[None].__iter__, categories) for matrix in np.split(raw, ends[1:-1])][
        : len(ends) - 1
    ]


def stream(features: Features, gaps: Gaps) -> Points:
    context, width = features.source.context, len(features.fields)

    def batches() -> Iterator[Array]:
        select = f"SELECT {as_input(features.fields, [False] * width)} FROM "
        gaps.reset()
        reader = context.database.stream(select, features.rows(), rows=ROWS_PER_BATCH)
        # Whatever stops the statement must find the stream closed, or the connection would stay busy.
        for batch in context.workspace.enter_context(closing(reader)):
            raw, _ = raw_points(batch.columns, [None] * width)
            gaps.add(batch.columns, len(raw))
            yield raw
        gaps.note()

    return Points(batches, [None] * width)

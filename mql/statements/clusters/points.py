"""A source's features as matrices of complete rows: whole and sorted, or as a stream."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.kernels.job import Array
from mql.plan.features import Features
from mql.plan.partitions import Partitions, read_partitioned
from mql.statements.clusters.space import as_input, note_incomplete, raw_points, sorted_categories

ROWS_PER_BATCH = 1 << 15


class Points(NamedTuple):
    """One partition. Each call of `batches` goes through its rows again."""

    batches: Callable[[], Iterator[Array]]
    categories: list[pa.Array | None]


def read_sorted(features: Features, text_counts: bool) -> tuple[Partitions, list[Points]]:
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
    note_incomplete(context, len(rows) - len(raw))
    ends = np.append(0, np.cumsum(complete))[partitions.bounds]
    return partitions, [Points(matrix[None].__iter__, categories) for matrix in np.split(raw, ends[1:-1])][
        : len(ends) - 1
    ]


def stream(features: Features) -> Points:
    context, width = features.source.context, len(features.fields)

    def batches() -> Iterator[Array]:
        select, incomplete = f"SELECT {as_input(features.fields, [False] * width)} FROM ", 0
        reader = context.database.stream(select, features.rows(), rows=ROWS_PER_BATCH)
        # Whatever stops the statement must find the stream closed, or the connection would stay busy.
        for batch in context.workspace.enter_context(closing(reader)):
            raw, _ = raw_points(batch.columns, [None] * width)
            incomplete += batch.num_rows - len(raw)
            yield raw
        note_incomplete(context, incomplete)

    return Points(batches, [None] * width)

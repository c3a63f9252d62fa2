"""Running a method over a source's features: in memory, in shards, or as a stream."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.query import Query
from mql.data.rows import NO_ROWS, Rows
from mql.families.clusters.gaps import Gaps
from mql.families.clusters.passes import Block, Method, in_memory, run_over
from mql.families.clusters.sharded import GROWTH, ShardedPoints
from mql.families.clusters.space import as_input, raw_points
from mql.inputs.features import Features
from mql.inputs.partitions import Partitions, in_source_order, read_partitioned
from mql.inputs.source import shards_of
from mql.kernels.job import Array

ROWS_PER_BATCH = 1 << 15


class Outcomes(NamedTuple):
    partitions: Partitions
    # What the method gave for each.
    each: Sequence[Any]
    gaps: Gaps
    # Where the rows lay, unless that was in memory.
    place: str = ""


def over_partitions(features: Features, categories: Sequence[pa.Array | None], method: Method[Any]) -> Outcomes:
    source, job = features.source, features.source.context.job
    inputs = as_input(features.fields, [values is not None for values in categories])
    selected = ", ".join([inputs, *(field.alias for field in source.partition.fields("part"))])
    if shards := shards_of(source, f"SELECT {selected} FROM ", features.rows(), growth=GROWTH):
        points = ShardedPoints(source.context.workspace, shards, categories, bool(source.on_spark))
        return Outcomes(points.partitions, points.each(method), points.gaps, shards.description)
    partitions, rows = read_partitioned(source, inputs, *in_source_order(source, features.rows()))
    parts, gaps = matrices(features, partitions, rows, categories)
    del rows
    return Outcomes(
        partitions, job.each("clustering", lambda raw: in_memory(job, method(job, len(raw), False), raw), parts), gaps
    )


def matrices(
    features: Features, partitions: Partitions, rows: Rows, categories: Sequence[pa.Array | None]
) -> tuple[list[Array], Gaps]:
    """The complete rows of each partition."""
    job = features.source.context.job
    job.check_memory(3 * rows.table.nbytes, "cluster fewer rows, or use BIRCH")
    raw, complete = job.run("reading points", lambda: raw_points(rows.table.columns, categories))
    ends = np.append(0, np.cumsum(complete))[partitions.bounds]
    return np.split(raw, ends[1:-1])[: len(ends) - 1], Gaps.of(rows.table.columns, categories, len(raw))


def over_stream(features: Features, method: Method[Any]) -> Outcomes:
    """Each pass reads the source again. The method is not told how many rows there are."""
    context, width = features.source.context, len(features.fields)
    query, gaps = Query(f"SELECT {as_input(features.fields, [False] * width)} FROM ", features.rows()), Gaps.none(width)

    def blocks() -> Iterator[Block]:
        nonlocal gaps
        gaps = Gaps.none(width)
        yield Block(np.empty((0, width)))
        # Whatever stops the statement must find the stream closed, or the connection would stay busy.
        for batch in context.workspace.enter_context(closing(context.database.stream(query, rows=ROWS_PER_BATCH))):
            raw, _ = raw_points(batch.columns, [None] * width)
            gaps = gaps.merged(Gaps.of(batch.columns, [None] * width, len(raw)))
            yield Block(raw)

    outcome = run_over(context.job, method(context.job, 0, False), blocks)
    return Outcomes(Partitions(NO_ROWS, []), [outcome], gaps)

"""Rows that do not fit in memory, or that lie on Spark, are cut into shards. Operators merge what each yields."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mql.data.plans import collated_columns, most_rows
from mql.data.query import PRIVATE, Piece, Query
from mql.plan.context import Workspace
from mql.plan.shards.base import Shards, most_at_once, shard_room, weight_of
from mql.plan.shards.spilled import SpilledShards

if TYPE_CHECKING:
    from mql.plan.source import Source

__all__ = ["Shards", "beyond_memory", "shards_of"]

# A source is not measured if it would fit with so many bytes more in each row, and so many more rows than expected.
_SPARE_BYTES, _SPARE_ROWS = 256, 500_000


def beyond_memory(workspace: Workspace, rows: Query, growth: float) -> tuple[int, float] | None:
    """The number of a local query's rows and the working memory that they need, unless they fit."""
    database, most = workspace.database, most_at_once(workspace.job.room)
    if database.sandbox:
        return None
    expected, described = most_rows(database, rows), database.describe(rows)
    at_most = (expected + _SPARE_ROWS) * (8 * len(described) + _SPARE_BYTES) * growth
    # A stream that can be read only once is expected to have one row.
    if expected <= 1 or at_most <= most:
        return None
    ((size, total),) = database.fetch(f"SELECT count(*), coalesce(sum({weight_of(described)}), 0) FROM (", rows, ")")
    return (size, growth * total) if growth * total > most else None


def shards_of(
    source: "Source",
    *query: Piece,
    growth: float,
    together: Sequence[str] | None = None,
    admit: Callable[[int], None] | None = None,
) -> Shards | None:
    """The rows of a query over the source, one row at a time. None if they can simply be read into memory.

    `growth` is the working memory that the operator needs for a byte of them. Without `together`, the shards keep the
    rows' order. With it, rows that agree in those columns share a shard, and otherwise each is a fair sample.
    `admit` may refuse a number of local rows before any is put aside.
    """
    workspace, rows = source.context.workspace, Query(*query)
    database, job = workspace.database, workspace.job
    size, working = 0, 0.0
    if not source.on_spark:
        if not (excess := beyond_memory(workspace, rows, growth)):
            return None
        size, working = excess
        if admit:
            admit(size)

    columns = collated_columns(workspace, rows)
    if together is not None:
        is_grouped = " AND ".join(f"{key} IS NOT NULL" for key in together)
        hashed = f"if({is_grouped}, hash({', '.join(together)}), NULL)" if together else "NULL::UBIGINT"
        rows = Query(f"SELECT *, {hashed} AS {PRIVATE}hash FROM (", rows, ")")

    room = shard_room(job)
    if source.on_spark:
        from mql.plan.shards.remote import RemoteShards

        remote, working = RemoteShards.select(workspace, source.on_spark, rows, columns, growth)
        if size := sum(remote.sizes):
            return remote if together is None else remote.regrouped(math.ceil(working / room))
        rows = Query(workspace.view(database.no_rows(columns)))
    spilled = SpilledShards(workspace, columns, max(math.ceil(working / room), 1))
    spilled.fill(rows, size, together is not None)
    return spilled

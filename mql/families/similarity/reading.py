"""Reading series: into memory if they fit, and else into shards, on disk or on Spark."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import reduce
from itertools import chain

import pyarrow as pa

from mql.binder.context import Context
from mql.binder.workspace import Workspace
from mql.data.catalog import Stored
from mql.data.query import Query, quoted
from mql.data.rows import Rows
from mql.execution.dataset import Dataset, block_capacity
from mql.families.similarity.aside import GROWTH, Aside
from mql.families.similarity.collection import Collection
from mql.families.similarity.layout import Cells, Faults, Layout, Lists
from mql.families.similarity.shapes import TIMES, Shape
from mql.inputs.source import Source, shards_of

LISTS_AT_ONCE, CELLS_AT_ONCE = 2048, 1 << 17
_FIRST_STEP = 8

Series = Collection | Aside | Dataset


def read_series(context: Context, shape: Shape, source: Source) -> Series:
    if source.on_spark:
        return _on_spark(source, shape)
    return _collected(shape.layout, read_rows(context, shape.layout, shape.rows))


def stored_series(context: Context, stored: Stored) -> Collection | Aside:
    """If it fits, it is read once and kept, for as long as it exists and half of memory_limit has room."""
    loaded = context.workspace.state.loaded
    series: Collection | Aside | None = loaded.pop(stored.id, None)
    if series is None:
        existing = {other.id for other in context.workspace.catalog.all()}
        for gone in loaded.keys() - existing:
            del loaded[gone]
        columns = context.database.describe(f"FROM {stored.table('rows')}")
        layout = Lists(columns[: -1 - (columns[-1].name == TIMES)])
        series = _collected(layout, _held_or_aside(context, layout, stored_tables(context, stored)))
    if isinstance(series, Collection):
        loaded[stored.id] = series
    while sum(kept.values.nbytes for kept in loaded.values()) > context.job.memory_limit / 2:
        del loaded[next(iter(loaded))]
    return series


def stored_tables(context: Context, stored: Stored) -> Generator[pa.Table, None, None]:
    """At least one. DuckDB would read 2,048 series at a time, however long, unless it is asked for certain rows."""
    database, table, step = context.database, stored.table("rows"), _FIRST_STEP
    names = {column.name.lower() for column in database.describe(f"FROM {table}")}
    if "rowid" in names:  # A key hides the rows' numbers.
        yield from _streamed(context, Query(f"FROM {table}"), LISTS_AT_ONCE)
        return
    ((start, last),) = database.fetch(f"SELECT coalesce(min(rowid), 0), coalesce(max(rowid), 0) FROM {table}")
    while start <= last:
        rows = database.run(f"FROM {table} WHERE rowid BETWEEN {start} AND {start + step - 1}").table
        yield rows
        fitting = step * block_capacity(context.job) / GROWTH / max(rows.nbytes, 1)
        start, step = start + step, int(max(min(fitting, 8 * step), 1))


def read_rows(context: Context, layout: Layout, rows: Query) -> pa.Table | Aside:
    if isinstance(layout, Lists):
        return _held_or_aside(context, layout, _streamed(context, rows, LISTS_AT_ONCE))
    faults = list[Faults]()

    def checked(ordered: pa.Table) -> pa.Table:
        table, found = layout.checked(ordered)
        faults.append(found)
        return table

    series = _held_or_aside(context, layout, map(checked, _streamed(context, layout.ordered(rows), CELLS_AT_ONCE)))
    layout.report(context, reduce(Faults.merged, faults))
    return series


def _streamed(context: Context, query: Query, at_once: int) -> Iterator[pa.Table]:
    """At least one table."""
    database, batch = context.database, None
    # Whatever stops the statement must find the stream closed, or the connection would stay busy.
    with closing(context.workspace.enter_context(closing(database.stream(query, rows=at_once)))) as batches:
        for batch in batches:
            yield pa.Table.from_batches([batch])
    if batch is None:
        yield database.no_rows(database.describe(query)).table


def _held_or_aside(context: Context, layout: Layout, tables: Iterator[pa.Table]) -> pa.Table | Aside:
    """No estimate tells how long lists are, so the rows are held until they prove too many."""
    job, held, size = context.job, list[pa.Table](), 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if context.database.sandbox:  # It has no disk.
            job.check_memory(2 * size, "search fewer series")
        elif size > job.capacity:
            return Aside(context.workspace, layout, chain((held.pop(0) for _ in range(len(held))), tables))
    return pa.concat_tables(held)


def _collected(layout: Layout, rows: pa.Table | Aside) -> Collection | Aside:
    return rows if isinstance(rows, Aside) else layout.collection(rows)


def _on_spark(source: Source, shape: Shape) -> Dataset:
    layout, together = shape.layout, None
    if isinstance(layout, Cells):
        keys = [quoted(column.name) for column in source.context.database.describe(shape.rows)[: len(layout.keys)]]
        optional = len(keys) - layout.required
        together = [f"hash({', '.join(['0', *keys[:optional]])})", *keys[optional:]]
    shards = shards_of(source, shape.rows, growth=GROWTH, together=together)
    assert shards
    if isinstance(layout, Lists):
        return shards
    columns = shards.columns

    def sort(workspace: Workspace, shard: pa.Table) -> tuple[pa.Table, Faults]:
        workspace.job.check_memory(3 * shard.nbytes, "a series must fit in one executor, so split it with GROUP BY")
        return layout.checked(workspace.database.run(layout.ordered(Query(workspace.view(Rows(columns, shard))))).table)

    ordered, faults = shards.replaced("sorting series", sort, Faults.merged)
    layout.report(source.context, faults)
    return ordered

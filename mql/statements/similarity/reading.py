"""Reading series: into memory if they fit, and else into shards, on disk or on Spark."""

from contextlib import closing
from functools import reduce
from itertools import chain

import pyarrow as pa

from mql.data.catalog import Stored
from mql.data.query import Query, quoted
from mql.data.rows import Rows
from mql.plan.context import Context, Workspace
from mql.plan.shards import Shards, shards_of
from mql.plan.source import Source
from mql.statements.similarity.aside import GROWTH, Aside
from mql.statements.similarity.collection import Collection
from mql.statements.similarity.layout import Cells, Faults, Layout, Lists
from mql.statements.similarity.shapes import TIMES, Shape

LISTS_AT_ONCE, CELLS_AT_ONCE = 2048, 1 << 17

Series = Collection | Aside | Shards


def read_series(context: Context, shape: Shape, source: Source) -> Series:
    return _on_spark(source, shape) if source.on_spark else _here(context, shape.layout, shape.rows)


def stored_series(context: Context, stored: Stored) -> Collection | Aside:
    """If it fits, it is read once and kept, for as long as it exists and half of memory_limit has room."""
    loaded = context.workspace.state.loaded
    series: Collection | Aside | None = loaded.pop(stored.id, None)
    if series is None:
        existing = {other.id for other in context.workspace.catalog.all()}
        for gone in loaded.keys() - existing:
            del loaded[gone]
        columns = context.database.describe(rows := Query(f"FROM {stored.table('rows')}"))
        series = _here(context, Lists(columns[: -1 - (columns[-1].name == TIMES)]), rows)
    if isinstance(series, Collection):
        loaded[stored.id] = series
    while sum(kept.values.nbytes for kept in loaded.values()) > context.job.memory_limit / 2:
        del loaded[next(iter(loaded))]
    return series


def read_rows(context: Context, layout: Layout, rows: Query) -> pa.Table | Aside:
    """No estimate tells how long lists are, so the rows are held until they prove too many."""
    database, job, faults = context.database, context.job, list[Faults]()
    query, at_once = (layout.ordered(rows), CELLS_AT_ONCE) if isinstance(layout, Cells) else (rows, LISTS_AT_ONCE)

    def checked(table: pa.Table) -> pa.Table:
        if isinstance(layout, Cells):
            table, found = layout.checked(table)
            faults.append(found)
        return table

    held, size = list[pa.Table](), 0
    with closing(database.stream(query, rows=at_once)) as batches:
        tables = (checked(pa.Table.from_batches([batch])) for batch in batches)
        for table in tables:
            held.append(table)
            size += table.nbytes
            if database.sandbox:  # It has no disk.
                job.check_memory(2 * size, "search fewer series")
            elif size > job.room:
                released = (held.pop(0) for _ in range(len(held)))
                series = Aside(context.workspace, layout, chain(released, tables))
                break
        else:
            held = held or [checked(database.no_rows(database.describe(query)).table)]
            series = pa.concat_tables(held)
    if isinstance(layout, Cells):
        layout.report(context, reduce(Faults.merged, faults))
    return series


def _here(context: Context, layout: Layout, query: Query) -> Collection | Aside:
    rows = read_rows(context, layout, query)
    return rows if isinstance(rows, Aside) else layout.collection(rows)


def _on_spark(source: Source, shape: Shape) -> Shards:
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

    ordered, faults = shards.kept("sorting series", sort, Faults.merged)
    shards.release()
    layout.report(source.context, faults)
    return ordered

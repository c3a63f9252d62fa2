"""CREATE SERIES and LOAD SERIES."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.operator import Action
from mql.binder.options import Options
from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, list_array, whole
from mql.data.catalog import StoredObject
from mql.data.files.tables import series_query
from mql.data.plans import collated_columns
from mql.data.query import Piece
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error, located
from mql.families.similarity.layout import LongLayout
from mql.families.similarity.reading import SeriesPart, kept_series, read_parts, stored_tables
from mql.families.similarity.sources import TIMES, SeriesSelect, series_source
from mql.inputs.loading import load
from mql.inputs.source import Source
from mql.syntax.tree import Command

# A scan of fewer series is over before an index has answered.
FEWEST_TO_INDEX = 50_000


def create_series(command: Command, options: Options, context: Context) -> Action:
    name = _checked_name(command, context)
    if "from" not in command.clauses:
        raise Error("the statement has no FROM", "name its source, as in FROM Prices or FROM 'prices.csv'")
    select, description, source, _ = series_source(command, options, context)
    hint = "search it where it lies, with FIND ... FROM SPARK('...')"
    source.placement.require_local("a stored series is local, and MQL does not collect a Spark table's rows", hint)
    step = context.step("store", f"the series {name}, from {description}")

    def create() -> None:
        with step.timed():
            parts = _gathered(source, select.layout, select) if isinstance(select.layout, LongLayout) else [select.rows]
            _store(command, context, name, iter(parts), TIMES if select.time else "")

    return Action(create)


def load_series(command: Command, options: Options, context: Context) -> Action:
    name = _checked_name(command, context)
    return load(command, options, context, series_query, lambda query: _store(command, context, name, iter([query])))


def _gathered(source: Source, layout: LongLayout, select: SeriesSelect) -> Iterator[str]:
    """Queries for a long source's series, in the stored form and in the order of their keys."""
    context = source.context
    *keys, time = collated_columns(context.workspace, select.rows)[: -layout.channel_count]
    columns = [Column(named.name, key.type) for named, key in zip(layout.keys, keys, strict=True)]
    columns += [select.points, Column(TIMES, time.type.list_of())]

    def as_lists(workspace: Workspace, table: pa.Table) -> str:
        firsts = layout.firsts(table)
        starts = np.append(firsts, len(table))
        *channels, times = (list_array(starts, whole(table[name])) for name in (*layout.value_names, "t"))
        lists = [_side_by_side(channels) if layout.has_channels else channels[0], times]
        own = Rows(keys, table.select(range(len(keys)))).take(firsts)
        return workspace.view(Rows.of(columns, [*own.table.columns, *lists]))

    def whole_series(part: SeriesPart) -> Iterable[pa.Table]:
        return [pa.concat_tables(part.blocks.stream())] if part.is_one_series else part.blocks.stream()

    dataset, parts = read_parts(source, select)
    count = sum(1 if part.is_one_series else part.blocks.block_count for part in parts)
    for table in context.job.through("gathering series", chain.from_iterable(map(whole_series, parts)), count):
        if not dataset.can_coalesce(4 * table.nbytes):
            hint = "a stored series must fit in memory, so search its source instead"
            context.job.check_memory(4 * table.nbytes, hint)
        with context.workspace.inner() as workspace:
            yield as_lists(workspace, table)


def _side_by_side(columns: list[pa.Array]) -> pa.Array:
    """For each row, the list of its values in the columns."""
    rows, count = len(columns[0]), len(columns)
    by_row = np.arange(rows * count).reshape(count, rows).T.ravel()
    return list_array(np.arange(rows + 1) * count, pa.concat_arrays(columns).take(from_numpy(by_row)))


def _checked_name(command: Command, context: Context) -> str:
    (name,) = command.parts("name")
    with located(name.span):
        context.workspace.catalog.check_name(name.name(), "series", "replace" in command.clauses)
    return name.name()


def _store(command: Command, context: Context, name: str, parts: Iterator[Piece], hidden: str = "") -> None:
    """Keep the rows, and index the whole series of the commonest length if they are many and fit in memory."""
    context.workspace.catalog.prepare()
    first = {"rows": next(parts)}
    with context.database.atomically():
        stored = context.workspace.catalog.create(name, "series", "points", command.span.text, first, hidden)
        for part in parts:
            context.database.fetch(f"INSERT INTO {stored.table('rows')} ", part)
        ((rows,),) = context.database.fetch(f"SELECT count(*) FROM {stored.table('rows')}")
        if rows >= FEWEST_TO_INDEX:
            _index(context, stored, rows)


def _index(context: Context, stored: StoredObject, rows: int) -> None:
    from mql.families.similarity.search import build_index

    with closing(stored_tables(context, stored)) as tables:
        some = next(tables)
    if rows * some.nbytes > len(some) * context.job.capacity or pa.types.is_nested(some["points"].type.value_type):
        return
    if (series := kept_series(context, stored).arrays) and len(series.values):
        length = int(np.bincount(np.diff(series.starts))[1:].argmax()) + 1
        build_index(context.job, series.values, series.windows(length, True, False), length, False)

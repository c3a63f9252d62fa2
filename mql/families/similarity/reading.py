"""Reading series into the blocks of a Dataset. A block holds whole series, or a piece of one that is longer."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import groupby, pairwise, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.data.catalog import StoredObject
from mql.data.query import Query, quoted
from mql.data.types import Column
from mql.errors import Error, Span
from mql.execution.dataset import Dataset, block_capacity
from mql.execution.placement import Cutting, Sorting, dataset_of_tables, tables_of
from mql.families.similarity.holes import HoleRule, long_series_rule
from mql.families.similarity.layout import ListLayout, LongLayout, SeriesArrays, SeriesLayout, TimeFaults, only_count
from mql.families.similarity.sources import TIMES, SeriesSelect, StoredSeries, is_list_of_lists
from mql.inputs.source import Source
from mql.wording import counted

LISTS_AT_ONCE, CELLS_AT_ONCE = 2048, 1 << 17
_FIRST_STEP = 8
# The working memory for a byte of series, most of which is for matches that tie.
_GROWTH = 6


class SeriesPart(NamedTuple):
    blocks: Dataset
    # Whether the blocks are the pieces of one series. Otherwise each holds whole series.
    is_one_series: bool = False
    # For the pieces of one series, which cannot each tell its median step.
    holes: HoleRule | None = None


class Series(NamedTuple):
    """What a search looks through."""

    layout: SeriesLayout
    # Blocks that each search turns into arrays afresh.
    parts: Sequence[SeriesPart]
    # Rows that fit as one block are turned into arrays only once, and then have no parts.
    arrays: SeriesArrays | None = None
    description: str = ""
    # Those of its table, if it is stored.
    columns: Sequence[Column] = ()
    # It is 0 where lists of lists have no points to tell by.
    channel_count: int = 1

    def check_query(self, channel_count: int, span: Span) -> None:
        if self.channel_count not in (0, channel_count):
            example = "[1, 2, 3]" if self.channel_count == 1 else "[[1, 2, 3], [10, 20, 30]]"
            raise Error(
                f"the series have {counted(self.channel_count, 'channel')}, and NEAR has {channel_count:,}",
                f"give one list of numbers for each channel, as in NEAR {example}",
                span,
            )


class _Survey(NamedTuple):
    holes: int
    channel_count: int

    @staticmethod
    def of(arrays: SeriesArrays) -> "_Survey":
        return _Survey(len(arrays.stretches) - len(arrays.starts), len(arrays.channels) if arrays.channels.size else 0)

    def merged(self, other: "_Survey") -> "_Survey":
        counts = np.array([self.channel_count, other.channel_count])
        return _Survey(self.holes + other.holes, only_count(counts) if counts.any() else 0)


def read_series(context: Context, select: SeriesSelect, source: Source) -> Series:
    return _surveyed(context, _series(select.layout, *read_parts(source, select)))


def stored_series(context: Context, wanted: StoredSeries) -> Series:
    series = kept_series(context, wanted.stored)
    arrays = series.arrays and series.arrays.cut_at_holes(wanted.holes)
    return _surveyed(context, series._replace(layout=series.layout._replace(holes=wanted.holes), arrays=arrays))


def _surveyed(context: Context, series: Series) -> Series:
    """With its channels counted, and a note of its holes."""
    layout, rule, parts = series.layout, series.layout.holes, list(series.parts)
    count = layout.channel_count if isinstance(layout, LongLayout) else 0 if layout.has_channels else 1
    survey = _Survey.of(series.arrays) if series.arrays else _Survey(0, count)
    for at, part in enumerate(parts if rule or not count else ()):
        if not part.is_one_series:
            own = part.blocks.fold("reading series", lambda _, block: _Survey.of(layout.arrays(block)), _Survey.merged)
            survey = survey.merged(own)
        elif rule:
            fixed, holes = long_series_rule(context.job, rule, part.blocks)
            parts[at], survey = part._replace(holes=fixed), survey.merged(_Survey(holes, count))
    if rule and survey.holes and not context.dry:
        context.note(rule.note(survey.holes))
    return series._replace(parts=parts, channel_count=count or survey.channel_count)


def kept_series(context: Context, stored: StoredObject) -> Series:
    """If it fits, it is read once and kept, for as long as it exists and all that are kept fit in half the memory."""
    loaded = context.workspace.state.loaded
    series: Series | None = loaded.pop(stored.id, None)
    if series is None:
        existing = {other.id for other in context.workspace.catalog.all()}
        for gone in loaded.keys() - existing:
            del loaded[gone]
        columns = context.database.describe(f"FROM {stored.table('rows')}")
        *keys, points = columns[:-1] if columns[-1].name == TIMES else columns
        layout = ListLayout(keys, is_list_of_lists(points.type))
        cutter = _Cutter(context, layout)
        dataset = dataset_of_tables(context.workspace, stored_tables(context, stored), cutter.cutting)
        series = _series(layout._replace(is_kept=True), dataset, cutter.parts(dataset))
        series = series._replace(layout=series.layout if series.arrays else layout, columns=columns)
    if series.arrays:
        loaded[stored.id] = series
    # A float counts as a double, which leaves room for its quantised copies.
    while sum(8 * kept.arrays.channels.size for kept in loaded.values()) > context.job.memory_limit / 2:
        del loaded[next(iter(loaded))]
    return series


def stored_tables(context: Context, stored: StoredObject) -> Generator[pa.Table, None, None]:
    """At least one. DuckDB would read 2,048 series at a time, however long, unless it is asked for certain rows."""
    database, table, step = context.database, stored.table("rows"), _FIRST_STEP
    names = {column.name.lower() for column in database.describe(f"FROM {table}")}
    if "rowid" in names:  # A key hides the rows' numbers.
        yield from tables_of(context.workspace, Query(f"FROM {table}"), LISTS_AT_ONCE)
        return
    ((start, last),) = database.fetch(f"SELECT coalesce(min(rowid), 0), coalesce(max(rowid), 0) FROM {table}")
    while start <= last:
        rows = database.run(f"FROM {table} WHERE rowid BETWEEN {start} AND {start + step - 1}").table
        yield rows
        fitting = step * block_capacity(context.job) / _GROWTH / max(rows.nbytes, 1)
        start, step = start + step, int(max(min(fitting, 8 * step), 1))


def read_parts(source: Source, select: SeriesSelect) -> tuple[Dataset, list[SeriesPart]]:
    context, layout = source.context, select.layout
    cutter = _Cutter(context, layout)
    if isinstance(layout, ListLayout):
        dataset = source.placement.streamed(select.rows, LISTS_AT_ONCE, cutter.cutting)
        return dataset, cutter.parts(dataset)

    def together() -> list[str]:
        keys = [quoted(column.name) for column in context.database.describe(select.rows)[: len(layout.keys)]]
        optional = len(keys) - layout.required
        return [f"hash({', '.join(['0', *keys[:optional]])})", *keys[optional:]]

    hint = "a series must fit in one executor, so split it with GROUP BY"
    sorting = Sorting(together, layout.ordered, layout.checked, TimeFaults.merged, hint)
    dataset, faults = source.placement.sorted(select.rows, CELLS_AT_ONCE, cutter.cutting, sorting)
    layout.report(context, faults)
    return dataset, cutter.parts(dataset)


def _series(layout: SeriesLayout, dataset: Dataset, parts: Sequence[SeriesPart]) -> Series:
    if (block := dataset.as_table()) is None:
        return Series(layout, parts, description=dataset.description)
    return Series(layout, [], layout.arrays(block))


class _Cutter:
    """Cuts series into blocks, and remembers which blocks go on with a series that the last one began."""

    def __init__(self, context: Context, layout: SeriesLayout) -> None:
        self._layout, self._most_bytes = layout, block_capacity(context.job) / _GROWTH
        self._continuations = set[int]()
        self.cutting = Cutting(self._blocks, _GROWTH, "search fewer series")

    def _blocks(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for number, block in enumerate(_cut(self._layout, tables, self._most_bytes)):
            if number and not len(self._layout.firsts(block.slice(0, 1))):
                self._continuations.add(number)
            yield block

    def parts(self, dataset: Dataset) -> list[SeriesPart]:
        if not self._continuations:
            return [SeriesPart(dataset)]
        beginnings = [number for number in range(dataset.block_count + 1) if number not in self._continuations]
        parts = list[SeriesPart]()
        for is_long, group in groupby(starmap(range, pairwise(beginnings)), lambda span: len(span) > 1):
            alike = list(group)
            joined = alike if is_long else [range(alike[0].start, alike[-1].stop)]
            parts += [SeriesPart(dataset.only(span), is_long) for span in joined]
        return parts


def _cut(layout: SeriesLayout, tables: Iterable[pa.Table], most_bytes: float) -> Iterator[pa.Table]:
    """Tables of about so many bytes. Each holds whole series, or else only a part of one."""
    rest = None
    for table in tables:
        rest = table if rest is None else pa.concat_tables([rest, table])
        while len(rest) > 1 and rest.nbytes > most_bytes:
            fitting = max(int(len(rest) * most_bytes / rest.nbytes), 1)
            firsts = layout.firsts(rest.slice(0, fitting + 1))
            end = firsts[-1] if len(firsts) > 1 and firsts[0] == 0 else min(firsts[firsts > 0], default=fitting)
            yield rest.slice(0, end)
            rest = rest.slice(end)
    if rest is not None:
        end = min(layout.firsts(rest)[:1], default=len(rest))
        yield from filter(len, (rest.slice(0, end), rest.slice(end)))

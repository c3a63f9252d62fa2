"""Rows in this process: one block, until a pass deals them into several."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, reduce

import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.plans import collated_columns
from mql.data.query import Query
from mql.data.types import Column
from mql.execution.dataset import Dataset, Deal, Merge, Part, Remake, Summary, dealt


class MemoryDataset(Dataset):
    """A query is not run until its block is asked for, and `fold_query` leaves the rows to DuckDB altogether."""

    can_stream = True

    def __init__(self, workspace: Workspace, rows: Query | list[pa.Table], columns: Sequence[Column] = ()) -> None:
        self._workspace, self._rows, self.capacity = workspace, rows, workspace.job.capacity
        self._columns = columns

    @cached_property
    def columns(self) -> Sequence[Column]:
        return collated_columns(self._workspace, self._rows) if isinstance(self._rows, Query) else self._columns

    @property
    def sizes(self) -> Sequence[int]:
        return [len(block) for block in self._blocks]

    @property
    def block_count(self) -> int:
        return 1 if isinstance(self._rows, Query) else len(self._rows)

    @property
    def description(self) -> str:
        return ""

    def fold_query(self, stage: str, work: Callable[[Workspace, Query], Summary], merge: Merge[Summary]) -> Summary:
        if isinstance(self._rows, Query):
            return work(self._workspace, Query("(", self._rows, ")"))
        return super().fold_query(stage, work, merge)

    def fold(self, stage: str, work: Callable[[Workspace, pa.Table], Summary], merge: Merge[Summary]) -> Summary:
        return reduce(merge, self._each(work))

    def scan(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> list[Summary]:
        return list(self._each(work))

    def scan_query(self, stage: str, work: Callable[[Workspace, Query], Summary]) -> list[Summary]:
        if isinstance(self._rows, Query):
            return [self.fold_query(stage, work, lambda only, _: only)]
        return super().scan_query(stage, work)

    def stream(self, rows: int | None = None) -> Iterator[pa.Table]:
        if not (rows and isinstance(self._rows, Query)):
            yield from self._blocks
            return
        # Whatever stops the statement must find the stream closed, or the connection would stay busy.
        batches = self._workspace.enter_context(closing(self._workspace.database.stream(self._rows, rows=rows)))
        with closing(batches):
            yield from (pa.Table.from_batches([batch]) for batch in batches)

    def map_blocks(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple[Dataset, Summary]:
        blocks, summaries = zip(*self._each(work), strict=True)
        return MemoryDataset(self._workspace, list(blocks)), reduce(merge, summaries)

    def replace_by_query(
        self, stage: str, work: Callable[[Workspace, Query], tuple[pa.Table, Summary]], merge: Merge[Summary]
    ) -> tuple[Dataset, Summary]:
        if not isinstance(self._rows, Query):
            return super().replace_by_query(stage, work, merge)
        block, summary = self.fold_query(stage, work, lambda only, _: only)
        return MemoryDataset(self._workspace, [block]), summary

    def cached(self, decode: Callable[[Workspace, pa.Table], Part]) -> Callable[[Workspace, pa.Table], Part]:
        # Each block is kept beside its decoded form, so that its id cannot pass to another.
        known: dict[int, tuple[pa.Table, Part]] = {}

        def decode_once(site: Workspace, block: pa.Table) -> Part:
            if id(block) not in known:
                known[id(block)] = block, decode(site, block)
            return known[id(block)][1]

        return decode_once

    def each(self, stage: str, work: Callable[[Part], Summary], parts: Sequence[Part]) -> list[Summary]:
        return self._workspace.job.each(stage, work, parts)

    def coalesce(
        self, stage: str, narrow: Callable[[pa.Table], pa.Table], work: Callable[[Workspace, pa.Table], Summary]
    ) -> Summary:
        return work(self._workspace, pa.concat_tables(map(narrow, self._blocks)))

    def repartition(self, count: int) -> Dataset:
        made = self.shuffle("regrouping rows", lambda _, block: dealt(block, count, 0), count)
        return MemoryDataset(self._workspace, made._blocks, self.columns)

    def shuffle(self, stage: str, deal: Deal, count: int) -> "MemoryDataset":
        pieces: list[list[pa.Table]] = [[] for _ in range(count)]
        for block in self._blocks:
            for number, rows in deal(self._workspace, block):
                pieces[number].append(rows)
        no_rows = next(own[0] for own in pieces if own).slice(0, 0)
        return MemoryDataset(self._workspace, [pa.concat_tables(own or [no_rows]) for own in pieces])

    def only(self, numbers: range) -> Dataset:
        return MemoryDataset(self._workspace, self._blocks[numbers.start : numbers.stop], self._columns)

    def release(self) -> None:
        self._rows = []
        vars(self).pop("_blocks", None)

    @cached_property
    def _blocks(self) -> list[pa.Table]:
        return [self._workspace.database.run(self._rows).table] if isinstance(self._rows, Query) else self._rows

    def _each(self, work: Callable[[Workspace, pa.Table], Summary]) -> Iterator[Summary]:
        return (work(self._workspace, block) for block in self._blocks)

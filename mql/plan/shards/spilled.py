"""Shards on this machine's disk, taken in turn."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import reduce

import pyarrow as pa

from mql.data.query import Query
from mql.data.spill import Extent, Spill
from mql.data.types import Column
from mql.plan.context import Workspace
from mql.plan.shards.base import Deal, Merge, Shards, Summary, dealt, shard_room
from mql.wording import counted


class SpilledShards(Shards):
    def __init__(self, workspace: Workspace, columns: Sequence[Column]) -> None:
        self._workspace, self.columns, self.room = workspace, columns, workspace.job.room
        self._spill = workspace.enter_context(closing(Spill(workspace.database.spill_folder())))
        self._extents: list[list[Extent]] = []
        self.sizes: list[int] = []

    def fill(self, query: Query, rows: int, count: int, is_hashed: bool) -> None:
        """From a query of about so many rows. If its last column is a hash, that decides each row's shard."""
        database, at_once, read = self._workspace.database, -(-max(rows, 1) // count), 0
        with closing(database.stream(query, rows=at_once)) as batches:
            for number, batch in enumerate(self._workspace.job.through("putting rows aside", batches, count)):
                table = pa.Table.from_batches([batch])
                for shard, own in dealt(table, count, read) if is_hashed else [(number, table)]:
                    self.add(shard, own)
                read += len(table)
        if not read:
            self.add(0, database.no_rows(self.columns).table)

    def regrouped(self, count: int) -> Shards:
        made = SpilledShards(self._workspace, self.columns)
        # Each deal writes a piece for every new shard, so small shards are dealt several at once.
        held, size = list[Extent](), 0
        extents = [extent for own in self._extents for extent in own]
        for origin, extent in enumerate(self._workspace.job.through("regrouping rows", extents, len(extents)), 1):
            held.append(extent)
            if (size := size + extent.length) >= shard_room(self._workspace.job) / 2 or origin == len(extents):
                for shard, own in dealt(self._spill.read(held).combine_chunks(), count, origin):
                    made.add(shard, own)
                held, size = [], 0
        return made

    def fold(self, stage: str, work: Callable[[Workspace, pa.Table], Summary], merge: Merge[Summary]) -> Summary:
        return reduce(merge, self._each(stage, work))

    def scan(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> list[Summary]:
        return list(self._each(stage, work))

    def kept(
        self, stage: str, work: Callable[[Workspace, pa.Table], tuple[pa.Table, Summary]], merge: Merge[Summary]
    ) -> tuple[Shards, Summary]:
        made = SpilledShards(self._workspace, ())

        def keep(workspace: Workspace, shard: pa.Table) -> Summary:
            table, summary = work(workspace, shard)
            made.add(len(made.sizes), table)
            return summary

        return made, self.fold(stage, keep, merge)

    def pooled(
        self, stage: str, narrow: Callable[[pa.Table], pa.Table], work: Callable[[Workspace, pa.Table], Summary]
    ) -> Summary:
        with self._workspace.inner() as workspace:
            return work(workspace, pa.concat_tables(self._each(stage, lambda _, shard: narrow(shard))))

    def rearranged(self, stage: str, deal: Deal, count: int) -> Shards:
        made = SpilledShards(self._workspace, ())

        def send(workspace: Workspace, shard: pa.Table) -> None:
            for number, rows in deal(workspace, shard):
                made.add(number, rows)

        self.scan(stage, send)
        return made

    def only(self, numbers: range) -> Shards:
        some, chosen = copy.copy(self), slice(numbers.start, numbers.stop)
        some._extents, some.sizes = self._extents[chosen], self.sizes[chosen]
        return some

    def release(self) -> None:
        self._spill.close()

    @property
    def description(self) -> str:
        return f"in {counted(len(self.sizes), 'shard')} on disk"

    def add(self, shard: int, table: pa.Table) -> None:
        while len(self.sizes) <= shard:
            self._extents.append([])
            self.sizes.append(0)
        self._extents[shard].append(self._spill.write(table))
        self.sizes[shard] += len(table)

    def _each(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> Iterator[Summary]:
        filled = list(filter(None, self._extents))
        for extents in self._workspace.job.through(stage, filled, len(filled)):
            with self._workspace.inner() as workspace:
                summary = work(workspace, self._spill.read(extents))
            yield summary

"""Shards on this machine's disk, taken in turn."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import reduce
from typing import NamedTuple

import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.query import Query
from mql.data.spill import Extent, Spill
from mql.data.types import Column
from mql.execution.dataset import Dataset, Deal, Merge, Remake, Summary, block_capacity, dealt
from mql.wording import counted

# Shards lie in so many files, in their order, so that a pass that replaces them can free the disk as it goes.
_FILES = 8


class _Shard(NamedTuple):
    spill: Spill
    extents: list[Extent]

    def read(self) -> pa.Table:
        return self.spill.read(self.extents)


class DiskDataset(Dataset):
    can_stream = True

    def __init__(self, workspace: Workspace, columns: Sequence[Column], count: int) -> None:
        """For about so many shards."""
        self._workspace, self._columns, self.capacity, self._count = workspace, columns, workspace.job.capacity, count
        folder = workspace.database.spill_folder()
        self._spills = [workspace.enter_context(closing(Spill(folder))) for _ in range(min(count, _FILES))]
        self._shards: list[_Shard] = []
        self._sizes: list[int] = []

    def fill(self, query: Query, rows: int, is_hashed: bool) -> None:
        """From a query of about so many rows. If its last column is a hash, that decides each row's shard."""
        database, count, read = self._workspace.database, self._count, 0
        with closing(database.stream(query, rows=-(-max(rows, 1) // count))) as batches:
            for number, batch in enumerate(self._workspace.job.through("spilling rows to disk", batches, count)):
                table = pa.Table.from_batches([batch])
                for shard, own in dealt(table, count, read) if is_hashed else [(number, table)]:
                    self.add(shard, own)
                read += len(table)
        if not read:
            self.add(0, database.no_rows(self._columns).table)

    def repartition(self, count: int) -> Dataset:
        made, most_bytes = DiskDataset(self._workspace, self._columns, count), block_capacity(self._workspace.job) / 2
        # Each deal writes a piece for every new shard, so small shards of one file are dealt several at once.
        runs: list[_Shard] = []
        size = 0
        for spill, extents in self._filled():
            if not runs or runs[-1].spill is not spill or size >= most_bytes:
                runs.append(_Shard(spill, []))
                size = 0
            runs[-1].extents.extend(extents)
            size += sum(extent.length for extent in extents)
        for origin, run in enumerate(self._workspace.job.through("regrouping rows", runs, len(runs)), 1):
            for number, own in dealt(run.read().combine_chunks(), count, origin):
                made.add(number, own)
        return made

    def fold(self, stage: str, work: Callable[[Workspace, pa.Table], Summary], merge: Merge[Summary]) -> Summary:
        return reduce(merge, self._each(stage, work))

    def scan(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> list[Summary]:
        return list(self._each(stage, work))

    def stream(self, rows: int | None = None) -> Iterator[pa.Table]:
        return (shard.read() for shard in self._filled())

    def map_blocks(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple[Dataset, Summary]:
        return self._remade(stage, work, merge, frees=False)

    def replace_blocks(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple[Dataset, Summary]:
        return self._remade(stage, work, merge, frees=True)

    def _joined(
        self, stage: str, narrow: Callable[[pa.Table], pa.Table], work: Callable[[Workspace, pa.Table], Summary]
    ) -> Summary:
        with self._workspace.inner() as workspace:
            return work(workspace, pa.concat_tables(self._each(stage, lambda _, shard: narrow(shard))))

    def shuffle(self, stage: str, deal: Deal, count: int) -> Dataset:
        made = DiskDataset(self._workspace, (), count)

        def send(workspace: Workspace, shard: pa.Table) -> None:
            for number, rows in deal(workspace, shard):
                made.add(number, rows)

        self.scan(stage, send)
        return made

    def only(self, numbers: range) -> Dataset:
        some, chosen = copy.copy(self), slice(numbers.start, numbers.stop)
        some._shards, some._sizes = self._shards[chosen], self._sizes[chosen]
        return some

    def release(self) -> None:
        for spill in self._spills:
            spill.close()

    @property
    def columns(self) -> Sequence[Column]:
        return self._columns

    @property
    def sizes(self) -> Sequence[int]:
        return self._sizes

    @property
    def description(self) -> str:
        return f"in {counted(len(self._sizes), 'shard')} on disk"

    def add(self, number: int, table: pa.Table) -> None:
        while (at := len(self._sizes)) <= number:
            self._shards.append(_Shard(self._spills[min(at, self._count - 1) * len(self._spills) // self._count], []))
            self._sizes.append(0)
        spill, extents = self._shards[number]
        extents.append(spill.write(table))
        self._sizes[number] += len(table)

    def _filled(self) -> list[_Shard]:
        return [shard for shard in self._shards if shard.extents]

    def _remade(self, stage: str, work: Remake[Summary], merge: Merge[Summary], frees: bool) -> tuple[Dataset, Summary]:
        made = DiskDataset(self._workspace, (), len(self._filled()))

        def keep(workspace: Workspace, shard: pa.Table) -> Summary:
            table, summary = work(workspace, shard)
            made.add(len(made._sizes), table)
            return summary

        return made, reduce(merge, self._each(stage, keep, frees))

    def _each(
        self, stage: str, work: Callable[[Workspace, pa.Table], Summary], frees: bool = False
    ) -> Iterator[Summary]:
        filled = self._filled()
        last_in_file = {shard.spill: shard for shard in filled}
        for shard in self._workspace.job.through(stage, filled, len(filled)):
            with self._workspace.inner() as workspace:
                summary = work(workspace, shard.read())
            if frees and shard is last_in_file[shard.spill]:
                shard.spill.close()
            yield summary

"""Baskets in shards. A shard has a row for each basket, and all shards share one vocabulary."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, list_array, to_numpy
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import BIGINT, Column
from mql.execution.dataset import Dataset, Merge, Summary
from mql.inputs.baskets.data import BasketData, Listing
from mql.inputs.baskets.items import Vocabulary
from mql.inputs.partitions import Partitions, chained
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array, Job
from mql.kernels.links import Links

PARTITION = "partition"


@dataclass(frozen=True)
class Unpacking:
    """From a shard to its baskets, which are in the order of their partitions."""

    vocabulary: Vocabulary
    conflicts: Links | None
    key_columns: Sequence[Column]
    partition: int | None = None
    required: frozenset[int] = frozenset()
    fewest_entries: int = 0

    def rows_of(self, shard: pa.Table) -> pa.Table:
        if self.partition is None:
            return shard
        first, last = np.searchsorted(to_numpy(shard[PARTITION]), [self.partition, self.partition + 1]).tolist()
        return shard.slice(first, last - first)

    def baskets_of(self, shard: pa.Table) -> BasketData:
        rows = self.rows_of(shard)
        starts = np.append(0, np.cumsum(to_numpy(pc.list_value_length(rows["items"])), dtype=np.int64))
        items, carried, origins = (
            to_numpy(pc.list_flatten(rows[name])) if name in rows.column_names else None
            for name in ("items", "carried", "rows")
        )
        assert items is not None
        keys = Rows.of(self.key_columns, [rows[f"key{at}"] for at in range(len(self.key_columns))])
        partitions = Partitions(NO_ROWS, [0, len(rows)])
        data = BasketData(
            Baskets.of(starts, items), self.vocabulary, partitions, keys, carried, origins, self.conflicts
        )
        return data.having(self.required, self.fewest_entries) if self.required or self.fewest_entries else data


@dataclass(frozen=True)
class BasketShards:
    workspace: Workspace
    shards: Dataset
    unpacking: Unpacking
    partitions: Partitions
    # The entries of each partition's baskets.
    entries: Array
    # Whether baskets are in the order of their keys, and not in that of the shards.
    is_keyed: bool
    # How many baskets hold each item, if that is known already.
    counts: Array | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        return self.unpacking.vocabulary

    @property
    def conflicts(self) -> Links | None:
        return self.unpacking.conflicts

    @property
    def size(self) -> int:
        """Before `having`, if that has been applied."""
        return self.partitions.bounds[-1]

    @property
    def count(self) -> int:
        return len(self.shards.sizes)

    def split(self) -> list["BasketShards"]:
        if not self.partitions.keys.columns:
            return [self]
        return [
            replace(
                self,
                unpacking=replace(self.unpacking, partition=number),
                partitions=Partitions(NO_ROWS, [0, part.stop - part.start]),
                entries=self.entries[number : number + 1],
            )
            for number, part in enumerate(self.partitions.slices)
        ]

    def having(self, items: Collection[int], entries: int = 0) -> "BasketShards":
        required, fewest = self.unpacking.required.union(items), max(self.unpacking.fewest_entries, entries)
        return replace(self, unpacking=replace(self.unpacking, required=required, fewest_entries=fewest), counts=None)

    def fold(self, job: Job, stage: str, work: Callable[[Job, BasketData], Summary], merge: Merge[Summary]) -> Summary:
        baskets_of = self.unpacking.baskets_of
        return self.shards.fold(stage, lambda site, shard: work(site.job, baskets_of(shard)), merge)

    def pooled(self, stage: str, work: Callable[[Job, BasketData], Summary], only: Array | None = None) -> Summary:
        """Work on all the baskets at once. With `only`, they hold no items but those, and carry nothing."""
        unpacking = self.unpacking

        def narrow(shard: pa.Table) -> pa.Table:
            if only is None:
                return unpacking.rows_of(shard)
            starts, items = unpacking.baskets_of(shard).baskets
            keep = np.isin(items, only, kind="table")
            return pa.table({"items": list_array(np.append(0, np.cumsum(keep))[starts], items[keep])})

        rest = replace(unpacking, partition=None) if only is None else Unpacking(self.vocabulary, self.conflicts, ())
        return self.shards.pooled(stage, narrow, lambda site, pool: work(site.job, rest.baskets_of(pool)))

    def listed(self, job: Job, stage: str, work: Listing, columns: Sequence[Column]) -> Rows:
        unpacking, leading = self.unpacking, len(self.partitions.keys.columns)

        def of_shard(site: Workspace, shard: pa.Table) -> list[pa.ChunkedArray]:
            chosen, own = work(site.job, data := unpacking.baskets_of(shard))
            keys = data.keys.take(chosen).table.columns if data.keys.columns else []
            return [shard[PARTITION].take(from_numpy(chosen)), *keys, *own]

        numbers, *arrays = map(chained, zip(*self.shards.scan(stage, of_shard), strict=True))
        job.check_memory(2 * sum(array.nbytes for array in arrays), "read fewer rows")
        keys = list(unpacking.key_columns) if self.is_keyed else []
        by = Rows.of(
            [Column(f"c{at}", kind) for at, kind in enumerate([BIGINT, *(key.type for key in keys), BIGINT])],
            [numbers, *arrays[: len(keys)], from_numpy(np.arange(len(numbers)))],
        )
        in_order = f"SELECT c{len(keys) + 1} FROM (FROM ({self.workspace.view(by)}) ORDER BY ALL ASC)"
        order = self.workspace.database.run(in_order).table.column(0)
        lead = self.partitions.keys.table.take(numbers.take(order)).columns if leading else []
        return Rows.of(columns, [*lead, *(array.take(order) for array in arrays)])

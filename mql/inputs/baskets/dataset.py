"""Baskets once they are read: a `Dataset` whose blocks have a row for each basket, and share one vocabulary."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy, whole
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import BIGINT, Column
from mql.execution.dataset import Dataset, Merge, Summary
from mql.inputs.baskets.hierarchy import Generalisation
from mql.inputs.baskets.items import ItemVocabulary
from mql.inputs.partitions import Partitions
from mql.kernels.itemsets.model import Baskets, ItemCounts
from mql.kernels.job import Array, Job
from mql.kernels.links import Links, ranges

# Under PARTITION BY, a block has this column with the number of each basket's partition, and is sorted by it.
PARTITION = "partition"


class BasketBlock(NamedTuple):
    """The baskets of one block, as kernels take them."""

    baskets: Baskets
    # The size of the vocabulary.
    item_count: int
    # Columns with a row for each basket, if the statement lists baskets.
    keys: Sequence[pa.ChunkedArray] = ()
    # For each entry of the baskets: the time or measure of the row that it came from, and that row's number.
    carried: Array | None = None
    rows: Array | None = None
    # Each basket's partition, if the block came from a table that has them.
    partitions: Array | None = None
    # A column for each `Trait`, with a row for each basket.
    traits: Sequence[pa.ChunkedArray] = ()

    @property
    def size(self) -> int:
        return self.baskets.size

    def having(self, items: Collection[int], entries: int = 0) -> "BasketBlock":
        """The baskets that hold all these items, and at least so many entries."""
        keep = self.baskets.holding(items) & (np.diff(self.baskets.starts) >= entries)
        return self if keep.all() else self.where(keep)

    def of_partition(self, number: int) -> "BasketBlock":
        assert self.partitions is not None
        first, last = self.partitions.searchsorted([number, number + 1]).tolist()
        starts = self.baskets.starts[first : last + 1]
        entries = slice(starts[0], starts[-1])
        block = self._with_entries(starts - starts[0], self.baskets.items[entries], entries)
        return block._replace(traits=[trait[first:last] for trait in self.traits])

    def of_baskets(self, places: Array) -> "BasketBlock":
        starts = self.baskets.starts
        lengths = starts[places + 1] - starts[places]
        entries = ranges(starts[places], lengths)
        block = self._with_entries(np.append(0, np.cumsum(lengths)), self.baskets.items[entries], entries)
        return block._replace(traits=_taken(self.traits, places))

    def where(self, keep: Array) -> "BasketBlock":
        kept = self._with_entries(*self.baskets.where(keep), np.repeat(keep, np.diff(self.baskets.starts)))
        places = np.flatnonzero(keep)
        return kept._replace(keys=_taken(self.keys, places), traits=_taken(self.traits, places))

    def carrying(self, numbers: Array, sizes: Array | None = None) -> "BasketBlock":
        """With a number for each entry, or for each run of entries that came from one row and have these `sizes`."""
        rows = np.arange(len(numbers))
        if sizes is None:
            return self._replace(carried=numbers, rows=rows)
        return self._replace(carried=np.repeat(numbers, sizes), rows=np.repeat(rows, sizes))

    def with_ancestors(self, job: Job, generalisation: Generalisation) -> "BasketBlock":
        """Each entry is followed by one for each of its item's ancestors."""
        links, item_count = generalisation.links, len(generalisation.vocabulary)
        entries = np.where(self.baskets.items < 0, self.item_count, self.baskets.items)
        ends = np.append(0, np.cumsum(np.diff(links.starts)[entries]))
        job.check_memory(24 * ends[-1], "mine fewer rows, or use fewer levels")
        targets, origins = links.follow(entries)
        items = np.where(targets == item_count, -1, targets)
        extended = self._with_entries(ends[self.baskets.starts], items, origins)
        if generalisation.own is not None:
            extended = extended._replace(carried=(generalisation.own[entries][origins] == targets).view(np.int8))
        return extended._replace(item_count=item_count, keys=self.keys, traits=self.traits)

    def count_items(self, job: Job) -> ItemCounts:
        from mql.kernels.itemsets.index import count_items

        return count_items(job, self.baskets, self.item_count)

    def as_table(self, **more: pa.Array) -> pa.Table:
        """The block in Arrow, in the same buffers. `more` adds columns or replaces them."""
        entries = {"items": self.baskets.items, "carried": self.carried, "rows": self.rows}
        lists = {name: self.by_basket(from_numpy(values)) for name, values in entries.items() if values is not None}
        keys = {f"key{at}": key for at, key in enumerate(self.keys)}
        return pa.table(lists | keys | {f"trait{at}": trait for at, trait in enumerate(self.traits)} | more)

    def by_basket(self, entries: pa.Array) -> pa.Array:
        return pa.LargeListArray.from_arrays(from_numpy(self.baskets.starts), entries)

    @staticmethod
    def from_table(table: pa.Table, item_count: int) -> "BasketBlock":
        """The inverse of `as_table`."""
        names, items = table.column_names, whole(table["items"])
        starts = to_numpy(items.offsets)
        carried, rows = (
            to_numpy(whole(table[name]).flatten()) if name in names else None for name in ("carried", "rows")
        )
        baskets = Baskets.of(starts - starts[0] if starts[0] else starts, to_numpy(items.flatten()))
        keys, traits = ([table[name] for name in names if name.startswith(kind)] for kind in ("key", "trait"))
        partitions = to_numpy(table[PARTITION]) if PARTITION in names else None
        return BasketBlock(baskets, item_count, keys, carried, rows, partitions, traits)

    def _with_entries(self, starts: Array, items: Array, chosen: Array | slice) -> "BasketBlock":
        """Other baskets, made of the chosen entries. They have no keys or traits."""
        carried, rows = (None if array is None else array[chosen] for array in (self.carried, self.rows))
        return BasketBlock(Baskets.of(starts, items), self.item_count, (), carried, rows)


def _taken(columns: Sequence[pa.ChunkedArray], places: Array) -> list[pa.ChunkedArray]:
    return [column.take(from_numpy(places)) for column in columns]


ReadBaskets = Callable[[Workspace, pa.Table], BasketBlock]
BlockWork = Callable[[Job, BasketBlock], Summary]


class BasketFilter(NamedTuple):
    """Which of a block's baskets a pass looks at."""

    partition: int | None = None
    required: frozenset[int] = frozenset()
    fewest_entries: int = 0

    def apply(self, block: BasketBlock) -> BasketBlock:
        block = block if self.partition is None else block.of_partition(self.partition)
        return block.having(self.required, self.fewest_entries) if self.required or self.fewest_entries else block

    def narrowed(self, block: BasketBlock, only: Array | None) -> pa.Table:
        """The chosen baskets with `only` some items, and whatever else `apply` needs to choose them all again."""
        block = self.apply(block)
        if only is not None and not self.fewest_entries:
            starts, items = block.baskets
            keep = np.isin(items, np.append(only, np.fromiter(self.required, only.dtype)), kind="table")
            baskets = Baskets.of(np.append(0, np.cumsum(keep))[starts], items[keep])
            block = BasketBlock(baskets, block.item_count, traits=block.traits)
        leading = {} if self.partition is None else {PARTITION: from_numpy(np.full(block.size, self.partition))}
        return block.as_table(**leading)


_ALL = BasketFilter()


@dataclass(frozen=True)
class BasketDataset:
    """All the baskets of a statement, or some of them. Work that is given to it may run elsewhere: see `Dataset`."""

    workspace: Workspace
    blocks: Dataset
    vocabulary: ItemVocabulary
    partitions: Partitions
    # How many entries the baskets of each partition have in all.
    entries: Array
    # The pairs of items that no itemset may hold, under a hierarchy.
    conflicts: Links | None = None
    # The keys that order a list of the baskets, if blocks do not follow each other in that order.
    order_by: Sequence[Column] = ()
    # Counts of the items that were taken on the way: those of the only block, or else the sums over all.
    own_counts: ItemCounts | None = None
    known_counts: Array | None = None
    chosen: BasketFilter = _ALL
    # How the dataset that this one is a part of reads its blocks, so that a block in memory is decoded once for all.
    read_whole: ReadBaskets | None = None

    @property
    def size(self) -> int:
        """The number of baskets, which `having` does not change."""
        return self.partitions.bounds[-1]

    def split(self, numbers: Iterable[int] | None = None) -> list["BasketDataset"]:
        """Each partition by itself, or some of them."""
        if not self.partitions.keys.columns:
            return [self]
        bounds = self.partitions.bounds
        return [
            replace(
                self,
                partitions=Partitions(NO_ROWS, [0, bounds[number + 1] - bounds[number]]),
                entries=self.entries[number : number + 1],
                chosen=BasketFilter(number),
                read_whole=self.read,
            )
            for number in (range(len(bounds) - 1) if numbers is None else numbers)
        ]

    def having(self, items: Collection[int], entries: int = 0) -> "BasketDataset":
        """The baskets that hold all these items, and at least so many entries."""
        if not items and entries <= 1:  # Only empty baskets could go, and they hold no pattern.
            return self
        partition, required, fewest = self.chosen
        chosen = BasketFilter(partition, required.union(items), max(fewest, entries))
        return replace(self, chosen=chosen, own_counts=None, known_counts=None)

    def item_counts(self) -> Array:
        """How many baskets hold each item."""
        if (known := self.own_counts.counts if self.own_counts else self.known_counts) is not None:
            return known
        return self.fold("counting items", lambda job, block: block.count_items(job).counts, add)

    def fold(self, stage: str, work: BlockWork[Summary], merge: Merge[Summary]) -> Summary:
        read = self.read
        return self.blocks.fold(stage, lambda site, table: work(site.job, read(site, table)), merge)

    def coalesce(self, stage: str, work: BlockWork[Summary], only: Array | None = None) -> Summary:
        """Work on all the baskets at once. If it needs `only` some items, the rest may be left out to save memory."""
        read, chosen, item_count = self.read, self.chosen, len(self.vocabulary)

        def narrow(table: pa.Table) -> pa.Table:
            return chosen.narrowed(BasketBlock.from_table(table, item_count), only)

        return self.blocks.coalesce(stage, lambda site, table: work(site.job, read(site, table)), narrow)

    def listed(
        self, stage: str, work: BlockWork[tuple[Array, Sequence[pa.Array | pa.ChunkedArray]]], columns: Sequence[Column]
    ) -> Rows:
        """Rows in the baskets' order: the partition's keys, the basket's own, and the columns that `work` gives.

        `work` gives the places of some baskets, rising and perhaps repeated, and columns with a row for each place.
        """
        read, leading = self.read, [PARTITION] if self.partitions.keys.columns else []

        def of_block(site: Workspace, table: pa.Table) -> list[pa.Array | pa.ChunkedArray]:
            places, own = work(site.job, block := read(site, table))
            return [*(key.take(from_numpy(places)) for key in (*map(table.column, leading), *block.keys)), *own]

        arrays = self.blocks.collect(stage, of_block, [BIGINT] * len(leading) + [key.type for key in self.order_by])
        if leading:
            arrays[:1] = self.partitions.keys.table.take(arrays[0]).columns
        return Rows.of(columns, arrays)

    @cached_property
    def read(self) -> ReadBaskets:
        """From a block to its chosen baskets."""
        chosen, item_count = self.chosen, len(self.vocabulary)
        read_whole = self.read_whole or (lambda _, table: BasketBlock.from_table(table, item_count))
        return self.blocks.cached(lambda site, table: chosen.apply(read_whole(site, table)))

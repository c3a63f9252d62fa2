"""Many small partitions in one search, so that they cost what their rows cost.

Each partition gets item codes of its own, in the items' order. No basket then holds items of two partitions, so one
search of all the baskets finds each partition's patterns, with their counts and in their order.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, list_array, to_numpy, whole
from mql.data.rows import NO_ROWS
from mql.data.types import INTEGER
from mql.execution.dataset import MemoryDataset
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.inputs.baskets.items import ItemVocabulary
from mql.inputs.partitions import Partitions
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array
from mql.kernels.links import Links, ranges

_TABLE_PLACES_A_NUMBER = 4
# A search of its own costs a partition about as much as this many entries of baskets do.
_MOST_ENTRIES_JOINED, _FEWEST_JOINED = 10_000, 4


def small_partitions(data: BasketDataset, numbers: Array) -> Iterator[tuple[Array, BasketBlock]]:
    """Those of some partitions that are worth joining, with the block that holds them, if there is such a block."""
    small = numbers[data.entries[numbers] <= _MOST_ENTRIES_JOINED]
    if len(small) >= _FEWEST_JOINED and (table := data.blocks.as_table()) is not None:
        yield small, data.read(data.workspace, table)


class JoinedPartitions:
    """Some partitions of a dataset as one. The items in `also` get a code in each, even if it lacks them."""

    def __init__(self, data: BasketDataset, block: BasketBlock, numbers: Array, also: Sequence[int] = ()) -> None:
        self._labels, self._item_count = data.vocabulary.labels, len(data.vocabulary)
        assert block.partitions is not None
        firsts = block.partitions.searchsorted(numbers)
        sizes = block.partitions.searchsorted(numbers, side="right") - firsts
        block = block.of_baskets(ranges(firsts, sizes))
        starts, items = block.baskets
        pairs = np.repeat(np.repeat(numbers, sizes), np.diff(starts)) * self._item_count + items
        others = np.add.outer(numbers * self._item_count, np.array(also, np.int64)).ravel()
        # Each code's partition and item, as one number.
        self._pairs, codes = _distinct(np.append(pairs[items >= 0], others))
        # Each code's partition, and the number of baskets in that.
        self.partitions = self._pairs // max(self._item_count, 1)
        self.totals = sizes[np.searchsorted(numbers, self.partitions)]
        own = np.full(len(items), -1, np.int32)
        own[items >= 0] = codes[: len(codes) - len(others)]
        table = block._replace(baskets=Baskets.of(starts, own)).as_table()
        names = from_numpy(np.arange(len(self._pairs), dtype=np.int32))
        self.data = BasketDataset(
            data.workspace,
            MemoryDataset(data.workspace, [table]),
            ItemVocabulary(INTEGER, names, names),
            Partitions(NO_ROWS, [0, block.size]),
            np.array([len(items)]),
            data.conflicts and self._within_partitions(data.conflicts),
        )

    def labelled(self, patterns: pa.Array) -> pa.Array:
        """With the labels of the whole dataset's vocabulary."""
        labels = self._labels[self._pairs % self._item_count]
        return _mapped(patterns, lambda codes: labels[codes])

    def in_each(self, patterns: pa.Array, numbers: Array) -> pa.Array:
        """Labelled patterns once for each partition in turn, in its codes. Their items must be among `also`."""

        def coded(labels: Array) -> Array:
            owners = np.repeat(numbers, len(labels) // len(numbers))
            return np.searchsorted(self._pairs, owners * self._item_count + np.searchsorted(self._labels, labels))

        return _mapped(whole(patterns.take(from_numpy(np.tile(np.arange(len(patterns)), len(numbers))))), coded)

    def _within_partitions(self, conflicts: Links) -> Links:
        items = self._pairs % self._item_count
        others, codes = conflicts.follow(items)
        wanted = (self._pairs - items)[codes] + others
        places = np.minimum(np.searchsorted(self._pairs, wanted), len(self._pairs) - 1)
        is_held = self._pairs[places] == wanted
        return Links.of(codes[is_held], places[is_held], len(self._pairs))


def _distinct(numbers: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, but by a table where that is quicker than sorting."""
    if (size := numbers.max(initial=0) + 1) > _TABLE_PLACES_A_NUMBER * len(numbers):
        return np.unique(numbers, return_inverse=True)
    is_held = np.zeros(size, bool)
    is_held[numbers] = True
    return np.flatnonzero(is_held), np.cumsum(is_held, dtype=np.int32)[numbers] - 1


def first_items(patterns: pa.Array) -> Array:
    firsts = np.arange(len(patterns))
    while pa.types.is_list(patterns.type):
        firsts, patterns = to_numpy(patterns.offsets)[firsts], patterns.values
    return to_numpy(patterns)[firsts]


def items_of(patterns: pa.Array) -> Array:
    return items_of(patterns.flatten()) if pa.types.is_list(patterns.type) else to_numpy(patterns)


def _mapped(patterns: pa.Array, change: Callable[[Array], Array]) -> pa.Array:
    if not pa.types.is_list(patterns.type):
        return from_numpy(change(to_numpy(patterns)).astype(np.int32, copy=False))
    offsets = to_numpy(patterns.offsets)
    return list_array(offsets - offsets[0], _mapped(patterns.flatten(), change))

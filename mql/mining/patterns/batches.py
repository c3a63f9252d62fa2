"""Work on each partition of some baskets, in a number of passes that does not grow with the number of small partitions.

Those that fit in memory are regrouped into batches, and each batch is worked on where it lies, as baskets in memory.
"""

import copy
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import to_numpy
from mql.execution.dataset import MemoryDataset, Merge, Summary, by_place
from mql.inputs.baskets.dataset import PARTITION, BasketDataset
from mql.kernels.job import Array

Owner = TypeVar("Owner")

_BYTES_AN_ENTRY = 200
# Regrouping costs about as much as the passes of so many partitions.
_FEWEST_REGROUPED = 4


def in_batches(
    data: BasketDataset, stage: str, work: Callable[[BasketDataset, Array], Summary], merge: Merge[Summary]
) -> Summary:
    """`work` gets some partitions' numbers, and baskets among which are all of theirs. It may travel: see `Dataset`."""
    blocks, numbers = data.blocks, np.arange(len(data.entries))
    loads = (data.entries + np.diff(data.partitions.bounds)) * _BYTES_AN_ENTRY
    fits = (loads <= blocks.capacity) | (blocks.block_count == 1)
    if not data.partitions.keys.columns or fits.sum() < _FEWEST_REGROUPED:
        return work(data, numbers)
    shared = data.vocabulary, data.partitions, data.entries, data.conflicts
    capacity, ways_out = blocks.capacity, data.workspace.job.ways_out

    def in_memory(site: Workspace, rows: pa.Table, own: Array) -> Summary:
        block = MemoryDataset(site, [rows])
        block.capacity, site.job.ways_out = capacity, ways_out
        return work(BasketDataset(site, block, *shared), own)

    if blocks.block_count == 1:
        return blocks.coalesce(stage, lambda site, rows: in_memory(site, rows, numbers))
    batches = np.unique(np.cumsum(loads[fits]) // capacity, return_inverse=True)[1]
    count = int(batches[-1]) + 1
    homes = np.full(len(numbers), count)
    homes[fits] = batches

    def of_batch(site: Workspace, rows: pa.Table) -> Summary:
        rows = rows.sort_by(PARTITION)
        return in_memory(site, rows, np.unique(to_numpy(rows[PARTITION])).astype(np.int64))

    regrouped = blocks.shuffle(
        "regrouping baskets", lambda _, rows: by_place(rows, homes[to_numpy(rows[PARTITION])], count), count
    )
    summaries = [regrouped.fold(stage, of_batch, merge)]
    regrouped.release()
    return reduce(merge, summaries if fits.all() else [*summaries, work(data, numbers[~fits])])


def each_partition(data: BasketDataset, stage: str, work: Callable[[BasketDataset], Summary]) -> list[Summary]:
    """What `work`, which may travel, gives for each partition in turn."""

    def of_some(some: BasketDataset, numbers: Array) -> list[tuple[int, Summary]]:
        return list(zip(numbers.tolist(), some.blocks.each(stage, work, some.split(numbers.tolist())), strict=True))

    found = dict(in_batches(data, stage, of_some, add))
    return [found[number] for number in sorted(found)]


def without(owner: Owner, *names: str) -> Owner:
    """A copy that lacks these attributes, which could not travel."""
    portable = copy.copy(owner)
    for name in names:
        delattr(portable, name)
    return portable

"""Work on each partition of some baskets, in a number of passes that does not grow with the number of small partitions.

Those that fit in memory are regrouped into batches, and each batch is worked on where it lies, as baskets in memory.
"""

import copy
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import to_numpy
from mql.execution.dataset import MemoryDataset, Merge, Summary, by_place
from mql.inputs.baskets.dataset import PARTITION, BasketBlock, BasketDataset
from mql.kernels.bounds import runs_of
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array, Job

Owner = TypeVar("Owner")

_BYTES_AN_ENTRY = 200
# Regrouping costs about as much as the passes of so many partitions.
_FEWEST_REGROUPED = 4
_ROWS_A_RUN = 1 << 16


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


class PartitionRun(NamedTuple):
    """The partitions from `first` up to `stop`."""

    data: BasketDataset
    first: int
    stop: int

    @property
    def sizes(self) -> Array:
        """The number of baskets in each."""
        return np.diff(self.data.partitions.bounds[self.first : self.stop + 1])

    def fold(self, stage: str, work: Callable[[Job, Baskets, Array], Summary], merge: Merge[Summary]) -> Summary:
        """`work` gets the run's baskets in one block, and the partitions' bounds among them."""
        data, first, stop = self

        def of_block(job: Job, block: BasketBlock) -> Summary:
            if block.partitions is None:
                return work(job, block.baskets, np.array([0, block.size]))
            bounds = block.partitions.searchsorted(np.arange(first, stop + 1, dtype=block.partitions.dtype))
            starts = block.baskets.starts[bounds[0] : bounds[-1] + 1]
            baskets = Baskets.of(starts - starts[0], block.baskets.items[starts[0] : starts[-1]])
            return work(job, baskets, bounds - bounds[0])

        return data.fold(stage, of_block, merge)


def in_runs(data: BasketDataset, stage: str, work: Callable[[PartitionRun], Summary], costs: Array) -> list[Summary]:
    """What `work`, which may travel, gives for each run of partitions in turn.

    `costs` has about the number of rows that the work on each partition makes.
    """
    most = _ROWS_A_RUN

    def of_some(some: BasketDataset, numbers: Array) -> list[tuple[int, Summary]]:
        gaps = np.flatnonzero(np.diff(numbers) > 1) + 1
        cuts = np.union1d(runs_of(costs[numbers], most), gaps).tolist()
        runs = [PartitionRun(some, int(numbers[start]), int(numbers[stop - 1]) + 1) for start, stop in pairwise(cuts)]
        return list(zip((run.first for run in runs), some.blocks.each(stage, work, runs), strict=True))

    found = dict(in_batches(data, stage, of_some, add))
    return [found[first] for first in sorted(found)]


def without(owner: Owner, *names: str) -> Owner:
    """A copy that lacks these attributes, which could not travel."""
    portable = copy.copy(owner)
    for name in names:
        delattr(portable, name)
    return portable

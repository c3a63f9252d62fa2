"""Write a forest's itemsets as sorted lists, highest count first.

A counting sort gives every itemset its final place beforehand, so each is written once.
"""

from typing import NamedTuple

import numpy as np

from mql.errors import Error
from mql.kernels.intrinsics import prefetch
from mql.kernels.itemsets.index import Census
from mql.kernels.itemsets.model import UNBOUNDED, Forest
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sorting import shell_sort

NODES_PER_TASK = 4096


class Lists(NamedTuple):
    """List i is `values[offsets[i]:offsets[i + 1]]`, as in Arrow."""

    offsets: Array
    values: Array

    @staticmethod
    def empty(job: Job, lists: int, values: int) -> "Lists":
        job.check_memory(4 * values + 20 * lists)
        if values > UNBOUNDED:
            raise Error(f"the patterns hold more than {UNBOUNDED:,} items in all", "raise SUPPORT")
        offsets = np.empty(lists + 1, np.int32)
        offsets[lists] = values
        return Lists(offsets, np.empty(values, np.int32))


class Itemsets(NamedTuple):
    items: Lists
    counts: Array
    supports: Array


def list_itemsets(job: Job, forest: Forest, census: Census, labels: Array | None) -> Itemsets:
    """Items are written as their codes, or as `labels` that sort the same way."""
    labels = np.arange(len(census.counts), dtype=np.int32) if labels is None else labels
    basket_count, max_count = census.baskets.size, int(census.counts.max(initial=0))
    nodes, base = forest.nodes, labels[forest.base]
    pieces = job.ranges(len(nodes), NODES_PER_TASK)

    def measure(piece: tuple[int, int]) -> Array:
        sizes = np.zeros((max_count + 1, 2), np.int64)
        _measure(nodes[piece[0] : piece[1]], len(base), sizes)
        return sizes

    # By falling count, then by piece: how many itemsets and items there are, and so where each run starts.
    sizes = np.stack(job.map("ordering itemsets", measure, pieces), axis=1)
    present = np.flatnonzero(sizes[:, :, 0].sum(axis=1))[::-1]
    runs = sizes[present].reshape(-1, 2)
    sizes[present] = (np.cumsum(runs, axis=0) - runs).reshape(-1, len(pieces), 2)
    rows, values = map(int, runs.sum(axis=0))
    result = Itemsets(Lists.empty(job, rows, values), np.empty(rows, np.int64), np.empty(rows, np.float64))
    by_rank = labels[forest.ranked]

    def write(number: int) -> None:
        path = np.append(base, np.empty(len(by_rank), np.int32))
        written = np.full(len(path) + 1, -1, np.int64)
        cursors = sizes[:, number].copy()
        _write(nodes, *pieces[number], by_rank, len(base), path, written, cursors, result.items)
        _fill_counts(sizes[:, number].copy(), cursors, basket_count, result)

    job.map("ordering itemsets", write, range(len(pieces)))
    return result


@kernel
def _measure(nodes: Array, base_length: int, sizes: Array) -> None:
    for node in nodes:
        if node.count > 0:
            sizes[node.count, 0] += 1
            sizes[node.count, 1] += base_length + node.length


@kernel
def _fill_counts(starts: Array, ends: Array, basket_count: int, result: Itemsets) -> None:
    for count in range(len(starts)):
        for row in range(starts[count, 0], ends[count, 0]):
            result.counts[row] = count
            result.supports[row] = count / basket_count


@kernel
def _write(
    nodes: Array,
    start: int,
    stop: int,
    labels: Array,
    base_length: int,
    path: Array,
    written: Array,
    cursors: Array,
    lists: Lists,
) -> None:
    """`written[n]` is where the first n items of the path stand in the output, or -1."""
    missing, at = nodes[start].length - 1, start
    while missing > 0:
        at -= 1
        if nodes[at].length == missing:
            path[base_length + missing - 1] = labels[nodes[at].item]
            missing -= 1
    for node in nodes[start:stop]:
        length = base_length + node.length
        if node.length > 0:
            path[length - 1] = labels[node.item]
        if node.count == 0:
            written[length] = -1
            continue
        row, at = cursors[node.count, 0], cursors[node.count, 1]
        cursors[node.count, 0], cursors[node.count, 1] = row + 1, at + length
        prefetch(lists.values, at + 48)
        prefetch(lists.offsets, row + 16)
        lists.offsets[row] = written[length] = at
        if length > 1 and written[length - 1] >= 0:
            _copy_inserting(lists.values, written[length - 1], length - 1, path[length - 1], at)
        else:
            for offset in range(length):
                lists.values[at + offset] = path[offset]
            shell_sort(lists.values[at : at + length])


@inline
def _copy_inserting(values: Array, source: int, length: int, item: int, target: int) -> None:
    """Copy a sorted list with one more item in its place. Minima and maxima leave no branch to mispredict."""
    carried = item
    for offset in range(length):
        value = values[np.uint64(source + offset)]
        values[np.uint64(target + offset)] = min(value, carried)
        carried = max(value, item)
    values[target + length] = carried

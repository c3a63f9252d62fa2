"""The vertical layout of baskets, and counting a forest of itemsets in it.

Items become ranks, commonest first. A rank's *cover* is the set of baskets that hold it (its tid-list or its bitset).
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.intrinsics import LANES, intersect, prefetch
from mql.kernels.itemsets.model import Baskets, ItemCounts
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job

END = 2**32 - 1
# A row of at least 2 ** LONG_SHIFT ranks may be quicker to search than to read.
LONG_SHIFT = 10
BASKETS_PER_TASK = 1024  # A multiple of 64, so that no two threads write to one word of a bitset.


class Index(NamedTuple):
    """Covers as lists or as bitsets; the other form is left empty.

    `rows` holds each basket as rising ranks followed by END. The cover of rank r is `lists[at[r]:][:count]`,
    positions in `rows`; or, when `width` is not 0, the `width` words from `bits[at[r]]`.
    """

    at: Array
    rows: Array
    lists: Array
    bits: Array
    width: int
    # Where each long row starts and ends in `rows`, by its start >> `long_shift`. Empty if none is long.
    long_rows: Array = np.empty((0, 2), np.int64)
    long_shift: int = 0


def words_for(baskets: int) -> int:
    return -(-baskets // (64 * LANES)) * LANES


def count_items(job: Job, baskets: Baskets, item_count: int) -> ItemCounts:
    ranges = job.ranges(baskets.size, BASKETS_PER_TASK)

    def count(part: tuple[int, int]) -> Array:
        counts = np.zeros(item_count, np.int64)
        _count_items(baskets, *part, np.full(item_count, -1, np.int32), counts)
        return counts

    by_range = np.stack(job.map("counting items", count, ranges))
    return ItemCounts(ranges, by_range, by_range.sum(axis=0))


def bitset_index(job: Job, baskets: Baskets, counted: ItemCounts, ranked: Array) -> Index:
    width = words_for(baskets.size)
    # A spare bitset takes the unranked items, which saves a branch.
    bits = np.zeros((len(ranked) + 1) * width, np.uint64)
    at = _ranks(counted, ranked, len(ranked)).astype(np.uint64) * np.uint64(width)
    job.map("indexing baskets", lambda part: _set_bits(baskets, *part, at, bits), counted.ranges)
    nothing = np.empty(0, np.uint32)
    return Index(np.arange(len(ranked)) * width, nothing, nothing, bits, width)


def list_index(job: Job, baskets: Baskets, counted: ItemCounts, ranked: Array) -> Index:
    ranks = _ranks(counted, ranked, END)
    by_range = counted.by_range[:, ranked]
    counts = counted.counts[ranked]
    at = np.cumsum(counts) - counts
    cursors = np.ascontiguousarray(at + np.cumsum(by_range, axis=0) - by_range)
    row_starts = np.append(0, np.cumsum(by_range.sum(axis=1) + [stop - start for start, stop in counted.ranges]))
    job.check_memory(4 * (row_starts[-1] + counts.sum()), "mine fewer baskets or raise SUPPORT")
    rows, lists = np.empty(row_starts[-1], np.uint32), np.empty(counts.sum(), np.uint32)

    def fill(number: int) -> None:
        last_basket = np.full(len(ranked), -1, np.int32)
        (start, stop), ends = counted.ranges[number], cursors[number].copy()
        _list_covers(baskets, start, stop, ranks, last_basket, rows, row_starts[number], lists, ends)
        _fill_rows(lists, cursors[number], ends, rows)

    job.map("indexing baskets", fill, range(len(counted.ranges)))
    index = Index(at, rows, lists, np.empty(0, np.uint64), 0)
    if len(ranked) < 2**LONG_SHIFT or np.diff(baskets.starts).max(initial=0) < 2**LONG_SHIFT:
        return index
    ends = np.flatnonzero(rows == END)
    spans = np.column_stack([np.append(0, ends[:-1] + 1), ends])
    spans, long_rows = spans[ends - spans[:, 0] >= 2**LONG_SHIFT], np.full(((len(rows) >> LONG_SHIFT) + 1, 2), -1)
    long_rows[spans[:, 0] >> LONG_SHIFT] = spans
    return index._replace(long_rows=long_rows, long_shift=LONG_SHIFT)


def _ranks(counted: ItemCounts, ranked: Array, unranked: int) -> Array:
    """Each code's rank. The extra last entry serves code -1."""
    ranks = np.full(len(counted.counts) + 1, unranked, np.uint32)
    ranks[ranked] = np.arange(len(ranked))
    return ranks


@kernel
def _count_items(baskets: Baskets, start: int, stop: int, last_basket: Array, counts: Array) -> None:
    for basket in range(start, stop):
        for item in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            if item >= 0:
                counts[item] += last_basket[item] != basket
                last_basket[item] = basket


@kernel
def _set_bits(baskets: Baskets, start: int, stop: int, at: Array, bits: Array) -> None:
    for basket in range(start, stop):
        word, bit = np.uint64(basket >> 6), np.uint64(1) << np.uint64(basket & 63)
        for item in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            bits[at[item] + word] |= bit


@kernel
def _list_covers(
    baskets: Baskets,
    start: int,
    stop: int,
    ranks: Array,
    last_basket: Array,
    rows: Array,
    row: int,
    lists: Array,
    cursors: Array,
) -> None:
    """Each row is left with its length in its first place."""
    for basket in range(start, stop):
        length = 0
        for item in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            rank = ranks[item]
            if rank != END and last_basket[rank] != basket:
                last_basket[rank] = basket
                lists[np.uint64(cursors[rank])] = row
                cursors[rank] += 1
                length += 1
        rows[row], rows[row + length] = length, END
        row += length + 1


@kernel
def _fill_rows(lists: Array, starts: Array, ends: Array, rows: Array) -> None:
    """Dealing out the ranks from the highest fills each row from its end, which is quicker than sorting it."""
    for rank in range(len(starts) - 1, -1, -1):
        cover = lists[starts[rank] : ends[rank]]
        for at in range(len(cover)):
            prefetch(rows, cover[min(at + 16, len(cover) - 1)])
            row = cover[at]
            left = rows[row] = np.uint32(rows[row] - 1)
            rows[np.uint32(row + left)] = rank


# Baskets are taken 64 * WORDS at a time, which bounds the bitsets however many items there are.
WORDS = 16 * LANES


class _Scratch(NamedTuple):
    slots: Array  # Where each rank's bitset is. The first is a spare for the ranks that a tree lacks.
    bits: Array  # The ranks' bitsets, and from the end backwards those of the path.
    width: int


def count_nodes(job: Job, index: Index, item_counts: Array, nodes: Array) -> Array:
    """How many baskets hold each node's path. `index` has lists, and `nodes` has no node of length 0."""
    counts = np.zeros(len(nodes), np.int32)
    tops = np.append(np.flatnonzero(nodes["length"] == 1), len(nodes))
    longest = int(nodes["length"].max(initial=0))

    def count(trees: tuple[int, int]) -> None:
        ranks, part = len(item_counts), slice(tops[trees[0]], tops[trees[1]])
        bitsets = min(ranks, part.stop - part.start) + 1 + longest
        scratch = _Scratch(np.zeros(ranks, np.int64), np.empty(bitsets * WORDS, np.uint64), WORDS)
        _count_trees(index, item_counts, nodes[part], scratch, counts[part], job.cancelled)

    job.map("counting itemsets", count, job.ranges(len(tops) - 1, 1, per_thread=8))
    return counts


@kernel
def _count_trees(
    index: Index, item_counts: Array, nodes: Array, scratch: _Scratch, counts: Array, cancelled: Array
) -> None:
    top, bits, width = 0, scratch.bits, scratch.width
    while top < len(nodes):
        end, used = top + 1, width
        while end < len(nodes) and nodes[end].length > 1:
            if scratch.slots[nodes[end].item] == 0:
                scratch.slots[nodes[end].item] = used
                used += width
            end += 1
        item = nodes[top].item
        counts[top] = item_counts[item]
        cover = index.lists[index.at[item] :][: item_counts[item]]
        while len(cover) and end > top + 1 and not cancelled[0]:
            _project(index.rows, cover[: 64 * width], scratch, used)
            for at in range(top + 1, end):
                own, path = scratch.slots[nodes[at].item], len(bits) - nodes[at].length * width
                parent = path + width if nodes[at].length > 2 else own
                counts[at] += intersect(bits, parent, own, bits, path, width)
            cover = cover[64 * width :]
        for at in range(top + 1, end):
            scratch.slots[nodes[at].item] = 0
        top = end


@inline
def _project(rows: Array, cover: Array, scratch: _Scratch, used: int) -> None:
    for word in range(used):
        scratch.bits[word] = 0
    for number in range(len(cover)):
        at = np.int64(cover[number])
        while rows[at] != END:
            scratch.bits[scratch.slots[rows[at]] + (number >> 6)] |= np.uint64(1) << np.uint64(number & 63)
            at += 1

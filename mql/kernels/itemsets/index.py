"""Baskets laid out for searching: items become ranks, and each rank knows the baskets that cover it."""

from typing import NamedTuple

import numpy as np

from mql.kernels.intrinsics import LANES, prefetch
from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job

END = 2**32 - 1
BASKETS_PER_TASK = 1024  # A multiple of 64, so that no two threads write to one word of a bitset.


class Census(NamedTuple):
    """How many baskets hold each item, kept by block so that threads can later write side by side."""

    baskets: Baskets
    blocks: list[tuple[int, int]]
    by_block: Array
    counts: Array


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


def words_for(baskets: int) -> int:
    return -(-baskets // (64 * LANES)) * LANES


def take_census(job: Job, baskets: Baskets, item_count: int) -> Census:
    blocks = job.ranges(baskets.size, BASKETS_PER_TASK)

    def count(block: tuple[int, int]) -> Array:
        counts = np.zeros(item_count, np.int64)
        _count_items(baskets, *block, np.full(item_count, -1, np.int32), counts)
        return counts

    by_block = np.stack(job.map("counting items", count, blocks))
    return Census(baskets, blocks, by_block, by_block.sum(axis=0))


def bitset_index(job: Job, census: Census, ranked: Array) -> Index:
    width = words_for(census.baskets.size)
    # A spare bitset takes the unranked items, which saves a branch.
    bits = np.zeros((len(ranked) + 1) * width, np.uint64)
    at = _ranks(census, ranked, len(ranked)).astype(np.uint64) * np.uint64(width)
    job.map("indexing baskets", lambda block: _set_bits(census.baskets, *block, at, bits), census.blocks)
    nothing = np.empty(0, np.uint32)
    return Index(np.arange(len(ranked)) * width, nothing, nothing, bits, width)


def list_index(job: Job, census: Census, ranked: Array) -> Index:
    ranks = _ranks(census, ranked, END)
    by_block = census.by_block[:, ranked]
    counts = census.counts[ranked]
    at = np.cumsum(counts) - counts
    cursors = np.ascontiguousarray(at + np.cumsum(by_block, axis=0) - by_block)
    row_starts = np.append(0, np.cumsum(by_block.sum(axis=1) + [stop - start for start, stop in census.blocks]))
    job.check_memory(4 * (row_starts[-1] + counts.sum()), "mine fewer baskets or raise SUPPORT")
    rows, lists = np.empty(row_starts[-1], np.uint32), np.empty(counts.sum(), np.uint32)

    def fill(number: int) -> None:
        last_basket = np.full(len(ranked), -1, np.int32)
        (start, stop), ends = census.blocks[number], cursors[number].copy()
        _list_covers(census.baskets, start, stop, ranks, last_basket, rows, row_starts[number], lists, ends)
        _fill_rows(lists, cursors[number], ends, rows)

    job.map("indexing baskets", fill, range(len(census.blocks)))
    return Index(at, rows, lists, np.empty(0, np.uint64), 0)


def _ranks(census: Census, ranked: Array, unranked: int) -> Array:
    """Each code's rank. The extra last entry serves code -1."""
    ranks = np.full(len(census.counts) + 1, unranked, np.uint32)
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

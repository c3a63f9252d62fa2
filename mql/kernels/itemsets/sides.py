"""Baskets on the two sides of a condition, laid out for the search for differences.

The baskets where the condition holds come first. Covers keep that order, so each begins with its share of them.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array, read_only

# A basket's side.
HOLDS, OTHER, UNKNOWN = range(3)
# What `add_amounts` sums for an itemset: its value on each side, and how far it or a superset can rise and fall.
VALUE, OTHER_VALUE, RISE, FALL = range(4)


class SidedBaskets(NamedTuple):
    baskets: Baskets
    sides: Array
    # With MEASURE, each entry's row and that row's amount, a whole number. A row's entries follow each other.
    rows: Array | None = None
    amounts: Array | None = None


class RankedAmounts(NamedTuple):
    """Each basket's entries in rising rank, with their rows' amounts. All are empty without MEASURE."""

    starts: Array
    ranks: Array
    rows: Array
    values: Array
    # For each basket: the amount that every itemset has there, and the most that one can add to a rise and to a fall.
    baskets: Array

    @staticmethod
    def none() -> "RankedAmounts":
        whole, ranks = np.empty(0, np.int64), np.empty(0, np.int32)
        return RankedAmounts(whole, ranks, ranks, whole, np.empty((0, 3), np.int64))


def count_by_side(baskets: Baskets, sides: Array, item_count: int) -> Array:
    """For each item, how many baskets of each side hold it."""
    counts = np.zeros((item_count, 3), np.int64)
    _count_by_side(baskets, read_only(sides), np.full(item_count, -1, np.int32), counts)
    return counts[:, :UNKNOWN]


@kernel
def _count_by_side(baskets: Baskets, sides: Array, last_basket: Array, counts: Array) -> None:
    for basket in range(len(sides)):
        side = sides[basket]
        for item in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            if item >= 0:
                counts[item, side] += last_basket[item] != basket
                last_basket[item] = basket


def in_order(given: SidedBaskets, ranks: Array) -> tuple[Baskets, int, Array]:
    """The baskets of one side and then of the other, with ranks for items. The rank -1 is left out.

    Also gives where the other side begins, and with MEASURE the entry that each new one came from.
    """
    first, second = (np.flatnonzero(given.sides == side) for side in (HOLDS, OTHER))
    order, most = np.append(first, second), len(given.baskets.items) + 1
    starts, items = np.zeros(len(order) + 1, np.int64), np.empty(most, np.int32)
    origins = np.empty(0 if given.amounts is None else most, np.int64)
    _gather(given.baskets, order, ranks, starts, items, origins)
    return Baskets.of(starts, items[: starts[-1]]), len(first), origins[: starts[-1]]


@kernel
def _gather(baskets: Baskets, order: Array, ranks: Array, starts: Array, items: Array, origins: Array) -> None:
    size = 0
    for place in range(len(order)):
        for entry in range(baskets.starts[order[place]], baskets.starts[order[place] + 1]):
            rank = items[size] = ranks[baskets.items[entry]]
            if len(origins):
                origins[size] = entry
            size += rank >= 0
        starts[place + 1] = size


def ranked_amounts(
    baskets: Baskets, split: int, rows: Array, amounts: Array, rank_count: int, longest: int
) -> tuple[RankedAmounts, Array]:
    """For baskets from `in_order`, in which the rank `rank_count` marks the items that every itemset has.

    Also gives the sums of each rank by itself. No itemset has more than `longest` of the ranks.
    """
    owners, ranks, size = baskets.owners(), baskets.items, baskets.size
    is_new_row = _changes(rows) | _changes(owners)
    rows = np.cumsum(is_new_row, dtype=np.int32) - 1
    row_owners, row_values = owners[is_new_row], amounts[is_new_row]
    # A basket of one row, as in a wide source, gives all its itemsets the same amount.
    in_all = np.bincount(row_owners, minlength=size)[row_owners] == 1
    in_all[rows[ranks == rank_count]] = True
    base = np.bincount(row_owners, row_values * in_all, size)
    row_values[in_all] = 0

    keys = owners << 32 | ranks
    order = np.flatnonzero(ranks < rank_count)
    order = order[np.argsort(keys[order], kind="stable")]
    order = order[_changes(keys[order]) | _changes(rows[order])]
    owners, ranks, rows = owners[order], ranks[order], rows[order]
    values, firsts = row_values[rows], np.flatnonzero(_changes(keys[order]))
    holders, held = owners[firsts], ranks[firsts]

    def reach(sign: int) -> Array:
        largest = np.zeros(size)
        np.maximum.at(largest, holders, np.add.reduceat(np.maximum(sign * values, 0), firsts))
        rest = np.minimum(np.bincount(row_owners, np.maximum(sign * row_values, 0), size), longest * largest)
        return np.maximum(sign * base + rest, 0)

    gain, loss, is_other = reach(1), reach(-1), np.arange(size) >= split
    rise, fall = np.where(is_other, loss, gain), np.where(is_other, gain, loss)
    own = np.add.reduceat(values, firsts) + base[holders]
    terms = own * (holders < split), own * (holders >= split), rise[holders], fall[holders]
    sums = np.column_stack([np.bincount(held, term, rank_count) for term in terms]).astype(np.int64)
    starts, by_basket = np.searchsorted(owners, np.arange(size + 1)), np.column_stack([base, rise, fall])
    return RankedAmounts(starts, ranks, rows, values.astype(np.int64), by_basket.astype(np.int64)), sums


def _changes(values: Array) -> Array:
    changes = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return changes


@helper
def add_amounts(amounts: RankedAmounts, basket: int, side: int, path: Array, is_taken: Array, sums: Array) -> int:
    """Add a basket that holds the path to the sums of the path with each lower rank. Returns the entries read.

    A row counts once, however many of the itemset's items it has.
    """
    start, at, step = amounts.starts[basket], amounts.starts[basket], len(path) - 1
    while amounts.ranks[at] < path[step]:
        at += 1
    lower_end, value = at, amounts.baskets[basket, 0]
    while at < amounts.starts[basket + 1] and amounts.ranks[at] <= path[0]:
        step -= amounts.ranks[at] > path[step]
        if amounts.ranks[at] == path[step] and not is_taken[amounts.rows[at]]:
            is_taken[amounts.rows[at]] = True
            value += amounts.values[at]
        at += 1
    rise, fall, previous = amounts.baskets[basket, 1], amounts.baskets[basket, 2], -1
    for entry in range(np.uint64(start), np.uint64(lower_end)):
        rank = amounts.ranks[entry]
        own, is_first = sums[np.uint32(rank)], rank != previous
        own[side] += value * is_first + amounts.values[entry] * (not is_taken[np.uint32(amounts.rows[entry])])
        own[RISE] += rise * is_first
        own[FALL] += fall * is_first
        previous = rank
    for row in amounts.rows[lower_end:at]:
        is_taken[np.uint32(row)] = False
    return int(at - start)

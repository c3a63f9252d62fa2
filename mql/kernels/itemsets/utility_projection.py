"""The projected databases of EFIM (Zida, Fournier-Viger, Lin, Wu and Tseng, 2015), and their bounds on value.

An itemset's database has its baskets, each with the amount that the itemset has there, and with the items that may
still be added. Baskets with the same such items are merged. An item is dropped if its *local utility* is too low: all
that its baskets could bring. That lowers the other items' local utilities, so it is repeated. The *sub-tree utility*
counts only the items below it, and says whether it is worth adding next.

Bounds add up only positive amounts. Under a limit on the length they add up only the largest few, as in FHM+
(Fournier-Viger, Lin, Duong and Dam, 2016). An amount that several items share is set to 0 once one of them is taken.
"""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array
from mql.kernels.sorting import shell_sort

# Dropping items goes on while it removes at least one in so many entries.
WORTH_ANOTHER_ROUND = 8

# `row` numbers the shared amounts within a basket, and is -1 for an item's own.
ENTRY = np.dtype([("item", np.int32), ("row", np.int32), ("value", np.float64)])
# Its entries lie from `start` to `stop` in rising rank. Those from there to `end` are yet to be added to `value`.
TRANSACTION = np.dtype(
    [
        *((name, np.int64) for name in ("start", "stop", "end")),
        ("value", np.float64),
        *((name, np.int32) for name in ("count", "basket")),
    ]
)
OCCURRENCE = np.dtype([("transaction", np.int32), ("offset", np.int32)])
# An item to add. Its occurrences lie from `first` to `last`, and have `size` entries before them.
CANDIDATE = np.dtype(
    [(name, np.int64) for name in ("item", "count", "first", "last", "size")]
    + [(name, np.float64) for name in ("value", "bound")]
)
# The level's transactions begin at `first`, and its candidates at `next`. Each `_end` is of its part of a `Store`.
LEVEL = np.dtype(
    [(name, np.int64) for name in ("first", "next", "node", "found")]
    + [(f"{name}_end", np.int64) for name in ("entries", "transactions", "occurrences", "candidates")]
)
_TERMS = ("min_count", "min_length", "max_length", "is_closed", "top", "is_by_value", "is_best_first")
_STATE = ("depth", "size", "found", "steps", "pause", "stamp")
GOAL = np.dtype([(name, np.int64) for name in (*_TERMS, *_STATE)])
_LOW = 2**32 - 1


class Store(NamedTuple):
    """Databases, one after another."""

    entries: Array
    transactions: Array
    occurrences: Array
    candidates: Array


class ProjectionBuffers(NamedTuple):
    by_item: Array  # A `CANDIDATE` for each rank, of count 0 between uses.
    touched: Array
    dropped: Array  # For each rank, the stamp of the last projection that dropped it.
    rows: Array  # For each shared amount, the stamp of the last loop that met it.
    table: Array  # Transactions by the hash of their items.
    largest: Array


@kernel
def sort_baskets(baskets: Baskets, ranks: Array, base: int, rows: Array, values: Array, keys: Array, out: Store) -> int:
    """Items of rank -1 are left out, and those of rank `base` are to be taken first. Returns the number of entries."""
    size = 0
    for basket in range(len(out.transactions)):
        start, stop = baskets.starts[basket], baskets.starts[basket + 1]
        length, run = 0, start
        # Each row's entries are neighbours. The second half of `keys` says where each one's row began, if it is shared.
        shared = keys[len(keys) // 2 :]
        for at in range(start, stop):
            if ranks[baskets.items[at]] >= 0:
                is_shared = length > 0 and rows[at] == rows[run]
                run = run if is_shared else at
                shared[run - start] = shared[at - start] = run - start if is_shared else -1
                keys[length] = ranks[baskets.items[at]] << 32 | at - start
                length += 1
        shell_sort(keys[:length])
        own = out.transactions[basket]
        own.start, own.stop, own.value, own.count, own.basket = size, size, 0.0, 1, basket
        for key in keys[:length]:
            item, row, value = key >> 32, shared[key & _LOW], values[start + (key & _LOW)]
            if size > own.start and out.entries[size - 1].item == item and out.entries[size - 1].row == row:
                out.entries[size - 1].value += value if row < 0 else 0.0
            else:
                out.entries[size].item, out.entries[size].row, out.entries[size].value = item, row, value
                size += 1
                own.stop += item != base
        own.end = size
    return size


@helper
def project(
    entries: Array,
    store: Store,
    level: Any,
    goal: Any,
    length: int,
    least: float,
    dropping: int,
    scratch: ProjectionBuffers,
) -> None:
    """Make the level a database for an itemset of this length. So far its transactions point into `entries`.

    Items that `scratch.dropped` stamps with `dropping` or more are left out.
    """
    by_item, start, slots = scratch.by_item, level.entries_end, goal.max_length - length
    is_last = slots == 1  # The sub-tree utility of the last item is exact.
    while True:
        level.entries_end = start
        _sweep(entries, store, level, goal, max(goal.min_length - length, 1), dropping, scratch)
        entries, transactions = store.entries, store.transactions[level.first : level.transactions_end]
        touched = scratch.touched[: _sum_by_item(entries, transactions, goal, slots, is_last, scratch)]
        if is_last:
            break
        lost = 0
        for item in touched:
            if by_item[item].bound < least or by_item[item].count < goal.min_count:
                scratch.dropped[item] = dropping
                lost += by_item[item].last
            by_item[item].count = 0
        is_last = lost * WORTH_ANOTHER_ROUND <= level.entries_end - start

    kept = 0
    for item in touched:
        if by_item[item].bound >= least and by_item[item].count >= goal.min_count:
            touched[kept] = item
            kept += 1
        else:
            by_item[item].count = 0
    shell_sort(touched[:kept])
    for item in touched[:kept]:
        totals = by_item[item]
        totals.item, totals.first = item, level.occurrences_end
        level.occurrences_end += totals.last
        totals.last, totals.size = totals.first, 0
    for number in range(level.first, level.transactions_end if kept else 0):
        own, previous = store.transactions[number], -1
        for at in range(own.start, own.stop):
            totals = by_item[np.uint32(entries[np.uint64(at)].item)]
            if totals.count and totals.item != previous:
                occurrence = store.occurrences[np.uint64(totals.last)]
                occurrence.transaction, occurrence.offset, previous = number, at - own.start, totals.item
                totals.last += 1
                totals.size += at - own.start
    for item in touched[:kept]:
        store.candidates[level.candidates_end] = by_item[item]
        level.candidates_end += 1
        by_item[item].count = 0


@inline
def _sweep(
    source: Array, store: Store, level: Any, goal: Any, fewest: int, dropping: int, scratch: ProjectionBuffers
) -> None:
    """Copy the entries that are not dropped, and merge equal transactions. It may copy a database onto itself."""
    entries, transactions, size, kept = store.entries, store.transactions, level.entries_end, level.first
    mask = 1
    while mask < 2 * (level.transactions_end - level.first):
        mask = 2 * mask + 1
    for slot in range(mask + 1):
        scratch.table[slot] = -1
    for number in range(level.first, level.transactions_end):
        own, start, code = transactions[number], size, 0
        goal.stamp += 1
        goal.steps += 4 + own.end - own.start
        stamp, value = goal.stamp, own.value
        for entry in source[own.stop : own.end]:
            if entry.row < 0 or scratch.rows[entry.row] != stamp:
                value += entry.value
            scratch.rows[entry.row] = stamp
        for entry in source[own.start : own.stop]:
            item, row, amount = entry.item, entry.row, entry.value
            if row >= 0 and scratch.rows[row] == stamp:
                if size > start and entries[size - 1].item == item:
                    continue
                row, amount = np.int32(-1), 0.0
            copy, is_kept = entries[np.uint64(size)], scratch.dropped[np.uint32(item)] < dropping
            copy.item, copy.row, copy.value = item, row, amount
            size, code = size + is_kept, (code * 31 + item + 1 if is_kept else code)
        if size - start < fewest:
            size = start
            continue
        # Whether an itemset is closed shows only in the baskets themselves.
        slot, twin = (code * 0x2545F4914F6CDD1D >> 32) & mask, -1
        while twin < 0 and scratch.table[slot] >= 0 and not goal.is_closed:
            other = transactions[scratch.table[slot]]
            at = 0
            while other.stop - other.start == size - start and start + at < size:
                mine, theirs = entries[np.uint64(start + at)], entries[np.uint64(other.start + at)]
                if mine.item != theirs.item or mine.row != theirs.row:
                    break
                at += 1
            twin, slot = (scratch.table[slot], slot) if start + at == size else (twin, slot + 1 & mask)
        if twin >= 0:
            other = transactions[twin]
            for at in range(size - start):
                entries[np.uint64(other.start + at)].value += entries[np.uint64(start + at)].value
            other.value, other.count, size = other.value + value, other.count + own.count, start
        else:
            new = transactions[kept]
            new.start, new.stop, new.end, new.value = start, size, size, value
            new.count, new.basket, scratch.table[slot] = own.count, own.basket, kept
            kept += 1
    level.entries_end, level.transactions_end = size, kept


@inline
def _sum_by_item(
    entries: Array, transactions: Array, goal: Any, slots: int, by_subtree: bool, scratch: ProjectionBuffers
) -> int:
    """Each item's count, value and local or sub-tree utility, and in `last` its transactions. Returns how many."""
    touched = 0
    for own in transactions:
        row_entries = entries[own.start : own.stop]
        places = slots - by_subtree
        is_limited, largest = places < len(row_entries), scratch.largest[:places]
        for at in range(places if is_limited else 0):
            largest[at] = 0.0
        # The local utility needs the whole transaction's gain first. The sub-tree utility takes it as it grows.
        gain, top_gain = 0.0, 0.0 if is_limited else np.inf
        goal.stamp += 1
        for turn in range(int(by_subtree), 2):
            at = 0
            while at < len(row_entries):
                item, value, positive, fresh = row_entries[np.uint64(at)].item, 0.0, 0.0, 0.0
                while at < len(row_entries) and row_entries[np.uint64(at)].item == item:
                    entry = row_entries[np.uint64(at)]
                    value, positive, at = value + entry.value, positive + max(entry.value, 0.0), at + 1
                    if entry.row < 0:
                        fresh += max(entry.value, 0.0)
                    elif scratch.rows[entry.row] != goal.stamp:
                        fresh, scratch.rows[entry.row] = fresh + max(entry.value, 0.0), goal.stamp
                if turn:
                    totals = scratch.by_item[np.uint32(item)]
                    if not totals.count:
                        totals.value, totals.bound, totals.last, scratch.touched[touched] = 0.0, -np.inf, 0, item
                        touched += 1
                    bound = own.value + min(gain, top_gain) + (value if by_subtree else 0.0)
                    # A larger itemset may lose any of the transactions but one.
                    totals.bound = max(totals.bound, 0.0) + bound if bound > 0 else max(totals.bound, bound)
                    totals.value += own.value + value
                    totals.count += own.count
                    totals.last += 1
                if by_subtree or not turn:
                    gain += fresh
                    if is_limited and places and positive > largest[0]:
                        top_gain += positive - largest[0]
                        replace_least(largest, positive)
    return touched


@inline
def replace_least(heap: Array, value: float) -> None:
    at = 0
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        child += child + 1 < len(heap) and heap[child + 1] < heap[child]
        if heap[child] >= value:
            break
        heap[at], at = heap[child], child
    heap[at] = value

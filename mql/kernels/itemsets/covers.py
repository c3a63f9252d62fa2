"""From an itemset on the search path to its frequent extensions, each with its *cover*: the baskets that hold it.

While covers are sparse they are lists, and extensions are found by reading the covered baskets: the occurrence deliver
of LCM (Uno, Kiyomi and Arimura, 2004). Once it is cheaper they become bitsets over just those baskets, and extensions
are found by intersecting siblings, as in Eclat (Zaki, 2000). No FP-tree is built.
"""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import LANES, intersect, popcount, prefetch
from mql.kernels.itemsets.index import END, Index
from mql.kernels.jit import helper, inline
from mql.kernels.job import Array
from mql.kernels.links import Links
from mql.kernels.sorting import shell_sort

# A frequent extension of an itemset, with its cover at `at` in the lists or the bitsets.
CANDIDATE = np.dtype([("item", np.int32), ("count", np.int32), ("at", np.int64)])

# An itemset on the search path. Its candidates are first..end, in rising rank: those before `stop` are yet to
# be tried, from `next` on, and the rest are witnesses.
LEVEL = np.dtype(
    [
        (name, np.int64)
        for name in (
            "first",
            "next",
            "stop",
            "end",
            "length",
            "count",
            "width",
            "lists_end",
            "bits_end",
            "node",
            "found",
        )
    ]
)

DONE, CANDIDATES_FULL, LISTS_FULL, BITS_FULL, NODES_FULL, TOO_MANY = range(6)

# Starting an intersection takes about as long as intersecting this many words.
_WORDS_PER_START = 8
_LOOK_AHEAD, _FEWEST_TO_COMPACT = 12, 6


class ItemsetStack(NamedTuple):
    """One thread's working memory."""

    levels: Array
    path: Array
    candidates: Array
    lists: Array
    bits: Array
    counts: Array
    touched: Array
    cursors: Array
    words_per_item: int
    conflicts: Links
    marks: Array
    skipped: Array
    reads_per_basket: int
    least_lazy_width: int
    ones_a_word: int


@inline
def extend_by_bits(
    bits: Array, stack: ItemsetStack, level: Any, chosen: int, end: int, min_count: int, child: Any
) -> int:
    """Give `child` the siblings before `end` that are frequent together with the chosen one."""
    width, candidates = level.width, stack.candidates
    if child.end + end - level.first > len(candidates):
        return CANDIDATES_FULL
    siblings, free = candidates[level.first : end], candidates[child.end :]
    added = _intersect_siblings(bits, siblings, candidates[chosen], width, min_count, stack.bits, child.bits_end, free)
    if added < 0:
        return BITS_FULL
    child.width, child.end, child.bits_end = width, child.end + added, child.bits_end + added * width
    return DONE


@helper
def _intersect_siblings(
    bits: Array, siblings: Array, chosen: Any, width: int, min_count: int, out: Array, free: int, kept: Array
) -> int:
    """Returns how many were kept, or -1 if `out` is full. Each is written before it is judged, which saves a branch."""
    cover, item, added = chosen.at, chosen.item, np.uint64(0)
    if width == 1:
        if free + len(siblings) > len(out):
            return -1
        word = bits[cover]
        for sibling in siblings:
            both = out[np.uint64(free) + added] = word & bits[np.uint64(sibling.at)]
            candidate, count = kept[added], popcount(both)
            candidate.item, candidate.count, candidate.at = sibling.item, count, free + np.int64(added)
            added += np.uint64((count >= min_count) & (sibling.item != item))
        return int(added)
    for sibling in siblings:
        if free + width > len(out):
            return -1
        candidate, count = kept[added], intersect(bits, cover, sibling.at, out, free, width)
        candidate.item, candidate.count, candidate.at = sibling.item, count, free
        keep = (count >= min_count) & (sibling.item != item)
        added += np.uint64(keep)
        free += keep * width
    return int(added)


@helper
def compact(cover: Array, bits: Array, candidates: Array, child: Any) -> None:
    """Give the candidates new bitsets over just the covered baskets, if they are many enough to repay that."""
    width = _width_for(child.count)
    if (
        len(candidates) < _FEWEST_TO_COMPACT
        or 2 * width > child.width
        or child.bits_end + len(candidates) * width > len(bits)
    ):
        return
    first = child.bits_end
    for at in range(first, first + len(candidates) * width):
        bits[at] = 0
    before = 0
    for word in range(child.width):
        for number in range(len(candidates) if cover[word] else 0):
            ones = bits[np.uint64(candidates[number].at + word)]
            while ones:
                place = before + popcount(cover[word] & (ones - np.uint64(1)) & ~ones)
                bits[np.uint64(first + number * width + (place >> 6))] |= np.uint64(1) << np.uint64(place & 63)
                ones &= ones - np.uint64(1)
        before += popcount(cover[word])
    for number in range(len(candidates)):
        candidates[number].at = first + number * width
    child.width, child.bits_end = width, first + len(candidates) * width


@inline
def _width_for(baskets: int) -> int:
    return (baskets + 64 * LANES - 1) // (64 * LANES) * LANES if baskets > 64 else 1


@helper
def extend_by_lists(index: Index, stack: ItemsetStack, cover: Array, below: int, min_count: int, child: Any) -> int:
    """Give `child` the ranks under `below` that are frequent in the covered baskets and not on the path."""
    skipped = _find_long_rows(index, stack, cover, min_count - 1)
    touched = read = start = int(np.int64(0))  # A literal 0 would have the helpers compiled for it too.
    for stop in stack.skipped[: skipped + 1]:
        touched, more = _count_ranks(index.rows, cover[start:stop], below, stack.counts, stack.touched, touched)
        read, start = read + more, stop + 1
    for number in stack.skipped[:skipped]:
        for item in stack.touched[:touched]:
            stack.counts[item] += _holds(index, cover[number], item)
    for item in stack.path[: child.length]:
        stack.counts[item] = 0
    frequent = total = 0
    for item in stack.touched[:touched]:
        if stack.counts[item] >= min_count:
            stack.touched[frequent] = item
            frequent += 1
            total += stack.counts[item]
        else:
            stack.counts[item] = 0
    shell_sort(stack.touched[:frequent])

    width = _width_for(len(cover))
    cost_by_bits = float(frequent) * frequent * (width + _WORDS_PER_START if width > 1 else 4) / 2
    cost_by_lists = float(total) * (read / len(cover) + 8) * stack.words_per_item
    child.width = width if cost_by_bits <= cost_by_lists else 0
    if child.end + frequent > len(stack.candidates):
        return CANDIDATES_FULL
    if child.bits_end + frequent * child.width > len(stack.bits):
        return BITS_FULL
    if child.width == 0 and child.lists_end + total > len(stack.lists):
        return LISTS_FULL

    free = child.bits_end if child.width else child.lists_end
    for item in stack.touched[:frequent]:
        candidate = stack.candidates[child.end]
        candidate.item, candidate.count, candidate.at = item, stack.counts[item], free
        stack.cursors[item] = free
        free += child.width if child.width else candidate.count
        child.end += 1
    if child.width:
        for at in range(child.bits_end, free):
            stack.bits[at] = 0
        child.bits_end = free
    else:
        child.lists_end = free
    start = int(np.int64(0))
    for stop in stack.skipped[: skipped + 1 if frequent else 0]:
        below = min(stack.touched[frequent - 1] + 1, END)
        if child.width:
            _deliver_bits(index.rows, cover[:stop], start, below, stack.cursors, stack.bits)
        else:
            _deliver_lists(index.rows, cover[:stop], start, below, stack.cursors, stack.lists)
        for item in stack.touched[: frequent if stop < len(cover) else 0]:
            if _holds(index, cover[stop], item):
                _add_to_cover(stack, item, cover, stop, child.width)
        start = stop + 1
    for item in stack.touched[:frequent]:
        stack.counts[item] = 0
        stack.cursors[item] = 0
    return DONE


@inline
def _find_long_rows(index: Index, stack: ItemsetStack, cover: Array, most: int) -> int:
    """The places in the cover of some rows so long that they are better left unread, and then the cover's length.

    As they are fewer than the threshold, each frequent item is also in another row, and can be looked up in these.
    """
    places, found, least = stack.skipped, 0, stack.reads_per_basket * len(cover)
    for number in range(len(cover) if len(index.long_rows) else 0):
        start, end = index.long_rows[cover[number] >> index.long_shift]
        if start == cover[number] and end - start > least and found < min(most, len(places) - 1):
            places[found] = number
            found += 1
    places[found] = len(cover)
    return found


@helper
def _holds(index: Index, row: int, item: int) -> bool:
    """A binary search of a long row."""
    low, high = index.long_rows[row >> index.long_shift]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if index.rows[middle] < item else (low, middle)
    return bool(index.rows[low] == item)


@helper
def _count_ranks(rows: Array, cover: Array, below: int, counts: Array, touched: Array, known: int) -> tuple[int, int]:
    """Count the ranks in the covered baskets. Returns how many differ, with the `known`, and how many were read."""
    distinct, read = np.uint32(known), 0
    for number in range(len(cover)):
        prefetch(rows, cover[min(number + _LOOK_AHEAD, len(cover) - 1)])
        at = row = cover[number]
        while rows[at] < below:
            item = rows[at]
            touched[distinct] = item
            distinct = np.uint32(distinct + (counts[item] == 0))
            counts[item] += 1
            at = np.uint32(at + 1)
        read += int(at - row)
    return int(distinct), read


@helper
def _deliver_bits(rows: Array, cover: Array, start: int, below: int, cursors: Array, bits: Array) -> None:
    """Write the covers at their cursors. Other items' cursors are 0, a spare stretch, which saves a branch."""
    for number in range(np.uint64(start), np.uint64(len(cover))):
        prefetch(rows, cover[min(number + np.uint64(_LOOK_AHEAD), np.uint64(len(cover) - 1))])
        at, word, bit = cover[number], number >> np.uint64(6), np.uint64(1) << (number & np.uint64(63))
        while rows[at] < below:
            bits[cursors[rows[at]] + word] |= bit
            at = np.uint32(at + 1)


@helper
def _deliver_lists(rows: Array, cover: Array, start: int, below: int, cursors: Array, lists: Array) -> None:
    for number in range(np.uint64(start), np.uint64(len(cover))):
        prefetch(rows, cover[min(number + np.uint64(_LOOK_AHEAD), np.uint64(len(cover) - 1))])
        at = row = cover[number]
        while rows[at] < below:
            item = rows[at]
            cursor = cursors[item]
            lists[cursor], cursors[item] = row, cursor + np.uint64(cursor != 0)
            at = np.uint32(at + 1)


@inline
def _add_to_cover(stack: ItemsetStack, item: int, cover: Array, number: int, width: int) -> None:
    if width:
        stack.bits[stack.cursors[item] + np.uint64(number >> 6)] |= np.uint64(1) << np.uint64(number & 63)
    else:
        stack.lists[stack.cursors[item]] = cover[number]
        stack.cursors[item] += 1


@helper
def intersect_within(bits: Array, left: int, right: int, at: int, width: int) -> int:
    if width > 1:
        return intersect(bits, left, right, bits, at, width)
    bits[at] = bits[left] & bits[right]
    return popcount(bits[at])

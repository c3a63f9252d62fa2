"""One step of the depth-first search: from an itemset's cover to the covers of its frequent extensions.

While covers are sparse they are lists, and extensions are found by reading the covered baskets, as in LCM
(Uno, Kiyomi and Arimura, 2004). Once it is cheaper they become bitsets over just those baskets, and extensions
are found by intersecting siblings, as in Eclat (Zaki, 2000).
"""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import LANES, intersect, prefetch
from mql.kernels.itemsets.index import END, Index
from mql.kernels.jit import helper, inline
from mql.kernels.job import Array
from mql.kernels.links import Links
from mql.kernels.sorting import shell_sort

# A frequent extension of an itemset, with its cover at `at` in the lists or the bitsets.
CANDIDATE = np.dtype([("item", np.int32), ("count", np.int32), ("at", np.int64)])

# An itemset on the search path. Its candidates are first..end, in rising rank: those before `stop` are yet to
# be tried, from `next` on, and the rest only witness that something is not closed or not maximal.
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

# Reading one item of a basket takes about as long as intersecting this many words,
# and starting an intersection as long as this many.
WORDS_PER_ITEM, _WORDS_PER_START = 16, 8
_LOOK_AHEAD = 12


class Stack(NamedTuple):
    """One thread's working memory."""

    levels: Array
    path: Array
    candidates: Array
    lists: Array
    bits: Array
    tally: Array
    touched: Array
    cursors: Array
    words_per_item: int
    conflicts: Links
    marks: Array


@inline
def extend_by_bits(bits: Array, stack: Stack, level: Any, chosen: int, end: int, min_count: int, child: Any) -> int:
    """Give `child` the siblings before `end` that are frequent together with the chosen one."""
    width, candidates = level.width, stack.candidates
    if child.end + end - level.first > len(candidates):
        return CANDIDATES_FULL
    cover = candidates[chosen].at
    added, free = child.end, child.bits_end
    for sibling in range(level.first, end):
        if free + width > len(stack.bits):
            return BITS_FULL
        count = intersect(bits, cover, candidates[sibling].at, stack.bits, free, width)
        candidate = candidates[added]
        candidate.item, candidate.count, candidate.at = candidates[sibling].item, count, free
        keep = (count >= min_count) & (sibling != chosen)
        added += keep
        free += keep * width
    child.width, child.end, child.bits_end = width, added, free
    return DONE


@helper
def extend_by_lists(index: Index, stack: Stack, cover: Array, below: int, min_count: int, child: Any) -> int:
    """Give `child` the ranks under `below` that are frequent in the covered baskets and not on the path."""
    touched, read = _tally(index.rows, cover, below, stack.tally, stack.touched)
    for item in stack.path[: child.length]:
        stack.tally[item] = 0
    frequent = total = 0
    for item in stack.touched[:touched]:
        if stack.tally[item] >= min_count:
            stack.touched[frequent] = item
            frequent += 1
            total += stack.tally[item]
        else:
            stack.tally[item] = 0
    shell_sort(stack.touched[:frequent])

    width = (len(cover) + 64 * LANES - 1) // (64 * LANES) * LANES
    cost_by_bits = float(frequent) * frequent * (width + _WORDS_PER_START) / 2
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
        candidate.item, candidate.count, candidate.at = item, stack.tally[item], free
        stack.cursors[item] = free
        free += child.width if child.width else candidate.count
        child.end += 1
    if child.width:
        for at in range(child.bits_end, free):
            stack.bits[at] = 0
        child.bits_end = free
    else:
        child.lists_end = free
    if frequent:
        _deliver(index.rows, cover, min(stack.touched[frequent - 1] + 1, END), stack, child.width)
    for item in stack.touched[:frequent]:
        stack.tally[item] = 0
        stack.cursors[item] = 0
    return DONE


@inline
def _tally(rows: Array, cover: Array, below: int, tally: Array, touched: Array) -> tuple[int, int]:
    """Count the ranks in the covered baskets. Returns how many differ, and how many were read."""
    distinct, read = np.uint32(0), 0
    for number in range(len(cover)):
        prefetch(rows, cover[min(number + _LOOK_AHEAD, len(cover) - 1)])
        at = row = cover[number]
        while rows[at] < below:
            item = rows[at]
            touched[distinct] = item
            distinct = np.uint32(distinct + (tally[item] == 0))
            tally[item] += 1
            at = np.uint32(at + 1)
        read += int(at - row)
    return int(distinct), read


@inline
def _deliver(rows: Array, cover: Array, below: int, stack: Stack, width: int) -> None:
    """Write the covers at their cursors. Other items' cursors are 0, a spare stretch, which saves a branch."""
    for number in range(len(cover)):
        prefetch(rows, cover[min(number + _LOOK_AHEAD, len(cover) - 1)])
        at = cover[number]
        word, bit = np.uint64(number >> 6), np.uint64(1) << np.uint64(number & 63)
        while rows[at] < below:
            item = rows[at]
            if width:
                stack.bits[stack.cursors[item] + word] |= bit
            else:
                stack.lists[stack.cursors[item]] = cover[number]
                stack.cursors[item] += stack.cursors[item] != 0
            at = np.uint32(at + 1)

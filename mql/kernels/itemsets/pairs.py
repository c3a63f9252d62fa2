"""Every two items of a group of baskets: how often they meet, and how often they would by chance.

Counts lie in a triangular array, as in Apriori's second pass. A stratum has a triangle of only the items that it holds,
since it adds nothing to what is expected of any other pair.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.intrinsics import popcount
from mql.kernels.itemsets.groups import BASKETS_PER_TASK, MarkedBaskets, Visits
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.mantel_haenszel import compiled_moments
from mql.kernels.sorting import shell_sort

# What the baskets that hold both items of a pair change: the stratum's size, and the counts of the two items in it.
MOVES = 3
# Threads count into copies of their own up to so many cells for each entry of the baskets. Beyond, they share the cells
# out, and each reads all the baskets.
_CELLS_AN_ENTRY = 4
# A basket is sorted through a bitset if that has at most so many words for each of its items.
WORDS_AN_ITEM = 4


class Triangles(NamedTuple):
    """A cell for each two *members* of a group, which are some of its items."""

    # Rising numbers. The members of the group at place g are those from `starts[g]` to `starts[g + 1]`.
    groups: Array
    starts: Array
    items: Array
    # The cells from `cells[m]` to `cells[m + 1]` pair the member m with each later one of its group, or with none.
    cells: Array

    @staticmethod
    def of(groups: Array, owners: Array, items: Array, lead: int | None) -> "Triangles":
        """`owners` has each member's group. With a `lead`, which must come first, only its pairs get cells."""
        starts = np.append(np.searchsorted(owners, groups), len(owners))
        later = np.repeat(starts[1:], np.diff(starts)) - np.arange(len(items)) - 1
        cells = np.append(0, np.cumsum(later if lead is None else later * (items == lead)))
        return Triangles(np.array(groups, np.int64), starts, np.array(items, np.int64), cells)

    @property
    def size(self) -> int:
        return int(self.cells[-1])


class Margins(NamedTuple):
    """Each stratum's size; and for each member its count and gain, as from `count_by_group`."""

    sizes: Array
    counts: Array
    gains: Array
    # Each member's place among those of the partitions.
    places: Array


def count_pairs(
    job: Job, entries: MarkedBaskets, visits: Visits, triangles: Triangles, item_count: int, planes: int = 1
) -> Array:
    """For each cell, the baskets that hold both items; or with `MOVES` planes, what those baskets change."""
    size, longest = planes * triangles.size, np.diff(triangles.starts).max(initial=0)
    copies = min(job.threads, max(_CELLS_AN_ENTRY * len(entries.baskets.items) // max(size, 1), 1))
    copies = min(copies, len(visits.groups) // BASKETS_PER_TASK + 1)
    shares, out = job.threads // copies, np.zeros((copies, size), np.int32)
    cuts = [len(visits.groups) * copy // copies for copy in range(copies + 1)]

    def count(task: int) -> None:
        copy, share = divmod(task, shares)
        marks, held = np.full((3, item_count + 1), -1, np.int64), np.empty(longest + 1, np.int64)
        part = cuts[copy], cuts[copy + 1], share, shares
        _count_pairs(
            entries,
            visits,
            triangles,
            part,
            planes,
            marks,
            held,
            np.zeros(longest // 64 + 1, np.uint64),
            out[copy],
            job.cancelled,
        )

    job.map("counting pairs", count, range(copies * shares))
    return out[0] if copies == 1 else out.sum(axis=0, dtype=np.int32)


@kernel
def _count_pairs(
    entries: MarkedBaskets,
    visits: Visits,
    triangles: Triangles,
    part: tuple[int, int, int, int],
    planes: int,
    marks: Array,
    held: Array,
    bits: Array,
    out: Array,
    cancelled: Array,
) -> None:
    (starts, items), is_own = entries
    start, stop, share, shares = part
    members, seen, owned = marks[0], marks[1], marks[2]
    cells, group, first = triangles.cells, 0, 0
    for visit in range(start, stop):
        if visit == start or visits.groups[visit] != triangles.groups[group]:
            while triangles.groups[group] < visits.groups[visit]:
                group += 1
            first = triangles.starts[group]  # Members of earlier groups lie below it, so they need no clearing.
            for member in range(first, triangles.starts[group + 1]):
                members[triangles.items[member]] = member
        basket, stays, size = visits.baskets[visit], visits.stays[visit], 0
        for entry in range(starts[basket], starts[basket + 1]):
            item = items[entry]
            held[size] = members[item]
            size += (members[item] >= first) & (seen[item] != visit)
            seen[item] = visit
            if planes > 1 and (not len(is_own) or is_own[entry]):
                owned[item] = visit
        words = (triangles.starts[group + 1] - first + 63) >> 6
        if words <= WORDS_AN_ITEM * size:
            _sort_by_bits(held[:size], first, bits[:words])
        else:
            shell_sort(held[:size])
        for at in range(size - 1):
            member = held[at]
            if cells[member] == cells[member + 1] or (shares > 1 and np.uint32(member) % np.uint32(shares) != share):
                continue
            if cancelled[0]:
                return
            row = cells[member] - member - 1
            if planes == 1:
                for other in held[at + 1 : size]:
                    out[np.uint64(row + other)] += 1
                continue
            left = int(owned[triangles.items[member]] == visit)
            for other in held[at + 1 : size]:
                right, cell = int(owned[triangles.items[other]] == visit), MOVES * (row + other)
                by_left, by_right, by_both = stays >> left & 1, stays >> right & 1, stays >> left + right & 1
                out[cell] += by_both - by_left - by_right + (stays & 1)
                out[cell + 1] += by_both - by_left
                out[cell + 2] += by_both - by_right


@inline
def _sort_by_bits(members: Array, first: int, bits: Array) -> None:
    """They are distinct, and `bits` is left clear."""
    for member in members:
        bits[(member - first) >> 6] |= np.uint64(1) << np.uint64((member - first) & 63)
    size = 0
    for at in range(len(bits)):
        word, bits[at] = np.int64(bits[at]), 0
        while word:
            members[size] = first + 64 * at + popcount((word & -word) - 1)
            word &= word - 1
            size += 1


def sum_moments(job: Job, pairs: Triangles, strata: Triangles, margins: Margins, moves: Array) -> tuple[Array, Array]:
    """For each cell of `pairs`, the mean and the variance of its count. `moves` is empty if no basket moves."""
    means, variances = np.zeros(pairs.size), np.zeros(pairs.size)

    def add(share: int) -> None:
        _sum_moments(pairs.cells, strata, margins, moves, share, job.threads, means, variances, job.cancelled)

    job.map("testing pairs", add, range(job.threads))
    return means, variances


@kernel
def _sum_moments(
    cells: Array,
    strata: Triangles,
    margins: Margins,
    moves: Array,
    share: int,
    shares: int,
    means: Array,
    variances: Array,
    cancelled: Array,
) -> None:
    """One thread adds up all of a pair's strata, in their order, so the sums do not depend on the threads."""
    sizes, counts, gains, places = margins
    for group in range(len(sizes)):
        for member in range(strata.starts[group], strata.starts[group + 1]):
            if places[member] % shares != share or cancelled[0]:
                continue
            row = cells[places[member]] - places[member] - 1
            for cell in range(strata.cells[member], strata.cells[member + 1]):
                other = np.uint64(member + 1 + cell - strata.cells[member])
                size, left, right = sizes[group], counts[member], counts[other]
                if len(moves):
                    size += gains[member] + gains[other] + moves[MOVES * cell]
                    left, right = left + moves[MOVES * cell + 1], right + moves[MOVES * cell + 2]
                mean, variance = compiled_moments(float(size), float(left), float(right))
                means[np.uint64(row + places[other])] += mean
                variances[np.uint64(row + places[other])] += variance

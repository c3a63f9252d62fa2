"""Baskets in groups, such as partitions or strata: their sizes, and how many in each group hold each item."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job, check_memory, read_only
from mql.kernels.sorting import shell_sort

# `Visits.stays` for a basket whose group does not depend on the pattern.
ALWAYS = 0b111
BASKETS_PER_TASK = 1024


class MarkedBaskets(NamedTuple):
    baskets: Baskets
    # 0 for an entry that a hierarchy has added. Empty if there are none.
    is_own: Array

    @staticmethod
    def of(baskets: Baskets, is_own: Array | None = None) -> "MarkedBaskets":
        return MarkedBaskets(baskets, read_only(np.empty(0, np.int8) if is_own is None else is_own))


class Visits(NamedTuple):
    """Baskets in the order of their groups. One whose group depends on the pattern is listed under each."""

    baskets: Array
    groups: Array
    # Bit j is set if the basket is in this group when j of its own items are the pattern's.
    stays: Array

    @staticmethod
    def of(groups: Array, baskets: Array | None = None, stays: Array | None = None) -> "Visits":
        groups = groups.astype(np.int64)
        baskets = np.arange(len(groups)) if baskets is None else baskets
        visits = Visits(baskets, groups, np.full(len(groups), ALWAYS, np.int8) if stays is None else stays)
        if (groups[1:] >= groups[:-1]).all():
            return visits
        return visits.take(np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable"))

    def take(self, chosen: Array) -> "Visits":
        return Visits(*(array[chosen] for array in self))


def own_sizes(job: Job, entries: MarkedBaskets, item_count: int, left_out: Array | None = None) -> Array:
    """The number of each basket's own distinct items, other than those left out."""
    sizes, is_counted = np.empty(entries.baskets.size, np.int64), np.ones(item_count + 1, bool)
    is_counted[-1] = False
    if left_out is not None:
        is_counted[left_out] = False

    def measure(part: tuple[int, int]) -> None:
        _own_sizes(entries, *part, is_counted, np.full(item_count + 1, -1), sizes)

    job.map("sizing baskets", measure, job.ranges(len(sizes), BASKETS_PER_TASK))
    return sizes


@kernel
def _own_sizes(entries: MarkedBaskets, start: int, stop: int, is_counted: Array, seen: Array, sizes: Array) -> None:
    (starts, items), is_own = entries
    for basket in range(start, stop):
        size = 0
        for entry in range(starts[basket], starts[basket + 1]):
            if not len(is_own) or is_own[entry]:
                size += is_counted[items[entry]] & (seen[items[entry]] != basket)
                seen[items[entry]] = basket
        sizes[basket] = size


def count_by_group(job: Job, entries: MarkedBaskets, visits: Visits, is_wanted: Array) -> Array:
    """Sorted rows of (group, item, count, gain), for the wanted items that a group's baskets hold.

    With the item alone as the pattern, `count` baskets of the group hold it, and the group is larger by `gain`.
    Each group begins with a row for the item -1, whose count is the group's size.
    """
    if not len(visits.groups):
        return np.empty((0, 4), np.int64)
    is_wanted, lengths = np.append(is_wanted, False), np.diff(entries.baskets.starts)
    firsts = [start for start, _ in job.ranges(len(visits.groups), BASKETS_PER_TASK)]
    cuts = np.unique(np.searchsorted(visits.groups, visits.groups[firsts])).tolist()

    def count(part: tuple[int, int]) -> Array:
        start, stop = part
        groups = 1 + np.count_nonzero(np.diff(visits.groups[start:stop]))
        most = groups + min(lengths[visits.baskets[start:stop]].sum(), groups * np.count_nonzero(is_wanted))
        out, seen = np.empty((most, 4), np.int64), np.full((len(is_wanted), 2), -1)
        sums, found = np.zeros((len(is_wanted), 2), np.int64), np.empty(len(is_wanted), np.int64)
        return out[: _count_by_group(entries, visits, start, stop, is_wanted, seen, sums, found, out, job.cancelled)]

    return np.concatenate(job.map("counting items", count, list(pairwise([*cuts, len(visits.groups)]))))


@kernel
def _count_by_group(
    entries: MarkedBaskets,
    visits: Visits,
    start: int,
    stop: int,
    is_wanted: Array,
    seen: Array,
    sums: Array,
    found: Array,
    out: Array,
    cancelled: Array,
) -> int:
    """`seen` has the last visit in which each item was held, and the last in which it was the basket's own."""
    (starts, items), is_own = entries
    rows, first, size, distinct = 0, start, 0, 0
    for visit in range(start, stop):
        if cancelled[0]:
            break
        basket, stays = visits.baskets[visit], visits.stays[visit]
        size, gain = size + (stays & 1), (stays >> 1 & 1) - (stays & 1)
        for entry in range(starts[basket], starts[basket + 1]):
            item = items[entry]
            if not is_wanted[item]:
                continue
            if seen[item, 0] < first:
                found[distinct] = item
                distinct += 1
            if seen[item, 0] != visit:
                seen[item, 0] = visit
                sums[item, 0] += stays & 1
            if gain and seen[item, 1] != visit and (not len(is_own) or is_own[entry]):
                seen[item, 1] = visit
                sums[item, 0] += gain
                sums[item, 1] += gain
        group = visits.groups[visit]
        if visit + 1 == stop or visits.groups[visit + 1] != group:
            out[rows, 0], out[rows, 1], out[rows, 2], out[rows, 3] = group, -1, size, 0
            shell_sort(found[:distinct])
            for own in found[:distinct]:
                rows += 1
                out[rows, 0], out[rows, 1], out[rows, 2], out[rows, 3] = group, own, sums[own, 0], sums[own, 1]
                sums[own, 0] = sums[own, 1] = 0
            rows, first, size, distinct = rows + 1, visit + 1, 0, 0
    return rows


def merged_counts(memory_limit: float, first: Array, second: Array) -> Array:
    """Sorted rows of two keys and some counts, as one such table."""
    check_memory(4 * (first.nbytes + second.nbytes), memory_limit, "use fewer partitions or strata")
    rows = np.concatenate([first, second])
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
    firsts = np.flatnonzero(np.diff(rows[:, :2], axis=0, prepend=-2).any(axis=1))
    return np.column_stack([rows[firsts, :2], np.add.reduceat(rows[:, 2:], firsts)]) if len(rows) else rows

"""From timed items to timelines. The limits on gaps become ranges of places, so the search never sees a time."""

from typing import NamedTuple

import numpy as np

from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import ELEMENT, Limit, Limits, Timelines


class _Order(NamedTuple):
    items: Array
    times: Array


def make_timelines(job: Job, groups: Baskets, times: Array, limits: Limits, keep: Array) -> Timelines:
    """`keep` is True for the items to search. An element counts as a step even if none of its items is kept."""
    order = _Order(groups.items.copy(), times.copy())
    job.map("ordering events", lambda part: _sort_groups(groups.starts, *part, order), job.ranges(groups.size, 256))
    items, times, owners = order.items, order.times, groups.owners()
    if (items < 0).any():
        items, times, owners = (array[order.items >= 0] for array in (items, times, owners))
    opens = np.ones(len(items), bool)
    opens[1:] = (times[1:] != times[:-1]) | (owners[1:] != owners[:-1])
    kept = keep[items]
    kept[1:] &= opens[1:] | (items[1:] != items[:-1])
    openers = np.flatnonzero(opens)

    # Counted in elements at first, and then in the items that are kept.
    group = owners[openers]
    group_end = np.cumsum(np.bincount(group))[group]
    own = np.arange(len(openers))

    def first_beyond(limit: Limit | None, inclusive: bool, otherwise: Array) -> Array:
        if limit is None:
            return otherwise
        found, starts = np.empty(len(own), np.int64), times[openers]

        def search() -> None:
            sizes = limit(starts) if callable(limit) else np.full(1, limit, times.dtype)
            _first_beyond(starts, group_end, sizes, inclusive, found)

        job.run("ordering events", search)
        return found

    last = first_beyond(limits.max_gap, True, group_end)
    reaches = {
        "end": own + 1,
        "first": first_beyond(limits.min_gap, False, own + 1),
        "last": last if limits.max_step is None else np.minimum(last, own + 1 + limits.max_step),
        "horizon": first_beyond(limits.max_span, True, group_end),
    }
    places = np.append(0, np.cumsum(kept, dtype=np.uint32))[np.append(openers, len(items))].astype(np.uint32)
    elements = np.empty(len(own), ELEMENT)
    elements["group"] = group
    for name, reach in reaches.items():
        elements[name] = places[reach]
    uneven = elements[:0]
    if any((reach[1:] < reach[:-1]).any() for reach in reaches.values()):
        uneven = elements.copy()
        elements["first"] = np.minimum.accumulate(elements["first"][::-1])[::-1]
        elements["last"] = np.maximum.accumulate(elements["last"])
    earliest_suffices = bool(limits == Limits() and np.diff(places).max(initial=0) <= 1)
    element_of = (np.cumsum(opens, dtype=np.uint32) - np.uint32(1))[kept]
    return Timelines(items[kept].astype(np.uint32), element_of, elements, earliest_suffices, uneven)


@kernel
def _sort_groups(starts: Array, first: int, last: int, order: _Order) -> None:
    """Shell's sort by time, then by item, which is quick on the nearly sorted rows that tables have."""
    for group in range(first, last):
        items, times = order.items[starts[group] : starts[group + 1]], order.times[starts[group] :]
        gap = 1
        while gap * 9 < len(items):
            gap = gap * 3 + 1
        while gap > 0:
            for at in range(gap, len(items)):
                item, time, hole = items[at], times[at], at
                while hole >= gap and (times[hole - gap], items[hole - gap]) > (time, item):
                    items[hole], times[hole] = items[hole - gap], times[hole - gap]
                    hole -= gap
                items[hole], times[hole] = item, time
            gap //= 3


@kernel
def _first_beyond(times: Array, group_end: Array, limits: Array, inclusive: bool, found: Array) -> None:
    """For each element, the first later one of its group that is past its limit, or if not `inclusive`, at it.

    There is one limit for each element, or one for all.
    """
    later = 0
    for element in range(len(times)):
        later, limit = max(later, element + 1), limits[min(element, len(limits) - 1)]
        while later > element + 1 and _is_beyond(times[later - 1] - times[element], limit, inclusive):
            later -= 1
        while later < group_end[element] and not _is_beyond(times[later] - times[element], limit, inclusive):
            later += 1
        found[element] = later


@inline
def _is_beyond(gap: float, limit: float, inclusive: bool) -> bool:
    return gap > limit or (gap == limit and not inclusive)

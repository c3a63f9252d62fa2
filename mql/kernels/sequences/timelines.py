"""Timed items as timelines, and the occurrences of given patterns in them.

The limits on gaps become ranges of places, so the search never sees a time. An occurrence's *horizon* is the place
before which its pattern must end in order to keep within the greatest span.

Every occurrence is kept, not only the earliest, so a limit on gaps may be met by any. Among the occurrences that
may come before an item, the latest is the best: its gap is the shortest, and its horizon the farthest. Only calendar
months can upset that order, and then the earlier occurrences are looked at too.
"""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import prefetch
from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import ELEMENT, OCCURRENCE, GapLimit, GapLimits, StepLists, Timelines


class _Order(NamedTuple):
    items: Array
    times: Array


def make_timelines(job: Job, groups: Baskets, times: Array, limits: GapLimits, keep: Array) -> Timelines:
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

    def first_beyond(limit: GapLimit | None, inclusive: bool, otherwise: Array) -> Array:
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
    earliest_suffices = bool(limits == GapLimits() and np.diff(places).max(initial=0) <= 1)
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


class Roots(NamedTuple):
    """Item i is in `counts[i]` groups, at `occurrences[starts[i]:starts[i + 1]]`."""

    counts: Array
    starts: Array
    occurrences: Array


@inline
def onward(timelines: Timelines, occurrences: Array, number: int, farthest: Any) -> Any:
    """The end of the places whose nearest earlier occurrence is this one. `farthest` is the best horizon so far."""
    last = len(occurrences) - 1
    prefetch(timelines.items, occurrences[min(number + 8, last)].at)
    prefetch(timelines.element_of, occurrences[min(number + 8, last)].at)
    prefetch(timelines.elements, timelines.element_of[occurrences[min(number + 4, last)].at])
    element = timelines.elements[timelines.element_of[occurrences[number].at]]
    end = min(element.last, farthest)
    if number < last and not timelines.earliest_suffices:
        end = min(end, timelines.elements[timelines.element_of[occurrences[number + 1].at]].first)
    return end


@inline
def horizon_at(timelines: Timelines, occurrences: Array, number: int, farthest: Any, at: Any) -> Any:
    """The horizon of going on to a place before `onward`, or 0 if no occurrence may."""
    return _best_horizon(timelines, occurrences, number, farthest, at) if len(timelines.uneven) else farthest


@helper
def _best_horizon(timelines: Timelines, occurrences: Array, number: int, farthest: Any, at: Any) -> Any:
    best = np.uint32(0)
    while number >= 0 and best < farthest:
        place, horizon = timelines.element_of[occurrences[number].at], occurrences[number].horizon
        if timelines.elements[place].last <= at:
            break
        if timelines.uneven[place].first <= at < min(timelines.uneven[place].last, horizon):
            best = max(best, horizon)
        number -= 1
    return best


def find_roots(job: Job, timelines: Timelines, item_count: int) -> Roots:
    sizes = np.bincount(timelines.items, minlength=item_count)
    starts, occurrences = np.append(0, np.cumsum(sizes)), np.empty(len(timelines.items), OCCURRENCE)
    roots, ends = Roots(np.zeros(item_count, np.int64), starts, occurrences), starts[:-1].copy()
    job.run("indexing events", lambda: _list_roots(timelines, roots, ends, np.full(item_count, -1)))
    if not timelines.earliest_suffices:
        return roots
    used = np.arange(len(occurrences)) < np.repeat(ends, sizes)
    return Roots(
        roots.counts, np.append(0, np.cumsum(roots.counts)), occurrences.view(np.uint64)[used].view(OCCURRENCE)
    )


def count_patterns(job: Job, timelines: Timelines, roots: Roots, patterns: StepLists) -> Array:
    counts = np.zeros(len(patterns.starts) - 1, np.int64)

    def count(part: tuple[int, int]) -> None:
        _match(timelines, roots, patterns, *part, _buffers(roots), counts, np.empty(0, bool), job.cancelled)

    job.map("counting patterns", count, job.ranges(len(counts), 16, per_thread=16))
    return counts


def supporters(job: Job, timelines: Timelines, roots: Roots, steps: Array, group_count: int) -> Array:
    """True for each group that supports one pattern."""
    pattern, found = StepLists(np.array([0, len(steps)]), steps), np.zeros(group_count, bool)
    job.run(
        "matching",
        lambda: _match(timelines, roots, pattern, 0, 1, _buffers(roots), np.zeros(1, np.int64), found, job.cancelled),
    )
    return found


def _buffers(roots: Roots) -> Array:
    return np.empty((2, int(np.diff(roots.starts).max(initial=0)) + 1), OCCURRENCE)


@kernel
def _list_roots(timelines: Timelines, roots: Roots, cursors: Array, last_group: Array) -> None:
    for at in range(len(timelines.items)):
        item, element = timelines.items[at], timelines.elements[timelines.element_of[at]]
        is_first = last_group[item] != element.group
        last_group[item] = element.group
        roots.counts[item] += is_first
        if is_first or not timelines.earliest_suffices:
            occurrence = roots.occurrences[cursors[item]]
            occurrence.at, occurrence.horizon = at, element.horizon
            cursors[item] += 1


@kernel
def _match(
    timelines: Timelines,
    roots: Roots,
    patterns: StepLists,
    start: int,
    stop: int,
    buffers: Array,
    counts: Array,
    found: Array,
    cancelled: Array,
) -> None:
    for pattern in range(start, stop):
        steps = patterns.steps[patterns.starts[pattern] : patterns.starts[pattern + 1]]
        current = roots.occurrences[roots.starts[steps[0] >> 1] : roots.starts[(steps[0] >> 1) + 1]]
        for place in range(1, len(steps) * (not cancelled[0])):
            item, following, size = steps[place] >> 1, buffers[place & 1], 0
            opens, farthest = steps[place] & 1, np.uint32(0)
            for number in range(len(current)):
                element = timelines.elements[timelines.element_of[current[number].at]]
                farthest = max(farthest, current[number].horizon)
                end = onward(timelines, current, number, farthest)
                first, end = (element.first, end) if opens else (np.uint32(current[number].at + 1), element.end)
                for at in range(first, end):
                    if timelines.items[at] == item:
                        horizon = current[number].horizon
                        if opens:
                            horizon = horizon_at(timelines, current, number, farthest, at)
                        following[size].at, following[size].horizon = at, horizon
                        size += horizon != 0
                        if timelines.earliest_suffices:
                            break
            current = following[:size]
        previous = -1
        for occurrence in current:
            group = timelines.elements[timelines.element_of[occurrence.at]].group
            counts[pattern] += group != previous
            previous = group
            if len(found):
                found[group] = True

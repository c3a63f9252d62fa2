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
from mql.kernels.sequences.model import ELEMENT, OCCURRENCE, GapLimits, StepLists, Timelines


class _Order(NamedTuple):
    items: Array
    times: Array


class Roots(NamedTuple):
    """Item i is in `counts[i]` groups, at `occurrences[starts[i]:starts[i + 1]]`."""

    counts: Array
    starts: Array
    occurrences: Array


_ITEM_TOTALS = np.dtype([(name, np.uint32) for name in ("places", "groups", "next_group")])


def make_timelines(job: Job, groups: Baskets, times: Array, limits: GapLimits, keep: Array) -> tuple[Timelines, Roots]:
    """`keep` is True for the items to search. An element counts as a step even if none of its items is kept."""
    return make_timed_timelines(job, groups, times, limits, keep)[:2]


def make_timed_timelines(
    job: Job, groups: Baskets, times: Array, limits: GapLimits, keep: Array
) -> tuple[Timelines, Roots, Array]:
    """With the time of each element."""
    order = _Order(np.empty(len(times), np.int32), np.empty(len(times), times.dtype))

    def sort(part: tuple[int, int]) -> None:
        entries = slice(groups.starts[part[0]], groups.starts[part[1]])
        order.items[entries], order.times[entries] = groups.items[entries], times[entries]
        _sort_groups(groups.starts, *part, order)

    def index() -> tuple[Timelines, Roots, Array]:
        # The kernel writes the items and the elements' times over the sorted rows, behind where it reads.
        items, totals = order.items.view(np.uint32), np.zeros(len(keep), _ITEM_TOTALS)
        element_of, elements = np.empty(len(items), np.uint32), np.empty(len(items), ELEMENT)
        starts = np.zeros(groups.size + 1, np.uint32)
        size, longest, widest = _lay_out(groups.starts, order, keep, element_of, elements, starts, totals)
        elements, is_plain = elements[:size], limits == GapLimits()
        uneven = elements[:0] if is_plain else _apply_limits(elements, order.times[:size], limits)
        places, earliest_suffices = slice(starts[-1]), is_plain and widest <= 1
        marked = np.empty(places.stop if earliest_suffices else 0, np.uint32)
        timelines = Timelines(
            items[places], element_of[places], elements, starts, longest, earliest_suffices, marked, uneven
        )
        ends = np.zeros(len(keep) + 1, np.int64)
        np.cumsum(totals["groups" if earliest_suffices else "places"], dtype=np.int64, out=ends[1:])
        roots = Roots(totals["groups"].astype(np.int64), ends, np.empty(ends[-1], OCCURRENCE))
        _list_roots(timelines, roots, ends[1:].copy())
        return timelines, roots, order.times[:size]

    job.map("ordering events", sort, job.ranges(groups.size, 256))
    return job.run("indexing events", index)


def _apply_limits(elements: Array, times: Array, limits: GapLimits) -> Array:
    """Narrow the ranges of the elements, and give `Timelines.uneven`."""
    group_end = np.cumsum(np.bincount(elements["group"]))[elements["group"]]
    places = np.append(np.uint32(0), elements["end"])
    for name, limit in (("first", limits.min_gap), ("last", limits.max_gap), ("horizon", limits.max_span)):
        if limit is not None:
            found = np.empty(len(elements), np.int64)
            # Gaps are positive, and one between whole numbers may need all 64 bits.
            kind = times.dtype if times.dtype.kind == "f" else np.dtype(np.uint64)
            sizes = limit(times).clip(0).astype(kind) if callable(limit) else np.full(1, max(limit, 0), kind)
            _first_beyond(times.view(kind), group_end, sizes, name != "first", found)
            elements[name] = places[found]
    if limits.max_step is not None:
        reach = np.minimum(np.arange(1, len(places)) + min(limits.max_step, len(places)), group_end)
        elements["last"] = np.minimum(elements["last"], places[reach])
    if not any((elements[name][1:] < elements[name][:-1]).any() for name in ("first", "last", "horizon")):
        return elements[:0]
    uneven = elements.copy()
    elements["first"] = np.minimum.accumulate(elements["first"][::-1])[::-1]
    elements["last"] = np.maximum.accumulate(elements["last"])
    return uneven


@kernel
def _lay_out(
    rows: Array, order: _Order, keep: Array, element_of: Array, elements: Array, starts: Array, totals: Array
) -> tuple[int, int, int]:
    """Timelines without limits. Gives the number of elements, and the most items in a group and in an element."""
    place = size = longest = widest = 0
    for group in range(len(rows) - 1):
        first, previous, width = size, -1, 0
        for row in range(rows[group], rows[group + 1]):
            item, time = order.items[row], order.times[row]
            if item < 0:
                continue
            if size == first or time != order.times[size - 1]:
                order.times[size] = time
                size, previous, width = size + 1, -1, 0
            if keep[item] and item != previous:
                order.items[place], element_of[place], total = item, size - 1, totals[item]
                total.places += 1
                total.groups += total.next_group <= group
                total.next_group = group + 1
                place, previous, width, widest = place + 1, item, width + 1, max(widest, width + 1)
            elements[size - 1].end = place
        for number in range(first, size):
            element = elements[number]
            element.first, element.last, element.horizon, element.group = element.end, place, place, group
        starts[group + 1], longest = place, max(longest, place - starts[group])
    return size, longest, widest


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
def _list_roots(timelines: Timelines, roots: Roots, cursors: Array) -> None:
    """Goes backwards, so that where the earliest occurrence suffices, it is written over the later ones."""
    for at in range(len(timelines.items) - 1, -1, -1):
        item, horizon = timelines.items[at], timelines.elements[timelines.element_of[at]].horizon
        cursor, is_new = cursors[item], True
        if timelines.earliest_suffices:
            is_new = cursor == roots.starts[item + 1] or roots.occurrences[cursor].horizon != horizon
            timelines.marked[at] = 2 * item + is_new
        cursor = cursors[item] = cursor - is_new
        roots.occurrences[cursor].at, roots.occurrences[cursor].horizon = at, horizon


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

"""Following the occurrences of a pattern, in order, to those of the patterns one step longer.

Every occurrence is kept, not only the earliest, so a limit on gaps may be met by any. Among the occurrences that
may come before an item, the latest is the best: its gap is the shortest, and its horizon the farthest. Only calendar
months can upset that order, and then the earlier occurrences are looked at too.
"""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import prefetch
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import OCCURRENCE, Steps, Timelines


class Roots(NamedTuple):
    """Item i is in `counts[i]` groups, at `occurrences[starts[i]:starts[i + 1]]`."""

    counts: Array
    starts: Array
    occurrences: Array


@inline
def onward(timelines: Timelines, occurrences: Array, number: int, farthest: Any) -> Any:
    """Where the items end that an occurrence is the latest to come before. `farthest` is the best horizon up to it."""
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


def count_patterns(job: Job, timelines: Timelines, roots: Roots, patterns: Steps) -> Array:
    counts = np.zeros(len(patterns.starts) - 1, np.int64)

    def count(part: tuple[int, int]) -> None:
        _match(timelines, roots, patterns, *part, _room(roots), counts, np.empty(0, bool), job.cancelled)

    job.map("counting patterns", count, job.ranges(len(counts), 16, per_thread=16))
    return counts


def supporters(job: Job, timelines: Timelines, roots: Roots, steps: Array, group_count: int) -> Array:
    """True for each group that supports one pattern."""
    pattern, found = Steps(np.array([0, len(steps)]), steps), np.zeros(group_count, bool)
    job.run(
        "matching",
        lambda: _match(timelines, roots, pattern, 0, 1, _room(roots), np.zeros(1, np.int64), found, job.cancelled),
    )
    return found


def _room(roots: Roots) -> Array:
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
    patterns: Steps,
    start: int,
    stop: int,
    room: Array,
    counts: Array,
    found: Array,
    cancelled: Array,
) -> None:
    for pattern in range(start, stop):
        steps = patterns.steps[patterns.starts[pattern] : patterns.starts[pattern + 1]]
        current = roots.occurrences[roots.starts[steps[0] >> 1] : roots.starts[(steps[0] >> 1) + 1]]
        for place in range(1, len(steps) * (not cancelled[0])):
            item, following, size = steps[place] >> 1, room[place & 1], 0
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

"""One step of the search for sequences: from a prefix's occurrences to those of its frequent extensions.

Where the earliest occurrence suffices, each prefix copies what follows it in its groups, less the items that are no
longer frequent. Its descendants then read a small part of the data, and from the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import prefetch
from mql.kernels.jit import helper, inline
from mql.kernels.job import Array
from mql.kernels.links import Links
from mql.kernels.sequences.forest import Trie, child_of
from mql.kernels.sequences.model import Timelines
from mql.kernels.sequences.occurrences import horizon_at, onward
from mql.kernels.sorting import shell_sort

CANDIDATE = np.dtype([("step", np.int32), ("count", np.int32), ("start", np.int64), ("end", np.int64)])
LEVEL = np.dtype([(name, np.int64) for name in ("next", "end", "used", "copied", "step", "elements", "node")])
TALLY = np.dtype([("group", np.uint32), ("count", np.uint32), ("size", np.uint32), ("cursor", np.uint32)])
DONE, TOO_MANY, CANDIDATES_FULL, OCCURRENCES_FULL, NODES_FULL, COPIES_FULL = range(6)
NO_GROUP = 2**32 - 1


class Guide(NamedTuple):
    """Up to `strict` steps a pattern must be in the trie, and none has more than `most`.

    The trie must hold the subpatterns of any pattern that is to be counted in full.
    """

    trie: Trie
    strict: int
    most: int


class Stack(NamedTuple):
    guide: Guide
    levels: Array
    tallies: Array  # By step. All but `group` are 0 between uses.
    touched: Array
    conflicts: Links
    histogram: Array
    candidates: Array
    occurrences: Array
    nodes: Array
    copies: Array


@helper
def extend(timelines: Timelines, occurrences: Array, stack: Stack, goal: Any, depth: int) -> int:
    """Give the level its frequent steps, each with its occurrences."""
    level, tallies = stack.levels[depth], stack.tallies
    may_follow = level.elements < goal.max_elements
    is_root = depth == 1
    items = timelines.items if is_root else stack.copies
    if timelines.earliest_suffices:
        touched = _count_in_rests(items, occurrences[: len(occurrences) * may_follow], tallies, stack.touched)
    else:
        touched = _count_steps(timelines, occurrences, may_follow, tallies, stack.touched)
    for step in stack.touched[: touched * (depth < stack.guide.strict)]:
        tallies[step].count *= child_of(stack.guide.trie, level.node, np.int64(step)) > 0
    while True:  # No element holds two items that conflict.
        step = stack.levels[depth].step
        for other in stack.conflicts.targets[
            stack.conflicts.starts[step >> 1] : stack.conflicts.starts[(step >> 1) + 1]
        ]:
            tallies[2 * other].count = 0
        if step & 1:
            break
        depth -= 1

    frequent = read = kept = 0
    for step in stack.touched[:touched]:
        tally = tallies[step]
        stack.touched[frequent] = step
        is_frequent = tally.count >= goal.min_count
        frequent, read, kept = frequent + is_frequent, read + tally.size, kept + tally.size * is_frequent
        tally.group, tally.count, tally.size = NO_GROUP, tally.count * is_frequent, tally.size * is_frequent
    shell_sort(stack.touched[:frequent])
    if level.end + frequent > len(stack.candidates):
        return CANDIDATES_FULL
    # Copies that are hardly smaller would save no time, and take memory in the square of a group's length.
    is_copied, copy_at = timelines.earliest_suffices and (is_root or 8 * kept < 7 * read), np.uint32(level.copied)
    level.copied += kept * is_copied
    for step in stack.touched[:frequent]:
        tally, candidate = tallies[step], stack.candidates[level.end]
        size = tally.count if timelines.earliest_suffices else tally.size
        candidate.step, candidate.count, candidate.start, candidate.end = (
            step,
            tally.count,
            level.used,
            level.used + size,
        )
        tally.cursor = level.used
        level.end += 1
        level.used += size + 1  # The spare place takes the writes that do not count, which saves a branch.
    if level.used > min(len(stack.occurrences), NO_GROUP):
        return OCCURRENCES_FULL
    if level.copied >= min(len(stack.copies), NO_GROUP):
        return COPIES_FULL
    if frequent and timelines.earliest_suffices:
        _deliver_firsts(items, occurrences, tallies, stack, is_copied, copy_at)
    elif frequent:
        _deliver(timelines, occurrences, may_follow, tallies, stack.occurrences)
    for step in stack.touched[:frequent]:
        tally = tallies[step]
        tally.group, tally.count, tally.size, tally.cursor = NO_GROUP, 0, 0, 0
    return DONE


@inline
def _count_steps(timelines: Timelines, occurrences: Array, may_follow: bool, tallies: Array, touched: Array) -> int:
    size = farthest = np.uint32(0)
    for number in range(len(occurrences)):
        element = timelines.elements[timelines.element_of[occurrences[number].at]]
        farthest = max(farthest, occurrences[number].horizon)
        end = onward(timelines, occurrences, number, farthest)
        for at in range(np.uint32(occurrences[number].at + 1), element.end):
            size = _count(tallies, np.uint32(2 * timelines.items[at]), element.group, touched, size)
        for at in range(element.first, end if may_follow else element.first):
            if horizon_at(timelines, occurrences, number, farthest, at):
                size = _count(tallies, np.uint32(2 * timelines.items[at] + 1), element.group, touched, size)
    return np.int64(size)  # type: ignore[return-value]


@inline
def _count_in_rests(items: Array, occurrences: Array, tallies: Array, touched: Array) -> int:
    size = np.uint32(0)
    for group in range(np.uint32(len(occurrences))):
        prefetch(items, occurrences[min(group + 8, len(occurrences) - 1)].at)
        for at in range(np.uint32(occurrences[group].at + 1), occurrences[group].horizon):
            size = _count(tallies, np.uint32(2 * items[at] + 1), group, touched, size)
    return np.int64(size)  # type: ignore[return-value]


@inline
def _deliver_firsts(
    items: Array, occurrences: Array, tallies: Array, stack: Stack, is_copied: bool, copy_at: Any
) -> None:
    copies, out = stack.copies, stack.occurrences
    for group in range(np.uint32(len(occurrences))):
        start, end = np.uint32(occurrences[group].at + 1), occurrences[group].horizon
        if is_copied:
            first = copy_at
            for at in range(start, end):
                item = copies[copy_at] = items[at]
                copy_at = np.uint32(copy_at + (tallies[np.uint32(2 * item + 1)].cursor != 0))
            start, end = first, copy_at
        for at in range(start, end):
            tally = tallies[np.uint32(2 * copies[at] + 1)]
            out[tally.cursor].at, out[tally.cursor].horizon = at, end
            is_frequent = tally.cursor != 0
            tally.cursor += is_frequent & (tally.group != group)
            tally.group = group if is_frequent else NO_GROUP


@inline
def _count(tallies: Array, step: Any, group: Any, touched: Array, size: Any) -> Any:
    tally = tallies[step]
    touched[size] = step
    is_new = tally.size == 0
    tally.count += tally.group != group
    tally.size += 1
    tally.group = group
    return np.uint32(size + is_new)


@inline
def _deliver(timelines: Timelines, occurrences: Array, may_follow: bool, tallies: Array, out: Array) -> None:
    farthest = np.uint32(0)
    for number in range(len(occurrences)):
        element = timelines.elements[timelines.element_of[occurrences[number].at]]
        horizon = occurrences[number].horizon
        farthest = max(farthest, horizon)
        end = onward(timelines, occurrences, number, farthest)
        for at in range(np.uint32(occurrences[number].at + 1), element.end):
            _write(tallies[np.uint32(2 * timelines.items[at])], at, horizon, out)
        for at in range(element.first, end if may_follow else element.first):
            best = horizon_at(timelines, occurrences, number, farthest, at)
            if best:
                _write(tallies[np.uint32(2 * timelines.items[at] + 1)], at, best, out)


@inline
def _write(tally: Any, at: Any, horizon: Any, out: Array) -> None:
    cursor = tally.cursor
    if cursor:
        out[cursor].at, out[cursor].horizon = at, horizon
        tally.cursor = cursor + 1

"""PrefixSpan (Pei et al., 2001) with pseudo-projection: frequent sequences by growing prefixes depth first.

A prefix of a frequent pattern is frequent under any limits on gaps, and nothing else is used to prune. To obey those
limits, a prefix keeps all its occurrences. Where the earliest in each group suffices, the prefix instead copies what
follows it, less the items that are no longer frequent, so that its descendants read little, and from the cache.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.forests import joined
from mql.kernels.intrinsics import prefetch
from mql.kernels.itemsets.model import NODE, UNBOUNDED
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import Links
from mql.kernels.sequences.forest import Trie, child_of
from mql.kernels.sequences.model import OCCURRENCE, Timelines, WantedSequences
from mql.kernels.sequences.timelines import Roots, horizon_at, onward
from mql.kernels.sorting import shell_sort

CANDIDATE = np.dtype([("step", np.int32), ("count", np.int32), ("start", np.int64), ("end", np.int64)])
LEVEL = np.dtype([(name, np.int64) for name in ("next", "end", "used", "copied", "step", "elements", "node")])
COUNTER = np.dtype([("group", np.uint32), ("count", np.uint32), ("size", np.uint32), ("cursor", np.uint32)])
DONE, TOO_MANY, CANDIDATES_FULL, OCCURRENCES_FULL, NODES_FULL, COPIES_FULL = range(6)
NO_GROUP = 2**32 - 1


class CandidateTrie(NamedTuple):
    """Limits a search: a pattern of up to `strict` steps must be in the trie, and none has more than `most`.

    The trie must hold the subpatterns of any pattern that is to be counted in full.
    """

    trie: Trie
    strict: int
    most: int


class SequenceStack(NamedTuple):
    allowed: CandidateTrie
    levels: Array
    counters: Array  # By step. All but `group` are 0 between uses.
    touched: Array
    conflicts: Links
    histogram: Array
    candidates: Array
    occurrences: Array
    nodes: Array
    copies: Array


@helper
def extend(timelines: Timelines, occurrences: Array, stack: SequenceStack, goal: Any, depth: int) -> int:
    """Give the level its frequent steps, each with its occurrences."""
    level, counters = stack.levels[depth], stack.counters
    may_follow = level.elements < goal.max_elements
    is_root = depth == 1
    items = timelines.items if is_root else stack.copies
    if timelines.earliest_suffices:
        touched = _count_in_rests(items, occurrences[: len(occurrences) * may_follow], counters, stack.touched)
    else:
        touched = _count_steps(timelines, occurrences, may_follow, counters, stack.touched)
    for step in stack.touched[: touched * (depth < stack.allowed.strict)]:
        counters[step].count *= child_of(stack.allowed.trie, level.node, np.int64(step)) > 0
    while True:  # No element holds two items that conflict.
        step = stack.levels[depth].step
        for other in stack.conflicts.targets[
            stack.conflicts.starts[step >> 1] : stack.conflicts.starts[(step >> 1) + 1]
        ]:
            counters[2 * other].count = 0
        if step & 1:
            break
        depth -= 1

    frequent = read = kept = 0
    for step in stack.touched[:touched]:
        counter = counters[step]
        stack.touched[frequent] = step
        is_frequent = counter.count >= goal.min_count
        frequent, read, kept = frequent + is_frequent, read + counter.size, kept + counter.size * is_frequent
        counter.group, counter.count, counter.size = NO_GROUP, counter.count * is_frequent, counter.size * is_frequent
    shell_sort(stack.touched[:frequent])
    if level.end + frequent > len(stack.candidates):
        return CANDIDATES_FULL
    # Copies that are hardly smaller would save no time, and take memory in the square of a group's length.
    is_copied, copy_at = timelines.earliest_suffices and (is_root or 8 * kept < 7 * read), np.uint32(level.copied)
    level.copied += kept * is_copied
    for step in stack.touched[:frequent]:
        counter, candidate = counters[step], stack.candidates[level.end]
        size = counter.count if timelines.earliest_suffices else counter.size
        candidate.step, candidate.count, candidate.start, candidate.end = (
            step,
            counter.count,
            level.used,
            level.used + size,
        )
        counter.cursor = level.used
        level.end += 1
        level.used += size + 1  # The spare place takes the writes that do not count, which saves a branch.
    if level.used > min(len(stack.occurrences), NO_GROUP):
        return OCCURRENCES_FULL
    if level.copied >= min(len(stack.copies), NO_GROUP):
        return COPIES_FULL
    if frequent and timelines.earliest_suffices:
        _deliver_firsts(items, occurrences, counters, stack, is_copied, copy_at)
    elif frequent:
        _deliver(timelines, occurrences, may_follow, counters, stack.occurrences)
    for step in stack.touched[:frequent]:
        counter = counters[step]
        counter.group, counter.count, counter.size, counter.cursor = NO_GROUP, 0, 0, 0
    return DONE


@inline
def _count_steps(timelines: Timelines, occurrences: Array, may_follow: bool, counters: Array, touched: Array) -> int:
    size = farthest = np.uint32(0)
    for number in range(len(occurrences)):
        element = timelines.elements[timelines.element_of[occurrences[number].at]]
        farthest = max(farthest, occurrences[number].horizon)
        end = onward(timelines, occurrences, number, farthest)
        for at in range(np.uint32(occurrences[number].at + 1), element.end):
            size = _count(counters, np.uint32(2 * timelines.items[at]), element.group, touched, size)
        for at in range(element.first, end if may_follow else element.first):
            if horizon_at(timelines, occurrences, number, farthest, at):
                size = _count(counters, np.uint32(2 * timelines.items[at] + 1), element.group, touched, size)
    return np.int64(size)  # type: ignore[return-value]


@inline
def _count_in_rests(items: Array, occurrences: Array, counters: Array, touched: Array) -> int:
    size = np.uint32(0)
    for group in range(np.uint32(len(occurrences))):
        prefetch(items, occurrences[min(group + 8, len(occurrences) - 1)].at)
        for at in range(np.uint32(occurrences[group].at + 1), occurrences[group].horizon):
            size = _count(counters, np.uint32(2 * items[at] + 1), group, touched, size)
    return np.int64(size)  # type: ignore[return-value]


@inline
def _deliver_firsts(
    items: Array, occurrences: Array, counters: Array, stack: SequenceStack, is_copied: bool, copy_at: Any
) -> None:
    copies, out = stack.copies, stack.occurrences
    for group in range(np.uint32(len(occurrences))):
        start, end = np.uint32(occurrences[group].at + 1), occurrences[group].horizon
        if is_copied:
            first = copy_at
            for at in range(start, end):
                item = copies[copy_at] = items[at]
                copy_at = np.uint32(copy_at + (counters[np.uint32(2 * item + 1)].cursor != 0))
            start, end = first, copy_at
        for at in range(start, end):
            counter = counters[np.uint32(2 * copies[at] + 1)]
            out[counter.cursor].at, out[counter.cursor].horizon = at, end
            is_frequent = counter.cursor != 0
            counter.cursor += is_frequent & (counter.group != group)
            counter.group = group if is_frequent else NO_GROUP


@inline
def _count(counters: Array, step: Any, group: Any, touched: Array, size: Any) -> Any:
    counter = counters[step]
    touched[size] = step
    is_new = counter.size == 0
    counter.count += counter.group != group
    counter.size += 1
    counter.group = group
    return np.uint32(size + is_new)


@inline
def _deliver(timelines: Timelines, occurrences: Array, may_follow: bool, counters: Array, out: Array) -> None:
    farthest = np.uint32(0)
    for number in range(len(occurrences)):
        element = timelines.elements[timelines.element_of[occurrences[number].at]]
        horizon = occurrences[number].horizon
        farthest = max(farthest, horizon)
        end = onward(timelines, occurrences, number, farthest)
        for at in range(np.uint32(occurrences[number].at + 1), element.end):
            _write(counters[np.uint32(2 * timelines.items[at])], at, horizon, out)
        for at in range(element.first, end if may_follow else element.first):
            best = horizon_at(timelines, occurrences, number, farthest, at)
            if best:
                _write(counters[np.uint32(2 * timelines.items[at] + 1)], at, best, out)


@inline
def _write(counter: Any, at: Any, horizon: Any, out: Array) -> None:
    cursor = counter.cursor
    if cursor:
        out[cursor].at, out[cursor].horizon = at, horizon
        counter.cursor = cursor + 1


INITIAL_CAPACITY = 1 << 16

_GOAL = np.dtype(
    [(name, np.int64) for name in ("min_count", "min_elements", "max_elements", "top", "budget", "size", "above")]
)


def grow(
    job: Job, timelines: Timelines, roots: Roots, wanted: WantedSequences, allowed: CandidateTrie | None = None
) -> Array:
    """The forest of the frequent patterns, without its root."""
    allowed = allowed or CandidateTrie(Trie(*np.zeros((len(Trie._fields), 2), np.int64)), 0, UNBOUNDED)
    frequent = np.flatnonzero(roots.counts >= wanted.min_count)
    longest = int(np.bincount(timelines.elements["group"][timelines.element_of]).max(initial=0))
    conflicts, workers, found = wanted.conflicts or Links.none(len(roots.counts)), threading.local(), [0]

    def explore(part: tuple[int, int]) -> Array:
        if not hasattr(workers, "buffers"):
            workers.buffers = [np.empty(INITIAL_CAPACITY, dtype) for dtype in (CANDIDATE, OCCURRENCE, NODE, np.uint32)]
        budget = job.max_patterns - sum(found)
        while True:
            goal = np.array(
                [(wanted.min_count, wanted.min_elements, wanted.max_elements, wanted.top, budget, 0, 0)], _GOAL
            )
            counters = np.zeros(2 * len(roots.counts), COUNTER)
            counters["group"] = NO_GROUP
            histogram = np.zeros(roots.counts.max(initial=0) + 2 if wanted.top else 0, np.int64)
            touched = np.empty(len(counters) + 1, np.uint32)
            stack = SequenceStack(
                allowed, np.empty(longest + 2, LEVEL), counters, touched, conflicts, histogram, *workers.buffers
            )
            status = _search(timelines, roots, frequent[part[0] : part[1]], stack, goal, job.cancelled)
            if status < CANDIDATES_FULL:
                break
            full = workers.buffers[status - CANDIDATES_FULL]
            job.check_memory(4 * full.nbytes)
            workers.buffers[status - CANDIDATES_FULL] = np.empty(4 * len(full), full.dtype)
        found.append(int(goal["size"][0]))
        job.check_patterns(sum(found), "sequences")
        return stack.nodes[: goal["size"][0]].view(np.int32).copy().view(NODE)

    parts = [(0, len(frequent))] if wanted.top else job.ranges(len(frequent), 1, per_thread=32)
    return joined(job.map("searching sequences", explore, parts))


@kernel
def _search(
    timelines: Timelines, roots: Roots, items: Array, stack: SequenceStack, goals: Array, cancelled: Array
) -> int:
    goal, levels, allowed = goals[0], stack.levels, stack.allowed
    for item in items:
        if allowed.strict and not child_of(allowed.trie, 0, 2 * item + 1):
            continue
        first = stack.candidates[0]
        first.step, first.count, first.start, first.end = (
            2 * item + 1,
            roots.counts[item],
            roots.starts[item],
            roots.starts[item + 1],
        )
        levels[0].next, levels[0].end, levels[0].used, levels[0].copied, levels[0].elements = 0, 1, 1, 0, 0
        depth = levels[0].node = 0
        while depth >= 0 and not cancelled[0]:
            level, child = levels[depth], levels[depth + 1]
            if level.next == level.end:
                depth -= 1
                continue
            candidate = stack.candidates[level.next]
            level.next += 1
            if candidate.count < goal.min_count:
                continue
            if goal.size > goal.budget:
                return TOO_MANY
            if goal.size == len(stack.nodes):
                return NODES_FULL
            child.step, child.elements = candidate.step, level.elements + (candidate.step & 1)
            child.next = child.end = level.end
            child.used, child.copied = level.used, level.copied
            _record(stack, goal, candidate, depth + 1, child.elements)
            may_grow = depth + 1 < allowed.most
            if depth + 1 < allowed.strict:
                child.node = child_of(allowed.trie, level.node, np.int64(candidate.step))
                may_grow = allowed.trie.starts[child.node] < allowed.trie.starts[child.node + 1]
            if may_grow and candidate.count >= goal.min_count:
                occurrences = (stack.occurrences if depth else roots.occurrences)[candidate.start : candidate.end]
                status = extend(timelines, occurrences, stack, goal, depth + 1)
                if status != DONE:
                    return status
                depth += 1
    return DONE


@inline
def _record(stack: SequenceStack, goal: Any, candidate: Any, length: int, elements: int) -> None:
    node = stack.nodes[goal.size]
    node.item, node.length, node.count = candidate.step, length, candidate.count
    goal.size += 1
    if goal.top and elements >= goal.min_elements:
        # Ties go to the earlier pattern, so once k are in hand a newcomer must beat the last of them.
        stack.histogram[candidate.count] += 1
        goal.above += 1
        while goal.above >= goal.top:
            goal.above -= stack.histogram[goal.min_count]
            goal.min_count += 1

"""PrefixSpan (Pei et al., 2001) with pseudo-projection: frequent sequences by growing prefixes depth first.

A prefix of a frequent pattern is frequent under any limits on gaps, and nothing else is used to prune. To obey those
limits, a prefix keeps all its occurrences. Where the earliest in each group suffices, the prefix instead copies what
follows it, less the items that are no longer frequent, so that its descendants read little, and from the cache.

A search for closed or maximal patterns applies the checks of `bide.py` to each prefix. Those need true places, so it
copies nothing.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.forests import joined
from mql.kernels.intrinsics import prefetch
from mql.kernels.itemsets.model import NODE, UNBOUNDED, Kind
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job, LimitError
from mql.kernels.links import Links
from mql.kernels.sequences.bide import INSERTION, LATE_MATCH, Prefix, has_insertion
from mql.kernels.sequences.forest import Trie, child_of
from mql.kernels.sequences.model import OCCURRENCE, Timelines, WantedSequences
from mql.kernels.sequences.timelines import Roots, horizon_at, onward
from mql.kernels.sorting import shell_sort

CANDIDATE = np.dtype([("step", np.int32), ("count", np.int32), ("start", np.int64), ("end", np.int64)])
# `before` counts the items before the last element, and the occurrences are those from `start` up to `stop`.
_LEVEL_FIELDS = ("next", "end", "used", "copied", "step", "elements", "node", "count", "before", "start", "stop")
LEVEL = np.dtype([(name, np.int64) for name in _LEVEL_FIELDS])
COUNTER = np.dtype([("group", np.uint32), ("count", np.uint32), ("size", np.uint32), ("cursor", np.uint32)])
DONE, TOO_MANY, REDUNDANT, CANDIDATES_FULL, OCCURRENCES_FULL, NODES_FULL, COPIES_FULL = range(7)
NO_GROUP = 2**32 - 1
_CLOSED = Kind.CLOSED.value
# A search counts as redundant once one in so many of its occurrences is of a pattern with the count of its prefix.
REDUNDANT_ONE_IN = 4


class RedundancyError(LimitError):
    """So many patterns are not closed that it pays to check each prefix."""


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
    may_follow = _may_follow(goal, level.elements, depth)
    may_widen = depth - level.before < goal.max_last or _may_follow(goal, level.elements, depth + 1)
    # The occurrences of patterns that cannot grow are not needed.
    is_last = depth + 1 >= goal.max_items or (
        timelines.earliest_suffices and not _may_follow(goal, level.elements + 1, depth + 1)
    )
    is_root = depth == 1
    rests, read = timelines.marked if is_root or goal.kind else stack.copies, 0
    if timelines.earliest_suffices:
        touched, read = _count_in_rests(
            rests, occurrences[: len(occurrences) * may_follow], goal, counters, stack.touched
        )
    else:
        touched = _count_steps(timelines, occurrences, may_follow, may_widen, counters, stack.touched)
    for step in stack.touched[: touched * (depth < stack.allowed.strict)]:
        counters[step].count *= child_of(stack.allowed.trie, level.node, step) > 0
    while True:  # No element holds two items that conflict.
        step = stack.levels[depth].step
        for other in stack.conflicts.targets[
            stack.conflicts.starts[step >> 1] : stack.conflicts.starts[(step >> 1) + 1]
        ]:
            counters[2 * other].count = 0
        if step & 1:
            break
        depth -= 1

    frequent = kept = 0
    for step in stack.touched[:touched]:
        counter = counters[step]
        stack.touched[frequent] = step
        is_frequent = counter.count >= goal.min_count
        goal.missed = max(goal.missed, counter.count * (not is_frequent))
        frequent, kept = frequent + is_frequent, kept + counter.size * is_frequent
        counter.group, counter.count, counter.size = NO_GROUP, counter.count * is_frequent, counter.size * is_frequent
    shell_sort(stack.touched[:frequent])
    if level.end + frequent > len(stack.candidates):
        return CANDIDATES_FULL
    # Copies that are hardly smaller would save no time, and take memory in the square of a group's length.
    is_copied = timelines.earliest_suffices and not (is_last or goal.kind) and (is_root or 8 * kept < 7 * read)
    level.copied += (kept + 1) * is_copied  # A spare place takes the writes that do not count, which saves a branch.
    for step in stack.touched[:frequent]:
        counter, candidate = counters[step], stack.candidates[level.end]
        size = (counter.count if timelines.earliest_suffices else counter.size) * (not is_last)
        candidate.step, candidate.count, candidate.start, candidate.end = (
            step,
            counter.count,
            level.used,
            level.used + size,
        )
        counter.cursor = candidate.end if timelines.earliest_suffices else candidate.start
        level.end += 1
        level.used += size
    if level.used > min(len(stack.occurrences), NO_GROUP):
        return OCCURRENCES_FULL
    if level.copied >= min(len(stack.copies), NO_GROUP):
        return COPIES_FULL
    if frequent and not is_last and timelines.earliest_suffices:
        _deliver_firsts(rests, occurrences, counters, stack, is_copied, np.uint32(level.copied))
    elif frequent and not is_last:
        _deliver(timelines, occurrences, may_follow, may_widen, counters, stack.occurrences)
    for step in stack.touched[:frequent]:
        counter = counters[step]
        counter.group, counter.count, counter.size, counter.cursor = NO_GROUP, 0, 0, 0
    return DONE


@inline
def _may_follow(goal: Any, elements: int, items: int) -> bool:
    return elements < goal.max_elements and items <= goal.max_before


@inline
def _count_steps(
    timelines: Timelines, occurrences: Array, may_follow: bool, may_widen: bool, counters: Array, touched: Array
) -> int:
    size = farthest = np.uint32(0)
    for number in range(len(occurrences)):
        element = timelines.elements[timelines.element_of[occurrences[number].at]]
        farthest = max(farthest, occurrences[number].horizon)
        end = onward(timelines, occurrences, number, farthest)
        for at in range(np.uint32(occurrences[number].at + 1), element.end if may_widen else np.uint32(0)):
            size = _count(counters, np.uint32(2 * timelines.items[at]), element.group, touched, size)
        for at in range(element.first, end if may_follow else element.first):
            if horizon_at(timelines, occurrences, number, farthest, at):
                size = _count(counters, np.uint32(2 * timelines.items[at] + 1), element.group, touched, size)
    return np.int64(size)  # type: ignore[return-value]


@inline
def _count_in_rests(rests: Array, occurrences: Array, goal: Any, counters: Array, touched: Array) -> tuple[int, int]:
    """Gives the number of frequent steps, which come first in `touched`, and of items read.

    A marked item is the step that follows with it, and the counter before that step's takes its other occurrences.
    """
    size, frequent, read = np.uint32(0), 0, np.int64(0)
    for group in range(np.uint32(len(occurrences))):
        prefetch(rests, occurrences[min(group + 8, len(occurrences) - 1)].at)
        start, end = np.uint32(occurrences[group].at + 1), occurrences[group].horizon
        read += np.int64(end) - np.int64(start)
        for at in range(start, end):
            item = rests[at]
            seen = counters[item].size
            counters[item].size, touched[size] = seen + 1, item
            size = np.uint32(size + (item & (seen == 0)))
    min_count, missed = goal.min_count, goal.missed
    for step in touched[:size]:
        counter, repeats = counters[step], counters[np.uint32(step - 1)]
        is_frequent = counter.size >= min_count
        missed = max(missed, counter.size * (not is_frequent))
        counter.count, counter.size = counter.size * is_frequent, (counter.size + repeats.size) * is_frequent
        repeats.size, touched[frequent] = 0, step
        frequent += is_frequent
    goal.missed = missed
    return frequent, read  # type: ignore[return-value]


@inline
def _deliver_firsts(
    rests: Array, occurrences: Array, counters: Array, stack: SequenceStack, is_copied: bool, copy_at: Any
) -> None:
    """Goes backwards: an item's last occurrence in a group takes a new place, and the earlier ones are written over it.

    An infrequent item's cursor stays at place 0, which is spare.
    """
    copies, out = stack.copies, stack.occurrences
    for group in range(len(occurrences) - 1, -1, -1):
        start, at = np.uint32(occurrences[group].at + 1), occurrences[group].horizon
        end = copy_at if is_copied else at
        while at > start:
            at = np.uint32(at - 1)
            item = rests[at]
            counter = counters[np.uint32(item | 1)]
            is_frequent = counter.cursor != 0
            cursor = counter.cursor = np.uint32(counter.cursor - (item & is_frequent))
            place = at
            if is_copied:
                place = np.uint32(copy_at - 1)
                copies[place], copy_at = item, np.uint32(copy_at - is_frequent)
            out[cursor].at, out[cursor].horizon = place, end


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
def _deliver(
    timelines: Timelines, occurrences: Array, may_follow: bool, may_widen: bool, counters: Array, out: Array
) -> None:
    farthest = np.uint32(0)
    for number in range(len(occurrences)):
        element = timelines.elements[timelines.element_of[occurrences[number].at]]
        horizon = occurrences[number].horizon
        farthest = max(farthest, horizon)
        end = onward(timelines, occurrences, number, farthest)
        for at in range(np.uint32(occurrences[number].at + 1), element.end if may_widen else np.uint32(0)):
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

_WANTED = (
    "min_count",
    "min_elements",
    "max_elements",
    "min_items",
    "max_items",
    "max_before",
    "max_last",
    "top",
    "kind",
)
_PROGRESS = ("size", "kept", "above", "missed")
_GOAL = np.dtype([(name, np.int64) for name in (*_WANTED, "budget", "credit", "penalty", *_PROGRESS)])


class Grown(NamedTuple):
    # The forest of the wanted patterns, without its root.
    nodes: Array
    # The highest count among the longer patterns that were too rare.
    missed: int


def grow(
    job: Job,
    timelines: Timelines,
    roots: Roots,
    wanted: WantedSequences,
    allowed: CandidateTrie | None = None,
    unless_redundant: bool = False,
) -> Grown:
    """Closed and maximal patterns need `allow_greedy_matching`."""
    allowed = allowed or CandidateTrie(Trie.empty(), 0, UNBOUNDED)
    frequent, step_count = np.flatnonzero(roots.counts >= wanted.min_count), 2 * len(roots.counts)
    conflicts, is_checked = wanted.conflicts or Links.none(len(roots.counts)), wanted.kind != Kind.ALL
    terms, penalty = [getattr(wanted, name) for name in _WANTED], REDUNDANT_ONE_IN * unless_redundant
    # Redundant work is let pass while it is small beside the making of the timelines, or beside the other work.
    workers, found, credits, is_over = threading.local(), [0], [len(timelines.items)], threading.Event()

    def new_stack(buffers: list[Array]) -> tuple[SequenceStack, Prefix]:
        counters, levels = np.zeros(step_count, COUNTER), np.zeros(timelines.longest + 2, LEVEL)
        counters["group"] = NO_GROUP
        histogram = np.zeros(roots.counts.max(initial=0) + 2 if wanted.top else 0, np.int64)
        touched = np.empty(step_count + 1, np.uint32)
        stack = SequenceStack(allowed, levels, counters, touched, conflicts, histogram, *buffers)
        checks = np.zeros(step_count * is_checked, INSERTION), np.empty(len(timelines.starts) * is_checked, LATE_MATCH)
        return stack, Prefix(levels, roots.occurrences, stack.occurrences, conflicts, *checks, np.zeros(1, np.int64))

    def explore(part: tuple[int, int]) -> Grown:
        if not hasattr(workers, "buffers"):
            workers.buffers = [np.empty(INITIAL_CAPACITY, dtype) for dtype in (CANDIDATE, OCCURRENCE, NODE, np.uint32)]
            workers.stack = new_stack(workers.buffers)
        budget, credit = job.max_patterns - sum(found), max(sum(credits), 0)
        while True:
            goal, items = np.array([(*terms, budget, credit, penalty, 0, 0, 0, 0)], _GOAL), frequent[part[0] : part[1]]
            stack, prefix = workers.stack
            status = _search(
                timelines, roots, items[:0] if is_over.is_set() else items, stack, prefix, goal, job.cancelled
            )
            if status < CANDIDATES_FULL:
                break
            full = workers.buffers[status - CANDIDATES_FULL]
            job.check_memory(4 * full.nbytes)
            workers.buffers[status - CANDIDATES_FULL] = np.empty(4 * len(full), full.dtype)
            workers.stack = new_stack(workers.buffers)
        if status == REDUNDANT:
            raise RedundancyError("many sequences are not closed", "search for the closed ones directly")
        found.append(int(goal["kept"][0]))
        credits.append(int(goal["credit"][0]) - credit)
        job.check_patterns(sum(found), "sequences")
        return Grown(stack.nodes[: goal["size"][0]].view(np.int32).copy().view(NODE), int(goal["missed"][0]))

    parts = [(0, len(frequent))] if wanted.top else job.ranges(len(frequent), 1, per_thread=32)
    try:
        pieces = job.map("searching sequences", explore, parts)
    finally:
        is_over.set()  # After an error in one thread, the others would go on with the remaining parts.
    return Grown(joined([piece.nodes for piece in pieces]), max(piece.missed for piece in pieces))


@kernel
def _search(
    timelines: Timelines,
    roots: Roots,
    items: Array,
    stack: SequenceStack,
    prefix: Prefix,
    goals: Array,
    cancelled: Array,
) -> int:
    goal, levels, allowed = goals[0], stack.levels, stack.allowed
    for item in items:
        if allowed.strict and not child_of(allowed.trie, 0, 2 * item + 1):
            continue
        first = stack.candidates[0]
        first.step, first.count = 2 * item + 1, roots.counts[item]
        first.start, first.end = roots.starts[item], roots.starts[item + 1]
        levels[0].next, levels[0].end, levels[0].used = 0, 1, 1
        depth = 0
        while depth >= 0 and not cancelled[0]:
            level = levels[depth]
            if level.next == level.end:
                if depth and stack.nodes[goal.size - 1].count == 0:  # It leads to nothing that is kept.
                    goal.size -= 1
                depth -= 1
                continue
            candidate, child = stack.candidates[level.next], levels[depth + 1]
            level.next += 1
            if candidate.count < goal.min_count:
                continue
            if goal.kept > goal.budget:
                return TOO_MANY
            if goal.size == len(stack.nodes):
                return NODES_FULL
            goal.credit += candidate.count * (1 - goal.penalty * (candidate.count == level.count))
            if goal.credit < 0:
                return REDUNDANT
            child.step, child.count, child.start, child.stop = (
                candidate.step,
                candidate.count,
                candidate.start,
                candidate.end,
            )
            child.elements, child.before = level.elements + (child.step & 1), depth if child.step & 1 else level.before
            child.next = child.end = level.end
            child.used, child.copied = level.used, level.copied
            occurrences = (stack.occurrences if depth else roots.occurrences)[child.start : child.stop]
            if goal.kind and has_insertion(timelines, prefix, occurrences, depth + 1, child.count, np.bool_(True)):
                continue
            depth += 1
            may_grow = depth < min(allowed.most, goal.max_items)
            if depth < allowed.strict:
                child.node = child_of(allowed.trie, level.node, child.step)
                may_grow &= (
                    child.node + 1 < len(allowed.trie.nodes) and allowed.trie.parents[child.node + 1] == child.node
                )
            if may_grow:
                status = extend(timelines, occurrences, stack, goal, depth)
                if status != DONE:
                    return status
            is_kept = True
            if goal.kind:
                needed = child.count if goal.kind == _CLOSED else goal.min_count
                for number in range(child.next, child.end):
                    is_kept &= stack.candidates[number].count < needed
                is_kept = is_kept and not has_insertion(timelines, prefix, occurrences, depth, needed, np.bool_(False))
            _record(stack, goal, child, depth, is_kept)
    return DONE


@inline
def _record(stack: SequenceStack, goal: Any, level: Any, length: int, is_kept: bool) -> None:
    node = stack.nodes[goal.size]
    node.item, node.length, node.count = level.step, length, level.count * is_kept
    goal.size += 1
    goal.kept += is_kept
    if goal.top and is_kept and level.elements >= goal.min_elements and length >= goal.min_items:
        # Ties go to the earlier pattern, so once k are in hand a newcomer must beat the last of them.
        stack.histogram[level.count] += 1
        goal.above += 1
        while goal.above >= goal.top:
            goal.above -= stack.histogram[goal.min_count]
            goal.min_count += 1

"""Frequent sequences by growing prefixes depth first, as in PrefixSpan (Pei et al., 2001).

A prefix of a frequent pattern is frequent under any limits on gaps, and nothing else is used to prune.
"""

import threading
from typing import Any

import numpy as np

from mql.kernels.forests import joined
from mql.kernels.itemsets.model import NODE, UNBOUNDED
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import Links
from mql.kernels.sequences.extension import (
    CANDIDATE,
    CANDIDATES_FULL,
    DONE,
    LEVEL,
    NO_GROUP,
    NODES_FULL,
    TALLY,
    TOO_MANY,
    Guide,
    Stack,
    extend,
)
from mql.kernels.sequences.forest import Trie, child_of
from mql.kernels.sequences.model import OCCURRENCE, Timelines, Wanted
from mql.kernels.sequences.occurrences import Roots

INITIAL_ROOM = 1 << 16

_GOAL = np.dtype(
    [(name, np.int64) for name in ("min_count", "min_elements", "max_elements", "top", "budget", "size", "above")]
)


def grow(job: Job, timelines: Timelines, roots: Roots, wanted: Wanted, guide: Guide | None = None) -> Array:
    """The forest of the frequent patterns, without its root."""
    guide = guide or Guide(Trie(*np.zeros((len(Trie._fields), 2), np.int64)), 0, UNBOUNDED)
    frequent = np.flatnonzero(roots.counts >= wanted.min_count)
    longest = int(np.bincount(timelines.elements["group"][timelines.element_of]).max(initial=0))
    conflicts, workers, found = wanted.conflicts or Links.none(len(roots.counts)), threading.local(), [0]

    def explore(part: tuple[int, int]) -> Array:
        if not hasattr(workers, "room"):
            workers.room = [np.empty(INITIAL_ROOM, dtype) for dtype in (CANDIDATE, OCCURRENCE, NODE, np.uint32)]
        budget = job.max_patterns - sum(found)
        while True:
            goal = np.array(
                [(wanted.min_count, wanted.min_elements, wanted.max_elements, wanted.top, budget, 0, 0)], _GOAL
            )
            tallies = np.zeros(2 * len(roots.counts), TALLY)
            tallies["group"] = NO_GROUP
            histogram = np.zeros(roots.counts.max(initial=0) + 2 if wanted.top else 0, np.int64)
            touched = np.empty(len(tallies) + 1, np.uint32)
            stack = Stack(guide, np.empty(longest + 2, LEVEL), tallies, touched, conflicts, histogram, *workers.room)
            status = _search(timelines, roots, frequent[part[0] : part[1]], stack, goal, job.cancelled)
            if status < CANDIDATES_FULL:
                break
            full = workers.room[status - CANDIDATES_FULL]
            job.check_memory(4 * full.nbytes)
            workers.room[status - CANDIDATES_FULL] = np.empty(4 * len(full), full.dtype)
        found.append(int(goal["size"][0]))
        job.check_patterns(sum(found), "sequences")
        return stack.nodes[: goal["size"][0]].view(np.int32).copy().view(NODE)

    parts = [(0, len(frequent))] if wanted.top else job.ranges(len(frequent), 1, per_thread=32)
    return joined(job.map("searching sequences", explore, parts))


@kernel
def _search(timelines: Timelines, roots: Roots, items: Array, stack: Stack, goals: Array, cancelled: Array) -> int:
    goal, levels, guide = goals[0], stack.levels, stack.guide
    for item in items:
        if guide.strict and not child_of(guide.trie, 0, 2 * item + 1):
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
            may_grow = depth + 1 < guide.most
            if depth + 1 < guide.strict:
                child.node = child_of(guide.trie, level.node, np.int64(candidate.step))
                may_grow = guide.trie.starts[child.node] < guide.trie.starts[child.node + 1]
            if may_grow and candidate.count >= goal.min_count:
                occurrences = (stack.occurrences if depth else roots.occurrences)[candidate.start : candidate.end]
                status = extend(timelines, occurrences, stack, goal, depth + 1)
                if status != DONE:
                    return status
                depth += 1
    return DONE


@inline
def _record(stack: Stack, goal: Any, candidate: Any, length: int, elements: int) -> None:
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

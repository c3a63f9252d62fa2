"""Frequent, closed and maximal itemsets by one depth-first search. The items' subtrees are independent tasks.

`covers.py` finds each itemset's extensions, and `closure.py` judges them.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.itemsets.closure import close, conflicts_with_lower, drop_conflicting, is_witnessed, take_witnesses
from mql.kernels.itemsets.covers import (
    BITS_FULL,
    CANDIDATE,
    CANDIDATES_FULL,
    DONE,
    LEVEL,
    LISTS_FULL,
    NODES_FULL,
    TOO_MANY,
    ItemsetStack,
    compact,
    extend_by_bits,
    extend_by_lists,
)
from mql.kernels.itemsets.index import END, Index, bitset_index, list_index, words_for
from mql.kernels.itemsets.model import NODE, UNBOUNDED, Baskets, ItemCounts, Kind, WantedItemsets
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import Links

INITIAL_CAPACITY = 1 << 18
# Reading one item of a basket takes about as long as intersecting this many words.
WORDS_PER_ITEM = 4
# Looking an item up in a long row takes about as long as reading so many.
READS_PER_LOOK_UP, MOST_SKIPPED = 4, 1024
# A cover is dense with so many ones in each word, and in so many words. Its witnesses are then only tested, and not
# intersected. Below any other cover, the bitsets are compacted.
ONES_A_WORD, LEAST_LAZY_WIDTH = 6, 16
# When every frequent item is in this share of the baskets, projecting on it would hardly shrink the bitsets.
DENSE_SHARE = 0.25

_ALL = int(Kind.ALL)
_GOAL = np.dtype(
    [(name, np.int64) for name in ("kind", "min_count", "min_length", "max_length", "top", "budget")]
    + [(name, np.int64) for name in ("size", "found", "above")]  # The state of the output.
)


class _Output(NamedTuple):
    nodes: Array
    histogram: Array  # Itemsets found so far, by count. Only a top-k search keeps it.


def search(
    job: Job,
    baskets: Baskets,
    counted: ItemCounts,
    ranked: Array,
    addable: int,
    wanted: WantedItemsets,
    conflicts: Links,
) -> list[Array]:
    """The forest, in pieces, of the itemsets of the first `addable` ranks. Later ranks are only witnesses."""
    counts = counted.counts[ranked]
    index = (bitset_index if suits_bitsets(counts, baskets) else list_index)(job, baskets, counted, ranked)
    workers = threading.local()
    found: list[int] = []

    def explore(ranks: tuple[int, int]) -> Array:
        if not hasattr(workers, "own"):
            workers.own = SearchBuffers(job, index, counts, baskets.size, conflicts)
        # A top-k search keeps only k, though it meets more on the way.
        budget = UNBOUNDED if wanted.top else job.max_patterns - sum(found)
        nodes, number = _explore(workers.own, wanted, ranks, budget)
        if not wanted.top:
            found.append(number)
            job.check_patterns(sum(found), "itemsets")
            job.check_memory(2 * sum(found) * NODE.itemsize)
        return nodes

    # A top-k search raises its threshold as it goes, which works best in one pass from the commonest item.
    parts = [(0, addable)] if wanted.top else job.ranges(addable, 1, per_thread=24)
    return job.map("searching itemsets", explore, parts)


def suits_bitsets(counts: Array, baskets: Baskets) -> bool:
    """Whether the covers of items with these counts are to be bitsets from the start."""
    return bool(counts.min() >= DENSE_SHARE * baskets.size)


class SearchBuffers:
    """A thread's stack and nodes. When a kernel finds a buffer too small, it grows and the part starts again."""

    def __init__(self, job: Job, index: Index, counts: Array, basket_count: int, conflicts: Links) -> None:
        self.job, self.index, self.counts = job, index, counts
        self.basket_count, self.conflicts = basket_count, conflicts
        self.spare_words = words_for(basket_count)
        # By the status with which a kernel says that each is full.
        self.buffers = {
            CANDIDATES_FULL: np.empty(len(counts) + INITIAL_CAPACITY, CANDIDATE),
            LISTS_FULL: np.empty(INITIAL_CAPACITY, np.uint32),
            BITS_FULL: np.empty(self.spare_words + INITIAL_CAPACITY, np.uint64),
            NODES_FULL: np.empty(INITIAL_CAPACITY, NODE),
        }
        self.stack = self._new_stack()

    def start(self, ranks: tuple[int, int]) -> None:
        """At the empty itemset, with this range of ranks to try."""
        root = (0, *ranks, len(self.counts), 0, self.basket_count, self.index.width, 1, self.spare_words, 0, 0)
        self.stack.levels[0] = root

    def grow(self, status: int) -> None:
        full = self.buffers[status]
        self.job.check_memory(4 * full.nbytes)
        self.buffers[status] = np.empty(4 * len(full), full.dtype)
        self.stack = self._new_stack()

    def _new_stack(self) -> ItemsetStack:
        ranks, mean_length = len(self.counts), len(self.index.rows) // max(self.basket_count, 1)
        candidates = self.buffers[CANDIDATES_FULL]
        roots: Array = candidates[:ranks]
        roots["item"], roots["count"], roots["at"] = np.arange(ranks), self.counts, self.index.at
        return ItemsetStack(
            levels=np.empty(ranks + 2, LEVEL),
            path=np.empty(ranks + 1, np.uint32),
            candidates=candidates,
            lists=self.buffers[LISTS_FULL],
            bits=self.buffers[BITS_FULL],
            counts=np.zeros(ranks, np.int32),
            touched=np.empty(ranks + 1, np.uint32),
            cursors=np.zeros(ranks, np.uint64),
            words_per_item=WORDS_PER_ITEM,
            conflicts=self.conflicts,
            marks=np.zeros(ranks + 1, np.int64),
            skipped=np.empty(MOST_SKIPPED + 1, np.int64),
            reads_per_basket=READS_PER_LOOK_UP * mean_length,
            ones_a_word=ONES_A_WORD,
            least_lazy_width=LEAST_LAZY_WIDTH,
        )


def _explore(own: SearchBuffers, wanted: WantedItemsets, ranks: tuple[int, int], budget: int) -> tuple[Array, int]:
    terms = (wanted.kind, wanted.min_count, wanted.min_length, wanted.max_length, wanted.top, budget, 0, 0, 0)
    while True:
        own.start(ranks)
        stack = own.stack._replace(least_lazy_width=UNBOUNDED) if len(own.conflicts.targets) else own.stack
        goal = np.array([terms], _GOAL)
        histogram = np.zeros(own.counts.max() + 2 if wanted.top else 0, np.int64)
        output = _Output(own.buffers[NODES_FULL], histogram)
        status = _search(own.index, stack, goal, output, own.job.cancelled)
        if status not in own.buffers:
            return output.nodes[: goal["size"][0]].view(np.int32).copy().view(NODE), int(goal["found"][0])
        own.grow(status)


@kernel
def _search(index: Index, stack: ItemsetStack, goals: Array, output: _Output, cancelled: Array) -> int:
    goal, depth = goals[0], 0
    while depth >= 0 and not cancelled[0]:
        level, child = stack.levels[depth], stack.levels[depth + 1]
        if level.next == level.stop:
            if goal.found == level.found:  # This branch had no result, so drop the nodes that led into it.
                goal.size = level.node
            depth -= 1
            continue
        chosen = level.next
        level.next += 1
        candidate = stack.candidates[chosen]
        longest = level.length + 1 + chosen - level.first
        if candidate.count < goal.min_count or (goal.kind == _ALL and longest < goal.min_length):
            continue
        if goal.found > goal.budget:
            return TOO_MANY

        perfect = depth > 0 and candidate.count == level.count and not conflicts_with_lower(stack, candidate.item)
        if (
            perfect
            and goal.kind == _ALL
            and goal.min_length <= level.length
            and longest <= goal.max_length
            and not goal.top
        ):
            if 2 * goal.size - level.node > len(output.nodes):
                return NODES_FULL
            _repeat_branch(goal, output.nodes, level.node, candidate.item)
            continue

        stack.path[level.length] = candidate.item
        child.length, child.count = level.length + 1, candidate.count
        child.first = child.next = child.end = level.end
        child.lists_end, child.bits_end = level.lists_end, level.bits_end
        child.node, child.found = goal.size, goal.found
        status = DONE
        if goal.kind != _ALL or (chosen > level.first and child.length < goal.max_length):
            if level.width:
                bits = stack.bits if depth else index.bits
                is_dense = candidate.count >= stack.ones_a_word * max(level.width, stack.least_lazy_width)
                is_lazy = goal.kind != _ALL and depth > 0 and is_dense and level.width >= stack.least_lazy_width
                if is_lazy and child.end + level.end - level.first > len(stack.candidates):
                    return CANDIDATES_FULL
                if is_lazy and is_witnessed(stack, level, chosen, child):
                    continue
                end = chosen if goal.kind == _ALL or is_lazy else level.end
                status = extend_by_bits(bits, stack, level, chosen, end, goal.min_count, child)
                if is_lazy and status == DONE and not take_witnesses(stack, goal, level, chosen, child):
                    continue
                if not is_dense and status == DONE:
                    compact(bits[candidate.at :], stack.bits, stack.candidates[child.first : child.end], child)
            else:
                lists = stack.lists if depth else index.lists
                cover = lists[candidate.at : candidate.at + candidate.count]
                below = candidate.item if goal.kind == _ALL else END
                status = extend_by_lists(index, stack, cover, below, goal.min_count, child)
        if status != DONE:
            return status
        if len(stack.conflicts.targets):
            drop_conflicting(stack, child, level.length if level.width else 0)

        child.stop = child.end
        count = child.count if goal.kind == _ALL else close(stack, goal, candidate.item, child)
        if count < 0 or child.length > goal.max_length:
            continue
        if goal.size + child.length - level.length > len(output.nodes):
            return NODES_FULL
        _record(goal, output, stack.path, level.length, child.length, count)
        depth += 1
    return DONE


@inline
def _record(goal: Any, output: _Output, path: Array, recorded: int, length: int, count: int) -> None:
    """Add the new end of the path to the forest. A count of 0, or too short a path, makes it a mere step."""
    for at in range(recorded, length):
        node = output.nodes[goal.size]
        node.item, node.length, node.count = path[at], at + 1, 0
        goal.size += 1
    if count == 0 or length < goal.min_length:
        return
    output.nodes[goal.size - 1].count = count
    goal.found += 1
    if goal.top:
        # Ties go to the earlier itemset, so once k are in hand a newcomer must beat the last of them.
        output.histogram[count] += 1
        goal.above += 1
        while goal.above >= goal.top:
            goal.above -= output.histogram[goal.min_count]
            goal.min_count += 1


@inline
def _repeat_branch(goal: Any, nodes: Array, start: int, item: int) -> None:
    """An item in all of an itemset's baskets changes no count: its branch repeats the itemset's so far."""
    old, new = nodes[start : goal.size], nodes[goal.size :]
    for at in range(len(old)):
        new[at].item, new[at].length, new[at].count = old[at].item, old[at].length + 1, old[at].count
    new[0].item = item
    goal.size += len(old)
    goal.found += len(old)

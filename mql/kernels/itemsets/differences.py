"""Contrast sets (Bay and Pazzani, 2001) by a depth-first search with optimistic estimates (Wrobel, 1997).

An itemset's *score* is its difference as a whole number: count * other_size - other_count * size, or with MEASURE
value - other_value. Its `rise` and `fall` bound the score of every superset, from above and below. So an itemset that
the search has dropped has no wanted superset, and `beats_subsets` can take a missing subset for a failed test.
"""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.forests import joined
from mql.kernels.intrinsics import LANES, intersect, popcount
from mql.kernels.itemsets.closure import drop_conflicting
from mql.kernels.itemsets.covers import (
    BITS_FULL,
    CANDIDATE,
    DONE,
    LISTS_FULL,
    NODES_FULL,
    TOO_MANY,
    ItemsetStack,
    compact,
    extend_by_bits,
    extend_by_lists,
)
from mql.kernels.itemsets.depth_first import SearchBuffers, suits_bitsets
from mql.kernels.itemsets.index import END, Index, bitset_index, count_items, list_index
from mql.kernels.itemsets.model import NODE, UNBOUNDED
from mql.kernels.itemsets.sides import (
    FALL,
    HOLDS,
    OTHER,
    OTHER_VALUE,
    RISE,
    VALUE,
    RankedAmounts,
    SidedBaskets,
    add_amounts,
    count_by_side,
    in_order,
    ranked_amounts,
)
from mql.kernels.itemsets.subsets import ItemsetTable, look_up
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job, LimitError
from mql.kernels.links import Links

# Beyond any score.
NEVER = 2**62
# Few of the itemsets that the search looks at are kept, so max_patterns alone would not end it soon. It may take so
# many steps for each pattern allowed, and for each entry of the baskets. A step judges an itemset, or reads amounts.
STEPS_A_PATTERN, STEPS_AN_ENTRY, READS_A_STEP = 8, 50, 8
# However low max_patterns is, it may hold so many itemsets on the way.
FEWEST_ALLOWED = 1_000_000

# The columns of a node's figures. The count is that of the side where the condition holds.
COUNT, SCORE, OWN_VALUE, IS_WANTED = range(4)
_FIGURES = np.dtype((np.int64, 4))
# Beside each candidate. `best` is the highest absolute score among it and those of its subsets that were at hand.
_STANDING = np.dtype([(name, np.int64) for name in ("count", "score", "value", "best", "is_wanted", "is_open")])
_GOAL = np.dtype(
    [(name, np.int64) for name in ("is_all", "min_length", "max_length", "rise", "fall", "is_by_cover", "split")]
    + [(name, np.int64) for name in ("other_row", "most_nodes", "most_steps", "size", "found", "steps")]
)


@dataclass(frozen=True)
class WantedDifferences:
    """Those whose score is at least `rise`, or at most `-fall`."""

    is_all: bool
    min_length: int = 1
    max_length: int = UNBOUNDED
    rise: int = 0
    fall: int = 0


class Thresholds(NamedTuple):
    """For each item and side: the number of baskets, and the count that meets SUPPORT. They differ by partition."""

    sizes: Array
    min_counts: Array

    def of(self, items: Array) -> "Thresholds":
        return Thresholds(self.sizes[items], self.min_counts[items])


class _Problem(NamedTuple):
    covers: Index
    thresholds: Thresholds
    amounts: RankedAmounts
    # With MEASURE, the basket of each place in the index's rows.
    basket_at: Array


class _Scratch(NamedTuple):
    standings: Array
    # For each level with bitsets, the first bit of the other side.
    splits: Array
    sums: Array
    is_taken: Array
    nodes: Array
    figures: Array


def search(
    job: Job,
    given: SidedBaskets,
    ranked: Array,
    base: Array,
    thresholds: Thresholds,
    wanted: WantedDifferences,
    conflicts: Links,
) -> tuple[Array, Array]:
    """A forest, with its root, and each node's figures. Those that are wanted must still pass `beats_subsets`.

    Every basket holds the items of `base`, whose amounts count for every itemset.
    """
    rank_count, pieces = len(ranked), [(np.zeros(1, NODE), np.zeros(1, _FIGURES))]
    ranks = np.full(len(thresholds.sizes) + 1, -1, np.int32)
    ranks[ranked], ranks[base] = np.arange(rank_count), -1 if given.amounts is None else rank_count
    baskets, split, origins = in_order(given, ranks)
    sides = (np.arange(baskets.size) >= split).astype(np.int8)
    counts, own = count_by_side(baskets, sides, rank_count + 1)[:-1], thresholds.of(ranked)
    if not counts.any() or wanted.max_length < 1:
        return pieces[0]

    amounts, sums, totals = RankedAmounts.none(), np.empty((0, 4), np.int64), counts.sum(axis=1)
    if given.amounts is not None and given.rows is not None:
        job.check_memory(100 * len(origins), "mine fewer rows, or raise SUPPORT")
        carried = given.rows[origins], given.amounts[origins]
        amounts, sums = ranked_amounts(baskets, split, *carried, rank_count, wanted.max_length)
    nothing = np.empty(0, np.uint32)
    index = Index(np.zeros(rank_count, np.int64), nothing, nothing, np.empty(0, np.uint64), 0)
    if wanted.max_length > 1:
        is_dense = not len(sums) and suits_bitsets(totals, baskets)
        counted = count_items(job, baskets, rank_count + 1)
        index = (bitset_index if is_dense else list_index)(job, baskets, counted, np.arange(rank_count))
    basket_at = np.cumsum(index.rows[: None if len(sums) else 0] == END, dtype=np.int32)
    problem = _Problem(index, own, amounts, basket_at)

    goal, allowed = np.zeros(1, _GOAL), max(job.max_patterns, FEWEST_ALLOWED)
    for name in ("is_all", "min_length", "max_length", "rise", "fall"):
        goal[name] = getattr(wanted, name)
    goal["is_by_cover"], goal["split"] = not amounts.values.any(), split
    goal["other_row"] = counts[:, HOLDS].sum() + split
    goal["most_nodes"], goal["most_steps"] = allowed, STEPS_A_PATTERN * allowed + STEPS_AN_ENTRY * len(baskets.items)
    roots, standings = np.zeros(rank_count, CANDIDATE), np.zeros(rank_count, _STANDING)
    roots["item"], roots["count"], standings["count"] = np.arange(rank_count), totals, counts[:, HOLDS]
    standings["best"] = -1
    if len(base) and not wanted.is_all:  # The base alone is a subset of every itemset.
        terms = [split * own.sizes[0, OTHER], (baskets.size - split) * own.sizes[0, HOLDS]]
        terms = [some.sum() for some in np.split(amounts.baskets[:, 0], [split])] if len(sums) else terms
        standings["best"] = abs(terms[HOLDS] - terms[OTHER])
    _judge_roots(goal, own, roots, sums, standings)
    workers, lock = threading.local(), threading.Lock()

    def explore(part: tuple[int, int]) -> tuple[Array, Array]:
        if not hasattr(workers, "own"):
            workers.own = _Worker(SearchBuffers(job, index, totals, baskets.size, conflicts), problem, standings)
        nodes, figures, steps = workers.own.explore(part, goal)
        with lock:
            goal["most_nodes"] -= len(nodes)
            goal["most_steps"] -= steps
        if goal["most_nodes"][0] < 0 or goal["most_steps"][0] < 0:
            message = f"the search must look at too many itemsets for max_patterns, which is {job.max_patterns:,}"
            raise LimitError(message, f"{job.ways_out}; or SET max_patterns higher")
        job.check_memory(3 * (allowed - goal["most_nodes"][0]) * (NODE.itemsize + _FIGURES.itemsize))
        return nodes, figures

    parts = job.ranges(rank_count, 1, per_thread=24) if wanted.max_length > 1 else [(0, rank_count)]
    pieces += job.map("searching differences", explore, parts)
    return joined([nodes for nodes, _ in pieces]), np.concatenate([figures for _, figures in pieces])


class _Worker:
    """A thread's buffers, with a standing beside each candidate and figures beside each node."""

    def __init__(self, own: SearchBuffers, problem: _Problem, standings: Array) -> None:
        self.own, self.problem, self.standings = own, problem, standings
        self._allocate()

    def explore(self, ranks: tuple[int, int], wanted: Array) -> tuple[Array, Array, int]:
        own = self.own
        while True:
            own.start(ranks)
            goal = wanted.copy()
            status = _search(self.problem, self.stack, self.scratch, goal, own.job.cancelled)
            if status not in own.buffers:
                size = goal["size"][0]
                return joined([self.scratch.nodes[:size]]), self.scratch.figures[:size].copy(), int(goal["steps"][0])
            own.job.check_memory(4 * len(own.buffers[status]) * (8 if status in (LISTS_FULL, BITS_FULL) else 64))
            own.grow(status)
            self._allocate()

    def _allocate(self) -> None:
        ranks, stack, nodes = len(self.standings), self.own.stack, self.own.buffers[NODES_FULL]
        standings, has_amounts = np.empty(len(stack.candidates), _STANDING), len(self.problem.amounts.starts) > 0
        standings[:ranks] = self.standings
        # Amounts are found by way of the baskets, which only covers that stay lists still name.
        self.stack = stack._replace(words_per_item=0) if has_amounts else stack
        self.scratch = _Scratch(
            standings=standings,
            splits=np.empty(ranks + 2, np.int64),
            sums=np.empty((ranks * has_amounts, 4), np.int64),
            is_taken=np.zeros(self.problem.amounts.rows.max(initial=0) + 1, bool),
            nodes=nodes,
            figures=np.empty(len(nodes), _FIGURES),
        )


@kernel
def _judge_roots(goals: Array, thresholds: Thresholds, roots: Array, sums: Array, standings: Array) -> None:
    for rank in range(len(roots)):
        _judge(goals[0], thresholds, roots[rank], sums, np.int64(1), standings[rank])


@inline
def _judge(goal: Any, thresholds: Thresholds, candidate: Any, sums: Array, length: Any, own: Any) -> None:
    """Complete a standing that has the count, and the best of some proper subsets."""
    rank, count, other_count = np.uint32(candidate.item), own.count, candidate.count - own.count
    if len(sums):
        own.value, own.score = sums[rank, VALUE], sums[rank, VALUE] - sums[rank, OTHER_VALUE]
        rise, fall = sums[rank, RISE], sums[rank, FALL]
    else:
        rise, fall = count * thresholds.sizes[rank, OTHER], other_count * thresholds.sizes[rank, HOLDS]
        own.value, own.score = 0, rise - fall
    is_frequent = (count >= thresholds.min_counts[rank, HOLDS]) | (other_count >= thresholds.min_counts[rank, OTHER])
    is_large = (own.score >= goal.rise) | (-own.score >= goal.fall)
    own.is_wanted = is_frequent & is_large & (abs(own.score) > own.best) & (length >= goal.min_length)
    own.best = -1 if goal.is_all else max(own.best, abs(own.score))
    can_rise = (rise > own.best) & ((rise >= goal.rise) | (goal.fall <= 0))
    can_fall = (fall > own.best) & ((fall >= goal.fall) | (goal.rise <= 0))
    own.is_open = is_frequent & (can_rise | can_fall) & (length < goal.max_length)


@kernel
def _search(problem: _Problem, stack: ItemsetStack, scratch: _Scratch, goals: Array, cancelled: Array) -> int:
    goal, index, depth = goals[0], problem.covers, 0
    scratch.splits[0] = goal.split
    while depth >= 0 and not cancelled[0]:
        level, child = stack.levels[depth], stack.levels[depth + 1]
        if level.next == level.stop:
            if goal.is_all and goal.found == level.found:  # No result needs this branch, even as subsets.
                goal.size = level.node
            depth -= 1
            continue
        chosen = level.next
        level.next += 1
        candidate, own = stack.candidates[chosen], scratch.standings[chosen]
        if not (own.is_wanted or own.is_open):
            continue
        if goal.size > goal.most_nodes or goal.steps > goal.most_steps:
            return TOO_MANY
        if goal.size == len(scratch.nodes):
            return NODES_FULL
        child.length, child.count, child.node, child.found = depth + 1, candidate.count, goal.size, goal.found
        node, figures = scratch.nodes[goal.size], scratch.figures[goal.size]
        node.item, node.length, node.count = candidate.item, child.length, candidate.count
        figures[COUNT], figures[SCORE] = own.count, own.score
        figures[OWN_VALUE], figures[IS_WANTED] = own.value, own.is_wanted
        goal.size += 1
        goal.found += own.is_wanted
        if not own.is_open or chosen == level.first:
            continue

        stack.path[depth] = candidate.item
        child.first = child.next = child.end = level.end
        child.lists_end, child.bits_end = level.lists_end, level.bits_end
        min_count = _least_count(goal, problem.thresholds, candidate.item, own.best, len(scratch.sums))
        bits, lists = stack.bits if depth else index.bits, stack.lists if depth else index.lists
        cover = lists[candidate.at : candidate.at + candidate.count]
        if level.width:
            status = extend_by_bits(bits, stack, level, chosen, chosen, min_count, child)
        else:
            status = extend_by_lists(index, stack, cover, candidate.item, min_count, child)
        if status != DONE:
            return status
        if len(stack.conflicts.targets):
            drop_conflicting(stack, child, level.length)
        scratch.splits[depth + 1] = scratch.splits[depth] if level.width else own.count
        if len(scratch.sums) and child.end > child.first:
            goal.steps += _sum_amounts(problem, stack, scratch, cover, own.count, child) // READS_A_STEP
        _keep_promising(problem.thresholds, stack, scratch, goal, level, chosen, child)
        if level.width and candidate.count < stack.ones_a_word * max(level.width, stack.least_lazy_width):
            compact(bits[candidate.at :], stack.bits, stack.candidates[child.first : child.end], child)
            if child.width != level.width:
                scratch.splits[depth + 1] = own.count
        child.stop = child.end
        depth += 1
    return DONE


@inline
def _least_count(goal: Any, thresholds: Thresholds, rank: int, best: int, has_amounts: int) -> int:
    """No extension that is in fewer baskets of both sides together is worth a look."""
    rising, falling = thresholds.min_counts[rank, HOLDS], thresholds.min_counts[rank, OTHER]
    frequent = min(rising, falling)
    if has_amounts:
        return int(frequent)
    rising = max(best, goal.rise - 1 if goal.fall > 0 else -1) // thresholds.sizes[rank, OTHER] + 1
    falling = max(best, goal.fall - 1 if goal.rise > 0 else -1) // thresholds.sizes[rank, HOLDS] + 1
    return int(max(frequent, min(rising, falling)))


@helper
def _sum_amounts(
    problem: _Problem, stack: ItemsetStack, scratch: _Scratch, cover: Array, count: int, child: Any
) -> int:
    """The sums of the child's candidates. Those of other ranks are left as rubbish. Returns the entries read."""
    for candidate in stack.candidates[child.first : child.end]:
        for column in range(4):
            scratch.sums[candidate.item, column] = 0
    read, path = 0, stack.path[: child.length]
    for number in range(len(cover)):
        side = int(np.int64(number >= count))
        read += add_amounts(
            problem.amounts, problem.basket_at[cover[number]], side, path, scratch.is_taken, scratch.sums
        )
    return read


@helper
def _keep_promising(
    thresholds: Thresholds, stack: ItemsetStack, scratch: _Scratch, goal: Any, level: Any, chosen: int, child: Any
) -> None:
    """Judge the child's candidates. Each is the union of the chosen one and a sibling, so both must be open."""
    candidates, standings, kept, sibling = stack.candidates, scratch.standings, child.first, level.first
    goal.steps += child.end - child.first
    for at in range(child.first, child.end):
        candidate = candidates[at]
        if level.length == 0:
            sibling = candidate.item
        while candidates[sibling].item < candidate.item:
            sibling += 1
        if candidates[sibling].item != candidate.item or not standings[sibling].is_open:
            continue
        # An item that loses no basket changes no score, here or in any superset.
        if goal.is_by_cover and not goal.is_all and candidate.count == min(child.count, candidates[sibling].count):
            continue
        own = standings[kept]
        if child.width:
            own.count = _ones_before(stack.bits, candidate.at, scratch.splits[child.length])
        else:
            own.count = _places_before(stack.lists[candidate.at : candidate.at + candidate.count], goal.other_row)
        own.best = max(standings[chosen].best, standings[sibling].best)
        _judge(goal, thresholds, candidate, scratch.sums, child.length + 1, own)
        candidates[kept] = candidate
        kept += own.is_wanted | own.is_open
    child.end = kept


@inline
def _ones_before(bits: Array, at: int, end: int) -> int:
    whole = (end >> 6) // LANES * LANES
    ones = intersect(bits, at, at, bits, at, whole)
    for word in range(whole, end >> 6):
        ones += popcount(bits[at + word])
    if end & 63:
        ones += popcount(bits[at + (end >> 6)] << np.uint64(64 - (end & 63)))
    return ones


@inline
def _places_before(cover: Array, end: int) -> int:
    low, high = 0, len(cover)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if cover[middle] < end else (low, middle)
    return low


def beats_subsets(job: Job, table: ItemsetTable, scores: Array, is_wanted: Array) -> Array:
    """True for each wanted node whose absolute score is above that of every non-empty proper subset."""
    passes, best = is_wanted.copy(), np.abs(scores)
    is_needed, subsets = np.zeros(len(best), bool), np.empty(len(table.ranked), np.int64)
    job.run("comparing itemsets", lambda: _test_subsets(table, best, passes, is_needed, subsets, job.cancelled))
    return passes


@kernel
def _test_subsets(
    table: ItemsetTable, best: Array, passes: Array, is_needed: Array, subsets: Array, cancelled: Array
) -> None:
    """Most fail against a subset with one item less. Only the subsets of the others have their `best` worked out."""
    for node in range(len(best) - 1, 0, -1):
        if (passes[node] or is_needed[node]) and not cancelled[0]:
            passes[node] &= best[node] > _best_below(table, node, best, subsets)
            is_needed[node] |= passes[node]
            for subset in subsets[: table.nodes[node].length if is_needed[node] else 0]:
                is_needed[subset] = True
    for node in range(1, len(best)):
        if is_needed[node] and not cancelled[0]:
            below = _best_below(table, node, best, subsets)
            passes[node] &= best[node] > below
            best[node] = max(best[node], below)


@helper
def _best_below(table: ItemsetTable, node: int, best: Array, subsets: Array) -> int:
    """Of the subsets with one item less, whose nodes go into `subsets`."""
    length, key, at, highest = table.nodes[node].length, np.uint64(0), node, -1
    for place in range(length):
        subsets[place] = table.nodes[at].item
        key ^= table.item_keys[subsets[place]]
        at = table.parents[at]
    for place in range(length):
        slot = look_up(table.slots, key ^ table.item_keys[subsets[place]])
        subsets[place] = slot.node
        if length > 1:
            highest = max(highest, best[slot.node] if slot.count else NEVER)
    return highest


def linked(nodes: Array, ranked: Array) -> ItemsetTable:
    """A table that can be spelt, though nothing can be looked up in it."""
    parents, nothing = np.empty(len(nodes), np.int32), np.empty(0, np.uint64)
    _link(nodes, np.zeros(len(ranked) + 2, np.int32), parents)
    return ItemsetTable(nodes, ranked, parents, nothing, nothing, 0)


@kernel
def _link(nodes: Array, path: Array, parents: Array) -> None:
    for at in range(len(nodes)):
        parents[at], path[nodes[at].length + 1] = path[nodes[at].length], at

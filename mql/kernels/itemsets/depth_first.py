"""Frequent, closed and maximal itemsets by one depth-first search. The items' subtrees are independent tasks.

An itemset's *cover* is the set of baskets that hold it. While covers are sparse they are lists, and extensions are
found by reading the covered baskets: the occurrence deliver of LCM (Uno, Kiyomi and Arimura, 2004). Once it is cheaper
they become bitsets over just those baskets, and extensions are found by intersecting siblings, as in Eclat (Zaki,
2000). No FP-tree is built.

Closed and maximal itemsets need no store of earlier results. Each level keeps the frequent items that it may no longer
add, as *witnesses*: one that is in all of an itemset's baskets shows that nothing below is closed. This is LCM's
prefix-preserving closure test.

Two items *conflict* if no itemset may hold both, as an item and its ancestor in a hierarchy.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import LANES, intersect, prefetch
from mql.kernels.itemsets.index import END, Index, bitset_index, list_index, words_for
from mql.kernels.itemsets.model import NODE, UNBOUNDED, Baskets, ItemCounts, Kind, WantedItemsets
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import Links
from mql.kernels.sorting import shell_sort

# A frequent extension of an itemset, with its cover at `at` in the lists or the bitsets.
CANDIDATE = np.dtype([("item", np.int32), ("count", np.int32), ("at", np.int64)])

# An itemset on the search path. Its candidates are first..end, in rising rank: those before `stop` are yet to
# be tried, from `next` on, and the rest are witnesses.
LEVEL = np.dtype(
    [
        (name, np.int64)
        for name in (
            "first",
            "next",
            "stop",
            "end",
            "length",
            "count",
            "width",
            "lists_end",
            "bits_end",
            "node",
            "found",
        )
    ]
)

DONE, CANDIDATES_FULL, LISTS_FULL, BITS_FULL, NODES_FULL, TOO_MANY = range(6)

# Reading one item of a basket takes about as long as intersecting this many words,
# and starting an intersection as long as this many.
WORDS_PER_ITEM, _WORDS_PER_START = 16, 8
_LOOK_AHEAD = 12
# Looking an item up in a long row takes about as long as reading so many.
READS_PER_LOOK_UP, _MOST_SKIPPED = 4, 1024
# With bitsets of so many words, a witness is only tested, and not intersected.
LEAST_LAZY_WIDTH = 16


class ItemsetStack(NamedTuple):
    """One thread's working memory."""

    levels: Array
    path: Array
    candidates: Array
    lists: Array
    bits: Array
    counts: Array
    touched: Array
    cursors: Array
    words_per_item: int
    conflicts: Links
    marks: Array
    skipped: Array
    reads_per_basket: int
    least_lazy_width: int


@inline
def extend_by_bits(
    bits: Array, stack: ItemsetStack, level: Any, chosen: int, end: int, min_count: int, child: Any
) -> int:
    """Give `child` the siblings before `end` that are frequent together with the chosen one."""
    width, candidates = level.width, stack.candidates
    if child.end + end - level.first > len(candidates):
        return CANDIDATES_FULL
    cover = candidates[chosen].at
    added, free = child.end, child.bits_end
    for sibling in range(level.first, end):
        if free + width > len(stack.bits):
            return BITS_FULL
        count = intersect(bits, cover, candidates[sibling].at, stack.bits, free, width)
        candidate = candidates[added]
        candidate.item, candidate.count, candidate.at = candidates[sibling].item, count, free
        keep = (count >= min_count) & (sibling != chosen)
        added += keep
        free += keep * width
    child.width, child.end, child.bits_end = width, added, free
    return DONE


@inline
def is_witnessed(stack: ItemsetStack, level: Any, chosen: int, child: Any) -> bool:
    """Whether a sibling after the chosen one is in all its baskets. If not, they are passed on as they are.

    The test ends at the first basket that a witness lacks. That word is kept as its negative count, since no smaller
    cover can differ from it earlier.
    """
    bits, cover = stack.bits, stack.candidates[chosen].at
    for sibling in range(chosen + 1, level.end):
        witness = stack.candidates[sibling]
        word = max(-witness.count, 0)
        while word < level.width and not bits[np.uint64(cover + word)] & ~bits[np.uint64(witness.at + word)]:
            word += 1
        if word == level.width:
            return True
        passed = stack.candidates[child.end + sibling - level.first]
        passed.item, passed.count, passed.at = witness.item, -word, witness.at
    return False


@inline
def take_witnesses(stack: ItemsetStack, level: Any, chosen: int, child: Any) -> None:
    """Those that `is_witnessed` left beyond the room for the child's own candidates."""
    for sibling in range(chosen + 1, level.end):
        stack.candidates[child.end] = stack.candidates[child.first + sibling - level.first]
        child.end += 1


@inline
def extend_by_lists(index: Index, stack: ItemsetStack, cover: Array, below: int, min_count: int, child: Any) -> int:
    """Give `child` the ranks under `below` that are frequent in the covered baskets and not on the path."""
    skipped = _find_long_rows(index, stack, cover, min_count - 1)
    touched = read = start = 0
    for stop in stack.skipped[: skipped + 1]:
        touched, more = _count_ranks(index.rows, cover[start:stop], below, stack.counts, stack.touched, touched)
        read, start = read + more, stop + 1
    for number in stack.skipped[:skipped]:
        for item in stack.touched[:touched]:
            stack.counts[item] += _holds(index, cover[number], item)
    for item in stack.path[: child.length]:
        stack.counts[item] = 0
    frequent = total = 0
    for item in stack.touched[:touched]:
        if stack.counts[item] >= min_count:
            stack.touched[frequent] = item
            frequent += 1
            total += stack.counts[item]
        else:
            stack.counts[item] = 0
    shell_sort(stack.touched[:frequent])

    width = (len(cover) + 64 * LANES - 1) // (64 * LANES) * LANES
    cost_by_bits = float(frequent) * frequent * (width + _WORDS_PER_START) / 2
    cost_by_lists = float(total) * (read / len(cover) + 8) * stack.words_per_item
    child.width = width if cost_by_bits <= cost_by_lists else 0
    if child.end + frequent > len(stack.candidates):
        return CANDIDATES_FULL
    if child.bits_end + frequent * child.width > len(stack.bits):
        return BITS_FULL
    if child.width == 0 and child.lists_end + total > len(stack.lists):
        return LISTS_FULL

    free = child.bits_end if child.width else child.lists_end
    for item in stack.touched[:frequent]:
        candidate = stack.candidates[child.end]
        candidate.item, candidate.count, candidate.at = item, stack.counts[item], free
        stack.cursors[item] = free
        free += child.width if child.width else candidate.count
        child.end += 1
    if child.width:
        for at in range(child.bits_end, free):
            stack.bits[at] = 0
        child.bits_end = free
    else:
        child.lists_end = free
    start = 0
    for stop in stack.skipped[: skipped + 1 if frequent else 0]:
        _deliver(index.rows, cover[:stop], start, min(stack.touched[frequent - 1] + 1, END), stack, child.width)
        for item in stack.touched[: frequent if stop < len(cover) else 0]:
            if _holds(index, cover[stop], item):
                _add_to_cover(stack, item, cover, stop, child.width)
        start = stop + 1
    for item in stack.touched[:frequent]:
        stack.counts[item] = 0
        stack.cursors[item] = 0
    return DONE


@inline
def _find_long_rows(index: Index, stack: ItemsetStack, cover: Array, most: int) -> int:
    """The places in the cover of some rows so long that they are better left unread, and then the cover's length.

    As they are fewer than the threshold, each frequent item is also in another row, and can be looked up in these.
    """
    places, found, least = stack.skipped, 0, stack.reads_per_basket * len(cover)
    for number in range(len(cover) if len(index.long_rows) else 0):
        start, end = index.long_rows[cover[number] >> index.long_shift]
        if start == cover[number] and end - start > least and found < min(most, len(places) - 1):
            places[found] = number
            found += 1
    places[found] = len(cover)
    return found


@helper
def _holds(index: Index, row: int, item: int) -> bool:
    """A binary search of a long row."""
    low, high = index.long_rows[row >> index.long_shift]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if index.rows[middle] < item else (low, middle)
    return bool(index.rows[low] == item)


@inline
def _count_ranks(rows: Array, cover: Array, below: int, counts: Array, touched: Array, known: int) -> tuple[int, int]:
    """Count the ranks in the covered baskets. Returns how many differ, with the `known`, and how many were read."""
    distinct, read = np.uint32(known), 0
    for number in range(len(cover)):
        prefetch(rows, cover[min(number + _LOOK_AHEAD, len(cover) - 1)])
        at = row = cover[number]
        while rows[at] < below:
            item = rows[at]
            touched[distinct] = item
            distinct = np.uint32(distinct + (counts[item] == 0))
            counts[item] += 1
            at = np.uint32(at + 1)
        read += int(at - row)
    return int(distinct), read


@inline
def _deliver(rows: Array, cover: Array, start: int, below: int, stack: ItemsetStack, width: int) -> None:
    """Write the covers at their cursors. Other items' cursors are 0, a spare stretch, which saves a branch."""
    for number in range(start, len(cover)):
        prefetch(rows, cover[min(np.uint64(number + _LOOK_AHEAD), np.uint64(len(cover) - 1))])
        at = cover[np.uint64(number)]
        while rows[at] < below:
            _add_to_cover(stack, rows[at], cover, number, width)
            at = np.uint32(at + 1)


@inline
def _add_to_cover(stack: ItemsetStack, item: int, cover: Array, number: int, width: int) -> None:
    if width:
        stack.bits[stack.cursors[item] + np.uint64(number >> 6)] |= np.uint64(1) << np.uint64(number & 63)
    else:
        stack.lists[stack.cursors[item]] = cover[np.uint64(number)]
        stack.cursors[item] += stack.cursors[item] != 0


@inline
def conflicts_with_lower(stack: ItemsetStack, item: int) -> bool:
    starts = stack.conflicts.starts
    return starts[item] < starts[item + 1] and stack.conflicts.targets[starts[item]] < item


@helper
def drop_conflicting(stack: ItemsetStack, level: Any, unchecked: int) -> None:
    """Remove the candidates that conflict with the path's items from `unchecked` on."""
    if level.end == level.first:
        return
    stack.marks[-1] += 1  # The last mark is the one in use, so none need ever be cleared.
    highest = stack.candidates[level.end - 1].item
    for item in stack.path[unchecked : level.length]:
        for other in stack.conflicts.targets[stack.conflicts.starts[item] : stack.conflicts.starts[item + 1]]:
            if other > highest:
                break
            stack.marks[other] = stack.marks[-1]
    kept = level.first
    for at in range(level.first, level.end):
        stack.candidates[kept] = stack.candidates[at]
        kept += stack.marks[stack.candidates[at].item] != stack.marks[-1]
    level.end = kept


@inline
def mark_candidates(stack: ItemsetStack, level: Any) -> None:
    stack.marks[-1] += 1
    for at in range(level.first, level.end):
        stack.marks[stack.candidates[at].item] = stack.marks[-1]


@inline
def is_entangled(stack: ItemsetStack, item: int) -> bool:
    """Whether the item conflicts with a marked candidate."""
    found = False
    for other in stack.conflicts.targets[stack.conflicts.starts[item] : stack.conflicts.starts[item + 1]]:
        found |= stack.marks[other] == stack.marks[-1]
    return found


_MAXIMAL = int(Kind.MAXIMAL)


@inline
def close(stack: ItemsetStack, goal: Any, item: int, level: Any) -> int:
    """Move onto the path the candidates that all the level's baskets hold.

    Returns the count to record for the path: 0 if it is only a step, and -1 if nothing in its branch can qualify.
    """
    candidates = stack.candidates
    kept = level.stop = level.first
    count, any_entangled = level.count, False
    if len(stack.conflicts.targets):
        mark_candidates(stack, level)
    for at in range(level.first, level.end):
        candidate = candidates[at]
        # Adding an item that conflicts with another candidate is a choice, even if it costs no basket.
        entangled = (candidate.count == level.count or goal.kind == _MAXIMAL) and is_entangled(stack, candidate.item)
        any_entangled |= entangled
        if candidate.count < level.count or entangled:
            count *= candidate.count < level.count
            candidates[kept] = candidate
            kept += 1
            level.stop += candidate.item < item
        elif candidate.item < item:
            stack.path[level.length] = candidate.item
            level.length += 1
        else:
            return -1
    level.end = kept
    if level.length + level.stop - level.first < goal.min_length:
        return -1
    if goal.kind != _MAXIMAL or level.end == level.first:
        return count
    if level.stop == level.first:
        return -1
    return _look_ahead(stack, goal, level) if level.width and not any_entangled else 0


@inline
def _look_ahead(stack: ItemsetStack, goal: Any, level: Any) -> int:
    """If the path with all that may still be added is frequent, nothing else below can be maximal."""
    candidates, bits, width = stack.candidates, stack.bits, level.width
    if level.bits_end + 2 * width > len(bits):
        return 0
    everything, scratch = level.bits_end, level.bits_end + width
    cover, count = candidates[level.first].at, 0
    for at in range(level.first, level.stop):
        count = intersect(bits, cover, candidates[at].at, bits, everything, width)
        cover = everything
        if count < goal.min_count:
            return 0
    for at in range(level.stop, level.end):
        if intersect(bits, everything, candidates[at].at, bits, scratch, width) >= goal.min_count:
            return -1
    for at in range(level.first, level.stop):
        stack.path[level.length] = candidates[at].item
        level.length += 1
    level.next = level.stop
    return count


INITIAL_CAPACITY = 1 << 18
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
    dense = counts.min() >= DENSE_SHARE * baskets.size
    index = (bitset_index if dense else list_index)(job, baskets, counted, ranked)
    workers = threading.local()
    found: list[int] = []

    def explore(ranks: tuple[int, int]) -> Array:
        if not hasattr(workers, "own"):
            workers.own = _Worker(job, index, counts, baskets.size, wanted, conflicts)
        # A top-k search keeps only k, though it meets more on the way.
        budget = UNBOUNDED if wanted.top else job.max_patterns - sum(found)
        nodes, number = workers.own.explore(ranks, budget)
        if not wanted.top:
            found.append(number)
            job.check_patterns(sum(found), "itemsets")
            job.check_memory(2 * sum(found) * NODE.itemsize)
        return nodes

    # A top-k search raises its threshold as it goes, which works best in one pass from the commonest item.
    parts = [(0, addable)] if wanted.top else job.ranges(addable, 1, per_thread=24)
    return job.map("searching itemsets", explore, parts)


class _Worker:
    """A thread's buffers. When the kernel finds one too small, it grows and the part starts again."""

    def __init__(
        self, job: Job, index: Index, counts: Array, basket_count: int, wanted: WantedItemsets, conflicts: Links
    ) -> None:
        self.job, self.index, self.counts, self.wanted = job, index, counts, wanted
        self.basket_count, self.conflicts = basket_count, conflicts
        self.spare_words = words_for(basket_count)
        self.buffers = {
            CANDIDATES_FULL: np.empty(len(counts) + INITIAL_CAPACITY, CANDIDATE),
            LISTS_FULL: np.empty(INITIAL_CAPACITY, np.uint32),
            BITS_FULL: np.empty(self.spare_words + INITIAL_CAPACITY, np.uint64),
            NODES_FULL: np.empty(INITIAL_CAPACITY, NODE),
        }
        self.stack = self._new_stack()

    def explore(self, ranks: tuple[int, int], budget: int) -> tuple[Array, int]:
        wanted = self.wanted
        terms = (wanted.kind, wanted.min_count, wanted.min_length, wanted.max_length, wanted.top, budget, 0, 0, 0)
        while True:
            root = (0, *ranks, len(self.counts), 0, self.basket_count, self.index.width, 1, self.spare_words, 0, 0)
            self.stack.levels[0] = root
            goal = np.array([terms], _GOAL)
            histogram = np.zeros(self.counts.max() + 2 if wanted.top else 0, np.int64)
            output = _Output(self.buffers[NODES_FULL], histogram)
            status = _search(self.index, self.stack, goal, output, self.job.cancelled)
            if status not in self.buffers:
                return output.nodes[: goal["size"][0]].view(np.int32).copy().view(NODE), int(goal["found"][0])
            full = self.buffers[status]
            self.job.check_memory(4 * full.nbytes)
            self.buffers[status] = np.empty(4 * len(full), full.dtype)
            self.stack = self._new_stack()

    def _new_stack(self) -> ItemsetStack:
        ranks = len(self.counts)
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
            skipped=np.empty(_MOST_SKIPPED + 1, np.int64),
            reads_per_basket=READS_PER_LOOK_UP * len(self.index.rows) // max(self.basket_count, 1),
            least_lazy_width=UNBOUNDED if len(self.conflicts.targets) else LEAST_LAZY_WIDTH,
        )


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
                is_tested = goal.kind != _ALL and depth > 0 and level.width >= stack.least_lazy_width
                if is_tested and child.end + level.end - level.first > len(stack.candidates):
                    return CANDIDATES_FULL
                if is_tested and is_witnessed(stack, level, chosen, child):
                    continue
                # Maximal itemsets also need to know which witnesses are still frequent.
                is_lazy = is_tested and goal.kind != _MAXIMAL
                end = chosen if goal.kind == _ALL or is_lazy else level.end
                status = extend_by_bits(bits, stack, level, chosen, end, goal.min_count, child)
                if is_lazy and status == DONE:
                    take_witnesses(stack, level, chosen, child)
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

"""Which extensions an itemset may have, and whether it is closed or maximal.

Closed and maximal itemsets need no store of earlier results. Each level keeps the items that it may no longer add, as
*witnesses*: one that is in all of an itemset's baskets shows that nothing below is closed. This is the
prefix-preserving closure test of LCM (Uno, Kiyomi and Arimura, 2004).

Two items *conflict* if no itemset may hold both, as an item and its ancestor in a hierarchy.
"""

from typing import Any

import numpy as np

from mql.kernels.itemsets.covers import ItemsetStack, intersect_within
from mql.kernels.itemsets.model import Kind
from mql.kernels.jit import helper, inline

MAXIMAL = int(Kind.MAXIMAL)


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


@helper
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
        entangled = (candidate.count == level.count or goal.kind == MAXIMAL) and is_entangled(stack, candidate.item)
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
    if goal.kind != MAXIMAL or level.end == level.first:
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
        count = intersect_within(bits, cover, candidates[at].at, everything, width)
        cover = everything
        if count < goal.min_count:
            return 0
    for at in range(level.stop, level.end):
        if intersect_within(bits, everything, candidates[at].at, scratch, width) >= goal.min_count:
            return -1
    for at in range(level.first, level.stop):
        stack.path[level.length] = candidates[at].item
        level.length += 1
    level.next = level.stop
    return count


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
def take_witnesses(stack: ItemsetStack, goal: Any, level: Any, chosen: int, child: Any) -> bool:
    """Those that `is_witnessed` left beyond the room for the child's own candidates.

    The end of a branch is maximal only if none of them is frequent with it. Otherwise this gives False.
    """
    is_end = goal.kind == MAXIMAL
    for at in range(child.first, child.end):
        is_end &= stack.candidates[at].count == child.count
    for sibling in range(chosen + 1, level.end):
        witness = stack.candidates[child.first + sibling - level.first]
        if not is_end:
            stack.candidates[child.end] = witness
            child.end += 1
        elif intersect_within(stack.bits, stack.candidates[chosen].at, witness.at, 0, level.width) >= goal.min_count:
            return False
    return True

"""What the depth-first search adds for closed and maximal itemsets.

They need no store of earlier results. Each level keeps the frequent items that it may no longer add as witnesses:
one that covers all of an itemset's baskets shows that nothing below is closed.
"""

from typing import Any

from mql.kernels.intrinsics import intersect
from mql.kernels.itemsets.conflicts import is_entangled, mark_candidates
from mql.kernels.itemsets.covers import Stack
from mql.kernels.itemsets.model import Kind
from mql.kernels.jit import helper, inline

_MAXIMAL = int(Kind.MAXIMAL)


@helper
def close(stack: Stack, goal: Any, item: int, level: Any) -> int:
    """Move onto the path the candidates that all the level's baskets hold.

    Returns the count to record for the path: 0 if it is only a step, and -1 if its whole branch is in vain.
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
def _look_ahead(stack: Stack, goal: Any, level: Any) -> int:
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

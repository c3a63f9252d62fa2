"""Keep the depth-first search from joining two items that may not stand together, as an item and its ancestor."""

from typing import Any

from mql.kernels.itemsets.covers import Stack
from mql.kernels.jit import helper, inline


@inline
def conflicts_with_lower(stack: Stack, item: int) -> bool:
    starts = stack.conflicts.starts
    return starts[item] < starts[item + 1] and stack.conflicts.targets[starts[item]] < item


@helper
def drop_conflicting(stack: Stack, level: Any, unchecked: int) -> None:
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
def mark_candidates(stack: Stack, level: Any) -> None:
    stack.marks[-1] += 1
    for at in range(level.first, level.end):
        stack.marks[stack.candidates[at].item] = stack.marks[-1]


@inline
def is_entangled(stack: Stack, item: int) -> bool:
    """Whether the item conflicts with a marked candidate."""
    found = False
    for other in stack.conflicts.targets[stack.conflicts.starts[item] : stack.conflicts.starts[item + 1]]:
        found |= stack.marks[other] == stack.marks[-1]
    return found

"""Coded rows through finished trees: their scores, and what each attribute adds to them."""

from typing import Any

import numpy as np

from mql.kernels.boosting.model import Forest
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array

# So many rows go down a tree in step, so that none waits for its own last read.
BLOCK = 512


@inline
def _child(forest: Forest, node: Any, code: Any) -> Any:
    return forest.lefts[node] + (forest.rights[node, np.uint64(code >> 6)] >> np.uint64(code & 63) & np.uint64(1))


@inline
def _depth(lefts: Array, root: int, stop: int) -> int:
    """The last node is among the deepest, and its ancestors come before it."""
    depth, below = 0, stop - 1
    for node in range(stop - 2, root - 1, -1):
        if lefts[node] != node and 0 <= below - np.int64(lefts[node]) <= 1:
            depth, below = depth + 1, node
    return depth


@kernel
def add_scores(forest: Forest, codes: Array, scores: Array, places: Array, cancelled: Array) -> None:
    """For codes[column, row] and scores[output, row]. `places` is room for a block's nodes."""
    for start in range(0, codes.shape[1], BLOCK):
        if cancelled[0]:
            return
        size, first = np.uint64(min(BLOCK, codes.shape[1] - start)), np.uint64(start)
        for tree in range(len(forest.roots) - 1):
            root, own = forest.roots[tree], scores[tree % len(scores)]
            for row in range(size):
                places[row] = root
            for _ in range(_depth(forest.lefts, root, forest.roots[tree + 1])):
                for row in range(size):
                    node = places[row]
                    places[row] = _child(forest, node, codes[forest.columns[node], first + row])
            for row in range(size):
                own[first + row] += forest.values[places[row]]


@kernel
def add_contributions(
    forest: Forest, attributes: Array, codes: Array, outputs: Array, count: int, found: Array, cancelled: Array
) -> None:
    """Each split on a row's path credits its attribute with the change in value (Saabas's method).

    The last column of found[row] takes the roots. Each row has one of the `count` outputs.
    """
    for row in range(len(found)):
        if cancelled[0]:
            return
        for tree in range(outputs[row], len(forest.roots) - 1, count):
            node = np.uint64(forest.roots[tree])
            found[row, -1] += forest.values[node]
            while forest.lefts[node] != node:
                column = forest.columns[node]
                child = _child(forest, node, codes[column, row])
                found[row, attributes[column]] += forest.values[child] - forest.values[node]
                node = child

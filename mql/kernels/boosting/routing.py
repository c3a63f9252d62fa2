"""Rows through finished trees: their codes, their scores, and what each attribute adds to them."""

from typing import Any

import numpy as np

from mql.kernels.boosting.model import Forest
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array

# So many rows go down a tree in step, so that none waits for its own last read.
BLOCK = 512
TREES, ROWS = 0, 1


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
def add_scores(forest: Forest, spans: Array, codes: Array, scores: Array, places: Array, cancelled: Array) -> None:
    """For codes[column, row] and scores[output, row]. `places` is room for a block's nodes.

    Model m has the trees from spans[TREES, m], and the rows from spans[ROWS, m], up to those of the next.
    """
    for model in range(spans.shape[1] - 1):
        stop = spans[ROWS, model + 1]
        for start in range(spans[ROWS, model], stop, BLOCK):
            if cancelled[0]:
                return
            size, first = np.uint64(min(BLOCK, stop - start)), np.uint64(start)
            for tree in range(spans[TREES, model], spans[TREES, model + 1]):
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
    forest: Forest,
    spans: Array,
    attributes: Array,
    codes: Array,
    outputs: Array,
    count: int,
    found: Array,
    cancelled: Array,
) -> None:
    """Each split on a row's path credits its attribute with the change in value (Saabas's method).

    The last column of found[row] takes the roots. Each row has one of the `count` outputs.
    """
    for model in range(spans.shape[1] - 1):
        for row in range(spans[ROWS, model], spans[ROWS, model + 1]):
            if cancelled[0]:
                return
            for tree in range(spans[TREES, model] + outputs[row], spans[TREES, model + 1], count):
                node = np.uint64(forest.roots[tree])
                found[row, -1] += forest.values[node]
                while forest.lefts[node] != node:
                    column = forest.columns[node]
                    child = _child(forest, node, codes[column, row])
                    found[row, attributes[model, column]] += forest.values[child] - forest.values[node]
                    node = child


@kernel
def encode_sets(
    attributes: Array, is_category: Array, starts: Array, tops: Array, values: Array, bounds: Array, codes: Array
) -> None:
    """Fill codes[column, row] by binary search, for models with a few rows each. The first arrays are a `Coding`."""
    for model in range(len(attributes)):
        for column in range(len(codes)):
            own = tops[starts[model, column] : starts[model, column + 1]]
            for row in range(bounds[model], bounds[model + 1]):
                value, code, left = values[attributes[model, column], row], 0, len(own)
                while left > 1:
                    code += (own[code + left // 2] < value) * (left // 2)
                    left -= left // 2
                code += 1
                is_known = code < len(own) and (own[code] == value or not is_category[model, column])
                codes[column, row] = code if is_known and not np.isnan(value) else 0

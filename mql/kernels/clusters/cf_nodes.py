"""The nodes of BIRCH's tree, and how an entry finds its place among them.

An entry is a row: a count, a scatter, then a centre. Node n owns the entries from n * (branching + 1) on; the one
extra holds an entry too many until the node is split.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array

COUNT, SCATTER, CENTRE = 0, 1, 2
LEAF = -1
MOST_LEVELS = 64
STATE = np.dtype(
    [(name, np.int64) for name in ("root", "nodes", "summaries", "most")]
    + [(name, np.float64) for name in ("threshold", "refused")]
)


class Tree(NamedTuple):
    entries: Array
    children: Array  # For each entry, the node below it, or LEAF.
    sizes: Array
    path: Array  # The entry taken at each level by the insertion under way.
    state: Array
    slots: int


@kernel
def insert_all(tree: Tree, entries: Array, cancelled: Array) -> int:
    """Returns how many went in before the tree was full or short of nodes."""
    state = tree.state[0]
    for number in range(len(entries)):
        if state.nodes + MOST_LEVELS > len(tree.sizes) or cancelled[0]:
            return number
        new, node, depth, radius = entries[number], state.root, 0, math.inf
        while node != LEAF and tree.sizes[node]:
            tree.path[depth] = _closest(tree.entries, node * tree.slots, tree.sizes[node], new)
            node = tree.children[tree.path[depth]]
            depth += 1
        if depth:
            radius = _merged_radius(tree.entries[tree.path[depth - 1]], new)
        absorbed = radius <= state.threshold
        if not absorbed and state.summaries == state.most:
            state.refused = radius
            return number
        for level in range(depth - (not absorbed)):
            _merge(tree.entries[tree.path[level]], new)
        if not absorbed:
            _add_summary(tree, state, new, depth - 1)
    return len(entries)


@helper
def _add_summary(tree: Tree, state: Any, new: Array, level: int) -> None:
    """Put a new entry in the leaf on the path, and split the nodes that overflow, from there up."""
    node = tree.path[level] // tree.slots if level >= 0 else state.root
    _put(tree, _claim(tree, node), new, LEAF)
    state.summaries += 1
    while tree.sizes[node] == tree.slots:
        sibling = state.nodes
        state.nodes += 1
        _split(tree, node, sibling)
        level -= 1
        if level < 0:
            state.root = state.nodes
            state.nodes += 1
        above = tree.path[level] if level >= 0 else _claim(tree, state.root)
        _summarise_node(tree, above, node)
        node = above // tree.slots
        _summarise_node(tree, _claim(tree, node), sibling)


@helper
def _split(tree: Tree, node: int, sibling: int) -> None:
    """Of the farthest two entries, move one and those nearer to it; each node gets at least a quarter."""
    first, entries, near, far, widest = node * tree.slots, tree.entries, 0, 0, -1.0
    for one in range(first, first + tree.slots):
        for other in range(first, one):
            square = _squared_gap(entries[one], entries[other])
            if square > widest:
                near, far, widest = other, one, square
    # The next unused node has room to keep the two while entries move.
    poles = (sibling + 1) * tree.slots
    _put(tree, poles, entries[near], LEAF)
    _put(tree, poles + 1, entries[far], LEAF)
    while tree.sizes[node] > tree.slots // 4:
        chosen, most = first, -math.inf
        for entry in range(first, first + tree.sizes[node]):
            lean = _squared_gap(entries[entry], entries[poles]) - _squared_gap(entries[entry], entries[poles + 1])
            if lean > most:
                chosen, most = entry, lean
        if most <= 0 and tree.sizes[sibling] >= tree.slots // 4:
            break
        _put(tree, _claim(tree, sibling), entries[chosen], tree.children[chosen])
        tree.sizes[node] -= 1
        _put(tree, chosen, entries[first + tree.sizes[node]], tree.children[first + tree.sizes[node]])


@kernel
def least_merged_radii(tree: Tree, leaves: Array, radii: Array) -> None:
    for at in range(len(leaves)):
        node = leaves[at] // tree.slots
        for other in range(node * tree.slots, node * tree.slots + tree.sizes[node]):
            if other != leaves[at]:
                radii[at] = min(radii[at], _merged_radius(tree.entries[leaves[at]], tree.entries[other]))


@inline
def _closest(entries: Array, first: int, size: int, new: Array) -> int:
    best, least = first, math.inf
    for entry in range(first, first + size):
        square = _squared_gap(entries[entry], new)
        best = entry if square < least else best
        least = min(least, square)
    return best


@inline
def _squared_gap(one: Array, other: Array) -> float:
    square = 0.0
    for at in range(CENTRE, len(one)):
        square += (one[at] - other[at]) ** 2
    return square


@inline
def _merged_scatter(one: Array, other: Array) -> float:
    between = _squared_gap(one, other) * one[COUNT] * other[COUNT] / (one[COUNT] + other[COUNT])
    return one[SCATTER] + other[SCATTER] + between


@inline
def _merged_radius(one: Array, other: Array) -> float:
    return math.sqrt(_merged_scatter(one, other) / (one[COUNT] + other[COUNT]))


@inline
def _merge(into: Array, other: Array) -> None:
    into[SCATTER] = _merged_scatter(into, other)
    into[COUNT] += other[COUNT]
    share = other[COUNT] / into[COUNT]
    for at in range(CENTRE, len(into)):
        into[at] += (other[at] - into[at]) * share


@inline
def _claim(tree: Tree, node: int) -> int:
    tree.sizes[node] += 1
    return node * tree.slots + tree.sizes[node] - 1


@inline
def _put(tree: Tree, entry: int, source: Array, child: int) -> None:
    for at in range(len(source)):
        tree.entries[entry, at] = source[at]
    tree.children[entry] = child


@helper
def _summarise_node(tree: Tree, entry: int, node: int) -> None:
    first = node * tree.slots
    _put(tree, entry, tree.entries[first], node)
    for other in range(first + 1, first + tree.sizes[node]):
        _merge(tree.entries[entry], tree.entries[other])

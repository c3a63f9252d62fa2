"""BIRCH (Zhang, Ramakrishnan and Livny, 1996), with centred moments as in BETULA (Lang and Schubert, 2020).

An entry of the CF-tree is a row: a count, a scatter, then a centre. Node n owns the entries from
n * (branching + 1) on; the one extra holds an entry too many until the node is split.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.clusters.model import Summaries
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job

BRANCHING = 12

_COUNT, _SCATTER, _CENTRE = 0, 1, 2
_LEAF = -1
_MOST_LEVELS = 64
_STATE = np.dtype(
    [(name, np.int64) for name in ("root", "nodes", "summaries", "most")]
    + [(name, np.float64) for name in ("threshold", "refused")]
)


class _Tree(NamedTuple):
    entries: Array
    children: Array  # For each entry, the node below it, or _LEAF.
    sizes: Array
    path: Array  # The entry taken at each level by the insertion under way.
    state: Array
    slots: int


class CfTree:
    """Summaries of all the points so far: at most `most`, each of radius at most `threshold`."""

    def __init__(self, job: Job, dimensions: int, threshold: float, most: int) -> None:
        self._job, self._dimensions, self._most = job, dimensions, most
        self.threshold = threshold
        self.rebuilds = 0
        self._tree = self._empty(nodes=16)

    def add(self, points: Array) -> None:
        self.add_summaries(Summaries(np.ones(len(points)), points, np.zeros(len(points))))

    def add_summaries(self, summaries: Summaries) -> None:
        entries = np.column_stack([summaries.counts, summaries.scatters, summaries.centres])
        while len(entries := self._insert(entries)):
            self._raise_threshold()

    def summaries(self) -> Summaries:
        entries = self._tree.entries[self._leaf_entries()]
        return Summaries(entries[:, _COUNT].copy(), entries[:, _CENTRE:].copy(), entries[:, _SCATTER].copy())

    def _insert(self, entries: Array) -> Array:
        """Returns the entries from the first that would be one summary too many."""
        while True:
            tree, job = self._tree, self._job
            entries = entries[job.run("summarising", lambda: _insert_all(tree, entries, job.cancelled)) :]  # noqa: B023
            if not len(entries) or tree.state["nodes"][0] + _MOST_LEVELS <= len(tree.sizes):
                return entries
            self._tree = self._empty(2 * len(tree.sizes))
            for new, old in zip(self._tree[:5], tree[:5], strict=True):
                new[: len(old)] = old

    def _raise_threshold(self) -> None:
        """Choose a radius at which about a third of the summaries can join a neighbour, and build the tree anew."""
        tree, leaves = self._tree, self._leaf_entries()
        radii = np.full(len(leaves), tree.state["refused"][0] if len(leaves) == 1 else np.inf)
        self._job.run("summarising", lambda: _least_merged_radii(tree, leaves, radii))
        radii = np.sort(np.append(radii[np.isfinite(radii)], tree.state["refused"]))
        self.threshold = max(1.05 * self.threshold, float(radii[(len(radii) - 1) // 3]) * (1 + 1e-9), 1e-150)
        self.rebuilds += 1
        self._tree = self._empty(len(tree.sizes))
        self._insert(tree.entries[leaves])

    def _leaf_entries(self) -> Array:
        tree = self._tree
        used = (np.arange(tree.slots) < tree.sizes[:, None]).ravel()
        return np.flatnonzero(used & (tree.children == _LEAF))

    def _empty(self, nodes: int) -> _Tree:
        nodes, slots = max(nodes, 2 * _MOST_LEVELS), BRANCHING + 1
        self._job.check_memory(16 * nodes * slots * (self._dimensions + 3), "lower MAXCLUSTERS")
        state = np.array([(0, 1, 0, self._most, self.threshold, 0.0)], _STATE)
        entries, children = np.empty((nodes * slots, _CENTRE + self._dimensions)), np.full(nodes * slots, _LEAF)
        return _Tree(entries, children, np.zeros(nodes, np.int64), np.empty(_MOST_LEVELS, np.int64), state, slots)


@kernel
def _insert_all(tree: _Tree, entries: Array, cancelled: Array) -> int:
    """Returns how many went in before the tree was full or short of nodes."""
    state = tree.state[0]
    for number in range(len(entries)):
        if state.nodes + _MOST_LEVELS > len(tree.sizes) or cancelled[0]:
            return number
        new, node, depth, radius = entries[number], state.root, 0, math.inf
        while node != _LEAF and tree.sizes[node]:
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
def _add_summary(tree: _Tree, state: Any, new: Array, level: int) -> None:
    """Put a new entry in the leaf on the path, and split the nodes that overflow, from there up."""
    node = tree.path[level] // tree.slots if level >= 0 else state.root
    _put(tree, _claim(tree, node), new, _LEAF)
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
def _split(tree: _Tree, node: int, sibling: int) -> None:
    """Of the farthest two entries, move one and those nearer to it; each node gets at least a quarter."""
    first, entries, near, far, widest = node * tree.slots, tree.entries, 0, 0, -1.0
    for one in range(first, first + tree.slots):
        for other in range(first, one):
            square = _squared_gap(entries[one], entries[other])
            if square > widest:
                near, far, widest = other, one, square
    # The next unused node has room to keep the two while entries move.
    poles = (sibling + 1) * tree.slots
    _put(tree, poles, entries[near], _LEAF)
    _put(tree, poles + 1, entries[far], _LEAF)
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
def _least_merged_radii(tree: _Tree, leaves: Array, radii: Array) -> None:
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
    for at in range(_CENTRE, len(one)):
        square += (one[at] - other[at]) ** 2
    return square


@inline
def _merged_scatter(one: Array, other: Array) -> float:
    between = _squared_gap(one, other) * one[_COUNT] * other[_COUNT] / (one[_COUNT] + other[_COUNT])
    return one[_SCATTER] + other[_SCATTER] + between


@inline
def _merged_radius(one: Array, other: Array) -> float:
    return math.sqrt(_merged_scatter(one, other) / (one[_COUNT] + other[_COUNT]))


@inline
def _merge(into: Array, other: Array) -> None:
    into[_SCATTER] = _merged_scatter(into, other)
    into[_COUNT] += other[_COUNT]
    share = other[_COUNT] / into[_COUNT]
    for at in range(_CENTRE, len(into)):
        into[at] += (other[at] - into[at]) * share


@inline
def _claim(tree: _Tree, node: int) -> int:
    tree.sizes[node] += 1
    return node * tree.slots + tree.sizes[node] - 1


@inline
def _put(tree: _Tree, entry: int, source: Array, child: int) -> None:
    for at in range(len(source)):
        tree.entries[entry, at] = source[at]
    tree.children[entry] = child


@helper
def _summarise_node(tree: _Tree, entry: int, node: int) -> None:
    first = node * tree.slots
    _put(tree, entry, tree.entries[first], node)
    for other in range(first + 1, first + tree.sizes[node]):
        _merge(tree.entries[entry], tree.entries[other])

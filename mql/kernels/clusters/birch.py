"""BIRCH's CF tree (Zhang, Ramakrishnan and Livny, 1996), with centred moments as in BETULA (Lang and Schubert, 2020).

An entry of the tree is a clustering feature (CF), held as a row: a count, a scatter (the sum of squared distances from
the centre), and then the centre. The entries of the leaves are what MQL calls summaries. Only their scatters are kept
up, since the others only guide the way down. Node n owns the entries from n * (BRANCHING + 1) on. The extra one holds
the entry that overflows a node, until the node is split.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.clusters.model import Summaries
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job

COUNT, SCATTER, CENTRE = 0, 1, 2
LEAF = -1
BRANCHING = 12
MOST_LEVELS = 64
STATE = np.dtype(
    [(name, np.int64) for name in ("root", "nodes", "summaries", "most")]
    + [(name, np.float64) for name in ("threshold", "refused")]
)


class CfNodes(NamedTuple):
    entries: Array
    children: Array  # For each entry, the node below it, or LEAF.
    sizes: Array
    path: Array  # The entry taken at each level by the insertion under way.
    state: Array
    slots: int


class CfTree:
    """Summarises all the points so far in at most `most` leaf entries, each of radius at most `threshold`."""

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
        return _as_summaries(self._tree.entries[self._leaf_entries()])

    def _insert(self, entries: Array) -> Array:
        """Returns the entries from the first that would be one summary too many."""
        while True:
            tree, job = self._tree, self._job
            entries = entries[job.run("summarising", lambda: _insert_all(tree, entries, job.cancelled)) :]  # noqa: B023
            if not len(entries) or tree.state["nodes"][0] + MOST_LEVELS <= len(tree.sizes):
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
        return np.flatnonzero(used & (tree.children == LEAF))

    def _empty(self, nodes: int) -> CfNodes:
        return _no_nodes(self._job, nodes, self._dimensions, self.threshold, self._most)


def _no_nodes(job: Job, nodes: int, dimensions: int, threshold: float, most: int) -> CfNodes:
    nodes, slots = max(nodes, 2 * MOST_LEVELS), BRANCHING + 1
    job.check_memory(16 * nodes * slots * (dimensions + 3), "lower MAXCLUSTERS")
    state = np.array([(0, 1, 0, most, threshold, 0.0)], STATE)
    entries, children = np.empty((nodes * slots, CENTRE + dimensions)), np.full(nodes * slots, LEAF)
    return CfNodes(entries, children, np.zeros(nodes, np.int64), np.empty(MOST_LEVELS, np.int64), state, slots)


def summaries_of_each(job: Job, points: Array, bounds: Array, threshold: float) -> tuple[Summaries, Array]:
    """Those of a tree for each partition, whose threshold never has to grow; and their bounds."""
    size, ends = int(np.diff(bounds).max()), np.zeros_like(bounds)
    # A node has at least three entries, so there are at most half as many nodes as points.
    tree = _no_nodes(job, size // 2 + MOST_LEVELS + 2, points.shape[1], threshold, size)
    entries = np.column_stack([np.ones(len(points)), np.zeros(len(points)), points])
    job.run("summarising", lambda: _summarise_each(tree, entries, bounds, ends, job.cancelled))
    return _as_summaries(entries[: ends[-1]]), ends


def _as_summaries(entries: Array) -> Summaries:
    return Summaries(entries[:, COUNT].copy(), entries[:, CENTRE:].copy(), entries[:, SCATTER].copy())


@kernel
def _summarise_each(tree: CfNodes, entries: Array, bounds: Array, ends: Array, cancelled: Array) -> None:
    """The leaves' entries overwrite those that have been inserted."""
    state, found = tree.state[0], 0
    for part in range(len(bounds) - 1):
        state.root, state.nodes, state.summaries = 0, 1, 0
        _insert_all(tree, entries[bounds[part] : bounds[part + 1]], cancelled)
        for node in range(state.nodes):
            for entry in range(node * tree.slots, node * tree.slots + tree.sizes[node]):
                if tree.children[entry] == LEAF:
                    for at in range(entries.shape[1]):
                        entries[found, at] = tree.entries[entry, at]
                    found += 1
            tree.sizes[node] = 0
        ends[part + 1] = found


@kernel
def _insert_all(tree: CfNodes, entries: Array, cancelled: Array) -> int:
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
        for level in range(depth - 1):
            _move_centre(tree.entries[tree.path[level]], new)
        if absorbed:
            leaf = tree.entries[tree.path[depth - 1]]
            leaf[SCATTER] = _merged_scatter(leaf, new)
            _move_centre(leaf, new)
        else:
            _add_summary(tree, state, new, depth - 1)
    return len(entries)


@helper
def _add_summary(tree: CfNodes, state: Any, new: Array, level: int) -> None:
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
def _split(tree: CfNodes, node: int, sibling: int) -> None:
    """Of the farthest two entries, move one and those nearer to it; each node gets at least a quarter."""
    first, entries, near, far, widest = node * tree.slots, tree.entries, 0, 0, -1.0
    for one in range(first, first + tree.slots):
        for other in range(first, one):
            square = _squared_gap(entries[one], entries[other])
            if square > widest:
                near, far, widest = other, one, square
    # The next unused node keeps a copy of those two while entries move.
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
def _least_merged_radii(tree: CfNodes, leaves: Array, radii: Array) -> None:
    for at in range(len(leaves)):
        node = leaves[at] // tree.slots
        for other in range(node * tree.slots, node * tree.slots + tree.sizes[node]):
            if other != leaves[at]:
                radii[at] = min(radii[at], _merged_radius(tree.entries[leaves[at]], tree.entries[other]))


@inline
def _closest(entries: Array, first: int, size: int, new: Array) -> int:
    """Four entries at a time, whose sums do not wait for each other. The last stands in for any beyond it."""
    best, least, last = first, math.inf, first + size - 1
    for entry in range(first, first + size, 4):
        one, two = entries[np.uint64(entry)], entries[np.uint64(min(entry + 1, last))]
        three, four = entries[np.uint64(min(entry + 2, last))], entries[np.uint64(min(entry + 3, last))]
        a = b = c = d = 0.0
        for at in range(CENTRE, len(new)):
            a, b = a + (one[at] - new[at]) ** 2, b + (two[at] - new[at]) ** 2
            c, d = c + (three[at] - new[at]) ** 2, d + (four[at] - new[at]) ** 2
        left, right = min(a, b), min(c, d)
        nearest = entry + (2 + (d < c) if right < left else 0 + (b < a))
        best = nearest if min(left, right) < least else best
        least = min(least, left, right)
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
def _move_centre(into: Array, other: Array) -> None:
    into[COUNT] += other[COUNT]
    share = other[COUNT] / into[COUNT]
    for at in range(CENTRE, len(into)):
        into[at] += (other[at] - into[at]) * share


@inline
def _claim(tree: CfNodes, node: int) -> int:
    tree.sizes[node] += 1
    return node * tree.slots + tree.sizes[node] - 1


@inline
def _put(tree: CfNodes, entry: int, source: Array, child: int) -> None:
    for at in range(len(source)):
        tree.entries[entry, at] = source[at]
    tree.children[entry] = child


@helper
def _summarise_node(tree: CfNodes, entry: int, node: int) -> None:
    first = node * tree.slots
    _put(tree, entry, tree.entries[first], node)
    for other in range(first + 1, first + tree.sizes[node]):
        _move_centre(tree.entries[entry], tree.entries[other])


class ColumnMoments:
    """Each column's mean and deviation by Welford's method, to standardise a stream before it enters the tree.

    Rows are taken one by one, so how they are cut into batches makes no difference.
    """

    def __init__(self, dimensions: int) -> None:
        self.count = 0
        self.means, self._squares = np.zeros(dimensions), np.zeros(dimensions)

    def add(self, job: Job, points: Array) -> "ColumnMoments":
        points, bounds = np.require(points, requirements="W"), np.array([0, len(points)])
        job.run(
            "standardising", lambda: _add_moments(points, bounds, self.count, self.means[None], self._squares[None])
        )
        self.count += len(points)
        return self

    def merged(self, other: "ColumnMoments") -> "ColumnMoments":
        both, gaps = ColumnMoments(len(self.means)), other.means - self.means
        both.count = self.count + other.count
        share = other.count / max(both.count, 1)
        both.means, both._squares = (
            self.means + gaps * share,
            self._squares + other._squares + gaps**2 * self.count * share,
        )
        return both

    @property
    def deviations(self) -> Array:
        return np.sqrt(self._squares / max(self.count, 1))


def moments_of_each(job: Job, points: Array, bounds: Array) -> tuple[Array, Array]:
    """The means and deviations of `ColumnMoments`, in a row for each partition. None is empty."""
    means, squares = np.zeros((2, len(bounds) - 1, points.shape[1]))
    job.run("standardising", lambda: _add_moments(points, bounds, 0, means, squares))
    return means, np.sqrt(squares / np.diff(bounds)[:, None])


@kernel
def _add_moments(points: Array, bounds: Array, count: int, means: Array, squares: Array) -> None:
    """To a row of `means` and `squares` for each partition, which has had `count` points before."""
    for part in range(len(means)):
        own, mean, square = points[bounds[part] : bounds[part + 1]], means[part], squares[part]
        for at in range(len(own)):
            share = 1 / (count + at + 1)
            for dimension in range(len(mean)):
                offset = own[at, dimension] - mean[dimension]
                mean[dimension] += offset * share
                square[dimension] += offset * (own[at, dimension] - mean[dimension])

"""Growing a tree from batches of rows, as RainForest does.

Large nodes grow a level at a time: passes over the batches add up their AVC groups, and nothing else of the rows is
needed. The rows of small nodes are then collected, some nodes at a time, and each is finished on one thread. Both
ways choose the same splits.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TypeVar

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.trees.avc import Entries, no_extents, survey, tally_nodes
from mql.kernels.trees.model import Batch, Bins, Rules, Tree
from mql.kernels.trees.routing import descend_coded, group_rows
from mql.kernels.trees.splitting import Sides, split_root
from mql.kernels.trees.subtrees import grow_subtree

Outcome = TypeVar("Outcome")

# So many rows stay in a core's cache while their subtree grows.
SMALL_NODE = 1 << 16
_BYTES_A_PASS = 1 << 27
_STAGE = "growing the tree"


class Builder:
    def __init__(self, job: Job, batches: Sequence[Batch], bins: Bins, rules: Rules) -> None:
        self._job, self._batches, self._bins, self._rules = job, batches, bins, rules
        self._group_bytes = 8 * len(bins.tops) * rules.cell_width
        job.check_memory(self._group_bytes * job.threads, "use fewer classes, or fewer columns in OF")
        self._tree = Tree.blank()
        # The node that each row of each batch has reached, which saves starting from the root in every pass.
        self._places = [np.zeros(len(batch.targets), np.int32) for batch in batches]
        self._extents = self._descend()

    def root_group(self) -> Array:
        """The root's AVC group. Ask before growing."""
        return self._tally(np.zeros(1, np.int64))[0]

    def grow(self) -> Tree:
        depths: dict[int, int] = {}
        level, depth = np.zeros(1, np.int64), 0
        while len(level) and depth < self._rules.depth:
            level = level[self._extents["low"][level] < self._extents["high"][level]]
            is_small = self._extents["count"][level] <= SMALL_NODE
            depths |= dict.fromkeys(level[is_small].tolist(), depth)
            level, depth = self._split(level[~is_small]), depth + 1

        subtrees: dict[int, Tree] = {}
        small, row_bytes = np.array(list(depths), np.int64), 2 * len(self._bins.is_category) + 8
        for nodes in _passes(small, self._extents["count"][small] * row_bytes):
            subtrees |= self._finish(nodes, depths)
        return self._tree.grafted(subtrees)

    def _split(self, level: Array) -> Array:
        """Split the nodes that can be, and return their children."""
        before = len(self._tree.nodes)
        stumps: dict[int, Tree] = {}
        for nodes in _passes(level, np.full(len(level), self._group_bytes)):
            stumps |= dict(
                zip(nodes.tolist(), self._job.map(_STAGE, self._stump, list(self._tally(nodes))), strict=True)
            )
        if stumps:
            self._tree = self._tree.grafted(stumps)
            self._extents = self._descend()
        return np.arange(before, len(self._tree.nodes))

    def _stump(self, group: Array) -> Tree:
        stump = Tree.blank(3, self._bins.widest)
        split_root(group, self._bins, self._rules, Sides.of(self._bins, self._rules), stump)
        return stump.trimmed(3 if stump.nodes["left"][0] else 1)

    def _descend(self) -> Array:
        """Move the rows to their leaves, and return the extent of each."""

        def descend(batches: Iterator[tuple[Batch, Array]]) -> Array:
            extents = no_extents(len(self._tree.nodes))
            for batch, places in batches:
                descend_coded(self._tree, self._bins, batch.codes, places)
                survey(places, batch.targets, extents)
            return extents

        extents, *others = self._scan(descend)
        for other in others:
            for field, merge in (("count", np.add), ("low", np.minimum), ("high", np.maximum)):
                extents[field] = merge(extents[field], other[field])
        return extents

    def _tally(self, nodes: Array) -> Array:
        def tally(batches: Iterator[tuple[Batch, Array]]) -> Array:
            groups = np.zeros((len(nodes), len(self._bins.tops), self._rules.cell_width), np.int64)
            for batch, places in batches:
                starts, rows = self._rows_of(nodes, places)
                tally_nodes(batch, self._bins, starts, rows, self._extents[nodes], Entries.of(len(rows)), groups)
            return groups

        return reduce(np.ndarray.__iadd__, self._scan(tally))

    def _finish(self, nodes: Array, depths: dict[int, int]) -> dict[int, Tree]:
        def collect(batches: Iterator[tuple[Batch, Array]]) -> list[tuple[Array, Array, Array]]:
            grouped = ((batch, *self._rows_of(nodes, places)) for batch, places in batches)
            return [(starts, batch.codes.take(rows, axis=1), batch.targets[rows]) for batch, starts, rows in grouped]

        pieces = [piece for share in self._scan(collect) for piece in share]

        def finish(at: int) -> Tree:
            batch = Batch(
                np.hstack([codes[:, starts[at] : starts[at + 1]] for starts, codes, _ in pieces]),
                np.hstack([targets[starts[at] : starts[at + 1]] for starts, _, targets in pieces]),
            )
            return grow_subtree(self._job, batch, self._bins, self._rules, depths[nodes[at]])

        return dict(zip(nodes.tolist(), self._job.map(_STAGE, finish, range(len(nodes))), strict=True))

    def _rows_of(self, nodes: Array, places: Array) -> tuple[Array, Array]:
        group_of = np.full(len(self._tree.nodes), -1, np.int32)
        group_of[nodes] = np.arange(len(nodes))
        starts, rows = np.zeros(len(nodes) + 1, np.int64), np.empty(len(places), np.uint32)
        group_rows(places, group_of, starts, rows)
        return starts, rows[: starts[-1]]

    def _scan(self, work: Callable[[Iterator[tuple[Batch, Array]]], Outcome]) -> list[Outcome]:
        """One pass: each thread is given its share of the batches, with the places of their rows."""

        def share(span: tuple[int, int]) -> Outcome:
            return work((self._batches[at], self._places[at]) for at in range(*span) if not self._job.cancelled[0])

        return self._job.map(_STAGE, share, self._job.ranges(len(self._batches), 1))


def _passes(nodes: Array, sizes: Array) -> list[Array]:
    """The nodes in runs whose bytes one pass may hold."""
    return np.split(nodes, np.flatnonzero(np.diff(np.cumsum(sizes) // _BYTES_A_PASS)) + 1) if len(nodes) else []

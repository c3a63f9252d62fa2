"""Rows in memory, each at the leaf that it has reached in a growing tree."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Protocol, TypeVar

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.trees.avc import Entries, merged_extents, no_extents, survey, tally_nodes
from mql.kernels.trees.model import Batch, Bins, Tree
from mql.kernels.trees.routing import descend_coded, group_rows

Summary = TypeVar("Summary")

BATCH_ROWS = 1 << 17
STAGE = "growing the tree"


class Rows(Protocol):
    """All the rows, wherever they lie."""

    def fold(self, work: Callable[["Placed"], Summary], merge: Callable[[Summary, Summary], Summary]) -> Summary: ...

    def reach(self, tree: Tree) -> None:
        """Be told that the tree has grown by a level."""


class Placed:
    """Each tree that it is given must have grown from the one before, so that rows need not start from the root."""

    def __init__(self, job: Job, bins: Bins, batches: Sequence[Batch], places: Array | None = None) -> None:
        """`places` are the nodes that the rows have reached already."""
        self.job, self._bins, self._batches = job, bins, batches
        ends = np.cumsum([len(batch.targets) for batch in batches])
        self.reached = np.zeros(ends[-1], np.int32) if places is None else places.copy()
        self._places = np.split(self.reached, ends[:-1])
        self._nodes_seen = 1
        self.row_bytes = sum(array.nbytes for array in batches[0].part(0, 1))

    def fold(self, work: Callable[["Placed"], Summary], merge: Callable[[Summary, Summary], Summary]) -> Summary:
        return work(self)

    def reach(self, tree: Tree) -> None:
        """The next pass moves the rows."""

    def extents(self, tree: Tree) -> Array:
        """Of each leaf's rows, without those held out."""

        def measure(batches: Iterator[tuple[Batch, Array]]) -> Array:
            extents = no_extents(len(tree.nodes) + 1)
            for batch, places in batches:
                survey(_unless_held(batch, places), batch.targets, extents)
            return extents[:-1]

        return reduce(merged_extents, self._scan(tree, measure))

    def groups(self, tree: Tree, leaves: Array, extents: Array, cell_width: int) -> Array:
        """The leaves' AVC groups. `extents` bound their rows in all, here and elsewhere."""

        def tally(batches: Iterator[tuple[Batch, Array]]) -> Array:
            groups = np.zeros((len(leaves), len(self._bins.tops), cell_width), np.int64)
            for batch, places in batches:
                starts, rows = _rows_of(tree, leaves, _unless_held(batch, places))
                tally_nodes(batch, self._bins, starts, rows, extents, Entries.of(len(rows)), groups)
            return groups

        return reduce(np.ndarray.__iadd__, self._scan(tree, tally))

    def collected(self, tree: Tree, leaves: Array, work: Callable[[int, Batch], Summary]) -> list[Summary]:
        """Work on all the rows of each leaf."""

        def collect(batches: Iterator[tuple[Batch, Array]]) -> list[tuple[Array, Batch]]:
            grouped = ((batch, *_rows_of(tree, leaves, places)) for batch, places in batches)
            return [(starts, batch.take(rows)) for batch, starts, rows in grouped]

        pieces = [piece for share in self._scan(tree, collect) for piece in share]

        def join(at: int) -> Summary:
            return work(int(leaves[at]), Batch.joined([batch.part(*starts[at : at + 2]) for starts, batch in pieces]))

        return self.job.map(STAGE, join, range(len(leaves)))

    def summed(
        self,
        tree: Tree,
        leaves: Array,
        work: Callable[[int, Batch], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> dict[int, Summary]:
        """Work on the rows of each leaf that has any, a few at a time."""

        def summaries(batches: Iterator[tuple[Batch, Array]]) -> dict[int, Summary]:
            found: dict[int, Summary] = {}
            for batch, places in batches:
                starts, rows = _rows_of(tree, leaves, places)
                for at in np.flatnonzero(np.diff(starts)):
                    leaf, own = int(leaves[at]), batch.take(rows[starts[at] : starts[at + 1]])
                    found = by_key(merge)(found, {leaf: work(leaf, own)})
            return found

        return reduce(by_key(merge), self._scan(tree, summaries))

    def places(self, tree: Tree) -> Array:
        self._scan(tree, list)
        return self.reached

    def _scan(self, tree: Tree, work: Callable[[Iterator[tuple[Batch, Array]]], Summary]) -> list[Summary]:
        """One pass: each thread is given its share of the batches, with the leaves of their rows."""
        has_grown, self._nodes_seen = len(tree.nodes) > self._nodes_seen, len(tree.nodes)

        def share(span: tuple[int, int]) -> Iterator[tuple[Batch, Array]]:
            for at in range(*span):
                if not self.job.cancelled[0]:
                    if has_grown:
                        descend_coded(tree, self._bins, self._batches[at].codes, self._places[at])
                    yield self._batches[at], self._places[at]

        return self.job.map(STAGE, lambda span: work(share(span)), self.job.ranges(len(self._batches), 1))


def by_key(
    merge: Callable[[Summary, Summary], Summary],
) -> Callable[[dict[int, Summary], dict[int, Summary]], dict[int, Summary]]:
    def merged(one: dict[int, Summary], other: dict[int, Summary]) -> dict[int, Summary]:
        for key, summary in other.items():
            one[key] = merge(one[key], summary) if key in one else summary
        return one

    return merged


def _unless_held(batch: Batch, places: Array) -> Array:
    """Rows that are held out get the place -1, which arrays of nodes keep spare at their end."""
    return places | -batch.held.astype(np.int32) if batch.held.any() else places


def _rows_of(tree: Tree, leaves: Array, places: Array) -> tuple[Array, Array]:
    group_of = np.full(len(tree.nodes) + 1, -1, np.int32)
    group_of[leaves] = np.arange(len(leaves))
    starts, rows = np.zeros(len(leaves) + 1, np.int64), np.empty(len(places), np.uint32)
    group_rows(places, group_of, starts, rows)
    return starts, rows[: starts[-1]]

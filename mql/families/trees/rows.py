"""The coded rows of a tree that is growing, each at the leaf that it has reached, and the passes over them."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy
from mql.execution.dataset import Dataset, Merge
from mql.kernels.job import Array, Job
from mql.kernels.trees.avc import POWERS, Entries, count_nodes, measure_extents, merged_extents, no_extents
from mql.kernels.trees.model import Batch, Bins, DecisionTree
from mql.kernels.trees.routing import descend_coded, group_rows
from mql.mining.supervised.examples import FOLD

Summary = TypeVar("Summary")

BATCH_ROWS = 1 << 17
STAGE = "growing the tree"
# The working memory for a byte of coded rows. A row is held as it was read, in a batch and among its node's rows, and
# some more are held out beside it.
GROWTH = 4
LEVELS_BETWEEN_PLACES = 10
# The column of a stored block that has each row's *place*: the node that it has reached.
_PLACE = "place"


class RoutedBlock:
    """A block's rows, each with its place in the tree.

    Each tree that it is given must have grown from the one before, so that rows need not start from the root.
    """

    def __init__(self, job: Job, bins: Bins, batches: Sequence[Batch], places: Array | None = None) -> None:
        """`places` are the nodes that the rows have reached already."""
        self.job, self._bins, self._batches = job, bins, batches
        bounds = [0, *accumulate(len(batch.targets) for batch in batches)]
        self.reached = np.zeros(bounds[-1], np.int32) if places is None else places.copy()
        self._places = [self.reached[start:stop] for start, stop in pairwise(bounds)]
        self._nodes_seen = 1

    @property
    def row_bytes(self) -> int:
        return sum(array.nbytes for array in self._batches[0].part(0, 1))

    def extents(self, tree: DecisionTree) -> Array:
        """Of each leaf's rows, without those held out."""

        def measure(batches: Iterator[tuple[Batch, Array]]) -> Array:
            extents = no_extents(len(tree.nodes) + 1)
            for batch, places in batches:
                measure_extents(_unless_held(batch, places), batch.targets, extents)
            return extents[:-1]

        return reduce(merged_extents, self._scan(tree, measure))

    def groups(self, tree: DecisionTree, leaves: Array, extents: Array, cell_width: int) -> Array:
        """The leaves' AVC groups. `extents` bound their rows in all, here and elsewhere."""

        def count_rows(batches: Iterator[tuple[Batch, Array]]) -> Array:
            groups = np.zeros((len(leaves), len(self._bins.tops) + POWERS, cell_width), np.int64)
            for batch, places in batches:
                starts, rows = _rows_of(tree, leaves, _unless_held(batch, places))
                count_nodes(batch, self._bins, starts, rows, extents, Entries.of(len(rows)), groups)
            return groups

        return reduce(np.ndarray.__iadd__, self._scan(tree, count_rows))

    def collected(self, tree: DecisionTree, leaves: Array, work: Callable[[int, Batch], Summary]) -> list[Summary]:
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
        tree: DecisionTree,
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

    def places(self, tree: DecisionTree) -> Array:
        self._scan(tree, list)
        return self.reached

    def _scan(self, tree: DecisionTree, work: Callable[[Iterator[tuple[Batch, Array]]], Summary]) -> list[Summary]:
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


def _rows_of(tree: DecisionTree, leaves: Array, places: Array) -> tuple[Array, Array]:
    group_of = np.full(len(tree.nodes) + 1, -1, np.int32)
    group_of[leaves] = np.arange(len(leaves))
    starts, rows = np.zeros(len(leaves) + 1, np.int64), np.empty(len(places), np.uint32)
    group_rows(places, group_of, starts, rows)
    return starts, rows[: starts[-1]]


def as_table(codes: Array, targets: Array, values: Array) -> pa.Table:
    columns = [*codes, targets, *values]
    return pa.table({f"c{at}": from_numpy(column) for at, column in enumerate(columns)})


def row_bytes(bins: Bins, numbers: int) -> int:
    return len(bins.is_category) * np.dtype(bins.code_type).itemsize + 8 * numbers + 10


class RowLayout(NamedTuple):
    """Reads the tables that `as_table` makes, to which folds may have been added."""

    bins: Bins
    # How many numeric attributes follow the target, for linear leaves.
    numbers: int
    held_fold: int | None = None

    def read(self, site: Workspace, table: pa.Table) -> RoutedBlock:
        starts = range(0, max(len(table), 1), BATCH_ROWS)
        batches = site.job.map(STAGE, lambda start: self._batch(table.slice(start, BATCH_ROWS)), starts)
        places = to_numpy(table[_PLACE]) if _PLACE in table.column_names else None
        return RoutedBlock(site.job, self.bins, batches, places)

    def read_whole(self, _: Workspace, table: pa.Table) -> tuple[Batch, Array]:
        """A few rows as one batch, and their folds if they have any."""
        return self._batch(table), to_numpy(table[FOLD]) if FOLD in table.column_names else np.empty(0)

    def _batch(self, rows: pa.Table) -> Batch:
        count = len(self.bins.is_category)
        columns = [to_numpy(column) for column in rows.columns[: count + 1 + self.numbers]]
        held = np.zeros(len(rows), bool) if self.held_fold is None else to_numpy(rows[FOLD]) == self.held_fold
        values = np.array(columns[count + 1 :]).reshape(self.numbers, len(rows))
        return Batch(np.array(columns[:count]), columns[count].copy(), values, held)


class CodedRows:
    """All the rows from which one tree, or a part of it, grows."""

    def __init__(self, dataset: Dataset, layout: RowLayout) -> None:
        self.dataset, self.layout = dataset, layout
        self._read, self._given, self._levels = dataset.cached(layout.read), dataset, 0

    def fold(self, work: Callable[[RoutedBlock], Summary], merge: Merge[Summary]) -> Summary:
        read = self._read
        return self.dataset.fold(STAGE, lambda site, table: work(read(site, table)), merge)

    def coalesce(self, work: Callable[[RoutedBlock], Summary]) -> Summary:
        read = self._read
        return self.dataset.coalesce(STAGE, lambda site, table: work(read(site, table)))

    def next_level(self, tree: DecisionTree) -> None:
        """Every few levels the blocks are stored with their places, so that passes need not start from the root."""
        read, self._levels = self._read, self._levels + 1

        def with_places(site: Workspace, table: pa.Table) -> pa.Table:
            places = from_numpy(read(site, table).places(tree))
            rest = table.drop_columns(_PLACE) if _PLACE in table.column_names else table
            return rest.combine_chunks().append_column(_PLACE, places)

        if self._levels % LEVELS_BETWEEN_PLACES == 0:
            self.dataset = self.dataset.checkpoint(STAGE, with_places, replaces=self.dataset is not self._given)

    def release(self) -> None:
        """Free the blocks that `next_level` has stored."""
        if self.dataset is not self._given:
            self.dataset.release()

"""The arrays of boosting: its settings, its rows, a tree that is growing, and the finished trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

# Scores and the values of nodes are whole numbers of this step, so their sums are exact in any order.
STEP = 2.0**-28
# A growing tree is an array of nodes, in which the root is 1 and node n has the children 2n and 2n + 1. A node is a row
# of integers. Its GAIN is the bits of a double, and four words from RIGHTS have a bit for each code that goes right.
COLUMN, CUT, VALUE, GAIN, RIGHTS, NODE_WIDTH = 0, 1, 2, 3, 4, 8
# In the place of a node's column.
LEAF, ABSENT = -1, -2
# The totals of a round, for each output: the sizes of the gradients, the hessians and the squared gradients of the rows
# that are learnt from, and the squared gradients of those that are held out.
SIZES, HESSIANS, SQUARES, HELD_SQUARES, TOTALS = 0, 1, 2, 3, 4


class Settings(NamedTuple):
    # Column c has the bins from starts[c] to starts[c + 1] of a histogram. The first is for missing values.
    starts: Array
    is_category: Array
    is_regression: bool
    # The rows of the whole table.
    size: int
    depth: int
    rate: float
    fewest_in_leaf: float
    # What is added to a leaf's hessian, which is the L2 penalty on its value.
    penalty: float
    # The share of the columns that each node may split on.
    column_share: float

    def blank_trees(self, rounds: int, outputs: int) -> Array:
        return np.full((rounds, outputs, 2 << self.depth, NODE_WIDTH), ABSENT, np.int64)

    @property
    def histogram_shape(self) -> tuple[int, int]:
        """A last cell of each histogram counts the node's rows."""
        return 1 << self.depth, int(self.starts[-1]) + 1


class StackSettings(NamedTuple):
    """The settings of several models. Each array has a row for each, and its `starts` need not begin at 0."""

    starts: Array
    is_category: Array
    is_regression: bool
    sizes: Array
    depth: int
    rate: float
    fewest_in_leaf: Array
    penalty: float
    column_shares: Array

    @property
    def most_nodes(self) -> Array:
        """In a tree of each model."""
        return 2 * np.minimum(self.sizes, 1 << self.depth) - 1

    def single(self) -> Settings:
        """Those of the only model."""
        return Settings(*(own[0] if isinstance(own, np.ndarray) else own for own in self))  # type: ignore[arg-type]

    def only(self, models: slice) -> "StackSettings":
        arrays = {name: own[models] for name, own in self._asdict().items() if isinstance(own, np.ndarray)}
        return self._replace(**arrays)  # type: ignore[arg-type]


class Part(NamedTuple):
    """The rows that one thread works on."""

    # by_row[row, column] for histograms, and by_column[column, row] for splits.
    by_row: Array
    by_column: Array
    targets: Array
    # 0 for a row that is held out: it follows the splits, but has no say in them. Otherwise 1.
    weights: Array
    # [output, row]. There is an output for each class if they are more than two, and otherwise one.
    scores: Array
    gradients: Array
    # For the tree that is growing: each row's gradient in the high half of a word, and its hessian in the low half.
    packed: Array
    # The rows of node n are order[bounds[n, 0] : bounds[n, 1]].
    order: Array
    spare: Array
    bounds: Array
    # [node, bin]: sums of `packed`.
    histograms: Array

    @staticmethod
    def of(settings: Settings, by_column: Array, targets: Array, weights: Array, scores: Array) -> "Part":
        size = len(targets)
        return Part(
            np.ascontiguousarray(by_column.T),
            by_column,
            np.array(targets, np.float64),
            weights.astype(np.uint8),
            scores,
            np.empty(scores.shape, np.float32),
            np.empty(size, np.int64),
            np.empty(size, np.uint32),
            np.empty(size, np.uint32),
            np.zeros((2 << settings.depth, 2), np.int64),
            np.empty(settings.histogram_shape, np.int64),
        )

    @staticmethod
    def of_sets(by_column: Array, targets: Array, weights: Array, shape: tuple[int, int]) -> "Part":
        """For `grow_sets`, which needs no histograms. `shape` is that of the scores of the largest set."""
        return Part(
            np.empty((0, 0), np.uint8),
            by_column,
            targets,
            weights.astype(np.uint8),
            np.empty(shape),
            np.empty(shape, np.float32),
            np.empty(shape[1], np.int64),
            np.empty(shape[1], np.uint32),
            np.empty(shape[1], np.uint32),
            np.empty((2, 2), np.int64),
            np.empty((0, 0), np.int64),
        )

    def with_own_buffers(self) -> "Part":
        """The same rows, for another thread to grow trees of other outputs."""
        names = "packed", "order", "spare", "bounds", "histograms"
        return self._replace(**{name: np.zeros_like(getattr(self, name)) for name in names})


class Forest(NamedTuple):
    """Trees end to end, each level by level. With k outputs, tree t adds to output t % k."""

    # Tree t has the nodes from roots[t] to roots[t + 1].
    roots: Array
    # For each node: its left child, which the right one follows. A leaf has itself, column 0 and no `rights`.
    lefts: Array
    columns: Array
    # rights[node, word] has a bit for each code that goes right. For a number, those are the codes above `cuts`.
    rights: Array
    cuts: Array
    values: Array
    gains: Array

    @staticmethod
    def of(grown: Array) -> "Forest":
        """From grown[round, output, node]."""
        trees = grown.reshape(-1, *grown.shape[2:])
        is_present = trees[:, :, COLUMN] != ABSENT
        places, (tree, node) = np.cumsum(is_present).reshape(is_present.shape) - 1, np.nonzero(is_present)
        nodes = trees[tree, node]
        is_split = nodes[:, COLUMN] >= 0
        return Forest(
            np.append(places[:, 1], len(nodes)),
            places[tree, node << is_split].astype(np.uint32),
            (nodes[:, COLUMN] * is_split).astype(np.uint32),
            (nodes[:, RIGHTS:] * is_split[:, None]).view(np.uint64),
            (nodes[:, CUT] * is_split).astype(np.uint8),
            nodes[:, VALUE].astype(np.float64),
            (nodes[:, GAIN] * is_split).view(np.float64),
        )

    @staticmethod
    def blank(trees: int, nodes: int) -> "Forest":
        """With room for so many, for a kernel to fill."""
        places, numbers = np.empty((2, nodes), np.uint32), np.empty((2, nodes))
        rights, cuts = np.empty((nodes, 4), np.uint64), np.empty(nodes, np.uint8)
        return Forest(np.zeros(trees + 1, np.int64), places[0], places[1], rights, cuts, numbers[0], numbers[1])

    @staticmethod
    def joined(forests: Sequence["Forest"]) -> "Forest":
        if len(forests) == 1:
            return forests[0]
        firsts = np.cumsum([0, *(len(one.lefts) for one in forests)]).tolist()
        moved = [
            one._replace(roots=one.roots[1:] + first, lefts=one.lefts + first)
            for one, first in zip(forests, firsts, strict=False)
        ]
        roots, *others = map(np.concatenate, zip(*moved, strict=True))
        return Forest(np.append(0, roots), *others)

    def first(self, trees: int) -> "Forest":
        return Forest(self.roots[: trees + 1], *(array[: self.roots[trees]] for array in self[1:]))

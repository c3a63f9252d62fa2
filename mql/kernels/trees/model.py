"""The arrays that the kernels of trees share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

# The root is node 0, and so no one's child: a `left` of 0 marks a leaf. The right child is `left + 1`.
# A number goes left if it is at most `threshold`, and a category if it is in the tree's listed[first:last].
NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("left", np.int32),
        ("attribute", np.int32),
        ("first", np.int32),
        ("last", np.int32),
        ("missing_left", np.bool_),
    ],
    align=True,
)


class DecisionTree(NamedTuple):
    """Children come after their parents."""

    nodes: Array
    listed: Array

    @staticmethod
    def blank(nodes: int = 1, listed: int = 0) -> "DecisionTree":
        return DecisionTree(np.zeros(nodes, NODE), np.zeros(listed, np.int32))

    def trimmed(self, nodes: int) -> "DecisionTree":
        """The first nodes, without the spare capacity of the arrays."""
        return DecisionTree(self.nodes[:nodes].copy(), self.listed[: self.nodes["last"][:nodes].max()].copy())

    def owners(self, roots: int) -> Array:
        """Each node's tree, in a forest that has its roots first and then the other nodes tree by tree."""
        lefts = self.nodes["left"][:roots]
        split = lefts.nonzero()[0]
        return np.append(np.arange(roots), split.repeat(np.diff(lefts[split], append=len(self.nodes))))

    def grafted(self, subtrees: Mapping[int, "DecisionTree"]) -> "DecisionTree":
        """With these subtrees in the places of those leaves, which may be leaves of earlier ones."""
        nodes, listed, roots = [self.nodes], [self.listed], []
        node_count, listed_count = len(self.nodes), len(self.listed)
        for subtree in subtrees.values():
            moved = subtree.nodes.copy()
            moved["left"][moved["left"] > 0] += node_count - 1
            moved["first"] += listed_count
            moved["last"] += listed_count
            roots.append(moved[0])
            nodes.append(moved[1:])
            listed.append(subtree.listed)
            node_count, listed_count = node_count + len(moved) - 1, listed_count + len(subtree.listed)
        tree = DecisionTree(np.concatenate(nodes, dtype=NODE), np.concatenate(listed))
        tree.nodes[list(subtrees)] = np.array(roots, NODE)
        return tree


class Bins(NamedTuple):
    """The values that splits tell apart. A row's *code* is its bin among the attribute's, and 0 if it is missing."""

    # Attribute a has the bins from starts[a] to starts[a + 1].
    starts: Array
    # The largest value of each bin, and NaN for a bin of missing values.
    tops: Array
    is_category: Array

    @property
    def widest(self) -> int:
        return int((self.starts[1:] - self.starts[:-1]).max())

    @property
    def code_type(self) -> type:
        return np.uint16 if self.widest <= 1 << 16 else np.uint32


class Batch(NamedTuple):
    """Some of a table's rows."""

    # codes[attribute, row]
    codes: Array
    # Each row's class or value, as a double.
    targets: Array
    # values[numeric attribute, row] for linear leaves; otherwise there are no such attributes.
    values: Array
    # Whether each row is held out: it follows the splits, but has no say in them.
    held: Array

    def take(self, rows: Array) -> "Batch":
        return Batch(self.codes.take(rows, 1), self.targets.take(rows), self.values.take(rows, 1), self.held.take(rows))

    def part(self, start: int, stop: int) -> "Batch":
        return Batch(*(array[..., start:stop] for array in self))

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        return Batch(*map(np.hstack, zip(*batches, strict=True)))


class SplitRules(NamedTuple):
    """How a tree may grow."""

    # 0 for regression.
    class_count: int
    by_entropy: bool
    depth: int
    min_leaf: int

    @property
    def cell_width(self) -> int:
        return 1 + max(self.class_count, 1)

"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, "Classification and Regression Trees").

The pruned tree is the subtree with the least error + alpha * leaves, where alpha is the complexity penalty.
Brier's score is the squared error of the classes written as 0 and 1, so classes and values are pruned alike.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array
from mql.kernels.trees.model import DecisionTree

# The alphas that are tried, as shares of the target's whole squared error. The highest comes first.
ALPHAS = np.append(2 ** (-np.arange(200) / 4), 0)
# Splits that pruning removes together, and their children in a heap of such blocks.
_BLOCK = np.dtype([("gain", np.float64), ("splits", np.int64), ("one", np.int64), ("other", np.int64)])


class NodeMoments(NamedTuple):
    """For each node: its rows, their mean (or the share of each class), and their squared error about that."""

    sizes: Array
    means: Array
    errors: Array

    def errors_about(self, means: Array) -> Array:
        return self.errors + self.sizes * np.square(self.means - means).sum(axis=1)


def node_moments(tree: DecisionTree, leaves: Array, targets: Array, class_count: int) -> NodeMoments:
    """From each row's leaf and target."""
    nodes = len(tree.nodes)
    sizes = np.bincount(leaves, minlength=nodes)
    divisors = np.maximum(sizes, 1)
    if class_count:
        counts = np.bincount(leaves * np.int64(class_count) + targets.astype(np.int64), minlength=nodes * class_count)
        means = counts.reshape(nodes, class_count) / divisors[:, None]
        moments = NodeMoments(sizes, means, sizes * (1 - np.square(means).sum(axis=1)))
    else:
        # Summing from one of the leaf's own values keeps the digits that lie far from the origin.
        means = np.zeros(nodes)
        means[leaves] = targets
        means += np.bincount(leaves, targets - means[leaves], nodes) / divisors
        moments = NodeMoments(
            sizes, means.reshape(nodes, 1), np.bincount(leaves, np.square(targets - means[leaves]), nodes)
        )
    _merge_upward(tree.nodes, moments)
    return moments


class PruningPath(NamedTuple):
    """A tree pruned at each of some alphas, from the highest down."""

    # The error that its splits remove, less alpha for each.
    savings: Array
    held_errors: Array


def critical_alphas(tree: DecisionTree, errors: Array) -> Array:
    """For each node, the least alpha at which pruning removes its split or that of an ancestor."""
    nodes = len(errors)
    critical, heap = np.empty(nodes), np.zeros(nodes, _BLOCK)
    _find_critical(tree.nodes, errors, heap, critical)
    return critical


def pruning_path(tree: DecisionTree, errors: Array, held_errors: Array, critical: Array, alphas: Array) -> PruningPath:
    """For a forest, the alphas and the path have a row for each tree."""
    rows = alphas.reshape(-1, alphas.shape[-1])
    path, gained = PruningPath(np.empty(rows.shape), np.zeros(rows.shape)), np.zeros((len(rows), rows.shape[1] + 1, 2))
    leaf_from = np.zeros(len(errors), np.int64)
    _trace_path(tree.nodes, tree.owners(len(rows)), errors, held_errors, critical, rows, leaf_from, gained, path)
    return PruningPath(*(array.reshape(alphas.shape) for array in path))


def best_alpha(losses: Array) -> Array:
    """Its place in each row. Of alphas that do equally well but for rounding, the highest gives the smallest tree."""
    return np.argmax(losses <= losses.min(-1, keepdims=True) * (1 + 1e-9) + losses[..., :1] * 1e-26, -1)


def pruned(tree: DecisionTree, splits: Array, roots: int = 1) -> tuple[DecisionTree, Array]:
    """The tree or forest with only these splits, and which of its nodes are left."""
    kept, lefts = np.zeros(len(splits), bool), tree.nodes["left"][splits]
    kept[:roots] = kept[lefts] = kept[lefts + 1] = True
    nodes = tree.nodes[kept]
    nodes["left"] = (np.cumsum(kept) - 1)[nodes["left"]]
    nodes[~splits[kept]] = 0
    lengths = nodes["last"] - nodes["first"]
    ends = np.cumsum(lengths)
    listed = tree.listed[np.repeat(nodes["last"] - ends, lengths) + np.arange(ends[-1])]
    nodes["first"], nodes["last"] = ends - lengths, ends
    return DecisionTree(nodes, listed), kept


@kernel
def _trace_path(
    nodes: Array,
    owners: Array,
    errors: Array,
    held_errors: Array,
    critical: Array,
    alphas: Array,
    leaf_from: Array,
    gained: Array,
    path: PruningPath,
) -> None:
    """A node is a leaf from the alpha at which its parent is split until it is split itself.

    `gained` gets the gain and the number of the splits that each alpha adds.
    """
    count = alphas.shape[1]
    for at in range(len(nodes)):
        left, split_from, tree = nodes[at].left, leaf_from[at], owners[at]
        while split_from < count and not (left and critical[at] > alphas[tree, split_from]):
            split_from = split_from + 1 if left else count
        # Errors are only ever added, since a difference would lose the small ones beside the large.
        as_leaf, error = path.held_errors[tree, leaf_from[at] : split_from], held_errors[at]
        for place in range(len(as_leaf) if error else 0):
            as_leaf[place] += error
        if left:
            leaf_from[left] = leaf_from[left + 1] = split_from
            gained[tree, split_from, 0] += errors[at] - errors[left] - errors[left + 1]
            gained[tree, split_from, 1] += 1
    for tree in range(len(alphas)):
        gain = splits = 0.0
        for place in range(count):
            gain, splits = gain + gained[tree, place, 0], splits + gained[tree, place, 1]
            path.savings[tree, place] = max(gain - alphas[tree, place] * splits, 0.0)


@kernel
def _merge_upward(nodes: Array, moments: NodeMoments) -> None:
    sizes, means, errors = moments
    for at in range(len(nodes) - 1, -1, -1):
        left, right = nodes[at].left, nodes[at].left + 1
        if left and sizes[left] + sizes[right]:
            sizes[at], errors[at] = sizes[left] + sizes[right], errors[left] + errors[right]
            share = sizes[right] / sizes[at]
            for slot in range(means.shape[1]):
                gap = means[right, slot] - means[left, slot]
                means[at, slot] = means[left, slot] + gap * share
                errors[at] += gap * gap * sizes[left] * share


@kernel
def _find_critical(nodes: Array, errors: Array, heap: Array, critical: Array) -> None:
    """Weakest-link pruning. A split is removed in one block with those below it that gain more on average."""
    for at in range(len(nodes) - 1, -1, -1):
        left, block = nodes[at].left, heap[at]
        critical[at] = -np.inf
        if left:
            block.gain, block.splits = errors[at] - errors[left] - errors[left + 1], 1
            top = _meld(heap, critical, left * (nodes[left].left > 0), (left + 1) * (nodes[left + 1].left > 0))
            while top and critical[top] > block.gain / block.splits:
                block.gain += heap[top].gain
                block.splits += heap[top].splits
                top = _meld(heap, critical, heap[top].one, heap[top].other)
            critical[at], block.one = block.gain / block.splits, top
    for at in range(len(nodes)):
        left = nodes[at].left
        if left:
            critical[left] = min(critical[left], critical[at])
            critical[left + 1] = min(critical[left + 1], critical[at])


@helper
def _meld(heap: Array, critical: Array, one: int, other: int) -> int:
    """Two skew heaps as one, with the greatest critical alpha on top. 0 is the empty heap."""
    top = last = 0
    while one or other:
        if not one or (other and critical[other] > critical[one]):
            one, other = other, one
        if last:
            heap[last].one = one
        else:
            top = one
        if not other:
            break
        last, one = one, heap[one].other
        heap[last].other = heap[last].one
    return top

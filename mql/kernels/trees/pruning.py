"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, "Classification and Regression Trees").

Brier's score is the squared error of the classes written as 0 and 1, so classes and values are pruned alike.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array
from mql.kernels.trees.model import Tree

# The prices of a leaf that are tried, as shares of the target's whole squared error. Dearest first.
PRICES = np.append(2 ** (-np.arange(200) / 4), 0)
# Splits that pruning removes together, and their children in a heap of such blocks.
_BLOCK = np.dtype([("gain", np.float64), ("splits", np.int64), ("one", np.int64), ("other", np.int64)])


class Moments(NamedTuple):
    """For each node: its rows, their mean (or the share of each class), and their squared error about that."""

    sizes: Array
    means: Array
    errors: Array

    def errors_about(self, means: Array) -> Array:
        return self.errors + self.sizes * np.square(self.means - means).sum(axis=1)


def node_moments(tree: Tree, leaves: Array, targets: Array, class_count: int) -> Moments:
    """From each row's leaf and target."""
    nodes = len(tree.nodes)
    sizes = np.bincount(leaves, minlength=nodes)
    divisors = np.maximum(sizes, 1)
    if class_count:
        counts = np.bincount(leaves * np.int64(class_count) + targets.astype(np.int64), minlength=nodes * class_count)
        means = counts.reshape(nodes, class_count) / divisors[:, None]
        moments = Moments(sizes, means, sizes * (1 - np.square(means).sum(axis=1)))
    else:
        # Summing from one of the leaf's own values keeps the digits that lie far from the origin.
        means = np.zeros(nodes)
        means[leaves] = targets
        means += np.bincount(leaves, targets - means[leaves], nodes) / divisors
        moments = Moments(
            sizes, means.reshape(nodes, 1), np.bincount(leaves, np.square(targets - means[leaves]), nodes)
        )
    _merge_upward(tree.nodes, moments)
    return moments


class Curves(NamedTuple):
    """A tree pruned at each of some prices, dearest first."""

    # The error that its splits remove, less their price.
    savings: Array
    held_errors: Array


def worth_of(tree: Tree, errors: Array) -> Array:
    """For each node, the price of a leaf from which pruning removes its split, or one above it."""
    nodes = len(errors)
    worth, heap = np.empty(nodes), np.zeros(nodes, _BLOCK)
    _weigh(tree.nodes, errors, heap, worth)
    return worth


def curves(tree: Tree, errors: Array, held_errors: Array, worth: Array, prices: Array) -> Curves:
    count, lefts = len(prices), tree.nodes["left"]
    # A node is split from this price on, and a leaf from where its parent is split until then.
    split_from, inner = np.searchsorted(-prices, -worth, side="right"), np.flatnonzero(lefts)
    leaf_from = np.zeros_like(split_from)
    leaf_from[lefts[inner]] = leaf_from[lefts[inner] + 1] = split_from[inner]
    gains = errors[inner] - errors[lefts[inner]] - errors[lefts[inner] + 1]
    gained, splits = (np.bincount(split_from[inner], each, count + 1).cumsum()[:count] for each in (gains, None))
    # Errors are only ever added, since a difference would lose the small ones beside the large.
    spans = np.bincount(leaf_from * (count + 1) + split_from, held_errors, (count + 1) ** 2).reshape(count + 1, -1)
    return Curves(np.maximum(gained - prices * splits, 0), np.triu(spans.cumsum(axis=0), 1).sum(axis=1)[:count])


def pruned(tree: Tree, splits: Array) -> tuple[Tree, Array]:
    """The tree with only these splits, and which of its nodes are left."""
    kept, lefts = np.zeros(len(splits), bool), tree.nodes["left"][splits]
    kept[0] = kept[lefts] = kept[lefts + 1] = True
    nodes = tree.nodes[kept]
    nodes["left"] = (np.cumsum(kept) - 1)[nodes["left"]]
    nodes[~splits[kept]] = 0
    lengths = nodes["last"] - nodes["first"]
    ends = np.cumsum(lengths)
    listed = tree.listed[np.repeat(nodes["last"] - ends, lengths) + np.arange(ends[-1])]
    nodes["first"], nodes["last"] = ends - lengths, ends
    return Tree(nodes, listed), kept


@kernel
def _merge_upward(nodes: Array, moments: Moments) -> None:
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
def _weigh(nodes: Array, errors: Array, heap: Array, worth: Array) -> None:
    """A split stands or falls with those below it that gain more on average than it does, so it takes them in."""
    for at in range(len(nodes) - 1, -1, -1):
        left, block = nodes[at].left, heap[at]
        worth[at] = -np.inf
        if left:
            block.gain, block.splits = errors[at] - errors[left] - errors[left + 1], 1
            top = _meld(heap, worth, left * (nodes[left].left > 0), (left + 1) * (nodes[left + 1].left > 0))
            while top and worth[top] > block.gain / block.splits:
                block.gain += heap[top].gain
                block.splits += heap[top].splits
                top = _meld(heap, worth, heap[top].one, heap[top].other)
            worth[at], block.one = block.gain / block.splits, top
    for at in range(len(nodes)):
        left = nodes[at].left
        if left:
            worth[left], worth[left + 1] = min(worth[left], worth[at]), min(worth[left + 1], worth[at])


@helper
def _meld(heap: Array, worth: Array, one: int, other: int) -> int:
    """Two skew heaps as one, with the greatest worth on top. 0 is the empty heap."""
    top = last = 0
    while one or other:
        if not one or (other and worth[other] > worth[one]):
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

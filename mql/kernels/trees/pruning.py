"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, "Classification and Regression Trees").

Brier's score is the squared error of the classes written as 0 and 1, so classes and values are pruned alike.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array
from mql.kernels.trees.model import Tree

# The prices of a leaf that are tried, as shares of the target's whole squared error. Dearest first.
PRICES = np.append(2 ** (-np.arange(200) / 4), 0)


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
        counts = np.bincount(leaves * np.int64(class_count) + targets, minlength=nodes * class_count)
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


def held_out_errors(tree: Tree, errors: Array, held_errors: Array, whole_error: float) -> Array:
    """For each of the prices, the error on rows held out of the tree pruned at that price."""
    costs, held, splits = np.empty(len(errors)), np.empty(len(errors)), np.empty(len(errors), bool)
    return np.array(
        [_prune(tree.nodes, errors, held_errors, price, costs, held, splits) for price in PRICES * whole_error]
    )


def pruned(tree: Tree, errors: Array, price: float) -> Tree:
    """The smallest subtree with the least sum of its error and the price of its leaves."""
    splits, kept = np.empty(len(errors), bool), np.zeros(len(errors), bool)
    _prune(tree.nodes, errors, errors, price, np.empty(len(errors)), np.empty(len(errors)), splits)
    _reach(tree.nodes, splits, kept)
    nodes = tree.nodes[kept]
    nodes["left"] = (np.cumsum(kept) - 1)[nodes["left"]]
    nodes[~splits[kept]] = 0
    return Tree(nodes, tree.listed)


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
def _prune(
    nodes: Array, errors: Array, held_errors: Array, price: float, costs: Array, held: Array, splits: Array
) -> float:
    """Mark the splits that are worth their price, and return the held-out error of the tree that they make."""
    for at in range(len(nodes) - 1, -1, -1):
        left = nodes[at].left
        costs[at], held[at] = errors[at] + price, held_errors[at]
        splits[at] = left > 0 and costs[left] + costs[left + 1] < costs[at]
        if splits[at]:
            costs[at], held[at] = costs[left] + costs[left + 1], held[left] + held[left + 1]
    return held[0]


@kernel
def _reach(nodes: Array, splits: Array, kept: Array) -> None:
    kept[0] = True
    for at in range(len(nodes)):
        if kept[at] and splits[at]:
            kept[nodes[at].left] = kept[nodes[at].left + 1] = True

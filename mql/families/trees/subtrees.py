"""Subtrees that are pruned as soon as they are grown, so that the unpruned tree is never held whole.

Cost-complexity pruning works from the leaves up. A node's subtree follows from the sums of its children's, without
another look at any row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.errors import Error
from mql.families.trees.linear import fewest_rows, fit_slopes, formula_errors, node_rows
from mql.kernels.job import Array, Job
from mql.kernels.trees.model import Batch, Bins, DecisionTree, SplitRules
from mql.kernels.trees.pruning import PruningPath, critical_alphas, node_moments, pruned, pruning_path
from mql.kernels.trees.routing import descend_coded
from mql.kernels.trees.scatter import ScatterMatrix, ValueRanges
from mql.kernels.trees.subtrees import grow_subtree

# The memory that a node takes in the conditions and the rest of the result.
BYTES_A_NODE = 500


class TreePart(NamedTuple):
    """A subtree; or one split, whose two subtrees follow it."""

    tree: DecisionTree
    # For each node as a leaf: its rows, its squared error, its means, and any slopes and centres.
    figures: Array

    @property
    def is_split(self) -> bool:
        return len(self.figures) < len(self.tree.nodes)


class Subtree(NamedTuple):
    # Of the rows learnt from and of those held out: the count of each class, or their scatter matrix.
    sums: Array | ScatterMatrix
    # The squared error of its root as a leaf.
    error: float
    path: PruningPath
    # The pruned subtree, parents first. A trial, which is grown only to compare alphas, keeps none.
    parts: list[TreePart]
    grown_leaves: int


class UnprunedTree(NamedTuple):
    """A small node's subtree as it was grown."""

    tree: DecisionTree
    figures: Array
    held_errors: Array
    sums: Array | ScatterMatrix


class GrowthPlan(NamedTuple):
    """How one tree is grown and pruned."""

    bins: Bins
    rules: SplitRules
    # A node of at most so many rows is small: they are collected, and its subtree is grown in one go.
    small: int
    memory_limit: float
    # Those to try on the rows held out, or the one to prune at. Minus infinity removes nothing.
    alphas: Array
    # A node of classes with less squared error than this is not split, since pruning would undo that.
    least_error: float = 0.0

    @property
    def is_trial(self) -> bool:
        return len(self.alphas) > 1

    def subtree(self, job: Job, batch: Batch, depth: int) -> Subtree:
        """From all of a small node's rows."""
        return self.prune(self.unpruned(job, batch, depth))

    def unpruned(self, job: Job, batch: Batch, depth: int) -> UnprunedTree:
        if self.rules.class_count:
            sums: Array | ScatterMatrix = self.counts(batch)
        else:
            batch = batch.take(summing_order(batch))
            sums = ScatterMatrix.of(ranges := ValueRanges.of(batch), ranges.words(batch))
        held = batch.take(batch.held.nonzero()[0])
        own = batch.take((~batch.held).nonzero()[0]) if len(held.targets) else batch
        del batch
        tree, leaves = grow_subtree(job, own, self.bins, self.rules, depth, self.least_error)
        figures, held_errors = fit_nodes(job, tree, self.bins, self.rules.class_count, own, leaves, held)
        return UnprunedTree(tree, figures, held_errors, sums)

    def prune(self, grown: UnprunedTree) -> Subtree:
        tree, figures, held_errors, sums = grown
        errors, grown_leaves = figures[:, 1].copy(), (len(tree.nodes) + 1) // 2
        if self.alphas[0] == -np.inf:
            found, parts = PruningPath(np.zeros(1), np.zeros(1)), [TreePart(tree, figures)]
        else:
            critical = critical_alphas(tree, errors)
            found = pruning_path(tree, errors, held_errors, critical, self.alphas)
            parts = []
            if not self.is_trial:
                tree, kept = pruned(tree, critical > self.alphas[0])
                parts = [TreePart(tree, figures[kept])]
        return Subtree(sums, errors[0], found, parts, grown_leaves)

    def counts(self, batch: Batch) -> Array:
        classes = self.rules.class_count
        return np.bincount(batch.held * classes + batch.targets.astype(np.int64), minlength=2 * classes).reshape(2, -1)

    def leaf(self, sums: Array | ScatterMatrix) -> Subtree:
        if isinstance(sums, ScatterMatrix):
            size, mean, slopes, centres, error, held_error = sums.formula(fewest_rows(len(sums.ranges.lows) - 1))
            figures = np.array([[size, error, mean, *slopes, *centres]])
        else:
            shares = sums[0] / sums[0].sum()
            error, held_error = sums @ (1 - 2 * shares + np.square(shares).sum())
            figures = np.array([[sums[0].sum(), error, *shares]])
        nothing = np.zeros(len(self.alphas))
        return Subtree(
            sums, error, PruningPath(nothing, nothing + held_error), [TreePart(DecisionTree.blank(), figures)], 1
        )

    def joined(self, tree: DecisionTree, node: int, left: Subtree, right: Subtree) -> Subtree:
        if isinstance(left.sums, ScatterMatrix) and isinstance(right.sums, ScatterMatrix):
            whole = self.leaf(left.sums.merged(right.sums))
        else:
            whole = self.leaf(np.add(left.sums, right.sums))
        savings, held_errors = np.add(left.path, right.path)
        savings += whole.error - left.error - right.error - self.alphas
        found = PruningPath(np.maximum(savings, 0), np.where(savings > 0, held_errors, whole.path.held_errors))
        parts = whole.parts
        if savings[0] > 0 and not self.is_trial:
            parts = [TreePart(_stump(tree, node), parts[0].figures), *left.parts, *right.parts]
        return Subtree(whole.sums, whole.error, found, parts, left.grown_leaves + right.grown_leaves)


def summing_order(batch: Batch) -> Array:
    """Sums of doubles depend on their order, so the rows of a regression get one of their own."""
    return np.lexsort([*batch.values, batch.targets]) if len(batch.values) else batch.targets.argsort()


def fit_nodes(
    job: Job,
    tree: DecisionTree,
    bins: Bins,
    classes: int,
    own: Batch,
    leaves: Array,
    held: Batch,
    roots: Array | int = 0,
) -> tuple[Array, Array]:
    """Each node's figures, and its squared error on the rows held out, which in a forest start from their `roots`."""
    job.check_memory(24 * len(tree.nodes) * (1 + max(classes, 1)), "bound the tree with DEPTH or MINLEAF")
    sizes, means, errors = node_moments(tree, leaves, own.targets, classes)
    slopes, held_errors = None, np.zeros(len(sizes))
    if len(own.values):
        slopes = fit_slopes(job, rows := node_rows(tree, own, leaves, sizes))
        formula_errors(job, rows, means, slopes, errors)
    if len(held.targets):
        leaves = np.full(len(held.targets), roots, np.int32)
        descend_coded(tree, bins, held.codes, leaves)
        moments = node_moments(tree, leaves, held.targets, classes)
        held_errors = moments.errors_about(means)
        if slopes:
            formula_errors(job, node_rows(tree, held, leaves, moments.sizes), means, slopes, held_errors)
    return np.column_stack([sizes, errors, means, *(slopes or [])]), held_errors


def check_size(size: int, memory_limit: float) -> None:
    if size > memory_limit:
        hint = "bound the tree with DEPTH or MINLEAF; or SET memory_limit higher"
        raise Error(
            f"the tree has more leaves than fit in memory_limit, {memory_limit / 2**20:,.0f} MiB", hint, code="memory"
        )


def size_of(subtree: Subtree) -> int:
    """The bytes that it will take in the result."""
    return sum(node_bytes(part.figures) * len(part.figures) for part in subtree.parts)


def node_bytes(figures: Array) -> int:
    return BYTES_A_NODE + 2 * figures[0].nbytes


def assembled(parts: Sequence[TreePart]) -> TreePart:
    """A subtree's parts as one tree."""
    if len(parts) == 1:
        return parts[0]
    roots, waiting, count = [], [0], 1
    for part in parts:
        roots.append(waiting.pop())
        waiting += [count + 1, count] if part.is_split else []
        count += len(part.tree.nodes) - 1
    tree = DecisionTree.blank().grafted({root: part.tree for root, part in zip(roots, parts, strict=True)})
    figures, count = np.empty((count, parts[0].figures.shape[1])), 1
    for root, part in zip(roots, parts, strict=True):
        figures[root], figures[count : count + len(part.figures) - 1] = part.figures[0], part.figures[1:]
        count += len(part.tree.nodes) - 1
    return TreePart(tree, figures)


def _stump(tree: DecisionTree, node: int) -> DecisionTree:
    split = tree.nodes[node]
    stump = DecisionTree(DecisionTree.blank(3).nodes, tree.listed[split["first"] : split["last"]])
    stump.nodes[0] = split["threshold"], 1, split["attribute"], 0, len(stump.listed), split["missing_left"]
    return stump

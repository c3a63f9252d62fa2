"""What is kept of a finished subtree. A node's branch follows from its children's, without another look at a row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.errors import Error
from mql.families.trees.linear import fewest_rows, fit_slopes, formula_errors
from mql.kernels.job import Array, Job
from mql.kernels.trees.model import Batch, Bins, Rules, Tree
from mql.kernels.trees.pruning import Curves, Moments, curves, node_moments, pruned, worth_of
from mql.kernels.trees.routing import descend_coded
from mql.kernels.trees.scatter import Box, Scatter
from mql.kernels.trees.subtrees import grow_subtree

# For a node's part in the conditions and the rest of the result.
BYTES_A_NODE = 500


class Piece(NamedTuple):
    """A subtree; or one split, whose two subtrees follow it."""

    tree: Tree
    # For each node as a leaf: its rows, its squared error, its means, and any slopes and centres.
    figures: Array

    @property
    def is_split(self) -> bool:
        return len(self.figures) < len(self.tree.nodes)


class Branch(NamedTuple):
    # Of the rows learnt from and of those held out: the count of each class, or their scatter.
    sums: Array | Scatter
    error: float
    curves: Curves
    # The pruned subtree, parents first. A trial keeps none.
    pieces: list[Piece]
    grown_leaves: int


class Recipe(NamedTuple):
    """How to finish one tree."""

    bins: Bins
    rules: Rules
    # The rows of a node whose subtree is grown in one go.
    small: int
    memory_limit: float
    # Those to try on the rows held out, or the one to prune at. Minus infinity removes nothing.
    prices: Array

    @property
    def is_trial(self) -> bool:
        return len(self.prices) > 1

    def subtree(self, job: Job, batch: Batch, depth: int) -> Branch:
        """From all of a small node's rows."""
        if not self.rules.class_count:  # Sums of doubles depend on their order, so the rows get one of their own.
            batch = batch.take(
                np.lexsort([*batch.values, batch.targets]) if len(batch.values) else batch.targets.argsort()
            )
        held = batch.take(np.flatnonzero(batch.held))
        own = batch.take(np.flatnonzero(~batch.held)) if len(held.targets) else batch
        tree = grow_subtree(job, own, self.bins, self.rules, depth)
        job.check_memory(24 * len(tree.nodes) * self.rules.cell_width, "bound the tree with DEPTH or MINLEAF")
        figures, held_errors = self._fit(job, tree, own, held)
        errors, grown_leaves = figures[:, 1].copy(), (len(tree.nodes) + 1) // 2
        if self.prices[0] == -np.inf:
            found, pieces = Curves(np.zeros(1), np.zeros(1)), [Piece(tree, figures)]
        else:
            worth = worth_of(tree, errors)
            found, (tree, kept) = (
                curves(tree, errors, held_errors, worth, self.prices),
                pruned(tree, worth > self.prices[0]),
            )
            pieces = [] if self.is_trial else [Piece(tree, figures[kept])]
        sums = self.counts(batch) if self.rules.class_count else Scatter.of(box := Box.of(batch), box.words(batch))
        return Branch(sums, errors[0], found, pieces, grown_leaves)

    def counts(self, batch: Batch) -> Array:
        classes = self.rules.class_count
        return np.bincount(batch.held * classes + batch.targets.astype(np.int64), minlength=2 * classes).reshape(2, -1)

    def leaf(self, sums: Array | Scatter) -> Branch:
        if isinstance(sums, Scatter):
            size, mean, slopes, centres, error, held_error = sums.formula(fewest_rows(len(sums.box.lows) - 1))
            figures = np.array([[size, error, mean, *slopes, *centres]])
        else:
            shares = sums[0] / sums[0].sum()
            error, held_error = sums @ (1 - 2 * shares + np.square(shares).sum())
            figures = np.array([[sums[0].sum(), error, *shares]])
        nothing = np.zeros(len(self.prices))
        return Branch(sums, error, Curves(nothing, nothing + held_error), [Piece(Tree.blank(), figures)], 1)

    def joined(self, tree: Tree, node: int, left: Branch, right: Branch) -> Branch:
        if isinstance(left.sums, Scatter) and isinstance(right.sums, Scatter):
            whole = self.leaf(left.sums.merged(right.sums))
        else:
            whole = self.leaf(np.add(left.sums, right.sums))
        savings, held_errors = np.add(left.curves, right.curves)
        savings += whole.error - left.error - right.error - self.prices
        found = Curves(np.maximum(savings, 0), np.where(savings > 0, held_errors, whole.curves.held_errors))
        pieces = whole.pieces
        if savings[0] > 0 and not self.is_trial:
            pieces = [Piece(_stump(tree, node), pieces[0].figures), *left.pieces, *right.pieces]
        return Branch(whole.sums, whole.error, found, pieces, left.grown_leaves + right.grown_leaves)

    def _fit(self, job: Job, tree: Tree, own: Batch, held: Batch) -> tuple[Array, Array]:
        """Each node's figures, and its squared error on the rows held out."""

        def moments_of(batch: Batch) -> tuple[Array, Moments]:
            leaves = np.zeros(len(batch.targets), np.int32)
            descend_coded(tree, self.bins, batch.codes, leaves)
            return leaves, node_moments(tree, leaves, batch.targets, self.rules.class_count)

        leaves, (sizes, means, errors) = moments_of(own)
        slopes, held_errors = (
            fit_slopes(job, tree, own, leaves, sizes) if len(own.values) else None,
            np.zeros(len(sizes)),
        )
        if slopes:
            formula_errors(job, tree, own, leaves, sizes, means, slopes, errors)
        if len(held.targets):
            leaves, moments = moments_of(held)
            held_errors = moments.errors_about(means)
            if slopes:
                formula_errors(job, tree, held, leaves, moments.sizes, means, slopes, held_errors)
        return np.column_stack([sizes, errors, means, *(slopes or [])]), held_errors


def check_size(size: int, memory_limit: float) -> None:
    if size > memory_limit:
        hint = "bound the tree with DEPTH or MINLEAF; or SET memory_limit higher"
        raise Error(f"the tree has more leaves than fit in memory_limit, {memory_limit / 2**20:,.0f} MiB", hint)


def size_of(branch: Branch) -> int:
    """The bytes that it will take in the result."""
    return sum(BYTES_A_NODE * len(piece.figures) + 2 * piece.figures.nbytes for piece in branch.pieces)


def assembled(pieces: Sequence[Piece]) -> Piece:
    """A branch's pieces as one tree."""
    roots, waiting, count = [], [0], 1
    for piece in pieces:
        roots.append(waiting.pop())
        waiting += [count + 1, count] if piece.is_split else []
        count += len(piece.tree.nodes) - 1
    tree = Tree.blank().grafted({root: piece.tree for root, piece in zip(roots, pieces, strict=True)})
    figures, count = np.empty((count, pieces[0].figures.shape[1])), 1
    for root, piece in zip(roots, pieces, strict=True):
        figures[root], figures[count : count + len(piece.figures) - 1] = piece.figures[0], piece.figures[1:]
        count += len(piece.tree.nodes) - 1
    return Piece(tree, figures)


def _stump(tree: Tree, node: int) -> Tree:
    split = tree.nodes[node]
    stump = Tree(Tree.blank(3).nodes, tree.listed[split["first"] : split["last"]])
    stump.nodes[0] = split["threshold"], 1, split["attribute"], 0, len(stump.listed), split["missing_left"]
    return stump

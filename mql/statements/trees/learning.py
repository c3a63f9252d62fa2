"""From examples to a tree: grow it, prune it by rows held out, and fit its leaves."""

from dataclasses import replace

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.trees.binning import as_batches, choose_bins
from mql.kernels.trees.builder import Builder
from mql.kernels.trees.model import Batch, Rules, Tree
from mql.kernels.trees.pruning import PRICES, Moments, held_out_errors, node_moments, pruned
from mql.kernels.trees.routing import descend_coded
from mql.plan.prediction.examples import Examples, unit_of
from mql.statements.trees.linear import Slopes, fit_slopes, rows_by_node
from mql.statements.trees.predictor import TreePredictor

FOLDS = 5
FEWEST_TO_PRUNE = 30
# From so many rows, one fold says enough.
LARGE_TABLE = 100_000
_FITTING = "fitting the leaves"


class Learning:
    def __init__(self, job: Job, examples: Examples, rules: Rules, is_linear: bool) -> None:
        self._job, self._rules, self._is_linear = job, rules, is_linear
        self.unit = 1.0
        if not rules.class_count:
            # Sums of doubles depend on their order, so the rows get one of their own. Dividing by a power of two
            # loses nothing, and keeps squares from overflowing.
            examples = examples.take(examples.shuffled(0))
            self.unit = unit_of(examples.targets)
            examples = replace(examples, targets=examples.targets / self.unit)
        self.examples = examples
        counts = [None if one.categories is None else len(one.categories) for one in examples.schema.attributes]
        self.bins = choose_bins(job, examples.values, counts)
        self._batches = as_batches(job, self.bins, examples.values, examples.targets)

    def builder(self, rows: Array | None = None) -> Builder:
        return Builder(self._job, self._batches_of(rows), self.bins, self._rules)

    def prune(self, tree: Tree, seed: int) -> Tree:
        if len(self.examples) < FEWEST_TO_PRUNE or len(tree.nodes) == 1:
            return tree
        folds = self.examples.folds(FOLDS, seed)
        held = [folds == fold for fold in range(FOLDS if len(folds) < LARGE_TABLE else 1)]
        tried = self._job.map("pruning", self._try_prices, held) if len(held) > 1 else [self._try_prices(held[0])]
        losses = np.sum(tried, axis=0)
        # Among prices that do equally well but for rounding, the dearest gives the smallest tree.
        price = PRICES[np.argmax(losses <= losses.min() * (1 + 1e-9) + losses[0] * 1e-26)]
        moments, _, errors = self._fit(tree, self.examples, self._leaves(tree))
        return self._job.run("pruning", lambda: pruned(tree, errors, price * moments.errors[0]))

    def predictor(self, tree: Tree) -> TreePredictor:
        moments, slopes, errors = self._fit(tree, self.examples, self._leaves(tree))
        rmse = np.sqrt(np.maximum(errors, 0) / moments.sizes) * self.unit
        slopes = slopes and slopes._replace(slopes=slopes.slopes * self.unit)
        return TreePredictor(self.examples.schema, tree, moments.sizes, moments.means * self.unit, rmse, slopes)

    def _try_prices(self, held: Array) -> Array:
        tree = self.builder(~held).grow()
        leaves = self._leaves(tree)
        moments, slopes, errors = self._fit(tree, self.examples.take(~held), leaves[~held])

        def score() -> Array:
            held_errors = self._errors(tree, moments, slopes, self.examples.take(held), leaves[held])
            return held_out_errors(tree, errors, held_errors, moments.errors[0])

        return self._job.run("pruning", score)

    def _fit(self, tree: Tree, examples: Examples, leaves: Array) -> tuple[Moments, Slopes | None, Array]:
        """What each node would predict as a leaf, and its squared error then."""
        self._job.check_memory(24 * len(tree.nodes) * self._rules.cell_width, "bound the tree with DEPTH or MINLEAF")

        def fit() -> tuple[Moments, Slopes | None, Array]:
            moments = node_moments(tree, leaves, examples.targets, self._rules.class_count)
            if not self._is_linear:
                return moments, None, moments.errors
            slopes = fit_slopes(self._job, examples, rows_by_node(tree, leaves), len(tree.nodes))
            return moments, slopes, self._errors(tree, moments, slopes, examples, leaves)

        return self._job.run(_FITTING, fit)

    def _errors(self, tree: Tree, fitted: Moments, slopes: Slopes | None, examples: Examples, leaves: Array) -> Array:
        """Each node's squared error on these rows."""
        errors = node_moments(tree, leaves, examples.targets, self._rules.class_count).errors_about(fitted.means)
        if slopes:
            for node, rows in rows_by_node(tree, leaves):
                if slopes.slopes[node].any() and not self._job.cancelled[0]:
                    misses = slopes.added_to(
                        fitted.means[node] - examples.targets[rows], node, examples.values[:, rows]
                    )
                    with np.errstate(over="ignore"):
                        errors[node] = np.where(np.isnan(misses), np.inf, np.square(misses)).sum()
        return errors

    def _leaves(self, tree: Tree) -> Array:
        def leaves_of(batch: Batch) -> Array:
            places = np.zeros(len(batch.targets), np.int32)
            descend_coded(tree, self.bins, batch.codes, places)
            return places

        return np.concatenate(self._job.map(_FITTING, leaves_of, self._batches))

    def _batches_of(self, rows: Array | None) -> list[Batch]:
        if rows is None:
            return self._batches
        parts = np.split(rows, np.cumsum([len(batch.targets) for batch in self._batches[:-1]], dtype=np.int64))
        return [batch.where(part) for batch, part in zip(self._batches, parts, strict=True)]

"""The trees of many small sets, grown and pruned as one forest. Each is the tree that its rows would give alone.

A split depends only on the order of values. So a number's code is its rank within its set, all the sets share one
set of bins, and the thresholds are turned back into values at the end.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mql.families.trees.learning import (
    FEWEST_TO_PRUNE,
    FOLDS,
    TreeLearner,
    class_errors,
    has_long_tail,
    has_rare_class,
    trial_alphas,
)
from mql.families.trees.leaves import leaves_of_forest
from mql.families.trees.model import ForestPredictor
from mql.families.trees.subtrees import TreePart, check_size, fit_nodes, node_bytes, summing_order
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.kernels.trees.binning import choose_bins
from mql.kernels.trees.model import NODE, Batch, Bins, DecisionTree, SplitRules
from mql.kernels.trees.pruning import ALPHAS, best_alpha, critical_alphas, pruned, pruning_path
from mql.kernels.trees.subtrees import grow_forest
from mql.mining.supervised.stacks import ResultSlice, Stack, cut_by_weight, thread_capacity

# The working memory of one forest, if every row got a leaf of its own.
FOREST_BYTES = 1 << 24
# The products of two digits of so many bits add up in a word, for any set of a stack.
_DIGIT_BITS = 22


class _Ranks(NamedTuple):
    """A column's values, numbered within each set."""

    # From 1, and 0 for a missing value.
    codes: Array
    # Set s has the sorted values distinct[starts[s] : starts[s + 1]].
    distinct: Array
    starts: Array

    @staticmethod
    def of(stack: Stack, values: Array) -> "_Ranks":
        order, owners = stack.within_sets(values.argsort()), stack.owners
        ordered = values[order] + 0.0
        is_known = ~np.isnan(ordered)
        is_new = is_known & np.append(True, (ordered[1:] != ordered[:-1]) | (owners[1:] != owners[:-1]))
        starts = bounds_of(np.bincount(owners[is_new], minlength=len(stack)))
        codes = np.empty(len(values), np.int64)
        codes[order] = (is_new.cumsum() - starts[owners]) * is_known
        return _Ranks(codes, ordered[is_new], starts)


class _CodedSets(NamedTuple):
    """Sets of coded rows, end to end."""

    batch: Batch
    bins: Bins
    # Each row's fold.
    folds: Array
    # For each set: its rows, and the categories of each attribute.
    sizes: Array
    categories: Array

    def only(self, sets: Array) -> "_CodedSets":
        """These, which are in order."""
        if len(sets) == len(self.sizes):
            return self
        rows = ranges((self.sizes.cumsum() - self.sizes)[sets], self.sizes[sets])
        return _CodedSets(self.batch.take(rows), self.bins, self.folds[rows], self.sizes[sets], self.categories[sets])

    def grown(self, job: Job, rules: SplitRules, held_fold: int | None = None) -> tuple[DecisionTree, Array, Array]:
        """The unpruned forest, with what `fit_nodes` gives."""
        own, held, sizes, roots = self.batch, self.batch.part(0, 0), self.sizes, np.empty(0, np.int64)
        if held_fold is not None:
            is_held = self.folds == held_fold
            own, held = own.take((~is_held).nonzero()[0]), own.take(is_held.nonzero()[0])
            roots = np.arange(len(sizes)).repeat(sizes)[is_held]
            sizes = sizes - np.bincount(roots, minlength=len(sizes))
        forest, leaves = grow_forest(job, own, bounds_of(sizes), self.categories, self.bins, rules)
        return forest, *fit_nodes(job, forest, self.bins, rules.class_count, own, leaves, held, roots)

    def losses(self, job: Job, rules: SplitRules, alphas: Array) -> Array:
        """By cross-validation, for each of alphas[set, place]."""
        losses, tried = np.zeros(alphas.shape), trial_alphas(alphas)
        for fold in range(FOLDS):
            forest, figures, held_errors = self.grown(job, rules, fold)
            errors = figures[:, 1].copy()
            losses += pruning_path(forest, errors, held_errors, critical_alphas(forest, errors), tried).held_errors
        return losses


def learn_together(learner: TreeLearner, job: Job, stack: Stack) -> list[ResultSlice | None]:
    """The leaves of each set's tree, or None where it must be learnt alone."""
    sets = np.flatnonzero((_weights(learner, stack) <= _budget(job)) & (stack.sizes <= learner.small))
    if learner.explains or not len(sets):
        return [None] * len(stack)
    some = stack if len(sets) == len(stack) else stack.only(sets)
    has_missing = np.logical_or.reduceat(np.isnan(some.values), some.bounds[:-1], axis=1).T
    lines = leaves_of_forest(learn_forest(learner, job, some), has_missing, some.codes)
    return list(map(dict(zip(sets.tolist(), lines, strict=True)).get, range(len(stack))))


def learn_forest(learner: TreeLearner, job: Job, stack: Stack) -> ForestPredictor:
    parts, owners, units = list[TreePart](), list[Array](), _units(stack)
    for run in cut_by_weight(_weights(learner, stack), _budget(job)):
        for part, own in _learn(learner, job, stack if len(run) == len(stack) else stack.only(run), units[run]):
            parts.append(part)
            owners.append(run[own])
    forest, figures = _joined([part.tree for part in parts]), np.vstack([part.figures for part in parts])
    owner = np.concatenate(owners)
    check_size(node_bytes(figures) * int(np.bincount(owner).max()), job.memory_limit)
    trees = learner.fitted(stack.schema, forest, figures, units[owner])
    roots = np.flatnonzero(trees.parents < 0)
    return ForestPredictor(trees, roots[owner[roots].argsort()])


def _joined(forests: list[DecisionTree]) -> DecisionTree:
    nodes = np.concatenate([one.nodes for one in forests], dtype=NODE)
    lengths = np.array([[len(one.nodes), len(one.listed)] for one in forests])
    earlier_nodes, earlier_listed = (lengths.cumsum(axis=0) - lengths).repeat(lengths[:, 0], axis=0).T
    nodes["left"] += earlier_nodes * (nodes["left"] > 0)
    nodes["first"] += earlier_listed
    nodes["last"] += earlier_listed
    return DecisionTree(nodes, np.concatenate([one.listed for one in forests]))


def _weights(learner: TreeLearner, stack: Stack) -> Array:
    """Each set's working memory."""
    row_bytes = 200 + 64 * (stack.class_count + 2) + 8 * len(stack.values) + 128 * len(learner.numeric(stack.schema))
    return stack.sizes * row_bytes + 96 * len(ALPHAS)


def _budget(job: Job) -> float:
    return min(FOREST_BYTES, thread_capacity(job) / 2)


def _units(stack: Stack) -> Array:
    """Each set's `unit_of` its targets."""
    if stack.class_count:
        return np.ones(len(stack))
    return np.ldexp(0.5, np.frexp(np.maximum.reduceat(np.abs(stack.targets), stack.bounds[:-1]))[1])


def _learn(learner: TreeLearner, job: Job, stack: Stack, units: Array) -> Iterator[tuple[TreePart, Array]]:
    """A pruned forest for each size of leaves, with the set of each of its nodes."""
    rules = learner.rules._replace(class_count=stack.class_count)
    ranks = {at: _Ranks.of(stack, column) for at, column in enumerate(stack.values) if at not in stack.codes}
    prunes = np.flatnonzero(learner.prunes & (stack.sizes >= FEWEST_TO_PRUNE))
    folds = stack.folds(FOLDS, learner.seed) if len(prunes) else np.zeros(len(stack.targets), np.int64)
    coded = _coded(stack, ranks, units, learner.numeric(stack.schema), folds)
    alphas, min_leaves = np.full(len(stack), -np.inf), np.full(len(stack), rules.min_leaf)
    if len(prunes):
        alphas[prunes], min_leaves[prunes] = _chosen(job, coded.only(prunes), rules, learner.chooses_min_leaf)

    for min_leaf in np.unique(min_leaves).tolist():
        sets = np.flatnonzero(min_leaves == min_leaf)
        forest, figures, _ = coded.only(sets).grown(job, rules._replace(min_leaf=min_leaf))
        owners = sets[forest.owners(len(sets))]
        forest, kept = pruned(forest, critical_alphas(forest, figures[:, 1].copy()) > alphas[owners], len(sets))
        owners, nodes = owners[kept], forest.nodes
        has_rank = (nodes["left"] > 0) & np.isfinite(nodes["threshold"])
        for at, own in ranks.items():
            splits = np.flatnonzero(has_rank & (nodes["attribute"] == at))
            places = own.starts[owners[splits]] + nodes["threshold"][splits].astype(np.int64)
            nodes["threshold"][splits] = own.distinct[places]
        yield TreePart(forest, figures[kept]), owners


def _coded(stack: Stack, ranks: dict[int, _Ranks], units: Array, numeric: list[int], folds: Array) -> _CodedSets:
    columns: list[Array | int] = [
        np.arange(ranks[at].codes.max()) if at in ranks else int(counts.max())
        for at, counts in enumerate(stack.category_counts.T)
    ]
    bins = choose_bins(columns, *np.empty((2, len(columns), 0)))
    codes = [ranks[at].codes if at in ranks else np.fmax(column + 1, 0) for at, column in enumerate(stack.values)]
    targets = stack.targets / units[stack.owners] + 0.0
    batch = Batch(np.array(codes, bins.code_type), targets, stack.values[numeric] + 0.0, np.zeros(len(targets), bool))
    if not stack.class_count:
        order = stack.within_sets(summing_order(batch))
        batch, folds = batch.take(order), folds[order]
    return _CodedSets(batch, bins, folds, stack.sizes, stack.category_counts)


def _chosen(job: Job, coded: _CodedSets, rules: SplitRules, chooses_min_leaf: bool) -> tuple[Array, Array]:
    """Each set's alpha and size of leaves."""
    count, classes, targets = len(coded.sizes), rules.class_count, coded.batch.targets
    if classes:
        cells = np.arange(count).repeat(coded.sizes) * classes + targets.astype(np.int64)
        counts = np.bincount(cells, minlength=count * classes).reshape(count, -1)
        errors, has_far = np.array(class_errors(counts)), has_rare_class(counts)
    else:
        errors, has_far = _errors_and_tails(targets, coded.sizes)
    alphas, larger = np.outer(errors, ALPHAS), np.sqrt(coded.sizes).astype(np.int64) * (has_far & chooses_min_leaf)
    losses = coded.losses(job, rules, alphas)
    if larger.any():
        losses = np.hstack([losses, np.full(alphas.shape, np.inf)])
    for min_leaf in np.unique(larger[larger > 0]).tolist():
        sets = np.flatnonzero(larger == min_leaf)
        losses[sets, len(ALPHAS) :] = coded.only(sets).losses(job, rules._replace(min_leaf=min_leaf), alphas[sets])
    takes_larger, places = np.divmod(best_alpha(losses), len(ALPHAS))
    return alphas[np.arange(count), places], np.where(takes_larger, larger, rules.min_leaf)


def _errors_and_tails(targets: Array, sizes: Array) -> tuple[Array, Array]:
    """Each set's squared error, and whether it has a long tail. Its targets are sorted, and within 2 of 0.

    The sums are exact. The targets are cut into digits, which add up in words, and only the totals are long integers.
    """
    digits, rest, starts = list[Array](), targets, sizes.cumsum() - sizes
    while not digits or rest.any():
        rest, digit = np.modf(rest * 2.0**_DIGIT_BITS)
        digits.insert(0, digit.astype(np.int64))

    def whole(parts: list[Array]) -> Array:
        return np.sum([part.astype(object) << at * _DIGIT_BITS for at, part in enumerate(parts)], axis=0)

    total = whole([np.add.reduceat(digit, starts) for digit in digits])
    squares = whole([whole([np.add.reduceat(one * other, starts) for other in digits]) for one in digits])
    least, greatest = (whole([digit[rows] for digit in digits]) for rows in (starts, starts + sizes - 1))
    size = sizes.astype(object)
    errors = (size * squares - total * total) / (size << 2 * len(digits) * _DIGIT_BITS)
    return errors.astype(np.float64), has_long_tail(size, total, squares, least, greatest)

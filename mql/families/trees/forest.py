"""The trees of many small partitions, grown and pruned as one forest. Each is the tree that its rows would give alone.

A split depends only on the order of values. So a value's code is its rank within its partition, all the partitions
share one set of bins, and the thresholds are turned back into values at the end.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mql.families.trees.learning import (
    FEWEST_TO_PRUNE,
    FOLDS,
    LearntTree,
    TreeLearner,
    class_errors,
    has_long_tail,
    has_rare_class,
    node_statistics,
    trial_alphas,
)
from mql.families.trees.model import TreePredictor
from mql.families.trees.subtrees import fit_nodes
from mql.kernels.job import Array, Job
from mql.kernels.sketches import row_hashes
from mql.kernels.trees.binning import choose_bins
from mql.kernels.trees.model import Batch, Bins, DecisionTree, SplitRules
from mql.kernels.trees.pruning import ALPHAS, best_alpha, critical_alphas, pruned, pruning_path
from mql.kernels.trees.subtrees import grow_forest
from mql.mining.supervised.examples import Examples, unit_of
from mql.mining.supervised.folds import told_apart
from mql.mining.supervised.schema import CLASSES, Schema
from mql.mining.supervised.stacks import Stack
from mql.mining.supervised.sums import ExactSums

# The working memory of one forest, if every row got a leaf of its own.
FOREST_BYTES = 1 << 24


class _Ranks(NamedTuple):
    """A column's values, numbered within each partition."""

    # From 1, and 0 for a missing value.
    codes: Array
    # Partition p has the sorted values distinct[starts[p] : starts[p + 1]].
    distinct: Array
    starts: Array

    @staticmethod
    def of(values: Array, owners: Array) -> "_Ranks":
        order = _within_partitions(values.argsort(), owners)
        ordered = values[order] + 0.0
        is_known = ~np.isnan(ordered)
        is_new = is_known & np.append(True, (ordered[1:] != ordered[:-1]) | (owners[1:] != owners[:-1]))
        starts = np.append(0, np.bincount(owners[is_new], minlength=owners[-1] + 1).cumsum())
        codes = np.empty(len(values), np.uint16)
        codes[order] = (is_new.cumsum() - starts[owners]) * is_known
        return _Ranks(codes, ordered[is_new], starts)

    def by_partition(self) -> list[tuple[int, ...]]:
        """For categories or classes."""
        known = self.distinct.astype(np.int64).tolist()
        return [tuple(known[start:stop]) for start, stop in pairwise(self.starts.tolist())]


def learn_together(learner: TreeLearner, job: Job, stack: Stack) -> list[LearntTree | None]:
    """The tree of each set, or None where it must be learnt alone."""
    trees: list[LearntTree | None] = [None] * len(stack)
    if learner.is_linear or learner.explains:
        return trees
    row_bytes = 200 + 64 * (stack.class_count + 2) + 8 * len(stack.values)
    weights = FOLDS * (stack.sizes * row_bytes + 48 * len(ALPHAS))
    budget = min(FOREST_BYTES, job.capacity / job.threads / 2)
    suits = (weights <= budget) & (stack.sizes <= learner.small)
    for run in stack.runs(weights * suits, budget):
        if len(run := run[suits[run]]):
            some = stack.only(run)
            values, targets = some.values, some.targets
            for at, codes in some.codes.items():
                if at == CLASSES:
                    targets = codes[some.owners, targets].astype(np.int32)
                else:
                    known = ~np.isnan(values[at])
                    values[at, known] = codes[some.owners[known], values[at, known].astype(np.int64)]
            learnt = _learn(learner, some.class_count, job, Examples(some.schema, values, targets), some.sizes)
            for at, tree in zip(run.tolist(), learnt, strict=True):
                trees[at] = tree
    return trees


def _learn(learner: TreeLearner, classes: int, job: Job, examples: Examples, sizes: Array) -> list[LearntTree | None]:
    """For partitions that lie end to end, and have so many classes each. A forest has one size of leaves."""
    rules, count = learner.rules._replace(class_count=classes), len(sizes)
    owners, bounds = np.arange(count).repeat(sizes), np.append(0, sizes.cumsum())
    if not classes:  # The order in which a single tree adds up its targets.
        examples = examples.take(_within_partitions(examples.targets.argsort(), owners))
    attributes, values, targets = examples.schema.attributes, examples.values.copy(), examples.targets
    ranks = [_Ranks.of(column, owners) for column in values]
    coded = {at: ranks[at] for at, attribute in enumerate(attributes) if attribute.is_category}
    for at, own in coded.items():
        np.subtract(own.codes, 1.0, out=values[at], where=own.codes > 0)
    if classes:
        coded[CLASSES] = _Ranks.of(targets, owners)
        targets, units = coded[CLASSES].codes - 1.0, np.ones(count)
    else:
        units = np.array([unit_of(own) for own in np.split(targets, bounds[1:-1])])
    widths = [int(own.codes.max()) for own in ranks]
    columns: list[Array | int] = [width if at in coded else np.arange(width) for at, width in enumerate(widths)]
    bins, scaled = choose_bins(columns, *np.empty((2, len(columns), 0))), targets / units[owners] + 0.0
    batch = Batch(
        np.array([own.codes for own in ranks]), scaled, np.empty((0, len(owners))), np.zeros(len(owners), bool)
    )

    categories = np.column_stack([np.diff(own.starts) for own in ranks]) * bins.is_category
    alphas, prunes = np.full(count, -np.inf), learner.prunes & (sizes >= FEWEST_TO_PRUNE)
    is_alone = np.zeros(count, bool)
    if prunes.any():
        # As `Folds` deals the rows of a small table: in turn, ordered by class and hash.
        order = told_apart(row_hashes(values, targets, learner.seed), owners).argsort()
        if classes:
            order = order[coded[CLASSES].codes[order].argsort(kind="stable")]
        folds = np.empty(len(owners), np.int64)
        folds[_within_partitions(order, owners)] = (np.arange(len(owners)) - bounds[owners]) % FOLDS
        rows = np.flatnonzero(prunes[owners])
        alphas[prunes], is_alone[prunes] = _chosen_alphas(
            job, batch.take(rows), categories[prunes], bins, rules, sizes[prunes], folds[rows]
        )

    forest, leaves = grow_forest(job, batch, bounds, categories, bins, rules)
    figures, _ = fit_nodes(job, forest, bins, classes, batch, leaves, batch.part(0, 0))
    tree_of = forest.owners(count)
    forest, kept = pruned(forest, critical_alphas(forest, figures[:, 1].copy()) > alphas[tree_of], count)
    tree_of, nodes = tree_of[kept], forest.nodes
    has_rank = (nodes["left"] > 0) & np.isfinite(nodes["threshold"])
    for at, own in enumerate(ranks):
        splits = np.flatnonzero(has_rank & (nodes["attribute"] == at))
        places = own.starts[tree_of[splits]] + nodes["threshold"][splits].astype(np.int64)
        nodes["threshold"][splits] = own.distinct[places]

    # Each root is put before the rest of its tree.
    order, firsts = tree_of.argsort(kind="stable"), np.append(0, np.bincount(tree_of).cumsum())
    nodes["left"] = np.where(nodes["left"] > 0, order.argsort()[nodes["left"]] - firsts[tree_of], 0)
    nodes, (counts, means, rmse) = nodes[order], node_statistics(figures[kept][order], rules, units[tree_of[order]])
    has_missing = np.logical_or.reduceat(batch.codes.T == 0, bounds[:-1])
    spans, schemas = [slice(*pair) for pair in pairwise(firsts.tolist())], _schemas(examples.schema, coded, count)
    predictors = (
        TreePredictor(schema, DecisionTree(nodes[span], forest.listed), counts[span], means[span], rmse[span], None)
        for schema, span in zip(schemas, spans, strict=True)
    )
    return [
        None if alone and learner.chooses_min_leaf else LearntTree(predictor, missing, ())
        for predictor, missing, alone in zip(predictors, has_missing, is_alone.tolist(), strict=True)
    ]


def _chosen_alphas(
    job: Job, batch: Batch, categories: Array, bins: Bins, rules: SplitRules, sizes: Array, folds: Array
) -> tuple[Array, list[bool]]:
    """Each partition's, by cross-validation, and whether it has a far row.

    The trial of fold f of partition p is tree f * len(sizes) + p.
    """
    count, classes = len(sizes), rules.class_count
    owners = np.arange(count).repeat(sizes)
    if classes:
        counts = np.bincount(owners * classes + batch.targets.astype(np.int64), minlength=count * classes)
        errors, has_far = class_errors(counts.reshape(count, -1)), has_rare_class(counts.reshape(count, -1))
    else:
        each = [(ExactSums.of(ordered), ordered) for ordered in np.split(batch.targets, sizes.cumsum()[:-1])]
        errors, has_far = [float(sums.error) for sums, _ in each], [has_long_tail(*one) for one in each]
    alphas, roots = np.outer(errors, ALPHAS), folds * count + owners
    own = batch.take(np.nonzero(folds != np.arange(FOLDS)[:, None])[1])
    bounds = np.append(0, np.cumsum(np.tile(sizes, FOLDS) - np.bincount(roots, minlength=FOLDS * count)))
    forest, leaves = grow_forest(job, own, bounds, np.tile(categories, (FOLDS, 1)), bins, rules)
    figures, held_errors = fit_nodes(job, forest, bins, classes, own, leaves, batch, roots)
    own_errors, tried = figures[:, 1].copy(), np.tile(trial_alphas(alphas), (FOLDS, 1))
    path = pruning_path(forest, own_errors, held_errors, critical_alphas(forest, own_errors), tried)
    return alphas[np.arange(count), best_alpha(path.held_errors.reshape(FOLDS, count, -1).sum(axis=0))], has_far


def _within_partitions(order: Array, owners: Array) -> Array:
    """The rows by partition, and then in this order. Small integers are sorted by radix."""
    return order[owners.astype(np.min_scalar_type(owners[-1]))[order].argsort(kind="stable")]


def _schemas(schema: Schema, coded: dict[int, _Ranks], count: int) -> list[Schema]:
    """Each partition's, with only its own categories and classes. Those that have the same share one."""
    keys = list(zip(*(ranks.by_partition() for ranks in coded.values()), strict=True)) or [()] * count
    narrowed = {
        key: schema.within({at: np.array(codes, np.int64) for at, codes in zip(coded, key, strict=True)})
        for key in set(keys)
    }
    return [narrowed[key] for key in keys]

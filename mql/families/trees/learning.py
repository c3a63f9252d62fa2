"""From examples to a tree, as in CART (Breiman, Friedman, Olshen and Stone, 1984).

The thresholds are chosen first. Cross-validation then chooses alpha, the complexity penalty for each leaf, and the tree
is grown from all the rows and pruned at that alpha.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.operator import Step
from mql.errors import Error
from mql.execution.dataset import Dataset
from mql.families.trees.growing import OpenNode, avc_groups, grow
from mql.families.trees.linear import Slopes
from mql.families.trees.model import TreePredictor
from mql.families.trees.rows import GROWTH, STAGE, CodedRows, RowLayout, as_table, row_bytes
from mql.families.trees.subtrees import GrowthPlan, Subtree, UnprunedTree, assembled, check_size, size_of
from mql.kernels.job import Array, Job
from mql.kernels.sketches import DistinctSketch, RowSample
from mql.kernels.trees.avc import STEPS
from mql.kernels.trees.binning import EXACT_VALUES, QUANTILES, SAMPLE_ROWS, choose_bins, coded
from mql.kernels.trees.model import Bins, DecisionTree, SplitRules
from mql.kernels.trees.pruning import ALPHAS, best_alpha
from mql.mining.supervised.conditions import class_literals, value_literal
from mql.mining.supervised.examples import Examples, TrainingSet, unit_of
from mql.mining.supervised.folds import LARGE_TABLE
from mql.mining.supervised.schema import Attribute, Schema
from mql.mining.supervised.sums import ExactSums
from mql.wording import listing, shortened

FOLDS = 5
FEWEST_TO_PRUNE = 30
# A row is *far* if it lies so many deviations from the mean, and alone makes one part in so many of the squared error.
# A split that sets it apart can gain more than any true split. No alpha then removes the one and keeps the other, so
# pruning leaves either both or a single leaf. Larger leaves rule such splits out.
_FAR_DEVIATIONS, _FAR_PARTS = 5, 1000
# With fewer rows outside the commonest class, a second size of leaves would mostly win by luck.
_FEWEST_RARE = 30
# So many rows stay in a core's cache while their subtree grows.
SMALL_NODE = 1 << 16
_CHOOSING = "choosing thresholds"
_VALUES_SHOWN = 8


class LearntTree(NamedTuple):
    predictor: TreePredictor
    # Whether each attribute was missing from any row.
    has_missing: Array
    # For EXPLAIN ANALYZE.
    steps: Sequence[Step]


class TreeLearner(NamedTuple):
    """The statement's options, which can travel to where the rows lie."""

    rules: SplitRules
    is_linear: bool
    prunes: bool
    # Whether leaves larger than the rules ask for are tried too, if there is a far row.
    chooses_min_leaf: bool
    seed: int
    explains: bool
    small: int

    def learn(self, job: Job, examples: TrainingSet) -> LearntTree:
        schema, rules = examples.schema, self.rules._replace(class_count=examples.schema.class_count)
        summary = ValueSummary.of(examples)
        bins = summary.bins(examples)
        # Dividing by a power of two loses nothing, and keeps squares from overflowing.
        unit = 1.0 if rules.class_count else unit_of(summary.ends)
        numeric = self.numeric(schema)

        layout, prunes = RowLayout(bins, len(numeric)), self.prunes and len(examples) >= FEWEST_TO_PRUNE
        encode, weight = partial(_encoded, bins, unit, numeric), GROWTH * row_bytes(bins, len(numeric))
        dataset = examples.encoded(encode, weight, (FOLDS, self.seed) if prunes else None)
        alphas, has_far = np.array([-np.inf]), False
        if prunes and (classes := rules.class_count):
            counts = examples.fold("pruning", lambda _, some: np.bincount(some.targets, minlength=classes), add)
            alphas, has_far = ALPHAS * class_errors(counts[None])[0], has_rare_class(counts[None])[0]
        elif prunes:
            sums = examples.fold("pruning", lambda _, some: ExactSums.of(some.targets / unit), ExactSums.merged)
            alphas, has_far = ALPHAS * float(sums.error), has_long_tail(*sums, *map(Fraction, summary.ends / unit))
        min_leaves = [1, math.isqrt(len(examples))] if has_far and self.chooses_min_leaf else [rules.min_leaf]
        plan = GrowthPlan(bins, rules, self.small, job.memory_limit, alphas)
        working_bytes = weight * len(examples)
        is_large = len(examples) >= LARGE_TABLE
        work = partial(_grow_pruned, layout, plan, min_leaves, is_large, working_bytes, self.explains)
        grown, root = dataset.run_passes(STAGE, work, working_bytes)
        dataset.release()
        steps = []
        if root is not None:
            steps = _root_steps(schema, bins, root, summary.ends)
            steps.append(Step("grow", "leaves before pruning", grown.grown_leaves))

        return LearntTree(self.fitted(schema, *assembled(grown.parts), unit), summary.has_missing, steps)

    def predictor(self, job: Job, examples: TrainingSet) -> TreePredictor:
        return self.learn(job, examples).predictor

    def numeric(self, schema: Schema) -> list[int]:
        """The attributes that the leaves' formulas may use."""
        return [at for at, one in enumerate(schema.attributes) if self.is_linear and one.kind in ("number", "float")]

    def fitted(self, schema: Schema, tree: DecisionTree, figures: Array, units: Array | float) -> TreePredictor:
        """From the figures of a `TreePart`, for which the targets were divided by the nodes' `units`."""
        sizes, numeric, slopes = figures[:, 0].astype(np.int64), self.numeric(schema), None
        centres_from = figures.shape[1] - len(numeric)
        with np.errstate(over="ignore"):
            scaled = figures[:, 2:centres_from] * np.reshape(units, (-1, 1))
            rmse = np.sqrt(np.maximum(figures[:, 1], 0) / sizes) * units
        if schema.class_count:  # Shares that were merged from those of children have been rounded more than once.
            return TreePredictor(schema, tree, sizes, np.rint(scaled * sizes[:, None]) / sizes[:, None], rmse, None)
        if self.is_linear:
            slopes = Slopes(*np.zeros((2, len(sizes), len(schema.attributes))))
            slopes.slopes[:, numeric], slopes.centres[:, numeric] = scaled[:, 1:], figures[:, centres_from:]
            if np.isinf(slopes.slopes).any():
                hint = "scale the target down, or leave out LEAVES LINEAR"
                raise Error("a slope is too steep for a double", hint, code="bad_value")
        return TreePredictor(schema, tree, sizes, scaled[:, :1].copy(), rmse, slopes)


def trial_alphas(alphas: Array) -> Array:
    """Errors grow with the rows, of which a trial has fewer."""
    return alphas * (1 - 1 / FOLDS)


def has_long_tail(size: Any, total: Any, squares: Any, least: Any, greatest: Any) -> Any:
    """Whether there is a far row, from exact sums and ends of the targets, or from arrays of them."""
    # Both are times the square of the size, which spares any division.
    furthest, variance = np.maximum(total - size * least, size * greatest - total) ** 2, size * squares - total**2
    return (furthest > variance * _FAR_DEVIATIONS**2) & (furthest * _FAR_PARTS > variance * size)


def has_rare_class(counts: Array) -> Array:
    """The same for each row of counts of classes, with the classes written as 0 and 1."""
    sizes = counts.sum(axis=1, dtype=np.float64)
    squares, rarest = np.square(counts, dtype=np.float64).sum(axis=1), np.where(counts, counts, np.inf).min(axis=1)
    # Both are times the square of the size, which keeps them whole.
    furthest, variance = sizes**2 - 2 * rarest * sizes + squares, sizes**2 - squares
    has_far = furthest > variance * np.maximum(_FAR_DEVIATIONS**2, sizes / _FAR_PARTS)
    return has_far & (sizes - counts.max(axis=1) >= _FEWEST_RARE)


def class_errors(counts: Array) -> list[float]:
    """The squared error of a single leaf, for each row of counts of classes."""
    sizes = counts.sum(axis=1)
    squares = counts * (counts / sizes[:, None])
    return [size - math.fsum(own) for size, own in zip(sizes.tolist(), squares.tolist(), strict=True)]


def _grow_pruned(
    layout: RowLayout,
    plan: GrowthPlan,
    min_leaves: Sequence[int],
    is_large: bool,
    working_bytes: float,
    explains: bool,
    job: Job,
    dataset: Dataset,
) -> tuple[Subtree, Array | None]:
    """The tree at the best alpha and size of leaves, and if it is to be explained, the AVC group of its root."""
    whole, folds = None, np.empty(0)
    # If the root is a small node, one reading serves all the trees.
    if sum(dataset.sizes) <= plan.small and dataset.can_coalesce(working_bytes):
        whole, folds = dataset.coalesce(STAGE, layout.read_whole)

    # Only the pruning of the tree of all the rows waits for alpha, so it may grow beside the trials.
    early: list[UnprunedTree] = []

    def grow_without(fold: int | None, plan: GrowthPlan) -> Subtree:
        if whole is None:
            return grow(job, CodedRows(dataset, layout._replace(held_fold=fold)), plan)
        batch = whole if fold is None else whole._replace(held=folds == fold)
        is_grown = fold is None and early
        subtree = job.run(STAGE, lambda: plan.prune(early.pop()) if is_grown else plan.subtree(job, batch, 0))
        check_size(size_of(subtree), plan.memory_limit)
        return subtree

    if plan.is_trial:
        plans = [plan._replace(rules=plan.rules._replace(min_leaf=fewest)) for fewest in min_leaves]
        trials = [one._replace(alphas=trial_alphas(plan.alphas)) for one in plans]

        def losses_on(fold: int) -> Array:
            if whole is not None and fold == FOLDS:
                early.append(job.run(STAGE, partial(plan.unpruned, job, whole, 0)))
                return np.zeros(len(plan.alphas))
            return np.concatenate([grow_without(fold, trial).path.held_errors for trial in trials])

        # A small table gives one tree too little work for all the threads, so its trees grow side by side.
        trees = 1 if is_large else FOLDS + (whole is not None and len(plans) == 1)
        losses = np.sum(dataset.each("pruning", losses_on, range(trees), max(trees, FOLDS) * working_bytes), 0)
        best, place = divmod(int(best_alpha(losses)), len(plan.alphas))
        plan = plans[best]._replace(alphas=plan.alphas[[place]])
        # A split is kept only if it and those below it remove more than alpha. Stopping short changes how errors are
        # rounded, which in a small table could decide an exact tie with alpha.
        if is_large and not explains:
            plan = plan._replace(least_error=float(plan.alphas[0]) * (1 - 1e-9))
    grown = grow_without(None, plan)
    if not explains:
        return grown, None
    rows = CodedRows(dataset, layout)
    return grown, avc_groups(rows, DecisionTree.blank(), {0: OpenNode.of_root(rows)}, plan.rules)[0][0]


def _encoded(bins: Bins, unit: float, numeric: list[int], job: Job, examples: Examples) -> pa.Table:
    return as_table(coded(job, bins, examples.values), examples.targets / unit + 0.0, examples.values[numeric] + 0.0)


class ValueSummary(NamedTuple):
    """What the first pass learns of the values, from which the thresholds are chosen."""

    # As `choose_bins` takes them. A table too short to have many values needs no sketches.
    columns: list[DistinctSketch | Array | int]
    has_missing: Array
    # The least and the greatest target.
    ends: Array

    @staticmethod
    def of(examples: TrainingSet) -> "ValueSummary":
        return examples.fold(_CHOOSING, partial(_summarise, len(examples) <= EXACT_VALUES), _merged)

    def bins(self, examples: TrainingSet) -> Bins:
        if all(column.is_whole for column in self.columns if isinstance(column, DistinctSketch)):
            return choose_bins(self.columns, *np.empty((2, len(self.columns), 0)))
        sample, common = examples.fold(_CHOOSING, _sample, lambda *both: tuple(map(RowSample.merged, *both)))
        if len(common.hashes):  # A row that is common in the table is common in some part of it, but not the reverse.
            counts = examples.fold(_CHOOSING, lambda _, some: common.counts(some.hashes(0)), add)
            return choose_bins(self.columns, sample.values, common.values[:, counts * QUANTILES >= len(examples)])
        return choose_bins(self.columns, sample.values, common.values)


def _summarise(is_short: bool, job: Job, examples: Examples) -> ValueSummary:
    def column(at: int) -> tuple[DistinctSketch | Array | int, bool]:
        values, known = examples.values[at], examples.schema.attributes[at].categories
        if known is None and is_short:
            ordered = np.sort(values + 0.0)  # NaN goes last, and fails both tests.
            is_new = np.concatenate([ordered[:1] == ordered[:1], ordered[1:] > ordered[:-1]])
            return ordered[is_new], bool(len(ordered)) and math.isnan(ordered[-1])
        return DistinctSketch.of(values, EXACT_VALUES) if known is None else len(known), np.isnan(values.min(initial=0))

    columns, has_missing = zip(*job.map(_CHOOSING, column, range(len(examples.values))), strict=True)
    return ValueSummary(list(columns), np.array(has_missing), _ends(examples.targets))


def _merged(one: ValueSummary, other: ValueSummary) -> ValueSummary:
    columns = list(one.columns)
    for at, (own, more) in enumerate(zip(one.columns, other.columns, strict=True)):
        if isinstance(own, DistinctSketch) and isinstance(more, DistinctSketch):
            columns[at] = own.merged(more)
        elif isinstance(own, np.ndarray) and isinstance(more, np.ndarray):
            columns[at] = np.union1d(own, more)
    return ValueSummary(columns, one.has_missing | other.has_missing, _ends(np.append(one.ends, other.ends)))


def _sample(job: Job, examples: Examples) -> tuple[RowSample, ...]:
    """Distinct rows at random, and those that are repeated so often that they deserve a quantile."""
    hashes = examples.hashes_on_threads(job, _CHOOSING, 0)

    def draw() -> tuple[RowSample, ...]:
        ordered, run = np.sort(hashes), max(-(-len(examples) // QUANTILES) - 1, 0)
        repeated = ordered[run:][ordered[run:] == ordered[: len(ordered) - run]]
        rows = np.flatnonzero(np.isin(hashes, np.unique(repeated)))
        common = RowSample.of(hashes[rows], examples.values[:, rows], 2**62)
        return RowSample.of(hashes, examples.values, SAMPLE_ROWS, ordered), common

    return job.run(_CHOOSING, draw)


def _ends(targets: Array) -> Array:
    return np.array([targets.min(), targets.max()]) if len(targets) else targets


def _root_steps(schema: Schema, bins: Bins, group: Array, ends: Array) -> list[Step]:
    """The root's AVC sets, for EXPLAIN ANALYZE. `ends` are the least and the greatest target."""
    held = f"rows of {listing(class_literals(schema))}" if schema.class_count else "rows, mean"
    steps = [Step("avc group", f"of the root; for each value: [{held}]", int(group[: bins.starts[1], 0].sum()))]
    for attribute, start, stop in zip(schema.attributes, bins.starts, bins.starts[1:], strict=False):
        cells = group[start:stop]
        detail = _avc_set(attribute, bins.tops[start:stop], cells, None if schema.class_count else ends)
        steps.append(Step("avc set", detail, int(np.count_nonzero(cells[:, 0]))))
    return steps


def _avc_set(attribute: Attribute, tops: Array, cells: Array, ends: Array | None) -> str:
    """Each value with its count in each class, or if given the ends of a regression, with its count and mean."""

    def value(code: int) -> str:
        if not code:
            return "NULL"
        if attribute.categories is None:
            return value_literal(attribute.kind, tops[code])
        return shortened(attribute.categories[code - 1].as_py(), 30)

    def figures(cell: Array) -> str:
        if ends is None:
            return f"[{listing(cell[1:])}]"
        share = cell[1] / cell[0] * cells[:, 0].sum() / STEPS
        return f"[{cell[0]}, {ends[0] * (1 - share) + ends[1] * share:.6g}]"

    present = np.flatnonzero(cells[:, 0])
    shown = ", ".join(f"{value(code)} {figures(cells[code])}" for code in present[:_VALUES_SHOWN].tolist())
    return f"{attribute.name}: {shown}{', ...' if len(present) > _VALUES_SHOWN else ''}"

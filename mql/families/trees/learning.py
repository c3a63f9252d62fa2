"""From examples to a tree: choose thresholds, try the prices of a leaf on rows held out, and grow it pruned."""

import math
from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.operator import Step
from mql.errors import Error
from mql.execution.dataset import Dataset
from mql.families.trees.branches import Recipe, assembled
from mql.families.trees.growing import GROWTH, Coded, as_table, grow, row_bytes, rows_of
from mql.families.trees.linear import Slopes
from mql.families.trees.predictor import TreePredictor
from mql.families.trees.survey import Survey
from mql.families.trees.wording import root_steps
from mql.kernels.job import Array, Job
from mql.kernels.trees.binning import coded
from mql.kernels.trees.crown import Bud, avc_groups
from mql.kernels.trees.model import Bins, Rules, Tree
from mql.kernels.trees.pruning import PRICES
from mql.mining.supervised.examples import Examples, unit_of
from mql.mining.supervised.folds import LARGE_TABLE
from mql.mining.supervised.sharded import ExampleShards
from mql.mining.supervised.sums import Spread

FOLDS = 5
FEWEST_TO_PRUNE = 30
# So many rows stay in a core's cache while their subtree grows.
SMALL_NODE = 1 << 16


class Learnt(NamedTuple):
    predictor: TreePredictor
    # Whether each attribute was missing from any row.
    has_missing: Array
    # For EXPLAIN ANALYZE.
    steps: Sequence[Step]


class Learner(NamedTuple):
    """The statement's options, which can travel to where the rows lie."""

    rules: Rules
    is_linear: bool
    prunes: bool
    seed: int
    explains: bool
    small: int

    def learn(self, job: Job, examples: Examples | ExampleShards) -> Learnt:
        schema, rules = examples.schema, self.rules._replace(class_count=examples.schema.class_count)
        survey = Survey.of(job, examples)
        bins = survey.bins(job, examples)
        # Dividing by a power of two loses nothing, and keeps squares from overflowing.
        unit = 1.0 if rules.class_count else unit_of(survey.ends)
        numeric = [at for at, one in enumerate(schema.attributes) if self.is_linear and one.kind in ("number", "float")]

        reader, prunes = Coded(bins, len(numeric)), self.prunes and len(examples) >= FEWEST_TO_PRUNE
        encode, weight = partial(_encoded, bins, unit, numeric), GROWTH * row_bytes(bins, len(numeric))
        stored = examples.stored(job, encode, weight, (FOLDS, self.seed) if prunes else None)
        recipe = Recipe(bins, rules, self.small, job.memory_limit, np.array([-np.inf]))
        if prunes:
            prices = PRICES * _whole_error(job, examples, unit)
            recipe = recipe._replace(prices=prices[[_best_price(job, stored, reader, recipe, prices, len(examples))]])
        branch, steps = grow(job, stored, reader, recipe), []
        if self.explains:
            steps = root_steps(schema, bins, _root_group(job, stored, reader, rules), survey.ends)
            steps.append(Step("grow", "leaves before pruning", branch.grown_leaves))
        if isinstance(stored, Dataset):
            stored.release()

        tree, figures = assembled(branch.pieces)
        sizes, errors, slopes = figures[:, 0].astype(np.int64), figures[:, 1], None
        with np.errstate(over="ignore"):
            means, rmse = figures[:, 2 : 1 + rules.cell_width] * unit, np.sqrt(np.maximum(errors, 0) / sizes) * unit
            if self.is_linear:
                slopes = Slopes(*np.zeros((2, len(sizes), len(schema.attributes))))
                slopes.slopes[:, numeric] = figures[:, 3 : 3 + len(numeric)] * unit
                slopes.centres[:, numeric] = figures[:, 3 + len(numeric) :]
        if rules.class_count:  # Shares that were merged from those of children have been rounded more than once.
            means = np.rint(means * sizes[:, None]) / sizes[:, None]
        if slopes and np.isinf(slopes.slopes).any():
            raise Error("a slope is too steep for a double", "scale the target down, or leave out LEAVES LINEAR")
        return Learnt(TreePredictor(schema, tree, sizes, means, rmse, slopes), survey.has_missing, steps)

    def predictor(self, job: Job, examples: Examples | ExampleShards) -> TreePredictor:
        return self.learn(job, examples).predictor


def _best_price(job: Job, stored: pa.Table | Dataset, reader: Coded, recipe: Recipe, prices: Array, size: int) -> int:
    trial = recipe._replace(prices=prices * (1 - 1 / FOLDS))

    def losses_on(fold: int) -> Array:
        return grow(job, stored, reader._replace(held_fold=fold), trial).curves.held_errors

    if size >= LARGE_TABLE:  # One fold says enough.
        losses = losses_on(0)
    else:
        folds = range(FOLDS)
        losses = sum(
            map(losses_on, folds) if isinstance(stored, Dataset) else job.map("pruning", losses_on, folds), 0 * prices
        )
    # Among prices that do equally well but for rounding, the dearest gives the smallest tree.
    return int(np.argmax(losses <= losses.min() * (1 + 1e-9) + losses[0] * 1e-26))


def _whole_error(job: Job, examples: Examples | ExampleShards, unit: float) -> float:
    if classes := examples.schema.class_count:
        counts = examples.fold(job, "pruning", lambda _, some: np.bincount(some.targets, minlength=classes), add)
        return len(examples) - math.fsum(counts * (counts / len(examples)))
    return float(examples.fold(job, "pruning", lambda _, some: Spread.of(some.targets / unit), Spread.merged).error)


def _root_group(job: Job, stored: pa.Table | Dataset, reader: Coded, rules: Rules) -> Array:
    rows = rows_of(job, stored, reader)
    return avc_groups(rows, Tree.blank(), {0: Bud.of_root(rows)}, rules)[0][0]


def _encoded(bins: Bins, unit: float, numeric: list[int], job: Job, examples: Examples) -> pa.Table:
    return as_table(coded(job, bins, examples.values), examples.targets / unit + 0.0, examples.values[numeric] + 0.0)

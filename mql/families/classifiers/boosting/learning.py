"""From examples to boosted trees: the defaults, and early stopping by the squared error of rows held out."""

import math
from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.execution.dataset import Dataset
from mql.families.classifiers.boosting.coding import Coding, ColumnSurvey
from mql.families.classifiers.boosting.model import BoostedTrees
from mql.families.classifiers.boosting.rounds import STAGE, Booster, InPasses, Start, as_table, in_memory
from mql.kernels.boosting.model import NODE_WIDTH, STEP, Forest, Settings
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import Examples, TrainingSet

# A table of fewer rows has none to spare, and gets the default number of rounds.
FEWEST_TO_HOLD_OUT, DEFAULT_ROUNDS = 50, 100
# Below this, each of several folds is held out in turn, and the model is then learnt from all the rows.
SMALL_TABLE, FOLDS = 5000, 5
# A larger table holds out one row in so many.
HELD_ONE_IN = 10
MOST_ROUNDS = 500
# Boosting stops when so many rounds have lowered the error by less than this share of it.
PATIENCE, LEAST_PROGRESS = 20, 0.002
# A tenth of the rows may hold too few of a rare class to show any progress. So classes get rounds until their rates
# add up to this, though no more than the patience.
LEAST_RATES = 1.5
ROUNDS_AT_ONCE = 10
RATE = 0.1
# The rate for a large table that stops by itself, which then needs fewer trees.
LARGE_RATE = 0.15
FEWEST_IN_LEAF, ROWS_FOR_ONE_IN_LEAF = 20, 100
PENALTY_FOR_VALUES, PENALTY_FOR_TWO, PENALTY_FOR_MANY = 1.0, 1.0, 0.1
COLUMN_SHARE = 0.5
# The bytes of a node of a finished tree.
_NODE_BYTES = 60


class BoostingLearner(NamedTuple):
    """The statement's options, which can travel to where the rows lie."""

    rounds: int | None
    rate: float | None
    depth: int
    seed: int

    def learn(self, job: Job, examples: TrainingSet) -> BoostedTrees:
        size, classes, survey = len(examples), examples.schema.class_count, ColumnSurvey.of(examples)
        # Each of many classes has only its share of the rows to make leaves of.
        fewest = min(max(size // (ROWS_FOR_ONE_IN_LEAF * (3 if classes > 2 else 1)), 1), FEWEST_IN_LEAF)
        coding = Coding.of(survey, examples.schema, size, min(fewest, 3))
        # Targets are brought within 1 of 0, where no gradient can overflow.
        centre = 0.0 if classes else survey.low / 2 + survey.high / 2
        unit = 1.0 if classes else max(survey.high - centre, centre - survey.low) or 1.0
        bases = _bases(examples, centre, unit)

        rounds = self.rounds or (DEFAULT_ROUNDS if size < FEWEST_TO_HOLD_OUT else None)
        is_small = size < SMALL_TABLE
        settings = Settings(
            coding.starts,
            coding.is_category,
            not classes,
            size,
            self.depth,
            self.rate or (RATE if rounds or is_small else LARGE_RATE),
            float(fewest),
            PENALTY_FOR_MANY if classes > 2 else PENALTY_FOR_TWO if classes else PENALTY_FOR_VALUES,
            COLUMN_SHARE if is_small and size >= FEWEST_TO_HOLD_OUT else 1.0,
        )
        copies = FOLDS if is_small and not rounds else min(job.threads, 1 if is_small else 4) + 1
        growing = (ROUNDS_AT_ONCE * len(bases) * NODE_WIDTH << settings.depth + 1) + math.prod(settings.histogram_shape)
        job.check_memory(8 * copies * growing, "lower DEPTH, or name fewer columns with OF")

        row_bytes = 3 * len(coding.tops) + 12 * len(bases) + 40
        folds = None if rounds else (FOLDS if is_small else HELD_ONE_IN, self.seed)
        dataset = examples.encoded(partial(_encoded, coding, centre, unit), row_bytes, folds)
        # The codes of a small table are always taken together, since its many passes would cost far more than its rows.
        working_bytes = 0 if is_small else row_bytes * size
        work = partial(_boost, Start(settings, bases, None), rounds, is_small)
        forest = dataset.run_passes(STAGE, work, working_bytes)
        dataset.release()
        return BoostedTrees(coding, forest, bases, centre, unit)


def _encoded(coding: Coding, centre: float, unit: float, job: Job, examples: Examples) -> pa.Table:
    return as_table(coding.codes(job, examples.values), (examples.targets - centre) / unit)


def _bases(examples: TrainingSet, centre: float, unit: float) -> Array:
    """The best constant score for each output."""
    if not (classes := examples.schema.class_count):

        def total(_: Job, some: Examples) -> int:
            return int(np.rint((some.targets - centre) / unit / STEP).astype(np.int64).sum())

        return np.rint([examples.fold(STAGE, total, add) / len(examples)])
    counts = examples.fold(STAGE, lambda _, some: np.bincount(some.targets, minlength=max(classes, 2)), add)
    logs = np.log(np.maximum(counts, 1e-3) / len(examples))
    return np.rint((logs if classes > 2 else logs[1:] - logs[0]) / STEP)


def _boost(start: Start, rounds: int | None, is_small: bool, job: Job, dataset: Dataset) -> Forest:
    if dataset.block_count > 1:
        passes = InPasses(job, start._replace(held_fold=None if rounds else 0), dataset)
        forest = _grown(job, passes, rounds)
        passes.release()
        return forest
    (table,) = dataset.scan(STAGE, lambda _, block: block)
    if is_small and not rounds:
        trials = [in_memory(job, start._replace(held_fold=fold), table) for fold in range(FOLDS)]
        rounds = _best_rounds(job, trials)
        del trials
    return _grown(job, in_memory(job, start._replace(held_fold=None if rounds else 0), table), rounds)


def _grown(job: Job, booster: Booster, rounds: int | None) -> Forest:
    if rounds:
        for done in job.through(STAGE, range(0, rounds, ROUNDS_AT_ONCE), -(-rounds // ROUNDS_AT_ONCE)):
            booster.advance(min(ROUNDS_AT_ONCE, rounds - done))
            _check_size(job, booster)
    fewest = 1 if booster.settings.is_regression else round(min(LEAST_RATES / booster.settings.rate, PATIENCE))
    kept = rounds or max(_best_rounds(job, [booster]), fewest)
    return Forest.joined(booster.forests).first(kept * len(booster.start.bases))


def _best_rounds(job: Job, boosters: Sequence[Booster]) -> int:
    """Advance the boosters together, until their error on the rows that they hold out has stopped falling."""
    errors = np.empty(0)
    while len(errors) < MOST_ROUNDS:
        if len(boosters) > 1:
            found = job.map(STAGE, lambda booster: booster.advance(ROUNDS_AT_ONCE), boosters)
        else:
            found = [boosters[0].advance(ROUNDS_AT_ONCE)]
            _check_size(job, boosters[0])
        for booster in boosters if len(boosters) > 1 else ():
            booster.forests.clear()
        errors = np.append(errors, np.sum(found, axis=0))
        if len(errors) > PATIENCE:
            before, since = errors[:-PATIENCE].min(), errors[-PATIENCE:].min()
            # The second bound ends a fit that is all but perfect, and would go on improving for ever.
            if before - since <= max(LEAST_PROGRESS * before, 1e-4 * errors[0]):
                break
    return max(int(errors.argmin()), 1)


def _check_size(job: Job, booster: Booster) -> None:
    nodes = sum(len(forest.lefts) for forest in booster.forests)
    job.check_memory(2 * _NODE_BYTES * nodes, "ask for fewer TREES, or a lower DEPTH")

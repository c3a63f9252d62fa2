"""From examples to boosted trees: the defaults, and early stopping by the squared error of rows held out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.execution.dataset import Dataset
from mql.families.classifiers.boosting.coding import AttributeSurvey, Coding, ColumnSurvey, survey_sets
from mql.families.classifiers.boosting.model import BoostedTrees
from mql.families.classifiers.boosting.rounds import (
    CODES_FOR_A_THREAD,
    STAGE,
    Booster,
    InPasses,
    StackBooster,
    Start,
    as_table,
    in_memory,
)
from mql.kernels.boosting.model import NODE_WIDTH, STEP, Forest, StackSettings
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import Stack, cut_by_weight, thread_capacity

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
# A single table of fewer rows is learnt as a stack of one, since its nodes would leave most of a histogram empty.
FEW_ROWS = 1000
# The bytes of a node of a finished tree.
_NODE_BYTES = 60
# A stack is learnt in runs of sets, whose scores or trees take up to about the first figure.
# Trees that are asked for again are kept, up to the second.
_RUN_BYTES, _KEPT_BYTES = 1 << 21, 1 << 25


class BoostingPlan(NamedTuple):
    """What is settled before the first round, for each of some models."""

    coding: Coding
    settings: StackSettings
    # As in `BoostedTrees`.
    class_count: int
    bases: Array
    centres: Array
    units: Array

    def only(self, models: slice) -> "BoostingPlan":
        scales = (own[models] for own in (self.bases, self.centres, self.units))
        return BoostingPlan(self.coding.only(models), self.settings.only(models), self.class_count, *scales)

    def with_trees(self, forest: Forest, counts: Array) -> BoostedTrees:
        """The models have so many of the trees each."""
        firsts = bounds_of(counts)
        return BoostedTrees(self.coding, forest, firsts, self.class_count, self.bases, self.centres, self.units)


class BoostingLearner(NamedTuple):
    """The statement's options, which can travel to where the rows lie."""

    rounds: int | None
    rate: float | None
    depth: int
    seed: int

    def learn(self, job: Job, examples: TrainingSet) -> BoostedTrees:
        size, schema, classes = len(examples), examples.schema, examples.schema.class_count
        is_small = size < SMALL_TABLE
        is_for_one_thread = size * schema.width * (classes if classes > 2 else 1) < CODES_FOR_A_THREAD
        if is_small and size < FEW_ROWS and is_for_one_thread:
            values, targets = examples.fold(STAGE, lambda _, some: (some.values, some.targets), _appended)
            return self.learn_stack(job, Stack.of(Examples(schema, values, targets))).grown(job, slice(0, 1))

        survey, sizes = ColumnSurvey.of(examples), np.array([size])
        centres, units = _scales(classes, np.array([survey.low]), np.array([survey.high]))
        sums = examples.fold(STAGE, partial(_target_sums, centres.item(), units.item()), add)
        coding, settings = self._settings(job, schema, classes, survey.attributes(), sizes)
        plan = BoostingPlan(coding, settings, classes, _bases(classes, sums[None], sizes), centres, units)

        rounds = int(self._fixed_rounds(sizes)[0]) or None
        row_bytes = 3 * coding.attributes.size + 12 * plan.bases.size + 40
        folds = None if rounds else (FOLDS if is_small else HELD_ONE_IN, self.seed)
        dataset = examples.encoded(partial(_encoded, plan), row_bytes, folds)
        # The codes of a small table are always taken together, since its many passes would cost far more than its rows.
        working_bytes = 0 if is_small else row_bytes * size
        work = partial(_boost, Start(settings.single(), plan.bases[0], None), rounds, is_small)
        forest = dataset.run_passes(STAGE, work, working_bytes)
        dataset.release()
        return plan.with_trees(forest, np.array([len(forest.roots) - 1]))

    def learn_stack(self, job: Job, stack: Stack) -> "BoostedSets":
        classes, owners, sizes, firsts = stack.class_count, stack.owners, stack.sizes, stack.bounds[:-1]
        centres, units = _scales(classes, *(ends.reduceat(stack.targets, firsts) for ends in (np.minimum, np.maximum)))
        targets = (stack.targets - centres[owners]) / units[owners]
        if classes:
            width = max(classes, 2)
            sums = np.bincount(owners * width + stack.targets, minlength=len(stack) * width).reshape(-1, width)
        else:
            sums = np.add.reduceat(_in_steps(targets), firsts)[:, None]
        surveys = job.run(STAGE, lambda: list(survey_sets(stack)))
        coding, settings = self._settings(job, stack.schema, classes, surveys, sizes)
        plan = BoostingPlan(coding, settings, classes, _bases(classes, sums, sizes), centres, units)
        codes = coding.codes(job, stack.values, stack.bounds)
        sets = BoostedSets(plan, codes, targets, stack.bounds, self._fixed_rounds(sizes))
        if not sets.rounds.all():
            sets.choose_rounds(job, job.run(STAGE, partial(stack.folds, FOLDS, self.seed)))
        return sets

    def _fixed_rounds(self, sizes: Array) -> Array:
        """0 where rows held out are to choose them."""
        return np.full(len(sizes), self.rounds) if self.rounds else DEFAULT_ROUNDS * (sizes < FEWEST_TO_HOLD_OUT)

    def _settings(
        self, job: Job, schema: Schema, classes: int, surveys: Iterable[AttributeSurvey], sizes: Array
    ) -> tuple[Coding, StackSettings]:
        """For one table, or for several small ones."""
        # Each of many classes has only its share of the rows to make leaves of.
        fewest = np.clip(sizes // (ROWS_FOR_ONE_IN_LEAF * (3 if classes > 2 else 1)), 1, FEWEST_IN_LEAF)
        coding = Coding.of(schema, surveys, sizes, np.minimum(fewest, 3))
        is_small, has_rounds = sizes[0] < SMALL_TABLE, self._fixed_rounds(sizes) > 0
        settings = StackSettings(
            coding.starts,
            coding.is_category,
            not classes,
            sizes,
            self.depth,
            float(self.rate or (RATE if has_rounds[0] or is_small else LARGE_RATE)),
            fewest.astype(np.float64),
            PENALTY_FOR_MANY if classes > 2 else PENALTY_FOR_TWO if classes else PENALTY_FOR_VALUES,
            np.where(is_small & (sizes >= FEWEST_TO_HOLD_OUT), COLUMN_SHARE, 1.0),
        )
        copies = np.where(is_small & ~has_rounds, FOLDS, min(job.threads, 1 if is_small else 4) + 1)
        trees = ROUNDS_AT_ONCE * (classes if classes > 2 else 1) * NODE_WIDTH << self.depth + 1
        histograms = coding.starts[:, -1] - coding.starts[:, 0] + 1 << self.depth
        job.check_memory(8 * (copies * (trees + histograms)).max(), "lower DEPTH, or name fewer columns with OF")
        return coding, settings


class BoostedSets:
    """The models of a stack. Trees take far more room than their few rows, so they are grown only when asked for."""

    def __init__(self, plan: BoostingPlan, codes: Array, targets: Array, bounds: Array, rounds: Array) -> None:
        self._plan, self._codes, self._targets, self._bounds, self.rounds = plan, codes, targets, bounds, rounds
        self._outputs = plan.bases.shape[1]
        self._score_bytes = 8 * self._outputs * plan.settings.sizes
        self._round_bytes = _NODE_BYTES * self._outputs * plan.settings.most_nodes
        # By the first set of each run that has predicted: its models, if they are kept.
        self._asked: dict[int, BoostedTrees | None] = {}
        self._kept_bytes = 0

    def choose_rounds(self, job: Job, folds: Array) -> None:
        """Fill in those that are 0, by holding out each fold in turn."""
        for run in _runs(job, FOLDS * self._score_bytes):
            trials = [self._booster(job, run, folds[self._rows(run)] != fold) for fold in range(FOLDS)]
            sets = np.flatnonzero(self.rounds[run] == 0)
            self.rounds[run.start + sets] = _best_rounds(partial(_errors_of_sets, job, trials, sets), len(sets))

    def runs(self, job: Job) -> list[slice]:
        return _runs(job, self._round_bytes * self.rounds + self._score_bytes)

    def grown(self, job: Job, run: slice) -> BoostedTrees:
        booster, rounds = self._booster(job, run, np.ones(self._plan.settings.sizes[run].sum(), bool)), self.rounds[run]
        forest = _forest_of_sets(job, booster, rounds, self._round_bytes[run], self._outputs)
        return self._plan.only(run).with_trees(forest, rounds * self._outputs)

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        found = [models.predict(job, values[:, rows], own) for models, rows, own in self._for_rows(job, bounds)]
        winners = [own.winners for own in found if own.winners is not None]
        return Predictions(np.concatenate([own.outputs for own in found]), np.concatenate(winners) if winners else None)

    def contributions(self, job: Job, values: Array, bounds: Array, classes: Array) -> Array:
        runs = self._for_rows(job, bounds)
        return np.vstack([models.contributions(job, values[:, rows], classes[rows], own) for models, rows, own in runs])

    def _for_rows(self, job: Job, bounds: Array) -> Iterator[tuple[BoostedTrees, slice, Array]]:
        """Some models at a time, with their rows and the bounds within those."""
        runs = self.runs(job)
        for run in [run for run in runs if bounds[run.start] < bounds[run.stop]] or runs[:1]:
            own = bounds[run.start : run.stop + 1]
            yield self._asked.get(run.start) or self._grown_to_predict(job, run), slice(own[0], own[-1]), own - own[0]

    def _grown_to_predict(self, job: Job, run: slice) -> BoostedTrees:
        """Models that are asked twice may be asked often, as for permutation importance, so a few runs are kept."""
        models = self.grown(job, run)
        is_kept = run.start in self._asked and self._kept_bytes < min(_KEPT_BYTES, thread_capacity(job) / 2)
        if is_kept:
            models = replace(models, forest=Forest(*map(np.copy, models.forest)))  # Without their spare room.
            self._kept_bytes += _NODE_BYTES * len(models.forest.lefts)
        self._asked[run.start] = models if is_kept else None
        return models

    def _rows(self, run: slice) -> slice:
        return slice(self._bounds[run.start], self._bounds[run.stop])

    def _booster(self, job: Job, run: slice, weights: Array) -> StackBooster:
        rows, plan = self._rows(run), self._plan.only(run)
        codes = np.ascontiguousarray(self._codes[:, rows])
        return StackBooster(job, plan.settings, plan.bases, codes, self._targets[rows], weights)


def _runs(job: Job, sizes: Array) -> list[slice]:
    """Of things that take so many bytes."""
    budget = min(_RUN_BYTES, thread_capacity(job) / 8)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in cut_by_weight(sizes, budget)]


def _forest_of_sets(job: Job, booster: StackBooster, rounds: Array, round_bytes: Array, outputs: int) -> Forest:
    """So many rounds for each set. A set of very many takes several calls, between which its size is checked."""
    counts = -(-rounds // ROUNDS_AT_ONCE)
    sets, firsts = np.arange(len(rounds)).repeat(counts), ROUNDS_AT_ONCE * ranges(np.zeros_like(counts), counts)
    tasks = np.column_stack([sets, firsts, np.minimum(rounds[sets] - firsts, ROUNDS_AT_ONCE)])
    # A run may be over its budget by one set, and should still take only one call.
    calls, forests, nodes = _runs(job, tasks[:, 2] * round_bytes[sets] // 2), [], np.zeros(len(rounds))
    for call in job.through(STAGE, calls, len(calls)):
        forests.append(forest := booster.trees(tasks[call]))
        ends = forest.roots[outputs * tasks[call, 2].cumsum()]
        nodes += np.bincount(sets[call], np.diff(ends, prepend=0), len(rounds))
        _check_size(job, nodes.max())
    return Forest.joined(forests)


def _appended(some: tuple[Array, Array], others: tuple[Array, Array]) -> tuple[Array, Array]:
    return np.hstack([some[0], others[0]]), np.append(some[1], others[1])


def _encoded(plan: BoostingPlan, job: Job, examples: Examples) -> pa.Table:
    return as_table(plan.coding.codes(job, examples.values), (examples.targets - plan.centres[0]) / plan.units[0])


def _scales(classes: int, lows: Array, highs: Array) -> tuple[Array, Array]:
    """The centres and units that bring targets within 1 of 0, where no gradient can overflow."""
    if classes:
        return np.zeros(len(lows)), np.ones(len(lows))
    centres = lows / 2 + highs / 2
    units = np.maximum(highs - centres, centres - lows)
    return centres, np.where(units, units, 1.0)


def _in_steps(targets: Array) -> Array:
    return np.rint(targets / STEP).astype(np.int64)


def _target_sums(centre: float, unit: float, _: Job, some: Examples) -> Array:
    if classes := some.schema.class_count:
        return np.bincount(some.targets, minlength=max(classes, 2))
    return _in_steps((some.targets - centre) / unit).sum(keepdims=True)


def _bases(classes: int, sums: Array, sizes: Array) -> Array:
    """The best constant score for each model and output, from the rows of each class or the sum of the targets."""
    if not classes:
        return np.rint(sums / sizes[:, None])
    logs = np.log(np.maximum(sums, 1e-3) / sizes[:, None])
    return np.rint((logs if classes > 2 else logs[:, 1:] - logs[:, :1]) / STEP)


def _boost(start: Start, rounds: int | None, is_small: bool, job: Job, dataset: Dataset) -> Forest:
    if dataset.block_count > 1:
        passes = InPasses(job, start._replace(held_fold=None if rounds else 0), dataset)
        forest = _grown(job, passes, rounds)
        passes.release()
        return forest
    (table,) = dataset.scan(STAGE, lambda _, block: block)
    if is_small and not rounds:
        trials = [in_memory(job, start._replace(held_fold=fold), table) for fold in range(FOLDS)]
        (rounds,) = _best_rounds(partial(_errors_of_folds, job, trials), 1).tolist()
        del trials
    return _grown(job, in_memory(job, start._replace(held_fold=None if rounds else 0), table), rounds)


def _grown(job: Job, booster: Booster, rounds: int | None) -> Forest:
    def advance(count: int) -> Array:
        errors = booster.advance(count)
        _check_size(job, sum(len(forest.lefts) for forest in booster.forests))
        return errors

    if rounds:
        for done in job.through(STAGE, range(0, rounds, ROUNDS_AT_ONCE), -(-rounds // ROUNDS_AT_ONCE)):
            advance(min(ROUNDS_AT_ONCE, rounds - done))
    fewest = 1 if booster.settings.is_regression else round(min(LEAST_RATES / booster.settings.rate, PATIENCE))
    kept = rounds or max(_best_rounds(lambda *_: advance(ROUNDS_AT_ONCE)[None], 1).item(), fewest)
    return Forest.joined(booster.forests).first(kept * len(booster.start.bases))


def _errors_of_folds(job: Job, trials: Sequence[Booster], *_: object) -> Array:
    found = job.map(STAGE, lambda booster: booster.advance(ROUNDS_AT_ONCE), trials)
    for booster in trials:
        booster.forests.clear()
    return reduce(add, found)[None]


def _errors_of_sets(job: Job, trials: Sequence[StackBooster], sets: Array, active: Array, done: int) -> Array:
    return reduce(add, job.map(STAGE, lambda booster: booster.errors(sets[active], done, ROUNDS_AT_ONCE), trials))


def _best_rounds(advance: Callable[[Array, int], Array], count: int) -> Array:
    """Advance so many models, each until its error on the rows that it holds out has stopped falling.

    `advance` is told which models go on, and after how many rounds. It gives their next errors[model, round].
    """
    best, active, errors = np.empty(count, np.int64), np.arange(count), np.empty((count, 0))
    while len(active):
        errors = np.hstack([errors, advance(active, errors.shape[1])])
        has_ended = np.full(len(active), errors.shape[1] >= MOST_ROUNDS)
        if errors.shape[1] > PATIENCE:
            before, since = errors[:, :-PATIENCE].min(axis=1), errors[:, -PATIENCE:].min(axis=1)
            # The second bound ends a fit that is all but perfect, and would go on improving for ever.
            has_ended |= before - since <= np.maximum(LEAST_PROGRESS * before, 1e-4 * errors[:, 0])
        best[active[has_ended]] = errors[has_ended].argmin(axis=1)
        active, errors = active[~has_ended], errors[~has_ended]
    return np.maximum(best, 1)


def _check_size(job: Job, nodes: float) -> None:
    job.check_memory(2 * _NODE_BYTES * nodes, "ask for fewer TREES, or a lower DEPTH")

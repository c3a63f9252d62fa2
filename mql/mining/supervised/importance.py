"""Permutation importance (Breiman, Random Forests, 2001): the score that is lost when a column is shuffled.

The rows are first put in an order that depends only on their values, so one seed always shuffles them alike. A fold
takes its shuffled values from all the folds, since among a few rows many would get their own back.
"""

import math
from collections.abc import Iterator

import numpy as np

from mql.data.arrow import defined, from_numpy, from_texts
from mql.data.types import DOUBLE, VARCHAR, Column
from mql.kernels.job import Array, Job
from mql.mining.supervised.charts import Shuffled
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.predictor import Predictor, Stacked
from mql.mining.supervised.request import Request
from mql.mining.supervised.scores import ClassSums, ScoreSums, merged, score_sums
from mql.mining.supervised.stacks import Stack
from mql.mining.supervised.trials import Assessment, Trials, judged

IMPORTANCE_COLUMNS = (Column("feature", VARCHAR), Column("importance", DOUBLE))
# About so many rows are predicted for each column. A larger table is sampled, and a smaller one shuffled several times.
MOST_ROWS, _MOST_SHUFFLES = 50_000, 10
# Rows with vectors are repeated only up to so many values.
_MOST_VALUES = 1 << 22
# A fold's number takes 16 bits.
_MOST_PARTS = 2**16 - 1


def permutation_importance(class_count: int | None, seed: int, job: Job, trials: Trials) -> list[Assessment]:
    examples, schema, count = trials.examples, trials.examples.schema, trials.partitions
    score = "r2" if class_count is None else "auc" if class_count == 2 else "accuracy"
    notes = [f"importance is the {score} that is lost when a column is shuffled"]
    sizes = examples.sizes if isinstance(examples, Stack) else np.array([len(examples)])
    if not sizes.any():
        return Assessment.each([from_texts([]), from_numpy(np.empty(0))], sizes, Shuffled(score), notes)
    if (parts := min(math.ceil(sizes.max() / MOST_ROWS), _MOST_PARTS)) > 1:
        notes.append(f"the columns are shuffled in a sample of up to about {MOST_ROWS:,} rows")
    shuffles = (MOST_ROWS // sizes).clip(1, _MOST_SHUFFLES)
    if schema.has_vectors:
        shuffles = np.minimum(shuffles, (_MOST_VALUES // (sizes * schema.width)).clip(1))
    donors = _sample(job, examples, parts, seed)
    # Partitions of one size draw alike, as each would alone.
    _, firsts, kinds = np.unique(sizes, return_index=True, return_inverse=True)
    randoms, totals = [np.random.default_rng(seed) for _ in firsts], list[ScoreSums]()
    for predictor, held in trials.each:
        rows = donors if held is examples else _sample(job, held, parts, seed)
        if not len(rows.targets):
            continue
        set_sizes = rows.sizes.reshape(count, -1)
        draws = [
            _drawn(random, donors.sizes[at], set_sizes[at].repeat(shuffles[at]))
            for at, random in zip(firsts.tolist(), randoms, strict=True)
        ]
        drawn = np.concatenate([draws[kind] for kind in kinds.tolist()])
        drawn += donors.bounds[:-1].repeat(set_sizes.sum(axis=1) * shuffles)
        found = _scored(job, predictor, rows, shuffles.repeat(set_sizes.shape[1]), donors, drawn)
        totals = list(map(merged, totals, found) if totals else found)
    usual, *shuffled = (sums.figures()[score] for sums in totals)
    with np.errstate(invalid="ignore"):
        lost = (usual - np.array(shuffled)).T
    order = np.argsort(-lost, kind="stable")
    names = from_texts([attribute.name for attribute in schema.attributes]).take(from_numpy(order.ravel()))
    columns = [names, defined(np.take_along_axis(lost, order, axis=1).ravel())]
    return Assessment.each(columns, np.full(count, len(shuffled)), Shuffled(score), notes)


def _drawn(random: np.random.Generator, donors: int, sizes: Array) -> Array:
    """For each size, so many places among the donors."""
    return np.concatenate([np.resize(random.permutation(donors), size) for size in sizes.tolist()])


def _scored(
    job: Job, predictor: Predictor | Stacked, rows: Stack, times: Array, donors: Stack, drawn: Array
) -> Iterator[ScoreSums]:
    """The rows as they are, and then each set so many times, with each column in turn from the drawn donors."""

    def score(rows: Stack, values: list[Array] | None = None) -> ScoreSums:
        found = judged(job, Request().to_score, predictor, rows, len(donors), values)
        return ClassSums.for_auc(found) if rows.class_count == 2 else score_sums(rows.class_count, found)

    yield score(rows)
    repeated = rows.take(rows.rows_of(np.arange(len(rows)).repeat(times)), rows.sizes * times)
    columns = list(repeated.values)
    for span in rows.schema.spans:
        yield score(repeated, [*columns[: span.start], *donors.values[span, drawn], *columns[span.stop :]])


def _sample(job: Job, examples: TrainingSet | Stack, parts: int, seed: int) -> Stack:
    """One of so many parts of the rows. They are dealt as folds are, so that equal rows get their fair share."""
    if isinstance(examples, Stack):  # Its sets are smaller than a sample.
        return examples.shuffled(seed)

    def gathered(rows: TrainingSet) -> Stack:
        blocks = rows.fold("sampling", lambda _, some: [some], lambda some, others: some + others)
        values, targets = np.hstack([one.values for one in blocks]), np.concatenate([one.targets for one in blocks])
        return Stack.of(Examples(examples.schema, values, targets).shuffled(job, seed))

    if parts == 1 or not len(examples):
        return gathered(examples)
    # The loop runs to its end, where the parts are released.
    (first,) = [gathered(own) for at, (_, own) in enumerate(examples.splits(parts, seed)) if not at]
    return first

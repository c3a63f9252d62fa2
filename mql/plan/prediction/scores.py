"""What a predictor says of each row, and how well that agrees with the truth."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, Column
from mql.kernels.job import Array, Job
from mql.plan.measures import defined
from mql.plan.prediction.schema import Schema
from mql.plan.scenes import Confusion, Estimates, spread

_CELLS_AT_ONCE = 1 << 19


class Predictor(Protocol):
    def predict(self, job: Job, values: Array) -> Array:
        """For values[attribute, row]: each row's probability of each of the schema's classes, or each row's value."""

    def parts(self) -> Mapping[str, Rows]:
        """The tables from which its family restores it."""


@runtime_checkable
class HasSql(Protocol):
    def sql(self, schema: Schema) -> str:
        """One portable expression for the prediction, with the attributes written as this schema has them."""


@runtime_checkable
class Chooses(Protocol):
    def choose(self, values: Array) -> Array:
        """Each row's class, for a predictor that may name another than the likeliest."""


class Answers(NamedTuple):
    predicted: Array
    # Unused for regression.
    probabilities: Array


def answer(job: Job, predictor: Predictor, class_count: int, values: Array, of_class: int | None = None) -> Answers:
    """The probability is that of the predicted class, unless another is named. Ties go to the earlier class."""
    size, step = values.shape[1], max(1, _CELLS_AT_ONCE // max(class_count, len(values)))
    answers = Answers(np.empty(size, np.int32 if class_count else np.float64), np.zeros(size))
    for start in range(0, size, step):
        rows = slice(start, start + step)
        said = predictor.predict(job, np.ascontiguousarray(values[:, rows]))
        answers.predicted[rows] = said.argmax(axis=1) if class_count else said
        if class_count:
            if isinstance(predictor, Chooses):
                answers.predicted[rows] = predictor.choose(values[:, rows])
            wanted = answers.predicted[rows] if of_class is None else of_class
            answers.probabilities[rows] = said[np.arange(len(said)), wanted]
    return answers


def score_columns(class_count: int | None) -> list[Column]:
    names = ["accuracy", "balanced_accuracy", "baseline", *["auc"] * (class_count == 2)]
    return [
        Column("count", BIGINT),
        *(Column(name, DOUBLE) for name in (("rmse", "mae", "r2") if class_count is None else names)),
    ]


def scores(class_count: int | None, truth: Array, answers: Answers) -> list[pa.Array]:
    """With two classes, the probabilities must be those of the second. A class past the model's own is never right."""
    if not len(truth):
        figures = [np.nan] * (len(score_columns(class_count)) - 1)
    elif class_count is None:
        # Sorted, so that the sums do not depend on the order of rows.
        errors, truth = np.sort(np.abs(answers.predicted - truth)), np.sort(truth)
        squared, spread = float(np.mean(errors**2)), float(np.var(truth - truth[0]))
        figures = [np.sqrt(squared), float(errors.mean()), 1 - squared / spread if spread else np.nan]
    else:
        sizes, right = np.bincount(truth), np.bincount(truth, answers.predicted == truth)
        figures = [
            right.sum() / len(truth),
            float(np.mean(right[sizes > 0] / sizes[sizes > 0])),
            sizes.max() / len(truth),
        ]
        if class_count == 2:
            figures.append(_area_under_curve(*(answers.probabilities[truth == one] for one in (0, 1))))
    return [from_numpy(np.array([len(truth)])), *(defined(np.array([figure], np.float64)) for figure in figures)]


def comparison(target: str, schema: Schema, truth: Array, predicted: Array) -> Confusion | Estimates:
    """What the scores sum up, for a picture."""
    if schema.classes is None:
        some = spread(len(truth))
        return Estimates(target, truth[some], predicted[some])
    size = schema.class_count
    cells = np.bincount(np.minimum(truth, size) * size + predicted, minlength=(size + 1) * size)
    return Confusion(target, schema.classes, cells.reshape(size + 1, size))


def _area_under_curve(negatives: Array, positives: Array) -> float:
    """The share of pairs in the right order, in which a tie counts half."""
    negatives, pairs = np.sort(negatives), len(negatives) * len(positives)
    twice = np.searchsorted(negatives, positives, "left").sum() + np.searchsorted(negatives, positives, "right").sum()
    return twice / (2 * pairs) if pairs else np.nan

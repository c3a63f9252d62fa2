"""What a predictor says of each row."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from mql.data.rows import Rows
from mql.kernels.job import Array, Job
from mql.mining.supervised.schema import Schema

_CELLS_AT_ONCE = 1 << 19


class Predictions(NamedTuple):
    # outputs[row, class] is a probability. For regression, outputs[row] is a value.
    outputs: Array
    # Each row's class, from a predictor that may name another than the first of the likeliest.
    winners: Array | None = None


class Predictor(Protocol):
    def predict(self, job: Job, values: Array) -> Predictions:
        """For values[attribute, row]."""

    def parts(self) -> Mapping[str, Rows]:
        """The tables from which its family restores it."""


@runtime_checkable
class HasSql(Protocol):
    def sql(self, schema: Schema) -> str:
        """One portable expression for the prediction, with the attributes written as this schema has them."""


class Answers(NamedTuple):
    predicted: Array
    # Unused for regression.
    probabilities: Array

    def take(self, rows: Array | slice) -> "Answers":
        return Answers(self.predicted[rows], self.probabilities[rows])


def answer(job: Job, predictor: Predictor, class_count: int, values: Array, of_class: int | None = None) -> Answers:
    """The probability is that of the predicted class, unless another is named. Ties go to the earlier class."""
    size, step = values.shape[1], max(1, _CELLS_AT_ONCE // max(class_count, len(values)))
    answers = Answers(np.empty(size, np.int32 if class_count else np.float64), np.zeros(size))
    for start in range(0, size, step):
        rows = slice(start, start + step)
        outputs, winners = predictor.predict(job, np.ascontiguousarray(values[:, rows]))
        if class_count:
            answers.predicted[rows] = outputs.argmax(axis=1) if winners is None else winners
            wanted = answers.predicted[rows] if of_class is None else of_class
            answers.probabilities[rows] = outputs[np.arange(len(outputs)), wanted]
        else:
            answers.predicted[rows] = outputs
    return answers

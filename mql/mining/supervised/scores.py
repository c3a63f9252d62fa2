"""What a predictor says of each row."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from mql.data.rows import Rows
from mql.kernels.job import Array, Job
from mql.mining.supervised.schema import Schema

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

    def take(self, rows: Array | slice) -> "Answers":
        return Answers(self.predicted[rows], self.probabilities[rows])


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

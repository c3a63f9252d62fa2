"""What a predictor says of each row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from mql.data.rows import Rows
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.schema import Schema

# So many values stay in a core's cache while they are predicted from.
_CELLS_AT_ONCE, _FEWEST_AT_ONCE = 1 << 17, 1024
# About so many numbers are made for each row on the way, however few its attributes are.
_CELLS_OF_AN_ANSWER = 8


class Predictions(NamedTuple):
    # outputs[row, class] is a probability. For regression, outputs[row] is a value.
    outputs: Array
    # Each row's class, from a predictor that may name another than the first of the likeliest.
    winners: Array | None = None
    # From a predictor of classes whose rows share a few answers, as leaves: each row's place in the two arrays above.
    places: Array | None = None


class Predictor(Protocol):
    def predict(self, job: Job, values: Array) -> Predictions:
        """For values[attribute, row]. Several threads may call this at once."""

    def parts(self) -> Mapping[str, Rows]:
        """The tables from which its family restores it."""


Learn = Callable[[Job, TrainingSet], Predictor]


@runtime_checkable
class HasCheck(Protocol):
    """A predictor without it cannot be loaded from a file."""

    def check(self, schema: Schema) -> None:
        """Refuse any index or shape that `predict` could not trust, by `mining.checking.require`."""


@runtime_checkable
class HasSql(Protocol):
    def sql(self, schema: Schema) -> str:
        """One portable expression for the prediction, with the attributes written as this schema has them."""


@runtime_checkable
class HasProbabilitySql(Protocol):
    def probability_sql(self, schema: Schema, of_class: int) -> str:
        """As `HasSql.sql`, for the probability of the class at this place."""


@runtime_checkable
class HasContributions(Protocol):
    def contributions(self, job: Job, values: Array, classes: Array) -> Array:
        """result[row, attribute]: what each attribute adds to the raw score of the row's class in `classes`.

        A last column has the base, so that a row adds up to its score. For regression, `classes` is all 0.
        """


class StackedPredictor(Protocol):
    """A model for each set of a `Stack`."""

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        """Model s predicts the rows from bounds[s] up to bounds[s + 1], if any, which are coded as set s is."""


@runtime_checkable
class HasStackedContributions(Protocol):
    def contributions(self, job: Job, values: Array, bounds: Array, classes: Array) -> Array:
        """As `HasContributions`, with the rows shared out as in `predict`."""


class Stacked(NamedTuple):
    """Models that know which rows are whose, and so can stand for one predictor."""

    models: StackedPredictor
    bounds: Array

    def predict(self, job: Job, values: Array) -> Predictions:
        return self.models.predict(job, values, self.bounds)

    def contributions(self, job: Job, values: Array, classes: Array) -> Array:
        assert isinstance(self.models, HasStackedContributions)
        return self.models.contributions(job, values, self.bounds, classes)


class Answers(NamedTuple):
    predicted: Array
    # Unused for regression.
    probabilities: Array


class Cutoff(NamedTuple):
    """Of two classes, this one is predicted wherever its probability reaches the threshold."""

    of_class: int
    threshold: float


def runs(
    job: Job, predictor: Predictor | Stacked, class_count: int, columns: Sequence[Array] | Array
) -> Iterator[tuple[slice, Predictor | Stacked, Array]]:
    """Some rows at a time, with their predictor and their values[attribute, row]."""
    step = max(_CELLS_AT_ONCE // max(class_count, len(columns), _CELLS_OF_AN_ANSWER) // _FEWEST_AT_ONCE, 1)
    step *= _FEWEST_AT_ONCE
    for start in range(0, len(columns[0]), step):
        if job.cancelled[0]:
            raise CancelledError
        rows = slice(start, start + step)
        some = columns[:, rows] if isinstance(columns, np.ndarray) else [column[rows] for column in columns]
        values, own = np.array(some, np.float64, order="C"), predictor
        if isinstance(own, Stacked):
            own = own._replace(bounds=(own.bounds - start).clip(0, values.shape[1]))
        yield rows, own, values


def answer(
    job: Job,
    predictor: Predictor | Stacked,
    class_count: int,
    columns: Sequence[Array] | Array,
    of_class: int | None = None,
    cutoff: Cutoff | None = None,
) -> Answers:
    """The probability is that of the predicted class, unless another is named. Ties go to the earlier class.

    A class past the predictor's own has the probability 0.
    """
    size = len(columns[0])
    answers = Answers(np.empty(size, np.int32 if class_count else np.float64), np.zeros(size))
    for rows, own, values in runs(job, predictor, class_count, columns):
        outputs, winners, places = own.predict(job, values)
        if not class_count:
            answers.predicted[rows] = outputs
            continue
        if cutoff:
            winners = np.where(outputs[:, cutoff.of_class] >= cutoff.threshold, cutoff.of_class, 1 - cutoff.of_class)
        winners = outputs.argmax(axis=1) if winners is None else winners
        places = np.arange(len(outputs)) if places is None else places.astype(np.intp)
        answers.predicted[rows] = predicted = winners.take(places)
        if of_class != class_count:
            shown = predicted if of_class is None else of_class
            answers.probabilities[rows] = outputs.take(places * class_count + shown)
    return answers

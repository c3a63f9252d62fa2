"""Predictors with the rows to try them on, which is all that a form of EVALUATE sees."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import pyarrow as pa

from mql.execution.dataset import Merge
from mql.kernels.job import Job
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.predictor import Predictor
from mql.mining.supervised.request import Request

Summary = TypeVar("Summary")
Trial = tuple[Predictor, TrainingSet]


class Trials(NamedTuple):
    # All the rows of a partition.
    examples: TrainingSet
    request: Request
    # A stored model with all of those rows, or each fold's model with the rows held out. To be read only once.
    each: Iterable[Trial]

    def fold(self, work: Callable[[Predictor, Job, Examples], Summary], merge: Merge[Summary]) -> Summary:
        """One pass, in which each row meets its predictor."""
        return reduce(merge, (rows.fold("scoring", partial(work, predictor), merge) for predictor, rows in self.each))


class Assessment(NamedTuple):
    """A partition's part of the result."""

    arrays: Sequence[pa.Array]
    chart_data: object = None
    notes: Sequence[str] = ()


# It runs where the rows lie.
Assess = Callable[[Job, Trials], Assessment]

"""Predictors with the rows to try them on, which is all that a form of EVALUATE sees."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import pyarrow as pa

from mql.execution.dataset import Merge
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.predictor import Answers, Predictor, Stacked, StackedPredictor
from mql.mining.supervised.request import Request
from mql.mining.supervised.scores import Judged
from mql.mining.supervised.stacks import ResultSlice, Stack

Summary = TypeVar("Summary")
# `Request.answers` or `Request.to_score`.
Answering = Callable[[Job, Predictor | Stacked, int, Sequence[Array] | Array], Answers]


class Trial(NamedTuple):
    """One predictor for all the rows, or a model for each set of a stack."""

    predictor: Predictor | Stacked
    # In a stack, each partition has as many sets, in turn.
    held: TrainingSet | Stack

    @staticmethod
    def stacked(models: StackedPredictor, held: Stack) -> "Trial":
        return Trial(Stacked(models, held.bounds), held)


class Trials(NamedTuple):
    # All the rows of one partition, or of many small ones.
    examples: TrainingSet | Stack
    request: Request
    # A stored model with all of those rows, or the folds' models with the rows held out. To be read only once.
    each: Iterable[Trial]

    @property
    def partitions(self) -> int:
        return len(self.examples) if isinstance(self.examples, Stack) else 1

    @property
    def class_count(self) -> int:
        return (self.examples if isinstance(self.examples, Stack) else self.examples.schema).class_count

    def fold(self, job: Job, ask: Answering, work: Callable[[Judged], Summary], merge: Merge[Summary]) -> Summary:
        """One pass, in which each row meets its predictor."""
        count = self.partitions

        def of_stack(predictor: Predictor | Stacked, job: Job, rows: Stack) -> Summary:
            return work(judged(job, ask, predictor, rows, count))

        def of_trial(trial: Trial) -> Summary:
            own = partial(of_stack, trial.predictor)
            if isinstance(trial.held, Stack):
                return own(job, trial.held)
            return trial.held.fold("scoring", lambda job, some: own(job, Stack.of(some)), merge)

        return reduce(merge, map(of_trial, self.each))


def judged(
    job: Job,
    ask: Answering,
    predictor: Predictor | Stacked,
    rows: Stack,
    partitions: int,
    values: list[Array] | None = None,
) -> Judged:
    """`values` stand in for those of the rows."""
    if isinstance(predictor, Stacked):
        predictor = predictor._replace(bounds=rows.bounds)
    answers = ask(job, predictor, rows.class_count, values or rows.values)
    return Judged(partitions, rows.owners // (len(rows) // partitions), rows.targets, answers)


class Assessment(NamedTuple):
    """A partition's part of the result."""

    lines: ResultSlice
    chart_data: object = None
    notes: Sequence[str] = ()

    @staticmethod
    def each(
        columns: Sequence[pa.Array], sizes: Array, chart_data: object = None, notes: Sequence[str] = ()
    ) -> list["Assessment"]:
        """For partitions that have so many of the rows each."""
        return [Assessment(lines, chart_data, notes) for lines in ResultSlice.cut(columns, sizes)]


# It runs where the rows lie.
Assess = Callable[[Job, Trials], list[Assessment]]

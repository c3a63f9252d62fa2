"""What the learners that hold their rows in memory share, to learn from a stack of small partitions."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.miner import Findings, Learnt, PredictionMiner
from mql.mining.supervised.predictor import HasStackedContributions, Predictions, StackedPredictor
from mql.mining.supervised.stacks import ResultSlice, Stack, thread_capacity


class _Contributing(StackedPredictor, HasStackedContributions, Protocol):
    pass


Models = TypeVar("Models", bound=StackedPredictor)
Contributing = TypeVar("Contributing", bound=_Contributing)


class StackMiner(PredictionMiner[Learnt]):
    """A statement that finds its result for many partitions at once."""

    @abstractmethod
    def stack_findings(self, job: Job, stack: Stack) -> list[ResultSlice]:
        """For each set, the `findings` of its model."""

    def found(self) -> Findings:
        if not self.input.source.partition.columns:
            return super().found()

        def alone(_: Job, examples: TrainingSet) -> ResultSlice:
            return ResultSlice.of(self.findings(self.learn(own := examples.only_block()), own))

        partitions, _, lines = self.input.each_in_memory(lambda _: alone, self.step, self.stack_findings)
        return Findings.of(partitions, lines, dict)


def for_rows(table: Array, bounds: Array) -> Array:
    """From a line for each set to one for each row. An only set's line is left to broadcasting."""
    return table if len(table) == 1 else table.repeat(np.diff(bounds), axis=0)


def softmax(logits: Array) -> Array:
    """Along the last axis, in place."""
    logits -= logits.max(axis=-1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=-1, keepdims=True)
    return logits


class InRuns(Generic[Models]):
    """The models of a stack, learnt a run of sets at a time.

    They are kept if their `size` in bytes allows it, and otherwise learnt again whenever they are asked.
    """

    def __init__(
        self, job: Job, stack: Stack, runs: Sequence[Array], size: float, learn: Callable[[Job, Stack], Models]
    ) -> None:
        self._stack, self._runs, self._learn = stack, runs, learn
        is_kept = len(runs) == 1 or size <= thread_capacity(job)
        self._kept = job.map("learning", lambda sets: learn(job, stack.only(sets)), runs) if is_kept else None

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        size, class_count = values.shape[1], self._stack.class_count
        outputs, winners = np.empty((size, class_count) if class_count else size), None
        for models, rows, own_bounds in self._asked(job, bounds):
            own = models.predict(job, values.take(rows, axis=1), own_bounds)
            outputs[rows] = own.outputs
            if own.winners is not None:
                winners = np.empty(size, np.int64) if winners is None else winners
                winners[rows] = own.winners
        return Predictions(outputs, winners)

    def _asked(self, job: Job, bounds: Array) -> Iterator[tuple[Models, Array, Array]]:
        """For each run that has rows to predict: its models, those rows, and their bounds."""
        sizes = np.diff(bounds)
        for at, sets in enumerate(self._runs):
            if len(rows := ranges(bounds[sets], sizes[sets])):
                yield self._models(job, at), rows, bounds_of(sizes[sets])

    def _models(self, job: Job, run: int) -> Models:
        """As a task, so that a cancelled job ends here."""
        kept, sets = self._kept, self._runs[run]
        return job.run("learning", lambda: kept[run] if kept else self._learn(job, self._stack.only(sets)))


class ContributingInRuns(InRuns[Contributing]):
    def contributions(self, job: Job, values: Array, bounds: Array, classes: Array) -> Array:
        result = np.empty((values.shape[1], len(values) + 1))
        for models, rows, own_bounds in self._asked(job, bounds):
            result[rows] = models.contributions(job, values.take(rows, axis=1), own_bounds, classes[rows])
        return result

"""MINE MODEL USING BOOSTING."""

from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.binder.operator import Step
from mql.data.arrow import from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import Column
from mql.families.classifiers.boosting.model import BoostedTrees
from mql.families.classifiers.spec import BOOSTING_COLUMNS
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.miner import Findings, Learn, Predicting
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import LearnStack, ResultSlice, Stack

if TYPE_CHECKING:
    from mql.families.classifiers.boosting.learning import BoostingLearner

# The findings, the rounds kept, and the model if it may be stored.
_Outcome = tuple[ResultSlice, int, BoostedTrees | None]


class MineBoosting(Predicting):
    method = "boosting"

    def result_columns(self) -> list[Column]:
        return list(BOOSTING_COLUMNS)

    def description(self) -> list[str]:
        given = [f"{name} {self.options[name]}" for name in ("TREES", "RATE", "DEPTH") if name in self.options.spans]
        return ["gradient-boosted trees", *given, *([] if self.options["TREES"] else ["stopped by rows held out"])]

    def found(self) -> Findings:
        learner, is_kept = self._learner(), not self.input.source.partition.columns
        task, in_bulk = partial(_of_table, learner, is_kept), partial(_of_stack, learner)
        partitions, schema, found = self.input.each(task, self.step, in_bulk=in_bulk)
        if found and self.context.analysed:
            at = next(at for at, step in enumerate(self.context.steps) if step is self.step)
            self.context.steps.insert(at, Step("boost", "rounds kept", sum(rounds for _, rounds, _ in found)))

        def parts() -> dict[str, Rows]:
            model = found[0][2]
            assert model
            return {**schema.parts(), **model.parts()}

        return Findings.of(partitions, [lines for lines, _, _ in found], parts)

    def fold_learner(self) -> Learn:
        return self._learner().learn

    def stack_learner(self) -> LearnStack:
        return self._learner().learn_stack

    def _learner(self) -> "BoostingLearner":
        from mql.families.classifiers.boosting.learning import BoostingLearner

        return BoostingLearner(*(self.options[name] for name in ("TREES", "RATE", "DEPTH", "SEED")))


def _of_table(learner: "BoostingLearner", is_kept: bool, job: Job, examples: TrainingSet) -> _Outcome:
    model = learner.learn(job, examples)
    return (
        ResultSlice.of(_findings(examples.schema, model.importances())),
        model.rounds.item(),
        model if is_kept else None,
    )


def _of_stack(learner: "BoostingLearner", job: Job, stack: Stack) -> list[_Outcome]:
    sets = learner.learn_stack(job, stack)
    shares = np.vstack([sets.grown(job, run).importances() for run in sets.runs(job)])
    lines = ResultSlice.cut(_findings(stack.schema, shares), np.full(len(stack), shares.shape[1]))
    return list(zip(lines, sets.rounds.tolist(), repeat(None)))


def _findings(schema: Schema, shares: Array) -> list[pa.Array]:
    order, names = np.argsort(-shares, axis=1, kind="stable"), from_texts([one.name for one in schema.attributes])
    return [names.take(from_numpy(order.ravel())), from_numpy(np.take_along_axis(shares, order, axis=1).ravel())]

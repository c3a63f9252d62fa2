"""MINE MODEL USING BOOSTING."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.binder.operator import Step
from mql.data.arrow import from_numpy, from_texts
from mql.data.types import Column
from mql.families.classifiers.boosting.model import BoostedTrees
from mql.families.classifiers.spec import BOOSTING_COLUMNS
from mql.kernels.job import check_memory
from mql.mining.supervised.miner import Findings, Learn, Predicting

if TYPE_CHECKING:
    from mql.families.classifiers.boosting.learning import BoostingLearner


class MineBoosting(Predicting):
    method = "boosting"

    def result_columns(self) -> list[Column]:
        return list(BOOSTING_COLUMNS)

    def description(self) -> list[str]:
        given = [f"{name} {self.options[name]}" for name in ("TREES", "RATE", "DEPTH") if name in self.options.spans]
        return ["gradient-boosted trees", *given, *([] if self.options["TREES"] else ["stopped by rows held out"])]

    def found(self) -> Findings:
        check = partial(_check_models, self.context.job.memory_limit)
        partitions, schema, models = self.input.each(self._learner().learn, self.step, check)
        if models and self.context.analysed:
            at = next(at for at, step in enumerate(self.context.steps) if step is self.step)
            self.context.steps.insert(at, Step("boost", "rounds kept", sum(model.rounds for model in models)))
        return Findings(partitions, list(map(_findings, models)), lambda: {**schema.parts(), **models[0].parts()})

    def fold_learner(self) -> Learn:
        return self._learner().learn

    def _learner(self) -> "BoostingLearner":
        from mql.families.classifiers.boosting.learning import BoostingLearner

        return BoostingLearner(*(self.options[name] for name in ("TREES", "RATE", "DEPTH", "SEED")))


def _findings(model: BoostedTrees) -> list[pa.Array]:
    shares, attributes = model.importances(), model.coding.schema.attributes
    order = np.argsort(-shares, kind="stable")
    return [from_texts([attributes[at].name for at in order]), from_numpy(shares[order])]


def _check_models(memory_limit: float, models: Iterable[BoostedTrees]) -> None:
    size = sum(array.nbytes for model in models for array in model.forest)
    check_memory(size, memory_limit, "ask for fewer TREES, or use fewer partitions")

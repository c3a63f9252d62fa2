"""A statement with PREDICTING: it gives its findings, or a model, or its score on rows held out."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_texts
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column
from mql.errors import Error
from mql.plan.context import Context
from mql.plan.finish import Finish
from mql.plan.models import Fitted, Use
from mql.plan.options import Options
from mql.plan.partitions import with_partition_keys
from mql.plan.prediction.examples import ExampleInput, Examples
from mql.plan.prediction.scores import Answers, Predictor, answer, comparison, score_columns, scores
from mql.plan.scenes import Scene
from mql.plan.source import Source
from mql.syntax.tree import Command
from mql.wording import counted

Learnt = TypeVar("Learnt", bound=Predictor)


class PredictionMiner(ABC, Generic[Learnt]):
    # The stored name of the kind of model, by which the registry finds its family.
    method: str

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self.command, self.options, self.context = command, options, context
        self.input = ExampleInput(command, Source.of(command, options, context))
        self.columns = with_partition_keys(self.input.source, self.result_columns())
        self.step = context.step("learn", self.description())
        self.finish = Finish(command, context, self.columns)
        self.finish.explain()

    @abstractmethod
    def result_columns(self) -> list[Column]:
        """Also the place to refuse options that do not suit `self.input`."""

    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def learn(self, examples: Examples) -> Learnt:
        """There is at least one example, but a class or a category of the schema may have none."""

    @abstractmethod
    def findings(self, learnt: Learnt, examples: Examples) -> list[pa.Array]:
        """The result's own columns."""

    def condition_columns(self) -> list[Column]:
        """For findings that are leaves or rules."""
        accuracy = Column("rmse" if self.input.is_regression else "confidence", DOUBLE)
        figures = [Column("count", BIGINT), Column("support", DOUBLE), accuracy, Column("lhs_count", BIGINT)]
        return [Column("condition", VARCHAR), self.input.prediction, *figures]

    def run(self) -> Rows:
        partitions, examples = self.input.read()
        with self.step.timed():
            parts = map(examples.take, partitions.slices)
            rows = partitions.gather(
                self.input.source, self.columns, [self.findings(self.learn(part), part) for part in parts]
            )
        self.step.rows = len(rows)
        return self.finish.apply(rows)

    def fit(self) -> Fitted:
        settings = {"select_list": self.input.features.select_list(), "target": self.input.target_select_list()}
        examples = self.input.read()[1]
        with self.step.timed():
            learnt = self.learn(examples)
            rows = Rows.of(self.columns, self.findings(learnt, examples))
        self.step.rows = len(rows)
        kept = Rows.of([Column(name, VARCHAR) for name in settings], [from_texts([sql]) for sql in settings.values()])
        return Fitted(
            self.method, self.finish.apply(rows), {"settings": kept, **examples.schema.parts(), **learnt.parts()}
        )

    def cross_validate(self, folds: int, seed: int) -> Use:
        columns = with_partition_keys(self.input.source, score_columns(self.input.class_count))
        scene: Scene | None = None

        def score(examples: Examples) -> list[pa.Array]:
            nonlocal scene
            answers = self._held_out(examples, folds, seed)
            if not self.input.source.partition.columns:
                scene = comparison(self.input.name, examples.schema, examples.targets, answers.predicted)
            return scores(self.input.class_count, examples.targets, answers)

        def run() -> Rows:
            partitions, examples = self.input.read()
            with self.step.timed():
                results = [score(examples.take(part)) for part in partitions.slices]
            return partitions.gather(self.input.source, columns, results)

        return Use(columns, run, scene=lambda: scene)

    def _held_out(self, examples: Examples, number: int, seed: int) -> Answers:
        """Each row is predicted by the model of the other folds."""
        if len(examples) < number:
            raise Error(f"{counted(len(examples), 'row')} cannot make {number} folds", "lower FOLDS, or use more rows")
        folds, class_count = examples.folds(number, seed), examples.schema.class_count
        answers = Answers(np.empty_like(examples.targets), np.empty(len(examples)))
        for fold in range(number):
            held, learnt = folds == fold, self.learn(examples.take(folds != fold))
            said = answer(self.context.job, learnt, class_count, examples.values[:, held], class_count - 1)
            answers.predicted[held], answers.probabilities[held] = said
        return answers

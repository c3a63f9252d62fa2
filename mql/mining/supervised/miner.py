"""A statement with PREDICTING: it gives its findings, or a model, or its score on rows held out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.binder.spec import typed
from mql.data.arrow import from_texts
from mql.data.rows import Rows
from mql.data.types import VARCHAR, Column
from mql.inputs.features import portable_sql
from mql.inputs.partitions import Partitions, with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Job
from mql.mining.models import BoundModel, Fitted
from mql.mining.supervised.evaluation import CrossValidation, Evaluation, check_folds
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.input import ExampleInput, WorkFor
from mql.mining.supervised.out_of_fold import out_of_fold
from mql.mining.supervised.predictor import Learn as Learn
from mql.mining.supervised.predictor import Predictor
from mql.mining.supervised.reading import PartitionWork
from mql.mining.supervised.request import Request
from mql.mining.supervised.schema import PORTABLE, Schema
from mql.mining.supervised.spec import CONDITION_COLUMNS, REGRESSION_COLUMNS
from mql.mining.supervised.stacks import LearnStack, ResultSlice, joined
from mql.mining.supervised.trials import Assessment
from mql.syntax.tree import Command

Learnt = TypeVar("Learnt", bound=Predictor)
Outcome = TypeVar("Outcome")


class Findings(NamedTuple):
    partitions: Partitions
    # For each partition, the result's own columns.
    findings: list[list[pa.Array]]
    # The model of the only partition, as the tables to store.
    parts: Callable[[], Mapping[str, Rows]]
    # If the findings are those of all the partitions together: how many rows each has.
    sizes: Sequence[int] = ()

    @staticmethod
    def of(partitions: Partitions, lines: Sequence[ResultSlice], parts: Callable[[], Mapping[str, Rows]]) -> "Findings":
        if not lines:
            return Findings(partitions, [], parts)
        columns, sizes = joined(lines)
        return Findings(partitions, [columns], parts, sizes)


class Predicting(ABC):
    """The operator of every statement that learns to predict a column."""

    # The stored name of the kind of model, by which the registry finds its family.
    method: str
    takes_vectors = False

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self.command, self.options, self.context = command, options, context
        self.input = ExampleInput(command, Source.of(command, options, context), self.takes_vectors)
        self.columns = with_partition_keys(self.input.source, self.result_columns())
        method, *settings = self.description()
        self.step = context.step("learn", ", ".join([method, *settings]), method=method)
        self.result_clauses = ResultClauses(command, context, self.columns)
        self.result_clauses.explain()

    @abstractmethod
    def result_columns(self) -> list[Column]:
        """Also the place to refuse options that do not suit `self.input`."""

    @abstractmethod
    def description(self) -> list[str]:
        """The method, and then its settings."""

    @abstractmethod
    def found(self) -> Findings: ...

    @abstractmethod
    def fold_learner(self) -> Learn:
        """What learns each fold's model. It runs where the rows lie, so it must not refer to the operator."""

    @abstractmethod
    def stack_learner(self) -> LearnStack:
        """As `fold_learner`, for the folds of many small partitions at once."""

    def each_partition(self, work_for: WorkFor[Outcome]) -> tuple[Partitions, Schema, list[Outcome]]:
        return self.input.each_for(work_for, self.step)

    def condition_columns(self) -> list[Column]:
        """For findings that are leaves or rules."""
        columns = REGRESSION_COLUMNS if self.input.is_regression else CONDITION_COLUMNS
        return typed(columns, prediction=self.input.prediction.type)

    def run(self) -> Rows:
        return self._result(self.found())

    def fit(self) -> Fitted:
        settings = {"select_list": self.input.features.select_list(), "target": self.input.target_select_list()}
        found = self.found()
        kept = Rows.of([Column(name, VARCHAR) for name in settings], [from_texts([sql]) for sql in settings.values()])
        parts = {"settings": kept, **found.parts()}
        attributes = parts["attributes"]
        portable = from_texts(portable_sql(self.input.source, attributes.table["sql"].to_pylist()))
        columns = [*attributes.columns, Column(PORTABLE, VARCHAR)]
        parts["attributes"] = Rows.of(columns, [*attributes.table.columns, portable])
        return Fitted(self.method, self._result(found), parts)

    def cross_validate(self, options: Options) -> BoundModel:
        evaluation = Evaluation(self.input.source, options, self.input.name, self.input.class_count)
        learners, folds = (self.fold_learner(), self.stack_learner()), options["FOLDS"]

        def work_for(schema: Schema, partitions: Partitions) -> PartitionWork[Assessment]:
            request = Request.of(options, schema, self.context)
            check_folds(self.input.source, partitions, folds)
            validation = CrossValidation(evaluation.assess, request, schema, *learners, folds, options["SEED"])
            return PartitionWork(validation.alone, validation.in_bulk)

        return evaluation.bound(lambda: self.each_partition(work_for)[::2])

    def predict_own_rows(self, command: Command, options: Options) -> BoundModel:
        return out_of_fold(self.input, self.fold_learner(), self.stack_learner(), options, self.step)

    def _result(self, found: Findings) -> Rows:
        if found.sizes:
            rows = Rows.of(self.columns, [*found.partitions.lead(found.sizes), *found.findings[0]])
        else:
            rows = found.partitions.gather(self.input.source, self.columns, found.findings)
        self.step.rows = len(rows)
        return self.result_clauses.apply(rows)


class PredictionMiner(Predicting, Generic[Learnt]):
    """A statement whose learner needs all the rows of a partition in memory."""

    @abstractmethod
    def learn(self, examples: Examples) -> Learnt:
        """There is at least one example, but a class or a category of the schema may have none."""

    @abstractmethod
    def findings(self, learnt: Learnt, examples: Examples) -> list[pa.Array]:
        """The result's own columns."""

    def found(self) -> Findings:
        learnt: Learnt

        def findings_of(_: Job, examples: TrainingSet) -> list[pa.Array]:
            nonlocal learnt  # Only a statement without partitions is stored, so no earlier model need be held.
            learnt = self.learn(part := examples.only_block())
            return self.findings(learnt, part)

        partitions, schema, findings = self.input.each_in_memory(lambda _: findings_of, self.step)
        return Findings(partitions, findings, lambda: {**schema.parts(), **learnt.parts()})

    def fold_learner(self) -> Learn:
        return lambda _, some: self.learn(some.only_block())

    def each_partition(self, work_for: WorkFor[Outcome]) -> tuple[Partitions, Schema, list[Outcome]]:
        return self.input.each_in_memory_for(work_for, self.step)

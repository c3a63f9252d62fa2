"""CREATE MODEL, PREDICT and EVALUATE, for every kind of model."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Protocol, runtime_checkable

import pyarrow as pa

from mql.binder.context import Context
from mql.binder.operator import Action, Operator
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import from_texts
from mql.data.catalog import StoredObject
from mql.data.pinning import SESSION, session_part
from mql.data.query import Query
from mql.data.reader import BATCH_ROWS
from mql.data.rows import Rows
from mql.data.spark.tables import SparkResult
from mql.errors import Error, located
from mql.inputs.source import Source
from mql.mining.models import (
    BoundModel,
    CrossValidated,
    Learner,
    Model,
    OnSpark,
    PredictsOwnRows,
    StoredParts,
    find_model,
    new_model_name,
    store_model,
)
from mql.mining.on_spark import WAYS_TO_KEEP, SparkPrediction
from mql.mining.supervised.model import PredictiveModel
from mql.mining.supervised.request import no_reasons
from mql.statements import registry
from mql.statements.spec import SQL_COLUMNS
from mql.syntax.tree import Command, Sql

_AFTER_A_LEARNER = ("learner", "with", "having", "order_by", "limit", "offset")


@runtime_checkable
class _Suggester(Protocol):
    """A model that ranks items for a basket, and so has a use for TOP."""

    def evaluate_suggestions(self, source: Source, command: Command, top: int) -> BoundModel: ...


@runtime_checkable
class _Portable(Protocol):
    def sql(self) -> str | None:
        """One expression for the prediction, which other databases can run, if the model's method has one."""


@runtime_checkable
class _Joint(Protocol):
    """A model of all its variables together, which can predict any one of them."""

    def predicting(self, variable: Sql, source: Source) -> Model: ...


def create_model(command: Command, _: Options, context: Context) -> Action:
    name, (subject,) = new_model_name(command, context), command.clauses["subject"].parts
    subject = _unbracketed(subject)
    learner = context.bind(subject) if isinstance(subject, Command) else None
    if not isinstance(learner, Learner):
        hint = "keep its result with CREATE TABLE ... AS"
        raise Error("this statement makes no model", hint, subject.span)
    if isinstance(subject, Command) and "partition_by" in subject.clauses:
        hint = "make a model for each with WHERE, or keep the result with CREATE TABLE ... AS"
        raise Error("a model cannot have partitions", hint, subject.clauses["partition_by"].span)
    context.step("store", f"the model {name}")

    def create() -> None:
        with located(subject.span):
            fitted = learner.fit()
        parts = {"rows": fitted.result, **fitted.parts, SESSION: session_part(context.database)}
        store_model(context, name, fitted.method, subject.span.text, parts)

    return Action(create)


def _unbracketed(subject: Sql | Command) -> Sql | Command:
    if (
        isinstance(subject, Sql)
        and len(subject.tokens) == len(subject.holes) == 1
        and isinstance(subject.holes[0], Command)
    ):
        return subject.holes[0]
    return subject


class ApplyModel:
    """PREDICT, EVALUATE or SHOW SQL."""

    def __init__(
        self,
        bind: Callable[[Command, Options, Context], tuple[BoundModel, str]],
        command: Command,
        options: Options,
        context: Context,
    ) -> None:
        try:
            bound, description = bind(command, options, context)
        except Error as error:
            where, at = command.part("where"), error.span
            if where and at and where.span.start <= at.start < where.span.end and "not found in FROM" in error.message:
                error.hint = f"WHERE sees only the source, and HAVING what the model adds; {error.hint}"
            raise
        self.columns, self._run, self._query, self._chart_data, batches, self._on_spark = bound
        if self._on_spark:
            self._query = batches = None
        self._batches = None if {"having", "order_by"} & command.clauses.keys() else batches
        self._context, self._job = context, context.job
        self._step = context.step(command.name.replace("_", " "), description)
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    @property
    def chart_data(self) -> object:
        return self._chart_data()

    def as_query(self) -> Query | None:
        return self._result_clauses.over(self._query) if self._query else None

    def kept_on_spark(self) -> SparkResult:
        if not self._on_spark:
            raise Error("this PREDICT does not run on Spark", "name a Spark table in its FROM", code="unsupported")
        with self._step.timed():
            result = self._on_spark.kept()
        self._step.rows = result.size
        return result

    def run(self) -> Rows:
        # A model that runs by passes, as one of rules does, can itself bring its result from Spark.
        if self._on_spark and not self._run:
            return self._first_from_spark(self._on_spark)
        with self._step.timed():
            rows = self._run() if self._run else self._streamed()
        self._step.rows = len(rows)
        return self._result_clauses.apply(rows) if self._run else rows

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        if self._batches:
            yield from self._batches(self._result_clauses.cut)
        elif query := self.as_query():
            yield from self._context.database.stream(query, rows=BATCH_ROWS)
        else:
            yield from self.run().table.to_batches(BATCH_ROWS)

    def _first_from_spark(self, on_spark: OnSpark) -> Rows:
        if (wanted := self._result_clauses.wanted) is None:
            raise Error("MQL does not collect the predictions for a Spark table", WAYS_TO_KEEP, code="unsupported")
        with self._step.timed():
            rows = on_spark.first(wanted)
        return self._result_clauses.arrange(rows)

    def _streamed(self) -> Rows:
        """Only the finished rows are ever held."""
        database, batches, size = self._context.database, [], 0
        with closing(self.batches()) as stream:
            for batch in stream:
                batches.append(batch)
                size += batch.nbytes
                self._job.check_memory(size, "keep the rows with CREATE TABLE ... AS, or write them with COPY (...) TO")
        if not batches:
            return database.no_rows(self.columns)
        return Rows.of(self.columns, pa.Table.from_batches(batches).columns)


def _predict(command: Command, options: Options, context: Context) -> tuple[BoundModel, str]:
    if "learner" in command.clauses:
        return _predict_own_rows(command, options, context)
    _refuse_folds(command, options)
    stored = _model_in_using(command, context)
    model, source, description = _model_and_source(command, options, context, stored, StoredParts(stored, context))
    if not isinstance(model, PredictiveModel):
        _refuse_classes(options)
    if not isinstance(model, _Suggester):
        _refuse_top(options, "leave TOP out; for the best rows, use ORDER BY and LIMIT")
    bound = model.predict(source, command, options)
    if source.placement.spark_table:
        bind, parts = partial(_predict_block, stored, options), StoredParts(stored, context).all
        bound = bound._replace(on_spark=SparkPrediction(command, source, model, bound.columns, bind, parts))
    return bound, description


def _predict_block(
    stored: StoredObject, options: Options, command: Command, context: Context, parts: StoredParts, rows: str
) -> tuple[Operator, Model]:
    """The same binding in an executor, over some `rows`."""
    model, source, description = _model_and_source(command, options, context, stored, parts, rows)
    bound = model.predict(source, command, options)
    return ApplyModel(lambda *_: (bound, description), command, options, context), model


def _predict_own_rows(command: Command, options: Options, context: Context) -> tuple[BoundModel, str]:
    learner, subject = _learner(command, options, context)
    if not isinstance(learner, PredictsOwnRows):
        hint = "keep it with CREATE MODEL, and write PREDICT FROM source USING model"
        raise Error("only clusters, or a model with PREDICTING, can stand here", hint, subject.span)
    if isinstance(learner, CrossValidated):
        return learner.predict_own_rows(command, options), f"in {options['FOLDS']} folds"
    _refuse_classes(options)
    for name in sorted({"FOLDS", "SEED"} & options.spans.keys()):
        hint = "move it inside the brackets" if name == "SEED" else "leave FOLDS out"
        raise Error("clusters are found in all the rows, and not in folds", hint, options.spans[name])
    return learner.predict_own_rows(command, options), "the rows that it learnt from"


def _evaluate(command: Command, options: Options, context: Context) -> tuple[BoundModel, str]:
    if "learner" in command.clauses:
        learner, subject = _learner(command, options, context)
        if not isinstance(learner, CrossValidated):
            raise Error("only a model with PREDICTING can be scored in folds", _in_folds(command), subject.span)
        return learner.cross_validate(options), f"in {options['FOLDS']} folds"
    _refuse_folds(command, options)
    stored = _model_in_using(command, context)
    model, source, description = _model_and_source(command, options, context, stored, StoredParts(stored, context))
    if not isinstance(model, _Suggester):
        _refuse_top(options, "leave TOP out")
    if isinstance(model, PredictiveModel):
        return model.evaluate(source, command, options), description
    for name in ("CURVE", "IMPORTANCE", "THRESHOLD", "CLASS"):
        if name in options.spans:
            raise Error(f"{name} is for a model made with PREDICTING", f"leave {name} out", options.spans[name])
    if options["TOP"] and isinstance(model, _Suggester):
        return model.evaluate_suggestions(source, command, options["TOP"]), description
    return model.evaluate(source, command), description


def _learner(command: Command, options: Options, context: Context) -> tuple[Operator, Command]:
    """The statement in brackets after PREDICT or EVALUATE."""
    verb, (written,) = command.name.upper(), command.parts("learner")
    _refuse_top(options, f"keep the rules with CREATE MODEL, and write {verb} FROM source USING model WITH TOP 3")
    subject = _unbracketed(written)
    if not isinstance(subject, Command):
        hint = f"{_in_folds(command)}, or {verb} FROM source USING model"
        raise Error("expected FROM, or a mining statement in brackets", hint, written.span)
    misplaced = [clause.span for name, clause in command.clauses.items() if name not in _AFTER_A_LEARNER]
    for span in [*misplaced, *filter(None, [options.spans.get("SAMPLE")])]:
        whose = "is evaluated" if verb == "EVALUATE" else "predicts"
        raise Error(f"this belongs to the statement that {whose}", "move it inside the brackets", span)
    return context.bind(subject), subject


def _in_folds(command: Command) -> str:
    return f"write {command.name.upper()} (MINE TREE PREDICTING y FROM source) WITH FOLDS 5"


def _refuse_folds(command: Command, options: Options) -> None:
    if "FOLDS" in options.spans:
        raise Error("a stored model cannot be learnt again in folds", _in_folds(command), options.spans["FOLDS"])


def _refuse_classes(options: Options) -> None:
    """For a model that predicts no column."""
    for name in ("CLASS", "THRESHOLD"):
        if name in options.spans:
            raise Error("this model has no classes", f"leave {name} out", options.spans[name])
    if "REASONS" in options.spans:
        raise no_reasons(options)


def _refuse_top(options: Options, hint: str) -> None:
    if "TOP" in options.spans:
        raise Error("TOP is for a stored model of association rules, which suggests items", hint, options.spans["TOP"])


def _show_sql(command: Command, options: Options, context: Context) -> tuple[BoundModel, str]:
    (name,) = command.parts("name")
    model, description = open_model(name, context)
    if "CLASS" in options.spans and isinstance(model, PredictiveModel):
        sql, what = model.probability_sql(options), "SQL for a probability"
        able = "trees, prediction rules, boosting, linear models and naive Bayes"
    else:
        _refuse_classes(options)
        sql, what = model.sql() if isinstance(model, _Portable) else None, "SQL"
        able = "trees, prediction rules, boosting, linear models, naive Bayes and k-means"
    if sql is None:
        raise Error(
            f"{description} has no {what}", f"{able} have; use PREDICT for others", name.span, code="unsupported"
        )
    rows = Rows.of(SQL_COLUMNS, [from_texts([sql])])
    return BoundModel(rows.columns, lambda: rows), f"of {description}"


def _model_in_using(command: Command, context: Context) -> StoredObject:
    if len(command.parts("using")) != 1:
        raise Error("the statement needs one model", f"write {command.name.upper()} FROM source USING model")
    (name,) = command.parts("using")
    if len(name.tokens) > 2 and name.tokens[1].key == "TOP":
        top = name.only(name.tokens[1:]).span
        raise Error("TOP is an option", f"write WITH {top.text}", top)
    return find_model(name, context)


def _model_and_source(
    command: Command,
    options: Options,
    context: Context,
    stored: StoredObject,
    parts: StoredParts,
    rows: str | None = None,
) -> tuple[Model, Source, str]:
    """`rows` is SQL to read in the place of what FROM says."""
    model, description = _load_model(stored, parts, command.parts("using")[0], context)
    source = Source.of(command, options, context, rows)
    source.pinning = parts.pinning(context.database)
    if target := command.part("predicting"):
        if not isinstance(model, _Joint):
            message = f"only a network can be asked for any variable, and this is {description}"
            raise Error(message, "leave PREDICTING out", command.clauses["predicting"].span)
        model = model.predicting(target, source)
    return model, source, f"{source.description} by {description}"


predict = partial(ApplyModel, _predict)
evaluate = partial(ApplyModel, _evaluate)
show_sql = partial(ApplyModel, _show_sql)


def open_model(name: Sql, context: Context) -> tuple[Model, str]:
    """The stored model, and words for it."""
    stored = find_model(name, context)
    return _load_model(stored, StoredParts(stored, context), name, context)


def _load_model(stored: StoredObject, parts: StoredParts, name: Sql, context: Context) -> tuple[Model, str]:
    with located(name.span):
        model_class = registry.model_class(stored.method)
        model = model_class(stored.method, parts, context)
    return model, f"the {stored.method} model {stored.name}"

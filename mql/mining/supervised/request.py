"""What CLASS, THRESHOLD and REASONS ask of a predictor, and the columns of PREDICT that answer them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy, whole
from mql.data.query import Query
from mql.data.types import DOUBLE, Column, SqlType
from mql.errors import Error
from mql.kernels.job import Array, Job
from mql.mining.reasons import REASONS, reasons_of
from mql.mining.supervised.predictor import (
    Answers,
    Cutoff,
    HasContributions,
    HasStackedContributions,
    Predictor,
    Stacked,
    StackedPredictor,
    answer,
    runs,
)
from mql.mining.supervised.schema import CLASSES, Schema
from mql.mining.supervised.stacks import Stack
from mql.wording import listing

# [attribute][row]
_Values = Sequence[Array] | Array


class Request(NamedTuple):
    # The place of the class that CLASS names. It is the number of classes if a partition lacks that one.
    of_class: int | None = None
    threshold: float | None = None
    reasons: int = 0

    @staticmethod
    def of(options: Options, schema: Schema, context: Context, texts: pa.Array | None = None) -> "Request":
        """`texts` are the `class_texts`, if they are at hand."""
        check_request(options, None if schema.classes is None else schema.class_count)
        of_class = None
        if "CLASS" in options.spans and schema.class_count:
            of_class = _place_of_class(options, schema, context, texts or class_texts(schema, context))
        return Request(of_class, options.get("THRESHOLD"), options.get("REASONS") or 0)

    def within(self, whole: Schema, own: Schema) -> "Request":
        """For a partition, whose `own` schema may have only some of the classes."""
        if (
            self.of_class is None
            or whole.classes is None
            or own.classes is None
            or len(own.classes) == len(whole.classes)
        ):
            return self
        (named,), known = whole.classes.slice(self.of_class, 1).tuples(True), list(own.classes.tuples(True))
        return Request(known.index(named) if named in known else len(known), None, self.reasons)

    @property
    def cutoff(self) -> Cutoff | None:
        return None if self.of_class is None or self.threshold is None else Cutoff(self.of_class, self.threshold)

    def by_stack(self, stack: Stack) -> Iterator[tuple[Array, "Request"]]:
        """As `within`, for the sets of a stack: those that have one request, and that request."""
        if self.of_class is None or stack.class_count == stack.schema.class_count:
            yield np.arange(len(stack)), self
            return
        is_named = stack.codes[CLASSES] == self.of_class
        places = np.where(is_named.any(axis=1), is_named.argmax(axis=1), stack.class_count)
        for place in np.unique(places).tolist():
            yield np.flatnonzero(places == place), Request(place, None, self.reasons)

    def answers(self, job: Job, predictor: Predictor | Stacked, class_count: int, values: _Values) -> Answers:
        return answer(job, predictor, class_count, values, self.of_class, self.cutoff)

    def to_score(self, job: Job, predictor: Predictor | Stacked, class_count: int, values: _Values) -> Answers:
        """For `ClassSums`, which ranks the rows by the last class."""
        return answer(job, predictor, class_count, values, class_count - 1, self.cutoff)

    def explained(
        self,
        job: Job,
        predictor: Predictor | Stacked,
        schema: Schema,
        class_count: int,
        values: _Values,
        answers: Answers,
    ) -> list[pa.Array]:
        """The column of reasons, if it is asked for. They are for the named class, or else the predicted one."""
        if not self.reasons:
            return []
        names, size = [attribute.name for attribute in schema.attributes], len(answers.predicted)
        if self.of_class == class_count or not size:
            return [reasons_of(names, np.empty((size, 0)), self.reasons)]
        classes, parts = np.full(size, self.of_class or 0, np.int32), []
        if class_count and self.of_class is None:
            classes = answers.predicted
        for rows, own, some in runs(job, predictor, class_count, values):
            assert isinstance(own, HasContributions)
            parts.append(reasons_of(names, own.contributions(job, some, classes[rows])[:, :-1], self.reasons))
        return [whole(pa.chunked_array(parts))]

    def arrays(self, job: Job, predictor: Predictor, schema: Schema, values: _Values) -> list[pa.Array]:
        """In the `prediction_columns`."""
        answers = self.answers(job, predictor, schema.class_count, values)
        return [*_shown(schema, answers), *self.explained(job, predictor, schema, schema.class_count, values, answers)]

    def stacked_arrays(self, job: Job, models: StackedPredictor, rows: Stack) -> list[pa.Array]:
        predictor, count = Stacked(models, rows.bounds), rows.class_count
        answers = self.answers(job, predictor, count, rows.values)
        reasons = self.explained(job, predictor, rows.schema, count, rows.values, answers)
        if count:
            answers = answers._replace(predicted=rows.codes[CLASSES][rows.owners, answers.predicted])
        return [*_shown(rows.schema, answers), *reasons]


def _shown(schema: Schema, answers: Answers) -> list[pa.Array]:
    probabilities = [from_numpy(answers.probabilities)] if schema.class_count else []
    return [whole(schema.predictions(answers.predicted)), *probabilities]


def prediction_columns(class_type: SqlType | None, options: Options) -> list[Column]:
    own = [Column("prediction", class_type or DOUBLE), *([Column("probability", DOUBLE)] if class_type else [])]
    return [*own, REASONS] if options.get("REASONS") else own


def check_request(options: Options, class_count: int | None) -> None:
    """What can be refused before the classes themselves are known."""
    spans = options.spans
    for name in ("CLASS", "THRESHOLD", "CURVE"):
        if name in spans and class_count is None:
            raise Error("this model predicts a number, not a class", f"leave {name} out", spans[name])
        if name in spans and "CLASS" not in spans:
            hint = f"name it, as in WITH CLASS 'yes' {spans[name].text}"
            raise Error(f"{name} needs the class that is looked for", hint, spans[name])
    if "THRESHOLD" in spans and class_count and class_count != 2:
        message = f"THRESHOLD chooses between two classes, and this model has {class_count:,}"
        raise Error(message, "predict one class against the rest, as in PREDICTING y = 'a'", spans["THRESHOLD"])


def check_reasons(options: Options, predictor: Predictor | StackedPredictor) -> None:
    if "REASONS" in options.spans and not isinstance(predictor, HasContributions | HasStackedContributions):
        raise no_reasons(options)


def no_reasons(options: Options) -> Error:
    hint = "trees, boosting, linear models and naive Bayes can; EVALUATE ... WITH IMPORTANCE serves any model"
    return Error("this model cannot give reasons", hint, options.spans["REASONS"])


def class_texts(schema: Schema, context: Context) -> pa.Array:
    assert schema.classes is not None
    view = context.workspace.view(schema.classes)
    return whole(context.database.run(f"SELECT class::VARCHAR FROM ({view})").table.column(0))


def _place_of_class(options: Options, schema: Schema, context: Context, texts: pa.Array) -> int:
    assert schema.classes is not None
    known: list[str] = texts.to_pylist()
    kind = schema.classes.columns[0].type
    same = f"TRY_CAST($c AS {kind.sql})"
    if kind.is_number and not kind.is_float:  # The cast rounds, and 1.6 is not the class 2.
        same = f"if({same}::VARCHAR::DOUBLE <> TRY_CAST($c AS DOUBLE), NULL, {same})"
    ((text,),) = context.database.fetch(Query(f"SELECT {same}::VARCHAR", parameters={"c": options["CLASS"]}))
    if text not in known:
        message = f"the model has no class {options['CLASS']}"
        raise Error(message, f"its classes are {listing(known)}", options.spans["CLASS"], code="unknown_name")
    return known.index(text)

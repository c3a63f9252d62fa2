"""A stored model that predicts a column: PREDICT, EVALUATE and SHOW SQL for every family of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from mql import errors
from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy, to_numpy, whole
from mql.data.pinning import SettingError
from mql.data.query import Query, literal
from mql.data.rows import Rows
from mql.data.types import DOUBLE, Column
from mql.errors import Error
from mql.inputs.features import Features
from mql.inputs.partitions import Partitions, with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Array
from mql.mining.models import BoundModel, refuse_regrouping, streamed
from mql.mining.supervised.conditions import for_any_rows
from mql.mining.supervised.examples import GROWTH
from mql.mining.supervised.predictor import Answers, HasSql, Predictor, answer
from mql.mining.supervised.reading import (
    LabelledRows,
    labelled_query,
    target_input,
)
from mql.mining.supervised.schema import PORTABLE, Schema, kind_of
from mql.mining.supervised.scores import RankedPairs, ScoreSums, score_columns, score_partitions
from mql.syntax.tokens import split_statements
from mql.syntax.tree import Command
from mql.wording import listing

# The kinds of new column that may stand for each kind of attribute. Any may stand for text.
_SUITS = {
    **dict.fromkeys(("number", "float", "boolean"), ("number", "float", "boolean")),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), ("date", "timestamp", "timestamptz", "text")),
    "time": ("time", "text"),
}
_UNSEEN_TO_NAME = 5


class PredictiveModel(ABC):
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None:
        self._context, self._job, self._schema = context, context.job, Schema.restore(part)
        ((self._select_list, self._target),) = part("settings").tuples()
        self._part = part
        self._predictor = self.restore(method, self._schema, part)
        self._unseen: dict[str, list[str]] = {}

    @abstractmethod
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> Predictor: ...

    @property
    def target_name(self) -> str:
        """The name that ends the stored `expression AS "name"`."""
        return next(split_statements(errors.SourceText(self._target)))[-1].value

    def sql(self) -> str | None:
        if not isinstance(self._predictor, HasSql):
            return None
        attributes, stored = self._schema.attributes, self._part("attributes").table
        if PORTABLE in stored.column_names:
            pairs = zip(attributes, stored[PORTABLE].to_pylist(), strict=True)
            attributes = [attribute._replace(sql=sql) for attribute, sql in pairs]
        return self._predictor.sql(for_any_rows(Schema(attributes, self._schema.classes)))

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel:
        (features, inputs), classes = self._inputs(source, command), self._schema.classes
        own = [Column("prediction", DOUBLE)]
        if classes is not None:
            own = [Column("prediction", classes.columns[0].type), Column("probability", DOUBLE)]
        of_class = self._place_of_class(options) if "CLASS" in options.spans else None

        def values(answer: str) -> list[str]:
            if classes is None:
                return [f"{answer}.predicted"]
            listed = f"[{', '.join(map(literal, self._class_texts().to_pylist()))}]::{own[0].type.list_of().sql}"
            return [f"({listed})[{answer}.predicted::INTEGER + 1]", f"{answer}.probability"]

        return streamed(features, own, lambda: f"{self._function(of_class)}(row({', '.join(inputs)}))", values)

    def evaluate(self, source: Source, command: Command) -> BoundModel:
        features, inputs = self._inputs(source, command)
        class_count = self._schema.class_count or None
        columns = with_partition_keys(source, score_columns(class_count))
        try:
            target = source.stored_selection(self._target)
        except SettingError:
            raise
        except Error as error:
            raise Error(error.message, f"EVALUATE compares the predictions with {self._target}") from None
        ((name, kind, alias),) = target.fields("target")
        if self._schema.classes is not None:
            learnt = self._schema.classes.columns[0].type
            # So that 1.0 is the class 1, and 1.6 is no class of the model's.
            same = f"TRY_CAST({alias} AS {learnt.sql})"
            exact = (
                f"{same} = {alias}"
                if kind.is_number and (learnt.is_number or learnt.id == "boolean")
                else f"{same} IS NOT NULL"
            )
            truth = f"if({exact}, {target_input(same, learnt, False)}, {target_input(alias, kind, False)})"
        else:
            truth = target_input(alias, kind, is_regression=True)
        chart_data: object = None

        def run() -> Rows:
            nonlocal chart_data
            partitions, scored = self._scored(source, name, ", ".join([truth, *inputs]), features.rows(target=target))
            if not source.partition.columns:
                chart_data = scored[0][0].chart_data(name, self._schema)
            return partitions.gather(source, columns, [sums.scores(class_count, pairs) for sums, pairs in scored])

        return BoundModel(columns, run, chart_data=lambda: chart_data)

    def _scored(
        self, source: Source, name: str, select_list: str, rows: Query
    ) -> tuple[Partitions, Sequence[tuple[ScoreSums, RankedPairs | None]]]:
        classes, width = self._schema.class_count, len(self._schema.attributes)

        def judge(labels: pa.Array | None, table: pa.Table) -> tuple[Array, Answers]:
            truth = table.column(0) if labels is None else pc.index_in(table.column(0), value_set=labels)
            return to_numpy(truth), self._answer(table.columns[1 : 1 + width], classes - 1)

        dataset = source.local_dataset(labelled_query(source, select_list, rows), growth=GROWTH)
        labelled = LabelledRows.of(source, name, dataset, [])
        labels = self._labels(name, labelled.inventory.columns[0]) if classes else None
        return labelled.keys.partitions, score_partitions(labelled, classes, partial(judge, labels))

    def _inputs(self, source: Source, command: Command) -> tuple[Features, list[str]]:
        refuse_regrouping(command, "this model")
        attributes = self._schema.attributes
        features = Features.recall(source, self._select_list, [attribute.name for attribute in attributes])
        pairs = list(zip(attributes, features.fields, strict=True))
        for attribute, (name, kind, _) in pairs:
            if attribute.kind in _SUITS and kind.id != "null" and kind_of(kind) not in _SUITS[attribute.kind]:
                wanted = attribute.kind.replace("float", "number")
                raise Error(f"{name} is {kind.sql} here, and the model needs a {wanted}", "cast it in FROM")
        values = (source.pinning.cast(field.alias, field.type, attribute.sql_type) for attribute, field in pairs)
        return features, [attribute.as_input(value) for attribute, value in zip(attributes, values, strict=True)]

    def _function(self, of_class: int | None) -> str:
        """The name of a SQL function from the inputs to the answers."""

        def work(*columns: pa.ChunkedArray) -> pa.Array:
            arrays = [from_numpy(array.astype(float)) for array in self._answer(columns, of_class)]
            return pa.StructArray.from_arrays(arrays, ["predicted", "probability"])

        kinds = ["VARCHAR" if attribute.is_category else "DOUBLE" for attribute in self._schema.attributes]
        result = "STRUCT(predicted DOUBLE, probability DOUBLE)"
        return self._context.workspace.enter_context(self._context.database.function(work, kinds, result))

    def _answer(self, columns: Sequence[pa.Array | pa.ChunkedArray], of_class: int | None) -> Answers:
        for attribute, column in zip(self._schema.attributes, columns, strict=True):
            if attribute.categories is not None and (unseen := _unseen(column, attribute.categories)):
                self._note_unseen(attribute.name, unseen)
        return answer(self._job, self._predictor, self._schema.class_count, self._schema.encode(columns), of_class)

    def _note_unseen(self, name: str, values: list[str]) -> None:
        """One note for each attribute, in their order, which later batches add to."""

        def notes() -> list[str]:
            met = [one.name for one in self._schema.attributes if one.name in self._unseen]
            return [
                f"the model has not seen {_some(self._unseen[at])} in {at}, and treats such as missing" for at in met
            ]

        earlier = notes()
        self._unseen[name] = sorted({*self._unseen.get(name, []), *values})[: _UNSEEN_TO_NAME + 1]
        self._context.revise_notes(earlier, notes())

    def _class_texts(self) -> pa.Array:
        assert self._schema.classes is not None
        view = self._context.workspace.view(self._schema.classes)
        return whole(self._context.database.run(f"SELECT class::VARCHAR FROM ({view})").table.column(0))

    def _labels(self, name: str, met: pa.Array | pa.ChunkedArray) -> pa.Array:
        """The model's classes as text, and then the others that were met."""
        known = self._class_texts()
        if unseen := _unseen(met, known):
            self._context.note(f"the model has no class {_some(unseen)} for {name}, so it is wrong on those rows")
        return pc.unique(pa.concat_arrays([known, pc.unique(met)]))

    def _place_of_class(self, options: Options) -> int:
        span = options.spans["CLASS"]
        if self._schema.classes is None:
            raise Error("this model predicts a number, not a class", "leave CLASS out", span)
        known: list[str] = self._class_texts().to_pylist()
        kind = self._schema.classes.columns[0].type
        same = f"TRY_CAST($c AS {kind.sql})"
        if kind.is_number and not kind.is_float:  # The cast rounds, and 1.6 is not the class 2.
            same = f"if({same}::VARCHAR::DOUBLE <> TRY_CAST($c AS DOUBLE), NULL, {same})"
        spelt = Query(f"SELECT {same}::VARCHAR", parameters={"c": options["CLASS"]})
        ((text,),) = self._context.database.fetch(spelt)
        if text not in known:
            raise Error(f"the model has no class {options['CLASS']}", f"its classes are {listing(known)}", span)
        return known.index(text)


def _unseen(column: pa.Array | pa.ChunkedArray, known: pa.Array) -> list[str]:
    """The first few of the column's values that are not among the known ones."""
    values = pc.unique(column).drop_null()
    values = values.filter(pc.invert(pc.is_in(values, value_set=known.cast(values.type))))
    return values.take(pc.sort_indices(values))[: _UNSEEN_TO_NAME + 1].to_pylist()


def _some(values: Sequence[str]) -> str:
    return ", ".join([*map(repr, values[:_UNSEEN_TO_NAME]), *(["..."] if len(values) > _UNSEEN_TO_NAME else [])])

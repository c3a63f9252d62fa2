"""A stored model that predicts a column: PREDICT, EVALUATE and SHOW SQL for every family of them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql import errors
from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy, to_numpy, whole
from mql.data.pinning import SettingError
from mql.data.query import Query, literal, quoted
from mql.data.rows import Rows
from mql.data.types import VARCHAR, Column
from mql.data.untrusted_sql import check_expressions
from mql.errors import Caution, Error
from mql.inputs.features import Features
from mql.inputs.partitions import Partitions, pass_on
from mql.inputs.source import Selection, Source
from mql.inputs.vectors import array_type, for_model
from mql.kernels.job import Array, Job
from mql.mining.checking import require_columns, require_same
from mql.mining.models import BoundModel, StoredParts, read_and_map, refuse_regrouping, streamed
from mql.mining.reasons import REASONS
from mql.mining.supervised.conditions import for_any_rows
from mql.mining.supervised.evaluation import Evaluation, assessed_sums
from mql.mining.supervised.examples import GROWTH, TrainingSet
from mql.mining.supervised.predictor import Answers, HasCheck, HasProbabilitySql, HasSql, Predictor
from mql.mining.supervised.reading import (
    Decoder,
    LabelledRows,
    PartitionWork,
    labelled_query,
    target_input,
)
from mql.mining.supervised.request import Request, check_reasons, class_texts, prediction_columns
from mql.mining.supervised.schema import PORTABLE, Attribute, Schema, kind_of
from mql.mining.supervised.scores import score_partitions
from mql.mining.supervised.stacks import Stack, cut_by_weight
from mql.mining.supervised.trials import Assessment, Trial, Trials
from mql.syntax.tokens import split_statements
from mql.syntax.tree import Command

# The kinds of new column that may stand for each kind of attribute. Any may stand for text.
_SUITS = {
    **dict.fromkeys(("number", "float", "boolean"), ("number", "float", "boolean")),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), ("date", "timestamp", "timestamptz", "text")),
    "time": ("time", "text"),
}
_UNSEEN_TO_NAME = 5
# Of small partitions. Importance repeats each row ten times, so a whole stack would take much memory.
_ROWS_ASSESSED_AT_ONCE = 1 << 12
# The types that numpy makes doubles of just as SQL does.
_PLAIN_NUMBERS = {"double", "float", "tinyint", "smallint", "integer", "bigint"}

# For some attributes, by name, the first few categories that the model has not seen.
Unseen = dict[str, list[str]]


class PredictiveModel(ABC):
    takes_vectors = False
    # Whether the predictor can be sent to an executor, as EVALUATE on Spark needs.
    can_travel = True

    def __init__(self, method: str, part: StoredParts, context: Context) -> None:
        self._context, self._job, self._part = context, context.job, part
        self._schema = part.decoded("schema", partial(Schema.restore, part))
        ((self._select_list, self._target),) = part.decoded("settings", lambda: list(part("settings").tuples()))
        self._predictor = part.decoded("predictor", partial(self.restore, method, self._schema, part))
        self.oddities: Unseen = {}
        self._noting = threading.Lock()

    @abstractmethod
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> Predictor: ...

    def check(self) -> None:
        settings = [Column("select_list", VARCHAR), Column("target", VARCHAR)]
        require_columns(self._part("settings"), settings, "the settings")
        self._schema.check(self._part("attributes"), self.takes_vectors)
        check_expressions([self._select_list], len(self._schema.attributes))
        check_expressions([self._target])
        if "condition" in (rows := self._part("rows").table).column_names:
            check_expressions(rows["condition"].to_pylist(), is_run=False)
        if not isinstance(self._predictor, HasCheck):
            raise Error("a model of this kind cannot be loaded from a file", "make it again with CREATE MODEL")
        self._predictor.check(self._schema)
        require_same(self._predictor.parts(), self._part)

    @property
    def target_name(self) -> str:
        """The name that ends the stored `expression AS "name"`."""
        return next(split_statements(errors.SourceText(self._target)))[-1].value

    def sql(self) -> str | None:
        return self._predictor.sql(self._portable_schema()) if isinstance(self._predictor, HasSql) else None

    def probability_sql(self, options: Options) -> str | None:
        """For the class that the options name."""
        of_class = self._request(options).of_class
        if of_class is None or not isinstance(self._predictor, HasProbabilitySql):
            return None
        return self._predictor.probability_sql(self._portable_schema(), of_class)

    def _portable_schema(self) -> Schema:
        attributes, stored = self._schema.attributes, self._part("attributes").table
        if PORTABLE in stored.column_names:
            pairs = zip(attributes, stored[PORTABLE].to_pylist(), strict=True)
            attributes = [attribute._replace(sql=sql) for attribute, sql in pairs]
        return for_any_rows(Schema(attributes, self._schema.classes))

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel:
        (features, inputs), classes = self._inputs(source, command), self._schema.classes
        own = prediction_columns(None if classes is None else classes.columns[0].type, options)
        request = self._request(options)
        check_reasons(options, self._predictor)

        def values(answer: str) -> list[str]:
            if len(own) == 1:
                return [answer]
            prediction, *others = (f"{answer}.{name}" for name, _ in own)
            if classes is None:
                return [prediction, *others]
            listed = f"[{', '.join(map(literal, self._class_texts().to_pylist()))}]::{own[0].type.list_of().sql}"
            return [f"({listed})[{prediction} + 1]", *others]

        call = partial(self._call, inputs, request, is_filtered="having" in command.clauses)
        keeps_order = len(self._bare_names()) == len(inputs) and not (options.get("SAMPLE") or source.partition.columns)
        bound = streamed(features, own, call, values, keeps_order)
        if not own[0].type.is_native or self._schema.has_vectors:  # Large batches of vectors would fill the memory.
            return bound
        return bound._replace(batches=partial(self._batches, features, inputs, own, request))

    def _batches(
        self, features: Features, inputs: Sequence[str], own: Sequence[Column], request: Request, cut: str
    ) -> Generator[pa.RecordBatch, None, None]:
        """DuckDB only reads the rows. An input that is one of the source's columns is not read twice."""
        source = features.source
        everything, kept, columns = pass_on(source, own)
        selected = [field.alias for field in (*source.partition.fields("part"), *kept)]
        shown, bare = len(selected), self._bare_names()
        numbers_and_texts = {
            (name, kind.id == "varchar"): at
            for at, (name, kind, _) in enumerate(kept, shown - len(kept))
            if name in bare and (kind.id in _PLAIN_NUMBERS or kind.id == "varchar")
        }
        places = []
        for attribute, sql in zip(self._schema.attributes, inputs, strict=True):
            key = attribute.name, attribute.kind == "text"
            if attribute.kind in ("number", "float", "text") and key in numbers_and_texts:
                places.append(numbers_and_texts[key])
            else:
                places.append(len(selected))
                selected.append(sql)
        query = source.select("*")
        if len(selected) > shown or source.partition.columns:
            query = Query(f"SELECT {', '.join(selected)} FROM ", features.rows(source=everything))

        def predicted(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Unseen]:
            arrays = batch.columns
            values, unseen = _encoded(self._schema, [arrays[at] for at in places])
            added = request.arrays(self._job, self._predictor, self._schema, values)
            return pa.RecordBatch.from_arrays([*arrays[:shown], *added], [name for name, _ in columns]), unseen

        with closing(read_and_map(self._context, Query(query, cut), predicted)) as batches:
            for batch, unseen in batches:
                self.note_oddities(unseen)
                yield batch

    def evaluate(self, source: Source, command: Command, options: Options | None = None) -> BoundModel:
        options = options or Options()
        features, inputs = self._inputs(source, command)
        try:
            target = source.stored_selection(self._target)
        except SettingError:
            raise
        except Error as error:
            raise Error(
                error.message, f"EVALUATE compares the predictions with {self._target}", code=error.code
            ) from None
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
        evaluation = Evaluation(source, options, name, self._schema.class_count or None)
        query = labelled_query(source, ", ".join([truth, *inputs]), features.rows(target=target))
        return evaluation.bound(partial(self._assessed, source, name, query, evaluation, self._request(options)))

    def _assessed(
        self, source: Source, name: str, query: Query, evaluation: Evaluation, request: Request
    ) -> tuple[Partitions, list[Assessment]]:
        schema, predictor = self._schema, self._predictor
        dataset = (source.dataset if self.can_travel else source.local_dataset)(query, growth=GROWTH)
        # Scoring notes unseen categories as it goes, which saves listing them all, unless it is done elsewhere.
        note = self.note_oddities if evaluation.is_scores and dataset.can_stream else None
        labelled = LabelledRows.of(source, name, dataset, [] if note else schema.attributes)
        form = evaluation.assess
        (classes, *columns), partitions = labelled.inventory.columns, labelled.keys.partitions
        decoder = Decoder(schema, self._labels(name, classes) if schema.class_count else None)

        def assess(job: Job, examples: TrainingSet | Stack) -> list[Assessment]:
            return form(job, Trials(examples, request, [Trial(predictor, examples)]))

        def in_bulk(job: Job, stack: Stack) -> list[Assessment]:
            runs = cut_by_weight(stack.sizes, _ROWS_ASSESSED_AT_ONCE)
            return [own for sets in runs for own in assess(job, stack.only(sets))]

        def judge(job: Job, table: pa.Table) -> tuple[Array, Answers]:
            truth = table.column(0) if decoder.labels is None else pc.index_in(table.column(0), decoder.labels)
            values, unseen = _encoded(schema, table.columns[1 : 1 + len(schema.attributes)])
            if note:
                note(unseen)
            return to_numpy(truth), request.to_score(job, predictor, schema.class_count, values)

        if not note:
            met = [(one, found) for one, found in zip(schema.attributes, columns, strict=True) if one.is_category]
            self.note_oddities({one.name: new for one, found in met if (new := _unseen(found, one.categories))})
        if not evaluation.is_scores:
            work = PartitionWork(lambda job, examples: assess(job, examples)[0], in_bulk)
            return partitions, labelled.each_partition(source.context.workspace, decoder, work, lambda _: None)
        # Scores need no regrouping by partition, and the AUC can be ranked on disk.
        sums, target = score_partitions(labelled, schema.class_count, judge), None if source.partition.columns else name
        return partitions, assessed_sums(schema.class_count or None, target, request, schema, sums)

    def _inputs(self, source: Source, command: Command) -> tuple[Features, list[str]]:
        refuse_regrouping(command, "this model")
        attributes = self._schema.attributes
        features = self._features(source)
        pairs = list(zip(attributes, features.fields, strict=True))
        for attribute, (name, kind, _) in pairs:
            if attribute.kind in _SUITS and kind.id != "null" and kind_of(kind) not in _SUITS[attribute.kind]:
                wanted = attribute.kind.replace("float", "number")
                raise Error(f"{name} is {kind.sql} here, and the model needs a {wanted}", "cast it in FROM")
        return features, [
            for_model(field, one.shape)
            if one.shape
            else one.as_input(source.pinning.cast(field.alias, field.type, one.sql_type))
            for one, field in pairs
        ]

    def _features(self, source: Source) -> Features:
        names = [attribute.name for attribute in self._schema.attributes]
        if self._select_list == ", ".join(map(quoted, names)) and not source.pinning.is_needed:
            with suppress(Error):  # `recall` words it.
                types = dict(source.columns)
                if types.keys() >= set(names) and len(set(map(str.lower, types))) == len(source.columns):
                    # They are the source's own columns, so DuckDB need not be asked for their types.
                    selection = Selection(Query(self._select_list), [Column(name, types[name]) for name in names])
                    return Features(source, selection, selection.fields("feature"))
        return Features.recall(source, self._select_list, names)

    def _bare_names(self) -> set[str]:
        """Of the attributes that are columns of the source as they stand, not expressions."""

        def find() -> set[str]:
            texts = [token.span.text for token in next(split_statements(errors.SourceText(self._select_list)))]
            trios = zip([",", *texts], texts, [*texts[1:], ","], strict=False)
            alone = {text for before, text, after in trios if before == after == ","}
            return {attribute.name for attribute in self._schema.attributes if quoted(attribute.name) in alone}

        return self._part.decoded("bare names", find)

    def _call(self, inputs: Sequence[str], request: Request, is_filtered: bool) -> str:
        """SQL for a row's answer. DuckDB calls Python for every 2,048 rows, so all the numbers come as one matrix."""
        attributes, class_count = self._schema.attributes, self._schema.class_count
        apart = [at for at, attribute in enumerate(attributes) if attribute.is_category or attribute.shape]
        numbers = [at for at, attribute in enumerate(attributes) if not (attribute.is_category or attribute.shape)]
        spans = self._schema.spans
        number_rows = [spans[at].start for at in numbers]
        fields = {"prediction": "INTEGER", "probability": "DOUBLE"} if class_count else {"prediction": "DOUBLE"}
        fields |= {REASONS.name: REASONS.type.sql} if request.reasons else {}

        def work(*columns: pa.ChunkedArray) -> pa.Array:
            values, unseen = np.empty((self._schema.width, len(columns[0]))), Unseen()
            for at, column in zip(apart, columns, strict=False):
                values[spans[at]] = _encode(attributes[at], column, unseen)
            if numbers:
                batch = pa.RecordBatch.from_struct_array(whole(columns[-1]))
                values[number_rows] = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
            self.note_oddities(unseen)
            answers = request.answers(self._job, self._predictor, class_count, values)
            arrays = list(map(from_numpy, answers if class_count else answers[:1]))
            arrays += request.explained(self._job, self._predictor, self._schema, class_count, values, answers)
            return pa.StructArray.from_arrays(arrays, list(fields)) if len(arrays) > 1 else arrays[0]

        kinds = [array_type(attributes[at].shape) if attributes[at].shape else "VARCHAR" for at in apart]
        arguments = [inputs[at] for at in apart]
        if numbers:
            kinds.append(f"STRUCT({', '.join(f'n{at} DOUBLE' for at in numbers)})")
            arguments.append(f"row({', '.join(inputs[at] for at in numbers)})")
        result = f"STRUCT({', '.join(map(' '.join, fields.items()))})" if len(fields) > 1 else "DOUBLE"
        function = self._context.database.function(work, kinds, result, is_thread_safe=True, is_called_once=is_filtered)
        return f"{self._context.workspace.enter_context(function)}(row({', '.join(arguments)}))"

    def note_oddities(self, unseen: Unseen) -> None:
        """One note for each attribute, in their order, which later batches add to."""

        def notes() -> list[str]:
            met = [one.name for one in self._schema.attributes if one.name in self.oddities]
            return [
                Caution(f"the model has not seen {_some(self.oddities[at])} in {at}, and treats such as missing")
                for at in met
            ]

        if unseen:
            with self._noting:
                earlier = notes()
                for name, values in unseen.items():
                    self.oddities[name] = sorted({*self.oddities.get(name, []), *values})[: _UNSEEN_TO_NAME + 1]
                self._context.revise_notes(earlier, notes())

    def _class_texts(self) -> pa.Array:
        return self._part.decoded("class texts", partial(class_texts, self._schema, self._context))

    def _labels(self, name: str, met: pa.Array | pa.ChunkedArray) -> pa.Array:
        """The model's classes as text, and then the others that were met."""
        known = self._class_texts()
        if unseen := _unseen(met, known):
            self._context.warn(f"the model has no class {_some(unseen)} for {name}, so it is wrong on those rows")
        return pc.unique(pa.concat_arrays([known, pc.unique(met).sort()]))

    def _request(self, options: Options) -> Request:
        names_one = "CLASS" in options.spans and self._schema.class_count
        return Request.of(options, self._schema, self._context, self._class_texts() if names_one else None)


def _encoded(schema: Schema, columns: Sequence[pa.Array | pa.ChunkedArray]) -> tuple[list[Array] | Array, Unseen]:
    unseen = Unseen()
    values = [_encode(attribute, column, unseen) for attribute, column in zip(schema.attributes, columns, strict=True)]
    return np.vstack(values) if schema.has_vectors else values, unseen


def _encode(attribute: Attribute, column: pa.Array | pa.ChunkedArray, unseen: Unseen) -> Array:
    """It adds to `unseen` any categories that the model does not know."""
    values = attribute.encode(column)
    if attribute.categories is not None and np.count_nonzero(np.isnan(values)) > column.null_count:
        unseen[attribute.name] = _unseen(column, attribute.categories)
    return values


def _unseen(column: pa.Array | pa.ChunkedArray, known: pa.Array) -> list[str]:
    """The first few of the column's values that are not among the known ones."""
    values = pc.unique(column).drop_null()
    values = values.filter(pc.invert(pc.is_in(values, value_set=known.cast(values.type))))
    return values.take(pc.sort_indices(values))[: _UNSEEN_TO_NAME + 1].to_pylist()


def _some(values: Sequence[str]) -> str:
    return ", ".join([*map(repr, values[:_UNSEEN_TO_NAME]), *(["..."] if len(values) > _UNSEEN_TO_NAME else [])])

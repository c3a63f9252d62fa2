"""Out-of-fold predictions: each of the source's rows is predicted by a model that has not learnt from it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.operator import Step
from mql.binder.options import Options
from mql.binder.workspace import Workspace
from mql.data.arrow import chained, from_numpy, to_numpy
from mql.data.rows import Rows
from mql.inputs.partitions import Partitions, pass_on, rows_by_number
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array
from mql.kernels.links import ranges
from mql.mining.models import BoundModel
from mql.mining.supervised.evaluation import check_folds, foldable
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.folds import Folds, by_group
from mql.mining.supervised.input import ExampleInput
from mql.mining.supervised.predictor import Learn
from mql.mining.supervised.reading import Decoder
from mql.mining.supervised.request import Request, check_reasons, check_request, prediction_columns
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import LearnStack, Stack, batches, stacks

# Places of the source's rows, and their added columns.
_Predicted = tuple[Array, list[pa.Array]]
_STORE_IT = "store the model with CREATE MODEL, and PREDICT other rows with it"


def out_of_fold(given: ExampleInput, learn: Learn, learn_stack: LearnStack, options: Options, step: Step) -> BoundModel:
    source, context = given.source, given.source.context
    source.placement.require_local("PREDICT in folds cannot run on Spark, since it holds all the rows", _STORE_IT)
    check_request(options, given.class_count)
    own = prediction_columns(None if given.is_regression else given.prediction.type, options)
    passed, has_partitions = pass_on(source, own), bool(source.partition.columns)

    def run() -> Rows:
        decoder, table, ranking, shown = given.read_beside(passed, f"use fewer rows, with SAMPLE, or {_STORE_IT}")
        request, is_known = Request.of(options, decoder.schema, context), to_numpy(table.column(0).is_valid())
        numbers, count, site = ranking.ranks, max(len(ranking.keys), 1), context.workspace
        known, unknown = (_PartitionRows.of(np.flatnonzero(own), numbers, count) for own in (is_known, ~is_known))
        folding = _Folding(site, decoder, table.combine_chunks(), known, unknown, request, options)
        found: list[_Predicted] = []
        check_folds(source, Partitions(ranking.keys, bounds_of(known.sizes).tolist()), options["FOLDS"])
        with step.timed():
            is_left = known.sizes > 0
            if together := batches(site.job, known.sizes, decoder.schema.width):
                for some in site.job.map("learning", partial(folding.in_bulk, learn_stack), together):
                    found += some
                for rows, _ in found:
                    is_left[numbers[rows]] = False
            for at in np.flatnonzero(is_left).tolist():
                found += folding.alone(learn, has_partitions, at)
        if not found:
            added = [pa.nulls(len(table), column.type) for column in context.database.no_rows(own).table.columns]
            return Rows.of(passed.columns, [*shown, *added])
        places, done = np.full(len(table), -1), np.concatenate([rows for rows, _ in found])
        places[done] = np.arange(len(done))
        columns = map(chained, zip(*(arrays for _, arrays in found), strict=True))
        return Rows.of(passed.columns, [*shown, *(column.take(from_numpy(places, places >= 0)) for column in columns)])

    return BoundModel(passed.columns, run)


class _PartitionRows(NamedTuple):
    """Places of some of the source's rows, by partition."""

    places: Array
    starts: Array
    sizes: Array

    @staticmethod
    def of(places: Array, numbers: Array, count: int) -> "_PartitionRows":
        sizes = np.bincount(numbers[places], minlength=count)
        return _PartitionRows(by_group(places, numbers), sizes.cumsum() - sizes, sizes)

    def of_partitions(self, partitions: Array) -> Array:
        return self.places[ranges(self.starts[partitions], self.sizes[partitions])]


class _Folding(NamedTuple):
    """The folds are those of EVALUATE. No model sees the rows without a target, so theirs learns from all the rest."""

    site: Workspace
    decoder: Decoder
    table: pa.Table
    known: _PartitionRows
    unknown: _PartitionRows
    request: Request
    options: Options

    def alone(self, learn: Learn, is_isolated: bool, partition: int) -> Iterator[_Predicted]:
        site, job, number, seed = self.site, self.site.job, self.options["FOLDS"], self.options["SEED"]
        known, unknown = (own.of_partitions(np.array([partition])) for own in (self.known, self.unknown))
        examples = self._examples(known)
        if is_isolated:
            examples = TrainingSet.of(site, examples).narrowed().only_block()
        schema, request = examples.schema, self.request.within(self.decoder.schema, examples.schema)

        def predicted(training: Examples, values: Array) -> list[pa.Array]:
            check_reasons(self.options, predictor := learn(job, TrainingSet.of(site, training)))
            return request.arrays(job, predictor, schema, values)

        folds = Folds.of(number, len(examples), partial(examples.fold_keys, seed)).of_rows(examples.hashes(seed))
        for fold, rows in rows_by_number(folds.astype(np.int64)):
            yield known[rows], predicted(examples.take(folds != fold), examples.values[:, rows])
        if len(unknown):
            yield unknown, predicted(examples, self._values(schema, unknown))

    def in_bulk(self, learn: LearnStack, partitions: Array) -> list[_Predicted]:
        job, number, found = self.site.job, self.options["FOLDS"], list[_Predicted]()

        def predicted(request: Request, training: Stack, rows: Stack) -> list[pa.Array]:
            check_reasons(self.options, models := learn(job, training))
            return request.stacked_arrays(job, models, rows)

        for alike, stack in stacks(self._examples(self.known.of_partitions(partitions)), self.known.sizes[partitions]):
            for sets, request in foldable(job, stack, self.request, number):
                some, own = stack.only(sets), partitions[alike[sets]]
                others, held, rows = some.splits(number, self.options["SEED"])
                found.append((self.known.of_partitions(own)[rows], predicted(request, others, held)))
                if len(wanted := np.flatnonzero(self.unknown.sizes[own])):
                    some, unknown = some.only(wanted), self.unknown.of_partitions(own)
                    new = some.beside(self._values(some.schema, unknown), self.unknown.sizes[own[wanted]])
                    found.append((unknown, predicted(request, some, new)))
        return found

    def _examples(self, rows: Array) -> Examples:
        return self.decoder.examples(self.site, self.table.take(from_numpy(rows)))

    def _values(self, schema: Schema, rows: Array) -> Array:
        return schema.encode(self.site.job, self.table.take(from_numpy(rows)).columns[1:])

"""Out-of-fold predictions: each of the source's rows is predicted by a model that has not learnt from it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from mql.binder.operator import Step
from mql.binder.options import Options
from mql.binder.workspace import Workspace
from mql.data.arrow import chained, from_numpy, to_numpy
from mql.data.rows import Rows
from mql.inputs.partitions import pass_on, rows_by_number
from mql.kernels.job import Array
from mql.mining.models import BoundModel
from mql.mining.supervised.evaluation import check_folds
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.folds import Folds
from mql.mining.supervised.input import ExampleInput
from mql.mining.supervised.predictor import Learn
from mql.mining.supervised.request import Request, check_reasons, check_request, prediction_columns

_STORE_IT = "store the model with CREATE MODEL, and PREDICT other rows with it"


def out_of_fold(given: ExampleInput, learn: Learn, options: Options, step: Step) -> BoundModel:
    source, context = given.source, given.source.context
    source.placement.require_local("PREDICT in folds cannot run on Spark, since it holds all the rows", _STORE_IT)
    check_request(options, given.class_count)
    own = prediction_columns(None if given.is_regression else given.prediction.type, options)
    passed = pass_on(source, own)

    def run() -> Rows:
        decoder, table, numbers, shown = given.read_beside(passed, f"use fewer rows, with SAMPLE, or {_STORE_IT}")
        whole, site, job = decoder.schema, context.workspace, context.job
        request, is_known = Request.of(options, whole, context), to_numpy(table.column(0).is_valid())
        places, found = np.full(len(table), -1), list[list[pa.Array]]()
        done = 0
        with step.timed():
            for _, rows in rows_by_number(numbers):
                known, unknown = rows[is_known[rows]], rows[~is_known[rows]]
                if not len(known):
                    continue
                examples = decoder.examples(site, table.take(from_numpy(known)))
                if source.partition.columns:
                    examples = TrainingSet.of(site, examples).narrowed().only_block()
                schema, asked = examples.schema, request.within(whole, examples.schema)
                inputs = table.take(from_numpy(unknown)).columns[1:]
                for others, held, values in _trials(
                    site, examples, known, unknown, schema.encode(job, inputs), options
                ):
                    check_reasons(options, predictor := learn(job, others))
                    found.append(asked.arrays(job, predictor, schema, values))
                    places[held] = np.arange(done, done := done + len(held))
        if found:
            added = [chained(parts).take(from_numpy(places, places >= 0)) for parts in zip(*found, strict=True)]
        else:
            added = [pa.nulls(len(table), column.type) for column in context.database.no_rows(own).table.columns]
        return Rows.of(passed.columns, [*shown, *added])

    return BoundModel(passed.columns, run)


def _trials(
    site: Workspace, examples: Examples, known: Array, unknown: Array, unknown_values: Array, options: Options
) -> Iterator[tuple[TrainingSet, Array, Array]]:
    """What each model learns from, and the places and values of the rows that it predicts.

    The folds are those of EVALUATE. No model sees the rows whose target is unknown, so theirs learns from all the rest.
    """
    number, seed = options["FOLDS"], options["SEED"]
    check_folds(len(examples), number)
    folds = Folds.of(number, len(examples), partial(examples.fold_keys, seed)).of_rows(examples.hashes(seed))
    for fold, rows in rows_by_number(folds.astype(np.int64)):
        yield TrainingSet.of(site, examples.take(folds != fold)), known[rows], examples.values[:, rows]
    if len(unknown):
        yield TrainingSet.of(site, examples), unknown, unknown_values

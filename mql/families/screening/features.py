"""MINE FEATURES: the mutual information between each column and the one to predict."""

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import from_numpy, from_texts
from mql.data.rows import Rows
from mql.families.screening.spec import FEATURE_COLUMNS
from mql.inputs.binning import MOST_UNBINNED, equal_frequency
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Array
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.input import ExampleInput
from mql.syntax.tree import Command


class MineFeatures:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._context, self._bins = context, options["BINS"]
        self._input = ExampleInput(command, Source.of(command, options, context))
        self.columns = with_partition_keys(self._input.source, FEATURE_COLUMNS)
        self._step = context.step("score", f"mutual information, with numbers in {self._bins} ranges")
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    def run(self) -> Rows:
        partitions, examples = self._input.read()
        with self._step.timed():
            found = self._context.job.each("scoring", lambda part: self._rank(examples.take(part)), partitions.slices)
            rows = partitions.gather(self._input.source, self.columns, found)
        self._step.rows = len(rows)
        return self._result_clauses.apply(rows)

    def _rank(self, examples: Examples) -> list[pa.Array]:
        attributes = examples.schema.attributes
        targets = _levels(examples.targets, self._bins if self._input.is_regression else None)

        def score(at: int) -> float:
            levels = _levels(examples.values[at], None if attributes[at].is_category else self._bins)
            return _mutual_information(levels, targets)

        scores = np.array(self._context.job.map("scoring", score, range(len(attributes))))
        order = np.argsort(-scores, kind="stable")
        return [from_texts([attributes[at].name for at in order]), from_numpy(scores[order])]


def _levels(values: Array, bins: int | None) -> Array:
    """Each value's range from 1, or without `bins` its rank. Missing values are level 0."""
    known = ~np.isnan(values)
    starts, counts = np.unique(values[known], return_counts=True)
    if bins and len(starts) > MOST_UNBINNED:
        starts = starts[equal_frequency(counts, bins)]
    return np.where(known, np.searchsorted(starts, values, side="right"), 0)


def _mutual_information(first: Array, second: Array) -> float:
    width, total = int(second.max()) + 1, len(first)
    pairs, together = np.unique(first * width + second, return_counts=True)
    apart = np.bincount(first)[pairs // width] * np.bincount(second)[pairs % width]
    # Sorted, so that columns which differ only in the names of their values tie exactly.
    return max(0.0, float(np.sort(together * np.log2(together * total / apart)).sum()) / total)

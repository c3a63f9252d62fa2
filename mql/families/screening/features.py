"""MINE FEATURES: the mutual information between each column and the one to predict."""

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import from_numpy, from_texts
from mql.data.rows import Rows
from mql.families.screening.spec import FEATURE_COLUMNS
from mql.inputs.binning import MOST_UNBINNED
from mql.inputs.partitions import Partitions, with_partition_keys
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
        how = (
            f", with numbers in {self._bins} ranges" if self._bins else " beyond chance, with ranges chosen by the data"
        )
        self._step = context.step("score", f"mutual information{how}")
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    def run(self) -> Rows:
        partitions, examples = self._input.read()
        with self._step.timed():
            rows = self._ranked(partitions, examples) if len(examples) else self._context.database.no_rows(self.columns)
        self._step.rows = len(rows)
        return self._result_clauses.apply(rows)

    def _ranked(self, partitions: Partitions, examples: Examples) -> Rows:
        scores = self._scores(examples, np.array(partitions.bounds))
        order = np.argsort(-scores, axis=1, kind="stable")
        names = from_texts([one.name for one in examples.schema.attributes]).take(from_numpy(order.ravel()))
        keys = partitions.lead([scores.shape[1]] * len(scores))
        return Rows.of(self.columns, [*keys, names, from_numpy(np.take_along_axis(scores, order, 1).ravel())])

    def _scores(self, examples: Examples, bounds: Array) -> Array:
        """A row for each partition, and a column for each attribute."""
        from mql.kernels.information import COLUMN_GRID, TARGET_GRID, adjusted_information
        from mql.kernels.levels import Levels, RowGroups

        job, attributes, targets = self._context.job, examples.schema.attributes, examples.targets
        if self._input.is_regression and not self._bins:
            targets, _ = job.run(
                "scoring", lambda: Levels(bounds).on_grid(examples.targets, TARGET_GRID, MOST_UNBINNED)
            )
        elif self._input.is_regression:
            targets = job.run("scoring", lambda: Levels(bounds).of(examples.targets, self._bins, MOST_UNBINNED))
        groups = job.run("scoring", lambda: RowGroups.of(targets, bounds))

        def score_some(span: tuple[int, int]) -> list[Array]:
            levels = Levels(bounds)

            def score(at: int) -> Array:
                values, is_category = examples.values[at], attributes[at].is_category
                if self._bins:
                    most_unbinned = len(examples) if is_category else MOST_UNBINNED
                    return groups.mutual_information(levels.of(values, self._bins, most_unbinned))
                if is_category:
                    codes = np.fmax(values + 1, 0).astype(np.int32)
                    return adjusted_information(groups, codes, np.zeros(len(bounds) - 1, bool))
                return adjusted_information(groups, *levels.on_grid(values, COLUMN_GRID, MOST_UNBINNED))

            return job.map("scoring", score, range(*span))

        return np.vstack(job.map("scoring", score_some, job.ranges(len(attributes), 1))).T

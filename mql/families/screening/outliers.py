"""MINE OUTLIERS, by the modified z-score of Iglewicz and Hoaglin (How to Detect and Handle Outliers, 1993)."""

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import defined, from_numpy, to_numpy
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.screening.spec import OUTLIER_COLUMNS
from mql.inputs.features import Features
from mql.inputs.partitions import Partitions, in_source_order, pass_on, read_partitioned
from mql.inputs.source import Source
from mql.kernels.job import Array
from mql.kernels.rounding import snapped
from mql.syntax.tree import Command
from mql.wording import counted, listing

# These bring the median and the mean distance to the scale of a normal distribution's deviation.
_PER_MEDIAN_DISTANCE, _PER_MEAN_DISTANCE = 0.6745, 1.2533


class MineOutliers:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._context, self._threshold = context, options["THRESHOLD"]
        self._source = source = Source.of(command, options, context)
        self._features = Features.choose(source, command.parts("of"), lambda kind: kind.is_number)
        for name, kind in self._features.columns:
            if not (kind.is_number or kind.id == "null"):
                hint = f"write OF epoch({name})" if kind.is_time else "leave it out of OF, or cast it"
                raise Error(f"{name} is {kind.sql}, and only numbers are scored", hint, command.clauses["of"].span)
        self._everything, self._kept, self.columns = pass_on(source, OUTLIER_COLUMNS)
        names = listing(field.name for field in self._features.fields)
        self._step = context.step("score", f"distance from the median of {names}, from {source.description}")
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    def run(self) -> Rows:
        with self._step.timed():
            partitions, found = self._read()
            self._context.job.check_memory(2 * found.table.nbytes, "score fewer rows or columns")
            kept, numbers = found.table.columns[: len(self._kept)], found.table.columns[len(self._kept) :]
            scores = self._score([to_numpy(column, np.nan) for column in numbers], partitions.slices)
            keys = partitions.lead(np.diff(partitions.bounds).tolist()) if len(found) else []
            own = [defined(scores), from_numpy(scores > self._threshold)]
        self._step.rows = len(found)
        if not len(found):
            return self._result_clauses.apply(self._context.database.no_rows(self.columns))
        return self._result_clauses.apply(Rows.of(self.columns, [*keys, *kept, *own]))

    def _read(self) -> tuple[Partitions, Rows]:
        selected = [*(field.alias for field in self._kept), *(f"{one.alias}::DOUBLE" for one in self._features.fields)]
        rows, order = in_source_order(self._source, self._features.rows(source=self._everything))
        return read_partitioned(self._source, ", ".join(selected), rows, order)

    def _score(self, columns: list[Array], parts: list[slice]) -> Array:
        job, scores = self._context.job, np.full(len(columns[0]), np.nan)
        unused = []
        for field, values in zip(self._features.fields, columns, strict=True):
            own = job.map("scoring", _modified_z_scores, [values[part] for part in parts])
            if all(np.isnan(part).all() for part in own):
                unused.append(field.name)
            else:
                np.fmax(scores, np.concatenate(own), out=scores)
        if unused and len(scores):
            self._context.note(f"not scored, for having at most two values: {listing(unused)}")
        if unscored := int(np.isnan(scores).sum()):
            self._context.note(f"the score is NULL in {counted(unscored, 'row')} with no value to score")
        return scores


def _modified_z_scores(values: Array) -> Array:
    """NaN for a missing value, and for all if there are at most two. An infinity scores infinity and moves no other."""
    if len(finite := values[np.isfinite(values)]):  # Or rounding errors in the usual value would set the scale.
        values = snapped(values, np.partition(finite, len(finite) // 2)[len(finite) // 2])
    known = values[~np.isnan(values)]
    if not len(known) or not np.any((known > known.min()) & (known < known.max())):
        return np.full(len(values), np.nan)
    finite = known[np.isfinite(known)]
    if np.abs(finite).max() > 2.0**960:  # Sums would overflow, and a power of two changes no ratio.
        values, finite = values / 2.0**64, finite / 2.0**64
    median = np.median(finite)
    distances, spread = np.abs(values - median), np.abs(finite - median)
    with np.errstate(over="ignore"):
        if typical := np.median(spread):
            return _PER_MEDIAN_DISTANCE * distances / typical
        # Sorted, so that the sum does not depend on the order of rows.
        mean = np.sort(spread).mean()
        return distances / (_PER_MEAN_DISTANCE * mean) if mean else distances

"""MINE OUTLIERS: the source's rows, each with a score."""

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import defined, from_numpy
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.screening.spec import OUTLIER_COLUMNS
from mql.inputs.features import Features
from mql.inputs.partitions import Partitions, pass_on, read_partitioned
from mql.inputs.source import Source
from mql.kernels.job import Array
from mql.mining.reasons import REASONS, reasons_of
from mql.syntax.tree import Command
from mql.wording import counted, listing

# For each cell: its contribution, and the copies that ranking them takes.
_BYTES_FOR_REASONS = 32
_FEWER_VALUES = "score fewer rows or columns"


class MineOutliers:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._context, self._threshold = context, options["THRESHOLD"]
        self._by_mad, self._reasons = options.method == "MAD", options.get("REASONS") or 0
        self._source = source = Source.of(command, options, context)
        self._features = Features.choose(source, command.parts("of"), lambda kind: kind.is_number)
        for name, kind in self._features.columns:
            if not (kind.is_number or kind.id == "null"):
                hint = f"write OF epoch({name})" if kind.is_time else "leave it out of OF, or cast it"
                raise Error(f"{name} is {kind.sql}, and only numbers are scored", hint, command.clauses["of"].span)
        own = [*OUTLIER_COLUMNS, REASONS] if self._reasons else OUTLIER_COLUMNS
        self._everything, self._kept, self.columns = pass_on(source, own)
        names = listing(field.name for field in self._features.fields)
        measure = "distance from the median" if self._by_mad else "rarity of the values"
        self._step = context.step("score", f"{measure} of {names}, from {source.description}")
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    def run(self) -> Rows:
        with self._step.timed():
            partitions, found = self._read()
            for_reasons = _BYTES_FOR_REASONS * len(found) * len(self._features.fields) if self._reasons else 0
            self._context.job.check_memory(2 * found.table.nbytes + for_reasons, _FEWER_VALUES)
            kept, numbers = found.table.columns[: len(self._kept)], found.table.columns[len(self._kept) :]
            scores, contributions = self._score(numbers, np.array(partitions.bounds))
            keys = partitions.lead(np.diff(partitions.bounds).tolist()) if len(found) else []
            own = [defined(scores), from_numpy(scores > self._threshold)]
            if self._reasons:
                own.append(reasons_of([field.name for field in self._features.fields], contributions.T, self._reasons))
        self._step.rows = len(found)
        if not len(found):
            return self._result_clauses.apply(self._context.database.no_rows(self.columns))
        return self._result_clauses.apply(Rows.of(self.columns, [*keys, *kept, *own]))

    def _read(self) -> tuple[Partitions, Rows]:
        selected = [*(field.alias for field in self._kept), *(f"{one.alias}::DOUBLE" for one in self._features.fields)]
        rows = self._features.rows(source=self._everything)
        # The other columns may take less than they are counted as, so they are judged once they are read.
        bulk = [*(field.alias for field in self._kept if field.type.id == "varchar"), *selected[len(self._kept) :]]
        self._source.check_memory(f"SELECT {', '.join(bulk)} FROM ", rows, hint=_FEWER_VALUES)
        return read_partitioned(self._source, ", ".join(selected), rows)

    def _score(self, columns: list[pa.ChunkedArray], bounds: Array) -> tuple[Array, Array]:
        from mql.families.screening.scoring import by_mad, by_rarity

        method = by_mad if self._by_mad else by_rarity
        scores, used, contributions = method(self._context.job, columns, bounds, bool(self._reasons))
        scored = zip(self._features.fields, used, strict=True)
        unused = [field.name for field, is_used in scored if not is_used]
        if unused and len(scores):
            self._context.warn(f"not scored, for having at most two values: {listing(unused)}")
        if unscored := int(np.isnan(scores).sum()):
            self._context.warn(f"the score is NULL in {counted(unscored, 'row')} with no value to score")
        return scores, contributions

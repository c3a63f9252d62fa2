"""MINE RANGES. The constructor checks the statement and lists its steps, and only `run` reads rows."""

import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.binder.workspace import Workspace
from mql.data.query import Query, literal
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.ranges.model import model_parts
from mql.families.ranges.spec import RANGE_COLUMNS
from mql.inputs.features import Features
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.mining.models import Fitted
from mql.syntax.tree import Command


class MineRanges:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._context, self._margin = context, options["MARGIN"]
        self._source = Source.of(command, options, context)
        self._features = Features.choose(self._source, command.parts("of"), lambda kind: kind.is_number)
        for name, kind in self._features.columns:
            if not kind.is_number:
                raise Error(f"{name} is {kind.sql}, and only numbers have a range", "leave it out of OF, or cast it")
        self.columns = with_partition_keys(self._source, RANGE_COLUMNS)
        self._step = context.step("ranges", f"from {self._source.description}", method="one pass")
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    def run(self) -> Rows:
        with self._step.timed():
            ranges = self._merged(self._bounds_of_blocks())
        self._step.rows = len(ranges)
        return self._result_clauses.apply(ranges)

    def fit(self) -> Fitted:
        """For CREATE MODEL."""
        ranges = self.run()
        return Fitted("ranges", ranges, model_parts(self._features))

    def _bounds_of_blocks(self) -> Rows:
        """One pass, which is the same whether the rows lie in memory, on disk or on Spark."""
        keys = [field.alias for field in self._source.partition.fields("part")]
        names = ", ".join(literal(field.name) for field in self._features.fields)
        values = ", ".join(f"{field.alias}::DOUBLE" for field in self._features.fields)
        groups = ", ".join([*keys, "feature"])

        # This may run on another machine, so it must not refer to `self`.
        def bounds(site: Workspace, block: Query) -> Rows:
            cells = Query(f"(SELECT *, unnest([{names}]) AS feature, unnest([{values}]) AS value FROM ", block, ")")
            figures = f"SELECT {groups}, min(value) AS low, max(value) AS high FROM "
            return site.database.run(figures, cells, f" WHERE isfinite(value) GROUP BY {groups}")

        def both(first: Rows, second: Rows) -> Rows:
            return Rows(first.columns, pa.concat_tables([first.table, second.table]))

        # A growth of 0 says that DuckDB does all the work, so that it needs no memory of ours.
        dataset = self._source.dataset("FROM ", self._features.rows(), growth=0)
        return dataset.fold_query("finding ranges", bounds, both)

    def _merged(self, bounds: Rows) -> Rows:
        groups = ", ".join(name for name, _ in bounds.columns[:-2])
        margin = f"{self._margin} * (max(high) - min(low))"
        found = self._context.database.run(
            f"SELECT {groups}, min(low) - {margin} AS first, max(high) + {margin} AS last, last - first "
            f"FROM ({self._context.workspace.view(bounds)}) GROUP BY {groups} ORDER BY ALL ASC NULLS LAST"
        )
        return Rows.of(self.columns, found.table.columns)

"""MINE ICEBERG."""

from collections.abc import Callable

import pyarrow.compute as pc

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.rows import Rows
from mql.families.iceberg.planner import choose, without_pruning
from mql.families.iceberg.select import CannotPruneError, PlainSelect
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.syntax.tree import Command

# To sort a longer result would cost more than to find it.
_MOST_SORTED = 100_000


class MineIceberg:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._context, self._method = context, options.method
        source = Source.of(command, options, context)
        self._plain = plain = PlainSelect(command, source, is_sampled=bool(options["SAMPLE"]))
        self.columns = with_partition_keys(source, plain.columns[: len(plain.columns) - len(source.partition.columns)])
        context.step("source", source.description)
        try:
            chosen = choose(plain, self._method)
            chosen.explain()
            self._find: Callable[[], Rows] = chosen.run
        except CannotPruneError as reason:
            self._find = self._unpruned(reason)

    def run(self) -> Rows:
        context = self._context
        try:
            found = self._find()
        except CannotPruneError as reason:
            found = self._unpruned(reason)()
        rows = Rows.of(self.columns, found.select(self._plain.result_places).table.columns)
        context.job.check_patterns(len(rows), "groups", "raise the bound in HAVING")
        return self._sorted(rows) if not self._plain.is_ordered and 1 < len(rows) <= _MOST_SORTED else rows

    def _sorted(self, rows: Rows) -> Rows:
        if all(kind.is_integer and kind.in_transit == kind.sql for _, kind in self.columns):
            # Arrow orders these as DuckDB does, and saves a query that would take as long as a quick GROUP BY.
            numbered = rows.numbered()
            order = pc.sort_indices(numbered, [(name, "ascending") for name in numbered.column_names])
            return Rows(self.columns, rows.table.take(order))
        ordered = self._context.database.run(self._context.workspace.view(rows), " ORDER BY ALL ASC NULLS LAST")
        return Rows.of(self.columns, ordered.table.columns)

    def _unpruned(self, reason: CannotPruneError) -> Callable[[], Rows]:
        chosen = without_pruning(self._plain, self._method, str(reason))
        chosen.explain()
        return chosen.run

"""MINE ICEBERG."""

from mql.data.rows import Rows
from mql.plan.context import Context
from mql.plan.options import Options
from mql.plan.partitions import with_partition_keys
from mql.plan.source import Source, read_method
from mql.statements.iceberg.plain import PlainSelect
from mql.statements.iceberg.planner import METHODS, choose
from mql.statements.iceberg.trees import CannotPruneError
from mql.syntax.tree import Command

# To sort a longer result would cost more than to find it.
_MOST_SORTED = 100_000


class MineIceberg:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._context = context
        method = read_method(command, METHODS)
        source = Source.of(command, options, context)
        self._plain = plain = PlainSelect(command, source, is_sampled=bool(options["SAMPLE"]))
        self.columns = with_partition_keys(source, plain.columns[: len(plain.columns) - len(source.partition.columns)])
        context.step("source", source.description)
        try:
            pruning = choose(plain, source, method)
        except CannotPruneError as reason:
            self._step = context.step("group", f"the plain SELECT, without pruning: {reason}")
            self._find = self._select
        else:
            pruning.explain()
            self._find = pruning.run

    def run(self) -> Rows:
        context = self._context
        rows = Rows.of(self.columns, self._find().select(self._plain.result_places).table.columns)
        context.job.check_patterns(len(rows), "groups", "raise the bound in HAVING")
        if not self._plain.is_ordered and 1 < len(rows) <= _MOST_SORTED:
            ordered = context.database.run(context.workspace.view(rows), " ORDER BY ALL ASC NULLS LAST")
            return Rows.of(self.columns, ordered.table.columns)
        return rows

    def _select(self) -> Rows:
        with self._step.timed():
            rows = self._context.database.run(self._plain.query())
        self._step.rows = len(rows)
        return rows

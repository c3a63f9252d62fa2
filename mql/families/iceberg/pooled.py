"""On Spark, a SELECT that cannot be shared out runs as it is written, in one executor."""

import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.query import Query, quoted
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.iceberg.plain import PlainSelect
from mql.inputs.source import Source, shards_of


class Pooled:
    def __init__(self, plain: PlainSelect, source: Source, reason: str) -> None:
        self._plain, self._source, self._reason = plain, source, reason

    def explain(self) -> None:
        self._step = self._plain.context.step(
            "group", f"the plain SELECT, in one executor: {self._reason}", method="the plain SELECT"
        )

    def run(self) -> Rows:
        assert self._source.on_spark
        name, query = self._source.on_spark.name, self._plain.query()

        def select(workspace: Workspace, rows: pa.Table) -> Rows:
            workspace.database.register(name, rows)
            return workspace.database.run(query)

        with self._step.timed():
            shards = shards_of(self._source, f"FROM {quoted(name)}", growth=2)
            assert shards
            if not sum(shards.sizes):
                return self._plain.context.database.run(self._plain.query([Query("false")]))
            if not shards.can_pool(2 * shards.total("measuring", lambda _, rows: rows.nbytes)):
                hint = "reword that part, or move it to a SELECT around the statement, or into FROM"
                raise Error(f"the rows are too many for one executor, and cannot be shared out: {self._reason}", hint)
            rows = shards.pooled("grouping", lambda rows: rows, select)
        self._step.rows = len(rows)
        return rows

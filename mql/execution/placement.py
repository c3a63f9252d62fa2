"""Where a query's rows go: they stay in memory if they fit, and are otherwise cut into shards, on disk or on Spark."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.plans import collated_columns, most_rows
from mql.data.query import PRIVATE, Query, quoted
from mql.data.rows import Rows
from mql.data.spark.tables import SparkTable
from mql.errors import Error
from mql.execution.dataset import (
    Dataset,
    MemoryDataset,
    Merge,
    Remake,
    Summary,
    block_capacity,
    most_at_once,
    weight_of,
)
from mql.execution.disk import DiskDataset

Answer = TypeVar("Answer")

# A source is not measured if it would fit with so many bytes more in each row, and so many more rows than expected.
_SPARE_BYTES, _SPARE_ROWS = 256, 500_000
# An executor holds a block even where DuckDB does all the work.
_GROWTH_IN_SQL = 4


def beyond_memory(workspace: Workspace, rows: Query, growth: float) -> tuple[int, float] | None:
    """The number of a local query's rows and the working memory that they need, unless they fit."""
    database, most = workspace.database, most_at_once(workspace.job.capacity)
    if database.sandbox:
        return None
    # A frame counts if it might fill the memory, even with long texts.
    large = (frame for frame in database.frames.values() if frame.unseen_cells * _SPARE_BYTES * growth > most)
    sizes = [len(frame.pandas) for frame in large if frame.name.lower() in rows.text.lower()]
    if (expected := max([most_rows(database, rows), *sizes])) <= 1:  # As of a stream, which can be read only once.
        return None
    described = database.describe(rows)
    at_most = (expected + _SPARE_ROWS) * (8 * sum(kind.cells for _, kind in described) + _SPARE_BYTES) * growth
    if at_most <= most:
        return None
    ((size, total),) = database.fetch(f"SELECT count(*), coalesce(sum({weight_of(described)}), 0) FROM (", rows, ")")
    return (size, growth * total) if growth * total > most else None


def dataset_of(
    workspace: Workspace,
    spark_table: SparkTable | None,
    rows: Query,
    growth: float,
    together: Sequence[str] | None = None,
    admit: Callable[[int], None] | None = None,
) -> Dataset:
    """The rows of a query. If it reads a Spark table, it must take one row at a time.

    `growth` is the working memory that the operator needs for a byte of them, and 0 if DuckDB alone will work on them.
    Without `together`, the blocks keep the rows' order. With it, rows that agree in those columns share a block, and
    otherwise each is a fair sample. `admit` may refuse a number of local rows before any is written to disk.
    """
    database, job = workspace.database, workspace.job
    size, working = 0, 0.0
    if not spark_table:
        if not (excess := beyond_memory(workspace, rows, growth) if growth else None):
            return MemoryDataset(workspace, rows)
        size, working = excess
        if admit:
            admit(size)

    columns = collated_columns(workspace, rows)
    if together is not None:
        is_grouped = " AND ".join(f"{key} IS NOT NULL" for key in together)
        hashed = f"if({is_grouped}, hash({', '.join(together)}), NULL)" if together else "NULL::UBIGINT"
        rows = Query(f"SELECT *, {hashed} AS {PRIVATE}hash FROM (", rows, ")")

    capacity = block_capacity(job)
    if spark_table:
        from mql.execution.spark import SparkDataset

        remote, working = SparkDataset.select(workspace, spark_table, rows, columns, growth or _GROWTH_IN_SQL)
        if size := sum(remote.sizes):
            return remote if together is None else remote.repartition(math.ceil(working / capacity))
        rows = Query(workspace.view(database.no_rows(columns)))
    spilled = DiskDataset(workspace, columns, max(math.ceil(working / capacity), 1))
    spilled.fill(rows, size, together is not None)
    return spilled


class Cutting(NamedTuple):
    """How to make blocks of rows whose size no estimate tells, such as lists."""

    # Makes the blocks from a stream of tables.
    cut: Callable[[Iterable[pa.Table]], Iterable[pa.Table]]
    # As for `dataset_of`.
    growth: float
    # For the error where the rows are too many, and there is no disk.
    hint: str


class Sorting(NamedTuple, Generic[Summary]):
    """How to put the rows of each group in order, as the points of a series must be."""

    # SQL for the keys of a group.
    together: Callable[[], Sequence[str]]
    ordered: Callable[[Query], Query]
    # What becomes of each table of sorted rows, and a summary of it. It must be able to travel, as `ordered` must.
    finish: Callable[[pa.Table], tuple[pa.Table, Summary]]
    merge: Merge[Summary]
    # For the error where a group must lie in one block, and is too large for that.
    hint: str


def tables_of(workspace: Workspace, query: Query, rows_at_once: int) -> Iterator[pa.Table]:
    """A local query's rows in order, as at least one table."""
    database, table = workspace.database, None
    for table in MemoryDataset(workspace, query).stream(rows_at_once):
        yield table
    if table is None:
        yield database.no_rows(database.describe(query)).table


def dataset_of_tables(workspace: Workspace, tables: Iterator[pa.Table], cutting: Cutting) -> Dataset:
    """The rows are held as one block until they prove too many. There must be a table."""
    job, held, size = workspace.job, list[pa.Table](), 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if workspace.database.sandbox:
            job.check_memory(2 * size, cutting.hint)
        elif size > job.capacity:
            spilled = DiskDataset(workspace, (), 1)
            for number, block in enumerate(cutting.cut(chain((held.pop(0) for _ in range(len(held))), tables))):
                spilled.add(number, block)
            return spilled
    return MemoryDataset(workspace, [pa.concat_tables(held)])


class Placement(NamedTuple):
    """Where a source's rows lie before any is read, and so what a dataset of them will be able to do."""

    workspace: Workspace
    spark_table: SparkTable | None

    def shortcut(self, by_one_query: Callable[[], Answer], by_blocks: Callable[[], Answer]) -> Answer:
        """Two ways to one end. The first is taken if one query can see all the rows. The second serves anywhere."""
        return by_blocks() if self.spark_table else by_one_query()

    def require_local(self, message: str, hint: str) -> None:
        """Refuse work that would have to bring the rows to this machine."""
        if self.spark_table:
            raise Error(message, hint, code="unsupported")

    def fits(self, rows: Query, growth: float) -> bool:
        """Whether a dataset would hold the query's rows in memory. It may count them, but stores none."""
        return not (self.spark_table or beyond_memory(self.workspace, rows, growth))

    def mapped(
        self, rows: Query, growth: float, stage: str, work: Remake[Summary], merge: Merge[Summary]
    ) -> tuple[Dataset, Summary]:
        """What `replace_blocks` would make of a dataset of the rows. On Spark that saves storing them first."""
        if self.spark_table:
            from mql.execution.spark import SparkDataset

            made, summary = SparkDataset.mapped(self.workspace, self.spark_table, rows, growth, work, merge)
            if summary is not None:
                return made, summary
        return dataset_of(*self, rows, growth).replace_blocks(stage, work, merge)

    def streamed(self, rows: Query, rows_at_once: int, cutting: Cutting) -> Dataset:
        """Local rows are read as a stream. A Spark table is cut where it lies, between any two rows."""
        if self.spark_table:
            return dataset_of(self.workspace, self.spark_table, rows, cutting.growth)
        return dataset_of_tables(self.workspace, tables_of(self.workspace, rows, rows_at_once), cutting)

    def sorted(
        self, rows: Query, rows_at_once: int, cutting: Cutting, sorting: Sorting[Summary]
    ) -> tuple[Dataset, Summary]:
        """Local rows are sorted as a whole. On Spark each group goes to one block, and is sorted there."""
        together, ordered, finish, merge, hint = sorting
        if self.spark_table:
            dataset = dataset_of(self.workspace, self.spark_table, rows, cutting.growth, together())
            columns = dataset.columns

            def sort(site: Workspace, block: pa.Table) -> tuple[pa.Table, Summary]:
                site.job.check_memory(3 * block.nbytes, hint)
                return finish(site.database.run(ordered(Query(site.view(Rows(columns, block))))).table)

            return dataset.replace_blocks("sorting groups", sort, merge)
        summaries = list[Summary]()

        def finished() -> Iterator[pa.Table]:
            for table, summary in map(finish, tables_of(self.workspace, ordered(rows), rows_at_once)):
                summaries.append(summary)
                yield table

        return dataset_of_tables(self.workspace, finished(), cutting), reduce(merge, summaries)

    @property
    def description(self) -> str:
        """Where `run_at_once` runs, for EXPLAIN. Empty if that is here."""
        return "in one executor" if self.spark_table else ""

    def run_at_once(self, query: Query, if_empty: Query, if_too_large: Error) -> Rows:
        """Run a query that must see all the rows. A Spark table is gathered in one executor, if it fits there.

        `if_empty` gives the result for no rows, and reads none.
        """
        if not self.spark_table:
            return self.workspace.database.run(query)
        name = self.spark_table.name

        def select(site: Workspace, rows: pa.Table) -> Rows:
            site.callback(site.database.unregister, name)
            site.database.register(name, rows)
            return site.database.run(query)

        dataset = dataset_of(self.workspace, self.spark_table, Query(f"FROM {quoted(name)}"), growth=2)
        if not sum(dataset.sizes):
            return self.workspace.database.run(if_empty)
        if 2 * dataset.total("measuring", lambda _, rows: rows.nbytes) > most_at_once(dataset.capacity):
            raise if_too_large
        return dataset.coalesce("grouping", select)

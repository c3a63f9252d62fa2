"""USING BUC, the bottom-up cube. A kernel finds the groups that meet the bound, and DuckDB aggregates only those."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import dictionary_encoded, from_numpy, to_numpy, whole
from mql.data.query import PRIVATE, Query, joined, literal
from mql.data.rows import Rows
from mql.data.types import BIGINT, Column, SqlType
from mql.families.iceberg.apriori import Bound
from mql.families.iceberg.grouping import COUNT, GROUPS, GroupBy, Stages
from mql.families.iceberg.select import CannotPruneError, PlainSelect, parse
from mql.kernels.iceberg.model import Cells, Threshold
from mql.kernels.job import Array
from mql.wording import counted

_CELL = f"{PRIVATE}cell"
_GROWTH = 3
_TOO_LARGE = "the bottom-up search would not fit in memory_limit"


class Buc:
    def __init__(self, plain: PlainSelect, grouping: GroupBy, bound: Bound) -> None:
        self._plain, self._context, self._bound, self._sets = plain, plain.context, bound, grouping.sets
        if len(set(self._sets)) < len(self._sets):
            raise CannotPruneError("a grouping set is repeated")
        self._stages = stages = Stages(grouping, parse(self._context.database, f"FROM {GROUPS}"))
        self._result = grouping.spell(stages.select)
        self._key_names = grouping.sql(*grouping.keys).text
        self._aggregates = grouping.sql(*stages.aggregates.expressions) if stages.aggregates.names else None
        read = grouping.sql(*stages.keys.expressions, *stages.arguments.expressions)
        self._input = plain.rows(joined([read, bound.weight] if bound.weight else [read]))
        self._check_types()
        if not plain.source.placement.fits(self._input, growth=_GROWTH):
            raise CannotPruneError(_TOO_LARGE)

    def explain(self) -> None:
        step = self._context.step
        self._reading = step("read", "the keys, and the columns that aggregates use")
        self._pruning = step("a priori", f"the qualifying values of {self._key_names}")
        self._searching = step(
            "bottom-up", f"the groups that meet the bound, in {counted(len(self._sets), 'grouping set')}", method="BUC"
        )
        self._aggregating = step("aggregate", "the aggregates, HAVING and the select list, for those groups only")

    def run(self) -> Rows:
        with self._reading.timed():
            rows = self._context.database.run(self._input)
        self._reading.rows = len(rows)
        if not len(rows):  # The empty grouping set has a group even so.
            return self._context.database.run(self._plain.query())
        keys = rows.select(range(len(self._stages.keys.names)))
        arguments = rows.select(len(keys.columns) + at for at in range(len(self._stages.arguments.names)))
        weights = np.array(to_numpy(rows.table.columns[-1])) if self._bound.weight else np.empty(0)
        found = self._search(keys, Threshold(self._bound.rows, float(self._bound.least_weight), weights))
        with self._aggregating.timed():
            groups = self._context.workspace.view(self._groups(keys, arguments, found))
            result = self._context.database.run(f"WITH {GROUPS} AS ({groups}) ", self._result)
        self._aggregating.rows = len(result)
        return result

    def _search(self, keys: Rows, threshold: Threshold) -> list[Cells]:
        from mql.kernels.iceberg.buc import qualifying_codes, search

        job, codes = self._context.job, np.empty((len(keys.columns), len(keys)), np.int32)

        def encode(key: int) -> int:
            codes[key] = qualifying_codes(_numbered(keys.table.column(key)), threshold)
            return int(codes[key].max()) + 1

        with self._pruning.timed():
            self._pruning.rows = sum(job.map("counting values", encode, range(len(codes))))
        with self._searching.timed():
            try:
                found = search(job, codes, self._sets, threshold, with_members=bool(self._aggregates))
            except MemoryError:
                raise CannotPruneError(_TOO_LARGE) from None
        if frozenset() in self._sets:
            number, everything = self._sets.index(frozenset()), np.arange(len(keys) if self._aggregates else 1)
            found.append(Cells(np.array([number]), np.array([len(keys)]), everything[:1], everything))
        self._searching.rows = sum(len(cells.sets) for cells in found)
        return found

    def _groups(self, keys: Rows, arguments: Rows, found: Sequence[Cells]) -> Rows:
        stages = self._stages
        sets, counts, first_rows = (np.concatenate([cells[field] for cells in found]) for field in range(3))
        columns, arrays = [Column(COUNT, BIGINT)], [from_numpy(counts)]
        for at, name in enumerate(stages.keys.names):
            is_grouped = np.array([at in grouped for grouped in self._sets])
            columns.append(Column(name, keys.columns[at].type))
            arrays.append(keys.table.column(at).take(from_numpy(first_rows, is_grouped[sets])))
        for name, call in zip(stages.grouping_calls.names, stages.grouping_calls.expressions, strict=True):
            columns.append(Column(name, BIGINT))
            arrays.append(from_numpy(np.array([stages.grouping_value(call, grouped) for grouped in self._sets])[sets]))
        if self._aggregates:
            aggregated = self._aggregated(self._aggregates, arguments, found)
            columns += _renamed(aggregated.columns, stages.aggregates.names)
            arrays += aggregated.table.columns
        return Rows.of(columns, arrays)

    def _aggregated(self, aggregates: Query, arguments: Rows, found: Sequence[Cells]) -> Rows:
        """A row is in many cells, so only one task's copies of rows are made at a time."""
        database = self._context.database
        columns = [Column(_CELL, BIGINT), *_renamed(arguments.columns, self._stages.arguments.names)]
        values = [whole(column) for column in arguments.table.columns]
        results = []
        for cells in found:
            places = from_numpy(cells.members)
            numbers = from_numpy(np.repeat(np.arange(len(cells.counts)), cells.counts))
            members = Rows.of(columns, [numbers, *(value.take(places) for value in values)])
            with self._context.workspace.inner() as workspace:
                by_cell = f" FROM ({workspace.view(members)}) GROUP BY {_CELL} ORDER BY {_CELL} ASC"
                results.append(database.run("SELECT ", aggregates, by_cell))
        return Rows(results[0].columns, pa.concat_tables(result.table for result in results))

    def _check_types(self) -> None:
        """Arrow knows nothing of collations, and compares values by their bytes."""
        database = self._context.database
        kinds = [column.type for column in database.describe(self._input)]
        for kind in kinds[: len(self._stages.keys.names)]:
            if not _is_comparable(kind):
                raise CannotPruneError(f"the bottom-up search takes no key of type {kind.sql}")
        if any("VARCHAR" in kind.sql for kind in kinds):
            empty = self._context.workspace.table(self._input, " LIMIT 0")
            declared = f"SELECT sql ILIKE '%COLLATE%' FROM duckdb_tables() WHERE table_name = {literal(empty)}"
            if database.fetch(f"SELECT ({declared}) OR current_setting('default_collation') <> ''")[0][0]:
                raise CannotPruneError("the bottom-up search takes no text with a collation")


def _is_comparable(kind: SqlType) -> bool:
    return kind.is_number or kind.is_text or kind.is_dated or kind.id in ("boolean", "uuid", "blob", "time")


def _numbered(column: pa.ChunkedArray) -> Array:
    """A small number for each row, the same where SQL puts the values in one group."""
    if pa.types.is_signed_integer(column.type) and not column.null_count:
        least, most = pc.min_max(column).as_py().values()
        if most - least < len(column) // 8:
            return np.subtract(to_numpy(column), least, dtype=np.int64)
    elif pa.types.is_dictionary(column.type):
        column = whole(column).indices
    elif pa.types.is_floating(column.type):  # Zero and NaN have several forms.
        numbers = to_numpy(column)
        column = from_numpy(np.where(np.isnan(numbers), np.nan, numbers + 0.0), to_numpy(column.is_valid()))
    return dictionary_encoded(column, "encode")[0]


def _renamed(columns: Sequence[Column], names: Sequence[str]) -> list[Column]:
    return [Column(name, column.type) for name, column in zip(names, columns, strict=True)]

"""The two forms in which series are read: a list a row, or sorted rows of one point each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.context import Context
from mql.data.arrow import to_numpy
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.scratch import Scratch
from mql.data.types import Column
from mql.errors import Error, Span
from mql.families.similarity.collection import Collection
from mql.kernels.job import Array
from mql.wording import counted, listing


class Faults(NamedTuple):
    left_out: int
    # The keys and time of some rows that repeat a time, among which is the first.
    repeats: pa.Table

    def merged(self, other: "Faults") -> "Faults":
        return Faults(self.left_out + other.left_out, pa.concat_tables([self.repeats, other.repeats]))


class Lists(NamedTuple):
    """A row has the keys, the points and perhaps the times."""

    keys: Sequence[Column]

    def firsts(self, table: pa.Table) -> Array:
        return np.arange(len(table))

    def collection(self, table: pa.Table, is_piece: bool = False) -> Collection:
        points, *times = table.columns[len(self.keys) :]
        starts = np.append(0, np.cumsum(to_numpy(pc.list_value_length(points)), dtype=np.int64))
        values = np.concatenate([np.empty(0), *(to_numpy(chunk.flatten(), np.nan) for chunk in points.chunks)])
        keys = Rows(self.keys, table.select(range(len(self.keys))))
        return Collection(keys, starts, values, pc.list_flatten(times[0]) if times else None)


class Cells(NamedTuple):
    """A row has the keys, a time and a value. Once sorted and checked, it also says whether it begins a series."""

    keys: Sequence[Column]
    time: Column
    # The last so many keys are those of GROUP BY, which a row needs. Those of PARTITION BY may be NULL.
    required: int
    # For messages: the names of what a row needs, and the clause that orders the rows.
    needs: str
    span: Span

    def ordered(self, rows: Query) -> Query:
        """Sorting spills, where gathering each series into a list would not."""
        keys = [f"k{at}" for at in range(len(self.keys))]
        begins = " OR ".join(["row_number() OVER () = 1", *(f"{k} IS DISTINCT FROM lag({k}) OVER ()" for k in keys)])
        placed = " AND ".join(f"{name} IS NOT NULL" for name in (*keys[len(keys) - self.required :], "t"))
        return Query(
            f"SELECT *, {begins} AS begins, t = lag(t) OVER () AS same, {placed} AS placed FROM (FROM (",
            rows,
            f") AS cells({', '.join([*keys, 't', 'v'])})",
            f" ORDER BY {', '.join(f'{name} ASC NULLS LAST' for name in (*keys, 't'))})",
        )

    def checked(self, ordered: pa.Table) -> tuple[pa.Table, Faults]:
        placed = ordered.filter(ordered["placed"]) if ordered["placed"].combine_chunks().false_count else ordered
        repeats = np.flatnonzero(to_numpy(placed["same"]) & ~to_numpy(placed["begins"]))[:1]
        named = Rows([*self.keys, self.time], placed.select(range(len(self.keys) + 1))).take(repeats)
        return placed.drop_columns(["same", "placed"]), Faults(len(ordered) - len(placed), named.table)

    def report(self, context: Context, faults: Faults) -> None:
        if faults.left_out:
            context.note(f"left out {counted(faults.left_out, 'row')} whose {self.needs} is NULL")
        if len(faults.repeats):
            raise self._repeated(context.workspace, Rows([*self.keys, self.time], faults.repeats))

    def firsts(self, table: pa.Table) -> Array:
        return np.flatnonzero(to_numpy(table["begins"]))

    def collection(self, table: pa.Table, is_piece: bool = False) -> Collection:
        firsts = np.zeros(1, np.int64) if is_piece else self.firsts(table)
        keys = Rows(self.keys, table.select(range(len(self.keys))))
        values = np.require(to_numpy(table["v"], np.nan), requirements="W")
        return Collection(keys.take(firsts), np.append(firsts, len(table)), values, table["t"])

    def _repeated(self, scratch: Scratch, repeats: Rows) -> Error:
        first = f"FROM ({scratch.view(repeats)}) ORDER BY ALL ASC NULLS LAST LIMIT 1"
        ((*key, time),) = scratch.database.fetch(f"SELECT COLUMNS(*)::VARCHAR FROM ({first})")
        where = f"the series {listing(map(str, key))}" if key else "the series"
        hint = "add the key that tells the rows apart to GROUP BY, or combine them in a subquery"
        return Error(f"{self.time.name} {time} is repeated in {where}", hint, self.span)


Layout = Lists | Cells

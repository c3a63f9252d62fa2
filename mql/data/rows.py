"""A finished table: Arrow data with the SQL types that it stands for, as DuckDB's relations give it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy
from mql.data.failures import translated
from mql.data.query import quoted
from mql.data.types import Column, SqlType

if TYPE_CHECKING:
    import pandas


_BATCH = 10_000
# Arrow marks a VARIANT on its field, which an array does not carry. Unmarked, DuckDB would read it as a struct.
_VARIANT = {"ARROW:extension:name": "arrow.parquet.variant", "ARROW:extension:metadata": ""}


@dataclass(frozen=True)
class Rows:
    columns: Sequence[Column]
    table: pa.Table

    @staticmethod
    def of(columns: Sequence[Column], arrays: Sequence[pa.Array | pa.ChunkedArray]) -> "Rows":
        fields = [
            pa.field(name, array.type, metadata=_VARIANT if kind.id == "variant" else None)
            for (name, kind), array in zip(columns, arrays, strict=True)
        ]
        return Rows(columns, pa.Table.from_arrays(list(arrays), schema=pa.schema(fields)))

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def slice(self, start: int, length: int | None = None) -> "Rows":
        return Rows(self.columns, self.table.slice(min(start, len(self)), length and min(length, len(self))))

    def select(self, places: Iterable[int]) -> "Rows":
        places = list(places)
        return Rows([self.columns[at] for at in places], self.table.select(places))

    def take(self, rows: Any) -> "Rows":
        """The rows at the places in a numpy array."""
        return Rows(self.columns, self.table.take(from_numpy(rows)))

    def numbered(self) -> pa.Table:
        """The data under names that are sure to differ, for `select_list` to read."""
        return self.table.rename_columns([f"c{at}" for at in range(len(self.columns))])

    def select_list(self, for_display: bool = False) -> str:
        """SQL that gives the columns of `numbered` their names and types again."""
        selected = []
        for at, (name, kind) in enumerate(self.columns):
            value = f"c{at}" if kind.is_native else f"CAST(c{at} AS {kind.sql})"
            value += f" COLLATE {kind.collation}" if kind.collation else ""
            selected.append(f"{f'CAST({value} AS {kind.for_display})' if for_display else value} AS {quoted(name)}")
        return ", ".join(selected)

    def tuples(self, for_display: bool = False) -> Iterator[tuple[Any, ...]]:
        if all(column.type.is_native for column in self.columns):
            for batch in self.table.to_batches(_BATCH):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
            return
        with self._relation(for_display) as relation:
            yield from relation.iter_rows()

    def frame(self) -> "pandas.DataFrame":
        if not self.columns:
            return self.table.to_pandas()
        with self._relation() as relation:
            wide = [at for at, (_, kind) in enumerate(self.columns) if any(map(_is_wide_whole, kind.leaves))]
            if not wide:
                return relation.df()
            # DuckDB would make doubles of these. Those that are too long for int64 become Python's own numbers.
            values, objects = [f"#{at + 1}" for at in range(len(self.columns))], {}
            for at in wide:
                kind = self.columns[at].type
                narrow = kind.with_leaves(lambda leaf: "BIGINT" if _is_wide_whole(leaf) else leaf.sql)
                try:
                    relation.aggregate(f"count(CAST({values[at]} AS {narrow}))").fetchall()
                    values[at] = f"CAST({values[at]} AS {narrow})"
                except duckdb.ConversionException:
                    whole = kind.with_leaves(lambda leaf: "HUGEINT" if leaf.sql == "DECIMAL(38,0)" else leaf.sql)
                    objects[at] = [value for (value,) in relation.project(f"CAST({values[at]} AS {whole})").fetchall()]
                    values[at] = "NULL"
            names = (quoted(name) for name, _ in self.columns)
            frame = relation.project(", ".join(map(" AS ".join, zip(values, names, strict=True)))).df()
            for at, cells in objects.items():
                frame.isetitem(at, np.fromiter(cells, object, len(cells)))
            return frame

    @contextmanager
    def _relation(self, for_display: bool = False) -> Iterator[Any]:
        # A connection of its own, since a result outlives its database.
        with translated(), duckdb.connect(config={"enable_external_access": False}) as connection:
            for field in self.table.schema:
                if getattr(field.type, "tz", None):
                    connection.execute("SET TimeZone = $1", [field.type.tz])
            connection.register("result", self.numbered())
            yield connection.sql(f"SELECT {self.select_list(for_display)} FROM result")


def _is_wide_whole(kind: SqlType) -> bool:
    """As sum() gives of BIGINT, and as Parquet holds that."""
    return kind.id in ("hugeint", "uhugeint", "bignum") or (kind.id == "decimal" and not kind.scale)


NO_ROWS = Rows.of([], [])


def rows_of(relation: Any) -> Rows:
    columns = columns_of(relation)
    return Rows(columns, in_transit(relation).to_arrow_table().rename_columns([column.name for column in columns]))


def in_transit(relation: Any) -> Any:
    kinds = [column.type for column in columns_of(relation)]
    if all(kind.in_transit == kind.sql for kind in kinds):
        return relation
    return relation.project(", ".join(f"CAST(#{at} AS {kind.in_transit})" for at, kind in enumerate(kinds, 1)))


def columns_of(relation: Any) -> list[Column]:
    return [Column(name, SqlType.of(kind)) for name, kind in zip(relation.columns, relation.types, strict=True)]

"""A finished table: Arrow data with the SQL types that it stands for, as DuckDB's relations give it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, compress, count
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, taken, to_numpy, to_python
from mql.data.failures import translated
from mql.data.opening import isolated
from mql.data.query import quoted
from mql.data.types import BIGINT, Column, SqlType

Outcome = TypeVar("Outcome")

_BATCH = 1 << 15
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
        return Rows(self.columns, taken(self.table, rows))

    def distinct_names(self) -> list[str]:
        """For a frame. A repeated name gets a number, as in DuckDB."""
        taken: dict[str, str] = {}
        for name, _ in self.columns:
            new, number = name, 0
            while new.lower() in taken:
                number += 1
                new = f"{name}_{number}"
            taken[new.lower()] = new
        return list(taken.values())

    def numbered(self) -> pa.Table:
        """The data under names that are sure to differ, for `select_list` to read."""
        return self.table.rename_columns([f"c{at}" for at in range(len(self.columns))])

    def select_list(self, types: Sequence[str] = ()) -> str:
        """SQL that gives the columns of `numbered` their names and types again, and then casts them to `types`."""
        selected = []
        for at, (name, kind) in enumerate(self.columns):
            value = f"c{at}" if kind.is_native else f"CAST(c{at} AS {kind.sql})"
            value += f" COLLATE {kind.collation}" if kind.collation else ""
            selected.append(f"{f'CAST({value} AS {types[at]})' if types else value} AS {quoted(name)}")
        return ", ".join(selected)

    def map_columns(self, work: Callable[[pa.ChunkedArray, SqlType], Outcome]) -> list[Outcome]:
        return [work(values, kind) for (_, kind), values in zip(self.columns, self.table.columns, strict=True)]

    def tuples(self, for_display: bool = False) -> Iterator[tuple[Any, ...]]:
        return chain.from_iterable(self._batches_of_tuples(for_display))

    def _batches_of_tuples(self, for_display: bool = False) -> Iterator[list[tuple[Any, ...]]]:
        is_foreign = [not kind.is_native for _, kind in self.columns]
        for start in range(0, len(self), _BATCH):
            batch = self.slice(start, _BATCH)
            foreign = batch.select(compress(count(), is_foreign))._python_columns(for_display)
            columns = [
                next(foreign) if asks_duckdb else to_python(values)
                for asks_duckdb, values in zip(is_foreign, batch.table.columns, strict=True)
            ]
            yield list(zip(*columns, strict=True))

    def places_in_order(self, descending: bool, offset: int, limit: int) -> Any:
        """Of some rows, when the only column is sorted with NULLs last and ties as they stand."""
        columns = [Column("key", self.columns[0].type), Column("place", BIGINT)]
        with Rows.of(columns, [self.table[0], from_numpy(np.arange(len(self)))]).relation() as rows:
            first = rows.order(f"key {'DESC' if descending else 'ASC'} NULLS LAST, place").limit(limit, offset)
            return to_numpy(first.to_arrow_table()["place"])

    def displayable(self) -> "Rows":
        """With DuckDB's own text for dates, intervals and the like. The columns keep their SQL types."""
        arrays, foreign = self.table.columns, [at for at, (_, kind) in enumerate(self.columns) if not kind.is_native]
        if not foreign:
            return self
        texts = self.select(foreign).cast([self.columns[at].type.for_display for at in foreign])
        for at, values in zip(foreign, texts.columns, strict=True):
            arrays[at] = values
        return Rows(self.columns, pa.Table.from_arrays(arrays, self.table.column_names))

    def cast(self, types: Sequence[str]) -> pa.Table:
        with self.relation(types) as relation:
            return in_transit(relation).to_arrow_table()

    @contextmanager
    def relation(self, types: Sequence[str] = ()) -> Iterator[Any]:
        """The rows in a DuckDB other than their own, since a result outlives its database."""
        with translated(), isolated() as connection:
            for field in self.table.schema:
                if getattr(field.type, "tz", None):
                    connection.execute("SET SESSION TimeZone = $1", [field.type.tz])
            yield connection.from_arrow(self.numbered()).project(self.select_list(types))

    def _python_columns(self, for_display: bool) -> Iterator[Sequence[Any]]:
        with self.relation([kind.for_display for _, kind in self.columns] if for_display else ()) as relation:
            rows = relation.fetchall()
        yield from zip(*rows, strict=True)


NO_ROWS = Rows.of([], [])


def rows_of(relation: Any, chunk_rows: int = 0) -> Rows:
    columns, relation = columns_of(relation), in_transit(relation)
    table = relation.to_arrow_reader(chunk_rows).read_all() if chunk_rows else relation.to_arrow_table()
    return Rows(columns, table.rename_columns([column.name for column in columns]))


def in_transit(relation: Any) -> Any:
    columns = columns_of(relation)
    if all(kind.in_transit == kind.sql for _, kind in columns):
        return relation
    casts = (f"CAST(#{at} AS {kind.in_transit}) AS {quoted(name)}" for at, (name, kind) in enumerate(columns, 1))
    return relation.project(", ".join(casts))


def columns_of(relation: Any) -> list[Column]:
    return [Column(name, SqlType.of(kind)) for name, kind in zip(relation.columns, relation.types, strict=True)]

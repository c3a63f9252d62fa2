"""Figures about a source's columns that take bounded memory, and are the same wherever its rows lie."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from operator import or_
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import to_numpy
from mql.data.database import Database
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import Column
from mql.inputs.source import shards_of
from mql.kernels.job import Array

if TYPE_CHECKING:
    from mql.inputs.source import Source

Summary = TypeVar("Summary")

_STAGE = "looking at the columns"


class ColumnStatistics:
    """Over the columns of a query. Close it to free what Spark has stored."""

    def __init__(self, source: "Source", query: Query) -> None:
        self._database, self._query = source.context.database, query
        # On one machine DuckDB streams these queries by itself.
        self._shards = shards_of(source, query, growth=4) if source.on_spark else None

    def close(self) -> None:
        if self._shards:
            self._shards.release()

    def figures(self, sums: Sequence[str], greatest: Sequence[str] = ()) -> list[Any]:
        """Aggregates over parts of the rows: first those that add up, then those of which the greatest counts."""
        select_list, added = ", ".join([*sums, *greatest]), len(sums)

        def merge(*both: Sequence[Any]) -> list[Any]:
            known = [[one for one in pair if one is not None] for pair in zip(*both, strict=True)]
            return [sum(pair) if at < added else max(pair, default=None) for at, pair in enumerate(known)]

        return self._fold(lambda database, rows: list(database.fetch(f"SELECT {select_list} FROM ", rows)[0]), merge)

    def any(self, condition: str) -> bool:
        """Whether some row meets the condition."""
        return self._fold(
            lambda database, rows: bool(database.fetch("FROM ", rows, f" WHERE {condition} LIMIT 1")), or_
        )

    def sampled(self, shares: Sequence[tuple[str, float]]) -> list[tuple[int, int]]:
        """For each column, that share of its values is drawn by hash: how many values, and how many rows hold them."""

        def draw(database: Database, rows: Query) -> list[tuple[Array, int]]:
            return [_hashes(database, rows, value, min(int(share * 2**64), 2**64 - 1)) for value, share in shares]

        def merge(*both: list[tuple[Array, int]]) -> list[tuple[Array, int]]:
            return [(np.union1d(one[0], other[0]), one[1] + other[1]) for one, other in zip(*both, strict=True)]

        return [(len(hashes), rows) for hashes, rows in self._fold(draw, merge)] if shares else []

    def distinct(self, value: str, most: int) -> tuple[int, int | None]:
        """How many rows have a value, and how many values there are; None if more than `most`."""
        rows, roughly = self.figures([f"count({value})"], [f"approx_count_distinct({value})"])
        if roughly > 10 * most:
            return rows, None
        hashes = self._fold(
            lambda database, rows: _hashes(database, rows, value, 2**64 - 1)[0],
            lambda one, other: np.union1d(one, other)[: most + 1],
        )
        return rows, len(hashes) if len(hashes) <= most else None

    def rises(self, value: str) -> bool:
        """Whether every row has a value, and one above that of the row before."""

        def ends(database: Database, rows: Query) -> tuple[Any, ...]:
            steps = f"(SELECT {value} AS own, lag({value}) OVER () AS before FROM "
            falls = "count_if(own IS NULL OR own <= before)"
            return database.fetch(f"SELECT {falls}, min(own), max(own) FROM {steps}", rows, ")")[0]

        if self._shards is None:
            parts = [ends(self._database, Query("(", self._query, ")"))]
        else:
            parts = self._shards.scan(_STAGE, _on_shard(ends, self._shards.columns))
        spans = [(least, greatest) for _, least, greatest in parts if least is not None]
        return not any(falls for falls, _, _ in parts) and all(one[1] < other[0] for one, other in pairwise(spans))

    def _fold(
        self, work: Callable[[Database, Query], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        if self._shards is None:
            return work(self._database, Query("(", self._query, ")"))
        return self._shards.fold(_STAGE, _on_shard(work, self._shards.columns), merge)


def _on_shard(
    work: Callable[[Database, Query], Summary], columns: Sequence[Column]
) -> Callable[[Workspace, pa.Table], Summary]:
    return lambda site, table: work(site.database, Query(f"({site.view(Rows(columns, table))})"))


def _hashes(database: Database, rows: Query, value: str, highest: int) -> tuple[Array, int]:
    drawn = f" WHERE {value} IS NOT NULL AND hash({value}) <= {highest}::UBIGINT GROUP BY 1"
    hashes, counts = database.run(f"SELECT hash({value}), count(*) FROM ", rows, drawn).table.columns
    return to_numpy(hashes), int(to_numpy(counts).sum())

"""PARTITION BY: one query reads every partition, each is mined by itself, and their keys lead the result."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import chained, from_numpy, to_numpy
from mql.data.query import Piece, Query
from mql.data.rows import NO_ROWS, Rows
from mql.data.scratch import Scratch
from mql.data.types import BIGINT, Column
from mql.execution.dataset import Dataset
from mql.inputs.ranking import rank_rows
from mql.inputs.source import Field, Selection, Source, beside
from mql.kernels.bounds import bounds_of, bounds_of_kept
from mql.kernels.job import Array
from mql.wording import element_text, listing


class Partitions(NamedTuple):
    """Without PARTITION BY there is one partition, and it has no keys."""

    keys: Rows
    # Partition p is the rows from bounds[p] up to bounds[p + 1] of what was read.
    bounds: Sequence[int]

    def where(self, keep: Array) -> "Partitions":
        """After some rows are left out. A partition goes with its last row."""
        bounds = bounds_of_kept(keep, self.bounds)
        if not self.keys.columns:
            return Partitions(self.keys, bounds.tolist())
        return Partitions(self.keys.take(np.flatnonzero(np.diff(bounds))), np.unique(bounds).tolist())

    def named(self, source: Source, number: int) -> str:
        """A partition's keys, for a message."""
        (values,) = self.keys.slice(number, 1).tuples(for_display=True)
        pairs = zip(source.partition.columns, values, strict=True)
        return listing(f"{column.name} = {element_text(value)}" for column, value in pairs)

    def lead(self, sizes: Sequence[int]) -> list[pa.ChunkedArray]:
        """The keys for a result that has so many rows for each partition in turn."""
        if not self.keys.columns:
            return []
        return list(self.keys.table.take(from_numpy(np.repeat(np.arange(len(sizes)), sizes))).columns)

    def gather(self, source: Source, columns: Sequence[Column], results: Sequence[Sequence[pa.Array]]) -> Rows:
        """One result, in all its `columns`, from each partition's own arrays."""
        if not results:
            return source.context.database.no_rows(columns)
        arrays = [chained(parts) for parts in zip(*results, strict=True)]
        return Rows.of(columns, [*self.lead([len(result[0]) for result in results]), *arrays])


def with_partition_keys(source: Source, own: Sequence[Column]) -> list[Column]:
    return [*beside(source.partition.columns, own, source.context), *own]


class PassedOn(NamedTuple):
    """For a result that is the source's rows with columns added."""

    # To be selected under the prefix `source`.
    selection: Selection
    # Its fields, less those that lead the result as partition keys.
    fields: Sequence[Field]
    columns: Sequence[Column]


def pass_on(source: Source, own: Sequence[Column]) -> PassedOn:
    everything = source.named(source.columns)
    kept = [field for field in everything.fields("source") if field.name.lower() not in source.partition_names]
    theirs = beside([Column(field.name, field.type) for field in kept], own, source.context)
    return PassedOn(everything, kept, with_partition_keys(source, [*theirs, *own]))


def key_aliases(source: Source) -> list[str]:
    return [field.alias for field in source.partition.fields("part")]


def read_partitioned(source: Source, select_list: str, rows: Piece, order: str = "") -> tuple[Partitions, Rows]:
    """`rows` must have the fields of `source.partition`, under the prefix `part`."""
    return read_by_keys(source.context.workspace, key_aliases(source), select_list, rows, order)


def read_by_keys(
    site: Workspace, keys: Sequence[str], select_list: str, rows: Piece, order: str = "", chunk_rows: int = 0
) -> tuple[Partitions, Rows]:
    """Within a partition, the rows are in `order`, or else as they came."""
    query = Query(f"SELECT {', '.join([select_list, *keys])} FROM ", rows, f" ORDER BY {order}" if order else "")
    found = site.database.run(query, chunk_rows=chunk_rows)
    if not keys:
        return Partitions(NO_ROWS, [0, len(found)]), found
    count = len(found.columns) - len(keys)
    partitions, places = sorted_by_keys(site, found.select(range(count, len(found.columns))), rows)
    return partitions, found.select(range(count)).take(places)


def sorted_by_keys(site: Workspace, keys: Rows, origin: Piece = "") -> tuple[Partitions, Array]:
    """The partitions, and the places of their rows in turn."""
    ranked = rank_rows(site, keys, origin)
    return Partitions(ranked.keys, bounds_of(np.bincount(ranked.ranks)).tolist()), ranked.order()


def partition_numbers(scratch: Scratch, rows: pa.Table, keys: Rows) -> Array:
    """The place among the keys of each row, whose first columns are its own."""
    numbers = np.zeros(len(rows), np.int32)
    if not keys.columns:
        return numbers
    columns = [Column(f"k{at}", kind) for at, (_, kind) in enumerate(keys.columns)]

    def numbered(table: pa.Table) -> str:
        arrays = [*table.columns[: len(columns)], from_numpy(np.arange(len(table)))]
        return scratch.view(Rows.of([*columns, Column("place", BIGINT)], arrays))

    same = " AND ".join(f"r.{name} IS NOT DISTINCT FROM k.{name}" for name, _ in columns)
    join = f"SELECT r.place, k.place FROM ({numbered(rows)}) r JOIN ({numbered(keys.table)}) k ON {same}"
    places, found = map(to_numpy, scratch.database.run(join).table.columns)
    numbers[places] = found
    return numbers


def with_first_value(table: pa.Table) -> pa.Table:
    """The rows whose first column is not NULL."""
    return table.filter(table.column(0).is_valid()) if table.column(0).null_count else table


class PartitionKeys(NamedTuple):
    """The partitions of a Dataset's rows."""

    # The last columns of each block. There are none if the partitions are slices of the rows.
    columns: Sequence[Column]
    partitions: Partitions

    @staticmethod
    def single(size: int) -> "PartitionKeys":
        return PartitionKeys([], Partitions(NO_ROWS, [0, size]))

    def numbers(self, site: Workspace, table: pa.Table) -> Array:
        """Each row's partition."""
        keys = range(table.num_columns - len(self.columns), table.num_columns)
        return partition_numbers(site, table.select(keys), Rows(self.columns, self.partitions.keys.table))


def find_partitions(source: Source, dataset: Dataset, needs_first: bool = False) -> tuple[Dataset, PartitionKeys, int]:
    """For rows that end with the source's keys. Gives the dataset to go on with, its partitions, and the rows read.

    With `needs_first`, a row whose first column is NULL counts for no key, and may be dropped.
    """
    keys, stage = key_aliases(source), "listing partitions"

    def narrow(table: pa.Table) -> pa.Table:
        return with_first_value(table) if needs_first else table

    def sort(site: Workspace, rows: Query) -> tuple[pa.Table, tuple[PartitionKeys, int]]:
        partitions, found = read_by_keys(site, keys, f"* EXCLUDE ({', '.join(keys)})" if keys else "*", rows)
        if len(kept := narrow(found.table)) < len(found):
            partitions = partitions.where(to_numpy(found.table.column(0).is_valid()))
        return kept, (PartitionKeys([], partitions), len(found))

    def survey() -> tuple[PartitionKeys, int]:
        size, count, workspace = sum(dataset.sizes), len(keys), source.context.workspace
        if not keys:
            return PartitionKeys.single(size), size
        columns = [Column(f"k{at}", kind) for at, (_, kind) in enumerate(dataset.columns[-count:])]
        names = ", ".join(name for name, _ in columns)

        def count_keys(site: Workspace, table: pa.Table) -> pa.Table:
            view = site.view(Rows.of(columns, narrow(table).columns[-count:]))
            return site.database.run(f"SELECT {names}, count(*) AS n FROM ({view}) GROUP BY {names}").table

        counts = dataset.fold(stage, count_keys, lambda *both: pa.concat_tables(both))
        view = workspace.view(Rows([*columns, Column("n", BIGINT)], counts))
        order = ", ".join(f"{name} ASC NULLS LAST" for name, _ in columns)
        found = workspace.database.run(
            f"SELECT {names}, sum(n)::BIGINT FROM ({view}) GROUP BY {names} ORDER BY {order}"
        )
        bounds = bounds_of(to_numpy(found.table.column(count))).tolist()
        return PartitionKeys(columns, Partitions(found.select(range(count)), bounds)), size

    blocks, summary = dataset.sort_or_survey(stage, sort, survey)
    return blocks, *summary


def rows_by_number(numbers: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1, append=-1)).tolist()
    return ((int(numbers[order[start]]), order[start:stop]) for start, stop in pairwise(starts))

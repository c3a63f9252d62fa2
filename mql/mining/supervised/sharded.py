"""Examples that do not fit in memory, or that lie on Spark. They answer as `Examples` do, a shard at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy
from mql.execution.dataset import Dataset, Merge, by_place
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import Encode, Examples
from mql.mining.supervised.folds import FOLD, LARGE_TABLE, Folds
from mql.mining.supervised.schema import Codes, Schema

Summary = TypeVar("Summary")

# The working memory for a byte of rows as they are read.
GROWTH = 4
_DEALING = "dealing rows into folds"


@dataclass(frozen=True)
class ExampleShards:
    schema: Schema
    shards: Dataset
    size: int
    decode: Callable[[pa.Table], Examples]

    def __len__(self) -> int:
        return self.size

    def fold(self, job: Job, stage: str, work: Callable[[Job, Examples], Summary], merge: Merge[Summary]) -> Summary:
        decode = self.decode
        return self.shards.fold(stage, lambda site, table: work(site.job, decode(table)), merge)

    def narrowed(self, job: Job) -> "ExampleShards":
        decode = self.decode
        codes = self.fold(job, "listing categories", lambda _, some: some.codes_in_use(), _united)
        return ExampleShards(self.schema.within(codes), self.shards, self.size, lambda rows: decode(rows).within(codes))

    def stored(self, job: Job, encode: Encode, row_bytes: float, folds: tuple[int, int] | None) -> Dataset:
        if folds:
            return self._in_folds(job, encode, row_bytes, *folds)[0]
        decode = self.decode
        return self.shards.kept("encoding rows", lambda site, table: (encode(site.job, decode(table)), 0), max)[0]

    def splits(self, job: Job, number: int, seed: int) -> Iterator[tuple["ExampleShards", "ExampleShards"]]:
        schema = self.schema
        shards, sizes = self._in_folds(job, _as_table, GROWTH * 8 * (len(schema.attributes) + 2), number, seed)
        for fold, size in enumerate(sizes.tolist()):
            others, own = (partial(_from_table, schema, fold, is_held) for is_held in (False, True))
            yield ExampleShards(schema, shards, self.size - size, others), ExampleShards(schema, shards, size, own)
        shards.release()

    def _in_folds(self, job: Job, encode: Encode, row_bytes: float, number: int, seed: int) -> tuple[Dataset, Array]:
        """Also the rows in each fold."""
        decode, count, folds = (
            self.decode,
            math.ceil(self.size * row_bytes / self.shards.capacity),
            Folds(number, self.size),
        )
        if self.size < LARGE_TABLE:
            keys = self.fold(job, _DEALING, lambda _, some: some.fold_keys(seed), partial(np.append, axis=1))
            folds = Folds.ranked(number, *keys)

        def deal(site: Workspace, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
            hashes = (examples := decode(table)).hashes(seed)
            rows = encode(site.job, examples).append_column(FOLD, from_numpy(hashes))
            return by_place(rows, folds.homes(hashes, count), count)

        def numbered(_: Workspace, table: pa.Table) -> tuple[pa.Table, Array]:
            own = folds.of_rows(to_numpy(table[FOLD]))
            rows = table.drop_columns(FOLD).combine_chunks().append_column(FOLD, from_numpy(own))
            return rows, np.bincount(own, minlength=number)

        return self.shards.rearranged(_DEALING, deal, count).replaced(_DEALING, numbered, add)


def _united(some: Codes, others: Codes) -> Codes:
    return {at: np.union1d(some[at], others[at]) for at in some}


def _as_table(_: Job, examples: Examples) -> pa.Table:
    return pa.table({f"c{at}": from_numpy(column) for at, column in enumerate([*examples.values, examples.targets])})


def _from_table(schema: Schema, fold: int, is_held: bool, table: pa.Table) -> Examples:
    *columns, targets, folds = map(to_numpy, table.columns)
    rows = np.flatnonzero((folds == fold) == is_held)
    values = np.empty((len(columns), len(rows)))
    for at, column in enumerate(columns):
        values[at] = column[rows]
    return Examples(schema, values, targets[rows])

"""The rows that a model learns from: a block of them as arrays, and all of them as a `TrainingSet`."""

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
from mql.execution.dataset import Dataset, MemoryDataset, Merge
from mql.kernels.job import Array, Job
from mql.mining.supervised.folds import Folds, home_blocks
from mql.mining.supervised.schema import CLASSES, Codes, Schema

Summary = TypeVar("Summary")
Decode = Callable[[Workspace, pa.Table], "Examples"]
Encode = Callable[[Job, "Examples"], pa.Table]

# The working memory for a byte of rows as they are read.
GROWTH = 4
# The column of an encoded table that has each row's fold.
FOLD = "fold"
_ABSENT = "absent"
_HASHED_AT_ONCE = 1 << 16
_ASSIGNING = "assigning rows to folds"


@dataclass(frozen=True)
class Examples:
    """Rows that are in memory together."""

    schema: Schema
    # values[attribute, row], as `Attribute` describes.
    values: Array
    # Each row's class as an int32, or its value as a finite double.
    targets: Array

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Array | slice) -> "Examples":
        return Examples(self.schema, np.ascontiguousarray(self.values[:, rows]), self.targets[rows])

    def codes_in_use(self) -> Codes:
        codes = {
            at: np.unique(self.values[span][~np.isnan(self.values[span])]).astype(np.int64)
            for at, span in enumerate(self.schema.spans)
            if self.schema.attributes[at].is_category
        }
        return codes | {CLASSES: np.unique(self.targets)} if self.schema.class_count else codes

    def within(self, codes: Codes, schema: Schema) -> "Examples":
        """Numbered again for a schema that has only the categories and classes with these codes."""
        values, targets = self.values.copy(), self.targets
        for at in codes.keys() - {CLASSES}:
            own = values[self.schema.spans[at].start]
            known = ~np.isnan(own)
            own[known] = np.searchsorted(codes[at], own[known])
        if CLASSES in codes:
            targets = np.searchsorted(codes[CLASSES], targets).astype(np.int32)
        return Examples(schema, values, targets)

    def hashes(self, seed: int) -> Array:
        from mql.kernels.sketches import row_hashes

        return row_hashes(self.values, self.targets, seed)

    def hashes_on_threads(self, job: Job, stage: str, seed: int) -> Array:
        """The same, a run of rows at a time, which stays in the cache from one column to the next."""
        hashes = np.empty(len(self), np.uint64)

        def hash_run(start: int) -> None:
            rows = slice(start, start + _HASHED_AT_ONCE)
            hashes[rows] = Examples(self.schema, self.values[:, rows], self.targets[rows]).hashes(seed)

        job.map(stage, hash_run, range(0, len(self), _HASHED_AT_ONCE))
        return hashes

    def shuffled(self, job: Job, seed: int) -> "Examples":
        """In an order that is as good as random, but depends only on the rows' values. Equal rows are neighbours."""
        return job.run("shuffling rows", lambda: self.take(np.argsort(self.hashes(seed))))

    def fold_keys(self, seed: int) -> Array:
        """Two arrays in one: the rows' hashes, and their classes."""
        classes = self.targets if self.schema.class_count else np.zeros(len(self))
        return np.array([self.hashes(seed), classes.astype(np.uint64)])


def unit_of(values: Array) -> float:
    """A power of two that brings the values within 2 of 0, where their squares cannot overflow."""
    return math.ldexp(0.5, math.frexp(np.abs(values).max())[1])


class TrainingSet:
    """All the examples for one model, which a learner reads in passes over their blocks."""

    def __init__(self, schema: Schema, dataset: Dataset, size: int, decode: Decode) -> None:
        self.schema, self._dataset, self._size, self._decode = schema, dataset, size, dataset.cached(decode)

    @staticmethod
    def of(site: Workspace, examples: Examples) -> "TrainingSet":
        """Of one block, which is decoded already. So its table needs no more than the targets."""
        dataset = MemoryDataset(site, [pa.table({"target": from_numpy(examples.targets)})])
        return TrainingSet(examples.schema, dataset, len(examples), lambda *_: examples)

    def __len__(self) -> int:
        return self._size

    def only_block(self) -> Examples:
        """For a learner that has asked for all its rows in memory."""
        (examples,) = self._dataset.scan("reading rows", self._decode)
        return examples

    def fold(self, stage: str, work: Callable[[Job, Examples], Summary], merge: Merge[Summary]) -> Summary:
        decode = self._decode
        return self._dataset.fold(stage, lambda site, block: work(site.job, decode(site, block)), merge)

    def narrowed(self) -> "TrainingSet":
        """With a schema that has only the categories and classes of these rows."""
        decode, codes = self._decode, self.fold("listing categories", lambda _, some: some.codes_in_use(), _united)
        schema = self.schema.within(codes)
        return TrainingSet(
            schema, self._dataset, self._size, lambda site, block: decode(site, block).within(codes, schema)
        )

    def encoded(self, encode: Encode, row_bytes: float, folds: tuple[int, int] | None) -> Dataset:
        """In another form, which needs so much working memory. Given their number and seed, the folds are added."""
        if folds:
            return self._with_folds(encode, row_bytes, *folds)[0]
        decode = self._decode
        return self._dataset.map_blocks(
            "encoding rows", lambda site, block: (encode(site.job, decode(site, block)), 0), max
        )[0]

    def splits(self, number: int, seed: int) -> Iterator[tuple["TrainingSet", "TrainingSet"]]:
        """For each fold: the other rows, and its own."""
        schema = self.schema
        dataset, sizes = self._with_folds(_as_table, GROWTH * 8 * (schema.width + 2), number, seed)
        for fold, size in enumerate(sizes.tolist()):
            others, own = (partial(_from_table, schema, fold, is_held) for is_held in (False, True))
            yield TrainingSet(schema, dataset, self._size - size, others), TrainingSet(schema, dataset, size, own)
        dataset.release()

    def _with_folds(self, encode: Encode, row_bytes: float, number: int, seed: int) -> tuple[Dataset, Array]:
        """The encoded rows with a column of their folds, and the number of rows in each fold."""
        all_keys = partial(self.fold, _ASSIGNING, lambda _, some: some.fold_keys(seed), partial(np.append, axis=1))
        decode, folds = self._decode, Folds.of(number, self._size, all_keys)
        count = math.ceil(self._size * row_bytes / self._dataset.capacity)
        is_in_parts = self._dataset.block_count > 1

        def with_hashes(site: Workspace, block: pa.Table) -> pa.Table:
            examples = decode(site, block)
            hashes, rows = examples.hashes_on_threads(site.job, _ASSIGNING, seed), encode(site.job, examples)
            if is_in_parts:
                hashes, absent = site.job.run(_ASSIGNING, partial(folds.spread, hashes))
                rows = rows.append_column(_ABSENT, from_numpy(absent.astype(np.int32)))
            return rows.append_column(FOLD, from_numpy(hashes))

        def assign(site: Workspace, rows: pa.Table) -> tuple[pa.Table, Array]:
            added = [FOLD, _ABSENT] if is_in_parts else [FOLD]
            own = site.job.run(_ASSIGNING, lambda: folds.of_rows(*(to_numpy(rows[name]) for name in added)))
            rows = rows.drop_columns(added).combine_chunks().append_column(FOLD, from_numpy(own))
            return rows, np.bincount(own, minlength=number)

        def homes(rows: pa.Table) -> Array:
            return home_blocks(to_numpy(rows[FOLD]), count)

        return self._dataset.map_regrouped(_ASSIGNING, with_hashes, homes, count, assign, add)


def _united(some: Codes, others: Codes) -> Codes:
    return {at: np.union1d(some[at], others[at]) for at in some}


def _as_table(_: Job, examples: Examples) -> pa.Table:
    return pa.table({f"c{at}": from_numpy(column) for at, column in enumerate([*examples.values, examples.targets])})


def _from_table(schema: Schema, fold: int, is_held: bool, _: Workspace, table: pa.Table) -> Examples:
    *columns, targets, folds = map(to_numpy, table.columns)
    rows = np.flatnonzero((folds == fold) == is_held)
    values = np.empty((len(columns), len(rows)))
    for at, column in enumerate(columns):
        values[at] = column[rows]
    return Examples(schema, values, targets[rows])

"""The rows that a model learns from, as arrays."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy
from mql.execution.dataset import Merge
from mql.kernels.job import Array, Job
from mql.mining.supervised.folds import FOLD, LARGE_TABLE, Folds
from mql.mining.supervised.schema import CLASSES, Codes, Schema

Summary = TypeVar("Summary")
Encode = Callable[[Job, "Examples"], pa.Table]


@dataclass(frozen=True)
class Examples:
    schema: Schema
    # values[attribute, row], as `Attribute` describes.
    values: Array
    # Each row's class as an int32, or its value as a finite double.
    targets: Array

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Array | slice) -> "Examples":
        return Examples(self.schema, np.ascontiguousarray(self.values[:, rows]), self.targets[rows])

    def narrowed(self, job: Job) -> "Examples":
        """Without the categories and classes that only other rows have."""
        return self.within(self.codes_in_use())

    def codes_in_use(self) -> Codes:
        codes = {
            at: np.unique(values[~np.isnan(values)]).astype(np.int64)
            for at, values in enumerate(self.values)
            if self.schema.attributes[at].is_category
        }
        return codes | {CLASSES: np.unique(self.targets)} if self.schema.class_count else codes

    def within(self, codes: Codes) -> "Examples":
        values, targets = self.values.copy(), self.targets
        for at in codes.keys() - {CLASSES}:
            known = ~np.isnan(values[at])
            values[at, known] = np.searchsorted(codes[at], values[at, known])
        if CLASSES in codes:
            targets = np.searchsorted(codes[CLASSES], targets).astype(np.int32)
        return Examples(self.schema.within(codes), values, targets)

    def hashes(self, seed: int) -> Array:
        from mql.kernels.sketches import row_hashes

        return row_hashes(self.values, self.targets, seed)

    def shuffled(self, job: Job, seed: int) -> "Examples":
        """In an order that is as good as random, but depends only on the rows' values. Equal rows are neighbours."""
        return job.run("shuffling rows", lambda: self.take(np.argsort(self.hashes(seed))))

    def fold_keys(self, seed: int) -> Array:
        """Each row's hash over its class."""
        classes = self.targets if self.schema.class_count else np.zeros(len(self))
        return np.array([self.hashes(seed), classes.astype(np.uint64)])

    def fold(self, job: Job, stage: str, work: Callable[[Job, "Examples"], Summary], merge: Merge[Summary]) -> Summary:
        """A pass, in which these are the only part."""
        return work(job, self)

    def stored(self, job: Job, encode: Encode, row_bytes: float, folds: tuple[int, int] | None) -> pa.Table:
        """In another form, which needs so much working memory. Given their number and seed, the folds are added."""
        table = encode(job, self)
        return table.append_column(FOLD, from_numpy(self._folds(job, *folds))) if folds else table

    def splits(self, job: Job, number: int, seed: int) -> Iterator[tuple["Examples", "Examples"]]:
        """For each fold: the other rows, and its own."""
        folds = self._folds(job, number, seed)
        return ((self.take(folds != fold), self.take(folds == fold)) for fold in range(number))

    def _folds(self, job: Job, number: int, seed: int) -> Array:
        def deal() -> Array:
            folds = Folds.ranked(number, *self.fold_keys(seed)) if len(self) < LARGE_TABLE else Folds(number, len(self))
            return folds.of_rows(self.hashes(seed))

        return job.run("dealing rows into folds", deal)


def unit_of(values: Array) -> float:
    """A power of two that brings the values within 2 of 0, where their squares cannot overflow."""
    return math.ldexp(0.5, math.frexp(np.abs(values).max())[1])

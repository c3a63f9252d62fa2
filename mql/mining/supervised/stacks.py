"""Many small training sets as one set of arrays, so that a learner makes no Python call for each of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import chained, from_numpy
from mql.kernels.bounds import bounds_of, owners_of
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.folds import by_group, dealt_within
from mql.mining.supervised.predictor import StackedPredictor
from mql.mining.supervised.schema import CLASSES, Schema

# Partitions of fewer rows are stacked, since a learner's Python calls would cost as much as their rows.
STACKED_ROWS = 5000
# About so many values make a stack, which is one thread's task; and at least so many are worth a thread.
STACK_VALUES, _FEWEST_SHARED = 1 << 16, 1 << 11


@dataclass(frozen=True)
class Stack:
    """Sets of examples, end to end. All have the same number of classes, but each has its own codes.

    A set's categories and classes are those of its partition. So a fold may have no row of some of them.
    """

    # That of all the partitions.
    schema: Schema
    # As in `Examples`.
    values: Array
    targets: Array
    # Set s is the rows from bounds[s] up to bounds[s + 1].
    bounds: Array
    # For each attribute of categories, and under CLASSES: codes[set, its own code] is the schema's code, or else -1.
    codes: Mapping[int, Array]

    @staticmethod
    def of(examples: Examples, sizes: Array | None = None) -> "Stack":
        """One set, or sets of these sizes. Each has all the categories and classes of the schema."""
        schema = examples.schema
        counts = {at: len(one.categories) for at, one in enumerate(schema.attributes) if one.categories is not None}
        counts |= {CLASSES: schema.class_count} if schema.class_count else {}
        bounds = bounds_of([len(examples)] if sizes is None else sizes)
        codes = {at: np.broadcast_to(np.arange(count), (len(bounds) - 1, count)) for at, count in counts.items()}
        return Stack(schema, examples.values, examples.targets, bounds, codes)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def class_count(self) -> int:
        """0 for regression."""
        return self.codes[CLASSES].shape[1] if CLASSES in self.codes else 0

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def owners(self) -> Array:
        """Each row's set."""
        return owners_of(self.bounds)

    @cached_property
    def category_counts(self) -> Array:
        """[set, attribute], with 0 for a number."""
        counts = np.zeros((len(self), len(self.schema.attributes)), np.int64)
        for at in self.codes.keys() - {CLASSES}:
            counts[:, at] = np.count_nonzero(self.codes[at] >= 0, axis=1)
        return counts

    def examples(self, at: int) -> Examples:
        """One set, with a schema of its own."""
        rows, codes = slice(*self.bounds[at : at + 2]), {key: own[at, own[at] >= 0] for key, own in self.codes.items()}
        return Examples(self.schema.within(codes), np.ascontiguousarray(self.values[:, rows]), self.targets[rows])

    def rows_of(self, sets: Array) -> Array:
        return ranges(self.bounds[sets], self.sizes[sets])

    def only(self, sets: Array) -> "Stack":
        """These sets in this order, in which one may come several times."""
        codes = {at: own[sets] for at, own in self.codes.items()}
        return replace(self.take(self.rows_of(sets), self.sizes[sets]), codes=codes)

    def take(self, rows: Array, sizes: Array) -> "Stack":
        """The same sets, with so many of these rows each."""
        return Stack(self.schema, self.values.take(rows, axis=1), self.targets[rows], bounds_of(sizes), self.codes)

    def beside(self, values: Array, sizes: Array) -> "Stack":
        """The same sets with other rows, which have the schema's codes and no targets. A new category is missing."""
        others = Stack(self.schema, values.copy(), np.zeros(values.shape[1], np.int32), bounds_of(sizes), self.codes)
        for at in self.codes.keys() - {CLASSES}:
            column, (sets, own) = others.values[self.schema.spans[at].start], np.nonzero(self.codes[at] >= 0)
            # A complex number stands for a pair, since numpy orders them by their real parts first.
            known = np.append(sets + 1j * self.codes[at][sets, own], np.inf)
            pairs = others.owners + 1j * np.nan_to_num(column, nan=-1)
            places = known.searchsorted(pairs)
            column[:] = np.where(known[places] == pairs, np.append(own, 0)[places], np.nan)
        return others

    def hashes(self, seed: int) -> Array:
        from mql.kernels.sketches import row_hashes

        return row_hashes(self.values, self.targets, seed)

    def shuffled(self, seed: int) -> "Stack":
        """Each set as `Examples.shuffled` has it."""
        return self.take(self.within_sets(self.hashes(seed).argsort()), self.sizes)

    def within_sets(self, order: Array) -> Array:
        """The rows by set, and then in this order."""
        return by_group(order, self.owners)

    def folds(self, number: int, seed: int) -> Array:
        """Each row's fold, just as if its set were split alone."""
        return dealt_within(self.owners, self.hashes(seed), self.targets if self.class_count else None, number)

    def splits(self, number: int, seed: int) -> "FoldStacks":
        """Fold f of set s becomes set s * number + f."""
        folds, sets = self.folds(number, seed), np.arange(len(self)).repeat(number)
        places = self.owners * number + folds
        held, held_sizes = places.argsort(kind="stable"), np.bincount(places, minlength=len(sets))
        rows = self.rows_of(sets)
        others = rows[places[rows] != np.arange(len(sets)).repeat(self.sizes[sets])]
        each = replace(self, codes={at: own[sets] for at, own in self.codes.items()})
        return FoldStacks(each.take(others, self.sizes[sets] - held_sizes), each.take(held, held_sizes), held)


class FoldStacks(NamedTuple):
    # For each fold: the other rows, and its own, both in the order that they had.
    others: Stack
    held: Stack
    # Where the rows of `held` were.
    rows: Array


# Learns what `Learn` would of each set, none of which is empty. It runs on one thread.
LearnStack = Callable[[Job, Stack], StackedPredictor]


class ResultSlice(NamedTuple):
    """A partition's rows of the result, within columns that it may share with other partitions."""

    columns: Sequence[pa.Array]
    start: int
    stop: int

    @staticmethod
    def of(columns: Sequence[pa.Array]) -> "ResultSlice":
        return ResultSlice(columns, 0, len(columns[0]))

    @staticmethod
    def cut(columns: Sequence[pa.Array], sizes: Array) -> list["ResultSlice"]:
        return [ResultSlice(columns, start, stop) for start, stop in pairwise(bounds_of(sizes).tolist())]


def joined(lines: Sequence[ResultSlice]) -> tuple[list[pa.ChunkedArray], list[int]]:
    """The columns of them all, and how many rows each has. There must be some."""
    tables = {id(own.columns): own.columns for own in lines}
    offsets = dict(zip(tables, bounds_of([len(own[0]) for own in tables.values()]).tolist(), strict=False))
    starts = np.array([offsets[id(own.columns)] + own.start for own in lines])
    sizes = [own.stop - own.start for own in lines]
    columns = [chained(parts) for parts in zip(*tables.values(), strict=True)]
    if len(tables) < len(lines) or sum(sizes) < len(columns[0]):
        rows = from_numpy(ranges(starts, np.array(sizes)))
        columns = [column.take(rows) for column in columns]
    return columns, sizes


def cut_by_weight(weights: Array, budget: float) -> list[Array]:
    """The places, in runs that weigh about the budget. A run is over it by less than its first weight."""
    return np.split(np.arange(len(weights)), np.flatnonzero(np.diff(weights.cumsum() // max(budget, 1))) + 1)


def thread_capacity(job: Job) -> float:
    """The bytes that one thread may work in."""
    return job.capacity / job.threads


def alike_runs(kinds: Array, weights: Array, budget: float) -> list[Array]:
    """The places of sets, in runs of one kind that weigh about the budget."""
    order = kinds.argsort(kind="stable")
    breaks = (np.diff(kinds[order]) != 0) | (np.diff(weights[order].cumsum() // max(budget, 1)) != 0)
    return np.split(order, np.flatnonzero(breaks) + 1)


def batches(job: Job, sizes: Array, width: int) -> list[Array]:
    """Places of the partitions to stack, in batches for the threads. A batch's sizes are alike, so padding is cheap."""
    if len(small := np.flatnonzero((sizes > 0) & (sizes < STACKED_ROWS))) < 2:
        return []
    order = small[sizes[small].argsort(kind="stable")]
    weights = sizes[order] * (width + 1)
    # Even a few partitions are shared among the threads, since some learners make much work of each.
    most = min(STACK_VALUES, thread_capacity(job) / 1024, max(weights.sum() // job.threads + 1, _FEWEST_SHARED))
    # Sizes are alike if they have as many binary digits.
    return [order[run] for run in alike_runs(np.frexp(sizes[order])[1], weights, most)]


def stacks(examples: Examples, sizes: Array) -> Iterator[tuple[Array, Stack]]:
    """Of partitions that lie end to end: the places of those that have as many classes, and their stack."""
    schema, owners = examples.schema, np.arange(len(sizes)).repeat(sizes)
    values, targets, codes = examples.values.copy(), examples.targets, {}
    for at, attribute in enumerate(schema.attributes):
        if attribute.is_category:
            column = values[schema.spans[at].start]
            known = np.flatnonzero(~np.isnan(column))
            codes[at], column[known] = _own_codes(column[known].astype(np.int64), owners[known], len(sizes))
    if not schema.class_count:
        yield np.arange(len(sizes)), Stack(schema, values, targets, bounds_of(sizes), codes)
        return
    codes[CLASSES], targets = _own_codes(targets, owners, len(sizes))
    whole = Stack(schema, values, targets.astype(np.int32), bounds_of(sizes), codes)
    counts = np.count_nonzero(codes[CLASSES] >= 0, axis=1)
    for count in np.unique(counts).tolist():
        alike = np.flatnonzero(counts == count)
        own = whole if len(alike) == len(sizes) else whole.only(alike)
        yield alike, replace(own, codes={**own.codes, CLASSES: own.codes[CLASSES][:, :count]})


def _own_codes(codes: Array, owners: Array, count: int) -> tuple[Array, Array]:
    """The table for `Stack.codes`, and each row's code within its set."""
    width = int(codes.max(initial=0)) + 1
    pairs, places = np.unique(owners * width + codes, return_inverse=True)
    sets, known = np.divmod(pairs, width)
    own = np.arange(len(pairs)) - sets.searchsorted(sets)
    table = np.full((count, own.max(initial=-1) + 1), -1)
    table[sets, own] = known
    return table, own[places]

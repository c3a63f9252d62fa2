"""Folds for k-fold cross-validation, stratified by class in a small table.

A row's fold depends on its hash and on its number among the rows equal to it, and so neither on the order of rows nor
on how they are cut into blocks. Equal rows must fall as chance would have them. If each fold got an even share, it
would repeat the others' noise, and a model that had learnt that noise would seem to predict it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

# From so many rows, chance spreads the classes evenly enough, and one fold is enough to prune by.
LARGE_TABLE = 100_000
# In a large table, a row with so many copies for each fold is *common*. Its copies need not all be in one block.
_COMMON = 64
# A fold's share of a common row is off by less than this many times the share's square root.
_MOST_DEVIATION = 4
_DEALT = -1
_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Folds(NamedTuple):
    number: int
    # The table's rows. As a salt, it keeps the folds of a part of the table from falling in with those of the whole.
    size: int
    # For a small table: its `told_apart` hashes in order, and each one's place when ordered by class and hash.
    ranks: tuple[Array, Array] | None = None

    @staticmethod
    def of(number: int, size: int, fold_keys: Callable[[], Array]) -> "Folds":
        """Only a small table is asked for the `fold_keys` of its rows."""
        if size >= LARGE_TABLE:
            return Folds(number, size)
        hashes, classes = fold_keys()
        order = np.argsort(hashes := told_apart(hashes))
        ranks = np.empty(size, np.int64)
        ranks[np.argsort(classes[order].astype(np.uint16), kind="stable")] = np.arange(size)
        return Folds(number, size, (hashes[order], ranks))

    def of_rows(self, hashes: Array, absent: Array | None = None) -> Array:
        """Each row's fold. Equal rows must be given together, except as `spread` has parted them."""
        firsts, numbers, counts = _copies(hashes)
        apart = _mixed(numbers)
        apart += hashes
        if self.ranks:
            order, folds = np.argsort(apart), np.empty(len(hashes), np.int64)
            folds[order] = self.ranks[1][np.searchsorted(self.ranks[0], apart[order])]
            return (folds % self.number).astype(np.uint16)
        apart ^= np.uint64(self.size)
        folds, totals = _drawn(apart, out=apart), counts
        if absent is not None:
            totals = counts + np.bincount(firsts, absent * (absent != _DEALT), len(hashes)).astype(np.int64)
        if len(common := np.flatnonzero(totals >= _COMMON * self.number)):
            shares = self._shares(hashes[common], totals[common]) - ((totals - counts)[common] // self.number)[:, None]
            starts = np.full(len(hashes), -1)
            starts[common] = np.cumsum(counts[common]) - counts[common]
            in_turn = np.repeat(np.tile(np.arange(self.number, dtype=np.uint16), len(common)), shares.ravel())
            rows = np.flatnonzero(starts[firsts] >= 0)
            folds[rows] = in_turn[starts[firsts[rows]] + numbers[rows]]
        if absent is not None:
            folds = np.where(absent == _DEALT, numbers, folds)
        folds %= self.number
        return folds.astype(np.uint16)

    def spread(self, hashes: Array) -> tuple[Array, Array]:
        """For a block that is one of several: hashes by which to regroup its rows, even if most of them are equal.

        Most copies of a common row leave in rounds of one for each fold, with a hash for each round. Enough stay to
        make up any fold's deviation. Also gives `absent` for `of_rows`: a mark on those that have left, and their
        number on one that has stayed.
        """
        firsts, numbers, counts = _copies(hashes)
        equals = counts[firsts]
        spare = equals - np.ceil(_MOST_DEVIATION * np.sqrt(self.number * equals.astype(np.float64))).astype(np.int64)
        leaving = np.where((equals >= _COMMON * self.number) & (not self.ranks), spare - spare % self.number, 0)
        leaves = numbers < leaving
        rounds = np.where(leaves, numbers // self.number + 1, 0).astype(np.uint64)
        return hashes + rounds, np.where(leaves, _DEALT, leaving * (numbers == equals - 1))

    def _shares(self, hashes: Array, totals: Array) -> Array:
        """[common row, fold]: its copies there. They vary as multinomial counts do, but within a bound."""
        salted = (hashes ^ np.uint64(self.size))[:, None] + np.arange(self.number, dtype=np.uint64)
        chances = (_drawn(_mixed(salted)) / 2**30 - 1) * math.sqrt(3)
        means = totals[:, None] / self.number
        through = np.rint(np.cumsum(means + np.sqrt(means) * (chances - chances.mean(axis=1, keepdims=True)), axis=1))
        return np.diff(through.astype(np.int64), prepend=0)


def home_blocks(hashes: Array, blocks: int) -> Array:
    return _drawn(hashes) * blocks >> 31


def dealt_within(groups: Array, hashes: Array, classes: Array | None, number: int) -> Array:
    """The folds of small tables that lie end to end. Each deals its rows in turn, ordered by class and hash."""
    order = told_apart(hashes, groups).argsort()
    order = by_group(order if classes is None else by_group(order, classes), groups)
    folds = np.empty(len(groups), np.int64)
    folds[order] = (np.arange(len(groups)) - groups.searchsorted(groups)) % number
    return folds


def by_group(order: Array, groups: Array) -> Array:
    """The rows by their groups, and then in this order. Small integers are sorted by radix."""
    return order[groups.astype(np.min_scalar_type(groups.max(initial=0)))[order].argsort(kind="stable")]


def told_apart(hashes: Array, groups: Array | None = None) -> Array:
    """With a hash of its own for each repetition of a row within its group."""
    keys = hashes if groups is None else hashes + _mixed(groups)
    return hashes + _mixed(_copies(keys)[1])


def _copies(hashes: Array) -> tuple[Array, Array, Array]:
    """The fields of `EqualHashes`."""
    from mql.kernels.grouping import EqualHashes

    ordered = np.sort(hashes)  # Where all differ, a sort shows it sooner than a hash table would.
    has_repeats = (ordered[1:] == ordered[:-1]).any()
    del ordered
    if has_repeats:
        return EqualHashes.of(hashes)
    return np.arange(len(hashes), dtype=np.int32), np.zeros(len(hashes), np.int32), np.ones(len(hashes), np.int32)


def _mixed(numbers: Array) -> Array:
    """As if at random, but 0 stays 0."""
    bits = numbers.astype(np.uint64)
    for _ in range(2 if bits.any() else 0):
        bits *= _MIXER
        bits ^= bits >> _HALF
    return bits


def _drawn(hashes: Array, out: Array | None = None) -> Array:
    """Numbers below 2**31."""
    bits: Array = np.multiply(hashes, _MIXER, out=out)
    bits >>= np.uint64(33)
    return bits.view(np.int64)

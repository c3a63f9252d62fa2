"""Which rows are held out together. It depends on a row's hash, and on its number among the rows equal to it."""

from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

# The column of a stored table that has them.
FOLD = "fold"
# From so many rows, chance spreads the classes evenly enough, and one fold is enough to prune by.
LARGE_TABLE = 100_000
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Folds(NamedTuple):
    number: int
    # The table's rows. As a salt, it keeps the folds of a part of the table from falling in with those of the whole.
    size: int
    # For a small table: its distinct hashes, and each one's first place when the rows are ordered by class and hash.
    ranks: tuple[Array, Array] | None = None

    @staticmethod
    def ranked(number: int, hashes: Array, classes: Array) -> "Folds":
        order = np.lexsort([hashes, classes])
        distinct, firsts = np.unique(hashes[order], return_index=True)
        return Folds(number, len(hashes), (distinct, firsts))

    def of_rows(self, hashes: Array) -> Array:
        """Equal rows must all be among these, but for any multiple of the number of folds."""
        if self.ranks:
            firsts = self.ranks[1][np.searchsorted(self.ranks[0], hashes)]
        else:
            firsts = _drawn(hashes ^ np.uint64(self.size))
        return ((firsts + _numbers(hashes)[0]) % self.number).astype(np.uint16)

    def homes(self, hashes: Array, shards: int) -> Array:
        """A shard for each row, such that `of_rows` can take a shard at a time, even if most rows are equal."""
        numbers, equals = _numbers(hashes)
        rounds = np.where(numbers < equals - equals % self.number, numbers // self.number + 1, 0)
        return _drawn(hashes + rounds.astype(np.uint64)) * shards >> 31


def _drawn(hashes: Array) -> Array:
    """Numbers below 2**31."""
    return (hashes * _MIXER >> np.uint64(33)).view(np.int64)


def _numbers(hashes: Array) -> tuple[Array, Array]:
    """Each row's number among its equals, and how many they are."""
    numbers, equals, ordered = np.zeros(len(hashes), np.int64), np.ones(len(hashes), np.int64), np.sort(hashes)
    if (is_repeat := ordered[1:] == ordered[:-1]).any():
        order, starts = np.argsort(hashes), np.flatnonzero(np.append(True, ~is_repeat))
        lengths = np.diff(starts, append=len(hashes))
        numbers[order], equals[order] = np.arange(len(hashes)) - np.repeat(starts, lengths), np.repeat(lengths, lengths)
    return numbers, equals

"""Bottom-k sketches: samples that are drawn by hash, and so merge exactly, whatever the order and the parts."""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_UNMIXER = np.uint64(pow(int(_MIXER), -1, 2**64))
_HALF = np.uint64(32)
_ALL = np.uint64(2**64 - 1)
_RECENT = 1 << 15


class DistinctSketch(NamedTuple):
    """A column's distinct values, or if there are more than `most`, those with the least hashes."""

    most: int
    # Sorted. A hash can be undone, so it stands for its value.
    hashes: Array
    greatest: float

    @staticmethod
    def of(values: Array, most: int) -> "DistinctSketch":
        hashes, done = np.empty(0, np.uint64), 0
        # No NaN is ever drawn, so its hash marks a free place.
        recent, drawn = (
            np.full(min(_RECENT, 1 << len(values).bit_length()), _hash_of_nan()),
            np.empty(3 * most, np.uint64),
        )
        while done < len(values):
            done, count = _draw(values, done, hashes[-1] if len(hashes) > most else _ALL, recent, drawn)
            hashes = first_distinct(np.sort(np.append(hashes, drawn[:count])), most + 1)
        return DistinctSketch(most, hashes, float(np.fmax.reduce(values, initial=-np.inf)) + 0.0)

    def merged(self, other: "DistinctSketch") -> "DistinctSketch":
        hashes = first_distinct(np.sort(np.append(self.hashes, other.hashes)), self.most + 1)
        return DistinctSketch(self.most, hashes, max(self.greatest, other.greatest))

    @property
    def is_whole(self) -> bool:
        return len(self.hashes) <= self.most

    def ordered(self) -> Array:
        bits = self.hashes
        for _ in range(2):
            bits = bits * _UNMIXER
            bits ^= bits >> _HALF
        return np.sort(bits.view(np.float64))


class RowSample(NamedTuple):
    """The distinct rows with the least hashes."""

    most: int
    hashes: Array
    # values[column, row]
    values: Array

    @staticmethod
    def of(hashes: Array, values: Array, most: int, ordered: Array | None = None) -> "RowSample":
        """`ordered` are the hashes sorted, if they are at hand."""
        rows = np.flatnonzero(
            hashes <= first_distinct(np.sort(hashes) if ordered is None else ordered, most).max(initial=0)
        )
        kept, firsts = np.unique(hashes[rows], return_index=True)
        return RowSample(most, kept, values[:, rows[firsts]])

    def merged(self, other: "RowSample") -> "RowSample":
        return RowSample.of(np.append(self.hashes, other.hashes), np.hstack([self.values, other.values]), self.most)

    def counts(self, hashes: Array) -> Array:
        """How often each of its rows is among those with these hashes."""
        ordered = np.sort(hashes)
        return np.searchsorted(ordered, self.hashes, "right") - np.searchsorted(ordered, self.hashes)


def row_hashes(values: Array, targets: Array, seed: int) -> Array:
    hashes = np.full(len(targets), seed, np.uint64)
    for column in (*values, targets.astype(np.float64, copy=False)):
        _mix_in(np.ascontiguousarray(column).view(np.uint64), hashes)
    return hashes


def first_distinct(ordered: Array, count: int) -> Array:
    """Of values that are sorted, either way, the first so many that differ."""
    is_new = ordered[1:] != ordered[:-1]
    stop = count if is_new[:count].all() else None  # Then the rest need not be copied.
    return np.append(ordered[:1], ordered[1:][:stop][is_new[:stop]][: count - 1])


def _hash_of_nan() -> np.uint64:
    return np.uint64(row_hashes(np.empty((0, 1)), np.array([np.nan]), 0)[0])


@kernel
def _mix_in(bits: Array, hashes: Array) -> None:
    for row in range(len(bits)):
        hashes[row] = _mixed(hashes[row] ^ bits[row])


@inline
def _mixed(bits: Any) -> Any:
    bits = (bits ^ bits >> _HALF) * _MIXER
    return (bits ^ bits >> _HALF) * _MIXER


@kernel
def _draw(values: Array, start: int, highest: Any, recent: Array, drawn: Array) -> tuple[int, int]:
    """Fill `drawn` with hashes up to the highest, less most repeats. Gives the rows done, and the hashes drawn."""
    count, mask = 0, np.uint64(len(recent) - 1)
    for row in range(start, len(values)):
        hashed = _mixed(np.float64(values[row] + 0.0).view(np.uint64))
        if hashed <= highest and recent[hashed >> _HALF & mask] != hashed and not np.isnan(values[row]):
            drawn[count] = recent[hashed >> _HALF & mask] = hashed
            count += 1
            if count == len(drawn):
                return row + 1, count
    return len(values), count

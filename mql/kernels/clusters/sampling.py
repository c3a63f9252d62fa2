"""Priority sampling (Duffield, Lund and Thorup, 2007) by the points' values alone, so that samples can be merged.

A distinct point's priority is its importance over a number drawn from its hash, and the highest are kept, each with
all its copies. A point that is often repeated must count for more, so a sketch first tells roughly how often.
"""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.grouping import EqualHashes
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array
from mql.kernels.sketches import first_distinct

_SKETCH_LINES, _SKETCH_BITS = 3, 17
_SKETCH_MASK = (1 << _SKETCH_BITS) - 1
_CELLS_AT_ONCE = 1 << 17


def hashes_of(points: Array, seed: int) -> Array:
    hashes = np.empty(len(points), np.uint64)
    _hash_all(np.require(points, np.float64, ["C", "W"]).view(np.uint64), np.uint64(seed % 2**64), hashes)
    return hashes


def sketch_of(hashes: Array) -> Array:
    """A count-min sketch (Cormode and Muthukrishnan, 2005). Sketches merge by addition."""
    sketch = np.zeros((_SKETCH_LINES, _SKETCH_MASK + 1), np.int64)
    _count_all(hashes, sketch)
    return sketch


def without_noise(sketch: Array) -> Array:
    """Subtract from each count what collisions with other points add to most counts."""
    return np.maximum(sketch - np.quantile(sketch[0], 0.9, method="lower"), 1).astype(np.float32)


def repeats(sketch: Array, hashes: Array) -> Array:
    estimates = np.empty(len(hashes))
    _least_counts(sketch, hashes, estimates)
    return estimates


class PrioritySample(NamedTuple):
    """Distinct points, by falling priority. One more than `size` is kept, to tell what the others stand for."""

    size: int
    points: Array
    hashes: Array
    importances: Array
    counts: Array

    @staticmethod
    def of(
        size: int, points: Array, hashes: Array, importances: Array, counts: Array | None = None
    ) -> "PrioritySample":
        priorities = _priorities(hashes, importances)
        highest = first_distinct(np.sort(priorities)[::-1], size + 1)
        chosen = np.flatnonzero(priorities >= highest[-1:].sum())
        equal = EqualHashes.of(hashes[chosen])
        firsts = np.flatnonzero(equal.counts)
        firsts = firsts[np.argsort(-priorities[chosen[firsts]])[: size + 1]]
        totals = equal.counts if counts is None else np.bincount(equal.firsts, counts[chosen])
        kept = chosen[firsts]
        return PrioritySample(
            size, points.take(kept, 0), hashes[kept], importances[kept], totals[firsts].astype(np.int64)
        )

    def merged(self, other: "PrioritySample") -> "PrioritySample":
        return PrioritySample.of(self.size, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))

    def weighted(self) -> tuple[Array, Array]:
        """The points in the order of their values, and the number of rows that each stands for."""
        threshold = _priorities(self.hashes, self.importances)[self.size :].sum()
        weights = self.counts * np.maximum(threshold / self.importances, 1)
        order = in_value_order(self.points[: self.size])
        return self.points[order], weights[order]

    def rows(self) -> Array:
        """`size` rows, in which each point appears as often as its weight warrants."""
        points, weights = self.weighted()
        through = np.cumsum(weights)
        return points[np.searchsorted(through, (np.arange(self.size) + 0.5) * (through[-1] / self.size))]


def in_value_order(points: Array) -> Array:
    """NaN, which marks a gap, comes last."""
    order = np.argsort(points[:, 0])
    firsts = points[order, 0]
    starts = np.flatnonzero((firsts[1:] != firsts[:-1]) & ~np.isnan(firsts[:-1])) + 1
    return sorted_within(points, order, np.concatenate([[0], starts, [len(points)]]))


def sorted_within(points: Array, order: Array, bounds: Array) -> Array:
    """The order, with each stretch between two bounds sorted by its points' values. Equal points keep their order."""
    _merge_sort(np.require(points, np.float64, ["C", "W"]), order, bounds, np.empty_like(order))
    return order


def first_of_equals(points: Array, bounds: Array, order: Array | None = None) -> Array:
    """Of points that are sorted, or are so in this order, those unlike the one before them in their partition."""
    is_first, step = np.ones(len(points), bool), max(_CELLS_AT_ONCE // points.shape[1], 1)
    for start in range(1, len(points), step):
        rows = slice(start - 1, start + step)
        some = points[rows if order is None else order[rows]]
        is_first[start : start + step] = (some[1:] != some[:-1]).any(axis=1)
    is_first[bounds[:-1]] = True
    return is_first


@kernel
def _merge_sort(points: Array, order: Array, bounds: Array, spare: Array) -> None:
    for part in range(len(bounds) - 1):
        stop, width = bounds[part + 1], 1
        while width < stop - bounds[part]:
            for middle in range(bounds[part] + width, stop, 2 * width):
                for at in range(width):
                    spare[at] = order[middle - width + at]
                left, right, end = 0, middle, min(middle + width, stop)
                while left < width:
                    is_right = right < end and _is_before(points[order[right]], points[spare[left]])
                    order[right - width + left] = order[right] if is_right else spare[left]
                    left, right = left + (not is_right), right + is_right
            width *= 2


@inline
def _is_before(one: Array, other: Array) -> bool:
    for at in range(len(one)):
        if one[at] != other[at] and not (math.isnan(one[at]) and math.isnan(other[at])):
            return bool(one[at] < other[at]) or math.isnan(other[at])
    return False


def _priorities(hashes: Array, importances: Array) -> Array:
    # The sketch uses the low bits, and the draw depends on the high ones.
    draws = np.right_shift(hashes, np.uint64(11), out=np.empty(len(hashes)))
    draws += 1
    draws *= 2.0**-53
    priorities: Array = np.divide(importances, draws, out=draws)
    return priorities


@kernel
def _count_all(hashes: Array, sketch: Array) -> None:
    for hashed in hashes:
        for line in range(_SKETCH_LINES):
            sketch[line, _bucket(hashed, line)] += 1


@kernel
def _least_counts(sketch: Array, hashes: Array, estimates: Array) -> None:
    for at in range(len(hashes)):
        least = sketch[0, _bucket(hashes[at], 0)]
        for line in range(1, _SKETCH_LINES):
            least = min(least, sketch[line, _bucket(hashes[at], line)])
        estimates[at] = least


@inline
def _bucket(hashed: np.uint64, line: int) -> np.uint64:
    return hashed >> np.uint64(line * (_SKETCH_BITS - 2)) & np.uint64(_SKETCH_MASK)


@kernel
def _hash_all(bits: Array, seed: np.uint64, hashes: Array) -> None:
    start = _mixed(seed)
    for row in range(len(bits)):
        state = start
        for word in bits[row]:
            state = _mixed(state ^ word)
        hashes[row] = state


@inline
def _mixed(word: np.uint64) -> np.uint64:
    """SplitMix64."""
    word += np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)

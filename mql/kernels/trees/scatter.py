"""A node's scatter matrix: the sums of products over its rows, which give its mean, its formula and their errors.

A row is the vector of 1, its target, its values, and for each value whether it is missing. Numbers are first brought
between 0 and 1, and products are added as whole numbers, so that no sum depends on the order of rows or on their parts.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array
from mql.kernels.trees.model import Batch

# A product is added in two words, each of which can take 2**32 rows.
_DIGIT = 2.0**31
# Sums of squares resolve no smaller share of the whole.
_ROUNDING = 1e-12


class ValueRanges(NamedTuple):
    """The bounds of the target and then of each value. NaN where all are missing."""

    lows: Array
    highs: Array

    @staticmethod
    def of(batch: Batch) -> "ValueRanges":
        ends = (np.append(end.reduce(batch.targets), end.reduce(batch.values, axis=1)) for end in (np.fmin, np.fmax))
        return ValueRanges(*(end + 0.0 for end in ends))

    def merged(self, other: "ValueRanges") -> "ValueRanges":
        return ValueRanges(np.fmin(self.lows, other.lows), np.fmax(self.highs, other.highs))

    @property
    def scales(self) -> Array:
        """Powers of two that cover the spans, and 0 for a column that is constant or too wide to use."""
        with np.errstate(all="ignore"):
            spans = self.highs - self.lows
            return np.where((spans > 0) & (spans < 2.0**1023), np.ldexp(1.0, np.frexp(spans)[1]), 0)

    def words(self, batch: Batch) -> Array:
        """[held, word, row of the products, column]"""
        width = 2 * len(self.lows)
        words = np.zeros((2, 2, width, width), np.int64)
        _add_products(batch, self.lows, self.scales, np.empty(width), words)
        return words


class Formula(NamedTuple):
    size: float
    mean: float
    slopes: Array
    centres: Array
    error: float
    held_error: float


class ScatterMatrix(NamedTuple):
    ranges: ValueRanges
    # The sums for the rows that are learnt from, and for those held out.
    sums: Array

    @staticmethod
    def of(ranges: ValueRanges, words: Array) -> "ScatterMatrix":
        lower = (words[:, 0] + words[:, 1] / _DIGIT) / _DIGIT
        return ScatterMatrix(ranges, lower + np.tril(lower, -1).swapaxes(1, 2))

    def merged(self, other: "ScatterMatrix") -> "ScatterMatrix":
        ranges = self.ranges.merged(other.ranges)
        return ScatterMatrix(ranges, self._within(ranges) + other._within(ranges))

    def formula(self, fewest_rows: int) -> Formula:
        """Least squares, if there are so many rows. A missing value counts as the mean."""
        sums, count, scales = self.sums[0], len(self.ranges.lows), self.ranges.scales
        known = sums[0, 0] - np.append(0, sums[0, count + 1 :])
        means = sums[0, 1 : count + 1] / np.maximum(known, 1)
        centring = _mapping(np.ones(count), -means)[1 : count + 1]
        products = centring @ sums @ centring.T
        weights, spreads = np.zeros(count), np.diag(products)
        usable = np.flatnonzero(spreads[1:] > _ROUNDING * np.diag(sums)[2 : count + 1]) + 1
        if len(usable) and sums[0, 0] >= fewest_rows:
            norms = np.sqrt(spreads[usable])
            correlations = products[np.ix_(usable, usable)] / np.outer(norms, norms)
            found = np.linalg.lstsq(correlations, products[usable, 0] / norms, rcond=_ROUNDING)[0]
            weights[usable] = np.where(found**2 > _ROUNDING**1.5 * spreads[0], found / norms, 0)
        misses = centring[0] - weights @ centring
        errors, about_mean = (self.sums @ each @ each for each in (misses, centring[0]))
        errors = np.where(errors > _ROUNDING * about_mean, np.maximum(errors, 0), 0) * scales[0] ** 2
        with np.errstate(all="ignore"):
            slopes, centres = np.where(weights != 0, weights * scales[0] / scales, 0), self.ranges.lows + means * scales
        return Formula(sums[0, 0], centres[0], slopes[1:], np.where(slopes != 0, centres, 0)[1:], *errors)

    def _within(self, ranges: ValueRanges) -> Array:
        scales = ranges.scales
        with np.errstate(all="ignore"):
            ratios = np.array([self.ranges.scales, self.ranges.lows - ranges.lows]) / scales
        mapping = _mapping(*np.where((scales > 0) & ~np.isnan(ratios), ratios, 0))
        return mapping @ self.sums @ mapping.T


def _mapping(factors: Array, shifts: Array) -> Array:
    """The matrix that scales and shifts each number of a row, unless it is missing."""
    count = len(factors)
    mapping, numbers = np.eye(2 * count), np.arange(1, count + 1)
    mapping[numbers, numbers], mapping[numbers, 0] = factors, shifts
    mapping[numbers[1:], numbers[:-1] + count] = -shifts[1:]
    return mapping


@kernel
def _add_products(batch: Batch, lows: Array, scales: Array, vector: Array, words: Array) -> None:
    count, vector[0] = len(lows), 1
    for row in range(len(batch.targets)):
        for at in range(count):
            value = batch.values[at - 1, row] if at else batch.targets[row]
            vector[1 + at] = (value - lows[at]) / scales[at] if scales[at] and not np.isnan(value) else 0
            if at:
                vector[count + at] = np.isnan(value)
        own = words[np.int64(batch.held[row])]
        for one in range(len(vector)):
            if vector[one]:
                for other in range(one + 1):
                    product = vector[one] * vector[other] * _DIGIT
                    whole = np.int64(product)
                    own[0, one, other] += whole
                    own[1, one, other] += np.int64((product - whole) * _DIGIT + 0.5)

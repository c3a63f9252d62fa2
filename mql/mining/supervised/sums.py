"""Sums of doubles without rounding, so that they depend neither on the order of rows nor on their parts."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

# So many whole numbers of 27 bits add up exactly in a double, and stay in the cache.
_AT_ONCE = 1 << 15


class ExactSums(NamedTuple):
    """Of finite numbers."""

    size: int
    total: Fraction
    squares: Fraction

    @staticmethod
    def of(values: Array) -> "ExactSums":
        total = squares = Fraction()
        for start in range(0, len(values), _AT_ONCE):
            fractions, exponents = np.frexp(values[start : start + _AT_ONCE])
            high, low = _halves(fractions)
            total += _sum(fractions, exponents)
            # Each of these products is exact.
            for product in (high * high, 2 * high * low, low * low):
                fractions, shifts = np.frexp(product)
                squares += _sum(fractions, 2 * exponents + shifts)
        return ExactSums(len(values), total, squares)

    def merged(self, other: "ExactSums") -> "ExactSums":
        return ExactSums(self.size + other.size, self.total + other.total, self.squares + other.squares)

    @property
    def error(self) -> Fraction:
        """The sum of squares about the mean."""
        return self.squares - self.total**2 / self.size


def rounded(number: Fraction) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def root(number: Fraction) -> float:
    """Also of a number that no double holds."""
    half = Fraction(2) ** ((number.numerator.bit_length() - number.denominator.bit_length()) // 2)
    return rounded(Fraction(math.sqrt(number / half**2)) * half)


def _halves(fractions: Array) -> tuple[Array, Array]:
    high = np.rint(fractions * 2.0**26) * 2.0**-26
    return high, fractions - high


def _sum(fractions: Array, exponents: Array) -> Fraction:
    least = int(exponents.min())
    high, low = (np.bincount(exponents - least, half) * 2.0**53 for half in _halves(fractions))
    whole = sum(int(sums[at]) << at for sums in (high, low) for at in np.flatnonzero(sums).tolist())
    return whole * Fraction(2) ** (least - 53)

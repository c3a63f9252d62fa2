"""Sums of doubles without rounding, so that they depend neither on the order of rows nor on their parts.

Each number is cut into digits at fixed places, as in Kulisch's long accumulator. The digits add up exactly in doubles,
and their sums are then joined into Python's whole numbers, which have no bound.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

# A double's 53 bits lie in four digits. A digit of its square has under 38 bits, so 2 ** 15 of them add up exactly.
_BITS, _DIGITS, _AT_ONCE = 18, 4, 1 << 15
# The place of the lowest digit that any double has. Its unit is 2 ** -SCALE.
_LOWEST = (-1073 - 53) // _BITS
SCALE = -_BITS * _LOWEST
_bit_lengths = np.frompyfunc(int.bit_length, 1, 1)


class GroupSums(NamedTuple):
    """Of each group's finite numbers, times 2 ** SCALE. The arrays hold Python's whole numbers."""

    sizes: Array
    totals: Array
    squares: Array

    @staticmethod
    def none(count: int) -> "GroupSums":
        return GroupSums(*np.zeros((3, count), object))

    @staticmethod
    def of(values: Array, groups: Array, count: int) -> "GroupSums":
        sums = GroupSums.none(count)
        for start in range(0, len(values), _AT_ONCE):
            sums._add(values[start : start + _AT_ONCE], groups[start : start + _AT_ONCE])
        return sums

    def merged(self, other: "GroupSums") -> "GroupSums":
        return GroupSums(*map(np.add, self, other))

    @property
    def spreads(self) -> Array:
        """The sums of squares about the mean, times the sizes."""
        return self.squares * self.sizes - self.totals * self.totals

    def means(self) -> Array:
        return quotients(self.totals, self.sizes << SCALE)

    def _add(self, values: Array, groups: Array) -> None:
        first = groups.min()
        sizes = np.bincount(groups := groups - first)
        present = np.flatnonzero(sizes)
        self.sizes[first + present] += sizes[present].astype(object)
        if len(present) < len(sizes):
            groups = (np.cumsum(sizes > 0) - 1)[groups]
        places = (np.frexp(values)[1] - 53) // _BITS
        rest, digits = np.ldexp(values, -_BITS * places), []
        for _ in range(_DIGITS - 1):
            higher = np.trunc(rest * 2.0**-_BITS)
            digits.append(rest - higher * 2.0**_BITS)
            rest = higher
        digits.append(rest)
        squared = [np.zeros(len(values)) for _ in range(2 * _DIGITS - 1)]
        for at, digit in enumerate(digits):
            squared[2 * at] += digit * digit
            for other in range(at):
                squared[at + other] += 2 * digit * digits[other]
        for sums, own, power in ((self.totals, digits, 1), (self.squares, squared, 2)):
            least = power * int(places.min())
            width = power * int(places.max()) - least + len(own)
            lowest, cells = groups * width + (power * places - least), np.zeros(len(present) * width, np.int64)
            for at, digit in enumerate(own):
                cells[at:] += np.bincount(lowest, digit, len(cells) - at).astype(np.int64)
            owners, shifts = np.divmod(filled := np.flatnonzero(cells), width)
            joined = np.zeros(len(present), object)
            np.add.at(joined, owners, cells[filled].astype(object) << (_BITS * shifts).astype(object))
            sums[first + present] += joined << _BITS * least + power * SCALE


class ExactSums(NamedTuple):
    """Of one group."""

    size: int
    total: Fraction
    squares: Fraction

    @staticmethod
    def of(values: Array) -> "ExactSums":
        (size,), (total,), (squares,) = GroupSums.of(values, np.broadcast_to(0, len(values)), 1)
        return ExactSums(size, Fraction(total, 1 << SCALE), Fraction(squares, 1 << 2 * SCALE))

    def merged(self, other: "ExactSums") -> "ExactSums":
        return ExactSums(self.size + other.size, self.total + other.total, self.squares + other.squares)

    @property
    def error(self) -> Fraction:
        """The sum of squares about the mean."""
        return self.squares - self.total**2 / self.size


def quotients(above: Array, below: Array) -> Array:
    """Of Python's whole numbers, rounded once. NaN where `below` is 0."""
    fractions, powers = _scaled_quotients(above, below)
    with np.errstate(over="ignore"):
        return np.ldexp(fractions, powers)


def roots(above: Array, below: Array) -> Array:
    """Of the quotients, even of those that no double holds."""
    fractions, powers = _scaled_quotients(above, below)
    with np.errstate(over="ignore"):
        return np.ldexp(np.sqrt(fractions), powers // 2)


def _scaled_quotients(above: Array, below: Array) -> tuple[Array, Array]:
    """Each as a number near 1, and an even power of two."""
    is_undefined = below == 0
    below = np.where(is_undefined, 1, below)
    powers = np.asarray(_bit_lengths(above) - _bit_lengths(below), np.int32) & -2
    fractions = (above << (-powers).clip(0).astype(object)) / (below << powers.clip(0).astype(object))
    return np.where(is_undefined, np.nan, fractions.astype(np.float64)), powers

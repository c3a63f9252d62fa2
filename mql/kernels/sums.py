"""Sums of floats that do not depend on the order of their terms (after Demmel and Nguyen, 2013).

Every number is cut into digits at the same places, and a sum keeps a whole number for each of the highest few places
that any term has reached. Nothing is carried between them, so what is dropped is the same in any order: all that
lies more than 84 bits below the largest term. A sum can take 2 ** 35 terms.
"""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array

_BITS, _PLACES = 28, 4
CELL = 1 + _PLACES
_MASK = (1 << _BITS) - 1
# The smallest float is 2 ** -1074.
_LEAST_EXPONENT = 1074


class Sums(NamedTuple):
    """For each group and column, the number of its highest place, and then the digits from there down."""

    cells: Array

    @staticmethod
    def of(values: Array, groups: Array, group_count: int) -> "Sums":
        """The values are a matrix of finite numbers."""
        cells = np.zeros((group_count, values.shape[1], CELL), np.int64)
        _add_all(np.require(values, np.float64, ["C", "W"]), groups, cells)
        return Sums(cells)

    def merged(self, other: "Sums") -> "Sums":
        cells = self.cells.copy()
        _add_sums(other.cells.reshape(-1, CELL), cells.reshape(-1, CELL))
        return Sums(cells)

    def totals(self) -> Array:
        """Each sum, within two roundings. A whole number below 2 ** 53 is exact."""
        totals = np.zeros(self.cells.shape[:2])
        for place in range(1, CELL):
            totals = totals * 2.0**_BITS + self.cells[..., place]
        with np.errstate(over="ignore"):
            return np.ldexp(totals, _BITS * (self.cells[..., 0] - _PLACES + 1) - _LEAST_EXPONENT)

    def over(self, divisors: Array) -> Array:
        """Each group's sums divided by a whole number, and rounded once."""
        # Python's whole numbers, whose true division rounds once.
        totals: Any = 0
        for place in range(1, CELL):
            totals = (totals << _BITS) + self.cells[..., place].astype(object)
        powers = _BITS * (self.cells[..., 0] - _PLACES + 1) - _LEAST_EXPONENT
        above, below = np.maximum(powers, 0).astype(object), np.maximum(-powers, 0).astype(object)
        return np.asarray((totals << above) / (np.maximum(divisors, 1).astype(object)[:, None] << below), np.float64)


@inline
def add_number(cell: Array, number: float) -> None:
    word: Any = np.float64(number).view(np.int64)
    exponent, sign = word >> 52 & 0x7FF, word >> 63 | 1
    mantissa = word & (1 << 52) - 1 | min(exponent, 1) << 52
    lowest = np.uint32(max(exponent - 1, 0))
    top, shift = np.int64(lowest // np.uint32(_BITS)) + 2, np.int64(lowest % np.uint32(_BITS))
    if top > cell[0]:
        _raise(cell, top)
    digits = mantissa >> 2 * _BITS - shift, mantissa >> _BITS - shift & _MASK, mantissa << shift & _MASK
    first = 1 + cell[0] - top
    for below in range(3):
        if first + below <= _PLACES:
            cell[np.uint64(first + below)] += sign * digits[below]


@inline
def add_cell(cell: Array, other: Array) -> None:
    if other[0] > cell[0]:
        _raise(cell, other[0])
    gap = cell[0] - other[0]
    for place in range(1 + gap, CELL):
        cell[place] += other[place - gap]


@kernel
def _add_all(values: Array, groups: Array, cells: Array) -> None:
    for row in range(len(values)):
        own = cells[groups[row]]
        for column in range(values.shape[1]):
            add_number(own[column], values[row, column])


@kernel
def _add_sums(others: Array, cells: Array) -> None:
    for at in range(len(cells)):
        add_cell(cells[at], others[at])


@inline
def _raise(cell: Array, top: int | np.int64) -> None:
    gap, cell[0] = top - cell[0], top
    for place in range(_PLACES, 0, -1):
        cell[place] = cell[place - gap] if place > gap else 0

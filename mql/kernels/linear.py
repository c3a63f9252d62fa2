"""The sums that Newton's method needs for least squares and logistic regression: loss, gradient and Hessian.

Every term lies within 1 of 0, and is rounded to a multiple of 2 ** -51 before it is added as a whole number. So the
sums depend neither on the order of rows nor on how they are cut, as those of a matrix product would.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array

# So many rows stay in the nearest caches while their products are summed.
TILE = 256
# A row's logistic loss is divided by this, and a greater one counts as this.
MOST_LOSS = 1024.0
# From 2 to 4 the doubles are evenly spaced, so adding 3 rounds a term, and its bits then count the steps.
_SHIFT, _SHIFT_BITS, _STEP = 3.0, np.float64(3).view(np.uint64), 2.0**-51
# A cell holds a sum as two whole numbers, of which the second takes so many low bits.
_LOW_BITS = 26
_LOW_MASK = (1 << _LOW_BITS) - 1


class TermLayout(NamedTuple):
    """How attributes become terms. The intercept is term 0, the numbers follow, and then the terms that are 0 or 1."""

    # The attributes that are numbers. A term is `value * scale - centre`, or 0 where the value is missing.
    numbers: Array
    scales: Array
    centres: Array
    # The attributes that have categories or missing values.
    coded: Array
    # terms[starts[i] : starts[i + 1]] has the term of each category and then that of a missing value, or -1 for none.
    starts: Array
    terms: Array


class NewtonSums(NamedTuple):
    loss: Array
    # [score, term]
    gradient: Array
    # The upper triangle of [term, term], for each pair of scores in the upper triangle. Empty if it is not wanted.
    hessian: Array


class Tile(NamedTuple):
    dense: Array
    codes: Array
    scores: Array
    residuals: Array
    weights: Array

    @staticmethod
    def of(layout: TermLayout, scores: int) -> "Tile":
        # Products are taken four rows at a time, so three spare rows follow the intercept and the numbers.
        dense, codes = np.zeros((len(layout.numbers) + 4, TILE)), np.empty((len(layout.coded), TILE), np.int64)
        dense[0] = 1
        return Tile(dense, codes, np.empty((scores, TILE)), np.empty((scores, TILE)), np.empty((2, TILE)))


def totals(cells: Array) -> Array:
    high, low = cells[..., 0] + (cells[..., 1] >> _LOW_BITS), cells[..., 1] & _LOW_MASK
    return (high * 2.0**_LOW_BITS + low) * _STEP


@kernel
def find_range(values: Array) -> tuple[float, float, int]:
    """The least and the greatest of the finite values, and their number."""
    # As whole numbers in the doubles' order, which the processor compares several at a time.
    endless = 0x7FF << 52
    low, high, count = endless, -endless, 0
    for at in range(len(values)):
        word: Any = np.float64(values[at]).view(np.int64)
        size = word & 0x7FFFFFFFFFFFFFFF
        key, is_finite = size if word >= 0 else -size, size < endless
        low, high = min(low, key if is_finite else endless), max(high, key if is_finite else -endless)
        count += is_finite
    return _from_key(low), _from_key(high), count


@kernel
def add_moments(values: Array, scale: float, centre: float, cells: Array) -> None:
    """Of `value * scale - centre` over the finite values: the sum, and the sum of squares."""
    for start in range(0, len(values), TILE):
        tile, total, squares = values[start : start + TILE], np.uint64(0), np.uint64(0)
        for at in range(len(tile)):
            term = _term(tile[at], scale, centre)
            total += _bits(term)
            squares += _bits(term * term)
        _add(cells[0], total, len(tile))
        _add(cells[1], squares, len(tile))


@kernel
def add_rows(
    values: Array,
    first: int,
    targets: Array,
    layout: TermLayout,
    coefficients: Array,
    gain: float,
    tile: Tile,
    cells: NewtonSums,
    cancelled: Array,
) -> None:
    """The rows from `first` on, one for each target.

    With a `gain` it is least squares, and residuals are multiplied by that. With 0 it is logistic regression, and
    a target is the place of its class's score, or -1 for the class whose score is 0.
    """
    weights, count = tile.weights[0], len(coefficients)
    for start in range(0, len(targets), TILE):
        own = targets[start : start + TILE]
        size, block = len(own), 0
        _read(values, first + start, size, layout, tile)
        _score(coefficients, size, tile)
        _add(cells.loss, _squared_loss(own, gain, tile) if gain else _logistic_loss(own, tile), size)
        for one in range(count):
            _add_gradient(tile.residuals[one], size, tile, cells.gradient[one])
            for other in range(one, count if len(cells.hessian) else 0):
                if cancelled[0]:
                    return
                these, those, same = tile.scores[one], tile.scores[other], 1.0 if one == other else 0.0
                for row in range(size):
                    weights[row] = 1.0 if gain else these[row] * (same - those[row])
                _add_hessian(size, tile, cells.hessian[block])
                block += 1


@helper
def _read(values: Array, first: int, size: int, layout: TermLayout, tile: Tile) -> None:
    for at in range(len(layout.numbers)):
        column, terms = values[layout.numbers[at]][first:], tile.dense[at + 1]
        scale, centre = layout.scales[at], layout.centres[at]
        for row in range(size):
            terms[row] = _term(column[row], scale, centre)
    for at in range(len(layout.coded)):
        column, start, last = values[layout.coded[at]][first:], layout.starts[at], layout.starts[at + 1] - 1
        for row in range(size):
            if not abs(column[row]) < math.inf:
                tile.codes[at, row] = layout.terms[last]
            else:
                tile.codes[at, row] = layout.terms[start + int(column[row])] if last > start else -1


@helper
def _score(coefficients: Array, size: int, tile: Tile) -> None:
    for one in range(len(coefficients)):
        scores, own = tile.scores[one], coefficients[one]
        for row in range(size):
            scores[row] = 0.0
        for at in range(len(tile.dense) - 3):
            terms, coefficient = tile.dense[at], own[at]
            for row in range(size):
                scores[row] += coefficient * terms[row]
        for at in range(len(tile.codes)):
            for row in range(size):
                if tile.codes[at, row] >= 0:
                    scores[row] += own[tile.codes[at, row]]


@helper
def _squared_loss(targets: Array, gain: float, tile: Tile) -> Any:
    scores, residuals, loss = tile.scores[0], tile.residuals[0], np.uint64(0)
    for row in range(len(targets)):
        residuals[row] = residual = max(-1.0, min((targets[row] - scores[row]) * gain, 1.0))
        loss += _bits(residual * residual)
    return loss


@helper
def _logistic_loss(targets: Array, tile: Tile) -> Any:
    """It turns the scores into probabilities."""
    scores, loss = tile.scores, np.uint64(0)
    if len(scores) == 1:  # One exponential is enough, and nothing branches on the class.
        shares, residuals = scores[0], tile.residuals[0]
        for row in range(len(targets)):
            score, hit = shares[row], targets[row] + 1
            odds = math.exp(-abs(score))
            shares[row] = (1.0 if score > 0 else odds) / (1 + odds)
            residuals[row] = hit - shares[row]
            loss += _bits(min((math.log(1 + odds) + max(score, 0.0) - hit * score) / MOST_LOSS, 1.0))
        return loss
    for row in range(len(targets)):
        target, top = int(targets[row]), 0.0
        for one in range(len(scores)):
            top = max(top, scores[one, row])
        behind, total = top - (scores[target, row] if target >= 0 else 0.0), math.exp(-top)
        for one in range(len(scores)):
            scores[one, row] = math.exp(scores[one, row] - top)
            total += scores[one, row]
        for one in range(len(scores)):
            scores[one, row] /= total
            tile.residuals[one, row] = (1.0 if one == target else 0.0) - scores[one, row]
        loss += _bits(min((math.log(total) + behind) / MOST_LOSS, 1.0))
    return loss


@helper
def _add_gradient(residuals: Array, size: int, tile: Tile, cells: Array) -> None:
    _add_products(residuals, tile.dense, 0, size, cells)
    for at in range(len(tile.codes)):
        for row in range(size):
            if tile.codes[at, row] >= 0:
                _add(cells[tile.codes[at, row]], _bits(residuals[row]), 1)


@helper
def _add_hessian(size: int, tile: Tile, cells: Array) -> None:
    dense, codes, weights, weighted = tile.dense, tile.codes, tile.weights[0], tile.weights[1]
    for at in range(len(dense) - 3):
        terms, own = dense[at], cells[at]
        for row in range(size):
            weighted[row] = weights[row] * terms[row]
        _add_products(weighted, dense, at, size, own)
        for other in range(len(codes)):
            for row in range(size):
                if codes[other, row] >= 0:
                    _add(own[codes[other, row]], _bits(weighted[row]), 1)
    for at in range(len(codes)):
        for row in range(size):
            if codes[at, row] >= 0:
                own, weight = cells[codes[at, row]], _bits(weights[row])
                for other in range(at, len(codes)):
                    if codes[other, row] >= 0:
                        _add(own[codes[other, row]], weight, 1)


@inline
def _add_products(factors: Array, dense: Array, first: int, size: int, cells: Array) -> None:
    width = len(dense) - 3
    for at in range(first, width, 4):
        a, b, c, d = dense[at], dense[at + 1], dense[at + 2], dense[at + 3]
        of_a = of_b = of_c = of_d = np.uint64(0)
        for row in range(size):
            of_a += _bits(factors[row] * a[row])
            of_b += _bits(factors[row] * b[row])
            of_c += _bits(factors[row] * c[row])
            of_d += _bits(factors[row] * d[row])
        sums = of_a, of_b, of_c, of_d
        for offset in range(min(4, width - at)):
            _add(cells[at + offset], sums[offset], size)


@inline
def _term(value: float, scale: float, centre: float) -> float:
    return value * scale - centre if abs(value) < math.inf else 0.0


@inline
def _bits(term: float) -> Any:
    return np.float64(term + _SHIFT).view(np.uint64)


@inline
def _add(cell: Array, bits: Any, count: int) -> None:
    """`bits` is the sum of so many terms' bits, which may have wrapped around."""
    steps = np.int64(bits - np.uint64(count) * _SHIFT_BITS)
    cell[0] += steps >> _LOW_BITS
    cell[1] += steps & _LOW_MASK


@inline
def _from_key(key: int) -> float:
    size: Any = np.int64(abs(key)).view(np.float64)
    return float(-size if key < 0 else size)

"""The sums that Newton's method needs for least squares and logistic regression: loss, gradient and Hessian.

Every term lies within 1 of 0, and is rounded to a multiple of 2 ** -51 before it is added as a whole number. So the
sums depend neither on the order of rows nor on how they are cut, as those of a matrix product would.

Each kernel serves many models at once. Model m has the rows from bounds[m] up to bounds[m + 1].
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

    is_category: Array
    # Attribute i has the slots from starts[i] up to starts[i + 1]: one for its number or for each of its categories,
    # and a last one for a missing value.
    starts: Array
    # [model, slot]: its term, or -1 for none.
    terms: Array
    # [model, attribute]: whether it has terms that are 0 or 1.
    is_coded: Array
    # [model, attribute and then the target]. A number's term is `value * scale - centre`, or 0 where it is missing.
    scales: Array
    centres: Array
    # [model, class]: the place of its score, or -1 for the class whose score is 0. Regression has no classes.
    places: Array


class RowArrays(NamedTuple):
    values: Array
    # Each row's class, or else its value. The other array is empty.
    labels: Array
    targets: Array
    bounds: Array


class NewtonSums(NamedTuple):
    # [model]
    loss: Array
    # [model, score, term]
    gradient: Array
    # For each model and each pair of scores in the upper triangle: the upper triangle of [term, term], if it is wanted.
    hessian: Array


class Tile(NamedTuple):
    dense: Array
    codes: Array
    targets: Array
    scores: Array
    residuals: Array
    weights: Array

    @staticmethod
    def of(attributes: int, scores: int) -> "Tile":
        # Products are taken four rows at a time, so three spare rows follow the intercept and the numbers.
        dense, codes = np.zeros((attributes + 4, TILE)), np.empty((attributes, TILE), np.int64)
        dense[0] = 1
        shares, residuals = np.empty((2, scores, TILE))
        return Tile(dense, codes, np.empty(TILE), shares, residuals, np.empty((2, TILE)))


def totals(cells: Array) -> Any:
    return _total(cells[..., 0], cells[..., 1])


def _total(high: Any, low: Any) -> Any:
    return ((high + (low >> _LOW_BITS)) * 2.0**_LOW_BITS + (low & _LOW_MASK)) * _STEP


_compiled_total = inline(_total)


@kernel
def count_classes(labels: Array, bounds: Array, counts: Array) -> None:
    """Into counts[model, class]."""
    for model in range(len(counts)):
        for row in range(bounds[model], bounds[model + 1]):
            counts[model, labels[row]] += 1


@kernel
def survey_column(values: Array, is_category: bool, labels: Array, bounds: Array, ranges: Array, counts: Array) -> None:
    """Into counts[model, slot, class] go categories and missing values, and into ranges[model] a number's extremes."""
    last = counts.shape[1] - 1
    for model in range(len(counts)):
        first, own = bounds[model], values[bounds[model] : bounds[model + 1]]
        if not is_category and _find_range(own, ranges[model]) == len(own):
            continue
        for row in range(len(own)):
            label = labels[first + row] if len(labels) else 0
            if not abs(own[row]) < math.inf:
                counts[model, last, label] += 1
            elif is_category:
                counts[model, int(own[row]), label] += 1


@kernel
def add_moments(values: Array, bounds: Array, scales: Array, centres: Array, cells: Array) -> None:
    """For each model, of `value * scale - centre` over the finite values: the sum, and the sum of squares."""
    for model in range(len(cells)):
        scale, centre, stop = scales[model], centres[model], bounds[model + 1]
        for start in range(bounds[model], stop, TILE):
            tile, total, squares = values[start : min(start + TILE, stop)], np.uint64(0), np.uint64(0)
            for at in range(len(tile)):
                term = _term(tile[at], scale, centre)
                total += _bits(term)
                squares += _bits(term * term)
            _add(cells[model, 0], total, len(tile))
            _add(cells[model, 1], squares, len(tile))


@kernel
def add_rows(
    rows: RowArrays,
    layout: TermLayout,
    models: Array,
    coefficients: Array,
    gains: Array,
    buffers: Tile,
    cells: NewtonSums,
    cancelled: Array,
) -> None:
    """`coefficients`, `gains` and `cells` have an entry for each of `models`.

    With a gain it is least squares, and residuals are multiplied by that. With 0 it is logistic regression.
    """
    weights, count = buffers.weights[0], coefficients.shape[1]
    for at in range(len(models)):
        gain, stop = gains[at], rows.bounds[models[at] + 1]
        for start in range(rows.bounds[models[at]], stop, TILE):
            size, block = min(TILE, stop - start), 0
            tile = _read(rows, start, size, layout, models[at], buffers)
            _score(coefficients[at], size, tile)
            loss = _squared_loss(gain, tile) if gain else _logistic_loss(tile)
            _add(cells.loss[at], loss, size)
            for one in range(count):
                if cancelled[0]:
                    return
                _add_gradient(tile.residuals[one], size, tile, cells.gradient[at, one])
                for other in range(one, count if cells.hessian.shape[1] else 0):
                    these, those, same = tile.scores[one], tile.scores[other], 1.0 if one == other else 0.0
                    for row in range(size):
                        weights[row] = 1.0 if gain else these[row] * (same - those[row])
                    _add_hessian(size, tile, cells.hessian[at, block])
                    block += 1


@kernel
def fill_hessians(cells: Array, hessians: Array) -> None:
    """From `NewtonSums.hessian` to the whole of hessians[model, score, term, score, term]."""
    count, width = hessians.shape[1], hessians.shape[2]
    for model in range(len(hessians)):
        own, block = hessians[model], 0
        for one in range(count):
            for other in range(one, count):
                for row in range(width):
                    for column in range(width):
                        cell = cells[model, block, min(row, column), max(row, column)]
                        own[one, row, other, column] = own[other, row, one, column] = _compiled_total(cell[0], cell[1])
                block += 1


@helper
def _find_range(values: Array, extremes: Array) -> int:
    """The least and the greatest of the finite values. It returns their number."""
    # As whole numbers in the doubles' order, which the processor compares several at a time.
    endless = 0x7FF << 52
    low, high, count = endless, -endless, 0
    for at in range(len(values)):
        word: Any = np.float64(values[at]).view(np.int64)
        size = word & 0x7FFFFFFFFFFFFFFF
        key, is_finite = size if word >= 0 else -size, size < endless
        low, high = min(low, key if is_finite else endless), max(high, key if is_finite else -endless)
        count += is_finite
    extremes[0], extremes[1] = _from_key(low), _from_key(high)
    return count


@helper
def _read(rows: RowArrays, first: int, size: int, layout: TermLayout, model: int, tile: Tile) -> Tile:
    """It returns the part of the tile that it has filled."""
    terms, scales, centres = layout.terms[model], layout.scales[model], layout.centres[model]
    numbers = coded = 0
    for at in range(len(layout.is_category)):
        column, start, last = rows.values[at][first:], layout.starts[at], layout.starts[at + 1] - 1
        is_category = layout.is_category[at]
        if not is_category and terms[start] >= 0:
            numbers += 1
            dense, scale, centre = tile.dense[numbers], scales[at], centres[at]
            for row in range(size):
                dense[row] = _term(column[row], scale, centre)
        if layout.is_coded[model, at]:
            for row in range(size):
                if not abs(column[row]) < math.inf:
                    tile.codes[coded, row] = terms[last]
                else:
                    tile.codes[coded, row] = terms[start + int(column[row])] if is_category else -1
            coded += 1
    targets = tile.targets[:size]
    if len(rows.labels):
        labels, places = rows.labels[first:], layout.places[model]
        for row in range(size):
            targets[row] = places[labels[row]]
    else:
        values, scale, centre = rows.targets[first:], scales[-1], centres[-1]
        for row in range(size):
            targets[row] = values[row] * scale - centre
    return Tile(tile.dense[: numbers + 4], tile.codes[:coded], targets, tile.scores, tile.residuals, tile.weights)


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
def _squared_loss(gain: float, tile: Tile) -> Any:
    targets, scores, residuals, loss = tile.targets, tile.scores[0], tile.residuals[0], np.uint64(0)
    for row in range(len(targets)):
        residuals[row] = residual = max(-1.0, min((targets[row] - scores[row]) * gain, 1.0))
        loss += _bits(residual * residual)
    return loss


@helper
def _logistic_loss(tile: Tile) -> Any:
    """It turns the scores into probabilities."""
    targets, scores, loss = tile.targets, tile.scores, np.uint64(0)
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

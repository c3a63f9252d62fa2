"""The passes over rows that grow a tree: gradients, histograms and partitions, as in LightGBM (Ke and others, 2017).

Gradients and hessians are rounded to integers (Shi and others, 2022) and packed in one word, so that one addition
updates a bin. Every sum is then exact, whatever the order of the rows and however they are cut into parts.
"""

from typing import Any

import numpy as np

from mql.kernels.boosting.model import (
    COLUMN,
    HELD_SQUARES,
    HESSIANS,
    LEAF,
    RIGHTS,
    SIZES,
    SQUARES,
    STEP,
    VALUE,
    Part,
    Settings,
)
from mql.kernels.intrinsics import prefetch
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array

# The ways of `count_level`: make no histograms, count those of all nodes, or count that of the smaller of two siblings
# and subtract it from their parent's.
MOVE, COUNT, SUBTRACT = range(3)
# Totals count in units of one over this.
_FINE = 2.0**28
_AHEAD = np.uint64(16)
_ONE, _TWO, _THREE, _FOUR = (np.uint64(number) for number in (1, 2, 3, 4))


@inline
def square_scale(size: int) -> float:
    """A squared gradient is at most 4, so the sum of so many stays within a word."""
    return 2.0**60 / size


@inline
def scales(size: int, totals: Array) -> tuple[float, float]:
    """The factors for gradients and for hessians at which their sums just fit in half a word."""
    capacity = (2.0**31 - 1) * _FINE / 2  # Rounding can at most double a number.
    return capacity / (totals[SIZES] + size), 2 * capacity / (totals[HESSIANS] + size)


@inline
def _exp(x: float) -> float:
    """To about six digits, which is enough for a gradient. Unlike the library's, it runs on several rows at once."""
    x = min(max(x, -30.0), 30.0) * (1 / 128)
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(7):
        y *= y
    return y


@inline
def _hessian(gradient: float, is_regression: bool) -> float:
    """The size of a class's gradient is p or 1 - p."""
    return 1.0 if is_regression else abs(gradient) * (1 - abs(gradient))


@kernel
def differentiate(settings: Settings, part: Part, totals: Array) -> None:
    """Start a round: the gradients of squared error or of log loss, and their totals[output]."""
    targets, weights, is_regression = part.targets, part.weights, settings.is_regression
    scores, gradients, scale = part.scores[0], part.gradients[0], square_scale(settings.size)
    if is_regression:
        for row in range(len(targets)):
            gradients[row] = min(max(scores[row] * STEP - targets[row], -2.0), 2.0)
    elif len(part.scores) == 1:
        for row in range(len(targets)):
            gradients[row] = 1 / (1 + _exp(-scores[row] * STEP)) - targets[row]
    else:
        _softmax_gradients(part.scores, targets, part.packed.view(np.float64), part.gradients)
    for output in range(len(totals)):
        gradients = part.gradients[output]
        sizes = hessians = squares = all_squares = np.int64(0)
        for row in range(len(targets)):
            gradient, weight = np.float64(gradients[row]), -np.int64(weights[row])
            sizes += np.int32(abs(gradient) * _FINE) & weight
            hessians += np.int32(_hessian(gradient, is_regression) * _FINE) & weight
            square = np.int64(gradient * gradient * scale)
            squares += square & weight
            all_squares += square
        totals[output, SIZES], totals[output, HESSIANS] = sizes, hessians
        totals[output, SQUARES], totals[output, HELD_SQUARES] = squares, all_squares - squares


@helper
def _softmax_gradients(scores: Array, targets: Array, sums: Array, gradients: Array) -> None:
    for row in range(len(targets)):
        sums[row] = scores[0, row]
    for output in range(1, len(scores)):
        for row in range(len(targets)):
            sums[row] = max(sums[row], scores[output, row])
    for output in range(len(scores)):
        for row in range(len(targets)):
            gradients[output, row] = _exp((scores[output, row] - sums[row]) * STEP)
    for row in range(len(targets)):
        sums[row] = 0
    for output in range(len(scores)):
        for row in range(len(targets)):
            sums[row] += gradients[output, row]
    for output in range(len(scores)):
        for row in range(len(targets)):
            gradients[output, row] = gradients[output, row] / sums[row] - (targets[row] == output)


@kernel
def count_level(settings: Settings, part: Part, output: int, totals: Array, tree: Array, level: int, way: int) -> None:
    """Move the rows down to this level, and make the histograms of its nodes in the given way."""
    bounds, histograms = part.bounds, part.histograms
    if level == 0:
        start_tree(settings, part, part.gradients[output], totals)
        if way != MOVE:
            _count(settings.starts, part.by_row, part.packed, part.order, histograms[1])
        return
    for parent in range(1 << level - 1, 1 << level):
        if tree[parent, COLUMN] < 0:
            continue
        start, stop, left = bounds[parent, 0], bounds[parent, 1], 2 * parent
        codes = part.by_column[tree[parent, COLUMN]]
        middle = start + partition(codes, tree[parent], part.order[start:stop], part.spare)
        bounds[left, 0], bounds[left, 1], bounds[left + 1, 0], bounds[left + 1, 1] = start, middle, middle, stop
        smaller = left + (stop - middle < middle - start)
        for turn in range(2 if way != MOVE else 0):
            node = smaller ^ turn
            if turn and way == SUBTRACT:
                whole, some, rest = histograms[parent], histograms[smaller], histograms[node]
                for at in range(len(rest)):
                    rest[at] = whole[at] - some[at]
            else:
                rows = part.order[bounds[node, 0] : bounds[node, 1]]
                _count(settings.starts, part.by_row, part.packed, rows, histograms[node])


@inline
def start_tree(settings: Settings, part: Part, gradients: Array, totals: Array) -> None:
    gradient_scale, hessian_scale = scales(settings.size, totals)
    packed, order, weights, is_regression = part.packed, part.order, part.weights, settings.is_regression
    for row in range(len(packed)):
        gradient = np.float64(gradients[row]) * weights[row]
        hessian = _hessian(gradient, is_regression) * weights[row]
        high, low = np.int32(np.rint(gradient * gradient_scale)), np.int32(np.rint(hessian * hessian_scale))
        packed[row] = (np.int64(high) << 32) + low
        order[row] = row
    part.bounds[1, 0], part.bounds[1, 1] = 0, len(packed)


@helper
def _count(starts: Array, by_row: Array, packed: Array, rows: Array, histogram: Array) -> None:
    for at in range(len(histogram)):
        histogram[at] = 0
    histogram[-1] = len(rows)
    width, size = np.uint64(by_row.shape[1]), np.uint64(len(rows))
    fours = width - width % _FOUR
    for place in range(size):
        ahead = rows[min(place + _AHEAD, size - _ONE)]
        prefetch(by_row, ahead * width)
        prefetch(by_row, ahead * width + width - _ONE)
        prefetch(packed, ahead)
        codes, word, column = by_row[rows[place]], packed[rows[place]], np.uint64(0)
        while column < fours:
            histogram[np.uint64(starts[column] + codes[column])] += word
            histogram[np.uint64(starts[column + _ONE] + codes[column + _ONE])] += word
            histogram[np.uint64(starts[column + _TWO] + codes[column + _TWO])] += word
            histogram[np.uint64(starts[column + _THREE] + codes[column + _THREE])] += word
            column += _FOUR
        while column < width:
            histogram[np.uint64(starts[column] + codes[column])] += word
            column += _ONE


@inline
def _goes_right(node: Array, code: Any) -> Any:
    return np.uint64(node[np.uint64(RIGHTS + (code >> 6))] >> (code & 63) & 1)


@helper
def partition(codes: Array, node: Array, rows: Array, spare: Array) -> int:
    """Stable, so that a node's rows are read in the order of memory, and with no branch. Gives how many go left."""
    lefts, rights = np.uint64(0), np.uint64(0)
    for place in range(len(rows)):
        row = rows[place]
        side = _goes_right(node, codes[row])
        rows[lefts] = spare[rights] = row
        lefts += _ONE - side
        rights += side
    rest = rows[lefts:]
    for place in range(len(rest)):
        rest[place] = spare[place]
    return np.int64(lefts)  # type: ignore[return-value]


@kernel
def add_tree(part: Part, output: int, tree: Array) -> None:
    """Add the values of a tree that has just grown to the scores. Rows lie one level short of its deepest leaves."""
    scores, inner = part.scores[output], len(tree) // 2
    for at in range(1, inner):
        node, rows = tree[at], part.order[part.bounds[at, 0] : part.bounds[at, 1]]
        if node[COLUMN] == LEAF:
            value = np.float64(node[VALUE])
            for place in range(len(rows)):
                scores[rows[place]] += value
        elif node[COLUMN] >= 0 and 2 * at >= inner:
            codes, left = part.by_column[node[COLUMN]], np.uint64(2 * at)
            for place in range(len(rows)):
                row = rows[place]
                scores[row] += tree[left + _goes_right(node, codes[row]), VALUE]

"""The best split of each node, from its histogram, by the second-order gain of XGBoost (Chen and Guestrin, 2016)."""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.boosting.model import (
    ABSENT,
    COLUMN,
    CUT,
    GAIN,
    LEAF,
    RIGHTS,
    SQUARES,
    STEP,
    VALUE,
    Part,
    Settings,
)
from mql.kernels.boosting.passes import SUBTRACT, add_tree, count_level, differentiate, scales, square_scale
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array

_LOW = 2**32 - 1
# Newton's step can be huge where a probability is near 0 or 1.
LONGEST_STEP = 10.0
LEAST_HESSIAN = 1e-3
# Categories are ordered as if each had so many more rows, of no gradient.
PRIOR_ROWS = 10.0


class Limits(NamedTuple):
    """For one node, in the units of its packed sums."""

    total: int
    least: float
    penalty: float
    prior: float
    # What one more category adds to the gain by chance.
    chance: float


def sort_buffer() -> Array:
    """For the categories of a column, and for their sort keys."""
    return np.empty((2, 256))


@inline
def _score(sums: int, penalty: float) -> float:
    """XGBoost's structure score of a leaf. A split gains by how much its two leaves score more."""
    gradient = np.float64(sums >> 32)
    return gradient * gradient / ((sums & _LOW) + penalty)


@inline
def _split_score(left: int, limits: Limits) -> float:
    right = limits.total - left
    if min(left & _LOW, right & _LOW) < limits.least:
        return 0.0
    one, other = np.float64(left >> 32), np.float64(right >> 32)
    under_one, under_other = (left & _LOW) + limits.penalty, (right & _LOW) + limits.penalty
    return (one * one * under_other + other * other * under_one) / (under_one * under_other)


@helper
def _best_cut(bins: Array, limits: Limits) -> tuple[float, int, int]:
    """Of a number: the score, the last code on the left, and the sums on the left. The code is negated if missing
    values go right. Where the node has none, they go with the heavier side."""
    best, cut, best_left = 0.0, 0, 0
    for turn in range(2 if bins[0] else 1):
        left = bins[0] if turn else 0
        for code in range(1, len(bins)):
            if bins[code]:
                left += bins[code]
                score = _split_score(left, limits)
                if score > best:
                    best, cut, best_left = score, code if turn else -code, left
    if not bins[0] and 2 * (best_left & _LOW) >= limits.total & _LOW:
        cut = -cut
    return best, cut, best_left


@helper
def _best_subset(bins: Array, limits: Limits, buffer: Array) -> tuple[float, int, int]:
    """Of categories, which are left in order in buffer[0] (Fisher, 1958). The first `cut` of them go left,
    or if it is negative, those from place -cut - 1 up to a code of 0. Missing values always go right."""
    codes, keys, count = buffer[0], buffer[1], 0
    for code in range(1, len(bins)):
        if bins[code] & _LOW:
            key, place = (bins[code] >> 32) / ((bins[code] & _LOW) + limits.prior), count
            while place and keys[place - 1] > key:
                codes[place], keys[place] = codes[place - 1], keys[place - 1]
                place -= 1
            codes[place], keys[place] = code, key
            count += 1
    codes[count] = 0
    best, cut, best_left = 0.0, 0, 0
    for turn in range(2):
        left = 0
        for taken in range(count):
            place = count - 1 - taken if turn else taken
            left += bins[np.int64(codes[place])]
            score = _split_score(left, limits)
            if score > best:
                best, cut, best_left = score, -place - 1 if turn else place + 1, left
    return best - limits.chance * max(count - 2, 0), cut, best_left


@inline
def is_drawn(number: int, node: int, column: int, share: float) -> Any:
    """Whether this node of the tree with this number may split on the column."""
    bits = np.uint64((number * 4099 + node) * 1_000_003 + column + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return (bits >> np.uint64(40)) < share * 2**24


@kernel
def split_level(
    settings: Settings, histograms: Array, totals: Array, number: int, tree: Array, level: int, buffer: Array
) -> bool:
    """Split the nodes of one level of the tree with this number. Gives whether any was split."""
    gradient_scale, hessian_scale = scales(settings.size, totals)
    starts, penalty, has_split = settings.starts, settings.penalty * hessian_scale, False
    # From a ratio of packed sums to a step, and from a score to a fall in the loss.
    to_step, to_gain = hessian_scale / gradient_scale, hessian_scale / gradient_scale**2
    hessians = 1.0 + (_total(histograms[1], starts[1]) & _LOW)
    chance = totals[SQUARES] / square_scale(settings.size) * gradient_scale**2 / hessians
    for at in range(1 << level, 2 << level):
        node, histogram = tree[at], histograms[at]
        if level and node[COLUMN] == ABSENT:
            continue
        total = _total(histogram, starts[1])
        if not level:
            _make_leaf(node, total, penalty, to_step, settings.rate)
        # Bins do not count their rows, so a side's rows are judged by its share of the hessian.
        a_row = (total & _LOW) / max(histogram[-1], 1)
        least = max((settings.fewest_in_leaf - 0.5) * a_row, LEAST_HESSIAN * hessian_scale, 1.0)
        if total & _LOW < 2 * least:
            continue
        limits, unsplit = Limits(total, least, penalty, PRIOR_ROWS * a_row, chance), _score(total, penalty)
        best, best_left = unsplit * (1 + 1e-9), 0
        for column in range(len(starts) - 1):
            if not is_drawn(number, at, column, settings.column_share):
                continue
            bins, is_category = histogram[starts[column] : starts[column + 1]], settings.is_category[column]
            score, cut, left = _best_subset(bins, limits, buffer) if is_category else _best_cut(bins, limits)
            if score > best:
                best, best_left, node[COLUMN] = score, left, column
                _set_sides(node, cut, is_category, buffer[0])
        if node[COLUMN] >= 0:
            has_split, node[GAIN] = True, np.float64((best - unsplit) * to_gain).view(np.int64)
            _make_leaf(tree[2 * at], best_left, penalty, to_step, settings.rate)
            _make_leaf(tree[2 * at + 1], total - best_left, penalty, to_step, settings.rate)
    return has_split


@helper
def _total(histogram: Array, first_width: int) -> int:
    total = 0
    for at in range(first_width):
        total += histogram[at]
    return total


@helper
def _make_leaf(node: Array, sums: int, penalty: float, to_step: float, rate: float) -> None:
    step = -(sums >> 32) / max((sums & _LOW) + penalty, 1.0) * to_step
    node[COLUMN], node[VALUE] = LEAF, np.rint(min(max(step, -LONGEST_STEP), LONGEST_STEP) * rate / STEP)


@helper
def _set_sides(node: Array, cut: int, is_category: bool, ordered: Array) -> None:
    node[CUT] = 0 if is_category else abs(cut)
    for word in range(4):
        lefts = 0 if is_category else abs(cut) + 1 - 64 * word
        node[RIGHTS + word] = 0 if lefts >= 64 else -1 << max(lefts, 0)
    if not is_category:
        node[RIGHTS] |= cut < 0
        return
    place = max(-cut - 1, 0)
    while place != cut and ordered[place]:
        code = np.int64(ordered[place])
        node[RIGHTS + (code >> 6)] &= ~(1 << (code & 63))
        place += 1


@kernel
def grow_rounds(
    settings: Settings,
    part: Part,
    first: int,
    trees: Array,
    totals: Array,
    buffer: Array,
    share: tuple[int, int],
    cancelled: Array,
) -> None:
    """Grow trees[round, output] from rows that are all in one part. `first` is the number of the first tree.

    The share (i, n) takes every nth output from i on. Unless that is all, it is one round, whose gradients are given.
    """
    way = int(np.int64(SUBTRACT))  # A literal would have `count_level` compiled for it too.
    for turn in range(len(trees)):
        if share[1] == 1:
            differentiate(settings, part, totals[turn])
        for output in range(share[0], trees.shape[1], share[1]):
            tree, own, number = trees[turn, output], totals[turn, output], first + turn * trees.shape[1] + output
            if cancelled[0]:
                return
            for level in range(settings.depth):
                count_level(settings, part, output, own, tree, level, way)
                if not split_level(settings, part.histograms, own, number, tree, level, buffer):
                    break
            add_tree(part, output, tree)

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


class TreeUnits(NamedTuple):
    """For one tree: its settings in the units of its packed sums, and the factors that lead back from those."""

    rate: float
    fewest_in_leaf: float
    least_hessian: float
    penalty: float
    chance: float
    # From a ratio of packed sums to a step, and from a score to a fall in the loss.
    to_step: float
    to_gain: float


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
def units_of(settings: Settings, totals: Array, root_sums: int) -> TreeUnits:
    gradient_scale, hessian_scale = scales(settings.size, totals)
    return TreeUnits(
        settings.rate,
        settings.fewest_in_leaf,
        LEAST_HESSIAN * hessian_scale,
        settings.penalty * hessian_scale,
        totals[SQUARES] / square_scale(settings.size) * gradient_scale**2 / (1.0 + (root_sums & _LOW)),
        hessian_scale / gradient_scale,
        hessian_scale / gradient_scale**2,
    )


@inline
def limits_of(units: TreeUnits, total: int, rows: int) -> Limits:
    """Bins do not count their rows, so a side's rows are judged by its share of the hessian."""
    a_row = (total & _LOW) / max(rows, 1)
    least = max((units.fewest_in_leaf - 0.5) * a_row, units.least_hessian, 1.0)
    return Limits(total, least, units.penalty, PRIOR_ROWS * a_row, units.chance)


@inline
def can_split(limits: Limits) -> bool:
    return limits.total & _LOW >= 2 * limits.least


@inline
def score_to_beat(limits: Limits) -> float:
    """A split must gain more than rounding could."""
    return _score(limits.total, limits.penalty) * (1 + 1e-9)


@inline
def gain_of(units: TreeUnits, limits: Limits, score: float) -> float:
    return (score - _score(limits.total, limits.penalty)) * units.to_gain


@inline
def leaf_value(units: TreeUnits, sums: int) -> np.int64:
    step = -(sums >> 32) / max((sums & _LOW) + units.penalty, 1.0) * units.to_step
    return np.int64(np.rint(min(max(step, -LONGEST_STEP), LONGEST_STEP) * units.rate / STEP))


@inline
def _split_score(left: int, limits: Limits) -> float:
    right = limits.total - left
    if min(left & _LOW, right & _LOW) < limits.least:
        return 0.0
    one, other = np.float64(left >> 32), np.float64(right >> 32)
    under_one, under_other = (left & _LOW) + limits.penalty, (right & _LOW) + limits.penalty
    return (one * one * under_other + other * other * under_one) / (under_one * under_other)


@helper
def best_cut(bins: Array, limits: Limits) -> tuple[float, int, int]:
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
def best_subset(bins: Array, limits: Limits, buffer: Array) -> tuple[float, int, int]:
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
    starts, has_split = settings.starts, False
    units = units_of(settings, totals, _total(histograms[1], starts[1]))
    for at in range(1 << level, 2 << level):
        node, histogram = tree[at], histograms[at]
        if level and node[COLUMN] == ABSENT:
            continue
        total = _total(histogram, starts[1])
        if not level:
            node[COLUMN], node[VALUE] = LEAF, leaf_value(units, total)
        limits = limits_of(units, total, histogram[-1])
        if not can_split(limits):
            continue
        best, best_left = score_to_beat(limits), 0
        for column in range(len(starts) - 1):
            if not is_drawn(number, at, column, settings.column_share):
                continue
            bins, is_category = histogram[starts[column] : starts[column + 1]], settings.is_category[column]
            score, cut, left = best_subset(bins, limits, buffer) if is_category else best_cut(bins, limits)
            if score > best:
                best, best_left, node[COLUMN] = score, left, column
                set_sides(node, cut, is_category, buffer[0])
        if node[COLUMN] >= 0:
            has_split, node[GAIN] = True, np.float64(gain_of(units, limits, best)).view(np.int64)
            tree[2 * at, COLUMN], tree[2 * at, VALUE] = LEAF, leaf_value(units, best_left)
            tree[2 * at + 1, COLUMN], tree[2 * at + 1, VALUE] = LEAF, leaf_value(units, total - best_left)
    return has_split


@helper
def _total(histogram: Array, first_width: int) -> int:
    total = 0
    for at in range(first_width):
        total += histogram[at]
    return total


@helper
def set_sides(node: Array, cut: int, is_category: bool, ordered: Array) -> None:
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

"""AVC groups (Gehrke, Ramakrishnan and Ganti, "RainForest", 1998), and the best split of a node from its group.

AVC stands for attribute, value and class. A group has a *cell* for each bin of each attribute: its number of rows, then
its number in each class, or the sum of its targets. All are whole numbers, so groups add up exactly, whatever the order
of rows, batches or threads. Splits are binary as in CART, by Gini's index, entropy or squared error.

The best of the many splits of many categories fits even noise well. So theirs are judged on shrunken means.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array
from mql.kernels.shrinkage import FEW_CATEGORIES, Spread, prior_rows, spread_of_classes
from mql.kernels.sorting import shell_sort
from mql.kernels.trees.model import Batch, Bins, DecisionTree, SplitRules
from mql.kernels.trees.routing import goes_left

# A node's number of rows and the range of their targets.
EXTENT = np.dtype([("count", np.int64), ("low", np.float64), ("high", np.float64)])
# A node's targets are summed as steps above its lowest, so small that the sum just fits a word.
STEPS = 2.0**62
# After its cells, a regression's group has the sums of its targets' second, third and fourth powers, in the same steps.
POWERS = 3
# Many categories must differ by so many standard deviations more than they would by chance.
DOUBT = 2.0
NO_GAIN = -1.0
# Gains that differ only by rounding are a tie, which goes to the split that was tried first.
_CLEARLY = 1 + 1e-10
_CODE_BITS = 32
# Where a node has two classes, a cell is *packed* in one word: its rows in the low bits, then their slots' sum.
PACKED_BITS = 32
_PACKED_ROWS = (1 << PACKED_BITS) - 1


class Entries(NamedTuple):
    """Buffers for what each row adds to its cells, and where."""

    slots: Array
    amounts: Array

    @staticmethod
    def of(rows: int) -> "Entries":
        return Entries(np.empty(rows, np.uint16), np.empty(rows, np.int64))


@inline
def has_many_categories(bins: Bins, attribute: int) -> bool:
    return bins.is_category[attribute] & (bins.starts[attribute + 1] - bins.starts[attribute] > 1 + FEW_CATEGORIES)


def no_extents(nodes: int) -> Array:
    return np.full(nodes, np.array((0, np.inf, -np.inf), EXTENT))


def merged_extents(extents: Array, other: Array) -> Array:
    for field, merge in (("count", np.add), ("low", np.minimum), ("high", np.maximum)):
        extents[field] = merge(extents[field], other[field])
    return extents


@kernel
def measure_extents(places: Array, targets: Array, extents: Array) -> None:
    for row in range(len(places)):
        extent = extents[places[row]]
        extent.count += 1
        extent.low, extent.high = min(extent.low, targets[row]), max(extent.high, targets[row])


@kernel
def count_nodes(
    batch: Batch, bins: Bins, starts: Array, rows: Array, extents: Array, entries: Entries, groups: Array
) -> None:
    """Add the rows, which are grouped by node, to their nodes' AVC groups."""
    needs_powers = False
    for attribute in range(len(batch.codes)):
        needs_powers |= has_many_categories(bins, attribute)
    for at in range(len(groups)):
        extent, own = extents[at], rows[starts[at] : starts[at + 1]]
        is_sum = groups.shape[2] == 2
        enter(batch.targets, own, extent.count, extent.low, extent.high, is_sum, entries)
        if is_sum and needs_powers:
            add_powers(entries.amounts[: len(own)], extent.count, groups[at, -POWERS:, 1])
        for attribute in range(len(batch.codes)):
            codes, cells = batch.codes[attribute], groups[at][bins.starts[attribute] : bins.starts[attribute + 1]]
            if is_sum or len(own) < cells.size:
                count_rows(codes, own, entries, cells)
                continue
            # With many rows for each cell, it is quicker to add up a cell's classes afterwards.
            for place in range(len(own)):
                cells[codes[own[place]], entries.slots[place]] += 1
            for code in range(len(cells)):
                cells[code, 0] = 0
                for slot in range(1, cells.shape[1]):
                    cells[code, 0] += cells[code, slot]


@helper
def enter(targets: Array, rows: Array, count: int, low: float, high: float, is_sum: bool, entries: Entries) -> None:
    most = STEPS / count if high > low else 0.0
    for at in range(len(rows)):
        target = targets[rows[at]]
        entries.slots[at] = 1 if is_sum else 1 + int(target)
        entries.amounts[at] = int((target - low) / (high - low) * most) if is_sum and most else 1


@inline
def add_powers(amounts: Array, count: int, powers: Array) -> None:
    squares = cubes = fourths = 0
    for amount in amounts:
        share = amount * (count / STEPS)
        square = amount * share
        squares, cubes, fourths = (
            squares + int(square),
            cubes + int(square * share),
            fourths + int(square * share * share),
        )
    powers[0], powers[1], powers[2] = powers[0] + squares, powers[1] + cubes, powers[2] + fourths


@helper
def count_rows(codes: Array, rows: Array, entries: Entries, cells: Array) -> None:
    for at in range(len(rows)):
        code = codes[rows[at]]
        cells[code, 0] += 1
        cells[code, entries.slots[at]] += entries.amounts[at]


class SplitBuffers(NamedTuple):
    """Buffers for comparing the splits of one attribute."""

    # The codes that the node's rows have, but for the missing one.
    present: Array
    # The sums of the cells on the left, and of all. The second is the same for every attribute.
    left: Array
    total: Array

    @staticmethod
    def of(bins: Bins, rules: SplitRules) -> "SplitBuffers":
        return SplitBuffers(*(np.zeros(size, np.int64) for size in (bins.widest, rules.cell_width, rules.cell_width)))


class ShrinkBuffers(NamedTuple):
    """More, for an attribute of many categories."""

    # The sums of a regression's powers, which are the same for every attribute.
    powers: Array
    # For each slot: the mean to shrink toward, and the sum of the shrunken cells on the left.
    centre: Array
    left: Array

    @staticmethod
    def of(rules: SplitRules) -> "ShrinkBuffers":
        return ShrinkBuffers(np.zeros(POWERS, np.int64), *np.zeros((2, rules.cell_width)))


@kernel
def split_root(
    group: Array, bins: Bins, rules: SplitRules, sides: SplitBuffers, shrink: ShrinkBuffers, tree: DecisionTree
) -> int:
    """Give a blank tree's root the group's best split, if it has one, and count the rows that go left."""
    best = NO_GAIN
    for code in range(bins.starts[1]):
        _add(sides.total, group, code, 1)
    for at in range(POWERS):
        shrink.powers[at] = group[at - POWERS, 1]
    for attribute in range(len(bins.is_category)):
        cells = group[bins.starts[attribute] : bins.starts[attribute + 1]]
        present = sides.present[: list_present(cells, sides.present)]
        if has_many_categories(bins, attribute):
            best = improve_shrunken(tree.nodes[0], tree.listed, best, attribute, cells, present, rules, sides, shrink)
        else:
            best = improve(tree.nodes[0], tree.listed, best, attribute, cells, present, bins, rules, sides)
    root, lefts = tree.nodes[0], 0
    root.left = best > NO_GAIN
    for at in range(bins.starts[root.attribute], bins.starts[root.attribute + 1]):
        lefts += group[at, 0] * goes_left(root, tree.listed, bins.tops[at])
    return lefts


@inline
def list_present(cells: Array, present: Array) -> int:
    count = 0
    for code in range(1, len(cells)):
        present[np.uint64(count)] = code
        count += cells[np.uint64(code), 0] > 0
    return count


@helper
def improve(
    node: Any,
    listed: Array,
    best: float,
    attribute: int,
    cells: Array,
    present: Array,
    bins: Bins,
    rules: SplitRules,
    sides: SplitBuffers,
) -> float:
    """Give the node this attribute's best split if that gains more than `best`, and return the greater gain."""
    is_category = bins.is_category[attribute]
    if is_category:
        _lead_with_best_subset(cells, present, rules, sides.left, sides.total)
    gain, cut, missing_left = _best_cut(cells, present, best, rules, sides)
    if not cut:
        return best
    if is_category:
        _list_side(node, listed, attribute, present, cut, missing_left)
    else:
        _cut_at(node, attribute, present, cut, missing_left, bins)
    return gain


@helper
def improve_shrunken(
    node: Any,
    listed: Array,
    best: float,
    attribute: int,
    cells: Array,
    present: Array,
    rules: SplitRules,
    sides: SplitBuffers,
    shrink: ShrinkBuffers,
) -> float:
    """As `improve`, for an attribute of many categories, however few of them the node has."""
    total, classes = sides.total, 0
    prior = prior_rows(cells, present, total, _spread(total, shrink.powers), DOUBT)
    if prior == np.inf:
        return best
    _find_centre(cells, present, prior, shrink.centre[: len(total)])
    for slot in range(1, len(total)):
        classes += total[slot] > 0
    if classes > 2 and len(present) <= FEW_CATEGORIES:
        _lead_with_best_subset(cells, present, rules, sides.left, total)
    else:
        _order_by_mean(cells, present, prior, total, shrink.centre)
    gain, cut, missing_left = _best_shrunken_cut(cells, present, prior, best, rules, total, shrink)
    if cut:
        _list_side(node, listed, attribute, present, cut, missing_left)
    return gain


@inline
def _list_side(node: Any, listed: Array, attribute: int, present: Array, cut: int, missing_left: bool) -> None:
    """The side without the missing values is listed, so categories that the node has not met go with those."""
    node.attribute, node.last, node.missing_left, node.threshold = attribute, node.first, False, np.inf
    chosen = present[cut:] if missing_left else present[:cut]
    _sort(chosen)
    for code in chosen:
        listed[node.last] = code - 1
        node.last += 1


@inline
def improve_packed(
    node: Any, best: float, attribute: int, cells: Array, present: Array, total: int, bins: Bins, min_leaf: int
) -> float:
    """As `improve`, for the commonest case: a numeric attribute, Gini's index, and two classes in packed cells.

    One class is in excess on the left by just what the other lacks, so the gains are the same to the last bit.
    """
    size, missing, cut, missing_left = total & _PACKED_ROWS, cells[0, 0], 0, False
    for with_missing in range(1 + (missing > 0)):
        left = missing * with_missing
        for at in range(len(present)):
            left += cells[np.uint64(present[at]), 0]
            lefts = left & _PACKED_ROWS
            excess = float((left >> PACKED_BITS) * size - (total >> PACKED_BITS) * lefts)
            squares, pairs = 2 * excess * excess, float(lefts * (size - lefts))
            # The first test spares most cuts the division.
            if squares >= best * pairs and min(lefts, size - lefts) >= min_leaf and squares / pairs > best * _CLEARLY:
                best, cut, missing_left = squares / pairs, at + 1, with_missing > 0 if missing else 2 * lefts > size
    if cut:
        _cut_at(node, attribute, present, cut, missing_left, bins)
    return best


@inline
def _cut_at(node: Any, attribute: int, present: Array, cut: int, missing_left: bool, bins: Bins) -> None:
    node.attribute, node.last, node.missing_left = attribute, node.first, missing_left
    node.threshold = bins.tops[bins.starts[attribute] + present[cut - 1]] if cut < len(present) else np.inf


@inline
def _best_cut(
    cells: Array, present: Array, best: float, rules: SplitRules, sides: SplitBuffers
) -> tuple[float, int, bool]:
    """The gain, how many of `present` go left (0 if no cut beats `best`), and whether missing values do."""
    left, total, has_missing = sides.left, sides.total, cells[0, 0] > 0
    cut, missing_left = 0, False
    for with_missing in range(1 + has_missing):
        for slot in range(len(left)):
            left[slot] = cells[0, slot] * with_missing
        for at in range(len(present)):
            _add(left, cells, present[at], 1)
            gain = _gain(left, total, rules)
            if gain >= 0 and gain > best * _CLEARLY:
                # Where no value is missing, one that turns up later is best sent with the majority.
                best, cut, missing_left = gain, at + 1, with_missing > 0 if has_missing else 2 * left[0] > total[0]
    return best, cut, missing_left


@inline
def _best_shrunken_cut(
    cells: Array, present: Array, prior: float, best: float, rules: SplitRules, total: Array, shrink: ShrinkBuffers
) -> tuple[float, int, bool]:
    """As `_best_cut`, were each category's rows to have its shrunken mean."""
    left, has_missing = shrink.left[: len(total)], cells[0, 0] > 0
    cut, missing_left = 0, False
    for with_missing in range(1 + has_missing):
        for slot in range(len(left)):
            left[slot] = 0.0
        for at in range(-with_missing, len(present)):
            code = present[at] if at >= 0 else 0
            left[0] += cells[code, 0]
            believed = cells[code, 0] / (cells[code, 0] + prior)
            for slot in range(1, len(left)):
                left[slot] += believed * (cells[code, slot] + prior * shrink.centre[slot])
            gain = _gain(left, total, rules)
            if at >= 0 and gain >= 0 and gain > best * _CLEARLY:
                best, cut, missing_left = gain, at + 1, with_missing > 0 if has_missing else 2 * left[0] > total[0]
    return best, cut, missing_left


@inline
def _spread(total: Array, powers: Array) -> Spread:
    if len(total) > 2:
        return spread_of_classes(total)
    mean, second, third, fourth = total[1] / STEPS, powers[0] / STEPS, powers[1] / STEPS, powers[2] / STEPS
    variance = second - mean * mean
    central = fourth - mean * (4 * third - mean * (6 * second - 3 * mean * mean))
    return Spread(variance * STEPS * STEPS / total[0], 1.0, central / (variance * variance) - 3)


@inline
def _find_centre(cells: Array, present: Array, prior: float, centre: Array) -> None:
    """The mean of the categories, each weighted as far as it is believed. Shrinking toward it changes no total."""
    for slot in range(len(centre)):
        centre[slot] = 0.0
    for at in range(-1 if cells[0, 0] else 0, len(present)):
        code = present[at] if at >= 0 else 0
        for slot in range(len(centre)):
            centre[slot] += cells[code, slot] / (cells[code, 0] + prior)
    for slot in range(1, len(centre)):
        centre[slot] /= centre[0]


@helper
def _lead_with_best_subset(cells: Array, present: Array, rules: SplitRules, left: Array, total: Array) -> None:
    """Try the subsets in Gray's order, in which each differs from the last by one category."""
    for slot in range(len(left)):
        left[slot] = 0
    best, chosen, subset = NO_GAIN, 0, 0
    # Something may stay on the right throughout: the missing values, or else the last category.
    for step in range(1, 1 << (len(present) - (cells[0, 0] == 0))):
        at = 0
        while not step >> at & 1:
            at += 1
        subset ^= 1 << at
        _add(left, cells, present[at], 1 if subset >> at & 1 else -1)
        gain = _gain(left, total, rules)
        if gain >= 0 and gain > best * _CLEARLY:
            best, chosen = gain, subset
    front = 0
    for at in range(len(present)):
        if chosen >> at & 1:
            present[front], present[at] = present[at], present[front]
            front += 1


@inline
def _order_by_mean(cells: Array, present: Array, prior: float, total: Array, centre: Array) -> None:
    """By the shrunken mean, or share of the commonest class. With two classes, the best subset is a prefix."""
    slot, highest = 1, 1.0
    for other in range(2, len(total)):
        slot = other if total[other] > total[slot] else slot
    added = prior * centre[slot]
    for code in present:
        highest = max(highest, (cells[code, slot] + added) / (cells[code, 0] + prior))
    for at in range(len(present)):
        mean = (cells[present[at], slot] + added) / (cells[present[at], 0] + prior)
        present[at] |= int(mean / highest * 2**30) << _CODE_BITS
    _sort(present)
    for at in range(len(present)):
        present[at] &= (1 << _CODE_BITS) - 1


@inline
def _gain(left: Array, total: Array, rules: SplitRules) -> float:
    """How far the split lowers the node's impurity, times a factor that is the same for all its splits."""
    size, left_size, right_size = float(total[0]), float(left[0]), float(total[0] - left[0])
    if min(left_size, right_size) < rules.min_leaf:
        return NO_GAIN
    gain = 0.0
    if rules.by_entropy:
        for slot in range(1, len(left)):
            on_left, on_right = left[slot], total[slot] - left[slot]
            if on_left > 0:
                gain += on_left * math.log(on_left * size / (total[slot] * left_size))
            if on_right > 0:
                gain += on_right * math.log(on_right * size / (total[slot] * right_size))
        return max(gain, 0.0)
    # Gini's index is the squared error of the classes written as 0 and 1, so one formula serves both.
    for slot in range(1, len(left)):
        excess = left[slot] * size - total[slot] * left_size
        gain += excess * excess
    return gain / (left_size * right_size)


@inline
def _add(sums: Array, cells: Array, code: int, sign: int) -> None:
    for slot in range(len(sums)):
        sums[slot] += sign * cells[np.uint64(code), slot]


@helper
def _sort(codes: Array) -> None:
    shell_sort(codes)

"""Mutual information less what chance would give, with the ranges of a number chosen by the data.

Chance is the mean over all shuffles of the target (Vinh, Epps and Bailey, "Information theoretic measures for
clusterings comparison", 2010). Rows times information is, but for terms that no shuffle changes, the sum of n ln n over
the cells of the contingency table. So each value or range of a column can be judged by itself.
"""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array
from mql.kernels.levels import MOST_GRID_LEVELS, Grid, RowGroups
from mql.kernels.shrinkage import FEW_CATEGORIES

# A column's ranges are chosen from a fine grid. A numeric target's grid gives its classes, and each of those adds to
# what chance scores, so it is coarse.
COLUMN_GRID = Grid(fewest=12, most=32, rows_each=4, tail_cuts=12, tail_share=2 / 3, tail_rows=3)
TARGET_GRID = Grid(fewest=3, most=8, rows_each=50, tail_cuts=2, tail_share=1 / 4, tail_rows=15)
# Terms are added as whole numbers of this unit, so that columns which differ only in their values' names tie exactly.
_UNIT = 2.0**-24
# What depends only on a count is kept for the counts below this.
_TABULATED = 1 << 12
_N_LOG_N = np.arange(_TABULATED) * np.log(np.maximum(np.arange(_TABULATED), 1))
# From this mean on, a series gives a cell's expected n ln n to four decimals.
_LARGE_MEAN = 30.0
# Many categories stray far from the mean of chance, so they lose so many of its standard deviations as well.
DOUBT = 1.5


class _Buffers(NamedTuple):
    n_log_n: Array
    # The rows of each of a partition's classes, and by a value's rows, the sum that its cells have by chance.
    classes: Array
    by_chance: Array
    # For each level, its rows in one class and in all, and the levels that have any. Counts are zero between uses.
    counts: Array
    sizes: Array
    met: Array
    # For each level of a grid: the rows of each class up to it, the best ranges' worth, and where their last starts.
    table: Array
    worths: Array
    starts: Array


def adjusted_information(groups: RowGroups, levels: Array, is_grid: Array) -> Array:
    """In bits, for each partition. Where its levels are a grid, neighbours are joined into the best ranges."""
    firsts, width = np.searchsorted(groups.ends, groups.bounds, "right"), int(levels.max()) + 1
    classes, scores = int(np.diff(firsts).max()), np.zeros(len(is_grid))
    buffers = _Buffers(
        _N_LOG_N,
        np.empty(classes, np.int64),
        np.empty(_TABULATED),
        np.zeros(width, np.int64),
        np.zeros(width, np.int64),
        np.empty(width, np.int64),
        np.empty((MOST_GRID_LEVELS + 1, classes if is_grid.any() else 1), np.int64),
        np.empty(MOST_GRID_LEVELS + 1),
        np.empty(MOST_GRID_LEVELS + 1, np.int64),
    )
    _score(groups, firsts, levels, is_grid, buffers, scores)
    return scores


@kernel
def _score(groups: RowGroups, firsts: Array, levels: Array, is_grid: Array, buffers: _Buffers, scores: Array) -> None:
    for part in range(len(scores)):
        start, stop = groups.bounds[part], groups.bounds[part + 1]
        classes, before = buffers.classes[: firsts[part + 1] - firsts[part]], start
        for at in range(len(classes)):
            classes[at] = groups.ends[firsts[part] + at] - before
            before += classes[at]
        if is_grid[part]:
            nats = _of_ranges(groups.rows[start:stop], classes, levels, buffers)
        else:
            nats = _of_values(groups.rows[start:stop], classes, levels, buffers)
        # Less than this is rounding.
        scores[part] = nats / (stop - start) / math.log(2) if nats > 2 * _UNIT * (stop - start) else 0.0


@helper
def _of_values(rows: Array, classes: Array, levels: Array, buffers: _Buffers) -> float:
    """The rows come class by class."""
    counts, sizes, met, total, start = buffers.counts, buffers.sizes, buffers.met, 0, 0
    for size in classes:
        found = 0
        for row in rows[start : start + size]:
            level = np.uint64(levels[np.uint64(row)])
            if not counts[level]:
                met[found] = level
                found += 1
            counts[level] += 1
        for level in met[:found]:
            total += int(_n_log_n(counts[level], buffers.n_log_n) / _UNIT)
            sizes[level] += counts[level]
            counts[level] = 0
        start += size
    for size in range(min(len(rows) + 1, _TABULATED)):
        buffers.by_chance[size] = -1.0
    left, values, expected, most = len(rows), 0, 0, 0
    for row in rows:
        level = np.uint64(levels[np.uint64(row)])
        size, sizes[level] = sizes[level], 0
        if size:
            kept = size if size < _TABULATED else 0
            if not kept or buffers.by_chance[kept] < 0:
                buffers.by_chance[kept] = _by_chance(size, classes, len(rows), buffers.n_log_n)
            expected += int(buffers.by_chance[kept] / _UNIT)
            left, values, most = left - size, values + 1, most + int(_n_log_n(size, buffers.n_log_n) / _UNIT)
            if not left:
                break
    if values <= FEW_CATEGORIES:
        return (total - expected) * _UNIT
    least = most * _UNIT - _n_log_n(len(rows), buffers.n_log_n)
    for size in classes:
        least += _n_log_n(size, buffers.n_log_n)
    # Half a chi-squared variable has its mean for a variance. Rare values leave the sum less room than that.
    variance = min(expected * _UNIT - max(least, 0.0), (most - expected) * _UNIT)
    return (total - expected) * _UNIT - DOUBT * math.sqrt(max(variance, 0.0))


@helper
def _of_ranges(rows: Array, classes: Array, levels: Array, buffers: _Buffers) -> float:
    """The best ranges, by dynamic programming (Fisher, "On grouping for maximum homogeneity", 1958)."""
    table, worths, starts, n_log_n = buffers.table, buffers.worths, buffers.starts, buffers.n_log_n
    last = _tabulate(rows, classes, levels, buffers.counts, table)
    # A cut at random gains half a chi-squared variable. The best of many gains more, which is the price of the choice.
    # Its form is the tail bound of Laurent and Massart (2000). Neighbouring cuts are alike, so fewer are counted.
    freedom, surprise = len(classes) - 1, math.log(max(last - 1, 1)) / 2
    choice = math.sqrt(freedom * surprise) + surprise
    worths[0] = 0.0
    for stop in range(1, last + 1):
        worths[stop] = -np.inf
        for start in range(stop):
            size, worth = 0, worths[start] - choice - freedom / 2
            for label in range(len(classes)):
                count = table[stop, label] - table[start, label]
                size, worth = size + count, worth + _n_log_n(count, n_log_n)
            worth -= _n_log_n(size, n_log_n)
            if worth > worths[stop] + _UNIT:
                worths[stop], starts[stop] = worth, start

    total, stop = 0, last
    while stop >= 0:
        start, size = starts[stop] if stop else -1, 0
        for label in range(len(classes)):
            count = table[stop, label] - (table[start, label] if stop else 0)
            size, total = size + count, total + int(_n_log_n(count, n_log_n) / _UNIT)
        total -= int(_by_chance(size, classes, len(rows), n_log_n) / _UNIT) + int(choice / _UNIT) * (start > 0)
        stop = start
    return total * _UNIT


@inline
def _tabulate(rows: Array, classes: Array, levels: Array, counts: Array, table: Array) -> int:
    """Each class's missing values, then its rows up to each level that has any. Gives the number of those levels."""
    start = highest = 0
    for label in range(len(classes)):
        for row in rows[start : start + classes[label]]:
            counts[np.uint64(levels[np.uint64(row)])] += 1
        start += classes[label]
        through = 0
        for level in range(min(len(counts), len(table))):
            highest = max(highest, level * (counts[level] > 0))
            through += counts[level]
            table[level, label], counts[level] = through, 0
    last = 0
    for level in range(1, highest + 1):
        has_rows = False
        for label in range(len(classes)):
            has_rows |= table[level, label] > table[last, label]
        last += has_rows
        for label in range(len(classes)):
            table[last, label] = table[level, label]
    return last


@helper
def _by_chance(size: int, classes: Array, rows: int, n_log_n: Array) -> float:
    """The mean sum of n ln n over the classes, among so many of the rows drawn at random. Each n is hypergeometric."""
    total = 0.0
    for members in classes if size > 1 else classes[:0]:
        mean, others = size / rows * members, rows - members - size
        if mean >= _LARGE_MEAN:
            share, drawn = members / rows, size / rows
            variance = mean * (1 - share) * (rows - size) / (rows - 1)
            third = variance * (1 - 2 * share) * (1 - 2 * drawn)
            total += mean * math.log(mean) + (variance / 2 + (variance * variance / mean / 4 - third / 6) / mean) / mean
            continue
        # Each probability follows from the one before, and their sum gives the scale.
        count, weight, weights, terms = max(0, -others), 1.0, 0.0, 0.0
        while weight > 1e-9 * weights:
            weights, terms = weights + weight, terms + weight * _n_log_n(count, n_log_n)
            weight *= float(members - count) * (size - count) / (float(count + 1) * (others + count + 1))
            count += 1
        total += terms / weights
    return total


@inline
def _n_log_n(count: int, tabulated: Array) -> float:
    return tabulated[np.uint64(count)] if count < _TABULATED else count * math.log(count)

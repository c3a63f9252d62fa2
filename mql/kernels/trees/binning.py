"""The thresholds that a tree may use, and rows as codes among them."""

from collections.abc import Sequence

import numpy as np

from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sketches import DistinctSketch
from mql.kernels.trees.model import Bins

EXACT_VALUES = 10_000
QUANTILES = 512
SAMPLE_ROWS = 16 * QUANTILES
_BLOCK, _MOST_CELLS = 256, 8192


def choose_bins(columns: Sequence[DistinctSketch | Array | int], sample: Array, common: Array) -> Bins:
    """A column is given as its number of categories, its sorted values, or a sketch of them.

    Random rows and common ones serve columns of many values.
    """
    tops = []
    for at, column in enumerate(columns):
        if isinstance(column, int):
            thresholds = np.arange(column)
        elif isinstance(column, np.ndarray):
            thresholds = column
        elif column.is_whole:
            thresholds = column.ordered()
        else:
            drawn, repeated = (rows[at][~np.isnan(rows[at])] + 0.0 for rows in (sample, common))
            thresholds = quantiles(np.sort(drawn), QUANTILES)
            # Quantiles of the rows alone would leave few thresholds where one value fills most of the rows.
            others = quantiles(column.ordered(), QUANTILES - len(thresholds))
            thresholds = np.unique(np.concatenate([thresholds, others, repeated, [column.greatest]]))
        tops.append(np.concatenate([[np.nan], thresholds]))
    is_category = np.array([isinstance(column, int) for column in columns])
    return Bins(np.cumsum([0, *map(len, tops)]), np.concatenate(tops), is_category)


def coded(job: Job, bins: Bins, values: Array) -> Array:
    codes: Array = np.empty(values.shape, bins.code_type)

    def encode(at: int) -> None:
        guide = np.zeros(min(_MOST_CELLS, values.shape[1] // 4 + 1) + 1, np.uint32)
        _encode(values[at], bins.tops[bins.starts[at] : bins.starts[at + 1]], guide, codes[at])

    job.map("encoding rows", encode, range(len(values)))
    return codes


def quantiles(ordered: Array, count: int) -> Array:
    return np.unique(ordered[np.arange(1, count + 1) * len(ordered) // (count + 1)]) if len(ordered) else ordered


@kernel
def _encode(values: Array, tops: Array, guide: Array, codes: Array) -> None:
    """A guide table (Chen and Asau, 1974) gives the thresholds below a value's cell, and a binary search those in it.

    A block of rows is searched in step, so that none waits for its own last read. Each comparison adds to the code.
    Written as a choice it would compile to a branch, eight times as slow.
    """
    last, cells, bits = np.uint64(len(tops) - 1), len(guide) - 1, 0
    # The outermost thresholds may lie far from the others.
    low, high = tops[min(2, len(tops) - 1)], tops[max(len(tops) - 2, 0)]
    scale = cells / (high - low) if high > low else 0.0
    for top in tops[1:]:
        guide[_cell(top, low, scale, cells) + np.uint64(1)] += 1
    for cell in range(cells):
        while 1 << bits <= guide[cell + 1]:
            bits += 1
        guide[cell + 1] += guide[cell]
    for start in range(0, len(values), _BLOCK):
        block, found = values[start : start + _BLOCK], codes[start : start + _BLOCK]
        for row in range(len(block)):
            found[row] = guide[_cell(block[row], low, scale, cells)]
        for bit in range(bits - 1, -1, -1):
            for row in range(len(block)):
                top = tops[min(np.uint64(found[row] + (1 << bit)), last)]
                found[row] += np.int64(top < block[row]) << bit
        for row in range(len(block)):
            found[row] += not np.isnan(block[row])


@inline
def _cell(value: float, low: float, scale: float, cells: int) -> np.uint64:
    """It never falls as the value rises. NaN is in the first."""
    place = (value - low) * scale
    return np.uint64(np.int64(min(place, cells - 1.0) if place > 0 else 0.0))

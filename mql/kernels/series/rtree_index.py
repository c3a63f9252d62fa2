"""An R-tree index over a few coefficients of each window (Faloutsos, Ranganathan and Manolopoulos, 1994).

The coefficients are the first of the discrete cosine transform. That is orthonormal, so none of them differs between
two windows by more than their distance, and every match lies in the box of side twice the radius around the query.
Neighbouring windows have much the same coefficients, so one bounding box holds a whole run of them.
"""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.series.distance import load_window
from mql.kernels.series.model import PreparedQuery, WindowRuns

DIMENSIONS = 6
# The tree multiplies side lengths, and a NaN would crash it.
_FARTHEST = 1e40


class Boxes(NamedTuple):
    lows: Array
    highs: Array

    def meeting(self, other: "Boxes") -> Array:
        return np.logical_and.reduce((self.lows <= other.highs) & (self.highs >= other.lows), axis=1)


def bounding_boxes(job: Job, values: Array, runs: WindowRuns, length: int, normalize: bool) -> Boxes:
    """A run in which every window has a gap gets an empty box, whose lows are above its highs."""
    basis, shape = _basis(length, normalize), (len(runs.firsts), DIMENSIONS)
    boxes = Boxes(np.full(shape, _FARTHEST), np.full(shape, -_FARTHEST))

    def bound(part: tuple[int, int]) -> None:
        own = slice(*part)
        _bound_runs(
            values,
            runs.take(own),
            basis,
            normalize,
            np.empty(length),
            Boxes(boxes.lows[own], boxes.highs[own]),
            job.cancelled,
        )

    job.map("indexing", bound, job.ranges(len(runs.firsts), 256, per_thread=8))
    return boxes


def query_box(query: PreparedQuery, radius: float) -> Boxes:
    """With warping, a match is within the radius of the envelope, so the box holds all that the envelope does."""
    basis = _basis(len(query.points), query.normalize)
    with np.errstate(over="ignore", invalid="ignore"):
        ends = np.stack([basis * query.lower[:, None], basis * query.upper[:, None]])
        reach = radius * (1 + 1e-9) + np.abs(ends).sum(axis=(0, 1)) * (len(basis) + 8) * 1e-15
        lows, highs = ends.min(axis=0).sum(axis=0) - reach, ends.max(axis=0).sum(axis=0) + reach
    return Boxes(
        *(
            np.nan_to_num(side, nan=sign * _FARTHEST).clip(-_FARTHEST, _FARTHEST)[None]
            for side, sign in ((lows, -1), (highs, 1))
        )
    )


class RTreeIndex:
    def __init__(self, job: Job, boxes: Boxes) -> None:
        from rtree import index

        filled = np.flatnonzero(boxes.lows[:, 0] <= boxes.highs[:, 0])
        properties = index.Property(dimension=DIMENSIONS, leaf_capacity=64, index_capacity=64, fill_factor=0.99)
        entries = [(filled, boxes.lows[filled], boxes.highs[filled])] if len(filled) else []
        self._tree = job.run("indexing", lambda: index.Index(*entries, properties=properties))

    def within(self, box: Boxes) -> Array:
        return np.sort(self._tree.intersection_v(*box)[0])

    def nearest(self, box: Boxes, number: int) -> Array:
        return np.sort(self._tree.nearest_v(*box, num_results=number, strict=True)[0])


def _basis(length: int, normalize: bool) -> Array:
    """One column for each coefficient. A normalised window's mean is 0, so that one is skipped."""
    waves = np.arange(DIMENSIONS) + normalize
    basis = np.cos(np.outer(np.arange(length) + 0.5, waves) * math.pi / length)
    return basis * np.where(waves < length, np.sqrt(np.where(waves == 0, 1, 2) / length), 0)


@kernel
def _bound_runs(
    values: Array, runs: WindowRuns, basis: Array, normalize: bool, window: Array, boxes: Boxes, cancelled: Array
) -> None:
    for run in range(len(runs.firsts)):
        for position in range(runs.firsts[run], runs.firsts[run] + runs.sizes[run]):
            if cancelled[0] or not load_window(values, position, normalize, window):
                continue
            for dimension in range(0, DIMENSIONS, 3):
                # Three sums at once keep the processor busy while each addition is under way.
                first = second = third = size = 0.0
                for at in range(len(window)):
                    first += window[at] * basis[at, dimension]
                    second += window[at] * basis[at, dimension + 1]
                    third += window[at] * basis[at, dimension + 2]
                    size += abs(window[at])
                rounding = size * (len(window) + 8) * 1e-15
                for offset, coefficient in enumerate((first, second, third)):
                    low, high = (
                        (coefficient - rounding, coefficient + rounding)
                        if size < _FARTHEST / 2
                        else (-_FARTHEST, _FARTHEST)
                    )
                    boxes.lows[run, dimension + offset] = min(boxes.lows[run, dimension + offset], low)
                    boxes.highs[run, dimension + offset] = max(boxes.highs[run, dimension + offset], high)

"""An R-tree index over a few coefficients of each window (Faloutsos, Ranganathan and Manolopoulos, 1994).

The coefficients are the first of the discrete cosine transform. That is orthonormal, so two windows are at least as
far apart as their coefficients are. Neighbouring windows have much the same coefficients, so one bounding box holds a
whole run of them.

rtree bulk-loads the tree by Sort-Tile-Recursive (Leutenegger, Lopez and Edgington, 1997). Its own queries take a box,
which holds many times the entries that the ball does. So its leaves are copied to arrays, and searched there by MINDIST
(Roussopoulos, Kelley and Vincent, 1995).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.series.distance import load_window
from mql.kernels.series.model import SLACK, TINY, PreparedQuery, WindowRuns

DIMENSIONS = 6
LEAF_SIZE = 64
# Boxes end here, so that their distances and volumes are finite.
_FARTHEST = 1e40


class Boxes(NamedTuple):
    lows: Array
    highs: Array

    def take(self, chosen: Array | slice) -> "Boxes":
        return Boxes(self.lows[chosen], self.highs[chosen])

    def squared_distances(self, box: "Boxes", groups: Array, group_size: int) -> Array:
        """MINDIST to one box, for some groups of neighbouring boxes. It is NaN beyond the last box."""
        distances = np.empty(len(groups) * group_size)
        _mindist(self, groups, group_size, box, distances)
        return distances

    def share_within(self, box: "Boxes", radius: float) -> float:
        gaps = np.maximum(self.lows - box.highs, box.lows - self.highs).clip(0)
        return float(np.mean((gaps * gaps).sum(axis=1) <= radius * radius))


def bounding_boxes(job: Job, values: Array, runs: WindowRuns, length: int, normalize: bool) -> Boxes:
    """A run in which every window has a gap gets an empty box, whose lows are above its highs."""
    basis, shape = _basis(length, normalize), (len(runs.firsts), DIMENSIONS)
    boxes = Boxes(np.full(shape, _FARTHEST), np.full(shape, -_FARTHEST))

    def bound(part: tuple[int, int]) -> None:
        own = slice(*part)
        _bound_runs(values, runs.take(own), basis, normalize, np.empty(length), boxes.take(own), job.cancelled)

    job.map("indexing", bound, job.ranges(len(runs.firsts), 256, per_thread=8))
    return boxes


def query_box(query: PreparedQuery) -> Boxes:
    """With warping, a match is within the radius of the envelope, so the box holds all that the envelope does."""
    basis = _basis(len(query.points), query.normalize)
    with np.errstate(over="ignore", invalid="ignore"):
        ends = np.stack([basis * query.lower[:, None], basis * query.upper[:, None]])
        reach = np.abs(ends).sum(axis=(0, 1)) * (len(basis) + 8) * 1e-15
        lows, highs = ends.min(axis=0).sum(axis=0) - reach, ends.max(axis=0).sum(axis=0) + reach
    is_known = np.isfinite(lows) & np.isfinite(highs)
    sides = np.where(is_known, lows, -_FARTHEST), np.where(is_known, highs, _FARTHEST)
    return Boxes(*(side.clip(-_FARTHEST, _FARTHEST)[None] for side in sides))


class RTreeIndex:
    """It gives the numbers of runs, in order."""

    def __init__(self, job: Job, boxes: Boxes) -> None:
        self._runs = job.run("indexing", lambda: _in_leaf_order(boxes))
        self._entries, firsts = boxes.take(self._runs), np.arange(0, len(self._runs), LEAF_SIZE)
        lows, highs = self._entries
        self._leaves = Boxes(np.minimum.reduceat(lows, firsts), np.maximum.reduceat(highs, firsts))

    def within(self, box: Boxes, radius: float) -> Array:
        bound = radius * radius * SLACK + TINY
        leaves = np.flatnonzero(self._to_leaves(box) <= bound)
        return self._runs_at(leaves, np.flatnonzero(self._entries.squared_distances(box, leaves, LEAF_SIZE) <= bound))

    def nearby(self, box: Boxes, number: int) -> Array:
        """The nearest runs of the nearest leaves."""
        leaves = _least(self._to_leaves(box), 32 + 4 * number // LEAF_SIZE)
        return self._runs_at(leaves, _least(self._entries.squared_distances(box, leaves, LEAF_SIZE), number))

    def _to_leaves(self, box: Boxes) -> Array:
        return self._leaves.squared_distances(box, np.zeros(1, np.int64), len(self._leaves.lows))

    def _runs_at(self, leaves: Array, places: Array) -> Array:
        return np.sort(self._runs[leaves[places // LEAF_SIZE] * LEAF_SIZE + places % LEAF_SIZE])


def _least(distances: Array, number: int) -> Array:
    places = np.argpartition(distances, number)[:number] if number < len(distances) else np.arange(len(distances))
    return places[~np.isnan(distances[places])]


def _in_leaf_order(boxes: Boxes) -> Array:
    """The boxes that are not empty, as the leaves of the bulk-loaded tree hold them."""
    from rtree import index

    filled = np.flatnonzero(boxes.lows[:, 0] <= boxes.highs[:, 0])
    if len(filled) <= LEAF_SIZE:
        return filled
    # A leaf is filled to a share of its capacity, which must be below 1.
    properties = index.Property(dimension=DIMENSIONS, leaf_capacity=LEAF_SIZE + 1, fill_factor=0.999)
    tree = index.Index((filled, *boxes.take(filled)), properties=properties)
    return np.concatenate([entries for _, entries, _ in tree.leaves()])


@kernel
def _mindist(boxes: Boxes, groups: Array, group_size: int, box: Boxes, distances: Array) -> None:
    for group in range(len(groups)):
        first, own = groups[group] * group_size, distances[group * group_size :]
        lows, highs = boxes.lows[first : first + group_size], boxes.highs[first : first + group_size]
        for at in range(len(lows)):
            total = 0.0
            for dimension in range(DIMENSIONS):
                above, below = (
                    lows[at, dimension] - box.highs[0, dimension],
                    box.lows[0, dimension] - highs[at, dimension],
                )
                total += max(above, below, 0.0) ** 2
            own[at] = total
        for at in range(len(lows), group_size):
            own[at] = math.nan


@lru_cache(1)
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

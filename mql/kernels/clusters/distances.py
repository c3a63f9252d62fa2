"""Distances between many points, a block at a time, and what is read off them."""

import math
from collections.abc import Callable

import numpy as np

from mql.kernels.clusters.model import Measure, Metric
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job

CELLS_AT_ONCE = 1 << 17
# So many distances stay in the nearest cache while each dimension is added to them.
TILE = 512
# For `measure_tile`, the metric of the squared Euclidean distance.
SQUARED = -1
# Gower's distance among points in which NaN marks a gap. It is slower, and so is used only where there is one.
_GOWER_WITH_GAPS = -2

_EUCLIDEAN, _COSINE, _GOWER = int(Metric.EUCLIDEAN), int(Metric.COSINE), int(Metric.GOWER)


def each_block(
    job: Job, stage: str, points: Array, others: Array, measure: Measure, use: Callable[[slice, Array], object]
) -> None:
    """Call `use(rows, distances)` for blocks of the points, with a column of distances for each of the others."""
    points, columns = prepared(points, measure), np.ascontiguousarray(prepared(others, measure).T)
    measure = allowing_gaps(measure, points, others)
    height = max(1, CELLS_AT_ONCE // max(len(others), 1))

    def work(start: int) -> None:
        block = points[start : start + height]
        distances = np.empty((len(block), len(others)))
        _measure(block, columns, measure, distances)
        use(slice(start, start + len(block)), distances)

    job.map(stage, work, range(0, len(points), height))


def allowing_gaps(measure: Measure, *points: Array) -> Measure:
    """The measure that `measure_tile` needs for these points."""
    has_gaps = measure.metric == _GOWER and any(np.isnan(some).any() for some in points)
    return measure._replace(metric=_GOWER_WITH_GAPS) if has_gaps else measure


def nearest(job: Job, points: Array, others: Array, measure: Measure) -> Array:
    """For each point, the closest of the others. A tie goes to the gaps most like its own, then to the first."""
    places = np.empty(len(points), np.int64)
    has_gaps = allowing_gaps(measure, points, others).metric == _GOWER_WITH_GAPS
    gaps = np.isnan(others.T).astype(np.float32) if has_gaps else None

    def choose(rows: slice, block: Array) -> None:
        if gaps is not None:
            own = np.isnan(points[rows]).astype(np.float32)
            unlike = (1 - 2 * own) @ gaps
            block = np.where(block == block.min(axis=1, keepdims=True), unlike, np.inf)
        block.argmin(axis=1, out=places[rows])

    each_block(job, "assigning rows", points, others, measure, choose)
    return places


def paired(points: Array, others: Array, measure: Measure) -> Array:
    """The distance from each point to the other in the same row."""
    gaps = prepared(points, measure) - prepared(others, measure)
    np.abs(gaps, out=gaps)
    if measure.metric == Metric.MANHATTAN:
        return gaps.sum(axis=1)
    if measure.metric == Metric.GOWER:
        shared = (~np.isnan(gaps)).sum(axis=1)
        totals = np.nansum(np.where(measure.is_category, np.sign(gaps), gaps), axis=1)
        return np.where(shared > 0, totals / np.maximum(shared, 1), 1.0)
    squares = np.square(gaps, out=gaps).sum(axis=1)
    return squares / 2 if measure.metric == Metric.COSINE else np.sqrt(squares)


def silhouette(job: Job, points: Array, labels: Array, measure: Measure, step: int = 1) -> float | None:
    """The mean silhouette (Rousseeuw, 1987) of one point in each `step`, or None if there are not two clusters."""
    order = np.argsort(labels, kind="stable")
    _, starts, labels, sizes = np.unique(labels[order], return_index=True, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    is_scored = order % step == step // 2
    labels = labels[is_scored]
    scores = np.zeros(len(labels))

    def score(rows: slice, distances: Array) -> None:
        sums, own = np.add.reduceat(distances, starts, axis=1), (np.arange(len(distances)), labels[rows])
        inside = sums[own] / np.maximum(sizes[labels[rows]] - 1, 1)
        sums[own] = np.inf
        outside = (sums / sizes).min(axis=1)
        larger = np.maximum(inside, outside)
        np.divide(outside - inside, larger, out=scores[rows], where=(sizes[labels[rows]] > 1) & (larger > 0))

    each_block(job, "scoring clusters", points[order[is_scored]], points[order], measure, score)
    return float(scores.mean())


def prepared(points: Array, measure: Measure) -> Array:
    """Cosine distance is half the squared distance of unit vectors. The origin gets a direction of its own."""
    if measure.metric != Metric.COSINE:
        return np.require(points, np.float64, ["C", "W"])
    # A power of two changes no digit, and keeps the squares of tiny values from vanishing.
    points = np.ldexp(points, -np.frexp(np.abs(points).max(axis=1, keepdims=True))[1])
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    return np.ascontiguousarray(np.hstack([points / np.where(lengths > 0, lengths, 1), lengths == 0]))


@kernel
def _measure(points: Array, columns: Array, measure: Measure, distances: Array) -> None:
    for point in range(len(points)):
        for start in range(0, columns.shape[1], TILE):
            measure_tile(points[point], columns, start, measure, distances[point, start : start + TILE])


@helper
def measure_tile(point: Array, columns: Array, start: int, measure: Measure, row: Array) -> None:
    """Fill the row with the distances from a prepared point to those in the columns from `start` on."""
    if measure.metric == _GOWER_WITH_GAPS:
        for at in range(len(row)):
            total = shared = 0.0
            for dimension in range(len(columns)):
                gap = abs(point[dimension] - columns[dimension, np.uint64(start + at)])
                if not math.isnan(gap):
                    total, shared = total + (min(gap, 1.0) if measure.is_category[dimension] else gap), shared + 1
            row[at] = total / shared if shared else 1.0
        return
    for at in range(len(row)):
        row[at] = 0.0
    for dimension in range(len(columns)):
        is_category = measure.metric == _GOWER and measure.is_category[dimension]
        _add(point[dimension], columns[dimension, start:], measure.metric, is_category, row)
    if measure.metric == _EUCLIDEAN:
        for at in range(len(row)):
            row[at] = math.sqrt(row[at])
    elif measure.metric in (_COSINE, _GOWER):
        divisor = 2 if measure.metric == _COSINE else len(columns)
        for at in range(len(row)):
            row[at] /= divisor


@inline
def _add(value: float, others: Array, metric: int, is_category: bool, row: Array) -> None:
    if metric in (_EUCLIDEAN, _COSINE, SQUARED):
        for at in range(len(row)):
            row[at] += (value - others[at]) ** 2
    else:
        most = 1.0 if is_category else math.inf
        for at in range(len(row)):
            row[at] += min(abs(value - others[at]), most)

"""A start for k-means among many long vectors, by matrix products in single precision.

The best k centres lie close to the span of the first k principal components (Drineas et al., 2004), so the search runs
there. A randomised range finder gives them (Halko, Martinsson and Tropp, 2011). Lloyd's algorithm then moves the
centres in the full space, which leaves little for the exact rounds to do.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from mql.kernels.blas import one_blas_thread
from mql.kernels.clusters.lloyd import WeightedPoints
from mql.kernels.job import Array, Job

# With fewer columns or numbers than these, the search is as quick in the full space.
FEWEST_COLUMNS, FEWEST_NUMBERS = 256, 1 << 20
_SPARE_COMPONENTS, _POWER_STEPS, _MOST_ROUNDS = 12, 2, 100
# Products are formed for so many numbers at a time, so they round the same way on any number of threads.
_NUMBERS_PER_TASK = 1 << 20


def most_unprojected(dimensions: int) -> float:
    """The most points that are always searched as they are."""
    return FEWEST_NUMBERS // dimensions if dimensions >= FEWEST_COLUMNS else math.inf


def pays_to_project(size: int, dimensions: int, k: int) -> bool:
    return size > most_unprojected(dimensions) and 2 * (k + _SPARE_COMPONENTS) <= dimensions


def rough_centres(job: Job, points: WeightedPoints, k: int, seed: int, label: Callable[[Array], Array]) -> Array:
    """`label` clusters the projected points, and numbers the clusters from 0 without gaps."""
    with one_blas_thread():
        floats = _Floats(job, points)
        labels = label(floats.principal_coordinates(k + _SPARE_COMPONENTS, seed))
        centres: Array = floats.lloyd(labels) * floats.unit + floats.origin
    return centres


class _Floats:
    """The points about their middle, and within 1 of it. A remote point would drag a mean away, and all precision."""

    def __init__(self, job: Job, points: WeightedPoints) -> None:
        given, step = points.coordinates, max(_NUMBERS_PER_TASK // points.coordinates.shape[1], 1)
        self._job, self._tasks = job, [slice(start, start + step) for start in range(0, len(given), step)]
        self._weights = (points.weights / points.weights.sum()).astype(np.float32)
        self.origin = np.median(given[:: len(given) // 32 + 1], axis=0)
        ends = self._map(lambda own: np.stack([given[own].min(axis=0), given[own].max(axis=0)]))
        self.unit = float(np.abs(np.stack(ends) - self.origin).max()) or 1.0
        self._points = np.empty(given.shape, np.float32)
        self._map(lambda own: np.divide(given[own] - self.origin, self.unit, out=self._points[own]))

    def principal_coordinates(self, count: int, seed: int) -> Array:
        points, weights = self._points, self._weights[:, None]
        axes: Array = np.random.default_rng(seed).standard_normal((len(self.origin), count), np.float32)

        def scatter(own: slice) -> Array:
            product: Array = points[own].T @ (points[own] @ axes * weights[own])
            return product

        for _ in range(_POWER_STEPS):
            axes = np.linalg.qr(reduce(add, self._map(scatter))).Q
        return np.concatenate(self._map(lambda own: points[own] @ axes), dtype=np.float64)

    def lloyd(self, labels: Array) -> Array:
        """From these labels until none changes. Only the points that have moved change the sums."""
        points, k = self._points, int(labels.max()) + 1
        sums = reduce(add, self._map(lambda own: self._members(own, labels, k) @ points[own])).astype(np.float64)
        centres = np.zeros_like(sums)
        for _ in range(_MOST_ROUNDS):
            weights = np.bincount(labels, self._weights, k)[:, None]
            np.divide(sums, weights, out=centres, where=weights > 0)
            before, labels = labels, self._nearest(centres.astype(np.float32))
            if not len(moved := np.flatnonzero(labels != before)):
                break
            sums += (self._members(moved, labels, k) - self._members(moved, before, k)) @ points[moved]
        return centres

    def _nearest(self, centres: Array) -> Array:
        halves = np.einsum("ij,ij->i", centres, centres) / 2
        return np.concatenate(self._map(lambda own: (self._points[own] @ centres.T - halves).argmax(axis=1)))

    def _members(self, some: slice | Array, labels: Array, k: int) -> Array:
        """[cluster, point]: the point's weight if it is in the cluster."""
        members: Array = (labels[some] == np.arange(k)[:, None]) * self._weights[some]
        return members

    def _map(self, work: Callable[[slice], Array]) -> list[Array]:
        return self._job.map("k-means", work, self._tasks)

"""The number of clusters for k-means, by the mean silhouette (Rousseeuw, 1987).

Each small number gets a k-means of its own. That would cost too much for the large ones, so the points are cut into
many small cells once, and Ward's method (1963) merges the cells to give a start for any number.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from mql.kernels.clusters.choosing_each import (
    MARGIN,
    MOST_POINTS,
    MOST_SMALL_K,
    POINTS_PER_CLUSTER,
    STRONG,
    are_plain,
    choose_each,
    fewest_near_best,
    luck,
    noise_like,
    room_for,
)
from mql.kernels.clusters.distances import each_block, silhouette
from mql.kernels.clusters.kmeans import kmeans, seeds_for
from mql.kernels.clusters.lloyd import Bounds, LloydState, WeightedPoints, nearest_centres, refine
from mql.kernels.clusters.model import Measure, summarise
from mql.kernels.clusters.sampling import first_of_equals
from mql.kernels.job import Array, Job

# The most that can be chosen.
MOST_K = 500
# A silhouette is estimated from about so many points. The few best estimates are then worked out in full.
PROBES, _FINALISTS, _ESTIMATE_ERROR = 1000, 3, 0.01
# Among more values than the first, each small number's k-means, and its final silhouette, take about so many points.
MOST_VALUES_SEARCHED, _SEARCHED = 60_000, 2000
# Large numbers are first tried at this ratio, and then more closely around the best.
_RATIO = 1.3
# A large number counts only if twice as many clusters lose this share of its silhouette.
_PEAK = 0.15
# Tolerances for Lloyd's algorithm.
_ROUGH, _CLOSE = 2e-2, 1e-4


class Choice(NamedTuple):
    k: int
    # None if the points are all alike.
    silhouette: float | None
    # The end of the range that it was chosen from.
    most: int
    fits_well: bool
    # A large number that fits well too, though less so, and its silhouette.
    finer: tuple[int, float] | None = None


def choose_k(job: Job, points: Array, seed: int) -> Choice:
    """The points are in the order of their values."""
    bounds = np.array([0, len(points)])
    if len(points) <= MOST_POINTS:
        k, score, most, fits_well = (one.item() for one in choose_each(job, points, bounds, seed))
        return Choice(k, score if math.isfinite(score) else None, most, fits_well)
    is_first = first_of_equals(points, bounds)
    small = _SmallNumbers(job, points, is_first, seed)
    k, score, most = small.best()
    if score == -math.inf:
        return Choice(k, None, most, True)
    if (distinct := int(is_first.sum())) > MOST_POINTS:
        most = min(MOST_K, distinct // POINTS_PER_CLUSTER)
        labels, estimate, is_peak = _best_large(job, points, most, seed)
        large = int(labels.max()) + 1
        # A number near the small one, or near the start of the range, may just lie on the slope of that one's peak.
        is_apart = large > max(2 * k, _RATIO * MOST_SMALL_K)
        if is_peak and (is_apart or estimate > score - MARGIN):
            other = _silhouette(job, points, labels)
            if _beats_noise(job, points, large, other, seed):
                if other > score:
                    return Choice(large, other, most, True)
                if is_apart:
                    return Choice(k, score, most, True, (large, other))
        elif score < STRONG and estimate > score + MARGIN:  # Ever smaller pieces score ever better.
            return Choice(*small.fewest(), most, False)
    if _beats_noise(job, points, k, score, seed):
        return Choice(k, score, most, True)
    return Choice(*small.fewest(), most, False)


class _SmallNumbers:
    """A k-means for each small number, and an estimate of its silhouette. The lists begin with K 2."""

    def __init__(self, job: Job, points: Array, is_first: Array, seed: int) -> None:
        self._job, self._points, self._room = job, points, int(room_for(int(is_first.sum())))
        quick = _SEARCHED if points.size > MOST_VALUES_SEARCHED and len(points) > _SEARCHED else 0
        self._rough_step = max(len(points) // (PROBES // 2 if quick else PROBES), 1)
        self._final_step, bounds = len(points) // quick if quick else 1, np.array([0, len(points)])

        def attempt(k: int) -> tuple[Array, float, bool]:
            labels = kmeans(job, points, k, seed, quick=quick).labels
            score = _silhouette(job, points, labels, self._rough_step)
            counts = k <= self._room or are_plain(is_first, points, bounds, labels, np.array([score])).item()
            return labels, score, counts

        self._labels, every, counts = zip(*job.map("choosing k", attempt, range(2, MOST_SMALL_K + 1)), strict=True)
        self._estimates = np.where(counts, every, -math.inf)
        self._lacks_room = max(every) > self._estimates.max()
        # With every point in them, the estimates are the silhouettes.
        self._scores = dict(enumerate(self._estimates.tolist())) if self._rough_step == 1 else {}

    def best(self) -> tuple[int, float, int]:
        """The number, its silhouette, and the end of the range that it was chosen from."""
        finalists = np.sort(np.argsort(-self._estimates, kind="stable")[:_FINALISTS])
        close = finalists[self._estimates[finalists] >= self._estimates.max() - _ESTIMATE_ERROR]
        k, score = max(map(self._scored, close.tolist()), key=lambda pair: pair[1])
        return k, score, max(self._room, k) if self._lacks_room else MOST_SMALL_K

    def fewest(self) -> tuple[int, float]:
        """The number to take if none fits well, and its silhouette."""
        return self._scored(int(fewest_near_best(self._estimates)))

    def _scored(self, at: int) -> tuple[int, float]:
        if at not in self._scores:
            self._scores[at] = _silhouette(self._job, self._points, self._labels[at], self._final_step)
        return at + 2, self._scores[at]


def _best_large(job: Job, points: Array, most: int, seed: int) -> tuple[Array, float, bool]:
    """The labels of the best large number, about what silhouette they have, and whether more clusters do much worse."""
    labels_for = _through_cells(job, points, 2 * most, seed)

    @cache
    def score(k: int) -> float:
        return rough_silhouette(job, points, labels_for(k, _ROUGH))

    least = MOST_SMALL_K + 1
    tried = _between(least, most, 2 + int(math.log(most / least, _RATIO)))
    while True:
        at = int(np.argmax(job.map("choosing k", score, tried)))
        k, low, high = tried[at], tried[max(at - 1, 0)], tried[min(at + 1, len(tried) - 1)]
        # Where nothing stands out, a closer look would find nothing either.
        stands_out = score(2 * k) <= (1 - _PEAK / 2) * score(k)
        if not stands_out or max(k - low, high - k) <= 1:
            break
        tried = sorted({low, (low + k) // 2, k, (k + high) // 2, high})
    is_peak = score(2 * k) <= (1 - _PEAK) * score(k)
    return labels_for(k, _CLOSE if is_peak else _ROUGH), score(k), is_peak


def _through_cells(job: Job, points: Array, number: int, seed: int) -> Callable[[int, float], Array]:
    """From so many cells, a quick way to the labels for any smaller k, with some tolerance."""
    seeds = seeds_for(job, WeightedPoints.of(points), number, seed)[0]
    counts, cells, _ = summarise(points, _settled(job, points, seeds, _ROUGH))
    merges = ward_merges(job, cells, counts)

    def labels_for(k: int, tolerance: float) -> Array:
        owners = np.arange(len(cells))
        for kept, gone in reversed(merges[: max(len(cells) - k, 0)]):
            owners[gone] = owners[kept]
        return _settled(job, points, summarise(cells, _renumbered(owners), counts).centres, tolerance)

    return labels_for


def _beats_noise(job: Job, points: Array, k: int, score: float, seed: int) -> bool:
    if score >= STRONG:
        return True
    noise = noise_like(points, size := min(len(points), max(PROBES, 20 * k)), seed)
    labels = _through_cells(job, noise, 2 * k, seed)(k, _CLOSE)
    return bool(score > _silhouette(job, noise, labels, max(size // PROBES, 1)) + luck(len(points)))


def ward_merges(job: Job, centres: Array, counts: Array) -> list[tuple[int, int]]:
    """Of weighted points, the cheapest first: the one that stands for both from then on, and the other."""
    costs, counts = np.empty((len(centres), len(centres))), counts.astype(float)

    def weigh(rows: slice, distances: Array) -> None:
        np.add(1 / counts[rows, None], 1 / counts, out=costs[rows])
        np.divide(np.square(distances, out=distances), costs[rows], out=costs[rows])

    each_block(job, "choosing k", centres, centres, Measure.euclidean(centres.shape[1]), weigh)
    np.fill_diagonal(costs, np.inf)
    # The nearest-neighbour chain, in which the link before wins a tie.
    found, chain, heights = list[tuple[float, int, int]](), [0], [0.0] * len(centres)
    while len(found) < len(centres) - 1:
        tip, nearest = chain[-1], int(costs[chain[-1]].argmin())
        if len(chain) == 1 or costs[tip, nearest] < costs[tip, chain[-2]]:
            chain.append(nearest)
            continue
        kept, gone = sorted(chain[-2:])
        chain = [link for link in chain if link not in (kept, gone)] or [0]
        cost, one, other = costs[kept, gone], counts[kept], counts[gone]
        joined = ((one + counts) * costs[kept] + (other + counts) * costs[gone] - counts * cost) / (
            one + other + counts
        )
        costs[kept] = costs[:, kept] = joined
        costs[:, gone], counts[kept] = np.inf, one + other
        heights[kept] = max(cost, heights[kept], heights[gone])
        found.append((heights[kept], kept, gone))
    return [(kept, gone) for _, kept, gone in sorted(found, key=lambda merge: merge[0])]


def rough_silhouette(job: Job, points: Array, labels: Array) -> float:
    """With root mean squares for the mean distances, since those follow from each cluster's centre and radius.

    Points that are alone do not count, or the score of noise would fall as the clusters get tiny, as if past a peak.
    """
    counts, centres, scatters = summarise(points, labels)
    # With its radius as one more coordinate, a centre is as far from a point as the cluster's members are.
    raised, flat = np.column_stack([centres, np.sqrt(scatters / counts)]), np.pad(points, ((0, 0), (0, 1)))
    nearest, squares = nearest_centres(job, flat, raised, bounds := Bounds.of(len(points)))
    outside, sizes = np.where(nearest == labels, bounds.runner_up, np.sqrt(squares)), counts[labels]
    inside = np.sqrt(((flat - raised[labels]) ** 2).sum(axis=1) * sizes / np.maximum(sizes - 1, 1))
    larger = np.maximum(inside, outside)
    counted = (sizes > 1) & (larger > 0) & np.isfinite(larger)
    return float(((outside - inside)[counted] / larger[counted]).sum() / max(counted.sum(), 1))


def _silhouette(job: Job, points: Array, labels: Array, step: int = 1) -> float:
    score = silhouette(job, points, labels, Measure.euclidean(points.shape[1]), step)
    return -math.inf if score is None else score


def _settled(job: Job, points: Array, centres: Array, tolerance: float) -> Array:
    """The labels after Lloyd's algorithm."""
    state = LloydState.of(len(points), points.shape[1], len(centres))
    state.centres[:] = centres
    refine(job, WeightedPoints.of(points), state, len(centres), tolerance)
    return _renumbered(state.labels)


def _renumbered(labels: Array) -> Array:
    numbers: Array = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
    return numbers


def _between(low: int, high: int, count: int) -> list[int]:
    return sorted({round(k) for k in np.geomspace(low, high, count).tolist()})

"""The choice of K for many small partitions at once. Each gets the number that `choose_k` would give it."""

import math

import numpy as np

from mql.kernels.clusters.choosing import MOST_SMALL_K, POINTS_PER_CLUSTER
from mql.kernels.clusters.distances import allowing_gaps, measure_tile, prepared
from mql.kernels.clusters.kmeans import dense_labels, kmeans_of_each
from mql.kernels.clusters.model import Measure
from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.kernels.pairwise import pairwise_sum

# Among more points, `choose_k` also tries large numbers.
MOST_POINTS = (MOST_SMALL_K + 1) * POINTS_PER_CLUSTER - 1


def labels_by_chosen_k(
    job: Job,
    samples: Array,
    sample_bounds: Array,
    points: Array,
    bounds: Array,
    seed: int,
    weights: Array | None = None,
) -> Array:
    """As `kmeans_of_each`, with the K that is chosen for each partition's sorted sample."""
    chosen, sizes, places = _k_of_each(job, samples, sample_bounds, seed), np.diff(bounds), np.empty(len(points), int)
    for k in np.unique(chosen).tolist():
        rows, own = _of_partitions(bounds, chosen == k)
        labels = kmeans_of_each(job, points[rows], own, k, seed, None if weights is None else weights[rows])
        places[rows] = labels + np.repeat(rows[own[:-1]] - np.minimum.reduceat(labels, own[:-1]), sizes[chosen == k])
    return dense_labels(places)


def _k_of_each(job: Job, points: Array, bounds: Array, seed: int) -> Array:
    most = np.clip(np.diff(bounds) - 1, 2, MOST_SMALL_K)
    chosen, best = np.full(len(most), 2), np.full(len(most), -math.inf)
    for k in range(2, most.max() + 1):
        rows, own = _of_partitions(bounds, is_tried := most >= k)
        some, scores = points[rows], np.full(len(most), -math.inf)
        scores[is_tried] = silhouette_of_each(some, own, kmeans_of_each(job, some, own, k, seed))
        is_better = (scores > best) | (k == 2)
        chosen[is_better], best[is_better] = k, scores[is_better]
    return chosen


def _of_partitions(bounds: Array, is_wanted: Array) -> tuple[Array, Array]:
    """The rows of some partitions, and their bounds among those."""
    sizes = np.diff(bounds)[is_wanted]
    return ranges(bounds[:-1][is_wanted], sizes), np.append(0, np.cumsum(sizes))


def silhouette_of_each(points: Array, bounds: Array, labels: Array, measure: Measure | None = None) -> Array:
    """As `silhouette` to the last digit, for labels that run on through the partitions. One cluster gives -inf."""
    measure = allowing_gaps(measure or Measure.euclidean(points.shape[1]), points)
    points = prepared(points[np.argsort(labels, kind="stable")], measure)
    starts, means = np.append(0, np.cumsum(np.bincount(labels))), np.empty(len(bounds) - 1)
    row, scores = np.empty((2, np.diff(bounds).max()))
    columns = np.ascontiguousarray(points.T)
    _score_each(points, columns, measure, starts, np.searchsorted(starts, bounds), row, scores, means)
    return means


@kernel
def _score_each(
    points: Array,
    columns: Array,
    measure: Measure,
    starts: Array,
    firsts: Array,
    row: Array,
    scores: Array,
    means: Array,
) -> None:
    """Cluster c is the points from starts[c] on, and partition p the clusters from firsts[p] on."""
    for part in range(len(means)):
        first, stop = firsts[part], firsts[part + 1]
        origin, size = starts[first], starts[stop] - starts[first]
        for own in range(first, stop):
            others = starts[own + 1] - starts[own] - 1
            for point in range(starts[own], starts[own + 1]):
                measure_tile(points[point], columns, origin, measure, row[:size])
                inside, outside = 0.0, math.inf
                for cluster in range(first, stop):
                    low, high = starts[cluster] - origin, starts[cluster + 1] - origin
                    total = row[low] + pairwise_sum(row[low + 1 : high])  # As `np.add.reduceat` rounds.
                    if cluster == own:
                        inside = total / max(others, 1)
                    else:
                        outside = min(outside, total / (high - low))
                larger = max(inside, outside)
                scores[point - origin] = (outside - inside) / larger if others and larger > 0 else 0.0
        means[part] = pairwise_sum(scores[:size]) / size if stop - first > 1 else -math.inf

"""The choice of K among few points, for many partitions at once, and the tests that any choice must pass."""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.bounds import bounds_of
from mql.kernels.clusters.distances import allowing_gaps, measure_tile, prepared
from mql.kernels.clusters.kmeans import dense_labels, kmeans_of_each
from mql.kernels.clusters.model import Measure
from mql.kernels.clusters.sampling import first_of_equals
from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.kernels.pairwise import pairwise_sum

# Every number up to this is tried.
MOST_SMALL_K = 20
# Clusters of fewer distinct points score well by chance, and repeats alone give a perfect silhouette.
POINTS_PER_CLUSTER = 8
# More points have room for larger numbers.
MOST_POINTS = (MOST_SMALL_K + 1) * POINTS_PER_CLUSTER - 1
# A silhouette this high needs no other evidence (Kaufman and Rousseeuw, 1990).
STRONG = 0.7
# A smaller difference of two silhouettes means nothing, even among many points.
MARGIN = 0.03
# Less leaves small tables of noise in many clusters, and more merges faint groups.
_NEAR_BEST = 0.05
# So few distinct points are grades or codes, however seldom they repeat.
_FEW_VALUES = 10


class ChoicesOfK(NamedTuple):
    """For each partition."""

    k: Array
    silhouettes: Array  # -inf if its points are all alike.
    # The end of the range that it was chosen from.
    most: Array
    fits_well: Array


def labels_by_chosen_k(
    job: Job,
    samples: Array,
    sample_bounds: Array,
    points: Array,
    bounds: Array,
    seed: int,
    weights: Array | None = None,
) -> tuple[Array, Array]:
    """As `kmeans_of_each`, with the K that is chosen for each partition's sorted sample; and whether that fits well."""
    chosen, _, _, fits_well = choose_each(job, samples, sample_bounds, seed)
    sizes, places = np.diff(bounds), np.empty(len(points), int)
    for k in np.unique(chosen).tolist():
        rows, own = _of_partitions(bounds, chosen == k)
        labels = kmeans_of_each(job, points[rows], own, k, seed, None if weights is None else weights[rows])
        places[rows] = labels + np.repeat(rows[own[:-1]] - np.minimum.reduceat(labels, own[:-1]), sizes[chosen == k])
    return dense_labels(places), fits_well


def choose_each(job: Job, points: Array, bounds: Array, seed: int) -> ChoicesOfK:
    """Each partition has from one to MOST_POINTS points, in the order of their values."""
    most, is_first = np.clip(np.diff(bounds) - 1, 2, MOST_SMALL_K), first_of_equals(points, bounds)
    distinct = np.add.reduceat(is_first, bounds[:-1], dtype=int)
    room = np.minimum(room_for(distinct), most)

    def attempt(k: int) -> Array:
        """The silhouettes; and the same, less those that do not count."""
        scores, is_tried = np.full((2, len(most)), -math.inf), k <= np.minimum(most, distinct)
        # Clusters that are plain enough to count where there is no room for them are found from any start.
        for is_crowded in (False, True):
            if (is_wanted := is_tried & ((k > room) == is_crowded)).any():
                rows, own = _of_partitions(bounds, is_wanted)
                labels = kmeans_of_each(job, some := points[rows], own, k, seed, is_quick=is_crowded)
                scores[:, is_wanted] = found = silhouette_of_each(some, own, labels)
                if is_crowded:
                    is_plain = are_plain(is_first[rows], some, own, labels, found)
                    scores[1, is_wanted] = np.where(is_plain, found, -math.inf)
        return scores

    scores, counted = np.stack(job.map("choosing k", attempt, range(2, most.max() + 1)), axis=1)
    chosen, best = counted.argmax(axis=0) + 2, counted.max(axis=0)
    fits_well = (best >= STRONG) | (best == -math.inf)
    for k in np.unique(chosen[~fits_well]).tolist():
        rows, own = _of_partitions(bounds, is_wanted := ~fits_well & (chosen == k))
        noise = _noise_like_each(points[rows], own, seed)
        usual = silhouette_of_each(noise, own, kmeans_of_each(job, noise, own, k, seed, is_quick=True))
        fits_well[is_wanted] = best[is_wanted] > usual + luck(np.diff(own))
    most = np.where(scores.max(axis=0) > best, np.maximum(room, chosen), most)
    chosen = np.where(fits_well, chosen, fewest_near_best(counted) + 2)
    return ChoicesOfK(chosen, counted[chosen - 2, np.arange(len(chosen))], most, fits_well)


def fewest_near_best(scores: Array) -> Array:
    """The place of the first silhouette that is nearly the best, for points where no K fits well.

    Without groups, silhouettes are much the same for any K, and the best is as likely to be at 19 as at 2.
    """
    return np.asarray((scores >= scores.max(axis=0) - _NEAR_BEST).argmax(axis=0))


def room_for(distinct: Array | int) -> Array:
    """The most clusters that a silhouette can be trusted with, among so many distinct points."""
    return np.asarray(np.maximum(distinct // POINTS_PER_CLUSTER, np.sqrt(distinct)).clip(min=3), int)


def are_plain(is_first: Array, points: Array, bounds: Array, labels: Array, scores: Array) -> Array:
    """For each partition, whether its clusters are beyond doubt, though there is no room for so many.

    Their silhouette must be strong, and remain so without the repeats, unless each is one of a few repeated points.
    """
    is_plain: Array = scores >= STRONG
    if is_plain.any():
        rows, own = _of_partitions(bounds, is_plain)
        distinct, rows = np.add.reduceat(is_first[rows], own[:-1], dtype=int), rows[is_first[rows]]
        ends, labels = bounds_of(distinct), dense_labels(labels[rows])
        are_apart = np.diff(np.append(-1, np.maximum.reduceat(labels, ends[:-1]))) == distinct
        are_few = distinct <= np.maximum(np.diff(own) // POINTS_PER_CLUSTER, _FEW_VALUES)
        is_plain[is_plain.copy()] = are_apart & are_few | (silhouette_of_each(points[rows], ends, labels) >= STRONG)
    return is_plain


def noise_like(points: Array, size: int, seed: int) -> Array:
    """Even noise has a silhouette, the higher the fewer its dimensions. The points may be a stack of equal partitions.

    As for the gap statistic (Tibshirani, Walther and Hastie, 2001), the noise fills a box along the principal axes.
    """
    spreads = np.linalg.svd(points - points.mean(axis=-2, keepdims=True), compute_uv=False)[..., None, :]
    noise: Array = np.random.default_rng(seed).random((size, spreads.shape[-1])) * (spreads / spreads[..., :1])
    return noise


def luck(sizes: Array | int) -> Array:
    """By how much the silhouette of so many points may beat that of noise by chance."""
    return np.asarray(MARGIN + 0.7 / np.sqrt(sizes))


def _noise_like_each(points: Array, bounds: Array, seed: int) -> Array:
    sizes = np.diff(bounds)
    noise = np.zeros((len(points), min(points.shape[1], sizes.max())))
    for size in np.unique(sizes).tolist():
        rows = bounds[:-1][sizes == size, None] + np.arange(size)
        noise[rows, :size] = noise_like(points[rows], size, seed)
    return noise


def _of_partitions(bounds: Array, is_wanted: Array) -> tuple[Array, Array]:
    """The rows of some partitions, and their bounds among those."""
    sizes = np.diff(bounds)[is_wanted]
    return ranges(bounds[:-1][is_wanted], sizes), bounds_of(sizes)


def silhouette_of_each(points: Array, bounds: Array, labels: Array, measure: Measure | None = None) -> Array:
    """As `silhouette` to the last digit, for labels that run on through the partitions. One cluster gives -inf."""
    measure = allowing_gaps(measure or Measure.euclidean(points.shape[1]), points)
    points = prepared(points[np.argsort(labels, kind="stable")], measure)
    starts, means = bounds_of(np.bincount(labels)), np.empty(len(bounds) - 1)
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

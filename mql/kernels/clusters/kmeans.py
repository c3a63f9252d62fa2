"""k-means that escapes local optima by breathing (Fritzke, 2020).

Centres are added where the error is largest, and as many of the least useful are then taken away, for as long
as that helps. A large table is searched through a weighted sample, and only polished whole.
"""

import numpy as np

from mql.kernels.clusters.distances import silhouette
from mql.kernels.clusters.lloyd import Points, Solution, lloyd, two_nearest
from mql.kernels.clusters.model import Measure
from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job

SAMPLE_SIZE, SAMPLE_PER_CENTRE = 16_000, 150
DEEPEST_BREATH = 5

_ROUGH, _FINE = 1e-4, 1e-8
# Small inputs cost little, and their optima differ by single points, which fresh starts find best.
_RESTART_BUDGET, _MOST_STARTS = 100_000, 8

Random = np.random.Generator


def kmeans(job: Job, coordinates: Array, k: int, seed: int, weights: Array | None = None) -> Solution:
    """There are fewer than k centres if there are fewer distinct points. None is without a point."""
    weights = np.ones(len(coordinates)) if weights is None else weights
    points, random = Points(np.require(coordinates, np.float64, ["C", "W"]), weights), np.random.default_rng(seed)
    centres, squares = _seed(job, points, k, random)
    sample = _sample(points, squares, max(SAMPLE_SIZE, SAMPLE_PER_CENTRE * k), random)

    def search() -> Solution:
        starts = min(_MOST_STARTS, _RESTART_BUDGET // (len(weights) * k))
        seeds = [centres, *(_seed(job, sample, k, random)[0] for _ in range(starts - 1))]
        return min((_breathe(job, sample, start, random) for start in seeds), key=lambda found: found.error)

    centres, labels, errors = lloyd(job, points, job.run("k-means", search).centres, _FINE)
    used = np.bincount(labels, minlength=len(centres)) > 0
    return Solution(centres[used], (np.cumsum(used) - 1)[labels], errors[used])


def choose_k(job: Job, coordinates: Array, choices: range, seed: int) -> tuple[int, float | None]:
    """The k of the best silhouette, and that silhouette."""
    measure = Measure.euclidean(coordinates.shape[1])

    def score(k: int) -> float | None:
        return silhouette(job, coordinates, kmeans(job, coordinates, k, seed).labels, measure)

    scores = job.map("choosing k", score, choices)
    best = int(np.argmax([-2 if score is None else score for score in scores]))
    return choices[best], scores[best]


def seeds_for(job: Job, coordinates: Array, weights: Array, k: int, seed: int) -> tuple[Array, Array]:
    return _seed(job, Points(coordinates, weights), k, np.random.default_rng(seed))


def _seed(job: Job, points: Points, k: int, random: Random) -> tuple[Array, Array]:
    """k-means++ (Arthur and Vassilvitskii, 2007). Also returns each point's squared distance from the seeds."""
    squares, chances = np.full(len(points.weights), np.inf), np.cumsum(points.weights)
    chosen: list[int] = []
    while len(chosen) < k and chances[-1] > 0:
        chosen.append(int(np.searchsorted(chances, (1 - random.random()) * chances[-1])))
        job.run("k-means", lambda: _approach(points, chosen[-1], squares, chances))
    return points.coordinates[chosen], squares


@kernel
def _approach(points: Points, chosen: int, squares: Array, chances: Array) -> None:
    total = 0.0
    for at in range(len(squares)):
        square = 0.0
        for dimension in range(points.coordinates.shape[1]):
            square += (points.coordinates[at, dimension] - points.coordinates[chosen, dimension]) ** 2
        squares[at] = min(squares[at], square)
        total += squares[at] * points.weights[at]
        chances[at] = total


def _sample(points: Points, squares: Array, size: int, random: Random) -> Points:
    """Half the chance goes by distance from the seeds, so that small, remote clusters are not missed."""
    if len(squares) <= size:
        return points
    errors = squares * points.weights
    chances = points.weights / points.weights.sum() + errors / (errors.sum() or 1)
    # Even steps through sorted points cover the space more evenly than independent draws.
    through = np.cumsum(chances)
    steps = (np.arange(size) + random.random(size)) * (through[-1] / size)
    chosen, times = np.unique(np.searchsorted(through, steps).clip(max=len(squares) - 1), return_counts=True)
    return Points(points.coordinates[chosen], points.weights[chosen] * times / chances[chosen])


def _breathe(job: Job, points: Points, centres: Array, random: Random) -> Solution:
    best = current = lloyd(job, points, centres, _ROUGH)
    breath = min(DEEPEST_BREATH, len(centres)) if len(centres) > 1 else 0
    while breath and best.error > 0:
        worst = np.argsort(-current.errors, kind="stable")[:breath]
        nudges = random.uniform(-0.01, 0.01, (breath, centres.shape[1])) * np.sqrt(current.error / points.weights.sum())
        grown = lloyd(job, points, np.vstack([current.centres, current.centres[worst] + nudges]), 10 * _ROUGH)
        current = lloyd(job, points, _without_least_useful(job, points, grown.centres, breath), _ROUGH)
        if current.error >= best.error * (1 - _ROUGH):
            breath -= 1
        best = min(best, current, key=lambda found: found.error)
    return best


def _without_least_useful(job: Job, points: Points, centres: Array, number: int) -> Array:
    labels, first, second = two_nearest(job, points, centres)
    usefulness = np.bincount(labels, (second - first) * points.weights, len(centres))
    keep = np.ones(len(centres), bool)
    for _ in range(number):
        dropped = int(np.flatnonzero(keep)[usefulness[keep].argmin()])
        keep[dropped] = False
        # Two close centres each look useless beside the other, so the nearest of a dropped one stays.
        usefulness[np.where(keep, ((centres - centres[dropped]) ** 2).sum(axis=1), np.inf).argmin()] = np.inf
    return centres[keep]

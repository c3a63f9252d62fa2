"""k-means: seeded by k-means++, refined by Lloyd's algorithm, and taken out of local optima by breathing.

k-means++ is from Arthur and Vassilvitskii (2007). Lloyd's algorithm (1982) uses Hamerly's bounds (2010) to skip the
points that cannot have changed their centre. Breathing k-means (Fritzke, 2020) adds centres where the error is largest
and then takes as many of the least useful away, for as long as that helps. Among many points, it searches a weighted
sample, and only the last run of Lloyd's algorithm sees them all.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mql.kernels.clusters.distances import silhouette
from mql.kernels.clusters.model import Measure
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job

# Sums are formed block by block, so they round the same way on any number of threads.
POINTS_PER_BLOCK = 1 << 14
# If this is off, every point is compared with every centre in every round.
USE_BOUNDS = True

_MOST_ROUNDS = 200

SAMPLE_SIZE, SAMPLE_PER_CENTRE = 16_000, 150
# The most centres that one step of breathing adds and removes.
DEEPEST_BREATH = 5

# Tolerances for Lloyd's algorithm: during the search, and at its end.
_ROUGH, _FINE = 1e-4, 1e-8
# Small inputs cost little, and their optima differ by single points, which fresh starts find best.
_RESTART_BUDGET, _MOST_STARTS = 100_000, 8

Random = np.random.Generator


class WeightedPoints(NamedTuple):
    coordinates: Array
    weights: Array


class Solution(NamedTuple):
    """Each point's label names its nearest centre."""

    centres: Array
    labels: Array
    errors: Array  # For each centre, the weighted sum of its points' squared distances.

    @property
    def error(self) -> float:
        return float(self.errors.sum())


@dataclass
class Bounds:
    """Hamerly's bounds: what is known of some points from the last round."""

    labels: Array
    runner_up: Array  # For each point, a lower bound on its distance from every other centre.
    centres: Array | None = None

    @staticmethod
    def of(size: int) -> "Bounds":
        return Bounds(np.zeros(size, np.int32), np.zeros(size))

    def move_to(self, centres: Array) -> float:
        """How far any centre has moved at most."""
        before, self.centres = self.centres, centres
        if before is None or not USE_BOUNDS:
            return math.inf
        return math.sqrt(((centres - before) ** 2).sum(axis=1).max()) * (1 + 1e-9)


class _Round(NamedTuple):
    centres: Array
    columns: Array  # The centres transposed.
    clear: Array  # Within this distance of a centre, no other is as near.
    furthest_move: float
    labels: Array
    runner_up: Array
    squares: Array  # For each point, its squared distance from its centre.


def kmeans(job: Job, coordinates: Array, k: int, seed: int, weights: Array | None = None) -> Solution:
    """There are fewer than k centres if there are fewer distinct points. Each centre has at least one point."""
    weights = np.ones(len(coordinates)) if weights is None else weights
    points, random = (
        WeightedPoints(np.require(coordinates, np.float64, ["C", "W"]), weights),
        np.random.default_rng(seed),
    )
    centres, squares = _seed(job, points, k, random)
    sample = _sample(points, squares, max(SAMPLE_SIZE, SAMPLE_PER_CENTRE * k), random)

    def search() -> Solution:
        starts = min(_MOST_STARTS, _RESTART_BUDGET // (len(weights) * k))
        seeds = [centres, *(_seed(job, sample, k, random)[0] for _ in range(starts - 1))]
        return min((_breathe(job, sample, start, random) for start in seeds), key=lambda found: found.error)

    centres, labels, errors = _lloyd(job, points, job.run("k-means", search).centres, _FINE)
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
    return _seed(job, WeightedPoints(coordinates, weights), k, np.random.default_rng(seed))


def _seed(job: Job, points: WeightedPoints, k: int, random: Random) -> tuple[Array, Array]:
    """k-means++ (Arthur and Vassilvitskii, 2007). Also returns each point's squared distance from the seeds."""
    squares, chances = np.full(len(points.weights), np.inf), np.cumsum(points.weights)
    chosen: list[int] = []
    while len(chosen) < k and chances[-1] > 0:
        chosen.append(int(np.searchsorted(chances, (1 - random.random()) * chances[-1])))
        job.run("k-means", lambda: _approach(points, chosen[-1], squares, chances))
    return points.coordinates[chosen], squares


@kernel
def _approach(points: WeightedPoints, chosen: int, squares: Array, chances: Array) -> None:
    total = 0.0
    for at in range(len(squares)):
        square = 0.0
        for dimension in range(points.coordinates.shape[1]):
            square += (points.coordinates[at, dimension] - points.coordinates[chosen, dimension]) ** 2
        squares[at] = min(squares[at], square)
        total += squares[at] * points.weights[at]
        chances[at] = total


def _sample(points: WeightedPoints, squares: Array, size: int, random: Random) -> WeightedPoints:
    """Half the chance goes by distance from the seeds, so that small, remote clusters are not missed."""
    if len(squares) <= size:
        return points
    errors = squares * points.weights
    chances = points.weights / points.weights.sum() + errors / (errors.sum() or 1)
    # Even steps through sorted points cover the space more evenly than independent draws.
    through = np.cumsum(chances)
    steps = (np.arange(size) + random.random(size)) * (through[-1] / size)
    chosen, times = np.unique(np.searchsorted(through, steps).clip(max=len(squares) - 1), return_counts=True)
    return WeightedPoints(points.coordinates[chosen], points.weights[chosen] * times / chances[chosen])


def _breathe(job: Job, points: WeightedPoints, centres: Array, random: Random) -> Solution:
    best = current = _lloyd(job, points, centres, _ROUGH)
    breath = min(DEEPEST_BREATH, len(centres)) if len(centres) > 1 else 0
    while breath and best.error > 0:
        worst = np.argsort(-current.errors, kind="stable")[:breath]
        nudges = random.uniform(-0.01, 0.01, (breath, centres.shape[1])) * np.sqrt(current.error / points.weights.sum())
        grown = _lloyd(job, points, np.vstack([current.centres, current.centres[worst] + nudges]), 10 * _ROUGH)
        current = _lloyd(job, points, _without_least_useful(job, points, grown.centres, breath), _ROUGH)
        if current.error >= best.error * (1 - _ROUGH):
            breath -= 1
        best = min(best, current, key=lambda found: found.error)
    return best


def _without_least_useful(job: Job, points: WeightedPoints, centres: Array, number: int) -> Array:
    labels, first, second = _two_nearest(job, points, centres)
    usefulness = np.bincount(labels, (second - first) * points.weights, len(centres))
    keep = np.ones(len(centres), bool)
    for _ in range(number):
        dropped = int(np.flatnonzero(keep)[usefulness[keep].argmin()])
        keep[dropped] = False
        # Two close centres each look useless beside the other, so the nearest of a dropped one stays.
        usefulness[np.where(keep, ((centres - centres[dropped]) ** 2).sum(axis=1), np.inf).argmin()] = np.inf
    return centres[keep]


def _lloyd(job: Job, points: WeightedPoints, centres: Array, tolerance: float) -> Solution:
    """Iterate until no point moves, or a round gains less than `tolerance` of the error."""
    bounds, squares, error = Bounds.of(len(points.weights)), np.empty(len(points.weights)), math.inf
    for rounds_left in range(_MOST_ROUNDS, -1, -1):
        totals, moved = _assign(job, points, centres, bounds, squares)
        shifts, weights, errors = totals[:, :-2], totals[:, -2:-1], totals[:, -1]
        settled = error < math.inf and (not moved or error - errors.sum() <= tolerance * error)
        if settled or not rounds_left:
            break
        centres, error = centres + shifts / np.where(weights > 0, weights, 1), errors.sum()
    return Solution(centres, bounds.labels, errors)


def nearest_centres(job: Job, coordinates: Array, centres: Array, bounds: Bounds | None = None) -> tuple[Array, Array]:
    """Each point's nearest centre, and its squared distance from that one."""
    bounds, squares = bounds or Bounds.of(len(coordinates)), np.empty(len(coordinates))
    _assign(job, WeightedPoints(coordinates, np.ones(len(coordinates))), centres, bounds, squares)
    return bounds.labels, squares


def _two_nearest(job: Job, points: WeightedPoints, centres: Array) -> tuple[Array, Array, Array]:
    """Each point's nearest centre, and its squared distances from that one and from the next."""
    bounds = Bounds.of(len(points.weights))
    return *nearest_centres(job, points.coordinates, centres, bounds), bounds.runner_up**2


def _assign(job: Job, points: WeightedPoints, centres: Array, bounds: Bounds, squares: Array) -> tuple[Array, int]:
    """Label the points. Returns for each centre the sum of its points' offsets, their weight and their error."""
    columns, furthest_move, labels = np.ascontiguousarray(centres.T), bounds.move_to(centres), bounds.labels
    state = _Round(centres, columns, np.zeros(len(centres)), furthest_move, labels, bounds.runner_up, squares)

    def assign(start: int) -> tuple[Array, int]:
        totals = np.zeros((len(centres), centres.shape[1] + 2))
        stop = min(start + POINTS_PER_BLOCK, len(labels))
        return totals, _assign_block(points, start, stop, state, np.empty(len(centres)), totals, job.cancelled)

    if furthest_move < math.inf:
        job.run("k-means", lambda: _find_clearances(state, np.empty(len(centres))))
    totals, moved = zip(*job.map("k-means", assign, range(0, len(labels), POINTS_PER_BLOCK)), strict=True)
    return np.sum(totals, axis=0), sum(moved)


@kernel
def _find_clearances(state: _Round, squares: Array) -> None:
    for centre in range(len(squares)):
        state.clear[centre] = math.sqrt(_two_least(state.centres[centre], state.columns, squares)[1]) / 2


@kernel
def _assign_block(
    points: WeightedPoints, start: int, stop: int, state: _Round, squares: Array, totals: Array, cancelled: Array
) -> int:
    moved, dimensions = 0, points.coordinates.shape[1]
    for at in range(start, stop):
        point, label, square = points.coordinates[at], state.labels[at] + 0, 0.0
        for dimension in range(dimensions):
            square += (point[dimension] - state.centres[label, dimension]) ** 2
        bound = max(state.runner_up[at] - state.furthest_move, 0.0)
        if square * (1 + 1e-9) >= max(bound, state.clear[label]) ** 2:
            if cancelled[0]:
                break
            label, second = _two_least(point, state.columns, squares)
            square, bound = squares[label], math.sqrt(second)
            moved += label != state.labels[at]
            state.labels[at] = label
        state.runner_up[at], state.squares[at] = bound, square
        weight = points.weights[at]
        for dimension in range(dimensions):
            totals[label, dimension] += (point[dimension] - state.centres[label, dimension]) * weight
        totals[label, dimensions] += weight
        totals[label, dimensions + 1] += square * weight
    return moved


@inline
def _two_least(point: Array, columns: Array, squares: Array) -> tuple[int, float]:
    """Fill in the squared distances to the centres. Returns the place of the least, and the second least."""
    for centre in range(len(squares)):
        squares[centre] = 0.0
    for dimension in range(len(columns)):
        value, column = point[dimension], columns[dimension]
        for centre in range(len(squares)):
            squares[centre] += (value - column[centre]) ** 2
    best, least, second = 0, math.inf, math.inf
    for centre in range(len(squares)):
        square = squares[centre]
        second = min(second, max(least, square))
        best = centre if square < least else best
        least = min(least, square)
    return best, second

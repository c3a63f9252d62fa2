"""k-means: seeded by k-means++, refined by Lloyd's algorithm, and taken out of local optima by breathing.

k-means++ is from Arthur and Vassilvitskii (2007). Breathing k-means (Fritzke, 2020) adds centres where the error is
largest and then takes as many of the least useful away, for as long as that helps. Among many points, it searches a
weighted sample, and only the last run of Lloyd's algorithm sees them all.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from mql.kernels.clusters.lloyd import LloydState, WeightedPoints, is_tiled, lloyd, refine
from mql.kernels.clusters.projected import pays_to_project, rough_centres
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.pairwise import pairwise_sum

Outcome = TypeVar("Outcome")

SAMPLE_SIZE, SAMPLE_PER_CENTRE = 16_000, 150
# The most centres that one step of breathing adds and removes.
DEEPEST_BREATH = 5
# Random numbers are drawn ahead for so many steps of breathing, and one more for each centre.
BREATHS_AHEAD = 16

# Tolerances for Lloyd's algorithm: during the search, at its end, and at the end of a quick one.
_ROUGH, _FINE, _QUICK = 1e-4, 1e-8, 1e-3
# Small inputs cost little, and their optima differ by single points, which fresh starts find best.
_RESTART_BUDGET, _MOST_STARTS = 100_000, 8
# A new centre lies within this share of the points' mean distance from the one that it helps.
_NUDGE = 0.01


class Solution(NamedTuple):
    """Each point's label names its nearest centre."""

    centres: Array
    labels: Array
    errors: Array  # For each centre, the weighted sum of its points' squared distances.

    @property
    def error(self) -> float:
        return float(self.errors.sum())


class _Draws(NamedTuple):
    """Random numbers from 0 to 1, drawn ahead. If they run out they are used again, and the outcome is void."""

    values: Array
    used: Array

    @staticmethod
    def of(values: Array) -> "_Draws":
        return _Draws(values, np.zeros(1, np.int64))


class _Search(NamedTuple):
    seeds: Array  # For each start, its centres,
    sizes: Array  # and how many they are.
    best: Array
    usefulness: Array
    is_kept: Array
    gaps: Array
    deepest: int

    @staticmethod
    def of(starts: int, dimensions: int, k: int) -> "_Search":
        seeds = np.empty((starts, k, dimensions)), np.zeros(starts, np.int64), np.empty((k, dimensions))
        grown = k + DEEPEST_BREATH
        return _Search(*seeds, np.empty(grown), np.empty(grown, bool), np.empty(dimensions), DEEPEST_BREATH)


def most_unsampled(k: int) -> int:
    return max(SAMPLE_SIZE, SAMPLE_PER_CENTRE * k)


def kmeans(job: Job, coordinates: Array, k: int, seed: int, weights: Array | None = None, quick: int = 0) -> Solution:
    """There are fewer than k centres if there are fewer distinct points. Each centre has at least one point.

    With `quick`, a rough solution will do: the search has one start, and a sample of so many points.
    """
    points, random = WeightedPoints.of(coordinates, weights), np.random.default_rng(seed)
    size, dimensions = coordinates.shape
    starts, most = 1 if quick else int(_starts(size, k)), min(k, size)
    state = LloydState.of(size, dimensions, most + DEEPEST_BREATH)

    def search() -> int:
        centres, squares = seeds_for(job, points, most, seed)
        random.random(len(centres))  # Those that the seeds took.
        sample = _sample(points, squares, quick or most_unsampled(k), random)
        work = _Search.of(starts, dimensions, most)
        work.seeds[0, : len(centres)], work.sizes[0] = centres, len(centres)
        ahead = _draws_ahead(starts, dimensions, most)
        return _with_draws(random, ahead, lambda draws: _search(sample, state, work, starts, draws, job.cancelled))

    def label(projected: Array) -> Array:
        return kmeans(job, projected, k, seed, weights, quick).labels

    # Single precision may fail to tell points apart, and then gives too few centres.
    if pays_to_project(size, dimensions, most) and len(rough := rough_centres(job, points, most, seed, label)) == most:
        state.centres[:most], count = rough, most
    else:
        count = job.run("k-means", search)
    refine(job, points, state, count, _QUICK if quick else _FINE)
    used = np.flatnonzero(sizes := np.bincount(state.labels, minlength=count))
    return Solution(state.centres[used], (np.cumsum(sizes > 0) - 1)[state.labels], state.errors[used])


def kmeans_of_each(
    job: Job, coordinates: Array, bounds: Array, k: int, seed: int, weights: Array | None = None, is_quick: bool = False
) -> Array:
    """The labels of `kmeans` in each partition, numbered on through them all. None is empty, sampled or projected.

    `is_quick` stands for a `quick` that samples nothing.
    """
    if len(bounds) == 2:  # A small table should not wait for one more kernel to be compiled.
        return kmeans(job, coordinates, k, seed, weights, quick=is_quick * len(coordinates)).labels
    points, sizes, dimensions = WeightedPoints.of(coordinates, weights), np.diff(bounds), coordinates.shape[1]
    size, labels = int(sizes.max()), np.empty(len(coordinates), np.int32)
    starts, k = np.ones_like(sizes) if is_quick else _starts(sizes, k), min(k, size)
    state, work = LloydState.of(size, dimensions, k + DEEPEST_BREATH), _Search.of(int(starts.max()), dimensions, k)

    def label(draws: _Draws) -> None:
        _label_each(points, bounds, starts, state, work, draws, _QUICK if is_quick else _FINE, labels, job.cancelled)

    job.run(
        "k-means", lambda: _with_draws(np.random.default_rng(seed), _draws_ahead(len(work.seeds), dimensions, k), label)
    )
    return dense_labels(labels + np.repeat(bounds[:-1], sizes))


def dense_labels(places: Array) -> Array:
    """Labels from 0 without gaps, for clusters that each have the number of one of their partition's rows."""
    labels: Array = (np.cumsum(np.bincount(places) > 0) - 1)[places]
    return labels


def seeds_for(job: Job, points: WeightedPoints, k: int, seed: int) -> tuple[Array, Array]:
    """Also returns each point's squared distance from the seeds."""
    size, dimensions = points.coordinates.shape
    seeds, squares = np.empty((min(k, size), dimensions)), np.empty(size)
    draws = _Draws.of(np.random.default_rng(seed).random(len(seeds)))
    return seeds[: job.run("k-means", lambda: _seed(points, seeds, squares, draws, job.cancelled))], squares


def _starts(sizes: Array | int, k: int) -> Array:
    return np.asarray(np.clip(_RESTART_BUDGET // k // sizes, 1, _MOST_STARTS))


def _draws_ahead(starts: int, dimensions: int, k: int) -> int:
    return starts * (k + DEEPEST_BREATH * dimensions * max(BREATHS_AHEAD + k, 0))


def _with_draws(random: np.random.Generator, ahead: int, work: Callable[[_Draws], Outcome]) -> Outcome:
    draws = _Draws.of(random.random(ahead))
    while True:
        outcome = work(draws)
        if draws.used[0] <= len(draws.values):
            return outcome
        draws = _Draws.of(np.append(draws.values, random.random(4 * draws.used[0])))


def _sample(points: WeightedPoints, squares: Array, size: int, random: np.random.Generator) -> WeightedPoints:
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


@kernel
def _label_each(
    points: WeightedPoints,
    bounds: Array,
    starts: Array,
    state: LloydState,
    work: _Search,
    draws: _Draws,
    tolerance: float,
    labels: Array,
    cancelled: Array,
) -> None:
    for part in range(len(starts)):
        first, stop = bounds[part], bounds[part + 1]
        own, draws.used[0] = WeightedPoints(points.coordinates[first:stop], points.weights[first:stop]), 0
        work.sizes[0] = _seed(own, work.seeds[0], state.squares, draws, cancelled)
        lloyd(own, state, _search(own, state, work, starts[part], draws, cancelled), tolerance, cancelled)
        if cancelled[0] or draws.used[0] > len(draws.values):
            return
        for at in range(stop - first):
            labels[first + at] = state.labels[at]


@kernel
def _seed(points: WeightedPoints, seeds: Array, squares: Array, draws: _Draws, cancelled: Array) -> int:
    """k-means++: a point's chance is its weight times its squared distance from the seeds so far. Returns how many."""
    size, dimensions = points.coordinates.shape
    total = 0.0
    for at in range(size):
        squares[at] = 1.0
        total += points.weights[at]
    for count in range(len(seeds)):
        if total <= 0 or cancelled[0]:
            return count
        goal, chosen, through = (1 - _draw(draws)) * total, 0, squares[0] * points.weights[0]
        while through < goal and chosen < size - 1:
            chosen += 1
            through += squares[chosen] * points.weights[chosen]
        _copy(points.coordinates[chosen], seeds[count])
        total = 0.0
        for at in range(size):
            square = 0.0
            for dimension in range(dimensions):
                square += (points.coordinates[at, dimension] - seeds[count, dimension]) ** 2
            squares[at] = min(squares[at], square) if count else square
            total += squares[at] * points.weights[at]
    return len(seeds)


@kernel
def _search(
    points: WeightedPoints, state: LloydState, work: _Search, starts: int, draws: _Draws, cancelled: Array
) -> int:
    """Breathe from each start, of which the first is given. Leaves the best centres, and returns how many."""
    for start in range(1, starts):
        work.sizes[start] = _seed(points, work.seeds[start], state.squares, draws, cancelled)
    weight, least, count = pairwise_sum(points.weights), math.inf, work.sizes[0]
    for start in range(starts):
        k, best = work.sizes[start], math.inf
        for centre in range(k):
            _copy(work.seeds[start, centre], state.centres[centre])
        breath = min(work.deepest, k) if k > 1 else 0
        while not cancelled[0]:
            error = lloyd(points, state, k, _ROUGH, cancelled)
            if error < least:
                least, count = error, k
                for centre in range(k):
                    _copy(state.centres[centre], work.best[centre])
            breath -= error >= best * (1 - _ROUGH)
            best = min(best, error)
            if breath <= 0 or best <= 0:
                break
            _add_centres(state, k, breath, math.sqrt(error / weight), draws)
            lloyd(points, state, k + breath, 10 * _ROUGH, cancelled)
            if not is_tiled(points, state):
                lloyd(points, state, k + breath, math.inf, cancelled)
            _drop_centres(points, state, work, k + breath, breath)
    for centre in range(count):
        _copy(work.best[centre], state.centres[centre])
    return int(count)


@inline
def _add_centres(state: LloydState, k: int, number: int, distance: float, draws: _Draws) -> None:
    """One beside each of the centres with the largest errors."""
    for new in range(k, k + number):
        worst = 0
        for centre in range(k):
            worst = centre if state.errors[centre] > state.errors[worst] else worst
        state.errors[worst] = -1.0
        for dimension in range(state.centres.shape[1]):
            nudge = (2 * _NUDGE * _draw(draws) - _NUDGE) * distance
            state.centres[new, dimension] = state.centres[worst, dimension] + nudge


@inline
def _drop_centres(points: WeightedPoints, state: LloydState, work: _Search, k: int, number: int) -> None:
    """Those without which the error would grow least."""
    for centre in range(k):
        work.usefulness[centre], work.is_kept[centre] = 0.0, True
    for at in range(len(points.weights)):
        work.usefulness[state.labels[at]] += (state.runner_up[at] ** 2 - state.squares[at]) * points.weights[at]
    for _ in range(number):
        dropped, nearest, least = -1, 0, math.inf
        for centre in range(k):
            if work.is_kept[centre] and (dropped < 0 or work.usefulness[centre] < work.usefulness[dropped]):
                dropped = centre
        work.is_kept[dropped] = False
        for centre in range(k):
            for dimension in range(len(work.gaps)):
                work.gaps[dimension] = (state.centres[centre, dimension] - state.centres[dropped, dimension]) ** 2
            square = pairwise_sum(work.gaps)
            if work.is_kept[centre] and square < least:
                nearest, least = centre, square
        # Two close centres each look useless beside the other, so the nearest of a dropped one stays.
        work.usefulness[nearest] = math.inf
    count = 0
    for centre in range(k):
        _copy(state.centres[centre], state.centres[count])
        count += work.is_kept[centre]


@inline
def _draw(draws: _Draws) -> float:
    draws.used[0] += 1
    return draws.values[(draws.used[0] - 1) % len(draws.values)]


@inline
def _copy(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = source[at]

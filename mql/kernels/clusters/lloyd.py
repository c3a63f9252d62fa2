"""Lloyd's iteration, with Hamerly's (2010) bounds to skip the points that cannot have changed their centre."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job

# Sums are formed block by block, so they round the same way on any number of threads.
POINTS_PER_BLOCK = 1 << 14
# Off, every point is compared with every centre in every round.
USE_BOUNDS = True

_MOST_ROUNDS = 200


class Points(NamedTuple):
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
    """What is known of some points from the last round."""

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


def lloyd(job: Job, points: Points, centres: Array, tolerance: float) -> Solution:
    """Iterate until no point moves, or a round gains less than `tolerance` of the error."""
    bounds, squares, error = Bounds.of(len(points.weights)), np.empty(len(points.weights)), math.inf
    for rounds_left in range(_MOST_ROUNDS, -1, -1):
        tally, moved = _assign(job, points, centres, bounds, squares)
        shifts, weights, errors = tally[:, :-2], tally[:, -2:-1], tally[:, -1]
        settled = error < math.inf and (not moved or error - errors.sum() <= tolerance * error)
        if settled or not rounds_left:
            break
        centres, error = centres + shifts / np.where(weights > 0, weights, 1), errors.sum()
    return Solution(centres, bounds.labels, errors)


def nearest_centres(job: Job, coordinates: Array, centres: Array, bounds: Bounds | None = None) -> tuple[Array, Array]:
    """Each point's nearest centre, and its squared distance from that one."""
    bounds, squares = bounds or Bounds.of(len(coordinates)), np.empty(len(coordinates))
    _assign(job, Points(coordinates, np.ones(len(coordinates))), centres, bounds, squares)
    return bounds.labels, squares


def two_nearest(job: Job, points: Points, centres: Array) -> tuple[Array, Array, Array]:
    """Each point's nearest centre, and its squared distances from that one and from the next."""
    bounds = Bounds.of(len(points.weights))
    return *nearest_centres(job, points.coordinates, centres, bounds), bounds.runner_up**2


def _assign(job: Job, points: Points, centres: Array, bounds: Bounds, squares: Array) -> tuple[Array, int]:
    """Label the points. Returns for each centre the sum of its points' offsets, their weight and their error."""
    columns, furthest_move, labels = np.ascontiguousarray(centres.T), bounds.move_to(centres), bounds.labels
    state = _Round(centres, columns, np.zeros(len(centres)), furthest_move, labels, bounds.runner_up, squares)

    def assign(start: int) -> tuple[Array, int]:
        tally = np.zeros((len(centres), centres.shape[1] + 2))
        stop = min(start + POINTS_PER_BLOCK, len(labels))
        return tally, _assign_block(points, start, stop, state, np.empty(len(centres)), tally, job.cancelled)

    if furthest_move < math.inf:
        job.run("k-means", lambda: _find_clearances(state, np.empty(len(centres))))
    tallies, moved = zip(*job.map("k-means", assign, range(0, len(labels), POINTS_PER_BLOCK)), strict=True)
    return np.sum(tallies, axis=0), sum(moved)


@kernel
def _find_clearances(state: _Round, squares: Array) -> None:
    for centre in range(len(squares)):
        state.clear[centre] = math.sqrt(_two_least(state.centres[centre], state.columns, squares)[1]) / 2


@kernel
def _assign_block(
    points: Points, start: int, stop: int, state: _Round, squares: Array, tally: Array, cancelled: Array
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
            tally[label, dimension] += (point[dimension] - state.centres[label, dimension]) * weight
        tally[label, dimensions] += weight
        tally[label, dimensions + 1] += square * weight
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

"""Lloyd's algorithm (1982), with Hamerly's bounds (2010) to skip the points that cannot have changed their centre."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mql.kernels.clusters.lanes import (
    CENTRE_LANES,
    OFFSET_LANES,
    POINT_LANES,
    add_offsets,
    two_least,
    two_least_of_tile,
)
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.pairwise import pairwise_sum

# Sums are formed block by block, so they round the same way on any number of threads.
POINTS_PER_BLOCK, _NUMBERS_PER_BLOCK = 1 << 14, 1 << 22
# From so many blocks, a round repays being shared among the threads.
BLOCKS_FOR_THREADS = 3
# If this is off, every point is compared with every centre in every round.
USE_BOUNDS = True
# With few points or few centres it is quicker to compare them all, a tile of points at a time, than to keep bounds.
_FEW_POINTS, _FEW_CENTRES = 512, 25
# The tiles are a copy of the points.
MOST_VALUES_TILED = 1 << 18

_MOST_ROUNDS = 200
# Bounds are widened by this, for rounding.
_MARGIN = 1 + 1e-9
_SETTLED = -1.0


class WeightedPoints(NamedTuple):
    coordinates: Array
    weights: Array

    @staticmethod
    def of(coordinates: Array, weights: Array | None = None) -> "WeightedPoints":
        weights = np.ones(len(coordinates)) if weights is None else weights
        return WeightedPoints(*(np.require(array, np.float64, ["C", "W"]) for array in (coordinates, weights)))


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
        return math.sqrt(((centres - before) ** 2).sum(axis=1).max()) * _MARGIN


class LloydState(NamedTuple):
    """With room for some number of points and of centres, of which a run may use fewer."""

    centres: Array
    columns: Array  # The centres transposed, for `two_least`.
    clear: Array  # Within this distance of a centre, no other is as near.
    errors: Array  # For each centre, the weighted sum of its points' squared distances.
    totals: Array  # For each block and centre: the sum of its points' offsets, their weight and their error.
    labels: Array
    runner_up: Array
    squares: Array  # For each point, its squared distance from its centre.
    tiles: Array  # [tile, dimension, point], and
    found: Array  # what `two_least_of_tile` finds for each.
    block_size: int
    uses_bounds: bool

    @staticmethod
    def of(size: int, dimensions: int, k: int, bounds: Bounds | None = None) -> "LloydState":
        bounds, columns = bounds or Bounds.of(size), np.empty((dimensions, k + -k % CENTRE_LANES))
        block_size = min(POINTS_PER_BLOCK, -(-_NUMBERS_PER_BLOCK // dimensions))
        totals = np.empty((-(-size // block_size), k, dimensions + 2))
        of_centres = np.zeros((k, dimensions)), columns, np.zeros(k), np.zeros(k), totals
        of_points = bounds.labels, bounds.runner_up, np.empty(size)
        most = size if k <= _FEW_CENTRES else min(size, _FEW_POINTS)
        tiles = min(most + POINT_LANES - 1, block_size, MOST_VALUES_TILED // dimensions) // POINT_LANES
        of_tiles = np.empty((tiles, dimensions, POINT_LANES)), np.empty((tiles, 3, POINT_LANES))
        return LloydState(*of_centres, *of_points, *of_tiles, block_size, USE_BOUNDS)


def nearest_centres(job: Job, coordinates: Array, centres: Array, bounds: Bounds | None = None) -> tuple[Array, Array]:
    """Each point's nearest centre, and its squared distance from that one."""
    state = LloydState.of(len(coordinates), centres.shape[1], len(centres), bounds)
    state.centres[:] = centres
    move = bounds.move_to(centres) if bounds else math.inf
    _assign_on_threads(job, WeightedPoints.of(coordinates), state, len(centres), move)
    return state.labels, state.squares


def refine(job: Job, points: WeightedPoints, state: LloydState, k: int, tolerance: float) -> None:
    """As `lloyd`, but on all threads if the points are many."""
    if len(points.weights) <= (BLOCKS_FOR_THREADS - 1) * state.block_size or job.threads == 1:
        job.run("k-means", lambda: lloyd(points, state, k, tolerance, job.cancelled))
        return
    error, move, rounds = math.inf, math.inf, 0
    while move != _SETTLED:
        moved = _assign_on_threads(job, points, state, k, move)
        error, move = _move_centres(state, k, len(state.totals), moved, error, tolerance, rounds)
        rounds += 1


def _assign_on_threads(job: Job, points: WeightedPoints, state: LloydState, k: int, move: float) -> int:
    job.run("k-means", lambda: _lay_out(state, k, move))
    blocks = range(len(state.totals))
    return sum(job.map("k-means", lambda block: _assign_block(points, block, state, k, move, job.cancelled), blocks))


@kernel
def lloyd(points: WeightedPoints, state: LloydState, k: int, tolerance: float, cancelled: Array) -> float:
    """Iterate until no point moves, or a round gains less than `tolerance` of the error. Returns the error.

    An infinite tolerance leaves the centres as they are, and gives each point the true distance of its runner-up.
    """
    size, error, move = len(points.weights), math.inf, math.inf
    blocks, tiled = -(-size // state.block_size), is_tiled(points, state)
    for at in range(size + -size % POINT_LANES if tiled else 0):
        point, tile = points.coordinates[np.uint64(min(at, size - 1))], state.tiles[np.uint64(at // POINT_LANES)]
        for dimension in range(len(point)):
            tile[dimension, np.uint64(at % POINT_LANES)] = point[dimension]
    for rounds in range(_MOST_ROUNDS + 1):
        if tiled:
            moved = _assign_tiles(points, state, k)
        else:
            _lay_out(state, k, move)
            moved = np.int64(0)
            for block in range(blocks):
                moved += _assign_block(points, block, state, k, move, cancelled)
        if tolerance == math.inf or cancelled[0]:
            break
        error, move = _move_centres(state, k, blocks, int(moved), error, tolerance, rounds)
        if move == _SETTLED:
            break
    for at in range(size if tiled else 0):
        state.runner_up[at] = math.sqrt(state.found[np.uint64(at // POINT_LANES), 1, np.uint64(at % POINT_LANES)])
    return error


@inline
def is_tiled(points: WeightedPoints, state: LloydState) -> bool:
    """If so, `lloyd` always leaves the true distances of the runners-up."""
    return len(points.weights) <= POINT_LANES * len(state.tiles)


@inline
def _assign_tiles(points: WeightedPoints, state: LloydState, k: int) -> np.int64:
    """As `_assign_block`, for points that are one block."""
    size, moved = len(points.weights), np.int64(0)
    for tile in range(-(-size // POINT_LANES)):
        two_least_of_tile(state.tiles[tile], state.centres, k, state.found[tile])
    for at in range(size):
        found, lane = state.found[np.uint64(at // POINT_LANES)], np.uint64(at % POINT_LANES)
        label = np.int32(found[2, lane])
        moved += label != state.labels[at]
        state.labels[at], state.squares[at] = label, found[0, lane]
    _total(points, 0, state, k)
    return moved


@kernel
def _lay_out(state: LloydState, k: int, move: float) -> None:
    for dimension in range(len(state.columns)):
        for centre in range(state.columns.shape[1]):
            state.columns[dimension, centre] = state.centres[centre, dimension] if centre < k else math.inf
    for centre in range(k if move < math.inf else 0):
        state.clear[centre] = math.sqrt(two_least(state.centres[centre], state.columns, k)[2]) / 2


@kernel
def _assign_block(points: WeightedPoints, block: int, state: LloydState, k: int, move: float, cancelled: Array) -> int:
    """Label and total the points, when no centre has moved further than `move`. Returns how many changed centre."""
    dimensions, start, moved = points.coordinates.shape[1], block * state.block_size, 0
    size = min(state.block_size, len(points.weights) - start)
    # Three loops, so that the processor can work on several points at once in the two that have no branch.
    for offset in range(size if move < math.inf else 0):
        at, square = np.uint64(start + offset), 0.0
        for dimension in range(dimensions):
            square += (points.coordinates[at, dimension] - state.centres[np.uint64(state.labels[at]), dimension]) ** 2
        state.squares[at], state.runner_up[at] = square, max(state.runner_up[at] - move, 0.0)
    for offset in range(size):
        at = np.uint64(start + offset)
        bound = max(state.runner_up[at], state.clear[np.uint64(state.labels[at])])
        if move == math.inf or state.squares[at] * _MARGIN >= bound**2:
            if cancelled[0]:
                return moved
            best, state.squares[at], second = two_least(points.coordinates[at], state.columns, k)
            moved += best != state.labels[at]
            state.labels[at], state.runner_up[at] = best, math.sqrt(second)
    _total(points, block, state, k)
    return moved


@inline
def _total(points: WeightedPoints, block: int, state: LloydState, k: int) -> None:
    dimensions, start, totals = points.coordinates.shape[1], block * state.block_size, state.totals[block]
    in_lanes = dimensions - dimensions % OFFSET_LANES
    for centre in range(k):
        for column in range(dimensions + 2):
            totals[centre, column] = 0.0
    for offset in range(min(state.block_size, len(points.weights) - start)):
        at = np.uint64(start + offset)
        point, label, square = points.coordinates[at], np.uint64(state.labels[at]), state.squares[at]
        weight, own, nearest = points.weights[at], totals[label], state.centres[label]
        add_offsets(own, point, nearest, in_lanes, weight)
        for rest in range(dimensions % OFFSET_LANES):
            last = np.uint64(in_lanes + rest)
            own[last] += (point[last] - nearest[last]) * weight
        own[dimensions] += weight
        own[dimensions + 1] += square * weight


@kernel
def _move_centres(
    state: LloydState, k: int, blocks: int, moved: int, before: float, tolerance: float, rounds: int
) -> tuple[float, float]:
    """End a round. Returns its error, and how far any centre has moved at most, or `_SETTLED`."""
    totals, dimensions = state.totals[0], state.centres.shape[1]
    for centre in range(k):
        for block in range(1, blocks):
            for column in range(dimensions + 2):
                totals[centre, column] += state.totals[block, centre, column]
        state.errors[centre] = totals[centre, dimensions + 1]
    error, furthest = pairwise_sum(state.errors[:k]), 0.0
    if rounds == _MOST_ROUNDS or (before < math.inf and (not moved or before - error <= tolerance * before)):
        return error, _SETTLED
    for centre in range(k):
        weight, square = totals[centre, dimensions] if totals[centre, dimensions] > 0 else 1.0, 0.0
        for dimension in range(dimensions):
            old = state.centres[centre, dimension]
            state.centres[centre, dimension] = new = old + totals[centre, dimension] / weight
            square += (new - old) ** 2
        furthest = max(furthest, square)
    return error, math.sqrt(furthest) * _MARGIN if state.uses_bounds else math.inf

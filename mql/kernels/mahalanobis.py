"""Robust Mahalanobis distances between normal scores, by the C-steps of FAST-MCD (Rousseeuw and Van Driessen, 1999).

The steps start from the rows nearest the medians, so nothing is random. The scores have a line for each column.
"""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.outliers import select

# A smaller partition says too little about how its columns go together.
FEWEST_ROWS = 30
# A larger partition is fitted on about so many rows, chosen by hash.
SAMPLE_ROWS = 8192
# More columns are taken in groups, since the work grows with the square of their number.
MOST_COLUMNS = 128
# How many numbers the matrices of one batch of partitions may hold.
BATCH_CELLS = 2**20
_STEPS, _SWEEPS = 4, 8
# Added to each variance, so that collinear columns have an inverse.
_RIDGE = 0.002
# Scores are clipped and put on a grid, where their sums are exact in any order.
_CLIP, _GRID = 8.0, 1024.0
_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class _Fits(NamedTuple):
    """For each partition of a batch."""

    starts: Array
    stops: Array
    centres: Array
    precisions: Array  # The inverses of the covariance matrices.


class _Row(NamedTuple):
    """One thread's buffers, with a place for each column."""

    values: Array
    pulls: Array  # The precision matrix times the centred values.
    sums: Array
    extras: Array  # The variance that the values do not show.
    missing: Array


def robust_distances(job: Job, scores: Array, bounds: Array, residuals: Array) -> Array:
    """Two lines: each row's distance, and its largest residual. NaN in a small partition and for an empty row.

    A residual is how far a score is from what the others in its row predict. `residuals` gets all, unless it is empty.
    """
    squares = np.full((2, scores.shape[1]), np.nan)
    parts = np.flatnonzero(np.diff(bounds) >= FEWEST_ROWS)
    groups = -(-len(scores) // MOST_COLUMNS)
    for group, into in zip(np.array_split(scores, groups), np.array_split(residuals, groups), strict=True):
        step = max(1, BATCH_CELLS // len(group) ** 2)
        for first in range(0, len(parts), step):
            batch = parts[first : first + step]
            _add_batch(job, group, bounds[batch], bounds[batch + 1], squares, into)
    return np.sqrt(squares, out=squares)


def _add_batch(job: Job, scores: Array, starts: Array, stops: Array, squares: Array, residuals: Array) -> None:
    width, count = len(scores), len(starts)
    fits = _Fits(starts, stops, np.zeros((count, width)), np.zeros((count, width, width)))

    def new_row() -> _Row:
        return _Row(np.empty(width), np.empty(width), np.empty(width), np.empty(width), np.empty(width, np.int64))

    def fit(span: tuple[int, int]) -> None:
        size = (stops - starts)[span[0] : span[1]].max()
        buffers = np.empty(size, np.int64), np.empty((2, size)), np.empty((width, width))
        _fit(scores, scores.view(np.uint32), SAMPLE_ROWS, fits, *span, new_row(), *buffers, job.cancelled)

    def measure(span: tuple[int, int]) -> None:
        _measure(scores, fits, starts[0] + span[0], starts[0] + span[1], new_row(), squares, residuals, job.cancelled)

    job.map("fitting", fit, job.ranges(count, 1))
    job.map("scoring", measure, job.ranges(stops[-1] - starts[0], 4096))


@kernel
def _fit(
    scores: Array,
    bits: Array,
    wanted: int,
    fits: _Fits,
    first: int,
    last: int,
    row: _Row,
    sample: Array,
    squares: Array,
    products: Array,
    cancelled: Array,
) -> None:
    for part in range(first, last):
        centre, precision = fits.centres[part], fits.precisions[part]
        count = _draw(bits, fits.starts[part], fits.stops[part], wanted, sample)
        for column in range(len(centre)):
            precision[column, column] = 1
        for _ in range(_STEPS):
            for at in range(count):
                if cancelled[0]:
                    return
                squares[0, at] = squares[1, at] = _square(scores, sample[at], centre, precision, row)
            select(squares[1, :count], count * 9 // 10, cancelled)
            kept = 0
            for one in range(len(centre)):
                row.sums[one] = 0
                for other in range(len(centre)):
                    products[one, other] = 0
            for at in range(count):
                if squares[0, at] <= squares[1, count * 9 // 10] and not cancelled[0]:
                    _read(scores, sample[at], centre, precision, row)
                    _add(row, products)
                    kept += 1
            _find_extras(scores, sample[:count], precision, row.extras)
            _estimate(row, products, kept, centre, precision)


@helper
def _draw(bits: Array, start: int, stop: int, wanted: int, sample: Array) -> int:
    count, highest = 0, np.uint64(min(1.0, wanted / (stop - start)) * 2.0**32)
    for at in range(start, stop):
        hashed = _MIXER
        for column in range(len(bits)):
            hashed = (hashed ^ hashed >> _HALF ^ np.uint64(bits[column, at])) * _MIXER
        sample[count] = at
        count += 1 if (hashed ^ hashed >> _HALF) * _MIXER >> _HALF < highest else 0
    if wanted <= 2 * count <= 4 * wanted:
        return count
    # Equal rows are drawn together. Where that has upset the sample, all rows are taken.
    for at in range(start, stop):
        sample[at - start] = at
    return stop - start


@inline
def _add(row: _Row, products: Array) -> None:
    values = row.values
    for one in range(len(values)):
        values[one] = np.rint(values[one] * _GRID) / _GRID
        row.sums[one] += values[one]
        for other in range(one + 1):
            products[one, other] += values[one] * values[other]


@helper
def _find_extras(scores: Array, sample: Array, precision: Array, extras: Array) -> None:
    """A predicted value varies less than a real one, and so does a value that many rows share."""
    for column in range(len(extras)):
        missing = shared = 0
        for at in sample:
            missing += math.isnan(scores[column, at])
            shared += scores[column, at] == 0
        extras[column] = missing / len(sample) / precision[column, column] + (shared / len(sample)) ** 2


@helper
def _estimate(row: _Row, products: Array, count: int, centre: Array, matrix: Array) -> None:
    width = len(centre)
    for one in range(width):
        centre[one] = row.sums[one] / count
        for other in range(one + 1):
            matrix[one, other] = matrix[other, one] = products[one, other] / count - centre[one] * centre[other]
        matrix[one, one] += row.extras[one] + _RIDGE + width / count
    # Gauss-Jordan inversion. The matrix is positive definite, so no lines need swapping.
    for pivot in range(width):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1
        for other in range(width):
            matrix[pivot, other] *= scale
        for one in range(width):
            if one != pivot:
                factor, matrix[one, pivot] = matrix[one, pivot], 0
                for other in range(width):
                    matrix[one, other] -= factor * matrix[pivot, other]


@kernel
def _measure(
    scores: Array, fits: _Fits, start: int, stop: int, row: _Row, squares: Array, residuals: Array, cancelled: Array
) -> None:
    for part in range(len(fits.starts)):
        centre, precision = fits.centres[part], fits.precisions[part]
        for at in range(max(start, fits.starts[part]), min(stop, fits.stops[part])):
            if cancelled[0]:
                return
            square = _square(scores, at, centre, precision, row)
            if square == math.inf:
                continue
            total, largest = (0.0, 0.0) if math.isnan(squares[0, at]) else (squares[0, at], squares[1, at])
            for column in range(len(centre)):
                residual = 0.0 if math.isnan(scores[column, at]) else row.pulls[column] ** 2 / precision[column, column]
                largest = max(largest, residual)
                if residuals.size:
                    residuals[column, at] = math.sqrt(residual)
            squares[0, at], squares[1, at] = total + square, largest


@inline
def _square(scores: Array, at: int, centre: Array, precision: Array, row: _Row) -> float:
    """The squared distance, or infinity for a row without values."""
    missing, square = _read(scores, at, centre, precision, row), 0.0
    for one in range(len(centre)):
        pull = 0.0
        for other in range(len(centre)):
            pull += precision[one, other] * (row.values[other] - centre[other])
        row.pulls[one] = pull
        square += pull * (row.values[one] - centre[one])
    return max(square, 0.0) if missing < len(centre) else math.inf


@inline
def _read(scores: Array, at: int, centre: Array, precision: Array, row: _Row) -> int:
    """Gives how many values are missing. They are predicted from the others, by Gauss-Seidel sweeps."""
    missing = 0
    for column in range(len(centre)):
        value = np.float64(scores[column, at])
        if math.isnan(value):
            row.values[column], row.missing[missing] = centre[column], column
            missing += 1
        else:
            row.values[column] = min(max(value, -_CLIP), _CLIP)
    if missing:
        _predict(row.values, row.missing[:missing], centre, precision)
    return missing


@helper
def _predict(values: Array, missing: Array, centre: Array, precision: Array) -> None:
    for _ in range(_SWEEPS if len(missing) > 1 else 1):
        for one in missing:
            pull = 0.0
            for other in range(len(centre)):
                pull += precision[one, other] * (values[other] - centre[other])
            values[one] -= pull / precision[one, one]

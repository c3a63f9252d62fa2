"""Whole series at a byte a point, by scalar quantisation, as in the VA-file (Weber, Schek and Blott, 1998).

A scan of many series waits on memory, and these codes are a fraction of it. Each series keeps how far it lies from its
code, so the triangle inequality bounds its Euclidean distance on both sides.
"""

import math

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.series.distance import load_window
from mql.kernels.series.model import SLACK, PreparedQuery

# Shorter series gain nothing, and the sums of longer ones would not fit 32 bits.
LENGTHS = range(16, 1 << 15)
_LEVELS = 127
_SAMPLED_POINTS, _POINTS_PER_TASK = 1 << 16, 1 << 23


class QuantizedSeries:
    def __init__(self, job: Job, values: Array, firsts: Array, length: int, normalize: bool) -> None:
        sample = values[firsts[:: len(firsts) * length // _SAMPLED_POINTS + 1, None] + np.arange(length)].astype(float)
        with np.errstate(all="ignore"):
            if normalize:
                sample = (sample - sample.mean(axis=1, keepdims=True)) / sample.std(axis=1, keepdims=True)
        sample[~np.isfinite(sample)] = 0
        # Any grid is right. This one is not stretched by a few wild values.
        self._origin = np.median(sample, axis=0)
        self._unit = max(float(np.quantile(np.abs(sample - self._origin), 0.999)) * 1.5 / _LEVELS, 1e-60)
        self._codes, self._errors = np.empty((len(firsts), length), np.int8), np.empty(len(firsts))

        def encode(own: slice) -> None:
            grid = self._origin, self._unit
            _encode(values, firsts[own], normalize, *grid, np.empty(length), self._codes[own], self._errors[own])

        job.map("quantising", encode, self._parts(job))

    def candidates(self, job: Job, query: PreparedQuery, radius: float, nearest: int) -> Array:
        """The numbers of the series that may match, in order."""
        with np.errstate(all="ignore"):
            offsets = query.points - self._origin
            code = np.rint(offsets / self._unit).clip(-_LEVELS, _LEVELS).astype(np.int8)
            # A thousandth of a unit is far more than all rounding.
            error = math.sqrt(((offsets - code * self._unit) ** 2).sum()) * SLACK + self._unit / 1000

        def bound(own: slice) -> tuple[Array, Array, Array]:
            lower, upper = np.empty((2, len(self._errors[own])))
            _bound_series(self._codes[own], self._errors[own], code, error, self._unit, lower, upper)
            if 0 < nearest <= len(upper):
                upper.partition(nearest - 1)
            least = upper[:nearest].copy()
            places = np.flatnonzero(lower <= (min(radius, least[-1]) if 0 < nearest <= len(upper) else radius))
            return places + own.start, lower[places], least

        places, lower, upper = map(np.concatenate, zip(*job.map("comparing", bound, self._parts(job)), strict=True))
        return places[lower <= np.partition(upper, nearest - 1)[nearest - 1]] if 0 < nearest <= len(upper) else places

    def _parts(self, job: Job) -> list[slice]:
        per_thread = self._codes.size // (job.threads * _POINTS_PER_TASK) + 1
        return [slice(*part) for part in job.ranges(len(self._codes), 1, per_thread)]


@kernel
def _encode(
    values: Array,
    firsts: Array,
    normalize: bool,
    origin: Array,
    unit: float,
    window: Array,
    codes: Array,
    errors: Array,
) -> None:
    for series in range(len(firsts)):
        is_whole, code, squares = load_window(values, firsts[series], normalize, window), codes[series], 0.0
        for at in range(len(window)):
            offset = window[at] - origin[at] if is_whole else 0.0
            level = np.rint(min(max(offset * (1 / unit), -_LEVELS), _LEVELS))
            code[at] = np.int8(level)
            squares += (offset - level * unit) ** 2
        errors[series] = math.sqrt(squares) * SLACK if is_whole else math.inf


@kernel
def _bound_series(
    codes: Array, errors: Array, query: Array, query_error: float, unit: float, lower: Array, upper: Array
) -> None:
    for series in range(len(codes)):
        # Whole numbers may be added in any order, and the casts keep them narrow, so the loop is vectorised.
        code, total = codes[series], np.int32(0)
        for at in range(len(query)):
            gap = np.int32(code[at] - query[at])
            total = np.int32(total + gap * gap)
        distance, margin = unit * math.sqrt(total), errors[series] + query_error
        lower[series], upper[series] = distance - margin, distance + margin

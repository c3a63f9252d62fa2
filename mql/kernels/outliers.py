"""Modified z-scores (Iglewicz and Hoaglin, 1993), with the medians found by quickselect (Hoare, 1961)."""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job, read_only
from mql.kernels.rounding import FLOAT_ROUNDING, differ_by_rounding
from mql.kernels.segments import sorted_sums

# These bring the median and the mean distance to the scale of a normal distribution's deviation.
_PER_MEDIAN_DISTANCE, _PER_MEAN_DISTANCE = 0.6745, 1.2533
# Beyond this, sums would overflow. Dividing by a power of two changes no ratio.
_HUGE, _SHRINK = 2.0**960, 2.0**-64

_differ_by_rounding = inline(differ_by_rounding)


class _Scales(NamedTuple):
    """For each partition. A score is factor * |value * shrink - median| / spread."""

    counts: Array  # Of the finite values, or 0 if the partition is not scored.
    usual: (
        Array  # The middle value. Those that differ from it only by rounding count as it, or they would set the scale.
    )
    shrinks: Array
    medians: Array
    factors: Array
    spreads: Array


def modified_z_scores(job: Job, values: Array, bounds: Array) -> Array | None:
    """NaN for a missing value, and for all of a partition that has at most two. None if every partition has.

    An infinity scores infinity and moves no other.
    """
    values, scores, count = read_only(values), np.empty(len(values)), len(bounds) - 1
    scales = _Scales(np.zeros(count, np.int64), *(np.ones(count) for _ in range(5)))
    job.run("scoring", lambda: _find_scales(values, bounds, scales, scores, job.cancelled))
    if not scales.counts.any():
        return None
    if len(flat := np.flatnonzero(scales.spreads == 0)):
        means = sorted_sums(scores, bounds[flat], scales.counts[flat]) / scales.counts[flat]
        scales.factors[flat], scales.spreads[flat] = 1, np.where(means > 0, _PER_MEAN_DISTANCE * means, 1)
    job.run("scoring", lambda: _score(values, bounds, scales, scores))
    return scores


@kernel
def _find_scales(values: Array, bounds: Array, scales: _Scales, distances: Array, cancelled: Array) -> None:
    """Leaves the distances of a partition's finite values from their median at the start of its `distances`."""
    for part in range(len(bounds) - 1):
        own, finite = values[bounds[part] : bounds[part + 1]], distances[bounds[part] : bounds[part + 1]]
        count, usual, largest = gather(own, finite, cancelled)
        if not count:
            continue
        finite, half, shrink = finite[:count], count // 2, _SHRINK if largest > _HUGE else 1.0
        median = median_of(finite, shrink)
        for at in range(count):
            finite[at] = abs(finite[at] * shrink - median)
        select(finite, half, cancelled)
        scales.counts[part], scales.usual[part], scales.shrinks[part] = count, usual, shrink
        scales.medians[part], scales.spreads[part] = median, median_of(finite, 1.0)
        scales.factors[part] = _PER_MEDIAN_DISTANCE


@kernel
def _score(values: Array, bounds: Array, scales: _Scales, scores: Array) -> None:
    for part in range(len(bounds) - 1):
        own, into = values[bounds[part] : bounds[part + 1]], scores[bounds[part] : bounds[part + 1]]
        usual, shrink, median = scales.usual[part], scales.shrinks[part], scales.medians[part]
        factor, spread = scales.factors[part] if scales.counts[part] else math.nan, scales.spreads[part]
        for at in range(len(own)):
            into[at] = factor * abs(snapped_to(own[at], usual) * shrink - median) / spread


@helper
def gather(values: Array, finite: Array, cancelled: Array) -> tuple[int, float, float]:
    """Copy the finite values, and select the middle one. Gives their count, that value and the largest size.

    The count is 0 if there are at most two distinct values, and so nothing to score.
    """
    count, has_lowest, has_highest = 0, False, False
    for value in values:
        finite[np.uint64(count)] = value
        count += abs(value) < math.inf
        has_lowest |= value == -math.inf
        has_highest |= value == math.inf
    if not count or cancelled[0]:
        return 0, 0.0, 0.0
    finite = finite[:count]
    select(finite, count // 2, cancelled)
    usual = low = high = finite[count // 2]
    for at in range(count):
        value = finite[at] = snapped_to(finite[at], usual)
        low, high = min(low, value), max(high, value)
    is_scored = _has_between(finite, -math.inf if has_lowest else low, math.inf if has_highest else high)
    return count if is_scored else 0, usual, max(-low, high)


@inline
def snapped_to(value: float, usual: float) -> float:
    gap = abs(value - usual)
    is_near = (gap > 0) & (gap <= 2 * FLOAT_ROUNDING * abs(usual))
    return usual if is_near and _differ_by_rounding(value, usual) else value


@inline
def _has_between(values: Array, low: float, high: float) -> bool:
    found = False
    for at in range(len(values)):
        found |= (low < values[at]) & (values[at] < high)
    return found


@inline
def median_of(values: Array, shrink: float) -> float:
    """Of values whose upper middle one has been selected."""
    half = len(values) // 2
    if len(values) % 2:
        return values[half] * shrink
    below = values[0]
    for at in range(half):
        below = max(below, values[at])
    return (below * shrink + values[half] * shrink) / 2


@helper
def select(values: Array, rank: int, cancelled: Array) -> None:
    """Put a value at its rank, with none greater before it and none less after it."""
    draw = 1
    while len(values) > 1 and not cancelled[0]:
        draw = draw * 48271 % 2147483647
        # Three values a third apart, from a random place, so that no pattern in the rows makes the pivots poor.
        size = len(values)
        one, two, three = values[draw % size], values[(draw + size // 3) % size], values[(draw + 2 * size // 3) % size]
        pivot = max(min(one, two), min(max(one, two), three))
        less = _move_forward(values, pivot, False)
        if rank < less:
            values = values[:less]
            continue
        if not less:  # The pivot is the least value, so its copies are set aside.
            less = _move_forward(values, pivot, True)
            if rank < less:
                return
        values, rank = values[less:], rank - less


@inline
def _move_forward(values: Array, pivot: float, with_equal: bool) -> int:
    """Lomuto's partition without a branch, which would be guessed wrong half the time."""
    count = 0
    for at in range(len(values)):
        value = values[at]
        values[at] = values[np.uint64(count)]
        values[np.uint64(count)] = value
        count += value <= pivot if with_equal else value < pivot
    return count

"""Compare the query with every window of some runs, abandoning each early if LB_Keogh shows that it is too far.

LB_Keogh (Keogh, 2002) is the distance to the query's envelope, which is a lower bound under any warping. The running
z-normalisation and the order of comparison are those of the UCR suite (Rakthanmanon et al., 2012). Overlapping matches
are thinned out afterwards, by an exclusion zone around each.
"""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.intrinsics import prefetch
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.rounding import DOUBLE_ROUNDING, FLOAT_ROUNDING, FLOAT_STEP
from mql.kernels.series.distance import load_window, squared_distance
from mql.kernels.series.model import Matches, PreparedQuery, WindowRuns, nearest_of

RUNS_PER_TASK = 512
# If this is off, every window gets its exact distance.
ABANDON_EARLY = True

# A margin for rounding, so that no shortcut can lose a match that lies exactly at the radius.
_SLACK = 1 + 1e-9
# Running sums are used only where their error is under this share of the variance.
_TRUSTED = 1e-7


class _Work(NamedTuple):
    window: Array
    scratch: Array
    found: Matches
    radius: Array  # Shared by the threads, and only ever lowered.


def scan(job: Job, values: Array, runs: WindowRuns, query: PreparedQuery, radius: float, nearest: int) -> Matches:
    """The windows within the radius, in no order. If `nearest` is not 0, only so many and their ties."""
    shared, length = np.array([radius], np.float64), len(query.points)

    def search(part: tuple[int, int]) -> Matches:
        own, kept = runs.take(slice(*part)), Matches(np.empty(0, np.int64), np.empty(0))
        longest = int(own.sizes.max(initial=0))
        while len(own.firsts) and not job.cancelled[0]:
            capacity = longest + max(len(kept.positions), 32)
            job.check_memory(32 * capacity * job.threads, "narrow WITHIN, or add a LIMIT")
            work = _Work(
                np.empty(length),
                np.empty((3, length + 1)),
                Matches(np.empty(capacity, np.int64), np.empty(capacity)),
                shared,
            )
            done, size = _scan(values, own, query, work, ABANDON_EARLY, job.cancelled)
            own, kept = own.take(slice(done, None)), nearest_of([kept, work.found.take(slice(size))], nearest)
            if 0 < nearest <= len(kept.distances):
                shared[0] = min(shared[0], kept.distances.max())
        return kept

    return nearest_of(job.map("comparing", search, job.ranges(len(runs.firsts), RUNS_PER_TASK, per_thread=4)), nearest)


@kernel
def _scan(
    values: Array, runs: WindowRuns, query: PreparedQuery, work: _Work, abandon: bool, cancelled: Array
) -> tuple[int, int]:
    """Returns how many runs were done before the buffer of matches was full, and how many matches there are."""
    length, size = len(query.points), 0
    for run in range(len(runs.firsts)):
        first, windows = runs.firsts[run], runs.sizes[run]
        if size + windows > len(work.found.positions):
            return run, size
        ahead = runs.firsts[min(run + 12, len(runs.firsts) - 1)]
        prefetch(values, ahead + np.int64(query.order[0]))
        prefetch(values, ahead + np.int64(query.order[min(7, length - 1)]))
        radius = work.radius[0]
        bound = radius * radius * _SLACK
        # The running moments are a little off, which can add up to this much to a distance.
        loose_bound = (radius + 10 * _TRUSTED * math.sqrt(length)) ** 2 * _SLACK if query.normalize else bound
        origin = values[first] if query.normalize else 0.0
        total = squares = 0.0
        for value in values[first : first + (length - 1) * query.normalize]:
            total += value - origin
            squares += (value - origin) ** 2
        every_square = squares

        for position in range(first, first + windows):
            mean, scale, trusted = 0.0, 1.0, abandon
            if query.normalize:
                entering, leaving = values[position + length - 1] - origin, values[position] - origin
                total, squares, every_square = total + entering, squares + entering**2, every_square + entering**2
                mean = total / length
                spread = squares - total * mean
                scale = math.sqrt(length / spread)
                trusted &= (spread * _TRUSTED > every_square * (length + 32) * 1e-15) & (spread > 1e-280)
                # A window that may be flat but for rounding must not be stretched.
                level = abs(origin + mean)
                trusted &= spread > length * max(DOUBLE_ROUNDING * level, min(FLOAT_ROUNDING * level, FLOAT_STEP)) ** 2
                total, squares = total - leaving, squares - leaving**2
            if trusted and _lb_keogh_exceeds(values[position:], origin, mean, scale, query, loose_bound):
                continue
            if cancelled[0]:
                return run, size
            if load_window(values, position, query.normalize, work.window):
                distance = math.sqrt(squared_distance(work.window, query, bound if abandon else math.inf, work.scratch))
                work.found.positions[size], work.found.distances[size] = position, distance
                size += distance <= radius
    return len(runs.firsts), size


@inline
def _lb_keogh_exceeds(
    window: Array, origin: float, mean: float, scale: float, query: PreparedQuery, bound: float
) -> bool:
    """Whether the distance to the query's envelope, which no warping can undercut, passes the bound."""
    total = 0.0
    for at in query.order:
        value = (window[at] - origin - mean) * scale
        total += (value - min(max(value, query.lower[at]), query.upper[at])) ** 2
        if total > bound:
            return True
    return False


def distinct_matches(job: Job, positions: Array, reach: int) -> Array:
    """For matches in order, True for each that does not start within `reach` of an earlier one that is kept."""
    by_position = np.sort(positions)
    places, keep = np.searchsorted(by_position, positions), np.zeros(len(positions), bool)
    job.run("thinning matches", lambda: _thin(by_position, places, reach, np.zeros(len(positions), bool), keep))
    return keep


@kernel
def _thin(by_position: Array, places: Array, reach: int, dropped: Array, keep: Array) -> None:
    for match in range(len(places)):
        place = places[match]
        if not dropped[place]:
            keep[match] = True
            for other in range(max(0, place - reach), min(len(places), place + reach + 1)):
                dropped[other] |= abs(by_position[other] - by_position[place]) <= reach

"""Compare the query with every window of some trails, giving up on each as early as is safe."""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.intrinsics import prefetch
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.rounding import DOUBLE_ROUNDING, FLOAT_ROUNDING, FLOAT_STEP
from mql.kernels.series.distance import load_window, squared_distance
from mql.kernels.series.model import Matches, Probe, Trails, nearest_of

TRAILS_PER_TASK = 512
# Off, every window gets its exact distance.
ABANDON_EARLY = True

# Room for rounding, so that no shortcut can lose a match that lies exactly at the radius.
_SLACK = 1 + 1e-9
# Running sums are used only where their error is under this share of the variance.
_TRUSTED = 1e-7


class _Work(NamedTuple):
    window: Array
    scratch: Array
    found: Matches
    radius: Array  # Shared by the threads, and only ever lowered.


def scan(job: Job, values: Array, trails: Trails, probe: Probe, radius: float, nearest: int) -> Matches:
    """The windows within the radius, in no order. If `nearest` is not 0, only so many and their ties."""
    shared, length = np.array([radius], np.float64), len(probe.points)

    def search(part: tuple[int, int]) -> Matches:
        own, kept = trails.take(slice(*part)), Matches(np.empty(0, np.int64), np.empty(0))
        longest = int(own.sizes.max(initial=0))
        while len(own.firsts) and not job.cancelled[0]:
            room = longest + max(len(kept.positions), 32)
            job.check_memory(32 * room * job.threads, "narrow WITHIN, or add a LIMIT")
            work = _Work(
                np.empty(length), np.empty((3, length + 1)), Matches(np.empty(room, np.int64), np.empty(room)), shared
            )
            done, size = _scan(values, own, probe, work, ABANDON_EARLY, job.cancelled)
            own, kept = own.take(slice(done, None)), nearest_of([kept, work.found.take(slice(size))], nearest)
            if 0 < nearest <= len(kept.distances):
                shared[0] = min(shared[0], kept.distances.max())
        return kept

    return nearest_of(
        job.map("comparing", search, job.ranges(len(trails.firsts), TRAILS_PER_TASK, per_thread=4)), nearest
    )


@kernel
def _scan(values: Array, trails: Trails, probe: Probe, work: _Work, abandon: bool, cancelled: Array) -> tuple[int, int]:
    """Returns how many trails were done before the room for matches ran out, and how many matches there are."""
    length, size = len(probe.points), 0
    for trail in range(len(trails.firsts)):
        first, windows = trails.firsts[trail], trails.sizes[trail]
        if size + windows > len(work.found.positions):
            return trail, size
        ahead = trails.firsts[min(trail + 12, len(trails.firsts) - 1)]
        prefetch(values, ahead + np.int64(probe.order[0]))
        prefetch(values, ahead + np.int64(probe.order[min(7, length - 1)]))
        radius = work.radius[0]
        bound = radius * radius * _SLACK
        # The running moments are a little off, which can add up to this much to a distance.
        loose_bound = (radius + 10 * _TRUSTED * math.sqrt(length)) ** 2 * _SLACK if probe.normalize else bound
        origin = values[first] if probe.normalize else 0.0
        total = squares = 0.0
        for value in values[first : first + (length - 1) * probe.normalize]:
            total += value - origin
            squares += (value - origin) ** 2
        every_square = squares

        for position in range(first, first + windows):
            mean, scale, trusted = 0.0, 1.0, abandon
            if probe.normalize:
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
            if trusted and _is_beyond(values[position:], origin, mean, scale, probe, loose_bound):
                continue
            if cancelled[0]:
                return trail, size
            if load_window(values, position, probe.normalize, work.window):
                distance = math.sqrt(squared_distance(work.window, probe, bound if abandon else math.inf, work.scratch))
                work.found.positions[size], work.found.distances[size] = position, distance
                size += distance <= radius
    return len(trails.firsts), size


@inline
def _is_beyond(window: Array, origin: float, mean: float, scale: float, probe: Probe, bound: float) -> bool:
    """Whether the distance to the query's envelope, which no warping can undercut, passes the bound."""
    total = 0.0
    for at in probe.order:
        value = (window[at] - origin - mean) * scale
        total += (value - min(max(value, probe.lower[at]), probe.upper[at])) ** 2
        if total > bound:
            return True
    return False

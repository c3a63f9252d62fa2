"""Compare the query with every window of some runs, abandoning each early if LB_Keogh shows that it is too far.

LB_Keogh (Keogh, 2002) is the distance to the query's envelope, which is a lower bound under any warping. The running
z-normalisation and the order of comparison are those of the UCR suite (Rakthanmanon et al., 2012). Overlapping matches
are thinned out afterwards, by an exclusion zone around each.

Where early abandoning costs more than the FFT would, a Euclidean scan has MASS pick the windows of the next stretch.
"""

import math
import threading
from functools import cache
from typing import NamedTuple

import numpy as np

from mql.kernels.intrinsics import prefetch
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.series.distance import flat_spread, load_window, squared_distance
from mql.kernels.series.mass import MassFilter, block_size
from mql.kernels.series.model import (
    FEWER_MATCHES,
    SLACK,
    TINY,
    Matches,
    PreparedQuery,
    WindowRuns,
    longest_run,
    nearest_of,
)

RUNS_PER_TASK = 512
# If this is off, every window gets its exact distance.
ABANDON_EARLY = True
# What the FFT costs for a window, and to begin at all, in steps. A step compares one point.
FFT_STEPS, FFT_START_STEPS = 12.0, 1 << 14

# What a scan spends on a window's running moments.
_NORMALIZING_STEPS = 8
# Running sums are used only where their error is under this share of the variance.
_TRUSTED = 1e-7


class _Work(NamedTuple):
    window: Array
    scratch: Array
    found: Matches
    radius: Array  # Shared by the threads, and only ever lowered.


class _Collector:
    """The matches of all threads, and the radius that they leave."""

    def __init__(self, radius: float, nearest: int) -> None:
        self.radius, self.size = np.array([radius], np.float64), 0
        self.parts = [Matches(np.empty(0, np.int64), np.empty(0))]
        self._nearest, self._lock = nearest, threading.Lock()

    def add(self, matches: Matches) -> None:
        with self._lock:
            self.parts.append(Matches(matches.positions.copy(), matches.distances.copy()))
            self.size += len(matches.positions)
            # Waiting for a quarter more keeps the selections linear in all, however many matches tie.
            if 0 < self._nearest <= self.size and 4 * self.size >= 5 * len(self.parts[0].positions):
                kept = nearest_of(self.parts, self._nearest)
                self.parts, self.size, self.radius[0] = [kept], len(kept.positions), kept.distances.max()


def scan(job: Job, values: Array, runs: WindowRuns, query: PreparedQuery, radius: float, nearest: int) -> Matches:
    """The windows within the radius, in no order. If `nearest` is not 0, only so many and their ties.

    The runs are in the order of their positions.
    """
    found, length = _Collector(radius, nearest), len(query.points)
    mass = cache(lambda: MassFilter(values, query))
    has_fft = ABANDON_EARLY and not query.band and 64 * block_size(length, len(values)) * job.threads <= job.capacity

    def compare(own: WindowRuns, may_give_up: bool) -> WindowRuns:
        """Returns the runs that it has left to the FFT."""
        budget = (FFT_STEPS, float(FFT_START_STEPS) if may_give_up else math.inf)
        has_given_up = False
        while len(own.firsts) and not has_given_up and not job.cancelled[0]:
            capacity = longest_run(length) + max(found.size // (4 * job.threads), 32)
            job.check_memory(32 * capacity * job.threads, FEWER_MATCHES)
            matches = Matches(np.empty(capacity, np.int64), np.empty(capacity))
            work = _Work(np.empty(length), np.empty((3, length + 1)), matches, found.radius)
            done, size, has_given_up = _scan(values, own, query, work, ABANDON_EARLY, budget, job.cancelled)
            own = own.take(slice(done, None))
            if size:
                found.add(matches.take(slice(size)))
        return own

    def search(part: tuple[int, int]) -> None:
        own = runs.take(slice(*part))
        # Whole series share no points, so the FFT has nothing to gain.
        may_give_up = bool(has_fft and own.sizes.max(initial=0) > 1)
        while len((own := compare(own, may_give_up)).firsts) and not job.cancelled[0]:
            taken, candidates = mass().narrow(own, float(found.radius[0]), nearest)
            compare(candidates, may_give_up=False)
            own = own.take(slice(taken, None))

    # The runs of a long query are long too.
    smallest = max(RUNS_PER_TASK * longest_run(1) // int(runs.sizes[:64].max(initial=longest_run(1))), 1)
    job.map("comparing", search, job.ranges(len(runs.firsts), smallest, per_thread=4))
    return nearest_of(found.parts, nearest)


@kernel
def _scan(
    values: Array,
    runs: WindowRuns,
    query: PreparedQuery,
    work: _Work,
    abandon: bool,
    budget: tuple[float, float],
    cancelled: Array,
) -> tuple[int, int, bool]:
    """Returns how many runs were done, how many matches they have, and whether it stopped for want of steps.

    The budget has the steps for each position that it passes, and those to begin with. A full buffer stops it too.
    """
    length, size, steps = len(query.points), 0, 0
    for run in range(len(runs.firsts)):
        first, windows = runs.firsts[run], runs.sizes[run]
        if size + windows > len(work.found.positions):
            return run, size, False
        earlier, allowed = size, budget[0] * (first + windows - runs.firsts[0]) + budget[1]
        steps += _NORMALIZING_STEPS * windows * query.normalize
        ahead = runs.firsts[min(run + 12, len(runs.firsts) - 1)]
        prefetch(values, ahead + np.int64(query.order[0]))
        prefetch(values, ahead + np.int64(query.order[min(7, length - 1)]))
        radius = work.radius[0]
        bound = radius * radius * SLACK
        # The running moments are a little off, which can add up to this much to a distance.
        loose_bound = (radius + 10 * _TRUSTED * math.sqrt(length)) ** 2 * SLACK if query.normalize else bound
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
                trusted &= (spread * _TRUSTED > every_square * (length + 32) * 1e-15) & (spread > TINY)
                # A window that may be flat but for rounding must not be stretched.
                trusted &= spread > flat_spread(abs(origin + mean), length)
                total, squares = total - leaving, squares - leaving**2
            if steps > allowed:
                return run, earlier, True
            needed = _steps_to_exceed(values[position:], origin, mean, scale, query, loose_bound) if trusted else 0
            steps += needed if needed else 2 * length
            if needed:
                continue
            if cancelled[0]:
                return run, size, False
            if load_window(values, position, query.normalize, work.window):
                distance = math.sqrt(squared_distance(work.window, query, bound if abandon else math.inf, work.scratch))
                work.found.positions[size], work.found.distances[size] = position, distance
                size += distance <= radius
    return len(runs.firsts), size, False


@inline
def _steps_to_exceed(
    window: Array, origin: float, mean: float, scale: float, query: PreparedQuery, bound: float
) -> int:
    """After how many points LB_Keogh passes the bound, or 0 if it never does."""
    total = 0.0
    for step in range(len(query.order)):
        at = query.order[step]
        value = (window[at] - origin - mean) * scale
        total += (value - min(max(value, query.lower[at]), query.upper[at])) ** 2
        if total > bound:
            return step + 1
    return 0


def distinct_matches(job: Job, positions: Array, reach: int) -> Array:
    """For matches in order, True for each that does not start within `reach` of an earlier one that is kept."""
    by_position = np.sort(positions)
    places, keep = np.searchsorted(by_position, positions), np.zeros(len(positions), bool)
    job.run("thinning matches", lambda: _thin(by_position, places, reach, np.zeros(len(positions), bool), keep))
    return keep


def longest_chain(positions: Array, reach: int) -> int:
    """How far matches extend that each start within `reach` of the next. No match affects the thinning beyond that."""
    ordered = np.sort(positions)
    lasts = np.flatnonzero(np.diff(ordered, append=np.inf) > reach)
    return int((ordered[lasts] - ordered[np.append(0, lasts + 1)[:-1]]).max(initial=0))


@kernel
def _thin(by_position: Array, places: Array, reach: int, dropped: Array, keep: Array) -> None:
    for match in range(len(places)):
        place = places[match]
        if not dropped[place]:
            keep[match] = True
            for other in range(max(0, place - reach), min(len(places), place + reach + 1)):
                dropped[other] |= abs(by_position[other] - by_position[place]) <= reach

"""Compare a query of several channels with windows. Squares are summed over the channels, each normalised by itself.

All channels share one warping path, which is dependent DTW (Shokoohi-Yekta et al., 2017). The channels' LB_Keogh add
up to a lower bound of it (Rath and Manmatha, 2002), so a window is abandoned as soon as those seen so far pass the
radius.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array
from mql.kernels.series.distance import load_window
from mql.kernels.series.model import SLACK, Matches, PreparedQuery, WindowRuns
from mql.kernels.series.moments import NORMALIZING_STEPS, loosened, running_moments


class ChannelQuery(NamedTuple):
    """As a PreparedQuery, with a row for each channel."""

    points: Array
    lower: Array
    upper: Array
    order: Array
    band: int
    normalize: bool
    channel_order: Array  # The channels to compare first.

    @staticmethod
    def of(queries: Sequence[PreparedQuery], typical_squares: Array) -> "ChannelQuery":
        points, lower, upper, order = (np.stack([query[at] for query in queries]) for at in range(4))
        channel_order = np.argsort(-typical_squares, kind="stable")
        return ChannelQuery(points, lower, upper, order, queries[0].band, queries[0].normalize, channel_order)

    def channel(self, number: int) -> PreparedQuery:
        rows = self.points[number], self.lower[number], self.upper[number], self.order[number]
        return PreparedQuery(*rows, self.band, self.normalize)


class ChannelWork(NamedTuple):
    window: Array
    scratch: Array
    bounds: Array  # For each window of a run, the lower bound of its squared distance so far.
    found: Matches
    radius: Array  # Shared by the threads, and only ever lowered.


@kernel
def scan_channels(
    channels: Array,
    runs: WindowRuns,
    query: ChannelQuery,
    work: ChannelWork,
    abandon: bool,
    budget: tuple[float, float],
    cancelled: Array,
) -> tuple[int, int, bool]:
    """Takes and gives what the scan of one channel does. A run is passed over once for each channel."""
    count, length = query.points.shape
    size = steps = 0
    for run in range(len(runs.firsts)):
        first, windows = runs.firsts[run], runs.sizes[run]
        if size + windows > len(work.found.positions):
            return run, size, False
        earlier, allowed = size, count * budget[0] * (first + windows - runs.firsts[0]) + budget[1]
        radius, bounds = work.radius[0], work.bounds[:windows]
        bound = radius * radius * SLACK if abandon else math.inf
        loose_bound = loosened(radius, count * length) if query.normalize and abandon else bound
        for at in range(windows):
            bounds[at] = 0.0
        for channel in query.channel_order[: count * (bound < math.inf)]:
            spent, left = _add_bounds(channels[channel, first:], query, channel, loose_bound, bounds, cancelled)
            steps += spent
            if not left:
                break

        for at in range(windows):
            if steps > allowed:
                return run, earlier, True
            if cancelled[0]:
                return run, size, False
            if bounds[at] > loose_bound:
                continue
            steps += 2 * count * length
            if load_channels(channels, first + at, query.normalize, work.window):
                distance = math.sqrt(squared_channel_distance(work.window, query, bound, work.scratch))
                work.found.positions[size], work.found.distances[size] = first + at, distance
                size += distance <= radius
    return len(runs.firsts), size, False


@helper
def _add_bounds(
    values: Array, query: ChannelQuery, channel: int, bound: float, bounds: Array, cancelled: Array
) -> tuple[int, int]:
    """Add one channel's LB_Keogh, until a sum passes the bound. Returns the steps taken, and the windows left."""
    order, lower, upper = query.order[channel], query.lower[channel], query.upper[channel]
    length, left = len(order), 0
    steps, origin = NORMALIZING_STEPS * len(bounds) * query.normalize, values[0] if query.normalize else 0.0
    total = squares = 0.0
    for value in values[: (length - 1) * query.normalize]:
        total += value - origin
        squares += (value - origin) ** 2
    sums = total, squares, squares
    for position in range(len(bounds)):
        if cancelled[0]:
            break
        mean, scale, trusted = 0.0, 1.0, True
        if query.normalize:
            mean, scale, trusted, sums = running_moments(values, position, length, origin, sums)
        window, reached, step = values[position:], bounds[position], 0
        while trusted and step < length and reached <= bound:
            at = order[step]
            value = (window[at] - origin - mean) * scale
            reached += (value - min(max(value, lower[at]), upper[at])) ** 2
            step += 1
        bounds[position], steps, left = reached, steps + step, left + (reached <= bound)
    return steps, left


@helper
def load_channels(channels: Array, position: int, normalize: bool, window: Array) -> bool:
    """As `load_window`, with a row for each channel."""
    is_finite = True
    for channel in range(len(window)):
        is_finite &= load_window(channels[channel], position, normalize, window[channel])
    return is_finite


@helper
def squared_channel_distance(window: Array, query: ChannelQuery, bound: float, scratch: Array) -> float:
    """As `squared_distance`, where matching two points costs their squares in all channels.

    The loop is written again, since one body for both compiles to a longer inner loop for a single channel.
    """
    count, length = window.shape
    if query.band == 0:
        total = 0.0
        for channel in range(count):
            for at in range(length):
                total += (window[channel, at] - query.points[channel, at]) ** 2
        return total

    rest, previous, current = scratch[0], scratch[1], scratch[2]
    rest[length] = outside = 0.0
    for at in range(length - 1, -1, -1):
        for channel in range(count):
            value = window[channel, at]
            outside += max(value - query.upper[channel, at], query.lower[channel, at] - value, 0.0) ** 2
        rest[at] = outside
    for at in range(length + 1):
        previous[at] = current[at] = math.inf
    previous[0] = least = 0.0
    for at in range(length):
        if least + rest[at] > bound:
            return math.inf
        first = max(0, at - query.band)
        current[first] = least = left = math.inf
        for other in range(first, min(length, at + query.band + 1)):
            cost = 0.0
            for channel in range(count):
                cost += (window[channel, at] - query.points[channel, other]) ** 2
            left = cost + min(left, min(previous[other], previous[other + 1]))
            current[other + 1] = left
            least = min(least, left)
        previous, current = current, previous
    return previous[length]

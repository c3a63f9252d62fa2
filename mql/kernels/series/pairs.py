"""The nearest windows of many queries of one length: a k-nearest-neighbour join by block nested loops.

A tile of windows is loaded once for a block of queries. A matrix product bounds their Euclidean distances on both
sides, and under warping LB_Keogh and then DTW do. Each query has a heap of its least upper bounds, and a window is a
candidate while its lower bound is within those. The candidates that remain are measured as for a single query.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.blas import one_blas_thread
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.nearest import replace_greatest, squared_lengths
from mql.kernels.series.channels import ChannelQuery, load_channels, squared_channel_distance
from mql.kernels.series.distance import envelope
from mql.kernels.series.model import FEWER_MATCHES, SLACK, TINY

# A tile and its products should stay in the cache.
TILE_POINTS, TILE_WINDOWS, BLOCK_QUERIES = 1 << 18, 1024, 512
# With fewer queries in a block, loading the windows would cost more than their products.
_FEWEST_IN_BLOCK = 128
# The candidates that a task holds before it measures them, and the entries of its heaps.
CANDIDATES, _HEAP_ENTRIES = 1 << 16, 1 << 16
# So many bounds are tested at once, by vector instructions.
_LANES = 64
# A squared length above this could overflow a product in single precision.
_HUGE = 1e36


class Pairs(NamedTuple):
    """Matches, each with its group: its query's number times the number of partitions, plus its series' partition."""

    groups: Array
    positions: Array
    distances: Array

    @staticmethod
    def empty(size: int = 0) -> "Pairs":
        return Pairs(np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size))

    @staticmethod
    def joined(parts: Sequence["Pairs"]) -> "Pairs":
        return Pairs(*map(np.concatenate, zip(Pairs.empty(), *parts, strict=True)))

    def take(self, chosen: Array | slice) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))


def by_group(groups: Array, distances: Array) -> Array:
    """The order by group and then by distance, with ties in any order. Two plain sorts beat one of two keys."""
    nearest = np.argsort(distances)
    if len(groups) and int(groups.max()) >= (1 << 62) // len(groups):
        return nearest[np.argsort(groups[nearest], kind="stable")]
    return nearest[np.argsort(groups[nearest] * len(nearest) + np.arange(len(nearest)))]


class Nearest(NamedTuple):
    """So many matches for each group, or all if that is 0. Equal distances go by the series' ranks, then by start."""

    most: int
    # For each series: where it begins, its rank, which others may share, and its partition.
    starts: Array
    ranks: Array
    partitions: Array
    partition_count: int

    def series_at(self, positions: Array) -> Array:
        return np.searchsorted(self.starts, positions, side="right") - 1

    def of(self, pairs: Pairs) -> Pairs:
        """In no order, and with those that nothing here tells from the last."""
        if not self.most:
            return pairs
        is_sparse = pairs.groups.max(initial=0) > 8 * len(pairs.groups)
        codes = np.unique(pairs.groups, return_inverse=True)[1] if is_sparse else pairs.groups
        crowded = np.flatnonzero(np.bincount(codes)[codes] > self.most)
        groups, positions, distances = pairs.take(crowded)
        series = self.series_at(positions)
        keep = np.ones(len(pairs.groups), bool)
        keep[crowded] = among_first(groups, [distances, self.ranks[series], positions - self.starts[series]], self.most)
        return pairs.take(keep)


def among_first(groups: Array, terms: Sequence[Array], most: int) -> Array:
    """True where SQL's rank() by the terms, within the group, is at most `most`."""
    order = np.lexsort([*reversed(terms), groups])
    places, groups = np.arange(len(order)), groups[order]
    differs = np.ones(len(order), bool)
    differs[1:] = np.logical_or.reduce([own[1:] != own[:-1] for own in (groups, *(term[order] for term in terms))])
    keep = np.empty(len(order), bool)
    keep[order] = np.maximum.accumulate(places * differs) - np.searchsorted(groups, groups) < most
    return keep


class _Windows(NamedTuple):
    """In the order of their partitions."""

    positions: Array
    partitions: Array

    def part(self, start: int, end: int) -> "_Windows":
        return _Windows(self.positions[start:end], self.partitions[start:end])


class _Bounds(NamedTuple):
    """On the squared distances from some queries."""

    # A max-heap for each group. With nothing but a radius to go by, it has one entry, which never changes.
    heaps: Array
    partition_count: int
    can_fall: bool
    # In place of a distance, each has its lower bound.
    candidates: Pairs


def nearest_pairs(
    job: Job,
    channels: Array,
    positions: Array,
    queries: Array,
    band: int,
    normalize: bool,
    radius: float,
    nearest: Nearest,
) -> Pairs:
    """For each of `queries` ([query, channel, point]), the nearest windows at the positions, within the radius."""
    count, windows = nearest.partition_count, _Windows(positions, np.zeros(len(positions), np.int64))
    if count > 1:
        partitions = nearest.partitions[nearest.series_at(positions)]
        order = np.argsort(partitions, kind="stable")
        windows = _Windows(positions[order], partitions[order])
    heap_size = nearest.most if nearest.most * count < len(positions) else 0
    join = _Join(job, channels, band, normalize, radius, nearest, heap_size)
    most = min(BLOCK_QUERIES, _HEAP_ENTRIES // (max(heap_size, 1) * count) + 1)
    # A task that sees all the windows has the tightest bounds, so the threads share the queries out if they can.
    if len(queries) >= job.threads * (1 if band else min(_FEWEST_IN_BLOCK, most)):
        blocks, parts = job.ranges(len(queries), 1, -(-len(queries) // (job.threads * most))), [(0, len(positions))]
    else:
        blocks = [(start, start + most) for start in range(0, len(queries), most)]
        parts = job.ranges(len(positions), TILE_WINDOWS)

    def search(task: tuple[tuple[int, int], tuple[int, int]]) -> Pairs:
        block, part = task
        found = join.pairs(queries[slice(*block)], windows.part(*part))
        return found._replace(groups=found.groups + block[0] * count)

    with one_blas_thread():
        found = Pairs.joined(job.map("comparing", search, [(block, part) for block in blocks for part in parts]))
    return nearest.of(found) if len(parts) > 1 else found


class _Join:
    def __init__(
        self, job: Job, channels: Array, band: int, normalize: bool, radius: float, nearest: Nearest, heap_size: int
    ) -> None:
        self._job, self._channels, self._band, self._normalize = job, channels, band, normalize
        self._radius, self._nearest, self._heap_size = radius, nearest, heap_size
        # The matches of the tasks that have ended, for the limit on memory.
        self._sizes = list[int]()

    def pairs(self, points: Array, windows: _Windows) -> Pairs:
        job, queries, count = self._job, self._prepared(points), self._nearest.partition_count
        step = max(min(TILE_POINTS // points[0].size, TILE_WINDOWS, len(windows.positions)), 1)
        tile = (_Warping if self._band else _Products)(job, self._channels, queries, step)
        heaps = np.full((len(points) * count, max(self._heap_size, 1)), self._radius * self._radius * SLACK + TINY)
        bounds = _Bounds(heaps, count, self._heap_size > 0, Pairs.empty(CANDIDATES + step))
        found, size = list[Pairs](), 0
        for start in range(0, len(windows.positions), step):
            tile.load(windows.part(start, start + step))
            done = 0
            while done < len(points):
                done, size = tile.select(bounds, done, size)
                if job.cancelled[0]:
                    return Pairs.empty()
                if size > CANDIDATES:
                    found, size = self._held([*found, self._measured(queries, bounds, size)]), 0
        pairs = self._nearest.of(Pairs.joined([*found, self._measured(queries, bounds, size)]))
        self._sizes.append(len(pairs.groups))
        job.check_memory(64 * sum(self._sizes), FEWER_MATCHES)
        return pairs

    def _prepared(self, given: Array) -> ChannelQuery:
        """With a first axis for the queries. Points are compared in their own order."""
        points, (_, count, length), band = np.empty(given.shape), given.shape, self._band
        _load(*_end_to_end(given), self._normalize, points, np.empty(len(given), bool))
        order = np.tile(np.arange(length, dtype=np.uint64), (count, 1))
        return ChannelQuery(points, *envelope(points, band), order, band, self._normalize, np.arange(count))

    def _measured(self, queries: ChannelQuery, bounds: _Bounds, size: int) -> Pairs:
        """The matches among the candidates."""
        pairs, window = bounds.candidates.take(slice(size)), np.empty(queries.points.shape[1:])
        pairs = pairs.take(pairs.distances <= bounds.heaps[pairs.groups, 0])
        scratch = np.empty((3, window.shape[1] + 1))
        _measure(self._channels, queries, pairs, bounds.partition_count, window, scratch, self._job.cancelled)
        return pairs.take(pairs.distances <= self._radius)

    def _held(self, found: list[Pairs]) -> list[Pairs]:
        """Selecting only when the matches have doubled keeps the selections linear in all."""
        if self._nearest.most and sum(len(part.groups) for part in found) >= 2 * len(found[0].groups):
            found = [self._nearest.of(Pairs.joined(found))]
        self._job.check_memory(64 * sum([*self._sizes, *(len(part.groups) for part in found)]), FEWER_MATCHES)
        return found


def _end_to_end(queries: Array) -> tuple[Array, Array]:
    """As channels of series, with the position of each."""
    channels = np.ascontiguousarray(queries.swapaxes(0, 1)).reshape(queries.shape[1], -1)
    return channels, np.arange(len(queries)) * queries.shape[2]


class _Lengths(NamedTuple):
    """Squared, with the margin for rounding taken off and added. Those of a window with a gap are NaN."""

    least: Array
    most: Array


class _Products:
    """Points are measured from the middle of the queries, which keeps the margins small, and in a unit near theirs."""

    def __init__(self, job: Job, channels: Array, queries: ChannelQuery, size: int) -> None:
        self._channels, self._normalize, points = channels, queries.normalize, queries.points
        sample = np.sort(points[:: len(points) // 32 + 1], axis=0)
        self._origin = sample[len(sample) // 2]
        with np.errstate(over="ignore"):
            spread = float(np.abs(sample - self._origin).max() or np.abs(self._origin).max() or 1)
        self._unit = 2.0 ** round(math.log2(min(max(spread, 1e-60), 1e60)))
        self._queries = np.empty((len(points), points[0].size), np.float32)
        self._query_lengths = self._narrowed(*_end_to_end(points), False, self._queries)
        self._tile, self._buffer = (
            np.empty((size, points[0].size), np.float32),
            np.empty(size * len(points), np.float32),
        )

    def load(self, windows: _Windows) -> None:
        self._windows, positions = windows, windows.positions
        tile, shape = self._tile[: len(positions)], (len(self._queries), len(positions))
        self._lengths = self._narrowed(self._channels, positions, self._normalize, tile)
        self._products = np.matmul(self._queries, tile.T, out=self._buffer[: math.prod(shape)].reshape(shape))

    def select(self, bounds: _Bounds, first: int, size: int) -> tuple[int, int]:
        estimates = self._products, 2 * self._unit**2, self._query_lengths, self._lengths
        return _select_by_products(*estimates, self._windows, bounds, first, size)

    def _narrowed(self, channels: Array, positions: Array, normalize: bool, rows: Array) -> _Lengths:
        is_whole, window = np.empty(len(rows), bool), np.empty(self._origin.shape)
        _load_floats(channels, positions, normalize, self._origin, 1 / self._unit, window, rows, is_whole)
        with np.errstate(all="ignore"):
            least, most = squared_lengths(rows)
        if len(unknown := np.flatnonzero(~(is_whole & (most < _HUGE)))):
            rows[unknown], least[unknown], most[unknown] = 0, np.where(is_whole[unknown], -np.inf, np.nan), np.inf
        return _Lengths(least * self._unit**2, most * self._unit**2)


class _Warping:
    def __init__(self, job: Job, channels: Array, queries: ChannelQuery, size: int) -> None:
        self._job, self._channels, self._queries = job, channels, queries
        self._tile, self._is_whole = np.empty((size, *queries.points.shape[1:])), np.empty(size, bool)

    def load(self, windows: _Windows) -> None:
        self._windows = windows
        _load(self._channels, windows.positions, self._queries.normalize, self._tile, self._is_whole)

    def select(self, bounds: _Bounds, first: int, size: int) -> tuple[int, int]:
        tile, scratch = (self._tile, self._is_whole, self._windows), np.empty((3, self._tile.shape[-1] + 1))
        return _select_by_warping(self._queries, *tile, scratch, bounds, first, size, self._job.cancelled)


@kernel
def _load(channels: Array, positions: Array, normalize: bool, rows: Array, is_whole: Array) -> None:
    for row in range(len(positions)):
        is_whole[row] = load_channels(channels, positions[row], normalize, rows[row])


@kernel
def _load_floats(
    channels: Array,
    positions: Array,
    normalize: bool,
    origin: Array,
    scale: float,
    window: Array,
    rows: Array,
    is_whole: Array,
) -> None:
    for row in range(len(positions)):
        is_whole[row] = load_channels(channels, positions[row], normalize, window)
        for channel in range(len(window)):
            own, middle, floats = window[channel], origin[channel], rows[row, channel * window.shape[1] :]
            for at in range(len(own)):
                floats[at] = (own[at] - middle[at]) * scale


@kernel
def _select_by_products(
    products: Array,
    factor: float,
    queries: _Lengths,
    lengths: _Lengths,
    windows: _Windows,
    bounds: _Bounds,
    first: int,
    size: int,
) -> tuple[int, int]:
    """From the query `first` on. Returns the one at which the buffer was full, and the number of candidates."""
    positions, partitions = windows
    for query in range(first, len(products)):
        if size + len(positions) > len(bounds.candidates.groups):
            return query, size
        base, least, most = query * bounds.partition_count, queries.least[query], queries.most[query]
        for start in range(0, len(positions), _LANES):
            lows, own = lengths.least[start : start + _LANES], products[query, start : start + _LANES]
            widest, near = 0.0, 0
            for partition in range(partitions[start], partitions[start + len(lows) - 1] + 1):
                widest = max(widest, bounds.heaps[base + partition, 0])
            for at in range(len(lows)):
                near += lows[at] - factor * own[at] <= widest - least
            for at in range(len(lows) if near else 0):
                lower = least + lows[at] - factor * own[at]
                if lower <= widest:
                    group, upper = base + partitions[start + at], most + lengths.most[start + at] - factor * own[at]
                    if lower <= bounds.heaps[group, 0]:
                        size = _add_candidate(bounds, size, group, positions[start + at], lower, upper)
    return len(products), size


@kernel
def _select_by_warping(
    queries: ChannelQuery,
    tile: Array,
    is_whole: Array,
    windows: _Windows,
    scratch: Array,
    bounds: _Bounds,
    first: int,
    size: int,
    cancelled: Array,
) -> tuple[int, int]:
    """As `_select_by_products`."""
    positions, partitions = windows
    for number in range(first, len(queries.points)):
        if size + len(positions) > len(bounds.candidates.groups):
            return number, size
        query = _query_at(queries, number)
        for row in range(len(positions)):
            group = number * bounds.partition_count + partitions[row]
            bound = bounds.heaps[group, 0]
            if is_whole[row] and not _leaves_envelope(tile[row], query, bound) and not cancelled[0]:
                square = squared_channel_distance(tile[row], query, bound, scratch)
                if square <= bound:
                    size = _add_candidate(bounds, size, group, positions[row], square, square * SLACK + TINY)
    return len(queries.points), size


@kernel
def _measure(
    channels: Array,
    queries: ChannelQuery,
    pairs: Pairs,
    partition_count: int,
    window: Array,
    scratch: Array,
    cancelled: Array,
) -> None:
    for pair in range(len(pairs.groups)):
        if cancelled[0]:
            return
        load_channels(channels, pairs.positions[pair], queries.normalize, window)
        query = _query_at(queries, pairs.groups[pair] // partition_count)
        pairs.distances[pair] = math.sqrt(squared_channel_distance(window, query, math.inf, scratch))


@inline
def _query_at(queries: ChannelQuery, at: int) -> ChannelQuery:
    points, lower, upper = queries.points[at], queries.lower[at], queries.upper[at]
    return ChannelQuery(points, lower, upper, queries.order, queries.band, queries.normalize, queries.channel_order)


@inline
def _leaves_envelope(window: Array, query: ChannelQuery, bound: float) -> bool:
    """Whether LB_Keogh passes the bound."""
    total = 0.0
    for channel in range(len(window)):
        own, lower, upper = window[channel], query.lower[channel], query.upper[channel]
        for at in range(len(own)):
            total += (own[at] - min(max(own[at], lower[at]), upper[at])) ** 2
            if total > bound:
                return True
    return False


@inline
def _add_candidate(bounds: _Bounds, size: int, group: int, position: int, lower: float, upper: float) -> int:
    candidates = bounds.candidates
    candidates.groups[size], candidates.positions[size], candidates.distances[size] = group, position, lower
    if bounds.can_fall and upper < bounds.heaps[group, 0]:
        replace_greatest(bounds.heaps[group], upper)
    return size + 1

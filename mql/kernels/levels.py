"""Numbers cut into ranges of equal frequency, and the mutual information of two such columns in each partition."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array
from mql.kernels.segments import sort_segments, sorted_sums

# Up to so many levels, a vectorised pass for each is faster than a binary search for each value.
FEW_LEVELS = 12
# From so many rows and up to so many bins, selecting the edges is faster than sorting.
ROWS_FOR_SELECTION, BINS_FOR_SELECTION = 1 << 14, 8
MOST_GRID_LEVELS = 63


class Grid(NamedTuple):
    """Ranges of equal frequency, of which the first and the last are cut ever finer towards the ends."""

    fewest: int
    most: int
    # Between those bounds, there is a range for so many rows.
    rows_each: int
    # Each cut in a tail leaves this share of the rows that the one before left, and at least so many.
    tail_cuts: int
    tail_share: float
    tail_rows: int


@kernel
def keep_range_starts(counts: Array, bins: int) -> int:
    """Overwrite the first counts with the places where the ranges start, and return how many those are.

    A value with a range's share of the rows gets a range of its own. The stretches between such values share the
    ranges that are left by their size, and each gets at least one.
    """
    total = 0
    for at in range(len(counts)):
        total += counts[at]
    heavy, light_rows, light_bins = -(-total // bins), total, bins
    for at in range(len(counts)):
        light_rows -= counts[at] * (counts[at] >= heavy)
        light_bins -= counts[at] >= heavy
    found = start = 0
    while start < len(counts):
        rest, length, rows = counts[start:], 0, 0
        while length < len(rest) and rest[np.uint64(length)] < heavy:
            rows += rest[np.uint64(length)]
            length += 1
        if length:
            parts = max(1, int(np.rint(light_bins * rows / light_rows)))
        else:
            length, rows, parts = 1, rest[0], 1
        through = next_row = 0
        for at in range(length):
            through += rest[at]
            if through > next_row:
                counts[found] = start + at
                found += 1
                next_row = -(-through * parts // rows) * rows // parts
        start += length
    return found


class Levels:
    """Works out one column after another, in the same buffers."""

    def __init__(self, bounds: Array) -> None:
        self._bounds, self._lengths = bounds, np.diff(bounds)
        self._ordered, self._levels = np.empty(bounds[-1]), np.empty(bounds[-1], np.int32)
        self._counts = np.empty(self._lengths.max(), np.int64)

    def of(self, values: Array, bins: int, most_unbinned: int) -> Array:
        """Each value's range in its partition from 1, or its rank if there are few. Missing values are level 0."""
        values = np.require(values, np.float64, ["C", "W"])
        self._ordered[:] = values
        selected = np.zeros_like(self._lengths)
        for part in np.flatnonzero(self._lengths >= ROWS_FOR_SELECTION) if bins <= BINS_FOR_SELECTION else ():
            selected[part] = _select_edges(
                self._ordered[self._bounds[part] : self._bounds[part + 1]], bins, most_unbinned
            )
        sort_segments(self._ordered, self._bounds[:-1], np.where(selected, 0, self._lengths))
        settings = bins, most_unbinned, FEW_LEVELS
        _find_levels(values, self._ordered, self._bounds, selected, settings, self._counts, self._levels)
        return self._levels

    def on_grid(self, values: Array, grid: Grid, most_unbinned: int) -> tuple[Array, Array]:
        """As `of`, and whether each partition had so many values that it was cut."""
        values = np.require(values, np.float64, ["C", "W"])
        self._ordered[:] = values
        sort_segments(self._ordered, self._bounds[:-1], self._lengths)
        is_cut, edges = np.zeros(len(self._lengths), bool), np.empty(MOST_GRID_LEVELS)
        settings = most_unbinned, FEW_LEVELS
        _find_grid_levels(values, self._ordered, self._bounds, grid, settings, edges, self._levels, is_cut)
        return self._levels, is_cut


def _select_edges(values: Array, bins: int, most_unbinned: int) -> int:
    """If no value has a range's share of the rows, the ranges start at quantiles. Puts those first, or returns 0."""
    if len(np.unique(values[:: len(values) // 256 + 1])) <= max(most_unbinned, bins) + 1:  # One may be NaN.
        return 0
    size = len(values) - np.count_nonzero(np.isnan(values))
    edges = []
    for before, rank in pairwise(at * size // bins for at in range(bins)):
        values[before:].partition(rank - before)
        edges.append(values[rank])
    edges.insert(0, values[: size // bins].min())
    # A value with that share lies at one of these ranks.
    if any(np.count_nonzero(values == edge) * bins >= size for edge in edges):
        return 0
    values[:bins] = edges
    return bins


@kernel
def _find_levels(
    values: Array,
    ordered: Array,
    bounds: Array,
    selected: Array,
    settings: tuple[int, int, int],
    counts: Array,
    levels: Array,
) -> None:
    """A partition's part of `ordered` is sorted, unless it starts with so many `selected` edges."""
    bins, most_unbinned, few = settings
    for part in range(len(bounds) - 1):
        start, stop = bounds[part], bounds[part + 1]
        edges = ordered[start:stop]
        count = selected[part] or _keep_distinct(edges, counts)
        if count > most_unbinned and not selected[part]:
            count = keep_range_starts(counts[:count], bins)
            for at in range(count):
                edges[at] = edges[counts[at]]
        _count_edges_reached(values[start:stop], edges[:count], few, levels[start:stop])


@kernel
def _find_grid_levels(
    values: Array,
    ordered: Array,
    bounds: Array,
    grid: Grid,
    settings: tuple[int, int],
    edges: Array,
    levels: Array,
    is_cut: Array,
) -> None:
    most_unbinned, few = settings
    for part in range(len(bounds) - 1):
        start, stop = bounds[part], bounds[part + 1]
        own, size, count = ordered[start:stop], stop - start, 0
        while size and np.isnan(own[size - 1]):
            size -= 1
        for value in own[:size]:
            if not count or value > edges[count - 1]:
                edges[count] = value
                count += 1
                if count > most_unbinned:
                    is_cut[part], count = True, _grid_edges(own[:size], grid, edges)
                    break
        _count_edges_reached(values[start:stop], edges[:count], few, levels[start:stop])


@inline
def _grid_edges(ordered: Array, grid: Grid, edges: Array) -> int:
    """The first edge is in place. A value that lies at two of the grid's ranks gets a range of its own."""
    size, count, before = len(ordered), 1, 0
    even = min(max(size // grid.rows_each, grid.fewest), grid.most)
    for step in range(1 - grid.tail_cuts, even + grid.tail_cuts):
        rank = step * size // even
        if not 0 < step < even:
            rows = int(size / even * grid.tail_share ** float(1 - step if step <= 0 else step - even + 1))
            rank = 0 if rows < grid.tail_rows else rows if step <= 0 else size - rows
        if rank > before:
            edge = ordered[rank] if ordered[rank] > ordered[before] else np.nextafter(ordered[rank], np.inf)
            edges[count], before = edge, rank
            count += edge > edges[count - 1]
    return count


@inline
def _keep_distinct(ordered: Array, counts: Array) -> int:
    """Move the distinct values to the front, count each, and return how many they are. NaN comes last, and is none."""
    size = len(ordered)
    while size and np.isnan(ordered[size - 1]):
        size -= 1
    found, run, before = 0, 0, np.nan
    for at in range(size):
        value = ordered[at]
        is_new = value != before
        found, run, before = found + is_new, run * (not is_new) + 1, value
        ordered[np.uint64(found - 1)], counts[np.uint64(found - 1)] = value, run
    return found


@inline
def _count_edges_reached(values: Array, edges: Array, few: int, levels: Array) -> None:
    for at in range(len(values)):
        levels[at] = 0
    if len(edges) <= few:
        for edge in edges:
            for at in range(len(values)):
                levels[at] += values[at] >= edge
        return
    # A binary search, one step for all the values at a time, so that their reads overlap.
    size = len(edges) + 1
    while size > 1:
        half = size // 2
        for at in range(len(values)):
            levels[at] += half * (values[at] >= edges[np.uint64(levels[at] + half - 1)])
        size -= half


class RowGroups(NamedTuple):
    """The rows by partition, and within each by the level of one column."""

    bounds: Array
    rows: Array
    ends: Array  # Of each group, among those rows.

    @staticmethod
    def of(levels: Array, bounds: Array) -> "RowGroups":
        width = int(levels.max()) + 1
        kind = np.min_scalar_type(width * len(bounds))  # numpy sorts narrow keys by counting.
        keys = np.repeat((width * np.arange(len(bounds) - 1)).astype(kind), np.diff(bounds)) + levels.astype(kind)
        rows = np.argsort(keys, kind="stable")
        keys = keys[rows]
        return RowGroups(bounds, rows, np.append(np.flatnonzero(keys[1:] != keys[:-1]) + 1, len(keys)))

    def mutual_information(self, levels: Array) -> Array:
        """Of that column and another, in bits, for each partition."""
        sizes, width = np.diff(self.bounds), int(levels.max()) + 1
        most = min(len(levels), width * len(self.ends))
        cells = _Cells(
            np.empty(most, np.int32), np.empty(most, np.int64), np.empty(most, np.int64), np.zeros_like(self.bounds)
        )
        _cross_tabulate(self, levels, np.zeros(width, np.int64), cells)
        together, apart, lengths = (
            cells.together[: cells.bounds[-1]],
            cells.apart[: cells.bounds[-1]],
            np.diff(cells.bounds),
        )
        terms = together * np.log2(together * np.repeat(sizes, lengths) / apart)
        # Sorted, so that columns which differ only in the names of their values tie exactly.
        sums = sorted_sums(terms, cells.bounds[:-1], lengths)
        return np.where(sums > 0, sums / sizes, 0.0)


class _Cells(NamedTuple):
    """The cells of each partition's contingency table that have rows."""

    levels: Array
    together: Array
    apart: Array  # The product of the cell's two margins.
    bounds: Array


@kernel
def _cross_tabulate(groups: RowGroups, levels: Array, counts: Array, cells: _Cells) -> None:
    group = start = found = 0
    for part in range(len(groups.bounds) - 1):
        while start < groups.bounds[part + 1]:
            rows, first = groups.rows[start : groups.ends[group]], found
            for at in range(len(rows)):
                level = np.uint64(levels[np.uint64(rows[at])])
                if not counts[level]:
                    cells.levels[found] = level
                    found += 1
                counts[level] += 1
            for cell in range(first, found):
                cells.together[cell], cells.apart[cell] = counts[cells.levels[cell]], len(rows)
                counts[cells.levels[cell]] = 0
            start, group = start + len(rows), group + 1
        for cell in range(cells.bounds[part], found):
            counts[cells.levels[cell]] += cells.together[cell]
        for cell in range(cells.bounds[part], found):
            cells.apart[cell] *= counts[cells.levels[cell]]
        for cell in range(cells.bounds[part], found):
            counts[cells.levels[cell]] = 0
        cells.bounds[part + 1] = found

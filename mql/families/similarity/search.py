"""Searching each block, by the R-tree index or a scan, whichever should cost less and merging the matches."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.rows import Rows
from mql.execution.dataset import Dataset
from mql.families.similarity.layout import SeriesArrays, SeriesLayout, WindowSet
from mql.families.similarity.matches import FEWER_MATCHES, MatchTable
from mql.families.similarity.reading import Series, SeriesPart
from mql.kernels.job import Array, Job, check_memory
from mql.kernels.series.distance import prepare_query, with_best_order
from mql.kernels.series.model import Matches, SeriesQuery, WindowRuns, nearest_of
from mql.kernels.series.rtree_index import RTreeIndex, bounding_boxes, query_box
from mql.kernels.series.scan import distinct_matches, scan

# Seconds on the machine of docs/performance.md. Only their ratios matter.
_PER_RUN, _PER_WINDOW, _PER_STEP = 15e-9, 8e-9, 1e-9  # Scanning on one thread; a step compares one point.
_PER_LOOKUP, _PER_CANDIDATE = 300e-6, 300e-9  # Asking the tree.
_PER_ENTRY, _PER_POINT = 2e-6, 2e-9  # Building it.
_SAMPLED_RUNS, _SAMPLED_POINTS = 512, 1 << 14
# Whole series lie far apart in memory, so they are compared a cache line at a time.
_CACHE_LINE = 8


def build_index(job: Job, values: Array, windows: WindowSet, length: int, normalize: bool) -> RTreeIndex:
    windows.index = windows.index or RTreeIndex(job, bounding_boxes(job, values, windows.runs, length, normalize))
    return windows.index


class PlannedSearch:
    def __init__(self, job: Job, arrays: SeriesArrays, query: SeriesQuery, method: str | None, is_kept: bool) -> None:
        """`is_kept` says that the arrays outlast the statement, so that an index could serve again."""
        self._job, self._values, self._query = job, arrays.values, query
        self._method, self._is_kept = method, is_kept
        self.windows = arrays.windows(len(query.points), query.whole, query.normalize)
        length = len(query.points)
        firsts = _sample(self.windows.runs, _SAMPLED_POINTS // length + 1).firsts
        self._prepared, self._growth = with_best_order(
            prepare_query(job, query.points, query.band, query.normalize),
            self._values[firsts[:, None] + np.arange(length)],
            _CACHE_LINE if query.whole else 1,
        )
        self._radii = {0: query.radius}
        self.candidates = 0
        self.used_index = False

    def matches(self, nearest: int) -> Matches:
        """All within the radius; or if `nearest` is not 0, so many and their ties."""
        runs, prepared, radius = self.windows.runs, self._prepared, self._query.radius
        self.used_index = self.prefers_index(nearest)
        if self.used_index:
            index = build_index(self._job, self._values, self.windows, len(prepared.points), prepared.normalize)
            radius = self._radius_from(index, nearest)
            runs = runs.take(index.within(query_box(prepared, radius)))
        self.candidates = int(runs.sizes.sum()) if self.used_index else self.windows.count
        return scan(self._job, self._values, runs, prepared, radius, nearest)

    def prefers_index(self, nearest: int) -> bool:
        """An index that is not yet there is built once going without it has cost as much as building it."""
        if self._method:
            return self._method == "INDEX"
        windows, length, threads = self.windows, len(self._prepared.points), self._job.threads
        run_count = len(windows.runs.firsts)
        if not self._is_kept or windows.count * (_PER_WINDOW + length * _PER_STEP) / threads < _PER_LOOKUP:
            return False

        sampled = _sample(windows.runs, _SAMPLED_RUNS)
        if windows.sample is None:
            windows.sample = bounding_boxes(self._job, self._values, sampled, length, self._prepared.normalize)
        if windows.index:
            radius = self._radius_from(windows.index, nearest)
        else:
            radius = self._farthest_of_nearest(sampled, math.ceil(nearest * len(sampled.firsts) / run_count))
        steps = windows.count * np.mean(self._growth <= radius * radius) + run_count * self._prepared.normalize
        scanning = (run_count * _PER_RUN + windows.count * _PER_WINDOW + steps * length * _PER_STEP) / threads
        share = np.mean(windows.sample.meeting(query_box(self._prepared, radius)))
        # The candidates are the windows that a scan is slowest to give up on.
        saving = float(scanning - _PER_LOOKUP - share * (run_count * _PER_CANDIDATE + 2 * scanning))
        if windows.index is None:
            windows.missed_saving += max(saving, 0)
            building = run_count * _PER_ENTRY + windows.count * length * _PER_POINT / threads
            return saving > 0 and windows.missed_saving > building
        return saving > 0

    def _radius_from(self, index: RTreeIndex, nearest: int) -> float:
        """The nearest boxes need not hold the nearest windows, but they bound how far those can be."""
        if nearest not in self._radii:
            runs = self.windows.runs
            guess = index.nearest(query_box(self._prepared, 0), min(4 * nearest + 64, len(runs.firsts) + 1))
            self._radii[nearest] = self._farthest_of_nearest(runs.take(guess), nearest)
        return self._radii[nearest]

    def _farthest_of_nearest(self, runs: WindowRuns, nearest: int) -> float:
        radius = self._query.radius
        if not nearest:
            return radius
        distances = scan(self._job, self._values, runs, self._prepared, radius, nearest).distances
        return float(distances.max()) if len(distances) >= nearest else radius


def _sample(runs: WindowRuns, size: int) -> WindowRuns:
    return runs.take(np.linspace(0, len(runs.firsts), min(size, len(runs.firsts)), endpoint=False, dtype=np.int64))


class SearchCounts(NamedTuple):
    series: int = 0
    left_out: int = 0
    windows: int = 0
    candidates: int = 0
    # The searches that asked an index.
    indexed: int = 0

    def plus(self, other: "SearchCounts") -> "SearchCounts":
        return SearchCounts(*map(add, self, other))


_Found = tuple[pa.Table, SearchCounts]


@dataclass(frozen=True)
class Finder:
    """One search. Each block gives its own first rows, and these are merged. It can travel to an executor."""

    query: SeriesQuery
    method: str | None
    is_kept: bool
    table: MatchTable
    # The exclusion zone of DISTINCT: if not 0, a match hides the farther ones that start within so many points of it.
    exclusion: int
    # If not 0, only the first so many rows; and with `with_ties`, also those that are as near as the last.
    most: int
    with_ties: bool

    def find(self, workspace: Workspace, series: Series) -> tuple[Rows, SearchCounts]:
        layout, merged = series.layout, partial(self._merged, workspace.job.memory_limit)

        def in_part(part: SeriesPart) -> _Found:
            if part.is_one_series:
                return self._along(workspace.job, part.blocks, layout)
            return part.blocks.fold("comparing", lambda site, block: self._among(site, layout.arrays(block)), merged)

        found = [self._among(workspace, series.arrays)] if series.arrays else map(in_part, series.parts)
        rows, counts = reduce(merged, found)
        return self._first(workspace, rows), counts

    def _among(self, workspace: Workspace, arrays: SeriesArrays) -> _Found:
        matches, counts = self._search(workspace.job, arrays)
        # Spacing the series apart keeps a match from hiding one in the next series.
        matches = self._distinct(workspace.job, matches, arrays.series_at(matches.positions) * self.exclusion)
        if self.most and not self.with_ties:
            matches = self.table.first(workspace, arrays, matches, self.most)
        return self._first(workspace, self.table.rows(workspace.job, arrays, matches)).table, counts

    def _along(self, job: Job, blocks: Dataset, layout: SeriesLayout) -> _Found:
        """Search one series in pieces, which overlap so that each window lies whole in one.

        A match may hide one in another piece, so the pieces first give only positions, and rows afterwards.
        """
        length, starts = len(self.query.points), [0, *accumulate(blocks.sizes)]

        def piece(number: int) -> SeriesArrays:
            end = starts[number + 1] + length - 1
            rows = pa.concat_tables(blocks.only(range(number, bisect_left(starts, end))).stream())
            return layout.arrays(rows.slice(0, end - starts[number]), is_piece=True)

        is_left_out = starts[-1] != length if self.query.whole else starts[-1] < length
        parts, counts = [Matches(np.empty(0, np.int64), np.empty(0))], SearchCounts(1, is_left_out)
        for number in job.through("comparing", range(0 if is_left_out else blocks.block_count), blocks.block_count):
            (positions, distances), own = self._search(job, piece(number))
            parts.append(Matches(positions + starts[number], distances))
            if self.most:
                parts = [_in_order(nearest_of(parts, self._nearest)).take(self._cut(self._nearest))]
            job.check_memory(64 * sum(len(part.positions) for part in parts), FEWER_MATCHES)
            counts = counts.plus(own._replace(series=0, left_out=0))

        matches = self._distinct(job, nearest_of(parts, 0)).take(self._cut(self.most))
        job.check_memory(8 * len(matches.positions) * (length + 8), FEWER_MATCHES)
        numbers, rows = np.searchsorted(starts, matches.positions, side="right") - 1, []
        for number in np.unique(numbers).tolist() or [0]:
            positions, distances = matches.take(numbers == number)
            shifted = Matches(positions - starts[number], distances)
            rows.append(self.table.rows(job, piece(number), shifted, starts[number]))
        return pa.concat_tables(rows), counts

    @property
    def _nearest(self) -> int:
        return self.most * (2 * self.exclusion + 1)  # Each distinct match hides at most its neighbours.

    def _cut(self, most: int) -> slice:
        return slice(most if most and not self.with_ties else None)

    def _search(self, job: Job, arrays: SeriesArrays) -> tuple[Matches, SearchCounts]:
        search = PlannedSearch(job, arrays, self.query, self.method, self.is_kept)
        matches, windows = search.matches(self._nearest), search.windows
        series = len(arrays.starts) - 1
        return matches, SearchCounts(
            series, windows.series_left_out, windows.count, search.candidates, search.used_index
        )

    def _distinct(self, job: Job, matches: Matches, spacing: np.ndarray | int = 0) -> Matches:
        """Nearest first, and no more than are asked for, with their ties."""
        order = np.lexsort(matches)
        if self.exclusion:
            order = order[distinct_matches(job, (matches.positions + spacing)[order], self.exclusion)]
        return nearest_of([matches.take(order)], self.most)

    def _first(self, workspace: Workspace, rows: pa.Table) -> Rows:
        ordered = self.table.in_order(workspace, rows)
        return ordered.slice(0, self._cut(self.most).stop)

    def _merged(self, memory_limit: float, one: _Found, other: _Found) -> _Found:
        rows = pa.concat_tables([one[0], other[0]])
        if self.most:
            nearest = nearest_of([Matches(np.arange(len(rows)), self.table.distances(rows))], self.most)
            rows = Rows(self.table.columns, rows).take(nearest.positions).table
        check_memory(rows.nbytes, memory_limit, FEWER_MATCHES)
        return rows, one[1].plus(other[1])


def _in_order(matches: Matches) -> Matches:
    return matches.take(np.lexsort(matches))

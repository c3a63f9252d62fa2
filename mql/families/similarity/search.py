"""Answer one query from the index or by a scan, whichever is expected to cost less."""

import math

import numpy as np

from mql.families.similarity.collection import Collection, Windows
from mql.kernels.job import Array, Job
from mql.kernels.series.distance import prepare_query, with_best_order
from mql.kernels.series.model import Matches, SeriesQuery, WindowRuns
from mql.kernels.series.rtree_index import RTreeIndex, bounding_boxes, query_box
from mql.kernels.series.scan import scan

# Seconds on the machine of docs/performance.md. Only their ratios matter.
_PER_RUN, _PER_WINDOW, _PER_STEP = 15e-9, 8e-9, 1e-9  # Scanning on one thread; a step compares one point.
_PER_LOOKUP, _PER_CANDIDATE = 300e-6, 300e-9  # Asking the tree.
_PER_ENTRY, _PER_POINT = 2e-6, 2e-9  # Building it.
_SAMPLED_RUNS, _SAMPLED_POINTS = 512, 1 << 14
# Whole series lie far apart in memory, so they are compared a cache line at a time.
_CACHE_LINE = 8


def build_index(job: Job, values: Array, windows: Windows, length: int, normalize: bool) -> RTreeIndex:
    windows.index = windows.index or RTreeIndex(job, bounding_boxes(job, values, windows.runs, length, normalize))
    return windows.index


class Search:
    def __init__(
        self, job: Job, collection: Collection, question: SeriesQuery, method: str | None, is_kept: bool
    ) -> None:
        """`is_kept` says that the collection outlasts the statement, so that an index could serve again."""
        self._job, self._values, self._question = job, collection.values, question
        self._method, self._is_kept = method, is_kept
        self.windows = collection.windows(len(question.points), question.whole, question.normalize)
        length = len(question.points)
        firsts = _sample(self.windows.runs, _SAMPLED_POINTS // length + 1).firsts
        self._prepared, self._growth = with_best_order(
            prepare_query(job, question.points, question.band, question.normalize),
            self._values[firsts[:, None] + np.arange(length)],
            _CACHE_LINE if question.whole else 1,
        )
        self._radii = {0: question.radius}
        self.candidates = 0
        self.used_index = False

    def matches(self, nearest: int) -> Matches:
        """All within the radius; or if `nearest` is not 0, so many and their ties."""
        runs, prepared, radius = self.windows.runs, self._prepared, self._question.radius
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
            windows.forgone += max(saving, 0)
            building = run_count * _PER_ENTRY + windows.count * length * _PER_POINT / threads
            return saving > 0 and windows.forgone > building
        return saving > 0

    def _radius_from(self, index: RTreeIndex, nearest: int) -> float:
        """The nearest rectangles need not hold the nearest windows, but they bound how far those can be."""
        if nearest not in self._radii:
            runs = self.windows.runs
            guess = index.nearest(query_box(self._prepared, 0), min(4 * nearest + 64, len(runs.firsts) + 1))
            self._radii[nearest] = self._farthest_of_nearest(runs.take(guess), nearest)
        return self._radii[nearest]

    def _farthest_of_nearest(self, runs: WindowRuns, nearest: int) -> float:
        radius = self._question.radius
        if not nearest:
            return radius
        distances = scan(self._job, self._values, runs, self._prepared, radius, nearest).distances
        return float(distances.max()) if len(distances) >= nearest else radius


def _sample(runs: WindowRuns, size: int) -> WindowRuns:
    return runs.take(np.linspace(0, len(runs.firsts), min(size, len(runs.firsts)), endpoint=False, dtype=np.int64))

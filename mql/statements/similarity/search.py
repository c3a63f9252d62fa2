"""Answer one query from the index or by a scan, whichever is expected to cost less."""

import math
from dataclasses import dataclass

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.series.distance import make_probe
from mql.kernels.series.model import Matches, Trails
from mql.kernels.series.rtree_index import TrailIndex, query_box, trail_boxes
from mql.kernels.series.scan import scan
from mql.statements.similarity.collection import Collection, Windows

# Seconds, as measured by `benchmarks/similarity.py`. Only their ratios matter.
_PER_TRAIL, _PER_WINDOW = 10e-9, 4e-9  # Scanning, on one thread.
_PER_PROBE, _PER_CANDIDATE = 300e-6, 400e-9  # Asking the tree.
_PER_ENTRY, _PER_POINT = 4e-6, 2e-9  # Building it.
_SAMPLED_TRAILS = 512


@dataclass(frozen=True)
class Question:
    points: Array
    whole: bool
    normalize: bool
    band: int
    radius: float


def build_index(job: Job, values: Array, windows: Windows, length: int, normalize: bool) -> TrailIndex:
    windows.index = windows.index or TrailIndex(job, trail_boxes(job, values, windows.trails, length, normalize))
    return windows.index


class Search:
    def __init__(self, job: Job, collection: Collection, question: Question, method: str | None, is_kept: bool) -> None:
        """`is_kept` says that the collection outlasts the statement, so that an index could serve again."""
        self._job, self._values, self._question = job, collection.values, question
        self._method, self._is_kept = method, is_kept
        self.windows = collection.windows(len(question.points), question.whole, question.normalize)
        self._probe = make_probe(job, question.points, question.band, question.normalize, question.whole)
        self.candidates = 0
        self.used_index = False

    def matches(self, nearest: int) -> Matches:
        """All within the radius; or if `nearest` is not 0, so many and their ties."""
        trails, radius = self.windows.trails, self._question.radius
        self.used_index = self.prefers_index(nearest)
        if self.used_index:
            index = build_index(self._job, self._values, self.windows, len(self._probe.points), self._probe.normalize)
            if nearest:
                # The nearest rectangles need not hold the nearest windows, but they bound how far those can be.
                guess = trails.take(
                    index.nearest(query_box(self._probe, 0), min(4 * nearest + 16, len(trails.firsts) + 1))
                )
                radius = min(radius, self._farthest_of_nearest(guess, nearest))
            trails = trails.take(index.within(query_box(self._probe, radius)))
        self.candidates = int(trails.sizes.sum()) if self.used_index else self.windows.count
        return scan(self._job, self._values, trails, self._probe, radius, nearest)

    def prefers_index(self, nearest: int) -> bool:
        """An index that is not yet there is built once going without it has cost as much as building it."""
        if self._method:
            return self._method == "INDEX"
        windows, length, threads = self.windows, len(self._probe.points), self._job.threads
        trail_count = len(windows.trails.firsts)
        scanning = (trail_count * _PER_TRAIL + windows.count * _PER_WINDOW) / threads
        if not self._is_kept or scanning < _PER_PROBE:
            return False
        share = self._share_of_candidates(nearest)
        saving = scanning - (_PER_PROBE + share * (trail_count * _PER_CANDIDATE + scanning))
        if windows.index is None:
            windows.forgone += max(saving, 0)
            return (
                saving > 0
                and windows.forgone > trail_count * _PER_ENTRY + windows.count * length * _PER_POINT / threads
            )
        return saving > 0

    def _share_of_candidates(self, nearest: int) -> float:
        windows, radius = self.windows, self._question.radius
        sampled = windows.trails.take(slice(None, None, max(1, len(windows.trails.firsts) // _SAMPLED_TRAILS)))
        if windows.sample is None:
            windows.sample = trail_boxes(
                self._job, self._values, sampled, len(self._probe.points), self._probe.normalize
            )
        if nearest:
            in_sample = math.ceil(nearest * len(sampled.firsts) / len(windows.trails.firsts))
            radius = min(radius, self._farthest_of_nearest(sampled, in_sample))
        return float(np.mean(windows.sample.meeting(query_box(self._probe, radius))))

    def _farthest_of_nearest(self, trails: Trails, nearest: int) -> float:
        distances = scan(self._job, self._values, trails, self._probe, self._question.radius, nearest).distances
        return float(distances.max()) if len(distances) >= nearest else math.inf

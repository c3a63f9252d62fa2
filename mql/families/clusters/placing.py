"""Giving rows to the clusters of a model, and judging how well they fit."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from mql.families.clusters.passes import Block, Pass, Passes, pairwise_merge, sorted_rows
from mql.families.clusters.space import SILHOUETTE_ROWS, Space
from mql.kernels.job import Array, Job


class Verdict(NamedTuple):
    rows: int
    inertia: float
    silhouette: float | None


class Placer(NamedTuple):
    space: Space
    centres: Array
    anchors: Array
    anchor_clusters: Array

    def place(self, job: Job, raw: Array) -> tuple[Array, Array]:
        """Each row's cluster, and its distance from that one's centre."""
        from mql.kernels.clusters.distances import nearest, paired

        points, measure = self.space.scaled(raw), self.space.measure
        labels = self.anchor_clusters[nearest(job, points, self.anchors, measure)]
        return labels, paired(points, self.centres[labels], measure)

    def judge(self, job: Job, size: int, is_remote: bool) -> Passes[Verdict]:
        from mql.kernels.clusters.distances import silhouette

        if size <= SILHOUETTE_ROWS:
            rows = yield from sorted_rows()
            inertia = float((self.place(job, rows)[1] ** 2).sum())
        else:
            rows, inertia = yield from self._sample_and_inertia()
        labels = self.place(job, rows)[0]
        return Verdict(size, inertia, silhouette(job, self.space.scaled(rows), labels, self.space.measure))

    def _sample_and_inertia(self) -> Passes[tuple[Array, float]]:
        from mql.families.clusters.many_rows import Drawing, hashes_in
        from mql.kernels.clusters.sampling import Sample, sketch_of, without_noise
        from mql.kernels.sums import Sums

        def measure(job: Job, block: Block) -> tuple[Sums, Array]:
            def own(_: int, raw: Array) -> Sums:
                return Sums.of(self.place(job, raw)[1][:, None] ** 2, np.zeros(len(raw), np.int32), 1)

            return reduce(Sums.merged, block.map(job, "scoring clusters", own)), sketch_of(hashes_in(job, block, 0))

        squares, sketch = yield Pass("scoring clusters", measure, pairwise_merge(Sums.merged, add))
        drawing = Drawing(0, without_noise(sketch))
        sample = yield Pass("sampling", lambda job, block: drawing.sample(job, block, SILHOUETTE_ROWS), Sample.merged)
        return sample.rows(), squares.over(np.ones(1, int)).item()

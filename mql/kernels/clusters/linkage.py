"""Agglomerative clustering by the nearest-neighbour chain algorithm (Murtagh, 1983)."""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.clusters.distances import each_block
from mql.kernels.clusters.model import Linkage, Measure
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job

_WARD, _SINGLE, _COMPLETE = int(Linkage.WARD), int(Linkage.SINGLE), int(Linkage.COMPLETE)


class Merges(NamedTuple):
    """Nearest first. Point p is cluster p, and merge m of n points makes cluster n + m."""

    firsts: Array
    seconds: Array
    distances: Array
    counts: Array

    def cut(self, k: int) -> Array:
        """The points' labels when k clusters are left; fewer, where that would part points that are alike."""
        size = len(self.distances) + 1
        steps = max(size - k, int(np.count_nonzero(self.distances <= 0)))
        parents = np.arange(size + steps)
        parents[self.firsts[:steps]] = parents[self.seconds[:steps]] = size + np.arange(steps)
        while not np.array_equal(above := parents[parents], parents):
            parents = above
        return np.unique(parents[:size], return_inverse=True)[1]


class _Clusters(NamedTuple):
    """A cluster lives in the slot of one of its points. Ward's method needs centres; the others, all distances."""

    linkage: int
    sizes: Array
    centres: Array
    matrix: Array  # The lower triangle, row by row.
    alive: Array
    chained: Array


def merge_all(job: Job, points: Array, linkage: Linkage, measure: Measure) -> Merges:
    size = len(points)
    cells = 0 if linkage == Linkage.WARD else size * (size - 1) // 2
    job.check_memory(8 * cells, "cluster fewer rows, or use LINKAGE WARD")
    matrix = np.empty(cells)

    def keep(rows: slice, distances: Array) -> None:
        for row, values in enumerate(distances, rows.start):
            matrix[row * (row - 1) // 2 :][:row] = values[:row]

    if cells:
        each_block(job, "measuring distances", points, points, measure, keep)
    clusters = _Clusters(
        int(linkage),
        np.ones(size),
        np.array(points, np.float64, order="C"),
        matrix,
        np.arange(size),
        np.zeros(size, bool),
    )
    found = Merges(*(np.empty(size - 1, dtype) for dtype in (np.int64, np.int64, np.float64, np.int64)))
    job.run("merging", lambda: _follow_chains(clusters, np.empty(size, np.int64), np.zeros(size), found, job.cancelled))
    order = np.argsort(found.distances, kind="stable")
    merges = Merges(*(array[order] for array in found))
    job.run("merging", lambda: _number_clusters(merges, np.arange(size)))
    return merges


@kernel
def _follow_chains(clusters: _Clusters, chain: Array, heights: Array, merges: Merges, cancelled: Array) -> None:
    """Go from each cluster to its nearest until two are each other's, merge those, and go on from the one before."""
    links = 0
    for step in range(len(merges.distances)):
        alive = clusters.alive[: len(chain) - step]
        if links == 0:
            chain[0], links = alive[0], 1
        while True:
            if cancelled[0]:
                return
            # On a tie the cluster before wins, or the chain could go round for ever.
            tip, nearest = chain[links - 1], chain[links - 2] if links > 1 else -1
            least = _gap(clusters, tip, nearest) if links > 1 else math.inf
            clusters.chained[tip] = True
            for other in alive:
                gap = math.inf if clusters.chained[other] else _gap(clusters, tip, other)
                if gap < least:
                    nearest, least = other, gap
            if links > 1 and nearest == chain[links - 2]:
                break
            chain[links] = nearest
            links += 1
        links -= 2
        clusters.chained[tip] = clusters.chained[nearest] = False
        kept, gone = min(tip, nearest), max(tip, nearest)
        # Rounding must not put a merge below those that it builds on.
        heights[kept] = max(math.sqrt(least) if clusters.linkage == _WARD else least, heights[kept], heights[gone])
        _join(clusters, alive, kept, gone)
        merges.firsts[step], merges.seconds[step] = kept, gone
        merges.distances[step], merges.counts[step] = heights[kept], clusters.sizes[kept]


@inline
def _cell(one: int, other: int) -> int:
    return max(one, other) * (max(one, other) - 1) // 2 + min(one, other)


@inline
def _gap(clusters: _Clusters, one: int, other: int) -> float:
    if clusters.linkage != _WARD:
        return clusters.matrix[_cell(one, other)]
    square = 0.0
    for at in range(clusters.centres.shape[1]):
        square += (clusters.centres[one, at] - clusters.centres[other, at]) ** 2
    return 2 * square * (clusters.sizes[one] * clusters.sizes[other]) / (clusters.sizes[one] + clusters.sizes[other])


@inline
def _join(clusters: _Clusters, alive: Array, kept: int, gone: int) -> None:
    share = clusters.sizes[gone] / (clusters.sizes[kept] + clusters.sizes[gone])
    clusters.sizes[kept] += clusters.sizes[gone]
    for at in range(clusters.centres.shape[1]):
        clusters.centres[kept, at] += (clusters.centres[gone, at] - clusters.centres[kept, at]) * share
    for at in range(len(alive) - 1):
        other = alive[at] = alive[at + (alive[at] >= gone)]
        if clusters.linkage != _WARD and other != kept:
            own, joining = clusters.matrix[_cell(kept, other)], clusters.matrix[_cell(gone, other)]
            if clusters.linkage == _SINGLE:
                own = min(own, joining)
            else:
                own = max(own, joining) if clusters.linkage == _COMPLETE else own + (joining - own) * share
            clusters.matrix[_cell(kept, other)] = own


@kernel
def _number_clusters(merges: Merges, numbers: Array) -> None:
    """Replace slots by the numbers of the clusters that are in them at each step."""
    for step in range(len(merges.firsts)):
        kept, gone = merges.firsts[step], merges.seconds[step]
        merges.firsts[step], merges.seconds[step] = min(numbers[kept], numbers[gone]), max(numbers[kept], numbers[gone])
        numbers[kept] = len(numbers) + step

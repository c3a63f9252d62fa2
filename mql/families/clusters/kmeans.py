"""USING KMEANS, as passes over one partition's rows.

Few rows are sorted and given to the kernel whole. Of many, the kernel gets a priority sample, and Lloyd's algorithm
then refines its centres in passes over all of them. Samples are drawn by hash and sums are exact, so no pass depends on
the order of the rows, or on how they are cut into blocks.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from mql.charts.table import spread
from mql.errors import Caution
from mql.families.clusters.charts import ClusterChartData
from mql.families.clusters.clustering import NOT_ROUND, Clusters, ClusterSettings, each_ranked, labelled, standard_space
from mql.families.clusters.passes import Block, Pass, Passes, Together, pairwise_merge, sorted_rows
from mql.families.clusters.space import (
    SILHOUETTE_ROWS,
    Space,
    order_without_rounding,
    silhouette_sample,
    space_of,
)
from mql.kernels.clusters.choosing import choose_k
from mql.kernels.clusters.choosing_each import MOST_POINTS, labels_by_chosen_k
from mql.kernels.clusters.distances import nearest
from mql.kernels.clusters.kmeans import kmeans, kmeans_of_each, most_unsampled, seeds_for
from mql.kernels.clusters.lloyd import Bounds, WeightedPoints, nearest_centres
from mql.kernels.clusters.model import Measure, Metric
from mql.kernels.clusters.projected import most_unprojected
from mql.kernels.clusters.sampling import PrioritySample, hashes_of, repeats, sketch_of, sorted_within, without_noise
from mql.kernels.job import Array, Job
from mql.kernels.sums import Sums

# k-means holds a sample of so many rows; or of fewer, if they are wide; or of more, for very many clusters.
MOST_HELD, _MOST_VALUES_HELD, _HELD_PER_CENTRE = 100_000, 1 << 20, 150
# Each seed of that sample reads so many numbers at most.
_MOST_VALUES_SEEDED = 1 << 21

# Few rounds, since the sample has brought the centres close and each round reads all the rows.
_MOST_ROUNDS, _LEAST_GAIN = 20, 2e-5


def by_kmeans(settings: ClusterSettings, job: Job, size: int, can_stream: bool) -> Passes[Clusters]:
    if size > (held := _most_held(settings)):
        return (yield from _through_a_sample(settings, job, size, held))
    raw = yield from sorted_rows()
    space = space_of(raw, [None] * settings.width, Metric.EUCLIDEAN, settings.standardises)
    if not size:
        return labelled(space, raw, np.empty(0, np.int64))
    raw = raw[order_without_rounding(space, raw)]
    points = space.scaled(raw)
    k, notes, fits_well = k_for(settings, job, points[silhouette_sample(size, settings.seed)])
    found = kmeans(job, points, k, settings.seed)
    del points
    return labelled(space, raw, found.labels)._replace(
        anchors=found.centres,
        anchor_clusters=np.arange(len(found.centres)),
        notes=notes,
        detail=f"; error {found.error:.6g}",
        fits_well=fits_well,
    )


def kmeans_together(settings: ClusterSettings) -> Together[Clusters]:
    """What `by_kmeans` would show of each small partition."""
    k, seed = settings.k, settings.seed

    def work(job: Job, raw: Array, bounds: Array) -> list[Clusters]:
        raw = raw[sorted_within(raw, np.arange(len(raw)), bounds)]
        space = space_of(raw, [None] * settings.width, Metric.EUCLIDEAN, settings.standardises, bounds)
        if not np.array_equal(clean := space.without_rounding(raw), raw):
            raw = clean[sorted_within(clean, np.arange(len(raw)), bounds)]
        points = space.scaled(raw)
        fits_well: Array | bool = True
        if k:
            labels = kmeans_of_each(job, points, bounds, k, seed)
        else:
            labels, fits_well = labels_by_chosen_k(job, points, bounds, points, bounds, seed)
        return each_ranked(labelled(space, raw, labels), labels, bounds, fits_well)

    most = min(_most_held(settings), most_unsampled(k) if k else MOST_POINTS, most_unprojected(settings.width))
    return Together(int(most), work)


def _most_held(settings: ClusterSettings) -> int:
    held = min(MOST_HELD, max(_MOST_VALUES_HELD // settings.width, SILHOUETTE_ROWS))
    return max(held, _HELD_PER_CENTRE * (settings.k or 0))


def _through_a_sample(settings: ClusterSettings, job: Job, size: int, held: int) -> Passes[Clusters]:
    width, seed = settings.width, settings.seed
    means, deviations, sampler, uniform = yield from _moments_and_sample(
        size, seed, max(min(SILHOUETTE_ROWS, held), held // 10), bool(np.any(settings.standardises))
    )
    space = yield from standard_space(*np.where(settings.standardises, [means, deviations], 0))
    rows = uniform.rows()
    k, notes, fits_well = k_for(settings, job, space.scaled(rows))
    held = _most_held(settings._replace(k=k))
    raw, weights = (yield from _importance_sample(job, space, sampler, uniform, k, held)).weighted()
    anchors, totals = yield from _lloyd(space, kmeans(job, space.scaled(raw), k, seed, weights).centres)

    used = totals.counts > 0
    centres, squares = totals.sums.over(totals.counts)[used], totals.squares.over(totals.counts)[used, 0]
    counts, anchors = totals.counts[used], anchors[used]
    # The squares were measured from the anchors. Where all rows are equal, only rounding is left of them.
    scatters = squares - ((space.scaled(centres) - anchors) ** 2).sum(axis=1)
    radii = np.sqrt(np.where(scatters > 1e-12 * squares, scatters, 0))
    some = rows[spread(len(rows))]
    chart_data = ClusterChartData(
        space.units, some, nearest(job, space.scaled(some), anchors, Measure.euclidean(width))
    )
    detail = f"; error {counts @ squares:.6g}"
    numbers = np.arange(len(counts))
    return Clusters(space, counts, radii, centres, anchors, numbers, chart_data, notes, detail, fits_well=fits_well)


def k_for(settings: ClusterSettings, job: Job, sample: Array) -> tuple[int, list[str], bool]:
    """K as it was given, or as it is chosen for a sorted sample of the points; its notes; and whether it fits well."""
    if settings.k:
        return settings.k, [], True
    k, score, most, fits_well, finer = choose_k(job, sample, settings.seed)
    if score is None:
        return k, [], True
    if fits_well:
        also = f"; the finer K {finer[0]} fits well too ({finer[1]:.2f})" if finer else ""
        return k, [f"chose K {k}, which has the best silhouette ({score:.2f}) from 2 to {most}{also}"], True
    doubt = f"chose K {k} (silhouette {score:.2f}), but no number from 2 to {most} fits well; {NOT_ROUND}"
    return k, [Caution(doubt)], False


class ClusterSums(NamedTuple):
    """Of the rows nearest to each anchor: their number, their sum, and the sum of their squared distances."""

    counts: Array
    sums: Sums
    squares: Sums

    def merged(self, other: "ClusterSums") -> "ClusterSums":
        return ClusterSums(self.counts + other.counts, self.sums.merged(other.sums), self.squares.merged(other.squares))


class HashSampler(NamedTuple):
    """Draws priority samples. The count-min sketch tells about how often each point is repeated."""

    seed: int
    sketch: Array

    def sample(self, job: Job, block: Block, size: int, importances: Array | float = 1.0) -> PrioritySample:
        hashes = hashes_in(job, block, self.seed)
        return PrioritySample.of(size, block.raw, hashes, repeats(self.sketch, hashes) * importances)


def hashes_in(job: Job, block: Block, seed: int) -> Array:
    return np.concatenate(block.map(job, "sampling", lambda _, raw: hashes_of(raw, seed)))


def _moments_and_sample(
    size: int, seed: int, sample_size: int, wants_moments: bool
) -> Passes[tuple[Array, Array, HashSampler, PrioritySample]]:
    """Each column's mean and deviation, which are 0 if they are not wanted, and a uniform sample."""

    def total(job: Job, block: Block, origins: Array | None = None) -> Sums:
        def own(_: int, raw: Array) -> Sums:
            raw = raw if wants_moments else raw[:0]
            return Sums.of(raw if origins is None else (raw - origins) ** 2, np.zeros(len(raw), np.int32), 1)

        return reduce(Sums.merged, block.map(job, "standardising", own))

    sums, sketch = yield Pass(
        "standardising",
        lambda job, block: (total(job, block), sketch_of(hashes_in(job, block, seed))),
        pairwise_merge(Sums.merged, add),
    )
    (means,), sampler = sums.over(np.array([size])), HashSampler(seed, without_noise(sketch))
    squares, uniform = yield Pass(
        "sampling",
        lambda job, block: (total(job, block, means), sampler.sample(job, block, sample_size)),
        pairwise_merge(Sums.merged, PrioritySample.merged),
    )
    return means, np.sqrt(squares.over(np.array([size]))[0]), sampler, uniform


def _importance_sample(
    job: Job, space: Space, sampler: HashSampler, uniform: PrioritySample, k: int, size: int
) -> Passes[PrioritySample]:
    """Half the chance goes by distance from some seeds, so that small, remote clusters are not missed."""
    raw, weights = uniform.weighted()
    step = -(-raw.size // _MOST_VALUES_SEEDED)
    raw, weights = raw[::step], weights[::step]
    seeds, squares = seeds_for(job, WeightedPoints.of(space.scaled(raw), weights), k, sampler.seed)
    usual = float(np.average(squares, weights=weights))

    def draw(job: Job, block: Block) -> PrioritySample:
        def importances(_: int, raw: Array) -> Array:
            squares = nearest_centres(job, space.scaled(raw), seeds)[1]
            return 1 + (np.minimum(squares, 1e20 * usual) / usual if usual else 1e20 * (squares > 0))

        return sampler.sample(job, block, size, np.concatenate(block.map(job, "sampling", importances)))

    sample: PrioritySample = yield Pass("sampling", draw, PrioritySample.merged)
    return sample


def _lloyd(space: Space, anchors: Array) -> Passes[tuple[Array, ClusterSums]]:
    """Lloyd's algorithm, a pass for each round. Gives the last anchors, and the sums of their rows."""
    for rounds_left in range(_MOST_ROUNDS, -1, -1):
        totals: ClusterSums = yield _round(space, anchors)
        moved = np.where(totals.counts[:, None] > 0, space.scaled(totals.sums.over(totals.counts)), anchors)
        gain = (totals.counts * ((moved - anchors) ** 2).sum(axis=1)).sum()
        if not rounds_left or gain <= _LEAST_GAIN * totals.squares.over(np.ones_like(totals.counts)).sum():
            break
        anchors = moved
    return anchors, totals


def _round(space: Space, anchors: Array) -> Pass:
    def work(job: Job, block: Block) -> ClusterSums:
        def own(start: int, raw: Array) -> ClusterSums:
            bounds = block.memo.setdefault(start, Bounds.of(len(raw)))
            labels, squares = nearest_centres(job, space.scaled(raw), anchors, bounds)
            sums = (Sums.of(values, labels, len(anchors)) for values in (space.without_rounding(raw), squares[:, None]))
            return ClusterSums(np.bincount(labels, minlength=len(anchors)), *sums)

        return reduce(ClusterSums.merged, block.map(job, "k-means", own))

    return Pass("k-means", work, ClusterSums.merged)

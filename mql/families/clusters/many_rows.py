"""k-means over more rows than it samples. No pass depends on the order of the rows, or on how they are cut up."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from mql.families.clusters.passes import Block, Pass, Passes, pairwise_merge
from mql.families.clusters.space import Space
from mql.kernels.clusters.kmeans import seeds_for
from mql.kernels.clusters.lloyd import Bounds, nearest_centres
from mql.kernels.clusters.sampling import Sample, hashes_of, repeats, sketch_of, without_noise
from mql.kernels.job import Array, Job
from mql.kernels.sums import Sums

# The sample has brought the centres close, and each round reads all the rows.
_MOST_ROUNDS, _LEAST_GAIN = 20, 2e-5


class Tally(NamedTuple):
    """Of the rows nearest to each anchor: their number, their sum, and the sum of their squared distances."""

    counts: Array
    sums: Sums
    squares: Sums

    def merged(self, other: "Tally") -> "Tally":
        return Tally(self.counts + other.counts, self.sums.merged(other.sums), self.squares.merged(other.squares))


class Drawing(NamedTuple):
    seed: int
    sketch: Array

    def sample(self, job: Job, block: Block, size: int, importances: Array | float = 1.0) -> Sample:
        hashes = hashes_in(job, block, self.seed)
        return Sample.of(size, block.raw, hashes, repeats(self.sketch, hashes) * importances)


def hashes_in(job: Job, block: Block, seed: int) -> Array:
    return np.concatenate(block.map(job, "sampling", lambda _, raw: hashes_of(raw, seed)))


def survey(size: int, seed: int, sample_size: int) -> Passes[tuple[Array, Array, Drawing, Sample]]:
    """Each column's mean and deviation, and a fair sample."""

    def total(job: Job, block: Block, origins: Array | None = None) -> Sums:
        def own(_: int, raw: Array) -> Sums:
            return Sums.of(raw if origins is None else (raw - origins) ** 2, np.zeros(len(raw), np.int32), 1)

        return reduce(Sums.merged, block.map(job, "standardising", own))

    sums, sketch = yield Pass(
        "standardising",
        lambda job, block: (total(job, block), sketch_of(hashes_in(job, block, seed))),
        pairwise_merge(Sums.merged, add),
    )
    (means,), drawing = sums.over(np.array([size])), Drawing(seed, without_noise(sketch))
    squares, fair = yield Pass(
        "sampling",
        lambda job, block: (total(job, block, means), drawing.sample(job, block, sample_size)),
        pairwise_merge(Sums.merged, Sample.merged),
    )
    return means, np.sqrt(squares.over(np.array([size]))[0]), drawing, fair


def telling_sample(job: Job, space: Space, drawing: Drawing, fair: Sample, k: int, size: int) -> Passes[Sample]:
    """Half the chance goes by distance from some seeds, so that small, remote clusters are not missed."""
    raw, weights = fair.weighted()
    seeds, squares = seeds_for(job, space.scaled(raw), weights, k, drawing.seed)
    usual = float(np.average(squares, weights=weights))

    def draw(job: Job, block: Block) -> Sample:
        def importances(_: int, raw: Array) -> Array:
            squares = nearest_centres(job, space.scaled(raw), seeds)[1]
            return 1 + (np.minimum(squares, 1e20 * usual) / usual if usual else 1e20 * (squares > 0))

        return drawing.sample(job, block, size, np.concatenate(block.map(job, "sampling", importances)))

    sample: Sample = yield Pass("sampling", draw, Sample.merged)
    return sample


def polish(space: Space, anchors: Array) -> Passes[tuple[Array, Tally]]:
    """Lloyd's iteration. Gives the last anchors, and the tally of their rows."""
    for rounds_left in range(_MOST_ROUNDS, -1, -1):
        tally: Tally = yield _round(space, anchors)
        moved = np.where(tally.counts[:, None] > 0, space.scaled(tally.sums.over(tally.counts)), anchors)
        gain = (tally.counts * ((moved - anchors) ** 2).sum(axis=1)).sum()
        if not rounds_left or gain <= _LEAST_GAIN * tally.squares.over(np.ones_like(tally.counts)).sum():
            break
        anchors = moved
    return anchors, tally


def _round(space: Space, anchors: Array) -> Pass:
    def work(job: Job, block: Block) -> Tally:
        def own(start: int, raw: Array) -> Tally:
            bounds = block.memo.setdefault(start, Bounds.of(len(raw)))
            labels, squares = nearest_centres(job, space.scaled(raw), anchors, bounds)
            sums = (Sums.of(values, labels, len(anchors)) for values in (space.without_rounding(raw), squares[:, None]))
            return Tally(np.bincount(labels, minlength=len(anchors)), *sums)

        return reduce(Tally.merged, block.map(job, "k-means", own))

    return Pass("k-means", work, Tally.merged)

"""k-means and BIRCH, as passes over one partition's rows."""

from collections.abc import Callable
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from mql.charts.table import spread
from mql.families.clusters.charts import ClusterChartData
from mql.families.clusters.found import Clusters, Settings, labelled, order_without_rounding, scales_of, space_of
from mql.families.clusters.passes import ROWS_PER_TASK, Block, Pass, Passes, pairwise_merge, sorted_rows
from mql.families.clusters.space import SILHOUETTE_ROWS, Space, silhouette_sample
from mql.kernels.clusters.model import Measure, Metric, Summaries, summarise
from mql.kernels.job import Array, Job
from mql.kernels.rounding import FLOAT_ROUNDING
from mql.wording import counted

if TYPE_CHECKING:
    from mql.kernels.clusters.birch import CfTree

# k-means holds a sample of so many rows; or of fewer, if they are wide; or of more, for very many clusters.
MOST_HELD, _MOST_VALUES_HELD, _HELD_PER_CENTRE = 100_000, 1 << 20, 150

_K_CHOICES = range(2, 21)


def by_kmeans(settings: Settings, job: Job, size: int, is_remote: bool) -> Passes[Clusters]:
    from mql.kernels.clusters.kmeans import kmeans

    held = min(MOST_HELD, max(_MOST_VALUES_HELD // settings.width, SILHOUETTE_ROWS))
    if size > (held := max(held, _HELD_PER_CENTRE * (settings.k or 0))):
        return (yield from _through_a_sample(settings, job, size, held))
    raw = yield from sorted_rows()
    space = space_of(raw, [None] * settings.width, Metric.EUCLIDEAN, settings.standardises)
    if not size:
        return labelled(space, raw, np.empty(0, np.int64))
    raw = raw[order_without_rounding(space, raw)]
    points = space.scaled(raw)
    k, notes = _k(settings, job, points[silhouette_sample(size, settings.seed)])
    found = kmeans(job, points, k, settings.seed)
    return labelled(space, raw, found.labels)._replace(
        anchors=found.centres,
        anchor_clusters=np.arange(len(found.centres)),
        notes=notes,
        detail=f"; error {found.error:.6g}",
    )


def _through_a_sample(settings: Settings, job: Job, size: int, held: int) -> Passes[Clusters]:
    from mql.families.clusters.many_rows import polish, survey, telling_sample
    from mql.kernels.clusters.distances import nearest
    from mql.kernels.clusters.kmeans import kmeans

    width, seed = settings.width, settings.seed
    means, deviations, drawing, fair = yield from survey(size, seed, max(min(SILHOUETTE_ROWS, held), held // 10))
    space = yield from _standard(*((means, deviations) if settings.standardises else np.zeros((2, width))))
    rows = fair.rows()
    k, notes = _k(settings, job, space.scaled(rows))
    raw, weights = (yield from telling_sample(job, space, drawing, fair, k, held)).weighted()
    anchors, tally = yield from polish(space, kmeans(job, space.scaled(raw), k, seed, weights).centres)

    used = tally.counts > 0
    centres, squares = tally.sums.over(tally.counts)[used], tally.squares.over(tally.counts)[used, 0]
    counts, anchors = tally.counts[used], anchors[used]
    # The squares were measured from the anchors. Where all rows are equal, only rounding is left of them.
    scatters = squares - ((space.scaled(centres) - anchors) ** 2).sum(axis=1)
    radii = np.sqrt(np.where(scatters > 1e-12 * squares, scatters, 0))
    some = rows[spread(len(rows))]
    chart_data = ClusterChartData(
        space.units, some, nearest(job, space.scaled(some), anchors, Measure.euclidean(width))
    )
    detail = f"; error {counts @ squares:.6g}"
    return Clusters(space, counts, radii, centres, anchors, np.arange(len(counts)), chart_data, notes, detail)


def _k(settings: Settings, job: Job, sample: Array) -> tuple[int, list[str]]:
    from mql.kernels.clusters.kmeans import choose_k

    if settings.k:
        return settings.k, []
    choices = range(_K_CHOICES.start, min(_K_CHOICES.stop, max(len(sample), 3)))
    k, score = choose_k(job, sample, choices, settings.seed)
    if score is None:
        return k, []
    return k, [f"chose K {k}, which has the best silhouette ({score:.2f}) from {choices[0]} to {choices[-1]}"]


def by_birch(settings: Settings, job: Job, size: int, is_remote: bool) -> Passes[Clusters]:
    from mql.kernels.clusters.moments import Moments

    moments = Moments(settings.width)
    if settings.standardises and is_remote:
        moments = yield Pass(
            "standardising", lambda job, block: Moments(settings.width).add(job, block.raw), Moments.merged, True
        )
    elif settings.standardises:
        yield _in_turn("standardising", lambda job, block: moments.add(job, block.raw))
    space = yield from _standard(moments.means, moments.deviations)
    tree = yield from (_merged_trees if is_remote else _one_tree)(settings, job, space)

    counts, centres, scatters = tree.summaries()
    detail = f"; {len(counts):,} summaries, threshold {tree.threshold:.4g}, {counted(tree.rebuilds, 'rebuild')}"
    notes = [f"THRESHOLD grew to {tree.threshold:.4g}, to keep within MAXCLUSTERS {settings.most_summaries}"]
    if not len(counts):
        return labelled(space, centres, np.empty(0, np.int64))._replace(detail=detail)
    if settings.k is None:  # Equal points can reach different leaves.
        labels = np.unique(centres, axis=0, return_inverse=True)[1].ravel()
    else:
        from mql.kernels.clusters.kmeans import kmeans

        labels = kmeans(job, centres - centres[0], settings.k, settings.seed, counts).labels
    merged = summarise(centres, labels, counts)
    radii = np.sqrt((merged.scatters + np.bincount(labels, scatters)) / merged.counts)
    some = spread(len(labels) if settings.k else 0)
    chart_data = ClusterChartData(space.units, space.unscaled(centres[some]), labels[some], "summaries")
    anchors, notes = (merged.centres, np.arange(len(radii))), notes * bool(tree.rebuilds and settings.k is None)
    return Clusters(space, merged.counts, radii, space.unscaled(merged.centres), *anchors, chart_data, notes, detail)


def _one_tree(settings: Settings, job: Job, space: Space) -> "Passes[CfTree]":
    tree = _new_tree(settings, job)
    yield _in_turn("summarising", lambda job, block: _grow(job, tree, space, block))
    return tree


def _merged_trees(settings: Settings, job: Job, space: Space) -> "Passes[CfTree]":
    """The shards' summaries join one tree in the shards' order, whichever task ends first."""

    def summarised(job: Job, block: Block) -> list[tuple[Summaries, float, int]]:
        _grow(job, own := _new_tree(settings, job), space, block)
        return [(own.summaries(), own.threshold, own.rebuilds)]

    summaries, thresholds, rebuilds = zip(*(yield Pass("summarising", summarised, add, True)), strict=True)
    tree = _new_tree(settings._replace(threshold=max(thresholds)), job)
    tree.rebuilds = max(rebuilds)
    for own in summaries:
        tree.add_summaries(own)
    return tree


def _new_tree(settings: Settings, job: Job) -> "CfTree":
    from mql.kernels.clusters.birch import CfTree

    return CfTree(job, settings.width, settings.threshold, settings.most_summaries)


def _grow(job: Job, tree: "CfTree", space: Space, block: Block) -> None:
    def add_all() -> None:
        for start in range(0, len(block.raw), ROWS_PER_TASK):
            tree.add(space.scaled(block.raw[start : start + ROWS_PER_TASK]))

    job.run("summarising", add_all)


def _in_turn(stage: str, work: Callable[[Job, Block], object]) -> Pass:
    """On this machine blocks come one after another, so the work can add each to what it has."""
    return Pass(stage, work, lambda *_: None, is_ordered=True)


def _standard(means: Array, deviations: Array) -> Passes[Space]:
    """A deviation as small as a rounding error may also come from a few real differences, so the range must tell."""

    def extremes(_: Job, block: Block) -> tuple[Array, Array]:
        return block.raw.min(axis=0, initial=np.inf), block.raw.max(axis=0, initial=-np.inf)

    origins, units = means, np.where(deviations > 0, deviations, 1)
    if ((deviations > 0) & (deviations <= FLOAT_ROUNDING * np.abs(means))).any():
        lows, highs = yield Pass("standardising", extremes, pairwise_merge(np.minimum, np.maximum))
        origins, units = scales_of(means, deviations, lows, highs)
    return Space(Metric.EUCLIDEAN, [None] * len(means), origins, units)

"""USING BIRCH, as passes over one partition's rows.

An ordered stream of rows grows one CF tree. Where the blocks are not such a stream, each grows a tree of its own, and
their leaf entries are inserted into one. k-means then merges the leaf entries by their weights, unless they are the
result.
"""

from collections.abc import Callable
from operator import add

import numpy as np

from mql.charts.table import spread
from mql.families.clusters.charts import ClusterChartData
from mql.families.clusters.clustering import (
    Clusters,
    ClusterSettings,
    each_ranked,
    labelled,
    may_be_rounding,
    members,
    standard_space,
)
from mql.families.clusters.kmeans import k_for
from mql.families.clusters.passes import ROWS_PER_TASK, Block, Pass, Passes, Together
from mql.families.clusters.space import SILHOUETTE_ROWS, Space, scales_of
from mql.kernels.clusters.birch import CfTree, ColumnMoments, moments_of_each, summaries_of_each
from mql.kernels.clusters.choosing_each import MOST_POINTS, labels_by_chosen_k
from mql.kernels.clusters.kmeans import kmeans, kmeans_of_each
from mql.kernels.clusters.model import Metric, Summaries, summarise
from mql.kernels.clusters.projected import most_unprojected
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.wording import counted

# Partitions of up to so many rows share the calls of the kernels.
MOST_ROWS_TOGETHER = 1000


def by_birch(settings: ClusterSettings, job: Job, size: int, can_stream: bool) -> Passes[Clusters]:
    moments = ColumnMoments(settings.width)
    if np.any(settings.standardises) and can_stream:
        yield _in_turn("standardising", lambda job, block: moments.add(job, block.raw))
    elif np.any(settings.standardises):
        moments = yield Pass(
            "standardising",
            lambda job, block: ColumnMoments(settings.width).add(job, block.raw),
            ColumnMoments.merged,
            is_ordered=True,
        )
    space = yield from standard_space(*np.where(settings.standardises, [moments.means, moments.deviations], 0))
    tree = yield from (_one_tree if can_stream else _merged_trees)(settings, job, space)

    counts, centres, _ = found = tree.summaries()
    detail = f"; {len(counts):,} summaries, threshold {tree.threshold:.4g}, {counted(tree.rebuilds, 'rebuild')}"
    if not len(counts):
        return labelled(space, centres, np.empty(0, np.int64))._replace(detail=detail)
    if settings.lists_summaries:  # Equal points can reach different leaves.
        labels = np.unique(centres, axis=0, return_inverse=True)[1].ravel()
        grew = f"THRESHOLD grew to {tree.threshold:.4g}, to keep within MAXCLUSTERS {settings.most_summaries}"
        notes, fits_well = [grew] if tree.rebuilds else [], True
    else:
        sample = centres[:0] if settings.k else _rows_like(found, settings.seed)
        k, notes, fits_well = k_for(settings, job, sample)
        labels = kmeans(job, centres - centres[0], k, settings.seed, counts).labels
    some = spread(0 if settings.lists_summaries else len(labels))
    chart_data = ClusterChartData(space.units, space.unscaled(centres[some]), labels[some], "summaries")
    joined = _joined(space, found, labels)
    return joined._replace(chart_data=chart_data, notes=notes, detail=detail, fits_well=fits_well)


def _rows_like(found: Summaries, seed: int) -> Array:
    """A sorted sample that stands for the rows: each summary gives its share, scattered as widely as its own rows."""
    order = np.lexsort(found.centres.T[::-1])
    through = np.cumsum(found.counts[order])
    size, width = min(int(through[-1]), SILHOUETTE_ROWS), found.centres.shape[1]
    chosen = order[np.searchsorted(through, (np.arange(size) + 0.5) * (through[-1] / size))]
    deviations = np.sqrt(found.scatters / found.counts / width)[chosen, None]
    rows: Array = found.centres[chosen] + deviations * np.random.default_rng(seed).normal(size=(size, width))
    return rows[np.lexsort(rows.T[::-1])]


def birch_together(settings: ClusterSettings) -> Together[Clusters]:
    """What `by_birch` would show of each small partition."""

    def work(job: Job, raw: Array, bounds: Array) -> list[Clusters]:
        space = _space_of_each(settings, job, raw, bounds)
        found, ends = summaries_of_each(job, space.scaled(raw), bounds, settings.threshold)
        owners, centres = np.repeat(np.arange(len(ends) - 1), np.diff(ends)), found.centres
        points, seed = centres - centres[ends[owners]], settings.seed
        fits_well: Array | bool = True
        if settings.lists_summaries:
            labels = np.unique(np.column_stack([owners, centres]), axis=0, return_inverse=True)[1].ravel()
        elif settings.k:
            labels = kmeans_of_each(job, points, ends, settings.k, seed, found.counts)
        else:
            samples = _rows_like_each(found, owners, bounds, seed)
            labels, fits_well = labels_by_chosen_k(job, samples, bounds, points, ends, seed, found.counts)
        joined = _joined(space.of_points(bounds[owners[members(labels)]]), found, labels)
        return each_ranked(joined, labels, ends, fits_well)

    most_rows = int(min(settings.most_summaries, MOST_ROWS_TOGETHER, most_unprojected(settings.width)))
    return Together(most_rows if settings.k or settings.lists_summaries else min(most_rows, MOST_POINTS), work)


def _rows_like_each(found: Summaries, owners: Array, bounds: Array, seed: int) -> Array:
    """As `_rows_like`, for the summaries of partitions so small that a sample is as large as they are."""
    order, sizes, width = np.lexsort((*found.centres.T[::-1], owners)), np.diff(bounds), found.centres.shape[1]
    chosen = np.repeat(order, found.counts[order].astype(np.int64))
    deviations = np.sqrt(found.scatters / found.counts / width)[chosen, None]
    draws = np.random.default_rng(seed).normal(size=(sizes.max(), width))[ranges(np.zeros_like(sizes), sizes)]
    rows: Array = found.centres[chosen] + deviations * draws
    return rows[np.lexsort((*rows.T[::-1], owners[chosen]))]


def _space_of_each(settings: ClusterSettings, job: Job, raw: Array, bounds: Array) -> Space:
    """As `standard_space`, for the rows of several partitions."""
    shape = 2, len(bounds) - 1, settings.width
    means, deviations = moments_of_each(job, raw, bounds) if np.any(settings.standardises) else np.zeros(shape)
    by_range = scales_of(
        means, deviations, np.minimum.reduceat(raw, bounds[:-1]), np.maximum.reduceat(raw, bounds[:-1])
    )
    plain = means, np.where(deviations > 0, deviations, 1)
    scales = np.where(may_be_rounding(means, deviations)[:, None], by_range, plain)
    scales = np.where(settings.standardises, scales, np.reshape([0.0, 1.0], (2, 1, 1)))
    return Space(Metric.EUCLIDEAN, [None] * settings.width, *np.repeat(scales, np.diff(bounds), axis=1))


def _joined(space: Space, found: Summaries, labels: Array) -> Clusters:
    """The clusters that labelled summaries make, with nothing to draw."""
    counts, centres, scatters = summarise(found.centres, labels, found.counts)
    radii = np.sqrt((scatters + np.bincount(labels, found.scatters)) / counts)
    no_chart = ClusterChartData(space.units, centres[:0], labels[:0])
    return Clusters(space, counts, radii, space.unscaled(centres), centres, np.arange(len(radii)), no_chart)


def _one_tree(settings: ClusterSettings, job: Job, space: Space) -> Passes[CfTree]:
    tree = _new_tree(settings, job)
    yield _in_turn("summarising", lambda job, block: _grow(job, tree, space, block))
    return tree


def _merged_trees(settings: ClusterSettings, job: Job, space: Space) -> Passes[CfTree]:
    """The blocks' summaries join one tree in the blocks' order, whichever task ends first."""

    def summarised(job: Job, block: Block) -> list[tuple[Summaries, float, int]]:
        _grow(job, own := _new_tree(settings, job), space, block)
        return [(own.summaries(), own.threshold, own.rebuilds)]

    summaries, thresholds, rebuilds = zip(*(yield Pass("summarising", summarised, add, is_ordered=True)), strict=True)
    tree = _new_tree(settings._replace(threshold=max(thresholds)), job)
    tree.rebuilds = max(rebuilds)
    for own in summaries:
        tree.add_summaries(own)
    return tree


def _new_tree(settings: ClusterSettings, job: Job) -> CfTree:
    return CfTree(job, settings.width, settings.threshold, settings.most_summaries)


def _grow(job: Job, tree: CfTree, space: Space, block: Block) -> None:
    def add_all() -> None:
        for start in range(0, len(block.raw), ROWS_PER_TASK):
            tree.add(space.scaled(block.raw[start : start + ROWS_PER_TASK]))

    job.run("summarising", add_all)


def _in_turn(stage: str, work: Callable[[Job, Block], object]) -> Pass:
    """The blocks of a stream come one after another, so the work can add each to what it has."""
    return Pass(stage, work, lambda *_: None, is_ordered=True)

"""The three ways of clustering, from one partition's rows to clusters in its own units."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mql.errors import Error
from mql.kernels.clusters.model import Linkage, Metric, summarise
from mql.kernels.job import Array, Job
from mql.plan.options import Options
from mql.plan.scenes import ClusterScene, Hierarchy, spread
from mql.statements.clusters.points import Points
from mql.statements.clusters.space import (
    Space,
    in_original_terms,
    silhouette_sample,
)
from mql.wording import counted

if TYPE_CHECKING:
    from mql.kernels.clusters.linkage import Merges

MOST_HIERARCHICAL_ROWS = 20_000

_K_CHOICES = range(2, 21)


class Clusters(NamedTuple):
    space: Space
    counts: Array
    radii: Array
    centres: Array  # In the columns' own units.
    # A new row joins the cluster of the nearest of these points, which are in the scaled space.
    anchors: Array
    anchor_clusters: Array
    scene: ClusterScene


@dataclass
class Report:
    """What a method has to tell: in notes, and in EXPLAIN ANALYZE."""

    notes: list[str] = field(default_factory=list)
    detail: str = ""


def by_kmeans(job: Job, rows: Points, options: Options, report: Report) -> Clusters:
    from mql.kernels.clusters.kmeans import choose_k, kmeans

    k, seed = options["K"], options["SEED"]
    raw, space = _in_space(rows, options, Metric.EUCLIDEAN)
    if not len(raw):
        return _labelled(space, raw, np.empty(0, np.int64))
    points = space.scaled(raw)
    if k is None:
        sample = points[silhouette_sample(len(points), seed)]
        choices = range(_K_CHOICES.start, min(_K_CHOICES.stop, max(len(sample), 3)))
        k, score = choose_k(job, sample, choices, seed)
        if score is not None:
            report.notes.append(
                f"chose K {k}, which has the best silhouette ({score:.2f}) from {choices[0]} to {choices[-1]}"
            )
    found = kmeans(job, points, k, seed)
    report.detail += f"; error {found.error:.6g}"
    return _labelled(space, raw, found.labels)._replace(
        anchors=found.centres, anchor_clusters=np.arange(len(found.centres))
    )


def by_birch(job: Job, rows: Points, options: Options, report: Report) -> Clusters:
    from mql.kernels.clusters.birch import CfTree
    from mql.kernels.clusters.moments import Moments

    dimensions = len(rows.categories)
    moments = Moments(dimensions)
    if options["SCALE"] == "STANDARD":
        for raw in rows.batches():
            moments.add(job, raw)
    space = Space(Metric.EUCLIDEAN, [None] * dimensions, moments.means, _units(moments.deviations))
    tree = CfTree(job, dimensions, options["THRESHOLD"], options["MAXCLUSTERS"])
    for raw in rows.batches():
        job.run("summarising", lambda raw=raw: tree.add(space.scaled(raw)))  # type: ignore[misc]
    counts, centres, scatters = tree.summaries()
    report.detail += f"; {len(counts):,} summaries, threshold {tree.threshold:.4g}, {counted(tree.rebuilds, 'rebuild')}"
    if tree.rebuilds and options["K"] is None:
        report.notes.append(
            f"THRESHOLD grew to {tree.threshold:.4g}, to keep within MAXCLUSTERS {options['MAXCLUSTERS']}"
        )
    if not len(counts):
        return _labelled(space, centres, np.empty(0, np.int64))

    if options["K"] is None:  # Equal points can reach different leaves.
        labels = np.unique(centres, axis=0, return_inverse=True)[1].ravel()
    else:
        from mql.kernels.clusters.kmeans import kmeans

        labels = kmeans(job, centres - centres[0], options["K"], options["SEED"], counts).labels
    merged = summarise(centres, labels, counts)
    radii = np.sqrt((merged.scatters + np.bincount(labels, scatters)) / merged.counts)
    some = spread(len(labels) if options["K"] else 0)
    scene = ClusterScene(space.units, space.unscaled(centres[some]), labels[some], "summaries")
    anchors = merged.centres, np.arange(len(radii))
    return Clusters(space, merged.counts, radii, space.unscaled(merged.centres), *anchors, scene)


def by_hierarchy(job: Job, rows: Points, options: Options, report: Report) -> Clusters:
    raw, space, merges = merge_rows(job, rows, options)
    found = _labelled(space, raw, merges.cut(options["K"]) if merges else np.zeros(len(raw), np.int64))
    return found._replace(scene=found.scene._replace(hierarchy=hierarchy_of(raw, space, merges)))


def hierarchy_of(raw: Array, space: Space, merges: "Merges | None") -> Hierarchy | None:
    return merges and Hierarchy(merges, partial(in_original_terms, raw, space.categories))


def merge_rows(job: Job, rows: Points, options: Options) -> "tuple[Array, Space, Merges | None]":
    from mql.kernels.clusters.linkage import merge_all

    raw, space = _in_space(rows, options, Metric[options["DISTANCE"]])
    if len(raw) > MOST_HIERARCHICAL_ROWS:
        message = f"HIERARCHICAL takes at most {MOST_HIERARCHICAL_ROWS:,} rows, and there are {len(raw):,}"
        raise Error(message, "use BIRCH, or add WITH SAMPLE COUNT 5000")
    if len(raw) < 2:
        return raw, space, None
    return raw, space, merge_all(job, space.scaled(raw), Linkage[options["LINKAGE"]], space.measure)


def _in_space(rows: Points, options: Options, metric: Metric) -> tuple[Array, Space]:
    (raw,), is_category = rows.batches(), [values is not None for values in rows.categories]
    origins, units = np.zeros(raw.shape[1]), np.ones(raw.shape[1])
    # Dividing by the range is part of Gower's distance, so SCALE cannot turn it off.
    if len(raw) and (options["SCALE"] == "STANDARD" or metric == Metric.GOWER):
        offsets = raw - raw[0]
        origins = raw[0] + offsets.mean(axis=0)
        units = _units(np.ptp(raw, axis=0) if metric == Metric.GOWER else offsets.std(axis=0))
    return raw, Space(metric, rows.categories, np.where(is_category, 0, origins), np.where(is_category, 1, units))


def _units(spreads: Array) -> Array:
    return np.where(spreads > 0, spreads, 1)


def _labelled(space: Space, raw: Array, labels: Array) -> Clusters:
    """The clusters of labelled rows. A category's centre is its commonest value."""
    from mql.kernels.clusters.distances import paired

    counts, centres, _ = summarise(raw, labels)
    for at, values in enumerate(space.categories):
        if values is not None and len(raw):
            pairs, times = np.unique(np.column_stack([labels, raw[:, at]]), axis=0, return_counts=True)
            ranked = pairs[np.lexsort((-times, pairs[:, 0]))]
            centres[:, at] = ranked[np.unique(ranked[:, 0], return_index=True)[1], 1]
    points = space.scaled(raw)
    squares = paired(points, space.scaled(centres)[labels], space.measure) ** 2
    some = spread(len(raw))
    scene = ClusterScene(space.units, raw[some], labels[some])
    return Clusters(space, counts, np.sqrt(np.bincount(labels, squares) / counts), centres, points, labels, scene)

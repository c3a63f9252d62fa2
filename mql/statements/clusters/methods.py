"""The three ways of clustering, from a source's features to clusters in its own units."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mql.errors import Error
from mql.kernels.clusters.model import Linkage, Metric, summarise
from mql.kernels.job import Array
from mql.plan.context import Step
from mql.plan.features import Features
from mql.plan.options import Options
from mql.statements.clusters.space import (
    Space,
    as_input,
    note_incomplete,
    raw_points,
    silhouette_sample,
    sorted_categories,
)
from mql.wording import counted

if TYPE_CHECKING:
    from mql.kernels.clusters.linkage import Merges

MOST_HIERARCHICAL_ROWS = 20_000
ROWS_PER_BATCH = 1 << 15

_K_CHOICES = range(2, 21)


class Clusters(NamedTuple):
    space: Space
    counts: Array
    radii: Array
    centres: Array  # In the columns' own units.
    # A new row joins the cluster of the nearest of these points, which are in the scaled space.
    anchors: Array
    anchor_clusters: Array


def by_kmeans(features: Features, options: Options, step: Step) -> Clusters:
    from mql.kernels.clusters.kmeans import choose_k, kmeans

    context, k, seed = features.source.context, options["K"], options["SEED"]
    raw, space = _read_sorted(features, options, Metric.EUCLIDEAN)
    if not len(raw):
        return _labelled(space, raw, np.empty(0, np.int64))
    points = space.scaled(raw)
    if k is None:
        sample = points[silhouette_sample(len(points), seed)]
        choices = range(_K_CHOICES.start, min(_K_CHOICES.stop, max(len(sample), 3)))
        k, score = choose_k(context.job, sample, choices, seed)
        if score is not None:
            context.note(f"chose K {k}, which has the best silhouette ({score:.2f}) from {choices[0]} to {choices[-1]}")
    found = kmeans(context.job, points, k, seed)
    step.detail += f"; error {found.error:.6g}"
    return _labelled(space, raw, found.labels)._replace(
        anchors=found.centres, anchor_clusters=np.arange(len(found.centres))
    )


def by_birch(features: Features, options: Options, step: Step) -> Clusters:
    from mql.kernels.clusters.birch import CfTree
    from mql.kernels.clusters.moments import Moments

    context, dimensions = features.source.context, len(features.fields)
    job, moments = context.job, Moments(dimensions)
    if options["SCALE"] == "STANDARD":
        for raw in _batches(features):
            moments.add(job, raw)
    space = Space(Metric.EUCLIDEAN, [None] * dimensions, moments.means, _units(moments.deviations))
    tree = CfTree(job, dimensions, options["THRESHOLD"], options["MAXCLUSTERS"])
    for raw in _batches(features):
        job.run("summarising", lambda raw=raw: tree.add(space.scaled(raw)))  # type: ignore[misc]
    counts, centres, scatters = tree.summaries()
    step.detail += f"; {len(counts):,} summaries, threshold {tree.threshold:.4g}, {counted(tree.rebuilds, 'rebuild')}"
    if tree.rebuilds and options["K"] is None:
        context.note(f"THRESHOLD grew to {tree.threshold:.4g}, to keep within MAXCLUSTERS {options['MAXCLUSTERS']}")
    if not len(counts):
        return _labelled(space, centres, np.empty(0, np.int64))

    if options["K"] is None:  # Equal points can reach different leaves.
        labels = np.unique(centres, axis=0, return_inverse=True)[1].ravel()
    else:
        from mql.kernels.clusters.kmeans import kmeans

        labels = kmeans(job, centres - centres[0], options["K"], options["SEED"], counts).labels
    merged = summarise(centres, labels, counts)
    radii = np.sqrt((merged.scatters + np.bincount(labels, scatters)) / merged.counts)
    return Clusters(space, merged.counts, radii, space.unscaled(merged.centres), merged.centres, np.arange(len(radii)))


def by_hierarchy(features: Features, options: Options, step: Step) -> Clusters:
    raw, space, merges = merge_rows(features, options)
    return _labelled(space, raw, merges.cut(options["K"]) if merges else np.zeros(len(raw), np.int64))


def merge_rows(features: Features, options: Options) -> "tuple[Array, Space, Merges | None]":
    from mql.kernels.clusters.linkage import merge_all

    raw, space = _read_sorted(features, options, Metric[options["DISTANCE"]], MOST_HIERARCHICAL_ROWS)
    if len(raw) < 2:
        return raw, space, None
    return (
        raw,
        space,
        merge_all(features.source.context.job, space.scaled(raw), Linkage[options["LINKAGE"]], space.measure),
    )


def _read_sorted(
    features: Features, options: Options, metric: Metric, most_rows: int | None = None
) -> tuple[Array, Space]:
    """Sorted rows give one result whatever order they came in."""
    context, fields = features.source.context, features.fields
    is_category = [metric == Metric.GOWER and not field.type.is_number for field in fields]
    table = context.database.run(
        f"SELECT {as_input(fields, is_category)} FROM ", features.rows(), " ORDER BY ALL ASC"
    ).table
    context.job.check_memory(3 * table.nbytes, "cluster fewer rows, or use BIRCH")
    categories = [
        sorted_categories(column) if category else None
        for column, category in zip(table.columns, is_category, strict=True)
    ]
    raw, _ = raw_points(table.columns, categories)
    note_incomplete(context, table.num_rows - len(raw))
    if most_rows and len(raw) > most_rows:
        raise Error(
            f"HIERARCHICAL takes at most {most_rows:,} rows, and there are {len(raw):,}",
            "use BIRCH, or cluster a sample",
        )

    origins, units = np.zeros(len(fields)), np.ones(len(fields))
    if len(raw) and options["SCALE"] == "STANDARD":
        offsets = raw - raw[0]
        origins = raw[0] + offsets.mean(axis=0)
        units = _units(np.ptp(raw, axis=0) if metric == Metric.GOWER else offsets.std(axis=0))
    return raw, Space(metric, categories, np.where(is_category, 0, origins), np.where(is_category, 1, units))


def _batches(features: Features) -> Iterator[Array]:
    context, width, incomplete = features.source.context, len(features.fields), 0
    select = f"SELECT {as_input(features.fields, [False] * width)} FROM "
    # Whatever stops the statement must find the stream closed, or the connection would stay busy.
    stream = context.workspace.enter_context(
        closing(context.database.stream(select, features.rows(), rows=ROWS_PER_BATCH))
    )
    for batch in stream:
        raw, _ = raw_points(batch.columns, [None] * width)
        incomplete += batch.num_rows - len(raw)
        yield raw
    note_incomplete(context, incomplete)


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
    return Clusters(space, counts, np.sqrt(np.bincount(labels, squares) / counts), centres, points, labels)

"""What every clustering method takes and gives, and the steps that several of them share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.charts.table import spread
from mql.families.clusters.charts import ClusterChartData
from mql.families.clusters.passes import Block, Pass, Passes, pairwise_merge
from mql.families.clusters.space import Space, scales_of
from mql.kernels.clusters.model import Metric, summarise
from mql.kernels.job import Array, Job
from mql.kernels.rounding import FLOAT_ROUNDING

NOT_ROUND = "the rows may form no round groups, so try USING HDBSCAN, or other columns"


class ClusterSettings(NamedTuple):
    width: int
    k: int | None
    seed: int
    # For all the columns, or for each where they differ, as beside a vector.
    standardises: bool | Array
    threshold: float
    most_summaries: int
    # Whether BIRCH's summaries are the result.
    lists_summaries: bool


class Clusters(NamedTuple):
    space: Space
    counts: Array
    radii: Array
    centres: Array  # In the columns' own units.
    # A new row joins the cluster of the nearest of these points, which are in the scaled space.
    anchors: Array
    anchor_clusters: Array
    chart_data: ClusterChartData
    # What the method has to tell: in notes, and in EXPLAIN ANALYZE.
    notes: Sequence[str] = ()
    detail: str = ""
    # For clusters by density: whether the last row sums up the noise, whose label elsewhere is -1; and for each
    # cluster, how far from its anchor a new row may lie.
    has_noise: bool = False
    reaches: Array | None = None
    # False if K was chosen, and no number suits the rows.
    fits_well: bool = True

    def ranked(self) -> "Clusters":
        """Largest first."""
        order = np.lexsort((*self.centres.T[::-1], -self.counts))
        ranks = np.argsort(order)
        chart_data = self.chart_data._replace(labels=ranks[self.chart_data.labels])
        return self._replace(
            counts=self.counts[order],
            radii=self.radii[order],
            centres=self.centres[order],
            anchor_clusters=ranks[self.anchor_clusters],
            chart_data=chart_data,
        )

    def summary_only(self) -> "Clusters":
        """Only what the result shows. Each partition is scaled by itself, so no model or chart would hold for all."""
        nothing, no_labels = np.empty((0, self.centres.shape[1])), np.empty(0, np.int64)
        no_chart = ClusterChartData(self.space.units, nothing, no_labels)
        return Clusters(*self[:4], nothing, no_labels, no_chart, fits_well=self.fits_well)


def labelled(space: Space, raw: Array, labels: Array) -> Clusters:
    """The clusters of labelled rows. A category's centre is its commonest value. Gaps count for nothing."""
    from mql.kernels.clusters.distances import paired

    raw = space.without_rounding(raw)
    counts, centres, _ = summarise(raw, labels)
    for at, values in enumerate(space.categories if space.keeps_gaps else ()):
        is_known = ~np.isnan(raw[:, at])
        centres[:, at] = np.nan
        if values is None:
            filled, places = np.unique(labels[is_known], return_inverse=True)
            centres[filled, at] = summarise(raw[is_known, at, None], places).centres[:, 0]
        elif is_known.any():
            pairs, times = np.unique(np.column_stack([labels, raw[:, at]])[is_known], axis=0, return_counts=True)
            ranked = pairs[np.lexsort((-times, pairs[:, 0]))]
            filled, firsts = np.unique(ranked[:, 0], return_index=True)
            centres[filled.astype(np.int64), at] = ranked[firsts, 1]
    points = space.scaled(raw)
    squares = paired(points, space.of_points(members(labels)).scaled(centres)[labels], space.measure) ** 2
    some = spread(len(raw))
    chart_data = ClusterChartData(space.units, raw[some], labels[some])
    return Clusters(space, counts, np.sqrt(np.bincount(labels, squares) / counts), centres, points, labels, chart_data)


def members(labels: Array) -> Array:
    """A row of each cluster."""
    rows = np.empty(labels.max(initial=-1) + 1, np.int64)
    rows[labels] = np.arange(len(labels))
    return rows


def each_ranked(found: Clusters, labels: Array, bounds: Array, fits_well: Array | bool = True) -> list[Clusters]:
    """From the clusters of several partitions' labelled rows, what the result shows of each partition."""
    owners = np.searchsorted(bounds, members(labels), side="right") - 1
    order = np.lexsort((*found.centres.T[::-1], -found.counts, owners))
    counts, radii, centres = found.counts[order], found.radii[order], found.centres[order]
    space = found.space.of_points(owners[:0])
    rest = found._replace(space=space).summary_only()[4:7]
    ends = np.searchsorted(owners[order], np.arange(len(bounds))).tolist()
    pairs = zip(map(slice, ends, ends[1:]), np.broadcast_to(fits_well, len(ends) - 1).tolist(), strict=True)
    return [Clusters(space, counts[own], radii[own], centres[own], *rest, fits_well=flag) for own, flag in pairs]


def may_be_rounding(means: Array, deviations: Array) -> Array:
    """For each set of columns, whether one has a deviation as small as a rounding error."""
    return np.asarray(((deviations > 0) & (deviations <= FLOAT_ROUNDING * np.abs(means))).any(axis=-1))


def standard_space(means: Array, deviations: Array) -> Passes[Space]:
    """The space in which each column has mean 0 and deviation 1.

    A deviation as small as a rounding error may also come from a few real differences. Then one more pass finds the
    columns' ranges, which tell the two apart.
    """

    def extremes(_: Job, block: Block) -> tuple[Array, Array]:
        return block.raw.min(axis=0, initial=np.inf), block.raw.max(axis=0, initial=-np.inf)

    origins, units = means, np.where(deviations > 0, deviations, 1)
    if may_be_rounding(means, deviations):
        lows, highs = yield Pass("standardising", extremes, pairwise_merge(np.minimum, np.maximum))
        origins, units = scales_of(means, deviations, lows, highs)
    return Space(Metric.EUCLIDEAN, [None] * len(means), origins, units)

"""What every method is given, and gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.charts.table import spread
from mql.families.clusters.charts import ClusterChartData
from mql.families.clusters.space import Space
from mql.kernels.clusters.model import Metric, summarise
from mql.kernels.job import Array
from mql.kernels.rounding import differ_by_rounding


class Settings(NamedTuple):
    width: int
    k: int | None
    seed: int
    standardises: bool
    threshold: float
    most_summaries: int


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

    def ranked(self) -> "Clusters":
        """Largest first."""
        order = np.lexsort((*self.centres.T[::-1], -self.counts))
        ranks = np.argsort(order)
        summary = self.counts[order], self.radii[order], self.centres[order]
        chart_data = self.chart_data._replace(labels=ranks[self.chart_data.labels])
        return Clusters(
            self.space, *summary, self.anchors, ranks[self.anchor_clusters], chart_data, self.notes, self.detail
        )

    def bare(self) -> "Clusters":
        """Only what the result shows. Partitions have a space each, so no model or chart data holds for them."""
        nothing, no_labels = np.empty((0, self.centres.shape[1])), np.empty(0, np.int64)
        return Clusters(*self[:4], nothing, no_labels, ClusterChartData(self.space.units, nothing, no_labels))


def space_of(raw: Array, categories: Sequence[pa.Array | None], metric: Metric, standardises: bool) -> Space:
    is_category = [values is not None for values in categories]
    origins, units = np.zeros(raw.shape[1]), np.ones(raw.shape[1])
    # Dividing by the range is part of Gower's distance, so SCALE cannot turn it off.
    if len(raw) and (standardises or metric == Metric.GOWER):
        offsets = raw - raw[0]
        spreads = np.ptp(raw, axis=0) if metric == Metric.GOWER else offsets.std(axis=0)
        origins, units = scales_of(raw[0] + offsets.mean(axis=0), spreads, raw.min(axis=0), raw.max(axis=0))
    return Space(metric, categories, np.where(is_category, 0, origins), np.where(is_category, 1, units))


def scales_of(means: Array, spreads: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    """Each column's origin and unit."""
    is_constant = differ_by_rounding(lows, highs)
    return np.where(is_constant, lows, means), np.where(is_constant | (spreads == 0), 1, spreads)


def order_without_rounding(space: Space, raw: Array) -> Array:
    """The order that sorted rows would have if their constant columns had no rounding errors."""
    from mql.kernels.clusters.sampling import in_value_order

    clean = space.without_rounding(raw)
    return np.arange(len(raw)) if np.array_equal(clean, raw) else in_value_order(clean)


def labelled(space: Space, raw: Array, labels: Array) -> Clusters:
    """The clusters of labelled rows. A category's centre is its commonest value."""
    from mql.kernels.clusters.distances import paired

    raw = space.without_rounding(raw)
    counts, centres, _ = summarise(raw, labels)
    for at, values in enumerate(space.categories):
        if values is not None and len(raw):
            pairs, times = np.unique(np.column_stack([labels, raw[:, at]]), axis=0, return_counts=True)
            ranked = pairs[np.lexsort((-times, pairs[:, 0]))]
            centres[:, at] = ranked[np.unique(ranked[:, 0], return_index=True)[1], 1]
    points = space.scaled(raw)
    squares = paired(points, space.scaled(centres)[labels], space.measure) ** 2
    some = spread(len(raw))
    chart_data = ClusterChartData(space.units, raw[some], labels[some])
    return Clusters(space, counts, np.sqrt(np.bincount(labels, squares) / counts), centres, points, labels, chart_data)

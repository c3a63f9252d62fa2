"""USING HIERARCHICAL: agglomerative clustering, which needs all of a partition's rows at once."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.options import Options
from mql.errors import Error
from mql.families.clusters.charts import HierarchyChartData
from mql.families.clusters.clustering import Clusters, each_ranked, labelled
from mql.families.clusters.passes import PartitionResults, in_tasks, largest_partition, read_points
from mql.families.clusters.space import (
    Space,
    as_input,
    in_original_terms,
    sorted_categories,
    space_of,
)
from mql.inputs.features import Features
from mql.inputs.partitions import read_partitioned
from mql.inputs.vectors import widths_of
from mql.kernels.bounds import bounds_of_kept
from mql.kernels.clusters.model import Linkage, Metric
from mql.kernels.job import Array, Job

if TYPE_CHECKING:
    from mql.kernels.clusters.linkage import Merges

MOST_ROWS = 20_000
# So many distances cost as much as all the other work on a row.
_DISTANCES_PER_ROW = 64


class Agglomeration(NamedTuple):
    """Of some partitions, whose rows lie between the bounds."""

    raw: Array
    bounds: Array
    space: Space
    merges: "Merges"

    @property
    def chart_data(self) -> HierarchyChartData | None:
        """For a single partition."""
        rows = partial(in_original_terms, self.raw, self.space.categories)
        return HierarchyChartData(self.merges, rows) if len(self.raw) > 1 else None

    def cut(self, k: int) -> list[Clusters]:
        """Each partition's clusters, largest first."""
        found = labelled(self.space, self.raw, labels := self.merges.cut(k, self.bounds))
        if len(self.bounds) > 2:
            return each_ranked(found, labels, self.bounds)
        return [found._replace(chart_data=found.chart_data._replace(hierarchy=self.chart_data)).ranked()]


def merge_partitions(features: Features, options: Options, standardises: bool | Array) -> PartitionResults:
    """Small partitions share an `Agglomeration`. Sorted rows give one result whatever order they came in."""
    source, fields = features.source, features.fields
    is_gower = options["DISTANCE"] == "GOWER"
    is_category = [is_gower and not field.type.is_number for field in fields]
    _check_size(largest_partition(features, is_category, is_gower, enough=MOST_ROWS + 1))
    partitions, rows = read_partitioned(source, as_input(fields, is_category), features.rows(), "ALL ASC")
    pairs = zip(rows.table.columns, is_category, strict=True)
    categories = [sorted_categories(column) if flag else None for column, flag in pairs]
    categories += [None] * (sum(widths_of(fields)) - len(fields))
    job = source.context.job
    raw, complete, problems = read_points(job, rows.table.columns, categories, is_gower)
    bounds = bounds_of_kept(complete, partitions.bounds)
    sizes = np.diff(bounds)
    _check_size(sizes.max(initial=0))

    def merge(task: slice) -> Agglomeration:
        own = bounds[task.start : task.stop + 1]
        return _merge(job, categories, options, standardises, raw[own[0] : own[-1]], own - own[0])

    tasks = in_tasks(sizes + sizes**2 // _DISTANCES_PER_ROW)
    return PartitionResults(partitions, job.each("clustering", merge, tasks), problems)


def _merge(
    job: Job,
    categories: Sequence[pa.Array | None],
    options: Options,
    standardises: bool | Array,
    raw: Array,
    bounds: Array,
) -> Agglomeration:
    from mql.kernels.clusters.linkage import merge_all
    from mql.kernels.clusters.sampling import in_value_order, sorted_within

    metric = Metric[options["DISTANCE"]]
    if np.isnan(raw).any():  # SQL has sorted a NULL, a NaN and an infinity apart, but all are gaps.
        raw = raw[sorted_within(raw, np.arange(len(raw)), bounds)]
    space = space_of(raw, categories, metric, standardises, bounds if len(bounds) > 2 else None)
    starts, clean = np.repeat(bounds[:-1], np.diff(bounds)), space.without_rounding(raw)
    # The order settles ties, so rounding errors must have no say in it.
    order, rounded = np.arange(len(raw)), np.flatnonzero(((clean != raw) & ~np.isnan(raw)).any(axis=1))
    for part in np.unique(np.searchsorted(bounds, rounded, side="right")).tolist():
        own = slice(bounds[part - 1], bounds[part])
        order[own] = own.start + in_value_order(clean[own])
    merges = merge_all(
        job, space.scaled(raw[order]), bounds, order - starts, Linkage[options["LINKAGE"]], space.measure
    )
    return Agglomeration(raw, bounds, space, merges)


def _check_size(rows: int) -> None:
    if rows > MOST_ROWS:
        message = f"HIERARCHICAL takes at most {MOST_ROWS:,} rows, and there are more"
        raise Error(message, "use BIRCH, or add WITH SAMPLE COUNT 5000", code="limit")

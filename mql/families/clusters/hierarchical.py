"""USING HIERARCHICAL: agglomerative clustering, which needs all of a partition's rows at once."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.options import Options
from mql.data.plans import most_rows
from mql.data.query import Query
from mql.errors import Error
from mql.families.clusters.charts import HierarchyChartData
from mql.families.clusters.clustering import Clusters, labelled
from mql.families.clusters.passes import PartitionResults, complete_bounds, read_points
from mql.families.clusters.space import (
    Space,
    as_input,
    in_original_terms,
    order_without_rounding,
    sorted_categories,
    space_of,
)
from mql.inputs.features import Features
from mql.inputs.partitions import read_partitioned
from mql.kernels.clusters.model import Linkage, Metric
from mql.kernels.job import Array, Job

if TYPE_CHECKING:
    from mql.kernels.clusters.linkage import Merges

MOST_ROWS = 20_000


class Agglomeration(NamedTuple):
    raw: Array
    space: Space
    merges: "Merges | None"

    @property
    def chart_data(self) -> HierarchyChartData | None:
        return self.merges and HierarchyChartData(
            self.merges, partial(in_original_terms, self.raw, self.space.categories)
        )

    def cut(self, k: int) -> Clusters:
        labels = self.merges.cut(k) if self.merges else np.zeros(len(self.raw), np.int64)
        found = labelled(self.space, self.raw, labels)
        return found._replace(chart_data=found.chart_data._replace(hierarchy=self.chart_data))


def merge_partitions(features: Features, options: Options) -> PartitionResults:
    """Sorted rows give one result whatever order they came in."""
    source, fields = features.source, features.fields
    is_category = [options["DISTANCE"] == "GOWER" and not field.type.is_number for field in fields]
    _count_first(features, is_category)
    partitions, rows = read_partitioned(source, as_input(fields, is_category), features.rows(), "ALL ASC")
    pairs = zip(rows.table.columns, is_category, strict=True)
    categories = [sorted_categories(column) if flag else None for column, flag in pairs]
    job = source.context.job
    raw, complete, problems = read_points(job, rows.table.columns, categories)
    parts = [raw[start:stop] for start, stop in pairwise(complete_bounds(partitions, complete).tolist())]
    return PartitionResults(
        partitions, job.each("clustering", partial(_merge, job, categories, options), parts), problems
    )


def _merge(job: Job, categories: Sequence[pa.Array | None], options: Options, raw: Array) -> Agglomeration:
    from mql.kernels.clusters.linkage import merge_all

    _check_size(len(raw))
    space = space_of(raw, categories, Metric[options["DISTANCE"]], options["SCALE"] == "STANDARD")
    if len(raw) < 2:
        return Agglomeration(raw, space, None)
    order = order_without_rounding(space, raw)  # The order settles ties.
    merges = merge_all(job, space.scaled(raw[order]), Linkage[options["LINKAGE"]], space.measure)
    numbers = np.append(order, np.arange(len(raw), 2 * len(raw)))
    firsts, seconds = np.sort([numbers[merges.firsts], numbers[merges.seconds]], axis=0)
    return Agglomeration(raw, space, merges._replace(firsts=firsts, seconds=seconds))


def _count_first(features: Features, is_category: Sequence[bool]) -> None:
    """So that too many rows are refused before they are read into memory."""
    database, keys = features.source.context.database, features.source.partition.fields("part")
    tests = (
        f"{field.alias} IS NOT NULL" if flag else f"isfinite({field.alias}::DOUBLE)"
        for field, flag in zip(features.fields, is_category, strict=True)
    )
    rows = Query("FROM ", features.rows(), f" WHERE {' AND '.join(tests)}")
    if most_rows(database, rows) > 1:  # A stream that can be read only once is expected to have one row.
        by = ", ".join(key.alias for key in keys)
        counted = Query(rows, f") GROUP BY {by}") if keys else Query(rows, f" LIMIT {MOST_ROWS + 1})")
        _check_size(database.fetch("SELECT coalesce(max(n), 0) FROM (SELECT count(*) AS n FROM (", counted, ")")[0][0])


def _check_size(rows: int) -> None:
    if rows > MOST_ROWS:
        message = f"HIERARCHICAL takes at most {MOST_ROWS:,} rows, and there are more"
        raise Error(message, "use BIRCH, or add WITH SAMPLE COUNT 5000")

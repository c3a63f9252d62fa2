"""Stored clusters: their tables, and how they label and judge new rows."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, from_texts, lists_of, rows_as_lists, to_numpy, whole
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column
from mql.errors import Error
from mql.kernels.clusters.model import Metric
from mql.kernels.job import Array
from mql.plan.context import Context
from mql.plan.features import Features
from mql.plan.models import Use, refuse_regrouping
from mql.plan.options import Options
from mql.plan.partitions import pass_on, read_partitioned, with_partition_keys
from mql.plan.scenes import ClusterScene, spread
from mql.plan.source import Source
from mql.statements.clusters.methods import Clusters
from mql.statements.clusters.space import (
    SILHOUETTE_ROWS,
    Space,
    as_input,
    note_incomplete,
    raw_points,
    silhouette_sample,
)
from mql.syntax.tree import Command
from mql.wording import listing

_SETTINGS = [Column("select_list", VARCHAR), Column("distance", VARCHAR)]
_FEATURES = [
    Column("name", VARCHAR),
    Column("origin", DOUBLE),
    Column("unit", DOUBLE),
    Column("categories", VARCHAR.list_of()),
]
_POINTS = [Column("cluster", BIGINT), Column("point", DOUBLE.list_of())]
_PREDICTION = [Column("cluster", BIGINT), Column("distance", DOUBLE)]
_EVALUATION = [Column("count", BIGINT), Column("inertia", DOUBLE), Column("silhouette", DOUBLE)]


def model_parts(clusters: Clusters, names: Sequence[str], select_list: str) -> dict[str, Rows]:
    space = clusters.space
    categories = pa.concat_arrays(
        [pa.nulls(1, pa.list_(pa.string())) if values is None else lists_of([values]) for values in space.categories]
    )
    return {
        "settings": Rows.of(_SETTINGS, [from_texts([select_list]), from_texts([space.metric.name])]),
        "features": Rows.of(
            _FEATURES, [from_texts(names), from_numpy(space.origins), from_numpy(space.units), categories]
        ),
        "centres": _point_rows(np.arange(len(clusters.centres)), space.scaled(clusters.centres)),
        "anchors": _point_rows(clusters.anchor_clusters, clusters.anchors),
    }


def _point_rows(clusters: Array, points: Array) -> Rows:
    return Rows.of(_POINTS, [from_numpy(clusters + 1), rows_as_lists(points)])


def _points(rows: Rows) -> tuple[Array, Array]:
    return to_numpy(rows.table["cluster"]) - 1, to_numpy(pc.list_flatten(rows.table["point"])).reshape(len(rows), -1)


class _Placed(NamedTuple):
    complete: Array  # For every row. The others are for the complete rows alone.
    points: Array
    labels: Array
    distances: Array


class ClusterModel:
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None:
        self._context = context
        ((self._select_list, distance),) = part("settings").tuples()
        features = part("features").table
        self._names = features["name"].to_pylist()
        categories = [values.values if values.is_valid else None for values in whole(features["categories"])]
        self._space = Space(Metric[distance], categories, to_numpy(features["origin"]), to_numpy(features["unit"]))
        self._centres = _points(part("centres"))[1]
        self._anchor_clusters, self._anchors = _points(part("anchors"))
        self._keeps_members = method == "hierarchical"

    @property
    def scene(self) -> ClusterScene:
        some = spread(len(self._anchors) * self._keeps_members)
        return ClusterScene(self._space.units, self._space.unscaled(self._anchors[some]), self._anchor_clusters[some])

    def predict(self, source: Source, command: Command, options: Options) -> Use:
        features, inputs = self._inputs(source, command)
        everything, kept, columns = pass_on(source, _PREDICTION)

        def run() -> Rows:
            selected = ", ".join([*(field.alias for field in (*source.partition.fields("part"), *kept)), inputs])
            found = self._context.database.run(
                f"SELECT {selected} FROM ", features.rows(source=everything)
            ).table.columns
            placed = self._place(found[-len(self._names) :])
            note_incomplete(self._context, len(placed.complete) - len(placed.labels), "gave no cluster to")
            clusters, distances = np.zeros(len(placed.complete), np.int64), np.zeros(len(placed.complete))
            clusters[placed.complete], distances[placed.complete] = placed.labels + 1, placed.distances
            added = [from_numpy(array, placed.complete) for array in (clusters, distances)]
            return Rows.of(columns, [*found[: -len(self._names)], *added])

        return Use(columns, run)

    def evaluate(self, source: Source, command: Command) -> Use:
        features, inputs = self._inputs(source, command)
        context, columns = self._context, with_partition_keys(source, _EVALUATION)

        def run() -> Rows:
            partitions, rows = read_partitioned(source, inputs, features.rows(), "ALL ASC")
            placed = self._place(rows.table.columns)
            note_incomplete(context, len(rows) - len(placed.labels))
            ends = np.append(0, np.cumsum(placed.complete))[partitions.bounds].tolist()
            judged = context.job.each(
                "scoring clusters", lambda part: self._judge(placed, slice(*part)), list(pairwise(ends))
            )
            return partitions.gather(source, columns, judged)

        return Use(columns, run)

    def _judge(self, placed: _Placed, part: slice) -> list[pa.Array]:
        from mql.kernels.clusters.distances import silhouette

        points, labels = placed.points[part], placed.labels[part]
        sample = silhouette_sample(len(points), seed=0)
        if len(sample) < len(points):
            self._context.note(f"the silhouette is that of a sample of {SILHOUETTE_ROWS:,} rows")
        score = silhouette(self._context.job, points[sample], labels[sample], self._space.measure)
        figures = [from_numpy(np.array([figure])) for figure in (len(labels), (placed.distances[part] ** 2).sum())]
        return [*figures, from_numpy(np.array([score or 0.0]), np.array([score is not None]))]

    def _inputs(self, source: Source, command: Command) -> tuple[Features, str]:
        refuse_regrouping(command, "a model of clusters")
        features, is_category = Features.recall(source, self._select_list, self._names), self._space.measure.is_category
        for field, category in zip(features.fields, is_category, strict=True):
            if not (category or field.type.is_number or field.type.id in ("boolean", "null")):
                raise Error(f"{field.name} is {field.type.sql} here, and the model needs a number", "cast it in FROM")
        return features, as_input(features.fields, is_category.tolist())

    def _place(self, columns: Sequence[pa.ChunkedArray]) -> _Placed:
        from mql.kernels.clusters.distances import nearest, paired

        space = self._space
        raw, complete = raw_points(columns, space.categories)
        for name, column, known in zip(self._names, columns, space.categories, strict=True):
            if known is not None and len(
                unseen := column.filter(pc.invert(pc.is_in(column, value_set=known))).drop_null()
            ):
                values = listing(pc.unique(unseen)[:6].to_pylist(), most=5)
                self._context.note(f"the model has not seen {values} in {name}; they count as unlike every value")
        points = space.scaled(raw)
        labels = self._anchor_clusters[nearest(self._context.job, points, self._anchors, space.measure)]
        return _Placed(complete, points, labels, paired(points, self._centres[labels], space.measure))

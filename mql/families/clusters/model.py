"""Stored clusters: their tables, how they assign new rows, and how well those fit."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.context import Context
from mql.binder.options import Options
from mql.charts.table import spread
from mql.data.arrow import from_numpy, from_texts, lists_of, rows_as_lists, to_numpy, whole
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column
from mql.data.untrusted_sql import check_expressions
from mql.errors import Error
from mql.families.clusters.charts import ClusterChartData
from mql.families.clusters.clustering import Clusters
from mql.families.clusters.passes import Block, Pass, Passes, Together, pairwise_merge, run_method, sorted_rows
from mql.families.clusters.portable import nearest_sql
from mql.families.clusters.space import SILHOUETTE_ROWS, InputProblems, Space, as_input, raw_points
from mql.families.clusters.spec import BY_DENSITY
from mql.inputs.features import Features
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Field, Source
from mql.inputs.vectors import LONGEST, Shape, array_type, for_model, widths_of
from mql.kernels.bounds import bounds_of_kept, owners_of, sums_between
from mql.kernels.clusters.model import Metric
from mql.kernels.job import Array, Job
from mql.mining.checking import are_distinct, are_places, require, require_columns
from mql.mining.models import BoundModel, refuse_regrouping, streamed
from mql.syntax.tree import Command

if TYPE_CHECKING:
    from mql.kernels.clusters.density import Anchors

_SETTINGS = [Column("select_list", VARCHAR), Column("distance", VARCHAR)]
_FEATURES = [
    Column("name", VARCHAR),
    Column("origin", DOUBLE),
    Column("unit", DOUBLE),
    Column("categories", VARCHAR.list_of()),
]
# A further column of the features, if some are vectors. It counts a vector's numbers from 1, and is 0 for the others.
_POSITION = Column("position", BIGINT)
_POINTS = [Column("cluster", BIGINT), Column("point", DOUBLE.list_of())]
_REACHES = [Column("cluster", BIGINT), Column("reach", DOUBLE)]
PREDICTION = [Column("cluster", BIGINT), Column("distance", DOUBLE)]
_EVALUATION = [Column("count", BIGINT), Column("inertia", DOUBLE), Column("silhouette", DOUBLE)]
# Partitions of up to so many rows, and so many numbers, are scored together. One thread scores each of those.
_MOST_ROWS_TOGETHER, _MOST_NUMBERS_TOGETHER = 2000, 1 << 15
# Where there are not two clusters, as `silhouette_of_each` has it.
_NO_SILHOUETTE = -math.inf


def model_parts(clusters: Clusters, fields: Sequence[Field], select_list: str) -> dict[str, Rows]:
    space = clusters.space
    categories = pa.concat_arrays(
        [pa.nulls(1, pa.list_(pa.string())) if values is None else lists_of([values]) for values in space.categories]
    )
    names = from_texts([field.name for field in fields]).take(
        from_numpy(np.repeat(range(len(fields)), widths_of(fields)))
    )
    columns, features = _FEATURES, [names, from_numpy(space.origins), from_numpy(space.units), categories]
    if any(sizes := [field.type.size for field in fields]):
        columns, features = [*columns, _POSITION], [*features, from_numpy(_positions(sizes))]
    centres = clusters.centres[: len(clusters.centres) - clusters.has_noise]
    parts = {
        "settings": Rows.of(_SETTINGS, [from_texts([select_list]), from_texts([space.metric.name])]),
        "features": Rows.of(columns, features),
        "centres": _point_rows(np.arange(len(centres)), space.scaled(centres)),
        "anchors": _point_rows(clusters.anchor_clusters, clusters.anchors),
    }
    if clusters.reaches is not None:
        parts["reaches"] = Rows.of(_REACHES, [from_numpy(np.arange(len(centres)) + 1), from_numpy(clusters.reaches)])
    return parts


def _positions(sizes: Sequence[int]) -> Array:
    return np.concatenate([np.arange(1, size + 1) if size else [0] for size in sizes])


def _point_rows(clusters: Array, points: Array) -> Rows:
    return Rows.of(_POINTS, [from_numpy(clusters + 1), rows_as_lists(points)])


def _points(rows: Rows, width: int) -> tuple[Array, Array]:
    values = to_numpy(pc.list_flatten(rows.table["point"]))
    return to_numpy(rows.table["cluster"]) - 1, values.reshape(len(rows), -1 if len(rows) else width)


class ClusterModel:
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None:
        self._context, self._job, self._part = context, context.job, part
        ((self._select_list, distance),) = part("settings").tuples()
        features = part("features").table
        self._has_vectors = _POSITION.name in features.column_names
        self._positions = to_numpy(features[_POSITION.name]) if self._has_vectors else np.zeros(len(features), int)
        lasts = np.flatnonzero(np.append(self._positions[1:], 0) <= 1)
        self._names = features["name"].take(from_numpy(lasts)).to_pylist()
        self._shapes: list[Shape] = [(size,) if size else () for size in self._positions[lasts].tolist()]
        categories = [values.values if values.is_valid else None for values in whole(features["categories"])]
        self._space = Space(Metric[distance], categories, to_numpy(features["origin"]), to_numpy(features["unit"]))
        self._anchor_clusters, self._anchors = _points(part("anchors"), len(features))
        self._centres = _points(part("centres"), len(features))[1]
        self._reaches = to_numpy(part("reaches").table["reach"]) if method.upper() in BY_DENSITY else None
        self.oddities = InputProblems.none(len(self._names))
        self._keeps_members = method == "hierarchical" or self._reaches is not None

    @cached_property
    def _assigner(self) -> "Assigner":
        """Made on first use, since no kernel may run on a model that is still to be checked."""
        assigner = Assigner(self._space, self._centres, self._anchors, self._anchor_clusters)
        if self._reaches is None:
            return assigner
        from mql.kernels.clusters.density import Anchors

        return assigner._replace(dense=Anchors.of(self._job, self._anchors, self._anchor_clusters, self._reaches))

    def check(self) -> None:
        part, space, centres = self._part, self._space, self._centres
        require_columns(part("settings"), _SETTINGS, "the settings")
        columns = [*_FEATURES, _POSITION] if self._has_vectors else _FEATURES
        require_columns(part("features"), columns, "the features", may_be_null=["categories"])
        require(are_places(self._positions, LONGEST + 1), "the features")
        require(sum(map(math.prod, self._shapes)) == len(self._positions), "the features")
        require(not (self._has_vectors and space.measure.is_category.any()), "the features")
        check_expressions([self._select_list], len(self._names))
        require([values is None or are_distinct(values) for values in space.categories], "the categories")
        require((np.abs(space.origins) < 1e150) & (space.units > 0) & (space.units < 1e150), "the features")
        for name, points in (("centres", centres), ("anchors", self._anchors)):
            require_columns(part(name), _POINTS, f"the {name}")
            require(to_numpy(pc.list_value_length(part(name).table["point"])) == len(self._positions), f"the {name}")
            require(np.isfinite((np.nansum if space.keeps_gaps else np.sum)(np.square(points))), f"the {name}")
        if self._reaches is None:
            require(len(centres), "the centres")
            require(len(self._anchors) and are_places(self._anchor_clusters, len(centres)), "the anchors")
            return
        # Noise has anchors but no centre, and may be all that there is.
        require(are_places(self._anchor_clusters + 1, len(centres) + 1), "the anchors")
        require(space.metric == Metric.EUCLIDEAN and not space.measure.is_category.any(), "the settings")
        require_columns(part("reaches"), _REACHES, "the reaches")
        require(len(self._reaches) == len(centres) and (self._reaches >= 0).all(), "the reaches")

    @property
    def chart_data(self) -> ClusterChartData:
        some = spread(len(self._anchors) if self._keeps_members else 0)
        members, labels = self._space.unscaled(self._anchors[some]), self._anchor_clusters[some]
        return ClusterChartData(self._space.units, members, labels, is_by_density=self._reaches is not None)

    def sql(self) -> str | None:
        """None for a model that predicts by the nearest of all its rows, or of as many summaries of them."""
        if self._has_vectors:
            raise Error(
                "a model of vectors has no SQL, since other databases have no lists", "use PREDICT", code="unsupported"
            )
        if self._keeps_members or len(self._anchors) > len(self._centres):
            return None
        return nearest_sql(self._select_list, self._space, self._anchors, self._anchor_clusters)

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel:
        return self.label(self._recall(source, command))

    def label(self, features: Features) -> BoundModel:
        """Their source's rows, with their clusters."""
        inputs = self._inputs(features)
        return streamed(
            features,
            PREDICTION,
            lambda: f"{self._function()}(row({', '.join(inputs)}))",
            lambda answer: [f"{answer}.{name}" for name, _ in PREDICTION],
        )

    def evaluate(self, source: Source, command: Command) -> BoundModel:
        inputs = self._inputs(features := self._recall(source, command))
        context, columns = self._context, with_partition_keys(source, _EVALUATION)

        def run() -> Rows:
            most_rows = min(_MOST_ROWS_TOGETHER, _MOST_NUMBERS_TOGETHER // len(self._space.categories))
            partitions, scores, problems, _ = run_method(
                features,
                self._space.categories,
                self._assigner.evaluate,
                together=Together(most_rows, self._assigner.evaluate_each),
                inputs=inputs,
                keeps_gaps=self._space.keeps_gaps,
            )
            for note in problems.notes(self._names, keeps_gaps=self._space.keeps_gaps):
                context.note(note)
            if not scores:
                return context.database.no_rows(columns)
            sizes, inertias, silhouettes = map(np.array, zip(*scores, strict=True))
            if sizes.max() > SILHOUETTE_ROWS:
                context.note(f"the silhouette is that of a sample of {SILHOUETTE_ROWS:,} rows")
            figures = from_numpy(sizes), from_numpy(inertias), from_numpy(silhouettes, silhouettes != _NO_SILHOUETTE)
            return Rows.of(columns, [*partitions.lead([1] * len(scores)), *figures])

        return BoundModel(columns, run)

    def _recall(self, source: Source, command: Command) -> Features:
        refuse_regrouping(command, "a model of clusters")
        return Features.recall(source, self._select_list, self._names)

    def _inputs(self, features: Features) -> list[str]:
        inputs, is_category = [], self._space.measure.is_category
        for field, category, shape in zip(features.fields, is_category, self._shapes, strict=False):
            if not (shape or category or field.type.is_number or field.type.id in ("boolean", "null")):
                raise Error(f"{field.name} is {field.type.sql} here, and the model needs a number", "cast it in FROM")
            inputs.append(for_model(field, shape) if shape else as_input([field], [category]))
        return inputs

    def _function(self) -> str:
        """The name of a SQL function from the inputs to the predictions."""
        assigner = self._assigner

        def work(*columns: pa.ChunkedArray) -> pa.Array:
            return pa.StructArray.from_arrays(
                self._predictions(assigner, columns), [column.name for column in PREDICTION]
            )

        pairs = zip(self._space.categories, self._shapes, strict=False)
        kinds = [array_type(shape) if values is None else "VARCHAR" for values, shape in pairs]
        result = f"STRUCT({', '.join(f'{name} {kind.sql}' for name, kind in PREDICTION)})"
        return self._context.workspace.enter_context(self._context.database.function(work, kinds, result))

    def _predictions(self, assigner: "Assigner", columns: Sequence[pa.ChunkedArray]) -> list[pa.Array]:
        raw, complete = raw_points(columns, self._space.categories, self._space.keeps_gaps)
        self.note_oddities(InputProblems.of(columns, self._space.categories, len(raw)))
        clusters, distances = np.zeros(len(complete), np.int64), np.zeros(len(complete))
        clusters[complete], distances[complete] = assigner.assign(self._job, raw)
        return [from_numpy(clusters + 1, complete), from_numpy(distances, complete & (clusters >= 0))]

    def note_oddities(self, problems: InputProblems) -> None:
        earlier, self.oddities = self.oddities, self.oddities.merged(problems)
        self._context.revise_notes(
            *(
                each.notes(self._names, is_streamed=True, keeps_gaps=self._space.keeps_gaps)
                for each in (earlier, self.oddities)
            )
        )


class ClusterScores(NamedTuple):
    rows: int
    inertia: float
    silhouette: float


class Assigner(NamedTuple):
    """The part of a model that gives rows their clusters. It can travel to an executor."""

    space: Space
    centres: Array
    anchors: Array
    anchor_clusters: Array
    # For clusters by density.
    dense: "Anchors | None" = None

    def assign(self, job: Job, raw: Array) -> tuple[Array, Array]:
        """Each row's cluster, and its distance from that one's centre. Noise has -1 and 0."""
        from mql.kernels.clusters.distances import nearest, paired

        points, measure = self.space.scaled(raw), self.space.measure
        if self.dense is None:
            labels = self.anchor_clusters[nearest(job, points, self.anchors, measure)]
            return labels, paired(points, self.centres[labels], measure)
        labels, distances = self.dense.assign(job, points), np.zeros(len(points))
        distances[labels >= 0] = paired(points[labels >= 0], self.centres[labels[labels >= 0]], measure)
        return labels, distances

    def evaluate(self, job: Job, size: int, can_stream: bool) -> Passes[ClusterScores]:
        from mql.kernels.clusters.distances import silhouette

        if size <= SILHOUETTE_ROWS:
            rows = yield from sorted_rows()
            inertia = float((self.assign(job, rows)[1] ** 2).sum())
        else:
            rows, inertia = yield from self._sample_and_inertia()
        labels = self.assign(job, rows)[0]
        rows, labels = rows[labels >= 0], labels[labels >= 0]
        score = silhouette(job, self.space.scaled(rows), labels, self.space.measure)
        return ClusterScores(size, inertia, _NO_SILHOUETTE if score is None else score)

    def evaluate_each(self, job: Job, raw: Array, bounds: Array) -> list[ClusterScores]:
        """As `evaluate` to the last digit, for small partitions that lie end to end."""
        from mql.kernels.clusters.choosing_each import silhouette_of_each
        from mql.kernels.clusters.sampling import sorted_within

        rows = raw[sorted_within(raw, np.arange(len(raw)), bounds)]
        labels, distances = self.assign(job, rows)
        kept = labels >= 0
        own = np.unique((owners_of(bounds) * len(self.centres) + labels)[kept], return_inverse=True)[1]
        scores = silhouette_of_each(
            self.space.scaled(rows[kept]), bounds_of_kept(kept, bounds), own, self.space.measure
        )
        inertias = sums_between(distances**2, bounds)
        return list(map(ClusterScores, np.diff(bounds).tolist(), inertias.tolist(), scores.tolist()))

    def _sample_and_inertia(self) -> Passes[tuple[Array, float]]:
        from mql.families.clusters.kmeans import HashSampler, hashes_in
        from mql.kernels.clusters.sampling import PrioritySample, sketch_of, without_noise
        from mql.kernels.sums import Sums

        def measure(job: Job, block: Block) -> tuple[Sums, Array]:
            def own(_: int, raw: Array) -> Sums:
                return Sums.of(self.assign(job, raw)[1][:, None] ** 2, np.zeros(len(raw), np.int32), 1)

            return reduce(Sums.merged, block.map(job, "scoring clusters", own)), sketch_of(hashes_in(job, block, 0))

        squares, sketch = yield Pass("scoring clusters", measure, pairwise_merge(Sums.merged, add))
        sampler = HashSampler(0, without_noise(sketch))
        sample = yield Pass(
            "sampling", lambda job, block: sampler.sample(job, block, SILHOUETTE_ROWS), PrioritySample.merged
        )
        return sample.rows(), squares.over(np.ones(1, int)).item()

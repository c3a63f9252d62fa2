"""MINE CLUSTERS."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import from_numpy
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import DOUBLE, VARCHAR, Column, SqlType
from mql.errors import Caution, Error
from mql.families.clusters.clustering import NOT_ROUND, Clusters, ClusterSettings
from mql.families.clusters.hierarchical import Agglomeration, merge_partitions
from mql.families.clusters.model import PREDICTION, ClusterModel, model_parts
from mql.families.clusters.passes import PartitionResults, Passes, run_method
from mql.families.clusters.positions import centre_columns
from mql.families.clusters.spec import BY_DENSITY, CLUSTER_COLUMNS, CLUSTER_OPTIONS, MERGE_COLUMNS, METHODS
from mql.inputs.features import Features
from mql.inputs.partitions import Partitions, pass_on, with_partition_keys
from mql.inputs.source import Field, Source, beside
from mql.inputs.vectors import is_vector, widths_of
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.mining.models import BoundModel, Fitted
from mql.syntax.tree import Command
from mql.wording import counted, listing

# BIRCH's memory must not grow with the rows, even to tell identifiers.
_BIRCH_LOOKS_AT = 20_000

# A few remote rows give the best silhouette by themselves, whatever groups the others form.
_NEARLY_ALL = 0.99
_LOPSIDED = (
    f"one cluster has over {_NEARLY_ALL:.0%} of the rows, and may hide groups; "
    "leave out the remote rows with WHERE, take logarithms of skewed columns, or try USING HDBSCAN"
)
_NO_FIT = f"no number of clusters fits well; {NOT_ROUND}"


class MineClusters:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._command, self._options, self._context = command, options, context
        self._method = options.method or METHODS[0]
        self._check_options()
        self._lists_merges = self._method == "HIERARCHICAL" and options["K"] is None
        source = Source.of(command, options, context)
        if self._method in ("HIERARCHICAL", *BY_DENSITY):
            hint = "use BIRCH or KMEANS, or collect a sample yourself: register(name, frame.limit(5000).toArrow())"
            source.placement.require_local(
                f"{self._method} cannot run on Spark, since it needs all the rows at once", hint
            )
        look_at = _BIRCH_LOOKS_AT if self._method == "BIRCH" else None
        self._features = Features.choose(
            source, command.parts("of"), self._suits, look_at, wants_measures=self._method in BY_DENSITY
        )
        if not command.parts("of") and (vector := next((one for one in source.columns if is_vector(one.type)), None)):
            context.note(f"the list {vector.name} is not used; to cluster it as a vector, name it with OF")
        self.chart_data: object = None
        self._names = [field.name for field in self._features.fields]
        centre = [Column(name, self._centre_type(name, kind)) for name, kind in self._features.columns]
        own = (
            list(MERGE_COLUMNS) if self._lists_merges else [*CLUSTER_COLUMNS, *beside(centre, CLUSTER_COLUMNS, context)]
        )
        self.columns = with_partition_keys(source, own)
        self._result_clauses = ResultClauses(command, context, self.columns)

        given = " ".join(f"{name} {options[name]}" for name in options.spans)
        scale = "standardised" if options["SCALE"] == "STANDARD" else "as they are"
        if self._spares_vectors:
            are_all = all(kind.is_list for _, kind in centre)
            scale = "as they are" if are_all else "standardised but for the vectors"
        self._reading = context.step(
            "points", f"{listing(name for name, _ in centre)} from {source.description}, {scale}", unit="point"
        )
        self._step = context.step("cluster", f"{self._method} {given}".strip(), method=self._method)
        self._result_clauses.explain()

    @property
    def _spares_vectors(self) -> bool:
        """A vector's numbers share one unit, so they are standardised only if SCALE asks for it."""
        return (
            self._features.has_vectors and self._options["SCALE"] == "STANDARD" and "SCALE" not in self._options.spans
        )

    def _standardises(self) -> bool | Array:
        fields = self._features.fields
        if not self._spares_vectors:
            return bool(self._options["SCALE"] == "STANDARD")
        flags = [not field.type.is_list for field in fields]
        return any(flags) and np.repeat(flags, widths_of(fields))

    def run(self) -> Rows:
        return self._mine()[0]

    def fit(self) -> Fitted:
        return self._fit(is_stored=True)

    def _fit(self, is_stored: bool) -> Fitted:
        if self._lists_merges:
            raise Error("a model needs clusters, and without K there are only merges", "add WITH K and a number")
        select_list = self._features.select_list() if is_stored else ""
        result, (_, (clusters,), problems, _) = self._mine()
        if not len(clusters.counts):
            if blank := problems.blank(self._names):
                raise Error(f"no row has a value in {blank}", "leave that out with OF, or fill it")
            raise Error(
                "there are no complete rows to learn from", "check FROM and WHERE, or leave out columns with NULLs"
            )
        return Fitted(self._method.lower(), result, model_parts(clusters, self._features.fields, select_list))

    def predict_own_rows(self, command: Command, options: Options) -> BoundModel:
        """As a stored model of these clusters would."""
        source = self._features.source
        if clause := self._command.clauses.get("partition_by"):
            hint = "label the rows of each with WHERE, and join the results with UNION ALL"
            raise Error("PREDICT cannot label the clusters of several partitions", hint, clause.span)

        def query(place: str) -> Query:
            method, _, parts = self._fit(is_stored=False)
            bound = ClusterModel(method, parts.__getitem__, self._context).label(self._features)
            assert bound.query
            return bound.query(place)

        return BoundModel(pass_on(source, PREDICTION).columns, query=query)

    def _check_options(self) -> None:
        options = self._options
        if option := options.misplaced(CLUSTER_OPTIONS, self._method):
            advice = "leave it out, or write" if self._method in BY_DENSITY else "add"
            hint = f"{advice} USING {option.methods[0]}"
            raise Error(f"{option.name} is not an option of {self._method}", hint, options.spans[option.name])
        # Centring would change every angle.
        options["SCALE"] = options["SCALE"] or ("NONE" if options["DISTANCE"] == "COSINE" else "STANDARD")
        euclidean = options["DISTANCE"] == "EUCLIDEAN"
        options["LINKAGE"] = options["LINKAGE"] or ("WARD" if euclidean else "AVERAGE")
        if options["LINKAGE"] == "WARD" and not euclidean:
            raise Error("WARD needs the EUCLIDEAN distance", "write LINKAGE AVERAGE", options.spans["LINKAGE"])
        if self._method == "BIRCH" and (options["K"] or 0) > options["MAXCLUSTERS"]:
            raise Error(
                f"K is more than MAXCLUSTERS, which is {options['MAXCLUSTERS']:,}",
                "raise MAXCLUSTERS",
                options.spans["K"],
            )

    def _suits(self, kind: SqlType) -> bool:
        return kind.is_number or (self._options["DISTANCE"] == "GOWER" and (kind.is_text or kind.id == "boolean"))

    def _centre_type(self, name: str, kind: SqlType) -> SqlType:
        if self._suits(kind):
            return DOUBLE if kind.is_number else VARCHAR
        if kind.id in ("boolean", "null"):
            return DOUBLE
        if is_vector(kind, may_have_channels=True):
            if not is_vector(kind):
                raise Error(f"{name} has several channels, and clusters take vectors", f"write OF flatten({name})")
            if self._options["DISTANCE"] == "GOWER":
                raise Error(f"{name} is a vector, which GOWER does not take", "use DISTANCE EUCLIDEAN or COSINE")
            return DOUBLE.list_of()
        ways = f"write OF epoch({name})" if kind.is_time else "text needs USING HIERARCHICAL WITH DISTANCE GOWER"
        ways = f"cast it, as in OF {name}::DOUBLE[] AS {name}" if kind.is_list else ways
        raise Error(f"{name} is {kind.sql}, and clusters are made of numbers", ways)

    def _mine(self) -> tuple[Rows, PartitionResults]:
        context, source = self._context, self._features.source
        with self._step.timed():
            self._features.measure_vectors()
            found = self._find()
            if found.each:
                sizes, arrays = (
                    _merges(found.each) if self._lists_merges else _summaries(found.each, self._features.fields)
                )
                rows = Rows.of(self.columns, [*found.partitions.lead(sizes), *arrays])
            else:
                rows = context.database.no_rows(self.columns)
        self._step.rows = len(rows)
        if found.place:
            self._reading.detail += f", {found.place}"

        notes = found.problems.notes(self._names, keeps_gaps=self._options["DISTANCE"] == "GOWER")
        if blank := found.problems.blank(self._names):
            notes.append(Caution(f"no row has a value in {blank}; leave that out with OF"))
        if not source.partition.columns:
            (only,), k = found.each, self._options["K"] or 0
            self.chart_data = only.chart_data
            if isinstance(only, Clusters):
                self._step.detail += only.detail
                notes += only.notes
                if len(only.counts) < k:
                    notes.append(f"K is {k}, but only {counted(len(only.counts), 'cluster')} can be told apart")
                if self._chooses_k() and _is_lopsided(only):
                    notes.append(Caution(_LOPSIDED))
        elif self._chooses_k():
            notes += _doubts(source, found.partitions, found.each)
        for note in notes:
            context.note(note)
        return self._result_clauses.apply(rows), found

    def _chooses_k(self) -> bool:
        is_told = any(name in self._options.spans for name in ("K", "THRESHOLD", "MAXCLUSTERS"))
        return self._method in ("KMEANS", "BIRCH") and not is_told

    def _find(self) -> PartitionResults:
        features, options, source = self._features, self._options, self._features.source
        if self._method == "HIERARCHICAL":
            found = merge_partitions(features, options, self._standardises())
            if self._lists_merges:
                return found
            return found._replace(each=[own for some in found.each for own in some.cut(options["K"])])

        # These load numba, which EXPLAIN does not need.
        from mql.families.clusters.birch import birch_together, by_birch
        from mql.families.clusters.density import DensitySettings, by_density
        from mql.families.clusters.kmeans import by_kmeans, kmeans_together

        standardises, width = self._standardises(), sum(widths_of(features.fields))
        if self._method in BY_DENSITY:
            figures = options["RADIUS"], options["MINPOINTS"], options["MINSIZE"]
            return by_density(features, DensitySettings(self._method, width, standardises, *figures))
        k, threshold, most_summaries = options["K"], options["THRESHOLD"], options["MAXCLUSTERS"]
        lists_summaries = k is None and not options.spans.keys().isdisjoint(("THRESHOLD", "MAXCLUSTERS"))
        settings = ClusterSettings(width, k, options["SEED"], standardises, threshold, most_summaries, lists_summaries)
        by, is_partitioned = by_birch if self._method == "BIRCH" else by_kmeans, bool(source.partition.columns)

        def method(job: Job, size: int, can_stream: bool) -> Passes[Clusters]:
            clusters = (yield from by(settings, job, size, can_stream)).ranked()
            return clusters.summary_only() if is_partitioned else clusters

        in_bulk = birch_together if self._method == "BIRCH" else kmeans_together
        together = in_bulk(settings) if is_partitioned else None
        return run_method(features, [None] * width, method, self._method == "BIRCH", together)


def _is_lopsided(clusters: Clusters) -> bool:
    counts = clusters.counts.tolist()
    return len(counts) > 1 and bool(max(counts) > _NEARLY_ALL * sum(counts))


def _doubts(source: Source, partitions: Partitions, each: Sequence[Clusters]) -> Iterator[Caution]:
    """One note for all the partitions in which the choice of K is doubtful for one reason."""
    for doubt, flags in ((_NO_FIT, [not one.fits_well for one in each]), (_LOPSIDED, list(map(_is_lopsided, each)))):
        if count := sum(flags):
            others = f" and in {counted(count - 1, 'other partition')}" if count > 1 else ""
            yield Caution(f"where {partitions.named(source, flags.index(True))}{others}, {doubt}")


def _summaries(each: Sequence[Clusters], fields: Sequence[Field]) -> tuple[list[int], list[pa.Array]]:
    """The number of rows for each partition, and the columns of them all."""
    sizes = [len(clusters.counts) for clusters in each]
    counts, radii, centres = map(
        np.concatenate, zip(*((one.counts, one.radii, one.centres) for one in each), strict=True)
    )
    numbers = _numbered(sizes)
    numbers[np.cumsum(sizes)[[clusters.has_noise for clusters in each]] - 1] = 0
    figures = map(from_numpy, (numbers, counts.astype(np.int64), radii))
    return sizes, [*figures, *centre_columns(centres, fields, each[0].space.categories)]


def _merges(each: Sequence[Agglomeration]) -> tuple[list[int], list[pa.Array]]:
    sizes = np.maximum(np.concatenate([np.diff(some.bounds) for some in each]) - 1, 0).tolist()
    firsts, seconds, distances, counts = map(np.concatenate, zip(*(some.merges for some in each), strict=True))
    return sizes, list(map(from_numpy, (_numbered(sizes), firsts + 1, seconds + 1, distances, counts)))


def _numbered(sizes: list[int]) -> Array:
    """From 1 in each partition."""
    return ranges(np.ones(len(sizes), np.int64), np.array(sizes, np.int64))

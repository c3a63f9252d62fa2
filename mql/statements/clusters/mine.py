"""MINE CLUSTERS."""

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column, SqlType
from mql.errors import Error
from mql.plan.context import Context
from mql.plan.features import Features
from mql.plan.finish import Finish
from mql.plan.models import Fitted
from mql.plan.options import Options
from mql.plan.partitions import Partitions, with_partition_keys
from mql.plan.scenes import Scene
from mql.plan.source import Source, beside, read_method
from mql.statements.clusters.methods import (
    Clusters,
    Report,
    by_birch,
    by_hierarchy,
    by_kmeans,
    hierarchy_of,
    merge_rows,
)
from mql.statements.clusters.model import model_parts
from mql.statements.clusters.points import Gaps, Points, read_sorted, stream
from mql.statements.clusters.space import in_original_terms
from mql.syntax.tree import Command
from mql.wording import counted, listing

_METHODS = {"KMEANS": by_kmeans, "BIRCH": by_birch, "HIERARCHICAL": by_hierarchy}
_OWNERS = {"THRESHOLD": "BIRCH", "MAXCLUSTERS": "BIRCH", "LINKAGE": "HIERARCHICAL", "DISTANCE": "HIERARCHICAL"}
_SUMMARY = [Column("cluster", BIGINT), Column("count", BIGINT), Column("radius", DOUBLE)]
_MERGES = [
    *(Column(name, BIGINT) for name in ("step", "first", "second")),
    Column("distance", DOUBLE),
    Column("count", BIGINT),
]
# BIRCH's memory must not grow with the rows, even to tell identifiers.
_BIRCH_LOOKS_AT = 20_000


class MineClusters:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._options, self._context = options, context
        if grouping := command.clauses.get("group_by"):
            hint = "group in a subquery, as in FROM (SELECT avg(x) AS x FROM t GROUP BY k), or use PARTITION BY"
            raise Error("MINE CLUSTERS takes rows as they are, without GROUP BY", hint, grouping.span)
        self._method = read_method(command, list(_METHODS)) or "KMEANS"
        self._check_options()
        self._lists_merges = self._method == "HIERARCHICAL" and options["K"] is None
        source = Source.of(command, options, context)
        look_at = _BIRCH_LOOKS_AT if self._method == "BIRCH" else None
        self._features = Features.choose(source, command.parts("of"), self._suits, look_at)
        self.scene: Scene | None = None
        self._gaps = Gaps(self._features)
        centre = [Column(name, self._centre_type(name, kind)) for name, kind in self._features.columns]
        own = _MERGES if self._lists_merges else [*_SUMMARY, *beside(centre, _SUMMARY, context)]
        self.columns = with_partition_keys(source, own)
        self._finish = Finish(command, context, self.columns)

        given = " ".join(f"{name} {options[name]}" for name in options.spans)
        scale = "standardised" if options["SCALE"] == "STANDARD" else "as they are"
        context.step("points", f"{listing(name for name, _ in centre)} from {source.description}, {scale}")
        self._step = context.step("cluster", f"{self._method} {given}".strip())
        self._finish.explain()

    def run(self) -> Rows:
        return self._mine()[0]

    def fit(self) -> Fitted:
        if self._lists_merges:
            raise Error("a model needs clusters, and without K there are only merges", "add WITH K and a number")
        select_list = self._features.select_list()
        result, (clusters,) = self._mine()
        if not len(clusters.counts):
            if self._gaps.blank:
                raise Error(f"no row has a value in {self._gaps.blank}", "leave that out with OF, or fill it")
            raise Error(
                "there are no complete rows to learn from", "check FROM and WHERE, or leave out columns with NULLs"
            )
        names = [field.name for field in self._features.fields]
        return Fitted(self._method.lower(), result, model_parts(clusters, names, select_list))

    def _check_options(self) -> None:
        options = self._options
        for name, span in options.spans.items():
            if _OWNERS.get(name, self._method) != self._method:
                raise Error(f"{name} is not an option of {self._method}", f"add USING {_OWNERS[name]}", span)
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
        ways = f"write OF epoch({name})" if kind.is_time else "text needs USING HIERARCHICAL WITH DISTANCE GOWER"
        raise Error(f"{name} is {kind.sql}, and clusters are made of numbers", ways)

    def _mine(self) -> tuple[Rows, list[Clusters]]:
        context, source, kept, report = self._context, self._features.source, [], Report()

        def mine(points: Points) -> list[pa.Array]:
            if self._lists_merges:
                return self._merges(points)
            kept.append(clusters := self._clusters(points, Report() if source.partition.columns else report))
            summary = np.arange(1, len(clusters.counts) + 1), clusters.counts.astype(np.int64), clusters.radii
            return [*map(from_numpy, summary), *in_original_terms(clusters.centres, clusters.space.categories)]

        with self._step.timed():
            if self._method == "BIRCH" and not source.partition.columns:
                partitions, parts = Partitions(NO_ROWS, []), [stream(self._features, self._gaps)]
            else:
                partitions, parts = read_sorted(self._features, self._options["DISTANCE"] == "GOWER", self._gaps)
            rows = partitions.gather(source, self.columns, context.job.each("clustering", mine, parts))
        self._step.rows, self._step.detail = len(rows), self._step.detail + report.detail
        for note in report.notes:
            context.note(note)
        return self._finish.apply(rows), kept

    def _clusters(self, points: Points, report: Report) -> Clusters:
        found = _METHODS[self._method](self._context.job, points, self._options, report)
        if len(found.counts) < (self._options["K"] or 0):
            report.notes.append(
                f"K is {self._options['K']}, but only {counted(len(found.counts), 'cluster')} can be told apart"
            )
        order = np.lexsort((*found.centres.T[::-1], -found.counts))
        ranks = np.argsort(order)
        scene = found.scene._replace(labels=ranks[found.scene.labels])
        self._show(scene)
        summary = found.counts[order], found.radii[order], found.centres[order]
        return Clusters(found.space, *summary, found.anchors, ranks[found.anchor_clusters], scene)

    def _show(self, scene: Scene | None) -> None:
        """Partitions have a space each, so no one scene holds for them."""
        if not self._features.source.partition.columns:
            self.scene = scene

    def _merges(self, points: Points) -> list[pa.Array]:
        raw, space, merges = merge_rows(self._context.job, points, self._options)
        self._show(hierarchy_of(raw, space, merges))
        if merges is None:
            return [from_numpy(np.empty(0, np.float64 if kind == DOUBLE else np.int64)) for _, kind in _MERGES]
        steps = np.arange(1, len(merges.counts) + 1)
        return list(map(from_numpy, (steps, merges.firsts + 1, merges.seconds + 1, merges.distances, merges.counts)))

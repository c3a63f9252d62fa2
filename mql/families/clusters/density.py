"""USING DBSCAN and USING HDBSCAN: clusters of any shape, and noise. Both need all of a partition's rows at once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mql.data.query import Query
from mql.families.clusters.clustering import Clusters, labelled, members
from mql.families.clusters.passes import (
    ROWS_TOGETHER,
    PartitionResults,
    Passes,
    Together,
    largest_partition,
    run_method,
    sorted_rows,
)
from mql.families.clusters.space import as_input, space_of
from mql.inputs.features import Features
from mql.kernels.clusters import density
from mql.kernels.clusters.model import Metric
from mql.kernels.clusters.sampling import sorted_within
from mql.kernels.job import Array, Job

DEFAULT_MIN_POINTS = 5
# The working memory for each value, and for each row besides.
_BYTES_A_VALUE, _BYTES_A_ROW = 64, 200


class DensitySettings(NamedTuple):
    method: str
    width: int
    standardises: bool | Array
    radius: float | None
    min_points: int | None
    min_size: int | None


def by_density(features: Features, settings: DensitySettings) -> PartitionResults:
    is_partitioned = bool(features.source.partition.columns)
    hint = f"{settings.method} needs all the rows at once, so add WHERE or WITH SAMPLE, or use KMEANS or BIRCH"
    source, row_bytes = features.source, _BYTES_A_VALUE * settings.width + _BYTES_A_ROW
    no_categories = [False] * len(features.fields)
    values = Query(f"SELECT {as_input(features.fields, no_categories)} FROM ", features.rows())
    if not source.placement.fits(values, growth=row_bytes / (8 * settings.width)):
        source.context.job.check_memory(largest_partition(features, no_categories) * row_bytes, hint)

    def method(job: Job, size: int, _: bool) -> Passes[Clusters]:
        job.check_memory(size * row_bytes, hint)
        raw = (yield from sorted_rows()) if size else np.empty((0, settings.width))
        return _cluster(job, settings, raw, np.array([0, size]), is_partitioned)[0]

    together = Together(ROWS_TOGETHER, partial(_together, settings)) if is_partitioned else None
    found = run_method(features, [None] * settings.width, method, together=together)
    if is_partitioned and any(len(clusters.counts) for clusters in found.each):
        name, given = ("RADIUS", settings.radius) if settings.method == "DBSCAN" else ("MINSIZE", settings.min_size)
        if given is None:
            may_raise = settings.method == "DBSCAN" and settings.min_points is None
            also = f", and more MINPOINTS wherever {DEFAULT_MIN_POINTS} gave many tiny clusters" if may_raise else ""
            features.source.context.note(f"chose a {name} for each partition{also}")
    return found


def _together(settings: DensitySettings, job: Job, raw: Array, bounds: Array) -> list[Clusters]:
    return _cluster(job, settings, raw[sorted_within(raw, np.arange(len(raw)), bounds)], bounds, is_partitioned=True)


def _cluster(job: Job, settings: DensitySettings, raw: Array, bounds: Array, is_partitioned: bool) -> list[Clusters]:
    """The rows are sorted within each partition, so nothing depends on the order in which they came."""
    categories, several = [None] * settings.width, bounds if len(bounds) > 2 else None
    space = job.run(
        "standardising", lambda: space_of(raw, categories, Metric.EUCLIDEAN, settings.standardises, several)
    )
    if not len(raw):
        return [labelled(space, raw, np.empty(0, np.int64))]
    if (clean := space.without_rounding(raw)) is not raw:  # Rounding errors may have kept equal rows apart.
        raw = clean[sorted_within(clean, np.arange(len(raw)), bounds)]
    points = density.DistinctPoints.of(job, space.scaled(raw), bounds)
    (labels, is_anchor, reaches), notes = (_dbscan if settings.method == "DBSCAN" else _hdbscan)(job, settings, points)

    # Each partition's noise is summed up as a cluster is.
    is_noise = labels < 0
    labels = _in_order_met(np.where(is_noise, labels.max() + 1 + points.owners, labels))
    found = job.run("summing up clusters", lambda: labelled(space, raw, np.repeat(labels, points.weights)))
    some = members(labels)
    order = np.lexsort((*found.centres.T[::-1], -found.counts, is_noise[some], points.owners[some]))
    some, counts, radii, centres = some[order], found.counts[order], found.radii[order], found.centres[order]
    if is_partitioned:
        ends = np.searchsorted(points.owners[some], np.arange(len(bounds)))
        space = space.of_points(some[:0])
        rest = found._replace(space=space).summary_only()[4:7]
        pairs = zip(
            map(slice, ends[:-1].tolist(), ends[1:].tolist()), is_noise[some[ends[1:] - 1]].tolist(), strict=True
        )
        return [Clusters(space, counts[own], radii[own], centres[own], *rest, has_noise=flag) for own, flag in pairs]

    numbers = np.where(is_noise[members(labels)], -1, np.argsort(order))
    chart_data = found.chart_data._replace(labels=numbers[found.chart_data.labels], is_by_density=True)
    anchors = points.forest.points[is_anchor], numbers[labels[is_anchor]]
    if is_noise.all():
        change = "raise RADIUS or lower MINPOINTS" if settings.method == "DBSCAN" else "lower MINSIZE or MINPOINTS"
        notes = [*notes, f"all the rows are noise; {change}"]
    clusters = Clusters(space, counts, radii, centres, *anchors, chart_data, notes)
    return [clusters._replace(has_noise=bool(is_noise.any()), reaches=reaches[some[~is_noise[some]]])]


def _dbscan(
    job: Job, settings: DensitySettings, points: density.DistinctPoints
) -> tuple[density.DensityClusters, list[str]]:
    """With notes for the first partition."""
    count, usual = len(points.rows), settings.min_points or DEFAULT_MIN_POINTS
    min_points = np.full(count, usual)
    if settings.radius is not None:
        return density.dbscan(job, points, np.full(count, settings.radius), min_points), []
    radii, min_points = density.default_figures(job, points, min_points, may_raise=settings.min_points is None)
    notes = [f"chose RADIUS {radii[0]:g}"]
    if min_points[0] != usual:
        notes[0] += f" MINPOINTS {min_points[0]}"
        notes.append(f"MINPOINTS {usual} would give many tiny clusters, of rows that may lie together by chance")
    return density.dbscan(job, points, radii, min_points), notes


def _hdbscan(
    job: Job, settings: DensitySettings, points: density.DistinctPoints
) -> tuple[density.DensityClusters, list[str]]:
    """With notes for the first partition."""
    count, chooses = len(points.rows), settings.min_size is None
    min_sizes = density.default_min_sizes(points) if chooses else np.full(count, settings.min_size)
    min_points = min_sizes if settings.min_points is None else np.full(count, settings.min_points)
    found = density.hdbscan(job, points, min_sizes, min_points, density.coarsest_steps(points) if chooses else None)
    notes = [f"chose MINSIZE {min_sizes[0]}"] if chooses else []
    if found.is_whole[0]:
        why = "no group stands out by more than chance" if chooses else "no two groups of MINSIZE rows lie apart"
        notes.append(f"{why}, so all the rows are one cluster")
    elif found.is_raised.any():
        notes.append("rows were not parted within one step of a rounded column; giving MINSIZE allows that")
    return found.clusters, notes


def _in_order_met(labels: Array) -> Array:
    """Numbered from 0, since the kernels' own numbers may vary with the threads."""
    places, firsts = np.arange(len(labels)), np.full(labels.max() + 1, len(labels))
    np.minimum.at(firsts, labels, places)
    numbers: Array = (np.cumsum(firsts[labels] == places) - 1)[firsts[labels]]
    return numbers

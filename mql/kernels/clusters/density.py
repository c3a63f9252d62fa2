"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996) and HDBSCAN on the distinct points of many partitions, with defaults.

Both rest on one spanning forest. HDBSCAN condenses it, and DBSCAN's clusters are its trees when no edge may be longer
than the radius.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.clusters.condensed import TOLERANCE, condense, excess_of_mass
from mql.kernels.clusters.kdtree import KdForest, core_distances, have_neighbours, nearest_points
from mql.kernels.clusters.spanning import Edges, spanning_forest
from mql.kernels.job import Array, Job
from mql.kernels.segments import sort_segments

# The default MINSIZE is this power of the rows, and at least so many.
_SIZE_POWER, _LEAST_SIZE = 0.4, 5
# Up to so many distinct points, each that is often repeated may be a cluster. More are taken for a grid's cells.
_MOST_STACKS = 20
# A rounded column repeats its values, and has so many steps between them, of which this share are of one length.
_FEWEST_STEPS, _EVEN_SHARE = 10, 1 / 3
# Clusters in uniform or normal noise stand out by up to about 1.2 standard errors.
_LEAST_CONTRAST = 1.5
# A chosen radius has two digits, from the E24 series. It is sought so many steps below and above the median edge.
_DIGITS = "10 11 12 13 15 16 18 20 22 24 27 30 33 36 39 43 47 51 56 62 68 75 82 91"
_RADII = np.outer(10.0 ** np.arange(-150, 150), np.array(_DIGITS.split(), float)).ravel()
_STEPS_BELOW, _STEPS_ABOVE = 24, 48
# A radius that holds this share of the rows may at most double, in so many steps, so that stray rows stay noise.
_ENOUGH, _STEPS_FURTHER = 0.99, 7
# From so many clusters beyond the stable ones, the default MINPOINTS gives way to this share of the default MINSIZE.
MANY_FRAGMENTS, _RAISED_SHARE = 5, 0.5
# Fragments can then be avoided, so each costs as much as so many clusters more.
_FRAGMENT_COST = 10


class DistinctPoints(NamedTuple):
    """Those of each partition lie between two bounds, in the order of their values. No partition is empty."""

    forest: KdForest
    weights: Array
    bounds: Array
    owners: Array

    @staticmethod
    def of(job: Job, points: Array, bounds: Array) -> "DistinctPoints":
        """From rows that are sorted within each partition."""
        is_new = np.zeros(len(points), bool)
        for column in points.T:
            is_new[1:] |= column[1:] != column[:-1]
        is_new[bounds[:-1]] = True
        firsts = np.flatnonzero(is_new)
        bounds, weights = np.searchsorted(firsts, bounds), np.diff(firsts, append=len(points))
        forest = KdForest.of(job, points if is_new.all() else points[firsts], bounds)
        return DistinctPoints(forest, weights, bounds, np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)))

    @property
    def rows(self) -> Array:
        """Of each partition."""
        return np.add.reduceat(self.weights, self.bounds[:-1])


class DensityClusters(NamedTuple):
    # For each point: a number that it shares with the others of its cluster, or -1 for noise; whether a new row may
    # take after it; and how far from it such a row may lie.
    labels: Array
    is_anchor: Array
    reaches: Array


def within(radii: Array) -> Array:
    """The exclusive bounds on squared distances. They allow for rounding, as 0.8 - 0.7 is within 0.1."""
    bounds: Array = np.nextafter(np.minimum(radii, 1e150) ** 2 * (1 + TOLERANCE), np.inf)
    return bounds


def dbscan(job: Job, points: DistinctPoints, radii: Array, min_points: Array) -> DensityClusters:
    """Both figures are for each partition."""
    forest, limits = points.forest, within(radii)[points.owners]
    is_core = have_neighbours(job, forest, points.weights, min_points[points.owners], limits)
    # With the greatest core distance that is allowed, all edges weigh the same, and the first that is found will do.
    _, labels = spanning_forest(job, forest, np.where(is_core, np.nextafter(limits, 0), np.inf), limits)
    others = np.flatnonzero(~is_core)
    roots = np.unique(forest.roots)[points.owners[others]]
    nearest, _ = nearest_points(job, forest, is_core, forest.points[others], roots, limits[others])
    labels[others] = np.where(nearest >= 0, labels[nearest], -1)
    return DensityClusters(labels, is_core, radii[points.owners])


class Hierarchy(NamedTuple):
    cores: Array
    edges: Edges
    # For each point, the height below which it is in no cluster.
    exits: Array
    clusters: DensityClusters
    # For each partition, whether its rows are one cluster because nothing in them stands out.
    is_whole: Array
    # For each point, whether its core distance was raised to the step of a rounded column.
    is_raised: Array


def hdbscan(job: Job, points: DistinctPoints, min_sizes: Array, min_points: Array, grains: Array | None) -> Hierarchy:
    """All figures are for each partition. Given `coarsest_steps`, none is split by chance or by rounding."""
    forest, weights, _, owners = points
    ks, count = np.minimum(min_points, points.rows + 1), len(min_sizes)
    cores = core_distances(job, forest, weights, ks[owners])
    least = 0 if grains is None else grains[owners] ** 2
    cores, is_raised = np.maximum(cores, least), cores * (1 + TOLERANCE) < least
    edges, _ = spanning_forest(job, forest, cores, np.full(len(cores), np.inf))
    tree, homes, exits = condense(job, edges, cores, weights, owners, min_sizes[owners])
    # The last place serves the points that have no home.
    chosen = np.append(excess_of_mass(job, tree), -1)
    labels, heights = chosen[homes], np.append(tree.heights, 0)

    clusters = np.flatnonzero(chosen == np.arange(len(chosen)))
    cluster_owners = np.zeros(len(chosen), np.int64)
    cluster_owners[labels] = owners
    is_whole = np.bincount(cluster_owners[clusters], minlength=count) == 1
    if grains is not None:
        # A lone peak stands out from its own tails, so only clusters beside the largest show that there are more.
        ranked = clusters[np.lexsort((tree.masses[clusters], tree.sizes[clusters], cluster_owners[clusters]))]
        lesser = ranked[:-1][np.diff(cluster_owners[ranked]) == 0]
        masses, bases = (
            np.bincount(cluster_owners[lesser], values[lesser], count)
            for values in (tree.masses, tree.sizes / tree.heights)
        )
        # The spacing of n rows varies by chance by a share of about 1 / (columns * sqrt(n)).
        is_whole |= (masses - bases) * forest.points.shape[1] * np.sqrt(min_sizes) < _LEAST_CONTRAST * masses
    tops = np.maximum.reduceat(heights[homes], points.bounds[:-1])
    labels = np.where(is_whole[owners], len(chosen) + owners, labels)
    reaches = np.where(is_whole[owners], tops[owners], heights[chosen[homes]])
    found = DensityClusters(labels, np.ones(len(labels), bool), reaches)
    return Hierarchy(cores, edges, exits, found, is_whole, is_raised)


def default_min_sizes(points: DistinctPoints, least: Array | int = _LEAST_SIZE) -> Array:
    """Where values are coarse, it must also pass the rows of one cell, or each full cell would be a cluster."""
    rows, sizes = points.rows, np.diff(points.bounds)
    repeats = np.minimum(4 * _quantiles(points.weights, sizes, 0.9), rows // 10) * (sizes > _MOST_STACKS)
    return np.maximum(np.maximum(np.round(rows**_SIZE_POWER), least), repeats).astype(np.int64)


def default_figures(job: Job, points: DistinctPoints, min_points: Array, may_raise: bool) -> tuple[Array, Array]:
    """DBSCAN's radius and least number of neighbours, for each partition.

    Among many rows, a few lie close together by chance at any radius, in the noise or at the clusters' edges. Only
    asking for more neighbours gets rid of those fragments.
    """
    grains = coarsest_steps(points)
    radii, fragments = _best_radii(job, points, min_points, grains)
    if may_raise and (is_raised := fragments >= MANY_FRAGMENTS).any():
        more = np.maximum((_RAISED_SHARE * default_min_sizes(points)).astype(np.int64), min_points)
        min_points = np.where(is_raised, more, min_points)
        radii = np.where(is_raised, _best_radii(job, points, min_points, grains, _FRAGMENT_COST)[0], radii)
    least = _RADII[np.searchsorted(within(_RADII), grains**2, side="right").clip(max=len(_RADII) - 1)]
    return np.maximum(radii, least), min_points


def coarsest_steps(points: DistinctPoints) -> Array:
    """For each partition, the greatest median step between a column's values, among columns that are rounded.

    Whole ages, say, lay the rows out in stripes, which a smaller radius would take for clusters.
    """
    sizes, coarsest = np.diff(points.bounds), np.zeros(len(points.bounds) - 1)
    for column in points.forest.points.T:
        values = column.copy()
        sort_segments(values, points.bounds[:-1], sizes)
        steps = np.diff(values)
        is_step = (steps > 0) & (points.owners[1:] == points.owners[:-1])
        steps, owners = steps[is_step], points.owners[1:][is_step]
        counts = np.bincount(owners, minlength=len(sizes))
        medians = _quantiles(steps, counts, 0.5)
        even = np.bincount(owners, np.isclose(steps, medians[owners], rtol=1e-3, atol=0), len(sizes))
        is_rounded = (counts >= _FEWEST_STEPS) & (2 * counts < sizes) & (even >= _EVEN_SHARE * counts)
        coarsest = np.maximum(coarsest, is_rounded * medians)
    return coarsest


def _best_radii(
    job: Job, points: DistinctPoints, min_points: Array, grains: Array, fragment_cost: int = 0
) -> tuple[Array, Array]:
    """For each partition, the least radius that best parts the stable clusters of DBSCAN's own hierarchy.

    A radius scores the rows that it gives to those clusters while they are apart. Each cluster that it makes lowers
    the score a little, which counts against fragments. Also returns how many more it makes than the stable ones.
    """
    owners, count, steps = points.owners, len(points.bounds) - 1, _STEPS_BELOW + _STEPS_ABOVE
    min_sizes = default_min_sizes(points, np.maximum(min_points, 2))
    cores, edges, exits, clusters, is_whole, _ = hdbscan(job, points, min_sizes, min_points, grains)
    edge_owners, limits = owners[edges.firsts], within(_RADII)
    by_owner, sizes = edges.weights[np.argsort(edge_owners, kind="stable")], np.bincount(edge_owners, minlength=count)
    # Rows that have no edges are alike under any radius.
    medians = np.where(sizes > 0, _quantiles(by_owner, sizes, 0.5), 1.0)
    firsts = np.clip(np.searchsorted(limits, medians) - _STEPS_BELOW, 0, len(_RADII) - steps)

    def totals(squares: Array, owners: Array, weights: Array | None = None) -> Array:
        """[partition, step]: how many of the distances are within the radius."""
        places = np.clip(np.searchsorted(limits, squares, side="right") - firsts[owners], 0, steps)
        counts = np.bincount(owners * (steps + 1) + places, weights, count * (steps + 1))
        return counts.reshape(count, -1)[:, :-1].cumsum(axis=1)

    weights, ends = points.weights * (clusters.labels >= 0), np.where(is_whole[owners], np.inf, clusters.reaches**2)
    held = totals(exits**2, owners, weights) - totals(ends, owners, weights)
    made = totals(cores, owners) - totals(edges.weights, edge_owners)
    rows = points.rows[:, None]
    # A stable cluster counts from the radius at which it first has rows.
    order = np.argsort(exits)
    labels, places = np.unique(clusters.labels[order], return_index=True)
    earliest = order[places[labels >= 0]]
    fragments = np.maximum(made - totals(exits[earliest] ** 2, owners[earliest]), 0)
    costs = rows + (made + fragment_cost * fragments) * min_sizes[:, None]
    further = np.arange(steps) - (np.minimum(held, np.floor(_ENOUGH * rows)) / costs).argmax(axis=1)[:, None]
    best = np.where((further >= 0) & (further <= _STEPS_FURTHER), held / costs, -1).argmax(axis=1)
    return _RADII[firsts + best], fragments[np.arange(count), best]


def _quantiles(values: Array, sizes: Array, share: float) -> Array:
    """Of each stretch of so many values. That of an empty one means nothing."""
    values, starts = np.append(values, 0), np.cumsum(sizes) - sizes
    sort_segments(values, starts, sizes)
    quantiles: Array = values[starts + (sizes * share).astype(np.int64)]
    return quantiles


class Anchors(NamedTuple):
    """A model's anchors. A new row takes the cluster of the nearest, if it is within that cluster's reach."""

    forest: KdForest
    is_anchor: Array
    clusters: Array
    # A bound for each cluster, and a last one of 0 for noise.
    limits: Array

    @staticmethod
    def of(job: Job, anchors: Array, clusters: Array, reaches: Array) -> "Anchors":
        forest = KdForest.of(job, anchors, np.unique([0, len(anchors)]))
        return Anchors(forest, np.ones(len(anchors), bool), np.append(clusters, -1), np.append(within(reaches), 0))

    def assign(self, job: Job, points: Array) -> Array:
        if not len(self.forest.points):
            return np.full(len(points), -1)
        roots, limits = np.zeros(len(points), np.int64), np.full(len(points), self.limits.max())
        nearest, squares = nearest_points(job, self.forest, self.is_anchor, points, roots, limits)
        labels = self.clusters[nearest]
        return np.where(squares < self.limits[labels], labels, -1)

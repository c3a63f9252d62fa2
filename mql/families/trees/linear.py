"""Linear leaves, as in a model tree: each has a least-squares formula over the numeric attributes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.rounding import differ_by_rounding
from mql.kernels.trees.model import Batch, DecisionTree
from mql.mining.supervised.conditions import number_literal
from mql.mining.supervised.schema import Schema

# Directions, and terms, that are smaller than this beside the largest are only rounding.
_NEGLIGIBLE = 1e-9
_ROWS_A_COEFFICIENT = 2
# An error that is worse than any real one, but can still be added to others.
_HOPELESS = 1e200


class Slopes(NamedTuple):
    """A node predicts its mean, plus slope * (value - centre) for each attribute that is not missing."""

    # Both are [node, attribute].
    slopes: Array
    centres: Array

    def added_to(self, means: Array, nodes: Array | int, values: Array) -> Array:
        """Term by term, as the SQL does, so that both round alike."""
        with np.errstate(all="ignore"):
            for attribute in np.flatnonzero(np.atleast_2d(self.slopes[nodes]).any(axis=0)):
                slopes, offsets = self.slopes[nodes, attribute], values[attribute] - self.centres[nodes, attribute]
                means = means + np.where(np.isnan(offsets) | (slopes == 0), 0, slopes * offsets)
        return means

    def terms_sql(self, schema: Schema, node: int, may_be_missing: Array) -> Iterator[str]:
        for attribute in np.flatnonzero(self.slopes[node]).tolist():
            slope, centre = self.slopes[node, attribute], self.centres[node, attribute]
            offset = f"{schema.attributes[attribute].sql} {_signed(-centre)}"
            yield f"{_signed(slope)} * " + (f"coalesce({offset}, 0)" if may_be_missing[attribute] else f"({offset})")


def double_literal(number: float) -> str:
    """With an exponent, or DuckDB would compute in decimals."""
    text = number_literal(number)
    return text if "e" in text else f"{text}e0"


def fewest_rows(attributes: int) -> int:
    """The rows that a node needs to get a formula."""
    return _ROWS_A_COEFFICIENT * (attributes + 1)


def fit_slopes(job: Job, tree: DecisionTree, batch: Batch, leaves: Array, sizes: Array) -> Slopes:
    """Over the batch's numeric attributes, from each row's leaf and each node's number of rows."""
    shape = (len(sizes), len(batch.values))
    job.check_memory(32 * shape[0] * shape[1], "bound the tree with DEPTH or MINLEAF")
    fitted = Slopes(np.zeros(shape), np.zeros(shape))
    for node, rows in _rows_by_node(job, tree, leaves, sizes, sizes >= fewest_rows(shape[1])):
        fitted.slopes[node], fitted.centres[node] = _least_squares(batch.values[:, rows], batch.targets[rows])
    return fitted


def formula_errors(
    job: Job, tree: DecisionTree, batch: Batch, leaves: Array, sizes: Array, means: Array, slopes: Slopes, errors: Array
) -> None:
    """Overwrite the squared errors of the nodes that have slopes."""
    for node, rows in _rows_by_node(job, tree, leaves, sizes, slopes.slopes.any(axis=1) & (sizes > 0)):
        misses = slopes.added_to(means[node] - batch.targets[rows], node, batch.values[:, rows])
        with np.errstate(over="ignore"):
            errors[node] = min(np.where(np.isnan(misses), np.inf, np.square(misses)).sum(), _HOPELESS)


def _rows_by_node(
    job: Job, tree: DecisionTree, leaves: Array, sizes: Array, wanted: Array
) -> Iterator[tuple[int, Array]]:
    from mql.kernels.trees.routing import lay_out

    starts, roots = np.zeros_like(sizes), len(sizes) - 2 * np.count_nonzero(tree.nodes["left"])
    starts[1:roots] = sizes[: roots - 1].cumsum()
    lay_out(tree.nodes, sizes, starts)
    order = np.argsort(starts[leaves], kind="stable")
    for node in np.flatnonzero(wanted).tolist():
        if not job.cancelled[0]:
            yield node, order[starts[node] : starts[node] + sizes[node]]


def _least_squares(values: Array, targets: Array) -> tuple[Array, Array]:
    """Slopes and centres. An attribute that is constant, or too large to square, gets no slope."""
    with np.errstate(all="ignore"):
        known, lowest = ~np.isnan(values), np.fmin.reduce(values, axis=1, keepdims=True)
        centres = lowest + np.where(known, values - lowest, 0).sum(axis=1, keepdims=True) / known.sum(1, keepdims=True)
        offsets = np.where(known, values - centres, 0)
        scales = np.linalg.norm(offsets, axis=1)
        is_constant = differ_by_rounding(lowest[:, 0], np.fmax.reduce(values, axis=1))
    usable = np.isfinite(scales) & (scales > 0) & ~is_constant & np.isfinite(centres[:, 0])
    deviations = targets - targets[0]
    deviations -= deviations.mean()
    weights = np.linalg.lstsq(offsets[usable].T / scales[usable], deviations, rcond=_NEGLIGIBLE)[0]
    slopes = np.zeros(len(values))
    slopes[usable] = np.where(abs(weights) > _NEGLIGIBLE * np.linalg.norm(deviations), weights / scales[usable], 0)
    return slopes, np.where(slopes != 0, centres[:, 0], 0)


def _signed(number: float) -> str:
    return f"{'-' if number < 0 else '+'} {double_literal(abs(number))}"

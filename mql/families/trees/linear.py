"""Linear leaves, as in a model tree: each has a least-squares formula over the numeric attributes."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.rounding import differ_by_rounding
from mql.kernels.trees.model import Batch, DecisionTree
from mql.mining.supervised.conditions import number_literal
from mql.mining.supervised.schema import Schema

if TYPE_CHECKING:
    from mql.kernels.trees.least_squares import NodeRows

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


def node_rows(tree: DecisionTree, batch: Batch, leaves: Array, sizes: Array) -> "NodeRows":
    """From each row's leaf and each node's number of rows."""
    from mql.kernels.trees.least_squares import NodeRows
    from mql.kernels.trees.routing import row_starts

    starts = row_starts(tree, sizes, np.arange(len(sizes) - 2 * np.count_nonzero(tree.nodes["left"])))
    order = starts[leaves].astype(np.min_scalar_type(len(leaves))).argsort(kind="stable")
    return NodeRows(batch.values.take(order, 1), batch.targets.take(order), starts, sizes)


def fit_slopes(job: Job, rows: "NodeRows") -> Slopes:
    """An attribute that is constant, or too large to square, gets no slope."""
    from mql.kernels.trees.least_squares import Centring, centre, standardise

    sizes, count = rows.sizes, len(rows.values)
    job.check_memory(32 * len(sizes) * count, "bound the tree with DEPTH or MINLEAF")
    slopes = np.zeros((len(sizes), count))
    fitted = np.flatnonzero(sizes >= fewest_rows(count))
    rows, found = rows._replace(starts=rows.starts[fitted], sizes=sizes[fitted]), Centring.blank(len(fitted), count)
    centre(rows, found, np.empty(len(rows.targets)), job.cancelled)
    with np.errstate(all="ignore"):
        usable = np.isfinite(found.scales) & (found.scales > 0) & np.isfinite(found.centres)
        usable &= ~differ_by_rounding(found.lows, found.highs)
    found.scales[~usable] = 0

    # Problems of one shape are solved in one call. Nodes of one size share no rows, so these take little memory.
    columns, weights = usable.sum(axis=1), np.zeros(usable.shape)
    shapes = rows.sizes * (count + 1) + columns
    order = shapes.argsort()
    for start, stop in pairwise([*np.unique(shapes[order], return_index=True)[1].tolist(), len(order)]):
        if job.cancelled[0]:
            raise CancelledError
        nodes = order[start:stop]
        if width := columns[nodes[0]]:
            size = rows.sizes[nodes[0]]
            designs, deviations = np.empty((len(nodes), width, size)), np.empty((len(nodes), size))
            standardise(rows, nodes, found, designs, deviations)
            weights[nodes, :width] = _solved(designs.mT, deviations)
    own, places = usable.nonzero()
    weights = weights[np.arange(count) < columns[:, None]]
    matters = abs(weights) > _NEGLIGIBLE * found.lengths[own]
    slopes[fitted[own], places] = np.where(matters, weights / found.scales[usable], 0)
    centres = np.zeros(slopes.shape)
    centres[fitted] = np.where(slopes[fitted] != 0, found.centres, 0)
    return Slopes(slopes, centres)


def formula_errors(job: Job, rows: "NodeRows", means: Array, slopes: Slopes, errors: Array) -> None:
    """Overwrite the squared errors of the nodes that have slopes."""
    from mql.kernels.trees.least_squares import measure_errors

    nodes = np.flatnonzero(slopes.slopes.any(axis=1) & (rows.sizes > 0))
    measure_errors(rows, nodes, means, *slopes, errors, np.empty(len(rows.targets)), job.cancelled)
    errors[nodes] = np.fmin(errors[nodes], _HOPELESS)


def _solved(designs: Array, deviations: Array) -> Array:
    """`np.linalg.lstsq` for each of many. It takes only one, but the function behind it takes a stack."""
    solve = getattr(getattr(np.linalg, "_umath_linalg", None), "lstsq", None)
    if solve is None:  # Another numpy may have other internals.
        return np.array([np.linalg.lstsq(*one, rcond=_NEGLIGIBLE)[0] for one in zip(designs, deviations, strict=True)])
    with np.errstate(all="ignore"):
        return solve(designs, deviations[..., None], _NEGLIGIBLE)[0][..., 0]


def _signed(number: float) -> str:
    return f"{'-' if number < 0 else '+'} {double_literal(abs(number))}"

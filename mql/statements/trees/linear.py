"""Linear leaves: a least-squares formula over the numeric attributes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.trees.model import Tree
from mql.plan.prediction.conditions import number_literal
from mql.plan.prediction.examples import Examples
from mql.plan.prediction.schema import Schema

# Directions, and terms, that are smaller than this beside the largest are only rounding.
_NEGLIGIBLE = 1e-9
_ROWS_A_COEFFICIENT = 2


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


def fit_slopes(job: Job, examples: Examples, rows_by_node: Iterator[tuple[int, Array]], nodes: int) -> Slopes:
    shape = (nodes, len(examples.values))
    job.check_memory(16 * shape[0] * shape[1], "bound the tree with DEPTH or MINLEAF")
    fitted = Slopes(np.zeros(shape), np.zeros(shape))
    numeric = np.flatnonzero([attribute.kind in ("number", "float") for attribute in examples.schema.attributes])
    for node, rows in rows_by_node:
        if job.cancelled[0]:
            break
        if len(rows) >= _ROWS_A_COEFFICIENT * (len(numeric) + 1):
            found = _least_squares(examples.values[np.ix_(numeric, rows)], examples.targets[rows])
            fitted.slopes[node, numeric], fitted.centres[node, numeric] = found
    return fitted


def rows_by_node(tree: Tree, leaves: Array) -> Iterator[tuple[int, Array]]:
    """The rows under each node, children first, from each row's leaf."""
    order, lefts = np.argsort(leaves, kind="stable"), tree.nodes["left"].tolist()
    starts = np.searchsorted(leaves[order], np.arange(len(lefts) + 1))
    unmerged: dict[int, Array] = {}
    for node, left in reversed(list(enumerate(lefts))):
        own = order[starts[node] : starts[node + 1]]
        unmerged[node] = np.concatenate([unmerged.pop(left), unmerged.pop(left + 1)]) if left else own
        yield node, unmerged[node]


def _least_squares(values: Array, targets: Array) -> tuple[Array, Array]:
    """Slopes and centres. An attribute that is constant, or too large to square, gets no slope."""
    with np.errstate(all="ignore"):
        known, lowest = ~np.isnan(values), np.fmin.reduce(values, axis=1, keepdims=True)
        centres = lowest + np.where(known, values - lowest, 0).sum(axis=1, keepdims=True) / known.sum(1, keepdims=True)
        offsets = np.where(known, values - centres, 0)
        scales = np.linalg.norm(offsets, axis=1)
    usable = np.isfinite(scales) & (scales > 0) & np.isfinite(centres[:, 0])
    deviations = targets - targets[0]
    deviations -= deviations.mean()
    weights = np.linalg.lstsq(offsets[usable].T / scales[usable], deviations, rcond=_NEGLIGIBLE)[0]
    slopes = np.zeros(len(values))
    slopes[usable] = np.where(abs(weights) > _NEGLIGIBLE * np.linalg.norm(deviations), weights / scales[usable], 0)
    return slopes, np.where(slopes != 0, centres[:, 0], 0)


def _signed(number: float) -> str:
    return f"{'-' if number < 0 else '+'} {double_literal(abs(number))}"

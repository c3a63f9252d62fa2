"""Least squares for all the nodes of a tree or forest: the problems are set up here, and LAPACK solves them."""

from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array
from mql.kernels.pairwise import pairwise_sum


class NodeRows(NamedTuple):
    """Rows ordered by leaf from left to right, so that those of any node lie together."""

    # values[numeric attribute, row]
    values: Array
    targets: Array
    # For each node.
    starts: Array
    sizes: Array


class Centring(NamedTuple):
    # All four are [node, attribute]. A scale is the length of the vector of offsets from the centre.
    lows: Array
    highs: Array
    centres: Array
    scales: Array
    # For each node: how far the mean target lies from the first, and the length of the deviations from that mean.
    shifts: Array
    lengths: Array

    @staticmethod
    def blank(nodes: int, attributes: int) -> "Centring":
        return Centring(*np.zeros((4, nodes, attributes)), *np.zeros((2, nodes)))


@kernel
def centre(rows: NodeRows, found: Centring, spare: Array, cancelled: Array) -> None:
    """Summing from one of the node's own values keeps the digits that lie far from the origin."""
    count = len(rows.values)
    for node in range(len(rows.sizes)):
        if cancelled[0]:
            return
        start, size = rows.starts[node], rows.sizes[node]
        terms, targets = spare[:size], rows.targets[start : start + size]
        for attribute in range(count):
            values, low, high, known = rows.values[attribute, start : start + size], np.inf, -np.inf, 0
            for value in values:
                low, high = value if value < low else low, value if value > high else high
                known += not np.isnan(value)
            for at in range(size):
                terms[at] = 0.0 if np.isnan(values[at]) else values[at] - low
            middle = low + _sum(terms, count) / known
            for at in range(size):
                terms[at] = 0.0 if np.isnan(values[at]) else (values[at] - middle) * (values[at] - middle)
            found.lows[node, attribute], found.highs[node, attribute] = low, high
            found.centres[node, attribute], found.scales[node, attribute] = middle, np.sqrt(_sum(terms, count))
        for at in range(size):
            terms[at] = targets[at] - targets[0]
        shift, squares = pairwise_sum(terms) / size, 0.0
        for term in terms:
            squares += (term - shift) * (term - shift)
        found.shifts[node], found.lengths[node] = shift, np.sqrt(squares)


@kernel
def standardise(rows: NodeRows, nodes: Array, found: Centring, designs: Array, deviations: Array) -> None:
    """Fill designs[node, column, row] and deviations[node, row], leaving out the attributes whose scale is 0."""
    for place in range(len(nodes)):
        node, column = nodes[place], 0
        start, size = rows.starts[node], rows.sizes[node]
        for at in range(size):
            deviations[place, at] = rows.targets[start + at] - rows.targets[start] - found.shifts[node]
        for attribute in range(len(rows.values)):
            values = rows.values[attribute, start : start + size]
            middle, scale = found.centres[node, attribute], found.scales[node, attribute]
            for at in range(size if scale else 0):
                designs[place, column, at] = 0.0 if np.isnan(values[at]) else (values[at] - middle) / scale
            column += scale != 0


@kernel
def measure_errors(
    rows: NodeRows,
    nodes: Array,
    means: Array,
    slopes: Array,
    centres: Array,
    errors: Array,
    spare: Array,
    cancelled: Array,
) -> None:
    """Each node's squared error, in which a missing value adds nothing to the formula."""
    for node in nodes:
        if cancelled[0]:
            return
        start, size = rows.starts[node], rows.sizes[node]
        misses, targets = spare[:size], rows.targets[start : start + size]
        for at in range(size):
            misses[at] = means[node, 0] - targets[at]
        for attribute in range(len(rows.values)):
            values = rows.values[attribute, start : start + size]
            middle, slope = centres[node, attribute], slopes[node, attribute]
            for at in range(size if slope else 0):
                misses[at] += 0.0 if np.isnan(values[at]) else slope * (values[at] - middle)
        for at in range(size):
            misses[at] *= misses[at]
        errors[node] = pairwise_sum(misses)


@helper
def _sum(terms: Array, columns: int) -> float:
    """Rounded as numpy rounds the sums of a matrix's columns: row by row, unless there is only one."""
    if columns == 1:
        return pairwise_sum(terms)
    total = 0.0
    for term in terms:
        total += term
    return total

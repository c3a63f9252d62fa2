"""Attributes as standardised and one-hot inputs, for the methods that need numbers; and matrices as stored tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mql.data.arrow import rows_as_lists, to_numpy
from mql.data.rows import Rows
from mql.data.types import DOUBLE, Column
from mql.families.classifiers.stacked import for_rows
from mql.kernels.job import Array, Job
from mql.kernels.rounding import differ_by_rounding, snapped
from mql.mining.checking import are_places, require
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import Stack

# So many deviations are as good as infinite, and their squares still fit.
FARTHEST = 1e6


def centres_and_spreads(values: Array, bounds: Array) -> Array:
    """Of the finite values between each two bounds, and right at any magnitude.

    Values that differ only by rounding get a spread of 1. Stretches of one size are the rows of a matrix.
    """
    is_finite, found = np.isfinite(values), np.array([[0.0], [1.0]]).repeat(len(bounds) - 1, axis=1)
    values, sizes = values[is_finite], np.diff(bounds - np.searchsorted(np.flatnonzero(~is_finite), bounds))
    starts = np.cumsum(sizes) - sizes
    for size in set(sizes.tolist()) - {0}:
        alike = np.flatnonzero(sizes == size)
        is_all = len(alike) * size == len(values)
        matrix = values.reshape(-1, size) if is_all else values[starts[alike, None] + np.arange(size)]
        matrix.sort(axis=1)
        lows, highs = matrix[:, [0, -1]].T
        units = np.ldexp(0.5, np.frexp(np.maximum(-lows, highs))[1])
        matrix /= units[:, None]
        figures = matrix.mean(axis=1) * units, matrix.std(axis=1) * units
        found[:, alike] = np.where(differ_by_rounding(lows, highs), [lows, np.ones(len(alike))], figures)
    return found


def standardised(values: Array, mean: float | Array, deviation: float | Array) -> Array:
    with np.errstate(over="ignore"):
        return np.clip((values - mean) / deviation, -FARTHEST, FARTHEST)


def z_scores(values: Array, means: Array, deviations: Array) -> Array:
    """Standardised, and exactly 0 where a constant column has its constant."""
    if (may_be_constant := deviations == 1).any():
        values = np.where(may_be_constant, snapped(values, means), values)
    return standardised(values, means, deviations)


class Inputs(NamedTuple):
    """A number is standardised, with the mean where it is missing, and an input that says so if it ever was.

    Each category has an input of its own, which is 1 or 0. Vectors are left to `VectorInputs`.
    """

    schema: Schema
    # For each attribute: its mean, its standard deviation, and whether it was ever missing.
    scales: Array

    @staticmethod
    def restore(schema: Schema, rows: Rows) -> "Inputs":
        return Inputs(schema, as_matrix(rows))

    def check(self) -> None:
        scales = self.scales
        require(scales.shape == (len(self.schema.attributes), 3) and np.isfinite(scales).all(), "the scales")
        require((scales[:, 1] > 0).all() and are_places(scales[:, 2], 2), "the scales")

    def as_rows(self) -> Rows:
        return as_rows(self.scales)

    def names(self) -> list[str]:
        names: list[str] = []
        for attribute, (_, _, has_gaps) in zip(self.schema.attributes, self.scales, strict=True):
            if attribute.categories is not None:
                names += [f"{attribute.name}={category}" for category in attribute.categories.to_pylist()]
            else:
                names += [attribute.name, f"{attribute.name} is missing"] if has_gaps else [attribute.name]
        return names

    def stacked(self) -> "StackedInputs":
        counts = np.array([[len(one.categories or ()) for one in self.schema.attributes]])
        return StackedInputs(self.schema, self.scales[None], _widths(self.schema, counts, self.scales[None, :, 2] > 0))


class StackedInputs(NamedTuple):
    """The `Inputs` of each set of a stack."""

    schema: Schema
    # [set, attribute, figure]
    scales: Array
    # [set, attribute]: how many inputs it gives.
    widths: Array

    @staticmethod
    def of(stack: Stack) -> "StackedInputs":
        schema, has_gaps = stack.schema, _gaps(stack)
        scales = np.stack([np.zeros(has_gaps.shape), np.ones(has_gaps.shape), has_gaps], axis=2)
        for at, (attribute, span) in enumerate(zip(schema.attributes, schema.spans, strict=True)):
            if not attribute.shape:
                scales[:, at, :2] = centres_and_spreads(stack.values[span.start], stack.bounds).T
        return StackedInputs(schema, scales, _widths(schema, stack.category_counts, has_gaps))

    @property
    def starts(self) -> Array:
        """[set, attribute]: the place of its first input."""
        return self.widths.cumsum(axis=1) - self.widths

    def of_attributes(self, places: Sequence[int]) -> "StackedInputs":
        schema = Schema([self.schema.attributes[at] for at in places], None)
        return StackedInputs(schema, self.scales[:, places], self.widths[:, places])

    def points(self, job: Job, values: Array, bounds: Array) -> Array:
        """A row for each of the source's. A set with fewer inputs than others has 0 in the last columns."""
        size, widths = values.shape[1], self.widths.sum(axis=1)
        check_points(job, (np.diff(bounds) * widths).max())
        points = np.zeros((size, max(widths.max(), 1)))
        cells, firsts = points.ravel(), np.arange(size) * points.shape[1]
        for at, (attribute, column, starts) in enumerate(
            zip(self.schema.attributes, values, self.starts.T, strict=True)
        ):
            known, places = np.isfinite(column), firsts + for_rows(starts, bounds)
            if attribute.is_category:
                cells[places[known] + column[known].astype(np.int64)] = 1
                continue
            means, deviations, has_gaps = for_rows(self.scales[:, at], bounds).T
            cells[places] = z_scores(np.where(known, column, means), means, deviations)
            cells[places[~known & (has_gaps > 0)] + 1] = 1
        return points


def input_counts(stack: Stack) -> Array:
    """For each set."""
    return _widths(stack.schema, stack.category_counts, _gaps(stack)).sum(axis=1)


def check_points(job: Job, cells: int) -> None:
    job.check_memory(16 * cells, "leave out columns with many categories, or learn from fewer rows")


def _gaps(stack: Stack) -> Array:
    """[set, attribute]: whether it is ever missing."""
    known = (np.isfinite(stack.values[span]).all(axis=0) for span in stack.schema.spans)
    return ~np.column_stack([np.logical_and.reduceat(own, stack.bounds[:-1]) for own in known])


def _widths(schema: Schema, category_counts: Array, has_gaps: Array) -> Array:
    return np.where([one.is_category for one in schema.attributes], category_counts, 1 + has_gaps)


def as_rows(matrix: Array) -> Rows:
    lists = rows_as_lists(matrix.astype(np.float64))
    return Rows.of([Column("numbers", DOUBLE.list_of())], [lists])


def as_matrix(rows: Rows) -> Array:
    numbers = to_numpy(pc.list_flatten(rows.table.column(0)))
    return numbers.reshape(len(rows), len(numbers) // max(len(rows), 1))

"""Attributes as standardised and one-hot inputs, for the methods that need numbers; and matrices as stored tables."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mql.data.arrow import rows_as_lists, to_numpy
from mql.data.rows import Rows
from mql.data.types import DOUBLE, Column
from mql.kernels.job import Array, Job
from mql.kernels.rounding import differ_by_rounding, snapped
from mql.mining.checking import are_places, require
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.schema import Schema

# So many deviations are as good as infinite, and their squares still fit.
FARTHEST = 1e6


def centre_and_spread(values: Array) -> tuple[float, float]:
    """Of the finite values, and right at any magnitude. Values that differ only by rounding get a spread of 1."""
    ((centre,), (spread,)) = centres_and_spreads(np.asarray(values, float), np.array([0, len(values)]))
    return float(centre), float(spread)


def centres_and_spreads(values: Array, bounds: Array) -> Array:
    """As `centre_and_spread`, for each stretch between two bounds. Those of one size are the rows of a matrix."""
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


def z_scores(values: Array, mean: float, deviation: float) -> Array:
    """Standardised, and exactly 0 where a constant column has its constant."""
    return standardised(snapped(values, mean) if deviation == 1 else values, mean, deviation)


class Inputs(NamedTuple):
    """A number is standardised, with the mean where it is missing, and an input that says so if it ever was.

    Each category has an input of its own, which is 1 or 0. Vectors are left to `VectorInputs`.
    """

    schema: Schema
    # For each attribute: its mean, its standard deviation, and whether it was ever missing.
    scales: Array

    @staticmethod
    def of(examples: Examples) -> "Inputs":
        schema, values = examples.schema, examples.values
        scales = [
            (*((0, 1) if one.shape else centre_and_spread(values[span.start])), not np.isfinite(values[span]).all())
            for one, span in zip(schema.attributes, schema.spans, strict=True)
        ]
        return Inputs(examples.schema, np.array(scales, np.float64))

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

    def points(self, job: Job, values: Array) -> Array:
        """A row for each of the source's."""
        size, width, at = values.shape[1], len(self.names()), 0
        job.check_memory(16 * size * width, "leave out columns with many categories, or learn from fewer rows")
        points = np.zeros((size, max(width, 1)))
        for attribute, column, (mean, deviation, has_gaps) in zip(
            self.schema.attributes, values, self.scales, strict=True
        ):
            known = np.isfinite(column)
            if attribute.categories is not None:
                points[known, at + column[known].astype(np.int64)] = 1
                at += len(attribute.categories)
                continue
            points[known, at] = z_scores(column[known], mean, deviation)
            points[~known, at + int(has_gaps)] = has_gaps
            at += 1 + int(has_gaps)
        return points


def as_rows(matrix: Array) -> Rows:
    lists = rows_as_lists(matrix.astype(np.float64))
    return Rows.of([Column("numbers", DOUBLE.list_of())], [lists])


def as_matrix(rows: Rows) -> Array:
    numbers = to_numpy(pc.list_flatten(rows.table.column(0)))
    return numbers.reshape(len(rows), len(numbers) // max(len(rows), 1))

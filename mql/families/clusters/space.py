"""Rows as points: which columns count, and how their units become those of the space that is clustered."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, to_numpy, whole
from mql.errors import Error
from mql.inputs.source import Field
from mql.kernels.clusters.model import Measure, Metric
from mql.kernels.job import Array
from mql.kernels.rounding import snapped

# Beyond this, squared distances would overflow.
_LARGEST = 1e140
SILHOUETTE_ROWS = 10_000


@dataclass(frozen=True)
class Space:
    metric: Metric
    # For each column, its sorted values if it is a category, which the points hold as places in that list.
    categories: Sequence[pa.Array | None]
    # A constant column has its least value for an origin, and a unit of 1.
    origins: Array
    units: Array

    @property
    def measure(self) -> Measure:
        return Measure(int(self.metric), np.array([values is not None for values in self.categories]))

    def scaled(self, raw: Array) -> Array:
        return (self.without_rounding(raw) - self.origins) / self.units

    def without_rounding(self, raw: Array) -> Array:
        """With one value in each constant column. The same array if no column is."""
        constant = np.flatnonzero((self.units == 1) & (self.origins != 0))
        raw = raw.copy() if len(constant) else raw
        for at in constant:
            raw[:, at] = snapped(raw[:, at], self.origins[at])
        return raw

    def unscaled(self, points: Array) -> Array:
        return points * self.units + self.origins


def as_input(fields: Sequence[Field], is_category: Sequence[bool]) -> str:
    """A select list for `raw_points`."""
    return ", ".join(
        f"CAST({field.alias} AS {'VARCHAR' if category else 'DOUBLE'})"
        for field, category in zip(fields, is_category, strict=True)
    )


def raw_points(
    columns: Sequence[pa.Array | pa.ChunkedArray], categories: Sequence[pa.Array | None]
) -> tuple[Array, Array]:
    """The complete rows as a matrix, and True for each row that is one. An unseen category is unlike all others."""
    raw, complete = np.empty((len(columns[0]), len(columns))), np.ones(len(columns[0]), bool)
    for at, (column, values) in enumerate(zip(columns, categories, strict=True)):
        if values is None:
            raw[:, at] = numbers = to_numpy(column, np.nan) + 0.0  # Zero has two forms, which would hash apart.
            complete &= np.isfinite(numbers)
        else:
            raw[:, at] = to_numpy(pc.index_in(column, value_set=values), -1)
            complete &= to_numpy(column.is_valid())
    raw = raw if complete.all() else raw[complete]
    if len(raw) and max(raw.max(), -raw.min()) > _LARGEST:
        raise Error(
            f"a value is beyond {_LARGEST:g}, too large to measure distances with", "scale its column down in OF"
        )
    return raw, complete


def sorted_categories(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = pc.unique(whole(column)).drop_null()
    return values.take(pc.sort_indices(values))


def in_original_terms(raw: Array, categories: Sequence[pa.Array | None]) -> list[pa.Array]:
    return [
        from_numpy(column) if values is None else values.take(from_numpy(column.astype(np.int64)))
        for column, values in zip(raw.T, categories, strict=True)
    ]


def silhouette_sample(size: int, seed: int) -> Array:
    """Places among rows that are sorted, so that the sample does not depend on the order in which they came."""
    if size <= SILHOUETTE_ROWS:
        return np.arange(size)
    return np.sort(np.random.default_rng(seed).choice(size, SILHOUETTE_ROWS, replace=False))

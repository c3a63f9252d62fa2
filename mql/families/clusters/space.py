"""Rows as points: which rows are complete, and how the columns' units become those of the space that is clustered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import copy_numbers, defined, places_among, to_numpy, whole
from mql.errors import Caution, Error
from mql.inputs.source import Field
from mql.inputs.vectors import as_array, copy_vectors, width_of
from mql.kernels.clusters.model import Measure, Metric
from mql.kernels.job import Array
from mql.kernels.rounding import differ_by_rounding
from mql.kernels.segments import by_length
from mql.wording import counted, listing

# Beyond this, squared distances would overflow.
LARGEST = 1e140
SILHOUETTE_ROWS = 10_000
# A note names so many of a column's unseen categories.
_MOST_NAMED = 5
_FEW_COLUMNS = 16


@dataclass(frozen=True)
class Space:
    metric: Metric
    # For each column, its sorted values if it is a category, which the points hold as places in that list.
    categories: Sequence[pa.Array | None]
    # A constant column has its least value for an origin, and a unit of 1.
    # For the points of several partitions, these have a row for each point.
    origins: Array
    units: Array

    @property
    def keeps_gaps(self) -> bool:
        return self.metric == Metric.GOWER

    @property
    def measure(self) -> Measure:
        return Measure(int(self.metric), np.array([values is not None for values in self.categories]))

    def scaled(self, raw: Array) -> Array:
        """The same array if no column is scaled."""
        if not self.origins.any() and (self.units == 1).all():
            return raw
        points: Array = self.without_rounding(raw) - self.origins
        points /= self.units
        return points

    def without_rounding(self, raw: Array) -> Array:
        return without_rounding(raw, self.origins, self.units)

    def of_points(self, places: Array) -> "Space":
        """The space of some of the points."""
        return self if self.units.ndim == 1 else replace(self, origins=self.origins[places], units=self.units[places])

    def unscaled(self, points: Array) -> Array:
        return points * self.units + self.origins


def without_rounding(raw: Array, origins: Array, units: Array) -> Array:
    """With one value in each constant column. The same array if no column is. Each row may have its own scales."""
    is_constant = (units == 1) & (origins != 0)
    columns = np.flatnonzero(np.atleast_2d(is_constant).any(axis=0))
    raw = raw.copy() if len(columns) else raw
    for at in columns:
        values, constant = raw[:, at], origins[..., at]
        np.copyto(values, constant, where=is_constant[..., at] & differ_by_rounding(values, constant))
    return raw


def as_input(fields: Sequence[Field], is_category: Sequence[bool], is_named: bool = False) -> str:
    """A select list for `raw_points`. Vectors never stand beside categories, so their further flags can be ignored."""
    return ", ".join(
        (as_array(field) if field.type.is_list else f"CAST({field.alias} AS {'VARCHAR' if category else 'DOUBLE'})")
        + (f" AS {field.alias}" if is_named else "")
        for field, category in zip(fields, is_category, strict=False)
    )


def raw_points(
    columns: Sequence[pa.Array | pa.ChunkedArray], categories: Sequence[pa.Array | None], keeps_gaps: bool = False
) -> tuple[Array, Array]:
    """The complete rows as a matrix, and True for each row that is one. An unseen category is unlike all others.

    If it `keeps_gaps`, a row with any value counts as complete, and NaN stands for each value that it lacks.
    """
    raw, complete = np.empty((len(columns[0]), len(categories))), np.ones(len(columns[0]), bool)
    for at, column in zip(accumulate(map(width_of, columns), initial=0), columns, strict=False):
        if pa.types.is_fixed_size_list(column.type):
            copy_vectors(column, vectors := raw[:, at : at + width_of(column)])
            complete &= np.isfinite(vectors).all(axis=1)
        elif (values := categories[at]) is None:
            copy_numbers(column, raw[:, at], np.nan)
            complete &= np.isfinite(raw[:, at])
        else:
            raw[:, at] = places_among(column, values)
            complete &= (is_valid := to_numpy(column.is_valid()))
            raw[~is_valid, at] = np.nan
    raw += 0.0  # Zero has two forms, which would hash apart.
    if keeps_gaps:
        raw[gaps := ~np.isfinite(raw)] = np.nan
        complete[:] = ~gaps.all(axis=1)
    raw = raw if complete.all() else raw[complete]
    if len(raw) and max(np.fmax.reduce(raw, axis=None), -np.fmin.reduce(raw, axis=None)) > LARGEST:
        raise Error(
            f"a value is beyond {LARGEST:g}, too large to measure distances with",
            "scale its column down in OF",
            code="bad_value",
        )
    return raw, complete


def sorted_categories(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = pc.unique(whole(column)).drop_null()
    return values.take(pc.sort_indices(values))


def in_original_terms(raw: Array, categories: Sequence[pa.Array | None]) -> list[pa.Array]:
    """A gap is NULL."""
    return [
        defined(column) if values is None else values.take(defined(column).cast(pa.int64()))
        for column, values in zip(raw.T, categories, strict=True)
    ]


def silhouette_sample(size: int, seed: int) -> Array:
    """Places among rows that are sorted, so that the sample does not depend on the order in which they came."""
    if size <= SILHOUETTE_ROWS:
        return np.arange(size)
    return np.sort(np.random.default_rng(seed).choice(size, SILHOUETTE_ROWS, replace=False))


def space_of(
    raw: Array,
    categories: Sequence[pa.Array | None],
    metric: Metric,
    standardises: bool | Array,
    bounds: Array | None = None,
) -> Space:
    """With `bounds`, each partition of the rows is scaled by itself. `standardises` may differ by column."""
    is_category, by_range = [values is not None for values in categories], metric == Metric.GOWER
    shape = raw.shape[1:] if bounds is None else raw.shape
    origins, units = np.zeros(shape), np.ones(shape)
    # Dividing by the range is part of Gower's distance, so SCALE cannot turn it off.
    if len(raw) and (np.any(standardises) or by_range):
        if bounds is None:
            origins, units = _scales(raw, by_range)
        else:
            for length, parts in by_length(np.diff(bounds)):
                rows = bounds[parts, None] + np.arange(length)
                origins[rows], units[rows] = (scale[:, None] for scale in _scales(raw[rows], by_range))
    stays = np.array(is_category) | np.logical_not(standardises | by_range)
    return Space(metric, categories, np.where(stays, 0, origins), np.where(stays, 1, units))


def _scales(raw: Array, by_range: bool) -> tuple[Array, Array]:
    """Of a matrix of rows, or of each in a stack of them."""
    if by_range and (gaps := np.isnan(raw)).any():  # A column's least value fills its gaps, and leaves its range alone.
        raw = np.where(gaps, np.nan_to_num(np.fmin.reduce(raw, axis=-2, keepdims=True)), raw)
    # numpy is slow to reduce over rows that are short.
    columns = np.ascontiguousarray(raw.swapaxes(-1, -2)) if raw.shape[-1] <= _FEW_COLUMNS else raw.swapaxes(-1, -2)
    offsets, lows, highs = raw - raw[..., :1, :], columns.min(axis=-1), columns.max(axis=-1)
    spreads = highs - lows if by_range else offsets.std(axis=-2)
    return scales_of(raw[..., 0, :] + offsets.mean(axis=-2), spreads, lows, highs)


def scales_of(means: Array, spreads: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    """Each column's origin and unit."""
    is_constant = differ_by_rounding(lows, highs)
    return np.where(is_constant, lows, means), np.where(is_constant | (spreads == 0), 1, spreads)


def order_without_rounding(space: Space, raw: Array) -> Array:
    """The order that sorted rows would have if their constant columns had no rounding errors."""
    from mql.kernels.clusters.sampling import in_value_order

    clean = space.without_rounding(raw)
    return np.arange(len(raw)) if np.array_equal(clean, raw) else in_value_order(clean)


class InputProblems(NamedTuple):
    """How many rows are incomplete, the columns that are to blame, and categories that a model has not seen."""

    incomplete: int
    # For each column: whether some row has a value in it, and the first of its values that are in no category.
    filled: Sequence[bool]
    unseen: Sequence[Sequence[str]]

    @staticmethod
    def none(width: int) -> "InputProblems":
        return InputProblems(0, [False] * width, [[]] * width)

    @staticmethod
    def of(
        columns: Sequence[pa.Array | pa.ChunkedArray], categories: Sequence[pa.Array | None], complete: int
    ) -> "InputProblems":
        filled = [bool(complete) or _has_value(column) for column in columns]
        return InputProblems(len(columns[0]) - complete, filled, list(map(_unseen, columns, categories)))

    def merged(self, other: "InputProblems") -> "InputProblems":
        filled = list(map(max, self.filled, other.filled))
        unseen = [sorted({*a, *b})[: _MOST_NAMED + 1] for a, b in zip(self.unseen, other.unseen, strict=True)]
        return InputProblems(self.incomplete + other.incomplete, filled, unseen)

    def notes(self, names: Sequence[str], is_streamed: bool = False, keeps_gaps: bool = False) -> list[str]:
        """A query may read a stream in part, or several times, so its rows cannot be counted."""
        notes = [
            f"the model has not seen {listing(values, most=_MOST_NAMED)} in {name}; they count as unlike every value"
            for name, values in zip(names, self.unseen, strict=True)
            if values
        ]
        outcome = "gave no cluster to rows" if is_streamed else f"left out {counted(self.incomplete, 'row')}"
        reason = "only NULL, NaN or infinite values" if keeps_gaps else "a NULL, NaN or infinite value"
        return list(map(Caution, [*notes, f"{outcome} with {reason}"] if self.incomplete else notes))

    def blank(self, names: Sequence[str]) -> str:
        """The names of the columns in which no row has a value."""
        blank = [name for name, filled in zip(names, self.filled, strict=True) if not filled]
        return listing(blank) if self.incomplete and blank else ""


def _has_value(column: pa.Array | pa.ChunkedArray) -> bool:
    column = pc.list_flatten(column) if pa.types.is_fixed_size_list(column.type) else column
    return bool(pc.any(pc.is_finite(column) if pa.types.is_floating(column.type) else column.is_valid()).as_py())


def _unseen(column: pa.Array | pa.ChunkedArray, known: pa.Array | None) -> list[str]:
    if known is None:
        return []
    return sorted_categories(column.filter(pc.invert(pc.is_in(column, value_set=known))))[: _MOST_NAMED + 1].to_pylist()

"""Telling rounding error from real differences. Standardising would blow the first up to the size of the second."""

import numpy as np

from mql.kernels.job import Array

# As shares of a value: some dozens of a DOUBLE's last places, as a long sum may be off by, and a few of a FLOAT's.
DOUBLE_ROUNDING, FLOAT_ROUNDING = 2.0**-47, 2.0**-21
# Coarser binary fractions, such as quarters, fit a FLOAT without having come from one.
FLOAT_STEP = 2.0**-7
# Up to here a double holds every whole number, so a difference of 1 is real.
_EXACT = 2.0**53
_LARGEST_FLOAT = 1e38


def differ_by_rounding(one: Array | float, other: Array | float) -> Array:
    """Whether finite numbers are equal but for their last bits. Kernels compile this too."""
    low, high = np.minimum(np.abs(one), np.abs(other)), np.maximum(np.abs(one), np.abs(other))
    gap = high - low
    as_doubles = (gap <= DOUBLE_ROUNDING * high) & ((gap < 1) | (high > _EXACT))
    are_floats = (np.float32(np.minimum(low, _LARGEST_FLOAT)) == low) & (
        np.float32(np.minimum(high, _LARGEST_FLOAT)) == high
    )
    as_floats = are_floats & (gap <= FLOAT_ROUNDING * high) & (gap < FLOAT_STEP)
    return (as_doubles | as_floats) & ((one > 0) == (other > 0))


def snapped(values: Array, constant: Array | float) -> Array:
    """With the constant in place of each value that differs from it only by rounding."""
    return np.where(np.isfinite(values) & differ_by_rounding(values, constant), constant, values)


def precisions_of(values: Array, starts: Array) -> Array:
    """The share by which the finite values from each start on may be off from the numbers that were meant."""
    values = np.where(np.isfinite(values), values, 0)
    are_whole = np.logical_and.reduceat((np.abs(values) <= _EXACT) & (values == np.rint(values)), starts)
    bounded = values.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT)
    are_floats = np.logical_and.reduceat(bounded.astype(np.float32) == values, starts)
    steps = bounded / FLOAT_STEP
    are_floats &= np.logical_or.reduceat(steps != np.rint(steps), starts)
    return np.where(are_whole, 0.0, np.where(are_floats, 2.0**-24, 2.0**-52))

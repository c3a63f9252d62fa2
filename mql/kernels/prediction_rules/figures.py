"""The mean and the error of a rule that predicts a number."""

import math
from typing import Any

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array
from mql.kernels.pairwise import pairwise_sum

_LEAST_NORMAL, _EXPONENT_BITS = 2.0**-1022, 0x7FF << 52


@helper
def mean_and_error(values: Array) -> tuple[float, float]:
    """The error is the sum of the squared distances from the mean, which take the place of the values."""
    mean = pairwise_sum(values) / len(values)
    for at in range(len(values)):
        values[at] = (values[at] - mean) * (values[at] - mean)
    return mean, pairwise_sum(values)


@helper
def mean_and_rmse(ordered: Array) -> tuple[float, float]:
    """Of sorted values, which are overwritten. They are measured from the median, so that equal ones have no error."""
    # Within 2 of 0, their squares cannot overflow.
    largest: Any = np.float64(max(max(-ordered[0], ordered[len(ordered) - 1]), _LEAST_NORMAL))
    unit = np.int64(largest.view(np.int64) & _EXPONENT_BITS).view(np.float64)
    median = ordered[len(ordered) // 2] / unit
    for at in range(len(ordered)):
        ordered[at] = ordered[at] / unit - median
    mean, error = mean_and_error(ordered)
    return (median + mean) * unit, math.sqrt(error / len(ordered)) * unit


@kernel
def summarise(values: Array, ends: Array, is_sorted: bool, figures: Array) -> None:
    """For each run of values: `mean_and_rmse` if they are sorted, and else `mean_and_error`."""
    start = 0
    for at in range(len(ends)):
        run, start = values[start : ends[at]], ends[at]
        figures[0, at], figures[1, at] = mean_and_rmse(run) if is_sorted else mean_and_error(run)

"""The Cochran-Mantel-Haenszel test (Mantel and Haenszel, 1959): whether two sets meet by chance, within strata."""

import math
from typing import Any

import numpy as np

from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array


def moments(size: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """The mean and the variance of the overlap of two sets in a stratum. It takes floats, or arrays of them."""
    divisor = np.maximum(size, 1.0)
    spread = (left * (size - left)) * (right * (size - right))
    return left * right / divisor, spread / (divisor * divisor * np.maximum(size - 1, 1.0))


compiled_moments = inline(moments)


def p_values(excesses: Array, variances: Array) -> Array:
    """Two-sided, from the overlaps less their means, summed over the strata. NaN where nothing could vary."""
    result = np.empty(len(excesses))
    _test_all(excesses, variances, result)
    return result


@kernel
def _test_all(excesses: Array, variances: Array, result: Array) -> None:
    for at in range(len(result)):
        result[at] = math.erfc(abs(excesses[at]) / math.sqrt(2 * variances[at])) if variances[at] > 0 else np.nan

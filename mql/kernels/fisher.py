"""Fisher's exact test, one-sided: the chance that two independent sets would meet at least so often."""

import math

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array


def p_values(both: Array, left: Array, right: Array, totals: int | Array) -> Array:
    counts, result = np.empty((len(both), 4), np.int64), np.empty(len(both))
    for at, own in enumerate((both, left, right, totals)):
        counts[:, at] = own
    _test_all(counts, result)
    return result


@kernel
def _test_all(counts: Array, result: Array) -> None:
    for at in range(len(counts)):
        result[at] = p_value(float(counts[at, 0]), float(counts[at, 1]), float(counts[at, 2]), float(counts[at, 3]))


@helper
def p_value(both: float, left: float, right: float, total: float) -> float:
    # A tail is summed away from the mean, where its terms fall. Towards it, the first could underflow.
    if both * total > left * right:
        return _upper_tail(both, left, right, total)
    return 1.0 - _upper_tail(left - both + 1, left, total - right, total)


@helper
def _upper_tail(both: float, left: float, right: float, total: float) -> float:
    if both > min(left, right):
        return 0.0
    first = _log_choose(right, both) + _log_choose(total - right, left - both) - _log_choose(total, left)
    term = terms = 1.0
    while term > 1e-17 * terms:
        term *= (left - both) * (right - both) / ((both + 1) * (total - left - right + both + 1))
        terms += term
        both += 1
    return math.exp(first + math.log(terms))


@helper
def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

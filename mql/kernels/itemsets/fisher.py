"""Fisher's exact test, one-sided: the chance that independent sides would meet at least so often."""

import math

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array


def p_values(rules: Array, basket_count: int) -> Array:
    result = np.empty(len(rules))
    _test(rules, basket_count, result)
    return result


@kernel
def _test(rules: Array, total: int, result: Array) -> None:
    for at in range(len(rules)):
        both, left, right = float(rules[at].count), float(rules[at].lhs_count), float(rules[at].rhs_count)
        # A tail is summed away from the mean, where its terms fall. Towards it, the first could underflow.
        if both * total > left * right:
            result[at] = _upper_tail(both, left, right, float(total))
        else:
            result[at] = 1.0 - _upper_tail(left - both + 1, left, total - right, float(total))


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

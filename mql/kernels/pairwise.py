"""Pairwise summation inside a kernel, so that it agrees with numpy to the last digit."""

from mql.kernels.jit import helper
from mql.kernels.job import Array


@helper
def pairwise_sum(values: Array) -> float:
    """Rounded as numpy's `sum` rounds it: halves of up to 128 values, each in eight interleaved sums."""
    size, total = len(values), 0.0
    if size <= 128:
        whole = size - size % 8
        a = b = c = d = e = f = g = h = 0.0
        for at in range(0, whole, 8):
            a, b, c, d = a + values[at], b + values[at + 1], c + values[at + 2], d + values[at + 3]
            e, f, g, h = e + values[at + 4], f + values[at + 5], g + values[at + 6], h + values[at + 7]
        total = ((a + b) + (c + d)) + ((e + f) + (g + h))
        for at in range(whole, size):
            total += values[at]
        return total
    half = size // 16 * 8
    return pairwise_sum(values[:half]) + pairwise_sum(values[half:])

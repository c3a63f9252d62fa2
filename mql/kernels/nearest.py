"""What the searches for the k nearest of many queries share: estimates by a matrix product, and a heap.

The squared distance of a and b is |a|^2 + |b|^2 - 2ab, so one product of matrices in single precision estimates all the
distances. Its rounding is at most a known share of |a|^2 + |b|^2, whatever the order of the sums (Higham, 2002, chapter
3). So only the points that may be near need be measured.
"""

import math

import numpy as np

from mql.kernels.jit import inline
from mql.kernels.job import Array

_FLOAT_ROUNDING, _UNDERFLOW = 2.0**-23, 1e-30


def squared_lengths(points: Array) -> tuple[Array, Array]:
    """Of each row, less and plus all that rounding could change a squared distance that is estimated from it."""
    squares = np.einsum("ij,ij->i", points, points).astype(np.float64, copy=False)
    margins = squares * math.expm1((points.shape[1] + 8) * _FLOAT_ROUNDING) + _UNDERFLOW
    return squares - margins, squares + margins


@inline
def replace_greatest(heap: Array, value: float) -> None:
    """In a max-heap, by a value that is less."""
    hole, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap) and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= value:
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole] = value

"""An in-place sort for the short arrays inside kernels. numba's own takes seconds to compile."""

from mql.kernels.jit import inline
from mql.kernels.job import Array


@inline
def shell_sort(values: Array) -> None:
    gap = 1
    while gap * 9 < len(values):
        gap = gap * 3 + 1
    while gap > 0:
        for at in range(gap, len(values)):
            value, hole = values[at], at
            while hole >= gap and values[hole - gap] > value:
                values[hole] = values[hole - gap]
                hole -= gap
            values[hole] = value
        gap //= 3

"""The codes of a column's values in many small partitions, each of which has its own values and ranges."""

import math

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, read_only
from mql.kernels.levels import keep_range_starts
from mql.kernels.sorting import shell_sort


def codes_of_each(values: Array, bounds: Array, bins: int, most_unbinned: int) -> tuple[Array, Array]:
    """Each row's code, and the number of codes in each partition. None is empty.

    NaN stands for NULL, which gets the last code. A partition with more than `most_unbinned` values has them cut into
    ranges.
    """
    codes, sizes, rows = np.empty(len(values), np.int32), np.empty(len(bounds) - 1, np.int64), np.diff(bounds).max()
    _code_each(read_only(values), bounds, bins, most_unbinned, np.empty(rows), np.empty(rows, np.int64), codes, sizes)
    return codes, sizes


@kernel
def _code_each(
    values: Array,
    bounds: Array,
    bins: int,
    most_unbinned: int,
    starts: Array,
    counts: Array,
    codes: Array,
    sizes: Array,
) -> None:
    """`starts` gets a partition's sorted values, of which it keeps the least of each code."""
    for part in range(len(sizes)):
        own, known = values[bounds[part] : bounds[part + 1]], 0
        for value in own:
            starts[known] = value
            known += not math.isnan(value)
        shell_sort(starts[:known])
        found = 0
        for at in range(known):
            if not found or starts[at] != starts[found - 1]:
                starts[found], counts[found] = starts[at], 0
                found += 1
            counts[found - 1] += 1
        if found > most_unbinned:
            found = keep_range_starts(counts[:found], bins)
            for at in range(found):
                starts[at] = starts[counts[at]]
        for row in range(len(own)):
            code, left = 0, found
            while left > 1:  # A binary search with no branch to mispredict.
                code += left // 2 * (starts[code + left // 2] <= own[row])
                left -= left // 2
            codes[bounds[part] + row] = found if math.isnan(own[row]) else code
        sizes[part] = found + (known < len(own))

"""The codes of a column's values in many small partitions, each of which has its own values and ranges."""

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array
from mql.kernels.levels import keep_range_starts


def codes_of_each(ranks: Array, null: int, bounds: Array, bins: int, most_unbinned: int) -> tuple[Array, Array]:
    """Each row's code, and the number of codes in each partition. None is empty.

    `ranks` has each row's place among the sorted values, or else `null`, which is above them. A partition with more
    than `most_unbinned` values has them cut into ranges.
    """
    owners = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    values, places, counts = np.unique(owners * (null + 1) + ranks, return_inverse=True, return_counts=True)
    firsts = np.searchsorted(values, np.arange(len(bounds)) * (null + 1))
    ends, is_start = firsts[1:] - (values[firsts[1:] - 1] % (null + 1) == null), np.ones(len(values), bool)
    if len(binned := np.flatnonzero(ends - firsts[:-1] > most_unbinned)):
        _mark_ranges(counts, firsts[binned], ends[binned], bins, is_start)
    numbers = np.append(0, np.cumsum(is_start))
    return numbers[places + 1] - 1 - numbers[firsts][owners], np.diff(numbers[firsts])


@kernel
def _mark_ranges(counts: Array, firsts: Array, ends: Array, bins: int, is_start: Array) -> None:
    for part in range(len(firsts)):
        own, marks = counts[firsts[part] : ends[part]], is_start[firsts[part] :]
        for at in range(len(own)):
            marks[at] = False
        for at in range(keep_range_starts(own, bins)):
            marks[own[at]] = True

"""Parts that lie end to end, such as partitions: part p is the places from `bounds[p]` up to `bounds[p + 1]`."""

from collections.abc import Sequence

import numpy as np

from mql.kernels.job import Array


def bounds_of(sizes: Array | Sequence[int]) -> Array:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def owners_of(bounds: Array) -> Array:
    """Each place's part."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def bounds_of_kept(keep: Array, bounds: Array | Sequence[int]) -> Array:
    """The parts' bounds among the places that are kept. The last part may reach beyond `keep`, as for one block."""
    return np.minimum(bounds, len(keep)) if keep.all() else np.flatnonzero(keep).searchsorted(bounds)


def sums_between(values: Array, bounds: Array) -> Array:
    """Each part's sum, rounded as numpy's `sum` of that part alone rounds it."""
    # `reduceat` adds a part's first value last, and takes no empty part. A leading zero mends both.
    starts = bounds[:-1]
    sums: Array = np.add.reduceat(np.insert(values, starts, 0), starts + np.arange(len(starts)))
    return sums


def runs_of(costs: Array, most: int) -> Array:
    """The bounds of runs of parts that cost about `most` in all. A part that costs that much is a run by itself."""
    is_large = costs >= most
    is_first = np.diff((np.cumsum(costs) - costs) // most, prepend=-1) > 0
    return np.append(np.flatnonzero(is_first | is_large), len(costs))

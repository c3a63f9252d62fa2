"""Sorting and summing many stretches of one array. Those of one length are the rows of a matrix, and so one call."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mql.kernels.job import Array

# A stretch of this length is worth calls of its own, which spare it a copy.
LONG_SEGMENT = 1 << 10


def by_length(lengths: Array) -> Iterator[tuple[int, Array]]:
    """Each length but 0 with the numbers of its segments. Long segments come one at a time."""
    order = np.argsort(lengths, kind="stable")
    ordered = lengths[order]
    firsts = np.flatnonzero((np.diff(ordered, prepend=0) > 0) | (ordered >= LONG_SEGMENT))
    return zip(ordered[firsts].tolist(), np.split(order, firsts)[1:], strict=True)


def sort_segments(values: Array, starts: Array, lengths: Array) -> None:
    for length, segments in by_length(lengths):
        rows = _sorted_rows(values, starts[segments], length)
        if len(segments) > 1:
            sliding_window_view(values, length, writeable=True)[starts[segments]] = rows


def sorted_sums(values: Array, starts: Array, lengths: Array) -> Array:
    """Each segment's sum, which does not depend on the order of its values. They may be left in another."""
    sums = np.zeros(len(starts))
    for length, segments in by_length(lengths):
        sums[segments] = _sorted_rows(values, starts[segments], length).sum(axis=1)
    return sums


def _sorted_rows(values: Array, starts: Array, length: int) -> Array:
    """A single segment is sorted where it lies."""
    rows = (
        values[None, starts[0] : starts[0] + length]
        if len(starts) == 1
        else sliding_window_view(values, length)[starts]
    )
    rows.sort(axis=1)
    return rows

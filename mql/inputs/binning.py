"""Cutting a numeric column into ranges of equal frequency."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from mql.kernels.job import Array

MOST_UNBINNED = 10
# The two ends of a label from `range_labels`, and its last bracket.
RANGE_LABEL = re.compile(r"\[([^,]+), ([^,]+)([)\]])")


def equal_frequency(counts: Array, bins: int) -> list[int]:
    """The first value of each range, as a place in `counts`, which has the rows of each distinct value in order."""
    total = int(counts.sum())
    # If no value has a range's share, they start at quantiles, and numba need not be loaded beside the source's rows.
    if total and int(counts.max()) * bins < total:
        return np.unique(counts.cumsum().searchsorted(np.arange(bins) * total // bins, "right")).tolist()
    from mql.kernels.levels import keep_range_starts

    places = counts.astype(np.int64)
    starts: list[int] = places[: keep_range_starts(places, bins)].tolist()
    return starts


def range_labels(starts: Sequence[int], size: int, text: Callable[[int], str]) -> list[str]:
    """Such as `[17, 31)`, for ranges over `size` distinct values. `text` spells the value at a place."""

    def label(start: int, end: int) -> str:
        if end - start == 1:
            return text(start)
        return f"[{text(start)}, {text(end)})" if end < size else f"[{text(start)}, {text(end - 1)}]"

    return [label(*ends) for ends in pairwise([*starts, size])]

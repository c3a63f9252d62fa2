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
    """The first value of each range, as a place in `counts`, which has the rows of each distinct value in order.

    A value with a range's share of the rows gets a range of its own. The stretches between such values share the
    ranges that are left by their size, and each gets at least one.
    """
    heavy = np.flatnonzero(counts * bins >= counts.sum()).tolist()
    light_rows, light_bins = int(counts.sum() - counts[heavy].sum()), bins - len(heavy)
    starts = set(heavy)
    for start, end in zip([0, *(at + 1 for at in heavy)], [*heavy, len(counts)], strict=True):
        if start < end:
            through = np.cumsum(counts[start:end])
            parts = max(1, round(light_bins * int(through[-1]) / light_rows))
            starts.update(
                (start + np.searchsorted(through, np.arange(parts) * through[-1] // parts, side="right")).tolist()
            )
    return sorted(starts)


def range_labels(starts: Sequence[int], size: int, text: Callable[[int], str]) -> list[str]:
    """Such as `[17, 31)`, for ranges over `size` distinct values. `text` spells the value at a place."""

    def label(start: int, end: int) -> str:
        if end - start == 1:
            return text(start)
        return f"[{text(start)}, {text(end)})" if end < size else f"[{text(start)}, {text(end - 1)}]"

    return [label(*ends) for ends in pairwise([*starts, size])]

"""The best ways to narrow a rule by one attribute, from a histogram of its rows by bin.

Attribute a has the bins from starts[a] up to starts[a + 1], and the first of them holds its missing values.
"""

import math

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array
from mql.kernels.prediction_rules.model import (
    COUNT,
    GAIN,
    NEW_COUNT,
    NEW_SQUARES,
    NEW_SUM,
    PURITY,
    SQUARES,
    SUM,
    WORTH,
    Cuts,
    Goal,
)

# A variance from sums of squares is off by rounding. This errs low, and the caller checks each rule exactly.
_ROUNDING = 1e-10


@kernel
def fill_histogram(
    bins: Array, targets: Array, uncovered: Array, rows: Array, centre: float, histogram: Array, cancelled: Array
) -> None:
    """Add the rows to the histogram of their bins[row, attribute], with targets measured from `centre`."""
    for signed in rows:
        if cancelled[0]:
            return
        row = np.uint64(signed)
        target, weight = targets[row] - centre, 1.0 if uncovered[row] else 0.0
        for attribute in range(bins.shape[1]):
            at = np.uint64(bins[row, attribute])
            histogram[at, COUNT] += 1
            histogram[at, SUM] += target
            histogram[at, SQUARES] += target * target
            histogram[at, NEW_COUNT] += weight
            histogram[at, NEW_SUM] += weight * target
            histogram[at, NEW_SQUARES] += weight * target * target


@kernel
def keep_rows(bins: Array, attribute: int, first: int, is_kept: Array, rows: Array, kept: Array) -> int:
    """Copy the rows whose bin, counted from the attribute's `first`, is kept. Writing each saves a branch."""
    count = 0
    for row in rows:
        kept[np.uint64(count)] = row
        count += is_kept[np.uint64(bins[np.uint64(row), attribute] - first)]
    return count


@kernel
def find_cuts(
    goal: Goal, histogram: Array, starts: Array, order: Array, whole: Array, kept: Array, cuts: Cuts
) -> float:
    """Try every run of bins from either end of `order`. Gives the worth of the uncut rule, whose sums are `whole`."""
    for attribute in range(len(starts) - 1):
        missing, end = starts[attribute], starts[attribute + 1]
        for side in range(4 if histogram[missing, COUNT] else 2):
            from_top, with_missing = side % 2 == 1, side >= 2
            for figure in range(len(kept)):
                kept[figure] = histogram[missing, figure] if with_missing else 0.0
            for step in range(end - missing):
                last = -1 if step == 0 else end - step if from_top else missing + step
                if last >= 0:
                    if not histogram[order[last], COUNT]:
                        continue
                    for figure in range(len(kept)):
                        kept[figure] += histogram[order[last], figure]
                if kept[COUNT] == whole[COUNT] or not _is_large_enough(goal, kept):
                    continue
                scores = _worth(goal, kept), _foil_gain(goal, kept, whole), _purity(goal, kept, COUNT)
                for merit in (WORTH, GAIN, PURITY):
                    if scores[merit] > cuts.score[merit, attribute]:
                        cuts.score[merit, attribute], cuts.last[merit, attribute] = scores[merit], last
                        cuts.from_top[merit, attribute], cuts.with_missing[merit, attribute] = from_top, with_missing
    return _worth(goal, whole) if _is_large_enough(goal, whole) else -math.inf


@inline
def _right(goal: Goal, figures: Array, count: int) -> float:
    """`count` is COUNT or NEW_COUNT, and picks the rows."""
    return figures[count if goal.is_regression else count + SUM]


@inline
def _is_large_enough(goal: Goal, figures: Array) -> bool:
    return _right(goal, figures, COUNT) >= goal.least_count and _right(goal, figures, NEW_COUNT) >= goal.least_new


@inline
def _purity(goal: Goal, figures: Array, count: int) -> float:
    mean = figures[count + SUM] / figures[count]
    if not goal.is_regression:
        return mean
    return min(0.0, mean * mean - (1 - _ROUNDING) * figures[count + SQUARES] / figures[count])


@helper
def _worth(goal: Goal, figures: Array) -> float:
    """The new rows times their purity above the break-even point, so that adding noise to a rule gains nothing."""
    if _purity(goal, figures, COUNT) < goal.least_purity:
        return -math.inf
    purity = _purity(goal, figures, NEW_COUNT)
    if goal.is_regression:  # The rule predicts the mean of all its rows.
        purity -= (figures[NEW_SUM] / figures[NEW_COUNT] - figures[SUM] / figures[COUNT]) ** 2
    return figures[NEW_COUNT] * (purity - goal.break_even)


@helper
def _foil_gain(goal: Goal, figures: Array, whole: Array) -> float:
    """Quinlan's FOIL gain: the information that the cut gives about the new rows that it keeps."""
    after, before = _purity(goal, figures, NEW_COUNT), _purity(goal, whole, NEW_COUNT)
    # An error far below the one allowed is no further gain.
    ratio = (before + goal.break_even) / (after + goal.break_even) if goal.is_regression else after / before
    return _right(goal, figures, NEW_COUNT) * math.log(ratio)

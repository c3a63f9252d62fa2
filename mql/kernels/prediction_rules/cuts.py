"""The best ways to narrow a rule by one attribute, from a histogram of its rows by bin."""

import math
from typing import Any

import numpy as np

from mql.kernels.jit import helper, inline
from mql.kernels.job import Array
from mql.kernels.pairwise import pairwise_sum
from mql.kernels.prediction_rules.figures import mean_and_error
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
    BinnedRows,
    RuleHistogram,
)
from mql.kernels.shrinkage import FEW_CATEGORIES, Spread, prior_rows

# A variance from sums of squares is off by rounding. This errs low, and the caller checks each rule exactly.
_ROUNDING = 1e-10
# Many categories must differ by so many standard deviations more than by chance. A search gives them many tries.
_DOUBT = 4.0

# A row of a histogram, or the sum of some.
_Figures = tuple[float, ...]
_NO_ROWS: _Figures = (0.0,) * 6


@helper
def find_cuts(
    goal: Any, data: BinnedRows, rows: Array, histogram: RuleHistogram, wants_gain: bool, spare: Array, cancelled: Array
) -> float:
    """Score the cuts of the rule that has these rows, and give its own worth."""
    figures, starts = histogram.figures, data.starts[goal.set]
    for at in range(starts[len(starts) - 1]):
        for figure in range(6):
            figures[np.uint64(at), figure] = 0.0
    # Sums of squares lose least when they are measured from among the values.
    centre = data.targets[rows[0]] if goal.is_regression else 0.0
    for signed in rows:
        if cancelled[0]:
            break
        row = np.uint64(signed)
        target, weight = data.targets[row] - centre, np.float64(data.is_new[row])
        for attribute in range(len(starts) - 1):
            cell = figures[np.uint64(starts[attribute] + data.bins[row, attribute])]
            cell[COUNT] += 1
            cell[SUM] += target
            cell[SQUARES] += target * target
            cell[NEW_COUNT] += weight
            cell[NEW_SUM] += weight * target
            cell[NEW_SQUARES] += weight * target * target
    # The spread is worked out when it is first needed.
    whole, spread = _NO_ROWS, Spread(-1.0, 0.0, 0.0)
    for attribute in range(len(starts) - 1):
        start, end = starts[attribute], starts[attribute + 1]
        own, present, count, prior = figures[start:end], histogram.present[start:end], 0, 0.0
        for at in range(1, end - start):
            present[np.uint64(count)] = at
            count += own[np.uint64(at), COUNT] > 0
        present = present[:count]
        has_many = data.is_category[attribute] and end - start - 1 > FEW_CATEGORIES
        if attribute == 0 or has_many:
            total = _plus(_NO_ROWS, own[0])
            for at in present:
                total = _plus(total, own[at])
            whole = total if attribute == 0 else whole
            if has_many:
                if spread.error < 0:
                    spread = _new_spread(goal, data.targets, data.is_new, rows, whole, spare)
                cell_of_all: Any = total[NEW_COUNT], total[NEW_SUM]
                prior = prior_rows(own[:, NEW_COUNT:], present, cell_of_all, spread, _DOUBT)
        for merit in range(3):
            histogram.cuts[merit, attribute].score = -math.inf
        if prior < math.inf and not cancelled[0]:
            if data.is_category[attribute]:
                _sort_by_mean(own, present, histogram.means, prior, whole[NEW_SUM] / max(whole[NEW_COUNT], 1.0))
            _try_runs(goal, own, present, whole, wants_gain, histogram.cuts, attribute)
    return _worth(goal, whole) if _is_large_enough(goal, whole) else -math.inf


@helper
def _new_spread(goal: Any, targets: Array, is_new: Array, rows: Array, whole: _Figures, spare: Array) -> Spread:
    if not goal.is_regression:
        error = whole[NEW_SUM] * (1 - whole[NEW_SUM] / max(whole[NEW_COUNT], 1.0))
        return Spread(error, 1.0, whole[NEW_COUNT] / error - 6 if error else 0.0)
    count = 0
    for row in rows:
        spare[count] = targets[row]
        count += is_new[row]
    squares = spare[:count]
    error = mean_and_error(squares)[1]
    for at in range(count):
        squares[at] = (squares[at] / error) * (squares[at] / error)
    return Spread(error, 1.0, count * pairwise_sum(squares) - 3 if error else 0.0)


@helper
def _sort_by_mean(figures: Array, present: Array, means: Array, prior: float, centre: float) -> None:
    """Categories by their shrunken means, so that good sets of them are runs. It is Shell's sort."""
    for at in range(len(present)):
        own = figures[present[at]]
        new_mean = (own[NEW_SUM] + prior * centre) / (own[NEW_COUNT] + prior)
        means[at] = new_mean if own[NEW_COUNT] else own[SUM] / own[COUNT]
    gap = 1
    while gap * 9 < len(present):
        gap = gap * 3 + 1
    while gap > 0:
        for at in range(gap, len(present)):
            mean, category, hole = means[at], present[at], at
            while hole >= gap:
                before = np.uint64(hole - gap)
                if means[before] < mean or (means[before] == mean and present[before] < category):
                    break
                means[hole], present[hole] = means[before], present[before]
                hole -= gap
            means[hole], present[hole] = mean, category
        gap //= 3


@helper
def _try_runs(
    goal: Any, figures: Array, present: Array, whole: _Figures, wants_gain: bool, cuts: Array, attribute: int
) -> None:
    """Every run of bins from either end, without the missing values and with them."""
    worthiest, gainful, purest = cuts[WORTH, attribute], cuts[GAIN, attribute], cuts[PURITY, attribute]
    before, count = _purity(goal, whole, NEW_COUNT), len(present)
    for side in range(4 if figures[0, COUNT] else 2):
        kept = _plus(_NO_ROWS, figures[0]) if side >= 2 else _NO_ROWS
        for taken in range(count + 1):
            if taken:
                kept = _plus(kept, figures[np.uint64(present[np.uint64(count - taken if side & 1 else taken - 1)])])
            if kept[COUNT] == whole[COUNT] or not _is_large_enough(goal, kept):
                continue
            right = _right(goal, kept, NEW_COUNT)
            _keep_better(worthiest, _worth(goal, kept), count, taken, side, right)
            if goal.purest < math.inf:
                _keep_better(purest, _purity(goal, kept, COUNT), count, taken, side, right)
            if wants_gain:
                # Quinlan's FOIL gain: the information that the cut gives about the new rows that it keeps. In
                # regression, an error far below the one allowed is no further gain.
                after = _purity(goal, kept, NEW_COUNT)
                ratio = (before + goal.break_even) / (after + goal.break_even) if goal.is_regression else after / before
                if right * (ratio - 1) > gainful.score:  # This bound saves most of the logarithms.
                    _keep_better(gainful, right * math.log(ratio), count, taken, side, right)


@inline
def _keep_better(cut: Any, score: float, present: int, taken: int, side: int, right: float) -> None:
    if score > cut.score:
        cut.score, cut.present, cut.taken, cut.right = score, present, taken, int(right)
        cut.from_top, cut.with_missing = side & 1, side >> 1


@inline
def _plus(some: _Figures, more: Array) -> _Figures:
    return (
        some[0] + more[0],
        some[1] + more[1],
        some[2] + more[2],
        some[3] + more[3],
        some[4] + more[4],
        some[5] + more[5],
    )


@inline
def _right(goal: Any, figures: _Figures, count: int) -> float:
    """`count` is COUNT or NEW_COUNT, and picks the rows."""
    return figures[count] if goal.is_regression else figures[count + SUM]


@inline
def _is_large_enough(goal: Any, figures: _Figures) -> bool:
    is_supported = _right(goal, figures, COUNT) >= goal.least_count
    return bool(is_supported and _right(goal, figures, NEW_COUNT) >= goal.least_new)


@inline
def _purity(goal: Any, figures: _Figures, count: int) -> float:
    mean = figures[count + SUM] / figures[count]
    if not goal.is_regression:
        return mean
    return min(0.0, mean * mean - (1 - _ROUNDING) * figures[count + SQUARES] / figures[count])


@inline
def _worth(goal: Any, figures: _Figures) -> float:
    """The new rows times their purity above the break-even point, so that adding noise to a rule gains nothing."""
    if _purity(goal, figures, COUNT) < goal.least_purity:
        return -math.inf
    purity = _purity(goal, figures, NEW_COUNT)
    if goal.is_regression:  # The rule predicts the mean of all its rows.
        shift = figures[NEW_SUM] / figures[NEW_COUNT] - figures[SUM] / figures[COUNT]
        purity -= shift * shift
    return float(figures[NEW_COUNT] * (purity - goal.break_even))

"""What the search for prediction rules and its kernels pass to each other."""

from typing import NamedTuple

from mql.kernels.job import Array

# A tally's columns: the count, sum and sum of squares of the targets, over all rows and over the *fresh* ones, which
# no earlier rule covers. For a class, the target is 1 on its rows and 0 on the others.
COUNT, SUM, SQUARES, FRESH_COUNT, FRESH_SUM, FRESH_SQUARES = range(6)
# What a cut can be best at: adding to the list, leading to a rule that does, and coming near the threshold.
WORTH, PROMISE, PURITY = range(3)


class Goal(NamedTuple):
    is_regression: bool
    # The rows that a rule must get right, and how many of those must be fresh. In regression, all that it covers are.
    least_count: int
    least_fresh: int
    # Purity is confidence, or minus the mean squared error.
    least_purity: float
    # The purity at which covering more rows neither gains nor loses.
    break_even: float


class Cuts(NamedTuple):
    """The best cut by [merit, attribute]. It keeps the bins up to `last` in order, or from the top down to it."""

    # Minus infinity where there is none.
    score: Array
    # A place in the order of bins, or -1 to keep no bin but the missing values'.
    last: Array
    from_top: Array
    with_missing: Array

"""What the search for prediction rules and its kernels pass to each other."""

from typing import NamedTuple

from mql.kernels.job import Array

# A histogram has a row for each bin. Its columns are the count, sum and sum of squares of the targets, over all rows
# and over the *new* ones, which no earlier rule covers. For a class, the target is 1 on its rows and 0 on the others.
COUNT, SUM, SQUARES, NEW_COUNT, NEW_SUM, NEW_SQUARES = range(6)
# The merits by which cuts are compared: their worth as a rule of the list, their FOIL gain, and their purity.
WORTH, GAIN, PURITY = range(3)


class Goal(NamedTuple):
    is_regression: bool
    # The rows that a rule must get right, and how many of those must be new. In regression, all its rows count.
    least_count: int
    least_new: int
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

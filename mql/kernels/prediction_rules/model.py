"""What the search for prediction rules and its kernels pass to each other."""

from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

# A histogram has a row for each bin. Its columns are the count, sum and sum of squares of the targets, over all rows
# and over the *new* ones, which no earlier rule covers. For a class, the target is 1 on its rows and 0 on the others.
COUNT, SUM, SQUARES, NEW_COUNT, NEW_SUM, NEW_SQUARES = range(6)
# The merits by which cuts are compared: their worth as a rule of the list, their FOIL gain, and their purity.
WORTH, GAIN, PURITY = range(3)

# A rule is a matrix of whole numbers: a heading, and then a row for each test. The heading has the number of tests, the
# slot of the rule that it narrows, and the number of new rows that it gets right. The slot is -1 in a revision's rule
# whose parent has not been narrowed.
TESTS, PARENT, RIGHT = range(3)
# A test has a bit for each bin that it keeps, in the words from MASK on. For a number, these are LOW < bin <= HIGH, and
# perhaps bin 0, which holds the missing values.
ATTRIBUTE, LOW, HIGH, MASK = range(4)
PAST_ALL_BINS = 2**31
# The slots of `Beam` that hold the worthiest rule, the purest, the worthiest before a revision, and one being tried.
BEST, PUREST, UNREVISED, TRIED = range(4)
FIRST_OF_BEAM = 4

# What is sought in one set of rows.
GOAL = np.dtype(
    [
        ("set", np.int64),
        ("first_row", np.int64),
        ("size", np.int64),
        ("is_regression", np.int64),
        # The rows that a rule must get right, and how many of those must be new. In regression, all its rows count.
        ("least_count", np.int64),
        ("least_new", np.int64),
        # Purity is confidence, or minus the mean squared error.
        ("least_purity", np.float64),
        ("most_rmse", np.float64),
        # The purity at which covering more rows neither gains nor loses.
        ("break_even", np.float64),
        # A rule must be worth so much for each of its tests, and once more for itself.
        ("least_worth", np.float64),
        # The penalised worth of the best rule so far, which is 0 until there is one.
        ("to_beat", np.float64),
        # The highest purity so far. It matters only if no rule is found, and is infinite once one is.
        ("purest", np.float64),
    ]
)
# The best way to narrow a rule by one attribute. Of the `present` bins that have rows, it keeps `taken` from one end.
CUT = np.dtype(
    [("score", np.float64), *((name, np.int64) for name in ("present", "taken", "from_top", "with_missing", "right"))]
)


class BinnedRows(NamedTuple):
    """Sets of rows, end to end."""

    # bins[row, attribute] is 0 for a missing value, and rises with the others.
    bins: Array
    # In a histogram of set s, attribute a has the bins from starts[s, a] up to starts[s, a + 1].
    starts: Array
    is_category: Array
    # As a histogram adds them up.
    targets: Array
    is_new: Array
    # In regression: each set's true targets sorted, and each row's place among them all.
    ordered: Array
    ranks: Array


class RuleHistogram(NamedTuple):
    """Of one rule's rows, with what is worked out from it."""

    figures: Array
    # From each attribute's start: its bins that have rows, in the order in which they are cut, and their mean targets.
    present: Array
    means: Array
    # By [merit, attribute], with a score of minus infinity where there is none.
    cuts: Array


class Beam(NamedTuple):
    """Rules in slots. From FIRST_OF_BEAM on, half of them are being narrowed, and half take their children."""

    rules: Array
    # Each rule with one test for each attribute, by which equal rules are known.
    merged: Array
    gains: Array
    # A bit for each row of the set.
    covers: Array
    # ranking[half] has its slots by falling gain, and then the free ones.
    ranking: Array
    # Room for the rows of one rule, and in regression for their targets.
    rows: Array
    spare: Array

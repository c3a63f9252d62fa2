"""How far the means of many categories can be believed.

Each category's mean is taken to be a real effect plus the noise of its few rows, as in a one-way analysis of variance
with random effects. The best guess at the effect is then the mean shrunken toward that of all, as if the category had
some more rows of that mean, the *prior* rows (Bühlmann, "Experience rating and credibility", 1967).

A category's *cell* holds its number of rows, then its number in each class, or the sum of its targets.
"""

import math
from typing import NamedTuple

from mql.kernels.jit import helper, inline
from mql.kernels.job import Array

# A column with more categories is judged in this way. With so few, every subset can be tried, and none gains much by
# chance.
FEW_CATEGORIES = 12


class Spread(NamedTuple):
    """Of the targets, where a class is a vector of zeros with a single one."""

    # Their squared distances from their mean, added up.
    error: float
    # The trace of their squared covariance, and their excess kurtosis, both over the squared variance.
    concentration: float
    kurtosis: float


@inline
def spread_of_classes(total: Array) -> Spread:
    squares = cubes = fourth = 0.0
    for slot in range(1, len(total)):
        share = total[slot] / total[0]
        squares, cubes = squares + share * share, cubes + share * share * share
    for slot in range(1, len(total)):
        share = total[slot] / total[0]
        fourth += share * (1 - 2 * share + squares) * (1 - 2 * share + squares)
    variance = 1 - squares
    concentration = (squares - 2 * cubes + squares * squares) / (variance * variance)
    return Spread(total[0] * variance, concentration, fourth / (variance * variance) - 1 - 2 * concentration)


@helper
def prior_rows(cells: Array, present: Array, total: Array, spread: Spread, doubt: float) -> float:
    """Infinity if the categories differ no more than chance allows. Cell 0, of the missing values, counts as one.

    The variance of the effects is estimated from how far a sum of squares exceeds its mean over all shuffles of the
    targets, by more than `doubt` standard deviations. Two sums are tried: the usual one, which notices many small
    effects, and one weighted by size, which notices a common category's among many rare ones.
    """
    size = float(total[0])
    count = between = weighted = inverses = squares = cubes = 0.0
    for at in range(-1, len(present)):
        code = present[at] if at >= 0 else 0
        rows, distance = float(cells[code, 0]), 0.0
        if rows:
            for slot in range(1, len(total)):
                excess = (cells[code, slot] * size - total[slot] * rows) / size
                distance += excess * excess
            count, inverses = count + 1, inverses + 1 / rows
            between, weighted = between + distance / rows, weighted + distance
            squares, cubes = squares + rows * rows, cubes + rows * rows * rows
    if not (1 < count < size and spread.error > 0):
        return math.inf
    variance, trace = spread.error / (size - 1), size - squares / size
    free = (size - count) / (size - 1)
    # A rare class or a long tail makes small categories stray further than normal noise would. And two such rows that
    # meet in a category by chance add a whole step to the sums.
    kurtosis = max(spread.kurtosis, 0.0)
    scatter = 2 * spread.concentration * (count - 1) * free + kurtosis * max(inverses - count * count / size, 0.0)
    step = 2 * (kurtosis + 1)
    by_chance = count - 1 + doubt * math.sqrt(scatter) + step * min(inverses / count, 0.5)
    # As a share of the targets' variance.
    effects = (between / variance - by_chance) / (trace * free)
    pairs = squares - 2 * cubes / size + (squares / size) * (squares / size) - trace * trace / (size - 1)
    if pairs > 1e-9 * squares:
        by_chance = trace + doubt * math.sqrt(2 * spread.concentration * pairs) + step
        effects = max(effects, (weighted / variance - by_chance) / pairs)
    noise = max(1 - effects, (spread.error - between) / (size - count) / variance, 0.0)
    return noise / effects if effects > 0 else math.inf

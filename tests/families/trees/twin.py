"""Trees by trying every split in exact arithmetic, and pruning by recursion. A row is (values, target)."""

import math
from collections import Counter
from fractions import Fraction
from itertools import combinations

import numpy as np


def impurity(rows, criterion):
    targets = [target for _, target in rows]
    if criterion == "GINI":
        return len(rows) - Fraction(sum(count**2 for count in Counter(targets).values()), len(rows))
    if criterion == "ENTROPY":
        return -sum(count * math.log(count / len(rows)) for count in Counter(targets).values())
    mean = sum(map(Fraction, targets)) / len(rows)
    return sum((Fraction(target) - mean) ** 2 for target in targets)


def left_sides(values):
    """Each set of values that a split may send left, in the order in which ties are settled."""
    known = sorted(set(values) - {None})
    if known and isinstance(known[0], str):
        return [set(subset) for size in range(len(known)) for subset in combinations(known, size + 1)]
    prefixes = [set(known[: size + 1]) for size in range(len(known))]
    return prefixes + [prefix | {None} for prefix in prefixes]


def best_split(rows, criterion, min_leaf):
    """The two sides, or None."""
    if len({target for _, target in rows}) == 1:
        return None
    splits = [
        [[row for row in rows if (row[0][column] in side) == goes_left] for goes_left in (True, False)]
        for column in range(len(rows[0][0]))
        for side in left_sides([values[column] for values, _ in rows])
    ]
    allowed = [sides for sides in splits if min(map(len, sides)) >= min_leaf]
    return min(allowed, key=lambda sides: round(sum(impurity(side, criterion) for side in sides), 9), default=None)


def leaves(rows, criterion, min_leaf, depth):
    sides = best_split(rows, criterion, min_leaf) if depth else None
    return [leaf for side in sides for leaf in leaves(side, criterion, min_leaf, depth - 1)] if sides else [rows]


def subtrees(lefts, node=0):
    """Every way to prune a tree, as the list of its leaves."""
    left = lefts[node]
    below = [first + second for first in subtrees(lefts, left) for second in subtrees(lefts, left + 1)] if left else []
    return [[node], *below]


def least_squares(values, targets, used):
    """The slopes from the rows used, where a missing value counts as their mean, and each row's miss."""
    offsets = np.nan_to_num(values.T - np.nanmean(values[:, used], axis=1))
    deviations = targets - targets[used].mean()
    slopes = np.linalg.lstsq(offsets[used], deviations[used])[0]
    return slopes, deviations - offsets @ slopes

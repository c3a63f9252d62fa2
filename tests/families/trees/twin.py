"""Trees by trying every split in exact arithmetic, and pruning by recursion. A row is (values, target)."""

import math
from collections import Counter
from fractions import Fraction
from itertools import combinations

import numpy as np

from mql.kernels.rounding import differ_by_rounding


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


def prior_rows(groups, doubt):
    """`groups` has a matrix for each category, with a row for each target. The sums of squares are quadratic forms."""
    targets = np.vstack(groups)
    size, count, centred = len(targets), len(groups), targets - targets.mean(axis=0)
    if not (1 < count < size and np.ptp(targets, axis=0).any()):
        return math.inf
    covariance, sizes = centred.T @ centred / size, np.array([len(group) for group in groups])
    concentration = np.trace(covariance @ covariance) / np.trace(covariance) ** 2
    kurtosis = max(np.mean(np.square(centred).sum(axis=1) ** 2) / np.trace(covariance) ** 2 - 1 - 2 * concentration, 0)
    members = np.eye(count).repeat(sizes, axis=0)
    usual, weighted = (members / sizes) @ members.T, members @ members.T
    centring, variance = np.eye(size) - 1 / size, np.square(centred).sum() / (size - 1)

    def moment(one, other):
        one, other = centring @ one @ centring, centring @ other @ centring
        return np.trace(one @ other) - np.trace(one) * np.trace(other) / (size - 1)

    def effects(form, more_scatter, step):
        excess = np.trace(centred.T @ form @ centred) / variance - np.trace(centring @ form)
        deviation = math.sqrt(2 * concentration * moment(form, form) + more_scatter)
        return (excess - doubt * deviation - 2 * (kurtosis + 1) * step) / moment(form, weighted)

    share = max(
        effects(usual, kurtosis * ((1 / sizes).sum() - count**2 / size), min((1 / sizes).mean(), 0.5)),
        effects(weighted, 0, 1),
    )
    within = sum(np.square(group - group.mean(axis=0)).sum() for group in groups) / (size - count) / variance
    return max(1 - share, within, 0) / share if share > 0 else math.inf


def shrunken_split(rows, criterion, doubt):
    """The categories on one side of the split of a column of many, or None. A row is (category, target)."""
    names, classes = sorted({name for name, _ in rows}), sorted({target for _, target in rows})
    vectors = [[target == one for one in classes] if criterion else [target] for _, target in rows]
    groups = [
        np.array([own for own, row in zip(vectors, rows, strict=True) if row[0] == name], float) for name in names
    ]
    if (prior := prior_rows(groups, doubt)) == math.inf:
        return None
    sizes, means = np.array([len(group) for group in groups]), np.array([group.mean(axis=0) for group in groups])
    believed = sizes / (sizes + prior)
    centre = np.average(means, axis=0, weights=believed)
    means = centre + believed[:, None] * (means - centre)
    order = np.argsort(means[:, (sizes @ means).round(6).argmax()])

    def purity(side):
        mean = np.average(means[side], axis=0, weights=sizes[side])
        return sizes[side].sum() * sum(one * (math.log(one) if criterion == "ENTROPY" else one) for one in mean if one)

    cut = max(range(1, len(names)), key=lambda cut: purity(order[:cut]) + purity(order[cut:]))
    return {names[at] for at in order[:cut]}


def node_formula(values, targets):
    """One node's slopes and centres."""
    with np.errstate(all="ignore"):
        known, lowest = ~np.isnan(values), np.fmin.reduce(values, axis=1, keepdims=True)
        centres = lowest + np.where(known, values - lowest, 0).sum(axis=1, keepdims=True) / known.sum(1, keepdims=True)
        offsets = np.where(known, values - centres, 0)
        scales = np.linalg.norm(offsets, axis=1)
        is_constant = differ_by_rounding(lowest[:, 0], np.fmax.reduce(values, axis=1))
    usable = np.isfinite(scales) & (scales > 0) & ~is_constant & np.isfinite(centres[:, 0])
    deviations = targets - targets[0]
    deviations -= deviations.mean()
    weights = np.linalg.lstsq(offsets[usable].T / scales[usable], deviations, rcond=1e-9)[0]
    slopes = np.zeros(len(values))
    slopes[usable] = np.where(abs(weights) > 1e-9 * np.linalg.norm(deviations), weights / scales[usable], 0)
    return slopes, np.where(slopes != 0, centres[:, 0], 0)

"""Nearest neighbours in exact fractions. A value is a Fraction, a text or None. And linear models and networks."""

from collections import Counter
from fractions import Fraction
from statistics import mean, pvariance

import numpy as np
from scipy import stats
from sklearn.neural_network import MLPClassifier, MLPRegressor


def squared_distances(rows, query):
    totals = [Fraction(0)] * len(rows)
    for column, asked in zip(zip(*rows, strict=True), query, strict=True):
        known = [value for value in column if value is not None]
        for at, value in enumerate(column):
            if not known:
                continue
            if isinstance(known[0], str):
                totals[at] += sum((value == category) != (asked == category) for category in set(known))
                continue
            one, other = (mean(known) if number is None else number for number in (value, asked))
            totals[at] += (one - other) ** 2 / (pvariance(known) or 1)
            totals[at] += None in column and (value is None) != (asked is None)
    return totals


def votes(rows, targets, query, k):
    """Each target's share of the vote."""
    distances, k, shares = squared_distances(rows, query), min(k, len(rows)), Counter()
    last = sorted(distances)[k - 1]
    share_of_a_tie = Fraction(k - sum(distance < last for distance in distances), distances.count(last))
    for distance, target in zip(distances, targets, strict=True):
        shares[target] += (share_of_a_tie if distance == last else Fraction(distance < last)) / k
    return shares


def least_squares_fit(terms, targets):
    """For each term: its coefficient, standard error and p-value."""
    coefficients, (error,), *_ = np.linalg.lstsq(terms, targets)
    freedom = len(terms) - len(coefficients)
    errors = np.sqrt(error / freedom * np.linalg.inv(terms.T @ terms).diagonal())
    return np.column_stack([coefficients, errors, 2 * stats.t.sf(np.abs(coefficients / errors), freedom)])


def logistic_fit(terms, classes):
    """The same for each class but the first in turn, by plain Newton steps."""
    hits = np.eye(classes.max() + 1)[classes][:, 1:]
    coefficients = np.zeros(hits.shape[1] * terms.shape[1])
    for _ in range(12):
        odds = np.exp(terms @ coefficients.reshape(hits.shape[1], -1).T)
        shares = odds / (1 + odds.sum(axis=1, keepdims=True))
        weights = shares[:, :, None] * (np.eye(hits.shape[1]) - shares[:, None])
        hessian = np.einsum("rkl,ri,rj->kilj", weights, terms, terms).reshape(len(coefficients), -1)
        coefficients += np.linalg.solve(hessian, ((hits - shares).T @ terms).ravel())
    errors = np.sqrt(np.linalg.inv(hessian).diagonal())
    return np.column_stack([coefficients, errors, 2 * stats.norm.sf(np.abs(coefficients / errors))])


def warped_square(one, other, band):
    """Dynamic time warping of two series, each with a row for each channel."""
    length = one.shape[1]
    costs = np.full((length + 1, length + 1), np.inf)
    costs[0, 0] = 0
    for i in range(length):
        for j in range(max(i - band, 0), min(i + band + 1, length)):
            costs[i + 1, j + 1] = ((one[:, i] - other[:, j]) ** 2).sum() + min(
                costs[i, j], costs[i, j + 1], costs[i + 1, j]
            )
    return costs[-1, -1]


def vector_squares(rows, query, band, normalize):
    """From rows[row, channel, position], with NaN for a gap."""
    series = np.ma.masked_invalid([*rows, query])
    if normalize:
        deviations = series.std(axis=2, keepdims=True).filled(0)
        series = (series - series.mean(axis=2, keepdims=True)) / np.where(deviations > 0, deviations, 1)
    gaps, means, variances = np.ma.getmaskarray(series), series[:-1].mean(axis=0), series[:-1].var(axis=0)
    *filled, asked = np.where(gaps, means.filled(0), series.filled(0))
    *marks, mark = np.sqrt((gaps * variances.filled(0)).sum(axis=(1, 2))) * gaps[:-1].any()
    return np.array(
        [warped_square(one, asked, band) + (own - mark) ** 2 for one, own in zip(filled, marks, strict=True)]
    )


def shares_by_squares(squares, targets, k):
    """As `votes`, from squared distances that have been rounded."""
    distances, k, shares = np.sqrt(squares), min(k, len(targets)), Counter()
    last = np.sort(distances)[k - 1]
    is_tied = np.abs(distances - last) < 1e-10
    is_nearer = (distances < last) & ~is_tied
    for target, weight in zip(targets, is_nearer + is_tied * (k - is_nearer.sum()) / is_tied.sum(), strict=True):
        shares[target] += weight / k
    return shares


def perceptron_layers(points, targets, class_count, batch, **settings):
    """scikit-learn's weights after one pass over the rows, each layer with a last row for its biases."""
    model = (MLPClassifier if class_count else MLPRegressor)(batch_size=batch, shuffle=False, **settings)
    model.partial_fit(points, targets, **({"classes": np.arange(max(class_count, 2))} if class_count else {}))
    return [np.vstack(pair) for pair in zip(model.coefs_, model.intercepts_, strict=True)]

"""Nearest neighbours in exact fractions. A value is a Fraction, a text or None."""

from collections import Counter
from fractions import Fraction
from statistics import mean, pvariance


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

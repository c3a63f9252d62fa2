"""Mutual information and outlier scores, as their definitions read."""

import math
import statistics
from collections import Counter


def is_known(value):
    return value is not None and value == value


def mutual_information(first, second):
    def entropy(values):
        return -sum(count / len(values) * math.log2(count / len(values)) for count in Counter(values).values())

    first, second = ([value if is_known(value) else None for value in column] for column in (first, second))
    return entropy(first) + entropy(second) - entropy(list(zip(first, second, strict=True)))


def outlier_scores(columns):
    rows = zip(*map(_scores, columns), strict=True)
    return [max((score for score in row if score is not None), default=None) for row in rows]


def _scores(column):
    if len(set(filter(is_known, column))) <= 2:
        return [None] * len(column)
    finite = [value for value in column if is_known(value) and math.isfinite(value)]
    median = statistics.median(finite)
    distances = [abs(value - median) for value in finite]
    unit = statistics.median(distances) / 0.6745 or 1.2533 * statistics.mean(distances) or 1
    return [abs(value - median) / unit if is_known(value) else None for value in column]

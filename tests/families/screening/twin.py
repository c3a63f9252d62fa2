"""Mutual information and outlier scores, as their definitions read."""

import math
import statistics
from collections import Counter
from itertools import combinations, groupby, product


def is_known(value):
    return value is not None and value == value


def mutual_information(first, second):
    def entropy(values):
        return -sum(count / len(values) * math.log2(count / len(values)) for count in Counter(values).values())

    first, second = ([value if is_known(value) else None for value in column] for column in (first, second))
    return entropy(first) + entropy(second) - entropy(list(zip(first, second, strict=True)))


def adjusted_information(first, second):
    """Less its mean over all shuffles, in which each cell is hypergeometric."""
    size, by_chance = len(first), 0.0
    for rows, members in product(Counter(first).values(), Counter(second).values()):
        for both in range(1, min(rows, members) + 1):
            chance = math.comb(members, both) * math.comb(size - members, rows - both) / math.comb(size, rows)
            by_chance += chance * both / size * math.log2(both * size / (rows * members))
    return mutual_information(first, second) - by_chance


def information_of_values(values, classes, doubt):
    """More than 12 also lose some standard deviations of chance."""
    score, nats = adjusted_information(values, classes), len(values) * math.log(2)
    if len(set(values)) <= 12:
        return score
    mean = (mutual_information(values, classes) - score) * nats
    left_over = mutual_information(classes, classes) * nats - mean
    cells = sum(count * math.log(count) for count in Counter(values).values()) - left_over
    return score - doubt * math.sqrt(max(min(mean, left_over, cells), 0)) / nats


def information_of_best_ranges(grid_levels, classes):
    """Tries every set of cuts. Level 0 is that of missing values."""
    places, freedom = sorted(set(grid_levels) - {0})[1:], len(set(classes)) - 1
    surprise, bits = math.log(max(len(places), 1)) / 2, 1 / len(classes) / math.log(2)
    choice = math.sqrt(freedom * surprise) + surprise

    def ranges(cuts):
        return [sum(cut <= level for cut in cuts) if level else None for level in grid_levels]

    best = max(
        (cuts for count in range(len(places) + 1) for cuts in combinations(places, count)),
        key=lambda cuts: mutual_information(ranges(cuts), classes) - len(cuts) * (choice + freedom / 2) * bits,
    )
    return adjusted_information(ranges(best), classes) - len(best) * choice * bits


def range_starts(counts, bins):
    """A value with a range's share of the rows is a range, and the stretches between those share the others."""
    is_heavy = [count * bins >= sum(counts) for count in counts]
    light_rows = sum(count for count, heavy in zip(counts, is_heavy, strict=True) if not heavy)
    starts = set()
    for heavy, places in groupby(range(len(counts)), is_heavy.__getitem__):
        rows = [at for at in places for _ in range(counts[at])]
        parts = len(rows) if heavy else max(1, round((bins - sum(is_heavy)) * len(rows) / light_rows))
        starts |= {rows[part * len(rows) // parts] for part in range(parts)}
    return sorted(starts)


def levels(column, bins):
    distinct, counts = zip(*sorted(Counter(filter(is_known, column)).items()) or [(0, 1)], strict=True)
    edges = [distinct[at] for at in range_starts(counts, bins)] if len(distinct) > 10 else distinct
    return [sum(edge <= value for edge in edges) if is_known(value) else None for value in column]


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

"""Clustering from the definitions."""

import math
from fractions import Fraction
from itertools import combinations, product
from statistics import fmean, mode


def manhattan(one, other):
    return sum(abs(x - y) for x, y in zip(one, other, strict=True))


def cosine(one, other):
    if not any(one) or not any(other):
        return float(any(one) != any(other))
    return 1 - sum(x * y for x, y in zip(one, other, strict=True)) / math.hypot(*one) / math.hypot(*other)


def gower(rows):
    """None is a gap."""
    columns = [[value for value in column if value is not None] or [0] for column in zip(*rows, strict=True)]
    ranges = [None if isinstance(column[0], str) else max(column) - min(column) for column in columns]

    def distance(one, other):
        shared = [(x, y, spread) for x, y, spread in zip(one, other, ranges, strict=True) if None not in (x, y)]
        return fmean([x != y if not spread else abs(x - y) / spread for x, y, spread in shared] or [1])

    return distance


def gower_centre(rows):
    columns = [sorted(value for value in column if value is not None) for column in zip(*rows, strict=True)]
    return [(mode if isinstance(column[0], str) else fmean)(column) if column else None for column in columns]


def centre(points):
    return [fmean(column) for column in zip(*points, strict=True)]


def scatter(points):
    return sum(math.dist(point, centre(points)) ** 2 for point in points)


def linkage_distance(one, other, linkage, distance):
    if linkage == "WARD":
        return math.sqrt(max(0, 2 * (scatter(one + other) - scatter(one) - scatter(other))))
    return {"SINGLE": min, "COMPLETE": max, "AVERAGE": fmean}[linkage]([distance(x, y) for x in one for y in other])


def least_linkage_distance(clusters, linkage, distance):
    return min(linkage_distance(one, other, linkage, distance) for one, other in combinations(clusters, 2))


def chain_merges(points, linkage):
    """The nearest-neighbour chain over all Manhattan distances, where the link before wins a tie, and then the first."""
    gaps = {(one, other): manhattan(points[one], points[other]) for one, other in product(range(len(points)), repeat=2)}
    sizes, heights, chain, merges = dict.fromkeys(range(len(points)), 1), [0] * len(points), [], []
    while len(sizes) > 1:
        chain = chain or [0]
        tip, others = chain[-1], [*chain[-2:-1], *(other for other in sizes if other not in chain)]
        chain.append(min(others, key=lambda other: gaps[tip, other]))
        if chain[-3:-2] == chain[-1:]:
            (kept, gone), chain = sorted(chain[-2:]), chain[:-3]
            heights[kept] = max(gaps[kept, gone], heights[kept], heights[gone])
            share = sizes[gone] / (sizes[kept] + sizes[gone])
            sizes[kept] += sizes.pop(gone)
            for other in sizes:
                own, joining = gaps[kept, other], gaps[gone, other]
                ways = {
                    "SINGLE": min(own, joining),
                    "COMPLETE": max(own, joining),
                    "AVERAGE": own + (joining - own) * share,
                }
                gaps[kept, other] = gaps[other, kept] = ways[linkage]
            merges.append((heights[kept], sizes[kept], kept, gone))
    numbers, rows = list(range(1, len(points) + 1)), []
    for step, (height, count, kept, gone) in enumerate(sorted(merges, key=lambda merge: merge[0]), 1):
        rows.append((step, *sorted([numbers[kept], numbers[gone]]), height, count))
        numbers[kept] = len(points) + step
    return rows


def least_error(points, k):
    """The best of all the ways to put the points in k clusters."""
    return min(
        sum(
            scatter([point for point, label in zip(points, (0, *labels), strict=True) if label == own])
            for own in range(k)
        )
        for labels in product(range(k), repeat=len(points) - 1)
    )


def silhouette(points, labels):
    def mean_distance(at, label):
        return fmean(
            math.dist(points[at], points[other])
            for other in range(len(points))
            if labels[other] == label and other != at
        )

    scores = []
    for at, label in enumerate(labels):
        if labels.count(label) == 1:
            scores.append(0)
            continue
        inside, outside = mean_distance(at, label), min(mean_distance(at, other) for other in set(labels) - {label})
        scores.append((outside - inside) / max(inside, outside))
    return fmean(scores)


def rough_silhouette(points, labels):
    def root_mean_square(at, label):
        others = [other for other in range(len(points)) if labels[other] == label and other != at]
        return math.sqrt(fmean(math.dist(points[at], points[other]) ** 2 for other in others))

    pairs = [
        (root_mean_square(at, label), min(root_mean_square(at, other) for other in set(labels) - {label}))
        for at, label in enumerate(labels)
        if labels.count(label) > 1
    ]
    return fmean((outside - inside) / max(inside, outside) for inside, outside in pairs)


def summaries(points, threshold):
    """BIRCH with one unbounded leaf: a point joins the nearest cluster if that stays within the threshold."""
    clusters = []
    for point in points:
        nearest = min(clusters, key=lambda cluster: math.dist(centre(cluster), point), default=None)
        if nearest and math.sqrt(scatter([*nearest, point]) / (len(nearest) + 1)) <= threshold:
            nearest.append(point)
        else:
            clusters.append([point])
    return clusters


def exact_mean(values):
    return float(sum(map(Fraction, values)) / len(values))


def priority_sample(points, priorities, size):
    """The distinct points of the highest priority, each with its number of copies."""
    ranked = sorted(set(zip(priorities, points, strict=True)), reverse=True)
    return [(point, points.count(point)) for _, point in ranked[:size]]


def silhouettes_that_count(points, labels_for):
    """For each K that may be chosen among a few points."""
    places = sorted({points.index(point) for point in points})
    room, scores = max(len(places) // 8, math.isqrt(len(places)), 3), {}
    for k in range(2, min(max(len(points) - 1, 2), len(places), 20) + 1):
        score = silhouette(points, labels := labels_for(k, k > room))
        without_repeats = silhouette([points[at] for at in places], [labels[at] for at in places])
        is_one_each = k == len(places) and k <= max(len(points) // 8, 10)
        if k <= room or (score >= 0.7 and (is_one_each or without_repeats >= 0.7)):
            scores[k] = score
    return scores

"""Normal scores that allow for skew: each side of the median is fitted with Tukey's g-distribution (Hoaglin, 1985).

The fit rests on two quantiles of a side, so its furthest tenth cannot move it, and a gross error still scores high.
Values at the median belong to neither side, so one that most rows share does not shrink the scale.
"""

import math

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job, read_only
from mql.kernels.outliers import gather, median_of, select, snapped_to

# A side with fewer values says too little about its own shape.
_FEWEST_FOR_SKEW = 10
# Keeps the distance between any two doubles finite.
_SHRINK = 0.25
# A finite value's score must fit a FLOAT.
_HIGHEST = 1e30

# A spread, Tukey's g, and what the side's rarity adds to a squared score.
_Side = tuple[float, float, float]


def normal_scores(job: Job, values: Array, bounds: Array, most_skew: float, scores: Array) -> bool:
    """Fill `scores`, with NaN for a missing value and for a partition that has at most two. False if all have."""
    scratch = np.empty(np.diff(bounds).max(initial=0))
    return job.run(
        "scoring", lambda: _normal_scores(read_only(values), bounds, most_skew, scratch, scores, job.cancelled)
    )


@kernel
def _normal_scores(
    values: Array, bounds: Array, most_skew: float, scratch: Array, scores: Array, cancelled: Array
) -> bool:
    is_scored = False
    for part in range(len(bounds) - 1):
        own, into = values[bounds[part] : bounds[part + 1]], scores[bounds[part] : bounds[part + 1]]
        count, usual, _ = gather(own, scratch, cancelled)
        if not count:
            for at in range(len(into)):
                into[at] = math.nan
            continue
        is_scored, median = True, median_of(scratch[:count], _SHRINK)
        # The lower half comes first, so the distances below the median end up before those above it.
        below = apart = 0
        for at in range(count):
            gap = scratch[at] * _SHRINK - median
            scratch[np.uint64(apart)] = abs(gap)
            below += gap < 0
            apart += gap != 0
        lower = _fit_side(scratch[:below], count, most_skew, cancelled)
        upper = _fit_side(scratch[below:apart], count, most_skew, cancelled)
        if min(below, apart - below) < _FEWEST_FOR_SKEW:
            spread = _pooled_spread(scratch[:apart], cancelled)
            lower = _widened(lower, spread) if below < _FEWEST_FOR_SKEW else lower
            upper = _widened(upper, spread) if apart - below < _FEWEST_FOR_SKEW else upper
        for at in range(len(own)):
            gap = snapped_to(own[at], usual) * _SHRINK - median
            into[at] = _score(gap, lower if gap < 0 else upper)
    return is_scored


@inline
def _score(gap: float, side: _Side) -> float:
    spread, skew, rarity = side
    if math.isnan(gap):
        return math.nan
    if gap == 0 or math.isinf(gap):
        return gap + 0.0
    size = min(abs(gap) / spread, _HIGHEST)
    if skew > 0:
        size = math.log1p(skew * size) / skew
    if rarity > 0:
        # Close to the exact deviate of so rare a tail. Near the median less is added, or a few ties would leave a gap.
        size = math.sqrt(size * size + rarity * (1 - 1 / (1 + size + rarity / 3)))
    return math.copysign(size, gap)


@helper
def _fit_side(distances: Array, total: int, most_skew: float, cancelled: Array) -> _Side:
    count = len(distances)
    # A normal tail that holds this much less than half the rows begins about so far out.
    rarity = max(0.0, 2 * math.log(total / (2 * count + 1)))
    if count < 3:
        return 0.0, 0.0, rarity
    if count < _FEWEST_FOR_SKEW:
        distance, score = _quantile(distances, max(count - 3, (count - 1) // 2), cancelled)
        return distance / score, 0.0, rarity
    far, far_score = _quantile(distances, count - 1 - max(2, count // 10), cancelled)
    near, near_score = _quantile(distances, count // 2, cancelled)
    bend = math.log(far / near * near_score / far_score)
    if not bend > 0:
        return far / far_score, 0.0, rarity
    # A distance is spread * (exp(g z) - 1) / g, whose logarithm is close to log(spread * z) + g z / 2 + (g z)² / 24.
    linear, square = (far_score - near_score) / 2, (far_score**2 - near_score**2) / 24
    skew = (math.sqrt(linear**2 + 4 * square * min(bend, _HIGHEST)) - linear) / (2 * square)
    skew = min(max(skew, 1e-6), most_skew)
    return far * (skew / math.expm1(skew * far_score)), skew, rarity


@inline
def _widened(side: _Side, pooled: float) -> _Side:
    """A side of few values is at least as wide as both together. If it is wider, it is taken to be skewed."""
    spread = max(side[0], pooled)
    return spread, 1 - pooled / spread, side[2]


@helper
def _pooled_spread(distances: Array, cancelled: Array) -> float:
    """It is widened for few values, which often lie close together by chance."""
    count = len(distances)
    if not count:
        return 1.0
    distance, score = _quantile(distances, max(0, min(count * 7 // 10, count - 2)), cancelled)
    return distance / score * (1 + 2 / count)


@helper
def _quantile(distances: Array, rank: int, cancelled: Array) -> tuple[float, float]:
    """The distance of that rank, and the size that a normal deviate has there. Ties share their middle rank."""
    select(distances, rank, cancelled)
    distance, halves = distances[rank], 0
    for at in range(len(distances)):
        halves += (distances[at] > distance) + (distances[at] >= distance)
    # Abramowitz and Stegun's formula 26.2.23.
    t = math.sqrt(-2 * math.log(halves / (4 * len(distances))))
    return distance, t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    )

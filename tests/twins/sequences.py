"""Sequential patterns by trying every occurrence. A group is a dict from times to sets of items."""

from collections import Counter
from itertools import combinations, pairwise, product
from math import inf

from tests.twins.associations import subsets


def patterns_in(group, allowed=lambda element: True, mingap=0, maxgap=inf, maxspan=inf, maxstep=inf):
    times = sorted(time for time in group if group[time])
    found = set()
    for places in subsets(range(len(times))):
        gaps_fit = all(mingap <= times[b] - times[a] <= maxgap and b - a <= maxstep for a, b in pairwise(places))
        if gaps_fit and times[places[-1]] - times[places[0]] <= maxspan:
            found.update(product(*(filter(allowed, subsets(group[times[at]])) for at in places)))
    return found


def counts(groups, **limits):
    return Counter(pattern for group in groups for pattern in patterns_in(group, **limits))


def contains(larger, smaller):
    return any(
        all(set(element) <= set(other) for element, other in zip(smaller, chosen, strict=True))
        for chosen in combinations(larger, len(smaller))
    )


def sequences(groups, min_count, kind="", **limits):
    found = {pattern: count for pattern, count in counts(groups, **limits).items() if count >= min_count}

    def subsumed(pattern):
        rivals = (
            other for other in found if other != pattern and (kind == "MAXIMAL" or found[other] == found[pattern])
        )
        return any(contains(other, pattern) for other in rivals)

    return {pattern: count for pattern, count in found.items() if not (kind and subsumed(pattern))}


def rules(groups, min_count, confidence, **limits):
    """(lhs, rhs) to (count, lhs_count, rhs_count)."""
    found = counts(groups, **limits)
    return {
        (pattern[:-1], pattern[-1]): (count, found[pattern[:-1]], found[pattern[-1:]])
        for pattern, count in found.items()
        if len(pattern) > 1 and count >= min_count and count / found[pattern[:-1]] >= confidence
    }

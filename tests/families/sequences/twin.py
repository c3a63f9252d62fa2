"""Sequential patterns by trying every occurrence. A group is a dict from times to sets of items."""

from calendar import monthrange
from collections import Counter
from datetime import UTC, timedelta
from itertools import combinations, pairwise, product
from math import inf
from typing import NamedTuple

from tests.families.associations.twin import subsets


class Months(NamedTuple):
    """A gap of calendar months on a zone's clocks, and then of elapsed days."""

    months: int
    days: int = 0
    zone: object = None

    def __radd__(self, time):
        local = time.astimezone(self.zone) if self.zone else time
        year, month = divmod(12 * local.year + local.month - 1 + self.months, 12)
        later = local.replace(year, month + 1, min(local.day, monthrange(year, month + 1)[1]))
        return (later.astimezone(UTC) if self.zone else later) + timedelta(self.days)


def patterns_in(group, allowed=lambda element: True, mingap=None, maxgap=None, maxspan=None, maxstep=inf):
    times = sorted(time for time in group if group[time])

    def fits(a, b, least, most):
        return (least is None or times[a] + least <= times[b]) and (most is None or times[b] <= times[a] + most)

    found = set()
    for places in subsets(range(len(times))):
        gaps_fit = all(fits(a, b, mingap, maxgap) and b - a <= maxstep for a, b in pairwise(places))
        if gaps_fit and fits(places[0], places[-1], None, maxspan):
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

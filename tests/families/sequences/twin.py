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


def followed(groups, lhs, rhs, mingap=None, maxgap=None, maxspan=None, maxstep=inf):
    """The number of elements at which lhs ends, and the delay from each that rhs follows. No lhs ends at them all."""

    def occurs(pattern, group, times, places):
        return (
            all(set(element) <= group[times[at]] for element, at in zip(pattern, places, strict=True))
            and all(
                (mingap is None or times[a] + mingap <= times[b])
                and (maxgap is None or times[b] <= times[a] + maxgap)
                and b - a <= maxstep
                for a, b in pairwise(places)
            )
            and (maxspan is None or times[places[-1]] <= times[places[0]] + maxspan)
        )

    lhs, ends, delays = lhs or [()], 0, []
    for group in groups:
        times = sorted(group)
        lefts, wholes = (
            [places for places in combinations(range(len(times)), len(own)) if occurs(own, group, times, places)]
            for own in (lhs, [*lhs, rhs])
        )
        ends += len({places[-1] for places in lefts})
        for end in {places[-2] for places in wholes}:
            delays.append(min(times[places[-1]] for places in wholes if places[-2] == end) - times[end])
    return ends, sorted(delays)


def rate_lift_and_delay(groups, lhs, rhs, **limits):
    (ends, delays), (elements, base) = (followed(groups, side, rhs, **limits) for side in (lhs, ()))
    lift = len(delays) * elements / (ends * len(base)) if ends and base else inf if delays else None
    delay = (delays[(len(delays) - 1) // 2] + delays[len(delays) // 2]) / 2 if delays else None
    return len(delays) / ends if ends else None, lift, delay

"""Rules that are found and applied by plain loops over the rows."""

from functools import cache
from itertools import chain, islice, product
from math import ceil, inf, isnan, log


def best_confidence(values, targets, least_count):
    """Of the rules `x <= v` and `x > v`, each with and without the missing values, that get enough rows right."""
    confidences = []
    bounds = [float("-inf"), *(value for value in values if value is not None)]
    for bound, below, with_missing, label in product(bounds, (True, False), (True, False), set(targets)):
        pairs = zip(values, targets, strict=True)
        kept = [target for value, target in pairs if (with_missing if value is None else (value <= bound) == below)]
        if kept.count(label) >= least_count:
            confidences.append(kept.count(label) / len(kept))
    return max(confidences, default=None)


def first_match(conditions, sets, owner, row):
    """The first of the set's rules whose every term the row meets, or -1."""
    terms, categories = iter(zip(*conditions[1:6], strict=True)), iter(conditions.categories.tolist())
    for rule, (size, own) in enumerate(zip(conditions.sizes, sets, strict=True)):
        meets = []
        for attribute, low, high, with_missing, count in islice(terms, size):
            value, listed = row[attribute], list(islice(categories, count))
            inside = value in listed if isnan(high) else value <= high and (isnan(low) or value > low)
            meets.append(with_missing if isnan(value) else inside)
        if own == owner and all(meets):
            return rule
    return -1


def rule_list(values, targets, least_count, confidence, depth, width):
    """Sequential covering of class 1 by numbers that are all known, with every cut tried on the rows themselves.

    A test is (attribute, low, high). Gives the rows of each rule.
    """
    everyone, positive = frozenset(range(len(targets))), frozenset(at for at, own in enumerate(targets) if own)
    break_even, least_later = max(0.95 * confidence, len(positive) / len(targets)), ceil(least_count / 2)

    @cache
    def rows_of(tests):
        return frozenset(at for at in everyone if all(low < values[own][at] <= high for own, low, high in tests))

    def merged(tests):
        return {
            (own, max(test[1] for test in tests if test[0] == own), min(test[2] for test in tests if test[0] == own))
            for own, _, _ in tests
        }

    def search(new, least_new, least_worth):
        best, to_beat = None, 0

        def is_large(rows):
            return len(rows & positive) >= least_count and len(rows & positive & new) >= least_new

        def purity(rows):
            return len(rows & positive) / len(rows)

        def worth(tests):
            rows = rows_of(tests)
            is_fit = is_large(rows) and purity(rows) >= confidence
            return len(rows & new) * (purity(rows & new) - break_even) if is_fit else -inf

        def narrow(tests):
            nonlocal best, to_beat
            rows, children = rows_of(tests), []

            def gain(child):
                kept = rows_of(child) & new
                return len(kept & positive) * log(purity(kept) / purity(rows & new))

            for own, column in enumerate(values):
                seen = sorted({column[at] for at in rows})
                cuts = [(own, -inf, top) for top in seen[:-1]]
                cuts += [(own, max(one for one in column if one < least), inf) for least in seen[:0:-1]]
                children.append([(*tests, cut) for cut in cuts if is_large(rows_of((*tests, cut)))])
            for rule in tests, *sorted(chain(*children), key=worth, reverse=True)[:1]:
                if worth(rule) > least_worth * (1 + len(rule)) and worth(rule) / 1.02 ** len(rule) > to_beat:
                    best, to_beat = rule, worth(rule) / 1.02 ** len(rule)
            leading = sorted((max(own, key=gain) for own in children if own), key=gain, reverse=True)
            return [(gain(child), child) for child in leading[:width]]

        beam = [(0.0, ())]
        for _ in range(depth):
            children = [(gain + more, child) for gain, tests in beam for more, child in narrow(tests)]
            beam = []
            for gain, child in sorted(children, key=lambda pair: -pair[0]):
                if len(beam) < width and all(merged(child) != merged(other) for _, other in beam):
                    beam.append((gain, child))
        for _ in range(3):
            for test in best or ():
                if test in best:
                    narrow(tuple(other for other in best if other != test))
        return best

    found, best = [], search(everyone, 1, 0)
    while best is not None:
        found.append(rows_of(best))
        best = search(everyone.difference(*found), least_later, least_later * (0.3 * (1 - break_even)))
    return found

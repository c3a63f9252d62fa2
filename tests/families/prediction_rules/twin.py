"""Every rule of one test, tried in turn."""

from itertools import product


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

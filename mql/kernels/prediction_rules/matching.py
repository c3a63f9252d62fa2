"""Where values fall: in which bin, and under which rule of a list."""

from typing import Any

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array


@kernel
def place_in_bins(values: Array, bounds: Array, tops: Array, top_bounds: Array, bins: Array, attribute: int) -> None:
    """By binary search among the largest values of the bins of each row's set."""
    for at in range(len(bounds) - 1):
        own = tops[top_bounds[at] : top_bounds[at + 1]]
        for row in range(bounds[at], bounds[at + 1]):
            value, low, length = values[row], 0, len(own)
            while length > 1:
                half = length >> 1
                low, length = low + half * (own[np.uint64(low + half - 1)] < value), length - half
            bins[row, attribute] = low + 1 if value == value else 0


@kernel
def first_matches(
    terms: Any,
    rule_bounds: Array,
    term_bounds: Array,
    category_bounds: Array,
    values: Array,
    bounds: Array,
    labels: Array,
    classes: Array,
    rows: Array,
    is_member: Array,
    first: Array,
    cancelled: Array,
) -> None:
    """For each row, the first rule of its set that it meets. `first` and `is_member` come filled with -1 and False.

    If the rows' `classes` are given, a rule is passed over unless one of those that it would take has its label.
    """
    left, passed, beyond = rows[0], rows[1], len(is_member) - 2
    for at in range(len(bounds) - 1):
        remaining = bounds[at + 1] - bounds[at]
        for place in range(remaining):
            left[place] = bounds[at] + place
        for rule in range(rule_bounds[at], rule_bounds[at + 1]):
            if cancelled[0] or not remaining:
                break
            source = left[:remaining]
            for term in range(term_bounds[rule], term_bounds[rule + 1]):
                column, with_missing, count = values[terms.attributes[term]], terms.with_missing[term], 0
                low, high = terms.lows[term], terms.highs[term]
                if high == high:
                    for row in source:
                        value, passed[np.uint64(count)] = column[np.uint64(row)], row
                        count += ((value <= high) > (value <= low)) | (with_missing & (value != value))
                else:
                    listed = terms.categories[category_bounds[term] : category_bounds[term + 1]]
                    for category in listed:
                        is_member[category] = True
                    is_member[beyond + 1] = with_missing
                    for row in source:
                        value, passed[np.uint64(count)] = column[np.uint64(row)], row
                        count += is_member[np.uint64(min(value, beyond) if value == value else beyond + 1)]
                    for category in listed:
                        is_member[category] = False
                source = passed[:count]
            is_used = len(classes) == 0
            for row in source:
                if is_used or classes[row] == labels[rule]:
                    is_used = True
                    break
            if is_used and len(source):
                for row in source:
                    first[row] = rule
                count = 0
                for row in left[:remaining]:
                    left[np.uint64(count)] = row
                    count += first[np.uint64(row)] < 0
                remaining = count

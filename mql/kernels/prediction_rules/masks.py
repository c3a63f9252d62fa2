"""Rules whose tests are masks of bins, as `model.py` lays them out: how they are made, compared and applied."""

from typing import Any

import numpy as np

from mql.kernels.intrinsics import popcount
from mql.kernels.jit import helper, inline
from mql.kernels.job import Array
from mql.kernels.prediction_rules.model import ATTRIBUTE, HIGH, LOW, MASK, PAST_ALL_BINS, TESTS


@helper
def write_test(test: Array, attribute: Any, is_category: bool, cut: Any, present: Array, has_missing: bool) -> None:
    """`present` has a place for each of the attribute's bins."""
    first = cut.present - cut.taken if cut.from_top else 0
    low, high, with_missing = 0, PAST_ALL_BINS, cut.with_missing
    if is_category:
        # Categories that none of the rule's rows have may go either way, and go the way that is shorter to write. A set
        # that takes in missing values is written as NOT IN, with a test for NULL that is about four names long.
        if not has_missing and cut.present - cut.taken + 4 < cut.taken:
            with_missing = 1
        high = high if with_missing and cut.taken else 0
    elif not cut.taken:
        low = PAST_ALL_BINS
    elif first:
        low = present[first] - 1
    elif cut.taken < cut.present:
        high = present[cut.taken - 1]
    test[ATTRIBUTE], test[LOW], test[HIGH] = attribute, low, high
    mask, end = test[MASK:], min(high + 1, len(present))
    for word in range(len(mask)):
        mask[word] = _bits_below(end - 64 * word) & ~_bits_below(low + 1 - 64 * word)
    mask[0] |= with_missing
    if is_category:
        test[HIGH] = 0
        for at in range(cut.present):
            if (first <= at < first + cut.taken) == (high == 0):
                mask[present[at] >> 6] ^= 1 << (present[at] & 63)


@helper
def copy_test(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@helper
def is_same_test(one: Array, other: Array) -> bool:
    at = 0
    while at < len(one) and one[at] == other[at]:
        at += 1
    return at == len(one)


@helper
def copy_rule(source: Array, target: Array) -> None:
    for at in range(source[0, TESTS] + 1):
        copy_test(source[at], target[at])


@helper
def is_same_rule(one: Array, other: Array) -> bool:
    at, tests = 1, one[0, TESTS]
    if tests != other[0, TESTS]:
        return False
    while at <= tests and is_same_test(one[at], other[at]):
        at += 1
    return bool(at > tests)


@helper
def merge_tests(rule: Array, merged: Array) -> None:
    """The same rule with one test for each attribute, in the order of the attributes."""
    count, last = 0, -1
    while True:
        attribute = PAST_ALL_BINS
        for at in range(1, rule[0, TESTS] + 1):
            if last < rule[at, ATTRIBUTE] < attribute:
                attribute = rule[at, ATTRIBUTE]
                copy_test(rule[at], merged[count + 1])
            elif rule[at, ATTRIBUTE] == attribute:
                test, other = merged[count + 1], rule[at]
                test[LOW], test[HIGH] = max(test[LOW], other[LOW]), min(test[HIGH], other[HIGH])
                for word in range(MASK, len(test)):
                    test[word] &= other[word]
        if attribute == PAST_ALL_BINS:
            break
        count, last = count + 1, attribute
    merged[0, TESTS] = count


@helper
def apply_test(goal: Any, bins: Array, test: Array, source: Array, target: Array, rows: Array) -> int:
    """Of the set's rows that have a bit in `source`, list and count those that pass, and give them bits in `target`."""
    count, attribute, first_row = 0, np.uint64(test[ATTRIBUTE]), goal.first_row
    for word in range((goal.size + 63) >> 6):
        bits, kept = source[word], 0
        while bits:
            place = lowest_bit(bits)
            row = first_row + 64 * word + place
            own = bins[np.uint64(row), attribute]
            passes = test[np.uint64(MASK + (own >> 6))] >> (own & 63) & 1
            rows[np.uint64(count)] = row  # Writing each saves a branch.
            count, kept, bits = count + passes, kept | passes << place, bits & (bits - 1)
        target[word] = kept
    return count


@helper
def apply_rule(goal: Any, bins: Array, rule: Array, cover: Array, rows: Array) -> int:
    """As `apply_test`, of all the set's rows."""
    count: int = goal.size
    for word in range((count + 63) >> 6):
        cover[word] = _bits_below(count - 64 * word)
    if not rule[0, TESTS]:
        for at in range(count):
            rows[at] = goal.first_row + at
    for at in range(1, rule[0, TESTS] + 1):
        count = apply_test(goal, bins, rule[at], cover, cover, rows)
    return count


@inline
def lowest_bit(bits: Any) -> Any:
    return np.int64(popcount(np.uint64(~bits & (bits - 1))))


@inline
def _bits_below(place: int) -> int:
    return -1 if place > 63 else (1 << max(place, 0)) - 1

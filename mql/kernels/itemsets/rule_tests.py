"""Judging a rule against the simpler ones that have the same right side and a part of its left.

Its improvement is its confidence less the best of theirs, and it is nonredundant if that is positive (Bayardo, Agrawal
and Gunopulos, 2000). It is productive if each item on its left passes Fisher's test among the baskets that hold the
others, at the layered critical value for its length (Webb, 2007 and 2008).

`totals` is the number of baskets, for all the rules or for each. The table's own count of the empty set is not used.
"""

import math
from typing import Any

import numpy as np

from mql.kernels.fisher import p_value
from mql.kernels.itemsets.subsets import ItemsetTable, gather_keys, key_of, look_up
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job

# Any count would do as a bound, and few sources need one above this.
_HIGHEST_LEAST_COUNT = 64


def generators(job: Job, table: ItemsetTable) -> Array:
    """True for each itemset that is rarer than all its subsets. Only such a left side can improve on simpler ones."""
    flags = np.ones(len(table.nodes), bool)

    def mark(nodes: tuple[int, int]) -> None:
        _mark_generators(table, *nodes, _item_keys(table), flags)

    job.map("finding generators", mark, job.ranges(len(flags), 4096, per_thread=8))
    return flags


def improvements(job: Job, table: ItemsetTable, rules: Array, totals: int | Array, only_signs: bool = False) -> Array:
    """With `only_signs`, the search for the best simpler rule ends at the first that is as good."""
    result = np.empty(len(rules))
    _improve(table, rules, _for_each(rules, totals), only_signs, _item_keys(table), result, job.cancelled)
    return result


def critical_values(alpha: float, item_counts: Array, lengths: Array) -> Array:
    """alpha / (2 ** l * M * C(M - 1, l)), for left sides of l items among M."""
    distinct, places = np.unique(item_counts, return_inverse=True)
    steps = np.arange(1, lengths.max(initial=0) + 1)
    # Each length has 2 * (M - l) / l times the divisor of the one before.
    divisors = distinct[:, None] * np.cumprod(2 * np.maximum(distinct[:, None] - steps, 1) / steps, axis=1)
    return alpha / divisors[places, lengths - 1]


def least_productive_count(alpha: float, item_count: int, total: int) -> int:
    """A rule that c baskets hold has a p-value of at least 1 / C(total, c)."""
    needed = 2 * item_count * (item_count - 1) / alpha * (1 - 1e-9)
    return next((count for count in range(1, min(total, _HIGHEST_LEAST_COUNT)) if math.comb(total, count) >= needed), 1)


def largest_p_values(table: ItemsetTable, rules: Array, totals: int | Array, limits: float | Array) -> Array:
    """Of the tests of the items on each rule's left. A rule's tests end at the first that is above its limit."""
    result = np.full(len(rules), limits, np.float64)
    _test_items(table, rules, _for_each(rules, totals), _item_keys(table), result)
    return result


def _item_keys(table: ItemsetTable) -> Array:
    return np.empty(len(table.ranked), np.uint64)


def _for_each(rules: Array, totals: int | Array) -> Array:
    return np.full(len(rules), totals, np.int64)


@kernel
def _mark_generators(table: ItemsetTable, start: int, stop: int, item_keys: Array, flags: Array) -> None:
    for node in range(start, stop):
        key = key_of(gather_keys(table, node, item_keys), item_keys)
        for item_key in item_keys[: table.nodes[node].length]:
            if look_up(table.slots, key ^ item_key).count == table.nodes[node].count:
                flags[node] = False
                break


@kernel
def _improve(
    table: ItemsetTable,
    rules: Array,
    totals: Array,
    only_signs: bool,
    item_keys: Array,
    result: Array,
    cancelled: Array,
) -> None:
    for at in range(len(rules)):
        rule = rules[at]
        rhs_key = key_of(gather_keys(table, rule.rhs, item_keys), item_keys)
        everything = gather_keys(table, rule.lhs, item_keys)
        length, lhs_key = table.nodes[rule.lhs].length, key_of(everything, item_keys)
        # The best confidence so far, as a fraction. It starts as that of the empty side.
        both, left = np.int64(rule.rhs_count), totals[at]
        # Most redundant rules lose to a rule with one item fewer, so those are tried before all the rest.
        step = -length
        while step < everything and both < left and not cancelled[0]:
            if only_signs and both * rule.lhs_count >= rule.count * left:
                break
            key = lhs_key ^ item_keys[step + length] if step < 0 else key_of(step, item_keys)
            if key != 0:
                own_both, own_left = _count(table, key ^ rhs_key), _count(table, key)
                if own_both * left > both * own_left:
                    both, left = own_both, own_left
            step += 1
        result[at] = (rule.count * left - both * rule.lhs_count) / (left * rule.lhs_count)


@kernel
def _test_items(table: ItemsetTable, rules: Array, totals: Array, item_keys: Array, result: Array) -> None:
    for at in range(len(rules)):
        rule, limit, largest = rules[at], result[at], 0.0
        rhs_key = key_of(gather_keys(table, rule.rhs, item_keys), item_keys)
        lhs_key = key_of(gather_keys(table, rule.lhs, item_keys), item_keys)
        for item_key in item_keys[: table.nodes[rule.lhs].length]:
            rest = lhs_key ^ item_key
            total, right = totals[at] if rest == 0 else _count(table, rest), _count(table, rest ^ rhs_key)
            # The median is the mean rounded up or down, so a count that is not above the mean has p >= 1 / 2.
            if rule.count * total <= rule.lhs_count * right and limit < 0.5:
                largest = 1.0
            else:
                largest = max(largest, p_value(float(rule.count), float(rule.lhs_count), float(right), float(total)))
            if largest > limit:
                break
        result[at] = largest


@inline
def _count(table: ItemsetTable, key: Any) -> Any:
    return np.int64(max(look_up(table.slots, key).count, 0))

"""Association rules: the ways to split frequent itemsets in two, and the tests that a rule may have to pass.

Right sides grow only while confidence allows (Agrawal and Srikant, 1994). A rule is nonredundant if it has a positive
improvement over every simpler rule (Bayardo, Agrawal and Gunopulos, 2000). Significance is Fisher's exact test.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import popcount
from mql.kernels.itemsets.model import UNBOUNDED, Splits
from mql.kernels.itemsets.subsets import ItemsetTable, gather_keys, key_of, look_up
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job

# `lhs` and `rhs` are nodes of the table.
RULE = np.dtype([(name, np.int32) for name in ("lhs", "rhs", "count", "lhs_count", "rhs_count")])
RULES_AT_ONCE = 1 << 16

_NOT_LEFT, _NOT_RIGHT = 1, 2
_CURSOR = np.dtype(
    [("itemset", np.int64), ("split", np.int64), ("best_confidence", np.float64), ("best_lift", np.float64)]
)

RuleFilter = Callable[[Array], Array]


class AssociationRules(NamedTuple):
    rules: Array
    best_confidence: float  # Among the splits of a wanted shape, whether or not they qualified.
    best_lift: float  # Among those of them with enough confidence.


class _Terms(NamedTuple):
    min_confidence: float
    min_lift: float
    min_lhs: int
    max_lhs: int
    min_rhs: int
    max_rhs: int
    bans: Array
    may_be_lhs: Array


def split_itemsets(
    job: Job,
    table: ItemsetTable,
    itemsets: Array,
    splits: Splits,
    may_be_lhs: Array,
    filters: Sequence[RuleFilter],
    first: int,
) -> AssociationRules:
    """The rules of the given nodes, in their order, that pass every filter. If `first` is not 0, only so many.

    Unless it is empty, `may_be_lhs` marks the nodes that can be a left side, which must include their subsets.
    """
    bans = np.zeros(len(table.ranked), np.uint8)
    for rank, item in enumerate(table.ranked.tolist() if splits.not_in_lhs | splits.not_in_rhs else []):
        bans[rank] = _NOT_LEFT * (item in splits.not_in_lhs) + _NOT_RIGHT * (item in splits.not_in_rhs)
    terms = _Terms(splits.min_confidence, splits.min_lift, *splits.lhs_lengths, *splits.rhs_lengths, bans, may_be_lhs)
    kept = [0]

    def split(part: tuple[int, int]) -> tuple[list[Array], Array]:
        cursor, batches = np.zeros(1, _CURSOR), []
        own, movable = itemsets[part[0] : part[1]], np.empty(len(table.ranked), np.uint64)
        while cursor["itemset"][0] < len(own) and not job.cancelled[0] and not 0 < first <= sum(kept):
            batch = np.empty(RULES_AT_ONCE, RULE)
            batch = batch[: _split(table, own, terms, cursor, movable, batch, job.cancelled)]
            for rule_filter in filters:
                batch = batch[rule_filter(batch)]
            batches.append(batch.view(np.int32).copy())
            kept.append(len(batch))
            job.check_patterns(min(sum(kept), first or UNBOUNDED), "rules")
            job.check_memory(sum(kept) * 2 * RULE.itemsize)
        return batches, cursor

    parts = [(0, len(itemsets))] if first else job.ranges(len(itemsets), 256, per_thread=8)
    outcomes = job.map("forming rules", split, parts)
    rules = np.concatenate([np.empty(0, np.int32), *(batch for batches, _ in outcomes for batch in batches)]).view(RULE)
    cursors = np.concatenate([cursor for _, cursor in outcomes])
    return AssociationRules(rules[: first or None], cursors["best_confidence"].max(), cursors["best_lift"].max())


@kernel
def _split(
    table: ItemsetTable, itemsets: Array, terms: _Terms, cursors: Array, movable: Array, rules: Array, cancelled: Array
) -> int:
    """Write rules until the itemsets run out or `rules` is full. The cursor says where to go on.

    A split is a bit mask of the movable items that go right. The masks that add lower bits to a mask follow it
    directly. They have no higher confidence, so adding its lowest bit to a failed mask skips them all.
    """
    cursor, size, basket_count = cursors[0], 0, table.nodes[0].count
    while cursor.itemset < len(itemsets):
        node = table.nodes[itemsets[cursor.itemset]]
        whole_key, fixed_key, fixed, choices = _lay_out(table, itemsets[cursor.itemset], terms.bans, movable)
        shortest = max(terms.min_rhs, node.length - terms.max_lhs)
        longest = min(terms.max_rhs, node.length - terms.min_lhs)
        mask, end = cursor.split, (1 << choices if choices >= 0 else 0)
        while mask < end:
            if size == len(rules) or cancelled[0]:
                cursor.split = mask
                return size
            length, skip = fixed + popcount(mask), (mask & -mask if mask else end)
            if length > longest or length + popcount(skip - 1) < shortest:
                mask += skip
                continue
            rhs_key = fixed_key ^ key_of(mask, movable)
            if len(terms.may_be_lhs):
                stays_left = look_up(table.slots, whole_key ^ rhs_key ^ key_of(skip - 1, movable))
                if not terms.may_be_lhs[stays_left.node]:
                    mask += skip
                    continue
            lhs = look_up(table.slots, whole_key ^ rhs_key)
            confidence = node.count / lhs.count
            if length >= shortest:
                cursor.best_confidence = max(cursor.best_confidence, confidence)
            if length >= shortest and confidence >= terms.min_confidence:
                rhs, rule = look_up(table.slots, rhs_key), rules[size]
                rule.lhs, rule.rhs = lhs.node, rhs.node
                rule.count, rule.lhs_count, rule.rhs_count = node.count, lhs.count, rhs.count
                lift = (node.count * basket_count) / (lhs.count * rhs.count)
                cursor.best_lift = max(cursor.best_lift, lift)
                size += lift >= terms.min_lift
            # The right side is never rarer than the whole, so lift is at most confidence over support.
            hopeless = confidence < terms.min_confidence or basket_count / lhs.count * (1 + 1e-9) < min(
                terms.min_lift, cursor.best_lift
            )
            mask += skip if hopeless or length == longest else 1
        cursor.itemset += 1
        cursor.split = 0
    return size


@inline
def _lay_out(table: ItemsetTable, node: int, bans: Array, movable: Array) -> tuple[Any, Any, int, int]:
    """Sort an itemset's items into those that must go right and those that may, whose keys fill `movable`.

    Returns the itemset's key, the key and number of the first kind, and the number of the second: -1 if an
    item can go to neither side.
    """
    whole_key, fixed_key, fixed, choices = np.uint64(0), np.uint64(0), 0, 0
    while node != 0:
        item = table.nodes[node].item
        key = table.item_keys[item]
        whole_key ^= key
        if bans[item] == 0:
            movable[choices] = key
            choices += 1
        elif bans[item] == _NOT_LEFT:
            fixed_key ^= key
            fixed += 1
        elif bans[item] != _NOT_RIGHT:
            return whole_key, fixed_key, fixed, -1
        node = table.parents[node]
    return whole_key, fixed_key, fixed, choices


def nonredundant(job: Job, table: ItemsetTable, rules: Array) -> Array:
    """True for each rule whose confidence is above that of every rule with a part of its left side."""
    keep = np.zeros(len(rules), bool)
    _judge(table, rules, np.empty(len(table.ranked), np.uint64), keep, job.cancelled)
    return keep


def generators(job: Job, table: ItemsetTable) -> Array:
    """True for each itemset that is rarer than all its subsets. A nonredundant rule has one on its left."""
    flags = np.ones(len(table.nodes), bool)

    def mark(nodes: tuple[int, int]) -> None:
        _mark_generators(table, *nodes, np.empty(len(table.ranked), np.uint64), flags)

    job.map("finding generators", mark, job.ranges(len(flags), 4096, per_thread=8))
    return flags


@kernel
def _mark_generators(table: ItemsetTable, start: int, stop: int, item_keys: Array, flags: Array) -> None:
    for node in range(start, stop):
        key = key_of(gather_keys(table, node, item_keys), item_keys)
        for item_key in item_keys[: table.nodes[node].length]:
            if look_up(table.slots, key ^ item_key).count == table.nodes[node].count:
                flags[node] = False
                break


@kernel
def _judge(table: ItemsetTable, rules: Array, item_keys: Array, keep: Array, cancelled: Array) -> None:
    for at in range(len(rules)):
        if cancelled[0]:
            return
        rule = rules[at]
        rhs_key = key_of(gather_keys(table, rule.rhs, item_keys), item_keys)
        everything = gather_keys(table, rule.lhs, item_keys)
        lhs_key = key_of(everything, item_keys)
        # Most redundant rules lose to a rule with one item fewer, so those are tried before all the rest.
        better, bit, part = True, 0, 0
        while better and everything >> bit:
            better = _beats(table, rule, lhs_key ^ item_keys[bit], rhs_key)
            bit += 1
        while better and part < everything:
            better = _beats(table, rule, key_of(part, item_keys), rhs_key)
            part += 1
        keep[at] = better


@inline
def _beats(table: ItemsetTable, rule: Any, lhs_key: Any, rhs_key: Any) -> bool:
    lhs, whole = look_up(table.slots, lhs_key), look_up(table.slots, lhs_key ^ rhs_key)
    return bool(rule.count * lhs.count > whole.count * rule.lhs_count)


def p_values(rules: Array, totals: int | Array) -> Array:
    """One-sided: the chance that independent sides would meet at least so often among so many baskets."""
    result = np.empty(len(rules))
    _test(rules, np.full(len(rules), totals, np.int64), result)
    return result


@kernel
def _test(rules: Array, totals: Array, result: Array) -> None:
    for at in range(len(rules)):
        both, left, right = float(rules[at].count), float(rules[at].lhs_count), float(rules[at].rhs_count)
        total = float(totals[at])
        # A tail is summed away from the mean, where its terms fall. Towards it, the first could underflow.
        if both * total > left * right:
            result[at] = _upper_tail(both, left, right, total)
        else:
            result[at] = 1.0 - _upper_tail(left - both + 1, left, total - right, total)


@helper
def _upper_tail(both: float, left: float, right: float, total: float) -> float:
    if both > min(left, right):
        return 0.0
    first = _log_choose(right, both) + _log_choose(total - right, left - both) - _log_choose(total, left)
    term = terms = 1.0
    while term > 1e-17 * terms:
        term *= (left - both) * (right - both) / ((both + 1) * (total - left - right + both + 1))
        terms += term
        both += 1
    return math.exp(first + math.log(terms))


@helper
def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

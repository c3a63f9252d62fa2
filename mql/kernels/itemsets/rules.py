"""Association rules: the ways to split frequent itemsets in two.

Right sides grow only while confidence allows (Agrawal and Srikant, 1994), and while lift and leverage do.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import popcount
from mql.kernels.itemsets.model import UNBOUNDED, Splits
from mql.kernels.itemsets.subsets import ItemsetTable, key_of, look_up
from mql.kernels.jit import inline, kernel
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
    min_leverage: Array


def leverage_of(count: Any, lhs_count: Any, rhs_count: Any, total: Any) -> Any:
    """One division, so that bounds and results agree to the last bit. Arrays of counts must have 64 bits."""
    return (count * total - lhs_count * rhs_count) / (total * total)


_leverage_of = inline(leverage_of)


def split_itemsets(
    job: Job,
    table: ItemsetTable,
    itemsets: Array,
    splits: Splits,
    may_be_lhs: Array,
    filters: Sequence[RuleFilter],
    first: int,
    min_leverage: Array,
) -> AssociationRules:
    """The rules of the given nodes, in their order, that pass every filter. If `first` is not 0, only so many.

    Unless it is empty, `may_be_lhs` marks the nodes that can be a left side, which must include their subsets.
    `min_leverage` holds one number, which a filter may raise as the search goes on.
    """
    bans = np.zeros(len(table.ranked), np.uint8)
    for rank, item in enumerate(table.ranked.tolist() if splits.not_in_lhs | splits.not_in_rhs else []):
        bans[rank] = _NOT_LEFT * (item in splits.not_in_lhs) + _NOT_RIGHT * (item in splits.not_in_rhs)
    terms = _Terms(
        splits.min_confidence, splits.min_lift, *splits.lhs_lengths, *splits.rhs_lengths, bans, may_be_lhs, min_leverage
    )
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
        # The highest lhs_count * rhs_count that leaves enough leverage, with a margin for rounding.
        most_product = (node.count - (terms.min_leverage[0] - 1e-12) * basket_count) * basket_count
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
                leverage = _leverage_of(node.count, lhs.count, rhs.count, basket_count)
                size += lift >= terms.min_lift and leverage >= terms.min_leverage[0]
            # The right side is never rarer than the whole, so lift is at most confidence over support.
            hopeless = confidence < terms.min_confidence or basket_count / lhs.count * (1 + 1e-9) < min(
                terms.min_lift, cursor.best_lift
            )
            hopeless |= lhs.count * node.count > most_product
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

"""Rules that improve on every simpler rule (Bayardo, Agrawal and Gunopulos, 2000), and itemsets that others imply."""

from typing import Any

import numpy as np

from mql.kernels.itemsets.rules import key_of
from mql.kernels.itemsets.subsets import Family, look_up
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job


def nonredundant(job: Job, family: Family, rules: Array) -> Array:
    """True for each rule whose confidence is above that of every rule with a part of its left side."""
    keep = np.zeros(len(rules), bool)
    _judge(family, rules, np.empty(len(family.ranked), np.uint64), keep, job.cancelled)
    return keep


def generators(job: Job, family: Family) -> Array:
    """True for each itemset that is rarer than all its subsets. Only such a one leads a nonredundant rule."""
    flags = np.ones(len(family.nodes), bool)

    def mark(nodes: tuple[int, int]) -> None:
        _mark_generators(family, *nodes, np.empty(len(family.ranked), np.uint64), flags)

    job.map("finding generators", mark, job.ranges(len(flags), 4096, per_thread=8))
    return flags


def subsumed(job: Job, family: Family, needs_same_count: bool, min_length: int) -> Array:
    """True for each itemset within another; with `needs_same_count`, another of its count. Short ones may be absent."""
    flags, room = np.zeros(len(family.nodes), bool), np.empty(len(family.ranked), np.uint64)
    job.run("comparing itemsets", lambda: _mark_subsumed(family, needs_same_count, min_length, room, flags))
    return flags


@kernel
def _mark_subsumed(family: Family, needs_same_count: bool, min_length: int, item_keys: Array, flags: Array) -> None:
    for node in range(len(family.nodes)):
        key, length = key_of(_gather_keys(family, node, item_keys), item_keys), family.nodes[node].length
        for item_key in item_keys[: length * (length > min_length)]:
            subset = look_up(family.slots, key ^ item_key)
            flags[subset.node] |= subset.count == family.nodes[node].count or not needs_same_count


@kernel
def _mark_generators(family: Family, start: int, stop: int, item_keys: Array, flags: Array) -> None:
    for node in range(start, stop):
        key = key_of(_gather_keys(family, node, item_keys), item_keys)
        for item_key in item_keys[: family.nodes[node].length]:
            if look_up(family.slots, key ^ item_key).count == family.nodes[node].count:
                flags[node] = False
                break


@kernel
def _judge(family: Family, rules: Array, item_keys: Array, keep: Array, cancelled: Array) -> None:
    for at in range(len(rules)):
        if cancelled[0]:
            return
        rule = rules[at]
        rhs_key = key_of(_gather_keys(family, rule.rhs, item_keys), item_keys)
        everything = _gather_keys(family, rule.lhs, item_keys)
        lhs_key = key_of(everything, item_keys)
        # Most redundant rules lose to a rule with one item fewer, so those are tried before all the rest.
        better, bit, part = True, 0, 0
        while better and everything >> bit:
            better = _beats(family, rule, lhs_key ^ item_keys[bit], rhs_key)
            bit += 1
        while better and part < everything:
            better = _beats(family, rule, key_of(part, item_keys), rhs_key)
            part += 1
        keep[at] = better


@inline
def _gather_keys(family: Family, node: int, item_keys: Array) -> int:
    """Put the keys of a node's items in `item_keys`, and return the mask of them all."""
    length = family.nodes[node].length
    for at in range(length):
        item_keys[at] = family.item_keys[family.nodes[node].item]
        node = family.parents[node]
    return int((1 << length) - 1)


@inline
def _beats(family: Family, rule: Any, lhs_key: Any, rhs_key: Any) -> bool:
    lhs, whole = look_up(family.slots, lhs_key), look_up(family.slots, lhs_key ^ rhs_key)
    return bool(rule.count * lhs.count > whole.count * rule.lhs_count)

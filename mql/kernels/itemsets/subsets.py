"""A family of itemsets that holds every subset of its members, with any subset's count at hand.

An itemset's key is the exclusive or of a random word per item, so dropping an item is one operation. Only
members are ever looked up, and no two members share a key, so a lookup is exact without comparing items.
"""

from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import prefetch
from mql.kernels.itemsets.collection import Collection
from mql.kernels.itemsets.listing import Lists
from mql.kernels.itemsets.mine import mine
from mql.kernels.itemsets.model import NODE, LevelTrace, Wanted
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sorting import shell_sort

_SLOT = np.dtype([("key", np.uint64), ("node", np.int32), ("count", np.int32)])


class Family(NamedTuple):
    nodes: Array  # A forest whose first node is the empty set.
    ranked: Array
    parents: Array
    item_keys: Array
    slots: Array
    first_wanted: int  # The nodes from here on hold every required item; the earlier ones are their subsets.


def mine_family(job: Job, baskets: Collection, wanted: Wanted, trace: list[LevelTrace] | None) -> Family:
    """The wanted itemsets, of any length up to the bound, and all their subsets."""
    base, ranked, nodes = mine(job, baskets, replace(wanted, min_length=0), trace)
    if nodes[0]["count"] == 0:
        base = base[:0]
    first_wanted = len(nodes) * (2 ** len(base) - 1)
    if len(base):
        job.check_patterns(first_wanted, "itemsets")
        job.check_memory(first_wanted * 4 * NODE.itemsize)
        nodes, ranked = _with_subsets_of(len(ranked) + np.arange(len(base)), nodes), np.append(ranked, base)
        lacking = nodes[1:first_wanted]
        lacking["count"] = baskets.counter(job, ranked)(lacking)
    return index_family(job, nodes, ranked, baskets.size, first_wanted)


def index_family(job: Job, nodes: Array, ranked: Array, basket_count: int, first_wanted: int = 0) -> Family:
    nodes[0]["count"] = max(basket_count, 1)
    job.check_memory(len(nodes) * (NODE.itemsize + 2 * _SLOT.itemsize))
    parents, path = np.empty(len(nodes), np.int32), np.empty(len(ranked) + 1, _SLOT)
    for seed in count():
        slots = np.zeros(len(nodes) * 3 // 2 + 1, _SLOT)
        family = Family(nodes, ranked, parents, _random_words(len(ranked), seed), slots, first_wanted)
        if job.run("indexing itemsets", lambda family=family: _fill(family, path)):  # type: ignore[misc]
            break
    return family


def without_repeats(nodes: Array, chosen: Array, rank_count: int) -> Array:
    """One of the chosen nodes for each set of items, in whatever order its paths name them. A clash may lose one."""
    keys = np.empty(len(nodes), np.uint64)
    _path_keys(nodes, _random_words(rank_count, 0), np.zeros(rank_count + 1, np.uint64), keys)
    return chosen[np.unique(keys[chosen], return_index=True)[1]]


def spell(job: Job, family: Family, chosen: Array, labels: Array) -> Lists:
    """The chosen nodes' itemsets as sorted lists of labels."""
    ends = np.cumsum(family.nodes["length"][chosen])
    lists = Lists.empty(job, len(chosen), int(ends[-1]) if len(ends) else 0)
    lists.offsets[0], lists.offsets[1:] = 0, ends
    by_rank = labels[family.ranked]
    job.map("listing rules", lambda rows: _spell(family, chosen, *rows, by_rank, lists), job.ranges(len(chosen), 4096))
    return lists


@inline
def look_up(slots: Array, key: Any) -> Any:
    """The slot with this key, or else the free one where it belongs."""
    at = (key >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)
    while slots[at].key != key and slots[at].count != 0:
        at = at + np.uint64(1) if at + 1 < len(slots) else np.uint64(0)
    return slots[at]


def _with_subsets_of(ranks: Array, nodes: Array) -> Array:
    """Add to every itemset every subset of `ranks`: for each, a copy of the forest hangs below it."""
    for rank in ranks:
        below = nodes.copy()
        below["length"] += 1
        below[0]["item"] = rank
        nodes = np.append(nodes, below)
    return nodes


def _random_words(size: int, seed: int) -> Array:
    """SplitMix64, since numpy's generators take longer to import than a small statement does to run."""
    words = np.arange(seed * size + 1, (seed + 1) * size + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


@kernel
def _path_keys(nodes: Array, item_keys: Array, path: Array, keys: Array) -> None:
    for at in range(len(nodes)):
        keys[at] = path[nodes[at].length] = path[nodes[at].length - 1] ^ item_keys[nodes[at].item]


@kernel
def _fill(family: Family, path: Array) -> bool:
    """Link each node to its parent and enter it in the table. False if two keys clash."""
    for at in range(len(family.nodes)):
        node, key = family.nodes[at], np.uint64(0)
        if node.length > 0:
            family.parents[at] = path[node.length - 1].node
            key = path[node.length - 1].key ^ family.item_keys[node.item]
        path[node.length].key, path[node.length].node = key, at
        slot = look_up(family.slots, key)
        if slot.count != 0:
            return False
        slot.key, slot.node, slot.count = key, at, node.count
    return True


@kernel
def _spell(family: Family, chosen: Array, start: int, stop: int, labels: Array, lists: Lists) -> None:
    for row in range(start, stop):
        ahead = chosen[min(row + 16, stop - 1)]
        prefetch(family.nodes, ahead)
        prefetch(family.parents, ahead)
        items, node = lists.values[lists.offsets[row] : lists.offsets[row + 1]], chosen[row]
        for at in range(len(items)):
            items[at] = labels[family.nodes[node].item]
            node = family.parents[node]
        shell_sort(items)

"""A hash table of itemsets that holds every subset of its members, so that any subset's count is at hand.

An itemset's key is the exclusive or of a random word per item (Zobrist hashing), so dropping an item is one operation.
Only members are ever looked up, and no two members share a key, so a lookup is exact without comparing items.
"""

from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import popcount, prefetch
from mql.kernels.itemsets.listing import ItemLists
from mql.kernels.itemsets.model import NODE, Baskets
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sorting import shell_sort

_SLOT = np.dtype([("key", np.uint64), ("node", np.int32), ("count", np.int32)])


class ItemsetTable(NamedTuple):
    nodes: Array  # A forest whose first node is the empty set. An itemset that no basket holds has the count -1.
    ranked: Array
    parents: Array
    item_keys: Array
    slots: Array
    first_wanted: int  # The nodes from here on hold every required item; the earlier ones are their subsets.


def index_itemsets(job: Job, nodes: Array, ranked: Array, basket_count: int, first_wanted: int = 0) -> ItemsetTable:
    nodes[0]["count"] = max(basket_count, 1)
    job.check_memory(len(nodes) * (NODE.itemsize + 2 * _SLOT.itemsize))
    parents, path = np.empty(len(nodes), np.int32), np.empty(len(ranked) + 1, _SLOT)
    for seed in count():
        slots = np.zeros(len(nodes) * 3 // 2 + 1, _SLOT)
        table = ItemsetTable(nodes, ranked, parents, _random_words(len(ranked), seed), slots, first_wanted)
        if job.run("indexing itemsets", lambda table=table: _fill(table, path, np.empty(len(nodes), np.uint64))):  # type: ignore[misc]
            break
    return table


def without_repeats(nodes: Array, chosen: Array, rank_count: int) -> Array:
    """One of the chosen nodes for each set of items, in whatever order its paths name them. A clash may lose one."""
    keys = np.empty(len(nodes), np.uint64)
    _path_keys(nodes, _random_words(rank_count, 0), np.zeros(rank_count + 1, np.uint64), keys)
    return chosen[np.unique(keys[chosen], return_index=True)[1]]


def spell(job: Job, table: ItemsetTable, chosen: Array, labels: Array) -> ItemLists:
    """The chosen nodes' itemsets as sorted lists of labels."""
    ends = np.cumsum(table.nodes["length"][chosen])
    lists = ItemLists.empty(job, len(chosen), int(ends[-1]) if len(ends) else 0)
    lists.offsets[0], lists.offsets[1:] = 0, ends
    by_rank = labels[table.ranked]
    job.map("listing rules", lambda rows: _spell(table, chosen, *rows, by_rank, lists), job.ranges(len(chosen), 4096))
    return lists


@inline
def look_up(slots: Array, key: Any) -> Any:
    """The slot with this key, or else the free one where it belongs."""
    at = _home(slots, key)
    while slots[at].key != key and slots[at].count != 0:
        at = at + np.uint64(1) if at + 1 < len(slots) else np.uint64(0)
    return slots[at]


@inline
def _home(slots: Array, key: Any) -> Any:
    return (key >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)


def with_subsets_of(ranks: Array, nodes: Array) -> Array:
    """Add to every itemset every subset of `ranks`: for each, a copy of the forest hangs below it."""
    for rank in ranks:
        below = nodes.copy()
        below["length"] += 1
        below[0]["item"] = rank
        nodes = np.append(nodes, below)
    return nodes


def forest_of_subsets(job: Job, itemsets: Baskets) -> Array:
    """The nodes, with no counts, of some sets of ranks and of all their subsets. The first is the empty set."""
    lengths = np.diff(itemsets.starts)
    longest, size = int(lengths.max(initial=0)), 1
    job.check_patterns(2**longest - 1, "itemsets")
    falling = itemsets.items[np.lexsort((-itemsets.items, itemsets.owners()))]
    # A row is a path, with 1 added to its ranks and padded with 0. As bytes, high ones first, rows sort in preorder.
    levels, as_bytes = [np.zeros((0, longest + 1), ">i4")], np.dtype((np.void, 4 * (longest + 1)))
    for length in range(longest, -1, -1):
        firsts = itemsets.starts[:-1][lengths == length]
        rows = np.zeros((len(firsts) + (length == 0), longest + 1), ">i4")
        rows[: len(firsts), :length] = falling[firsts[:, None] + np.arange(length)] + 1
        for dropped in range(length + 1):
            shorter = levels[-1].take([*range(dropped), *range(dropped + 1, longest + 1), longest], axis=1)
            both = np.concatenate([rows, shorter], dtype=">i4").view(as_bytes)
            rows = job.run("listing subsets", partial(np.unique, both)).view(">i4").reshape(-1, longest + 1)
            job.check_patterns(size + len(rows) - 2, "itemsets")
            job.check_memory(3 * (size + len(rows)) * as_bytes.itemsize)
        levels.append(rows)
        size += len(rows)
    paths = np.sort(np.concatenate(levels, dtype=">i4").view(as_bytes), axis=0).view(">i4")
    nodes = np.zeros(len(paths), NODE)
    nodes["length"] = np.count_nonzero(paths, axis=1)
    nodes["item"][1:] = paths[np.arange(1, len(paths)), nodes["length"][1:] - 1] - 1
    return nodes


def nodes_of(table: ItemsetTable, itemsets: Baskets) -> Array:
    """Of some members of the table, given as sets of ranks. None is empty."""
    if not itemsets.size:
        return np.empty(0, np.int32)
    slots = table.slots[np.argsort(table.slots["key"])]
    keys = np.bitwise_xor.reduceat(table.item_keys[itemsets.items], itemsets.starts[:-1])
    return slots["node"][np.searchsorted(slots["key"], keys)]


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
def _fill(table: ItemsetTable, path: Array, keys: Array) -> bool:
    """Link each node to its parent and enter it in the table. False if two keys clash."""
    for at in range(len(table.nodes)):
        node, key = table.nodes[at], np.uint64(0)
        if node.length > 0:
            table.parents[at] = path[node.length - 1].node
            key = path[node.length - 1].key ^ table.item_keys[node.item]
        path[node.length].key, path[node.length].node, keys[at] = key, at, key
    for at in range(len(keys)):
        prefetch(table.slots, _home(table.slots, keys[min(at + 16, len(keys) - 1)]))
        slot = look_up(table.slots, keys[at])
        if slot.count != 0:
            return False
        slot.key, slot.node, slot.count = keys[at], at, table.nodes[at].count
    return True


@kernel
def _spell(table: ItemsetTable, chosen: Array, start: int, stop: int, labels: Array, lists: ItemLists) -> None:
    for row in range(start, stop):
        ahead = chosen[min(row + 16, stop - 1)]
        prefetch(table.nodes, ahead)
        prefetch(table.parents, ahead)
        items, node = lists.values[lists.offsets[row] : lists.offsets[row + 1]], chosen[row]
        for at in range(len(items)):
            items[at] = labels[table.nodes[node].item]
            node = table.parents[node]
        shell_sort(items)


@inline
def key_of(mask: int, item_keys: Array) -> Any:
    key = np.uint64(0)
    while mask:
        key ^= item_keys[popcount((mask & -mask) - 1)]
        mask &= mask - 1
    return key


def subsumed(job: Job, table: ItemsetTable, needs_same_count: bool, min_length: int) -> Array:
    """True for each itemset within another; with `needs_same_count`, another of its count. Short ones may be absent."""
    flags, item_keys = np.zeros(len(table.nodes), bool), np.empty(len(table.ranked), np.uint64)
    job.run("comparing itemsets", lambda: _mark_subsumed(table, needs_same_count, min_length, item_keys, flags))
    return flags


@kernel
def _mark_subsumed(
    table: ItemsetTable, needs_same_count: bool, min_length: int, item_keys: Array, flags: Array
) -> None:
    for node in range(len(table.nodes)):
        key, length = key_of(gather_keys(table, node, item_keys), item_keys), table.nodes[node].length
        for item_key in item_keys[: length * (length > min_length)]:
            subset = look_up(table.slots, key ^ item_key)
            flags[subset.node] |= subset.count == table.nodes[node].count or not needs_same_count


@inline
def gather_keys(table: ItemsetTable, node: int, item_keys: Array) -> int:
    """Put the keys of a node's items in `item_keys`, and return the mask of them all."""
    length = table.nodes[node].length
    for at in range(length):
        item_keys[at] = table.item_keys[table.nodes[node].item]
        node = table.parents[node]
    return int((1 << length) - 1)

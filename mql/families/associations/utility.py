"""Itemsets by their value under MEASURE: high-utility itemset mining in a `BasketDataset`.

Baskets that fit in one place, if only with their promising items, are searched there. Otherwise this is the Partition
algorithm: an itemset of value v has v / n in one of n blocks, and a second pass sums all that the blocks found.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.families.associations.search import ItemsetSearch, SearchSpace, sum_amounts
from mql.inputs.baskets.dataset import BasketBlock
from mql.kernels.forests import joined
from mql.kernels.itemsets import utility
from mql.kernels.itemsets.listing import list_itemsets
from mql.kernels.itemsets.matching import Amounts
from mql.kernels.itemsets.model import NODE, Baskets, ItemsetForest, Kind, WantedItemsets
from mql.kernels.job import Array, Job, LimitError
from mql.kernels.links import Links, ranges
from mql.mining.patterns.partition_algorithm import local_patterns

# Bounds that are summed in another order than the values are loosened by this share.
_ROUNDING = 1e-6


class ValuedItemsets(NamedTuple):
    forest: ItemsetForest
    # The exact sums, in the order in which `list_itemsets` gives the itemsets.
    values: Array


def mine_by_value(search: ItemsetSearch, wanted: WantedItemsets) -> ValuedItemsets:
    """As `ItemsetSearch.mine`, obeying `min_value` and `is_by_value` too."""
    space = search.space(wanted)
    own = _ValueSearch(search, space)
    found = own.find() if space.can_grow else utility.ValuedForest(np.empty(0, NODE), np.empty(0))
    nodes, values = joined([space.root, found.nodes]), found.values
    values = own.sums(nodes) if values is None else np.append(own.sums(space.root), values)
    order = _ordered(values)
    is_kept = (nodes["count"] > 0) & (order >= wanted.min_value)
    if wanted.is_by_value:
        is_kept &= order >= _last_of(order[is_kept], wanted.top)
    nodes["count"][~is_kept] = 0
    return ValuedItemsets(space.forest([nodes]), values[_listed(nodes)])


def _ordered(values: Array) -> Array:
    """SQL puts NaN above infinity. Here they tie, which only keeps more."""
    return np.where(np.isnan(values), np.inf, values)


def _last_of(values: Array, top: int) -> float:
    return float(np.partition(values, -top)[-top]) if len(values) >= top else -math.inf


def _listed(nodes: Array) -> Array:
    """The places of a forest's itemsets, highest count first."""
    places = np.flatnonzero(nodes["count"])
    return places[np.argsort(-nodes["count"][places], kind="stable")]


@dataclass(frozen=True)
class _ValueSearch:
    """Forests here have no root."""

    whole: ItemsetSearch
    space: SearchSpace

    def find(self) -> utility.ValuedForest:
        wanted = self.space.wanted
        try:
            if self._fits(self.space.ranked):
                return self._in_one_place(self.space.ranked, wanted)
            return self._in_blocks(wanted)
        except LimitError:
            # The bounds on value may be of no help where the count alone leaves few enough.
            if wanted.min_count > 1 and not (wanted.top and not wanted.is_by_value):
                with suppress(LimitError):
                    return self._by_count(0)
            raise

    def sums(self, nodes: Array) -> Array:
        """Exact, for the nodes that have a count. This forest may have its root."""
        values = np.zeros(len(nodes))
        if len(places := _listed(nodes)):
            values[places] = sum_amounts(self.space.baskets.data, self._itemsets(nodes))
        return values

    def _itemsets(self, nodes: Array) -> Baskets:
        job, whole = self.whole.job, self.whole
        pieces = [nodes] if len(nodes) and nodes["length"][0] == 0 else [np.zeros(1, NODE), nodes]
        return Baskets.of(*list_itemsets(job, self.space.forest(pieces), whole.counts, whole.size, None).items)

    def _fits(self, items: Array) -> bool:
        baskets = self.space.baskets
        entries = baskets.counts[items].sum() + len(self.space.base) * baskets.size
        return baskets.data.blocks.can_coalesce(
            utility.BYTES_AN_ENTRY * entries + utility.BYTES_A_BASKET * baskets.size
        )

    def _in_one_place(self, items: Array, wanted: WantedItemsets) -> utility.ValuedForest:
        data, search, only = self.space.baskets.data, self._searcher(), np.append(items, self.space.base)
        read, chosen, item_count = data.read, data.chosen, len(data.vocabulary)

        def narrow(table: pa.Table) -> pa.Table:
            block = BasketBlock.from_table(table, item_count)
            assert block.carried is not None and block.rows is not None
            keep = np.isin(block.baskets.items, only, kind="table")
            baskets = Baskets.of(np.append(0, np.cumsum(keep))[block.baskets.starts], block.baskets.items[keep])
            return chosen.narrowed(
                block._replace(baskets=baskets, carried=block.carried[keep], rows=block.rows[keep]), None
            )

        return data.blocks.coalesce(
            "searching itemsets", lambda site, table: search(site.job, read(site, table), wanted), narrow
        )

    def _searcher(self) -> "_BlockSearch":
        space = self.space
        return _BlockSearch(space.base, space.ranked, space.addable, space.conflicts)

    def _in_blocks(self, wanted: WantedItemsets) -> utility.ValuedForest:
        if wanted.top and not wanted.is_by_value:
            return self._first_by_count(wanted)
        if wanted.top:
            # What is closed in a block is closed in all, so any block's best are among the wanted.
            best = self._local(wanted, wanted.min_count)
            last = _last_of(_ordered(self.sums(best))[best["count"] > 0], wanted.top)
            wanted = replace(wanted, min_value=max(wanted.min_value, last))
        return self._above(wanted)

    def _above(self, wanted: WantedItemsets) -> utility.ValuedForest:
        data, ranked = self.space.baskets.data, self.space.ranked
        least = min(wanted.min_value, np.finfo(np.float64).max)
        least -= abs(least) * _ROUNDING
        promising = ranked[data.fold("weighing items", _weighted_utilities, add)[ranked] >= least]
        if self._fits(promising):
            return self._in_one_place(promising, wanted)
        # A block that lacks an itemset adds nothing to its value. The block with its value need not have its count.
        share = min(least, least / data.blocks.block_count)
        nodes = self._local(replace(wanted, kind=Kind.ALL, top=0, is_by_value=False, min_value=share), 1)
        if wanted.kind == Kind.CLOSED:
            nodes["count"][_ordered(self.sums(nodes)) < wanted.min_value] = 0
            self._keep_closed(nodes)
        return utility.ValuedForest(nodes, None)

    def _local(self, wanted: WantedItemsets, min_count: int) -> Array:
        """What the blocks find at their share of `min_count`, with true counts, if those are enough."""
        baskets, search = self.space.baskets, self._searcher()
        nodes = local_patterns(
            baskets.job,
            baskets.data,
            min_count,
            lambda job, block, own: search(job, block, replace(wanted, min_count=own)).nodes,
        )
        if len(places := _listed(nodes)):
            counts = baskets.count(self._itemsets(nodes))
            nodes["count"][places] = np.where(counts >= wanted.min_count, counts, 0)
        return nodes

    def _keep_closed(self, nodes: Array) -> None:
        """Count each itemset with every item that is at least as common, and that it can take."""
        baskets, ranked, places = self.space.baskets, self.space.ranked, _listed(nodes)
        if not len(places):
            return
        itemsets, counts = self._itemsets(nodes), nodes["count"][places]
        common = ranked[np.argsort(-baskets.counts[ranked], kind="stable")]
        sizes, lengths = np.searchsorted(-baskets.counts[common], -counts, side="right"), np.diff(itemsets.starts)
        baskets.job.check_memory(64 * int(sizes @ (lengths + 1)))
        owners, others = np.repeat(np.arange(len(sizes)), sizes), common[ranges(np.zeros_like(sizes), sizes)]
        held = itemsets.owners() << 32 | itemsets.items
        if conflicts := baskets.data.conflicts:
            targets, origins = conflicts.follow(itemsets.items)
            held = np.append(held, itemsets.owners()[origins] << 32 | targets)
        can_take = ~np.isin(owners << 32 | others, held)
        owners, others = owners[can_take], others[can_take]
        entries = itemsets.items[ranges(itemsets.starts[owners], lengths[owners])]
        larger = Baskets.of(np.append(0, np.cumsum(lengths[owners])), entries)
        larger = larger.joined(Baskets.of(np.arange(len(others) + 1), others))
        nodes["count"][places[owners[baskets.count(larger) == counts[owners]]]] = 0

    def _first_by_count(self, wanted: WantedItemsets) -> utility.ValuedForest:
        """A low threshold is soon met among the commonest itemsets, and a high one is searched for."""
        top, job = wanted.top, self.whole.job
        while True:
            nodes = self._by_count(top).nodes
            places = _listed(nodes)
            nodes["count"][places[top:]] = 0
            values = self.sums(nodes)
            if len(places) < top or np.count_nonzero(_ordered(values[places[:top]]) >= wanted.min_value) >= wanted.top:
                return utility.ValuedForest(nodes, values)
            if top == 16 * wanted.top:
                with suppress(LimitError):
                    return self._above(wanted)
            job.check_patterns(top + 1, "itemsets")
            top = min(4 * top, job.max_patterns)

    def _by_count(self, top: int) -> utility.ValuedForest:
        return utility.ValuedForest(joined(self.space.search(replace(self.space.wanted, top=top), None)), None)


class _BlockSearch(NamedTuple):
    """Apart from the dataset, so that it can be sent to where a block lies."""

    base: Array
    ranked: Array
    addable: int
    conflicts: Links

    def __call__(self, job: Job, block: BasketBlock, wanted: WantedItemsets) -> utility.ValuedForest:
        assert block.carried is not None and block.rows is not None
        amounts, (base, ranked, addable, conflicts) = Amounts(block.rows, block.carried), self
        return utility.search(job, block.baskets, amounts, block.item_count, base, ranked, addable, wanted, conflicts)


def _weighted_utilities(_: Job, block: BasketBlock) -> Array:
    """For each item, at least the positive amounts of all its baskets: the transaction-weighted utility, or TWU."""
    assert block.carried is not None and block.rows is not None
    owners, is_first = block.baskets.owners(), np.diff(block.rows, prepend=-1) != 0
    is_first[1:] |= owners[1:] != owners[:-1]
    gains = np.bincount(owners, np.where(is_first & (block.carried > 0), block.carried, 0), block.size)
    return np.bincount(block.baskets.items + 1, gains[owners], block.item_count + 1)[1:]

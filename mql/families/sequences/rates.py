"""The rate and the delay of sequential rules, and the lift that compares that rate with the base rate.

Counts add up over the blocks, but medians do not. The median of all lies between the least and the greatest of the
blocks' own, and passes that count the delays in bins narrow that range down to one value. So no delay leaves its block.
"""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import defined
from mql.data.types import SqlType
from mql.families.sequences.events import as_duration
from mql.families.sequences.search import fits
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.kernels.job import Array, Job
from mql.kernels.sequences.followers import Followers, RuleTree
from mql.kernels.sequences.model import GapLimits

_FEWEST_BINS, _MOST_BINS = 4, 4096
# A rule has two histograms, and a merge holds three sets of them.
_BYTES_A_BIN = 48


class Followed(NamedTuple):
    """For each rule: at how many elements its left side ends, and how many of those its right side follows."""

    ends: Array
    hits: Array
    # The same for all the elements of its partition.
    elements: Array
    base_hits: Array
    # The two middle delays, as `Followers` codes them, or 0 if they were not asked for.
    lower: Array
    upper: Array

    def only(self, rules: Array) -> "Followed":
        return Followed(*(array[rules] for array in self))

    def rates(self) -> pa.Array:
        with np.errstate(invalid="ignore"):
            return defined(self.hits / self.ends)

    def lifts(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            lifts: Array = 1.0 * self.hits * self.elements / (1.0 * self.ends * self.base_hits)
        return lifts

    def delays(self, time_type: SqlType) -> pa.Array:
        return as_duration(self.lower, self.upper, self.hits > 0, time_type)


def follow(
    data: BasketDataset, limits: GapLimits, tree: RuleTree, partitions: Array | None, with_delays: bool
) -> Followed:
    """`partitions` has each item's, if `data` stands for several."""
    if not len(tree.wholes):
        return Followed(*np.zeros((4, 0), np.int64), *np.zeros((2, 0), np.uint64))

    def in_block(job: Job, block: BasketBlock) -> Followed:
        found = _followers(limits, tree, job, block)
        elements = np.full(len(tree.wholes), len(found.element_groups))
        if partitions is not None:
            by_partition = _elements_by_partition(block, found.element_groups, partitions)
            elements = by_partition[partitions[tree.steps[tree.wholes] >> 1]]
        middles = found.middle_delays() if with_delays else np.zeros((2, len(elements)), np.uint64)
        return Followed(found.ends, found.hits, elements, found.base_hits, *middles)

    if with_delays and fits(data):
        return data.coalesce("measuring rules", in_block)
    followed = data.fold("measuring rules", in_block, _merged)
    return _narrowed(data, limits, tree, followed) if with_delays else followed


def _followers(limits: GapLimits, tree: RuleTree, job: Job, block: BasketBlock) -> Followers:
    assert block.carried is not None
    return Followers(job, block.baskets, block.carried, block.item_count, limits, tree)


def _elements_by_partition(block: BasketBlock, element_groups: Array, partitions: Array) -> Array:
    of_group, is_item = np.zeros(block.size, np.int64), block.baskets.items >= 0
    of_group[block.baskets.owners()[is_item]] = partitions[block.baskets.items[is_item]]
    return np.bincount(of_group[element_groups], minlength=partitions.max() + 1)


def _merged(first: Followed, second: Followed) -> Followed:
    ways: list[Callable[[Array, Array], Array]] = [add, add, add, add, np.minimum, np.maximum]
    return Followed(*(way(one, other) for way, one, other in zip(ways, first, second, strict=True)))


def _narrowed(data: BasketDataset, limits: GapLimits, tree: RuleTree, followed: Followed) -> Followed:
    """From bounds on the two middle delays to those themselves."""
    lows, highs = np.array([followed.lower] * 2), np.array([followed.upper] * 2)
    ranks = np.array([(followed.hits - 1) // 2, followed.hits // 2])
    while len(rules := np.flatnonzero((lows < highs).any(axis=0))):
        low, spread = lows[:, rules], (highs - lows)[:, rules]
        most = min(data.blocks.capacity / (_BYTES_A_BIN * len(rules)), _MOST_BINS, int(spread.max()) + 1)
        bins = max(int(most), _FEWEST_BINS)
        widths = spread // bins + 1
        counts = data.fold("measuring delays", partial(_histograms, limits, tree.only(rules), low, widths, bins), add)
        passed = (counts.cumsum(axis=2)[:, :, 1:] <= ranks[:, rules, None]).sum(axis=2).astype(np.uint64) * widths
        lows[:, rules], highs[:, rules] = low + passed, low + passed + np.minimum(widths - 1, spread - passed)
    return followed._replace(lower=lows[0], upper=lows[1])


def _histograms(
    limits: GapLimits, tree: RuleTree, lows: Array, widths: Array, bins: int, job: Job, block: BasketBlock
) -> Array:
    return _followers(limits, tree, job, block).delay_histograms(lows, widths, bins)

"""Itemsets of baskets in shards: local patterns, then one exact count of them all."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import add

import numpy as np

from mql.inputs.baskets.data import BasketData
from mql.inputs.baskets.sharded import BasketShards
from mql.kernels.forests import joined
from mql.kernels.itemsets.apriori import Levels
from mql.kernels.itemsets.collection import InMemory
from mql.kernels.itemsets.model import NODE, UNBOUNDED, Kind, LevelTrace, Wanted
from mql.kernels.itemsets.redundancy import subsumed
from mql.kernels.itemsets.subsets import index_family, without_repeats
from mql.kernels.job import Array, Job, LimitError
from mql.kernels.links import Links
from mql.mining.patterns.candidates import count_of_last, local_patterns

# What searching in memory takes.
_BYTES_AN_ENTRY, _BYTES_A_BASKET = 20, 32
_BYTES_A_JOINED_CANDIDATE = 200


@dataclass(frozen=True)
class InShards:
    data: BasketShards
    size: int
    counts: Array

    @staticmethod
    def of(job: Job, data: BasketShards) -> "InShards":
        if data.counts is not None:
            return InShards(data, data.size, data.counts)

        def census(site: Job, shard: BasketData) -> Array:
            return np.append(shard.size, _held(site, shard).counts)

        totals = data.fold(job, "counting items", census, add)
        return InShards(data, int(totals[0]), totals[1:])

    def holding(self, job: Job, items: frozenset[int]) -> "InShards":
        return InShards.of(job, self.data.having(items))

    def counter(self, job: Job, ranked: Array) -> Callable[[Array], Array]:
        return lambda nodes: self.data.fold(
            job, "counting itemsets", lambda site, shard: _held(site, shard).counter(site, ranked)(nodes), np.add
        )

    def search(
        self, job: Job, ranked: Array, addable: int, wanted: Wanted, conflicts: Links, trace: list[LevelTrace] | None
    ) -> list[Array]:
        if trace is not None:
            return [self._levels(job, ranked, conflicts, trace).search(self.counts[ranked], addable, wanted)]
        if self.data.shards.can_pool(_BYTES_AN_ENTRY * self.counts[ranked].sum() + _BYTES_A_BASKET * self.size):
            return self.data.pooled(
                "searching itemsets",
                lambda site, pool: _held(site, pool).search(site, ranked, addable, wanted, conflicts, None),
                only=ranked,
            )

        def local(addable: int, wanted: Wanted) -> Array:
            def search(site: Job, shard: BasketData, min_count: int) -> Array:
                own = replace(wanted, min_count=min_count)
                return joined(_held(site, shard).search(site, ranked, addable, own, conflicts, None))

            return local_patterns(job, self.data, wanted.min_count, search)

        is_all = wanted.kind == Kind.ALL
        if wanted.top:
            # An itemset's subsets come before it, so a long one cannot be among the first, however many tie.
            longest = min(wanted.max_length, max(wanted.min_length, 1) + wanted.top.bit_length())
            # What is closed in a shard is closed in all, so any shard's best are among the wanted.
            best = local(addable, wanted)
            # The path to a closed itemset depends on the shard, and the threshold must not count it twice.
            distinct = without_repeats(best, np.flatnonzero(best["count"]), len(ranked))
            counts = self.counter(job, ranked)(best)[distinct]
            wanted = replace(wanted, min_count=count_of_last(counts, wanted.top, wanted.min_count), top=0)
            wanted = replace(wanted, max_length=longest) if is_all else wanted

        # Whether a set is closed or maximal shows only among all that are frequent.
        every = wanted if is_all else replace(wanted, kind=Kind.ALL, max_length=min(wanted.max_length + 1, UNBOUNDED))
        try:
            nodes = local(addable if is_all else len(ranked), every)
        except LimitError:
            # The local threshold is too low to tell anything. Level by level, true counts prune.
            levels = self._levels(job, ranked, conflicts, [])
            with suppress(LimitError):
                levels.only_pairs_in(local(len(ranked), Wanted(wanted.min_count, max_length=2)))
            return [levels.search(self.counts[ranked], addable, wanted)]

        nodes["count"] = self.counter(job, ranked)(nodes)
        nodes = nodes[nodes["count"] >= wanted.min_count]
        unwanted = (nodes["length"] < wanted.min_length) | (nodes["length"] > wanted.max_length)
        if not is_all:
            family = index_family(job, joined([np.zeros(1, NODE), nodes]), ranked, self.size)
            unwanted |= subsumed(job, family, wanted.kind == Kind.CLOSED, wanted.min_length)[1:]
            unwanted |= np.logical_or.accumulate((nodes["length"] == 1) & (nodes["item"] >= addable))
        nodes["count"][unwanted] = 0
        return [nodes]

    def _levels(self, job: Job, ranked: Array, conflicts: Links, trace: list[LevelTrace]) -> Levels:
        at_once = max(int(self.data.shards.capacity / _BYTES_A_JOINED_CANDIDATE), 1000)
        return Levels(job, self.counter(job, ranked), at_once, conflicts, trace)


def _held(job: Job, data: BasketData) -> InMemory:
    return InMemory.of(job, data.baskets, len(data.vocabulary))

"""The forest of the frequent sequences, from groups in memory or in shards."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from mql.families.sequences.events import index_events
from mql.inputs.baskets.data import AllBaskets, BasketData
from mql.inputs.baskets.sharded import BasketShards
from mql.kernels.forests import joined, merged
from mql.kernels.itemsets.index import take_census
from mql.kernels.itemsets.model import NODE, UNBOUNDED
from mql.kernels.job import Array, Job, LimitError
from mql.kernels.sequences.extension import Guide
from mql.kernels.sequences.forest import Forest
from mql.kernels.sequences.model import Limits, Steps, Wanted
from mql.kernels.sequences.occurrences import count_patterns
from mql.kernels.sequences.prefix_growth import grow
from mql.mining.patterns.candidates import count_of_last, local_patterns

_BYTES_AN_ENTRY = 120


def frequent_sequences(job: Job, data: AllBaskets, limits: Limits, wanted: Wanted, excluded: frozenset[int]) -> Forest:
    allowed = np.ones(len(data.vocabulary), bool)
    allowed[list(excluded)] = False
    search = _Search(limits, replace(wanted, conflicts=data.conflicts), allowed)
    if isinstance(data, BasketData):
        return _rooted(search.in_memory(job, data, wanted.min_count))
    assert isinstance(data, BasketShards)
    if data.shards.can_pool(_BYTES_AN_ENTRY * data.entries.sum()):
        return _rooted(data.pooled("searching sequences", partial(search.in_memory, min_count=wanted.min_count)))
    return _rooted(search.in_shards(job, data))


def count_sequences(job: Job, data: AllBaskets, limits: Limits, *patterns: Steps) -> list[Array]:
    keep = np.zeros(len(data.vocabulary), bool)
    for some in patterns:
        keep[some.steps >> 1] = True

    def count(site: Job, groups: BasketData) -> Array:
        events = index_events(site, groups, limits, keep)
        return np.array([count_patterns(site, *events, some) for some in patterns])

    return list(data.fold(job, "counting patterns", count, add))


@dataclass(frozen=True)
class _Search:
    limits: Limits
    wanted: Wanted
    # True for each item that a pattern may hold.
    allowed: Array

    def in_memory(self, job: Job, data: BasketData, min_count: int, guide: Guide | None = None) -> Array:
        wanted, counts = self.wanted, _item_counts(job, data) * self.allowed
        # A top-k search that starts low wanders among rare patterns, so it is tried from high thresholds down.
        least = max(int(counts.max(initial=0)) // 2 if wanted.top else 0, min_count)
        while True:
            events = index_events(job, data, self.limits, counts >= least)
            nodes = grow(job, *events, replace(wanted, min_count=least), guide)
            if least == min_count or np.count_nonzero(_rooted(nodes).elements >= wanted.min_elements) >= wanted.top:
                return nodes
            least = max(least // 2, min_count)

    def in_shards(self, job: Job, data: BasketShards) -> Array:
        wanted, min_count = self.wanted, self.wanted.min_count
        if wanted.top:
            best = _rooted(local_patterns(job, data, min_count, self.in_memory))
            eligible = best.spell(np.flatnonzero(best.elements >= wanted.min_elements))
            min_count = count_of_last(count_sequences(job, data, self.limits, eligible)[0], wanted.top, min_count)
        is_frequent = data.fold(job, "counting items", _item_counts, add) >= min_count
        search = _Search(self.limits, replace(wanted, min_count=min_count, top=0), self.allowed & is_frequent)
        try:
            candidates = local_patterns(job, data, min_count, search.in_memory)
        except LimitError:
            return search._step_by_step(job, data)
        return search._frequent_among(job, data, candidates)

    def _step_by_step(self, job: Job, data: BasketShards) -> Array:
        """For a local threshold too low to tell anything: only patterns that are frequent in all get another step."""
        known, length = np.empty(0, NODE), 0
        while length == known["length"].max(initial=0):

            def lengthen(site: Job, shard: BasketData, least: int, known: Array = known, length: int = length) -> Array:
                return self.in_memory(site, shard, least, Guide(_rooted(known).trie, length, length + 1))

            longer = local_patterns(job, data, self.wanted.min_count, lengthen)
            known, length = self._frequent_among(job, data, merged(known, longer)), length + 1
        return known

    def _frequent_among(self, job: Job, data: BasketShards, candidates: Array) -> Array:
        def count(site: Job, shard: BasketData) -> Array:
            guide = Guide(_rooted(candidates).trie, UNBOUNDED, UNBOUNDED)
            return self.in_memory(site.bounded(len(candidates)), shard, 1, guide)

        nodes = data.fold(job, "counting sequences", count, merged)
        nodes = nodes[nodes["count"] >= self.wanted.min_count]
        job.check_patterns(len(nodes), "sequences")
        return nodes


def _item_counts(job: Job, data: BasketData) -> Array:
    return take_census(job, data.baskets, len(data.vocabulary)).counts


def _rooted(nodes: Array) -> Forest:
    return Forest(joined([np.zeros(1, NODE), nodes]))

"""What mining itemsets asks of baskets, and the answers for baskets in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from mql.kernels.itemsets import apriori, depth_first
from mql.kernels.itemsets.counting import count_nodes
from mql.kernels.itemsets.index import Census, list_index, take_census
from mql.kernels.itemsets.model import Baskets, LevelTrace, Wanted
from mql.kernels.job import Array, Job
from mql.kernels.links import Links


class Collection(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def counts(self) -> Array:
        """How many baskets hold each item."""

    def holding(self, job: Job, items: frozenset[int]) -> "Collection": ...

    def counter(self, job: Job, ranked: Array) -> Callable[[Array], Array]:
        """A function from a forest without its root to the number of baskets that hold each node's path."""

    def search(
        self, job: Job, ranked: Array, addable: int, wanted: Wanted, conflicts: Links, trace: list[LevelTrace] | None
    ) -> list[Array]:
        """The forest, in pieces, of the itemsets of the first `addable` ranks. With a `trace`, level by level."""


@dataclass(frozen=True)
class InMemory:
    census: Census

    @staticmethod
    def of(job: Job, baskets: Baskets, item_count: int) -> "InMemory":
        return InMemory(take_census(job, baskets, item_count))

    @property
    def size(self) -> int:
        return self.census.baskets.size

    @property
    def counts(self) -> Array:
        return self.census.counts

    def holding(self, job: Job, items: frozenset[int]) -> "InMemory":
        baskets = self.census.baskets
        return InMemory.of(job, baskets.where(baskets.holding(items)), len(self.counts))

    def counter(self, job: Job, ranked: Array) -> Callable[[Array], Array]:
        return partial(count_nodes, job, list_index(job, self.census, ranked), self.counts[ranked])

    def search(
        self, job: Job, ranked: Array, addable: int, wanted: Wanted, conflicts: Links, trace: list[LevelTrace] | None
    ) -> list[Array]:
        if trace is None:
            return depth_first.search(job, self.census, ranked, addable, wanted, conflicts)
        levels = apriori.Levels(job, self.counter(job, ranked), apriori.CANDIDATES_AT_ONCE, conflicts, trace)
        return [levels.search(self.counts[ranked], addable, wanted)]

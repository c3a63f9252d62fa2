"""What the itemset kernels take and give.

Patterns travel as a *forest*: a prefix tree laid out in preorder, one `NODE` a row. A node stands for the
items on the path down to it, so its parent is the nearest earlier node of smaller length. A node with count 0
is only a step on the way to others. Items fall in rank along a path and rise among siblings, so the preorder
is one fixed order of all itemsets, with subsets first. That is what breaks ties in every result.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array, read_only
from mql.kernels.links import Links

NODE = np.dtype([("item", np.int32), ("length", np.int32), ("count", np.int32)])
UNBOUNDED = 2**31 - 1


class Baskets(NamedTuple):
    """Basket b holds `items[starts[b]:starts[b + 1]]`: codes in any order, repeats allowed, -1 for no item."""

    starts: Array
    items: Array

    @staticmethod
    def of(starts: Array, items: Array) -> "Baskets":
        starts, items = np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(items, np.int32)
        return Baskets(read_only(starts), read_only(items))

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def owners(self) -> Array:
        """Each entry's basket."""
        return np.repeat(np.arange(self.size), np.diff(self.starts))

    def holding(self, items: Iterable[int]) -> Array:
        """True for each basket that holds all the items."""
        held = np.ones(self.size, bool)
        for item in items:
            holds = np.zeros(self.size, bool)
            holds[np.searchsorted(self.starts, np.flatnonzero(self.items == item), side="right") - 1] = item >= 0
            held &= holds
        return held

    def joined(self, other: "Baskets") -> "Baskets":
        """Each basket followed by the other's at the same place."""
        items = np.empty(len(self.items) + len(other.items), np.int32)
        items[np.arange(len(self.items)) + other.starts[self.owners()]] = self.items
        items[np.arange(len(other.items)) + self.starts[other.owners() + 1]] = other.items
        return Baskets.of(self.starts + other.starts, items)

    def where(self, keep: Array) -> "Baskets":
        lengths = np.diff(self.starts)
        return Baskets.of(np.append(0, np.cumsum(lengths[keep])), self.items[np.repeat(keep, lengths)])


class ItemCounts(NamedTuple):
    """How many baskets hold each item: in all, and in each thread's range of baskets, so that it can index its own."""

    ranges: list[tuple[int, int]]
    by_range: Array
    counts: Array

    @property
    def basket_count(self) -> int:
        return self.ranges[-1][1]


class Kind(IntEnum):
    ALL = 0
    CLOSED = 1
    MAXIMAL = 2


@dataclass(frozen=True)
class WantedItemsets:
    """Which itemsets to find. With `top`, at least the first so many by count, then by the forest's order."""

    min_count: int
    kind: Kind = Kind.ALL
    min_length: int = 1
    max_length: int = UNBOUNDED
    required: frozenset[int] = frozenset()
    excluded: frozenset[int] = frozenset()
    top: int = 0
    # The pairs of items that no itemset may hold, each way round.
    conflicts: Links | None = field(default=None, compare=False)
    # The least sum of the baskets' amounts, in their own unit.
    min_value: float = -math.inf
    # Whether `top` asks for those of highest value, with all that tie with the last.
    is_by_value: bool = False

    @property
    def needs_values(self) -> bool:
        return self.is_by_value or self.min_value > -math.inf


@dataclass(frozen=True)
class Splits:
    """Which splits make rules. The lengths are inclusive ranges."""

    min_confidence: float = 0.0
    min_lift: float = 0.0
    lhs_lengths: tuple[int, int] = (1, UNBOUNDED)
    rhs_lengths: tuple[int, int] = (1, UNBOUNDED)
    not_in_lhs: frozenset[int] = frozenset()
    not_in_rhs: frozenset[int] = frozenset()


class ItemsetForest(NamedTuple):
    """Every itemset is `base` plus a path. The first node, of length 0, is `base` alone.

    `base` holds item codes. Nodes hold ranks, and `ranked` gives each rank's code.
    """

    base: Array
    ranked: Array
    # The nodes, in pieces that each begin a tree.
    pieces: list[Array]


class LevelTrace(NamedTuple):
    """What Apriori did with the itemsets of one length."""

    length: int
    candidates: int
    pruned: int
    frequent: int

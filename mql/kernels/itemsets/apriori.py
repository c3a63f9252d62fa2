"""Apriori (Agrawal and Srikant, 1994): for each length in turn, join, prune and count the candidates.

A level is a matrix with one itemset a row. Ranks fall along a row, and the rows are sorted.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mql.kernels.itemsets.model import NODE, Kind, LevelTrace, WantedItemsets
from mql.kernels.job import Array, Job
from mql.kernels.links import Links

CANDIDATES_AT_ONCE = 200_000


class _Level(NamedTuple):
    itemsets: Array
    counts: Array
    subsumed: Array  # True where a superset shows that the itemset is not closed, or not maximal.


class LevelwiseSearch:
    """`count` takes a forest, and is asked once for every `at_once` candidates of a level."""

    def __init__(
        self, job: Job, count: Callable[[Array], Array], at_once: int, conflicts: Links, trace: list[LevelTrace]
    ) -> None:
        self._job, self._count, self._at_once, self._conflicts, self._trace = job, count, at_once, conflicts, trace
        self._pairs: Array | None = None

    def only_pairs_in(self, nodes: Array) -> None:
        """No other pair of items is frequent. It saves joining each of many items with every other."""
        is_single = nodes["length"] == 1
        self._pairs = np.array([nodes["item"][is_single][np.cumsum(is_single) - 1], nodes["item"]])[:, ~is_single]

    def search(self, item_counts: Array, addable: int, wanted: WantedItemsets) -> Array:
        """The forest of the itemsets of the first `addable` ranks. Later ranks can only subsume them."""
        ranks = len(item_counts)
        level = _Level(np.arange(ranks, dtype=np.int32)[:, None], item_counts, np.zeros(ranks, bool))
        min_count, held = wanted.min_count, 0
        found: list[tuple[Array, Array]] = []
        while len(level.counts):
            length = level.itemsets.shape[1]
            held += len(level.counts)
            self._job.check_patterns(held, "itemsets")
            longer = _Level(level.itemsets[:0], level.counts[:0], level.subsumed[:0])
            if length < wanted.max_length + (wanted.kind != Kind.ALL):
                longer = self._next_level(level, wanted.kind, min_count)
            if wanted.min_length <= length <= wanted.max_length:
                keep = ~level.subsumed & (level.itemsets[:, 0] < addable)
                found.append((level.itemsets[keep], level.counts[keep]))
                counts = np.concatenate([counts for _, counts in found])
                if 0 < wanted.top <= len(counts):
                    min_count = max(min_count, int(np.partition(counts, -wanted.top)[-wanted.top]))
            level = longer
        return _merge(found)

    def _next_level(self, level: _Level, kind: Kind, min_count: int) -> _Level:
        length = level.itemsets.shape[1]
        known = _as_keys(level.itemsets)
        itemsets, counts = [np.empty((0, length + 1), np.int32)], [np.empty(0, np.int32)]
        joined = pruned = frequent = 0
        for rows, partners in self._join(level.itemsets):
            # The row's last rank is the higher of the two, so the partner's goes after it.
            candidates = np.hstack([level.itemsets[rows], level.itemsets[partners, -1:]])
            subsets = np.column_stack([rows, partners])
            if length == 1:  # A longer itemset with a conflict then lacks a frequent subset.
                barred = _as_keys(np.column_stack(self._conflicts.follow(np.arange(len(known)))))
                allowed = ~np.isin(_as_keys(candidates), barred)
                candidates, subsets = candidates[allowed], subsets[allowed]
            for left_out in range(length - 1):
                keys = _as_keys(np.delete(candidates, left_out, axis=1))
                at = np.minimum(np.searchsorted(known, keys), len(known) - 1)
                present = known[at] == keys
                candidates, subsets = candidates[present], np.column_stack([subsets, at])[present]
            joined, pruned = joined + len(rows), pruned + len(rows) - len(candidates)
            if not len(candidates):
                continue

            nodes = _forest(candidates, np.zeros(len(candidates), np.int32))
            counted = self._count(nodes)[nodes["length"] == length + 1]
            keep = counted >= min_count
            itemsets.append(candidates[keep])
            counts.append(counted[keep])
            frequent += len(counts[-1])
            self._job.check_patterns(frequent, "itemsets")
            self._job.check_memory(frequent * 8 * (length + 2))
            subsets = subsets[keep]
            if kind == Kind.MAXIMAL:
                level.subsumed[subsets] = True
            elif kind == Kind.CLOSED:
                level.subsumed[subsets[level.counts[subsets] == counts[-1][:, None]]] = True
        if joined:
            self._trace.append(LevelTrace(length + 1, joined, pruned, frequent))
        return _Level(np.concatenate(itemsets), np.concatenate(counts), np.zeros(frequent, bool))

    def _join(self, itemsets: Array) -> Iterator[Iterable[Array]]:
        """Pair each row with the earlier rows that differ from it only in the last item, in batches."""
        if itemsets.shape[1] == 1 and self._pairs is not None:
            yield from np.split(self._pairs, range(self._at_once, self._pairs.shape[1], self._at_once), axis=1)
            return
        rows = np.arange(len(itemsets))
        opens_group = np.append(True, (itemsets[1:, :-1] != itemsets[:-1, :-1]).any(axis=1))
        partner_counts = rows - np.maximum.accumulate(np.where(opens_group, rows, 0))
        ends = np.cumsum(partner_counts)
        for start in range(0, ends[-1], self._at_once):
            pairs = np.arange(start, min(start + self._at_once, ends[-1]))
            row = np.searchsorted(ends, pairs, side="right")
            yield row, row - (ends[row] - pairs)


def _as_keys(itemsets: Array) -> Array:
    """One byte string a row, which sorts as the rows do."""
    return np.ascontiguousarray(itemsets, ">i4").view(f"V{4 * itemsets.shape[1]}").ravel()


def _merge(levels: list[tuple[Array, Array]]) -> Array:
    if not levels:
        return np.empty(0, NODE)
    width = levels[-1][0].shape[1]
    padded = np.concatenate(
        [np.pad(rows, ((0, 0), (0, width - rows.shape[1])), constant_values=-1) for rows, _ in levels]
    )
    order = np.lexsort(padded.T[::-1])
    return _forest(padded[order], np.concatenate([counts for _, counts in levels])[order])


def _forest(itemsets: Array, counts: Array) -> Array:
    """Sorted rows, padded with -1, as a forest: each row adds the nodes that the row before lacks."""
    new = np.ones(itemsets.shape, bool)
    new[1:] = np.logical_or.accumulate(itemsets[1:] != itemsets[:-1], axis=1)
    new &= itemsets >= 0
    nodes = np.zeros(np.count_nonzero(new), NODE)
    nodes["item"], nodes["length"] = itemsets[new], np.nonzero(new)[1] + 1
    nodes["count"][np.cumsum(new.sum(axis=1)) - 1] = counts
    return nodes

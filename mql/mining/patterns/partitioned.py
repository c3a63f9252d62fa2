"""A search for patterns in each partition, and COMPARE's count of the same patterns in all."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import chained, from_numpy
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.kernels.job import Array, Job, LimitError
from mql.mining.patterns.batches import in_batches
from mql.mining.patterns.small_partitions import JoinedPartitions, first_items, items_of, small_partitions

_PARTS_AFTER_A_LIMIT = 16

# A result's own columns. Those that hold patterns come first, with the vocabulary's labels for items.
PatternArrays = list[pa.Array]
# A search gets the least count, and a count of joined partitions gets the patterns in their codes.
SearchAlone = Callable[[BasketDataset, int], PatternArrays]
SearchTogether = Callable[[JoinedPartitions, int], PatternArrays]
CountAlone = Callable[[BasketDataset], PatternArrays]
CountTogether = Callable[[JoinedPartitions, PatternArrays], PatternArrays]


class Owned(NamedTuple):
    arrays: PatternArrays
    # The partition of each row.
    owners: Array


class PartitionedSearch(NamedTuple):
    """Each partition is taken alone, unless it is small and there is a way to take such ones together.

    Both ways run where the baskets lie, so they must be able to travel: see `Dataset`.
    """

    data: BasketDataset
    noun: str
    pattern_columns: int

    def search(self, min_counts: Array, alone: SearchAlone, together: SearchTogether | None) -> Owned:
        return self._in_batches("mining partitions", lambda batch: batch.search(min_counts, alone, together))

    def recount(self, patterns: PatternArrays, alone: CountAlone, together: CountTogether | None) -> Owned:
        self.data.workspace.job.check_patterns(len(patterns[0]) * len(self.data.entries), self.noun)
        return self._in_batches("comparing partitions", lambda batch: batch.recount(patterns, alone, together))

    def _in_batches(self, stage: str, work: Callable[["_Batch"], list[Owned]]) -> Owned:
        data, noun, pattern_columns = self
        most, ways_out = data.workspace.job.max_patterns, data.workspace.job.ways_out

        def merge(some: list[Owned], others: list[Owned]) -> list[Owned]:
            pieces = some + others
            # The statement's own job cannot travel.
            Job(1, most, math.inf).check_patterns(sum(len(piece.owners) for piece in pieces), noun, ways_out)
            return pieces

        return _in_order(
            in_batches(data, stage, lambda some, numbers: work(_Batch(some, numbers, noun, pattern_columns)), merge)
        )


class _Batch:
    """The work on some of the partitions."""

    def __init__(self, data: BasketDataset, numbers: Array, noun: str, pattern_columns: int) -> None:
        self._data, self._numbers, self._noun, self._pattern_columns = data, numbers, noun, pattern_columns
        self._pieces, self._found, self._lock = list[Owned](), 0, threading.Lock()
        self._is_left = np.zeros(len(data.entries), bool)
        self._is_left[numbers] = True

    def search(self, min_counts: Array, alone: SearchAlone, together: SearchTogether | None) -> list[Owned]:
        def take_alone(numbers: Array) -> None:
            self._take_alone("mining partitions", lambda part, at: alone(part, int(min_counts[at])), numbers)

        def take_together(numbers: Array, block: BasketBlock) -> None:
            if not together or len(numbers) == 1:
                return take_alone(numbers)
            joined, found = JoinedPartitions(self._data, block, numbers), []
            # What a search needs on the way is bounded for each partition, not for their sum.
            with suppress(LimitError):
                found = together(joined, int(min_counts[numbers[0]]))
            if found:
                return self._add_apart(joined, numbers, found)
            for some in np.array_split(numbers, min(len(numbers), _PARTS_AFTER_A_LIMIT)):
                take_together(some, block)
            return None

        for small, block in small_partitions(self._data, self._numbers) if together else ():
            for min_count in np.unique(min_counts[small]):
                take_together(small[min_counts[small] == min_count], block)
        take_alone(np.flatnonzero(self._is_left))
        return self._pieces

    def recount(self, patterns: PatternArrays, alone: CountAlone, together: CountTogether | None) -> list[Owned]:
        data = self._data
        if together:
            items = np.unique(np.searchsorted(data.vocabulary.labels, np.concatenate(list(map(items_of, patterns)))))
            for small, block in small_partitions(data, self._numbers):
                joined = JoinedPartitions(data, block, small, also=items.tolist())
                self._add_apart(joined, small, together(joined, [joined.in_each(side, small) for side in patterns]))
        self._take_alone("comparing partitions", lambda part, _: alone(part), np.flatnonzero(self._is_left))
        return self._pieces

    def _add_apart(self, joined: JoinedPartitions, numbers: Array, arrays: PatternArrays) -> None:
        first, self._is_left[numbers] = self._pattern_columns, False
        owners = joined.partitions[first_items(arrays[0])]
        self._add(Owned([*map(joined.labelled, arrays[:first]), *arrays[first:]], owners))

    def _add(self, piece: Owned) -> None:
        with self._lock:
            self._pieces.append(piece)
            self._found += len(piece.owners)
        self._data.workspace.job.check_patterns(self._found, self._noun)

    def _take_alone(self, stage: str, work: Callable[[BasketDataset, int], PatternArrays], numbers: Array) -> None:
        def take(number: int) -> None:
            arrays = work(self._data.split([number])[0], number)
            self._add(Owned(arrays, np.full(len(arrays[0]), number)))

        self._is_left[numbers] = False
        self._data.blocks.each(stage, take, numbers.tolist())


def _in_order(pieces: Sequence[Owned]) -> Owned:
    """By partition. The order within each stays."""
    pieces = sorted(pieces, key=lambda piece: piece.owners[:1].tolist())
    owners = np.concatenate([piece.owners for piece in pieces])
    arrays = [chained(parts) for parts in zip(*(piece.arrays for piece in pieces), strict=True)]
    if (np.diff(owners) >= 0).all():
        return Owned(arrays, owners)
    order = np.argsort(owners.astype(np.min_scalar_type(owners.max())), kind="stable")
    return Owned([array.take(from_numpy(order)) for array in arrays], owners[order])

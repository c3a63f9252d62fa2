"""Baskets once they are read. Miners see them through passes, and so need not know whether they are in memory."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
import pyarrow as pa

from mql.data.rows import NO_ROWS, Rows
from mql.data.types import Column
from mql.execution.dataset import Merge, Summary
from mql.inputs.baskets.items import Vocabulary
from mql.inputs.partitions import Partitions
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array, Job
from mql.kernels.links import Links

if TYPE_CHECKING:
    from mql.inputs.baskets.hierarchy import Generalising

# Gives the places of some baskets, in rising order and perhaps repeated, and columns with a row for each place.
Listing = Callable[[Job, "BasketData"], tuple[Array, Sequence[pa.Array | pa.ChunkedArray]]]


class AllBaskets(Protocol):
    """Work that is given to these may be done elsewhere, as `Dataset` describes."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def partitions(self) -> Partitions: ...

    @property
    def conflicts(self) -> Links | None: ...

    @property
    def size(self) -> int: ...

    def split(self) -> Sequence[Self]:
        """Each partition by itself."""

    def having(self, items: Collection[int], entries: int = 0) -> Self:
        """The baskets that hold all these items, and at least so many entries."""

    def fold(
        self, job: Job, stage: str, work: Callable[[Job, "BasketData"], Summary], merge: Merge[Summary]
    ) -> Summary: ...

    def listed(self, job: Job, stage: str, work: Listing, columns: Sequence[Column]) -> Rows:
        """In the baskets' order: the partition's keys, the basket's own, and the columns that `work` gives."""


@dataclass(frozen=True)
class BasketData:
    """Baskets in memory: all of them, or a shard's."""

    baskets: Baskets
    vocabulary: Vocabulary
    partitions: Partitions
    # A row for each basket, if the statement asked for them.
    keys: Rows = NO_ROWS
    # For each entry of the baskets: its row's time or measure, and that row's number.
    carried: Array | None = None
    rows: Array | None = None
    conflicts: Links | None = None

    @property
    def size(self) -> int:
        return self.baskets.size

    def split(self) -> list["BasketData"]:
        if not self.partitions.keys.columns:
            return [self]
        parts = []
        for part in self.partitions.slices:
            starts = self.baskets.starts[part.start : part.stop + 1]
            entries = slice(starts[0], starts[-1])
            parts.append(self._with_entries(starts - starts[0], self.baskets.items[entries], entries))
        return parts

    def having(self, items: Collection[int], entries: int = 0) -> "BasketData":
        keep = self.baskets.holding(items) & (np.diff(self.baskets.starts) >= entries)
        return self if keep.all() else self.where(keep)

    def fold(
        self, job: Job, stage: str, work: Callable[[Job, "BasketData"], Summary], merge: Merge[Summary]
    ) -> Summary:
        return work(job, self)

    def listed(self, job: Job, stage: str, work: Listing, columns: Sequence[Column]) -> Rows:
        chosen, own = work(job, self)
        leading = self.partitions.lead(np.diff(np.searchsorted(chosen, self.partitions.bounds)).tolist())
        keys = self.keys.take(chosen).table.columns if self.keys.columns else []
        return Rows.of(columns, [*leading, *keys, *own])

    def where(self, keep: Array) -> "BasketData":
        return self._with_entries(*self.baskets.where(keep), np.repeat(keep, np.diff(self.baskets.starts)))

    def with_ancestors(self, job: Job, generalising: "Generalising") -> "BasketData":
        """Each entry is followed by one for each of its item's ancestors."""
        links, vocabulary = generalising.links, generalising.vocabulary
        entries = np.where(self.baskets.items < 0, len(self.vocabulary), self.baskets.items)
        ends = np.append(0, np.cumsum(np.diff(links.starts)[entries]))
        job.check_memory(24 * ends[-1], "mine fewer rows, or use fewer levels")
        targets, origins = links.follow(entries)
        items = np.where(targets == len(vocabulary), -1, targets)
        return replace(
            self._with_entries(ends[self.baskets.starts], items, origins),
            vocabulary=vocabulary,
            conflicts=generalising.conflicts,
        )

    def _with_entries(self, starts: Array, items: Array, chosen: Array | slice) -> "BasketData":
        carried, rows = (None if array is None else array[chosen] for array in (self.carried, self.rows))
        return replace(self, baskets=Baskets.of(starts, items), carried=carried, rows=rows)


def each_partition(
    job: Job, stage: str, work: Callable[[AllBaskets], Summary], parts: Sequence[AllBaskets]
) -> list[Summary]:
    """Side by side if they are in memory. Otherwise each may need all the room that there is."""
    return job.each(stage, work, parts) if all(isinstance(part, BasketData) for part in parts) else [*map(work, parts)]

"""Baskets once they are read, and what can be done to them without the database."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import to_numpy, whole
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import VARCHAR
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array
from mql.kernels.links import Links
from mql.plan.context import Context
from mql.plan.hierarchy import Ancestry
from mql.plan.items import Vocabulary
from mql.plan.partitions import Partitions
from mql.wording import counted


@dataclass(frozen=True)
class BasketData:
    baskets: Baskets
    vocabulary: Vocabulary
    partitions: Partitions
    # A row for each basket, if the statement asked for them.
    keys: Rows = NO_ROWS
    # For each entry of the baskets: its row's time or measure, and that row's number.
    carried: Array | None = None
    rows: Array | None = None
    conflicts: Links | None = None

    def split(self) -> list["BasketData"]:
        """Each partition by itself."""
        if not self.partitions.keys.columns:
            return [self]
        parts = []
        for part in self.partitions.slices:
            starts = self.baskets.starts[part.start : part.stop + 1]
            entries = slice(starts[0], starts[-1])
            parts.append(self._with_entries(starts - starts[0], self.baskets.items[entries], entries))
        return parts

    def where(self, keep: Array) -> "BasketData":
        return self._with_entries(*self.baskets.where(keep), np.repeat(keep, np.diff(self.baskets.starts)))

    def with_ancestors(self, ancestry: Ancestry, context: Context) -> "BasketData":
        """Each entry is followed by one for each of its item's ancestors."""
        items = self.vocabulary.values
        children, parents = (whole(column).cast(pa.string()) for column in ancestry.ancestors.table.columns)
        lacking = items.filter(pc.invert(pc.is_in(items, value_set=pa.concat_arrays([children, parents]))))
        if len(lacking):
            some = [*lacking[:5].to_pylist(), *["..."] * (len(lacking) > 5)]
            context.note(
                f"the hierarchy lacks {counted(len(lacking), 'item')}, kept without categories: {', '.join(some)}"
            )
        names = pc.unique(pa.concat_arrays([items, parents.filter(pc.is_in(children, value_set=items)).drop_null()]))
        names = names.take(pc.sort_indices(names))

        def codes(texts: pa.Array | pa.ChunkedArray) -> Array:
            return to_numpy(pc.index_in(texts.cast(pa.string()), value_set=names), -1)

        # By the old codes. The extra source stands for NULL, which stays so that an empty basket does.
        own, missing = np.arange(len(items)), len(items)
        sources = np.concatenate([own, [missing], to_numpy(pc.index_in(children, value_set=items), -1)])
        links = Links.of(sources, np.concatenate([codes(items), [len(names)], codes(parents)]), missing + 1)
        entries = np.where(self.baskets.items < 0, missing, self.baskets.items)
        ends = np.append(0, np.cumsum(np.diff(links.starts)[entries]))
        context.job.check_memory(24 * ends[-1], "mine fewer rows, or use fewer levels")
        targets, origins = links.follow(entries)
        lower, upper = map(codes, ancestry.conflicts.table.columns)
        return replace(
            self._with_entries(ends[self.baskets.starts], np.where(targets == len(names), -1, targets), origins),
            vocabulary=Vocabulary(VARCHAR, names, names),
            conflicts=Links.of(np.append(lower, upper), np.append(upper, lower), len(names)),
        )

    def _with_entries(self, starts: Array, items: Array, chosen: Array | slice) -> "BasketData":
        carried, rows = (None if array is None else array[chosen] for array in (self.carried, self.rows))
        return replace(self, baskets=Baskets.of(starts, items), carried=carried, rows=rows)

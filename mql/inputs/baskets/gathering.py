"""From the rows of a long or a list source to baskets. It works alike on a whole source and on a shard of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from mql.binder.workspace import Workspace
from mql.data.arrow import to_numpy
from mql.data.query import Piece, Query
from mql.data.types import SqlType
from mql.inputs.baskets.data import BasketData
from mql.inputs.baskets.items import encode
from mql.inputs.partitions import in_given_order, read_by_keys
from mql.kernels.itemsets.model import Baskets


@dataclass(frozen=True)
class Grouping:
    """How the rows of a long source are gathered, as SQL."""

    keys: Sequence[str]
    # A row's item, or if there are `several`, its list of items.
    value: str
    several: bool
    # What a row carries, if anything; and whether a row without it is left out.
    number: str
    needs_number: bool

    def query(self, rows: Piece, partition: Sequence[str]) -> Query:
        placed = " AND ".join(f"{value} IS NOT NULL" for value in [*self.keys, *[self.number] * self.needs_number])
        only, value = f" FILTER ({placed})" if self.needs_number else "", self.value
        gathered = [
            f"count(*) FILTER (NOT ({placed}))" if self.needs_number else f"if({placed}, 0, count(*))",
            "count(*)",
            f"list({self.number}){only}",
            f"list(coalesce(len({value}), 0)){only}",
        ]
        extras = ", ".join(f"{sql} AS {name}" for sql, name in zip(gathered, self.extras, strict=False))
        items = f"flatten(list({value}){only})" if self.several else f"list({value}){only}"
        grouped = ", ".join([*partition, *self.keys])
        return Query(f"(SELECT {grouped}, {extras}, {items} AS items FROM ", rows, f" GROUP BY {grouped})")

    @property
    def extras(self) -> list[str]:
        return ["left_out", "size", *["numbers"] * bool(self.number), *["sizes"] * bool(self.number and self.several)]


@dataclass(frozen=True)
class Gathering:
    # The aliases of the partition's keys, and of the columns to keep for each basket.
    partition: Sequence[str]
    kept: Sequence[str]
    # From `select_items`.
    items: str
    item_type: SqlType
    grouping: Grouping | None = None

    def read(self, workspace: Workspace, rows: Query) -> tuple[BasketData, int]:
        """The baskets, and how many rows were left out for a NULL."""
        if grouping := self.grouping:
            rows, extras = grouping.query(rows, self.partition), grouping.extras
            order = ", ".join(f"{key} ASC" for key in grouping.keys) if self.kept else ""
        else:
            (rows, order), extras = in_given_order(self.partition, rows), []
        select_list, first = ", ".join([*self.kept, *extras, self.items]), len(self.kept) + len(extras)
        partitions, found = read_by_keys(workspace.database, self.partition, select_list, rows, order)
        workspace.job.check_memory(found.table.nbytes, "mine fewer rows")
        starts, codes, vocabulary = encode(found.select(range(first, len(found.columns))).table, self.item_type)
        data = BasketData(Baskets.of(starts, codes), vocabulary, partitions, found.select(range(len(self.kept))))
        if not grouping:
            return data, 0

        left_out, sizes, *lists = found.table.columns[len(self.kept) : first]
        if lists:
            numbers, *repeats = (to_numpy(pc.list_flatten(column)) for column in lists)
            origins = np.repeat(np.arange(len(numbers)), repeats[0] if repeats else 1)
            data = replace(data, carried=numbers[origins], rows=origins)
        if not (lost := to_numpy(left_out)).any():
            return data, 0
        keep = lost < to_numpy(sizes)
        keys = data.keys.take(np.flatnonzero(keep)) if self.kept else data.keys
        return replace(data.where(keep), partitions=partitions.where(keep), keys=keys), int(lost.sum())

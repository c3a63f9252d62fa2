"""PARTITION BY over rows in shards: the partitions, and which of them each row is in."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import to_numpy
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import BIGINT, Column
from mql.kernels.job import Array
from mql.plan.context import Workspace
from mql.plan.partitions import Partitions, partition_numbers
from mql.plan.shards import Shards


class PartitionKeys(NamedTuple):
    """The keys are the last columns of each shard."""

    columns: Sequence[Column]
    partitions: Partitions

    @staticmethod
    def of(
        workspace: Workspace, shards: Shards, count: int, narrow: Callable[[pa.Table], pa.Table], size: int
    ) -> "PartitionKeys":
        """Of the rows that `narrow` leaves, which are `size` in all."""
        if not count:
            return PartitionKeys([], Partitions(NO_ROWS, [0, size]))
        columns = [Column(f"k{at}", kind) for at, (_, kind) in enumerate(shards.columns[-count:])]
        keys = ", ".join(name for name, _ in columns)

        def tally(site: Workspace, table: pa.Table) -> pa.Table:
            view = site.view(Rows.of(columns, narrow(table).columns[-count:]))
            return site.database.run(f"SELECT {keys}, count(*) AS n FROM ({view}) GROUP BY {keys}").table

        tallies = shards.fold("listing partitions", tally, lambda *both: pa.concat_tables(both))
        view = workspace.view(Rows([*columns, Column("n", BIGINT)], tallies))
        order = ", ".join(f"{name} ASC NULLS LAST" for name, _ in columns)
        found = workspace.database.run(f"SELECT {keys}, sum(n)::BIGINT FROM ({view}) GROUP BY {keys} ORDER BY {order}")
        bounds = np.append(0, np.cumsum(to_numpy(found.table.column(count)))).tolist()
        return PartitionKeys(columns, Partitions(found.select(range(count)), bounds))

    def numbers(self, site: Workspace, table: pa.Table) -> Array:
        """Each row's partition."""
        keys = range(table.num_columns - len(self.columns), table.num_columns)
        return partition_numbers(site, table.select(keys), Rows(self.columns, self.partitions.keys.table))


def rows_by_number(numbers: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1, append=-1)).tolist()
    return ((int(numbers[order[start]]), order[start:stop]) for start, stop in pairwise(starts))

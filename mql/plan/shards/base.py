"""What an operator can do with rows that it may never hold all at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import add
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, to_numpy
from mql.data.types import Column, SqlType
from mql.kernels.job import Array, Job
from mql.plan.context import Workspace

Summary = TypeVar("Summary")
Merge = Callable[[Summary, Summary], Summary]
Remake = Callable[[Workspace, pa.Table], tuple[pa.Table, Summary]]
Deal = Callable[[Workspace, pa.Table], Iterable[tuple[int, pa.Table]]]

# Larger shards would be no faster.
_MOST_ROOM = 1 << 28
# Kernels number places in 32 bits, which is enough for work of so many bytes.
_MOST_AT_ONCE = 1 << 36


class Shards(ABC):
    """Arrow tables of one schema, of which there is at least one. Any of them may be empty.

    `work` gets a shard and the workspace of the place where that lies, which may be another machine. So it must be
    free of side effects, and refer to nothing that cannot travel: no operator, context, job or database.
    """

    # The working memory that work on one shard may take. An executor's is not known, so there it is `shard_room`.
    room: float
    # Those of the selected rows. Shards made by `kept` have whatever `work` gave them.
    columns: Sequence[Column]
    # The rows in each shard; for shards grouped on Spark, only their number and their sum are right.
    sizes: Sequence[int]

    @abstractmethod
    def fold(self, stage: str, work: Callable[[Workspace, pa.Table], Summary], merge: Merge[Summary]) -> Summary:
        """One pass. The summaries may be merged in any order and in any place."""

    @abstractmethod
    def scan(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> list[Summary]:
        """One pass, for summaries that are small or belong to the result. They come in the shards' order."""

    @abstractmethod
    def kept(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple["Shards", Summary]:
        """One pass that also makes a new shard of each, in a form that suits later passes. `merge` runs here."""

    @abstractmethod
    def replaced(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple["Shards", Summary]:
        """As `kept`, but these shards are released, as early as can be."""

    @abstractmethod
    def pooled(
        self, stage: str, narrow: Callable[[pa.Table], pa.Table], work: Callable[[Workspace, pa.Table], Summary]
    ) -> Summary:
        """Work on all the shards as one, in their order, once `narrow` has made each so small that they fit."""

    @abstractmethod
    def regrouped(self, count: int) -> "Shards":
        """By the hash in the last column, which goes. There must be a row, and those of one hash keep their order."""

    @abstractmethod
    def rearranged(self, stage: str, deal: Deal, count: int) -> "Shards":
        """One pass, in which `deal` sends rows to new shards numbered below `count`. Some row must go somewhere."""

    @abstractmethod
    def only(self, numbers: range) -> "Shards":
        """Some of the shards that `rearranged` made. They are released with the rest."""

    @abstractmethod
    def release(self) -> None:
        """Free the disk before the statement ends. No pass may follow."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    def total(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> Summary:
        return self.fold(stage, work, add)

    def can_pool(self, working_bytes: float) -> bool:
        return working_bytes <= most_at_once(self.room)


def shard_room(job: Job) -> float:
    """The working memory to which new shards are cut."""
    return min(job.room, _MOST_ROOM)


def most_at_once(room: float) -> float:
    """The working memory up to which rows are taken as a whole."""
    return min(2 * room, _MOST_AT_ONCE)


def weight_of(columns: Sequence[Column]) -> str:
    """SQL for the bytes that a row takes in Arrow, with numbers counted as 8."""

    def weight(value: str, kind: SqlType, depth: int) -> str:
        if kind.is_list:
            if (inner := weight(f"e{depth}", kind.element, depth + 1)) == "8":
                return f"8 + 8 * coalesce(len({value}), 0)"
            return f"8 + coalesce(list_sum([{inner} FOR e{depth} IN {value}]), 0)"
        if kind.id in ("varchar", "blob") or kind.children:
            return f"8 + coalesce(strlen({value}::VARCHAR), 0)"
        return "8"

    weights = [weight(f"#{at}", kind, 0) for at, (_, kind) in enumerate(columns, 1)]
    # A sum as deep as the table is wide would pass DuckDB's limit on nesting.
    varying = [sql for sql in weights if sql != "8"]
    return f"{8 * weights.count('8')}" + f" + list_sum([{', '.join(varying)}])" * bool(varying)


def dealt(table: pa.Table, shards: int, salt: int) -> Iterator[tuple[int, pa.Table]]:
    """Each shard's rows by the hash in the last column, which goes. A row whose hash is NULL may go anywhere."""
    hashes, rows = table.columns[-1], table.remove_column(table.num_columns - 1)
    draws = to_numpy(hashes)
    if hashes.null_count:
        draws = np.where(to_numpy(hashes.is_valid()), draws, np.arange(len(table), dtype=np.uint64) + np.uint64(salt))
    # DuckDB will hash the keys again within each shard, and must not find their low bits alike.
    draws = (draws * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)
    return by_place(rows, draws, shards)


def by_place(rows: pa.Table, places: Array, shards: int) -> Iterator[tuple[int, pa.Table]]:
    """The rows for each shard, in their order. Those whose place is `shards` go nowhere."""
    places = places.astype(np.min_scalar_type(shards))
    rows, ends = rows.take(from_numpy(np.argsort(places, kind="stable"))), np.cumsum(np.bincount(places)).tolist()
    for shard, (start, end) in enumerate(zip([0, *ends], ends[:shards], strict=False)):
        if end > start:
            yield shard, rows.slice(start, end - start)

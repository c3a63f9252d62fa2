"""Dataset: what an operator can do with rows that it may never hold all at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import add
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import Column, SqlType
from mql.kernels.job import Array, Job

Summary = TypeVar("Summary")
Part = TypeVar("Part")
Merge = Callable[[Summary, Summary], Summary]
Remake = Callable[[Workspace, pa.Table], tuple[pa.Table, Summary]]
Deal = Callable[[Workspace, pa.Table], Iterable[tuple[int, pa.Table]]]

# Larger blocks would be no faster.
_MOST_CAPACITY = 1 << 28
# Kernels number places in 32 bits, which is enough for work of so many bytes.
_MOST_AT_ONCE = 1 << 36


class Dataset(ABC):
    """Rows in blocks: Arrow tables of one schema. There is at least one, and any of them may be empty.

    Rows that fit in memory are a single block. An operator makes passes over the blocks, and may ask how many there
    are or whether some work would fit, but never where they lie.

    `work` gets a block and the workspace of the place where that lies, which may be another machine. So it must be
    free of side effects, and refer to nothing that cannot travel: no operator, context, job or database.
    """

    # The working memory that work on one block may take. An executor's is not known, so there it is `block_capacity`.
    capacity: float
    # Whether the rows can be read here as one ordered stream, so that work may carry its state from block to block.
    can_stream = False

    @property
    @abstractmethod
    def columns(self) -> Sequence[Column]:
        """Those of the selected rows. Blocks made by `map_blocks` have whatever `work` gave them."""

    @property
    @abstractmethod
    def sizes(self) -> Sequence[int]:
        """The rows in each block; for blocks grouped on Spark, only their number and their sum are right."""

    @property
    def block_count(self) -> int:
        return len(self.sizes)

    def fold_query(self, stage: str, work: Callable[[Workspace, Query], Summary], merge: Merge[Summary]) -> Summary:
        """As `fold`, for work that is SQL: it gets each block as a subquery in brackets."""
        return self.fold(stage, _over_query(work, self.columns), merge)

    @abstractmethod
    def fold(self, stage: str, work: Callable[[Workspace, pa.Table], Summary], merge: Merge[Summary]) -> Summary:
        """One pass. The summaries may be merged in any order and in any place."""

    @abstractmethod
    def scan(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> list[Summary]:
        """One pass, for summaries that are small or belong to the result. They come in the blocks' order."""

    def scan_query(self, stage: str, work: Callable[[Workspace, Query], Summary]) -> list[Summary]:
        """As `scan`, for work that is SQL: it gets each block as a subquery in brackets."""
        return self.scan(stage, _over_query(work, self.columns))

    def stream(self, rows: int | None = None) -> Iterator[pa.Table]:
        """All rows in order, if `can_stream`: block by block, or so many `rows` at a time from a query not yet run."""
        raise TypeError("these blocks cannot be read as a stream")

    @abstractmethod
    def map_blocks(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple["Dataset", Summary]:
        """One pass that also makes a new block of each, in a form that suits later passes. `merge` runs here."""

    def replace_blocks(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple["Dataset", Summary]:
        """As `map_blocks`, but these blocks are released, as early as can be."""
        made = self.map_blocks(stage, work, merge)
        self.release()
        return made

    def replace_by_query(
        self, stage: str, work: Callable[[Workspace, Query], tuple[pa.Table, Summary]], merge: Merge[Summary]
    ) -> tuple["Dataset", Summary]:
        """As `replace_blocks`, for work that begins with SQL: it gets each block as a subquery in brackets."""
        return self.replace_blocks(stage, _over_query(work, self.columns), merge)

    def cached(self, decode: Callable[[Workspace, pa.Table], Part]) -> Callable[[Workspace, pa.Table], Part]:
        """For passes that each begin by decoding their block. A block that stays in memory is decoded only once."""
        return decode

    def each(self, stage: str, work: Callable[[Part], Summary], parts: Sequence[Part]) -> list[Summary]:
        """Work that makes passes of its own, once for each part: in turn, unless passes can run side by side."""
        return list(map(work, parts))

    @abstractmethod
    def coalesce(
        self, stage: str, narrow: Callable[[pa.Table], pa.Table], work: Callable[[Workspace, pa.Table], Summary]
    ) -> Summary:
        """Work on all the blocks as one, in their order, once `narrow` has made each so small that they fit."""

    @abstractmethod
    def repartition(self, count: int) -> "Dataset":
        """Into so many blocks, by the hash in the last column, which is dropped.

        There must be a row. Those of one hash keep their order.
        """

    @abstractmethod
    def shuffle(self, stage: str, deal: Deal, count: int) -> "Dataset":
        """One pass, in which `deal` sends rows to new blocks numbered below `count`. Some row must go somewhere."""

    @abstractmethod
    def only(self, numbers: range) -> "Dataset":
        """Some of the blocks that `shuffle` made. They are released with the rest."""

    @abstractmethod
    def release(self) -> None:
        """Free the disk before the statement ends. No pass may follow."""

    @property
    @abstractmethod
    def description(self) -> str:
        """Where the blocks lie, for EXPLAIN ANALYZE. Empty if that is in memory."""

    def total(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> Summary:
        return self.fold(stage, work, add)

    def can_coalesce(self, working_bytes: float) -> bool:
        return working_bytes <= most_at_once(self.capacity)


def _over_query(
    work: Callable[[Workspace, Query], Summary], columns: Sequence[Column]
) -> Callable[[Workspace, pa.Table], Summary]:
    return lambda site, block: work(site, Query(f"({site.view(Rows(columns, block))})"))


def block_capacity(job: Job) -> float:
    """The working memory to which new blocks are cut."""
    return min(job.capacity, _MOST_CAPACITY)


def most_at_once(capacity: float) -> float:
    """The working memory up to which rows are taken as a whole."""
    return min(2 * capacity, _MOST_AT_ONCE)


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
    return f"{8 * weights.count('8')}" + (f" + list_sum([{', '.join(varying)}])" if varying else "")


def dealt(table: pa.Table, blocks: int, salt: int) -> Iterator[tuple[int, pa.Table]]:
    """The rows for each block, by the hash in the last column, which is dropped. A NULL hash may go anywhere."""
    hashes, rows = table.columns[-1], table.remove_column(table.num_columns - 1)
    draws = to_numpy(hashes)
    if hashes.null_count:
        draws = np.where(to_numpy(hashes.is_valid()), draws, np.arange(len(table), dtype=np.uint64) + np.uint64(salt))
    # DuckDB will hash the keys again within each block, and must not find their low bits alike.
    draws = (draws * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) * np.uint64(blocks) >> np.uint64(32)
    return by_place(rows, draws, blocks)


def by_place(rows: pa.Table, places: Array, blocks: int) -> Iterator[tuple[int, pa.Table]]:
    """The rows for each block, in their order. Those whose place is `blocks` go nowhere."""
    places = places.astype(np.min_scalar_type(blocks))
    rows, ends = rows.take(from_numpy(np.argsort(places, kind="stable"))), np.cumsum(np.bincount(places)).tolist()
    for block, (start, end) in enumerate(zip([0, *ends], ends[:blocks], strict=False)):
        if end > start:
            yield block, rows.slice(start, end - start)

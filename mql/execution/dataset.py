"""Dataset: what an operator can do with rows that it may never hold all at once, and its simplest form, in memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, reduce
from operator import add
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import chained, from_numpy, to_numpy
from mql.data.plans import collated_columns
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import BIGINT, Column, SqlType
from mql.kernels.job import Array, Job

Summary = TypeVar("Summary")
Part = TypeVar("Part")
Site = TypeVar("Site")
Block = TypeVar("Block")
Merge = Callable[[Summary, Summary], Summary]
Remake = Callable[[Workspace, pa.Table], tuple[pa.Table, Summary]]
Deal = Callable[[Workspace, pa.Table], Iterable[tuple[int, pa.Table]]]

# Larger blocks would be no faster.
_MOST_CAPACITY = 1 << 28
# Kernels number places in 32 bits, which is enough for work of so many bytes.
_MOST_AT_ONCE = 1 << 36


class Dataset(ABC):
    """Rows in blocks: Arrow tables of one schema. There is at least one, and any of them may be empty.

    Rows that fit in memory are a single block. An operator makes passes over the blocks, and may ask what they can do
    or whether some work would fit, but never where they lie. The shortcuts that a single block allows are taken here.

    `work` gets a block and the workspace of the place where that lies, which may be another machine. So it must be
    free of side effects, and refer to nothing that cannot travel: no operator, context, job or database.
    """

    # The working memory that work on one block may take. An executor's is not known, so there it is `block_capacity`.
    capacity: float
    # Whether the rows can be read here as one ordered stream, so that work may carry its state from block to block.
    can_stream = False
    _workspace: Workspace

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

    def collect(
        self,
        stage: str,
        work: Callable[[Workspace, pa.Table], Sequence[pa.Array | pa.ChunkedArray]],
        keys: Sequence[SqlType],
    ) -> list[pa.ChunkedArray]:
        """The columns that `work` gives for the blocks, merged in the order of the first, which have the types `keys`.

        Those of each block must be in that order already. Ties keep the blocks' order.
        """
        arrays = list(map(chained, zip(*self.scan(stage, work), strict=True)))
        if self.block_count == 1:
            return arrays
        self._workspace.job.check_memory(2 * sum(array.nbytes for array in arrays), "read fewer rows")
        if not keys:
            return arrays
        # DuckDB sorts them, since the keys may have collations.
        numbered = Rows.of(
            [Column(f"c{at}", kind) for at, kind in enumerate([*keys, BIGINT])],
            [*arrays[: len(keys)], from_numpy(np.arange(len(arrays[0])))],
        )
        in_order = f"SELECT c{len(keys)} FROM (FROM ({self._workspace.view(numbered)}) ORDER BY ALL ASC)"
        order = self._workspace.database.run(in_order).table.column(0)
        return [array.take(order) for array in arrays]

    def as_table(self) -> pa.Table | None:
        """All the rows, if they can be had here without joining blocks."""
        return next(self.stream()) if self.can_stream and self.block_count == 1 else None

    def stream(self, rows: int | None = None) -> Iterator[pa.Table]:
        """All rows in order, if `can_stream`: block by block, or so many `rows` at a time from a query not yet run."""
        raise TypeError("these blocks cannot be read as a stream")

    @abstractmethod
    def map_blocks(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple["Dataset", Summary]:
        """One pass that also makes a new block of each, in a form that suits later passes."""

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

    def sort_or_survey(
        self, stage: str, sort: Callable[[Workspace, Query], tuple[pa.Table, Summary]], survey: Callable[[], Summary]
    ) -> tuple["Dataset", Summary]:
        """For finding groups of rows. A single block is replaced by what `sort` makes of it, as it is first read.

        Several blocks stay as they are, and `survey` makes passes over them to the same end.
        """
        if self.block_count == 1:
            return self.replace_by_query(stage, sort, lambda only, _: only)
        return self, survey()

    def map_regrouped(
        self,
        stage: str,
        prepare: Callable[[Workspace, pa.Table], pa.Table],
        homes: Callable[[pa.Table], Array],
        count: int,
        work: Remake[Summary],
        merge: Merge[Summary],
    ) -> tuple["Dataset", Summary]:
        """As `map_blocks` over the rows that `prepare` gives, for work that must see some of them together.

        `homes` gives each of those rows a number below `count`, and rows of one number will share a block.
        """
        if self.block_count == 1:
            return self.map_blocks(stage, lambda site, block: work(site, prepare(site, block)), merge)

        def deal(site: Workspace, block: pa.Table) -> Iterator[tuple[int, pa.Table]]:
            rows = prepare(site, block)
            return by_place(rows, homes(rows), count)

        return self.shuffle(stage, deal, count).replace_blocks(stage, work, merge)

    def cached(self, decode: Callable[[Site, Block], Part]) -> Callable[[Site, Block], Part]:
        """For passes that each begin by decoding their block. A block that stays in memory is decoded only once.

        What one cached function gives may be the block of another.
        """
        return decode

    def checkpoint(self, stage: str, save: Callable[[Workspace, pa.Table], pa.Table], replaces: bool) -> "Dataset":
        """New blocks, to which `save` has added what passes would work out again. `replaces` releases the old ones.

        Blocks in memory stay as they are, since `cached` remembers it for them.
        """
        remake = self.replace_blocks if replaces else self.map_blocks
        return remake(stage, lambda site, block: (save(site, block), 0), max)[0]

    def batch_size(self, ideal: int, bytes_each: float, fewest: int) -> int:
        """How many candidates a pass should count: as many as fit if it must fetch its blocks, and else the `ideal`."""
        return max(int(self.capacity / bytes_each), fewest)

    def each(
        self, stage: str, work: Callable[[Part], Summary], parts: Sequence[Part], working_bytes: float = math.inf
    ) -> list[Summary]:
        """Work that makes passes of its own, once for each part: in turn, unless passes can run side by side.

        They then do so if the parts are many, or if `working_bytes`, which is for all the parts at once, fits.
        """
        return list(map(work, parts))

    def run_passes(
        self, stage: str, work: Callable[[Job, "Dataset"], Summary], working_bytes: float = math.inf
    ) -> Summary:
        """Work that makes many passes. One block, or several that fit as one, is fetched only once for them all."""
        if self.block_count > 1 and working_bytes > most_at_once(self.capacity):
            return work(self._workspace.job, self)
        capacity = self.capacity

        def in_memory(site: Workspace, block: pa.Table) -> Summary:
            rows = MemoryDataset(site, [block])
            rows.capacity = capacity
            return work(site.job, rows)

        return self.coalesce(stage, in_memory)

    def can_coalesce(self, working_bytes: float) -> bool:
        """Whether work that needs so much memory can have all the rows at once. A single block has them already."""
        return self.block_count == 1 or working_bytes <= most_at_once(self.capacity)

    def coalesce(
        self,
        stage: str,
        work: Callable[[Workspace, pa.Table], Summary],
        narrow: Callable[[pa.Table], pa.Table] = lambda block: block,
    ) -> Summary:
        """Work on all the blocks as one, in their order.

        `narrow` drops from a block what `work` has no use for, so that they fit. A single block is given as it is.
        """
        if self.block_count == 1:
            return self.fold(stage, work, lambda only, _: only)
        return self._joined(stage, narrow, work)

    @abstractmethod
    def _joined(
        self, stage: str, narrow: Callable[[pa.Table], pa.Table], work: Callable[[Workspace, pa.Table], Summary]
    ) -> Summary:
        """`coalesce`, for several blocks."""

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
                # An array's type tells its length, so its values need not be read.
                return f"8 + 8 * {kind.size or f'coalesce(len({value}), 0)'}"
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


class MemoryDataset(Dataset):
    """A query is not run until its block is asked for, and `fold_query` leaves the rows to DuckDB altogether."""

    can_stream = True

    def __init__(self, workspace: Workspace, rows: Query | list[pa.Table], columns: Sequence[Column] = ()) -> None:
        self._workspace, self._rows, self.capacity = workspace, rows, workspace.job.capacity
        self._columns = columns

    @cached_property
    def columns(self) -> Sequence[Column]:
        return collated_columns(self._workspace, self._rows) if isinstance(self._rows, Query) else self._columns

    @property
    def sizes(self) -> Sequence[int]:
        return [len(block) for block in self._blocks]

    @property
    def block_count(self) -> int:
        return 1 if isinstance(self._rows, Query) else len(self._rows)

    @property
    def description(self) -> str:
        return ""

    def fold_query(self, stage: str, work: Callable[[Workspace, Query], Summary], merge: Merge[Summary]) -> Summary:
        if isinstance(self._rows, Query):
            return work(self._workspace, Query("(", self._rows, ")"))
        return super().fold_query(stage, work, merge)

    def fold(self, stage: str, work: Callable[[Workspace, pa.Table], Summary], merge: Merge[Summary]) -> Summary:
        return reduce(merge, self._each(work))

    def scan(self, stage: str, work: Callable[[Workspace, pa.Table], Summary]) -> list[Summary]:
        return list(self._each(work))

    def scan_query(self, stage: str, work: Callable[[Workspace, Query], Summary]) -> list[Summary]:
        if isinstance(self._rows, Query):
            return [self.fold_query(stage, work, lambda only, _: only)]
        return super().scan_query(stage, work)

    def stream(self, rows: int | None = None) -> Iterator[pa.Table]:
        if not (rows and isinstance(self._rows, Query)):
            yield from self._blocks
            return
        # Whatever stops the statement must find the stream closed, or the connection would stay busy.
        batches = self._workspace.enter_context(closing(self._workspace.database.stream(self._rows, rows=rows)))
        with closing(batches):
            yield from (pa.Table.from_batches([batch]) for batch in batches)

    def map_blocks(self, stage: str, work: Remake[Summary], merge: Merge[Summary]) -> tuple[Dataset, Summary]:
        blocks, summaries = zip(*self._each(work), strict=True)
        return MemoryDataset(self._workspace, list(blocks)), reduce(merge, summaries)

    def replace_by_query(
        self, stage: str, work: Callable[[Workspace, Query], tuple[pa.Table, Summary]], merge: Merge[Summary]
    ) -> tuple[Dataset, Summary]:
        if not isinstance(self._rows, Query):
            return super().replace_by_query(stage, work, merge)
        block, summary = self.fold_query(stage, work, lambda only, _: only)
        return MemoryDataset(self._workspace, [block]), summary

    def cached(self, decode: Callable[[Site, Block], Part]) -> Callable[[Site, Block], Part]:
        # Each block is kept beside its decoded form, so that its id cannot pass to another.
        known: dict[int, tuple[Block, Part]] = {}

        def decode_once(site: Site, block: Block) -> Part:
            if id(block) not in known:
                known[id(block)] = block, decode(site, block)
            return known[id(block)][1]

        return decode_once

    def checkpoint(self, stage: str, save: Callable[[Workspace, pa.Table], pa.Table], replaces: bool) -> Dataset:
        return self

    def batch_size(self, ideal: int, bytes_each: float, fewest: int) -> int:
        return ideal

    def each(
        self, stage: str, work: Callable[[Part], Summary], parts: Sequence[Part], working_bytes: float = math.inf
    ) -> list[Summary]:
        job, all_fit = self._workspace.job, working_bytes <= most_at_once(self.capacity)
        return job.map(stage, work, parts) if all_fit and len(parts) > 1 else job.each(stage, work, parts)

    def run_passes(
        self, stage: str, work: Callable[[Job, Dataset], Summary], working_bytes: float = math.inf
    ) -> Summary:
        return work(self._workspace.job, self)

    def _joined(
        self, stage: str, narrow: Callable[[pa.Table], pa.Table], work: Callable[[Workspace, pa.Table], Summary]
    ) -> Summary:
        return work(self._workspace, pa.concat_tables(map(narrow, self._blocks)))

    def repartition(self, count: int) -> Dataset:
        made = self.shuffle("regrouping rows", lambda _, block: dealt(block, count, 0), count)
        return MemoryDataset(self._workspace, made._blocks, self.columns)

    def shuffle(self, stage: str, deal: Deal, count: int) -> "MemoryDataset":
        pieces: list[list[pa.Table]] = [[] for _ in range(count)]
        for block in self._blocks:
            for number, rows in deal(self._workspace, block):
                pieces[number].append(rows)
        no_rows = next(own[0] for own in pieces if own).slice(0, 0)
        return MemoryDataset(self._workspace, [pa.concat_tables(own or [no_rows]) for own in pieces])

    def only(self, numbers: range) -> Dataset:
        return MemoryDataset(self._workspace, self._blocks[numbers.start : numbers.stop], self._columns)

    def release(self) -> None:
        self._rows = []
        vars(self).pop("_blocks", None)

    @cached_property
    def _blocks(self) -> list[pa.Table]:
        return [self._workspace.database.run(self._rows).table] if isinstance(self._rows, Query) else self._rows

    def _each(self, work: Callable[[Workspace, pa.Table], Summary]) -> Iterator[Summary]:
        return (work(self._workspace, block) for block in self._blocks)

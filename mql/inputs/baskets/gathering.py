"""From the rows of a long or a list source to baskets.

Each block of rows is gathered by itself, with codes of its own for items and partitions. If joining the vocabularies,
or adding a hierarchy's categories, changes those, one more pass recodes the blocks.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy, whole
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import Column, SqlType
from mql.errors import Error, Span
from mql.execution.dataset import Block, Dataset
from mql.inputs.baskets.dataset import PARTITION, BasketBlock, BasketDataset
from mql.inputs.baskets.hierarchy import Generalisation
from mql.inputs.baskets.items import ItemVocabulary, encode
from mql.inputs.partitions import Partitions, partition_numbers, read_by_keys
from mql.inputs.ranking import rank_rows
from mql.kernels.itemsets.model import UNBOUNDED, Baskets, ItemCounts
from mql.kernels.job import Array, check_memory

_CHUNK_ROWS = 1 << 14
_STAGE = "gathering baskets"


class Check(NamedTuple):
    """SQL that is true of a basket that cannot be mined, and the error that it gets."""

    fails: str
    message: str
    hint: str
    span: Span


@dataclass(frozen=True)
class BasketGrouping:
    """How the rows of a long source are gathered, as SQL."""

    keys: Sequence[str]
    # A row's item, or if there are `several`, its list of items.
    value: str
    several: bool
    # What a row must have not to be left out: its keys, and perhaps its time.
    needed: Sequence[str]

    @property
    def is_placed(self) -> str:
        return " AND ".join(f"{value} IS NOT NULL" for value in self.needed)

    @property
    def left_out(self) -> str:
        """How many of a group's rows are."""
        return f"count(*) FILTER (NOT ({self.is_placed}))" if self._needs_more else f"if({self.is_placed}, 0, count(*))"

    def listed(self, value: str, is_list: bool = False) -> str:
        """The values of a group's rows, or the elements of their lists."""
        values = f"list({value}) FILTER ({self.is_placed})" if self._needs_more else f"list({value})"
        return f"flatten({values})" if is_list else values

    @property
    def _needs_more(self) -> bool:
        return len(self.needed) > len(self.keys)


class Gathered(NamedTuple):
    """The baskets of one block of rows, sorted by partition."""

    block: BasketBlock
    vocabulary: ItemVocabulary
    partitions: Partitions
    # The rows that were left out for a NULL.
    left_out: int = 0


@dataclass(frozen=True)
class Gathering:
    # The aliases of the partition's keys, of the columns to keep for each basket, and of its traits.
    partition: Sequence[str]
    kept: Sequence[str]
    traits: Sequence[str]
    # From `as_items`.
    items: str
    item_type: SqlType
    grouping: BasketGrouping | None = None
    # SQL for what a row carries, if anything: a number or, if `is_parallel`, a list with one for each of its items.
    number: str = ""
    is_parallel: bool = False
    checks: Sequence[Check] = ()

    def read(self, workspace: Workspace, rows: Query) -> Gathered:
        extras = self._extras()
        named = [f"{sql} AS {name}" for name, sql in extras.items()]
        if grouping := self.grouping:
            keys, items = (
                ", ".join([*self.partition, *grouping.keys]),
                grouping.listed(grouping.value, grouping.several),
            )
            gathered = ", ".join([keys, *(f"min({name}) AS {name}" for name in self.traits), *named])
            rows = Query(f"(SELECT {gathered}, {items} AS items FROM ", rows, f" GROUP BY {keys})")
        order = ", ".join(f"{key} ASC" for key in grouping.keys) if grouping and self.kept else ""
        select_list = ", ".join([*self.kept, *self.traits, *(extras if grouping else named), self.items])
        first_trait, first_extra, first = accumulate(map(len, (self.kept, self.traits, extras)))
        # INTEGER items that come in one chunk can be their own codes, with no copy.
        chunk_rows = _CHUNK_ROWS if self.item_type.id == "bigint" and not grouping else 0
        partitions, found = read_by_keys(workspace, self.partition, select_list, rows, order, chunk_rows)
        workspace.job.check_memory(found.table.nbytes, "mine fewer rows")
        columns = found.table.columns
        extra = dict(zip(extras, columns[first_extra:first], strict=True))
        for at, (_, message, hint, span) in enumerate(self.checks):
            if pc.any(extra[f"fails{at}"]).as_py():
                raise Error(message, hint, span, code="bad_value")

        starts, codes, vocabulary = encode(
            workspace.job, found.select(range(first, len(columns))).table, self.item_type
        )
        traits = columns[first_trait:first_extra]
        block = BasketBlock(Baskets.of(starts, codes), len(vocabulary), columns[:first_trait], traits=traits)
        if self.number and (grouping or self.is_parallel):
            lists = (to_numpy(pc.list_flatten(extra[name])) for name in ("numbers", "sizes") if name in extra)
            block = block.carrying(*lists)
        elif self.number:
            block = block.carrying(to_numpy(extra["numbers"]), np.diff(starts))
        if not grouping or not (lost := to_numpy(extra["left_out"])).any():
            return Gathered(block, vocabulary, partitions)
        keep = lost < to_numpy(extra["size"])
        return Gathered(block.where(keep), vocabulary, partitions.where(keep), int(lost.sum()))

    def _extras(self) -> dict[str, str]:
        """SQL for what else is read of each basket, by name."""
        extras, grouping = {f"fails{at}": check.fails for at, check in enumerate(self.checks)}, self.grouping
        if grouping:
            extras |= {"left_out": grouping.left_out, "size": "count(*)"}
        if self.number:
            extras["numbers"] = grouping.listed(self.number, self.is_parallel) if grouping else self.number
        if self.number and grouping and grouping.several and not self.is_parallel:
            extras["sizes"] = grouping.listed(f"coalesce(len({grouping.value}), 0)")
        return extras


# It is told the items of all the blocks and the rows left out. It gives the hierarchy over those items, if any.
Review = Callable[[ItemVocabulary, int], Generalisation | None]


def admit_baskets(count: int) -> None:
    if count > UNBOUNDED:
        raise Error(f"there are more than {UNBOUNDED:,} baskets", "mine some of them, with WHERE", code="limit")


class _Summary(NamedTuple):
    """Of some gathered blocks."""

    vocabulary: ItemVocabulary
    left_out: int
    # Each block's own.
    partitions: list[Partitions]
    # These hold only as long as the codes do, so a merge drops them.
    entries: Array | None = None
    item_counts: ItemCounts | None = None


def gather(
    workspace: Workspace,
    rows: Dataset,
    read: Gathering | Callable[[Workspace, pa.Table], Gathered],
    review: Review,
    count_items: bool,
    order_by: Collection[str] = (),
) -> BasketDataset:
    """With `count_items`, the same passes also count the items. `order_by` names the keys that order the baskets."""
    merge = partial(_merged, workspace.job.memory_limit)
    if isinstance(read, Gathering):
        blocks, own = rows.replace_by_query(_STAGE, partial(_in_own_codes, read.read, count_items), merge)
    else:
        blocks, own = rows.replace_blocks(_STAGE, partial(_in_own_codes, read, count_items), merge)
    admit_baskets(sum(blocks.sizes))
    vocabulary, generalisation = own.vocabulary, review(own.vocabulary, own.left_out)
    if own.entries is not None and not generalisation:
        return BasketDataset(workspace, blocks, vocabulary, own.partitions[0], own.entries, own_counts=own.item_counts)

    keys = _distinct_keys(workspace, own.partitions, rows)
    recode = partial(_in_common_codes, vocabulary, keys, generalisation)
    blocks, (sizes, entries, counts) = blocks.replace_blocks("coding items", recode, lambda *both: (*map(add, *both),))
    return BasketDataset(
        workspace,
        blocks,
        generalisation.vocabulary if generalisation else vocabulary,
        Partitions(keys, [0, *np.cumsum(sizes).tolist()]),
        entries,
        generalisation.conflicts if generalisation else None,
        order_by=[column for column in rows.columns if column.name in order_by] if order_by else (),
        known_counts=None if keys.columns else counts,
    )


def _in_own_codes(
    read: Callable[[Workspace, Block], Gathered], count_items: bool, site: Workspace, rows: Block
) -> tuple[pa.Table, _Summary]:
    """The block's last row keeps what its codes stand for."""
    block, vocabulary, partitions, left_out = read(site, rows)
    codebook = {"codebook": vocabulary.keys} | {
        f"part{at}": key for at, key in enumerate(partitions.keys.table.columns)
    }
    columns = {name: _in_last_row(whole(values), block.size) for name, values in codebook.items()}
    if partitions.keys.columns:
        columns[PARTITION] = from_numpy(np.repeat(np.arange(len(partitions.keys)), np.diff(partitions.bounds)))
    entries = np.diff(block.baskets.starts[partitions.bounds])
    counts = block.count_items(site.job) if count_items else None
    return block.as_table(**columns), _Summary(vocabulary, left_out, [partitions], entries, counts)


def _in_last_row(values: pa.Array, size: int) -> pa.Array:
    offsets = np.zeros(size + 1, np.int64)
    offsets[1:][-1:] = len(values)
    return pa.LargeListArray.from_arrays(from_numpy(offsets), values)


def _merged(memory_limit: float, first: _Summary, second: _Summary) -> _Summary:
    vocabulary = first.vocabulary.union(second.vocabulary)
    check_memory(8 * vocabulary.keys.nbytes, memory_limit, "leave out the rarest items with WHERE")
    return _Summary(vocabulary, first.left_out + second.left_out, first.partitions + second.partitions)


def _distinct_keys(workspace: Workspace, partitions: Sequence[Partitions], rows: Dataset) -> Rows:
    """With the types that they have in the rows, since those of the blocks' own keys lack their collations."""
    columns = [Column(name, dict(rows.columns)[name]) for name, _ in partitions[0].keys.columns]
    return rank_rows(workspace, Rows(columns, pa.concat_tables([own.keys.table for own in partitions]))).keys


def _in_common_codes(
    vocabulary: ItemVocabulary, keys: Rows, generalisation: Generalisation | None, site: Workspace, table: pa.Table
) -> tuple[pa.Table, tuple[Array, ...]]:
    """The summary has the number of baskets and of entries in each partition, and each item's count."""
    block = BasketBlock.from_table(table, len(vocabulary))
    starts, own_codes = block.baskets
    codes = vocabulary.recoding(pc.list_flatten(table["codebook"]))[own_codes]
    block, numbers, leading = block._replace(baskets=Baskets.of(starts, codes)), np.zeros(block.size, np.int64), {}
    if keys.columns:
        own_keys = pa.table({f"part{at}": pc.list_flatten(table[f"part{at}"]) for at in range(len(keys.columns))})
        numbers[:] = partition_numbers(site, own_keys, keys)[block.partitions]
        leading[PARTITION] = from_numpy(numbers)
    block = block.with_ancestors(site.job, generalisation) if generalisation else block
    sizes, entries = (
        np.bincount(numbers, weights, len(keys) if keys.columns else 1).astype(np.int64)
        for weights in (None, np.diff(block.baskets.starts))
    )
    return block.as_table(**leading).combine_chunks(), (sizes, entries, block.count_items(site.job).counts)

"""From the rows of a long or a list source to baskets.

Each block of rows is gathered by itself, in item codes of its own. If there are several blocks, their vocabularies
and partitions are then joined, and one more pass gives them common codes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy, whole
from mql.data.query import Piece, Query
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import SqlType
from mql.errors import Error
from mql.execution.dataset import Dataset
from mql.inputs.baskets.dataset import PARTITION, BasketBlock, BasketDataset
from mql.inputs.baskets.hierarchy import Generalisation
from mql.inputs.baskets.items import ItemVocabulary, encode
from mql.inputs.partitions import Partitions, in_given_order, partition_numbers, read_by_keys
from mql.kernels.itemsets.model import UNBOUNDED, Baskets, ItemCounts
from mql.kernels.job import Array, check_memory

_CHUNK_ROWS = 1 << 14


@dataclass(frozen=True)
class BasketGrouping:
    """How the rows of a long source are gathered, as SQL."""

    keys: Sequence[str]
    # A row's item, or if there are `several`, its list of items.
    value: str
    several: bool
    # What a row carries, if anything; and whether a row without it is left out.
    number: str
    needs_number: bool

    def query(self, rows: Piece, partition: Sequence[str]) -> Query:
        needed = [*self.keys, self.number] if self.needs_number else self.keys
        placed = " AND ".join(f"{value} IS NOT NULL" for value in needed)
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
        """The columns that `query` gives between the keys and the items."""
        if not self.number:
            return ["left_out", "size"]
        return ["left_out", "size", "numbers", "sizes"] if self.several else ["left_out", "size", "numbers"]


class Gathered(NamedTuple):
    """What is known of some baskets once they are gathered."""

    vocabulary: ItemVocabulary
    partitions: Partitions
    # The rows that were left out for a NULL.
    left_out: int = 0


@dataclass(frozen=True)
class Gathering:
    # The aliases of the partition's keys, and of the columns to keep for each basket.
    partition: Sequence[str]
    kept: Sequence[str]
    # From `as_items`.
    items: str
    item_type: SqlType
    grouping: BasketGrouping | None = None

    def read(self, workspace: Workspace, rows: Query) -> tuple[BasketBlock, Gathered]:
        """The baskets of one block of rows, sorted by partition."""
        if grouping := self.grouping:
            rows, extras = grouping.query(rows, self.partition), grouping.extras
            order = ", ".join(f"{key} ASC" for key in grouping.keys) if self.kept else ""
        else:
            (rows, order), extras = in_given_order(self.partition, rows), []
        select_list, first = ", ".join([*self.kept, *extras, self.items]), len(self.kept) + len(extras)
        # INTEGER items that come in one chunk can be their own codes, with no copy.
        chunk_rows = _CHUNK_ROWS if self.item_type.id == "bigint" and not grouping else 0
        partitions, found = read_by_keys(workspace.database, self.partition, select_list, rows, order, chunk_rows)
        workspace.job.check_memory(found.table.nbytes, "mine fewer rows")
        starts, codes, vocabulary = encode(
            workspace.job, found.select(range(first, len(found.columns))).table, self.item_type
        )
        block = BasketBlock(Baskets.of(starts, codes), len(vocabulary), found.table.columns[: len(self.kept)])
        if not grouping:
            return block, Gathered(vocabulary, partitions)

        left_out, sizes, *lists = found.table.columns[len(self.kept) : first]
        if lists:
            numbers, *repeats = (to_numpy(pc.list_flatten(column)) for column in lists)
            origins = np.repeat(np.arange(len(numbers)), repeats[0]) if repeats else np.arange(len(numbers))
            block = block._replace(carried=numbers[origins] if repeats else numbers, rows=origins)
        if not (lost := to_numpy(left_out)).any():
            return block, Gathered(vocabulary, partitions)
        keep = lost < to_numpy(sizes)
        return block.where(keep), Gathered(vocabulary, partitions.where(keep), int(lost.sum()))


# It is told the items of all the blocks and the rows left out. It gives the hierarchy over those items, if any.
Review = Callable[[ItemVocabulary, int], Generalisation | None]


def admit_baskets(count: int) -> None:
    if count > UNBOUNDED:
        raise Error(f"there are more than {UNBOUNDED:,} baskets", "mine some of them, with WHERE")


def gather_at_once(
    workspace: Workspace,
    rows: Dataset,
    read: Callable[[Workspace, Query], tuple[BasketBlock, Gathered]],
    review: Review,
    count_items: bool,
) -> BasketDataset:
    """A single block's own codes are final. With `count_items`, the same pass also counts the items."""

    def gather(site: Workspace, query: Query) -> tuple[pa.Table, tuple[Gathered, Array, ItemCounts | None]]:
        block, gathered = read(site, query)
        table, entries = _with_partitions(block, gathered.partitions)
        return table, (gathered, entries, block.count_items(site.job) if count_items else None)

    blocks, (gathered, entries, counts) = rows.replace_by_query("gathering baskets", gather, lambda only, _: only)
    vocabulary, partitions, left_out = gathered
    if not (generalisation := review(vocabulary, left_out)):
        return BasketDataset(workspace, blocks, vocabulary, partitions, entries, item_counts=counts)

    def generalise(site: Workspace, table: pa.Table) -> tuple[pa.Table, Array]:
        block = BasketBlock.from_table(table, len(vocabulary))
        return _with_partitions(block.with_ancestors(site.job, generalisation), partitions)

    blocks, entries = blocks.replace_blocks("adding categories", generalise, add)
    return BasketDataset(workspace, blocks, generalisation.vocabulary, partitions, entries, generalisation.conflicts)


def gather_blocks(workspace: Workspace, rows: Dataset, gathering: Gathering, review: Review) -> BasketDataset:
    by_alias = {column.name: column for column in rows.columns}
    blocks, (own_keys, left_out) = rows.replace_by_query(
        "gathering baskets", partial(_in_own_codes, gathering), lambda a, b: (a[0] + b[0], a[1] + b[1])
    )
    admit_baskets(sum(blocks.sizes))
    vocabulary = _common_vocabulary(blocks, gathering.item_type, workspace.job.memory_limit)
    keys = NO_ROWS
    if columns := [by_alias[alias] for alias in gathering.partition]:
        seen = f"({workspace.view(Rows(columns, pa.concat_tables(own_keys)))})"
        keys = Rows(columns, read_by_keys(workspace.database, gathering.partition, "true", seen)[0].keys.table)
    generalisation, count = review(vocabulary, left_out), len(keys) if columns else 1

    def recode(site: Workspace, table: pa.Table) -> tuple[pa.Table, Array]:
        lists = whole(table["items"])
        codes = vocabulary.recoding(lists.values.dictionary.field("keys"))[to_numpy(lists.values.indices, -1)]
        recoded = table.set_column(0, "items", pa.LargeListArray.from_arrays(lists.offsets, from_numpy(codes)))
        block = BasketBlock.from_table(recoded, len(vocabulary))
        block = block.with_ancestors(site.job, generalisation) if generalisation else block
        numbers = partition_numbers(site, table.select([f"part{at}" for at in range(len(columns))]), keys)
        totals = [np.bincount(numbers, weights, count) for weights in (None, np.diff(block.baskets.starts))]
        leading = {PARTITION: from_numpy(numbers.astype(np.int64))} if columns else {}
        return block.as_table(**leading).combine_chunks(), np.array(totals, np.int64)

    blocks, (sizes, entries) = blocks.replace_blocks("coding items", recode, add)
    return BasketDataset(
        workspace,
        blocks,
        generalisation.vocabulary if generalisation else vocabulary,
        Partitions(keys, [0, *np.cumsum(sizes).tolist()]),
        entries,
        generalisation.conflicts if generalisation else None,
        order_by=[by_alias[alias] for alias in gathering.kept] if gathering.grouping else (),
    )


def _with_partitions(block: BasketBlock, partitions: Partitions) -> tuple[pa.Table, Array]:
    """The only block as a table, and the number of entries in each partition."""
    sizes, entries = np.diff(partitions.bounds), np.diff(block.baskets.starts[partitions.bounds])
    leading = {PARTITION: from_numpy(np.repeat(np.arange(len(sizes)), sizes))} if partitions.keys.columns else {}
    return block.as_table(**leading), entries


def _in_own_codes(gathering: Gathering, site: Workspace, rows: Query) -> tuple[pa.Table, tuple[list[pa.Table], int]]:
    """The block keeps its vocabulary as the dictionary of its items. The summary has its partitions' keys."""
    block, (vocabulary, partitions, left_out) = gathering.read(site, rows)
    codes, known = block.baskets.items, [vocabulary.values, vocabulary.keys]
    items = pa.DictionaryArray.from_arrays(
        from_numpy(codes, codes >= 0), pa.StructArray.from_arrays(known, ["values", "keys"])
    )
    leading = {f"part{at}": keys for at, keys in enumerate(partitions.lead(np.diff(partitions.bounds).tolist()))}
    # In one chunk, so that the dictionary is stored once.
    table = block.as_table(items=block.by_basket(items), **leading).combine_chunks()
    return table, ([partitions.keys.table], left_out)


def _common_vocabulary(blocks: Dataset, kind: SqlType, memory_limit: float) -> ItemVocabulary:
    """A pass of its own, since `replace_by_query` would bring every block's vocabulary to Spark's driver at once."""

    def own(_: Workspace, table: pa.Table) -> ItemVocabulary:
        return ItemVocabulary(kind, *whole(table["items"]).values.dictionary.flatten())

    def merge(first: ItemVocabulary, second: ItemVocabulary) -> ItemVocabulary:
        both = first.union(second)
        check_memory(8 * both.keys.nbytes, memory_limit, "leave out the rarest items with WHERE")
        return both

    return blocks.fold("listing items", own, merge)

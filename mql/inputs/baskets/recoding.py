"""From shards of rows to shards of baskets. Each is gathered by itself, and then recoded by what all of them hold."""

from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, list_array, to_numpy, whole
from mql.data.query import Query
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import SqlType
from mql.errors import Error
from mql.execution.dataset import Dataset
from mql.inputs.baskets.data import BasketData
from mql.inputs.baskets.gathering import Gathering
from mql.inputs.baskets.hierarchy import Generalising
from mql.inputs.baskets.items import Vocabulary
from mql.inputs.baskets.sharded import PARTITION, BasketShards, Unpacking
from mql.inputs.partitions import Partitions, partition_numbers, read_by_keys
from mql.kernels.itemsets.model import UNBOUNDED
from mql.kernels.job import Array, check_memory


class _Seen(NamedTuple):
    partition_keys: list[pa.Table]
    left_out: int

    def merged(self, other: "_Seen") -> "_Seen":
        return _Seen(self.partition_keys + other.partition_keys, self.left_out + other.left_out)


def admit_baskets(count: int) -> None:
    if count > UNBOUNDED:
        raise Error(f"there are more than {UNBOUNDED:,} baskets", "mine some of them, with WHERE")


def in_one_shard(workspace: Workspace, rows: Dataset, gathering: Gathering) -> tuple[BasketShards, int]:
    """The baskets of a single shard without partitions, and the rows left out. It saves Spark three passes."""
    columns = rows.columns

    def gather(site: Workspace, shard: pa.Table) -> tuple[pa.Table, tuple[Vocabulary, Array, int, int]]:
        from mql.kernels.itemsets.index import take_census

        data, left_out = gathering.read(site, Query(f"({site.view(Rows(columns, shard))})"))
        counts = take_census(site.job, data.baskets, len(data.vocabulary)).counts
        table = _packed(data, from_numpy(data.baskets.items), {PARTITION: from_numpy(np.zeros(data.size, np.int64))})
        return table, (data.vocabulary, counts, len(data.baskets.items), left_out)

    shards, (vocabulary, counts, entries, left_out) = rows.replaced("gathering baskets", gather, lambda only, _: only)
    by_alias = {column.name: column for column in columns}
    unpacking = Unpacking(vocabulary, None, [by_alias[alias] for alias in gathering.kept])
    partitions, is_keyed = Partitions(NO_ROWS, [0, sum(shards.sizes)]), bool(gathering.grouping)
    return BasketShards(workspace, shards, unpacking, partitions, np.array([entries]), is_keyed, counts), left_out


class Gathered:
    """The baskets of every shard, each shard in codes of its own."""

    def __init__(self, workspace: Workspace, rows: Dataset, gathering: Gathering) -> None:
        self._workspace, self._gathering, columns = workspace, gathering, rows.columns
        by_alias = {column.name: column for column in columns}
        self._partition_columns = [by_alias[alias] for alias in gathering.partition]
        self._key_columns = [by_alias[alias] for alias in gathering.kept]

        def gather(site: Workspace, shard: pa.Table) -> tuple[pa.Table, _Seen]:
            data, left_out = gathering.read(site, Query(f"({site.view(Rows(columns, shard))})"))
            codes, sizes = data.baskets.items, np.diff(data.partitions.bounds).tolist()
            known = pa.StructArray.from_arrays([data.vocabulary.values, data.vocabulary.keys], ["values", "keys"])
            items = pa.DictionaryArray.from_arrays(from_numpy(codes, codes >= 0), known)
            leading = {f"part{at}": keys for at, keys in enumerate(data.partitions.lead(sizes))}
            return _packed(data, items, leading), _Seen([data.partitions.keys.table], left_out)

        self._shards, (self._keys, self.left_out) = rows.replaced("gathering baskets", gather, _Seen.merged)
        admit_baskets(sum(self._shards.sizes))
        self.vocabulary = _common_vocabulary(self._shards, gathering.item_type, workspace.job.memory_limit)

    def recoded(self, generalising: Generalising | None) -> BasketShards:
        own, key_columns, keys = self.vocabulary, self._key_columns, self._partition_keys()
        unpacking, count = Unpacking(own, None, key_columns), len(keys) if keys.columns else 1

        def recode(site: Workspace, shard: pa.Table) -> tuple[pa.Table, Array]:
            lists = whole(shard["items"])
            places = own.recoding(lists.values.dictionary.field("keys"))
            codes = list_array(to_numpy(lists.offsets), places[to_numpy(lists.values.indices, -1)])
            data = unpacking.baskets_of(shard.set_column(0, "items", codes))
            data = data.with_ancestors(site.job, generalising) if generalising else data
            numbers = partition_numbers(site, shard.select([f"part{at}" for at in range(len(keys.columns))]), keys)
            totals = [np.bincount(numbers, weights, count) for weights in (None, np.diff(data.baskets.starts))]
            table = _packed(data, from_numpy(data.baskets.items), {PARTITION: from_numpy(numbers.astype(np.int64))})
            return table, np.array(totals, np.int64)

        shards, (sizes, entries) = self._shards.replaced("coding items", recode, add)
        if generalising:
            unpacking = Unpacking(generalising.vocabulary, generalising.conflicts, key_columns)
        partitions = Partitions(keys, [0, *np.cumsum(sizes).tolist()])
        return BasketShards(self._workspace, shards, unpacking, partitions, entries, bool(self._gathering.grouping))

    def _partition_keys(self) -> Rows:
        if not self._partition_columns:
            return NO_ROWS
        seen = f"({self._workspace.view(Rows(self._partition_columns, pa.concat_tables(self._keys)))})"
        partitions, _ = read_by_keys(self._workspace.database, self._gathering.partition, "true", seen)
        return Rows(self._partition_columns, partitions.keys.table)


def _common_vocabulary(shards: Dataset, kind: SqlType, memory_limit: float) -> Vocabulary:
    """A pass of its own, since `kept` would bring every shard's vocabulary to Spark's driver at once."""

    def own(_: Workspace, shard: pa.Table) -> Vocabulary:
        return Vocabulary(kind, *whole(shard["items"]).values.dictionary.flatten())

    def merge(first: Vocabulary, second: Vocabulary) -> Vocabulary:
        both = first.union(second)
        check_memory(8 * both.keys.nbytes, memory_limit, "leave out the rarest items with WHERE")
        return both

    return shards.fold("listing items", own, merge)


def _packed(data: BasketData, items: pa.Array, more: dict[str, pa.Array]) -> pa.Table:
    entries = {"items": items, "carried": data.carried, "rows": data.rows}
    lists = {name: list_array(data.baskets.starts, values) for name, values in entries.items() if values is not None}
    return pa.table(lists | {f"key{at}": whole(keys) for at, keys in enumerate(data.keys.table.columns)} | more)

"""Baskets in shards. Each shard is gathered by itself, and then recoded by what all of them hold."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, list_array, to_numpy, whole
from mql.data.query import Query
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import BIGINT, Column
from mql.errors import Error
from mql.kernels.itemsets.model import UNBOUNDED, Baskets
from mql.kernels.job import Array, Job
from mql.kernels.links import Links
from mql.plan.baskets.data import BasketData, Listing
from mql.plan.baskets.gathering import Gathering
from mql.plan.baskets.hierarchy import Generalising
from mql.plan.context import Workspace
from mql.plan.items import Vocabulary
from mql.plan.partitions import Partitions, chained, read_by_keys
from mql.plan.shards.base import Merge, Shards, Summary

_PARTITION = "partition"


@dataclass(frozen=True)
class _Unpacking:
    """From a shard to its baskets. A shard has a row for each, in the order of their partitions."""

    vocabulary: Vocabulary
    conflicts: Links | None
    key_columns: Sequence[Column]
    partition: int | None = None
    required: frozenset[int] = frozenset()
    fewest_entries: int = 0

    def rows_of(self, shard: pa.Table) -> pa.Table:
        if self.partition is None:
            return shard
        first, last = np.searchsorted(to_numpy(shard[_PARTITION]), [self.partition, self.partition + 1]).tolist()
        return shard.slice(first, last - first)

    def baskets_of(self, shard: pa.Table) -> BasketData:
        rows = self.rows_of(shard)
        starts = np.append(0, np.cumsum(to_numpy(pc.list_value_length(rows["items"])), dtype=np.int64))
        items, carried, origins = (
            to_numpy(pc.list_flatten(rows[name])) if name in rows.column_names else None
            for name in ("items", "carried", "rows")
        )
        assert items is not None
        keys = Rows.of(self.key_columns, [rows[f"key{at}"] for at in range(len(self.key_columns))])
        partitions = Partitions(NO_ROWS, [0, len(rows)])
        data = BasketData(
            Baskets.of(starts, items), self.vocabulary, partitions, keys, carried, origins, self.conflicts
        )
        return data.having(self.required, self.fewest_entries) if self.required or self.fewest_entries else data


@dataclass(frozen=True)
class BasketShards:
    workspace: Workspace
    shards: Shards
    unpacking: _Unpacking
    partitions: Partitions
    # The entries of each partition's baskets.
    entries: Array
    # Whether baskets are in the order of their keys, and not in that of the shards.
    is_keyed: bool

    @property
    def vocabulary(self) -> Vocabulary:
        return self.unpacking.vocabulary

    @property
    def conflicts(self) -> Links | None:
        return self.unpacking.conflicts

    @property
    def size(self) -> int:
        """Before `having`, if that has been applied."""
        return self.partitions.bounds[-1]

    @property
    def count(self) -> int:
        return len(self.shards.sizes)

    def split(self) -> list["BasketShards"]:
        if not self.partitions.keys.columns:
            return [self]
        return [
            replace(
                self,
                unpacking=replace(self.unpacking, partition=number),
                partitions=Partitions(NO_ROWS, [0, part.stop - part.start]),
                entries=self.entries[number : number + 1],
            )
            for number, part in enumerate(self.partitions.slices)
        ]

    def having(self, items: Collection[int], entries: int = 0) -> "BasketShards":
        required, fewest = self.unpacking.required.union(items), max(self.unpacking.fewest_entries, entries)
        return replace(self, unpacking=replace(self.unpacking, required=required, fewest_entries=fewest))

    def fold(self, job: Job, stage: str, work: Callable[[Job, BasketData], Summary], merge: Merge[Summary]) -> Summary:
        baskets_of = self.unpacking.baskets_of
        return self.shards.fold(stage, lambda site, shard: work(site.job, baskets_of(shard)), merge)

    def pooled(self, stage: str, work: Callable[[Job, BasketData], Summary], only: Array | None = None) -> Summary:
        """Work on all the baskets at once. With `only`, they hold no items but those, and carry nothing."""
        unpacking = self.unpacking

        def narrow(shard: pa.Table) -> pa.Table:
            if only is None:
                return unpacking.rows_of(shard)
            starts, items = unpacking.baskets_of(shard).baskets
            keep = np.isin(items, only, kind="table")
            return pa.table({"items": list_array(np.append(0, np.cumsum(keep))[starts], items[keep])})

        rest = replace(unpacking, partition=None) if only is None else _Unpacking(self.vocabulary, self.conflicts, ())
        return self.shards.pooled(stage, narrow, lambda site, pool: work(site.job, rest.baskets_of(pool)))

    def listed(self, job: Job, stage: str, work: Listing, columns: Sequence[Column]) -> Rows:
        unpacking, leading = self.unpacking, len(self.partitions.keys.columns)

        def of_shard(site: Workspace, shard: pa.Table) -> list[pa.ChunkedArray]:
            chosen, own = work(site.job, data := unpacking.baskets_of(shard))
            keys = data.keys.take(chosen).table.columns if data.keys.columns else []
            return [shard[_PARTITION].take(from_numpy(chosen)), *keys, *own]

        numbers, *arrays = map(chained, zip(*self.shards.scan(stage, of_shard), strict=True))
        job.check_memory(2 * sum(array.nbytes for array in arrays), "read fewer rows")
        keys = list(unpacking.key_columns) if self.is_keyed else []
        by = Rows.of(
            [Column(f"c{at}", kind) for at, kind in enumerate([BIGINT, *(key.type for key in keys), BIGINT])],
            [numbers, *arrays[: len(keys)], from_numpy(np.arange(len(numbers)))],
        )
        in_order = f"SELECT c{len(keys) + 1} FROM (FROM ({self.workspace.view(by)}) ORDER BY ALL ASC)"
        order = self.workspace.database.run(in_order).table.column(0)
        lead = self.partitions.keys.table.take(numbers.take(order)).columns if leading else []
        return Rows.of(columns, [*lead, *(array.take(order) for array in arrays)])


class _Seen(NamedTuple):
    vocabulary: Vocabulary
    partition_keys: list[pa.Table]
    left_out: int

    def merged(self, other: "_Seen") -> "_Seen":
        keys = self.partition_keys + other.partition_keys
        return _Seen(self.vocabulary.union(other.vocabulary), keys, self.left_out + other.left_out)


class Gathered:
    """The baskets of every shard, each shard in codes of its own."""

    def __init__(self, workspace: Workspace, rows: Shards, gathering: Gathering) -> None:
        self._workspace, self._gathering, columns = workspace, gathering, rows.columns
        by_alias = {column.name: column for column in columns}
        self._partition_columns = [by_alias[alias] for alias in gathering.partition]
        self._key_columns = [by_alias[alias] for alias in gathering.kept]

        def gather(site: Workspace, shard: pa.Table) -> tuple[pa.Table, _Seen]:
            data, left_out = gathering.read(site, Query(f"({site.view(Rows(columns, shard))})"))
            codes, sizes = data.baskets.items, np.diff(data.partitions.bounds).tolist()
            items = pa.DictionaryArray.from_arrays(from_numpy(codes, codes >= 0), data.vocabulary.keys)
            leading = {f"part{at}": keys for at, keys in enumerate(data.partitions.lead(sizes))}
            return _packed(data, items, leading), _Seen(data.vocabulary, [data.partitions.keys.table], left_out)

        def merge(first: _Seen, second: _Seen) -> _Seen:
            seen = first.merged(second)
            workspace.job.check_memory(8 * seen.vocabulary.keys.nbytes, "leave out the rarest items with WHERE")
            return seen

        self._shards, (self.vocabulary, self._keys, self.left_out) = rows.kept("gathering baskets", gather, merge)
        rows.release()
        if sum(self._shards.sizes) > UNBOUNDED:
            raise Error(f"there are more than {UNBOUNDED:,} baskets", "mine some of them, with WHERE")

    def recoded(self, generalising: Generalising | None) -> BasketShards:
        own, key_columns, keys = self.vocabulary, self._key_columns, self._partition_keys()
        unpacking, count = _Unpacking(own, None, key_columns), len(keys) if keys.columns else 1

        def recode(site: Workspace, shard: pa.Table) -> tuple[pa.Table, Array]:
            lists = whole(shard["items"])
            places = np.append(to_numpy(pc.index_in(lists.values.dictionary, value_set=own.keys)), np.int32(-1))
            codes = list_array(to_numpy(lists.offsets), places[to_numpy(lists.values.indices, -1)])
            data = unpacking.baskets_of(shard.set_column(0, "items", codes))
            data = data.with_ancestors(site.job, generalising) if generalising else data
            numbers = _partition_numbers(site, shard, keys)
            totals = [np.bincount(numbers, weights, count) for weights in (None, np.diff(data.baskets.starts))]
            table = _packed(data, from_numpy(data.baskets.items), {_PARTITION: from_numpy(numbers)})
            return table, np.array(totals, np.int64)

        shards, (sizes, entries) = self._shards.kept("coding items", recode, add)
        self._shards.release()
        if generalising:
            unpacking = _Unpacking(generalising.vocabulary, generalising.conflicts, key_columns)
        partitions = Partitions(keys, [0, *np.cumsum(sizes).tolist()])
        return BasketShards(self._workspace, shards, unpacking, partitions, entries, bool(self._gathering.grouping))

    def _partition_keys(self) -> Rows:
        if not self._partition_columns:
            return NO_ROWS
        seen = f"({self._workspace.view(Rows(self._partition_columns, pa.concat_tables(self._keys)))})"
        partitions, _ = read_by_keys(self._workspace.database, self._gathering.partition, "true", seen)
        return Rows(self._partition_columns, partitions.keys.table)


def _packed(data: BasketData, items: pa.Array, more: dict[str, pa.Array]) -> pa.Table:
    entries = {"items": items, "carried": data.carried, "rows": data.rows}
    lists = {name: list_array(data.baskets.starts, values) for name, values in entries.items() if values is not None}
    return pa.table(lists | {f"key{at}": whole(keys) for at, keys in enumerate(data.keys.table.columns)} | more)


def _partition_numbers(site: Workspace, shard: pa.Table, keys: Rows) -> Array:
    if not keys.columns:
        return np.zeros(len(shard), np.int64)
    own = Rows.of(keys.columns, [shard[f"part{at}"] for at in range(len(keys.columns))])
    every = Rows.of([*keys.columns, Column("number", BIGINT)], [*keys.table.columns, from_numpy(np.arange(len(keys)))])
    same = " AND ".join(f"own.{name} IS NOT DISTINCT FROM every.{name}" for name, _ in keys.columns)
    # The shard's baskets are in the order of their keys, so sorting their numbers lines the two up.
    joined = f"SELECT number FROM ({site.view(own)}) own JOIN ({site.view(every)}) every ON {same} ORDER BY number ASC"
    return to_numpy(site.database.run(joined).table.column(0))

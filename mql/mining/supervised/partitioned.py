"""Work on each partition of examples in shards: small ones are gathered into memory, and large ones take passes."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy
from mql.execution.dataset import Dataset, by_place
from mql.inputs.partitions import PartitionKeys, rows_by_number
from mql.kernels.job import Job
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.inventory import Decoder, Inventory, with_target
from mql.mining.supervised.sharded import GROWTH, ExampleShards

Outcome = TypeVar("Outcome")
# Both run where the rows lie. The second may refuse the outcomes so far, for their size.
Task = Callable[[Job, Examples | ExampleShards], Outcome]
Check = Callable[[Iterable[Outcome]], None]

_STAGE = "learning"


def each_partition(
    job: Job,
    shards: Dataset,
    keys: PartitionKeys,
    inventory: Inventory,
    decoder: Decoder,
    task: Task[Outcome],
    check: Check[Outcome],
) -> list[Outcome]:
    if not keys.columns:
        if shards.can_pool(GROWTH * inventory.nbytes):
            return [shards.pooled(_STAGE, with_target, lambda site, table: task(site.job, decoder.examples(table)))]
        return [task(job, ExampleShards(decoder.schema, shards, inventory.size, decoder.examples))]
    if not inventory.size:
        return []

    sizes = np.diff(keys.partitions.bounds)
    capacity = max(int(shards.capacity / GROWTH * inventory.size / inventory.nbytes), 1)
    spans, is_large = -(-sizes // capacity), sizes > capacity
    firsts = np.cumsum(np.where(is_large, 0, sizes)) // capacity
    shared = int(firsts[-1]) + 1
    firsts[is_large] = shared + np.cumsum(spans[is_large]) - spans[is_large]
    count = shared + int(spans[is_large].sum())

    def deal(site: Workspace, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        numbers = keys.numbers(site, table := with_target(table))
        rows = table.select(range(table.num_columns - len(keys.columns))).append_column(
            "partition", from_numpy(numbers)
        )
        return by_place(rows, firsts[numbers] + np.random.default_rng(0).integers(spans[numbers]), count)

    def of_small(site: Workspace, table: pa.Table) -> dict[int, Outcome]:
        examples, numbers = decoder.examples(table), to_numpy(table.columns[-1])
        return {number: task(site.job, examples.take(rows)) for number, rows in rows_by_number(numbers)}

    def merge(some: dict[int, Outcome], others: dict[int, Outcome]) -> dict[int, Outcome]:
        some |= others
        check(some.values())
        return some

    regrouped = shards.rearranged("regrouping rows by partition", deal, count)
    shards.release()
    found = {} if is_large.all() else regrouped.only(range(shared)).fold(_STAGE, of_small, merge)
    for at in np.flatnonzero(is_large).tolist():
        own = regrouped.only(range(firsts[at], firsts[at] + spans[at]))
        found = merge(found, {at: task(job, ExampleShards(decoder.schema, own, int(sizes[at]), decoder.examples))})
    regrouped.release()
    return [found[at] for at in range(len(sizes))]

"""Partitions of points in shards. One that fits is clustered whole, where it lies; a larger one in passes over all."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy, whole
from mql.execution.dataset import Dataset
from mql.families.clusters.gaps import Gaps
from mql.families.clusters.passes import Block, Method, Outcome, Pass, Passes, in_memory
from mql.families.clusters.space import raw_points
from mql.inputs.partitions import PartitionKeys
from mql.kernels.job import Array

# The working memory for a byte of points.
GROWTH = 4
# Large partitions share their passes, as many as there is room for if each holds so many bytes meanwhile.
_BYTES_A_METHOD = 1 << 25


class ShardedPoints:
    """A shard has each complete row's partition, by which it is sorted, and its point."""

    def __init__(
        self, workspace: Workspace, shards: Dataset, categories: Sequence[pa.Array | None], is_remote: bool
    ) -> None:
        """The shards have the features, and then the keys of the partitions."""
        self._job, self._width, self._is_remote = workspace.job, len(categories), is_remote
        key_count = len(shards.columns) - len(categories)
        keys = PartitionKeys.of(workspace, shards, key_count, lambda shard: shard, sum(shards.sizes))
        count = len(keys.partitions.slices)

        def encode(site: Workspace, shard: pa.Table) -> tuple[pa.Table, tuple[Array, Gaps]]:
            columns = shard.columns[: len(categories)]
            raw, complete = raw_points(columns, categories)
            numbers = keys.numbers(site, shard)[complete]
            order = np.argsort(numbers, kind="stable") if key_count else slice(None)
            points = pa.FixedSizeListArray.from_arrays(from_numpy(raw[order].ravel()), len(categories))
            table = pa.table({"partition": from_numpy(numbers[order]), "point": points})
            return table, (np.bincount(numbers, minlength=count), Gaps.of(columns, categories, len(raw)))

        self._shards, (self._sizes, self.gaps) = shards.replaced(
            "reading points", encode, lambda one, other: (one[0] + other[0], one[1].merged(other[1]))
        )
        self.partitions = keys.partitions

    def each(self, method: Method[Outcome]) -> list[Outcome]:
        """The method's outcome for each partition. It may travel to an executor, and so may the outcome."""
        shards, sizes, job = self._shards, self._sizes, self._job
        needs = GROWTH * 8.0 * (self._width + 1) * sizes
        is_large = needs > (2 * shards.capacity if len(sizes) == 1 else shards.capacity / 2)
        outcomes = {
            number: in_memory(job, method(job, 0, False), np.empty((0, self._width)))
            for number in np.flatnonzero(sizes == 0).tolist()
        }

        def whole_ones(site: Workspace, shard: pa.Table) -> list[tuple[int, Outcome]]:
            def run(part: tuple[int, Array]) -> tuple[int, Outcome]:
                return part[0], in_memory(site.job, method(site.job, len(part[1]), False), part[1])

            return site.job.each("clustering", run, list(_parts(shard.sort_by("partition"))))

        def small_ones(_: Workspace, shard: pa.Table) -> tuple[pa.Table, int]:
            own = shard.filter(from_numpy(~is_large[to_numpy(shard["partition"])]))
            return own.append_column("hash", own["partition"].cast(pa.uint64())), 0

        if small := needs[~is_large].sum():
            if not is_large.any() and shards.can_pool(small):
                outcomes.update(shards.pooled("clustering", lambda shard: shard, whole_ones))
            else:
                hashed = shards.kept("regrouping rows", small_ones, add)[0]
                outcomes.update(hashed.regrouped(math.ceil(small / shards.capacity)).total("clustering", whole_ones))
        large, at_once = np.flatnonzero(is_large).tolist(), max(int(min(job.capacity, 1 << 40) // _BYTES_A_METHOD), 1)
        for start in range(0, len(large), at_once):
            some = large[start : start + at_once]
            outcomes |= self._in_step({number: method(job, int(sizes[number]), self._is_remote) for number in some})
        return [outcomes[number] for number in range(len(sizes))]

    def _in_step(self, methods: dict[int, Passes[Outcome]]) -> dict[int, Outcome]:
        outcomes, summaries = dict[int, Outcome](), dict[int, Any].fromkeys(methods)
        while True:
            steps = dict[int, Pass]()
            for number, summary in summaries.items():
                try:
                    steps[number] = methods[number].send(summary)
                except StopIteration as end:
                    outcomes[number] = end.value
            if not steps:
                return outcomes
            work, merge, first = partial(_work, steps), partial(_merge, steps), next(iter(steps.values()))
            if first.is_ordered:
                summaries = reduce(merge, self._shards.scan(first.stage, work))
            else:
                summaries = self._shards.fold(first.stage, work, merge)


def _work(steps: dict[int, Pass], site: Workspace, shard: pa.Table) -> dict[int, Any]:
    return {number: steps[number].work(site.job, Block(raw)) for number, raw in _parts(shard) if number in steps}


def _merge(steps: dict[int, Pass], one: dict[int, Any], other: dict[int, Any]) -> dict[int, Any]:
    return one | other | {number: steps[number].merge(one[number], other[number]) for number in one.keys() & other}


def _parts(shard: pa.Table) -> Iterator[tuple[int, Array]]:
    numbers, points = to_numpy(shard["partition"]), whole(shard["point"])
    raw = to_numpy(points.flatten()).reshape(len(numbers), points.type.list_size)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    return zip(numbers[starts].tolist(), np.split(raw, starts[1:]), strict=False)

"""A stored model's tallies on rows whose target comes first, in memory or in shards."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy
from mql.execution.dataset import Dataset, by_place
from mql.inputs.partitions import PartitionKeys, rows_by_number
from mql.kernels.job import Array
from mql.mining.supervised.inventory import with_target
from mql.mining.supervised.scores import Answers
from mql.mining.supervised.tally import Counts, Pairs, Tally

# The working memory for a probability while it is sorted.
_BYTES_A_LEVEL = 128
_LEVELS_A_MARK = 256


def tally_shards(
    shards: Dataset, keys: PartitionKeys, class_count: int, judge: Callable[[pa.Table], tuple[Array, Answers]]
) -> list[tuple[Tally, Pairs]]:
    """For each partition. There may be as many probabilities as rows, so those are put aside, and ranked apart."""

    def work(site: Workspace, table: pa.Table) -> tuple[pa.Table, dict[int, Tally]]:
        truth, answers = judge(table := with_target(table))
        tallies, levels = {}, [np.empty((4, 0))]
        for number, rows in rows_by_number(keys.numbers(site, table)):
            tally = Tally.of(class_count, truth[rows], answers.take(rows))
            tallies[number] = tally._replace(ranking=Counts.none(2))
            levels.append(np.vstack([np.full(len(tally.ranking.keys), number), *tally.ranking]))
        return pa.table(
            list(map(from_numpy, np.hstack(levels))), ["number", "level", "negatives", "positives"]
        ), tallies

    def merge(some: dict[int, Tally], others: dict[int, Tally]) -> dict[int, Tally]:
        return some | {number: some[number].merged(one) if number in some else one for number, one in others.items()}

    levels, tallies = shards.kept("scoring", work, merge)
    pairs = _pairs(levels) if sum(levels.sizes) else []
    numbers, nothing = range(len(keys.partitions.slices)), Tally.none(class_count)
    return [
        (tallies.get(at, nothing), reduce(Pairs.then, (found[at] for found in pairs if at in found), Pairs(0, 0, 0)))
        for at in numbers
    ]


def _pairs(levels: Dataset) -> list[dict[int, Pairs]]:
    """Those of each partition, for each of some ranges of probabilities in turn."""
    marks = np.sort(
        np.concatenate(
            levels.scan("ranking", lambda _, table: np.sort(to_numpy(table["level"]))[::_LEVELS_A_MARK].copy())
        )
    )
    bounds = marks[:: max(int(levels.capacity / _BYTES_A_LEVEL / _LEVELS_A_MARK), 1)]

    def deal(_: Workspace, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_place(table, np.searchsorted(bounds, to_numpy(table["level"])), len(bounds) + 1)

    def rank(_: Workspace, table: pa.Table) -> dict[int, Pairs]:
        numbers, keys, *counts = map(to_numpy, table.columns)
        return {
            number: Pairs.of(Counts.of(keys[rows], [each[rows] for each in counts]))
            for number, rows in rows_by_number(numbers)
        }

    return levels.rearranged("ranking", deal, len(bounds) + 1).scan("ranking", rank)

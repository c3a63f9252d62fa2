"""Whether pruning pays, judged from a small sample. A wrong guess costs time, but never changes the result.

Costs are in nanoseconds a row, as measured on two cores. Only their ratios matter.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mql.data.arrow import to_numpy
from mql.data.query import joined
from mql.families.iceberg.bounds import Bound
from mql.families.iceberg.grouping import Grouping
from mql.families.iceberg.plain import PlainSelect
from mql.kernels.iceberg.model import Threshold
from mql.kernels.job import Array

_SAMPLE_ROWS = 2048
_SAMPLE_SETS = 24
# DuckDB's GROUP BY costs little but for its groups, and they cost more where there are several grouping sets.
_SCAN, _SET, _GROUP, _GROUP_AMONG_SETS = 6, 0.4, 45, 110
_SEMI_JOIN = 6
# The bottom-up method: for each key, and for each cell that a row is in. Aggregates add to both.
_READ_KEY, _SPLIT, _READ_ARGUMENTS, _AGGREGATE = 15, 2, 30, 8
# The estimates are rough, so a method must promise to save this share.
_MARGIN = 0.25


class Shape(NamedTuple):
    """Of a grouping set, as shares of the rows."""

    groups: float
    qualifying: float


class Sample:
    def __init__(self, plain: PlainSelect, grouping: Grouping, bound: Bound, rows: int) -> None:
        self._sets, names = grouping.sets, [f"k{at}" for at in range(len(grouping.keys))]
        read = plain.rows(joined([grouping.sql(*grouping.keys), bound.weight or "0::DOUBLE"]))
        hashes = ", ".join(f"hash({name})" for name in names)
        *keys, weights = plain.context.database.run(
            f"SELECT {hashes}, weight FROM (",
            read,
            f") AS rows({', '.join(names)}, weight) USING SAMPLE reservoir({_SAMPLE_ROWS} ROWS) REPEATABLE (0)",
        ).table.columns
        self._hashes = [to_numpy(key) for key in keys]
        self._threshold = Threshold(bound.rows, bound.least_weight, to_numpy(weights))
        self._size = len(weights)
        self._scale = rows / max(self._size, 1)
        # A fixed stride would meet the same keys again and again in the sets of a CUBE.
        chosen = np.random.default_rng(0).permutation(len(self._sets))[:_SAMPLE_SETS]
        shapes = [self._shape(self._sets[at]) for at in chosen]
        self._mean = Shape(*np.mean(shapes, axis=0))
        self._plain_cost = _grouping_cost(self._mean, len(self._sets))

    def favours_bottom_up(self, has_aggregates: bool) -> bool:
        cells = len(self._sets) * self._mean.qualifying
        cost = _READ_KEY * len(self._hashes) + _SPLIT * cells
        return self._pays(cost + has_aggregates * (_READ_ARGUMENTS + _AGGREGATE * cells))

    def key_to_prune_by(self, keys: Sequence[int]) -> int | None:
        """The key whose qualifying values save the most, if they save enough."""
        costs = {}
        for key in keys:
            shape = self._shape([key])
            costs[key] = _grouping_cost(shape, 1) + _SEMI_JOIN + shape.qualifying * self._plain_cost
        return min((key for key in keys if self._pays(costs[key])), key=costs.__getitem__, default=None)

    def _pays(self, cost: float) -> bool:
        return cost < (1 - _MARGIN) * self._plain_cost

    def _shape(self, keys: Collection[int]) -> Shape:
        if not self._size:
            return Shape(0, 1)
        mixed = np.zeros(self._size, np.uint64)
        for key in keys:
            mixed = mixed * np.uint64(0x9E3779B97F4A7C15) + self._hashes[key]
        _, groups, counts = np.unique(mixed, return_inverse=True, return_counts=True)
        once, twice = (int(np.count_nonzero(counts == times)) for times in (1, 2))
        # A group that is seen once is mostly far smaller than that suggests (Good and Turing).
        shrinkage = min(1, 2 * (twice + 1) / (once + 1))
        scale = np.where(counts == 1, 1 + self._scale * shrinkage, self._scale)
        qualifying = counts[self._threshold.is_met(groups, scale)].sum() / self._size
        return Shape(self._all_groups(counts, once, shrinkage) / (self._size * self._scale), qualifying)

    def _all_groups(self, counts: Array, once: int, shrinkage: float) -> float:
        """How many groups the whole source has. Those seen once tell how fast new ones turn up."""
        if counts.max() > 4 * (1 + counts.mean()):  # Skewed: the rate falls off as a power of the rows.
            power = max(1 - shrinkage, 0.01)
            return len(counts) + once * (self._scale**power - 1) / power
        return len(counts) + once * -math.expm1(-shrinkage * (self._scale - 1)) / shrinkage


def _grouping_cost(shape: Shape, sets: int) -> float:
    return _SCAN + sets * (_SET + shape.groups * (_GROUP if sets == 1 else _GROUP_AMONG_SETS))

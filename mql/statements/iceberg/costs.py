"""Whether pruning pays, judged from a small sample. A wrong guess costs time, but never changes the result.

Costs are in nanoseconds a row, as measured on two cores. Only their ratios matter.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mql.data.arrow import to_numpy
from mql.data.query import joined
from mql.kernels.iceberg.model import Threshold
from mql.statements.iceberg.bounds import Bound
from mql.statements.iceberg.grouping import Grouping
from mql.statements.iceberg.plain import PlainSelect

_SAMPLE_ROWS = 2048
_SAMPLE_SETS = 16
# DuckDB's GROUP BY: the least, and what is added when nearly every row starts a group.
_GROUP, _NEW_GROUP = 3, 35
_SEMI_JOIN = 6
_READ_KEY, _SPLIT, _AGGREGATE = 14, 4, 12
# The estimates are rough, so a method must promise to save this share.
_MARGIN = 0.25


class Shape(NamedTuple):
    """Of a grouping set, as shares of the rows."""

    groups: float
    qualifying: float

    @property
    def cost(self) -> float:
        return _GROUP + _NEW_GROUP * self.groups**2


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
        self._shapes = [self._shape(self._sets[at]) for at in chosen]
        self._plain_cost = len(self._sets) * float(np.mean([shape.cost for shape in self._shapes]))

    def favours_bottom_up(self, has_aggregates: bool) -> bool:
        qualifying = len(self._sets) * float(np.mean([shape.qualifying for shape in self._shapes]))
        cost = _READ_KEY * len(self._hashes) + qualifying * (_SPLIT + _AGGREGATE * has_aggregates)
        return cost < (1 - _MARGIN) * self._plain_cost

    def key_to_prune_by(self, keys: Sequence[int]) -> int | None:
        """The key whose qualifying values save the most, if they save enough."""
        shapes = {key: self._shape([key]) for key in keys}
        costs = {key: shape.cost + _SEMI_JOIN + shape.qualifying * self._plain_cost for key, shape in shapes.items()}
        return min(
            (key for key in keys if costs[key] < (1 - _MARGIN) * self._plain_cost), key=costs.__getitem__, default=None
        )

    def _shape(self, keys: Collection[int]) -> Shape:
        if not self._size:
            return Shape(0, 1)
        mixed = np.zeros(self._size, np.uint64)
        for key in keys:
            mixed = mixed * np.uint64(0x9E3779B97F4A7C15) + self._hashes[key]
        _, groups, counts = np.unique(mixed, return_inverse=True, return_counts=True)
        # A group that is seen once is mostly far smaller than that suggests (Good and Turing).
        once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
        scale = np.where(counts == 1, 1 + self._scale * min(1, 2 * (twice + 1) / (once + 1)), self._scale)
        return Shape(len(counts) / self._size, counts[self._threshold.is_met(groups, scale)].sum() / self._size)

"""What the network kernels take and give."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

MOST_VARIABLES = 200
MOST_EXACT = 12
# A table has an axis for each parent, and with more than these it would not fit in memory.
MOST_PARENTS = 30
# The weight of the prior, in rows spread evenly over a table. It keeps what was never seen from being impossible.
PRIOR_ROWS = 1.0

Edge = tuple[int, int]
Family = tuple[int, ...]
# Each variable's parents.
Structure = Sequence[Family]


class Cases(NamedTuple):
    """`codes[v, row]` is the value of variable v, which is below `sizes[v]`."""

    codes: Array
    sizes: Sequence[int]

    @property
    def rows(self) -> int:
        return int(self.codes.shape[1])

    def cells(self, variables: Sequence[int]) -> int:
        return math.prod(self.sizes[variable] for variable in variables)


class Knowledge(NamedTuple):
    """What is known of the structure beforehand."""

    most_parents: int
    required: frozenset[Edge] = frozenset()
    forbidden: frozenset[Edge] = frozenset()


class Network(NamedTuple):
    parents: Structure
    # For each variable: an axis for each parent, then its own.
    tables: Sequence[Array]

    @staticmethod
    def estimate(parents: Structure, cases: Cases) -> "Network":
        tables = []
        for child, family in enumerate(parents):
            members = [*family, child]
            shape, cells = [cases.sizes[member] for member in members], cases.cells(members)
            counts = np.bincount(np.ravel_multi_index(tuple(cases.codes[members]), shape), minlength=cells)
            weights = counts.reshape(shape) + PRIOR_ROWS / cells
            tables.append(weights / weights.sum(axis=-1, keepdims=True))
        return Network(parents, tables)

    @property
    def free_parameters(self) -> int:
        return sum(table.size - table.size // table.shape[-1] for table in self.tables)

    def log_likelihood(self, codes: Array) -> float:
        """Summed by cell, so that the order of rows cannot change the rounding."""
        total = 0.0
        for child, (family, table) in enumerate(zip(self.parents, self.tables, strict=True)):
            counts = np.bincount(np.ravel_multi_index(tuple(codes[[*family, child]]), table.shape))
            seen = np.flatnonzero(counts)
            with np.errstate(divide="ignore"):
                total += float((counts[seen] * np.log(table.ravel()[seen])).sum())
        return total

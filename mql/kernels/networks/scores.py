"""How well a family (a child and its parents) fits the cases: BIC (Schwarz, 1978) or BDeu (Buntine, 1991).

Both scores are `term(parents and child) - term(parents)`, with a term that depends only on the set of variables.
Families share the terms. And since terms are rounded so that their sums are exact, networks that no data can tell
apart tie exactly, where otherwise rounding would choose between them.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.networks.model import PRIOR_ROWS, Cases, VariableSet

_GRAIN = 2.0**-24
_BLOCK = 2048
# Past this many cells for each row, sorting the rows is cheaper than a table of counts.
_CELLS_PER_ROW = 16
_MOST_CELLS = 1 << 22


class Scorer:
    def __init__(self, job: Job, cases: Cases, score: str) -> None:
        self.job, self.cases, self._is_bic = job, cases, score == "BIC"
        self._sizes = np.array(cases.sizes, np.int32)
        self._terms: dict[VariableSet, float] = {}

    def scores(self, families: Iterable[tuple[int, VariableSet]]) -> list[float]:
        """For each child with its parents, which are sorted."""
        pairs = [(tuple(sorted((*parents, child))), parents) for child, parents in families]
        new = list({members for pair in pairs for members in pair if members not in self._terms})
        self._terms.update(zip(new, self.job.map("scoring families", self._term, new), strict=True))
        return [self._terms[whole] - self._terms[parents] for whole, parents in pairs]

    def _term(self, members: VariableSet) -> float:
        cells = self.cases.cells(members)
        counts = self._counts(members, cells)
        if self._is_bic:
            term = _sum_n_log_n(counts) - math.log(self.cases.rows) / 2 * cells
        else:
            term = _sum_log_rising(counts, PRIOR_ROWS / cells)
        return round(term / _GRAIN) * _GRAIN

    def _counts(self, members: Sequence[int], cells: int) -> Array:
        """The rows in each cell, in the cells' order. Empty cells may be left out."""
        codes, rows = self.cases.codes, self.cases.rows
        if cells <= min(_CELLS_PER_ROW * rows, _MOST_CELLS):
            counts = np.zeros(cells, np.int64)
            _count_cells(codes, self._sizes, np.array(members, np.int64), np.empty(_BLOCK, np.int32), counts)
            return counts
        keys = np.zeros(rows, np.int64)
        for member in members:  # Numbering the keys afresh keeps them from overflowing.
            keys = np.unique(keys * self.cases.sizes[member] + codes[member], return_inverse=True)[1]
        return np.bincount(keys)


@kernel
def _count_cells(codes: Array, sizes: Array, members: Array, keys: Array, counts: Array) -> None:
    for start in range(0, codes.shape[1], len(keys)):
        length = min(len(keys), codes.shape[1] - start)
        for row in range(length):
            keys[row] = 0
        for member in members:
            size, values = sizes[member], codes[member, start:]
            for row in range(length):
                keys[row] = keys[row] * size + values[row]
        for row in range(length):
            counts[np.uint32(keys[row])] += 1


@kernel
def _sum_n_log_n(counts: Array) -> float:
    total = 0.0
    for count in counts:
        if count:
            total += count * math.log(count)
    return total


@kernel
def _sum_log_rising(counts: Array, prior: float) -> float:
    total, base = 0.0, math.lgamma(prior)
    for count in counts:
        if count:
            total += math.lgamma(prior + count) - base
    return total

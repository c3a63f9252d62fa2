"""How well a family (a child and its parents) fits the cases: BIC (Schwarz, 1978) or BDeu (Buntine, 1991).

Both scores are `term(parents and child) - term(parents)`, with a term that depends only on the set of variables.
Families share the terms. And since terms are rounded so that their sums are exact, networks that no data can tell
apart tie exactly, where otherwise rounding would choose between them.
"""

import math
from collections.abc import Iterable, Sequence
from operator import sub

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.networks.model import PRIOR_ROWS, Cases, VariableSet

_GRAIN = 2.0**-24
_BLOCK = 2048
# Past this many cells for each row, sorting the rows is cheaper than a table of counts.
CELLS_PER_ROW = 16
_MOST_CELLS = 1 << 22


class Scorer:
    def __init__(self, job: Job, cases: Cases, score: str) -> None:
        self.job, self.cases, self._is_bic = job, cases, score == "BIC"
        self._sizes = np.array(cases.sizes, np.int32)
        self._terms: dict[VariableSet, float] = {}

    def scores(self, families: Iterable[tuple[int, VariableSet]]) -> list[float]:
        """For each child with its parents, which are sorted."""
        pairs = [(tuple(sorted((*parents, child))), parents) for child, parents in families]
        terms = self.terms([members for pair in pairs for members in pair])
        return list(map(sub, terms[::2], terms[1::2]))

    def terms(self, sets: Sequence[VariableSet]) -> list[float]:
        new = list({members for members in sets if members not in self._terms})
        self._terms.update(zip(new, self.job.map("scoring families", self._term, new), strict=True))
        return [self._terms[members] for members in sets]

    def _term(self, members: VariableSet) -> float:
        cells = self.cases.cells(members)
        return term_of(self._counts(members, cells), self.cases.rows, float(cells), self._is_bic)

    def _counts(self, members: Sequence[int], cells: int) -> Array:
        """The rows in each cell, in the cells' order. Empty cells may be left out."""
        codes, rows = self.cases.codes, self.cases.rows
        if cells <= min(CELLS_PER_ROW * rows, _MOST_CELLS):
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
def term_of(counts: Array, rows: int, cells: float, is_bic: bool) -> float:
    prior = PRIOR_ROWS / cells
    total, base = 0.0, 0.0 if is_bic else math.lgamma(prior)
    for count in counts:
        if count > is_bic:  # Under BIC a single row adds nothing.
            total += count * math.log(count) if is_bic else math.lgamma(prior + count) - base
    if is_bic:
        total -= math.log(rows) / 2 * cells
    return float(np.rint(total / _GRAIN) * _GRAIN + 0.0)  # Adding zero turns -0.0 into 0.0.

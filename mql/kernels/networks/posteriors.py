"""One variable's distribution for each of many rows, by variable elimination with an axis for the rows.

Rows are grouped by the tables that bear on the target, given what they show. Where a row shows the whole Markov
blanket, those are the tables of the target and of its children, and nothing is eliminated.
"""

from collections.abc import Sequence
from concurrent.futures import CancelledError

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.networks.inference import Elimination, Factor
from mql.kernels.networks.model import Network, with_ancestors

# A product of factors has about so many cells, unless one row needs more.
CELLS_AT_ONCE = 1 << 18
_BYTES_PER_CELL = 24


def log_posteriors(job: Job, network: Network, target: int, codes: Array) -> Array:
    """result[row, value], up to a constant for each row. codes[variable, row] is negative where it is unobserved."""
    is_hidden = codes < 0
    is_hidden[target] = True
    bears = _bearing_tables(network, target, is_hidden)
    matters = np.zeros_like(bears)
    for child, family in enumerate(network.parents):
        matters[[*family, child]] |= bears[child]
    keys = np.ascontiguousarray(np.packbits(np.vstack([bears, matters & is_hidden]), axis=0).T)
    groups = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_inverse=True)[1]
    logs = np.empty((codes.shape[1], network.tables[target].shape[-1]))
    for rows in np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum())[:-1]:
        plan = _RowElimination(network, target, np.flatnonzero(bears[:, rows[0]]).tolist(), is_hidden[:, rows[0]])
        hint = "exact inference is too large here: give more of the variables, or learn with a lower MAXPARENTS"
        job.check_memory(_BYTES_PER_CELL * min(plan.largest, 2**200), hint)
        step = max(CELLS_AT_ONCE // plan.largest, 1)
        for start in range(0, len(rows), step):
            if job.cancelled[0]:
                raise CancelledError
            some = rows[start : start + step]
            logs[some] = plan.for_rows(codes[:, some])
    return logs


def _bearing_tables(network: Network, target: int, is_hidden: Array) -> Array:
    """result[variable, row]: whether a path of unobserved variables links its table to the target."""
    order = with_ancestors(network.parents, range(len(network.parents)))
    # The tables of all but the ancestors of the target and of what is observed would sum to one.
    is_needed = ~is_hidden
    is_needed[target] = True
    for child in reversed(order):
        is_needed[list(network.parents[child])] |= is_needed[child]
    bears, is_reached, count = np.zeros_like(is_hidden), np.zeros_like(is_hidden), -1
    is_reached[target] = True
    while count < (count := int(is_reached.sum())):
        for child in (*order, *reversed(order)):
            members = [*network.parents[child], child]
            bears[child] = is_needed[child] & is_reached[members].any(axis=0)
            is_reached[members] |= bears[child] & is_hidden[members]
    return bears


class _RowElimination(Elimination):
    """For rows that show the same variables. The row is one more variable, which is never eliminated."""

    def __init__(self, network: Network, target: int, children: Sequence[int], is_hidden: Array) -> None:
        self._tables, self._target = network.tables, target
        self._sizes = [*(table.shape[-1] for table in network.tables), 1]
        self._scopes = [(*network.parents[child], child) for child in children]
        members = {variable for scope in self._scopes for variable in scope} - {target}
        self._known = {v: 0 for v in members if not is_hidden[v] or self._sizes[v] == 1}
        self._order, self.largest = self._plan()

    def for_rows(self, codes: Array) -> Array:
        row, factors = len(self._tables), []
        self._sizes[row] = codes.shape[1]
        for scope in self._scopes:
            known, free = [v for v in scope if v in self._known], [v for v in scope if v not in self._known]
            table = self._tables[scope[-1]].transpose([scope.index(v) for v in (*known, *free)])
            with np.errstate(divide="ignore"):
                logs = np.log(table[tuple(codes[known].clip(0))])
            factors.append(Factor([row, *free] if known else free, logs))
        return self._eliminated(factors).T

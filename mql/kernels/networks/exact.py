"""The best structure of a few variables, by dynamic programming over subsets (Silander and Myllymäki, 2006).

A set of variables is the bits of a number, and `terms[set]` is its term of the score. Many small partitions are
counted, scored and searched in one call.
"""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.networks.model import Knowledge, Structure, VariableSet
from mql.kernels.networks.scores import CELLS_PER_ROW, Scorer, term_of
from mql.kernels.sorting import shell_sort

# The keys of a partition's cells must fit in 64 bits, if it is to be searched with others.
MOST_CELLS = 2.0**62
_NONE = -1


class Search(NamedTuple):
    """For each variable, the parents that it must have and those that it may; and the search's buffers."""

    required: Array
    allowed: Array
    most_parents: int
    sizes: Array  # The number of each set's members.
    terms: Array
    families: Array  # For each child and set, the best family within the set.
    totals: Array  # For each set, the score of its best order,
    lasts: Array  # and the variable that ends it.

    @staticmethod
    def of(count: int, knowledge: Knowledge) -> "Search":
        sets, required = np.arange(1 << count), np.zeros(count, np.int64)
        allowed = sets[-1] ^ 1 << np.arange(count)
        for parent, child in knowledge.required:
            required[child] |= 1 << parent
        for parent, child in knowledge.forbidden:
            allowed[child] &= ~(1 << parent)
        sizes = (sets[:, None] >> np.arange(count) & 1).sum(axis=1)
        terms, totals = np.zeros((2, len(sets)))
        families = np.empty((count, len(sets)), np.int64)
        return Search(required, allowed, knowledge.most_parents, sizes, terms, families, totals, np.empty_like(sets))

    def wanted(self, required: Array) -> Array:
        """The sets whose terms are needed, for the families that have those parents."""
        sets, is_wanted = np.arange(len(self.sizes)), np.zeros(len(self.sizes), bool)
        for child, (least, most) in enumerate(zip(required, self.allowed, strict=True)):
            families = sets[(sets & least == least) & (sets & most == sets) & (self.sizes <= self.most_parents)]
            is_wanted[families] = is_wanted[families | 1 << child] = True
        return np.flatnonzero(is_wanted)


def exact_search(scorer: Scorer, knowledge: Knowledge) -> Structure:
    count = len(scorer.cases.sizes)

    def members(bits: int) -> VariableSet:
        return tuple(variable for variable in range(count) if bits >> variable & 1)

    search, parents = Search.of(count, knowledge), np.empty(count, np.int64)
    wanted = search.wanted(search.required)
    search.terms[wanted] = scorer.terms(list(map(members, wanted.tolist())))
    scorer.job.run("searching structures", lambda: _best_parents(search, parents))
    return list(map(members, parents.tolist()))


def edges_of_each(
    job: Job, codes: Array, bounds: Array, sizes: Array, knowledge: Knowledge, score: str
) -> tuple[Array, Array, Array, Array]:
    """The edges of `exact_search` in each partition: their partitions, parents, children and strengths.

    `codes` has the partitions' cases side by side, and `sizes` a row for each partition. None is empty.
    """
    count, rows = len(codes), int(np.diff(bounds).max())
    search, parents = Search.of(count, knowledge), np.empty(sizes.shape, np.int64)
    wanted, strengths = search.wanted(np.zeros(count, np.int64)), np.empty((len(sizes), count, count))
    buffers = wanted, np.empty(rows, np.int64), np.empty(CELLS_PER_ROW * rows, np.int64)
    job.run(
        "learning networks",
        lambda: _search_each(codes, bounds, sizes, score == "BIC", search, buffers, parents, strengths, job.cancelled),
    )
    owners, children, sources = edges = np.nonzero(parents[:, :, None] >> np.arange(count) & 1)
    return owners, sources, children, strengths[edges]


@kernel
def _search_each(
    codes: Array,
    bounds: Array,
    sizes: Array,
    is_bic: bool,
    search: Search,
    buffers: tuple[Array, Array, Array],
    parents: Array,
    strengths: Array,
    cancelled: Array,
) -> None:
    wanted, spare, counts = buffers
    for part in range(len(sizes)):
        keys = spare[: bounds[part + 1] - bounds[part]]
        for members in wanted:
            if cancelled[0]:
                return
            cells = _cell_keys(codes, bounds[part], sizes[part], members, keys)
            search.terms[members] = term_of(counts[: _count(keys, cells, counts)], len(keys), float(cells), is_bic)
        _best_parents(search, parents[part])
        for child in range(len(codes)):
            family = parents[part, child]
            for parent in range(len(codes)):
                without = _score(search.terms, child, family & ~(1 << parent))
                strengths[part, child, parent] = _score(search.terms, child, family) - without


@helper
def _cell_keys(codes: Array, first: int, sizes: Array, members: int, keys: Array) -> int:
    """Fill in each row's cell, and return the number of cells."""
    cells = 1
    for row in range(len(keys)):
        keys[row] = 0
    for member in range(len(codes)):
        if members >> member & 1:
            cells *= sizes[member]
            for row in range(len(keys)):
                keys[row] = keys[row] * sizes[member] + codes[member, first + row]
    return cells


@helper
def _count(keys: Array, cells: int, counts: Array) -> int:
    """The rows in each cell, in the cells' order. Returns how many counts there are: empty cells may be left out."""
    if cells <= CELLS_PER_ROW * len(keys):
        for cell in range(cells):
            counts[cell] = 0
        for key in keys:
            counts[key] += 1
        return cells
    shell_sort(keys)
    found = 0
    for row in range(len(keys)):
        if row == 0 or keys[row] != keys[row - 1]:
            counts[found] = 0
            found += 1
        counts[found - 1] += 1
    return found


@kernel
def _best_parents(search: Search, parents: Array) -> None:
    """The best order of a set ends in some variable, after the best order of the rest."""
    for members in range(len(search.terms)):
        search.totals[members] = -math.inf if members else 0.0
        for variable in range(len(parents)):
            if not members >> variable & 1:
                search.families[variable, members] = _best_family(search, variable, members)
                continue
            rest = members ^ 1 << variable
            family = search.families[variable, rest]
            total = search.totals[rest] + (-math.inf if family == _NONE else _score(search.terms, variable, family))
            if total >= search.totals[members]:  # In a tie, edges run from earlier columns to later.
                search.totals[members], search.lasts[members] = total, variable
    left = len(search.terms) - 1
    while left:
        last = search.lasts[left]
        left ^= 1 << last
        parents[last] = search.families[last, left]


@helper
def _best_family(search: Search, child: int, members: int) -> int:
    """The set itself, or the best within it less one member. Ties go to fewer parents, and then to earlier ones."""
    obeys = members & search.required[child] == search.required[child] and members & search.allowed[child] == members
    best = members if obeys and search.sizes[members] <= search.most_parents else _NONE
    for member in range(len(search.required)):
        other = search.families[child, members ^ 1 << member] if members >> member & 1 else _NONE
        if other == _NONE or best == _NONE:
            best = max(best, other)
            continue
        ours, theirs = _score(search.terms, child, best), _score(search.terms, child, other)
        more, differing = search.sizes[other] - search.sizes[best], best ^ other
        if theirs > ours or (theirs == ours and (more < 0 or (more == 0 and other & differing & -differing != 0))):
            best = other
    return best


@inline
def _score(terms: Array, child: int, family: int) -> float:
    score: float = terms[family | 1 << child] - terms[family]
    return score

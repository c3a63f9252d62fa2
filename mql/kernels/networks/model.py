"""What the network kernels take and give, and the questions that a network's edges alone can answer."""

import math
from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import permutations
from typing import NamedTuple

import numpy as np

from mql.kernels.bounds import owners_of, sums_between
from mql.kernels.job import Array

MOST_VARIABLES = 200
MOST_EXACT = 12
# A table has an axis for each parent, and with more than these it would not fit in memory.
MOST_PARENTS = 30
# The weight of the prior, in rows spread evenly over a table. It keeps what was never seen from being impossible.
PRIOR_ROWS = 1.0
# Past this many cells for each row, the rows are sorted to be counted.
_CELLS_PER_SORTED_ROW = 4

# An edge, as (parent, child).
Arc = tuple[int, int]
VariableSet = tuple[int, ...]
# Each variable's parents.
Structure = Sequence[VariableSet]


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
    required: frozenset[Arc] = frozenset()
    forbidden: frozenset[Arc] = frozenset()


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

    def log_likelihoods(self, codes: Array, bounds: Array) -> Array:
        """Of the cases between each two bounds. Summed by cell, so that the order of rows cannot change a digit."""
        totals = np.zeros(len(bounds) - 1)
        owners = owners_of(bounds) if len(totals) > 1 else 0
        for child, (family, table) in enumerate(zip(self.parents, self.tables, strict=True)):
            keys = np.ravel_multi_index(tuple(codes[[*family, child]]), table.shape)
            keys += owners * table.size
            if len(totals) * table.size > _CELLS_PER_SORTED_ROW * len(keys):
                seen, counts = np.unique(keys, return_counts=True)
            else:
                seen = np.flatnonzero(counts := np.bincount(keys))
                counts = counts[seen]
            with np.errstate(divide="ignore"):
                terms = counts * np.log(table.ravel()[seen % table.size])
            totals += sums_between(terms, seen.searchsorted(np.arange(len(bounds)) * table.size))
        return totals


def edges_of(parents: Structure) -> list[Arc]:
    return [(parent, child) for child, family in enumerate(parents) for parent in family]


def structure_of(edges: Collection[Arc], size: int) -> Structure:
    return [tuple(sorted(parent for parent, child in edges if child == variable)) for variable in range(size)]


def cycle_in(parents: Structure) -> list[int]:
    """A path that ends where it starts, or nothing."""
    try:
        TopologicalSorter(dict(enumerate(parents))).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def with_ancestors(parents: Structure, variables: Iterable[int]) -> list[int]:
    """The variables in their order, except that each comes after its ancestors."""
    placed: dict[int, None] = {}

    def place(variable: int) -> None:
        if variable not in placed:
            for parent in parents[variable]:
                place(parent)
            placed[variable] = None

    for variable in variables:
        place(variable)
    return list(placed)


def unoriented(parents: Structure, knowledge: Knowledge) -> set[Arc]:
    """The edges that point the other way in some network that fits any data as well, and keeps to the knowledge.

    Colliders and knowledge fix some directions, and Meek's four rules (1995) find all that follow.
    """
    edges = edges_of(parents)
    near = [set(family) for family in parents]
    for parent, child in edges:
        near[parent].add(child)
    fixed = {
        (a, b)
        for a, b in edges
        if (a, b) in knowledge.required or (b, a) in knowledge.forbidden or set(parents[b]) - near[a] - {a}
    }

    def follows(a: int, b: int) -> bool:
        shared = near[a] & near[b]
        into_b = [c for c in shared if (c, b) in fixed]
        return (
            any((c, a) in fixed for c in near[a] - near[b] - {b})
            or any((a, c) in fixed for c in into_b)
            or any(c not in near[d] and c not in parents[a] for c, d in permutations(into_b, 2))
            or any((d, c) in fixed for c in into_b for d in near[a] - near[b] - {b})
        )

    while found := {edge for edge in edges if edge not in fixed and follows(*edge)}:
        fixed |= found
    return set(edges) - fixed


def doubtful_edges(
    parents: Structure,
    undirected: Collection[Arc],
    targets: Iterable[int],
    given: Iterable[int],
    chosen: Collection[int],
) -> list[Arc]:
    """The undirected edges whose direction may change what setting the chosen variables does to the targets.

    An intervention divides the joint distribution by each chosen variable's table, so only their own edges matter.
    """
    edges, asked = edges_of(parents), set(targets).difference(chosen)
    onward = [*edges, *((child, parent) for parent, child in undirected)]
    around = [pair for edge in edges if not set(edge) & set(chosen) for pair in (edge, edge[::-1])]
    linked = _reached(asked, around).union(chosen)
    relevant = asked.union(given)
    causes = {variable for variable in chosen if _reached([variable], onward) & relevant}
    return sorted(edge for edge in undirected if asked and causes & set(edge) and linked.issuperset(edge))


def _reached(starts: Iterable[int], edges: Collection[Arc]) -> set[int]:
    reached = set(starts)
    while more := {end for start, end in edges if start in reached} - reached:
        reached |= more
    return reached

"""Questions about a network's edges alone."""

from collections.abc import Collection, Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import permutations

from mql.kernels.networks.model import Edge, Knowledge, Structure


def edges_of(parents: Structure) -> list[Edge]:
    return [(parent, child) for child, family in enumerate(parents) for parent in family]


def structure_of(edges: Collection[Edge], size: int) -> Structure:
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


def unoriented(parents: Structure, knowledge: Knowledge) -> set[Edge]:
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


def doubts(
    parents: Structure, loose: Collection[Edge], targets: Iterable[int], given: Iterable[int], chosen: Collection[int]
) -> list[Edge]:
    """The loose edges whose direction may change what setting the chosen variables does to the targets.

    An intervention divides the joint distribution by each chosen variable's table, so only their own edges matter.
    """
    edges, asked = edges_of(parents), set(targets).difference(chosen)
    onward = [*edges, *((child, parent) for parent, child in loose)]
    around = [pair for edge in edges if not set(edge) & set(chosen) for pair in (edge, edge[::-1])]
    linked = _reached(asked, around).union(chosen)
    heeded = asked.union(given)
    causes = {variable for variable in chosen if _reached([variable], onward) & heeded}
    return sorted(edge for edge in loose if asked and causes & set(edge) and linked.issuperset(edge))


def _reached(starts: Iterable[int], edges: Collection[Edge]) -> set[int]:
    reached = set(starts)
    while more := {end for start, end in edges if start in reached} - reached:
        reached |= more
    return reached

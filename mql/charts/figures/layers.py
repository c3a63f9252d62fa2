"""Lay out a graph without cycles in layers, with few crossings (Sugiyama, Tagawa and Toda, 1981)."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import combinations, pairwise
from statistics import fmean
from typing import NamedTuple

Edge = tuple[int, int]

_SWEEPS = 12
_GAP, _LANE = 12, 2


class Layout(NamedTuple):
    """Places past the nodes' own are waypoints, which take a long edge through the layers between its ends."""

    layers: Sequence[int]
    middles: Sequence[float]
    # For each edge, its places from start to end.
    routes: Sequence[Sequence[int]]


def lay_out(heights: Sequence[float], edges: Sequence[Edge]) -> Layout:
    layers, routes = _layers(len(heights), edges), []
    for start, end in edges:
        between = range(layers[start] + 1, layers[end])
        routes.append([start, *range(len(layers), len(layers) + len(between)), end])
        layers += between
    links = [link for route in routes for link in pairwise(route)]
    before, after = (
        [[link[side] for link in links if link[1 - side] == at] for at in range(len(layers))] for side in (0, 1)
    )
    columns = _ordered(layers, links, before, after)

    sizes, middles = [*heights, *[_LANE] * (len(layers) - len(heights))], [0.0] * len(layers)
    for sweep in range(2 * _SWEEPS):
        for column in columns[:: -1 if sweep % 2 else 1]:
            wishes = [fmean(middles[other] for other in before[at] + after[at] or [at]) for at in column]
            for at, middle in zip(column, _spaced(wishes, [sizes[at] for at in column]), strict=True):
                middles[at] = middle
    top = min(middle - size / 2 for middle, size in zip(middles, sizes, strict=True))
    return Layout(layers, [middle - top for middle in middles], routes)


def _layers(size: int, edges: Sequence[Edge]) -> list[int]:
    parents = {node: [start for start, end in edges if end == node] for node in range(size)}
    order, layers = list(TopologicalSorter(parents).static_order()), [0] * size
    for node in order:
        layers[node] = max((layers[parent] + 1 for parent in parents[node]), default=0)
    for node in reversed(order):  # Moving right shortens more edges than it stretches.
        children = [layers[end] for start, end in edges if start == node]
        if len(children) > len(parents[node]):
            layers[node] = min(children) - 1
    return layers


def _ordered(
    layers: Sequence[int], links: Sequence[Edge], before: Sequence[list[int]], after: Sequence[list[int]]
) -> list[list[int]]:
    """Each layer is sorted in turn by where its neighbours are, and the best of all sweeps is kept."""
    columns = [[at for at, layer in enumerate(layers) if layer == wanted] for wanted in range(max(layers) + 1)]
    ranks = {at: (rank + 0.5) / len(column) for column in columns for rank, at in enumerate(column)}
    rivals = [(one, other) for one, other in combinations(links, 2) if layers[one[0]] == layers[other[0]]]
    tried = []
    for sweep in range(_SWEEPS):
        neighbours = before if sweep % 2 else after
        for column in columns[:: 1 if sweep % 2 else -1]:
            column.sort(key=lambda at: fmean(ranks[other] for other in neighbours[at] or [at]))
            ranks |= {at: (rank + 0.5) / len(column) for rank, at in enumerate(column)}
        crossings = sum((ranks[a] - ranks[c]) * (ranks[b] - ranks[d]) < 0 for (a, b), (c, d) in rivals)
        tried.append((crossings, [list(column) for column in columns]))
    return min(tried)[1]


def _spaced(wishes: Sequence[float], sizes: Sequence[float]) -> list[float]:
    """The middles nearest to those wished for that keep their order and do not overlap: neighbours that clash pool."""
    offsets = [sum(sizes[:at]) + _GAP * at + size / 2 for at, size in enumerate(sizes)]
    pools: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=True):
        pools.append([wish - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = [fmean(pool) for pool in pools for _ in pool]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]

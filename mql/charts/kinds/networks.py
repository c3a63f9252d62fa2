"""Bayesian networks."""

from collections.abc import Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter

import numpy as np

from mql.charts.figures.diagram import Arrow, Box, Diagram, Source, fans
from mql.charts.figures.style import BLUE, tip
from mql.charts.figures.text import number, wrapped
from mql.charts.kinds.ranking import up_to
from mql.charts.table import Chart, Table, highest, part_of
from mql.plan.scenes import NetworkScene
from mql.wording import listing

_MOST_EDGES = 60


def graph(table: Table) -> Chart | None:
    strengths = table.numbers(table["strength"])
    rows = highest(strengths, _MOST_EDGES)
    # The same variable in two partitions is two nodes.
    keys = [at for at in up_to(table, "parent")[:-1] if at != table["child"]]
    edges = list(zip(*(table.labels([*keys, table[end]], rows) for end in ("parent", "child")), strict=True))
    if (names := _in_order(edges)) is None:
        return None
    scene = table.scene if isinstance(table.scene, NetworkScene) else None
    loose = scene.loose() if scene else ()
    weights = np.sqrt(np.nan_to_num(strengths[rows] / (np.fmax.reduce(np.abs(strengths)) or 1)).clip(0))
    boxes = [Box(wrapped(name, 24, 2), [], tip([("variable", name)]), BLUE.tint(0.1), BLUE.rgb) for name in names]
    arrows, families = [], {name: list[Source]() for name in names}
    for edge, strength, weight, told in zip(edges, strengths[rows], weights, table.tips(rows), strict=True):
        arrows.append(Arrow(names.index(edge[0]), names.index(edge[1]), weight, told, edge in loose))
        families[edge[1]].append(Source(edge[0], "" if np.isnan(strength) else number(strength), edge in loose))

    remarks = part_of(len(rows), len(table), "edges", "The strongest {}" if weights.any() else "The first {}")
    remarks += ["The data does not tell which way a dashed edge points"] * any(arrow.is_dashed for arrow in arrows)
    remarks += [f"Without an edge: {listing(scene.unlinked, 8)}"] if scene and scene.unlinked else []
    lines = partial(fans, [(name, own) for name, own in families.items() if own])
    return Chart("Bayesian network", remarks, Diagram(boxes, arrows, lines))


def _in_order(edges: Sequence[tuple[str, str]]) -> list[str] | None:
    """Parents first. None for a table of edges that has a cycle, and so is no network."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for parent, child in edges:
        sorter.add(child, parent)
    try:
        return list(sorter.static_order())
    except CycleError:
        return None

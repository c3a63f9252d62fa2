"""The last merges of a hierarchy of clusters."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mql.charts.figures.dendrogram import Dendrogram, Twig
from mql.charts.figures.style import BLUE, GREY, colour_of, tip
from mql.charts.figures.text import cut, number
from mql.charts.table import Chart, Table
from mql.kernels.job import Array
from mql.plan.scenes import ClusterScene, Hierarchy, spread
from mql.wording import counted

_MOST_LEAVES = 30


def dendrogram(table: Table) -> Chart | None:
    hierarchy = table.scene.hierarchy if isinstance(table.scene, ClusterScene) else table.scene
    merges = hierarchy.merges if isinstance(hierarchy, Hierarchy) else _listed(table)
    if merges is None:
        return None
    firsts, seconds, distances, counts = merges
    size, columns = len(counts) + 1, hierarchy.columns() if isinstance(hierarchy, Hierarchy) else []
    # Rows are numbered from 0, and the cluster that a merge makes is its number plus theirs.
    opened = size + max(size - _MOST_LEAVES, 0)
    clusters, k = _clusters(table, size)

    def first_row(node: int) -> int:
        while node >= size:
            node = firsts[node - size]
        return node

    def twig(node: int) -> Twig:
        rows = counted(int(counts[node - size]) if node >= size else 1, "row")
        own = int(clusters[first_row(node)]) if k else -1
        is_inside = own >= 0 and node < 2 * size - k
        colour = colour_of(own) if is_inside else GREY if k else BLUE
        if node < opened:
            label = _row(columns, node) if node < size else rows
            return Twig(colour, tip([("holds", label)]), f"{label} · cluster {own + 1}" if is_inside else label)
        step = node - size
        told = tip([("step", str(step + 1)), ("distance", number(distances[step])), ("holds", rows)])
        return Twig(colour, told, "", float(distances[step]), [twig(firsts[step]), twig(seconds[step])])

    remarks = [f"The last {_MOST_LEAVES - 1} of {size - 1:,} merges"] * (size > _MOST_LEAVES)
    return Chart("Dendrogram", remarks, Dendrogram(twig(2 * size - 2)))


def _clusters(table: Table, size: int) -> tuple[Array, int]:
    """Each row's cluster, or -1 if the scene has no member of it; and how many there are, or 0 if there was no K."""
    scene = table.scene
    if not (isinstance(scene, ClusterScene) and scene.hierarchy):
        return np.empty(0), 0
    k = int(max(scene.labels.max() + 1, table.numbers(table["cluster"]).max()))
    parts, numbers = scene.hierarchy.merges.cut(k), np.full(k, -1)
    numbers[parts[spread(size)]] = scene.labels
    return numbers[parts], k


def _row(columns: Sequence[pa.Array], row: int) -> str:
    values = (column[row].as_py() for column in columns)
    texts = [value if isinstance(value, str) else f"{value:.6g}" for value in values]
    return f"({cut(', '.join(texts), 30)})" if texts else f"row {row + 1}"


def _listed(table: Table) -> Sequence[Array] | None:
    """The merges in a table, if they are all those of one hierarchy."""
    if not table.has_numbers("step first second distance count"):
        return None
    columns = np.array([table.numbers(table[name]) for name in ("step", "first", "second", "distance", "count")])
    steps, firsts, seconds, distances, counts = columns[:, np.argsort(columns[0])]
    size = len(steps) + 1
    if not (
        np.array_equal(steps, np.arange(1, size))
        and np.array_equal(np.sort([*firsts, *seconds]), np.arange(1, 2 * size - 1))
        and (np.maximum(firsts, seconds) < size + steps).all()
        and (np.diff(distances, prepend=0) >= 0).all()
        and (counts > 0).all()
    ):
        return None
    return firsts.astype(int) - 1, seconds.astype(int) - 1, distances, counts

"""Clusters: in a plane with their radii, as a table of centres, and by size."""

import numpy as np

from mql.charts.figures.axes import NUMBER, Axis
from mql.charts.figures.matrix import MOST_SIDE, Matrix, Side
from mql.charts.figures.scatter import Ring, Scatter
from mql.charts.figures.style import PALETTE, tip
from mql.charts.figures.text import number
from mql.charts.kinds.ranking import ranking, up_to
from mql.charts.table import Chart, Table, highest, part_of
from mql.kernels.job import Array
from mql.plan.scenes import ClusterScene

_MOST_RINGS, _MOST_LABELS = 300, 100


def scatter(table: Table) -> Chart | None:
    """Needs the scene, since radii are in the space that was clustered and the rows do not tell its units."""
    scene, first = table.scene, table["radius"] + 1
    columns = [at for at in table.where(lambda kind: kind.is_number) if at >= first]
    if not isinstance(scene, ClusterScene) or len(columns) < 2:
        return None
    counts, dimensions = table.numbers(table["count"]), np.array(columns) - first
    rows = highest(counts, _MOST_RINGS)
    clusters, radii = table.numbers(table["cluster"])[rows].astype(int) - 1, table.numbers(table["radius"])[rows]
    centres, units = np.transpose([table.numbers(at)[rows] for at in columns]), scene.units[dimensions]
    shown = np.isin(scene.labels, clusters)
    members, labels = scene.members[shown][:, dimensions], scene.labels[shown]
    names = [table.names[at] for at in columns]
    tips = [
        tip([("cluster", str(own + 1)), *zip(names[:12], map(number, row), strict=False)])
        for own, row in zip(labels, members, strict=True)
    ]

    remarks = part_of(len(rows), len(table), "clusters", "The largest {}")
    if scene.member_noun == "rows" and len(members):
        remarks += part_of(len(members), int(counts[rows].sum()), "rows", "A sample of {}")
    elif len(members):
        remarks.append(f"Dots are {scene.member_noun}")
    rings = "Rings show the radius about each centre"
    if len(columns) > 2:
        origin, axes = _plane(centres / units, members / units)
        centres, members = ((points / units - origin) @ axes.T for points in (centres, members))
        names, units = [_blend(names, axis) for axis in axes], np.ones(2)
        remarks.append(f"{len(columns)} columns, seen in the plane that spreads the centres most")
    if len(scene.units) > 2 and len(members):  # The whole radius would dwarf what is seen of a cluster.
        squares = [
            (((members[labels == own] - at) / units) ** 2).sum(axis=1)
            for own, at in zip(clusters, centres, strict=True)
        ]
        radii, rings = np.sqrt([own.sum() / max(len(own), 1) for own in squares]), "Rings show the radius in this plane"

    colours = np.zeros(clusters.max() + 1, int)
    colours[clusters] = clusters if clusters.max() < len(PALETTE) else _apart(centres / units)
    reach = radii[:, None] * units
    extent = np.concatenate([members, centres - reach, centres + reach])
    drawn = [
        Ring(x, y, wide, tall, str(own + 1) * (len(rows) <= _MOST_LABELS), colours[own], told)
        for (x, y), (wide, tall), own, told in zip(
            centres.tolist(), reach.tolist(), clusters.tolist(), table.tips(rows), strict=True
        )
    ]
    x_axis, y_axis = (Axis.around(name, NUMBER, values) for name, values in zip(names, extent.T, strict=True))
    return Chart(
        "Clusters",
        [*remarks, rings],
        Scatter(x_axis, y_axis, members[:, 0], members[:, 1], tips, colours[labels], rings=drawn),
    )


def _plane(centres: Array, members: Array) -> tuple[Array, Array]:
    """The principal components of the centres. Members count just enough to settle what few centres leave open."""
    origin = centres.mean(axis=0)
    offsets = np.concatenate([centres - origin, (members - origin) * 0.01 / max(len(members), 1) ** 0.5])
    axes = np.linalg.eigh(offsets.T @ offsets)[1].T[::-1][:2]
    return origin, axes * np.sign(axes[[0, 1], np.abs(axes).argmax(axis=1)])[:, None]


def _apart(centres: Array) -> Array:
    """Colours for more clusters than there are colours: each takes the one whose nearest use is farthest off."""
    colours, nearest = np.zeros(len(centres), int), np.full((len(centres), len(PALETTE)), np.inf)
    for at, centre in enumerate(centres):
        colours[at] = colour = nearest[at].argmax()
        nearest[:, colour] = np.minimum(nearest[:, colour], np.hypot(*(centres - centre).T))
    return colours


def _blend(names: list[str], axis: Array) -> str:
    first, second = np.argsort(-np.abs(axis), kind="stable")[:2]
    other = f" {'+' if axis[second] > 0 else '-'} {abs(axis[second]):.2f} {names[second]}"
    return f"{axis[first]:.2f} {names[first]}{other} …"


def centres(table: Table) -> Chart | None:
    columns = list(range(table["radius"] + 1, len(table.names)))
    if not columns:
        return None
    counts = table.numbers(table["count"])
    rows, shown = highest(counts, MOST_SIDE), columns[:MOST_SIDE]
    texts, shades = [], np.zeros((len(rows), len(shown)))
    for place, at in enumerate(shown):
        if not table.types[at].is_number:
            texts.append(table.labels([at], rows))
            continue
        values = table.numbers(at)[rows]
        texts.append(list(map(number, values)))
        if (known := ~np.isnan(values)).any():
            offsets = values[known] - values[known].mean()
            shades[known, place] = 0.7 * offsets / (np.abs(offsets).max() or 1)
    keys = table.labels(up_to(table, "cluster"), rows)
    down = Side("cluster (rows)", [f"{key} ({number(count)})" for key, count in zip(keys, counts[rows], strict=True)])
    remarks = part_of(len(rows), len(table), "clusters", "The largest {}")
    remarks += part_of(len(shown), len(columns), "columns", "The first {}")
    figure = Matrix(down, Side("", [table.names[at] for at in shown]), list(zip(*texts, strict=True)), shades, "centre")
    return Chart("Centres of the clusters", [*remarks, "Blue is high for its column, and orange is low"], figure)


def sizes(table: Table) -> Chart:
    return ranking(table, "Sizes of the clusters", "clusters", up_to(table, "cluster"), table["count"])

"""Matches laid over their query, and other series."""

from collections.abc import Sequence

import numpy as np

from mql.charts.figures.axes import NUMBER, WHOLE, Axis
from mql.charts.figures.curves import MOST_CURVES, MOST_POINTS, Curve, Curves
from mql.charts.figures.text import cut, number
from mql.charts.table import Chart, Table, highest, label, part_of
from mql.data.types import SqlType
from mql.kernels.job import Array
from mql.kernels.rounding import differ_by_rounding
from mql.plan.scenes import MatchScene

_MOST_MATCHES = 5


def is_series(kind: SqlType) -> bool:
    return kind.is_list and kind.element.is_number


def matches(table: Table) -> Chart | None:
    distances = table.numbers(table["distance"])
    rows = highest(-distances, _MOST_MATCHES)
    keys = [at for at in range(table["distance"]) if not table.types[at].is_list][:2]
    names = [cut(name, 24) for name in _keys(table, keys, rows)]
    if start := next((name for name in ("start_at", "start") if table.has(name)), None):
        names = [f"{name} at {at}".lstrip() for name, at in zip(names, table.labels([table[start]], rows), strict=True)]
    names = [f"{name or 'match'} ({number(distance)})" for name, distance in zip(names, distances[rows], strict=True)]
    lines, measure = [table.series(table["points"], row) for row in rows.tolist()], "value"
    scene = table.scene if isinstance(table.scene, MatchScene) else None
    if scene:
        names, lines = ["query", *names], [scene.query, *lines]
        if scene.normalize:
            lines, measure = list(map(_normalised, lines)), "normalised value"
    remarks = part_of(len(rows), len(table), "matches", "The nearest {}")
    title = "Matches over the query" if scene else "Matches"
    return chart_of(title, remarks, _counted(names, lines), ("point", WHOLE), measure, "match (distance)", bool(scene))


def _normalised(line: Array) -> Array:
    is_flat = differ_by_rounding(line.min(), line.max())
    return np.zeros(len(line)) if is_flat else (line - line.mean()) / (line.std() or 1)


def listed(table: Table, column: int) -> Chart | None:
    """A line for each row's list."""
    rows, keys = np.arange(min(len(table), MOST_CURVES)), table.where(lambda kind: not kind.is_list)[:2]
    names = [name or f"row {at}" for at, name in enumerate(_keys(table, keys, rows), 1)]
    curves = _counted(names, [table.series(column, row) for row in rows.tolist()])
    remarks = part_of(len(rows), len(table), "series", "The first {}")
    return chart_of(table.names[column], remarks, curves, ("point", WHOLE), "value", "")


def _keys(table: Table, keys: Sequence[int], rows: Array) -> list[str]:
    """A bare number would say nothing, so it follows its column's name."""
    names = [f"{table.names[at]} " * table.types[at].is_number for at in keys]
    return [
        ", ".join(name + label(key) for name, key in zip(names, row, strict=True)) for row in table.cells(keys, rows)
    ]


def chart_of(
    title: str,
    remarks: list[str],
    curves: Sequence[Curve],
    along: tuple[str, str],
    measure: str,
    legend: str,
    has_reference: bool = False,
) -> Chart | None:
    """`along` is the title and unit of the horizontal axis."""
    x, y = (np.concatenate([curve[at] for curve in curves]) for at in (1, 2))
    if not np.isfinite(y).any():
        return None
    if (longest := max(len(curve.x) for curve in curves)) > MOST_POINTS:
        remarks = [*remarks, f"The highs and lows of {longest:,} points"]
    axes = Axis.around(*along, x, margin=0.015), Axis.around(measure, NUMBER, y)
    return Chart(title, remarks, Curves(*axes, curves, legend, has_reference))


def _counted(names: Sequence[str], lines: Sequence[Array]) -> list[Curve]:
    return [Curve(name, np.arange(1.0, len(line) + 1), line) for name, line in zip(names, lines, strict=True)]

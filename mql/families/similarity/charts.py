"""Matches laid over their query."""

from typing import NamedTuple

import numpy as np

from mql.charts.figures.axes import WHOLE
from mql.charts.figures.text import cut, number
from mql.charts.table import Chart, ChartTable, ResultKind, highest, part_of
from mql.charts.views import chart_of, is_series, key_labels, numbered_curves
from mql.kernels.job import Array
from mql.kernels.rounding import differ_by_rounding


class MatchChartData(NamedTuple):
    query: Array
    normalize: bool


_MOST_MATCHES = 5


def matches(table: ChartTable) -> Chart | None:
    distances = table.numbers(table["distance"])
    rows = highest(-distances, _MOST_MATCHES)
    keys = [at for at in range(table["distance"]) if not table.types[at].is_list][:2]
    names = [cut(name, 24) for name in key_labels(table, keys, rows)]
    if start := next((name for name in ("start_at", "start") if table.has(name)), None):
        names = [f"{name} at {at}".lstrip() for name, at in zip(names, table.labels([table[start]], rows), strict=True)]
    names = [f"{name or 'match'} ({number(distance)})" for name, distance in zip(names, distances[rows], strict=True)]
    lines, measure = [table.series(table["points"], row) for row in rows.tolist()], "value"
    chart_data = table.chart_data if isinstance(table.chart_data, MatchChartData) else None
    if chart_data:
        names, lines = ["query", *names], [chart_data.query, *lines]
        if chart_data.normalize:
            lines, measure = list(map(_normalised, lines)), "normalised value"
    remarks = part_of(len(rows), len(table), "matches", "The nearest {}")
    title = "Matches over the query" if chart_data else "Matches"
    return chart_of(
        title, remarks, numbered_curves(names, lines), ("point", WHOLE), measure, "match (distance)", bool(chart_data)
    )


def _normalised(line: Array) -> Array:
    is_flat = differ_by_rounding(line.min(), line.max())
    return np.zeros(len(line)) if is_flat else (line - line.mean()) / (line.std() or 1)


KINDS = (
    ResultKind(
        "matches", {"lines": matches}, lambda table: table.has("points", is_series) and table.has_numbers("distance")
    ),
)
